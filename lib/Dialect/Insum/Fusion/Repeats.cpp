//===- Repeats.cpp - Ops that compute what an earlier one has -------------===//

#include "Repeats.h"
#include "insum/Dialect/Insum/IR/Accesses.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::insum::fusion {

/// Makes one op of those that take the same thing from a pattern or an
/// argument.
static void mergeRequests(Block &block) {
  SmallVector<Operation *> known;
  for (Operation &op : llvm::make_early_inc_range(block)) {
    if (!isa<PatternOp, ValuesOp, CountOp, CoordinatesOp, DimOp>(op))
      continue;
    auto *same = llvm::find_if(known, [&](Operation *other) {
      return OperationEquivalence::isEquivalentTo(
          &op, other, OperationEquivalence::exactValueMatch, nullptr,
          OperationEquivalence::IgnoreLocations);
    });
    if (same == known.end()) {
      known.push_back(&op);
      continue;
    }
    op.replaceAllUsesWith(*same);
    op.erase();
  }
}

/// Makes one op of those that compute the same temporary, as gradients often
/// do.
static void mergeTemporaries(Block &block) {
  SmallVector<EinsumOp> known;
  for (EinsumOp op : llvm::make_early_inc_range(block.getOps<EinsumOp>())) {
    auto isRead = [](OpOperand &use) {
      auto user = dyn_cast<EinsumOp>(use.getOwner());
      return user && !user.isDpsInit(&use);
    };
    if (op->getNumRegions() > 0 || op.getCombiner() != Combiner::Assign ||
        op.getIns().empty() ||
        !op.getOutput().getDefiningOp<tensor::EmptyOp>() ||
        !llvm::all_of(op->getUses(), isRead))
      continue;
    // The factors give every index its extent, and so the result its shape.
    Accesses accesses(op);
    IndexSet measured(accesses.getNumIndices());
    for (const Access &factor : accesses.getFactors())
      measured |= accesses.getIndices(factor);
    if (!measured.all() || accesses.getScattered().any())
      continue;
    auto *same = llvm::find_if(known, [&](EinsumOp other) {
      return other.getType() == op.getType() &&
             other.getMaps() == op.getMaps() &&
             other.getScaleAttr() == op.getScaleAttr() &&
             other.getConditions() + op.getConditions() == 0 &&
             other.getFactsAttr() == op.getFactsAttr() &&
             other.getZeroFill() == op.getZeroFill() &&
             other.getDeterministic() == op.getDeterministic() &&
             other->getDiscardableAttrDictionary() ==
                 op->getDiscardableAttrDictionary() &&
             llvm::equal(other.getIndices(), op.getIndices()) &&
             llvm::equal(other.getIns(), op.getIns());
    });
    if (same == known.end()) {
      known.push_back(op);
      continue;
    }
    op->replaceAllUsesWith(*same);
    op.erase();
  }
}

void mergeRepeats(Block &block) {
  mergeRequests(block);
  mergeTemporaries(block);
}

} // namespace mlir::insum::fusion
