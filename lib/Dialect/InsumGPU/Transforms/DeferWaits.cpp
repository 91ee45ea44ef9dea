//===- DeferWaits.cpp - Products that run beside the rest of a step -------===//
//
// A product on warpgroups is waited for only when its result is needed:
//
//     start S = Q K, and start D = V O'
//     wait for S, and take its exponentials while D runs
//
// Products end in the order of their starts, so a wait says how many of the
// latest may still run.
//
//===----------------------------------------------------------------------===//

#include "Nests.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::insum {

/// Whether `op` may change shared memory that a running product reads.
static bool mayOverwrite(Operation *op) {
  return op
      ->walk([](Operation *inner) {
        return isa<memref::AllocOp, SharedStoreOp>(inner)
                   ? WalkResult::interrupt()
                   : WalkResult::advance();
      })
      .wasInterrupted();
}

/// Where two sums leave too few registers for two scores, the second score
/// starts only when it is needed.
static void delaySecondScore(Block &step) {
  constexpr int64_t kMostRegisters = 144;
  SmallVector<MatmulOp> products(step.getOps<MatmulOp>());
  int64_t registers = 0;
  for (MatmulOp product : products)
    registers += product.getPrevious() ? 0 : product.countRegisters();
  if (products.size() < 4 || registers <= kMostRegisters)
    return;
  MatmulOp second = products[1];
  auto lasts = [&](Value matrix) {
    auto view = matrix.getDefiningOp<SharedViewOp>();
    return view && view.getBuffer().getParentBlock() != &step;
  };
  if (!isPositiveZero(second.getAccumulator()) || !lasts(second.getLhs()) ||
      !lasts(second.getRhs()))
    return;
  for (Operation *op = second; op; op = op->getNextNode())
    if (llvm::any_of(second->getUsers(),
                     [&](Operation *user) { return op->isAncestor(user); }))
      return second->moveBefore(op);
}

void deferWaits(Emit &b, MutableArrayRef<Value> results) {
  delaySecondScore(*b.getInsertionBlock());
  SmallVector<MatmulOp> running;
  auto await = [&](MatmulOp product) {
    auto *at = llvm::find(running, product);
    auto wait = MatmulWaitOp::create(b, product.getType(), product);
    wait.setPending(running.end() - at - 1);
    product.getResult().replaceAllUsesExcept(wait, wait);
    llvm::replace(results, product.getResult(), wait.getResult());
    *at = nullptr;
  };
  auto awaitIf = [&](auto isNeeded) {
    for (MatmulOp product : running)
      if (product && isNeeded(product))
        await(product);
  };

  for (Operation &op : *b.getInsertionBlock()) {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(&op);
    auto next = dyn_cast<MatmulOp>(op);
    bool canRun = next && next.getWarpgroups() && !next.sumsApart();
    // Whatever waits for the next of a series waits for this one too.
    if (MatmulOp previous = canRun ? next.getPrevious() : nullptr;
        previous && previous->hasOneUse() &&
        !llvm::is_contained(results, previous.getResult()))
      llvm::replace(running, previous, MatmulOp());
    bool needsAll = mayOverwrite(&op);
    awaitIf([&](MatmulOp product) {
      return needsAll ||
             llvm::any_of(product->getUsers(),
                          [&](Operation *user) { return op.isAncestor(user); });
    });
    if (canRun) {
      next.setPending(MatmulOp::kAnyPending);
      running.push_back(next);
    }
  }
  awaitIf([](MatmulOp) { return true; });
}

} // namespace mlir::insum
