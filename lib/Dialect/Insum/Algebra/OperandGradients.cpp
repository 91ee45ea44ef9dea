//===- OperandGradients.cpp - Gradients of views and of joins -------------===//

#include "Gradient.h"
#include "insum/Support/Error.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::insum {

using ::insum::Statement;
using Term = Statement::Term;
using Kind = Statement::Subscript;

static std::vector<Kind> addIndices(Statement &statement, int64_t count) {
  std::vector<Kind> indices;
  while (count-- > 0)
    indices.push_back(
        {Kind::Index,
         ::insum::addName(statement.indices,
                          "d" + std::to_string(statement.indices.size()))});
  return indices;
}

/// Sums `term` into an output with these subscripts.
static Value addSum(ImplicitLocOpBuilder &b, LiftedEinsum einsum,
                    std::vector<Kind> cells, const Term &term, bool isFresh,
                    bool deterministic = false) {
  Statement &statement = einsum.statement;
  statement.output = {0, std::move(cells)};
  statement.combiner = Statement::Add;
  ::insum::Indices summed = statement.getIndices(term);
  for (int64_t index : statement.getIndices(statement.output))
    summed.erase(index);
  statement.term = Term::sum(summed, term);
  EinsumOp op = importStep(b, einsum, isFresh);
  op.setDeterministic(deterministic);
  return op;
}

/// Each element of the view goes back to where it came from.
static Value ofView(ImplicitLocOpBuilder &b, ViewOp op, Value gradient,
                    Destination destination) {
  LiftedEinsum einsum;
  Statement &statement = einsum.statement;
  einsum.add("source'", bind(destination.value));
  Term term = Term::of({einsum.add("view'", bind(gradient)),
                        addIndices(statement, op.getLengths().size())});
  std::vector<Kind> cells;
  for (auto [axis, expr] : llvm::enumerate(op.getMap().getResults())) {
    ::insum::Affine affine = *toAffine(expr);
    auto index = dyn_cast<AffineDimExpr>(expr);
    if (index && getConstantIntValue(op.getLengths()[index.getPosition()]) ==
                     op.getSource().getType().getDimSize(axis)) {
      cells.push_back({Kind::Index, index.getPosition()});
    } else if (affine.steps.empty()) {
      cells.push_back({Kind::Constant, affine.offset});
    } else {
      cells.push_back({Kind::Affine, int64_t(statement.affines.size())});
      statement.affines.push_back(affine);
    }
  }
  bool deterministic = llvm::any_of(op->getUsers(), [](Operation *user) {
    return isa<EinsumOp>(user) && cast<EinsumOp>(user).getDeterministic();
  });
  return addSum(b, einsum, cells, term, destination.isFresh, deterministic);
}

static Value assemble(ImplicitLocOpBuilder &b, Value pattern, Value values) {
  SmallVector<int64_t> shape(cast<PatternType>(pattern.getType()).getModes(),
                             ShapedType::kDynamic);
  SparseFormat format{
      {}, RankedTensorType::get(shape, getElementTypeOrSelf(values))};
  return AssembleOp::create(b, format.getType(), pattern, values);
}

/// With N[e,i,k] a 1 at the number and the coordinates of each entry of A, the
/// gradient of A in C[i,j] = A[i,k] * B[k,j] is N[e,i,k] * C'[i,j] * B[k,j].
/// That is a join which computes only the entries of A.
static Value ofProduct(ImplicitLocOpBuilder &b, MultiplyOp op, bool isLeft,
                       Value gradient, Destination destination) {
  auto join = op.getPairs().getDefiningOp<PatternJoinOp>();
  if (!join)
    ::insum::fail("expected pairs from an insum.pattern.join");
  LiftedEinsum einsum;
  Statement &statement = einsum.statement;
  einsum.add("values'", bind(destination.value));
  std::vector<Kind> entry = addIndices(statement, 1), right;
  std::vector<Kind> left =
      addIndices(statement, join.getLeft().getType().getModes());
  for (int64_t key : join.getKeys())
    right.push_back(left[key]);
  std::vector<Kind> product(left.begin(), left.begin() + join.getRows());
  for (Kind column : addIndices(
           statement, join.getRight().getType().getModes() - right.size())) {
    right.push_back(column);
    product.push_back(column);
  }

  Value own = isLeft ? join.getLeft() : join.getRight();
  std::vector<Kind> numbered = entry;
  llvm::append_range(numbered, isLeft ? left : right);
  Value pattern = NumberOp::create(
      b, b.getType<PatternType>(numbered.size()), own,
      llvm::to_vector(llvm::seq<int64_t>(numbered.size() - 1)));
  LiftedEinsum fill;
  fill.add("ones",
           bind(tensor::EmptyOp::create(
               b, OpFoldResult(CountOp::create(b, b.getIndexType(), own)),
               b.getI32Type())));
  std::vector<Kind> rows = addIndices(fill.statement, 1);
  Value ones = addSum(b, fill, rows, Term(), /*isFresh=*/true);
  // The runtime takes the values of a sparse tensor in row-major order.
  if (isa<BlockArgument>(gradient))
    gradient = addTensor(b, gradient, {createLike(b, gradient), true});

  auto addFactor = [&](const char *name, Value entries, Value values,
                       const std::vector<Kind> &subscripts) {
    return Term::of({einsum.add(name, {assemble(b, entries, values),
                                       FactsAttr::getEmpty(b.getContext())}),
                     subscripts});
  };
  Term term = Term::multiply(
      1, {addFactor("entries", pattern, ones, numbered),
          addFactor("product'", join.getResult(), gradient, product),
          isLeft ? addFactor("right", join.getRight(), op.getRight(), right)
                 : addFactor("left", join.getLeft(), op.getLeft(), left)});
  return addSum(b, einsum, entry, term, destination.isFresh,
                op.getDeterministic());
}

Value addOperandGradient(ImplicitLocOpBuilder &b, Operation *op,
                         unsigned position, Value gradient,
                         Destination destination) {
  if (auto view = dyn_cast<ViewOp>(op))
    return ofView(b, view, gradient, destination);
  if (auto product = dyn_cast<MultiplyOp>(op))
    return ofProduct(b, product,
                     position == product.getLeftMutable().getOperandNumber(),
                     gradient, destination);
  if (isa<BlockArgument>(gradient))
    gradient = addTensor(b, gradient, {createLike(b, gradient), true});
  Value source = op->getOperand(0), reshaped;
  if (auto flatten = dyn_cast<FlattenOp>(op)) {
    SmallVector<OpFoldResult> shape =
        tensor::getMixedSizes(b, b.getLoc(), source);
    shape.truncate(flatten.getAxes());
    reshaped = UnflattenOp::create(
        b, source.getType(), gradient,
        getValueOrCreateConstantIndexOp(b, b.getLoc(), shape));
  } else {
    reshaped = FlattenOp::create(b, source.getType(), gradient,
                                 cast<UnflattenOp>(op).getLengths().size());
  }
  return addTensor(b, reshaped, destination);
}

} // namespace mlir::insum
