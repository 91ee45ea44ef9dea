//===- Nests.cpp - Loops whose copies can run ahead -----------------------===//

#include "Nests.h"
#include "Dialect/InsumGPU/Utils/Swizzles.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Transforms/LoopInvariantCodeMotionUtils.h"

namespace mlir::insum {

MatmulOp RingTile::getWarpgroupUser() {
  Value view = store.getShared();
  MatmulOp first;
  for (OpOperand &use : view.getUses()) {
    if (use.getOwner() == store)
      continue;
    auto matmul = dyn_cast<MatmulOp>(use.getOwner());
    if (!matmul || !matmul.getWarpgroups() || use.getOperandNumber() > 1)
      return nullptr;
    first = first && first->isBeforeInBlock(matmul) ? first : matmul;
  }
  return first;
}

void RingTile::allocate(Emit &b, int64_t stages) {
  int64_t alignment = SharedMatrix::of(type) ? kMatrixAlignment : kChunkBytes;
  stride = llvm::alignTo(type.getSize(), alignment / getBytes(type.getTile()));
  ring = allocateShared(b, type.getElementType(), stages * stride, alignment);
}

Value RingTile::getStage(Emit &b, Value stage) const {
  return SharedViewOp::create(b, type, ring, b.mul(stage, stride));
}

void RingTile::fill(Emit &b, const TileCloner &step, Value stage) {
  Operation *copied = step.at({Coordinates(type.getShape()), copy.layout})
                          .cloneWrite(store, getStage(b, stage));
  cast<SharedStoreOp>(copied).setAsync(copy.async);
}

/// Whether `value` can be computed before its turn: from what lies outside
/// `scope`, the positions of loops, and memory that does not change.
static bool isKnownAhead(Value value, Operation *scope,
                         DenseSet<Value> &known) {
  if (!known.insert(value).second)
    return true;
  Operation *op = value.getDefiningOp();
  Operation *parent = value.getParentBlock()->getParentOp();
  if (isTile(value) ? !op || !isRecomputable(op) : !scope->isAncestor(parent))
    return !isTile(value);
  if (!op) {
    auto loop = dyn_cast<scf::ForOp>(parent);
    return loop ? value == loop.getInductionVar()
                : isa<FunctionOpInterface>(parent);
  }
  return isRepeatable(op) &&
         llvm::all_of(op->getOperands(), [&](Value operand) {
           return (isTile(value) || !isTile(operand)) &&
                  isKnownAhead(operand, scope, known);
         });
}

static bool areKnownAhead(ValueRange values, Operation *scope) {
  DenseSet<Value> known;
  return llvm::all_of(
      values, [&](Value value) { return isKnownAhead(value, scope, known); });
}

/// Whether another role can follow the kernel to each step of `op`.
static bool canFollow(Operation *op, Operation *kernel) {
  for (; op != kernel; op = op->getParentOp())
    if (!isa<scf::ForOp, scf::IfOp>(op) ||
        !areKnownAhead(op->getOperands().take_front(3), kernel))
      return false;
  return true;
}

/// Whether the parent of `inner` is a loop that does nothing else.
static bool isPerfectlyNested(scf::ForOp inner) {
  auto outer = dyn_cast<scf::ForOp>(inner->getParentOp());
  return outer && outer.getInductionVar().getType().isIndex() &&
         inner->getNextNode() == outer.getBody()->getTerminator() &&
         llvm::equal(inner.getInitArgs(), outer.getRegionIterArgs()) &&
         llvm::equal(inner.getResults(), outer.getYieldedValues()) &&
         llvm::all_of(outer.getRegionIterArgs(),
                      [](Value carried) { return carried.hasOneUse(); }) &&
         llvm::all_of(
             outer.getBody()->without_terminator(),
             [&](Operation &op) { return &op == inner || isRepeatable(&op); });
}

/// Moves the bounds of `inner` out of `outer`, and says whether all could go.
static bool hoistBounds(scf::ForOp inner, scf::ForOp outer) {
  moveLoopInvariantCode(outer);
  return llvm::all_of(inner->getOperands().take_front(3), [&](Value bound) {
    return outer.isDefinedOutsideOfLoop(bound);
  });
}

/// Whether `store` is all that writes a buffer, which lasts for one step.
static bool fillsBuffer(SharedStoreOp store) {
  auto view = store.getShared().getDefiningOp<SharedViewOp>();
  auto buffer =
      view ? view.getBuffer().getDefiningOp<memref::AllocOp>() : nullptr;
  return buffer && buffer->getBlock() == store->getBlock() &&
         getTileShape(store.getTile()) == view.getType().getShape() &&
         llvm::count_if(view->getUsers(), llvm::IsaPred<SharedStoreOp>) == 1 &&
         llvm::all_of(buffer->getUsers(), [&](Operation *user) {
           return user == view || isa<memref::DeallocOp>(user);
         });
}

MatmulOp Nest::findLoneMatmul() {
  scf::ForOp loop = loops.back();
  auto matmul = loop.getNumResults() == 1
                    ? loop.getYieldedValues()[0].getDefiningOp<MatmulOp>()
                    : nullptr;
  if (!matmul || matmul.getAccumulator() != loop.getRegionIterArg(0) ||
      !matmul->hasOneUse() || !matmul.getAccumulator().hasOneUse())
    return nullptr;
  return hasOnly([&](Operation *op) { return op == matmul || isPure(op); })
             ? matmul
             : nullptr;
}

/// Whether the tiles of a step come from its two copies alone, and the sums of
/// a series are added to the totals.
bool Nest::isSeries() {
  scf::ForOp loop = loops.back();
  auto total = loop.getNumResults() == 1
                   ? loop.getYieldedValues()[0].getDefiningOp<arith::AddFOp>()
                   : nullptr;
  auto last = total ? total.getRhs().getDefiningOp<MatmulOp>() : nullptr;
  return last && last.getPrevious() && tiles.size() == 2 &&
         total.getLhs() == loop.getRegionIterArg(0) &&
         hasOnly([](Operation *op) {
           return isa<MatmulOp, SharedLoadOp, SharedStoreOp>(op) ||
                  (isPure(op) && !isa<IotaOp>(op));
         });
}

/// Besides the copies.
bool Nest::hasOnly(function_ref<bool(Operation *)> isAllowed) {
  SetVector<Operation *> copies;
  for (RingTile &tile : tiles) {
    (void)collectSources(tile.getTile(), copies);
    copies.insert(tile.store);
  }
  auto isAccountedFor = [&](Operation *op) -> WalkResult {
    return success(copies.contains(op) || llvm::is_contained(loops, op) ||
                   isAllowed(op) ||
                   isa<memref::AllocOp, memref::DeallocOp, memref::LoadOp>(op));
  };
  return !getOuter().walk(isAccountedFor).wasInterrupted();
}

SmallVector<Nest, 1> Nest::findAll(TileKernel kernel, bool elsewhere,
                                   int64_t threads) {
  SmallVector<scf::ForOp> all;
  kernel.function.walk([&](scf::ForOp loop) { all.push_back(loop); });
  SmallVector<Nest, 1> nests;
  for (scf::ForOp loop : all) {
    if (loop.getOps<SharedStoreOp>().empty() ||
        !loop.getInductionVar().getType().isIndex() ||
        (!nests.empty() && loop->isAncestor(nests.back().getOuter())) ||
        (elsewhere && !canFollow(loop, kernel.function)))
      continue;
    Nest nest;
    nest.loops = {loop};
    if (auto outer = loop->getParentOfType<scf::ForOp>();
        isPerfectlyNested(loop) && hoistBounds(loop, outer))
      nest.loops.insert(nest.loops.begin(), outer);
    Operation *scope = elsewhere ? kernel.function : nest.getOuter();
    for (SharedStoreOp store : loop.getOps<SharedStoreOp>()) {
      SharedTileType type = store.getShared().getType();
      if (fillsBuffer(store) && areKnownAhead(store.getTile(), scope))
        nest.tiles.push_back(
            {store, type, planCopy(store.getTile(), threads, type)});
    }
    nest.nested = nest.getOuter()->getParentOp() != kernel.function;
    nest.lone = nest.findLoneMatmul();
    nest.oneProduct = nest.lone || nest.isSeries();
    if (!nest.tiles.empty())
      nests.push_back(std::move(nest));
  }
  return nests;
}

Value Nest::countSteps(Emit &b, TileCloner &cloner, scf::ForOp loop) {
  if (!loop)
    return b.index(1);
  Value end = cloner.get(loop.getUpperBound());
  Value length =
      b.createOrFold<arith::SubIOp>(end, cloner.get(loop.getLowerBound()));
  return b.createOrFold<arith::CeilDivUIOp>(
      b.createOrFold<arith::MaxSIOp>(length, b.index(0)),
      cloner.get(loop.getStep()));
}

void Nest::enter(Emit &b, TileCloner &cloner, scf::ForOp loop, Value step) {
  if (!loop)
    return;
  Value offset =
      b.createOrFold<arith::MulIOp>(step, cloner.get(loop.getStep()));
  cloner.scalars.map(loop.getInductionVar(),
                     b.add(offset, cloner.get(loop.getLowerBound())));
}

void Nest::enter(Emit &b, TileCloner &cloner, Value step) const {
  // With no steps this is never used, but it may be divided by all the same.
  Value count = b.createOrFold<arith::MaxUIOp>(
      countSteps(b, cloner, getInner()), b.index(1));
  enter(b, cloner, getOuter(), b.createOrFold<arith::DivUIOp>(step, count));
  enter(b, cloner, getInner(), b.createOrFold<arith::RemUIOp>(step, count));
}

Values Nest::moveStep(Emit &b, Value step, Value stage, ValueRange carried) {
  TileCloner position(b);
  enter(b, position, step);
  for (RingTile &tile : tiles) {
    auto view = tile.store.getShared().getDefiningOp<SharedViewOp>();
    Operation *buffer = view.getBuffer().getDefiningOp();
    view.replaceAllUsesWith(tile.getStage(b, stage));
    eraseWithSources(tile.store);
    for (Operation *user : llvm::make_early_inc_range(buffer->getUsers()))
      user->erase();
    buffer->erase();
  }
  for (scf::ForOp loop : loops) {
    loop.getInductionVar().replaceAllUsesWith(
        position.get(loop.getInductionVar()));
    for (Operation &op :
         llvm::make_early_inc_range(loop.getBody()->without_terminator()))
      if (&op != loops.back())
        op.moveBefore(b.getInsertionBlock(), b.getInsertionPoint());
  }
  for (auto [old, now] :
       llvm::zip_equal(loops.back().getRegionIterArgs(), carried))
    old.replaceAllUsesWith(now);
  return loops.back().getYieldedValues();
}

void Nest::replace(Emit &b, ValueRange results, bool frees) {
  for (RingTile &tile : tiles)
    if (frees)
      memref::DeallocOp::create(b, tile.ring);
  getOuter().replaceAllUsesWith(results);
  getOuter().erase();
}

} // namespace mlir::insum
