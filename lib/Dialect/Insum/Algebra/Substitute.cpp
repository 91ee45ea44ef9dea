//===- Substitute.cpp - A temporary, inside its one reader ----------------===//
//
//     P[i,j] = softmax[j](S[i,j]);  O[i,d] = P[i,j] * V[j,d]
//
// is  O[i,d] = softmax[j](S[i,j]) * V[j,d], which can divide last. And a dense
// temporary that is read at the entries of a sparse tensor is then computed
// only at those, as is its gradient.
//
//===----------------------------------------------------------------------===//

#include "Decompose.h"
#include "Steps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::insum {

using ::insum::Statement;
using Term = Statement::Term;
using Kind = Statement::Subscript;

static bool isPlain(const Statement::Access &access) {
  return algebra::hasPlainModes(access, access.subscripts.size());
}

/// Whether its result has a value just where its softmax does.
static bool isWholeSoftmax(EinsumOp op) {
  if (!op.hasExpression() || !canLift(op) || op.getCombiner() > Combiner::Add ||
      !op.getTermBlock()->back().getOperand(0).getDefiningOp<SoftmaxOp>())
    return false;
  bool isSparse = !isa<TensorType>(op.getType());
  return (isSparse || op.getOverwrite()) &&
         llvm::none_of(Accesses(op).all, [&](const Access &access) {
           return access.facts.getPadded() ||
                  (!isSparse && !isa<TensorType>(access.value.getType()));
         });
}

/// Whether it has a float in every cell, from operands that have no gaps.
static bool isDenseMatrix(EinsumOp op) {
  auto type = dyn_cast<TensorType>(op.getType());
  return type && type.getRank() > 1 && isa<FloatType>(type.getElementType()) &&
         canLift(op) && !op.getScheduleAttr() &&
         op.getCombiner() == Combiner::Assign &&
         op.getOutput().getDefiningOp<tensor::EmptyOp>() &&
         llvm::all_of(Accesses(op).all, [](const Access &access) {
           return !access.facts.getPadded() &&
                  isa<TensorType>(access.value.getType());
         });
}

/// Whether some sparse factor has two of the indices of `use` among its modes.
static bool isSampled(const Statement::Access &use,
                      const LiftedEinsum &reader) {
  return llvm::any_of(
      reader.statement.factors, [&](const Statement::Access &factor) {
        auto format =
            SparseFormat::of(reader.tensors[factor.tensor].value.getType());
        return format &&
               llvm::count_if(ArrayRef(factor.subscripts)
                                  .take_front(format->getNumModes()),
                              [&](Kind mode) {
                                return llvm::is_contained(use.subscripts, mode);
                              }) > 1;
      });
}

/// The term of `source`, at the cell that `use` addresses, for `target`.
static Term transplant(const LiftedEinsum &source, const Statement::Access &use,
                       LiftedEinsum &target) {
  const Statement &from = source.statement;
  Statement &to = target.statement;
  std::map<int64_t, int64_t> indices;
  for (auto [own, given] : llvm::zip(from.output.subscripts, use.subscripts))
    indices[own.value] = given.value;
  for (auto [index, name] : llvm::enumerate(from.indices))
    if (indices.try_emplace(index, to.indices.size()).second)
      to.indices.push_back(name);
  std::vector<int> tensors = {0};
  for (size_t tensor = 1; tensor < from.tensors.size(); ++tensor) {
    const Binding &own = source.tensors[tensor];
    auto same = std::find_if(
        target.tensors.begin() + 1, target.tensors.end(), [&](Binding &other) {
          return other.value == own.value && other.facts == own.facts;
        });
    tensors.push_back(same == target.tensors.end()
                          ? target.add(from.tensors[tensor], own)
                          : same - target.tensors.begin());
  }
  size_t firstLookup = to.lookups.size();
  auto move = [&](Statement::Access &access) {
    access.tensor = tensors[access.tensor];
    for (auto &[kind, value] : access.subscripts)
      value = kind == Kind::Index      ? indices[value]
              : kind == Kind::Indirect ? value + firstLookup
                                       : value;
  };
  for (const Statement::Access &lookup : from.lookups)
    move(to.lookups.emplace_back(lookup));
  std::function<void(Term &)> visit = [&](Term &node) {
    move(node.access);
    for (int64_t index : std::exchange(node.indices, {}))
      node.indices.insert(indices[index]);
    llvm::for_each(node.operands, visit);
  };
  Term term = from.term;
  visit(term);
  return term;
}

static LogicalResult substitute(EinsumOp op, DenseSet<Operation *> &tried) {
  auto user = op->hasOneUse() ? dyn_cast<EinsumOp>(*op->user_begin()) : nullptr;
  if (!user || !canLift(user) || user.getScheduleAttr() ||
      !llvm::is_contained(user.getFactors(), op.getResult()))
    return success();
  FailureOr<LiftedEinsum> source = liftEinsum(op), target = liftEinsum(user);
  if (failed(source) || failed(target))
    return failure();
  const Statement &from = source->statement;
  Statement::Access use = *llvm::find_if(
      target->statement.factors, [&](const Statement::Access &factor) {
        return target->tensors[factor.tensor].value == op.getResult();
      });
  bool gains = isWholeSoftmax(op) ? from.term.kind == Term::Softmax
                                  : isSampled(use, *target);
  if (!gains || !from.affines.empty() || !from.measures.empty() ||
      !target->statement.measures.empty() || !isPlain(from.output) ||
      !isPlain(use) ||
      from.getIndices(from.term) != from.getIndices(from.output))
    return success();
  Term term = transplant(*source, use, *target);
  std::function<void(Term &)> visit = [&](Term &node) {
    if (node.kind == Term::Factor && node.access == use)
      node = term;
    else
      llvm::for_each(node.operands, visit);
  };
  visit(target->statement.term);
  ImplicitLocOpBuilder b(user.getLoc(), user);
  user->replaceAllUsesWith(
      importRewritten(b, *target, user.getOverwrite(), user));
  // A new op may come to have the address of an erased one.
  tried.erase(user);
  tried.erase(op);
  user.erase();
  Operation *temporary = op.getOutput().getDefiningOp();
  op.erase();
  if (temporary && temporary->use_empty())
    temporary->erase();
  return success();
}

LogicalResult substituteTemporaries(func::FuncOp function) {
  // Replacing a user makes a new op, which may be such a temporary in turn.
  DenseSet<Operation *> tried;
  while (true) {
    EinsumOp next;
    function.walk([&](EinsumOp op) {
      if (!next && (isWholeSoftmax(op) || isDenseMatrix(op)) &&
          tried.insert(op).second)
        next = op;
    });
    if (!next)
      return success();
    resolveLengths(function);
    if (failed(substitute(next, tried)))
      return failure();
  }
}

} // namespace mlir::insum
