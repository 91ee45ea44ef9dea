//===- Matmuls.cpp - Contractions as products on tensor cores -------------===//
//
// Both instructions give a warp its sums in squares of 8x8, with two neighbours
// in a register, and these lanes:
//
//      0  0  1  1  2  2  3  3
//      4  4  5  5  6  6  7  7
//      ...
//
// Under mma.sync, each warp has one rectangle of them. Under wgmma, the four
// warps of a group take 16 rows in turn.
//
//===----------------------------------------------------------------------===//

#include "Matmuls.h"
#include "Dialect/InsumGPU/Utils/Addressing.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::insum {

static LinearLayoutAttr createFragments(ScheduleAttr schedule,
                                        ArrayRef<int64_t> shape, int64_t m,
                                        int64_t n) {
  SmallVector<ThreadBit> bits = {{n, 2}, {n, 4}, {m, 1}, {m, 2}, {m, 4}};
  SmallVector<ThreadBit> warps(
      LinearLayoutAttr::of(schedule.getLayout()).getThreads());
  bool warpgroups = schedule.getProducers() > 0;
  // The warps of a group are along M.
  if (warpgroups)
    std::rotate(
        warps.begin(),
        llvm::find_if(warps, [&](ThreadBit bit) { return bit.axis == m; }),
        warps.end());
  for (auto [axis, step] : warps) {
    int64_t share = shape[axis] / schedule.getLayout().getLanes()[axis];
    if (axis != m && axis != n)
      bits.emplace_back();
    else if (warpgroups && axis == m && step < 4)
      bits.push_back({m, 16 * step});
    else
      bits.push_back({axis, share * step});
  }
  return LinearLayoutAttr::get(schedule.getContext(), n, 2, bits);
}

/// The axis that `tile` has, if it is just one, of those that `result` has or
/// else of those that it lacks.
static int64_t findAxis(Value tile, Value result, bool isFree) {
  Coordinates axes = listAxes(tile);
  llvm::erase_if(
      axes, [&](int64_t axis) { return variesAlong(result, axis) != isFree; });
  return axes.size() == 1 ? axes[0] : -1;
}

/// Whether the kernel's first scatter is contiguous along `axis`.
static bool isOutputAlong(TileKernel kernel, int64_t axis) {
  bool found = false;
  kernel.function.walk([&](ScatterOp op) {
    Emit b(op.getLoc(), op.getContext());
    found = Addressing(b, op, IRMapping(), /*onGpu=*/true).isContiguous(axis);
    return WalkResult::interrupt();
  });
  return found;
}

/// Matches `sums + product * scale * ...`, where the product starts from zero.
/// Gives the addition. A row or a column is no accumulator.
static Operation *matchScales(ContractOp op, Value &sums, Values &scales) {
  if (!isPositiveZero(op.getAccumulator()) ||
      !op.getType().getElementType().isF32())
    return nullptr;
  for (Value scaled = op; scaled.hasOneUse();) {
    OpOperand &use = *scaled.use_begin();
    Operation *user = use.getOwner();
    if (!isa<arith::AddFOp, arith::MulFOp>(user))
      break;
    Value other = user->getOperand(1 - use.getOperandNumber());
    if (isa<arith::AddFOp>(user)) {
      sums = other;
      return scales.empty() || sums.getDefiningOp<BroadcastOp>() ? nullptr
                                                                 : user;
    }
    auto spread = other.getDefiningOp<BroadcastOp>();
    if (!spread || listAxes(spread.getSource()).size() > 1)
      break;
    scales.push_back(spread.getSource());
    scaled = user->getResult(0);
  }
  return nullptr;
}

FailureOr<MatmulOp> convertToMatmul(ContractOp op, TileKernel kernel,
                                    LinearLayoutAttr &fragments) {
  Value lhs = op.getLhs(), rhs = op.getRhs();
  int64_t m = findAxis(lhs, op, true), n = findAxis(rhs, op, true);
  int64_t k = findAxis(lhs, op, false);
  if (std::min({m, n, k}) < 0 || m == n || k != findAxis(rhs, op, false))
    return op.emitError(
        "expected, for tensor cores, a product of two matrices");
  ArrayRef<int64_t> warps = kernel.schedule.getLayout().getLanes();
  ArrayRef<int64_t> shape = op.getType().getShape();
  bool warpgroups = kernel.schedule.getProducers() > 0;
  // Only A can be 2:4. A lane's sums are neighbours along N, which should be so
  // in the output too.
  bool swaps = warpgroups ? warps[m] < 4 : isOutputAlong(kernel, m);
  if (rhs.getDefiningOp<ExpandOp>() ||
      (swaps && !lhs.getDefiningOp<ExpandOp>())) {
    std::swap(lhs, rhs);
    std::swap(m, n);
  }
  if (shape[m] < 16 * warps[m] || shape[n] < 16 * warps[n])
    return op.emitError("expected, for tensor cores, at least 16 of each index "
                        "to a warp");
  if (warpgroups && (warps[m] < 4 || shape[n] > 256 * warps[n]))
    return op.emitError("expected, for warpgroups, four or more warps along "
                        "one index and at most 256 of the other to a warp");
  Value bitmap;
  if (auto expansion = lhs.getDefiningOp<ExpandOp>()) {
    lhs = expansion.getValues();
    bitmap = expansion.getBitmap();
  }

  Value sums;
  Values scales;
  Operation *last = matchScales(op, sums, scales);
  if (!last) {
    last = op;
    sums = op.getAccumulator();
    scales.clear();
  }
  Emit b(op.getLoc(), last);
  auto matmul =
      MatmulOp::create(b, op.getType(), lhs, rhs, sums, bitmap, scales,
                       /*parts=*/nullptr, ArrayRef<int64_t>{m, n, k},
                       warpgroups, /*width=*/nullptr);
  last->replaceAllUsesWith(matmul);
  eraseWithSources(last);
  if (failed(matmul.verify()))
    return failure();
  fragments = createFragments(kernel.schedule, shape, m, n);
  return matmul;
}

} // namespace mlir::insum
