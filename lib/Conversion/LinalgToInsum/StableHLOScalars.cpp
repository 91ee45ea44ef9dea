//===- StableHLOScalars.cpp - Its elementwise ops, as arith and math ------===//

#include "Foreign.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::insum::raising {

static Value createNumber(ImplicitLocOpBuilder &b, Type type, int value) {
  return arith::ConstantOp::create(
      b, isa<FloatType>(type) ? TypedAttr(b.getFloatAttr(type, value))
                              : b.getIntegerAttr(type, value));
}

static Value createComparison(ImplicitLocOpBuilder &b, Operation *op,
                              ValueRange x) {
  std::string direction = readText(op, "comparison_direction");
  std::string test = StringRef(direction).rtrim('>').take_back(2).lower();
  StringRef order = test == "eq" || test == "ne" ? "" : "s";
  if (auto whole = arith::symbolizeCmpIPredicate(order.str() + test);
      whole && !isa<FloatType>(x[0].getType()))
    return x[0].getType().isInteger(1) && !order.empty()
               ? Value()
               : arith::CmpIOp::create(b, *whole, x[0], x[1]);
  auto real = arith::symbolizeCmpFPredicate((test == "ne" ? "u" : "o") + test);
  if (!real || StringRef(readText(op, "compare_type")).contains("TOTALORDER"))
    return {};
  return arith::CmpFOp::create(b, *real, x[0], x[1]);
}

/// As in XLA, a float that no integer holds gives the nearest, and NaN gives 0.
static Value createSaturation(ImplicitLocOpBuilder &b, Value x, Type type) {
  using Test = arith::CmpFPredicate;
  int bits = type.getIntOrFloatBitWidth();
  Value result = arith::FPToSIOp::create(b, type, x);
  auto replace = [&](Test test, double bound, const APInt &by) {
    Value limit =
        arith::ConstantOp::create(b, b.getFloatAttr(x.getType(), bound));
    result = arith::SelectOp::create(
        b, arith::CmpFOp::create(b, test, x, limit),
        arith::ConstantIntOp::create(b, type, by), result);
  };
  replace(Test::OGE, std::ldexp(1, bits - 1), APInt::getSignedMaxValue(bits));
  replace(Test::OLE, -std::ldexp(1, bits - 1), APInt::getSignedMinValue(bits));
  replace(Test::UNO, 0, APInt::getZero(bits));
  return result;
}

/// As in XLA, x / 0 is -1, x % 0 is x, and a quotient by -1 wraps.
static Value createDivision(ImplicitLocOpBuilder &b, Value x, Value y,
                            bool givesRest) {
  auto number = [&](int value) { return createNumber(b, x.getType(), value); };
  auto choose = [&](Value ofZero, Value ofMinusOne, Value other) {
    for (auto [divisor, own] : {std::pair(0, ofZero), {-1, ofMinusOne}})
      other = arith::SelectOp::create(
          b,
          arith::CmpIOp::create(b, arith::CmpIPredicate::eq, y,
                                number(divisor)),
          own, other);
    return other;
  };
  Value safe = choose(number(1), number(1), y);
  return givesRest ? choose(x, number(0), arith::RemSIOp::create(b, x, safe))
                   : choose(number(-1), arith::SubIOp::create(b, number(0), x),
                            arith::DivSIOp::create(b, x, safe));
}

/// log(1 + x) or exp(x) - 1. With u for 1 + x or exp(x), the quotient of log(u)
/// and u - 1 cancels the error of rounding u.
static Value createNearZero(ImplicitLocOpBuilder &b, Value x, bool isLog) {
  auto isBelow = [&](Value value, double bound) {
    return arith::CmpFOp::create(
        b, arith::CmpFPredicate::OLT, math::AbsFOp::create(b, value),
        arith::ConstantOp::create(b, b.getFloatAttr(x.getType(), bound)));
  };
  Value one = createNumber(b, x.getType(), 1);
  Value u = isLog ? Value(arith::AddFOp::create(b, x, one))
                  : math::ExpOp::create(b, x);
  Value plain = math::LogOp::create(b, u),
        other = arith::SubFOp::create(b, u, one);
  if (!isLog)
    std::swap(plain, other);
  Value near =
      arith::MulFOp::create(b, plain, arith::DivFOp::create(b, x, other));
  double tiny =
      std::ldexp(4, -int(cast<FloatType>(x.getType()).getFPMantissaWidth()));
  return arith::SelectOp::create(
      b, isBelow(x, 0.5), arith::SelectOp::create(b, isBelow(x, tiny), x, near),
      plain);
}

Value createHloConversion(ImplicitLocOpBuilder &b, Value x, Type type) {
  Type own = x.getType();
  if (own == type)
    return x;
  if (type.isInteger(1) && isa<FloatType>(own))
    return arith::CmpFOp::create(b, arith::CmpFPredicate::UNE, x,
                                 createNumber(b, own, 0));
  if (type.isInteger(1))
    return arith::CmpIOp::create(b, arith::CmpIPredicate::ne, x,
                                 createNumber(b, own, 0));
  if (isa<FloatType>(own) && !isa<FloatType>(type))
    return createSaturation(b, x, type);
  return convertScalarToDtype(b, b.getLoc(), x, type,
                              /*isUnsignedCast=*/own.isInteger(1));
}

Value createHloScalar(ImplicitLocOpBuilder &b, Operation *op, ValueRange x) {
  static constexpr struct {
    StringLiteral name, ofFloats, ofIntegers = "", ofBooleans = "";
  } kOps[] = {{"add", "arith.addf", "arith.addi", "arith.ori"},
              {"subtract", "arith.subf", "arith.subi"},
              {"multiply", "arith.mulf", "arith.muli", "arith.andi"},
              {"divide", "arith.divf"},
              {"maximum", "arith.maximumf", "arith.maxsi", "arith.ori"},
              {"minimum", "arith.minimumf", "arith.minsi", "arith.andi"},
              {"and", "", "arith.andi", "arith.andi"},
              {"or", "", "arith.ori", "arith.ori"},
              {"xor", "", "arith.xori", "arith.xori"},
              {"select", "arith.select", "arith.select", "arith.select"},
              {"negate", "arith.negf"},
              {"abs", "math.absf"},
              {"erfc", "math.erfc"},
              {"fma", "math.fma"},
              {"exponential", "math.exp"},
              {"log", "math.log"},
              {"sqrt", "math.sqrt"},
              {"rsqrt", "math.rsqrt"},
              {"sine", "math.sin"},
              {"cosine", "math.cos"},
              {"tanh", "math.tanh"},
              {"erf", "math.erf"},
              {"floor", "math.floor"},
              {"ceil", "math.ceil"},
              {"power", "math.powf"}};
  StringRef name = getHloName(op);
  Type type = getElementTypeOrSelf(op->getResult(0));
  bool isFloat = isa<FloatType>(type);
  auto apply = [&](StringRef wanted, ValueRange operands) -> Value {
    for (const auto &each : kOps)
      if (StringRef own = isFloat             ? each.ofFloats
                          : type.isInteger(1) ? each.ofBooleans
                                              : each.ofIntegers;
          each.name == wanted && !own.empty())
        return b.create(b.getLoc(), b.getStringAttr(own), operands, type)
            ->getResult(0);
    return {};
  };
  if (name == "compare" && x.size() == 2)
    return createComparison(b, op, x);
  if (name == "clamp" && x.size() == 3)
    return apply("minimum", {apply("maximum", {x[1], x[0]}), x[2]});
  bool isWhole = !isFloat && !type.isInteger(1);
  if ((name == "divide" || name == "remainder") && isWhole && x.size() == 2)
    return createDivision(b, x[0], x[1], name == "remainder");
  if (x.size() != 1)
    return apply(name, x);
  auto number = [&](int value) { return createNumber(b, type, value); };
  if (name == "negate" && isWhole)
    return apply("subtract", {number(0), x[0]});
  if (name == "abs" && isWhole)
    return apply("maximum", {x[0], apply("subtract", {number(0), x[0]})});
  if (name == "sign" && isWhole)
    return apply("minimum", {apply("maximum", {x[0], number(-1)}), number(1)});
  if (name == "sign" && isFloat) {
    Value result = x[0];
    for (auto [test, sign] : {std::pair(arith::CmpFPredicate::OGT, 1),
                              {arith::CmpFPredicate::OLT, -1}})
      result = apply("select", {arith::CmpFOp::create(b, test, x[0], number(0)),
                                number(sign), result});
    return result;
  }
  if ((name == "log_plus_one" || name == "exponential_minus_one") && isFloat &&
      x[0].getType() == type)
    return createNearZero(b, x[0], name == "log_plus_one");
  if (name == "convert")
    return createHloConversion(b, x[0], type);
  if (name == "square")
    return apply("multiply", {x[0], x[0]});
  if (name == "not" && !isFloat)
    return apply("xor", {x[0], number(-1)});
  if (name == "is_finite" && isa<FloatType>(x[0].getType())) {
    Value zero = arith::SubFOp::create(b, x[0], x[0]);
    return arith::CmpFOp::create(b, arith::CmpFPredicate::ORD, zero, zero);
  }
  if (name != "logistic" || !isFloat)
    return apply(name, x);
  Value one = number(1);
  return apply(
      "divide",
      {one, apply("add", {one, apply("exponential", apply("negate", x))})});
}

} // namespace mlir::insum::raising
