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
};
} // namespace

static int64_t renumber(SetVector<int64_t> &seen, int64_t number) {
  if (number < 0)
    return number;
  seen.insert(number);
  return llvm::find(seen, number) - seen.begin();
}

InnerSum::InnerSum(const Accesses &accesses, ArrayRef<size_t> factors) {
  SetVector<int64_t> operands, indices;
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
  return op->getNumRegions() == 0 && mayReorder(op);
}

static bool makesTemporary(EinsumOp op, DType dtype) {
  return op.getCombiner() == Combiner::Assign &&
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

double findShare(Decomposition &work, const Product &product,
                 const Group &group) {
  EinsumOp op = work.op;
  auto isOperand = [&](const Access &factor, Value operand) {
    return !work.isSparse(factor) && !work.brackets.count(factor.tensor) &&
           work.getBuffer(factor)->value == operand;
  };
  // Temporaries that are merged after differentiation would not spare theirs.
  if (work.isForGradient || group.isTable || !isPlainProduct(op) ||
      !llvm::equal(product.factors, op.getFactors(), isOperand))
    return 1;
  InnerSum sum(Accesses(op), group.positions);
  // An op with one sum cannot know which of several another will share.
  auto mayGoElsewhere = [&](EinsumOp other) {
    return listInnerSums(op).size() == 1 &&
           llvm::any_of(listInnerSums(other), [&](const InnerSum &rival) {
             return !(rival == sum) && !listSharers(other, rival).empty();
           });
  };
  double payers = 1;
  for (EinsumOp other : listSharers(op, sum)) {
    bool isWhole = other.getFactors().size() == group.positions.size();
    // The earlier ones have been split already.
    if (op->isBeforeInBlock(other))
      payers += !isWhole && !mayGoElsewhere(other);
    else if (isWhole && makesTemporary(other, group.dtype))
      return 0;
  }
  return 1 / payers;
}

} // namespace mlir::insum::algebra
