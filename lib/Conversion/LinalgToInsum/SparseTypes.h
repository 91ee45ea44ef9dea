//===- SparseTypes.h - From upstream's encodings to our sparse types ------===//

#ifndef INSUM_LIB_CONVERSION_LINALGTOINSUM_SPARSETYPES_H
#define INSUM_LIB_CONVERSION_LINALGTOINSUM_SPARSETYPES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/MapVector.h"

namespace mlir::insum::raising {

/// Why each op stays as it is.
using Obstacles = llvm::MapVector<Operation *, std::string>;

bool hasEncoding(Operation *op);

/// Gives our types to the encoded tensors of which every maker and user can be
/// raised, and replaces their conversions. The ops that make or use any other
/// are added to `left`.
void retypeSparse(func::FuncOp function, Obstacles &left);

} // namespace mlir::insum::raising

#endif // INSUM_LIB_CONVERSION_LINALGTOINSUM_SPARSETYPES_H
