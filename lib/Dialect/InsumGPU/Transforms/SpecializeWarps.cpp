//===- SpecializeWarps.cpp - A kernel as producers and consumers ----------===//
//
// The consumers run the whole kernel, less the copies of its nests. The
// producers run those copies, and the loops and branches round them. The two
// meet only in the rings, so the next worker's stages fill while this one's
// sums are scattered.
//
//===----------------------------------------------------------------------===//

#include "Dialect/InsumGPU/Utils/Offsets.h"
#include "Dialect/InsumGPU/Utils/Shuffle.h"
#include "Producers.h"
#include "insum/Dialect/InsumGPU/Transforms/Passes.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include <list>

namespace mlir::insum {

namespace {
/// Rewrites a nest as the consumers' loop over full stages.
class Consumers {
public:
  Consumers(Emit &b, Nest &nest, const Producers &producers)
      : b(b), nest(nest), producers(producers), ring(producers.getRing()),
        matmul(nest.getLoneMatmul()),
        holds(matmul && (matmul.getBitmap() || matmul.getHold())),
        lags(matmul && !matmul.sumsApart() && ring.stages > (holds ? 2 : 3)) {}
  void run();

private:
  void release(Value ticket, Value condition = nullptr);
  void releasePrevious(Value ticket);
  Value getOwnParts(Value contents);
  Values takeStep(Value ticket, ValueRange carried, Value contents);

  Emit &b;
  Nest &nest;
  const Producers &producers;
  const RingBarriers &ring;
  MatmulOp matmul;
  /// Whether A or its metadata is in registers. The last step's wgmma must then
  /// end before those are loaded again.
  bool holds;
  /// Whether a step's wgmma runs on into the next, as the ring can spare a
  /// stage.
  bool lags;
  Value first;
};
} // namespace

/// Tells the producers that this warp has done with a stage.
void Consumers::release(Value ticket, Value condition) {
  NVVM::SyncWarpOp::create(b, b.i32(-1));
  b.when(b.both(condition, b.equal(b.rem(createThreadId(b), kWarpSize), 0)),
         [&] { ring.arrive(b, ring.getEmpty(b, ticket)); });
}

void Consumers::releasePrevious(Value ticket) {
  release(b.add(ticket, b.i32(-1)),
          b.compare(arith::CmpIPredicate::ne, ticket, first));
}

/// The bits of a stage's parts that are this warpgroup's.
Value Consumers::getOwnParts(Value contents) {
  Distribution sums(matmul);
  int64_t n = matmul.getN(), width = matmul.getInstructionWidth();
  Value start = applyMap(b, sums.getThreadMap(n).restrictTo(-kWarpgroupSize),
                         b.mul(createWarpId(b), kWarpSize));
  return b.rem(b.createOrFold<arith::ShRUIOp>(contents, b.div(start, width)),
               int64_t(1) << 8 * sums.getStarts(n).size() / width);
}

Values Consumers::takeStep(Value ticket, ValueRange carried, Value contents) {
  if (producers.copiesMatrixByLanes())
    fenceAsyncProxy(b);
  if (lags && holds) {
    NVVM::WgmmaWaitGroupSyncOp::create(b, 0);
    releasePrevious(ticket);
  }
  Value parts = producers.skipsParts() ? getOwnParts(contents) : nullptr;
  if (parts)
    matmul.getPartsMutable().assign(parts);
  if (lags)
    matmul.setPending(holds || parts ? MatmulOp::kAnyPending : 1);
  // Steps are left out only where nothing needs their number.
  Value step = arith::IndexCastUIOp::create(
      b, b.getIndexType(), arith::SubIOp::create(b, ticket, first));
  Values next = nest.moveStep(b, step, ring.getStage(b, ticket), carried);
  if (!matmul)
    deferWaits(b, next);
  if (lags && !holds && parts) {
    NVVM::WgmmaWaitGroupSyncOp::create(b, 1);
    // With no part here, the group still running is the last stage's.
    b.when(b.equal(parts, 0),
           [&] { NVVM::WgmmaWaitGroupSyncOp::create(b, 0); });
  }
  if (!lags)
    release(ticket);
  else if (!holds)
    releasePrevious(ticket);
  next.insert(next.begin(), b.add(ticket, b.i32(1)));
  return next;
}

void Consumers::run() {
  b.setInsertionPoint(nest.getOuter());
  b.setLoc(nest.getOuter().getLoc());
  first = ring.loadTicket(b);
  Values start = {first};
  llvm::append_range(start, nest.getOuter().getInitArgs());
  auto waitForStage = [&](ValueRange carried) {
    ring.waitUntilFull(b, carried[0]);
    Value contents =
        makeUniform(b, b.toIndex(memref::LoadOp::create(
                           b, ring.contents, ring.getStage(b, carried[0]))));
    Values passed = {b.less(b.index(0), contents)};
    llvm::append_range(passed, carried);
    passed.push_back(contents);
    return passed;
  };
  Values end = b.loopWhile(start, waitForStage, [&](ValueRange passed) {
    return takeStep(passed[0], passed.drop_front().drop_back(), passed.back());
  });
  if (lags)
    end[1] = MatmulWaitOp::create(b, end[1].getType(), end[1]);
  if (nest.isNested()) {
    if (lags)
      releasePrevious(end[0]);
    release(end[0]);
    ring.storeTicket(b, b.add(end[0], b.i32(1)));
  }
  nest.replace(b, ArrayRef(end).drop_front().drop_back(),
               /*frees=*/!nest.getOuter()->getParentOfType<scf::ForOp>());
}

/// Gives the branch between the roles, with the consumers' code in it. The
/// scalars that the kernel starts with stay before it.
static scf::IfOp splitRoles(Emit &b, TileKernel kernel) {
  Block &body = kernel.getBody();
  b.setInsertionPoint(body.getTerminator());
  auto roles = scf::IfOp::create(b, arith::ConstantIntOp::create(b, 1, 1),
                                 /*withElseRegion=*/true);
  Operation *end = roles.getCondition().getDefiningOp();
  auto isOwn = [&](Value value) {
    return isTile(value) || value.getParentBlock() == roles.thenBlock();
  };
  bool hasBegun = false;
  for (Operation &op : llvm::make_early_inc_range(
           llvm::make_range(body.begin(), end->getIterator()))) {
    hasBegun |= op.getNumRegions() > 0 ||
                (!isa<GatherOp, SharedStoreOp>(op) &&
                 hasEffect<MemoryEffects::Write>(&op)) ||
                llvm::any_of(op.getUsers(), llvm::IsaPred<memref::DeallocOp>);
    if (hasBegun || llvm::any_of(op.getOperands(), isOwn) ||
        llvm::any_of(op.getResults(), isOwn))
      op.moveBefore(roles.thenYield());
  }
  b.setInsertionPoint(roles);
  return roles;
}

using ProducersOf = DenseMap<Operation *, Producers *>;

/// Emits the producers' way through a block of the consumers.
static void follow(Emit &b, Block &block, TileCloner cloner,
                   const ProducersOf &nests) {
  for (Operation &op : block) {
    if (Producers *producers = nests.lookup(&op)) {
      producers->produce(cloner);
      continue;
    }
    if (llvm::none_of(nests,
                      [&](auto nest) { return op.isAncestor(nest.first); }))
      continue;
    Values bounds;
    for (Value bound : op.getOperands().take_front(3))
      bounds.push_back(cloner.get(bound));
    if (auto loop = dyn_cast<scf::ForOp>(op)) {
      b.loop(bounds[0], bounds[1], bounds[2], {}, [&](Value at, ValueRange) {
        TileCloner inside = cloner;
        inside.scalars.map(loop.getInductionVar(), at);
        follow(b, *loop.getBody(), inside, nests);
        return Values();
      });
      continue;
    }
    auto branch = scf::IfOp::create(b, bounds[0], !op.getRegion(1).empty());
    for (auto [from, to] : llvm::zip(op.getRegions(), branch->getRegions())) {
      OpBuilder::InsertionGuard guard(b);
      if (from.empty())
        continue;
      b.setInsertionPointToStart(&to.front());
      follow(b, from.front(), cloner, nests);
    }
  }
}

/// Bounds the blocks on a multiprocessor by the consumers' registers, and moves
/// the producers' registers to them if they need more.
static void shareRegisters(Emit &b, TileKernel kernel, scf::IfOp roles,
                           bool gathersRows) {
  int64_t sums = 0, products = 0;
  bool splitsRight = false, isDeep = false;
  kernel.function.walk([&](MatmulOp op) {
    // A series has the sums of its step, and the totals.
    if (op.getPrevious()) {
      sums = 2 * op.countRegisters();
      splitsRight |= op.getRhs() != op.getPrevious().getRhs();
      isDeep |= op.getDepth() > 32;
      return;
    }
    ++products;
    // The work between two products takes about as many as a left matrix has.
    sums += op.countRegisters() + (isTile(op.getLhs()) ? op.getDepth() / 2 : 0);
  });
  // Each quarter of a multiprocessor has 512 registers for each lane.
  constexpr int64_t kOtherRegisters = 40;
  int64_t warps = 4 * (512 / std::max<int64_t>(sums + kOtherRegisters, 96));
  ScheduleAttr schedule = kernel.schedule;
  kernel.function->setAttr(
      NVVM::NVVMDialect::getMinctasmAttrName(),
      b.getI32IntegerAttr(std::max<int64_t>(
          1, kWarpSize * warps /
                 (schedule.getThreads() + schedule.getProducers()))));
  bool needsMore =
      splitsRight || isDeep
          ? sums >= 128
          : sums > 128 && (products > 1 || schedule.getPersistent());
  if (!canMoveRegisters(schedule) || !needsMore)
    return;
  // Producers that only follow a chain's steps need fewer, and those that
  // gather rows need more, if the consumers can spare them.
  int64_t more = products > 1 && !gathersRows ? 8 : 0;
  if (isDeep && !splitsRight)
    more = -24;
  else if (gathersRows && products == 2)
    more = -8;
  b.setInsertionPointToStart(roles.thenBlock());
  NVVM::SetMaxRegisterOp::create(b, 224 + more,
                                 NVVM::SetMaxRegisterAction::increase);
  b.setInsertionPointToStart(roles.elseBlock());
  NVVM::SetMaxRegisterOp::create(b, 56 - 2 * more,
                                 NVVM::SetMaxRegisterAction::decrease);
}

void specializeWarps(TileKernel kernel) {
  ScheduleAttr schedule = kernel.schedule;
  SmallVector<Nest, 1> nests =
      Nest::findAll(kernel, /*elsewhere=*/true, schedule.getProducers());
  Emit b(kernel.function.getLoc(), kernel.function.getContext());
  scf::IfOp roles = splitRoles(b, kernel);
  TileCloner cloner(b, roles);
  std::list<Producers> all;
  ProducersOf producers;
  for (Nest &nest : nests) {
    producers[nest.getOuter()] = &all.emplace_back(b, nest, kernel);
    all.back().setUp(cloner);
  }
  gpu::BarrierOp::create(b);
  roles.getConditionMutable().assign(
      b.less(createWarpId(b), b.index(schedule.getThreads() / kWarpSize)));

  b.setInsertionPoint(roles.elseYield());
  follow(b, *roles.thenBlock(), cloner, producers);
  for (Producers &each : all)
    each.finish();
  for (auto [nest, each] : llvm::zip_equal(nests, all))
    Consumers(b, nest, each).run();
  shareRegisters(
      b, kernel, roles,
      llvm::any_of(all, std::mem_fn(&Producers::copiesMatrixByLanes)));
  kernel.function->setAttr(kConsumersAttrName,
                           b.getI64IntegerAttr(schedule.getThreads()));
}

} // namespace mlir::insum
