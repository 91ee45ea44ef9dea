//===- Matmuls.h - Contractions as products on tensor cores ---------------===//

#ifndef INSUM_LIB_DIALECT_INSUMGPU_TRANSFORMS_MATMULS_H
#define INSUM_LIB_DIALECT_INSUMGPU_TRANSFORMS_MATMULS_H

#include "Dialect/InsumGPU/Utils/Tiles.h"

namespace mlir::insum {

/// Replaces `op`, and any scaling of its sums, by a matmul that has no layouts
/// yet. Sets `fragments` to the layout that its accumulator needs. Fails with a
/// diagnostic.
FailureOr<MatmulOp> convertToMatmul(ContractOp op, TileKernel kernel,
                                    LinearLayoutAttr &fragments);

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUMGPU_TRANSFORMS_MATMULS_H
