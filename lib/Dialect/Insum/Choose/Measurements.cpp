//===- Measurements.cpp - The statistics of an einsum, from its operands --===//

#include "Measurements.h"
#include "Storage.h"
#include "insum/Support/Error.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

namespace mlir::insum {

using ::insum::concat;
using ::insum::Data;
using ::insum::Shape;

Extents::Extents(const Accesses &accesses) {
  for (unsigned index = 0; index < accesses.getNumIndices(); ++index)
    axes.push_back(*accesses.findAxis(index));
}

SmallVector<OpFoldResult> listValues(const Accesses &accesses) {
  return llvm::map_to_vector(accesses.all, [](const Access &access) {
    return OpFoldResult(access.value);
  });
}

Shape Extents::operator()(const Data &operands) const {
  Shape extents;
  for (auto [operand, axis] : axes)
    extents.push_back(operands[operand].array.shape[axis]);
  return extents;
}

/// Rounds up to `bits` significant bits.
static int64_t coarsen(int64_t value, int bits) {
  value = std::min(value, int64_t(1) << 60);
  int dropped = std::max(0, 64 - __builtin_clzll(value | 1) - bits);
  return (((value - 1) >> dropped) + 1) << dropped;
}

/// A sparse index is compared with counts of groups, so it needs as many bits.
/// So does a width beside blocks, whose tiles are counted against the GPU's.
static constexpr int kFineBits = 5, kAllBits = 62;
/// Each new pattern has other sizes, and should seldom have to choose again.
static constexpr int kRoughBits = 2;

/// The significant bits of each index's extent.
static Shape chooseBits(const Accesses &accesses,
                        std::optional<unsigned> sparse, bool hasBlocks,
                        int fine) {
  Shape bits(accesses.getNumIndices(), hasBlocks ? fine : 1);
  for (const Access &access : accesses.all)
    for (const Subscript &subscript : access.subscripts)
      if (DenseElementsAttr values = access.facts.getValues();
          values && !values.empty() && subscript.isPlainIndex())
        bits[subscript.index] = kAllBits;
  if (!sparse)
    return bits;
  const Access &factor = accesses.all[*sparse];
  for (const Subscript &mode :
       ArrayRef(factor.subscripts)
           .drop_back(SparseFormat::of(factor.value.getType())->denseAxes))
    bits[mode.index] = fine;
  return bits;
}

/// Nothing has counted a list's rows, so one may have all its positions.
static ::insum::PatternStatistics assumeIncidence(const Shape &shape) {
  int64_t positions = ::insum::countElements({shape.begin() + 1, shape.end()});
  ::insum::PatternStatistics counts{
      shape, Shape(shape.size() * StatisticsAttr::kGroupSizes, positions),
      Shape(shape.size(), 1)};
  counts.occupied[0] = std::min(shape[0], positions);
  counts.longest[0] = positions;
  return counts;
}

/// The same for a new pattern, which is grouped by `mode`. The host knows the
/// rows that came compressed, and counts any others.
static ::insum::PatternStatistics assumeNew(::insum::SharedPattern &pattern,
                                            int64_t mode, bool onGpu) {
  ::insum::SharedPattern &slots = pattern.blocks ? *pattern.blocks : pattern;
  const ::insum::Arrival *arrival = slots.getArrival(::insum::kHost);
  if (!onGpu && (!arrival || arrival->sortedMode != mode))
    return slots.getStatistics({});
  int64_t entries = slots.getNumEntries(), modes = slots.getNumModes();
  ::insum::PatternStatistics counts{
      {}, Shape(modes * StatisticsAttr::kGroupSizes, entries), Shape(modes, 1)};
  for (int64_t length : slots.shape)
    counts.occupied.push_back(std::min(length, entries));
  // A row of blocks is not split, and would take f64 if it could be any length.
  counts.longest[mode] = !onGpu ? arrival->longest
                         : pattern.blocks && modes == 2
                             ? std::min(entries, slots.shape[1 - mode])
                             : entries;
  if (!onGpu)
    counts.occupied[mode] = arrival->occupied;
  return counts;
}

StatisticsAttr measureStatistics(EinsumOp op, std::optional<unsigned> sparse,
                                 const Shape &block, bool isUncounted,
                                 Oracle &oracle) {
  Accesses accesses(op);
  int fine = isUncounted ? kRoughBits : kFineBits;
  int64_t mode = sparse ? chooseMode(accesses, accesses.all[*sparse]) : 0;
  bool onGpu = oracle.target.isGpu();
  Shape bits = chooseBits(accesses, sparse, !block.empty(), fine), scattered;
  for (auto [axis, subscript] :
       llvm::enumerate(accesses.getOutput().subscripts))
    if (subscript.tensor >= 0)
      scattered.push_back(axis);
  auto measure = [=, getExtents = Extents(accesses)](const Data &operands) {
    Shape extents = getExtents(operands);
    for (auto [extent, kept] : llvm::zip_equal(extents, bits))
      extent = coarsen(extent, kept);
    int64_t targets = 0;
    for (int64_t axis : scattered)
      targets =
          std::max<int64_t>(targets, 1) * operands.back().array.shape[axis];
    ::insum::PatternStatistics counts;
    if (sparse && !operands[*sparse].pattern)
      counts = assumeIncidence(operands[*sparse].array.shape);
    else if (sparse && isUncounted)
      counts = assumeNew(*operands[*sparse].pattern, mode, onGpu);
    else if (sparse)
      counts = operands[*sparse].pattern->getStatistics(block);
    for (int64_t &count : llvm::concat<int64_t>(counts.occupied, counts.groups))
      count = coarsen(count, fine);
    // The order of a matrix's blocks turns on how uneven its rows are.
    for (int64_t &count : counts.longest)
      count = coarsen(count, block.empty() || isUncounted ? 2 : 4);
    return std::tuple(extents, counts.occupied, counts.groups, counts.longest,
                      coarsen(targets, 1));
  };
  auto [extents, occupied, groups, longest, targets] =
      oracle.ask(listValues(accesses), measure);
  return StatisticsAttr::get(op.getContext(), extents, occupied, groups,
                             longest, targets);
}

std::string describePlan(StringRef name, ::insum::SharedPattern &pattern,
                         const ::insum::Format &format) {
  ::insum::Plan plan = buildPlan(pattern.getOnHost(), format);
  int64_t slots = ::insum::countElements(plan.valueShape);
  int64_t entries = pattern.getNumEntries();
  std::string text = concat(
      "format of ", name.str(), ": ", format.str(), "\n  entries: ", entries,
      format.dense ? "" : concat("\n  groups: ", plan.coordinates[0].shape[0]),
      "\n  padding: ", slots > entries ? 100 * (slots - entries) / slots : 0,
      "%\n");
  if (plan.runs)
    text += concat("  runs: ", plan.runs->shape[0], "\n  shared rows: ",
                   plan.merges.value_or(*plan.shared).shape[0], "\n");
  return text;
}

} // namespace mlir::insum
