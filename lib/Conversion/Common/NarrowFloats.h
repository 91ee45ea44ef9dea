//===- NarrowFloats.h - f16 and bf16 on a CPU -----------------------------===//

#ifndef INSUM_LIB_CONVERSION_COMMON_NARROWFLOATS_H
#define INSUM_LIB_CONVERSION_COMMON_NARROWFLOATS_H

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace mlir::insum {

/// Has the ops that only move a bf16 move an i16. On most CPUs, LLVM would take
/// each element through f32, and call a function to round it back.
void moveBFloat16AsIntegers(LLVM::LLVMFuncOp function);

/// Has a single f16 fill a whole register before it is widened. x86 would
/// insert it into any register, and so wait for the sum that is in that one.
void widenHalvesAlone(LLVM::LLVMFuncOp function);

} // namespace mlir::insum

#endif // INSUM_LIB_CONVERSION_COMMON_NARROWFLOATS_H
