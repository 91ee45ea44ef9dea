//===- Producers.cpp - The warps that fill a ring for warpgroups ----------===//

#include "Shuffle.h"
#include "Warpgroups.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::insum {

static constexpr int64_t kLargestBox = 256;

//===----------------------------------------------------------------------===//
// Boxes
//===----------------------------------------------------------------------===//

WarpgroupDistributor::Boxes WarpgroupDistributor::planBoxes(Matrix &matrix) {
  GatherOp gather = matrix.gather;
  if (!gather)
    return {};
  MemRefType buffer = gather.getBuffer().getType();
  SmallVector<Subscript> subscripts = getSubscripts(gather.getMap());
  ArrayRef<int64_t> tile = getShapedType(gather.getType()).getShape();
  int64_t free = std::min({tile[matrix.freeAxis], kLargestBox,
                           getGranule(gather.getIndices(), matrix.freeAxis)});
  if (!buffer.getLayout().isIdentity() || buffer.getRank() > 5 ||
      gather.getAlignment() < 16 || free < 16 ||
      getGranule(gather.getIndices(), contracted) < tile[contracted] ||
      subscripts.back().index != matrix.columnAxis ||
      (subscripts.back().isBlocked() &&
       subscripts.back().scale * getBytes(element) % 16 != 0))
    return {};
  int64_t found = 0;
  for (const Subscript &subscript : subscripts) {
    if (subscript.index != contracted && subscript.index != matrix.freeAxis)
      continue;
    // Past the end of a block, a box would bring in terms of the next one.
    bool overruns = subscript.index == contracted &&
                    !subscript.isPlainIndex() &&
                    subscript.scale % tile[contracted] != 0;
    if (overruns || subscript.divisor > 0 || subscript.modulus % free != 0)
      return {};
    ++found;
  }
  bool transposed = matrix.rowAxis == contracted;
  int64_t slab = transposed ? std::min(matrix.slab, free) : matrix.slab;
  Boxes result{Value(), transposed ? slab : free,
               transposed ? std::min(tile[contracted], kLargestBox) : slab};
  // Each lane of a warp starts one box.
  if (found != 2 || matrix.getSize() > 32 * result.free * result.depth)
    return {};
  matrix.slab = slab;
  SmallVector<int64_t> box;
  for (const Subscript &subscript : subscripts)
    box.push_back(subscript.index == contracted        ? result.depth
                  : subscript.index == matrix.freeAxis ? result.free
                                                       : 1);
  result.map = kernel.getTensorMap(gather.getBuffer(), box);
  return result;
}

void WarpgroupDistributor::planCopies() {
  for (auto [matrix, planned] : llvm::zip_equal(matrices, boxes)) {
    planned = planBoxes(matrix);
    if (!planned.map)
      (copiesAsynchronously(matrix) ? hasAsyncCopies : hasStores) = true;
  }
  for (const SideOperand &operand : sideOperands)
    (copiesAsynchronously(operand) ? hasAsyncCopies : hasStores) = true;
}

/// Starts the copies of one matrix, adds their size to `bytes`, and gives a bit
/// for each part of it that is copied.
Value WarpgroupDistributor::loadBoxes(unsigned side, Value ticket,
                                      Value &bytes) {
  const Matrix &matrix = matrices[side];
  const Boxes &box = boxes[side];
  GatherOp gather = matrix.gather;
  b.setLoc(gather.getLoc());
  int64_t parts = schedule.getTile()[matrix.freeAxis] / box.free;
  int64_t count = matrix.getSize() / box.free / box.depth;
  Value lane = b.rem(thread, 32);
  Values offsets = getZeroOffsets();
  offsets[matrix.freeAxis] = b.mul(b.rem(lane, parts), box.free);
  Addressing addressing(b, gather, scalars, /*onGpu=*/true);
  Site site = getSite(gather.getIndices(), offsets);
  Value exists = addressing.getGuard(site);
  site.offsets[contracted] = b.mul(b.div(b.rem(lane, count), parts), box.depth);
  Values place;
  for (Value coordinate : addressing.getPlace(site))
    place.insert(place.begin(), b.toI32(coordinate));

  Value starts = b.less(lane, b.index(count)), started = b.i32(1);
  Value number = b.i32(count);
  if (side == 1 && skipsParts) {
    starts = b.both(starts, exists);
    started = NVVM::VoteSyncOp::create(b, b.getI32Type(), b.i32(-1), starts,
                                       NVVM::VoteSyncKind::ballot);
    number = LLVM::CtPopOp::create(b, started);
    started = arith::AndIOp::create(b, started, b.i32((1 << parts) - 1));
  } else {
    // A box that lies outside the buffer is filled with zeros.
    place.back() = b.select(exists, place.back(), b.i32(-kLargestBox));
  }
  bytes = b.add(
      bytes, arith::MulIOp::create(
                 b, number, b.i32(box.free * box.depth * getBytes(element))));
  b.when(starts, [&] {
    Value first =
        getAddress(matrix, getStage(ticket), site.offsets[matrix.rowAxis],
                   site.offsets[matrix.columnAxis]);
    Value destination = getPointer(ring, first, /*addressSpace=*/7);
    NVVM::CpAsyncBulkTensorGlobalToSharedClusterOp::create(
        b, destination, box.map, place, getBarrier(ticket, /*full=*/true),
        ValueRange(), Value(), Value(), NVVM::TMALoadMode::TILE,
        /*isCTAOnly=*/false, nullptr, Value());
  });
  return started;
}

//===----------------------------------------------------------------------===//
// Stages
//===----------------------------------------------------------------------===//

/// The warps take turns to start boxes, which one lane does one after another.
/// None can then be a whole round of the ring ahead.
Value WarpgroupDistributor::isMyTurn(Value ticket) {
  int64_t warps = schedule.getProducers() / 32;
  if (warps == 1)
    return nullptr;
  uint64_t turns =
      llvm::bit_floor<uint64_t>(std::min(warps, schedule.getStages()));
  return b.compare(arith::CmpIPredicate::eq,
                   arith::AndIOp::create(b, ticket, b.i32(turns - 1)),
                   b.toI32(b.add(warp, -schedule.getThreads() / 32)));
}

/// A barrier's phase before the first counts as complete.
void WarpgroupDistributor::acquire(Value ticket) {
  wait(getBarrier(ticket, /*full=*/false),
       arith::XOrIOp::create(b, getParity(ticket), b.i32(1)));
}

/// Fills a stage with the step in hand, or marks it as the end. The warp whose
/// turn it is says what it holds, and any lane that copies arrives once its own
/// copies have landed.
void WarpgroupDistributor::fill(Value ticket, bool isEnd) {
  Value full = getBarrier(ticket, /*full=*/true);
  bool allCopy = hasAsyncCopies || hasStores;
  if (allCopy)
    acquire(ticket);
  b.when(isMyTurn(ticket), [&] {
    if (!allCopy)
      acquire(ticket);
    Value parts = b.i32(0), bytes = parts;
    for (unsigned side : {0, 1})
      if (boxes[side].map && !isEnd)
        parts = loadBoxes(side, ticket, bytes);
    // A stage with no parts is not yet the end.
    if (!isEnd)
      parts = b.createOrFold<arith::OrIOp>(parts, b.i32(1 << kMostParts));
    b.when(b.equal(b.rem(thread, 32), 0), [&] {
      memref::StoreOp::create(b, parts, contents, getStage(ticket));
      NVVM::MBarrierArriveExpectTxOp::create(b, b.getI64Type(), full, bytes,
                                             NVVM::MemScopeKind::CTA,
                                             /*relaxed=*/false, Value());
    });
  });
  for (unsigned side : {0, 1})
    if (!boxes[side].map && !isEnd && good)
      copy(matrices[side], getStage(ticket), getProducers());
  for (const SideOperand &operand :
       isEnd ? ArrayRef<SideOperand>() : ArrayRef(sideOperands))
    copy(operand, getStage(ticket), getProducers());
  if (hasAsyncCopies)
    NVVM::CpAsyncMBarrierArriveOp::create(b, full, /*noinc=*/true);
  if (hasStores) {
    fenceAsyncProxy(b);
    arrive(full);
  }
}

void WarpgroupDistributor::meetProducers(int64_t parity) {
  Value barrier = getPointer(barriers, b.index(2 * schedule.getStages()));
  arrive(barrier);
  wait(barrier, b.i32(parity));
}

/// Fills the stages from `first`, and gives the ticket after them.
Value WarpgroupDistributor::produce(Value first) {
  auto takeInnerStep = [&](Value step, ValueRange ticket) {
    enter(inner, step);
    fill(ticket[0], /*isEnd=*/false);
    return Values{b.add(ticket[0], b.i32(1))};
  };
  auto takeOuterStep = [&](Value step, ValueRange ticket) {
    Value row = b.rem(step, tableSteps);
    bool persists = schedule.getPersistent();
    if (!table.empty())
      b.when(b.both(b.equal(row, 0),
                    persists ? Value() : b.less(b.index(0), step)),
             [&] {
               meetProducers(0);
               fillTable(step, getProducers(), persists ? 32 : 4);
               meetProducers(1);
             });
    tableStep = row;
    Values next = b.when(hasTerms(), ticket, [&] {
      enter(outer, step);
      return b.loop(b.index(0), scalars.lookup(inner.getUpperBound()),
                    b.index(1), ticket, takeInnerStep);
    });
    tableStep = nullptr;
    return next;
  };
  Value last = b.loop(b.index(0), scalars.lookup(outer.getUpperBound()),
                      b.index(1), first, takeOuterStep)[0];
  fill(last, /*isEnd=*/true);
  return b.add(last, b.i32(1));
}

} // namespace mlir::insum
