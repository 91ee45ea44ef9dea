//===- Reals.h - Writing formulas on floats, or on vectors of them --------===//
#ifndef INSUM_LIB_CONVERSION_COMMON_REALS_H
#define INSUM_LIB_CONVERSION_COMMON_REALS_H

#include "insum/Dialect/Insum/IR/Numbers.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace mlir::insum::reals {

/// A value, with the builder that its operators add ops to.
struct Real {
  ImplicitLocOpBuilder *b;
  Value value;

  template <typename Op, typename... Operands>
  Real make(Operands... operands) const {
    return {b, Op::create(*b, operands...)};
  }
  /// The same shape with these elements.
  Type getTypeWith(Type element) const {
    auto vector = dyn_cast<VectorType>(value.getType());
    return vector ? vector.clone(element) : element;
  }
  bool isWide() const { return getBytes(value.getType()) == 8; }
  /// The bits of its fraction.
  int getPrecision() const { return isWide() ? 52 : 23; }
  int getBias() const { return isWide() ? 1023 : 127; }

  Real like(double number) const {
    return {b, createNumber(*b, b->getLoc(), value.getType(), number)};
  }
  Real like(Real other) const { return other; }
  Real to(Type element) const {
    return {b, convertNumber(*b, b->getLoc(), value, element)};
  }
  Real getBits() const {
    return make<arith::BitcastOp>(
        getTypeWith(b->getIntegerType(8 * getBytes(value.getType()))), value);
  }
  /// The float of this type with these bits.
  Real withBits(Real bits) const {
    return make<arith::BitcastOp>(value.getType(), bits.value);
  }
  Real operator-() const { return make<arith::NegFOp>(value); }
};

// Either side of an operator may be a number.
#define INSUM_OPERATOR(symbol, ...)                                            \
  inline Real operator symbol(Real x, Real y) { return {x.b, __VA_ARGS__}; }   \
  inline Real operator symbol(Real x, double y) { return x symbol x.like(y); } \
  inline Real operator symbol(double x, Real y) { return y.like(x) symbol y; }
#define INSUM_ARITHMETIC(symbol, Op)                                           \
  INSUM_OPERATOR(symbol, arith::Op::create(*x.b, x.value, y.value))
#define INSUM_COMPARISON(symbol, predicate)                                    \
  INSUM_OPERATOR(symbol,                                                       \
                 arith::CmpFOp::create(*x.b, arith::CmpFPredicate::predicate,  \
                                       x.value, y.value))
INSUM_ARITHMETIC(+, AddFOp)
INSUM_ARITHMETIC(-, SubFOp)
INSUM_ARITHMETIC(*, MulFOp)
INSUM_ARITHMETIC(/, DivFOp)
INSUM_COMPARISON(<, OLT)
INSUM_COMPARISON(>, OGT)
INSUM_COMPARISON(==, OEQ)
INSUM_COMPARISON(!=, UNE)
// These take integers and conditions.
INSUM_ARITHMETIC(&, AndIOp)
INSUM_ARITHMETIC(|, OrIOp)
INSUM_ARITHMETIC(<<, ShLIOp)
INSUM_ARITHMETIC(>>, ShRSIOp)
#undef INSUM_COMPARISON
#undef INSUM_ARITHMETIC
#undef INSUM_OPERATOR

template <typename Left, typename Right>
Real fma(Real x, Left y, Right z) {
  Real factor = x.like(y), addend = x.like(z);
  return x.make<math::FmaOp>(x.value, factor.value, addend.value);
}
inline Real abs(Real x) { return x.make<math::AbsFOp>(x.value); }
inline Real roundEven(Real x) { return x.make<math::RoundEvenOp>(x.value); }
inline Real copySign(Real x, Real sign) {
  return x.make<math::CopySignOp>(x.value, sign.value);
}
template <typename Chosen>
Real select(Real condition, Chosen chosen, Real otherwise) {
  return otherwise.make<arith::SelectOp>(
      condition.value, otherwise.like(chosen).value, otherwise.value);
}
/// A NaN stays one.
inline Real clamp(Real x, double low, double high) {
  Real raised = select(x < low, low, x);
  return select(x > high, high, raised);
}
inline Real isZero(Real integer) {
  return integer.make<arith::CmpIOp>(arith::CmpIPredicate::eq, integer.value,
                                     integer.like(0).value);
}
/// The highest power's coefficient comes first.
inline Real evaluate(Real x, ArrayRef<double> coefficients) {
  Real sum = x.like(coefficients.front());
  for (double coefficient : coefficients.drop_front())
    sum = fma(sum, x, coefficient);
  return sum;
}

/// The sine of `x` plus so many right angles.
Real sine(Real x, int quarters);

} // namespace mlir::insum::reals

#endif // INSUM_LIB_CONVERSION_COMMON_REALS_H
