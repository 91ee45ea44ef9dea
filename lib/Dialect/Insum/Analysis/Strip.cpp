//===- Strip.cpp - The part of a factor that a CPU's worker copies --------===//

#include "Strip.h"
#include "Schedules.h"
#include "insum/Dialect/Insum/IR/Numbers.h"

namespace mlir::insum {

std::optional<Strip> Strip::find(const Accesses &accesses,
                                 ScheduleAttr schedule, Type sum) {
  ArrayRef<int64_t> tile = schedule.getTile();
  int64_t column = schedule.getLayout().getVector();
  IndexSet direct = accesses.getDirect();
  if (schedule.isForGpu() || schedule.getStages() < 2 || column < 0 ||
      !direct[column] || accesses.getScattered().any() ||
      schedule.getSegment() >= 0 || !schedule.getUnroll().empty())
    return std::nullopt;
  SmallVector<unsigned> rows;
  for (auto [index, size] : llvm::enumerate(tile))
    if (size > 1 && int64_t(index) != column)
      rows.push_back(index);
  int64_t depth = getInnermostLoop(accesses, tile, /*segment=*/-1);
  if (rows.size() != 1 || !direct[rows[0]] || depth < 0)
    return std::nullopt;
  int64_t run = schedule.getRun()[rows[0]];
  if (run == 0)
    run = accesses.getStaticExtent(rows[0]);
  if (run <= 0 || std::max(run, schedule.getStages()) >
                      kMostBytes / (tile[column] * getBytes(sum)))
    return std::nullopt;
  for (auto [position, factor] : llvm::enumerate(accesses.getFactors()))
    if (IndexSet used = accesses.getIndices(factor);
        used[column] && used[depth] && !used[rows[0]])
      return Strip{unsigned(accesses.numTensors + position), rows[0],
                   unsigned(column), unsigned(depth),
                   int64_t(llvm::alignTo(run, tile[rows[0]]))};
  return std::nullopt;
}

} // namespace mlir::insum
