//===- ChooseLaunch.cpp - Schedules for the ops that lowering adds --------===//

#include "ChooseLaunch.h"
#include "Dialect/Insum/Analysis/Statements.h"
#include "Draft.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"

namespace mlir::insum {

/// A count in buckets only reads an index tensor. So a warp takes values that
/// lie side by side, several times over, and counts them in a table.
static ScheduleAttr chooseCounting(const Accesses &accesses) {
  constexpr int64_t kThreads = 512, kLoadsInFlight = 8;
  const Access &output = accesses.getOutput();
  int64_t count = accesses.getNumIndices();
  int64_t vector =
      getContiguousIndex(accesses.all[output.subscripts[0].tensor]);
  if (vector < 0)
    vector = count - 1;
  SmallVector<int64_t> lanes(count, 1);
  int64_t room = 32, longest = vector;
  for (int64_t step = 0; step < count; ++step) {
    int64_t index = (vector - step + count) % count;
    int64_t extent = accesses.getEstimate(index);
    lanes[index] = std::clamp<int64_t>(llvm::PowerOf2Ceil(extent), 1, room);
    room /= lanes[index];
    if (extent > accesses.getEstimate(longest))
      longest = index;
  }
  SmallVector<int64_t> tile = lanes;
  tile[longest] *= kLoadsInFlight;
  MLIRContext *context = output.type.getContext();
  return ScheduleAttr::get(context, Family::Lanes, tile, tile,
                           LayoutAttr::get(context, lanes, vector, 1),
                           /*segment=*/-1, /*fetch=*/{}, kThreads, /*stages=*/1,
                           /*producers=*/0, /*unroll=*/{}, /*band=*/1,
                           /*persistent=*/false, /*copies=*/1, /*spread=*/0,
                           /*table=*/output.type.getDimSize(0));
}

void chooseLaunch(IndirectEinsumOp op, const Target &target) {
  if (op->hasAttr(kHashedAttrName) && !op.getScheduleAttr() && target.isGpu())
    op.setScheduleAttr(chooseCounting(Accesses(op)));
  if (!suits(op.getScheduleAttr(), target))
    op.setScheduleAttr(
        chooseSchedule({Accesses(op),
                        target,
                        op.getAccumulatorType(),
                        !isExtreme(op.getCombiner()) && matchProduct(op),
                        op.getDeterministic() || op.getFinishBlock(),
                        op.isClear() || op->hasAttr(kIdempotentAttrName),
                        bool(op.getRuns()),
                        op.getSingleRuns(),
                        op.getZeroFill(),
                        op.getGang(),
                        {},
                        op->hasAttr(kConditionalAttrName),
                        op.isWide()}));
  // Even thread blocks that end at once take time, so a rare launch has few.
  if (Draft draft(op.getScheduleAttr());
      op->hasAttr(kConditionalAttrName) && draft.producers > 0) {
    draft.persistent = true;
    op.setScheduleAttr(draft.get());
  }
}

} // namespace mlir::insum
