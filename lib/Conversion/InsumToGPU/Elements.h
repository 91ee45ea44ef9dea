//===- Elements.h - Tiles that are computed a piece at a time -------------===//
//
// Beside tensor cores, only the two matrices and the sums are ever held whole.
// A lane computes those elements of any other tile that its own accesses need.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_LIB_CONVERSION_INSUMTOGPU_ELEMENTS_H
#define INSUM_LIB_CONVERSION_INSUMTOGPU_ELEMENTS_H

#include "Distributor.h"

namespace mlir::insum {

/// A two-dimensional part of the space of the indices.
struct Plane {
  int64_t rowAxis, columnAxis, rows, columns;
  /// Where it starts in the tile, if not at the tile's corner.
  Value top = {}, left = {};
  int64_t getSize() const { return rows * columns; }
};

/// How the pieces of a plane are dealt to lanes.
struct Dealing {
  /// The elements in a piece, and the most lanes that share a row.
  int64_t width, across = 32;
  /// The pieces whose loads a lane keeps in flight.
  int64_t atOnce = 8;
};

/// Whole warps that share a job, and this lane's number among them.
struct ThreadRange {
  Value lane;
  int64_t size;
};

Value skipReshapes(Value value);
inline bool variesAlong(Value tile, int64_t axis) {
  auto type = dyn_cast<VectorType>(tile.getType());
  return type && type.getDimSize(axis) > 1;
}

/// Emits the scalar ops of a worker, and no tile until a piece of it is needed.
class ElementDistributor : public Distributor {
public:
  ElementDistributor(Emit &b, IRMapping &scalars, size_t rank, Value thread);

protected:
  /// The rest of the work on a piece, once its loads have been started.
  using Finish = std::function<void()>;

  LogicalResult emit(Operation *op) override;
  /// Enters one step of `loop`.
  void enter(scf::ForOp loop, Value step);

  /// The `width` elements from `offsets` along `axis`.
  virtual Value getPiece(Value tile, ArrayRef<Value> offsets, int64_t axis = -1,
                         int64_t width = 1);
  Site getSite(ValueRange indices, ArrayRef<Value> offsets);
  Values getZeroOffsets() {
    return Values(layout.getLanes().size(), b.index(0));
  }

  /// Deals the pieces of a plane to the range. What `needed` gathers for whole
  /// rows is loaded once, a row to a lane.
  void forEachPiece(const Plane &plane, Dealing dealing, ThreadRange range,
                    ValueRange needed,
                    function_ref<Finish(ArrayRef<Value>)> start);
  /// Whether `getPiece` has this tile at hand, and need not gather it.
  virtual bool isAtHand(Value tile) const { return false; }
  void repeat(int64_t count, function_ref<void(Value)> body);

  /// Cleared, with a diagnostic, by code that cannot return a failure.
  bool good = true;
  /// While it is set, a bad index value sets this flag and is not reported, so
  /// that no branch waits for its load.
  Value sawBadIndex;
  /// While it is set, a piece that needs a loop sets this flag and is wrong.
  Value sawRareCase;

private:
  Value gatherPiece(GatherOp gather, ArrayRef<Value> offsets, int64_t axis,
                    int64_t width);
  Value sumElement(scf::ForOp loop, ArrayRef<Value> offsets);
  Value selectRarely(arith::SelectOp op, ArrayRef<Value> offsets, int64_t axis,
                     int64_t width);
  void findRowGathers(Value tile, int64_t axis, SetVector<Value> &found) const;

  /// The elements of tiles, at the piece in hand, that are already known.
  DenseMap<Value, Value> known;
};

} // namespace mlir::insum

#endif // INSUM_LIB_CONVERSION_INSUMTOGPU_ELEMENTS_H
