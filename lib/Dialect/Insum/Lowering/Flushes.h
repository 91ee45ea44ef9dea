//===- Flushes.h - Exponentials that need no subnormal results ------------===//

#ifndef INSUM_LIB_DIALECT_INSUM_LOWERING_FLUSHES_H
#define INSUM_LIB_DIALECT_INSUM_LOWERING_FLUSHES_H

#include "llvm/ADT/StringRef.h"

namespace mlir::insum {

/// On a math.exp or a math.exp2 of f32, whose result may be 0 below 2^-126.
/// That takes a GPU one instruction in place of four.
constexpr llvm::StringLiteral kFlushesAttrName = "insum.flushes";

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUM_LOWERING_FLUSHES_H
