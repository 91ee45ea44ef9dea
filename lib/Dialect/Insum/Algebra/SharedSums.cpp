//===- SharedSums.cpp - Sums that several einsums have in common ----------===//
//
// Two gradients of `Y[i,f] = s[i] * X[i,d] * W[d,f]` are
//
//     s'[i]   = X[i,d] * W[d,f] * Y'[i,f]
//     X'[i,d] = s[i]   * W[d,f] * Y'[i,f]
//
// If both sum f first, they make equal temporaries, which insum-fuse merges.
//
//===----------------------------------------------------------------------===//

#include "Groups.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::insum::algebra {

namespace {
/// Some factors of an op, in a form that does not depend on its other operands.
struct InnerSum {
  InnerSum(const Accesses &accesses, ArrayRef<size_t> factors);
  bool operator==(const InnerSum &other) const {
    return values == other.values && subscripts == other.subscripts &&
           kept == other.kept;
  }

  /// The factors, and then their index tensors.
  SmallVector<Value> values;
  /// Indices and tensors are numbered as they first appear.
  SmallVector<insum::Subscript> subscripts;
  /// Whether the rest of the op has each index.
  SmallVector<bool> kept;
  /// The op's own number for each index, which is not compared.
  SetVector<int64_t> indices;
};
} // namespace

static int64_t renumber(SetVector<int64_t> &seen, int64_t number) {
  if (number < 0)
    return number;
  seen.insert(number);
  return llvm::find(seen, number) - seen.begin();
}

InnerSum::InnerSum(const Accesses &accesses, ArrayRef<size_t> factors) {
  SetVector<int64_t> operands;
  IndexSet outer = ~accesses.getReduced();
  for (auto [position, factor] : llvm::enumerate(accesses.getFactors()))
    if (llvm::is_contained(factors, position))
      operands.insert(int64_t(accesses.numTensors + position));
    else
      outer |= accesses.getIndices(factor);
  for (size_t next = 0; next < operands.size(); ++next) {
    values.push_back(accesses.all[operands[next]].value);
    for (insum::Subscript each : accesses.all[operands[next]].subscripts) {
      each.index = renumber(indices, each.index);
      each.tensor = renumber(operands, each.tensor);
      subscripts.push_back(each);
    }
  }
  for (int64_t index : indices)
    kept.push_back(outer[index]);
}

static bool isPlainProduct(EinsumOp op) {
  return op->getNumRegions() == 0 && mayReorder(op) &&
         llvm::all_of(op.getFactors().getTypes(), llvm::IsaPred<TensorType>);
}

/// Whether an op with just the factors of `sum` stores that as it is.
static bool makesTemporary(EinsumOp op, const InnerSum &sum, DType dtype) {
  Accesses accesses(op);
  ArrayRef<insum::Subscript> cell = accesses.getOutput().subscripts;
  return op.getCombiner() == Combiner::Assign &&
         op.getScale().isExactlyValue(1) &&
         accesses.getIndices(cell).count() == cell.size() &&
         llvm::all_of(cell, [](auto &each) { return each.isPlainIndex(); }) &&
         accesses.getNumIndices() == sum.indices.size() &&
         getElementTypeOrSelf(op.getType()) ==
             getElementType(op.getContext(), dtype) &&
         op.getOutput().getDefiningOp<tensor::EmptyOp>() &&
         llvm::all_of(op->getUsers(), llvm::IsaPred<EinsumOp, tensor::DimOp>);
}

/// One for each index that the op sums.
static SmallVector<InnerSum, 2> listInnerSums(EinsumOp op) {
  Accesses accesses(op);
  IndexSet summed = accesses.getReduced();
  SmallVector<InnerSum, 2> sums;
  for (unsigned index : summed.set_bits()) {
    SmallVector<size_t> factors;
    for (auto [position, factor] : llvm::enumerate(accesses.getFactors()))
      if (accesses.getIndices(factor)[index])
        factors.push_back(position);
    if (InnerSum sum(accesses, factors);
        !factors.empty() && !llvm::is_contained(sums, sum))
      sums.push_back(sum);
  }
  return sums;
}

/// The other ops that have one of this op's sums.
static SetVector<EinsumOp> listSharers(EinsumOp op, const InnerSum &sum) {
  SetVector<EinsumOp> sharers;
  for (Operation *user : sum.values[0].getUsers())
    if (auto other = dyn_cast<EinsumOp>(user);
        other && other != op && other->getBlock() == op->getBlock() &&
        isPlainProduct(other) && llvm::is_contained(listInnerSums(other), sum))
      sharers.insert(other);
  return sharers;
}

/// Whether a later op can be expected to take `sum` first. It may prefer one
/// with fewer terms, or one that it shares with a third op. The second reason
/// is ignored if the op that asks `hasChoice`, that is, several sums as well.
static bool willShare(EinsumOp op, const InnerSum &sum, bool hasChoice) {
  size_t indices = Accesses(op).getNumIndices();
  return llvm::all_of(listInnerSums(op), [&](const InnerSum &rival) {
    return rival == sum || (rival.indices.size() == indices &&
                            (hasChoice || listSharers(op, rival).empty()));
  });
}

/// The axes of the temporary that `other` makes, in the indices of `sum`.
static Subscripts copyAxes(EinsumOp other, const InnerSum &sum) {
  Accesses accesses(other);
  InnerSum theirs(accesses,
                  llvm::to_vector(llvm::seq(other.getFactors().size())));
  Subscripts axes;
  for (const insum::Subscript &each : accesses.getOutput().subscripts)
    axes.push_back(
        {Subscript::Index, sum.indices[renumber(theirs.indices, each.index)]});
  return axes;
}

Share shareSum(Decomposition &work, const Product &product, Group &group) {
  EinsumOp op = work.op;
  auto isOperand = [&](const Access &factor, Value operand) {
    return !work.isSparse(factor) && !work.brackets.count(factor.tensor) &&
           work.getBuffer(factor)->value == operand;
  };
  // Temporaries that are merged after differentiation would not spare theirs.
  if (work.isForGradient || group.isTable || !isPlainProduct(op) ||
      !llvm::equal(product.factors, op.getFactors(), isOperand))
    return {};
  InnerSum sum(Accesses(op), group.positions);
  bool hasChoice = listInnerSums(op).size() > 1;
  double payers = 1;
  for (EinsumOp other : listSharers(op, sum)) {
    bool isWhole = other.getFactors().size() == group.positions.size();
    // The earlier ones have been split already.
    if (op->isBeforeInBlock(other)) {
      payers += !isWhole && willShare(other, sum, hasChoice);
    } else if (isWhole && makesTemporary(other, sum, group.dtype)) {
      // If its axes are not in the order that this op wants, it may be copied.
      Subscripts own = std::exchange(group.dense, copyAxes(other, sum));
      group.read = group.dense;
      return {0, own == group.dense ? 1.0 : 3.0};
    }
  }
  // A shared temporary is never fused away, so it costs more. An op with one
  // sum is spared that, as its partner would have stored some temporary anyway.
  return {1 / payers, payers > 1 && hasChoice ? 2.0 : 1.0};
}

} // namespace mlir::insum::algebra
