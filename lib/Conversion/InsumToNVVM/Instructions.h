//===- Instructions.h - What upstream does not lower to NVVM --------------===//

#ifndef INSUM_LIB_CONVERSION_INSUMTONVVM_INSTRUCTIONS_H
#define INSUM_LIB_CONVERSION_INSUMTONVVM_INSTRUCTIONS_H

#include "insum/Dialect/Insum/IR/Formats.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"

namespace mlir::insum {

/// These take precedence over upstream's patterns for the same ops.
void populateInstructionPatterns(const LLVMTypeConverter &converter,
                                 RewritePatternSet &patterns,
                                 const Target &target);

/// The same for Hopper's ops, with the conversions of their types.
void populateWarpgroupPatterns(LLVMTypeConverter &converter,
                               RewritePatternSet &patterns);

} // namespace mlir::insum

#endif // INSUM_LIB_CONVERSION_INSUMTONVVM_INSTRUCTIONS_H
