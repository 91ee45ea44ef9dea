//===- Math.h - Elementary functions as arithmetic ------------------------===//
#ifndef INSUM_LIB_CONVERSION_COMMON_MATH_H
#define INSUM_LIB_CONVERSION_COMMON_MATH_H

#include "mlir/IR/Operation.h"

namespace mlir::insum {

/// Expands exp, log, sin, cos, tanh, erf, powf and ipowi under `root`, on
/// scalars and on vectors of one axis, to within a few units in the last place.
void expandMath(Operation *root, bool onGpu);

} // namespace mlir::insum

#endif // INSUM_LIB_CONVERSION_COMMON_MATH_H
