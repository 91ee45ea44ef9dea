//===- TensorCores.cpp - A thread block that multiplies two matrices ------===//

#include "TensorCores.h"
#include "Shuffle.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"

namespace mlir::insum {

/// The bytes in the widest copy, and in a row of the 8x8 matrices of ldmatrix.
static constexpr int64_t kChunkBytes = 16;
/// The bytes of all the banks of shared memory.
static constexpr int64_t kLineBytes = 128;

//===----------------------------------------------------------------------===//
// The ring
//===----------------------------------------------------------------------===//

Value MatrixDistributor::viewShared(Type type, int64_t count,
                                    int64_t firstByte) {
  kernel.sharedBytes =
      std::max(kernel.sharedBytes, firstByte + count * getBytes(type));
  return createSharedView(b, type, count, firstByte);
}

void MatrixDistributor::createRing() {
  stageSize = 0;
  for (Matrix &matrix : matrices) {
    matrix.start = stageSize;
    // A swizzle starts afresh every eight lines.
    stageSize +=
        llvm::alignTo(matrix.getSize(), 8 * kLineBytes / getBytes(element));
  }
  ring = viewShared(element, schedule.getStages() * stageSize);
  placeSideOperands();
}

/// Swizzles chunks as wgmma and TMA do, so that those
/// of eight rows lie in eight different groups of banks.
Value MatrixDistributor::getAddress(const Matrix &matrix, Value stage,
                                    Value row, Value column) {
  int64_t chunk = kChunkBytes / getBytes(element), chunks = matrix.slab / chunk;
  Value twist = b.mul(b.rem(b.div(row, 8 / chunks), chunks), chunk);
  Value within =
      b.add(b.mul(row, matrix.slab),
            b.createOrFold<arith::XOrIOp>(b.rem(column, matrix.slab), twist));
  if (matrix.columns > matrix.slab)
    within = b.add(
        within, b.mul(b.div(column, matrix.slab), matrix.rows * matrix.slab));
  return b.add(b.mul(stage, stageSize), b.add(within, matrix.start));
}

/// Four 8x8 matrices are one A, with the free axis varying first, or two of B,
/// with the depth varying first.
Value MatrixDistributor::loadFragment(unsigned side, Value stage, Value first,
                                      int64_t depth) {
  const Matrix &matrix = matrices[side];
  bool transposed = matrix.rowAxis == contracted;
  int64_t packed = 4 / getBytes(element);
  Value halves[] = {b.rem(b.div(thread, 8), 2), b.rem(b.div(thread, 16), 2)};
  Value row = b.add(first, b.mul(halves[side], 8));
  Value column = b.add(b.mul(halves[1 - side], 4 * packed), depth);
  if (transposed)
    std::swap(row, column);
  return nvgpu::LdMatrixOp::create(
      b, VectorType::get({4, packed}, element), ring,
      getAddress(matrix, stage, b.add(row, b.rem(thread, 8)), column),
      transposed, 4);
}

/// Whether the largest gather under `tile` is contiguous along `axis`.
bool MatrixDistributor::isContiguous(Value tile, int64_t axis) {
  if (auto gather = tile.getDefiningOp<GatherOp>())
    return Addressing(b, gather, scalars, true).isContiguous(axis) &&
           llvm::count(getShapedType(gather.getType()).getShape(), 1) + 2 ==
               int64_t(gather.getOrigin().size());
  Operation *op = tile.getDefiningOp();
  return op && isa<VectorType>(tile.getType()) &&
         llvm::any_of(op->getOperands(),
                      [&](Value each) { return isContiguous(each, axis); });
}

bool MatrixDistributor::copiesAsynchronously(const Matrix &matrix) {
  GatherOp gather = matrix.gather;
  // A copy moves at least four bytes.
  return gather && isContiguous(gather, matrix.columnAxis) &&
         Addressing(b, gather, scalars, true)
                 .getAlignedBytes(matrix.columnAxis) >=
             std::max<int64_t>(4, 2 * getBytes(element));
}

void MatrixDistributor::copy(const Matrix &matrix, Value stage,
                             ThreadRange range) {
  b.setLoc(matrix.tile.getLoc());
  int64_t chunk = kChunkBytes / getBytes(element);
  if (GatherOp gather = matrix.gather; copiesAsynchronously(matrix)) {
    Addressing addressing(b, gather, scalars, /*onGpu=*/true);
    addressing.widen(matrix.columnAxis, chunk);
    int64_t width = addressing.getWidth();
    return forEachPiece(matrix, {width, 32, 16}, range, gather.getIndices(),
                        [&](ArrayRef<Value> offsets) {
                          Site site = getSite(gather.getIndices(), offsets);
                          return [&, site] {
                            addressing.copyAsynchronously(
                                site, ring,
                                getAddress(matrix, stage,
                                           site.offsets[matrix.rowAxis],
                                           site.offsets[matrix.columnAxis]));
                          };
                        });
  }

  // Pieces follow global memory. If that crosses the stage's rows, a few lanes
  // to a row keep their stores in different banks.
  Plane plane = matrix;
  bool turns = isContiguous(matrix.tile, matrix.rowAxis);
  if (turns)
    plane = {matrix.columnAxis, matrix.rowAxis, matrix.columns, matrix.rows};
  int64_t width = std::min({chunk, plane.columns / 2, int64_t(8)});
  if (!isContiguous(matrix.tile, plane.columnAxis) ||
      (matrix.gather &&
       GatherOp(matrix.gather).getAlignment() <= getBytes(element)))
    width = 1;
  forEachPiece(
      plane, {width, turns ? 4 : 32}, range, matrix.tile,
      [&](ArrayRef<Value> offsets) {
        Value piece = getPiece(matrix.tile, offsets, plane.columnAxis, width);
        Value row = offsets[matrix.rowAxis],
              column = offsets[matrix.columnAxis];
        return [=, &matrix] {
          if (!turns && width > 1)
            vector::StoreOp::create(
                b, piece, ring, getAddress(matrix, stage, row, column),
                /*nontemporal=*/false, llvm::Align(width * getBytes(element)));
          else
            for (int64_t within = 0; within < width; ++within)
              memref::StoreOp::create(
                  b, b.extract(piece, within), ring,
                  getAddress(matrix, stage, b.add(row, within), column));
        };
      });
}

//===----------------------------------------------------------------------===//
// The sums
//===----------------------------------------------------------------------===//

/// The padding puts the sums that a warp stores at once in different banks.
void MatrixDistributor::placeSums(int64_t m, int64_t n, int64_t copies,
                                  int64_t firstByte) {
  bool alongN = sumPlane.rowAxis == matrices[0].freeAxis;
  sumPlane.rows = alongN ? m : n;
  sumPlane.columns = alongN ? n : m;
  sumPitch = sumPlane.columns + (alongN ? 8 : 4);
  stagedSums = viewShared(sum, copies * sumPlane.rows * sumPitch, firstByte);
}

/// With a corner, the plane is a warp's own, and aligned to its size.
Value MatrixDistributor::locateSum(Value row, Value column) {
  if (!sumPlane.top)
    return b.add(b.mul(row, sumPitch), column);
  row =
      b.add(b.mul(b.div(thread, 32), sumPlane.rows), b.rem(row, sumPlane.rows));
  return b.add(b.mul(row, sumPitch), b.rem(column, sumPlane.columns));
}

void MatrixDistributor::stageSums(Value m, Value n, Value first, Value second) {
  m = b.add(m, b.rem(b.div(thread, 4), 8));
  n = b.add(n, b.mul(b.rem(thread, 4), 2));
  if (sumPlane.rowAxis == matrices[0].freeAxis) {
    vector::StoreOp::create(b, b.concatenate({first, second}), stagedSums,
                            locateSum(m, n), /*nontemporal=*/false,
                            llvm::Align(2 * getBytes(sum)));
    return;
  }
  Value address = locateSum(n, m);
  memref::StoreOp::create(b, first, stagedSums, address);
  memref::StoreOp::create(b, second, stagedSums, b.add(address, sumPitch));
}

Value MatrixDistributor::getPiece(Value tile, ArrayRef<Value> offsets,
                                  int64_t axis, int64_t width) {
  if (!outer || tile != outer.getResult(0))
    return ElementDistributor::getPiece(tile, offsets, axis, width);
  Value address =
      locateSum(offsets[sumPlane.rowAxis], offsets[sumPlane.columnAxis]);
  if (width == 1)
    return memref::LoadOp::create(b, stagedSums, address);
  return vector::LoadOp::create(
      b, VectorType::get(width, sum), stagedSums, address,
      /*nontemporal=*/false, llvm::Align(width * getBytes(sum)));
}

/// Pieces with a sum that must be computed again wait for a second pass, which
/// keeps the first one short and straight.
void MatrixDistributor::scatterPieces(ScatterOp op, ThreadRange range) {
  Addressing addressing(b, op, scalars, /*onGpu=*/true);
  addressing.widen(op, sumPlane.columnAxis, kChunkBytes / getBytes(sum));
  int64_t width = addressing.getWidth();
  Values needed = op.getIndices();
  needed.push_back(op.getTile());
  auto getSums = [&](ArrayRef<Value> offsets) {
    return getPiece(op.getTile(), offsets, sumPlane.columnAxis, width);
  };
  Value no = b.zero(b.getI1Type());
  auto entry = OpBuilder::atBlockBegin(thread.getParentBlock());
  Value flag = memref::AllocaOp::create(entry, b.getLoc(),
                                        MemRefType::get({}, b.getI32Type()));
  memref::StoreOp::create(b, b.i32(0), flag, ValueRange());
  bool hasRareCase = false;
  forEachPiece(sumPlane, {width}, range, needed, [&](ArrayRef<Value> offsets) {
    Site site = getSite(op.getIndices(), offsets);
    sawRareCase = no;
    Value sums = getSums(offsets), rare = std::exchange(sawRareCase, Value());
    hasRareCase = rare != no;
    return [&, site, sums, rare] {
      Value usual;
      if (hasRareCase) {
        b.when(rare, [&] {
          memref::StoreOp::create(b, b.i32(1), flag, ValueRange());
        });
        usual = b.compare(arith::CmpIPredicate::eq, rare, no);
      }
      b.when(b.both(usual, addressing.getGuard(site)),
             [&] { addressing.write(op, site, sums); });
    };
  });
  if (!hasRareCase)
    return;
  auto redo = [&](ArrayRef<Value> offsets) {
    Site site = getSite(op.getIndices(), offsets);
    sawRareCase = no;
    getSums(offsets);
    Value rare = std::exchange(sawRareCase, Value());
    b.when(b.both(rare, addressing.getGuard(site)),
           [&] { addressing.write(op, site, getSums(offsets)); });
    return nullptr;
  };
  b.when(voteAny(b, b.less(b.i32(0),
                           memref::LoadOp::create(b, flag, ValueRange()))),
         [&] { forEachPiece(sumPlane, {width, 32, 1}, range, needed, redo); });
}

void MatrixDistributor::scatterSums(ScatterOp op) {
  b.when(schedule.getProducers() > 0
             ? b.less(thread, b.index(schedule.getThreads()))
             : Value(),
         [&] { scatterPieces(op, {thread, schedule.getThreads()}); });
}

//===----------------------------------------------------------------------===//
// The worker
//===----------------------------------------------------------------------===//

namespace {
/// What a step does: `sums + product * scales...`, or the product alone, which
/// then starts from the sums.
struct Step {
  vector::ContractionOp product;
  Value sums;
  Values scales;
};
} // namespace

static Step findStep(scf::ForOp loop) {
  if (loop.getNumResults() != 1)
    return {};
  Value next = skipReshapes(loop.getYieldedValues()[0]);
  if (auto nested = next.getDefiningOp<scf::ForOp>())
    return findStep(nested);
  Step step;
  if (auto total = next.getDefiningOp<arith::AddFOp>()) {
    step.sums = total.getLhs();
    next = total.getRhs();
    while (auto scaled = next.getDefiningOp<arith::MulFOp>()) {
      auto spread = scaled.getRhs().getDefiningOp<vector::BroadcastOp>();
      step.scales.push_back(spread ? spread.getSource() : scaled.getRhs());
      next = scaled.getLhs();
    }
  }
  step.product = skipReshapes(next).getDefiningOp<vector::ContractionOp>();
  if (!step.product)
    return {};
  Value start = skipReshapes(step.product.getAcc());
  if (!step.sums)
    step.sums = start;
  else if (!isPositiveZero(start))
    return {};
  return step;
}

/// Whether each part of a gather is contiguous along `axis`, as the blocks of a
/// panel are if the panel runs along their columns.
static bool hasRowsInParts(GatherOp gather, int64_t axis) {
  if (!gather || gather.getMap().getNumResults() == 0)
    return false;
  Subscript last = getSubscripts(gather.getMap()).back();
  return last.index == axis && last.modulus > 0 &&
         gather.getBuffer().getType().isLastDimUnitStride();
}

LogicalResult MatrixDistributor::matchMatrix(Value tile, Matrix &matrix) {
  ArrayRef<int64_t> sizes = schedule.getTile();
  auto type = cast<VectorType>(tile.getType());
  Coordinates free, reduced;
  if (type.getRank() != int64_t(sizes.size()))
    return failure();
  for (auto [axis, size] : llvm::enumerate(type.getShape())) {
    if (size > 1 && (size != sizes[axis] || getShare(axis) < 16))
      return failure();
    if (size > 1)
      (variesAlong(outer.getResult(0), axis) ? free : reduced).push_back(axis);
  }
  if (free.size() != 1 || reduced.size() != 1 ||
      (contracted >= 0 && reduced[0] != contracted) ||
      sizes[reduced[0]] * getBytes(element) < 32)
    return failure();
  contracted = reduced[0];
  auto expansion = tile.getDefiningOp<ExpandOp>();
  if (expansion) {
    tile = expansion.getValues();
    if (int64_t(expansion.getAxis()) != contracted ||
        std::exchange(isSparse, true) || isContiguous(tile, free[0]))
      return failure();
  }
  matrix = {
      {free[0], contracted}, tile, tile.getDefiningOp<GatherOp>(), free[0]};
  if (matrix.gather && matrix.gather.getFill() != b.getZeroAttr(element))
    matrix.gather = nullptr;
  // Only these sizes of element can be transposed on the way to the cores.
  if (llvm::is_contained({2, 8}, getBytes(element)) &&
      (isContiguous(tile, free[0]) || hasRowsInParts(matrix.gather, free[0])))
    std::swap(matrix.rowAxis, matrix.columnAxis);
  matrix.rows = sizes[matrix.rowAxis];
  matrix.columns = sizes[matrix.columnAxis] / (expansion ? 2 : 1);
  matrix.slab = std::min(matrix.columns, kLineBytes / getBytes(element));
  return success();
}

LogicalResult MatrixDistributor::matchLoops(scf::ForOp loop) {
  auto [product, carried, scales] = findStep(loop);
  outer = loop;
  inner = dyn_cast<scf::ForOp>(product->getParentOp());
  auto sums = cast<VectorType>(loop.getResult(0).getType());
  if (!inner || inner->getParentOp() != outer ||
      sums.getRank() != int64_t(schedule.getTile().size()) ||
      !isPositiveZero(outer.getInitArgs()[0]) ||
      inner.getInitArgs()[0] != outer.getRegionIterArg(0) ||
      carried != inner.getRegionIterArg(0))
    return failure();
  for (scf::ForOp each : {outer, inner})
    if (!isZeroInteger(each.getLowerBound()) || !isOneInteger(each.getStep()))
      return failure();
  element = product.getLhsType().getElementType();
  sum = sums.getElementType();
  bool isFp8 = !element.isInteger() && getBytes(element) == 1;
  hasStepSums = isFp8 || !scales.empty();
  bool suitsSum = element.isInteger()
                      ? element.isInteger(8) && sum.isInteger(32)
                  : element.isF64() ? sum.isF64() && !hasStepSums
                                    : sum.isF32();
  if (!suitsSum || product.getRhsType().getElementType() != element ||
      (isFp8 && schedule.getProducers() == 0))
    return failure();
  contracted = -1;
  isSparse = false;
  for (auto [side, matrix] : llvm::enumerate(matrices))
    if (failed(matchMatrix(skipReshapes(product.getOperand(side)), matrix)))
      return failure();

  auto getExpansion = [&, product = product](unsigned side) {
    return skipReshapes(product->getOperand(side)).getDefiningOp<ExpandOp>();
  };
  bool secondIsSparse = bool(getExpansion(1));
  if (isSparse)
    scales.insert(scales.begin(), getExpansion(secondIsSparse).getBitmap());
  sideOperands.clear();
  for (Value tile : scales)
    if (failed(matchSideOperand(tile)))
      return failure();

  int64_t rowAxis = matrices[0].freeAxis, columnAxis = matrices[1].freeAxis;
  loop->getParentOp()->walk([&](ScatterOp scatter) {
    if (Addressing(b, scatter, scalars, true).isContiguous(rowAxis))
      std::swap(rowAxis, columnAxis);
    return WalkResult::interrupt();
  });
  if (isSparse ? secondIsSparse
               : shouldSwap(columnAxis == matrices[0].freeAxis))
    std::swap(matrices[0], matrices[1]);
  sumPlane = {rowAxis, columnAxis, schedule.getTile()[rowAxis],
              schedule.getTile()[columnAxis]};
  return success(rowAxis != columnAxis &&
                 sumPlane.getSize() == sums.getNumElements());
}

LogicalResult MatrixDistributor::emit(Operation *op) {
  b.setLoc(op->getLoc());
  if (auto scatter = dyn_cast<ScatterOp>(op)) {
    if (!outer || isExtreme(scatter.getCombiner()))
      return refuse(op) << " for tensor cores";
    scatterSums(scatter);
    return success(good);
  }
  auto loop = dyn_cast<scf::ForOp>(op);
  if (!loop || !findStep(loop).product)
    return ElementDistributor::emit(op);
  // Each role of a persistent block goes through the worker.
  if (loop == outer) {
    emitRing();
    return success(good);
  }
  bool again = outer || loop->getParentOfType<scf::ForOp>();
  if (failed(matchLoops(loop)) || (again && schedule.getProducers() > 0))
    return refuse(loop) << " for tensor cores";
  kernel.sumRegisters =
      sumPlane.getSize() * getBytes(sum) / 4 / schedule.getThreads()
      << hasStepSums;
  if (kernel.sumRegisters > 256)
    return loop.emitError("expected at most 256 sums to a lane, found ")
           << kernel.sumRegisters;
  if (schedule.getPersistent()) {
    emitRing();
    return success(good);
  }
  placeSums(schedule.getTile()[matrices[0].freeAxis],
            schedule.getTile()[matrices[1].freeAxis], 1, 0);
  // The sums of an earlier round may still be being read.
  if (again)
    gpu::BarrierOp::create(b);
  emitRing();
  gpu::BarrierOp::create(b);
  return success(good);
}

} // namespace mlir::insum
