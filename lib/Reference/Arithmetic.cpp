//===- Arithmetic.cpp - Numbers that carry a bound on their rounding error ===//

#include "Arithmetic.h"
#include "insum/Support/LongSums.h"
#include <algorithm>
#include <cfloat>
#include <utility>

namespace insum {

Precision getPrecision(DType type) {
  switch (type) {
  case DType::F16:
    return {0x1p-10, 0x1p-14};
  case DType::BF16:
    return {0x1p-7, 0x1p-126};
  case DType::F32:
    return {0x1p-23, 0x1p-126};
  default:
    return {0x1p-52, 0x1p-1022};
  }
}

/// More terms are either summed in f64, or in pieces that are then added.
double countRoundings(double terms, DType accumulator, bool scattered) {
  if (accumulator != DType::F32 || terms <= kMostCollisions)
    return terms;
  return scattered ? kMostCollisions : 4 * kMostAdditions;
}

static double measure(Complex number) {
  return std::abs(number.real()) + std::abs(number.imag());
}

Value Value::ofInteger(uint64_t bits) {
  Value value{Value::Integer, bits, double(int64_t(bits))};
  value.magnitude = measure(value.number);
  return value;
}

Value Value::ofFloat(Kind kind, Complex number, bool isComplex) {
  Value value{kind, 0, number, isComplex};
  value.magnitude = measure(number);
  return value;
}

Value Value::close() const {
  Value value = *this;
  value.terms = 1;
  value.magnitude = measure(number);
  value.error = std::isfinite(value.magnitude) ? error : 0;
  return value;
}

Value Arithmetic::round(Value value) const {
  if (std::exchange(value.kind, Value::Rounded) != Value::Rounded)
    value.error += precision.epsilon * measure(value.number) +
                   precision.smallestNormal * precision.epsilon;
  return value;
}

Value Arithmetic::multiply(Value left, Value right) const {
  Value::Kind kind = std::max(left.kind, right.kind);
  if (kind == Value::Integer)
    return Value::ofInteger(left.bits * right.bits);
  if (kind == Value::Rounded) {
    left = round(left);
    right = round(right);
  }
  Value product =
      Value::ofFloat(kind,
                     !left.isComplex && !right.isComplex
                         ? Complex(left.number.real() * right.number.real())
                     : !left.isComplex  ? left.number.real() * right.number
                     : !right.isComplex ? left.number * right.number.real()
                                        : left.number * right.number,
                     left.isComplex || right.isComplex);
  // Kernels multiply the parts of complex numbers out.
  product.terms = left.terms * right.terms
                  << (left.isComplex && right.isComplex);
  product.magnitude = left.magnitude * right.magnitude;
  double epsilon = kind == Value::Rounded ? precision.epsilon : 0x1p-52;
  product.error =
      left.error * (right.magnitude + right.error) +
      left.magnitude * right.error +
      epsilon * (product.terms * product.magnitude + precision.smallestNormal);
  return product;
}

Value Arithmetic::add(Value left, Value right) const {
  Value::Kind kind = std::max(left.kind, right.kind);
  if (kind == Value::Integer)
    return Value::ofInteger(left.bits + right.bits);
  if (kind == Value::Rounded) {
    left = round(left);
    right = round(right);
  }
  Value sum = Value::ofFloat(kind, left.number + right.number,
                             left.isComplex || right.isComplex);
  // The terms of a sum on the right may be added to the left one by one.
  double rounded = right.terms == 1
                       ? sum.magnitude
                       : countRoundings(right.terms, accumulator) *
                             (measure(left.number) + right.magnitude);
  sum.error = left.error + right.error +
              (kind == Value::Rounded ? precision.epsilon : 0x1p-52) * rounded +
              2 * precision.smallestNormal;
  return sum;
}

Value Arithmetic::accumulate(const Value &total, const Value &term) {
  Value sum = std::max(total.kind, term.kind) == Value::Integer
                  ? Value::ofInteger(total.bits + term.bits)
                  : Value::ofFloat(Value::Rounded, total.number + term.number,
                                   total.isComplex || term.isComplex);
  sum.error = total.error + term.error;
  sum.terms = total.terms + term.terms;
  sum.magnitude = total.magnitude + term.magnitude;
  return sum;
}

Value Arithmetic::finishSum(Value total) const {
  if (total.kind != Value::Integer)
    total.error +=
        total.magnitude *
            (countRoundings(total.terms, accumulator) * precision.epsilon +
             (fast && accumulator == DType::F32 ? kTF32Error : 0)) +
        total.terms * precision.smallestNormal;
  return total;
}

//===----------------------------------------------------------------------===//
// Functions
//===----------------------------------------------------------------------===//

static bool isBelow(const Value &left, const Value &right) {
  if (left.kind == Value::Integer && right.kind == Value::Integer)
    return int64_t(left.bits) < int64_t(right.bits);
  return left.number.real() < right.number.real();
}

static double getDistance(const Value &left, const Value &right) {
  double x = left.number.real(), y = right.number.real();
  return x == y ? 0 : std::abs(x - y);
}

Value pickExtreme(const Value &left, const Value &right, bool larger) {
  bool isRight = std::isnan(right.number.real()) ||
                 (larger ? isBelow(left, right) : isBelow(right, left));
  Value winner = (isRight ? right : left).close();
  Value loser = (isRight ? left : right).close();
  winner.kind = std::max(winner.kind, loser.kind);
  winner.error =
      std::fmax(winner.error, loser.error - getDistance(left, right));
  return winner;
}

/// 1 or 0, with an error of 1 if rounding may decide it.
static Value compare(Builtin comparison, const Value &x, const Value &y) {
  bool less = isBelow(x, y), greater = isBelow(y, x);
  bool same = !less && !greater && x.number.real() == y.number.real();
  Value truth =
      Value::ofInteger(comparison == Builtin::Less           ? less
                       : comparison == Builtin::LessEqual    ? less || same
                       : comparison == Builtin::Greater      ? greater
                       : comparison == Builtin::GreaterEqual ? greater || same
                       : comparison == Builtin::Same         ? same
                                                             : !same);
  truth.error = getDistance(x, y) < x.error + y.error;
  return truth;
}

/// As in PyTorch, a negative exponent gives the quotient's integer part.
static uint64_t raise(uint64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != uint64_t(-1))
    return 0;
  uint64_t power = 1;
  for (uint64_t rest = exponent; rest != 0; rest >>= 1, base *= base)
    power *= rest & 1 ? base : 1;
  return power;
}

static uint64_t applyToIntegers(Builtin function, uint64_t x, uint64_t y) {
  if (function == Builtin::Power)
    return raise(x, y);
  return int64_t(x) >= 0             ? x
         : function == Builtin::Abs  ? -x
         : function == Builtin::Relu ? 0
                                     : x * y;
}

static double compute(Builtin function, double x, double y) {
  switch (function) {
  case Builtin::Abs:
    return std::abs(x);
  case Builtin::Sqrt:
    return std::sqrt(x);
  case Builtin::Rsqrt:
    return 1 / std::sqrt(x);
  case Builtin::Exp:
    return std::exp(x);
  case Builtin::Log:
    return std::log(x);
  case Builtin::Sin:
    return std::sin(x);
  case Builtin::Cos:
    return std::cos(x);
  case Builtin::Tanh:
    return std::tanh(x);
  case Builtin::Erf:
    return std::erf(x);
  case Builtin::Sigmoid:
    return 1 / (1 + std::exp(-x));
  case Builtin::Relu:
    return x < 0 ? 0 : x;
  case Builtin::Silu:
    return x / (1 + std::exp(-x));
  case Builtin::Gelu:
    return x / 2 * std::erfc(-x / std::sqrt(2.0));
  case Builtin::LeakyRelu:
    return x > 0 ? x : x * y;
  case Builtin::Power:
    return std::pow(x, y);
  default:
    return 1 / x;
  }
}

/// The operands' errors are carried through by moving them to both ends.
Value Arithmetic::applyToFloats(Builtin function, Value left,
                                Value right) const {
  double x = left.number.real(), y = right.number.real();
  double exact = compute(function, x, y), error = 0;
  if (accumulator == DType::F32 && std::abs(exact) > FLT_MAX)
    exact *= HUGE_VAL;
  for (double dx : {-left.error, left.error})
    for (double dy : {-right.error, right.error})
      error =
          std::fmax(error, std::abs(compute(function, x + dx, y + dy) - exact));
  bool hasPole = function == Builtin::Reciprocal || function == Builtin::Log ||
                 function == Builtin::Rsqrt ||
                 (function == Builtin::Power && y < 0);
  if (hasPole && x != 0 && std::abs(x) <= left.error)
    error = HUGE_VAL;

  // PyTorch's gelu adds 1 to an erf, which cancels in the negative tail.
  double size = std::abs(function == Builtin::Gelu ? x : exact);
  bool isExact = function == Builtin::Abs || function == Builtin::Relu;
  Value result = Value::ofFloat(Value::Rounded, exact);
  result.error =
      error + (isExact ? 0 : 4 * precision.epsilon * size) +
      (isExact ? 0 : precision.smallestNormal * std::max(1.0, std::abs(x)));
  return result.close();
}

Value Arithmetic::apply(Builtin function, std::vector<Value> operands) const {
  if (function == Builtin::Infinity)
    return Value::ofFloat(Value::Scalar, HUGE_VAL);
  const BuiltinInfo &info = getInfo(function);
  auto first = operands.begin() + (function == Builtin::Where);
  bool isExact = !info.givesFloat &&
                 std::all_of(first, operands.end(), [](const Value &each) {
                   return each.kind == Value::Integer;
                 });
  for (auto operand = first; operand != operands.end(); ++operand) {
    bool isExponent = function == Builtin::Power && operand != first &&
                      double(float(operand->number.real())) == operand->number;
    *operand = (isExact || isExponent ? *operand : round(*operand)).close();
  }
  const Value &x = *first, &y = operands.back();
  if (info.kind == BuiltinInfo::Comparison)
    return compare(function, x, y);
  if (function == Builtin::Where) {
    bool holds = operands[0].number != 0.0;
    Value chosen = holds ? x : y;
    if (operands[0].error > 0)
      chosen.error += getDistance(x, y) + (holds ? y : x).error;
    return chosen;
  }
  if (function == Builtin::Minimum || function == Builtin::Maximum)
    return pickExtreme(x, y, function == Builtin::Maximum);
  if (isExact)
    return Value::ofInteger(applyToIntegers(function, x.bits, y.bits));
  return applyToFloats(function, x, info.arity == 2 ? y : Value());
}

//===----------------------------------------------------------------------===//
// Softmax
//===----------------------------------------------------------------------===//

double Arithmetic::getWeightError(const Value &score, double top) const {
  double gap = top - score.number.real();
  return std::isfinite(gap) ? score.error + (2 * gap + 4) * precision.epsilon
                            : 0;
}

Arithmetic::Normalizer
Arithmetic::normalize(const std::vector<Value> &scores) const {
  Normalizer row{-HUGE_VAL, 0, 0};
  for (const Value &score : scores)
    if (double x = score.number.real(); std::isnan(x) || x > row.top)
      row.top = x;
  for (const Value &score : scores) {
    double gap = score.number.real() - row.top;
    row.total += std::exp(gap);
    row.error += std::exp(gap + getWeightError(round(score), row.top));
  }
  // A total is rescaled, as well as added to, each time its maximum rises.
  row.error =
      std::log(row.error / row.total) +
      3 * countRoundings(scores.size(), accumulator) * precision.epsilon;
  return row;
}

Value Arithmetic::getShare(Value score, const Normalizer &row) const {
  Value share = Value::ofFloat(
      Value::Rounded, std::exp(score.number.real() - row.top) / row.total);
  share.error =
      share.magnitude *
          std::expm1(getWeightError(round(score), row.top) + row.error) +
      precision.smallestNormal;
  return share;
}

Value Arithmetic::getLogSum(const Normalizer &row) const {
  if (std::isinf(row.top))
    return Value::ofFloat(Value::Rounded, row.top);
  Value sum = Value::ofFloat(Value::Rounded, row.top + std::log(row.total));
  sum.error = row.error +
              precision.epsilon * (std::abs(row.top) + 4 * std::log(row.total));
  return sum;
}

} // namespace insum
