//===- Joins.cpp - Two sparse factors become one --------------------------===//
//
// If one has no index that the other lacks, its entries are looked up:
//
//     A[i,j] * b[j]    is    A'[i,j,p] * b[p]
//
// where A' has the entries of A that meet one of b, and p says which. Otherwise
// the two are multiplied as matrices. If a third sparse factor has every index
// of their product, only the entries that it has are computed.
//
//===----------------------------------------------------------------------===//

#include "Steps.h"
#include "insum/Support/LongSums.h"

namespace insum {

static bool has(const Subscripts &all, const Subscript &subscript) {
  return std::count(all.begin(), all.end(), subscript);
}

template <typename Predicate>
static Subscripts filter(const Subscripts &all, Predicate keeps) {
  Subscripts kept;
  std::copy_if(all.begin(), all.end(), std::back_inserter(kept), keeps);
  return kept;
}

static Subscripts operator+(Subscripts left, const Subscripts &right) {
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

namespace {
/// Two sparse factors, and what the rest of their product needs of them.
struct Pair {
  Pair(const Workspace &work, const Product &product, const Access &output,
       size_t left, size_t right);

  /// Less is better.
  std::pair<int, double> getRank() const {
    return {columns.empty() ? 0 : summed.empty() ? 3 : mask ? 1 : 2, pairs};
  }

  size_t left, right;
  /// The dense factors that are multiplied into each first.
  std::vector<size_t> folded[2];
  /// The left's indices that are kept, those that both have, of those the ones
  /// that are not kept, and the kept ones that only the right has.
  Subscripts rows, keys, summed, columns;
  std::optional<size_t> mask;
  /// An estimate, for entries that are spread evenly.
  double pairs;
};
} // namespace

Pair::Pair(const Workspace &work, const Product &product, const Access &output,
           size_t left, size_t right)
    : left(left), right(right) {
  const std::vector<Access> &factors = product.factors;
  Subscripts modes[] = {work.getModes(factors[left]),
                        work.getModes(factors[right])};
  std::vector<size_t> group = {left, right};
  for (size_t position = 0; position < factors.size(); ++position) {
    const Access &factor = factors[position];
    Indices indices = work.getIndices(factor);
    // Padding drops terms, which a temporary would turn into zeros.
    bool padded = work.mayBePadding(factor);
    for (int side = 0; side < 2 && !work.getSparse(factor) && !padded; ++side) {
      if (!indices.empty() &&
          std::all_of(indices.begin(), indices.end(), [&](int64_t index) {
            return has(modes[side], {Subscript::Index, index});
          })) {
        folded[side].push_back(position);
        group.push_back(position);
        break;
      }
    }
  }
  Indices outer = getOuterIndices(work, product, group, output);
  for (size_t position : {left, right})
    outer.merge(work.getIndices({0, work.getDenseAxes(factors[position])}));
  auto isKept = [&](const Subscript &index) {
    return outer.count(index.value) > 0;
  };
  // In the output's order, the last join gives the result as it stands.
  auto sort = [&](Subscripts indices) {
    auto place = [&](const Subscript &index) {
      const Subscripts &axes = output.subscripts;
      return std::pair(std::find(axes.begin(), axes.end(), index), index.value);
    };
    std::sort(indices.begin(), indices.end(),
              [&](const Subscript &a, const Subscript &b) {
                return place(a) < place(b);
              });
    return indices;
  };
  rows = sort(filter(modes[0], isKept));
  keys = filter(modes[1],
                [&](const Subscript &index) { return has(modes[0], index); });
  summed = filter(keys, std::not_fn(isKept));
  columns = sort(filter(modes[1], [&](const Subscript &index) {
    return isKept(index) && !has(keys, index);
  }));

  pairs = double(work.getSparse(factors[left])->pattern->getNumEntries()) *
          work.getSparse(factors[right])->pattern->getNumEntries();
  for (int64_t extent : work.getShape(keys))
    pairs /= std::max<int64_t>(extent, 1);
  for (size_t position = 0; position < factors.size(); ++position) {
    Subscripts others = work.getModes(factors[position]), kept = rows + columns;
    if (position != left && position != right && !mask && !others.empty() &&
        std::all_of(kept.begin(), kept.end(),
                    [&](const Subscript &index) { return has(others, index); }))
      mask = position;
  }
}

/// One side of a pair with its dense factors, as a canonical temporary whose
/// dense axes are as they were.
static Access sumSide(Workspace &work, const Product &product, const Pair &pair,
                      int side, const Subscripts &modes, bool converts) {
  Access factor = product.factors[side ? pair.right : pair.left];
  Subscripts given = work.getDenseAxes(factor), own = work.getModes(factor);
  Subscripts axes = work.addIndices(work.getSparse(factor)->shape, own.size());
  Product part{1, {{factor.tensor, own + axes}}};
  for (size_t position : pair.folded[side])
    part.factors.push_back(product.factors[position]);
  // Values that are already in order are used in their own type.
  bool asTheyAre = !converts && part.factors.size() == 1 &&
                   !placeEntries(work, part.factors, modes).positions;
  Access result =
      sumToSparse(work, {part}, modes, axes,
                  asTheyAre ? work.getType(factor) : work.accumulator);
  result.subscripts = work.getModes(result) + given;
  return result;
}

/// Whether two factors without dense axes have the same entries, each once.
static bool coincide(Workspace &work, const Access &left, const Access &right) {
  const auto &pattern = work.getSparse(left)->pattern;
  return pattern == work.getSparse(right)->pattern &&
         left.subscripts == right.subscripts &&
         work.getDenseAxes(left).empty() &&
         placeEntries(work, {left}, left.subscripts).pattern->getNumEntries() ==
             pattern->getNumEntries();
}

static Access multiplyValues(Workspace &work, const Access &left,
                             const Access &right) {
  const auto &pattern = work.getSparse(left)->pattern;
  Subscripts entry = {work.addIndex("e", pattern->getNumEntries())};
  Product product;
  for (const Access &factor : {left, right})
    product.factors.push_back(work.addDense(work.getName(factor) + "_values",
                                            work.getArray(factor), entry));
  std::string name = work.nameTemporary();
  Array values = work.allocate(work.accumulator, work.getShape(entry),
                               /*mayBeResult=*/true);
  work.launch(work.addDense(name + "_values", values, entry), Statement::Assign,
              product, /*fresh=*/true);
  return work.addSparse(name, {pattern, values}, left.subscripts);
}

/// The left's entries that meet the right's, and the right as a dense factor.
static std::vector<Access> lookUp(Workspace &work, const Product &product,
                                  const Pair &pair) {
  Access left = product.factors[pair.left];
  Access right = sumSide(work, product, pair, 1, pair.keys, /*converts=*/false);
  Patterns sources = {work.getSparse(left)->pattern,
                      work.getSparse(right)->pattern};
  Shape modes = findModes(left, pair.keys), key = modes;
  key.insert(key.begin(), kMatch);
  const Derivation &matched =
      work.derive(sources, key, [&](Derivation &result) {
        Selection selection =
            match({sources[0]->getOnHost(), modes}, sources[1]->getOnHost());
        result.setPattern(selection.pattern, {});
        if (selection.sources)
          result.arrays.emplace_back(*selection.sources);
      });
  Array values = work.getArray(left);
  if (!matched.arrays.empty())
    values = work.gather(values, matched.arrays[0]);
  Subscripts entry = {work.addIndex("p", sources[1]->getNumEntries())};
  std::vector<Access> factors = {
      work.addSparse(work.getName(left), {matched.pattern, values},
                     work.getModes(left) + entry + work.getDenseAxes(left)),
      work.addDense(work.getName(right) + "_values", work.getArray(right),
                    entry + work.getDenseAxes(right))};
  if (work.inspection)
    work.remark(concat("lookup: ", work.tables.str(factors[0]), " is the ",
                       values.shape[0], " entries of ", work.tables.str(left),
                       " that meet one of ", work.tables.str(right)));
  for (size_t position : pair.folded[0])
    factors.push_back(product.factors[position]);
  return factors;
}

/// Whether too many pairs of entries for f32 can meet in a cell of the product.
/// A GPU would have to wait to learn the longest row.
static bool mayBeLong(Workspace &work, const Product &product,
                      const Pair &pair) {
  const Access &left = product.factors[pair.left];
  SharedPattern &pattern = *work.getSparse(left)->pattern;
  double terms = 1;
  for (int64_t extent : work.getShape(pair.summed))
    terms *= extent;
  terms = std::min<double>(terms, pattern.getNumEntries());
  if (terms <= (work.place.machine.isCpu() ? kMostAdditions : kMostCollisions))
    return false;
  Shape longest = pattern.getStatistics({}).longest;
  for (int64_t mode : findModes(left, pair.rows))
    terms = std::min<double>(terms, longest[mode]);
  return terms > kMostAdditions;
}

static Access multiplyMatrices(Workspace &work, const Product &product,
                               const Pair &pair) {
  DType accumulator = work.accumulator;
  if (accumulator == DType::F32 && mayBeLong(work, product, pair))
    work.accumulator = DType::F64;
  Subscripts modes[] = {pair.rows + pair.summed, pair.keys + pair.columns};
  Access left = sumSide(work, product, pair, 0, modes[0], /*converts=*/true);
  const Access &first = product.factors[pair.left],
               &second = product.factors[pair.right];
  // A square sorts and converts its values once.
  bool same = first.tensor == second.tensor && pair.folded[0].empty() &&
              pair.folded[1].empty() &&
              findModes(first, modes[0]) == findModes(second, modes[1]);
  Access right =
      same ? Access{left.tensor, modes[1]}
           : sumSide(work, product, pair, 1, modes[1], /*converts=*/true);
  Patterns sources = {work.getSparse(left)->pattern,
                      work.getSparse(right)->pattern};
  Subscripts kept = pair.rows + pair.columns;
  if (pair.mask)
    sources.push_back(
        placeEntries(work, {product.factors[*pair.mask]}, kept).pattern);
  const Derivation &plan =
      planJoin(work, sources, pair.rows.size(), findModes(left, pair.keys));
  SparseResult result{plan.getPattern(sources)};
  result.pattern->setCanonical();
  result.values =
      work.allocate(work.accumulator, {result.pattern->getNumEntries()},
                    /*mayBeResult=*/true);
  Access joined = work.addSparse(work.nameTemporary(), result, kept);
  std::string description;
  if (work.inspection)
    description = concat(
        work.tables.str(joined), " = ", work.tables.str(left), " * ",
        work.tables.str(right),
        pair.mask ? ", where " + work.tables.str(product.factors[*pair.mask]) +
                        " has an entry"
                  : "");
  launchJoin(work, sources, plan, work.getArray(left), work.getArray(right),
             result.values, description);
  work.accumulator = accumulator;
  return joined;
}

static Pair choosePair(const Workspace &work, const Product &product,
                       const Access &output) {
  std::optional<Pair> best;
  const std::vector<Access> &factors = product.factors;
  auto getRank = [&](const Pair &pair) {
    // Rows that the output has first spare it a transposition.
    bool transposes = !pair.columns.empty() && !output.subscripts.empty() &&
                      pair.columns[0] == output.subscripts[0];
    return std::pair(pair.getRank(), transposes);
  };
  for (size_t left = 0; left < factors.size(); ++left)
    for (size_t right = 0; right < factors.size(); ++right)
      if (left != right && work.getSparse(factors[left]) &&
          work.getSparse(factors[right]))
        if (Pair pair(work, product, output, left, right);
            !best || getRank(pair) < getRank(*best))
          best = pair;
  return *best;
}

void joinTwo(Workspace &work, Product &product, const Access &output) {
  Pair pair = choosePair(work, product, output);
  std::vector<Access> &factors = product.factors;
  Access &left = factors[pair.left], &right = factors[pair.right];
  if (!pair.columns.empty() &&
      !(work.getDenseAxes(left).empty() && work.getDenseAxes(right).empty())) {
    left = makeAxesSparse(work, left);
    right = makeAxesSparse(work, right);
    return joinTwo(work, product, output);
  }
  std::set<size_t> taken = {pair.left, pair.right};
  std::vector<Access> made;
  if (coincide(work, left, right)) {
    made = {multiplyValues(work, left, right)};
  } else {
    made = pair.columns.empty()
               ? lookUp(work, product, pair)
               : std::vector{multiplyMatrices(work, product, pair)};
    for (const std::vector<size_t> &positions : pair.folded)
      taken.insert(positions.begin(), positions.end());
  }
  for (size_t position = 0; position < factors.size(); ++position)
    if (!taken.count(position))
      made.push_back(factors[position]);
  factors = std::move(made);
}

} // namespace insum
