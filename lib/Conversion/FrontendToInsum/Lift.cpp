//===- Lift.cpp - An einsum as a syntax tree ------------------------------===//

#include "Einsums.h"

namespace mlir::insum {

using ::insum::Indices;
using ::insum::Number;
using ::insum::Statement;
using Term = Statement::Term;

/// A region may use a value many times, and a tree has a copy for each use.
static constexpr size_t kMostNodes = 1 << 16;

namespace {
class Lifter {
public:
  explicit Lifter(EinsumOp op) : op(op), accesses(op) {}
  FailureOr<LiftedEinsum> lift(bool asProduct);

private:
  Statement::Access liftAccess(const Access &access, bool isOutput);
  FailureOr<Term> liftNode(Operation *node);
  FailureOr<Term> liftValue(Value value, const Indices &around);
  Term liftProduct();
  Term liftFactor(size_t number);

  EinsumOp op;
  Accesses accesses;
  LiftedEinsum result;
  Statement &statement = result.statement;
  /// The indices that some sum binds, and the factors that the term has.
  Indices bound, used;
  size_t nodes = 0;
};
} // namespace

Statement::Access Lifter::liftAccess(const Access &access, bool isOutput) {
  using Kind = Statement::Subscript;
  Binding binding{access.value, access.facts.withLonger({})};
  size_t tensor = isOutput ? 0 : 1;
  while (tensor < result.tensors.size() &&
         (result.tensors[tensor].value != binding.value ||
          result.tensors[tensor].facts != binding.facts))
    ++tensor;
  if (tensor == result.tensors.size())
    result.add(access.name.str(), binding);
  Statement::Access lifted{int(tensor)};
  for (const Subscript &subscript : access.subscripts) {
    if (!subscript.arithmetic) {
      lifted.subscripts.push_back(
          subscript.tensor >= 0  ? Kind{Kind::Indirect, subscript.tensor}
          : subscript.index >= 0 ? Kind{Kind::Index, subscript.index}
                                 : Kind{Kind::Constant, subscript.constant});
      continue;
    }
    ::insum::Affine affine = *toAffine(subscript.arithmetic);
    if (!llvm::is_contained(statement.affines, affine))
      statement.affines.push_back(affine);
    lifted.subscripts.push_back(
        {Kind::Affine,
         llvm::find(statement.affines, affine) - statement.affines.begin()});
  }
  return lifted;
}

Term Lifter::liftFactor(size_t number) {
  used.insert(number);
  Term term = Term::of(statement.factors[number]);
  term.factor = number;
  return term;
}

static std::optional<::insum::Builtin> findBuiltin(Value value) {
  auto call = value.getDefiningOp<ApplyOp>();
  return call ? ::insum::findBuiltin(call.getFunction()) : std::nullopt;
}

static bool isComparison(Value value) {
  std::optional<::insum::Builtin> builtin = findBuiltin(value);
  return builtin && getInfo(*builtin).kind == ::insum::BuiltinInfo::Comparison;
}

/// The term of an op, without its operands or the indices that it binds.
FailureOr<Term> Lifter::liftNode(Operation *node) {
  using Info = ::insum::BuiltinInfo;
  using Kind = Statement::Subscript;
  Term term{isa<AddOp>(node)     ? Term::Add
            : isa<SumOp>(node)   ? Term::Sum
            : isa<EqualOp>(node) ? Term::Equal
                                 : Term::Product};
  if (auto product = dyn_cast<ProductOp>(node)) {
    if (auto whole = dyn_cast_if_present<IntegerAttr>(product.getScaleAttr()))
      term.scale = whole.getInt();
    if (auto real = dyn_cast_if_present<FloatAttr>(product.getScaleAttr()))
      term.scale = real.getValueAsDouble();
  }
  if (auto call = dyn_cast<ApplyOp>(node)) {
    std::optional<::insum::Builtin> builtin = findBuiltin(call);
    if (!builtin || getInfo(*builtin).kind == Info::Reduction)
      return call.emitError("expected a function of the language, found '")
             << call.getFunction() << "'";
    int arity = getInfo(*builtin).arity, found = node->getNumOperands();
    if (arity < 0 ? found == 0 : found != arity)
      return call.emitError("expected ")
             << std::abs(arity) << " operands, found " << found;
    term = Term::call(*builtin);
  }
  if (auto reduction = dyn_cast<ReductionOp>(node)) {
    auto builtin = ::insum::findBuiltin(reduction.getFunction());
    if (!builtin || getInfo(*builtin).kind != Info::Reduction)
      return node->emitError("expected max, min, mean or logsumexp");
    term.kind = Term::Reduce;
    term.builtin = *builtin;
  }
  std::vector<Kind> &subscripts = term.access.subscripts;
  if (auto position = dyn_cast<IndexValueOp>(node)) {
    term.kind = Term::Position;
    subscripts = {{Kind::Index, int64_t(position.getIndex())}};
  }
  if (auto softmax = dyn_cast<SoftmaxOp>(node)) {
    term.kind = Term::Softmax;
    for (int64_t index : softmax.getIndices())
      subscripts.push_back({Kind::Index, index});
    if (softmax.getBy())
      subscripts.push_back({Kind::Indirect, int64_t(*softmax.getBy())});
  }
  for (auto [kind, value] : subscripts)
    if (size_t(value) >= (kind == Kind::Index ? statement.indices.size()
                                              : statement.lookups.size()))
      return node->emitError("expected an index or an index tensor of the "
                             "einsum, found ")
             << value;
  for (OpOperand &use : node->getOpOperands())
    if (isComparison(use.get()) !=
        (term.is(::insum::Builtin::Where) && use.getOperandNumber() == 0))
      return node->emitError(
          "expected a comparison just as the first operand of where");
  return term;
}

/// `around` are the indices of the reductions that hold the value.
FailureOr<Term> Lifter::liftValue(Value value, const Indices &around) {
  if (auto element = dyn_cast<BlockArgument>(value))
    return liftFactor(element.getArgNumber());
  if (++nodes > kMostNodes)
    return op.emitError("expected an expression of at most ")
           << kMostNodes << " nodes";
  Operation *node = value.getDefiningOp();
  FailureOr<Term> term = liftNode(node);
  if (failed(term))
    return failure();
  Indices inside = around;
  ArrayRef<int64_t> own;
  if (auto sum = dyn_cast<SumOp>(node))
    own = sum.getIndices();
  if (auto reduction = dyn_cast<ReductionOp>(node))
    own = reduction.getIndices();
  for (int64_t index : own) {
    if (size_t(index) >= statement.indices.size() ||
        !inside.insert(index).second)
      return node->emitError("expected an index of the einsum that no sum "
                             "around this one binds, found ")
             << index;
    term->indices.insert(index);
    bound.insert(index);
  }
  for (Value operand : node->getOperands()) {
    FailureOr<Term> lifted = liftValue(operand, inside);
    if (failed(lifted))
      return failure();
    term->operands.push_back(std::move(*lifted));
  }
  if (term->kind == Term::Sum)
    return Term::sum(term->indices, term->operands[0]);
  if (term->kind == Term::Reduce || term->kind == Term::Softmax) {
    Indices free = statement.getIndices(term->operands[0]);
    if (auto softmax = dyn_cast<SoftmaxOp>(node))
      own = softmax.getIndices();
    if (own.empty() ||
        !llvm::all_of(own, [&](int64_t index) { return free.count(index); }))
      return node->emitError("expected indices that its operand has");
  }
  bool doesNothing = term->kind <= Term::Add && term->operands.size() == 1 &&
                     term->scale.is(1);
  return doesNothing ? Term(term->operands[0]) : *term;
}

/// A sign is an integer, so that it folds.
Term Lifter::liftProduct() {
  double scale = op.getScale().convertToDouble();
  bool isWhole = std::abs(scale) == 1 ||
                 accesses.getOutput().type.getElementType().isInteger();
  std::vector<Term> factors;
  for (size_t number = 0; number < statement.factors.size(); ++number)
    factors.push_back(liftFactor(number));
  return Term::multiply(isWhole ? Number(int64_t(scale)) : Number(scale),
                        std::move(factors));
}

static bool hasPlainAccesses(EinsumOp op, bool mayReadZero) {
  bool isSpecial = llvm::any_of(Accesses(op).all, [&](const Access &access) {
    return access.facts.getBitmap() ||
           (!mayReadZero && access.facts.getReadsZero()) ||
           llvm::any_of(access.subscripts,
                        [](const Subscript &each) { return each.isBlocked(); });
  });
  return !isSpecial && op.getConditions() == 0 && !op.getFinishBlock() &&
         !op.isWide();
}

bool canLift(EinsumOp op) {
  return hasPlainAccesses(op, /*mayReadZero=*/false) &&
         (!op.getTermBlock() || op.hasExpression());
}

FailureOr<LiftedEinsum> Lifter::lift(bool asProduct) {
  if (asProduct ? !hasPlainAccesses(op, /*mayReadZero=*/true) : !canLift(op))
    return op.emitError(
        "expected an einsum that is rewritten to have an expression or "
        "a plain product, with no conditions, finish, blocks, bitmaps or "
        "reads_zero");
  for (StringAttr name : accesses.indexNames)
    statement.indices.push_back(name.str());
  statement.output = liftAccess(accesses.getOutput(), /*isOutput=*/true);
  for (const Access &access : accesses.getTensors())
    statement.lookups.push_back(liftAccess(access, /*isOutput=*/false));
  for (const Access &access : accesses.getFactors())
    statement.factors.push_back(liftAccess(access, /*isOutput=*/false));
  statement.combiner = Statement::Combiner(
      llvm::find(kCombiners, op.getCombiner()) - kCombiners);

  Block *block = asProduct ? nullptr : op.getTermBlock();
  FailureOr<Term> body =
      block ? liftValue(block->back().getOperand(0), {}) : liftProduct();
  if (failed(body))
    return failure();
  if (block && isComparison(block->back().getOperand(0)))
    return op.emitError(
        "expected a comparison just as the first operand of where");
  if (statement.combiner > Statement::Add)
    body = asOneTerm(*body);
  Indices kept = statement.getIndices(statement.output), summed;
  Indices free = statement.getIndices(*body);
  for (int64_t index : llvm::seq<int64_t>(statement.indices.size())) {
    if (bound.count(index) && (kept.count(index) || free.count(index)))
      return op.emitError("expected index ")
             << index << " to be used only inside the sums over it";
    if (!bound.count(index) && !kept.count(index))
      summed.insert(index);
  }
  statement.term = Term::sum(summed, std::move(*body));
  for (auto [number, factor] : llvm::enumerate(statement.factors))
    for (auto [axis, subscript] : llvm::enumerate(factor.subscripts))
      if (!used.count(number) && subscript.kind == Statement::Subscript::Index)
        statement.measures.push_back({factor.tensor,
                                      int(factor.subscripts.size()), int(axis),
                                      subscript.value});
  return std::move(result);
}

FailureOr<LiftedEinsum> liftEinsum(EinsumOp op, bool asProduct) {
  return Lifter(op).lift(asProduct);
}

} // namespace mlir::insum
