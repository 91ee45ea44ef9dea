//===- Differentiate.cpp - The gradients of a function, in reverse mode ---===//
//
// The einsums are visited from the last to the first. Each adds to the gradient
// of every operand that depends on a chosen argument. A forward einsum stays
// only if some gradient reads its result, and the caller does not pass that.
//
//===----------------------------------------------------------------------===//

#include "Differentiate.h"
#include "Decompose.h"
#include "Derivative.h"
#include "Dialect/Insum/Analysis/Requests.h"
#include "Entries.h"
#include "Gradient.h"
#include "Residuals.h"
#include "insum/Dialect/Insum/Analysis/Oracle.h"
#include "insum/Dialect/Insum/IR/Numbers.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::insum {
#define GEN_PASS_DEF_DIFFERENTIATEPASS
#define GEN_PASS_DEF_KEEPPASS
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
  if (!isa<RankedTensorType>(type) && !SparseFormat::of(type))
    return false;
  Type element = getShapedType(type).getElementType();
  return isa<ComplexType>(element) ||
         (isa<FloatType>(element) && getBytes(element) > 1);
}

/// That of a tensor's gradient.
static Type getGradientType(Type type) {
  RankedTensorType values = getValuesType(type);
  return isa<ComplexType>(values.getElementType()) ? getPairsType(values)
                                                   : values;
}

/// As in X[S[e],c] * W[c,m]. If the product is taken first, both its gradients
/// share one scatter.
static bool transformsGathered(EinsumOp op) {
  Accesses accesses(op);
  if (accesses.numTensors != 1 || op.getFactors().size() != 2 ||
      op.getCombiner() > Combiner::Add || accesses.getReduced().none())
    return false;
  IndexSet edges = accesses.getIndices(accesses.all[0]);
  return llvm::all_of(op.getFactors().getTypes(), llvm::IsaPred<TensorType>) &&
         llvm::any_of(accesses.getFactors(), [&](const Access &factor) {
           return !accesses.getIndices(factor).anyCommon(edges);
         });
}

/// Whether Gradient.cpp can take the op as it is written, which leaves the
/// order of its contractions open.
static bool isPlainEnough(EinsumOp op, ArrayRef<unsigned> arguments) {
  if (!isa<TensorType>(op.getType()) ||
      llvm::any_of(op->getOperandTypes(), [](Type type) {
        return isa<ComplexType>(getShapedType(type).getElementType());
      }))
    return false;
  if (!canLift(op))
    return true;
  FailureOr<LiftedEinsum> lifted = liftEinsum(op);
  if (failed(lifted) || !lifted->statement.term.isPolynomial() ||
      transformsGathered(op))
    return false;
  bool isSum = op.getCombiner() <= Combiner::Add, needsEntries = false;
  if (!isSum && lifted->statement.term.any(
                    [](const auto &node) { return node.kind == node.Add; }))
    return false;
  SmallVector<int> modes;
  for (const Binding &binding : lifted->tensors) {
    auto format = SparseFormat::of(binding.value.getType());
    auto argument = dyn_cast<BlockArgument>(getVariable(binding.value));
    modes.push_back(format ? format->getNumModes() : 0);
    needsEntries |=
        format && (!isSum || !argument ||
                   llvm::is_contained(arguments, argument.getArgNumber()));
  }
  return (isSum || !lifted->statement.term.getBody().reduces()) &&
         (!needsEntries ||
          canListEntries(lifted->statement, modes, /*onEntries=*/false));
}

namespace {
class ReverseSweep {
public:
  explicit ReverseSweep(func::FuncOp function)
      : function(function), end(function.front().getTerminator()),
        b(function.getLoc(), end) {}
  /// Adds the gradients. The function gains an argument for each result that
  /// `isSaved`.
  LogicalResult run(ArrayRef<unsigned> arguments, const BitVector &isSaved);
  /// The temporaries that the gradients should be given.
  SmallVector<Value> listKept(Oracle *oracle) {
    return findResiduals(function, forward, saved, oldArguments, oracle);
  }
  SmallVector<EinsumOp> listRepeated(ArrayRef<Value> kept) const {
    return insum::listRepeated(kept, saved);
  }
  /// Makes those arguments too, and erases what is no longer needed.
  LogicalResult finish(ArrayRef<Value> kept, Oracle *oracle);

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
  void sweepOperands(Operation *op);
  void eraseUnused();
  LogicalResult spareArguments();

  func::FuncOp function;
  Operation *end;
  ImplicitLocOpBuilder b;
  /// What the function had at first.
  size_t oldArguments = 0;
  SetVector<Operation *> forward;
  /// The variables that depend on a chosen argument.
  DenseSet<Value> active;
  /// What each variable's gradient adds up to so far.
  DenseMap<Value, Value> gradients;
  /// The arguments that the gradients of chosen arguments go to.
  DenseMap<Value, Value> destinations;
  /// The arguments that hold results of the function.
  llvm::MapVector<Value, Value> saved;
};
} // namespace

LogicalResult ReverseSweep::findActive(Operation *op) {
  if (auto einsum = dyn_cast<EinsumOp>(op)) {
    bool varies = isActive(einsum.getOutput()) && keepsStart(einsum);
    for (unsigned factor : llvm::seq(einsum.getFactors().size()))
      varies |= isActive(einsum, factor);
    if (varies && (einsum.getFinishBlock() || einsum.isWide()))
      return op->emitError("expected no fused einsum; differentiate before "
                           "insum-fuse");
    if (varies && !holdsFloats(einsum.getType()))
      return op->emitError("expected a result of f16, bf16, f32 or f64");
    if (varies)
      active.insert(einsum);
    return success();
  }
  // These read no value, or give the same variable.
  if (isa<tensor::DimOp, DimOp, PatternOp, ValuesOp, AssembleOp>(op))
    return success();
  if (isa<ViewOp, FlattenOp, UnflattenOp, MultiplyOp>(op)) {
    if (llvm::any_of(op->getOperands(),
                     [&](Value operand) { return isActive(operand); }))
      active.insert(op->getResult(0));
    return success();
  }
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
  EinsumGradient rules(b, op, std::move(*lifted), op.getResult());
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

void ReverseSweep::sweepOperands(Operation *op) {
  b.setLoc(op->getLoc());
  Value gradient = gradients.lookup(op->getResult(0));
  for (OpOperand &operand : op->getOpOperands()) {
    if (!gradient || !isActive(operand.get()))
      continue;
    Value variable = getVariable(operand.get());
    Value sum = addOperandGradient(b, op, operand.getOperandNumber(), gradient,
                                   getDestination(variable));
    gradients[variable] = sum;
  }
}

void ReverseSweep::eraseUnused() {
  resolveLengths(function);
  for (Operation &op :
       llvm::make_early_inc_range(llvm::reverse(function.front())))
    if (isOpTriviallyDead(&op)) {
      forward.remove(&op);
      op.erase();
    }
}

/// A forward einsum that stays writes to a temporary, where it wrote to an
/// argument.
LogicalResult ReverseSweep::spareArguments() {
  for (EinsumOp op : llvm::to_vector(function.getOps<EinsumOp>())) {
    auto argument = dyn_cast<BlockArgument>(op.getOutput());
    if (!argument || !forward.contains(op))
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

LogicalResult ReverseSweep::run(ArrayRef<unsigned> arguments,
                                const BitVector &isSaved) {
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
  oldArguments = function.getNumArguments();
  for (Operation &op : function.front().without_terminator())
    if (isa<EinsumOp, ViewOp, FlattenOp, UnflattenOp, MultiplyOp>(op))
      forward.insert(&op);

  SmallVector<Value> results(end->getOperands()), seeds, wanted;
  if (llvm::none_of(end->getOperandTypes(), holdsFloats) ||
      !llvm::all_of(end->getOperandTypes(), [](Type type) {
        return isa<RankedTensorType>(type) || SparseFormat::of(type);
      }))
    return function.emitError(
        "expected results that are tensors of f16, bf16, f32 or f64");
  for (unsigned position : isSaved.set_bits())
    saved.try_emplace(
        getVariable(results[position]),
        addArgument(function, getGradientType(results[position].getType())));
  for (Value result : results) {
    Value seed = addArgument(function, getGradientType(result.getType()));
    if (auto assembled = result.getDefiningOp<AssembleOp>()) {
      Value rows = tensor::DimOp::create(b, seed, 0);
      RequireLengthOp::create(
          b, rows, CountOp::create(b, b.getIndexType(), assembled.getPattern()),
          "the gradient of a sparse result's values");
    }
    seeds.push_back(seed);
  }
  for (unsigned position : arguments) {
    Value argument = wanted.emplace_back(function.getArgument(position));
    destinations[argument] =
        addArgument(function, getGradientType(argument.getType()));
  }

  for (auto [result, seed] : llvm::zip(results, seeds))
    if (isActive(result))
      accumulate(getVariable(result), seed);
  for (Operation *op : llvm::reverse(forward))
    if (failed(catchErrors(op->getLoc(), nullptr, [&] {
          auto einsum = dyn_cast<EinsumOp>(op);
          return einsum ? sweep(einsum) : (sweepOperands(op), success());
        })))
      return failure();
  for (Value &value : wanted)
    value = gradients.contains(value)
                ? gradients[value]
                : addTensor(b, nullptr, getDestination(value));
  end->setOperands(wanted);
  function.removeResAttrsAttr();
  function.setType(
      b.getFunctionType(function.getArgumentTypes(), end->getOperandTypes()));
  resolveLengths(function);
  saved.remove_if([](auto &pair) { return !canBePassed(pair.first); });
  return success();
}

LogicalResult ReverseSweep::finish(ArrayRef<Value> kept, Oracle *oracle) {
  for (EinsumOp op : listRepeated(kept))
    op->setAttr(kRepeatedAttrName, b.getUnitAttr());
  for (Value value : kept) {
    saved[value] = addArgument(function, value.getType());
    if (oracle && oracle->explains)
      oracle->standIn(function.getArguments().back(), value);
  }
  for (auto [value, argument] : saved)
    value.replaceAllUsesWith(argument);
  eraseUnused();
  return spareArguments();
}

/// Checks the function, and decomposes it if it must be, or `always`.
static LogicalResult prepare(func::FuncOp function,
                             ArrayRef<unsigned> arguments, bool always,
                             StringRef arch, Oracle *oracle) {
  if (!function.getBody().hasOneBlock() ||
      !isa<func::ReturnOp>(function.front().getTerminator()) ||
      !function.symbolKnownUseEmpty(function->getParentOp()))
    return function.emitError(
        "expected a function of one block, without callers");
  if (!always && llvm::all_of(function.getOps<EinsumOp>(), [&](EinsumOp op) {
        return isPlainEnough(op, arguments);
      }))
    return success();
  FailureOr<Target> target =
      oracle ? oracle->target : lookUpTarget(arch, function.getLoc());
  return failure(failed(target) || failed(decompose(function, *target, oracle,
                                                    /*isForGradient=*/true)));
}

namespace {
struct DifferentiatePass : impl::DifferentiatePassBase<DifferentiatePass> {
  using Base::Base;
  LogicalResult differentiate(func::FuncOp function) {
    BitVector isSaved;
    for (Value result : function.front().back().getOperands()) {
      auto op = result.getDefiningOp<EinsumOp>();
      isSaved.push_back(kept || (op && isExtreme(op.getCombiner())));
    }
    if (failed(prepare(function, arguments, kept, arch, oracle)))
      return failure();
    function->setAttr(kGradientsAttrName, UnitAttr::get(&getContext()));
    ReverseSweep sweep(function);
    if (failed(sweep.run(arguments, isSaved)))
      return failure();
    return catchErrors(function.getLoc(), oracle, [&] {
      return sweep.finish(kept ? sweep.listKept(oracle) : SmallVector<Value>(),
                          oracle);
    });
  }
  void runOnOperation() override {
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>())
      if (!function.isExternal() &&
          failed(arguments.empty() ? differentiateFactor(function, factor)
                                   : differentiate(function)))
        return signalPassFailure();
  }
  Oracle *oracle = nullptr;
};

struct KeepPass : impl::KeepPassBase<KeepPass> {
  using Base::Base;
  /// Differentiates a copy, to learn what that would read.
  LogicalResult keep(func::FuncOp function) {
    if (failed(prepare(function, arguments, /*always=*/true, arch, oracle)))
      return failure();
    IRMapping mapping;
    OwningOpRef<func::FuncOp> copy = function.clone(mapping);
    DenseMap<Value, Value> originals;
    for (Operation &op : function.front())
      for (Value result : op.getResults())
        originals[mapping.lookup(result)] = result;
    ReverseSweep sweep(*copy);
    if (failed(sweep.run(arguments, BitVector(function.getNumResults(), true))))
      return failure();
    auto b = ImplicitLocOpBuilder::atBlockTerminator(function.getLoc(),
                                                     &function.front());
    return catchErrors(function.getLoc(), oracle, [&] {
      SmallVector<Value> kept = sweep.listKept(oracle);
      for (Value value : kept)
        KeepOp::create(b, originals[value]);
      for (EinsumOp op : sweep.listRepeated(kept))
        originals[op].getDefiningOp()->setAttr(kRepeatedAttrName,
                                               b.getUnitAttr());
      return success();
    });
  }
  void runOnOperation() override {
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>())
      if (!function.isExternal() && failed(keep(function)))
        return signalPassFailure();
  }
  Oracle *oracle = nullptr;
};
} // namespace

std::unique_ptr<Pass> createDifferentiatePass(DifferentiatePassOptions options,
                                              Oracle &oracle) {
  auto pass = std::make_unique<DifferentiatePass>(std::move(options));
  pass->oracle = &oracle;
  return pass;
}

std::unique_ptr<Pass> createKeepPass(KeepPassOptions options, Oracle &oracle) {
  auto pass = std::make_unique<KeepPass>(std::move(options));
  pass->oracle = &oracle;
  return pass;
}

} // namespace mlir::insum
