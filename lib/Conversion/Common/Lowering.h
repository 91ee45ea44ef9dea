//===- Lowering.h - What kernels and host code share on the way to LLVM ---===//

#ifndef INSUM_LIB_CONVERSION_COMMON_LOWERING_H
#define INSUM_LIB_CONVERSION_COMMON_LOWERING_H

#include "mlir/Conversion/LLVMCommon/TypeConverter.h"

namespace mlir::insum {

/// On a kernel: how many of its last arguments are tensor maps.
constexpr llvm::StringLiteral kTensorMapsAttrName = "insum.tensor_maps";
/// The size and the alignment of the driver's descriptor.
constexpr int64_t kTensorMapBytes = 128, kTensorMapAlignment = 64;

/// Lowers arith, cf, func, math, memref, scf, ub and vector inside `root`, with
/// any further `patterns`. Fails with a diagnostic at an op that `target`, to
/// which the llvm dialect is added, does not allow.
LogicalResult lowerToLLVM(Operation *root, const LLVMTypeConverter &converter,
                          RewritePatternSet &patterns,
                          ConversionTarget &target);

/// Makes the loop nests of a CPU kernel call insumIsInterrupted now and then,
/// and end early if it says so.
void makeInterruptible(Operation *kernel);

} // namespace mlir::insum

#endif // INSUM_LIB_CONVERSION_COMMON_LOWERING_H
