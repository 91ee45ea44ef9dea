//===- ReturnValues.cpp - A sparse result as its values alone -------------===//

#include "Entries.h"
#include "insum/Dialect/Insum/Analysis/Oracle.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::insum {
#define GEN_PASS_DEF_RETURNVALUESPASS
#include "insum/Dialect/Insum/Transforms/Passes.h.inc"

/// Gives the values, in a new first argument.
static FailureOr<Value> returnValues(func::FuncOp function, Value result) {
  auto op = result.getDefiningOp<EinsumOp>();
  if (!op || !op->hasOneUse() || !op.getOutput().getDefiningOp<EmptyOp>() ||
      !function.symbolKnownUseEmpty(function->getParentOp()))
    return function.emitError("expected no callers, and a sparse result to "
                              "come from an einsum and have no other use");
  FailureOr<LiftedEinsum> einsum = liftEinsum(op);
  if (failed(einsum))
    return failure();
  ImplicitLocOpBuilder b(op.getLoc(), op);
  (void)function.insertArgument(0, getValuesType(op.getType()), {}, b.getLoc());
  if (failed(catchErrors(op.getLoc(), nullptr, [&] {
        listEntries(b, *einsum, /*onEntries=*/true);
        return success();
      })))
    return failure();
  einsum->tensors[0].value = function.getArgument(0);
  EinsumOp values = importRewritten(b, *einsum, /*isFresh=*/true, op);
  values.setScheduleAttr(op.getScheduleAttr());
  Operation *empty = op.getOutput().getDefiningOp();
  op->replaceAllUsesWith(values);
  op.erase();
  if (empty->use_empty())
    empty->erase();
  return values.getResult();
}

namespace {
struct ReturnValuesPass : impl::ReturnValuesPassBase<ReturnValuesPass> {
  void runOnOperation() override {
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>()) {
      if (!function.getBody().hasOneBlock())
        continue;
      Operation *end = function.front().getTerminator();
      for (Value result : llvm::reverse(llvm::to_vector(end->getOperands())))
        if (SparseFormat::of(result.getType()) &&
            failed(returnValues(function, result)))
          return signalPassFailure();
      function.setType(function.getFunctionType().clone(
          function.getArgumentTypes(), end->getOperandTypes()));
    }
  }
};
} // namespace
} // namespace mlir::insum
