//===- Shuffle.cpp - Moving registers between the lanes of a warp ---------===//

#include "Shuffle.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

namespace mlir::insum {

Value shuffle(Emit &b, Value thread, int64_t team, Value value, Value operand,
              bool butterfly) {
  Type type = value.getType();
  if (isa<VectorType>(type)) {
    Values elements;
    for (int64_t position = 0; position < b.getWidth(value); ++position)
      elements.push_back(shuffle(b, thread, team, b.extract(value, position),
                                 operand, butterfly));
    return b.concatenate(elements);
  }
  // ptxas tests for divergence before each shuffle by a part of a warp.
  Value members = b.i32(-1);
  if (thread && team < 32)
    members = b.toI32(b.createOrFold<arith::ShLIOp>(
        b.index((int64_t(1) << team) - 1),
        b.mul(b.rem(b.div(thread, team), 32 / team), team)));
  Value clamp = arith::ConstantIntOp::create(b, (32 - team) << 8 | 31, 32);

  unsigned bits = type.getIntOrFloatBitWidth();
  Type word = b.getI32Type(), whole = b.getIntegerType(bits);
  auto move = [&](Value part) -> Value {
    return NVVM::ShflOp::create(
        b, word, members, part, b.toI32(operand), clamp,
        butterfly ? NVVM::ShflKind::bfly : NVVM::ShflKind::idx, UnitAttr());
  };
  value = b.createOrFold<arith::BitcastOp>(whole, value);
  if (bits < 32) {
    value = arith::TruncIOp::create(
        b, whole, move(arith::ExtUIOp::create(b, word, value)));
  } else if (bits == 32) {
    value = move(value);
  } else {
    Value half = arith::ConstantIntOp::create(b, 32, 64);
    auto moveLow = [&](Value part) -> Value {
      return arith::ExtUIOp::create(
          b, whole, move(arith::TruncIOp::create(b, word, part)));
    };
    Value low = moveLow(value);
    Value high = moveLow(arith::ShRUIOp::create(b, value, half));
    value = arith::OrIOp::create(b, arith::ShLIOp::create(b, high, half), low);
  }
  return b.createOrFold<arith::BitcastOp>(type, value);
}

Value voteAny(Emit &b, Value condition) {
  return NVVM::VoteSyncOp::create(b, b.getI1Type(), b.i32(-1), condition,
                                  NVVM::VoteSyncKind::any);
}

Value makeUniform(Emit &b, Value index) {
  return arith::IndexCastUIOp::create(
      b, b.getIndexType(), shuffle(b, nullptr, 32, b.toI32(index), b.index(0)));
}

} // namespace mlir::insum
