//===- Riders.cpp - Bitmaps and scales, beside the matrices ---------------===//

#include "TensorCores.h"
#include "insum/Dialect/Insum/IR/Bitmap.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::insum {

LogicalResult MatrixDistributor::matchRider(Value tile) {
  auto type = dyn_cast<VectorType>(tile.getType());
  if (!type || type.getRank() != int64_t(schedule.getTile().size()) ||
      getBytes(type) != 4)
    return failure();
  Rider &rider = riders.emplace_back(Rider{tile});
  rider.depth = type.getDimSize(contracted);
  for (const Matrix &matrix : matrices) {
    if (variesAlong(tile, matrix.freeAxis)) {
      rider.axis = matrix.freeAxis;
      rider.count = type.getDimSize(rider.axis);
    }
  }
  return success(type.getNumElements() == rider.depth * rider.count &&
                 (rider.depth == 1 || type.getElementType().isInteger()));
}

void MatrixDistributor::placeRiders() {
  for (Rider &rider : riders)
    rider.stages = viewShared(getElementTypeOrSelf(rider.tile),
                              schedule.getStages() * rider.depth * rider.count,
                              llvm::alignTo(kernel.sharedBytes, 16));
}

Value MatrixDistributor::locate(const Rider &rider, Value stage, Value offset,
                                int64_t row) {
  return b.add(b.mul(stage, rider.depth * rider.count),
               b.add(offset, row * rider.count));
}

bool MatrixDistributor::copiesAsynchronously(const Rider &rider) const {
  auto gather = rider.tile.getDefiningOp<GatherOp>();
  return gather && !gather.getBound() &&
         gather.getFill() == b.getZeroAttr(gather.getFill().getType()) &&
         gather.getBuffer().getType().getRank() > 0 &&
         gather.getBuffer().getType().isLastDimUnitStride();
}

void MatrixDistributor::copy(const Rider &rider, Value stage, Crew crew) {
  b.setLoc(rider.tile.getLoc());
  auto gather = rider.tile.getDefiningOp<GatherOp>();
  std::optional<Addressing> addressing;
  if (copiesAsynchronously(rider))
    addressing.emplace(b, gather, scalars, /*onGpu=*/true);
  if (addressing && rider.axis >= 0)
    addressing->widen(rider.axis, 4);
  int64_t width = addressing ? addressing->getWidth() : 1;
  auto copyPiece = [&](Value first, ValueRange) {
    Values offsets = getZeroOffsets();
    offsets[contracted] = b.div(first, rider.count);
    if (rider.axis >= 0)
      offsets[rider.axis] = b.rem(first, rider.count);
    Value place = locate(rider, stage, first);
    if (addressing)
      addressing->copyAsynchronously(getSite(gather.getIndices(), offsets),
                                     rider.stages, place);
    else
      memref::StoreOp::create(b, getPiece(rider.tile, offsets), rider.stages,
                              place);
    return Values();
  };
  b.loop(b.mul(crew.lane, width), b.index(rider.depth * rider.count),
         b.index(crew.size * width), {}, copyPiece);
}

/// Even lanes describe the first 16 values and odd ones the rest, of one row in
/// the low half and of the eighth row below it in the high half.
Value MatrixDistributor::loadMetadata(Value stage, Value m, int64_t depth,
                                      bool andNext) {
  const Rider &bitmap = riders.front();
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
  ArrayRef<Rider> scales = ArrayRef(riders).drop_front(isSparse);
  // What a whole row shares comes first, so that it is multiplied once.
  Value ofRow;
  for (const Rider &scale : scales) {
    if (scale.axis == matrices[1].freeAxis)
      continue;
    Value row =
        scale.axis < 0 ? b.index(0) : b.add(m, b.rem(b.div(thread, 4), 8));
    ofRow = times(ofRow, memref::LoadOp::create(b, scale.stages,
                                                locate(scale, stage, row)));
  }
  std::array<Value, 2> pair = {ofRow, ofRow};
  for (const Rider &scale : scales) {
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
