//===- Persistent.cpp - Thread blocks that take worker after worker -------===//
//
// Producers and warpgroups each go through the block's workers at their own
// pace, and meet only in the ring. So the next worker's stages fill while this
// one's sums are scattered. The sums cannot then take the ring's place, and
// each warp passes them through a little memory of its own, a part at a time.
//
//===----------------------------------------------------------------------===//

#include "Shuffle.h"
#include "Warpgroups.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

namespace mlir::insum {

/// The M and the largest N of a part.
static constexpr int64_t kPartHeight = 16, kPartWidth = 32;

/// Three warpgroups start with 168 registers a lane, which setmaxnreg can move.
bool WarpgroupDistributor::canMoveRegisters() const {
  return schedule.getPersistent() && schedule.getThreads() == 256 &&
         schedule.getProducers() == 128;
}

LogicalResult WarpgroupDistributor::emitPersistently(Block &worker) {
  warp = makeUniform(b, b.div(thread, 32));
  Value block = gpu::BlockIdOp::create(b, gpu::Dimension::x);
  Value blocks = gpu::GridDimOp::create(b, gpu::Dimension::x);
  Value opposite = arith::SubIOp::create(b, b.add(blocks, -1), block);
  roles =
      scf::IfOp::create(b, b.less(warp, b.index(schedule.getThreads() / 32)),
                        /*withElseRegion=*/true);
  // Workers come by falling length, so the blocks take them back and forth.
  auto takeWorker = [&](Value first, ValueRange carried) {
    Value number = b.add(first, carried[1]);
    scalars.map(worker.getArgument(0), number);
    Values next = b.when(b.less(number, kernel.workers), carried[0], [&] {
      nextTicket = carried[0];
      good = good && succeeded(emitBlock(worker));
      return Values{nextTicket};
    });
    next.append({carried[2], carried[1]});
    return next;
  };
  OpBuilder::InsertionGuard guard(b);
  for (bool producers : {true, false}) {
    produces = producers;
    b.setInsertionPoint(producers ? roles.elseYield() : roles.thenYield());
    b.loop(b.index(0), kernel.workers, blocks, {b.i32(0), block, opposite},
           takeWorker);
  }
  if (canMoveRegisters() && kernel.sumRegisters > 128) {
    b.setInsertionPointToStart(roles.thenBlock());
    NVVM::SetMaxRegisterOp::create(b, 224,
                                   NVVM::SetMaxRegisterAction::increase);
    b.setInsertionPointToStart(roles.elseBlock());
    NVVM::SetMaxRegisterOp::create(b, 56, NVVM::SetMaxRegisterAction::decrease);
  }
  return success(good);
}

void WarpgroupDistributor::passRing() {
  if (!produces) {
    finished = consume(nextTicket);
    return;
  }
  {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(roles);
    setUpRing();
    placeSums(kPartHeight, std::min(kPartWidth, getShare(matrices[1].freeAxis)),
              schedule.getThreads() / 32,
              llvm::alignTo(kernel.sharedBytes, 16));
    gpu::BarrierOp::create(b);
  }
  if (good)
    nextTicket = produce(nextTicket);
}

void WarpgroupDistributor::scatterSums(ScatterOp op) {
  if (!schedule.getPersistent())
    return MatrixDistributor::scatterSums(op);
  if (produces)
    return;
  int64_t share = getShare(matrices[1].freeAxis);
  int64_t width = std::min(kPartWidth, share), across = share / width;
  int64_t parts = getShare(matrices[0].freeAxis) / kPartHeight * across;
  repeat(parts, [&](Value part) {
    // The four warps of a group take turns along M.
    sumPlane.top =
        b.add(getFirstRow(), b.mul(b.div(part, across), 4 * kPartHeight));
    sumPlane.left = b.add(getGroupOffset(1), b.mul(b.rem(part, across), width));
    if (sumPlane.rowAxis != matrices[0].freeAxis)
      std::swap(sumPlane.top, sumPlane.left);
    NVVM::SyncWarpOp::create(b, b.i32(-1));
    // Registers have no run-time index.
    for (int64_t each = 0; each < parts; ++each)
      b.when(b.equal(part, each), [&] {
        stagePart(finished, each / across, each % across * width, width);
      });
    NVVM::SyncWarpOp::create(b, b.i32(-1));
    scatterPieces(op, {b.rem(thread, 32), 32});
  });
}

} // namespace mlir::insum
