//===- TensorCopy.h - Copies of a matrix by TMA ---------------------------===//

#ifndef INSUM_LIB_DIALECT_INSUMGPU_TRANSFORMS_TENSORCOPY_H
#define INSUM_LIB_DIALECT_INSUMGPU_TRANSFORMS_TENSORCOPY_H

#include "Dialect/InsumGPU/Utils/Swizzles.h"
#include "Nests.h"

namespace mlir::insum {

/// A gathered matrix as boxes of its buffer, each of which one lane starts.
class TensorCopy {
public:
  /// Gives nothing if TMA cannot copy the tile. It may narrow the tile's slabs.
  static std::optional<TensorCopy> plan(RingTile &tile);

  /// The size of a box along the matrix's free axis.
  int64_t getWidth() const { return width; }
  /// Has each launch describe the buffer, in a new argument of the kernel.
  void passDescriptor(gpu::GPUFuncOp kernel);
  /// Starts the boxes of a step, and gives their bytes, as an i32. With
  /// `parts`, it leaves out those that are padding, and adds a bit there for
  /// each other.
  Value start(Emit &b, const TileCloner &step, Value stage, Value barriers,
              Value barrier, Value *parts);

private:
  RingTile *tile;
  GatherOp gather;
  int64_t freeAxis, contractedAxis, width, depth;
  /// Its size along each axis of the buffer.
  Coordinates box;
  Value descriptor;
};

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUMGPU_TRANSFORMS_TENSORCOPY_H
