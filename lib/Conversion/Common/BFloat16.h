//===- BFloat16.h - Moving bf16 as integers -------------------------------===//

#ifndef INSUM_LIB_CONVERSION_COMMON_BFLOAT16_H
#define INSUM_LIB_CONVERSION_COMMON_BFLOAT16_H

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace mlir::insum {

/// Has the ops that only move a bf16 move an i16. On most CPUs, LLVM would take
/// each element through f32, and call a function to round it back.
void moveBFloat16AsIntegers(LLVM::LLVMFuncOp function);

} // namespace mlir::insum

#endif // INSUM_LIB_CONVERSION_COMMON_BFLOAT16_H
