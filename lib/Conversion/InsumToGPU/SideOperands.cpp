//===- SideOperands.cpp - Bitmaps and scales, beside the matrices ---------===//

#include "TensorCores.h"
#include "insum/Dialect/Insum/IR/Bitmap.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::insum {

LogicalResult MatrixDistributor::matchSideOperand(Value tile) {
  auto type = dyn_cast<VectorType>(tile.getType());
  if (!type || type.getRank() != int64_t(schedule.getTile().size()) ||
      getBytes(type) != 4)
    return failure();
  SideOperand &operand = sideOperands.emplace_back(SideOperand{tile});
  operand.depth = type.getDimSize(contracted);
  for (const Matrix &matrix : matrices) {
    if (variesAlong(tile, matrix.freeAxis)) {
      operand.axis = matrix.freeAxis;
      operand.count = type.getDimSize(operand.axis);
    }
  }
  return success(type.getNumElements() == operand.depth * operand.count &&
                 (operand.depth == 1 || type.getElementType().isInteger()));
}

void MatrixDistributor::placeSideOperands() {
  for (SideOperand &operand : sideOperands)
    operand.stages =
        viewShared(getElementTypeOrSelf(operand.tile),
                   schedule.getStages() * operand.depth * operand.count,
                   llvm::alignTo(kernel.sharedBytes, 16));
}

Value MatrixDistributor::locate(const SideOperand &operand, Value stage,
                                Value offset, int64_t row) {
  return b.add(b.mul(stage, operand.depth * operand.count),
               b.add(offset, row * operand.count));
}

bool MatrixDistributor::copiesAsynchronously(const SideOperand &operand) const {
  auto gather = operand.tile.getDefiningOp<GatherOp>();
  return gather && !gather.getBound() &&
         gather.getFill() == b.getZeroAttr(gather.getFill().getType()) &&
         gather.getBuffer().getType().getRank() > 0 &&
         gather.getBuffer().getType().isLastDimUnitStride();
}

void MatrixDistributor::copy(const SideOperand &operand, Value stage,
                             ThreadRange range) {
  b.setLoc(operand.tile.getLoc());
  auto gather = operand.tile.getDefiningOp<GatherOp>();
  std::optional<Addressing> addressing;
  if (copiesAsynchronously(operand))
    addressing.emplace(b, gather, scalars, /*onGpu=*/true);
  if (addressing && operand.axis >= 0)
    addressing->widen(operand.axis, 4);
  int64_t width = addressing ? addressing->getWidth() : 1;
  auto copyPiece = [&](Value first, ValueRange) {
    Values offsets = getZeroOffsets();
    offsets[contracted] = b.div(first, operand.count);
    if (operand.axis >= 0)
      offsets[operand.axis] = b.rem(first, operand.count);
    Value place = locate(operand, stage, first);
    if (addressing)
      addressing->copyAsynchronously(getSite(gather.getIndices(), offsets),
                                     operand.stages, place);
    else
      memref::StoreOp::create(b, getPiece(operand.tile, offsets),
                              operand.stages, place);
    return Values();
  };
  b.loop(b.mul(range.lane, width), b.index(operand.depth * operand.count),
         b.index(range.size * width), {}, copyPiece);
}

/// Even lanes describe the first 16 values and odd ones the rest, of one row in
/// the low half and of the eighth row below it in the high half.
Value MatrixDistributor::loadMetadata(Value stage, Value m, int64_t depth,
                                      bool andNext) {
  const SideOperand &bitmap = sideOperands.front();
  Value place = locate(bitmap, stage, b.add(m, b.rem(b.div(thread, 4), 8)),
                       depth / kBitmapCells);
  if (andNext)
    place = b.add(place, b.mul(b.rem(b.div(thread, 2), 2), bitmap.count));
  auto loadHalf = [&](int64_t below) -> Value {
    return arith::ShRUIOp::create(
        b, memref::LoadOp::create(b, bitmap.stages, b.add(place, below)),
        b.toI32(b.mul(b.rem(thread, 2), 16)));
  };
  Value low = arith::AndIOp::create(b, loadHalf(0), b.i32(0xffff));
  Value high = arith::ShLIOp::create(b, loadHalf(8), b.i32(16));
  return convertToMetadata(b, arith::OrIOp::create(b, low, high));
}

std::array<Value, 2> MatrixDistributor::loadScales(Value stage, Value m,
                                                   Value n) {
  auto times = [&](Value product, Value factor) -> Value {
    return product ? arith::MulFOp::create(b, product, factor) : factor;
  };
  ArrayRef<SideOperand> scales = ArrayRef(sideOperands).drop_front(isSparse);
  // What a whole row shares comes first, so that it is multiplied once.
  Value ofRow;
  for (const SideOperand &scale : scales) {
    if (scale.axis == matrices[1].freeAxis)
      continue;
    Value row =
        scale.axis < 0 ? b.index(0) : b.add(m, b.rem(b.div(thread, 4), 8));
    ofRow = times(ofRow, memref::LoadOp::create(b, scale.stages,
                                                locate(scale, stage, row)));
  }
  std::array<Value, 2> pair = {ofRow, ofRow};
  for (const SideOperand &scale : scales) {
    if (scale.axis != matrices[1].freeAxis)
      continue;
    Value both = vector::LoadOp::create(
        b, VectorType::get(2, sum), scale.stages,
        locate(scale, stage, b.add(n, b.mul(b.rem(thread, 4), 2))),
        /*nontemporal=*/false, llvm::Align(8));
    for (auto [column, product] : llvm::enumerate(pair))
      product = times(product, b.extract(both, column));
  }
  return pair;
}

Value MatrixDistributor::addStepSum(Value total, Value part, Value scale) {
  if (scale)
    return math::FmaOp::create(b, part, scale, total);
  return arith::AddFOp::create(b, total, part);
}

} // namespace mlir::insum
