//===- Derivative.cpp - The derivative of a term's scalar ops -------------===//
//
// Forward mode. A derivative knows where it is an exact 0, as in the branch
// that a select does not take, so that an Inf beside it makes no NaN.
//
//===----------------------------------------------------------------------===//

#include "Derivative.h"
#include "insum/Dialect/Insum/IR/Numbers.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/SetVector.h"

namespace mlir::insum {

using Predicate = arith::CmpFPredicate;

LogicalResult checkDifferentiable(Value variable) {
  SetVector<Value> varying;
  varying.insert(variable);
  for (size_t next = 0; next < varying.size(); ++next) {
    for (Operation *user : varying[next].getUsers()) {
      if (isa<arith::CmpFOp, YieldOp>(user))
        continue;
      if (!isa<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::DivFOp,
               arith::NegFOp, arith::ExtFOp, arith::TruncFOp, arith::SelectOp,
               arith::MaximumFOp, arith::MinimumFOp, math::AbsFOp, math::SqrtOp,
               math::RsqrtOp, math::ExpOp, math::LogOp, math::SinOp,
               math::CosOp, math::TanhOp, math::ErfOp, math::PowFOp>(user))
        return user->emitOpError("has no known derivative");
      varying.insert(user->getResult(0));
    }
  }
  return success();
}

namespace {
/// It is `value` where `condition` holds or is null, and 0 elsewhere. Without a
/// value it is 0 everywhere.
struct Tangent {
  Value value, condition;
};

class Derivatives {
public:
  Derivatives(OpBuilder &builder, Value variable)
      : b(variable.getLoc(), builder) {
    known[variable] = {number(variable, 1)};
  }
  Value multiply(Value gradient, Value term);

private:
  Tangent of(Value value);
  Tangent of(Operation *op);
  Tangent ofSelect(arith::SelectOp op, Tangent first, Tangent second);
  Tangent ofPower(math::PowFOp op, Tangent base, Tangent exponent);
  /// The derivative of a function of one argument.
  Value getSlope(Operation *op);

  Value number(Value model, double value) {
    return createNumber(b, b.getLoc(), model.getType(), value);
  }
  Value compare(Predicate predicate, Value left, Value right) {
    return arith::CmpFOp::create(b, predicate, left, right);
  }
  Value mul(Value left, Value right) {
    return matchPattern(left, m_OneFloat())
               ? right
               : b.createOrFold<arith::MulFOp>(left, right);
  }
  Value div(Value left, Value right) {
    return arith::DivFOp::create(b, left, right);
  }
  Value orZero(Tangent tangent) {
    if (!tangent.condition)
      return tangent.value;
    return arith::SelectOp::create(b, tangent.condition, tangent.value,
                                   number(tangent.value, 0));
  }
  Tangent where(Tangent tangent, Value condition) {
    if (tangent.condition)
      condition = arith::AndIOp::create(b, tangent.condition, condition);
    return tangent.value ? Tangent{tangent.value, condition} : tangent;
  }
  template <typename Map>
  Tangent map(Tangent tangent, Map change) {
    return tangent.value ? Tangent{change(tangent.value), tangent.condition}
                         : tangent;
  }
  Tangent times(Tangent tangent, Value factor) {
    return map(tangent, [&](Value value) { return mul(value, factor); });
  }
  Tangent negate(Tangent tangent) {
    return map(tangent, [&](Value value) {
      return b.createOrFold<arith::NegFOp>(value);
    });
  }
  Tangent add(Tangent left, Tangent right);
  Tangent convert(Tangent tangent, Type type) {
    return map(tangent, [&](Value value) {
      return matchPattern(value, m_OneFloat())
                 ? createNumber(b, b.getLoc(), type, 1)
                 : convertNumber(b, b.getLoc(), value, type);
    });
  }

  ImplicitLocOpBuilder b;
  DenseMap<Value, Tangent> known;
};
} // namespace

Tangent Derivatives::add(Tangent left, Tangent right) {
  if (!left.value || !right.value)
    return left.value ? left : right;
  if (left.condition == right.condition)
    return {b.createOrFold<arith::AddFOp>(left.value, right.value),
            left.condition};
  Value first = orZero(left);
  return {arith::AddFOp::create(b, first, orZero(right)),
          left.condition && right.condition
              ? arith::OrIOp::create(b, left.condition, right.condition)
              : Value()};
}

Tangent Derivatives::of(Value value) {
  if (auto found = known.find(value); found != known.end())
    return found->second;
  Operation *op = value.getDefiningOp();
  Tangent tangent = op && isa<FloatType>(value.getType()) ? of(op) : Tangent();
  return known[value] = tangent;
}

Tangent Derivatives::ofSelect(arith::SelectOp op, Tangent first,
                              Tangent second) {
  Value condition = op.getCondition();
  if (first.value && second.value && !first.condition && !second.condition)
    return {arith::SelectOp::create(b, condition, first.value, second.value)};
  if (!second.value)
    return where(first, condition);
  // A relu's result tells as much as its argument, and is more often at hand.
  auto test = condition.getDefiningOp<arith::CmpFOp>();
  if (test && test.getPredicate() == Predicate::OLE &&
      test.getLhs() == op.getFalseValue() && isPositiveZero(test.getRhs()) &&
      isPositiveZero(op.getTrueValue()))
    return where(second, compare(Predicate::UGT, op, test.getRhs()));
  first = where(first, condition);
  return add(first, where(second, arith::XOrIOp::create(
                                      b, condition,
                                      arith::ConstantIntOp::create(b, 1, 1))));
}

/// As in PyTorch, x ** 0 is flat in x, and 0 ** y in y from 0 on.
Tangent Derivatives::ofPower(math::PowFOp op, Tangent base, Tangent exponent) {
  Value x = op.getLhs(), y = op.getRhs(), zero = number(x, 0);
  if (base.value) {
    Value lower = arith::SubFOp::create(b, y, number(y, 1));
    base = times(base, mul(y, math::PowFOp::create(b, x, lower)));
    base = where(base, compare(Predicate::UNE, y, zero));
  }
  if (exponent.value) {
    exponent = times(exponent, mul(op, math::LogOp::create(b, x)));
    Value isNotZero = compare(Predicate::UNE, x, zero);
    exponent =
        where(exponent, arith::OrIOp::create(b, isNotZero,
                                             compare(Predicate::ULT, y, zero)));
  }
  return add(base, exponent);
}

Value Derivatives::getSlope(Operation *op) {
  Value x = op->getOperand(0), y = op->getResult(0);
  if (isa<math::ExpOp>(op))
    return y;
  if (isa<math::LogOp>(op))
    return div(number(x, 1), x);
  if (isa<math::SqrtOp>(op))
    return div(number(x, 0.5), y);
  if (isa<math::RsqrtOp>(op))
    return mul(mul(mul(number(x, -0.5), y), y), y);
  if (isa<math::SinOp>(op))
    return math::CosOp::create(b, x);
  if (isa<math::CosOp>(op))
    return arith::NegFOp::create(b, math::SinOp::create(b, x));
  Value one = number(x, 1);
  if (isa<math::TanhOp>(op))
    return arith::SubFOp::create(b, one, mul(y, y));
  if (isa<math::ErfOp>(op)) {
    Value bell = math::ExpOp::create(b, arith::NegFOp::create(b, mul(x, x)));
    return mul(number(x, M_2_SQRTPI), bell);
  }
  Value zero = number(x, 0), minus = number(x, -1);
  Value rest =
      arith::SelectOp::create(b, compare(Predicate::OLT, x, zero), minus, zero);
  return arith::SelectOp::create(b, compare(Predicate::OGT, x, zero), one,
                                 rest);
}

Tangent Derivatives::of(Operation *op) {
  SmallVector<Value, 3> x(op->getOperands());
  SmallVector<Tangent, 3> dx;
  for (Value operand : x)
    dx.push_back(of(operand));
  if (llvm::none_of(dx, [](Tangent each) { return bool(each.value); }))
    return {};
  Value result = op->getResult(0);
  if (isa<arith::AddFOp>(op))
    return add(dx[0], dx[1]);
  if (isa<arith::SubFOp>(op))
    return add(dx[0], negate(dx[1]));
  if (isa<arith::NegFOp>(op))
    return negate(dx[0]);
  if (isa<arith::MulFOp>(op)) {
    Tangent left = times(dx[0], x[1]);
    return add(left, times(dx[1], x[0]));
  }
  if (auto quotient = dyn_cast<arith::DivFOp>(op))
    return map(add(dx[0], negate(times(dx[1], result))), [&](Value value) {
      // A quick quotient allows one reciprocal to serve a whole row.
      arith::FastMathFlags flags = quotient.getFastmath();
      return flags == arith::FastMathFlags::none
                 ? div(value, x[1])
                 : mul(value, arith::DivFOp::create(b, number(result, 1), x[1],
                                                    flags));
    });
  if (auto select = dyn_cast<arith::SelectOp>(op))
    return ofSelect(select, dx[1], dx[2]);
  if (auto power = dyn_cast<math::PowFOp>(op))
    return ofPower(power, dx[0], dx[1]);
  if (isa<arith::MaximumFOp, arith::MinimumFOp>(op)) {
    // A tie is shared equally.
    Value half = number(result, 0.5), one = number(result, 1);
    Value share = arith::SelectOp::create(
        b, compare(Predicate::OEQ, x[0], x[1]), half, one);
    Predicate wins =
        isa<arith::MaximumFOp>(op) ? Predicate::UGE : Predicate::ULE;
    Tangent left = where(dx[0], compare(wins, x[0], x[1]));
    return times(add(left, where(dx[1], compare(wins, x[1], x[0]))), share);
  }
  if (isa<arith::ExtFOp, arith::TruncFOp>(op))
    return convert(dx[0], result.getType());
  return times(dx[0], getSlope(op));
}

Value Derivatives::multiply(Value gradient, Value term) {
  Tangent tangent = times(convert(of(term), gradient.getType()), gradient);
  return tangent.value ? orZero(tangent) : number(gradient, 0);
}

Value multiplyByDerivative(OpBuilder &builder, Value gradient, Value term,
                           Value variable) {
  return Derivatives(builder, variable).multiply(gradient, term);
}

} // namespace mlir::insum
