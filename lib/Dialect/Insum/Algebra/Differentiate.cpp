//===- Differentiate.cpp - The gradients of a function, in reverse mode ---===//
//
// The einsums are visited from the last to the first. Each adds to the gradient
// of every operand that depends on a chosen argument. A forward einsum stays
// only if some gradient reads its result.
//
//===----------------------------------------------------------------------===//

#include "Differentiate.h"
#include "Derivative.h"
#include "Dialect/Insum/Analysis/Requests.h"
#include "Entries.h"
#include "Gradient.h"
#include "insum/Dialect/Insum/Analysis/Oracle.h"
#include "insum/Dialect/Insum/IR/Numbers.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::insum {
#define GEN_PASS_DEF_DIFFERENTIATEPASS
#include "insum/Dialect/Insum/Transforms/Passes.h.inc"

/// A sparse tensor and its values have one gradient.
static Value getVariable(Value value) {
  if (auto values = value.getDefiningOp<ValuesOp>())
    return getVariable(values.getSource());
  if (auto assembled = value.getDefiningOp<AssembleOp>())
    return getVariable(assembled.getValues());
  return value;
}

static bool holdsFloats(Type type) {
  return (isa<RankedTensorType>(type) || SparseFormat::of(type)) &&
         isa<FloatType>(getShapedType(type).getElementType()) &&
         getBytes(getShapedType(type).getElementType()) > 1;
}

namespace {
class ReverseSweep {
public:
  explicit ReverseSweep(func::FuncOp function)
      : function(function), end(function.front().getTerminator()),
        b(function.getLoc(), end) {}
  LogicalResult run(ArrayRef<unsigned> arguments);

private:
  bool isActive(Value value) const {
    return active.contains(getVariable(value));
  }
  bool isActive(EinsumOp op, unsigned factor) const {
    return isActive(op.getFactors()[factor]) && variesWith(op, factor);
  }
  LogicalResult findActive(Operation *op);
  Destination getDestination(Value variable);
  void accumulate(Value variable, Value gradient);
  LogicalResult sweep(EinsumOp op);
  void eraseUnused();
  LogicalResult spareArguments(size_t count);

  func::FuncOp function;
  Operation *end;
  ImplicitLocOpBuilder b;
  /// The variables that depend on a chosen argument.
  DenseSet<Value> active;
  /// What each variable's gradient adds up to so far.
  DenseMap<Value, Value> gradients;
  /// The arguments that the gradients of chosen arguments go to.
  DenseMap<Value, Value> destinations;
  /// The arguments that hold results of the function.
  DenseMap<Value, Value> saved;
};
} // namespace

LogicalResult ReverseSweep::findActive(Operation *op) {
  if (auto einsum = dyn_cast<EinsumOp>(op)) {
    bool varies = isActive(einsum.getOutput()) && keepsStart(einsum);
    for (unsigned factor : llvm::seq(einsum.getFactors().size()))
      varies |= isActive(einsum, factor);
    if (varies && !isa<TensorType>(einsum.getType()))
      return op->emitError("expected a dense result; if it has the pattern of "
                           "a factor, run insum-return-values first");
    if (varies && !holdsFloats(einsum.getType()))
      return op->emitError("expected a result of f16, bf16, f32 or f64");
    if (varies)
      active.insert(einsum);
    return success();
  }
  // These read no value, or give the same variable.
  if (isa<tensor::DimOp, DimOp, PatternOp, ValuesOp, AssembleOp>(op))
    return success();
  WalkResult found = op->walk([&](Operation *inner) {
    return llvm::any_of(inner->getOperands(),
                        [&](Value operand) { return isActive(operand); })
               ? WalkResult::interrupt()
               : WalkResult::advance();
  });
  if (found.wasInterrupted())
    return op->emitOpError("has no known derivative");
  return success();
}

/// Where the next part of a variable's gradient is added.
Destination ReverseSweep::getDestination(Value variable) {
  Value known = gradients.lookup(variable);
  if (known && !isa<BlockArgument>(known))
    return {known, /*isFresh=*/false};
  Value own = destinations.lookup(variable);
  Destination fresh{own ? own : createLike(b, variable), /*isFresh=*/true};
  // The gradient of a result belongs to the caller.
  return known ? Destination{addTensor(b, known, fresh), /*isFresh=*/false}
               : fresh;
}

void ReverseSweep::accumulate(Value variable, Value gradient) {
  if (gradients.contains(variable) || destinations.contains(variable))
    gradient = addTensor(b, gradient, getDestination(variable));
  gradients[variable] = gradient;
}

LogicalResult ReverseSweep::sweep(EinsumOp op) {
  Value gradient = gradients.lookup(op);
  if (!gradient)
    return success();
  FailureOr<LiftedEinsum> lifted = liftForGradient(op);
  if (failed(lifted))
    return failure();
  b.setLoc(op.getLoc());
  Value result = saved.contains(op) ? saved[op] : op.getResult();
  EinsumGradient rules(b, op, std::move(*lifted), result);
  Value share = rules.share(gradient);
  for (auto [factor, operand] : llvm::enumerate(op.getFactors())) {
    if (!isActive(op, factor))
      continue;
    if (op.getTermBlock() && !op.hasExpression() &&
        failed(checkDifferentiable(op.getTermBlock()->getArgument(factor))))
      return failure();
    Value variable = getVariable(operand);
    Value sum = rules.ofFactor(factor, share, getDestination(variable));
    gradients[variable] = sum;
  }

  Value start = getVariable(op.getOutput());
  if (!isActive(start) || !keepsStart(op))
    return success();
  if (op.getCombiner() == Combiner::Add)
    accumulate(start, gradient);
  else if (gradients.contains(start))
    accumulate(start, rules.ofStart(gradient, share, createLike(b, gradient)));
  else
    gradients.try_emplace(
        start, rules.ofStart(gradient, share, getDestination(start).value));
  return success();
}

void ReverseSweep::eraseUnused() {
  // An update has the shape of its destination, so no length keeps one alive.
  for (auto dim : function.getOps<tensor::DimOp>())
    while (auto update = dim.getSource().getDefiningOp<EinsumOp>())
      dim.getSourceMutable().assign(update.getOutput());
  for (Operation &op :
       llvm::make_early_inc_range(llvm::reverse(function.front())))
    if (isOpTriviallyDead(&op))
      op.erase();
}

/// A forward einsum that stays writes to a temporary, where it wrote to one of
/// the first `count` arguments.
LogicalResult ReverseSweep::spareArguments(size_t count) {
  for (EinsumOp op : llvm::to_vector(function.getOps<EinsumOp>())) {
    auto argument = dyn_cast<BlockArgument>(op.getOutput());
    if (!argument || argument.getArgNumber() >= count)
      continue;
    if (findLayout(argument))
      return op.emitError(
          "expected a row-major output, as a gradient reads the result");
    b.setInsertionPoint(op);
    Value own = createLike(b, argument);
    op.getOutputMutable().assign(
        keepsStart(op) ? addTensor(b, argument, {own, /*isFresh=*/true}) : own);
  }
  return success();
}

LogicalResult ReverseSweep::run(ArrayRef<unsigned> arguments) {
  for (unsigned position : arguments) {
    if (position >= function.getNumArguments())
      return function.emitError("expected an argument below ")
             << function.getNumArguments() << ", found " << position;
    if (!holdsFloats(function.getArgumentTypes()[position]))
      return function.emitError("expected argument ")
             << position << " to be a tensor of f16, bf16, f32 or f64";
    if (!active.insert(function.getArgument(position)).second)
      return function.emitError("expected argument ")
             << position << " to be listed once";
  }
  for (Operation &op : function.front().without_terminator())
    if (failed(findActive(&op)))
      return failure();
  size_t oldArguments = function.getNumArguments();
  auto forward = llvm::to_vector(function.getOps<EinsumOp>());

  SmallVector<Value> results(end->getOperands()), seeds, wanted;
  for (Value result : results) {
    if (!isa<TensorType>(result.getType()) || !holdsFloats(result.getType()))
      return function.emitError(
          "expected results that are dense tensors of f16, bf16, f32 or f64");
    if (auto op = result.getDefiningOp<EinsumOp>();
        op && isExtreme(op.getCombiner()))
      saved[result] = addArgument(function, result.getType());
  }
  for (Value result : results)
    seeds.push_back(addArgument(function, result.getType()));
  for (unsigned position : arguments) {
    Value argument = wanted.emplace_back(function.getArgument(position));
    destinations[argument] =
        addArgument(function, getValuesType(argument.getType()));
  }

  for (auto [result, seed] : llvm::zip(results, seeds))
    if (isActive(result))
      accumulate(getVariable(result), seed);
  for (EinsumOp op : llvm::reverse(forward))
    if (failed(catchErrors(op.getLoc(), nullptr, [&] { return sweep(op); })))
      return failure();
  for (Value &value : wanted)
    value = gradients.contains(value)
                ? gradients[value]
                : addTensor(b, nullptr, getDestination(value));
  end->setOperands(wanted);
  function.removeResAttrsAttr();
  function.setType(
      b.getFunctionType(function.getArgumentTypes(), end->getOperandTypes()));
  eraseUnused();
  return spareArguments(oldArguments);
}

static LogicalResult differentiate(func::FuncOp function,
                                   ArrayRef<unsigned> arguments) {
  if (!function.getBody().hasOneBlock() ||
      !isa<func::ReturnOp>(function.front().getTerminator()) ||
      !function.symbolKnownUseEmpty(function->getParentOp()))
    return function.emitError(
        "expected a function of one block, without callers");
  return ReverseSweep(function).run(arguments);
}

namespace {
struct DifferentiatePass : impl::DifferentiatePassBase<DifferentiatePass> {
  using Base::Base;
  void runOnOperation() override {
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>())
      if (!function.isExternal() &&
          failed(arguments.empty() ? differentiateFactor(function, factor)
                                   : differentiate(function, arguments)))
        return signalPassFailure();
  }
};
} // namespace
} // namespace mlir::insum
