//===- Guest.h - Running passes on only what is ours ----------------------===//

#ifndef INSUM_LIB_PIPELINES_GUEST_H
#define INSUM_LIB_PIPELINES_GUEST_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/PassManager.h"

namespace mlir::insum {

/// Whether an op has an einsum or any other op of our dialects inside it.
bool hasOwnOps(Operation *op);

/// Whether anything within `scope` names the symbol. Upstream's answer is yes
/// as soon as an op that it does not know has a region.
bool isReferenced(Operation *symbol, Operation *scope);

/// Calls `run` on `root` and on each module nested in it that has functions
/// which are `ours`. Meanwhile a module holds only those, their callers and
/// what they refer to. Gives whether there were any.
FailureOr<bool> runAsGuest(ModuleOp root,
                           function_ref<bool(Operation *)> isOurs,
                           function_ref<LogicalResult(ModuleOp)> run);

/// A pass that runs these passes so, on the functions with ops of ours.
std::unique_ptr<Pass> createGuestPass(const OpPassManager &passes,
                                      bool refusesSparse);

} // namespace mlir::insum

#endif // INSUM_LIB_PIPELINES_GUEST_H
