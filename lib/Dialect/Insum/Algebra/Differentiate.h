//===- Differentiate.h - The two forms of insum-differentiate -------------===//
#ifndef INSUM_LIB_DIALECT_INSUM_ALGEBRA_DIFFERENTIATE_H
#define INSUM_LIB_DIALECT_INSUM_ALGEBRA_DIFFERENTIATE_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::insum {

/// Makes a function of one einsum add the gradient of one factor to a new
/// argument.
LogicalResult differentiateFactor(func::FuncOp function, unsigned factor);

/// Appends an argument.
inline Value addArgument(func::FuncOp function, Type type) {
  unsigned position = function.getNumArguments();
  (void)function.insertArgument(position, type, {}, function.getLoc());
  return function.getArgument(position);
}

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUM_ALGEBRA_DIFFERENTIATE_H
