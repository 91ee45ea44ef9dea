//===- CheckLowerable.cpp - Ops that no later pass can compile ------------===//

#include "Conversion/Common/Leftovers.h"
#include "insum/Embedding/Passes.h"
#include "mlir/Dialect/SparseTensor/IR/SparseTensor.h"

namespace mlir::insum {
#define GEN_PASS_DEF_CHECKLOWERABLEPASS
#include "insum/Embedding/Passes.h.inc"

/// Refuses what bufferization would, but says what to do about it.
static WalkResult checkLowerable(Operation *op) {
  if (isa<sparse_tensor::AssembleOp>(op))
    return emitError(op->getLoc(), "expected no sparse_tensor.assemble, which "
                                   "only --insum-export compiles");
  StringRef dialect = op->getName().getDialectNamespace();
  if ((dialect == "linalg" || dialect == "sparse_tensor") &&
      sparse_tensor::hasAnySparseOperandOrResult(op))
    return emitError(
               op->getLoc(),
               "expected no tensor with an encoding to be left, found one in ")
           << op->getName() << kRaiseAdvice;
  if (dialect == "affine" &&
      llvm::any_of(op->getResultTypes(), llvm::IsaPred<TensorType>))
    return emitError(op->getLoc(),
                     "expected an op that has a form on buffers, found ")
           << op->getName() << kAffineAdvice;
  return WalkResult::advance();
}

namespace {
struct CheckLowerablePass : impl::CheckLowerablePassBase<CheckLowerablePass> {
  void runOnOperation() override {
    if (getOperation().walk(checkLowerable).wasInterrupted())
      signalPassFailure();
    markAllAnalysesPreserved();
  }
};
} // namespace
} // namespace mlir::insum
