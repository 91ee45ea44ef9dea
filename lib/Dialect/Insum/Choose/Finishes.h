//===- Finishes.h - A finish that its kernel turns out unable to do -------===//
#ifndef INSUM_LIB_DIALECT_INSUM_CHOOSE_FINISHES_H
#define INSUM_LIB_DIALECT_INSUM_CHOOSE_FINISHES_H

#include "Dialect/Insum/Analysis/Schedules.h"

namespace mlir::insum {

/// Whether each cell's sum comes together in one worker, if any sparse factor
/// has `format`.
bool holdsWholeSums(const Problem &problem, ScheduleAttr schedule,
                    const SparseFormat &format);

/// Replaces an op with one sum and a finish by one that leaves the sum in a
/// temporary, and gives the ops that then compute each output from that.
SmallVector<EinsumOp> separateFinish(EinsumOp &op);

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUM_CHOOSE_FINISHES_H
