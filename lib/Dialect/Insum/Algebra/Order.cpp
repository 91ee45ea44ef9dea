//===- Order.cpp - The order in which factors are contracted --------------===//
//
// Summing an index early takes the factors that have it, and leaves a temporary
// over their other indices. For `C[i,m] = A[i,k] * X[k,c] * W[c,m]`, with A
// sparse, one kernel has entries * c * m terms. Summing c first has k * c * m
// and then entries * m. The best such split is taken, for as long as one pays.
//
//===----------------------------------------------------------------------===//

#include "Steps.h"

namespace mlir::insum::algebra {

/// In terms: a launch, and the writing and reading of a temporary's element.
static constexpr double kLaunchCost = 1 << 15, kElementCost = 4;
/// Estimates are rough, so a split must save this much.
static constexpr double kLeastGain = 1.25;
/// A temporary may have this many elements, or a few times the factors'.
static constexpr double kModestElements = 1 << 26, kLargestGrowth = 4;

bool mayReorder(EinsumOp op) {
  bool hasConstants = llvm::any_of(Accesses(op).all, [](const auto &access) {
    return bool(access.facts.getValues());
  });
  bool hasConditions =
      op.getConditions() > 0 ||
      (op.getTermBlock() && !op.getTermBlock()->getOps<EqualOp>().empty());
  return (op.getCombiner() == Combiner::Assign ||
          op.getCombiner() == Combiner::Add) &&
         op.getIndices().empty() && !op.getScheduleAttr() && !hasConstants &&
         !hasConditions;
}

Indices getOuterIndices(const Decomposition &work, const Product &product,
                        const std::vector<size_t> &group,
                        const Access &output) {
  Indices indices = work.getIndices(output);
  for (size_t position = 0; position < product.factors.size(); ++position)
    if (!std::count(group.begin(), group.end(), position))
      indices.merge(work.getIndices(product.factors[position]));
  return indices;
}

namespace {
/// The points at which some factors all have an element.
struct Space {
  /// That of the sparse factor, or null.
  Value pattern;
  Indices modes, all;

  void add(Decomposition &work, const Access &factor) {
    all.merge(work.getIndices(factor));
    for (const Subscript &mode : work.getModes(factor))
      modes.insert(mode.value);
    if (work.isSparse(factor))
      pattern = work.getPattern(factor);
  }
  /// Their number is the product of these.
  Lengths getLengths(Decomposition &work) const {
    Lengths lengths;
    if (pattern)
      lengths.push_back(work.countEntries(pattern));
    for (int64_t index : all)
      if (!modes.count(index))
        lengths.push_back(work.extents[index]);
    return lengths;
  }
};

/// The factors that have one summed index, and the temporary that they make.
struct Group {
  Group(Decomposition &work, const Product &product, const Access &output,
        int64_t index);

  std::vector<size_t> positions;
  Product product;
  std::vector<Access> sparse;
  Space space;
  bool hasLookups = false;
  /// The temporary's subscripts.
  Subscripts modes, dense;
};
} // namespace

Group::Group(Decomposition &work, const Product &whole, const Access &output,
             int64_t index) {
  for (size_t position = 0; position < whole.factors.size(); ++position) {
    const Access &factor = whole.factors[position];
    if (!work.getIndices(factor).count(index))
      continue;
    positions.push_back(position);
    product.factors.push_back(factor);
    space.add(work, factor);
    if (work.isSparse(factor))
      sparse.push_back(factor);
    for (const Subscript &subscript : factor.subscripts)
      hasLookups |= subscript.kind == Subscript::Indirect;
  }
  Indices outer = getOuterIndices(work, whole, positions, output);
  // Axes that a sparse factor outside will gather along come first, and the
  // others keep the order that the factors give them.
  Indices gathered;
  for (const Access &factor : whole.factors)
    for (const Subscript &mode : work.getModes(factor))
      gathered.insert(mode.value);
  for (bool first : {true, false})
    for (const Access &factor : product.factors)
      for (auto [kind, value] : factor.subscripts)
        if (kind == Subscript::Index && gathered.count(value) == first &&
            outer.erase(value))
          (space.modes.count(value) ? modes : dense).push_back({kind, value});
}

static Indices getSummedIndices(const Decomposition &work,
                                const Product &product, const Access &output) {
  Indices summed;
  for (const Access &factor : product.factors)
    summed.merge(work.getIndices(factor));
  for (int64_t index : work.getIndices(output))
    summed.erase(index);
  return summed;
}

/// The points of the product once the group has become its temporary, and the
/// elements of that.
static std::pair<Lengths, Lengths> measureRest(Decomposition &work,
                                               const Product &product,
                                               const Access &output,
                                               const Group &group) {
  Space rest{nullptr, {}, work.getIndices(output)};
  for (size_t position = 0; position < product.factors.size(); ++position)
    if (!llvm::is_contained(group.positions, position))
      rest.add(work, product.factors[position]);
  rest.all.merge(work.getIndices({0, group.dense}));
  Lengths elements = work.getShape(group.dense);
  if (!group.sparse.empty()) {
    rest.modes = work.getIndices({0, group.modes});
    rest.pattern = work.create<UnionOp>(
        work.getPatternType(group.modes.size()), group.space.pattern,
        findModes(group.sparse[0], group.modes));
    elements.push_back(work.countEntries(rest.pattern));
  }
  return {rest.getLengths(work), elements};
}

std::optional<int64_t> findSplit(Decomposition &work, const Product &product,
                                 const Access &output) {
  size_t tensors = llvm::count_if(product.factors, [](const Access &factor) {
    return !factor.subscripts.empty();
  });
  if (tensors < 3)
    return std::nullopt;
  // These are the points of the whole, the elements of each factor, and then
  // for each candidate, the points of its two kernels and its temporary.
  std::vector<Lengths> counts(1);
  Space whole{nullptr, {}, work.getIndices(output)};
  for (const Access &factor : product.factors) {
    whole.add(work, factor);
    Space own;
    own.add(work, factor);
    counts.push_back(own.getLengths(work));
  }
  counts[0] = whole.getLengths(work);
  size_t first = counts.size();
  Shape candidates;
  for (int64_t index : getSummedIndices(work, product, output)) {
    Group group(work, product, output, index);
    // Nothing bounds a sparse temporary whose pattern is unknown.
    if (group.hasLookups || group.positions.size() == tensors ||
        (!group.sparse.empty() && !work.oracle))
      continue;
    Lengths points = group.space.getLengths(work);
    if (!work.decide({counts[0], points}, [](const std::vector<double> &terms) {
          return terms[1] + kLaunchCost < terms[0] / kLeastGain;
        }))
      continue;
    auto [rest, elements] = measureRest(work, product, output, group);
    counts.insert(counts.end(), {points, rest, elements});
    candidates.push_back(index);
  }
  if (candidates.empty())
    return std::nullopt;
  size_t best = work.decide(counts, [first](const std::vector<double> &sizes) {
    double room = kModestElements, least = sizes[0] / kLeastGain;
    for (size_t factor = 1; factor < first; ++factor)
      room = std::max(room, kLargestGrowth * sizes[factor]);
    size_t found = 0;
    for (size_t at = first; at < sizes.size(); at += 3) {
      double cost = sizes[at] + sizes[at + 1] + kLaunchCost +
                    kElementCost * sizes[at + 2];
      if (cost < least && sizes[at + 2] <= room)
        std::tie(least, found) = std::pair(cost, at);
    }
    return found;
  });
  if (best == 0)
    return std::nullopt;
  int64_t index = candidates[(best - first) / 3];
  if (work.explains()) {
    std::vector<double> terms = work.count(counts);
    work.remark(concat("order: ", work.tables.indices[index],
                       " is summed first, for ", terms[best] + terms[best + 1],
                       " terms instead of ", terms[0]));
  }
  return index;
}

/// Replaces a group with at most one sparse factor by its temporary.
static void sumEarly(Decomposition &work, Product &product,
                     const Group &group) {
  Subscripts all = group.modes;
  all.insert(all.end(), group.dense.begin(), group.dense.end());
  // Where no entry is absent, nothing is lost by being dense.
  bool dense = group.sparse.empty() ||
               (work.outputModes == 0 &&
                work.assume(Property::Full, group.space.pattern,
                            findModes(group.sparse[0], group.modes)));
  Access temporary;
  if (dense) {
    temporary =
        work.addDense(work.nameTemporary(),
                      work.allocate(work.accumulator, work.getShape(all)), all);
    work.emit(temporary, Statement::Assign, group.product, /*fresh=*/true);
  } else {
    temporary = sumToSparse(work, {group.product}, group.modes, group.dense,
                            work.accumulator);
  }
  for (size_t at = group.positions.size(); at-- > 1;)
    product.factors.erase(product.factors.begin() + group.positions[at]);
  product.factors[group.positions[0]] = temporary;
}

/// Among several sparse factors, one that can be summed against dense factors
/// costs its entries alone, where a join may make many more.
static std::optional<Group> findCheapGroup(Decomposition &work,
                                           const Product &product,
                                           const Access &output) {
  Indices modes;
  for (const Access &factor : product.factors)
    modes.merge(work.getIndices({0, work.getModes(factor)}));
  std::vector<Group> groups;
  std::vector<Lengths> counts;
  for (int64_t index : getSummedIndices(work, product, output)) {
    Group group(work, product, output, index);
    if (group.sparse.size() == 1 && group.positions.size() > 1 &&
        !group.hasLookups &&
        llvm::none_of(group.dense, [&](const Subscript &axis) {
          return modes.count(axis.value);
        })) {
      groups.push_back(group);
      counts.push_back(group.space.getLengths(work));
    }
  }
  auto best = work.decide(counts, [](const std::vector<double> &terms) {
    std::optional<size_t> found;
    // A sum over an empty index has no term, which a temporary would hide.
    for (size_t at = 0; at < terms.size(); ++at)
      if (terms[at] > 0 && (!found || terms[at] < terms[*found]))
        found = at;
    return found;
  });
  return best ? std::optional(groups[*best]) : std::nullopt;
}

void contract(Decomposition &work, Product &product, const Access &output) {
  auto isSparse = [&](const Access &factor) { return work.isSparse(factor); };
  while (std::count_if(product.factors.begin(), product.factors.end(),
                       isSparse) > 1) {
    if (work.statement.term.has(Term::Equal))
      fail("expected at most one sparse factor beside insum.equal");
    if (std::optional<Group> group = findCheapGroup(work, product, output))
      sumEarly(work, product, *group);
    else
      joinTwo(work, product, output);
  }
  if (!mayReorder(work.op))
    return;
  while (std::optional<int64_t> index = findSplit(work, product, output))
    sumEarly(work, product, {work, product, output, *index});
}

} // namespace mlir::insum::algebra
