//===- Addressing.h - One lane's part of a gather or a scatter ------------===//

#ifndef INSUM_LIB_DIALECT_INSUMGPU_UTILS_ADDRESSING_H
#define INSUM_LIB_DIALECT_INSUMGPU_UTILS_ADDRESSING_H

#include "Emit.h"
#include "insum/Dialect/Insum/IR/Accesses.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::insum {

/// The first element of a piece of a tile.
struct Site {
  /// Its coordinates within the tile.
  Values offsets;
  /// The element of each index tile there.
  Values indices;
};

/// Emits the accesses of a gather or a scatter, in pieces that are `getWidth()`
/// elements along one axis of the tile.
class Addressing {
public:
  /// `scalars` maps the op's operands, other than tiles, into the kernel.
  template <typename Op>
  Addressing(Emit &b, Op op, const IRMapping &scalars, bool onGpu)
      : b(b), scalars(scalars), onGpu(onGpu),
        buffer(scalars.lookupOrDefault(op.getBuffer())), origin(op.getOrigin()),
        indices(op.getIndices()), limits(op.getLimits()),
        ragged(op.getRagged()), alignment(op.getAlignment()),
        subscripts(insum::getSubscripts(op.getMap())) {}

  /// Whether neighbours along this axis of the tile are neighbours in memory.
  bool isContiguous(int64_t axis) const { return findUnitAxis(axis) >= 0; }
  /// The bytes to which pieces along a contiguous `axis` can be aligned.
  int64_t getAlignedBytes(int64_t axis) const;
  /// Makes the pieces as wide along `axis` as is legal, up to `most`.
  void widen(int64_t axis, int64_t most);
  void widen(ScatterOp op, int64_t axis, int64_t most);
  int64_t getWidth() const { return width; }
  /// The most elements that the op can write at once.
  int64_t getWidest(ScatterOp op) const;

  /// Whether the guard varies along this axis of the tile.
  bool isGuardedAlong(int64_t axis) const;
  /// Whether the piece exists, or null if all do.
  Value getGuard(const Site &site);

  /// A piece's place in the buffer, whose last axis is that of the pieces.
  Values getPlace(const Site &site);

  /// These expect the guard to hold.
  Value read(const Site &site) { return load(site, getPlace(site)); }
  void write(ScatterOp op, const Site &site, Value sums);
  /// Replaces the index values that are out of bounds, and reports the first. A
  /// report is a branch, so all are loaded before any is checked.
  Values check(GatherOp op, ArrayRef<Site> sites, ValueRange loaded);
  /// Starts a copy of the piece, or of zeros if it does not exist, to
  /// `position` in shared memory. With `fromFirst`, a lane's pieces share the
  /// work for their addresses and guards.
  void copyAsynchronously(const Site &site, Value shared, Value position,
                          bool fromFirst);
  /// Whether a gather needs no register on its way to shared memory.
  static bool canCopyAsynchronously(GatherOp op);
  /// What a gather gives for a piece that does not exist.
  Value getFill(GatherOp op);

private:
  int64_t findAxis(int64_t axis) const;
  int64_t findUnitAxis(int64_t axis) const;
  Value getPosition(const Site &site, int64_t axis);
  Value getGuardByRoom(const Site &site);
  std::pair<Value, Values> viewFromFirstPiece(const Site &site);
  Value countExisting(const Site &site, ValueRange place);
  Value getMask(const Site &site, ValueRange place);
  Value load(const Site &site, ValueRange place);
  bool hasWideAtomics(Combiner combiner) const;
  void writeAtomically(Combiner combiner, const Site &site, Value sums);
  llvm::Align getAlignment() const;
  llvm::MaybeAlign getElementAlignment() const;
  /// Gives the value to use, and whether to report it.
  Values judge(GatherOp op, Value loaded);
  void report(GatherOp op, const Site &site);

  // Interleaving.cpp
  void interleave(int64_t axis, int64_t most);
  std::pair<Values, Value> locateSpan(const Site &site, int64_t span);
  Value loadInterleaved(const Site &site);
  void storeInterleaved(const Site &site, Value piece);

  Emit &b;
  const IRMapping &scalars;
  bool onGpu;
  Value buffer;
  ValueRange origin, indices, limits;
  ArrayRef<int64_t> ragged;
  int64_t alignment;
  SmallVector<Subscript> subscripts;

  int64_t wideAxis = -1, width = 1;
  /// A piece may be cut short by a limit.
  bool masked = false;
  /// The distance in memory between a piece's elements.
  int64_t gap = 1;
};

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUMGPU_UTILS_ADDRESSING_H
