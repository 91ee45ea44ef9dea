//===- LowerPatterns.cpp - Patterns, plans and views as insum.call --------===//

#include "LowerPatterns.h"
#include "Dialect/Insum/Analysis/Destination.h"
#include "Dialect/Insum/Analysis/Requests.h"
#include "insum/Dialect/Insum/IR/Formats.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Iterators.h"

namespace mlir::insum {

using ::insum::Request;
using ::insum::Routine;

static void lowerPlan(Operation *op) {
  SparseFormat format = *SparseFormat::of(op->getResult(0).getType());
  Request request{Routine::Plan, {}, format.str()};
  if (auto list = dyn_cast<IncidenceOp>(op))
    request = {
        Routine::Incidence, {list.getPadded(), list.getStable()}, format.str()};
  CallOp call;
  for (Operation *user : llvm::make_early_inc_range(op->getUsers())) {
    if (!isa<UnpackOp>(user))
      continue;
    if (!call) {
      OpBuilder builder(op);
      call = createCall(builder, op->getLoc(), request, user->getResultTypes(),
                        op->getOperands());
      if (isa<TensorType>(op->getOperand(1).getType()))
        call.setShares(format.find(Field::Values));
    }
    user->replaceAllUsesWith(call);
    user->erase();
  }
}

/// Lets the values of a result be computed in memory that outlasts the call.
static void allocateLasting(Value values) {
  if (auto flattened = values.getDefiningOp<FlattenOp>())
    values = flattened.getSource();
  if (auto product = values.getDefiningOp<MultiplyOp>())
    values = product.getOutput();
  auto empty = getDestination(values).getDefiningOp<tensor::EmptyOp>();
  if (!empty || llvm::count_if(empty->getUsers(), [](Operation *user) {
                  return !isa<tensor::DimOp>(user);
                }) > 1)
    return;
  OpBuilder builder(empty);
  Request request{Routine::Allocate,
                  {int64_t(*findDType(empty.getType().getElementType()))}};
  empty->replaceAllUsesWith(
      createCall(builder, empty.getLoc(), request, empty.getType(),
                 getValueOrCreateConstantIndexOp(builder, empty.getLoc(),
                                                 empty.getMixedSizes())));
  empty.erase();
}

static LogicalResult lowerResults(func::FuncOp function) {
  if (!function.getBody().hasOneBlock())
    return success();
  Operation *end = function.front().getTerminator();
  OpBuilder builder(end);
  BitVector dropped;
  for (Value result : end->getOperands()) {
    auto assembled = result.getDefiningOp<AssembleOp>();
    dropped.push_back(assembled &&
                      isa<TensorType>(assembled.getValues().getType()));
    if (!dropped.back())
      continue;
    bool isComplex =
        isa<ComplexType>(getShapedType(result.getType()).getElementType());
    allocateLasting(assembled.getValues());
    createCall(builder, assembled.getLoc(), {Routine::Return, {isComplex}}, {},
               assembled->getOperands());
  }
  if (dropped.none())
    return success();
  if (!function.symbolKnownUseEmpty(function->getParentOp()))
    return function.emitError(
        "expected a function with a sparse result to have "
        "no callers");
  end->eraseOperands(dropped);
  return function.eraseResults(dropped);
}

static WalkResult lower(Operation *op) {
  std::optional<Request> request = getRequest(op);
  if (!request && !isa<AssembleOp, IncidenceOp, EmptyOp>(op))
    return WalkResult::advance();
  if (!isOpTriviallyDead(op)) {
    if (!request)
      return op->emitError(
          "expected only einsums and the function's return to "
          "use this, after insum-decompose and insum-choose: no loop, branch "
          "or select may carry a sparse tensor");
    OpBuilder builder(op);
    CallOp call = createCall(builder, op->getLoc(), *request,
                             op->getResultTypes(), op->getOperands());
    if (isa<ViewOp, FlattenOp, UnflattenOp, DensifyOp>(op))
      call.setShares(0);
    if (auto view = dyn_cast<ViewOp>(op))
      call.setLayoutAttr(view.getLayout());
    op->replaceAllUsesWith(call);
  }
  op->erase();
  return WalkResult::advance();
}

/// The runtime knows no sparse tensor but those that it was given.
static WalkResult checkOperands(CallOp op) {
  for (Value operand : op.getInputs())
    if (SparseFormat::of(operand.getType()) && !isa<BlockArgument>(operand))
      return op.emitError(
          "expected to take the pattern, the values or the lengths "
          "only of a sparse tensor that is an argument");
  return WalkResult::advance();
}

LogicalResult lowerToRuntimeCalls(ModuleOp module) {
  SmallVector<Operation *> plans;
  module.walk([&](Operation *op) {
    if (isa<AssembleOp, IncidenceOp>(op))
      plans.push_back(op);
  });
  llvm::for_each(plans, lowerPlan);
  SmallVector<KeepOp> kept;
  module.walk([&](KeepOp op) { kept.push_back(op); });
  for (KeepOp op : kept)
    allocateLasting(op.getSource());
  for (func::FuncOp function : module.getOps<func::FuncOp>())
    if (failed(lowerResults(function)))
      return failure();
  return failure(module.walk<WalkOrder::PostOrder, ReverseIterator>(lower)
                     .wasInterrupted() ||
                 module.walk(checkOperands).wasInterrupted());
}

} // namespace mlir::insum
