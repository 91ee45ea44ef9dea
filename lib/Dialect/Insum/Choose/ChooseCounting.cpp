//===- ChooseCounting.cpp - The schedule of a count of index values -------===//
//
// It only reads an index tensor, so a warp takes values that lie side by side,
// several times over, and counts them in a table.
//
//===----------------------------------------------------------------------===//

#include "ChooseCounting.h"
#include "Dialect/Insum/Analysis/Schedules.h"

namespace mlir::insum {

ScheduleAttr chooseCounting(const Accesses &accesses) {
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

} // namespace mlir::insum
