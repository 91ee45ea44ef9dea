//===- Distributor.h - The code of one lane, from that of its worker ------===//
//
// Each op of a worker is emitted again for one lane. A tile becomes the grid of
// registers that #insum.layout gives that lane: a 8x128 tile dealt to 32 lanes,
// four elements wide, is 8x1 registers of vector<4xf32>. A CPU is a team of one
// lane with wider registers.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_LIB_CONVERSION_INSUMTOGPU_DISTRIBUTOR_H
#define INSUM_LIB_CONVERSION_INSUMTOGPU_DISTRIBUTOR_H

#include "Addressing.h"
#include "mlir/Dialect/Utils/StructuredOpsUtils.h"

namespace mlir::insum {

using Coordinates = SmallVector<int64_t>;

/// One lane's part of a tile.
struct Tile {
  /// One size for each index, even if the vector has dropped unit axes.
  Coordinates shape;
  LayoutAttr layout;
  /// Row-major in `getGrid()`.
  Values registers;

  Coordinates getGrid() const;
  /// The elements in each register.
  int64_t getWidth() const;
  /// The register at `place` in the grid of a tile that this broadcasts to.
  Value &at(ArrayRef<int64_t> place);
  /// The places of the grid, in order.
  SmallVector<Coordinates> getPlaces() const;
};

/// A list of `count` elements in the block's shared memory.
Value createSharedView(Emit &b, Type element, int64_t count, int64_t firstByte);

class Distributor {
public:
  /// `scalars` maps what the worker uses from outside. `thread` is the number
  /// of a GPU's lane in its block, and null on a CPU.
  Distributor(Emit &b, IRMapping &scalars, LayoutAttr layout, Value thread)
      : b(b), scalars(scalars), layout(layout), thread(thread) {}
  virtual ~Distributor() = default;

  /// Emits all but the terminator. Fails with a diagnostic.
  LogicalResult emitBlock(Block &block);

  /// The threads of a block, or 0 where workers cannot merge.
  int64_t threads = 0;
  /// The shared memory that merging has needed so far.
  int64_t sharedBytes = 0;

protected:
  virtual LogicalResult emit(Operation *op);
  static InFlightDiagnostic refuse(Operation *op);
  /// A scalar counts as a tile of one element.
  Tile getTile(Value value);

  Emit &b;
  IRMapping &scalars;
  LayoutAttr layout;
  Value thread;
  DenseMap<Value, Tile> tiles;

private:
  FailureOr<Tile> createTile(Value value, LayoutAttr layout);
  Values flatten(ValueRange values);
  LogicalResult bind(ValueRange values, ValueRange registers,
                     ValueRange models = {});
  Value shuffleInTeam(Value value, Value operand, bool butterfly = false);
  Value getLane(LayoutAttr layout, unsigned axis);
  Value getOffset(const Tile &tile, unsigned axis, int64_t place);

  LogicalResult emitLoop(scf::ForOp op);
  LogicalResult emitBranch(scf::IfOp op);
  LogicalResult emitSlice(SliceOp op);
  LogicalResult emitMerge(MergeOp op);
  LogicalResult emitElementwise(Operation *op);
  LogicalResult emitStep(Value result);
  LogicalResult emitReshape(vector::ShapeCastOp op);
  LogicalResult emitContraction(vector::ContractionOp op);
  LogicalResult emitReduction(vector::MultiDimReductionOp op);
  void define(Value value, Tile tile);

  // Memory.cpp
  void
  forEachPiece(Addressing &addressing, const Tile &tile, ValueRange indices,
               function_ref<void(ArrayRef<std::pair<int64_t, Site>>)> visit);
  LogicalResult emitGather(GatherOp op);
  Values readTile(GatherOp op, Addressing &addressing, const Tile &tile);
  bool gatherAcross(GatherOp op, Addressing &addressing, Tile &tile);
  LogicalResult emitScatter(ScatterOp op);
  Tile addUpNeighbours(ScatterOp op, Tile &tile, unsigned axis);

  /// Whether the teams of a warp all reach the code being emitted, together.
  bool converged = true;
};

} // namespace mlir::insum

#endif // INSUM_LIB_CONVERSION_INSUMTOGPU_DISTRIBUTOR_H
