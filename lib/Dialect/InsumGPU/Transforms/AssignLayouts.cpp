//===- AssignLayouts.cpp - Which threads hold each tile -------------------===//
//
// Some tiles have a layout of their own, as an accumulator has its
// instruction's. Those flow forward, through loops and elementwise ops. Then
// each use asks for a layout, from the scatters backward. A tile that comes
// straight from memory is made in whatever layout is asked for, once for each.
// Any other is converted.
//
//===----------------------------------------------------------------------===//

#include "Coalescing.h"
#include "Dialect/InsumGPU/Utils/Addressing.h"
#include "Matmuls.h"
#include "insum/Dialect/InsumGPU/Transforms/Passes.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::insum {
#define GEN_PASS_DEF_ASSIGNLAYOUTSPASS
#include "insum/Dialect/InsumGPU/Transforms/Passes.h.inc"

namespace {
class LayoutAssigner {
public:
  explicit LayoutAssigner(TileKernel kernel)
      : kernel(kernel), schedule(kernel.schedule),
        onTensorCores(schedule.getFamily() == Family::Tiles),
        lanes(LinearLayoutAttr::of(schedule.getLayout())) {}
  LogicalResult run();

private:
  bool liesAcross(GatherOp op);
  LogicalResult findOwnLayouts();
  void layOutParts(MatmulOp op);
  bool inherit(Value tile, ValueRange sources);
  LinearLayoutAttr getUsualLayout(Value tile);
  LinearLayoutAttr getScatterLayout(ScatterOp op);

  void want(OpOperand &use, LinearLayoutAttr layout) {
    if (isTile(use.get()))
      pending.emplace_back(&use, layout);
  }
  void assign(Value tile, LinearLayoutAttr layout);
  void wantOperands(Operation *op, LinearLayoutAttr layout);
  bool comesFromRing(Operation *user, Value tile);
  void wantStaged(OpOperand &use, LinearLayoutAttr layout);
  Value obtain(Value tile, LinearLayoutAttr layout);
  void settle();

  TileKernel kernel;
  ScheduleAttr schedule;
  bool onTensorCores;
  /// Whether some product feeds elementwise work in its own loop.
  bool isChain = false;
  LinearLayoutAttr lanes;
  DenseMap<Value, LinearLayoutAttr> own;
  DenseMap<std::pair<Value, LinearLayoutAttr>, Value> copies;
  SmallVector<std::pair<OpOperand *, LinearLayoutAttr>> pending;
};
} // namespace

/// The values of a loop or a branch that stand for one tile, and the operands
/// that give it.
static std::pair<Values, SmallVector<OpOperand *>> findCarried(Value tile) {
  Operation *op = tile.getDefiningOp();
  auto loop =
      dyn_cast<scf::ForOp>(op ? op : tile.getParentBlock()->getParentOp());
  if (!loop && !isa_and_present<scf::IfOp>(op))
    return {};
  unsigned number = op ? cast<OpResult>(tile).getResultNumber()
                       : cast<BlockArgument>(tile).getArgNumber() - 1;
  op = op ? op : loop;
  Values values = {op->getResult(number)};
  SmallVector<OpOperand *> sources;
  for (Region &region : op->getRegions())
    sources.push_back(&region.front().getTerminator()->getOpOperand(number));
  if (loop) {
    values.push_back(loop.getRegionIterArg(number));
    sources.push_back(&loop.getInitArgsMutable()[number]);
  }
  return {values, sources};
}

/// Returns whether the tile has gained a layout of its own.
bool LayoutAssigner::inherit(Value tile, ValueRange sources) {
  for (Value source : sources)
    if (LinearLayoutAttr layout = own.lookup(source))
      return own.try_emplace(tile, layout).second;
  return false;
}

/// The matrices of a series share the work that makes them, so the threads that
/// multiply do that. They keep the left one, and store rows of the right one.
void LayoutAssigner::layOutParts(MatmulOp op) {
  int64_t m = op.getM(), k = op.getK();
  ArrayRef<ThreadBit> warps = own[op].getWarps();
  bool canHold = llvm::all_of(
      warps, [&](ThreadBit bit) { return bit.step == 0 || bit.axis == m; });
  for (Value tile : {op.getLhs(), op.getRhs()}) {
    if (!tile.getDefiningOp() || !isElementwise(tile.getDefiningOp()))
      continue;
    SmallVector<ThreadBit> bits = {{k, 2}, {k, 4}, {m, 1}, {m, 2}, {m, 4}};
    llvm::append_range(bits, warps);
    int64_t width = std::clamp<int64_t>(
        getTileType(tile).getNumElements() / schedule.getThreads(), 2, 8);
    own.try_emplace(tile,
                    canHold && tile == op.getLhs()
                        ? LinearLayoutAttr::get(op.getContext(), k, 2, bits)
                        : createCoalesced(op.getContext(), getTileShape(tile),
                                          schedule.getThreads(), k, width,
                                          /*across=*/1));
  }
}

/// Whether a block's lanes would read this matrix against its rows. It is then
/// read along them, and passes through shared memory.
bool LayoutAssigner::liesAcross(GatherOp op) {
  if (!kernel.isBlock() || onTensorCores || schedule.isStaged() ||
      listAxes(op).size() != 2 || !Addressing::canCopyAsynchronously(op))
    return false;
  return planCopy(op, schedule.getThreads()).layout.getVector() !=
         lanes.getVector();
}

LogicalResult LayoutAssigner::findOwnLayouts() {
  SmallVector<ContractOp> products;
  kernel.function.walk([&](Operation *op) {
    if (auto gather = dyn_cast<GatherOp>(op); gather && gather.getLayout())
      own[gather] = LinearLayoutAttr::of(*gather.getLayout());
    else if (gather && liesAcross(gather))
      own[gather] = planCopy(gather, schedule.getThreads()).layout;
    else if (auto product = dyn_cast<ContractOp>(op); product && onTensorCores)
      products.push_back(product);
    else if (isa<ContractOp, SliceOp, MergeOp>(op) && !onTensorCores)
      own[op->getResult(0)] = lanes;
  });
  for (ContractOp op : products) {
    LinearLayoutAttr fragments;
    FailureOr<MatmulOp> matmul = convertToMatmul(op, kernel, fragments);
    if (failed(matmul))
      return failure();
    own[*matmul] = fragments;
    if (MatmulOp previous = matmul->getPrevious()) {
      layOutParts(previous);
      layOutParts(*matmul);
    }
    isChain |= llvm::any_of((*matmul)->getUsers(), [&](Operation *user) {
      return (isElementwise(user) || isa<ReduceOp>(user)) &&
             isa<scf::ForOp>(user->getParentOp()) &&
             user->getBlock() == (*matmul)->getBlock() &&
             (isPositiveZero(matmul->getAccumulator()) ||
              matmul->getPrevious());
    });
  }
  for (bool changed = true; std::exchange(changed, false);) {
    kernel.function.walk([&](Operation *op) {
      for (Value tile : llvm::make_filter_range(op->getResults(), isTile)) {
        if (isElementwise(op) || isa<ReduceOp>(op))
          inherit(tile, op->getOperands());
        auto [values, sources] = findCarried(tile);
        for (Value value : values)
          for (OpOperand *source : sources)
            changed |= inherit(value, source->get());
      }
    });
  }
  return success();
}

LinearLayoutAttr LayoutAssigner::getUsualLayout(Value tile) {
  if (LinearLayoutAttr layout = own.lookup(tile))
    return layout;
  return onTensorCores ? planCopy(tile, schedule.getThreads()).layout : lanes;
}

/// A persistent block keeps its ring, and so has no room to pass whole tiles
/// between warps. Each scatters the elements that it has.
LinearLayoutAttr LayoutAssigner::getScatterLayout(ScatterOp op) {
  if (!onTensorCores && !schedule.isStaged())
    return lanes;
  Coordinates shape(getTileShape(op.getTile()));
  LinearLayoutAttr sums = own.lookup(op.getTile());
  if (!sums || !schedule.getPersistent())
    return planScatter(op, shape, schedule.getThreads());
  for (int64_t &size : shape)
    size = std::min(size, kWarpSize);
  for (auto [axis, step] : sums.getWarps())
    if (step > 0)
      shape[axis] = std::min(shape[axis], step);
  LinearLayoutAttr warp = planScatter(op, shape, kWarpSize);
  SmallVector<ThreadBit> bits(warp.getThreads());
  llvm::append_range(bits, sums.getWarps());
  return LinearLayoutAttr::get(op.getContext(), warp.getVector(),
                               warp.getWidth(), bits);
}

/// An operand that several threads need is read from memory once, and then
/// shared.
void LayoutAssigner::wantStaged(OpOperand &use, LinearLayoutAttr layout) {
  Value tile = use.get();
  if (own.contains(tile) ||
      (!onTensorCores &&
       Distribution(getTileShape(tile), layout).getCopyBits() == 0))
    return want(use, layout);
  OpBuilder builder(use.getOwner());
  auto shared = ConvertLayoutOp::create(builder, tile.getLoc(),
                                        withLayout(tile, layout), tile);
  use.set(shared);
  want(shared.getSourceMutable(), planCopy(tile, schedule.getThreads()).layout);
}

static bool isCondition(Value tile) {
  return getElementTypeOrSelf(tile).isInteger(1);
}

/// Whether `op` works on a matrix, or gives a condition for one that does.
static bool meetsMatrix(Operation *op) {
  return isElementwise(op) && (listAxes(op->getResult(0)).size() > 1 ||
                               (isCondition(op->getResult(0)) &&
                                llvm::any_of(op->getUsers(), meetsMatrix)));
}

/// Whether a step of a chain of products loads `tile` for work between them,
/// which would otherwise wait for memory. A column is finished first.
bool LayoutAssigner::comesFromRing(Operation *user, Value tile) {
  auto loop = dyn_cast<scf::ForOp>(tile.getParentBlock()->getParentOp());
  if (!isChain || !loop || loop.getOps<MatmulOp>().empty() ||
      !meetsMatrix(user) || listAxes(tile).empty() || isCondition(tile) ||
      (listAxes(tile).size() > 1 && !tile.getDefiningOp<GatherOp>()))
    return false;
  SetVector<Operation *> sources;
  return succeeded(collectSources(tile, sources)) &&
         llvm::any_of(sources, [&](Operation *source) {
           return isa<GatherOp>(source) && loop->isAncestor(source) &&
                  !listAxes(source->getResult(0)).empty();
         });
}

void LayoutAssigner::wantOperands(Operation *op, LinearLayoutAttr layout) {
  for (OpOperand &use : op->getOpOperands()) {
    Value tile = use.get();
    if (!isTile(tile))
      continue;
    bool isAccumulator = use.getOperandNumber() == 2;
    if (isa<SliceOp>(op) || (isa<MatmulOp>(op) && !isAccumulator)) {
      want(use, getUsualLayout(tile));
    } else if (schedule.getStages() > 1 &&
               ((isa<ContractOp>(op) && !isAccumulator && kernel.isBlock()) ||
                comesFromRing(op, tile))) {
      wantStaged(use, layout);
    } else if (auto sum = dyn_cast<ReduceOp>(op);
               sum && use.getOperandNumber() == 0 &&
               (onTensorCores || !sum.getPairwise())) {
      // Each warp gets all that it must combine.
      SmallVector<ThreadBit> bits(layout.getThreads());
      for (ThreadBit &bit :
           MutableArrayRef(bits).take_back(layout.getWarps().size()))
        if (bit.step > 0 && !variesAlong(op->getResult(0), bit.axis))
          bit = {};
      want(use, LinearLayoutAttr::get(op->getContext(), layout.getVector(),
                                      layout.getWidth(), bits));
    } else {
      want(use, layout);
    }
  }
}

void LayoutAssigner::assign(Value tile, LinearLayoutAttr layout) {
  auto [values, sources] = findCarried(tile);
  for (Value value : values)
    value.setType(withLayout(value, layout));
  for (OpOperand *source : sources)
    want(*source, layout);
  if (!values.empty())
    return;
  tile.setType(withLayout(tile, layout));
  Operation *op = tile.getDefiningOp();
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    constant.setValueAttr(cast<SplatElementsAttr>(constant.getValue())
                              .resizeSplat(getTileType(tile)));
  if (auto gather = dyn_cast<GatherOp>(op))
    gather.removeLayoutAttr();
  wantOperands(op, layout);
}

Value LayoutAssigner::obtain(Value tile, LinearLayoutAttr layout) {
  if (auto converted = tile.getDefiningOp<ConvertLayoutOp>())
    tile = converted.getSource();
  Operation *op = tile.getDefiningOp();
  auto isFree = [&] {
    return op && isRecomputable(op) &&
           !(isa<GatherOp>(op) && own.contains(tile));
  };
  if (LinearLayoutAttr fixed = own.lookup(tile); !getLayout(tile))
    assign(tile, fixed && !isFree() ? fixed : layout);
  if (getLayout(tile) == layout)
    return tile;
  if (Value known = copies.lookup({tile, layout}))
    return known;
  OpBuilder builder(tile.getContext());
  builder.setInsertionPointAfterValue(tile);
  Value copy;
  if (isFree()) {
    copy = builder.clone(*op)->getResult(0);
    inherit(copy, tile);
    assign(copy, layout);
  } else {
    copy = ConvertLayoutOp::create(builder, tile.getLoc(),
                                   withLayout(tile, layout), tile);
  }
  return copies[{tile, layout}] = copy;
}

void LayoutAssigner::settle() {
  while (!pending.empty()) {
    auto [use, layout] = pending.pop_back_val();
    use->set(obtain(use->get(), layout));
  }
}

LogicalResult LayoutAssigner::run() {
  if (failed(findOwnLayouts()))
    return failure();
  SmallVector<Operation *> ops;
  kernel.getBody().walk<WalkOrder::PreOrder>(
      [&](Operation *op) { ops.push_back(op); });
  for (Operation *op : ops) {
    if (auto scatter = dyn_cast<ScatterOp>(op)) {
      wantOperands(op, getScatterLayout(scatter));
      settle();
    }
  }
  // What is left is only checked, or read as a scalar.
  for (Operation *op : llvm::reverse(ops)) {
    for (Value tile : op->getResults()) {
      if (isTile(tile) && !getLayout(tile)) {
        assign(tile, getUsualLayout(tile));
        settle();
      }
    }
  }
  auto check = [&](Operation *op) -> WalkResult {
    for (Value tile : llvm::make_filter_range(op->getResults(), isTile))
      if (failed(getLayout(tile).verifyEncoding(
              getTileShape(tile), {}, [&] { return op->emitError(); })))
        return failure();
    if (auto matmul = dyn_cast<MatmulOp>(op);
        matmul && matmul.countRegisters() > 256)
      return op->emitError("expected at most 256 sums to a lane, found ")
             << matmul.countRegisters();
    return success();
  };
  return failure(kernel.getBody().walk(check).wasInterrupted());
}

static WalkResult checkOp(Operation *op) {
  bool hasTiles =
      llvm::any_of(op->getResults(), isTile) ||
      (op->getNumRegions() > 0 && llvm::any_of(op->getOperands(), isTile));
  if (!hasTiles || isElementwise(op) ||
      isa<scf::ForOp, scf::IfOp, GatherOp, SliceOp, MergeOp, ExpandOp,
          ContractOp, ReduceOp>(op))
    return success();
  return op->emitOpError(
      "is not in a form that convert-vector-to-insum-gpu leaves");
}

namespace {
struct AssignLayoutsPass : impl::AssignLayoutsPassBase<AssignLayoutsPass> {
  void runOnOperation() override {
    auto assign = [](TileKernel kernel) {
      return failure(kernel.getBody().walk(checkOp).wasInterrupted() ||
                     failed(LayoutAssigner(kernel).run()));
    };
    if (failed(forEachKernel(getOperation(), TileForm::WithoutLayouts, assign)))
      signalPassFailure();
  }
};
} // namespace
} // namespace mlir::insum
