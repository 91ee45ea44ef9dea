//===- Distributor.cpp - The code of one thread, from that of its tiles ---===//

#include "Distributor.h"
#include "Dialect/InsumGPU/Utils/Shuffle.h"
#include "insum/Conversion/Passes.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "insum/Dialect/InsumGPU/Transforms/Passes.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::insum {
#define GEN_PASS_DEF_CONVERTINSUMGPUTONVGPUPASS
#include "insum/Conversion/Passes.h.inc"

std::optional<LaneRun> LaneRun::of(const Distribution &tile, int64_t axis) {
  LinearMap map = tile.getThreadMap(axis);
  int64_t lanes = map.getInputBits();
  if (lanes == 0)
    return LaneRun();
  LaneRun run{map.getOutputBits() + 1, lanes & -lanes};
  for (int64_t step = 1; step < run.count; step *= 2)
    if (step * run.stride >= kWarpSize || map(step * run.stride) != step)
      return std::nullopt;
  return run;
}

Distributor::Distributor(TileKernel kernel, Block &body)
    : kernel(kernel), body(body),
      b(kernel.function.getLoc(), &body, body.end()) {
  scalars.map(kernel.getBody().getArguments(), body.getArguments());
  ScheduleAttr schedule = kernel.schedule;
  if (schedule.isForGpu())
    thread = gpu::ThreadIdOp::create(
        b, gpu::Dimension::x,
        b.getIndexAttr(schedule.getThreads() + schedule.getProducers()));
}

InFlightDiagnostic Distributor::refuse(Operation *op) {
  return op->emitOpError("is not in a form that can be given to threads");
}

Tile Distributor::createTile(Value value) {
  std::unique_ptr<Distribution> &known = distributions[value.getType()];
  if (!known)
    known = std::make_unique<Distribution>(value);
  return {known.get()};
}

Value Distributor::getOffset(const Distribution &tile, int64_t axis) {
  return applyMap(b, tile.getThreadMap(axis), thread);
}

Value Distributor::isFirstCopy(const Distribution &tile) {
  int64_t bits = tile.getCopyBits();
  return bits ? b.equal(b.bitAnd(thread, bits), 0) : Value();
}

Value Distributor::getWarp() {
  if (!warp) {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointAfterValue(thread);
    warp = makeUniform(b, b.div(thread, kWarpSize));
  }
  return warp;
}

Value Distributor::shuffleInTeam(const Distribution &tile, Value value,
                                 Value operand, bool butterfly) {
  return shuffle(b, converged ? nullptr : thread,
                 std::min(tile.getLayout().getNumThreads(), kWarpSize), value,
                 operand, butterfly);
}

/// Whether an op can take or give `value`, with so many threads.
static bool suits(Value value, int64_t threads) {
  if (isa<SharedTileType>(value.getType()))
    return threads > 1 && value.getDefiningOp<SharedViewOp>();
  return !isTile(value) || (getLayout(value).getNumThreads() <= threads &&
                            getTileType(value).getNumElements() /
                                    getLayout(value).getNumThreads() <=
                                1 << 16);
}

LogicalResult Distributor::emit(Operation *op) {
  b.setLoc(op->getLoc());
  if (!llvm::all_of(llvm::concat<Value>(Values(op->getOperands()),
                                        Values(op->getResults())),
                    [&](Value value) {
                      return suits(value,
                                   thread ? kernel.schedule.getThreads() : 1);
                    }))
    return refuse(op);
  auto always = [](auto emitOne) {
    return [=](auto op) { return emitOne(op), success(); };
  };
  return TypeSwitch<Operation *, LogicalResult>(op)
      .Case([&](scf::ForOp op) { return emitLoop(op); })
      .Case([&](scf::WhileOp op) { return emitWhile(op); })
      .Case([&](scf::IfOp op) { return emitBranch(op); })
      .Case([&](GatherOp op) { return emitGather(op); })
      .Case([&](ScatterOp op) { return emitScatter(op); })
      .Case([&](SliceOp op) { return emitSlice(op); })
      .Case([&](MergeOp op) { return emitMerge(op); })
      .Case<MatmulOp>(always([&](MatmulOp op) {
        op.getWarpgroups() ? multiplyInWarpgroups(op) : multiplyInWarps(op);
      }))
      .Case([&](ConvertLayoutOp op) { return emitRenaming(op, {}); })
      .Case([&](WarpPartOp op) { return emitRenaming(op, op.getOffsets()); })
      .Case([&](SharedStoreOp op) {
        return op.getAsync() ? emitCopy(op) : (emitStore(op), success());
      })
      .Case<SharedLoadOp>(always([&](SharedLoadOp op) { emitLoad(op); }))
      .Case<IotaOp>(always([&](IotaOp op) { emitIota(op); }))
      .Case<AnyOp>(always([&](AnyOp op) { emitAny(op); }))
      .Case<ContractOp>(always([&](ContractOp op) { emitContraction(op); }))
      .Case<ReduceOp>(always([&](ReduceOp op) { emitReduction(op); }))
      .Case([](SharedViewOp) { return success(); })
      .Case([&](MatmulWaitOp op) -> LogicalResult {
        MatmulOp matmul = findWarpgroupMatmul(op.getAccumulator());
        if (!matmul)
          return refuse(op);
        NVVM::WgmmaWaitGroupSyncOp::create(b, op.getPending());
        defineAccumulators(op, matmul,
                           getAccumulators(op.getAccumulator(), matmul));
        return success();
      })
      .Case([&](tensor::ExtractOp op) -> LogicalResult {
        if (op.getTensor().getType().getNumElements() != 1)
          return refuse(op);
        scalars.map(op.getResult(), getTile(op.getTensor()).registers[0]);
        return success();
      })
      .Default([&](Operation *) -> LogicalResult {
        if (isElementwise(op))
          return emitElementwise(op);
        if (op->getNumRegions() > 0 ||
            llvm::any_of(op->getOperands(), isTile) ||
            llvm::any_of(op->getResults(), isTile) ||
            llvm::any_of(op->getOperandTypes(), llvm::IsaPred<SharedTileType>))
          return refuse(op);
        if (thread && isa<gpu::SubgroupIdOp>(op))
          return scalars.map(op->getResult(0), getWarp()), success();
        if (auto id = dyn_cast<gpu::ThreadIdOp>(op);
            id && thread && id.getDimension() == gpu::Dimension::x)
          return scalars.map(id.getResult(), thread), success();
        Values results;
        Operation *copy = b.clone(*op, scalars);
        // Constant bounds decide which guards and masks are needed.
        if (succeeded(b.tryFold(copy, results)) && !results.empty()) {
          scalars.map(op->getResults(), results);
          copy->erase();
        }
        return success();
      });
}

LogicalResult Distributor::emitBlock(Block &block) {
  return success(llvm::all_of(block.without_terminator(), [&](Operation &op) {
    return succeeded(emit(&op));
  }));
}

LogicalResult Distributor::run() {
  if (kernel.schedule.getProducers() > 0 &&
      !kernel.function->removeAttr(kConsumersAttrName))
    return kernel.function.emitError("expected a kernel whose producers have a "
                                     "role; run insum-pipeline-loops first");
  // A loop must know the registers of a matmul before it reaches that.
  auto check = [](MatmulOp op) -> WalkResult { return checkMatmul(op); };
  if (kernel.getBody().walk(check).wasInterrupted() ||
      failed(emitBlock(kernel.getBody())))
    return failure();
  b.clone(*kernel.getBody().getTerminator(), scalars);
  return success();
}

static LogicalResult distribute(TileKernel kernel) {
  Block &old = kernel.getBody();
  Block &body = kernel.function.getFunctionBody().emplaceBlock();
  for (Value argument : old.getArguments())
    body.addArgument(argument.getType(), argument.getLoc());
  bool good = succeeded(Distributor(kernel, body).run());
  Block &unused = good ? old : body;
  unused.dropAllDefinedValueUses();
  unused.erase();
  kernel.function->removeAttr(kScheduleAttrName);
  return success(good);
}

namespace {
struct ConvertInsumGPUToNVGPUPass
    : impl::ConvertInsumGPUToNVGPUPassBase<ConvertInsumGPUToNVGPUPass> {
  void runOnOperation() override {
    if (failed(
            forEachKernel(getOperation(), TileForm::WithLayouts, distribute)))
      signalPassFailure();
  }
};
} // namespace
} // namespace mlir::insum
