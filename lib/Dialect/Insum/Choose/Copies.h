//===- Copies.h - Copying an operand so that lanes can follow it ----------===//

#ifndef INSUM_LIB_DIALECT_INSUM_CHOOSE_COPIES_H
#define INSUM_LIB_DIALECT_INSUM_CHOOSE_COPIES_H

#include "Dialect/Insum/Analysis/Schedules.h"
#include "insum/Dialect/Insum/Analysis/Oracle.h"

namespace mlir::insum {

/// Converts each element of one tensor into another. The indices run over the
/// axes of `to`, and `axes` says which of those each axis of `from` is.
EinsumOp createCopy(ImplicitLocOpBuilder &b, Access from, Access to,
                    ArrayRef<int64_t> axes = {});

/// The seconds that an op would take with these accesses.
using Estimator = function_ref<double(const Accesses &)>;

/// Gives the op transposed copies of some dense operands, or a transposed
/// temporary for its output, if that saves more than it costs. It needs its
/// statistics. Returns the ops that copy.
SmallVector<EinsumOp> copyOperands(EinsumOp op, Oracle &oracle,
                                   Estimator estimate);

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUM_CHOOSE_COPIES_H
