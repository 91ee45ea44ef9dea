//===- InsertBarriers.cpp - Barriers round the stores to shared memory ----===//

#include "Dialect/InsumGPU/Utils/Tiles.h"
#include "insum/Dialect/InsumGPU/Transforms/Passes.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::insum {
#define GEN_PASS_DEF_INSERTBARRIERSPASS
#include "insum/Dialect/InsumGPU/Transforms/Passes.h.inc"

static void insertBarrier(Operation *before, bool fences) {
  Emit b(before->getLoc(), before);
  if (fences)
    fenceAsyncProxy(b);
  auto kernel = before->getParentOfType<FunctionOpInterface>();
  // Producers go their own way, so the others meet at a barrier with a count.
  if (auto consumers = kernel->getAttrOfType<IntegerAttr>(kConsumersAttrName))
    NVVM::BarrierOp::create(b, TypeRange(), b.i32(1), b.i32(consumers.getInt()),
                            nullptr, nullptr);
  else
    gpu::BarrierOp::create(b);
}

/// Whether the steps of a loop take turns at the same memory.
static bool reusesMemory(Operation *loop) {
  auto find = [](Operation *op) {
    return isa<memref::AllocOp, memref::DeallocOp>(op) ? WalkResult::interrupt()
                                                       : WalkResult::advance();
  };
  return loop->walk(find).wasInterrupted();
}

static void noteReads(Operation *outer, DenseSet<Value> &buffers) {
  outer->walk([&](Operation *op) {
    for (Value operand : op->getOperands())
      if (auto view = operand.getDefiningOp<SharedViewOp>();
          view && !isa<SharedStoreOp>(op))
        buffers.insert(view.getBuffer());
  });
}

/// `isReused` says whether some freed memory may still be being read. Gives the
/// same for the block's end.
static bool insertBarriers(Block &block, bool isReused) {
  bool isWritten = false, feedsWarpgroups = false;
  DenseSet<Value> read;
  for (Operation &op : block) {
    if (isa<memref::AllocOp>(op) && std::exchange(isReused, false))
      insertBarrier(&op, /*fences=*/false);
    if (auto store = dyn_cast<SharedStoreOp>(op)) {
      auto view = store.getShared().getDefiningOp<SharedViewOp>();
      if (view && view.getBuffer().getParentBlock() == &block) {
        if (read.erase(view.getBuffer()))
          insertBarrier(&op, /*fences=*/false);
        isWritten = true;
        feedsWarpgroups |= llvm::any_of(view->getUsers(), [](Operation *user) {
          return isa<MatmulOp>(user) && cast<MatmulOp>(user).getWarpgroups();
        });
      }
    }
    if ((isa<SharedLoadOp, MatmulOp>(op) || op.getNumRegions() > 0) &&
        std::exchange(isWritten, false)) {
      insertBarrier(&op, std::exchange(feedsWarpgroups, false));
      isReused = false;
    }
    noteReads(&op, read);
    bool inside =
        isReused || (isa<LoopLikeOpInterface>(op) && reusesMemory(&op));
    for (Region &region : op.getRegions())
      for (Block &nested : region)
        isReused |= insertBarriers(nested, inside);
    isReused |= isa<memref::DeallocOp>(op);
  }
  return isReused;
}

namespace {
struct InsertBarriersPass : impl::InsertBarriersPassBase<InsertBarriersPass> {
  void runOnOperation() override {
    auto insert = [](TileKernel kernel) {
      if (kernel.isBlock())
        insertBarriers(kernel.getBody(), /*isReused=*/false);
      return success();
    };
    if (failed(forEachKernel(getOperation(), TileForm::WithLayouts, insert)))
      signalPassFailure();
  }
};
} // namespace
} // namespace mlir::insum
