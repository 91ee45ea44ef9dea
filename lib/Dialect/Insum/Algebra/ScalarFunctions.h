//===- ScalarFunctions.h - Functions as arith and math ops ----------------===//
#ifndef INSUM_LIB_DIALECT_INSUM_ALGEBRA_SCALARFUNCTIONS_H
#define INSUM_LIB_DIALECT_INSUM_ALGEBRA_SCALARFUNCTIONS_H

#include "insum/Frontend/Builtin.h"
#include "mlir/IR/Builders.h"

namespace mlir::insum {

/// The arguments have one type, apart from a condition.
Value createFunction(ImplicitLocOpBuilder &b, ::insum::Builtin function,
                     ValueRange arguments);
Value createComparison(ImplicitLocOpBuilder &b, ::insum::Builtin comparison,
                       Value left, Value right);
/// A power by multiplications or a root, or null if the exponent allows
/// neither.
Value createFixedPower(ImplicitLocOpBuilder &b, Value base, double exponent);

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUM_ALGEBRA_SCALARFUNCTIONS_H
