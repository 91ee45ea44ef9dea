//===- Repeats.h - Ops that compute what an earlier one has ---------------===//

#ifndef INSUM_LIB_DIALECT_INSUM_FUSION_REPEATS_H
#define INSUM_LIB_DIALECT_INSUM_FUSION_REPEATS_H

#include "mlir/IR/Block.h"

namespace mlir::insum::fusion {

/// Unlike CSE, this shares no tensor.empty, and looks past names.
void mergeRepeats(Block &block);

} // namespace mlir::insum::fusion

#endif // INSUM_LIB_DIALECT_INSUM_FUSION_REPEATS_H
