//===- Tiles.cpp - Kernels, and where their tiles come from ---------------===//

#include "Tiles.h"
#include "insum/Dialect/Insum/IR/Accesses.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Iterators.h"
#include <numeric>

namespace mlir::insum {

/// Whether a tensor or a vector fits in registers. Any other type passes.
static bool canBeTile(Type type) {
  if (!isa<RankedTensorType, VectorType>(type))
    return true;
  auto tile = cast<ShapedType>(type);
  Type element = tile.getElementType();
  double count = 1;
  for (int64_t size : tile.getShape())
    count *= std::max<int64_t>(size, 1);
  return count <= 0x1p24 &&
         !(isa<VectorType>(type) && cast<VectorType>(type).isScalable()) &&
         (element.isIndex() ||
          (element.isIntOrFloat() &&
           llvm::is_contained({1, 8, 16, 32, 64},
                              element.getIntOrFloatBitWidth())));
}

static LogicalResult checkForm(TileKernel kernel, TileForm form) {
  if (!kernel.function.getFunctionBody().hasOneBlock() ||
      llvm::any_of(kernel.function.getArgumentTypes(),
                   llvm::IsaPred<TensorType, VectorType, SharedTileType>) ||
      llvm::any_of(kernel.function.getResultTypes(),
                   llvm::IsaPred<TensorType, VectorType, SharedTileType>) ||
      kernel.schedule.isForGpu() != isa<gpu::GPUFuncOp>(*kernel.function))
    return kernel.function.emitError(
        "expected a kernel as insum-outline-kernels leaves it");
  auto rank = int64_t(kernel.schedule.getTile().size());
  auto suits = [&](Type type) {
    auto tile = dyn_cast<RankedTensorType>(type);
    if (!tile)
      return !isa<VectorType, UnrankedTensorType>(type);
    return tile.hasStaticShape() && tile.getRank() == rank &&
           (form == TileForm::WithLayouts
                ? isa_and_present<LinearLayoutAttr>(tile.getEncoding())
                : !tile.getEncoding());
  };
  auto check = [&](Operation *op) -> WalkResult {
    if (auto loop = dyn_cast<scf::ForOp>(op); loop && loop.getUnsignedCmp())
      return op->emitOpError("is unsigned, which no kernel's loop is");
    if (!llvm::all_of(op->getResultTypes(), canBeTile))
      return op->emitOpError("expected a tile of at most 2^24 real numbers, "
                             "each of 1, 8, 16, 32 or 64 bits");
    if (form == TileForm::Any || llvm::all_of(op->getResultTypes(), suits))
      return success();
    return op->emitOpError("is not in a form that ")
           << (form == TileForm::WithLayouts ? "insum-assign-layouts"
                                             : "convert-vector-to-insum-gpu")
           << " leaves";
  };
  return failure(kernel.getBody().walk(check).wasInterrupted());
}

LogicalResult forEachKernel(ModuleOp module, TileForm form,
                            function_ref<LogicalResult(TileKernel)> visit) {
  SmallVector<TileKernel> kernels;
  module.walk<WalkOrder::PreOrder>([&](FunctionOpInterface function) {
    if (auto schedule =
            function->getAttrOfType<ScheduleAttr>(kScheduleAttrName))
      kernels.push_back({function, schedule});
    return WalkResult::skip();
  });
  return success(llvm::all_of(kernels, [&](TileKernel kernel) {
    return succeeded(checkForm(kernel, form)) && succeeded(visit(kernel));
  }));
}

SmallVector<gpu::LaunchFuncOp> findLaunches(gpu::GPUFuncOp kernel) {
  auto kernels = cast<gpu::GPUModuleOp>(kernel->getParentOp());
  SmallVector<gpu::LaunchFuncOp> launches;
  kernels->getParentOp()->walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (auto launch = dyn_cast<gpu::LaunchFuncOp>(op);
        launch && launch.getKernelName() == kernel.getName() &&
        launch.getKernelModuleName() == kernels.getName())
      launches.push_back(launch);
    return isa<gpu::GPUModuleOp>(op) ? WalkResult::skip()
                                     : WalkResult::advance();
  });
  return launches;
}

Coordinates listAxes(Value tile) {
  return llvm::filter_to_vector<6>(
      llvm::reverse(llvm::seq(getTileType(tile).getRank())),
      [&](int64_t axis) { return variesAlong(tile, axis); });
}

RankedTensorType withLayout(Value tile, LinearLayoutAttr layout) {
  return getTileType(tile).cloneWithEncoding(layout);
}

bool isElementwise(Operation *op) {
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return isTile(constant) && isa<SplatElementsAttr>(constant.getValue());
  return op->getNumResults() == 1 && isTile(op->getResult(0)) &&
         (isa<tensor::SplatOp, BroadcastOp, IotaOp>(op) ||
          OpTrait::hasElementwiseMappableTraits(op));
}

bool isRepeatable(Operation *op) {
  if (!isa<GatherOp, memref::LoadOp>(op))
    return op->getNumRegions() == 0 && isMemoryEffectFree(op);
  Value buffer = op->getOperand(0);
  return isa<BlockArgument>(buffer) &&
         llvm::none_of(buffer.getUsers(), [&](Operation *user) {
           return isa<ViewLikeOpInterface, RegionBranchTerminatorOpInterface>(
                      user) ||
                  llvm::any_of(user->getResultTypes(),
                               llvm::IsaPred<BaseMemRefType>) ||
                  hasEffect<MemoryEffects::Write>(user, buffer);
         });
}

bool isRecomputable(Operation *op) {
  return isElementwise(op) || (isa<GatherOp>(op) && isRepeatable(op));
}

LogicalResult collectSources(Value tile, SetVector<Operation *> &ops,
                             function_ref<bool(Operation *)> isLeaf) {
  Operation *op = tile.getDefiningOp();
  if (!op)
    return success(ops.contains(tile.getParentBlock()->getParentOp()));
  if (!ops.insert(op) || (isLeaf && isLeaf(op)))
    return success();
  auto isSource = [&](Operation *inner) -> WalkResult {
    bool isScalar = llvm::none_of(inner->getOperands(), isTile) &&
                    llvm::none_of(inner->getResults(), isTile);
    if (!isa<scf::ForOp, scf::YieldOp>(inner) &&
        !(isScalar ? isRepeatable(inner) : isRecomputable(inner)))
      return failure();
    if (isa<scf::ForOp>(inner))
      ops.insert(inner);
    return success(llvm::all_of(inner->getOperands(), [&](Value operand) {
      return !isTile(operand) ||
             succeeded(collectSources(operand, ops, isLeaf));
    }));
  };
  return failure(op->walk<WalkOrder::PreOrder>(isSource).wasInterrupted());
}

void eraseWithSources(Operation *op) {
  // A gather's check goes with it, as its copies make that check too.
  auto isErasable = [](Operation *source) {
    auto hasEffects = [](Operation *inner) -> WalkResult {
      return success(isa<GatherOp, scf::ForOp, scf::YieldOp>(inner) ||
                     wouldOpBeTriviallyDead(inner));
    };
    return source->use_empty() && !isa<memref::AllocOp>(source) &&
           !source->walk(hasEffects).wasInterrupted();
  };
  for (SetVector<Operation *> dead(&op, &op + 1); !dead.empty();) {
    Operation *next = dead.pop_back_val();
    SetVector<Operation *> sources;
    next->walk([&](Operation *inner) {
      for (Value operand : inner->getOperands())
        if (Operation *source = operand.getDefiningOp();
            source && !next->isAncestor(source))
          sources.insert(source);
    });
    next->erase();
    dead.insert_range(llvm::make_filter_range(sources, isErasable));
  }
}

void eraseDeadOps(TileKernel kernel) {
  kernel.getBody().walk<WalkOrder::PostOrder, ReverseIterator>(
      [](Operation *op) {
        if (isOpTriviallyDead(op))
          op->erase();
      });
}

int64_t getGranule(ValueRange tiles, int64_t axis) {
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

void keepRolled(scf::ForOp loop) {
  MLIRContext *context = loop.getContext();
  auto never = LLVM::LoopUnrollAttr::get(context, BoolAttr::get(context, true),
                                         {}, {}, {}, {}, {}, {});
  loop->setAttr(kLoopHintsAttrName, LLVM::LoopAnnotationAttr::get(
                                        context, {}, {}, {}, never, {}, {}, {},
                                        {}, {}, {}, {}, {}, {}, {}, {}));
}

Value createThreadId(Emit &b) {
  return gpu::ThreadIdOp::create(b, gpu::Dimension::x);
}

Value createWarpId(Emit &b) {
  return gpu::SubgroupIdOp::create(b, IntegerAttr());
}

Value allocateShared(Emit &b, Type element, int64_t count, int64_t alignment) {
  auto space = b.getAttr<gpu::AddressSpaceAttr>(gpu::AddressSpace::Workgroup);
  return memref::AllocOp::create(
      b, MemRefType::get({count}, element, AffineMap(), space),
      b.getI64IntegerAttr(alignment));
}

Value allocatePrivate(Emit &b, Type type) {
  auto space = b.getAttr<gpu::AddressSpaceAttr>(gpu::AddressSpace::Private);
  return memref::AllocaOp::create(
      b, MemRefType::get({}, type, AffineMap(), space));
}

void fenceAsyncProxy(Emit &b) {
  NVVM::FenceProxyOp::create(
      b, NVVM::ProxyKind::async_shared,
      b.getAttr<NVVM::SharedSpaceAttr>(NVVM::SharedSpace::shared_cta));
}

} // namespace mlir::insum
