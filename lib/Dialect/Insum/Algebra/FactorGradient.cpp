//===- FactorGradient.cpp - The gradient of one factor of one einsum ------===//
//
//     C[AM[p],n]  += AV[p] * B[AK[p],n]
//     B'[AK[p],n] += C[AM[p],n] * AV[p]       C now holds the output's gradient
//
//===----------------------------------------------------------------------===//

#include "Derivative.h"
#include "Dialect/Insum/Analysis/Statements.h"
#include "Differentiate.h"
#include "Gradient.h"
#include "insum/Dialect/Insum/Analysis/Oracle.h"

namespace mlir::insum {

/// An access like `model`, to a new last argument with a name of its own.
static Access addArgument(func::FuncOp function, const Accesses &accesses,
                          Access model) {
  model.value = addArgument(function, model.type);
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

/// The new arguments are as for a plain product.
static FailureOr<Value> differentiateRegion(func::FuncOp function, EinsumOp op,
                                            unsigned factor) {
  FailureOr<LiftedEinsum> lifted = liftForGradient(op);
  if (failed(lifted) ||
      (!op.hasExpression() &&
       failed(checkDifferentiable(op.getTermBlock()->getArgument(factor)))))
    return failure();
  if (!variesWith(op, factor))
    return op.emitError("expected a term that varies with the factor");
  Value result = isExtreme(op.getCombiner())
                     ? addArgument(function, op.getType())
                     : nullptr;
  Value gradient = addArgument(function, op.getFactors()[factor].getType());
  ImplicitLocOpBuilder b(op.getLoc(), op);
  if (failed(catchErrors(op.getLoc(), nullptr, [&] {
        gradient = EinsumGradient(b, op, *lifted, result)
                       .ofFactor(factor, op.getOutput(),
                                 {gradient, /*isFresh=*/false});
        return success();
      })))
    return failure();
  op.getResult().replaceAllUsesWith(gradient);
  op.erase();
  return gradient;
}

static Value differentiate(func::FuncOp function, EinsumOp op,
                           unsigned position) {
  bool extreme = isExtreme(op.getCombiner());
  size_t factors = op.getFactors().size();
  setAccesses(op, transpose(function, Accesses(op), position, extreme));
  op.setCombiner(Combiner::Add);
  op.setOverwrite(false);
  op.removeScheduleAttr();
  if (extreme) {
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

LogicalResult differentiateFactor(func::FuncOp function, unsigned factor) {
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
  FailureOr<Value> gradient =
      !plain                 ? differentiate(function, indirect, position)
      : plain.getTermBlock() ? differentiateRegion(function, plain, factor)
                             : differentiate(function, plain, position);
  if (failed(gradient))
    return failure();
  function.setType(FunctionType::get(
      function.getContext(), function.getArgumentTypes(), gradient->getType()));
  return success();
}

} // namespace mlir::insum
