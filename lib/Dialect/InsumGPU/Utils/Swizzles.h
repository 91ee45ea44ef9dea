//===- Swizzles.h - The ways in which tiles lie in shared memory ----------===//

#ifndef INSUM_LIB_DIALECT_INSUMGPU_UTILS_SWIZZLES_H
#define INSUM_LIB_DIALECT_INSUMGPU_UTILS_SWIZZLES_H

#include "Tiles.h"

namespace mlir::insum {

/// The bytes in the widest access, and in all the banks of shared memory.
constexpr int64_t kChunkBytes = 16, kBankBytes = 128;
/// A matrix's swizzle starts afresh after so many bytes.
constexpr int64_t kMatrixAlignment = 8 * kBankBytes;

/// A matrix as wgmma and TMA have it: in slabs of a few columns, each with
/// every row. The chunks of a row are swizzled, so that those of eight rows lie
/// in different banks.
struct SharedMatrix {
  int64_t rowAxis, columnAxis;
  /// The columns in a slab.
  int64_t slab;

  /// Gives nothing for a tile that lies in any other way.
  static std::optional<SharedMatrix> of(SharedTileType type);
  SharedTileType getType(ShapedType tile) const;
};

/// Row-major, but with `axis` last.
SharedTileType createUnswizzled(ShapedType tile, int64_t axis);

/// Contiguous along the vector of the tile's layout, and swizzled so that the
/// accesses in the layout `other` have no bank conflicts either.
SharedTileType createSwizzled(RankedTensorType tile, LinearLayoutAttr other);

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUMGPU_UTILS_SWIZZLES_H
