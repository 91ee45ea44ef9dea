//===- Residuals.cpp - What a gradient takes from the forward pass --------===//
//
// A sum is kept, as it took a pass over many terms. Elementwise work is done
// again, and so is what would take more memory than the operands do, the sum of
// a row that a GPU holds anyway, and a score that a chain need never write.
//
//===----------------------------------------------------------------------===//

#include "Residuals.h"
#include "Dialect/Insum/Analysis/Chain.h"
#include "Dialect/Insum/Analysis/Destination.h"
#include "Dialect/Insum/Analysis/Schedules.h"
#include "insum/Dialect/Insum/IR/Accesses.h"
#include "insum/Dialect/Insum/IR/Numbers.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"

namespace mlir::insum {

/// A temporary is kept up to this many times the elements of the largest
/// operand, or a smaller share of them if it is a score.
static constexpr double kLargestGrowth = 4, kLargestScore = 0.125;

/// Whether no sum went into a value, so that it has the same bits each time.
static bool isRepeatable(Value value, DenseSet<Value> &seen) {
  Operation *op = value.getDefiningOp();
  if (!op || !seen.insert(value).second || value.getType().isIndex())
    return true;
  if (isa<MultiplyOp>(op))
    return false;
  auto einsum = dyn_cast<EinsumOp>(op);
  if (einsum && !isExtreme(einsum.getCombiner()) &&
      !Accesses(einsum).getDirect().all())
    return false;
  return llvm::all_of(op->getOperands(), [&](Value operand) {
    return isRepeatable(operand, seen);
  });
}

/// The gradient of an extreme looks for the terms that equal it.
bool canBePassed(Value value) {
  auto op = value.getDefiningOp<EinsumOp>();
  DenseSet<Value> seen;
  return op && (!isExtreme(op.getCombiner()) ||
                op->hasAttr(kDetachedAttrName) || isRepeatable(value, seen));
}

static bool holdsSums(Value value) {
  auto op = value.getDefiningOp<EinsumOp>();
  return op && (!Accesses(op).getDirect().all() || holdsSums(op.getOutput()));
}

/// Whether it sums along the rows of tensors that are like a result, as in a
/// norm or a softmax. Fusion is then likely to hold those rows, and where
/// `canHoldRows` or the cost refuses, the backward pass takes one more pass.
static bool sumsRows(EinsumOp op, ValueRange results) {
  Accesses accesses(op);
  IndexSet reduced = accesses.getReduced();
  if (reduced.count() != 1 || accesses.numTensors > 0)
    return false;
  int64_t index = reduced.find_first(),
          extent = accesses.getStaticExtent(index);
  return extent > 0 && extent <= kMostHeldByBlock &&
         llvm::all_of(accesses.getFactors(),
                      [&](const Access &factor) {
                        IndexSet own = accesses.getIndices(factor);
                        return isa<TensorType>(factor.value.getType()) &&
                               (!own[index] ||
                                (getContiguousIndex(factor) == index &&
                                 (own.all() || own.count() == 1)));
                      }) &&
         llvm::any_of(results, [&](Value result) {
           auto type = dyn_cast<RankedTensorType>(result.getType());
           return type && type.getRank() == accesses.getNumIndices() &&
                  type.getShape().back() == extent;
         });
}

/// Whether it gives f32 from two matrices in 16 bits, over a few features.
static bool isScore(EinsumOp op) {
  Accesses accesses(op);
  IndexSet reduced = accesses.getReduced();
  if (reduced.count() != 1 || getBytes(op.getType()) != 4)
    return false;
  int64_t feature = reduced.find_first();
  SmallVector<IndexSet> sides;
  for (const Access &factor : accesses.getFactors()) {
    if (!accesses.getIndices(factor)[feature])
      continue;
    if (getBytes(factor.type) != 2 || !isa<TensorType>(factor.value.getType()))
      return false;
    sides.push_back(accesses.getIndices(factor));
  }
  return Chain::canHold(accesses.getStaticExtent(feature)) &&
         sides.size() == 2 && !isSubset(sides[0], sides[1]) &&
         !isSubset(sides[1], sides[0]);
}

static bool isWorthKeeping(Value value, ValueRange operands, Oracle *oracle) {
  auto empty = getDestination(value).getDefiningOp<tensor::EmptyOp>();
  auto isUpdated = [](OpOperand &use) {
    auto user = dyn_cast<EinsumOp>(use.getOwner());
    return user && user.isDpsInit(&use);
  };
  if (!empty || !holdsSums(value) || !canBePassed(value) ||
      llvm::any_of(value.getUses(), isUpdated) ||
      llvm::any_of(empty.getDynamicSizes(), [](Value size) {
        return bool(size.getDefiningOp<CountOp>());
      }))
    return false;
  // A GPU's one pass over a sorted list never holds its scores.
  if (oracle && oracle->target.isGpu() &&
      llvm::any_of(value.getUsers(), [](Operation *user) {
        return user->hasAttr(kDetachedAttrName) &&
               Accesses(cast<EinsumOp>(user)).getScattered().any();
      }))
    return false;
  if (!oracle)
    return true;
  SmallVector<OpFoldResult> about = {value};
  for (Value operand : operands)
    if (isa<TensorType>(operand.getType()))
      about.push_back(operand);
  bool mayChain =
      oracle->target.isGpu() && isScore(value.getDefiningOp<EinsumOp>());
  return oracle->ask(about, [mayChain](const ::insum::Data &tensors) {
    double largest = 0;
    for (const ::insum::Datum &operand : ArrayRef(tensors).drop_front())
      largest = std::max<double>(largest, operand.array.getNumElements());
    return tensors[0].array.getNumElements() <=
           (mayChain ? kLargestScore * largest
                     : std::max(65536.0, kLargestGrowth * largest));
  });
}

SmallVector<Value> findResiduals(func::FuncOp function,
                                 const SetVector<Operation *> &forward,
                                 const llvm::MapVector<Value, Value> &saved,
                                 size_t operands, Oracle *oracle) {
  SetVector<Value> needed;
  ValueRange results = function.front().getTerminator()->getOperands();
  needed.insert(results.begin(), results.end());
  auto outputs = llvm::to_vector(llvm::make_first_range(saved));
  DenseSet<Value> kept;
  for (size_t next = 0; next < needed.size(); ++next) {
    Value value = needed[next];
    Operation *op = value.getDefiningOp();
    if (!op || saved.contains(value))
      continue;
    bool isHeld = oracle && oracle->target.isGpu() && isa<EinsumOp>(op) &&
                  sumsRows(cast<EinsumOp>(op), outputs);
    if (forward.contains(op) && !isHeld &&
        isWorthKeeping(value, function.getArguments().take_front(operands),
                       oracle))
      kept.insert(value);
    else
      needed.insert(op->operand_begin(), op->operand_end());
  }
  SmallVector<Value> ordered;
  for (Operation *op : forward)
    if (kept.contains(op->getResult(0)))
      ordered.push_back(op->getResult(0));
  return ordered;
}

SmallVector<EinsumOp> listRepeated(ArrayRef<Value> kept,
                                   const llvm::MapVector<Value, Value> &saved) {
  SetVector<Value> needed;
  for (Value value : kept)
    if (auto top = value.getDefiningOp<EinsumOp>();
        top->hasAttr(kDetachedAttrName))
      needed.insert_range(top.getFactors());
  SmallVector<EinsumOp> repeated;
  for (size_t next = 0; next < needed.size(); ++next) {
    Value value = needed[next];
    Operation *op = value.getDefiningOp();
    if (!op || value.getType().isIndex() || saved.contains(value) ||
        llvm::is_contained(kept, value))
      continue;
    needed.insert_range(op->getOperands());
    if (auto einsum = dyn_cast<EinsumOp>(op))
      repeated.push_back(einsum);
  }
  return repeated;
}

} // namespace mlir::insum
