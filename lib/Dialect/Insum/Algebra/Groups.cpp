//===- Groups.cpp - Factors that could be multiplied first ----------------===//

#include "Groups.h"
#include "Brackets.h"
#include "llvm/ADT/SetOperations.h"

namespace mlir::insum::algebra {

/// Among more factors, pairs are not tried.
static constexpr size_t kMostPaired = 4;

Indices getOuterIndices(const Decomposition &work, const Product &product,
                        const std::vector<size_t> &group,
                        const Access &output) {
  Indices indices = work.getIndices(output);
  for (size_t position = 0; position < product.factors.size(); ++position)
    if (!std::count(group.begin(), group.end(), position))
      indices.merge(work.getIndices(product.factors[position]));
  return indices;
}

std::vector<size_t> findFactors(const Decomposition &work,
                                const Product &product, int64_t index) {
  std::vector<size_t> positions;
  for (auto [position, factor] : llvm::enumerate(product.factors))
    if (work.getIndices(factor).count(index))
      positions.push_back(position);
  return positions;
}

Shape orderAxes(const Decomposition &work, const Product &product,
                Indices kept) {
  auto take = [&](const Access &factor, Shape &axes) {
    std::optional<size_t> gap;
    for (const Subscript &subscript : factor.subscripts)
      for (int64_t index : work.getIndices({0, {subscript}}))
        if (kept.erase(index))
          axes.push_back(index);
        else
          gap = axes.size();
    return gap;
  };
  Shape axes, others;
  auto measure = [&](const Access &factor) {
    return std::pair(factor.subscripts.size(), work.getIndices(factor).size());
  };
  std::optional<size_t> gap =
      take(*llvm::max_element(product.factors,
                              [&](const Access &left, const Access &right) {
                                return measure(left) < measure(right);
                              }),
           axes);
  for (const Access &factor : product.factors)
    take(factor, others);
  axes.insert(axes.begin() + gap.value_or(std::max<size_t>(axes.size(), 1) - 1),
              others.begin(), others.end());
  return axes;
}

/// The output, and the factors that are not in the group.
static std::vector<Access> listRest(const Product &whole, const Access &output,
                                    const Group &group) {
  std::vector<Access> rest = {output};
  for (auto [position, factor] : llvm::enumerate(whole.factors))
    if (!llvm::is_contained(group.positions, position))
      rest.push_back(factor);
  return rest;
}

/// The axes of a group's temporary. A dense tensor with just those will be read
/// or written beside it, and so gives their order.
static Shape listAxes(const Decomposition &work, const Product &whole,
                      const Access &output, const Group &group) {
  Shape axes = orderAxes(work, group.product,
                         getOuterIndices(work, whole, group.positions, output));
  Indices own(axes.begin(), axes.end());
  for (const Access &other : listRest(whole, output, group))
    if (group.sparse.empty() && !work.isSparse(other) &&
        work.getIndices(other) == own)
      return orderAxes(work, {1, {other}}, own);
  return axes;
}

Group::Group(Decomposition &work, const Product &whole, const Access &output,
             std::vector<size_t> chosen)
    : positions(std::move(chosen)), dtype(work.accumulator) {
  for (size_t position : positions) {
    const Access &factor = whole.factors[position];
    product.factors.push_back(factor);
    space.add(work, factor);
    if (work.isSparse(factor))
      sparse.push_back(factor);
    for (const Subscript &subscript : factor.subscripts)
      hasLookups |= subscript.kind == Subscript::Indirect;
  }
  // Axes that a sparse factor outside will gather along come first.
  Indices gathered;
  for (const Access &factor : whole.factors)
    for (const Subscript &mode : work.getModes(factor))
      gathered.insert(mode.value);
  Shape axes = listAxes(work, whole, output, *this);
  for (bool first : {true, false})
    for (int64_t index : axes)
      if (gathered.count(index) == first)
        (space.modes.count(index) ? modes : dense)
            .push_back({Subscript::Index, index});
  read = dense;
}

std::optional<Group> Group::tabulate(Decomposition &work) const {
  if (!hasLookups || !sparse.empty() ||
      llvm::any_of(product.factors, [&](const Access &factor) {
        return work.brackets.count(factor.tensor);
      }))
    return std::nullopt;
  Group table = *this;
  table.dense = table.read = {};
  table.space = {};
  Indices looped;
  for (Access &factor : table.product.factors) {
    for (auto [axis, subscript] : llvm::enumerate(factor.subscripts)) {
      if (subscript.kind != Subscript::Indirect)
        continue;
      looped.merge(work.getIndices({0, {subscript}}));
      table.read.push_back(subscript);
      subscript = work.addIndex("row", work.getDenseShape(factor)[axis]);
      table.dense.push_back(subscript);
    }
    table.space.add(work, factor);
  }
  if (llvm::any_of(
          looped,
          [&](int64_t index) { return table.space.all.count(index); }) ||
      (work.isForGradient && table.read.size() > 1))
    return std::nullopt;
  table.isTable = true;
  for (const Subscript &axis : dense) {
    if (looped.count(axis.value))
      continue;
    table.dense.push_back(axis);
    table.read.push_back(axis);
  }
  table.text += ", for each row that could be gathered";
  return table;
}

Indices getSummedIndices(const Decomposition &work, const Product &product,
                         const Access &output) {
  Indices summed;
  for (const Access &factor : product.factors)
    summed.merge(work.getIndices(factor));
  for (int64_t index : work.getIndices(output))
    summed.erase(index);
  return summed;
}

/// The lookups of these accesses that may be padding.
static Subscripts listPadding(const Decomposition &work,
                              ArrayRef<Access> accesses) {
  Subscripts found;
  for (const Access &access : accesses)
    for (const Subscript &each : work.tables.getAllSubscripts(access))
      if (work.mayBePadding({0, {each}}) && !llvm::is_contained(found, each))
        found.push_back(each);
  return found;
}

Subscripts listLostPadding(const Decomposition &work, const Product &product,
                           const Access &output, const Group &group) {
  Subscripts lost = listPadding(work, group.product.factors),
             kept = listPadding(work, listRest(product, output, group));
  llvm::erase_if(
      lost, [&](Subscript each) { return llvm::is_contained(kept, each); });
  return lost;
}

bool suitsPadding(const Decomposition &work, const Product &product,
                  const Access &output, const Group &group) {
  if (listPadding(work, product.factors).empty() && !work.mayBePadding(output))
    return true;
  // With nothing summed, that could go on for ever.
  if (group.dense.size() == group.space.all.size() &&
      !listLostPadding(work, product, output, group).empty())
    return false;
  return !work.isForGradient && !group.isTable && group.sparse.empty() &&
         llvm::set_is_subset(
             work.getIndices({0, listPadding(work, group.product.factors)}),
             work.getIndices({0, group.dense}));
}

std::vector<Group> listGroups(Decomposition &work, const Product &product,
                              const Access &output) {
  std::vector<size_t> tensors;
  for (auto [position, factor] : llvm::enumerate(product.factors))
    if (!factor.subscripts.empty() && !work.marksPadding(factor))
      tensors.push_back(position);
  std::vector<Group> groups;
  for (int64_t index : getSummedIndices(work, product, output)) {
    Group group(work, product, output, findFactors(work, product, index));
    group.text = work.tables.indices[index] + " is summed first";
    if (std::optional<Group> table = group.tabulate(work);
        table && group.positions.size() > 1)
      groups.push_back(*table);
    // Nothing bounds a sparse temporary whose pattern is unknown.
    if (tensors.size() > 2 && group.positions.size() < tensors.size() &&
        (group.sparse.empty() || (work.oracle && !group.hasLookups)))
      groups.push_back(group);
  }
  auto allAre = [&](DType dtype) {
    return llvm::all_of(tensors, [&](size_t position) {
      return work.getType(product.factors[position]) == dtype;
    });
  };
  // In TF32, tensor cores fold a third factor in, though at half their rate.
  bool rounds = work.op.getZeroFill() && work.target.isGpu() &&
                tensors.size() == 3 && allAre(DType::BF16) &&
                work.getType(output) == DType::BF16 && !work.isForGradient;
  if (tensors.size() < 3 || tensors.size() > kMostPaired ||
      (work.op.getZeroFill() && !rounds) || work.accumulator != DType::F32 ||
      llvm::any_of(tensors, [&](size_t position) {
        return work.isSparse(product.factors[position]);
      }))
    return groups;
  for (auto [at, first] : llvm::enumerate(tensors)) {
    for (size_t second : ArrayRef(tensors).drop_front(at + 1)) {
      Group group(work, product, output, {first, second});
      group.text = concat(work.getName(product.factors[first]), " and ",
                          work.getName(product.factors[second]),
                          " are multiplied first");
      group.dtype = rounds ? DType::BF16 : group.dtype;
      if (group.dense.size() == group.space.all.size())
        groups.push_back(group);
    }
  }
  return groups;
}

std::pair<const Access *, Shape> findSparseReader(Decomposition &work,
                                                  const Product &product,
                                                  const Group &group) {
  for (const Access &factor : product.factors) {
    Indices modes = work.getIndices({0, work.getModes(factor)});
    Shape axes;
    for (auto [axis, read] : llvm::enumerate(group.read))
      if (llvm::any_of(work.getIndices({0, {read}}),
                       [&](int64_t index) { return modes.count(index); }))
        axes.push_back(int64_t(axis));
    if (group.sparse.empty() && !axes.empty())
      return {&factor, axes};
  }
  return {};
}

} // namespace mlir::insum::algebra
