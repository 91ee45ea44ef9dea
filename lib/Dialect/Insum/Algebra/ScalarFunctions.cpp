//===- ScalarFunctions.cpp - Functions as arith and math ops --------------===//
//
// Each is written so that the derivatives of its ops give PyTorch's, at a kink
// too, and overflow nowhere that the function does not.
//
//===----------------------------------------------------------------------===//

#include "ScalarFunctions.h"
#include "insum/Dialect/Insum/IR/Numbers.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace mlir::insum {

using ::insum::Builtin;

static Value createLike(ImplicitLocOpBuilder &b, Value model, double value) {
  return createNumber(b, b.getLoc(), model.getType(), value);
}

Value createComparison(ImplicitLocOpBuilder &b, Builtin comparison, Value left,
                       Value right) {
  using Float = arith::CmpFPredicate;
  using Integer = arith::CmpIPredicate;
  // In the order of Builtin.
  static constexpr std::pair<Float, Integer> kPredicates[] = {
      {Float::OLT, Integer::slt}, {Float::OLE, Integer::sle},
      {Float::OGT, Integer::sgt}, {Float::OGE, Integer::sge},
      {Float::OEQ, Integer::eq},  {Float::UNE, Integer::ne}};
  auto [ofFloats, ofIntegers] =
      kPredicates[int(comparison) - int(Builtin::Less)];
  if (left.getType().isInteger())
    return arith::CmpIOp::create(b, ofIntegers, left, right);
  return arith::CmpFOp::create(b, ofFloats, left, right);
}

static Value compareWithZero(ImplicitLocOpBuilder &b, Builtin comparison,
                             Value x) {
  return createComparison(b, comparison, x, createLike(b, x, 0));
}

static Value createSigmoid(ImplicitLocOpBuilder &b, Value x) {
  Value isLarge = compareWithZero(b, Builtin::GreaterEqual, x);
  Value small = math::ExpOp::create(
      b, arith::SelectOp::create(b, isLarge, arith::NegFOp::create(b, x), x));
  Value one = createLike(b, x, 1);
  Value numerator = arith::SelectOp::create(b, isLarge, one, small);
  return arith::DivFOp::create(b, numerator,
                               arith::AddFOp::create(b, one, small));
}

static Value createGelu(ImplicitLocOpBuilder &b, Value x) {
  Value error = math::ErfOp::create(
      b, arith::MulFOp::create(b, x, createLike(b, x, M_SQRT1_2)));
  Value share = arith::AddFOp::create(b, createLike(b, x, 1), error);
  return arith::MulFOp::create(
      b, arith::MulFOp::create(b, x, createLike(b, x, 0.5)), share);
}

Value createFunction(ImplicitLocOpBuilder &b, Builtin function,
                     ValueRange arguments) {
  Value x = arguments.front(), y = arguments.back();
  bool isInteger = x.getType().isInteger();
  switch (function) {
  case Builtin::Abs:
    return isInteger ? Value(math::AbsIOp::create(b, x))
                     : math::AbsFOp::create(b, x);
  case Builtin::Sqrt:
    return math::SqrtOp::create(b, x);
  case Builtin::Rsqrt:
    return math::RsqrtOp::create(b, x);
  case Builtin::Exp:
    return math::ExpOp::create(b, x);
  case Builtin::Weight:
    return math::ExpOp::create(b, x, arith::FastMathFlags::afn);
  case Builtin::Share:
    return arith::DivFOp::create(b, x, y, arith::FastMathFlags::afn);
  case Builtin::Log:
    return math::LogOp::create(b, x);
  case Builtin::Sin:
    return math::SinOp::create(b, x);
  case Builtin::Cos:
    return math::CosOp::create(b, x);
  case Builtin::Tanh:
    return math::TanhOp::create(b, x);
  case Builtin::Erf:
    return math::ErfOp::create(b, x);
  case Builtin::Sigmoid:
    return createSigmoid(b, x);
  case Builtin::Silu:
    return arith::MulFOp::create(b, x, createSigmoid(b, x));
  case Builtin::Gelu:
    return createGelu(b, x);
  case Builtin::Relu: {
    Value zero = createLike(b, x, 0);
    return arith::SelectOp::create(
        b, createComparison(b, Builtin::LessEqual, x, zero), zero, x);
  }
  case Builtin::LeakyRelu: {
    Value isPositive = compareWithZero(b, Builtin::Greater, x);
    return arith::SelectOp::create(b, isPositive, x,
                                   createMultiply(b, b.getLoc(), x, y));
  }
  case Builtin::Minimum:
    return createCombination(b, b.getLoc(), Combiner::Min, x, y);
  case Builtin::Maximum:
    return createCombination(b, b.getLoc(), Combiner::Max, x, y);
  case Builtin::Where:
    return arith::SelectOp::create(b, x, arguments[1], y);
  case Builtin::Power:
    return isInteger ? Value(math::IPowIOp::create(b, x, y))
                     : math::PowFOp::create(b, x, y);
  case Builtin::Reciprocal:
    return arith::DivFOp::create(b, createLike(b, x, 1), x);
  default:
    llvm_unreachable("not a function of its arguments alone");
  }
}

Value createFixedPower(ImplicitLocOpBuilder &b, Value base, double exponent) {
  // Each multiplication of floats adds its rounding.
  double longest = base.getType().isInteger() ? 0x1p53 : 8;
  if (std::abs(exponent) == 0.5)
    return createFunction(b, exponent > 0 ? Builtin::Sqrt : Builtin::Rsqrt,
                          base);
  if (exponent != std::trunc(exponent) || exponent > longest || exponent < -2)
    return nullptr;
  if (exponent < 0)
    base = createFunction(b, Builtin::Reciprocal, base);
  Value power;
  for (auto rest = int64_t(std::abs(exponent)); rest > 0; rest /= 2) {
    if (rest % 2)
      power = power ? createMultiply(b, b.getLoc(), power, base) : base;
    if (rest > 1)
      base = createMultiply(b, b.getLoc(), base, base);
  }
  return power ? power : createLike(b, base, 1);
}

} // namespace mlir::insum
