//===- TileCloner.h - Computing part of a tile again ----------------------===//
//
// A tile that comes from gathers and elementwise ops need never be whole. Its
// rows 8 to 15 are the same ops on smaller tiles, with 8 added to each origin.
// Copies, scatters and the steps that run ahead of a loop are all made so.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_LIB_DIALECT_INSUMGPU_UTILS_TILECLONER_H
#define INSUM_LIB_DIALECT_INSUMGPU_UTILS_TILECLONER_H

#include "Tiles.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::insum {

/// A part of some tiles. One that is shorter along an axis is taken whole.
struct TileBox {
  Coordinates shape;
  LinearLayoutAttr layout;
  /// Where it starts. That is 0 if this is empty.
  Values origin = {};
};

/// It remembers what it has emitted, so a region needs a copy of its own.
class TileCloner {
public:
  /// The scalars that are computed within `scope` are cloned too.
  explicit TileCloner(Emit &b, Operation *scope = nullptr) : b(&b) {
    if (scope)
      scopes.push_back(scope);
  }

  /// A cloner of another part, with the same scalars.
  TileCloner at(TileBox part) const;
  /// The same for one element, which the thread holds alone.
  TileCloner atElement(ValueRange origin) const;

  /// The part of a tile whose sources `collectSources` accepts, or a scalar.
  Value get(Value value);
  /// The one element of the part, as a scalar.
  Value getElement(Value tile);
  /// Stores or scatters the part.
  Operation *cloneWrite(Operation *op, Value shared = nullptr);
  RankedTensorType getType(Value tile) const;

  IRMapping scalars;
  /// The parts that are known.
  DenseMap<Value, Value> parts;
  /// Tiles to clone in place of others.
  DenseMap<Value, Value> replacements;
  /// If it is set, the status word of every gather that checks its values.
  Value status;

private:
  Value cloneTile(Operation *op, Value tile);
  void cloneLoop(scf::ForOp loop);
  Operation *cloneOp(Operation *op, Value shared = nullptr);

  Emit *b;
  SmallVector<Operation *, 2> scopes;
  TileBox box;
};

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUMGPU_UTILS_TILECLONER_H
