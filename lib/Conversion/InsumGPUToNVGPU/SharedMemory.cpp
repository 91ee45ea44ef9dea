//===- SharedMemory.cpp - A thread's accesses to shared memory ------------===//

#include "Dialect/InsumGPU/Utils/Swizzles.h"
#include "Distributor.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::insum {

static Value loadPiece(Emit &b, Value buffer, Value offset, int64_t width) {
  if (width == 1)
    return memref::LoadOp::create(b, buffer, offset);
  return vector::LoadOp::create(
      b, VectorType::get(width, getElementTypeOrSelf(buffer)), buffer, offset,
      /*nontemporal=*/false, llvm::Align(width * getBytes(buffer.getType())));
}

static void storePiece(Emit &b, Value piece, Value buffer, Value offset) {
  int64_t width = b.getWidth(piece);
  if (width == 1)
    memref::StoreOp::create(b, piece, buffer, offset);
  else
    vector::StoreOp::create(b, piece, buffer, offset, /*nontemporal=*/false,
                            llvm::Align(width * getBytes(buffer.getType())));
}

/// How many elements of a register one access can move.
static int64_t getPieceWidth(Value shared, const Distribution &tile) {
  auto type = cast<SharedTileType>(shared.getType());
  if (tile.getWidth() == 1)
    return 1;
  return std::min({tile.getWidth(), kChunkBytes / getBytes(type.getTile()),
                   type.getContiguity(tile.getLayout().getVector())});
}

Value Distributor::getBuffer(Value shared) {
  return scalars.lookup(shared.getDefiningOp<SharedViewOp>().getBuffer());
}

SharedOffsets Distributor::locate(Value shared, LinearLayoutAttr layout,
                                  ArrayRef<int64_t> shape, ValueRange origin) {
  auto view = shared.getDefiningOp<SharedViewOp>();
  return SharedOffsets(b, view.getType(), scalars.lookup(view.getFirst()))
      .addThread(layout, shape, thread)
      .addOrigin(flatten(origin, origin), shape);
}

Value Distributor::loadRegister(Value shared, SharedOffsets &offsets,
                                const Distribution &tile,
                                Coordinates coordinates) {
  int64_t width = getPieceWidth(shared, tile);
  Values pieces = {
      loadPiece(b, getBuffer(shared), offsets.at(coordinates), width)};
  for (int64_t first = width; first < tile.getWidth(); first += width) {
    coordinates[tile.getLayout().getVector()] += width;
    pieces.push_back(
        loadPiece(b, getBuffer(shared), offsets.at(coordinates), width));
  }
  return b.concatenate(pieces);
}

void Distributor::emitLoad(SharedLoadOp op) {
  Tile tile = createTile(op);
  SharedOffsets offsets =
      locate(op.getShared(), getLayout(op), getTileShape(op), op.getOrigin());
  for (const Coordinates &at : tile.distribution->getRegisters())
    tile.registers.push_back(
        loadRegister(op.getShared(), offsets, *tile.distribution, at));
  tiles[op] = std::move(tile);
}

void Distributor::emitStore(SharedStoreOp op) {
  Tile &tile = getTile(op.getTile());
  const Distribution &own = *tile.distribution;
  int64_t width = getPieceWidth(op.getShared(), own);
  SharedOffsets offsets =
      locate(op.getShared(), own.getLayout(), own.getShape(), op.getOrigin());
  b.when(isFirstCopy(own), [&] {
    for (auto [start, whole] :
         llvm::zip_equal(own.getRegisters(), tile.registers)) {
      Coordinates at = start;
      for (int64_t first = 0; first < tile.getWidth(); first += width) {
        if (first > 0)
          at[own.getLayout().getVector()] += width;
        storePiece(b, b.extract(whole, first, width), getBuffer(op.getShared()),
                   offsets.at(at));
      }
    }
  });
}

LogicalResult Distributor::emitCopy(SharedStoreOp op) {
  auto gather = op.getTile().getDefiningOp<GatherOp>();
  if (!Addressing::canCopyAsynchronously(gather))
    return refuse(op);
  const Distribution &own = *createTile(gather).distribution;
  Addressing addressing(b, gather, scalars, /*onGpu=*/true);
  int64_t width = getPieceWidth(op.getShared(), own);
  if (width > 1)
    addressing.widen(own.getLayout().getVector(), width);
  // Addressing pieces from the first costs registers, and saves nothing where a
  // lane has only one or two pieces of a matrix.
  bool fromFirst = listAxes(gather).size() < 2 ||
                   own.getNumRegisters() * own.getWidth() > 2 * width;
  SharedOffsets offsets =
      locate(op.getShared(), own.getLayout(), own.getShape(), op.getOrigin());
  b.when(isFirstCopy(own), [&] {
    forEachPiece(
        addressing, own, gather.getIndices(), [&](ArrayRef<Piece> pieces) {
          for (const Piece &piece : pieces)
            addressing.copyAsynchronously(piece.site, getBuffer(op.getShared()),
                                          offsets.at(piece.coordinates),
                                          fromFirst);
        });
  });
  return success();
}

Values Distributor::exchangeWithWarp(Operation *op, ValueRange registers,
                                     int64_t bit, int64_t alike) {
  int64_t threads = kernel.schedule.getThreads() / alike,
          width = b.getWidth(registers[0]);
  Value shared = allocateShared(
      b, getElementTypeOrSelf(registers[0]), registers.size() * threads * width,
      std::max(kChunkBytes, width * getBytes(registers[0].getType())));
  auto locate = [&](Value owner, size_t number) {
    return b.mul(b.add(b.div(owner, alike), number * threads), width);
  };
  // Those of an earlier step may still be being read.
  if (op->getParentOfType<scf::ForOp>())
    gpu::BarrierOp::create(b);
  b.when(alike > 1 ? b.less(b.rem(thread, alike), b.index(1)) : Value(), [&] {
    for (auto [number, each] : llvm::enumerate(registers))
      storePiece(b, each, shared, locate(thread, number));
  });
  gpu::BarrierOp::create(b);
  Value other = arith::XOrIOp::create(b, thread, b.index(bit));
  return llvm::map_to_vector<6>(
      llvm::seq(registers.size()), [&](size_t number) {
        return loadPiece(b, shared, locate(other, number), width);
      });
}

/// Shared memory has a row for each register, in pieces of at most 16 bytes.
LogicalResult Distributor::emitMerge(MergeOp op) {
  if (!thread || kernel.schedule.getProducers() > 0 ||
      op->getParentOfType<scf::IfOp>())
    return refuse(op);
  int64_t threads = kernel.schedule.getThreads();
  Tile tile = getTile(op.getSums());
  Type sum = getElementTypeOrSelf(op.getType());
  int64_t width = std::min(tile.getWidth(), kChunkBytes / getBytes(sum));
  Values pieces;
  for (Value whole : tile.registers)
    for (int64_t first = 0; first < tile.getWidth(); first += width)
      pieces.push_back(b.extract(whole, first, width));
  Value shared = allocateShared(b, sum, pieces.size() * threads * width);
  auto locate = [&](Value lane, size_t piece) {
    return b.mul(b.add(lane, piece * threads), width);
  };

  int64_t team = getLayout(op).getNumThreads();
  Value count = scalars.lookup(op.getCount());
  Value place = arith::AndIOp::create(b, b.div(thread, team), b.add(count, -1));
  // The sums of an earlier round, or an earlier buffer in this place, may still
  // be being read.
  if (op->getParentOfType<scf::ForOp>() || kernel.isBlock())
    gpu::BarrierOp::create(b);
  b.when(b.less(b.index(0), place), [&] {
    for (auto [number, piece] : llvm::enumerate(pieces))
      storePiece(b, piece, shared, locate(thread, number));
  });
  gpu::BarrierOp::create(b);
  auto takeOne = [&](Value other, ValueRange totals) {
    Values next;
    for (auto [number, total] : llvm::enumerate(totals)) {
      Value piece = loadPiece(
          b, shared, locate(b.add(thread, b.mul(other, team)), number), width);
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
  tiles[op] = {tile.distribution, tile.registers};
  return success();
}

} // namespace mlir::insum
