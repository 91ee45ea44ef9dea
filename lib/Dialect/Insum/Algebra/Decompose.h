//===- Decompose.h - What other passes take from insum-decompose ----------===//
#ifndef INSUM_LIB_DIALECT_INSUM_ALGEBRA_DECOMPOSE_H
#define INSUM_LIB_DIALECT_INSUM_ALGEBRA_DECOMPOSE_H

#include "insum/Dialect/Insum/Analysis/Oracle.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::insum {

/// The pass, on one function. `oracle` may be null.
LogicalResult decompose(func::FuncOp function, const Target &target,
                        Oracle *oracle, bool isForGradient = false);

/// Moves a softmax, or a dense matrix that is only sampled, into the one
/// statement that reads its temporary.
LogicalResult substituteTemporaries(func::FuncOp function);

/// Takes each length of a temporary from where that came, so that no length
/// keeps one alive.
void resolveLengths(func::FuncOp function);

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUM_ALGEBRA_DECOMPOSE_H
