//===- Substitute.cpp - A temporary softmax, inside its reader ------------===//
//
//     P[i,j] = softmax[j](S[i,j]);  O[i,d] = P[i,j] * V[j,d]
//
// is  O[i,d] = softmax[j](S[i,j]) * V[j,d].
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

static LogicalResult substitute(EinsumOp op) {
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
  if (from.term.kind != Term::Softmax || !from.affines.empty() ||
      !from.measures.empty() || !target->statement.measures.empty() ||
      !isPlain(from.output) || !isPlain(use) ||
      from.getIndices(from.term) != from.getIndices(from.output))
    return success();
  Term softmax = transplant(*source, use, *target);
  std::function<void(Term &)> visit = [&](Term &node) {
    if (node.kind == Term::Factor && node.access == use)
      node = softmax;
    else
      llvm::for_each(node.operands, visit);
  };
  visit(target->statement.term);
  ImplicitLocOpBuilder b(user.getLoc(), user);
  user->replaceAllUsesWith(
      importRewritten(b, *target, user.getOverwrite(), user));
  user.erase();
  Operation *temporary = op.getOutput().getDefiningOp();
  op.erase();
  if (temporary && temporary->use_empty())
    temporary->erase();
  return success();
}

LogicalResult substituteSoftmaxes(func::FuncOp function) {
  // Replacing a user makes a new op, which may be such a softmax in turn.
  DenseSet<Operation *> tried;
  while (true) {
    EinsumOp next;
    function.walk([&](EinsumOp op) {
      if (!next && isWholeSoftmax(op) && tried.insert(op).second)
        next = op;
    });
    if (!next)
      return success();
    resolveLengths(function);
    if (failed(substitute(next)))
      return failure();
  }
}

} // namespace mlir::insum
