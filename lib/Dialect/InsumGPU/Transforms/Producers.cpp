//===- Producers.cpp - The warps that fill a ring for the others ----------===//

#include "Producers.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::insum {

//===----------------------------------------------------------------------===//
// Barriers
//===----------------------------------------------------------------------===//

Value RingBarriers::getStage(Emit &b, Value ticket) const {
  return arith::IndexCastUIOp::create(
      b, b.getIndexType(), arith::RemUIOp::create(b, ticket, b.i32(stages)));
}

void RingBarriers::wait(Emit &b, Value barrier, Value parity) const {
  constexpr int64_t kNanosecondsAsleep = 10'000'000;
  nvgpu::MBarrierTryWaitParityOp::create(b, barriers, parity,
                                         b.index(kNanosecondsAsleep), barrier);
}

static Value getParity(Emit &b, Value ticket, int64_t stages) {
  return arith::TruncIOp::create(
      b, b.getI1Type(), arith::DivUIOp::create(b, ticket, b.i32(stages)));
}

void RingBarriers::waitUntilFull(Emit &b, Value ticket) const {
  wait(b, getFull(b, ticket), getParity(b, ticket, stages));
}

/// A barrier's phase before the first counts as complete.
void RingBarriers::waitUntilEmpty(Emit &b, Value ticket) const {
  wait(b, getEmpty(b, ticket),
       arith::XOrIOp::create(b, getParity(b, ticket, stages),
                             arith::ConstantIntOp::create(b, 1, 1)));
}

void RingBarriers::arrive(Emit &b, Value barrier) const {
  nvgpu::MBarrierArriveOp::create(b, barriers, barrier);
}

Value RingBarriers::loadTicket(Emit &b) const {
  return memref::LoadOp::create(b, ticket, ValueRange());
}

void RingBarriers::storeTicket(Emit &b, Value value) const {
  memref::StoreOp::create(b, value, ticket, ValueRange());
}

//===----------------------------------------------------------------------===//
// Planning
//===----------------------------------------------------------------------===//

Producers::Producers(Emit &b, Nest &nest, TileKernel kernel)
    : b(b), nest(nest), kernel(kernel), schedule(kernel.schedule),
      ring{schedule.getStages()}, table(b, nest) {
  for (RingTile &tile : nest.tiles) {
    if (tensorCopies.emplace_back(TensorCopy::plan(tile)))
      continue;
    (tile.copy.async ? hasAsyncCopies : hasStores) = true;
    (tile.copy.async ? matrixByLanes : storesMatrix) |=
        bool(SharedMatrix::of(tile.type));
  }
  if (MatmulOp matmul = nest.getLoneMatmul())
    planParts(matmul);
}

/// If each box of the right matrix has an index of its own, as the blocks of a
/// panel do, an instruction takes one box and absent ones are left out.
void Producers::planParts(MatmulOp matmul) {
  int64_t n = matmul.getN(), whole = matmul.getInstructionWidth();
  for (auto [tile, copy] : llvm::zip_equal(nest.tiles, tensorCopies)) {
    if (!copy || tile.store.getShared() != matmul.getRhs() ||
        copy->getWidth() > whole ||
        tile.type.getShape()[n] > RingBarriers::kMostParts * copy->getWidth() ||
        llvm::none_of(tile.getTile().getDefiningOp<GatherOp>().getIndices(),
                      [&](Value index) { return variesAlong(index, n); }))
      continue;
    parted = &tile;
    matmul.setWidth(copy->getWidth());
    // Each part would read A from shared memory again, which then limits them.
    constexpr int64_t kMostHeld = 32, kMostSums = 128;
    int64_t sums = matmul.countRegisters();
    matmul.setHold(
        whole > copy->getWidth() && schedule.getPersistent() &&
        canMoveRegisters(schedule) && getBytes(matmul.getElementType()) == 2 &&
        sums <= kMostSums && !matmul.sumsApart() && !matmul.getBitmap());
    if (matmul.countRegisters() > sums + kMostHeld)
      matmul.setHold(false);
  }
}

void Producers::setUp(const TileCloner &cloner) {
  int64_t stages = ring.stages, producers = schedule.getProducers();
  for (auto [tile, copy] : llvm::zip_equal(nest.tiles, tensorCopies)) {
    tile.allocate(b, stages);
    if (copy)
      copy->passDescriptor(cast<gpu::GPUFuncOp>(*kernel.function));
  }
  ring.barriers = nvgpu::MBarrierCreateOp::create(
      b, b.getType<nvgpu::MBarrierGroupType>(
             b.getAttr<gpu::AddressSpaceAttr>(gpu::AddressSpace::Workgroup),
             2 * stages + 1));
  ring.contents = allocateShared(b, b.getI32Type(), stages, 4);
  ring.ticket = allocatePrivate(b, b.getI32Type());
  ring.storeTicket(b, b.i32(0));
  table.allocate();

  Value thread = createThreadId(b);
  b.when(b.less(thread, b.index(2 * stages + 1)), [&] {
    Value count =
        b.select(b.less(thread, b.index(stages)),
                 b.index(1 + producers * (hasAsyncCopies + hasStores)),
                 b.select(b.less(thread, b.index(2 * stages)),
                          b.index(schedule.getThreads() / kWarpSize),
                          b.index(producers)));
    nvgpu::MBarrierInitOp::create(b, ring.barriers, count, thread, Value());
    fenceAsyncProxy(b);
  });
  if (!nest.isNested())
    table.fill(cloner, b.index(0), thread, schedule.getThreads() + producers,
               /*atOnce=*/32);
}

//===----------------------------------------------------------------------===//
// Stages
//===----------------------------------------------------------------------===//

/// The warps take turns to start boxes, which one lane does one after another.
/// None can then be a whole round of the ring ahead.
Value Producers::isMyTurn(Value ticket) {
  int64_t warps = schedule.getProducers() / kWarpSize;
  if (warps == 1)
    return nullptr;
  uint64_t turns = llvm::bit_floor<uint64_t>(std::min(warps, ring.stages));
  return b.compare(
      arith::CmpIPredicate::eq,
      arith::AndIOp::create(b, ticket, b.i32(turns - 1)),
      b.toI32(b.add(createWarpId(b), -schedule.getThreads() / kWarpSize)));
}

/// Fills a stage with a step, or without one, marks it as the end. The warp
/// whose turn it is says what it holds, and any lane that copies arrives once
/// its own copies have landed.
void Producers::fill(const TileCloner *step, Value ticket) {
  Value stage = ring.getStage(b, ticket), full = ring.getFull(b, ticket);
  bool allCopy = hasAsyncCopies || hasStores;
  if (allCopy)
    ring.waitUntilEmpty(b, ticket);
  b.when(isMyTurn(ticket), [&] {
    if (!allCopy)
      ring.waitUntilEmpty(b, ticket);
    Value bytes = b.i32(0),
          parts = b.i32(step ? 1 << RingBarriers::kMostParts : 0);
    for (auto [tile, copy] : llvm::zip_equal(nest.tiles, tensorCopies))
      if (copy && step)
        bytes = b.add(bytes, copy->start(b, *step, stage, ring.barriers, full,
                                         &tile == parted ? &parts : nullptr));
    b.when(b.equal(b.rem(createThreadId(b), kWarpSize), 0), [&] {
      memref::StoreOp::create(b, parts, ring.contents, stage);
      nvgpu::MBarrierArriveExpectTxOp::create(b, ring.barriers,
                                              b.toIndex(bytes), full, Value());
    });
  });
  for (auto [tile, copy] : llvm::zip_equal(nest.tiles, tensorCopies))
    if (!copy && step)
      tile.fill(b, *step, stage);
  if (hasAsyncCopies) {
    Value address =
        nvgpu::MBarrierGetOp::create(b, b.getI32Type(), ring.barriers, full);
    NVVM::CpAsyncMBarrierArriveOp::create(
        b,
        LLVM::IntToPtrOp::create(
            b,
            b.getType<LLVM::LLVMPointerType>(
                nvgpu::NVGPUDialect::kSharedMemoryAddressSpace),
            address),
        /*noinc=*/true);
  }
  // The fence may wait for the copies too, so only a matrix gets one.
  if (storesMatrix)
    fenceAsyncProxy(b);
  if (hasStores)
    ring.arrive(b, full);
}

void Producers::meet(bool parity) {
  Value barrier = b.index(2 * ring.stages);
  ring.arrive(b, barrier);
  ring.wait(b, barrier, arith::ConstantIntOp::create(b, parity, 1));
}

void Producers::produce(const TileCloner &cloner) {
  b.setLoc(nest.getOuter().getLoc());
  TileCloner outside = cloner;
  Value outerSteps = Nest::countSteps(b, outside, nest.getOuter());
  Value innerSteps = Nest::countSteps(b, outside, nest.getInner());
  auto takeOuterStep = [&](Value step, ValueRange ticket) {
    Value row = b.rem(step, table.getSteps());
    if (!table.isEmpty())
      b.when(b.both(b.equal(row, 0),
                    nest.isNested() ? Value() : b.less(b.index(0), step)),
             [&] {
               meet(false);
               table.fill(outside, step,
                          b.add(createThreadId(b), -schedule.getThreads()),
                          schedule.getProducers(), nest.isNested() ? 32 : 4);
               meet(true);
             });
    return b.when(table.hasTerms(row), ticket, [&] {
      TileCloner outer = outside;
      Nest::enter(b, outer, nest.getOuter(), step);
      table.substitute(outer, row);
      return b.loop(b.index(0), innerSteps, b.index(1), ticket,
                    [&](Value within, ValueRange own) {
                      TileCloner inner = outer;
                      Nest::enter(b, inner, nest.getInner(), within);
                      fill(&inner, own[0]);
                      return Values{b.add(own[0], b.i32(1))};
                    });
    });
  };
  Value last = b.loop(b.index(0), outerSteps, b.index(1), ring.loadTicket(b),
                      takeOuterStep)[0];
  fill(nullptr, last);
  ring.storeTicket(b, b.add(last, b.i32(1)));
}

/// PTX does not say what becomes of the copies of a thread that has exited.
void Producers::finish() {
  if (!hasAsyncCopies)
    return;
  Value next = ring.loadTicket(b);
  b.when(b.compare(arith::CmpIPredicate::ne, next, b.i32(0)),
         [&] { ring.waitUntilFull(b, b.add(next, b.i32(-1))); });
}

} // namespace mlir::insum
