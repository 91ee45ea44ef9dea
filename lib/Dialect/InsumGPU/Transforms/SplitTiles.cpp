//===- SplitTiles.cpp - Large writes, a few registers at a time -----------===//
//
// A copy of the tile B[K[i],n] becomes
//
//     for each batch of 32 of the warp's rows:
//       gather K, a row to a lane
//       for each group of registers:
//         shuffle those rows of K, gather them from B, and store them
//
// So a lane has enough loads in flight, and neither its registers nor its code
// grow with the tile.
//
//===----------------------------------------------------------------------===//

#include "Coalescing.h"
#include "Dialect/InsumGPU/Utils/TileCloner.h"
#include "Parts.h"
#include "insum/Dialect/InsumGPU/Transforms/Passes.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::insum {
#define GEN_PASS_DEF_SPLITTILESPASS
#include "insum/Dialect/InsumGPU/Transforms/Passes.h.inc"

/// The asynchronous copies that a lane keeps in flight, the registers for other
/// loads, and the fewest of those loads.
static constexpr int64_t kMostCopies = 16, kMostRegisters = 32,
                         kFewestLoads = 8;
/// Narrow copies are so many that their addresses would spill, if each were
/// kept from step to step. They stay in a loop, with so many in its body.
static constexpr int64_t kMostNarrowCopies = 4;

namespace {
/// Splits a store or a scatter, whose tile is its first operand.
class Splitter {
public:
  Splitter(Operation *op, WarpParts smallest)
      : op(op), tile(op->getOperand(0)),
        layout(getLayout(tile).getWarpLayout()), b(op->getLoc(), op),
        smallest(smallest), group(smallest), batch(smallest) {}
  void run();

private:
  void survey(Value source);
  void planParts();
  bool copiesNarrowly() {
    auto store = dyn_cast<SharedStoreOp>(op);
    return store && store.getAsync() &&
           layout.getWidth() * getBytes(tile.getType()) < 16 &&
           smallest.getCount() >= kMostCopies;
  }
  void emitBatch(ValueRange origin);
  void emitUnlessRare(TileCloner cloner, function_ref<void()> emitRare);
  void emitElements(ValueRange origin);
  TileCloner at(const WarpParts &part, ValueRange origin) {
    return TileCloner(b).at({Coordinates(part.getShape()), layout, origin});
  }

  Operation *op;
  Value tile;
  LinearLayoutAttr layout;
  Emit b;
  WarpParts smallest, group, batch;
  /// Of a matrix, the axis that is not its vector's.
  int64_t rowAxis = -1;
  /// The outermost gathers that are the same all along a row.
  SetVector<Value> rowTiles;
  /// The selects whose true value takes a loop.
  SetVector<Operation *> rareSelects;
  DenseSet<Value> seen;
};
} // namespace

void Splitter::survey(Value source) {
  Operation *producer = source.getDefiningOp();
  if (!isTile(source) || !isRecomputable(producer) ||
      !seen.insert(source).second)
    return;
  if (isa<GatherOp>(producer) && rowAxis >= 0 &&
      !variesAlong(source, layout.getVector())) {
    rowTiles.insert(source);
    return;
  }
  if (auto select = dyn_cast<arith::SelectOp>(producer);
      select && isTile(select.getCondition()) &&
      select.getTrueValue().getDefiningOp<scf::ForOp>())
    rareSelects.insert(select);
  for (Value operand : producer->getOperands())
    survey(operand);
}

void Splitter::planParts() {
  Coordinates axes = listAxes(tile);
  int64_t vector = layout.getVector();
  if (llvm::is_contained(axes, vector)) {
    llvm::erase(axes, vector);
    rowAxis = axes.size() == 1 ? axes[0] : -1;
    axes.insert(axes.begin(), vector);
  }
  for (Value operand : op->getOperands())
    survey(operand);
  auto grow = [&](WarpParts &parts, function_ref<bool()> wantsMore) {
    for (int64_t axis : axes)
      while (wantsMore() &&
             (rowTiles.empty() || axis != rowAxis ||
              parts.getShape()[axis] < kWarpSize) &&
             parts.grow(axis))
        ;
  };
  auto store = dyn_cast<SharedStoreOp>(op);
  int64_t words =
      llvm::divideCeil(layout.getWidth() * getBytes(tile.getType()), 4);
  int64_t most = !store ? kFewestLoads
                 : store.getAsync()
                     ? (copiesNarrowly() ? kMostNarrowCopies : kMostCopies)
                     : std::max(kMostRegisters / words, kFewestLoads);
  grow(group, [&] { return smallest.within(group).getCount() < most; });
  grow(batch = group, [] { return true; });
}

/// The usual way takes the false value of each rare select, and is short and
/// straight. `emitRare` serves if that is wrong for any lane.
void Splitter::emitUnlessRare(TileCloner cloner,
                              function_ref<void()> emitRare) {
  Value isRare;
  for (Operation *rare : llvm::reverse(rareSelects)) {
    auto select = cast<arith::SelectOp>(rare);
    Value usual = cloner.get(select.getFalseValue());
    cloner.parts[select] = usual;
    Value found =
        AnyOp::create(b, b.getI1Type(), cloner.get(select.getCondition()));
    isRare = isRare ? arith::OrIOp::create(b, isRare, found) : found;
  }
  if (!isRare) {
    cloner.cloneWrite(op);
    return;
  }
  auto branch = scf::IfOp::create(b, isRare, /*withElseRegion=*/true);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPoint(branch.elseYield());
  cloner.cloneWrite(op);
  b.setInsertionPoint(branch.thenYield());
  emitRare();
}

static void keepLoopRolled(Value number) {
  if (auto loop = dyn_cast<scf::ForOp>(number.getParentBlock()->getParentOp());
      loop && number == loop.getInductionVar())
    keepRolled(loop);
}

/// Takes a group an element to a lane at a time, which needs few registers.
void Splitter::emitElements(ValueRange origin) {
  LinearLayoutAttr narrow = createCoalesced(b.getContext(), group.getShape(),
                                            kWarpSize, layout.getVector(), 1);
  WarpParts elements = *WarpParts::of(group.getShape(), narrow);
  b.repeat(elements.getCount(), [&](Value number) {
    keepLoopRolled(number);
    TileCloner cloner =
        TileCloner(b).at({Coordinates(elements.getShape()), narrow,
                          elements.getOrigin(b, number, origin)});
    emitUnlessRare(cloner, [&] { cloner.cloneWrite(op); });
  });
}

void Splitter::emitBatch(ValueRange origin) {
  SmallVector<ThreadBit> lanes;
  for (int64_t step = 1; rowAxis >= 0 && step < kWarpSize; step *= 2)
    lanes.push_back({rowAxis, step});
  TileCloner alike = at(batch, origin);
  TileCloner apart =
      alike.at({Coordinates(batch.getShape()),
                LinearLayoutAttr::get(b.getContext(), -1, 1, lanes), origin});
  Values rows;
  for (Value each : rowTiles)
    rows.push_back((variesAlong(each, rowAxis) ? apart : alike).get(each));
  WarpParts groups = group.within(batch);
  b.repeat(groups.getCount(), [&](Value number) {
    if (copiesNarrowly())
      keepLoopRolled(number);
    Values offsets =
        groups.getOrigin(b, number, Values(origin.size(), b.index(0)));
    Values start = groups.getOrigin(b, number, origin);
    TileCloner cloner = at(group, start);
    for (auto [each, held] : llvm::zip_equal(rowTiles, rows))
      cloner.parts[each] = variesAlong(each, rowAxis)
                               ? SliceOp::create(b, cloner.getType(each), held,
                                                 offsets[rowAxis], rowAxis)
                               : held;
    emitUnlessRare(cloner, [&] { emitElements(start); });
  });
}

void Splitter::run() {
  planParts();
  b.when(batch.isFirstCopy(b), [&] {
    Values corner = batch.getWarpOrigin(b);
    b.repeat(batch.getCount(), [&](Value number) {
      emitBatch(batch.getOrigin(b, number, corner));
    });
  });
  eraseWithSources(op);
}

/// Whether `source` is a load that would read the same if it came at `write`.
static bool canDelay(Operation *source, Operation *write) {
  auto load = dyn_cast<SharedLoadOp>(source);
  auto view = load ? load.getShared().getDefiningOp<SharedViewOp>() : nullptr;
  // Several stores may share the work on what a ring has brought.
  if (!view || (isa<SharedStoreOp>(write) &&
                view.getBuffer().getParentBlock() != write->getBlock()))
    return false;
  Block *block = source->getBlock();
  while (!block->findAncestorOpInBlock(*write))
    block = block->getParentOp()->getBlock();
  Operation *first = block->findAncestorOpInBlock(*source),
            *last = block->findAncestorOpInBlock(*write);
  auto isHarmless = [&](Operation *user) {
    Operation *outer = block->findAncestorOpInBlock(*user);
    return !outer || outer->isBeforeInBlock(first) ||
           last->isBeforeInBlock(outer) ||
           isa<SharedLoadOp, MatmulOp, SharedViewOp, memref::LoadOp>(user);
  };
  return llvm::all_of(view.getBuffer().getUsers(), [&](Operation *user) {
    return isHarmless(user) && (!isa<SharedViewOp>(user) ||
                                llvm::all_of(user->getUsers(), isHarmless));
  });
}

static LogicalResult splitTiles(TileKernel kernel) {
  if (!kernel.isBlock())
    return success();
  SmallVector<Operation *> writes;
  kernel.function.walk([&](Operation *op) {
    if (isa<SharedStoreOp>(op) ||
        (isa<ScatterOp>(op) && (kernel.schedule.getFamily() == Family::Tiles ||
                                kernel.schedule.isStaged())))
      writes.push_back(op);
  });
  for (Operation *op : writes) {
    Value tile = op->getOperand(0);
    std::optional<WarpParts> parts =
        WarpParts::of(getTileShape(tile), getLayout(tile));
    SetVector<Operation *> sources;
    if (parts && getLayout(tile).getNumThreads() >= kWarpSize &&
        llvm::all_of(op->getOperands(), [&](Value operand) {
          return !isTile(operand) ||
                 succeeded(
                     collectSources(operand, sources, [&](Operation *source) {
                       return canDelay(source, op);
                     }));
        }))
      Splitter(op, *parts).run();
  }
  eraseDeadOps(kernel);
  return success();
}

namespace {
struct SplitTilesPass : impl::SplitTilesPassBase<SplitTilesPass> {
  void runOnOperation() override {
    if (failed(
            forEachKernel(getOperation(), TileForm::WithLayouts, splitTiles)))
      signalPassFailure();
  }
};
} // namespace
} // namespace mlir::insum
