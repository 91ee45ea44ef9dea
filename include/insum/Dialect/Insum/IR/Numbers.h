//===- Numbers.h - Arithmetic on floats and integers alike ----------------===//

#ifndef INSUM_DIALECT_INSUM_IR_NUMBERS_H
#define INSUM_DIALECT_INSUM_IR_NUMBERS_H

#include "insum/Dialect/Insum/IR/Insum.h"
#include "mlir/IR/Builders.h"

namespace mlir::insum {

inline int64_t getBytes(Type type) {
  Type element = getElementTypeOrSelf(type);
  return element.isIndex() ? 8 : element.getIntOrFloatBitWidth() / 8;
}

/// `value` in a scalar type, or in every element of a shaped one. For
/// integers, an infinity is the largest or the least.
TypedAttr getNumber(Type type, double value);
Value createNumber(OpBuilder &builder, Location loc, Type type, double value);
/// Whether `value` is a constant whose bits are all zero.
bool isPositiveZero(Value value);

/// Converts a number, or a vector of them. Integers are signed, and a float
/// never becomes one.
Value convertNumber(OpBuilder &builder, Location loc, Value value,
                    Type element);
Value createMultiply(OpBuilder &builder, Location loc, Value left, Value right);
/// The sum, or under `max` and `min`, the extreme.
Value createCombination(OpBuilder &builder, Location loc, Combiner combiner,
                        Value left, Value right);

} // namespace mlir::insum

#endif // INSUM_DIALECT_INSUM_IR_NUMBERS_H
