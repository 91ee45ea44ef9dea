//===- ChooseLaunch.h - Schedules for the ops that lowering adds ----------===//

#ifndef INSUM_LIB_DIALECT_INSUM_CHOOSE_CHOOSELAUNCH_H
#define INSUM_LIB_DIALECT_INSUM_CHOOSE_CHOOSELAUNCH_H

#include "Dialect/Insum/Analysis/Schedules.h"

namespace mlir::insum {

inline bool suits(ScheduleAttr schedule, const Target &target) {
  return schedule && schedule.isForGpu() == target.isGpu();
}

/// Schedules an op whose formats are settled, such as a clear, unless it has a
/// schedule that suits.
void chooseLaunch(IndirectEinsumOp op, const Target &target);

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUM_CHOOSE_CHOOSELAUNCH_H
