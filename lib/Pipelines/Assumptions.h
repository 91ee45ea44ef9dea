//===- Assumptions.h - What a function that is called from C may rely on --===//

#ifndef INSUM_LIB_PIPELINES_ASSUMPTIONS_H
#define INSUM_LIB_PIPELINES_ASSUMPTIONS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::insum {

/// The widest load of a GPU, and what every allocator provides.
constexpr int64_t kCallAlignment = 16;

/// Tells the einsums that the rows of temporaries have that alignment where
/// their types allow it, and those of the arguments that pass the test too.
/// Gives whether any fact changed.
bool assumeAligned(func::FuncOp function,
                   function_ref<bool(BlockArgument)> mayAssume);

/// Keeps bufferization from using as scratch space an argument that holds no
/// result.
void protectInputs(func::FuncOp function);

} // namespace mlir::insum

#endif // INSUM_LIB_PIPELINES_ASSUMPTIONS_H
