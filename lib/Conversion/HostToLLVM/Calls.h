//===- Calls.h - insum.call as a call of insumCompute ---------------------===//

#ifndef INSUM_LIB_CONVERSION_HOSTTOLLVM_CALLS_H
#define INSUM_LIB_CONVERSION_HOSTTOLLVM_CALLS_H

#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace mlir::insum {

/// Makes patterns, pairs and whole sparse tensors pointers. `texts` has the
/// constant that holds the text of each insum.call, and must outlive the
/// patterns.
void populateCallPatterns(LLVMTypeConverter &converter,
                          RewritePatternSet &patterns, LLVM::LLVMFuncOp compute,
                          const DenseMap<StringAttr, LLVM::GlobalOp> &texts);

} // namespace mlir::insum

#endif // INSUM_LIB_CONVERSION_HOSTTOLLVM_CALLS_H
