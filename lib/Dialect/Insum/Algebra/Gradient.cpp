//===- Gradient.cpp - The gradients of one einsum, as einsums -------------===//
//
// The factor and the output trade places, so a gather becomes a scatter. With g
// the gradient of the output, that of X in
//
//     d[e] = w[e] * (X[S[e],c] - m[c]) * (X[S[e],c] - m[c])
//
// is  X'[S[e],c] += w[e] * ((X[S[e],c] - m[c]) + (X[S[e],c] - m[c])) * g[e].
//
//===----------------------------------------------------------------------===//

#include "Gradient.h"
#include "Derivative.h"
#include "Dialect/Insum/Analysis/Statements.h"
#include "Entries.h"
#include "insum/Dialect/Insum/Analysis/Oracle.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "insum/Support/Error.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::insum {

using ::insum::Indices;
using ::insum::Statement;
using Term = Statement::Term;
using Kind = Statement::Subscript;

static bool hasScalarOps(EinsumOp op) {
  return op.getTermBlock() && !op.hasExpression();
}

FailureOr<LiftedEinsum> liftForGradient(EinsumOp op) {
  return liftEinsum(op, /*asProduct=*/hasScalarOps(op));
}

static bool reachesTerm(Value value) {
  return llvm::any_of(value.getUsers(), [](Operation *user) {
    return isa<YieldOp>(user) ||
           (!isa<EqualOp, arith::CmpFOp>(user) &&
            llvm::any_of(user->getResults(), reachesTerm));
  });
}

bool variesWith(EinsumOp op, unsigned factor) {
  Block *block = op.getTermBlock();
  return !op->hasAttr(kDetachedAttrName) &&
         (!block || reachesTerm(block->getArgument(factor)));
}

bool keepsStart(EinsumOp op) {
  Accesses accesses(op);
  ArrayRef<Subscript> cells = accesses.getOutput().subscripts;
  bool coversOutput = llvm::all_of(cells, [&](const Subscript &each) {
    return each.isPlainIndex() && llvm::count(cells, each) == 1;
  });
  return !op.getOverwrite() && (op.getCombiner() == Combiner::Add ||
                                isExtreme(op.getCombiner()) || !coversOutput);
}

//===----------------------------------------------------------------------===//
// Whole tensors
//===----------------------------------------------------------------------===//

/// A temporary is row-major. Only a function's caller knows of its arguments.
Binding bind(Value value) {
  Value root = value;
  while (auto update = root.getDefiningOp<EinsumOp>())
    root = update.getOutput();
  return {value, FactsAttr::getEmpty(value.getContext())
                     .withAlignment(root.getDefiningOp<tensor::EmptyOp>()
                                        ? getRowMajorAlignment(
                                              cast<ShapedType>(value.getType()))
                                        : 1)};
}

Value createLike(ImplicitLocOpBuilder &b, Value model, Type element) {
  return tensor::EmptyOp::create(b, tensor::getMixedSizes(b, b.getLoc(), model),
                                 element ? element
                                         : getElementTypeOrSelf(model));
}

/// An einsum without a term, which has an index for each axis of its output.
static LiftedEinsum overCells(const std::string &name, Value output) {
  LiftedEinsum einsum;
  Statement &statement = einsum.statement;
  statement.output.tensor = einsum.add(name, bind(output));
  for (int64_t axis : llvm::seq(cast<ShapedType>(output.getType()).getRank())) {
    statement.indices.push_back("d" + std::to_string(axis));
    statement.output.subscripts.push_back({Kind::Index, axis});
  }
  return einsum;
}

/// A new tensor of `einsum`, at the cell that its output addresses.
static Term addAtOutput(LiftedEinsum &einsum, const std::string &name,
                        Value value) {
  return Term::of(
      {einsum.add(name, bind(value)), einsum.statement.output.subscripts});
}

/// Builds the op as a step that explain lists.
EinsumOp importStep(ImplicitLocOpBuilder &b, const LiftedEinsum &einsum,
                    bool isFresh, EinsumOp source) {
  ImplicitLocOpBuilder at(
      createStepLocation(prune(einsum.statement).str(), b.getLoc()), b);
  return importRewritten(at, einsum, isFresh, source);
}

Value addTensor(ImplicitLocOpBuilder &b, Value source,
                Destination destination) {
  LiftedEinsum einsum = overCells("gradient", destination.value);
  einsum.statement.combiner = Statement::Add;
  einsum.statement.term =
      source ? addAtOutput(einsum, "gradient", source) : Term::multiply(0);
  return importStep(b, einsum, destination.isFresh);
}

/// Expects a plain product, and puts `term` of its factors in its place.
Value EinsumGradient::importRegion(
    LiftedEinsum derived, bool isFresh,
    function_ref<Value(OpBuilder &, ValueRange)> term) {
  EinsumOp product = importStep(b, derived, isFresh, op);
  if (product.getTermBlock() || !findObstacle(product).empty())
    ::insum::fail("expected scalar ops only in an einsum that one kernel can "
                  "compute");
  EinsumOp made = replaceTerm(product, Accesses(product), term);
  for (Operation &inner :
       llvm::make_early_inc_range(llvm::reverse(*made.getTermBlock())))
    if (isOpTriviallyDead(&inner))
      inner.erase();
  dropUnusedFactors(made);
  made->setLoc(createStepLocation(
      Accesses(made).str(made.getCombiner(), /*isProduct=*/false), b.getLoc()));
  return made;
}

//===----------------------------------------------------------------------===//
// Shares
//===----------------------------------------------------------------------===//

EinsumGradient::EinsumGradient(ImplicitLocOpBuilder &b, EinsumOp op,
                               LiftedEinsum einsum, Value result)
    : b(b), op(op), einsum(std::move(einsum)), result(result) {}

/// The factors of a plain product, as terms.
static std::vector<Term> listFactors(const Term &term) {
  std::vector<Term> factors;
  term.visit([&](const Statement::Access &access) {
    factors.push_back(Term::of(access));
  });
  return factors;
}

static Value isSame(OpBuilder &builder, Value cell, Value term) {
  Location loc = cell.getLoc();
  return arith::CmpFOp::create(
      builder, loc, arith::CmpFPredicate::OEQ, cell,
      convertNumber(builder, loc, term, cell.getType()));
}

static Value select(OpBuilder &builder, Value condition, Value value) {
  Location loc = value.getLoc();
  return arith::SelectOp::create(
      builder, loc, condition, value,
      createNumber(builder, loc, value.getType(), 0));
}

/// 1 at the terms that equal the result. With scalar ops, it is only the
/// result.
Term EinsumGradient::addWinnerTest(LiftedEinsum &derived) const {
  Term cell = addAtOutput(derived, einsum.statement.tensors[0], result);
  if (hasScalarOps(op))
    return cell;
  return {Term::Equal, {cell, derived.statement.term.getBody()}};
}

Value EinsumGradient::countWinners(Type type) {
  LiftedEinsum derived = einsum;
  Statement &statement = derived.statement;
  // A term that is tested and multiplied would read a sparse factor twice.
  listEntries(b, derived);
  Term wins = addWinnerTest(derived);
  statement.output.tensor =
      derived.add("counts", bind(createLike(b, op.getOutput(), type)));
  statement.combiner = Statement::Add;
  if (!hasScalarOps(op)) {
    statement.term = Term::sum(statement.term.indices, wins);
    return importStep(b, derived, /*isFresh=*/true);
  }
  std::vector<Term> factors = listFactors(statement.term);
  factors.push_back(wins);
  statement.term = Term::sum(statement.term.indices, {Term::Product, factors});
  return importRegion(
      derived, /*isFresh=*/true, [&](OpBuilder &builder, ValueRange elements) {
        Value term = createTerm(builder, op, elements.drop_back());
        return select(builder, isSame(builder, elements.back(), term),
                      createNumber(builder, b.getLoc(), type, 1));
      });
}

/// The counts have only those `axes` of the output along which they can vary.
Value EinsumGradient::countTerms(Type type, SmallVectorImpl<int64_t> &axes) {
  LiftedEinsum derived = einsum;
  Statement &statement = derived.statement;
  listEntries(b, derived);

  // A factor matters only where padding may drop its term.
  std::vector<Kind> seen = statement.output.subscripts;
  Term ones;
  Value one;
  auto isPadded = [&](Kind subscript) {
    return subscript.kind == Kind::Indirect &&
           derived.tensors[statement.lookups[subscript.value].tensor]
               .facts.getPadded();
  };
  for (const Term &factor : listFactors(statement.term)) {
    for (auto [axis, subscript] : llvm::enumerate(factor.access.subscripts)) {
      if (llvm::is_contained(seen, subscript) ||
          llvm::none_of(statement.getAllSubscripts({0, {subscript}}), isPadded))
        continue;
      seen.push_back(subscript);
      if (!one)
        one = importStep(b,
                         overCells("one", tensor::EmptyOp::create(
                                              b, ArrayRef<int64_t>(), type)),
                         /*isFresh=*/true);
      Value length = b.createOrFold<tensor::DimOp>(
          derived.tensors[factor.access.tensor].value, axis);
      Value view = ViewOp::create(
          b, RankedTensorType::get({ShapedType::kDynamic}, type), one, length,
          AffineMap::get(1, 0, b.getContext()), /*contiguous=*/-1);
      ones.operands.push_back(
          Term::of({derived.add("ones", bind(view)), {subscript}}));
    }
  }

  Indices varying = statement.getIndices(ones);
  for (const Kind &subscript : statement.output.subscripts)
    if (subscript.kind != Kind::Index)
      varying.merge(statement.getIndices({0, {subscript}}));
  std::vector<Kind> cells;
  SmallVector<OpFoldResult> shape;
  for (auto [axis, subscript] : llvm::enumerate(statement.output.subscripts)) {
    if (subscript.kind == Kind::Index && !varying.count(subscript.value))
      continue;
    axes.push_back(axis);
    cells.push_back(subscript);
    shape.push_back(tensor::getMixedSize(b, b.getLoc(), op.getOutput(), axis));
  }
  statement.output = {
      derived.add("counts", bind(tensor::EmptyOp::create(b, shape, type))),
      cells};
  statement.combiner = Statement::Add;
  statement.term = Term::sum(statement.term.indices, ones);
  return importStep(b, derived, /*isFresh=*/true);
}

Value EinsumGradient::share(Value gradient) {
  bool extreme = isExtreme(op.getCombiner());
  if (!extreme && op.getCombiner() != Combiner::Mean)
    return gradient;
  Type type = getElementTypeOrSelf(gradient).isF64() ? Type(b.getF64Type())
                                                     : b.getF32Type();
  SmallVector<int64_t> axes;
  Value counts = extreme ? countWinners(type) : countTerms(type, axes);

  LiftedEinsum divided = overCells("share", createLike(b, gradient));
  std::vector<Term> &factors = divided.statement.term.operands;
  factors = {addAtOutput(divided, "gradient", gradient),
             addAtOutput(divided, "counts", counts)};
  if (!extreme) {
    factors[1].access.subscripts.clear();
    for (int64_t axis : axes)
      factors[1].access.subscripts.push_back({Kind::Index, axis});
  }
  // The starting value of an extreme counts as a term.
  if (extreme && keepsStart(op))
    factors.insert(factors.end(),
                   {addAtOutput(divided, "start", op.getOutput()),
                    addAtOutput(divided, "result", result)});
  return importRegion(
      divided, /*isFresh=*/true, [&](OpBuilder &builder, ValueRange elements) {
        ImplicitLocOpBuilder at(b.getLoc(), builder);
        Value count = elements[1], one = createNumber(at, at.getLoc(), type, 1);
        if (elements.size() > 2)
          count = arith::AddFOp::create(
              at, count, select(at, isSame(at, elements[2], elements[3]), one));
        return arith::DivFOp::create(
            at, convertNumber(at, at.getLoc(), elements[0], type),
            arith::MaximumFOp::create(at, count, one));
      });
}

Value EinsumGradient::ofStart(Value gradient, Value share, Value destination) {
  if (isExtreme(op.getCombiner())) {
    LiftedEinsum kept =
        overCells(einsum.statement.tensors[0] + "'", destination);
    kept.statement.term.operands = {addAtOutput(kept, "share", share),
                                    addAtOutput(kept, "start", op.getOutput()),
                                    addAtOutput(kept, "result", result)};
    return importRegion(
        kept, /*isFresh=*/true, [&](OpBuilder &builder, ValueRange elements) {
          Type type = elements[0].getType().isF64() ? Type(b.getF64Type())
                                                    : b.getF32Type();
          return select(builder, isSame(builder, elements[1], elements[2]),
                        convertNumber(builder, b.getLoc(), elements[0], type));
        });
  }
  // The cells that the left side addresses were overwritten.
  LiftedEinsum clear = einsum;
  clear.tensors[0] = bind(addTensor(b, gradient, {destination, true}));
  clear.statement.term = Term::multiply(0);
  clear.statement.combiner = Statement::Assign;
  return importStep(b, clear, /*isFresh=*/false);
}

//===----------------------------------------------------------------------===//
// Factors
//===----------------------------------------------------------------------===//

/// The first leaf that is the factor, outside any comparison.
static const Term *findLeaf(const Term &term, size_t factor) {
  if (term.kind == Term::Factor)
    return term.factor == factor ? &term : nullptr;
  if (term.kind != Term::Equal)
    for (const Term &operand : term.operands)
      if (const Term *leaf = findLeaf(operand, factor))
        return leaf;
  return nullptr;
}

/// Drops the summands that lack the factor, as far down as the term is linear
/// in what has it, and adds the indices of the sums on the way to `summed`.
static Term isolate(Term term, size_t factor, Indices &summed) {
  auto has = [&](const Term &operand) { return findLeaf(operand, factor); };
  if (term.kind == Term::Factor ||
      (term.kind == Term::Product && llvm::count_if(term.operands, has) > 1))
    return term;
  summed.merge(term.indices);
  std::vector<Term> kept;
  for (Term &operand : term.operands) {
    if (!has(operand)) {
      if (term.kind == Term::Product)
        kept.push_back(std::move(operand));
      continue;
    }
    Term inner = isolate(std::move(operand), factor, summed);
    if (term.kind != Term::Product || inner.kind != Term::Product) {
      kept.push_back(std::move(inner));
      continue;
    }
    term.scale = term.scale * inner.scale;
    llvm::append_range(kept, inner.operands);
  }
  return term.kind == Term::Product ? Term::multiply(term.scale, kept)
                                    : Term::add(kept);
}

/// Appends to `product` the derivative of a term that has the factor. What does
/// not depend on the factor stays outside any sum that the product rule makes.
static void multiplyByDerivative(Term &product, const Term &term,
                                 size_t factor) {
  if (term.kind == Term::Factor)
    return;
  if (term.kind == Term::Sum)
    ::insum::fail("expected no sum round a factor that its product has twice");
  std::vector<const Term *> users;
  product.scale = product.scale * term.scale;
  for (const Term &operand : term.operands) {
    if (findLeaf(operand, factor))
      users.push_back(&operand);
    else if (term.kind == Term::Product)
      product.operands.push_back(operand);
  }
  if (users.size() == 1)
    return multiplyByDerivative(product, *users[0], factor);
  std::vector<Term> summands;
  for (const Term *user : users) {
    Term summand;
    for (const Term *other : users)
      if (other != user && term.kind == Term::Product)
        summand.operands.push_back(*other);
    multiplyByDerivative(summand, *user, factor);
    summands.push_back(Term::multiply(summand.scale, summand.operands));
  }
  product.operands.push_back(Term::add(summands));
}

Value EinsumGradient::ofFactor(unsigned factor, Value share,
                               Destination destination) {
  LiftedEinsum derived = einsum;
  Statement &statement = derived.statement;
  bool extreme = statement.isExtreme();
  auto isolateFactor = [&] {
    Indices summed;
    Term body = isolate(statement.term, factor, summed);
    return Term::sum(summed, body);
  };
  // An extreme's term is tested as it was written.
  if (!extreme)
    statement.term = isolateFactor();
  if (extreme || !isa<TensorType>(op.getFactors()[factor].getType()))
    listEntries(b, derived);
  Term isolated = isolateFactor();

  Term body;
  if (hasScalarOps(op))
    body.operands = listFactors(isolated);
  else
    multiplyByDerivative(body, isolated.getBody(), factor);
  body.operands.push_back(
      addAtOutput(derived, einsum.statement.tensors[0] + "'", share));
  // The derivative of exp, a quotient or a relu follows from the result, which
  // spares it the temporaries that the op has read.
  bool readsResult =
      hasScalarOps(op) && op.getCombiner() == Combiner::Assign &&
      isolated.indices.empty() && !keepsStart(op) &&
      !llvm::all_of(op.getFactors(), llvm::IsaPred<BlockArgument>) &&
      llvm::all_of(op.getFactors().getTypes(), llvm::IsaPred<TensorType>);
  if (extreme || readsResult)
    body.operands.push_back(addWinnerTest(derived));

  Indices summed = isolated.indices;
  summed.merge(statement.getIndices(statement.output));
  statement.output = findLeaf(isolated, factor)->access;
  statement.output.tensor =
      derived.add(statement.tensors[statement.output.tensor] + "'",
                  bind(destination.value));
  for (int64_t index : statement.getIndices(statement.output))
    summed.erase(index);
  statement.combiner = Statement::Add;
  statement.term = Term::sum(summed, Term::multiply(body.scale, body.operands));
  if (!hasScalarOps(op))
    return importStep(b, derived, destination.isFresh, op);

  size_t count = op.getFactors().size();
  auto createGradient = [&](OpBuilder &builder, ValueRange elements) {
    Value element = elements[factor];
    Value term = createTerm(builder, op, elements.take_front(count));
    Type sum = element.getType().isF64() ? element.getType() : term.getType();
    Value gradient = multiplyByDerivative(
        builder, convertNumber(builder, b.getLoc(), elements[count], sum), term,
        element);
    if (readsResult && !isa<BlockArgument>(term)) {
      OpBuilder::InsertionGuard guard(builder);
      builder.setInsertionPointToStart(builder.getBlock());
      term.replaceAllUsesWith(
          convertNumber(builder, b.getLoc(), elements.back(), term.getType()));
    }
    if (op->hasAttr(kPartlyUsedAttrName)) {
      ImplicitLocOpBuilder at(b.getLoc(), builder);
      Value zero = createNumber(at, at.getLoc(), elements[count].getType(), 0);
      Value isUsed = arith::CmpFOp::create(at, arith::CmpFPredicate::UNE,
                                           elements[count], zero);
      Value isNumber = arith::CmpFOp::create(at, arith::CmpFPredicate::ORD,
                                             gradient, gradient);
      gradient =
          select(at, arith::OrIOp::create(at, isUsed, isNumber), gradient);
    }
    return extreme ? select(builder, isSame(builder, elements.back(), term),
                            gradient)
                   : gradient;
  };
  return importRegion(derived, destination.isFresh, createGradient);
}

} // namespace mlir::insum
