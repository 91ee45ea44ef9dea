//===- MergeAxes.h - Buffers for indices that are taken as one ------------===//

#ifndef INSUM_LIB_DIALECT_INSUM_LOWERING_MERGEAXES_H
#define INSUM_LIB_DIALECT_INSUM_LOWERING_MERGEAXES_H

#include "insum/Dialect/Insum/IR/Insum.h"

namespace mlir::insum {

/// Gives an op on buffers the views that its `insum.merges` stands for.
LogicalResult mergeAxes(IndirectEinsumOp op);

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUM_LOWERING_MERGEAXES_H
