//===- Warpgroups.cpp - The consumers of a ring, on wgmma -----------------===//

#include "Warpgroups.h"
#include "Shuffle.h"
#include "insum/Dialect/Insum/IR/Bitmap.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::insum {

/// The M of every instruction, and the bytes of its K.
static constexpr int64_t kHeight = 64, kDepthBytes = 32;

Value WarpgroupDistributor::getPointer(Value view, Value position,
                                       unsigned addressSpace) {
  auto source = view.getDefiningOp<memref::ViewOp>();
  Value address = b.add(b.add(memref::ExtractAlignedPointerAsIndexOp::create(
                                  b, source.getSource()),
                              source.getByteShift()),
                        b.mul(position, getBytes(view.getType())));
  return LLVM::IntToPtrOp::create(
      b, LLVM::LLVMPointerType::get(b.getContext(), addressSpace),
      b.toI32(address));
}

/// Tickets have 32 bits, which is enough for any loop and quick to divide.
Value WarpgroupDistributor::getStage(Value ticket) {
  return arith::IndexCastUIOp::create(
      b, b.getIndexType(),
      arith::RemUIOp::create(b, ticket, b.i32(schedule.getStages())));
}

Value WarpgroupDistributor::getParity(Value ticket) {
  return arith::AndIOp::create(
      b, arith::DivUIOp::create(b, ticket, b.i32(schedule.getStages())),
      b.i32(1));
}

Value WarpgroupDistributor::getBarrier(Value ticket, bool full) {
  return getPointer(barriers,
                    b.add(getStage(ticket), full ? 0 : schedule.getStages()));
}

void WarpgroupDistributor::wait(Value barrier, Value parity) {
  constexpr int64_t kNanosecondsAsleep = 10'000'000;
  NVVM::MBarrierTryWaitParityOp::create(b, barrier, parity,
                                        b.i32(kNanosecondsAsleep));
}

void WarpgroupDistributor::arrive(Value barrier) {
  NVVM::MBarrierArriveOp::create(b, b.getI64Type(), barrier, Value());
}

/// Where this warpgroup's share of a matrix starts along its free axis.
Value WarpgroupDistributor::getGroupOffset(unsigned side) {
  int64_t m = matrices[0].freeAxis, groups = getWarps(m) / 4;
  Value group = b.div(warp, 4);
  return side == 0 ? b.mul(b.rem(group, groups), 4 * getShare(m))
                   : b.mul(b.rem(b.div(group, groups),
                                 getWarps(matrices[1].freeAxis)),
                           getShare(matrices[1].freeAxis));
}

/// The descriptor of the operand that starts `free` into this warpgroup's share
/// of one matrix, and at `depth`.
Value WarpgroupDistributor::describe(unsigned side, Value stage, int64_t free,
                                     int64_t depth) {
  const Matrix &matrix = matrices[side];
  // In units of 16 bytes. The hardware applies the swizzle.
  int64_t chunk = 16 / getBytes(element);
  auto locate = [&](Value row, Value column) {
    if (matrix.rowAxis == contracted)
      std::swap(row, column);
    Value slab = b.mul(b.div(column, matrix.slab), matrix.rows);
    return b.toI32(b.add(b.mul(b.add(slab, row), matrix.slab / chunk),
                         b.div(b.rem(column, matrix.slab), chunk)));
  };
  int64_t rowChunks = matrix.slab / chunk;
  int64_t toNextSlab = matrix.rows * rowChunks, toEighthRow = 8 * rowChunks;
  uint64_t swizzle = rowChunks == 8 ? 1 : rowChunks == 4 ? 2 : 3;
  Value base = memref::ExtractAlignedPointerAsIndexOp::create(b, ring);
  Value share = b.add(b.toI32(b.div(b.rem(base, 1 << 18), 16)),
                      locate(getGroupOffset(side), b.index(0)));
  Value low = b.add(b.add(share, b.toI32(b.mul(stage, stageSize / chunk))),
                    b.add(locate(b.index(free), b.index(depth)),
                          b.i32(matrix.start / chunk + (toNextSlab << 16))));
  return arith::OrIOp::create(
      b, arith::ExtUIOp::create(b, b.getI64Type(), low),
      arith::ConstantIntOp::create(
          b, int64_t(swizzle << 62) | toEighthRow << 32, 64));
}

static NVVM::WGMMATypes getOperandType(Type type) {
  using NVVM::WGMMATypes;
  return type.isF16()                  ? WGMMATypes::f16
         : type.isBF16()               ? WGMMATypes::bf16
         : type.isF32()                ? WGMMATypes::tf32
         : isa<Float8E4M3FNType>(type) ? WGMMATypes::e4m3
         : isa<Float8E5M2Type>(type)   ? WGMMATypes::e5m2
                                       : WGMMATypes::s8;
}

WarpgroupDistributor::Grid WarpgroupDistributor::getGrid() {
  int64_t step = kDepthBytes / getBytes(element) << isSparse;
  return {4 * getShare(matrices[0].freeAxis) / kHeight,
          schedule.getTile()[contracted] / step, step};
}

void WarpgroupDistributor::planProducts() {
  Matrix &right = matrices[1];
  // A step's own sums take registers for one instruction at a time.
  instructionWidth =
      std::min<int64_t>(getShare(right.freeAxis), hasStepSums ? 128 : 256);
  skipsParts =
      boxes[1].map && boxes[1].free <= instructionWidth &&
      schedule.getTile()[right.freeAxis] <= kMostParts * boxes[1].free &&
      llvm::any_of(right.gather.getIndices(), [&](Value index) {
        return variesAlong(index, right.freeAxis);
      });
  if (skipsParts)
    instructionWidth = boxes[1].free;
  // Each part would read A from shared memory again, which then limits them.
  constexpr int64_t kMostHeld = 32, kMostSums = 128;
  int64_t held =
      getShare(matrices[0].freeAxis) * schedule.getTile()[contracted] / 64;
  holdsLeft = skipsParts && getShare(right.freeAxis) > instructionWidth &&
              getBytes(element) == 2 && !hasStepSums && !isSparse &&
              canMoveRegisters() && held <= kMostHeld &&
              kernel.sumRegisters <= kMostSums;
  if (holdsLeft)
    kernel.sumRegisters += held;
}

/// The bits of a stage's parts that are this warpgroup's.
Value WarpgroupDistributor::getOwnParts(Value parts) {
  return b.rem(b.createOrFold<arith::ShRUIOp>(
                   parts, b.div(getGroupOffset(1), instructionWidth)),
               int64_t(1) << getShare(matrices[1].freeAxis) / instructionWidth);
}

/// The first of this warp's rows in its warpgroup's first instruction.
Value WarpgroupDistributor::getFirstRow() {
  return b.add(getGroupOffset(0), b.mul(b.rem(warp, 4), 16));
}

/// What the instructions of a step take in registers, for each M and then each
/// depth: the metadata of A, A itself, or nothing. Half of the lanes give an
/// instruction's metadata, so a register serves two.
Values WarpgroupDistributor::loadHeld(Value stage) {
  auto [ms, steps, step] = getGrid();
  Values held(steps * ms);
  for (auto [number, each] : llvm::enumerate(held)) {
    Value first = b.add(getFirstRow(), int64_t(number) % ms * kHeight);
    int64_t deep = int64_t(number) / ms;
    if (holdsLeft)
      each = loadFragment(0, stage, first, deep * step);
    else if (isSparse && deep % 2 == 0)
      each = loadMetadata(stage, first, deep * step, /*andNext=*/steps > 1);
    else if (isSparse)
      each = held[number - ms];
  }
  return held;
}

/// One instruction, at these offsets into this warpgroup's shares.
Value WarpgroupDistributor::startProduct(Value stage, int64_t m, int64_t n,
                                         int64_t depth, Value held,
                                         Value sums) {
  using NVVM::MMALayout;
  Value right = describe(1, stage, n, depth);
  bool transposed = matrices[1].rowAxis == contracted;
  if (holdsLeft)
    return HeldWgmmaOp::create(b, sums.getType(), held, right, sums,
                               transposed);
  Value left = describe(0, stage, m, depth >> isSparse);
  bool overwrites = hasStepSums && depth == 0;
  if (isSparse)
    return SparseWgmmaOp::create(b, sums.getType(), element, left, right, held,
                                 sums, b.i32(depth / kBitmapCells % 2),
                                 transposed, overwrites);
  return NVVM::WgmmaMmaAsyncOp::create(
      b, sums.getType(), sums, left, right,
      b.getAttr<NVVM::MMAShapeAttr>(kHeight, instructionWidth,
                                    kDepthBytes / getBytes(element)),
      getOperandType(element), getOperandType(element),
      sum.isF32() ? NVVM::WGMMATypes::f32 : NVVM::WGMMATypes::s32,
      overwrites ? NVVM::WGMMAScaleOut::zero : NVVM::WGMMAScaleOut::one,
      NVVM::WGMMAScaleIn::one, NVVM::WGMMAScaleIn::one,
      matrices[0].rowAxis == contracted ? MMALayout::col : MMALayout::row,
      transposed ? MMALayout::row : MMALayout::col, nullptr);
}

Value WarpgroupDistributor::addStepSums(Value stage, int64_t m, int64_t n,
                                        Value part, Value total) {
  Values ready;
  for (int64_t position = 0; position < instructionWidth / 2; ++position)
    ready.push_back(SettleOp::create(
        b, sum, LLVM::ExtractValueOp::create(b, part, position)));
  for (int64_t pair = 0; pair < instructionWidth / 4; ++pair) {
    std::array<Value, 2> scales =
        loadScales(stage, b.add(getFirstRow(), m + pair % 2 * 8),
                   b.add(getGroupOffset(1), n + pair / 2 * 8));
    for (int64_t position : {2 * pair, 2 * pair + 1})
      total = LLVM::InsertValueOp::create(
          b, total,
          addStepSum(LLVM::ExtractValueOp::create(b, total, position),
                     ready[position], scales[position % 2]),
          position);
  }
  return total;
}

/// `sums` has an accumulator for each N, then each M, of this warpgroup.
Values WarpgroupDistributor::multiply(Value stage, Value parts,
                                      ValueRange sums) {
  Grid grid = getGrid();
  // No register of an instruction may be written once the first has started.
  Values held = loadHeld(stage), updated;
  for (int64_t n = 0; n < getShare(matrices[1].freeAxis);
       n += instructionWidth) {
    Value present;
    if (skipsParts)
      present = b.equal(
          b.rem(b.div(getOwnParts(parts), int64_t(1) << n / instructionWidth),
                2),
          1);
    ValueRange before = sums.slice(updated.size(), grid.ms);
    auto multiplyPart = [&] {
      Values after = before;
      if (hasStepSums)
        after.assign(grid.ms, LLVM::UndefOp::create(b, before[0].getType()));
      NVVM::WgmmaFenceAlignedOp::create(b);
      for (int64_t number = 0; number < grid.steps; ++number)
        for (auto [m, total] : llvm::enumerate(after))
          total = startProduct(stage, m * kHeight, n, number * grid.step,
                               held[number * grid.ms + m], total);
      NVVM::WgmmaGroupSyncAlignedOp::create(b);
      if (!hasStepSums)
        return after;
      NVVM::WgmmaWaitGroupSyncOp::create(b, 0);
      for (auto [m, part] : llvm::enumerate(after))
        part = addStepSums(stage, m * kHeight, n, part, before[m]);
      return after;
    };
    llvm::append_range(updated, b.when(present, before, multiplyPart));
  }
  return updated;
}

/// Tells the producers that this warp has done with a stage.
void WarpgroupDistributor::release(Value ticket, Value condition) {
  NVVM::SyncWarpOp::create(b, b.i32(-1));
  b.when(b.both(condition, b.equal(b.rem(thread, 32), 0)),
         [&] { arrive(getBarrier(ticket, /*full=*/false)); });
}

/// Multiplies the stages from `first` to one that marks the end, and moves
/// `first` past that.
Values WarpgroupDistributor::consume(Value &first) {
  // What a step holds takes the registers of the last step's, whose wgmma can
  // therefore run on only until the next stage is full. Otherwise it runs on
  // into the next step, if the ring can spare a stage.
  bool holds = isSparse || holdsLeft;
  bool lags = !hasStepSums && schedule.getStages() > (holds ? 2 : 3);
  bool copiedByLanes = llvm::any_of(llvm::seq(2), [&](int side) {
    return !boxes[side].map && copiesAsynchronously(matrices[side]);
  });
  auto releaseLagging = [&](Value ticket) {
    release(b.add(ticket, b.i32(-1)),
            b.compare(arith::CmpIPredicate::ne, ticket, first));
  };
  Values start = {first};
  llvm::append_range(start, createSums(/*zeroed=*/true));
  auto waitForStage = [&](OpBuilder &at, Location, ValueRange carried) {
    OpBuilder::InsertionGuard guard(b);
    b.restoreInsertionPoint(at.saveInsertionPoint());
    wait(getBarrier(carried[0], /*full=*/true), getParity(carried[0]));
    Value word = memref::LoadOp::create(b, contents, getStage(carried[0]));
    Values passed = carried;
    passed.push_back(makeUniform(b, b.toIndex(word)));
    scf::ConditionOp::create(b, b.less(b.index(0), passed.back()), passed);
  };
  auto useStage = [&](OpBuilder &at, Location, ValueRange carried) {
    OpBuilder::InsertionGuard guard(b);
    b.restoreInsertionPoint(at.saveInsertionPoint());
    Value ticket = carried[0];
    if (copiedByLanes)
      fenceAsyncProxy(b);
    if (lags && holds) {
      NVVM::WgmmaWaitGroupSyncOp::create(b, 0);
      releaseLagging(ticket);
    }
    Values next = {b.add(ticket, b.i32(1))};
    llvm::append_range(next, multiply(getStage(ticket), carried.back(),
                                      carried.drop_front().drop_back()));
    if (!lags) {
      if (!hasStepSums)
        NVVM::WgmmaWaitGroupSyncOp::create(b, 0);
      release(ticket);
    } else if (!holds) {
      NVVM::WgmmaWaitGroupSyncOp::create(b, 1);
      // With no part here, the group still running is the last stage's.
      if (skipsParts)
        b.when(b.equal(getOwnParts(carried.back()), 0),
               [&] { NVVM::WgmmaWaitGroupSyncOp::create(b, 0); });
      releaseLagging(ticket);
    }
    scf::YieldOp::create(b, next);
  };
  SmallVector<Type> types(ValueRange(start).getTypes());
  types.push_back(b.getIndexType());
  auto loop = scf::WhileOp::create(b, types, start, waitForStage, useStage);
  NVVM::WgmmaWaitGroupSyncOp::create(b, 0);
  Value last = loop.getResult(0);
  if (schedule.getPersistent()) {
    if (lags)
      releaseLagging(last);
    release(last);
  }
  first = b.add(last, b.i32(1));
  return Values(loop.getResults().drop_front().drop_back());
}

void fenceAsyncProxy(Emit &b) {
  NVVM::FenceProxyOp::create(
      b, NVVM::ProxyKind::async_shared,
      b.getAttr<NVVM::SharedSpaceAttr>(NVVM::SharedSpace::shared_cta));
}

void WarpgroupDistributor::setUpRing() {
  int64_t m = matrices[0].freeAxis, n = matrices[1].freeAxis;
  if (getWarps(m) < 4 || getShare(n) > 256 || element.isF64()) {
    good = false;
    outer.emitError("expected, for warpgroups, no f64, four or more warps "
                    "along one index and at most 256 of the other to a warp");
    return;
  }
  planCopies();
  planProducts();
  createRing();
  int64_t stages = schedule.getStages(), producers = schedule.getProducers();
  Type word = b.getI64Type();
  barriers =
      viewShared(word, 2 * stages + 1, llvm::alignTo(kernel.sharedBytes, 8));
  contents = viewShared(b.getI32Type(), stages, kernel.sharedBytes);
  planTable();
  b.when(b.less(thread, b.index(2 * stages + 1)), [&] {
    Value count =
        b.select(b.less(thread, b.index(stages)),
                 b.i32(1 + producers * (hasAsyncCopies + hasStores)),
                 b.select(b.less(thread, b.index(2 * stages)),
                          b.i32(schedule.getThreads() / 32), b.i32(producers)));
    NVVM::MBarrierInitOp::create(b, getPointer(barriers, thread), count,
                                 Value());
    fenceAsyncProxy(b);
  });
}

Values WarpgroupDistributor::createSums(bool zeroed) {
  auto type = LLVM::LLVMStructType::getLiteral(
      b.getContext(), SmallVector<Type>(instructionWidth / 2, sum));
  return Values(getGrid().ms * getShare(matrices[1].freeAxis) /
                    instructionWidth,
                zeroed ? Value(LLVM::ZeroOp::create(b, type))
                       : LLVM::UndefOp::create(b, type));
}

/// Stages this warp's 16 rows of its `m`th instruction, from column `n`.
void WarpgroupDistributor::stagePart(ValueRange sums, int64_t m, int64_t n,
                                     int64_t width) {
  int64_t ms = getGrid().ms;
  for (int64_t column = n; column < n + width; column += 8) {
    auto take = [&](int64_t position) -> Value {
      return LLVM::ExtractValueOp::create(
          b, sums[column / instructionWidth * ms + m],
          column % instructionWidth / 2 + position);
    };
    for (int64_t half : {0, 1})
      stageSums(b.add(getFirstRow(), m * kHeight + 8 * half),
                b.add(getGroupOffset(1), column), take(2 * half),
                take(2 * half + 1));
  }
}

void WarpgroupDistributor::emitRing() {
  if (schedule.getPersistent())
    return passRing();
  setUpRing();
  if (!good)
    return;
  fillTable(b.index(0),
            {thread, schedule.getThreads() + schedule.getProducers()}, 32);
  gpu::BarrierOp::create(b);

  warp = makeUniform(b, b.div(thread, 32));
  Value consumes = b.less(warp, b.index(schedule.getThreads() / 32));
  Value ticket = b.i32(0);
  b.when(
      arith::XOrIOp::create(b, consumes, arith::ConstantIntOp::create(b, 1, 1)),
      [&] { produce(ticket); });
  b.setLoc(outer.getLoc());
  Values sums = b.when(consumes, createSums(/*zeroed=*/false),
                       [&] { return consume(ticket); });
  gpu::BarrierOp::create(b);
  b.when(consumes, [&] {
    for (int64_t m = 0; m < getGrid().ms; ++m)
      stagePart(sums, m, 0, getShare(matrices[1].freeAxis));
  });
}

LogicalResult distributeToWarpgroups(Emit &b, IRMapping &scalars,
                                     ScheduleAttr schedule, Value thread,
                                     Block &worker, MatrixKernel &kernel) {
  WarpgroupDistributor distributor(b, scalars, schedule, thread, kernel);
  return schedule.getPersistent() ? distributor.emitPersistently(worker)
                                  : distributor.emitBlock(worker);
}

} // namespace mlir::insum
