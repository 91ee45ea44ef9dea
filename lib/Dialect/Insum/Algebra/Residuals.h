//===- Residuals.h - What a gradient takes from the forward pass ----------===//
#ifndef INSUM_LIB_DIALECT_INSUM_ALGEBRA_RESIDUALS_H
#define INSUM_LIB_DIALECT_INSUM_ALGEBRA_RESIDUALS_H

#include "insum/Dialect/Insum/Analysis/Oracle.h"
#include "insum/Dialect/Insum/IR/Accesses.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/MapVector.h"

namespace mlir::insum {

/// Whether an earlier call's copy of a forward value serves as well as the
/// value.
bool canBePassed(Value value);

/// The results of `forward` ops that the rest of the function should be given,
/// in the order of their ops. It is given the `saved` ones already, and its
/// first `operands` arguments are those of the forward pass. `oracle` may be
/// null.
SmallVector<Value> findResiduals(func::FuncOp function,
                                 const SetVector<Operation *> &forward,
                                 const llvm::MapVector<Value, Value> &saved,
                                 size_t operands, Oracle *oracle);

/// The einsums that a backward pass runs again to get the scores whose maximum
/// is among `kept`. It is also given the `saved` values.
SmallVector<EinsumOp> listRepeated(ArrayRef<Value> kept,
                                   const llvm::MapVector<Value, Value> &saved);

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUM_ALGEBRA_RESIDUALS_H
