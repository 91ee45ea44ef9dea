//===- Warps.cpp - A ring that every warp fills, on mma.sync --------------===//
//
//     for the first stages - 1 steps:    start the step's copies
//     for each step:
//       wait for its copies, and for every warp to leave the previous step
//       start the copies of the step stages - 1 ahead, into the stage just left
//       ldmatrix and mma.sync
//
//===----------------------------------------------------------------------===//

#include "TensorCores.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"

namespace mlir::insum {
namespace {
class WarpDistributor : public MatrixDistributor {
public:
  using MatrixDistributor::MatrixDistributor;

private:
  void emitRing() override;
  // A lane's sums are neighbours along N, which should be so in the output too.
  bool shouldSwap(bool outputIsAlongFirst) const override {
    return outputIsAlongFirst;
  }

  Value startStep(Value step, Value stage);
  Value getWarpOffset(int64_t axis);
  Values loadFragments(unsigned side, Value stage, int64_t depth);
  Values multiply(Value stage, ValueRange sums);
  Values multiplySparse(Value stage, ValueRange sums);
  Values takeStep(Value stage, ValueRange sums);
  /// M, N and K of one instruction.
  std::array<int64_t, 3> getShape() const {
    if (element.isF64())
      return {8, 8, 4};
    return {16, 8, (isSparse ? 64 : 32) / getBytes(element)};
  }

  Value innerSteps, steps;
};
} // namespace

/// Starts a step's copies, if the loops have that step, as one group.
Value WarpDistributor::startStep(Value step, Value stage) {
  b.when(b.less(step, steps), [&] {
    enter(outer, b.createOrFold<arith::DivUIOp>(step, innerSteps));
    enter(inner, b.createOrFold<arith::RemUIOp>(step, innerSteps));
    for (const Matrix &matrix : matrices)
      if (good)
        copy(matrix, stage, {thread, schedule.getThreads()});
    for (const SideOperand &operand : sideOperands)
      copy(operand, stage, {thread, schedule.getThreads()});
  });
  auto group = nvgpu::DeviceAsyncCreateGroupOp::create(
      b, b.getType<nvgpu::DeviceAsyncTokenType>(), ValueRange());
  // Printed bare, it would take the next op's result for its operand.
  group->setAttr("insum.stage", b.getUnitAttr());
  return group;
}

Value WarpDistributor::getWarpOffset(int64_t axis) {
  return b.mul(
      b.rem(b.div(thread, 32 * schedule.getLayout().getLaneStride(axis)),
            getWarps(axis)),
      getShare(axis));
}

/// This warp's operands for the instructions at one depth.
Values WarpDistributor::loadFragments(unsigned side, Value stage,
                                      int64_t depth) {
  const Matrix &matrix = matrices[side];
  bool transposed = matrix.rowAxis == contracted;
  Value first = getWarpOffset(matrix.freeAxis);
  Values fragments;
  for (int64_t free = 0; element.isF64() && free < getShare(matrix.freeAxis);
       free += 8) {
    Value row = b.add(b.add(first, b.rem(b.div(thread, 4), 8)), free);
    Value column = b.add(b.rem(thread, 4), depth);
    if (transposed)
      std::swap(row, column);
    fragments.push_back(vector::BroadcastOp::create(
        b, VectorType::get({1, 1}, element),
        memref::LoadOp::create(b, ring,
                               getAddress(matrix, stage, row, column))));
  }
  int64_t packed = 4 / getBytes(element);
  for (int64_t free = 0; packed > 0 && free < getShare(matrix.freeAxis);
       free += 16) {
    Value four = loadFragment(side, stage, b.add(first, free), depth);
    if (side == 0)
      fragments.push_back(four);
    for (int64_t pair = 0; side == 1 && pair < 2; ++pair) {
      Value two = b.zero(VectorType::get({2, packed}, element));
      for (int64_t half : {0, 1})
        two = vector::InsertOp::create(
            b, vector::ExtractOp::create(b, four, 2 * pair + half), two, half);
      fragments.push_back(two);
    }
  }
  return fragments;
}

/// `sums` has an accumulator for each N, then each M, of this warp.
Values WarpDistributor::multiply(Value stage, ValueRange sums) {
  Values updated = sums;
  for (int64_t depth = 0; depth < schedule.getTile()[contracted];
       depth += getShape()[2]) {
    Values lefts = loadFragments(0, stage, depth);
    Value *next = updated.begin();
    for (Value right : loadFragments(1, stage, depth)) {
      for (Value left : lefts) {
        *next = nvgpu::MmaSyncOp::create(b, left, right, *next, getShape(),
                                         /*tf32Enabled=*/element.isF32());
        ++next;
      }
    }
  }
  return updated;
}

/// The same with a 2:4 matrix, whose instruction takes two depths of the other.
Values WarpDistributor::multiplySparse(Value stage, ValueRange sums) {
  Values updated = sums;
  for (int64_t depth = 0; depth < schedule.getTile()[contracted];
       depth += getShape()[2]) {
    Values lefts = loadFragments(0, stage, depth / 2), metadata;
    for (size_t m = 0; m < lefts.size(); ++m)
      metadata.push_back(vector::BitCastOp::create(
          b, VectorType::get(2, b.getI16Type()),
          vector::BroadcastOp::create(
              b, VectorType::get(1, b.getI32Type()),
              loadMetadata(stage,
                           b.add(getWarpOffset(matrices[0].freeAxis), 16 * m),
                           depth))));
    Values near = loadFragments(1, stage, depth);
    Values far = loadFragments(1, stage, depth + 16);
    Value *next = updated.begin();
    for (auto [first, second] : llvm::zip_equal(near, far)) {
      Value right = b.zero(VectorType::get({4, 2}, element));
      for (int64_t row = 0; row < 4; ++row)
        right = vector::InsertOp::create(
            b, vector::ExtractOp::create(b, row < 2 ? first : second, row % 2),
            right, row);
      for (auto [left, selectors] : llvm::zip_equal(lefts, metadata)) {
        *next = nvgpu::MmaSparseSyncOp::create(b, left, right, *next, selectors,
                                               getShape());
        ++next;
      }
    }
  }
  return updated;
}

Values WarpDistributor::takeStep(Value stage, ValueRange sums) {
  Values start = sums;
  if (hasStepSums)
    start.assign(sums.size(), b.zero(sums[0].getType()));
  Values parts =
      isSparse ? multiplySparse(stage, start) : multiply(stage, start);
  if (!hasStepSums)
    return parts;
  int64_t m = matrices[0].freeAxis, n = matrices[1].freeAxis;
  int64_t ms = getShare(m) / 16;
  Values updated = sums;
  for (auto [number, total] : llvm::enumerate(updated)) {
    for (int64_t half : {0, 1}) {
      std::array<Value, 2> scales = loadScales(
          stage, b.add(getWarpOffset(m), number % ms * 16 + half * 8),
          b.add(getWarpOffset(n), number / ms * 8));
      for (int64_t column : {0, 1}) {
        Coordinates place = {half, column};
        total = vector::InsertOp::create(
            b,
            addStepSum(vector::ExtractOp::create(b, total, place),
                       vector::ExtractOp::create(b, parts[number], place),
                       scales[column]),
            total, place);
      }
    }
  }
  return updated;
}

void WarpDistributor::emitRing() {
  createRing();
  enter(outer, b.index(0));
  innerSteps = scalars.lookup(inner.getUpperBound());
  steps = b.createOrFold<arith::MulIOp>(scalars.lookup(outer.getUpperBound()),
                                        innerSteps);
  // With no steps this is never used, but it may be divided by all the same.
  innerSteps = b.createOrFold<arith::MaxUIOp>(innerSteps, b.index(1));
  int64_t stages = schedule.getStages();
  Value group;
  for (int64_t step = 0; step < stages - 1; ++step)
    group = startStep(b.index(step), b.index(step));

  int64_t m = matrices[0].freeAxis, n = matrices[1].freeAxis;
  int64_t height = getShape()[0], ms = getShare(m) / height;
  Values start(ms * getShare(n) / 8,
               b.zero(VectorType::get({height / 8, 2}, sum)));
  start.append({b.index(0), b.index(stages - 1)});
  Values end = b.loop(
      b.index(0), steps, b.index(1), start,
      [&](Value step, ValueRange carried) {
        Value stage = carried[carried.size() - 2], freed = carried.back();
        b.setLoc(outer.getLoc());
        // The wait counts groups, whichever token it is given.
        nvgpu::DeviceAsyncWaitOp::create(b, group,
                                         b.getI32IntegerAttr(stages - 2));
        gpu::BarrierOp::create(b);
        startStep(b.add(step, stages - 1), freed);
        b.setLoc(outer.getLoc());
        Values next = takeStep(stage, carried.drop_back(2));
        Value following = b.add(stage, 1);
        next.append({b.select(b.less(following, b.index(stages)), following,
                              b.index(0)),
                     stage});
        return next;
      });
  gpu::BarrierOp::create(b);
  for (auto [number, sums] : llvm::enumerate(ArrayRef(end).drop_back(2))) {
    for (int64_t half = 0; half < height / 8; ++half) {
      Value pair = vector::ExtractOp::create(b, sums, half);
      stageSums(b.add(getWarpOffset(m), number % ms * height + half * 8),
                b.add(getWarpOffset(n), number / ms * 8), b.extract(pair, 0),
                b.extract(pair, 1));
    }
  }
}

LogicalResult distributeToWarps(Emit &b, IRMapping &scalars,
                                ScheduleAttr schedule, Value thread,
                                Block &worker, MatrixKernel &kernel) {
  return WarpDistributor(b, scalars, schedule, thread, kernel)
      .emitBlock(worker);
}

} // namespace mlir::insum
