//===- Emit.h - Shorthand for the scalar code of one lane -----------------===//

#ifndef INSUM_LIB_DIALECT_INSUMGPU_UTILS_EMIT_H
#define INSUM_LIB_DIALECT_INSUMGPU_UTILS_EMIT_H

#include "insum/Dialect/Insum/IR/Numbers.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::insum {

using Values = SmallVector<Value>;

/// A builder whose integers are indices, and whose null condition is true.
struct Emit : ImplicitLocOpBuilder {
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;

  Value index(int64_t value) {
    return arith::ConstantIndexOp::create(*this, value);
  }
  Value zero(Type type) {
    return arith::ConstantOp::create(*this, getZeroAttr(type));
  }
  Value toIndex(Value integer) {
    return createOrFold<arith::IndexCastOp>(getIndexType(), integer);
  }
  Value toI32(Value index) {
    return createOrFold<arith::IndexCastOp>(getI32Type(), index);
  }
  Value add(Value left, Value right) {
    return createOrFold<arith::AddIOp>(left, right);
  }
  Value add(Value left, int64_t right) { return add(left, index(right)); }
  Value mul(Value left, int64_t right) {
    return createOrFold<arith::MulIOp>(left, index(right));
  }
  Value div(Value left, int64_t right) {
    return createOrFold<arith::DivUIOp>(left, index(right));
  }
  Value rem(Value left, int64_t right) {
    return createOrFold<arith::RemUIOp>(left, index(right));
  }
  Value bitAnd(Value left, int64_t right) {
    return createOrFold<arith::AndIOp>(left, index(right));
  }
  Value compare(arith::CmpIPredicate predicate, Value left, Value right) {
    return createOrFold<arith::CmpIOp>(predicate, left, right);
  }
  Value less(Value left, Value right) {
    return compare(arith::CmpIPredicate::slt, left, right);
  }
  Value both(Value left, Value right) {
    if (!left || !right)
      return left ? left : right;
    return createOrFold<arith::AndIOp>(left, right);
  }

  /// `width` elements: a vector, or a scalar for one.
  static Type getRegisterType(Type element, int64_t width) {
    return width == 1 ? element : VectorType::get(width, element);
  }
  static int64_t getWidth(Value value) {
    auto vector = dyn_cast<VectorType>(value.getType());
    return vector ? vector.getNumElements() : 1;
  }
  Value splat(Value value, int64_t width) {
    if (getWidth(value) == width)
      return value;
    return vector::BroadcastOp::create(
        *this, VectorType::get(width, value.getType()), value);
  }
  /// The elements from `first`, of a vector or of a scalar that stands for one.
  Value extract(Value value, int64_t first, int64_t width = 1) {
    if (getWidth(value) == width || getWidth(value) == 1)
      return value;
    if (width == 1)
      return vector::ExtractOp::create(*this, value, first);
    return vector::ShuffleOp::create(
        *this, value, value, llvm::to_vector(llvm::seq(first, first + width)));
  }
  Value concatenate(ArrayRef<Value> parts) {
    if (parts.size() == 1)
      return parts[0];
    Values elements;
    for (Value part : parts)
      for (int64_t position = 0; position < getWidth(part); ++position)
        elements.push_back(extract(part, position));
    return vector::FromElementsOp::create(
        *this, VectorType::get(elements.size(), elements[0].getType()),
        elements);
  }
  Value convert(Value value, Type element) {
    return convertNumber(*this, getLoc(), value, element);
  }
  Value i32(int64_t value) {
    return arith::ConstantIntOp::create(*this, int32_t(value), 32);
  }
  Value equal(Value left, int64_t right) {
    return compare(arith::CmpIPredicate::eq, left, index(right));
  }
  Value select(Value condition, Value ifTrue, Value otherwise) {
    if (!condition)
      return ifTrue;
    return createOrFold<arith::SelectOp>(condition, ifTrue, otherwise);
  }

  /// What `body` gives if `condition` holds, else `otherwise`.
  Values when(Value condition, ValueRange otherwise,
              function_ref<Values()> body) {
    if (!condition)
      return body();
    auto branch = scf::IfOp::create(*this, otherwise.getTypes(), condition,
                                    /*addThenBlock=*/true, !otherwise.empty());
    InsertionGuard guard(*this);
    setInsertionPointToStart(branch.thenBlock());
    scf::YieldOp::create(*this, body());
    if (!otherwise.empty()) {
      setInsertionPointToStart(branch.elseBlock());
      scf::YieldOp::create(*this, otherwise);
    }
    return branch.getResults();
  }
  void when(Value condition, function_ref<void()> body) {
    when(condition, {}, [&] {
      body();
      return Values();
    });
  }
  Values loop(Value begin, Value end, Value step, ValueRange carried,
              function_ref<Values(Value, ValueRange)> body) {
    auto op =
        scf::ForOp::create(*this, begin, end, step, carried,
                           [](OpBuilder &, Location, Value, ValueRange) {});
    InsertionGuard guard(*this);
    setInsertionPointToStart(op.getBody());
    scf::YieldOp::create(*this,
                         body(op.getInductionVar(), op.getRegionIterArgs()));
    return op.getResults();
  }
  /// `test` gives the condition, and then what `body` takes and the loop gives.
  Values loopWhile(ValueRange start, function_ref<Values(ValueRange)> test,
                   function_ref<Values(ValueRange)> body) {
    auto enter = [&](Region &region, TypeRange types) {
      return createBlock(&region, {}, types,
                         SmallVector<Location>(types.size(), getLoc()))
          ->getArguments();
    };
    // The types of the results are known only once the test has been emitted.
    Region before;
    Values passed;
    {
      InsertionGuard guard(*this);
      passed = test(enter(before, start.getTypes()));
      scf::ConditionOp::create(*this, passed[0], ArrayRef(passed).drop_front());
    }
    TypeRange types = ValueRange(passed).drop_front();
    auto op = scf::WhileOp::create(*this, types, start);
    op.getBefore().takeBody(before);
    InsertionGuard guard(*this);
    scf::YieldOp::create(*this, body(enter(op.getAfter(), types)));
    return op.getResults();
  }
  /// A loop from 0, unless there is one step.
  void repeat(int64_t count, function_ref<void(Value)> body) {
    if (count == 1)
      return body(index(0));
    loop(index(0), index(count), index(1), {}, [&](Value number, ValueRange) {
      body(number);
      return Values();
    });
  }
};

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUMGPU_UTILS_EMIT_H
