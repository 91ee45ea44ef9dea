//===- Order.cpp - The order in which factors are contracted --------------===//
//
// Summing an index early takes the factors that have it, and leaves a temporary
// over their other indices. For `C[i,m] = A[i,k] * X[k,c] * W[c,m]`, with A
// sparse, one kernel has entries * c * m terms. Summing c first has k * c * m
// and then entries * m. The best such split is taken, for as long as one pays.
//
//===----------------------------------------------------------------------===//

#include "Steps.h"

namespace insum {

/// In terms: a launch, and the writing and reading of a temporary's element.
static constexpr double kLaunchCost = 1 << 15, kElementCost = 4;
/// Estimates are rough, so a split must save this much.
static constexpr double kLeastGain = 1.25;
/// A temporary may have this many elements, or a few times the factors'.
static constexpr double kModestElements = 1 << 26, kLargestGrowth = 4;

bool mayReorder(const Statement &statement, const Options &options) {
  return statement.combiner <= Statement::Add && statement.conditions == 0 &&
         statement.lookups.empty() && options.constants.empty() &&
         options.schedule.empty();
}

Indices getOuterIndices(const Workspace &work, const Product &product,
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
  /// Of the sparse factor, or 1.
  double entries = 1;
  Indices modes, all;

  void add(const Workspace &work, const Access &factor) {
    all.merge(work.getIndices(factor));
    for (const Subscript &mode : work.getModes(factor))
      modes.insert(mode.value);
    if (const Sparse *sparse = work.getSparse(factor))
      entries = sparse->pattern->getNumEntries();
  }
  double count(const Workspace &work) const {
    double points = entries;
    for (int64_t index : all)
      if (!modes.count(index))
        points *= work.extents[index];
    return points;
  }
};

/// The factors that have one summed index, and the temporary that they make.
struct Group {
  Group(const Workspace &work, const Product &product, const Access &output,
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

Group::Group(const Workspace &work, const Product &whole, const Access &output,
             int64_t index) {
  for (size_t position = 0; position < whole.factors.size(); ++position) {
    const Access &factor = whole.factors[position];
    if (!work.getIndices(factor).count(index))
      continue;
    positions.push_back(position);
    product.factors.push_back(factor);
    space.add(work, factor);
    if (work.getSparse(factor))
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

static Indices getSummedIndices(const Workspace &work, const Product &product,
                                const Access &output) {
  Indices summed;
  for (const Access &factor : product.factors)
    summed.merge(work.getIndices(factor));
  for (int64_t index : work.getIndices(output))
    summed.erase(index);
  return summed;
}

static double multiply(const Shape &shape) {
  double product = 1;
  for (int64_t length : shape)
    product *= length;
  return product;
}

std::optional<Split> findSplit(Workspace &work, const Product &product,
                               const Access &output) {
  Space whole{1, {}, work.getIndices(output)};
  size_t tensors = 0;
  double room = kModestElements;
  for (const Access &factor : product.factors) {
    whole.add(work, factor);
    tensors += !factor.subscripts.empty();
    Space own;
    own.add(work, factor);
    room = std::max(room, kLargestGrowth * own.count(work));
  }
  if (tensors < 3)
    return std::nullopt;
  std::optional<Split> best;
  double fused = whole.count(work), least = fused / kLeastGain;
  for (int64_t index : getSummedIndices(work, product, output)) {
    Group group(work, product, output, index);
    double first = group.space.count(work);
    if (group.hasLookups || group.positions.size() == tensors ||
        first + kLaunchCost >= least)
      continue;
    Space rest{1, {}, work.getIndices(output)};
    for (size_t position = 0; position < product.factors.size(); ++position)
      if (!std::count(group.positions.begin(), group.positions.end(), position))
        rest.add(work, product.factors[position]);
    rest.all.merge(work.getIndices({0, group.dense}));
    double elements = multiply(work.getShape(group.dense));
    if (!group.sparse.empty()) {
      rest.modes = work.getIndices({0, group.modes});
      rest.entries = placeEntries(work, group.sparse, group.modes)
                         .pattern->getNumEntries();
      elements *= rest.entries;
    }
    double terms = first + rest.count(work);
    double cost = terms + kLaunchCost + kElementCost * elements;
    if (cost < least && elements <= room) {
      least = cost;
      best = {index, fused, terms};
    }
  }
  return best;
}

/// Replaces a group with at most one sparse factor by its temporary.
static void sumEarly(Workspace &work, Product &product, const Group &group) {
  Subscripts all = group.modes;
  all.insert(all.end(), group.dense.begin(), group.dense.end());
  // Where no entry is absent, nothing is lost by being dense.
  bool dense =
      group.sparse.empty() ||
      (work.output.modes == 0 &&
       placeEntries(work, group.sparse, group.modes).pattern->getNumEntries() ==
           multiply(work.getShape(group.modes)));
  Access temporary;
  if (dense) {
    temporary =
        work.addDense(work.nameTemporary(),
                      work.allocate(work.accumulator, work.getShape(all)), all);
    work.launch(temporary, Statement::Assign, group.product, /*fresh=*/true);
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
static std::optional<Group> findCheapGroup(const Workspace &work,
                                           const Product &product,
                                           const Access &output) {
  Indices modes;
  for (const Access &factor : product.factors)
    modes.merge(work.getIndices({0, work.getModes(factor)}));
  std::optional<Group> best;
  for (int64_t index : getSummedIndices(work, product, output)) {
    Group group(work, product, output, index);
    if (group.sparse.size() == 1 && group.positions.size() > 1 &&
        !group.hasLookups &&
        // A sum over an empty index has no term, which a temporary would hide.
        group.space.count(work) > 0 &&
        std::none_of(
            group.dense.begin(), group.dense.end(),
            [&](const Subscript &axis) { return modes.count(axis.value); }) &&
        (!best || group.space.count(work) < best->space.count(work)))
      best = group;
  }
  return best;
}

void contract(Workspace &work, Product &product, const Access &output) {
  auto isSparse = [&](const Access &factor) { return work.getSparse(factor); };
  while (std::count_if(product.factors.begin(), product.factors.end(),
                       isSparse) > 1) {
    if (work.statement.combiner > Statement::Add ||
        work.statement.conditions > 0)
      fail("max=, min= and mean= take at most one sparse factor");
    if (std::optional<Group> group = findCheapGroup(work, product, output))
      sumEarly(work, product, *group);
    else
      joinTwo(work, product, output);
  }
  if (!mayReorder(work.statement, work.options))
    return;
  while (std::optional<Split> split = findSplit(work, product, output)) {
    if (work.inspection)
      work.remark(concat("order: ", work.tables.indices[split->index],
                         " is summed first, for ", split->split,
                         " terms instead of ", split->fused));
    sumEarly(work, product, {work, product, output, split->index});
  }
}

} // namespace insum
