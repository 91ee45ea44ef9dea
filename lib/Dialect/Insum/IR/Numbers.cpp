//===- Numbers.cpp - Arithmetic on floats and integers alike --------------===//

#include "insum/Dialect/Insum/IR/Numbers.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"

namespace mlir::insum {

static bool holdsFloats(Type type) {
  return isa<FloatType>(getElementTypeOrSelf(type));
}

TypedAttr getNumber(Type type, double value) {
  if (auto shaped = dyn_cast<ShapedType>(type))
    return SplatElementsAttr::get(
        shaped, Attribute(getNumber(shaped.getElementType(), value)));
  if (isa<FloatType>(type))
    return FloatAttr::get(type, value);
  unsigned bits = type.getIntOrFloatBitWidth();
  if (std::isinf(value))
    return IntegerAttr::get(type, value > 0 ? APInt::getSignedMaxValue(bits)
                                            : APInt::getSignedMinValue(bits));
  return IntegerAttr::get(
      type, llvm::APIntOps::RoundDoubleToAPInt(value, 1024 + 64).trunc(bits));
}

Value createNumber(OpBuilder &builder, Location loc, Type type, double value) {
  return arith::ConstantOp::create(builder, loc, getNumber(type, value));
}

bool isPositiveZero(Value value) {
  return matchPattern(value, m_PosZeroFloat()) || matchPattern(value, m_Zero());
}

Value convertNumber(OpBuilder &builder, Location loc, Value value,
                    Type element) {
  Type type = element;
  if (auto vector = dyn_cast<VectorType>(value.getType()))
    type = vector.clone(element);
  if (value.getType() == type)
    return value;
  bool widens = getBytes(value.getType()) < getBytes(type);
  if (holdsFloats(value.getType())) {
    if (widens)
      return arith::ExtFOp::create(builder, loc, type, value);
    return arith::TruncFOp::create(builder, loc, type, value);
  }
  if (holdsFloats(type))
    return arith::SIToFPOp::create(builder, loc, type, value);
  if (widens)
    return arith::ExtSIOp::create(builder, loc, type, value);
  return arith::TruncIOp::create(builder, loc, type, value);
}

Value createMultiply(OpBuilder &builder, Location loc, Value left,
                     Value right) {
  if (holdsFloats(left.getType()))
    return arith::MulFOp::create(builder, loc, left, right);
  return arith::MulIOp::create(builder, loc, left, right);
}

Value createCombination(OpBuilder &builder, Location loc, Combiner combiner,
                        Value left, Value right) {
  if (!holdsFloats(left.getType())) {
    if (combiner == Combiner::Max)
      return arith::MaxSIOp::create(builder, loc, left, right);
    if (combiner == Combiner::Min)
      return arith::MinSIOp::create(builder, loc, left, right);
    return arith::AddIOp::create(builder, loc, left, right);
  }
  if (combiner == Combiner::Max)
    return arith::MaximumFOp::create(builder, loc, left, right);
  if (combiner == Combiner::Min)
    return arith::MinimumFOp::create(builder, loc, left, right);
  return arith::AddFOp::create(builder, loc, left, right);
}

} // namespace mlir::insum
