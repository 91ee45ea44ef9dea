//===- Verifiers.h - What the verifiers of several ops share --------------===//
#ifndef INSUM_LIB_DIALECT_INSUM_IR_VERIFIERS_H
#define INSUM_LIB_DIALECT_INSUM_IR_VERIFIERS_H

#include "mlir/IR/Operation.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace mlir::insum {

using Effects =
    SmallVectorImpl<SideEffects::EffectInstance<MemoryEffects::Effect>>;

LogicalResult verifyMap(Operation *op, const Twine &what, AffineMap map,
                        size_t dims, size_t symbols, size_t results);
LogicalResult verifyLength(Operation *op, StringRef what, size_t found,
                           size_t expected);

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUM_IR_VERIFIERS_H
