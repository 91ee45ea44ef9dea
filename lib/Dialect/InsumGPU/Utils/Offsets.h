//===- Offsets.h - The code that applies a linear map ---------------------===//

#ifndef INSUM_LIB_DIALECT_INSUMGPU_UTILS_OFFSETS_H
#define INSUM_LIB_DIALECT_INSUMGPU_UTILS_OFFSETS_H

#include "Tiles.h"

namespace mlir::insum {

/// `map` of an index, as shifts and masks.
Value applyMap(Emit &b, const LinearMap &map, Value input);

/// Where a thread finds the elements of a tile in shared memory. Whatever bits
/// of an offset only a constant can set are added last, and so end up in the
/// instruction.
class SharedOffsets {
public:
  /// The tile starts at the element `first` of its buffer.
  SharedOffsets(Emit &b, SharedTileType type, Value first)
      : b(b), type(type), base(first), mixed(b.index(0)) {}

  /// Moves to a part of this shape, at a multiple of that.
  SharedOffsets &addOrigin(ValueRange origin, ArrayRef<int64_t> shape);
  /// Moves to the first element that `layout` gives `thread` of such a part.
  SharedOffsets &addThread(LinearLayoutAttr layout, ArrayRef<int64_t> shape,
                           Value thread);
  /// The element that is so much further on.
  Value at(ArrayRef<int64_t> coordinates = {});

private:
  void mix(const LinearMap &map, Value input);

  Emit &b;
  SharedTileType type;
  /// An offset is `base + (mixed ^ constant)`.
  Value base, mixed;
  int64_t mixedBits = 0;
};

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUMGPU_UTILS_OFFSETS_H
