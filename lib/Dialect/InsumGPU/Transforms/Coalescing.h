//===- Coalescing.h - Layouts in which lanes follow global memory ---------===//

#ifndef INSUM_LIB_DIALECT_INSUMGPU_TRANSFORMS_COALESCING_H
#define INSUM_LIB_DIALECT_INSUMGPU_TRANSFORMS_COALESCING_H

#include "Dialect/InsumGPU/Utils/Tiles.h"

namespace mlir::insum {

/// Whether a gather under `tile`, and as large, is contiguous along `axis`.
bool isContiguous(Value tile, int64_t axis);

/// At most `across` lanes take neighbouring pieces of `width` along `axis`, and
/// the others take further rows. Each warp has rows of its own, side by side.
LinearLayoutAttr createCoalesced(MLIRContext *context, ArrayRef<int64_t> shape,
                                 int64_t threads, int64_t axis, int64_t width,
                                 int64_t across = kWarpSize);

/// How some threads bring a tile from global memory.
struct TileCopy {
  LinearLayoutAttr layout;
  /// Whether it can go to shared memory without passing through registers.
  bool async = false;
};

/// Plans the copy of `tile` to `shared`, or if that is null, to whatever suits.
TileCopy planCopy(Value tile, int64_t threads, SharedTileType shared = nullptr);

/// The layout of a scatter by `threads`, of tiles no larger than `shape`.
LinearLayoutAttr planScatter(ScatterOp op, ArrayRef<int64_t> shape,
                             int64_t threads);

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUMGPU_TRANSFORMS_COALESCING_H
