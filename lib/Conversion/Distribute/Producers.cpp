//===- Producers.cpp - The warps that fill a ring for warpgroups ----------===//

#include "Shuffle.h"
#include "Warpgroups.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include <numeric>

namespace mlir::insum {

/// The outer steps in a survey, and the loads that a lane has in flight in one.
static constexpr int64_t kSurveyed = 32, kLoadsAtOnce = 16;
static constexpr int64_t kLargestBox = 256;

/// How many neighbours along `axis` are sure to be equal in each of the tiles.
static int64_t getGranule(ValueRange tiles, int64_t axis) {
  int64_t granule = int64_t(1) << 20;
  for (Value tile : tiles) {
    if (!variesAlong(tile, axis))
      continue;
    auto gather = tile.getDefiningOp<GatherOp>();
    if (!gather || llvm::is_contained(gather.getRagged(), axis))
      return 1;
    granule = std::gcd(granule, getGranule(gather.getIndices(), axis));
    for (const Subscript &subscript : getSubscripts(gather.getMap()))
      if (subscript.index == axis)
        granule = std::gcd(granule, std::max<int64_t>(subscript.divisor, 1));
  }
  return granule;
}

//===----------------------------------------------------------------------===//
// Boxes
//===----------------------------------------------------------------------===//

WarpgroupDistributor::Boxes WarpgroupDistributor::planBoxes(Matrix &matrix) {
  GatherOp gather = matrix.gather;
  if (!gather)
    return {};
  MemRefType buffer = gather.getBuffer().getType();
  SmallVector<Subscript> subscripts = getSubscripts(gather.getMap());
  ArrayRef<int64_t> tile = schedule.getTile();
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
  Matrix &right = matrices[1];
  width = getShare(right.freeAxis);
  skipsParts = boxes[1].map && boxes[1].free <= width &&
               llvm::any_of(right.gather.getIndices(), [&](Value index) {
                 return variesAlong(index, right.freeAxis);
               });
  if (skipsParts)
    width = boxes[1].free;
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
  int64_t count = parts * schedule.getTile()[contracted] / box.depth;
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
    Value destination = LLVM::AddrSpaceCastOp::create(
        b, LLVM::LLVMPointerType::get(b.getContext(), /*addressSpace=*/7),
        getPointer(ring, first));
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

/// Has the first lane say what the stage holds, and every lane arrive once its
/// own copies have landed.
void WarpgroupDistributor::publish(Value ticket, Value parts, Value bytes) {
  Value full = getBarrier(ticket, /*full=*/true);
  b.when(b.equal(getProducers().lane, 0), [&] {
    memref::StoreOp::create(b, parts, contents, getStage(ticket));
    NVVM::MBarrierArriveExpectTxOp::create(b, b.getI64Type(), full, bytes,
                                           NVVM::MemScopeKind::CTA,
                                           /*relaxed=*/false, Value());
  });
  if (hasAsyncCopies)
    NVVM::CpAsyncMBarrierArriveOp::create(b, full, /*noinc=*/true);
  if (hasStores) {
    fenceAsyncProxy(b);
    arrive(full);
  }
}

void WarpgroupDistributor::fill(Value ticket) {
  Values none = {b.i32(1), b.i32(0)};
  Value isFirst = schedule.getProducers() == 32
                      ? Value()
                      : b.equal(warp, schedule.getThreads() / 32);
  Values loaded = b.when(isFirst, none, [&] {
    Values result = none;
    for (unsigned side : {0, 1})
      if (boxes[side].map)
        result[0] = loadBoxes(side, ticket, result[1]);
    return result;
  });
  for (unsigned side : {0, 1})
    if (!boxes[side].map && good)
      copy(matrices[side], getStage(ticket), getProducers());
  // There are at most 16 parts, and a stage with none is not yet the end.
  Value parts = arith::OrIOp::create(
      b, arith::AndIOp::create(b, loaded[0], b.i32(0xffff)), b.i32(0x10000));
  publish(ticket, parts, loaded[1]);
}

//===----------------------------------------------------------------------===//
// Steps
//===----------------------------------------------------------------------===//

/// Adds the gathers under `tile` that check their values.
static void findChecks(Value tile, SetVector<Operation *> &found) {
  Operation *op = tile.getDefiningOp();
  if (!op || !isa<VectorType>(tile.getType()))
    return;
  if (auto gather = dyn_cast<GatherOp>(op); gather && gather.getBound())
    found.insert(op);
  for (Value operand : op->getOperands())
    findChecks(operand, found);
}

/// Combines what all the producers have found.
Value WarpgroupDistributor::shareSurvey(Value found, Value first) {
  for (int64_t bit = 1; bit < 32; bit *= 2)
    found = arith::OrIOp::create(
        b, found,
        shuffle(b, b.index(0), 32, found, b.index(bit), /*butterfly=*/true));
  int64_t warps = schedule.getProducers() / 32;
  if (warps == 1)
    return found;
  Value parity = b.rem(b.div(first, kSurveyed), 2), row = b.mul(parity, warps);
  Value barrier = getPointer(barriers, b.index(2 * schedule.getStages()));
  NVVM::SyncWarpOp::create(b, b.i32(-1));
  b.when(b.equal(b.rem(thread, 32), 0), [&] {
    memref::StoreOp::create(b, found, findings,
                            b.add(row, b.div(getProducers().lane, 32)));
    arrive(barrier);
  });
  wait(barrier, b.toI32(parity));
  for (int64_t other = 0; other < warps; ++other)
    found = arith::OrIOp::create(
        b, found, memref::LoadOp::create(b, findings, b.add(row, other)));
  return found;
}

/// Gives a bit for each of `count` outer steps from `first`, which is clear if
/// one of its matrices is all padding. Reading the index tensors of many steps
/// at once also brings them into the cache.
Value WarpgroupDistributor::survey(Value first, Value count) {
  Values tests[2];
  SetVector<Operation *> checks, tested;
  int64_t samples = 1;
  for (auto [matrix, indices] : llvm::zip_equal(matrices, tests)) {
    findChecks(matrix.tile, checks);
    Operation *top = matrix.tile.getDefiningOp();
    auto gather = top->getNumOperands() == 1
                      ? top->getOperand(0).getDefiningOp<GatherOp>()
                      : matrix.gather;
    for (Value index :
         gather ? ValueRange(gather.getIndices()) : ValueRange()) {
      if (index.getDefiningOp<GatherOp>() && !variesAlong(index, contracted)) {
        indices.push_back(index);
        findChecks(index, tested);
      }
    }
    samples = std::max(samples, schedule.getTile()[matrix.freeAxis] /
                                    getGranule(indices, matrix.freeAxis));
  }
  // A bad index value must be reported even in a step that has no term.
  if ((tests[0].empty() && tests[1].empty()) || tested.size() < checks.size())
    return b.i32(-1);

  Crew crew = getProducers();
  Type word = b.getI64Type();
  int64_t atOnce =
      std::clamp<int64_t>(kSurveyed * samples / crew.size, 1, kLoadsAtOnce);
  auto look = [&](Value item, Value found) {
    Value step =
        arith::MinUIOp::create(b, b.div(item, samples), b.add(count, -1));
    enter(outer, b.add(first, step));
    enter(inner, b.index(0));
    sawBadIndex = b.zero(b.getI1Type());
    Value present[2];
    for (auto [side, matrix] : llvm::enumerate(matrices)) {
      Values offsets = getZeroOffsets();
      offsets[matrix.freeAxis] = b.div(
          b.mul(b.rem(item, samples), schedule.getTile()[matrix.freeAxis]),
          samples);
      present[side] = arith::ConstantIntOp::create(b, 1, 1);
      for (Value index : getSite(tests[side], offsets).indices)
        present[side] = b.both(b.compare(arith::CmpIPredicate::sge, index,
                                         b.zero(index.getType())),
                               present[side]);
    }
    Value bad = std::exchange(sawBadIndex, Value()), bits = b.zero(word);
    for (int64_t side : {0, 1})
      bits = b.add(
          bits,
          b.select(b.createOrFold<arith::OrIOp>(present[side], bad),
                   arith::ConstantIntOp::create(b, int64_t(1) << 32 * side, 64),
                   b.zero(word)));
    return arith::OrIOp::create(
        b, found,
        arith::ShLIOp::create(b, bits,
                              arith::IndexCastUIOp::create(b, word, step)));
  };
  Value found = b.loop(
      b.index(0), b.mul(count, samples), b.index(atOnce * crew.size),
      b.zero(word), [&](Value start, ValueRange carried) {
        Value all = carried[0];
        for (int64_t round = 0; round < atOnce; ++round)
          all = look(b.add(b.add(start, crew.lane), round * crew.size), all);
        return Values{all};
      })[0];
  found = shareSurvey(found, first);
  Value second =
      arith::ShRUIOp::create(b, found, arith::ConstantIntOp::create(b, 32, 64));
  return b.convert(arith::AndIOp::create(b, found, second), b.getI32Type());
}

void WarpgroupDistributor::produce() {
  // A barrier's phase before the first counts as complete.
  auto acquire = [&](Value ticket) {
    wait(getBarrier(ticket, /*full=*/false),
         arith::XOrIOp::create(b, getParity(ticket), b.i32(1)));
  };
  auto takeInnerStep = [&](Value step, ValueRange ticket) {
    enter(inner, step);
    acquire(ticket[0]);
    fill(ticket[0]);
    return Values{b.add(ticket[0], b.i32(1))};
  };
  Value steps = scalars.lookup(outer.getUpperBound());
  auto takeSurvey = [&](Value first, ValueRange tickets) {
    Value count = arith::MinUIOp::create(
        b, arith::SubIOp::create(b, steps, first), b.index(kSurveyed));
    Value wanted = makeUniform(b, b.toIndex(survey(first, count)));
    return b.loop(
        b.index(0), count, b.index(1), tickets,
        [&](Value step, ValueRange ticket) {
          Value bit = b.rem(arith::ShRUIOp::create(b, wanted, step), 2);
          return b.when(b.equal(bit, 1), ticket, [&] {
            enter(outer, b.add(first, step));
            return b.loop(b.index(0), scalars.lookup(inner.getUpperBound()),
                          b.index(1), ticket, takeInnerStep);
          });
        });
  };
  Value last =
      b.loop(b.index(0), steps, b.index(kSurveyed), b.i32(0), takeSurvey)[0];
  acquire(last);
  publish(last, b.i32(0), b.i32(0));
}

} // namespace mlir::insum
