//===- Plans.cpp - Giving a sparse factor the storage that was chosen -----===//

#include "Plans.h"
#include "Chooser.h"
#include "Copies.h"
#include "Dialect/Insum/Analysis/Requests.h"
#include "Dialect/Insum/Analysis/Statements.h"
#include "insum/Support/Error.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::insum {

static LogicalResult setArgumentType(Value value, Type type) {
  if (value.getType() == type)
    return success();
  auto argument = cast<BlockArgument>(value);
  auto function = cast<func::FuncOp>(argument.getOwner()->getParentOp());
  if (!function.symbolKnownUseEmpty(function->getParentOp()) ||
      llvm::any_of(value.getUsers(),
                   [](Operation *user) { return !isa<EinsumOp, DimOp>(user); }))
    return function.emitError("expected an argument without a chosen format to "
                              "be used by einsums alone, and no callers");
  argument.setType(type);
  function.setType(FunctionType::get(type.getContext(),
                                     function.front().getArgumentTypes(),
                                     function.getResultTypes()));
  return success();
}

static bool isFunctionArgument(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  return argument && argument.getOwner()->isEntryBlock() &&
         isa<func::FuncOp>(argument.getOwner()->getParentOp());
}

bool canPlan(Value sparse) {
  return isFunctionArgument(sparse) ||
         isa_and_present<AssembleOp, IncidenceOp>(sparse.getDefiningOp());
}

/// The pattern and the values of an operand. Leaves `b` where they are ready,
/// which is before any op that clears the output.
static std::pair<Value, Value> takeApart(ImplicitLocOpBuilder &b,
                                         Value sparse) {
  if (auto assembled = sparse.getDefiningOp<AssembleOp>()) {
    b.setInsertionPoint(assembled);
    return {assembled.getPattern(), assembled.getValues()};
  }
  b.setInsertionPointAfterValue(sparse);
  int64_t modes = SparseFormat::of(sparse.getType())->getNumModes();
  return {PatternOp::create(b, b.getType<PatternType>(modes), sparse), sparse};
}

static void replaceOperand(EinsumOp op, unsigned position, Value value) {
  Operation *old = op->getOperand(position).getDefiningOp();
  op->setOperand(position, value);
  if (old && old->use_empty())
    old->erase();
}

LogicalResult setFormat(EinsumOp op, unsigned sparse,
                        const SparseFormat &format) {
  Value value = op->getOperand(sparse);
  bool isArgument = isFunctionArgument(value);
  if (isArgument && !isPassedWhole(value))
    return setArgumentType(value, format.getType());
  if (!isArgument && value.getType() == format.getType())
    return success();
  if (value.getDefiningOp<IncidenceOp>())
    return value.setType(format.getType()), success();
  ImplicitLocOpBuilder b(op.getLoc(), op);
  auto [pattern, values] = takeApart(b, value);
  replaceOperand(op, sparse,
                 AssembleOp::create(b, format.getType(), pattern, values));
  return success();
}

void separatePlans(Value sparse) {
  auto users =
      llvm::filter_to_vector(sparse.getUsers(), llvm::IsaPred<EinsumOp>);
  if (!isFunctionArgument(sparse) || users.size() < 2)
    return;
  for (Operation *user : users) {
    ImplicitLocOpBuilder b(user->getLoc(), user);
    auto [pattern, values] = takeApart(b, sparse);
    user->replaceUsesOfWith(
        sparse, AssembleOp::create(b, sparse.getType(), pattern, values));
  }
}

void densify(EinsumOp op, unsigned sparse, bool mustBeFull, bool holes,
             Oracle &oracle) {
  Accesses accesses(op);
  Access &access = accesses.all[sparse];
  int64_t alignment = oracle.ask(
      {access.value},
      [bytes = getBytes(access.type)](const ::insum::Data &found) {
        return found[0].array.shape.back() * bytes % 16 == 0 ? 16 : 1;
      });
  ImplicitLocOpBuilder b(op.getLoc(), op);
  auto [pattern, values] = takeApart(b, access.value);
  if (mustBeFull || holes)
    AssumeOp::create(b, holes ? Property::Distinct : Property::Full, pattern,
                     llvm::to_vector(llvm::seq(access.type.getRank())),
                     access.name);
  access.value =
      DensifyOp::create(b, access.type, pattern, values, alignment, holes);
  access.facts = access.facts.withAlignment(alignment);
  if (holes)
    access.facts = access.facts.withHoles();
  replaceOperand(op, sparse, access.value);
  setAccesses(op, accesses);
}

static void nameStep(EinsumOp step, Location whole) {
  step->setLoc(createStepLocation(
      Accesses(step).str(step.getCombiner(), !step.getTermBlock()), whole));
}

SmallVector<EinsumOp> separateRemainder(EinsumOp op, unsigned sparse,
                                        const ::insum::Format &format,
                                        const Target &target) {
  if (op.getScheduleAttr())
    ::insum::fail(
        "a schedule is for one kernel, but this statement is computed "
        "in steps");
  Accesses accesses(op);
  const Access factor = accesses.all[sparse];
  Access output = accesses.getOutput(), &sums = accesses.all.back();
  ImplicitLocOpBuilder b(op.getLoc(), op);
  auto [pattern, values] = takeApart(b, factor.value);
  auto split = SplitOp::create(b, pattern.getType(), pattern.getType(), pattern,
                               format.str());
  SmallVector<Value> parts;
  for (Value part : split->getResults())
    parts.push_back(
        AssembleOp::create(b, factor.value.getType(), part, values));

  // The sums are rounded once, and on the CPU, a bad index changes nothing.
  b.setInsertionPoint(op);
  SmallVector<EinsumOp> steps, copies;
  Type sum = op.getAccumulatorType();
  bool buffered = output.type.getElementType() != sum ||
                  (!target.isGpu() && accesses.numTensors > 0);
  if (buffered) {
    sums.value = tensor::EmptyOp::create(
        b, tensor::getMixedSizes(b, b.getLoc(), output.value), sum);
    sums.type = cast<ShapedType>(sums.value.getType());
    sums.name = b.getStringAttr("sums");
    if (findLayout(output.value))
      sums.facts = FactsAttr::getEmpty(b.getContext());
    if (op.getCombiner() != Combiner::Assign ||
        accesses.getDirect().count() != output.subscripts.size() ||
        accesses.numTensors > 0)
      sums.value = copies.emplace_back(createCopy(b, output, sums));
  }
  for (Value part : parts) {
    auto step = cast<EinsumOp>(b.clone(*op));
    accesses.all[sparse].value = part;
    accesses.all[sparse].name = b.getStringAttr(
        factor.name.getValue() + (steps.empty() ? "_blocks" : "_rest"));
    setAccesses(step, accesses);
    if (!steps.empty())
      step.setCombiner(Combiner::Add);
    nameStep(step, op.getLoc());
    sums.value = steps.emplace_back(step);
  }
  op.getResult().replaceAllUsesWith(
      buffered ? copies.emplace_back(createCopy(b, sums, output))
               : steps.back());
  op.erase();
  if (Operation *old = factor.value.getDefiningOp(); old && old->use_empty())
    old->erase();
  steps.append(copies);
  return steps;
}

} // namespace mlir::insum
