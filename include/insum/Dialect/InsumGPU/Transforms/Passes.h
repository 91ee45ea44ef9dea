//===- Passes.h - Passes on kernels of tiles ------------------------------===//

#ifndef INSUM_DIALECT_INSUMGPU_TRANSFORMS_PASSES_H
#define INSUM_DIALECT_INSUMGPU_TRANSFORMS_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::insum {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "insum/Dialect/InsumGPU/Transforms/Passes.h.inc"

/// On a kernel with producers: how many threads come before those, and so meet
/// at its barriers.
constexpr llvm::StringLiteral kConsumersAttrName = "insum.consumers";
/// On an nvgpu.mbarrier.create: its first byte in dynamic shared memory.
constexpr llvm::StringLiteral kOffsetAttrName = "insum.offset";

} // namespace mlir::insum

#endif // INSUM_DIALECT_INSUMGPU_TRANSFORMS_PASSES_H
