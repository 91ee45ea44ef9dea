//===- StageTiles.cpp - Tiles that pass through shared memory -------------===//

#include "Coalescing.h"
#include "Dialect/InsumGPU/Utils/Swizzles.h"
#include "Dialect/InsumGPU/Utils/TileCloner.h"
#include "Parts.h"
#include "insum/Dialect/Insum/IR/Accesses.h"
#include "insum/Dialect/InsumGPU/Transforms/Passes.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::insum {
#define GEN_PASS_DEF_STAGETILESPASS
#include "insum/Dialect/InsumGPU/Transforms/Passes.h.inc"

static Values getZeroOrigin(Emit &b, Value tile) {
  return Values(getTileType(tile).getRank(), b.index(0));
}

/// Stores `tile` to a new buffer, which lasts until `lastUser` has ended.
static Value stage(Emit &b, Value tile, SharedTileType type,
                   Operation *lastUser) {
  b.setLoc(tile.getLoc());
  Value buffer =
      allocateShared(b, type.getElementType(), type.getSize(),
                     SharedMatrix::of(type) ? kMatrixAlignment : kChunkBytes);
  Value shared = SharedViewOp::create(b, type, buffer, b.index(0));
  SharedStoreOp::create(b, tile, shared, getZeroOrigin(b, tile));
  OpBuilder::InsertionGuard guard(b);
  if (lastUser->hasTrait<OpTrait::IsTerminator>())
    b.setInsertionPoint(lastUser);
  else
    b.setInsertionPointAfter(lastUser);
  memref::DeallocOp::create(b, buffer);
  return shared;
}

//===----------------------------------------------------------------------===//
// The operands of tensor cores
//===----------------------------------------------------------------------===//

/// Whether each part of a gather is contiguous along `axis`, as the blocks of a
/// panel are if the panel runs along their columns.
static bool hasRowsInParts(GatherOp gather, int64_t axis) {
  if (!gather || gather.getMap().getNumResults() == 0)
    return false;
  Subscript last = getSubscripts(gather.getMap()).back();
  return last.index == axis && last.modulus > 0 &&
         gather.getBuffer().getType().isLastDimUnitStride();
}

/// A matrix lies as it does in global memory, if its elements have a size that
/// can be transposed on the way to the cores.
static SharedTileType getMatrixType(MatmulOp op, Value tile, int64_t free) {
  RankedTensorType type = getTileType(tile);
  SharedMatrix matrix{free, op.getK()};
  if (llvm::is_contained({2, 8}, getBytes(type)) &&
      !(op.getBitmap() && free == op.getM()) &&
      (isContiguous(tile, free) ||
       hasRowsInParts(tile.getDefiningOp<GatherOp>(), free)))
    std::swap(matrix.rowAxis, matrix.columnAxis);
  matrix.slab =
      std::min(type.getDimSize(matrix.columnAxis), kBankBytes / getBytes(type));
  return matrix.getType(type);
}

/// A tile from outside the op's loop is staged there, once. One that several
/// products take in the same form lasts until the last of them. Those of a
/// series come before its first product, so that one barrier serves them all.
static void stageOperands(MatmulOp op) {
  for (OpOperand &use : op->getOpOperands()) {
    Value tile = use.get();
    if (!isTile(tile) || &use == &op.getAccumulatorMutable() ||
        (&use == &op.getLhsMutable() && op.takesLhsAsItIs()))
      continue;
    auto getType = [&](OpOperand &own) {
      auto matmul = cast<MatmulOp>(own.getOwner());
      int64_t free =
          variesAlong(tile, matmul.getM()) ? matmul.getM() : matmul.getN();
      return own.getOperandNumber() < 2
                 ? getMatrixType(matmul, tile, free)
                 : createUnswizzled(getTileType(tile), free);
    };
    SharedTileType type = getType(use);
    Operation *first = tile.getParentBlock()->findAncestorOpInBlock(*op),
              *last = first;
    for (MatmulOp earlier = op.getPrevious();
         earlier && first->getBlock() == op->getBlock() &&
         (!tile.getDefiningOp() ||
          tile.getDefiningOp()->isBeforeInBlock(earlier));
         earlier = earlier.getPrevious())
      first = earlier;
    SmallVector<OpOperand *> uses = {&use};
    for (OpOperand &other : tile.getUses()) {
      Operation *user = other.getOwner();
      if (isa<MatmulOp>(user) && user->getBlock() == op->getBlock() &&
          op->isBeforeInBlock(user) &&
          (other.getOperandNumber() == 1 ||
           (other.getOperandNumber() == 0 &&
            !cast<MatmulOp>(user).takesLhsAsItIs())) &&
          getType(other) == type) {
        uses.push_back(&other);
        user = tile.getParentBlock()->findAncestorOpInBlock(*user);
        last = last->isBeforeInBlock(user) ? user : last;
      }
    }
    Emit b(op.getLoc(), first);
    Value shared = stage(b, tile, type, last);
    for (OpOperand *each : uses)
      each->set(shared);
  }
}

//===----------------------------------------------------------------------===//
// Changes of layout
//===----------------------------------------------------------------------===//

/// The last op of `block` that may compute some of `tile` again, from its
/// loads.
static Operation *findLastUser(Value tile, Block *block) {
  Operation *last = tile.getDefiningOp();
  SetVector<Value> derived;
  derived.insert(tile);
  for (size_t next = 0; next < derived.size(); ++next) {
    for (Operation *user : derived[next].getUsers()) {
      if (Operation *outer = block->findAncestorOpInBlock(*user);
          last->isBeforeInBlock(outer))
        last = outer;
      if (isRecomputable(user))
        derived.insert(user->getResult(0));
    }
  }
  return last;
}

/// Shared memory follows the side that reads or writes global memory. Later
/// conversions to the same layout read the same buffer.
static void stageConversion(ConvertLayoutOp op) {
  Value source = op.getSource();
  SmallVector<ConvertLayoutOp> all;
  Operation *last = op;
  for (Operation *user : source.getUsers()) {
    auto same = dyn_cast<ConvertLayoutOp>(user);
    if (!same || same.getType() != op.getType() ||
        same->getBlock() != op->getBlock() || same->isBeforeInBlock(op))
      continue;
    all.push_back(same);
    if (Operation *own = findLastUser(same, op->getBlock());
        last->isBeforeInBlock(own))
      last = own;
  }
  SetVector<Operation *> ops;
  SharedTileType type = succeeded(collectSources(source, ops))
                            ? createSwizzled(getTileType(source), getLayout(op))
                            : createSwizzled(op.getType(), getLayout(source));
  Emit b(op.getLoc(), op);
  Value shared = stage(b, source, type, last);
  for (ConvertLayoutOp each : all) {
    b.setInsertionPoint(each);
    each.replaceAllUsesWith(
        SharedLoadOp::create(b, op.getType(), shared, getZeroOrigin(b, op))
            .getResult());
  }
}

static bool hasWholeBytes(ConvertLayoutOp op) {
  return getElementTypeOrSelf(op).isIntOrFloat() && getBytes(op.getType()) > 0;
}

/// The parts in which each warp can convert its own elements for a scatter.
static std::optional<WarpParts> findWarpParts(ScatterOp op,
                                              ArrayRef<ConvertLayoutOp> all) {
  constexpr int64_t kPartElements = 512;
  LinearLayoutAttr layout = getLayout(op.getTile());
  std::optional<WarpParts> parts =
      WarpParts::of(getTileShape(op.getTile()), layout);
  for (ConvertLayoutOp conversion : all) {
    LinearLayoutAttr from = getLayout(conversion.getSource());
    std::optional<WarpParts> own =
        WarpParts::of(getTileShape(conversion), from);
    if (!parts || !own || from.getWarps() != layout.getWarps())
      return std::nullopt;
    for (auto [axis, size] : llvm::enumerate(own->getShape()))
      while (parts->getShape()[axis] < size && parts->grow(axis))
        ;
  }
  if (all.empty())
    return std::nullopt;
  Coordinates axes = listAxes(op.getTile());
  for (bool grew = true;
       grew && llvm::product_of(parts->getShape()) < kPartElements;) {
    llvm::sort(axes, [&](int64_t left, int64_t right) {
      return std::pair(parts->getShape()[left], right) <
             std::pair(parts->getShape()[right], left);
    });
    grew = llvm::any_of(axes, [&](int64_t axis) { return parts->grow(axis); });
  }
  return parts;
}

/// Scatters a part at a time, each through a little memory of the warp's own.
static void scatterByWarps(ScatterOp op, TileKernel kernel) {
  SetVector<Operation *> sources;
  for (Value tile : llvm::make_filter_range(op.getOperands(), isTile))
    if (failed(collectSources(tile, sources, llvm::IsaPred<ConvertLayoutOp>)))
      return;
  SmallVector<ConvertLayoutOp> conversions;
  for (Operation *source : sources)
    if (auto conversion = dyn_cast<ConvertLayoutOp>(source))
      conversions.push_back(conversion);
  std::optional<WarpParts> parts = findWarpParts(op, conversions);
  if (!parts || !llvm::all_of(conversions, hasWholeBytes))
    return;

  Emit b(op.getLoc(), op), entry(op.getLoc(), &kernel.getBody().front());
  Values corner = parts->getWarpOrigin(b),
         zeros = getZeroOrigin(b, op.getTile());
  Value warp = b.div(createThreadId(b), kWarpSize);
  auto scatterPart = [&](Value number) {
    TileCloner cloner =
        TileCloner(b).at({Coordinates(parts->getShape()),
                          getLayout(op.getTile()).getWarpLayout(),
                          parts->getOrigin(b, number, corner)});
    for (ConvertLayoutOp conversion : conversions) {
      RankedTensorType type = cloner.getType(conversion);
      LinearLayoutAttr from = getLayout(conversion.getSource()).getWarpLayout();
      SharedTileType shared = createSwizzled(type, from);
      Value buffer = allocateShared(entry, type.getElementType(),
                                    kernel.schedule.getThreads() / kWarpSize *
                                        shared.getSize());
      Value view = SharedViewOp::create(b, shared, buffer,
                                        b.mul(warp, shared.getSize()));
      NVVM::SyncWarpOp::create(b, b.i32(-1));
      // Registers have no run-time index.
      for (int64_t each = 0; each < parts->getCount(); ++each) {
        Coordinates offsets = parts->getOffsets(each);
        for (auto [offset, size] :
             llvm::zip_equal(offsets, getTileShape(conversion)))
          offset %= size;
        b.when(b.equal(number, each), [&] {
          SharedStoreOp::create(
              b,
              WarpPartOp::create(b, type.cloneWithEncoding(from),
                                 conversion.getSource(), offsets),
              view, zeros);
        });
      }
      NVVM::SyncWarpOp::create(b, b.i32(-1));
      cloner.parts[conversion] = SharedLoadOp::create(b, type, view, zeros);
    }
    cloner.cloneWrite(op);
  };
  b.when(parts->isFirstCopy(b),
         [&] { b.repeat(parts->getCount(), scatterPart); });
  eraseWithSources(op);
}

template <typename Op>
static SmallVector<Op> listOps(TileKernel kernel) {
  SmallVector<Op> ops;
  kernel.function.walk([&](Op op) { ops.push_back(op); });
  return ops;
}

static LogicalResult stageTiles(TileKernel kernel) {
  if (!kernel.isBlock())
    return success();
  llvm::for_each(listOps<MatmulOp>(kernel), stageOperands);
  if (kernel.schedule.getPersistent())
    for (ScatterOp op : listOps<ScatterOp>(kernel))
      scatterByWarps(op, kernel);
  for (ConvertLayoutOp op : listOps<ConvertLayoutOp>(kernel)) {
    if (Distribution(op).isLike(Distribution(op.getSource())))
      continue;
    if (!hasWholeBytes(op) || getLayout(op.getSource()).getNumThreads() !=
                                  kernel.schedule.getThreads())
      return op.emitError("expected a tile of whole bytes, which the whole "
                          "block holds, to change its layout");
    if (!op->use_empty())
      stageConversion(op);
    op.erase();
  }
  return success();
}

namespace {
struct StageTilesPass : impl::StageTilesPassBase<StageTilesPass> {
  void runOnOperation() override {
    if (failed(
            forEachKernel(getOperation(), TileForm::WithLayouts, stageTiles)))
      signalPassFailure();
  }
};
} // namespace
} // namespace mlir::insum
