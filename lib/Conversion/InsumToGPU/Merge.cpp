//===- Merge.cpp - The sums of a gang meet in shared memory ---------------===//

#include "Distributor.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::insum {

Value createSharedView(Emit &b, Type element, int64_t count,
                       int64_t firstByte) {
  auto space =
      gpu::AddressSpaceAttr::get(b.getContext(), gpu::AddressSpace::Workgroup);
  Value bytes = gpu::DynamicSharedMemoryOp::create(
      b, MemRefType::get({ShapedType::kDynamic}, b.getI8Type(), AffineMap(),
                         space));
  return memref::ViewOp::create(
      b, MemRefType::get({count}, element, AffineMap(), space), bytes,
      b.index(firstByte), ValueRange());
}

/// Shared memory has a row for each register, in pieces of at most 16 bytes.
LogicalResult Distributor::emitMerge(MergeOp op) {
  if (threads == 0 || op->getParentOfType<scf::IfOp>())
    return refuse(op);
  Tile tile = getTile(op.getSums());
  Type sum = getElementTypeOrSelf(op.getType());
  int64_t width = std::min(tile.getWidth(), 16 / getBytes(sum));
  Values pieces;
  for (Value whole : tile.registers)
    for (int64_t first = 0; first < tile.getWidth(); first += width)
      pieces.push_back(b.extract(whole, first, width));
  int64_t size = pieces.size() * threads * width;
  Value shared = createSharedView(b, sum, size, sharedBytes);
  sharedBytes += size * getBytes(sum);
  auto locate = [&](Value lane, size_t piece) {
    return b.mul(b.add(lane, piece * threads), width);
  };
  llvm::Align alignment(width * getBytes(sum));

  int64_t team = layout.getTeamSize();
  Value count = scalars.lookup(op.getCount());
  Value place = arith::AndIOp::create(b, b.div(thread, team), b.add(count, -1));
  // The sums of an earlier round may still be being read.
  if (op->getParentOfType<scf::ForOp>())
    gpu::BarrierOp::create(b);
  b.when(b.less(b.index(0), place), [&] {
    for (auto [number, piece] : llvm::enumerate(pieces))
      if (width == 1)
        memref::StoreOp::create(b, piece, shared, locate(thread, number));
      else
        vector::StoreOp::create(b, piece, shared, locate(thread, number),
                                /*nontemporal=*/false, alignment);
  });
  gpu::BarrierOp::create(b);
  auto takeOne = [&](Value other, ValueRange totals) {
    Values next;
    for (auto [number, total] : llvm::enumerate(totals)) {
      Value at = locate(b.add(thread, b.mul(other, team)), number), piece;
      if (width == 1)
        piece = memref::LoadOp::create(b, shared, at);
      else
        piece = vector::LoadOp::create(b, VectorType::get(width, sum), shared,
                                       at, /*nontemporal=*/false, alignment);
      next.push_back(
          createCombination(b, b.getLoc(), op.getCombiner(), total, piece));
    }
    return next;
  };
  pieces = b.loop(b.index(1), b.select(b.equal(place, 0), count, b.index(1)),
                  b.index(1), pieces, takeOne);
  size_t share = tile.getWidth() / width;
  for (auto [number, whole] : llvm::enumerate(tile.registers))
    whole = b.concatenate(ArrayRef(pieces).slice(number * share, share));
  define(op, tile);
  return success();
}

} // namespace mlir::insum
