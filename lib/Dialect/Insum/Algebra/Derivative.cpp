//===- Derivative.cpp - The derivative of a term's scalar ops -------------===//
//
// Forward mode, in which a null value stands for an exact 0, so that an Inf
// beside something that does not depend on the variable makes no NaN.
//
//===----------------------------------------------------------------------===//

#include "Derivative.h"
#include "insum/Dialect/Insum/IR/Numbers.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/SetVector.h"

namespace mlir::insum {

LogicalResult checkDifferentiable(Value variable) {
  SetVector<Value> varying;
  varying.insert(variable);
  for (size_t next = 0; next < varying.size(); ++next) {
    for (Operation *user : varying[next].getUsers()) {
      if (isa<arith::CmpFOp, YieldOp>(user))
        continue;
      if (!isa<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::DivFOp,
               arith::NegFOp, arith::ExtFOp, arith::TruncFOp, arith::SelectOp>(
              user))
        return user->emitOpError("has no known derivative");
      varying.insert(user->getResult(0));
    }
  }
  return success();
}

namespace {
class Derivatives {
public:
  Derivatives(OpBuilder &builder, Value variable)
      : b(variable.getLoc(), builder) {
    known[variable] = createNumber(b, b.getLoc(), variable.getType(), 1);
  }
  Value multiply(Value gradient, Value term);

private:
  Value of(Value value);
  Value of(Operation *op);
  Value orZero(Value value, Type type) {
    return value ? value : createNumber(b, b.getLoc(), type, 0);
  }
  Value add(Value left, Value right) {
    return left && right ? b.createOrFold<arith::AddFOp>(left, right)
           : left        ? left
                         : right;
  }
  Value subtract(Value left, Value right) {
    return !right ? left
           : left ? b.createOrFold<arith::SubFOp>(left, right)
                  : b.createOrFold<arith::NegFOp>(right);
  }
  Value times(Value left, Value right) {
    return !left || !right ? Value()
           : matchPattern(left, m_OneFloat())
               ? right
               : b.createOrFold<arith::MulFOp>(left, right);
  }
  Value convert(Value value, Type type) {
    if (value && matchPattern(value, m_OneFloat()))
      return createNumber(b, b.getLoc(), type, 1);
    return value ? convertNumber(b, b.getLoc(), value, type) : value;
  }

  ImplicitLocOpBuilder b;
  DenseMap<Value, Value> known;
};
} // namespace

Value Derivatives::of(Value value) {
  if (auto found = known.find(value); found != known.end())
    return found->second;
  Operation *op = value.getDefiningOp();
  Value derivative = op && isa<FloatType>(value.getType()) ? of(op) : Value();
  return known[value] = derivative;
}

Value Derivatives::of(Operation *op) {
  SmallVector<Value, 3> x(op->getOperands()), dx;
  for (Value operand : x)
    dx.push_back(of(operand));
  if (llvm::none_of(dx, [](Value each) { return bool(each); }))
    return nullptr;
  Value result = op->getResult(0);
  Type type = result.getType();
  if (isa<arith::AddFOp>(op))
    return add(dx[0], dx[1]);
  if (isa<arith::SubFOp>(op))
    return subtract(dx[0], dx[1]);
  if (isa<arith::NegFOp>(op))
    return subtract(nullptr, dx[0]);
  if (isa<arith::MulFOp>(op)) {
    Value left = times(dx[0], x[1]);
    return add(left, times(x[0], dx[1]));
  }
  if (isa<arith::DivFOp>(op))
    return arith::DivFOp::create(b, subtract(dx[0], times(result, dx[1])),
                                 x[1]);
  if (isa<arith::SelectOp>(op)) {
    Value chosen = orZero(dx[1], type);
    return arith::SelectOp::create(b, x[0], chosen, orZero(dx[2], type));
  }
  return convert(dx[0], type);
}

/// A select at the root drops terms, so it stays outside the gradient.
Value Derivatives::multiply(Value gradient, Value term) {
  Type type = gradient.getType();
  auto select = term.getDefiningOp<arith::SelectOp>();
  if (!select)
    return orZero(times(convert(of(term), type), gradient), type);
  Value chosen = multiply(gradient, select.getTrueValue());
  return arith::SelectOp::create(b, select.getCondition(), chosen,
                                 multiply(gradient, select.getFalseValue()));
}

Value multiplyByDerivative(OpBuilder &builder, Value gradient, Value term,
                           Value variable) {
  return Derivatives(builder, variable).multiply(gradient, term);
}

} // namespace mlir::insum
