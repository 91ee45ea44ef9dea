//===- Differentiate.cpp - The gradient of an einsum is an einsum ---------===//
//
//     C[AM[p],n]  += AV[p] * B[AK[p],n]
//     B'[AK[p],n] += C[AM[p],n] * AV[p]       C now holds the output's gradient
//
//===----------------------------------------------------------------------===//

#include "Conversion/FrontendToInsum/Einsums.h"
#include "Derivative.h"
#include "Dialect/Insum/Analysis/Statements.h"
#include "insum/Dialect/Insum/Algebra/Gradient.h"
#include "insum/Dialect/Insum/Analysis/Oracle.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::insum {
#define GEN_PASS_DEF_DIFFERENTIATEPASS
#include "insum/Dialect/Insum/Transforms/Passes.h.inc"

/// An access like `model`, to a new last argument with a name of its own.
static Access addArgument(func::FuncOp function, const Accesses &accesses,
                          Access model) {
  unsigned position = function.getNumArguments();
  (void)function.insertArgument(position, model.type, {}, model.value.getLoc());
  model.value = function.getArgument(position);
  model.facts = FactsAttr::getEmpty(function.getContext());
  while (llvm::any_of(accesses.all, [&](const Access &other) {
    return other.name == model.name;
  }))
    model.name =
        StringAttr::get(function.getContext(), model.name.getValue() + "'");
  return model;
}

/// Swaps the output with the factor at `position`. Under an extreme, the result
/// and the factors are appended as conditions.
static Accesses transpose(func::FuncOp function, Accesses accesses,
                          unsigned position, bool extreme) {
  SmallVector<Access> factors(accesses.getFactors());
  Access output = accesses.getOutput(), factor = accesses.all[position];
  if (extreme) {
    accesses.all.back() = addArgument(function, accesses, output);
    llvm::append_range(accesses.all, factors);
  } else {
    accesses.all.pop_back();
  }
  accesses.all.push_back(factor);
  accesses.all[position] = output;
  accesses.all.back() = addArgument(function, accesses, factor);
  return accesses;
}

/// The factors stay, as the derivative may need any of them. After them come
/// the output's gradient and, under an extreme, the result.
static EinsumOp differentiateRegion(func::FuncOp function, EinsumOp op,
                                    unsigned position) {
  Accesses accesses(op);
  size_t factors = op.getFactors().size();
  bool extreme = isExtreme(op.getCombiner());
  if (extreme)
    accesses.all.push_back(
        addArgument(function, accesses, accesses.getOutput()));
  accesses.all.push_back(
      addArgument(function, accesses, accesses.all[position]));
  Location loc = op.getLoc();
  auto createGradient = [&](OpBuilder &builder, ValueRange elements) -> Value {
    Value element = elements[position - accesses.numTensors];
    Value term = createTerm(builder, op, elements.take_front(factors));
    Type sum = element.getType().isF64() ? element.getType() : term.getType();
    Value gradient = multiplyByDerivative(
        builder, convertNumber(builder, loc, elements[factors], sum), term,
        element);
    if (!extreme)
      return gradient;
    Value result = elements.back();
    Value wins = arith::CmpFOp::create(
        builder, loc, arith::CmpFPredicate::OEQ, result,
        convertNumber(builder, loc, term, result.getType()));
    return arith::SelectOp::create(builder, loc, wins, gradient,
                                   createNumber(builder, loc, sum, 0));
  };
  EinsumOp gradient = replaceTerm(op, accesses, createGradient);
  Block &block = *gradient.getTermBlock();
  for (Operation &inner : llvm::make_early_inc_range(llvm::reverse(block)))
    if (isOpTriviallyDead(&inner))
      inner.erase();
  return gradient;
}

/// The new arguments are as for any other einsum.
static FailureOr<Value> differentiateExpression(func::FuncOp function,
                                                EinsumOp op, unsigned factor) {
  FailureOr<LiftedEinsum> lifted = liftEinsum(op);
  if (failed(lifted))
    return failure();
  const ::insum::Statement &source = lifted->statement;
  if (op.getTermBlock()->getArgument(factor).use_empty() ||
      source.conditions > 0)
    return op.emitError(
        "expected an expression that uses the factor, and has no "
        "insum.equal");
  ::insum::Statement gradient;
  if (failed(catchErrors(op.getLoc(), nullptr, [&] {
        gradient = differentiate(source, factor);
        return success();
      })))
    return failure();
  Accesses accesses(op);
  auto add = [&](const Access &model) {
    Access added = addArgument(function, accesses, model);
    return Binding{added.value, added.facts};
  };
  Binding result = source.isExtreme() ? add(accesses.getOutput()) : Binding();
  std::vector<Binding> tensors = {add(accesses.getFactors()[factor])};
  for (const std::string &name : llvm::drop_begin(gradient.tensors)) {
    int known = source.findTensor(name);
    tensors.push_back(known < 0 ? result : lifted->tensors[known]);
  }
  ImplicitLocOpBuilder b(op.getLoc(), op);
  EinsumOp made = importStatement(b, gradient, tensors, /*isFresh=*/false);
  made.setZeroFill(op.getZeroFill());
  made.setDeterministic(op.getDeterministic());
  op->replaceAllUsesWith(made);
  op.erase();
  return made.getResult();
}

static Value differentiate(func::FuncOp function, EinsumOp op,
                           unsigned position) {
  bool extreme = isExtreme(op.getCombiner());
  size_t factors = op.getFactors().size();
  if (op.getTermBlock())
    op = differentiateRegion(function, op, position);
  else
    setAccesses(op, transpose(function, Accesses(op), position, extreme));
  op.setCombiner(Combiner::Add);
  op.setOverwrite(false);
  op.removeScheduleAttr();
  if (extreme && !op.getTermBlock()) {
    op.setConditions(factors + 1);
    op.setConditionScale(op.getScale());
  }
  return op.getResult();
}

static Value differentiate(func::FuncOp function, IndirectEinsumOp op,
                           unsigned position) {
  OpBuilder builder(op);
  Accesses accesses =
      transpose(function, Accesses(op), position, /*extreme=*/false);
  Type sum = accesses.getOutput().type.getElementType().isF64()
                 ? builder.getF64Type()
                 : op.getAccumulatorType();
  IndirectEinsumOp gradient = createProduct(
      builder, op.getLoc(), accesses, Combiner::Add, sum, *matchProduct(op));
  gradient.setGuardsAttr(op.getGuardsAttr());
  gradient.getLimitsMutable().assign(op.getLimits());
  gradient.setZeroFill(op.getZeroFill());
  gradient.setDeterministic(op.getDeterministic());
  op->replaceAllUsesWith(gradient);
  op.erase();
  return gradient.getResult();
}

static LogicalResult differentiate(func::FuncOp function, unsigned factor) {
  Operation *op = &function.front().front(),
            *end = function.front().getTerminator();
  auto plain = dyn_cast<EinsumOp>(op);
  auto indirect = dyn_cast<IndirectEinsumOp>(op);
  if ((!plain && !indirect) || op->getNextNode() != end ||
      op->getNumResults() != 1 || !isa<func::ReturnOp>(end) ||
      !llvm::equal(end->getOperands(), op->getResults()) ||
      !function.symbolKnownUseEmpty(function->getParentOp()))
    return function.emitError(
        "expected a function without callers that returns one einsum "
        "of its arguments");
  if (indirect &&
      (!matchProduct(indirect) || isExtreme(indirect.getCombiner())))
    return op->emitError(
        "expected a sum of products; differentiate anything else before "
        "insum-apply-formats");
  if (plain && plain.getConditions() > 0 && isExtreme(plain.getCombiner()))
    return op->emitError("expected an extreme without conditions");
  Accesses accesses = plain ? Accesses(plain) : Accesses(indirect);
  size_t count =
      accesses.getFactors().size() - (plain ? plain.getConditions() : 0);
  if (factor >= count)
    return op->emitError("expected a factor below ")
           << count << ", found " << factor;
  unsigned position = accesses.numTensors + factor;
  if (!isa<TensorType>(op->getResult(0).getType()) ||
      !isa<FloatType>(getElementTypeOrSelf(op->getResult(0))))
    return op->emitError("expected an output of floats that is dense");
  if (Type element = accesses.all[position].type.getElementType();
      element.isInteger() || getBytes(element) == 1)
    return op->emitError("expected a factor of f16, bf16, f32 or f64, found ")
           << element;
  if (llvm::any_of(accesses.all[position].subscripts,
                   [](const Subscript &each) { return each.isCut(); }))
    return op->emitError("expected a factor that is not stored in panels");
  if (!isa<RankedTensorType>(op->getOperand(position).getType()))
    return op->emitError(
        "expected a dense factor; run insum-apply-formats first");
  if (Block *block = plain ? plain.getTermBlock() : nullptr;
      block && !plain.hasExpression() &&
      failed(checkDifferentiable(block->getArgument(factor))))
    return failure();
  FailureOr<Value> gradient =
      !plain                  ? differentiate(function, indirect, position)
      : plain.hasExpression() ? differentiateExpression(function, plain, factor)
                              : differentiate(function, plain, position);
  if (failed(gradient))
    return failure();
  function.setType(FunctionType::get(
      function.getContext(), function.getArgumentTypes(), gradient->getType()));
  return success();
}

namespace {
struct DifferentiatePass : impl::DifferentiatePassBase<DifferentiatePass> {
  using Base::Base;
  void runOnOperation() override {
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>())
      if (!function.isExternal() && failed(differentiate(function, factor)))
        return signalPassFailure();
  }
};
} // namespace
} // namespace mlir::insum
