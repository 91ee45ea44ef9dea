//===- Parts.h - A block's tile, cut into boxes that warps hold alone -----===//

#ifndef INSUM_LIB_DIALECT_INSUMGPU_TRANSFORMS_PARTS_H
#define INSUM_LIB_DIALECT_INSUMGPU_TRANSFORMS_PARTS_H

#include "Dialect/InsumGPU/Utils/Tiles.h"

namespace mlir::insum {

/// Equal boxes of a tile. Every warp holds as many, and all in the same way.
class WarpParts {
public:
  /// The smallest, in which each lane has one register. Gives nothing unless a
  /// warp holds such a box alone.
  static std::optional<WarpParts> of(ArrayRef<int64_t> whole,
                                     LinearLayoutAttr layout);

  /// Doubles them along `axis`, if a warp would still hold each alone.
  bool grow(int64_t axis);
  /// These boxes within one of the larger `outer`.
  WarpParts within(const WarpParts &outer) const;

  ArrayRef<int64_t> getShape() const { return shape; }
  /// How many each warp has.
  int64_t getCount() const;
  /// Where a part starts, from the warp's first.
  Coordinates getOffsets(int64_t number) const;
  /// The same for a run-time number, added to `origin`.
  Values getOrigin(Emit &b, Value number, ValueRange origin) const;
  /// Where this thread's warp has its first part.
  Values getWarpOrigin(Emit &b) const;
  /// Whether the warp is the first of those with copies, or null if all are.
  Value isFirstCopy(Emit &b) const;

private:
  WarpParts(ArrayRef<int64_t> whole, LinearLayoutAttr layout)
      : whole(whole), shape(whole.size(), 1), layout(layout) {}
  LinearMap getWarpMap(int64_t axis) const;
  SmallVector<LinearMap> getPartMaps() const;

  Coordinates whole, shape;
  LinearLayoutAttr layout;
};

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUMGPU_TRANSFORMS_PARTS_H
