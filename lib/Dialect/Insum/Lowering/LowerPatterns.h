//===- LowerPatterns.h - Patterns, plans and views as insum.call ----------===//

#ifndef INSUM_LIB_DIALECT_INSUM_LOWERING_LOWERPATTERNS_H
#define INSUM_LIB_DIALECT_INSUM_LOWERING_LOWERPATTERNS_H

#include "mlir/IR/BuiltinOps.h"

namespace mlir::insum {

/// Expects einsums to have become indirect ones. A function stops returning its
/// sparse results, and hands them to the runtime instead.
LogicalResult lowerToRuntimeCalls(ModuleOp module);

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUM_LOWERING_LOWERPATTERNS_H
