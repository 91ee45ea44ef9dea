//===- Derivative.h - The derivative of a term's scalar ops ---------------===//

#ifndef INSUM_LIB_DIALECT_INSUM_ALGEBRA_DERIVATIVE_H
#define INSUM_LIB_DIALECT_INSUM_ALGEBRA_DERIVATIVE_H

#include "mlir/IR/Builders.h"

namespace mlir::insum {

/// Reports the first op that depends on `variable` and has no known derivative.
LogicalResult checkDifferentiable(Value variable);

/// `gradient` times the derivative of `term` by `variable`, which has passed
/// that check. What does not depend on the variable stays a factor of its own.
Value multiplyByDerivative(OpBuilder &builder, Value gradient, Value term,
                           Value variable);

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUM_ALGEBRA_DERIVATIVE_H
