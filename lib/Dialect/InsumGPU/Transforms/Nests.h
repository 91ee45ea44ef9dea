//===- Nests.h - Loops whose copies can run ahead -------------------------===//

#ifndef INSUM_LIB_DIALECT_INSUMGPU_TRANSFORMS_NESTS_H
#define INSUM_LIB_DIALECT_INSUMGPU_TRANSFORMS_NESTS_H

#include "Coalescing.h"
#include "Dialect/InsumGPU/Utils/TileCloner.h"

namespace mlir::insum {

/// A tile that each step brings from global memory, and the ring that holds it.
struct RingTile {
  SharedStoreOp store;
  SharedTileType type;
  TileCopy copy;
  Value ring;
  /// The elements from one stage to the next.
  int64_t stride = 0;

  Value getTile() { return store.getTile(); }
  /// The first of the warpgroups' products that take the tile as a matrix, if
  /// nothing else uses it.
  MatmulOp getWarpgroupUser();
  void allocate(Emit &b, int64_t stages);
  Value getStage(Emit &b, Value stage) const;
  /// Stores the tile of the step that `step` is in.
  void fill(Emit &b, const TileCloner &step, Value stage);
};

/// A loop, or two that count as one, whose steps copy tiles to shared memory.
class Nest {
public:
  /// If the copies are to be `elsewhere`, in another role, all that they depend
  /// on must follow from the kernel's arguments. `threads` make them.
  static SmallVector<Nest, 1> findAll(TileKernel kernel, bool elsewhere,
                                      int64_t threads);

  scf::ForOp getOuter() const { return loops.front(); }
  /// Null if there is one loop.
  scf::ForOp getInner() const { return loops.size() > 1 ? loops[1] : nullptr; }
  /// The product that is all that a step does, if there is one.
  MatmulOp getLoneMatmul() const { return lone; }
  /// Whether a step only adds the product of its two tiles, perhaps by parts.
  bool addsOneProduct() const { return oneProduct; }
  /// Whether its kernel may run it more than once, or not at all.
  bool isNested() const { return nested; }

  /// The steps of one of the loops, and 1 for a null one.
  static Value countSteps(Emit &b, TileCloner &cloner, scf::ForOp loop);
  /// Moves `cloner` to a step of one of the loops.
  static void enter(Emit &b, TileCloner &cloner, scf::ForOp loop, Value step);
  /// The same for a step of them all.
  void enter(Emit &b, TileCloner &cloner, Value step) const;

  /// Moves what is left of a step, without its copies, to `b`. There it reads
  /// `stage`. Gives the next values of those that are `carried`.
  Values moveStep(Emit &b, Value step, Value stage, ValueRange carried);
  /// Replaces the emptied loops, and frees the rings if `frees`.
  void replace(Emit &b, ValueRange results, bool frees);

  SmallVector<RingTile, 2> tiles;

private:
  MatmulOp findLoneMatmul();
  bool isSeries();
  bool hasOnly(function_ref<bool(Operation *)> isAllowed);

  SmallVector<scf::ForOp, 2> loops;
  MatmulOp lone;
  bool nested = false, oneProduct = false;
};

/// Lets the products of a step run until they are needed, or else until its
/// end, where `b` is. Updates the step's `results`.
void deferWaits(Emit &b, MutableArrayRef<Value> results);

/// Rewrites a kernel with producers as two roles.
void specializeWarps(TileKernel kernel);

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUMGPU_TRANSFORMS_NESTS_H
