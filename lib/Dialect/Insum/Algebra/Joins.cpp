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

namespace mlir::insum::algebra {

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
  Pair(const Decomposition &work, const Product &product, const Access &output,
       size_t left, size_t right);

  /// Less is better.
  int getRank() const {
    return columns.empty() ? 0 : summed.empty() ? 3 : mask ? 1 : 2;
  }

  size_t left, right;
  /// The dense factors that are multiplied into each first.
  std::vector<size_t> folded[2];
  /// The left's indices that are kept, those that both have, of those the ones
  /// that are not kept, and the kept ones that only the right has.
  Subscripts rows, keys, summed, columns;
  std::optional<size_t> mask;
};
} // namespace

Pair::Pair(const Decomposition &work, const Product &product,
           const Access &output, size_t left, size_t right)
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
    for (int side = 0; side < 2 && !work.isSparse(factor) && !padded; ++side) {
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
static Access sumSide(Decomposition &work, const Product &product,
                      const Pair &pair, int side, const Subscripts &modes,
                      bool converts) {
  Access factor = product.factors[side ? pair.right : pair.left];
  Subscripts given = work.getDenseAxes(factor), own = work.getModes(factor);
  Subscripts axes = work.addIndices(work.getDenseShape(factor));
  Product part{1, {{factor.tensor, own + axes}}};
  for (size_t position : pair.folded[side])
    part.factors.push_back(product.factors[position]);
  // Values that are already in order are used in their own type.
  bool asTheyAre = !converts && part.factors.size() == 1 &&
                   placeEntries(work, part.factors, modes).sources.empty();
  Access result =
      sumToSparse(work, {part}, modes, axes,
                  asTheyAre ? work.getType(factor) : work.accumulator);
  result.subscripts = work.getModes(result) + given;
  return result;
}

/// Whether two factors have the same entries, each once, and dense axes with
/// indices of their own.
static bool coincide(Decomposition &work, const Access &left,
                     const Access &right) {
  return work.getPattern(left) == work.getPattern(right) &&
         work.getModes(left) == work.getModes(right) &&
         hasPlainModes(left, left.subscripts.size()) &&
         hasPlainModes(right, right.subscripts.size()) && work.isDistinct(left);
}

static Access multiplyValues(Decomposition &work, const Access &left,
                             const Access &right) {
  Value pattern = work.getPattern(left);
  Subscripts entry = {work.addIndex("e", work.countEntries(pattern))};
  Product product;
  for (const Access &factor : {left, right})
    product.factors.push_back(work.addDense(work.getName(factor) + "_values",
                                            work.getBuffer(factor),
                                            entry + work.getDenseAxes(factor)));
  Subscripts dense = work.getDenseAxes(left);
  dense = dense + filter(work.getDenseAxes(right), [&](const Subscript &axis) {
            return !has(dense, axis);
          });
  std::string name = work.nameTemporary();
  Buffer values = work.allocate(work.accumulator, work.getShape(entry + dense));
  work.emit(work.addDense(name + "_values", values, entry + dense),
            Statement::Assign, product, /*fresh=*/true);
  return work.addSparse(name, {pattern, values}, work.getModes(left) + dense);
}

/// The left's entries that meet the right's, and the right as a dense factor.
static std::vector<Access> lookUp(Decomposition &work, const Product &product,
                                  const Pair &pair) {
  Access left = product.factors[pair.left];
  Access right = sumSide(work, product, pair, 1, pair.keys, /*converts=*/false);
  auto matched = work.create<MatchOp>(
      work.getPatternType(work.countModes(left.tensor) + 1), work.getListType(),
      work.getPattern(left), work.getPattern(right),
      findModes(left, pair.keys));
  SparseValue taken = takeEntries(work, work.getBuffer(left),
                                  matched.getResult(), matched.getSources());
  Subscripts entry = {work.addIndex("p", work.countEntries(right))};
  std::vector<Access> factors = {
      work.addSparse(work.getName(left), taken,
                     work.getModes(left) + entry + work.getDenseAxes(left)),
      work.addDense(work.getName(right) + "_values", work.getBuffer(right),
                    entry + work.getDenseAxes(right))};
  if (work.explains())
    work.remark(concat("lookup: ", work.tables.str(factors[0]), " is the ",
                       int64_t(work.count(Lengths{taken.values->shape[0]})[0]),
                       " entries of ", work.tables.str(left),
                       " that meet one of ", work.tables.str(right)));
  for (size_t position : pair.folded[0])
    factors.push_back(product.factors[position]);
  return factors;
}

/// Whether too many pairs of entries for f32 can meet in a cell of the product.
/// A GPU would have to wait to learn the longest row.
static bool mayBeLong(Decomposition &work, const Product &product,
                      const Pair &pair) {
  const Access &left = product.factors[pair.left];
  double limit =
      work.target.isGpu() ? ::insum::kMostCollisions : ::insum::kMostAdditions;
  Lengths about = work.getShape(pair.summed);
  if (!work.oracle)
    return llvm::any_of(about, llvm::IsaPred<Value>) ||
           work.count(about)[0] > limit;
  about.push_back(work.getPattern(left));
  return work.oracle->ask(about, [limit, rows = findModes(left, pair.rows)](
                                     const ::insum::Data &found) {
    ::insum::SharedPattern &pattern = *found.back().pattern;
    double terms = 1;
    for (const ::insum::Datum &extent : ArrayRef(found).drop_back())
      terms *= extent.number;
    terms = std::min<double>(terms, pattern.getNumEntries());
    if (terms <= limit)
      return false;
    Shape longest = pattern.getStatistics({}).longest;
    for (int64_t mode : rows)
      terms = std::min<double>(terms, longest[mode]);
    return terms > ::insum::kMostAdditions;
  });
}

static Access multiplyMatrices(Decomposition &work, const Product &product,
                               const Pair &pair) {
  DType accumulator = work.accumulator;
  if (accumulator == DType::F32 && mayBeLong(work, product, pair))
    work.accumulator = DType::F64;
  Subscripts modes[] = {pair.rows + pair.summed, pair.keys + pair.columns};
  Access left = sumSide(work, product, pair, 0, modes[0], /*converts=*/true);
  if (work.oracle && work.accumulator == DType::F32)
    work.require(Property::Short, work.getPattern(left),
                 findModes(left, pair.rows));
  const Access &first = product.factors[pair.left],
               &second = product.factors[pair.right];
  // A square sorts and converts its values once.
  bool same = first.tensor == second.tensor && pair.folded[0].empty() &&
              pair.folded[1].empty() &&
              findModes(first, modes[0]) == findModes(second, modes[1]);
  Access right =
      same ? Access{left.tensor, modes[1]}
           : sumSide(work, product, pair, 1, modes[1], /*converts=*/true);
  Subscripts kept = pair.rows + pair.columns;
  Value mask =
      pair.mask
          ? placeEntries(work, {product.factors[*pair.mask]}, kept).pattern
          : Value();
  auto planned = work.create<PatternJoinOp>(
      work.getPatternType(kept.size()), work.b.getType<PairsType>(),
      work.getPattern(left), work.getPattern(right), mask, pair.rows.size(),
      findModes(left, pair.keys), ::insum::getBytes(work.accumulator));
  Buffer values =
      work.allocate(work.accumulator, {work.countEntries(planned.getResult())});
  Access joined =
      work.addSparse(work.nameTemporary(), {planned.getResult(), values}, kept);
  Value operands[] = {work.getBuffer(left)->value,
                      work.getBuffer(right)->value};
  Location loc = work.beginStep(concat(
      work.tables.str(joined), " = ", work.tables.str(left), " * ",
      work.tables.str(right),
      pair.mask ? ", where " + work.tables.str(product.factors[*pair.mask]) +
                      " has an entry"
                : ""));
  values->value = MultiplyOp::create(
      work.b, loc, values->value.getType(), planned.getPairs(), operands[0],
      operands[1], values->value, work.op.getDeterministic(), /*work=*/nullptr);
  work.accumulator = accumulator;
  return joined;
}

static Pair choosePair(Decomposition &work, const Product &product,
                       const Access &output) {
  const std::vector<Access> &factors = product.factors;
  std::vector<Pair> pairs;
  for (size_t left = 0; left < factors.size(); ++left)
    for (size_t right = 0; right < factors.size(); ++right)
      if (left != right && work.isSparse(factors[left]) &&
          work.isSparse(factors[right]))
        pairs.emplace_back(work, product, output, left, right);
  std::vector<Lengths> counts;
  std::vector<std::pair<int, bool>> ranks;
  for (const Pair &pair : pairs) {
    counts.push_back({work.countEntries(factors[pair.left]),
                      work.countEntries(factors[pair.right])});
    counts.push_back(work.getShape(pair.keys));
    // Rows that the output has first spare it a transposition.
    ranks.emplace_back(pair.getRank(),
                       !pair.columns.empty() && !output.subscripts.empty() &&
                           pair.columns[0] == output.subscripts[0]);
  }
  return pairs[work.decide(counts, [ranks](const std::vector<double> &sizes) {
    // The pairs of entries that meet, if they are spread evenly.
    auto rank = [&](size_t at) {
      return std::tuple(ranks[at].first,
                        sizes[2 * at] / std::max(sizes[2 * at + 1], 1.0),
                        ranks[at].second);
    };
    size_t best = 0;
    for (size_t at = 1; at < ranks.size(); ++at)
      best = rank(at) < rank(best) ? at : best;
    return best;
  })];
}

void joinTwo(Decomposition &work, Product &product, const Access &output) {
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

} // namespace mlir::insum::algebra
