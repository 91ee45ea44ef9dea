//===- CoreCost.cpp - What a schedule costs on a CPU ----------------------===//
//
// It counts instructions. What tells schedules apart is how a vector's elements
// lie in each operand: side by side, a few apart, in the columns of a square
// that registers can transpose, or strewn.
//
//===----------------------------------------------------------------------===//

#include "Chooser.h"
#include "Dialect/Insum/Analysis/Strip.h"
#include "KernelCost.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace mlir::insum {

/// Roughly the bytes from one value of `index` to the next, along which the
/// access is not contiguous.
static double estimateStep(const Accesses &accesses, const Access &access,
                           int64_t index) {
  int64_t along = getContiguousIndex(access);
  double bytes = double(getBytes(access.type) * accesses.getEstimate(along));
  if (access.subscripts.back().index != along)
    return bytes;
  for (Subscript each :
       llvm::reverse(ArrayRef(access.subscripts).drop_back())) {
    if (!each.isPlainIndex() || each.index == index)
      break;
    bytes *= double(accesses.getEstimate(each.index));
  }
  return bytes;
}

/// The instructions that one element of an access takes.
static double countInstructions(const Problem &problem, ScheduleAttr schedule,
                                const Access &access) {
  constexpr double kScalar = 0.5, kStrewn = 3, kShuffle = 1.5;
  // A line that is left before it is used up comes again from a farther cache.
  constexpr double kLineRead = 6, kLineWritten = 24, kNearBytes = 256 << 10;
  const Accesses &accesses = problem.accesses;
  ArrayRef<int64_t> tile = schedule.getTile();
  int64_t vector = schedule.getLayout().getVector();
  int64_t width = schedule.getLayout().getWidth();
  int64_t along = getContiguousIndex(access);
  IndexSet used = accesses.getIndices(access);
  bool isWide = vector >= 0 && used[vector];
  if (isWide && along == vector)
    return 1.0 / double(width);
  if (int64_t gap = isWide ? getStride(access, vector) : 0;
      gap > 0 && gap <= kMostInterleaved)
    return kShuffle * double(gap) / double(width);
  if (isWide && along >= 0 && tile[along] % width == 0)
    return kShuffle * (1 + std::log2(width)) / double(width);

  bool isOutput = &access == &accesses.getOutput();
  double bytes = double(getBytes(access.type));
  for (unsigned index : used.set_bits())
    bytes *= double(accesses.getEstimate(index));
  int64_t loop =
      isOutput ? -1 : getInnermostLoop(accesses, tile, schedule.getSegment());
  double line = isOutput ? kLineWritten : kLineRead;
  if (bytes <= kNearBytes)
    line = 0;
  else if (isWide)
    line /= along >= 0 ? double(tile[along]) : 1;
  else
    line = along >= 0 && loop >= 0 && loop != along && used[loop] &&
                   estimateStep(accesses, access, loop) > kCacheLineBytes
               ? line / double(tile[along])
               : 0;
  return line + (isWide ? kStrewn : kScalar);
}

double countTermInstructions(Block *term) {
  constexpr double kFunction = 25, kQuotient = 6;
  double count = 0;
  if (term)
    for (Operation &op : term->without_terminator())
      count += isa<arith::DivFOp, math::SqrtOp, math::RsqrtOp>(op) ? kQuotient
               : isa<math::AbsFOp, math::FmaOp>(op)                ? 1
               : isa<math::MathDialect>(op.getDialect())
                   ? kFunction
                   : op.getNumOperands() > 0;
  return std::max(1.0, count);
}

double estimateOnCores(const Problem &problem, ScheduleAttr schedule) {
  constexpr double kSecondsOfInstruction = 4e-10;
  const Accesses &accesses = problem.accesses;
  int64_t vector = schedule.getLayout().getVector();
  int64_t width = schedule.getLayout().getWidth();
  auto count = [&](const IndexSet &indices, bool everyStep) {
    double elements = 1;
    for (int64_t index : llvm::seq<int64_t>(indices.size())) {
      int64_t extent = accesses.getEstimate(index);
      if (indices[index])
        elements *= double(llvm::alignTo(extent, index == vector ? width : 1));
      else if (everyStep)
        elements *= double(llvm::divideCeil(extent, schedule.getTile()[index]));
    }
    return elements;
  };
  IndexSet all(accesses.getNumIndices(), true);
  double instructions =
      count(all, true) / double(width) * problem.instructions / 2;
  std::optional<Strip> strip = Strip::find(accesses, schedule, problem.sum);
  for (const Access &access : accesses.all) {
    IndexSet used = accesses.getIndices(access);
    bool isOutput = &access == &accesses.getOutput();
    if (isOutput && problem.hasRuns)
      used.reset(0);
    if (strip && &access == &accesses.all[strip->factor]) {
      double reads = count(used, /*everyStep=*/true);
      instructions += reads / double(width) +
                      reads * double(schedule.getTile()[strip->row]) /
                          double(strip->rows) *
                          countInstructions(problem, schedule, access);
      continue;
    }
    // The elements of a vector of sums are added up, in a shuffle for each bit.
    bool collapses = isOutput && vector >= 0 && accesses.getReduced()[vector];
    instructions += count(used, !isOutput) *
                    (isOutput && problem.hasRuns ? problem.rows.count : 1) *
                    (countInstructions(problem, schedule, access) +
                     (collapses ? 2 * std::log2(width) : 0));
  }
  // So are those of a sum within each term.
  if (llvm::is_contained(accesses.held, vector))
    instructions += count(all.reset(vector), true) * 2 * std::log2(width);
  return instructions * kSecondsOfInstruction / double(problem.target.units);
}

} // namespace mlir::insum
