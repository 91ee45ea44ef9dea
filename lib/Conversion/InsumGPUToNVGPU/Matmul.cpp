//===- Matmul.cpp - What both kinds of matrix instruction share -----------===//

#include "Distributor.h"
#include "insum/Dialect/Insum/IR/Bitmap.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::insum {

LinearLayoutAttr Distributor::withLanes(MatmulOp op,
                                        ArrayRef<ThreadBit> lanes) {
  SmallVector<ThreadBit> bits(lanes);
  llvm::append_range(bits, getLayout(op).getWarps());
  return LinearLayoutAttr::get(op.getContext(), -1, 1, bits);
}

Coordinates Distributor::getCoordinates(MatmulOp op, int64_t m, int64_t n,
                                        int64_t k) {
  Coordinates coordinates(op.getType().getRank(), 0);
  coordinates[op.getM()] = m;
  coordinates[op.getN()] = n;
  coordinates[op.getK()] = k;
  return coordinates;
}

/// Each eight lanes give the rows of one 8x8 matrix. Four of those are an A,
/// with its rows varying first, or two Bs, with the depth varying first.
Value Distributor::loadFragment(MatmulOp op, bool isLeft, int64_t first,
                                int64_t depth) {
  Value matrix = isLeft ? op.getLhs() : op.getRhs();
  int64_t free = isLeft ? op.getM() : op.getN(), k = op.getK();
  int64_t packed = 4 / getBytes(op.getElementType());
  if (isTile(matrix)) {
    Value four = b.zero(VectorType::get({4, packed}, op.getElementType()));
    for (int64_t at = 0; at < 4; ++at)
      four = vector::InsertOp::create(
          b,
          getTile(matrix).at(
              getCoordinates(op, first + at % 2 * 8, 0, depth + at / 2 * 8)),
          four, at);
    return four;
  }
  bool transposed =
      cast<SharedTileType>(matrix.getType()).getContiguousAxis() != k;
  int64_t row = transposed ? k : free;
  SmallVector<ThreadBit> lanes = {
      {row, 1}, {row, 2}, {row, 4}, {free, 8}, {k, 4 * packed}};
  if (!isLeft)
    std::swap(lanes[3], lanes[4]);
  return nvgpu::LdMatrixOp::create(
      b, VectorType::get({4, packed}, op.getElementType()), getBuffer(matrix),
      locate(matrix, withLanes(op, lanes), getTileShape(matrix))
          .at(getCoordinates(op, first, first, depth)),
      transposed, 4);
}

/// Even lanes describe the first 16 values and odd ones the rest, of one row in
/// the low half and of the eighth row below it in the high half.
Value Distributor::loadMetadata(MatmulOp op, int64_t m, int64_t depth,
                                bool andNext) {
  Value bitmap = op.getBitmap();
  int64_t row = op.getM();
  ThreadBit next = andNext ? ThreadBit{op.getK(), 1} : ThreadBit();
  SharedOffsets words =
      locate(bitmap, withLanes(op, {{}, next, {row, 1}, {row, 2}, {row, 4}}),
             getTileShape(bitmap));
  auto loadHalf = [&](int64_t below) -> Value {
    Value at = words.at(getCoordinates(op, m + below, 0, depth / kBitmapCells));
    return arith::ShRUIOp::create(
        b, memref::LoadOp::create(b, getBuffer(bitmap), at),
        b.toI32(b.mul(b.rem(thread, 2), 16)));
  };
  Value low = arith::AndIOp::create(b, loadHalf(0), b.i32(0xffff));
  Value high = arith::ShLIOp::create(b, loadHalf(8), b.i32(16));
  return convertToMetadata(b, arith::OrIOp::create(b, low, high));
}

Value Distributor::addScaled(MatmulOp op, ArrayRef<int64_t> at, Value total,
                             Value part) {
  // What a whole row shares comes first, so that it is multiplied once.
  Values scales;
  for (bool alongRow : {false, true})
    llvm::copy_if(op.getScales(), std::back_inserter(scales), [&](Value scale) {
      return variesAlong(scale, op.getN()) == alongRow;
    });
  Value product;
  for (Value scale : scales) {
    Distribution held(getTileShape(scale), getLayout(op));
    SharedOffsets offsets = locate(scale, getLayout(op), held.getShape());
    Value factor = loadRegister(scale, offsets, held, Coordinates(at));
    product = product ? arith::MulFOp::create(
                            b, b.splat(product, held.getWidth()), factor)
                      : factor;
  }
  if (!product)
    return arith::AddFOp::create(b, total, part);
  return vector::FMAOp::create(b, part, b.splat(product, 2), total);
}

/// Whether each warp holds whole squares of 16x16, in the lanes of both
/// instructions.
static bool hasFragments(MatmulOp op) {
  int64_t m = op.getM(), n = op.getN();
  LinearLayoutAttr layout = getLayout(op);
  return layout.getWarpLayout() ==
             LinearLayoutAttr::get(op.getContext(), n, 2,
                                   {{n, 2}, {n, 4}, {m, 1}, {m, 2}, {m, 4}}) &&
         llvm::all_of(layout.getWarps(), [&](ThreadBit bit) {
           return bit.step == 0 ||
                  (bit.step >= 16 && (bit.axis == m || bit.axis == n));
         });
}

/// Whether the instructions can read a matrix as it lies.
static bool isReadable(MatmulOp op, Value matrix) {
  if (isTile(matrix))
    return true;
  auto type = cast<SharedTileType>(matrix.getType());
  int64_t axis = type.getContiguousAxis(), bytes = getBytes(type.getTile());
  return bytes == 8 || (axis >= 0 && type.getContiguity(axis) * bytes >= 16 &&
                        (axis == op.getK() || bytes == 2));
}

LogicalResult checkMatmul(MatmulOp op) {
  if (llvm::count_if(op.getOperands(), isTile) > 1 + op.takesLhsAsItIs())
    return op.emitOpError("needs its matrices in shared memory; run "
                          "insum-stage-tiles first");
  if (!hasFragments(op) || !isReadable(op, op.getLhs()) ||
      !isReadable(op, op.getRhs()))
    return op.emitOpError("expected the layouts of its instruction");
  return op.getWarpgroups() ? checkWarpgroups(op) : success();
}

} // namespace mlir::insum
