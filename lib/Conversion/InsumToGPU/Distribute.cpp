//===- Distribute.cpp - Kernels and their launches ------------------------===//

#include "Conversion/Common/Lowering.h"
#include "Shuffle.h"
#include "TensorCores.h"
#include "insum/Conversion/Passes.h"
#include "insum/Dialect/Insum/IR/Formats.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::insum {
#define GEN_PASS_DEF_DISTRIBUTEPASS
#include "insum/Conversion/Passes.h.inc"

namespace {
/// What a worker uses from its host function.
struct Captures {
  /// Passed to the kernel.
  SetVector<Value> arguments;
  /// Constants and lengths, which the kernel makes again, in this order.
  SetVector<Operation *> copies;

  void add(Value value) {
    Operation *op = value.getDefiningOp();
    if (!isa_and_present<arith::ConstantOp, memref::DimOp>(op) ||
        isa<ShapedType>(value.getType())) {
      arguments.insert(value);
      return;
    }
    for (Value operand : op->getOperands())
      add(operand);
    copies.insert(op);
  }
  IRMapping bind(OpBuilder &builder, ValueRange parameters) const {
    IRMapping mapping;
    mapping.map(arguments, parameters);
    for (Operation *op : copies)
      builder.clone(*op, mapping);
    return mapping;
  }
};

class KernelBuilder {
public:
  KernelBuilder(scf::ForallOp workers, ScheduleAttr schedule, StringRef name)
      : workers(workers), schedule(schedule), name(name),
        b(workers.getLoc(), workers), count(workers.getUpperBound(b).front()) {
    visitUsedValuesDefinedAbove(
        workers.getRegion(), [&](OpOperand *use) { captures.add(use->get()); });
  }
  LogicalResult buildForCpu(SymbolTable &symbols);
  LogicalResult buildForGpu(gpu::GPUModuleOp kernels, const Target &target);

private:
  LogicalResult checkCaptures();
  void waitForLastLaunch(bool onlyAtomicsWait);
  void overlapWithLastLaunch(gpu::LaunchFuncOp launch);

  scf::ForallOp workers;
  ScheduleAttr schedule;
  StringRef name;
  Emit b;
  Value count;
  Captures captures;
};
} // namespace

LogicalResult KernelBuilder::checkCaptures() {
  for (Value value : captures.arguments)
    if (!value.getType().isIntOrIndexOrFloat() &&
        !isa<MemRefType>(value.getType()))
      return workers.emitError("expected a worker to use only scalars and "
                               "buffers from outside, found ")
             << value.getType();
  return success();
}

LogicalResult KernelBuilder::buildForCpu(SymbolTable &symbols) {
  if (failed(checkCaptures()))
    return failure();
  Values operands = {workers.getInductionVar(0)};
  llvm::append_range(operands, captures.arguments);
  auto kernel = func::FuncOp::create(
      b.getLoc(), name, b.getFunctionType(ValueRange(operands).getTypes(), {}));
  kernel.setPrivate();
  kernel->setAttr(kDisjointAttrName, b.getUnitAttr());
  symbols.insert(kernel);
  b.setInsertionPointToStart(kernel.addEntryBlock());
  IRMapping scalars = captures.bind(b, kernel.getArguments().drop_front());
  scalars.map(operands[0], kernel.getArgument(0));
  if (failed(Distributor(b, scalars, schedule.getLayout(), Value())
                 .emitBlock(*workers.getBody())))
    return failure();
  b.setLoc(workers.getLoc());
  func::ReturnOp::create(b);

  b.setInsertionPoint(workers);
  auto calls = scf::ForallOp::create(b, ArrayRef<OpFoldResult>(count),
                                     ValueRange(), std::nullopt);
  b.setInsertionPointToStart(calls.getBody());
  operands[0] = calls.getInductionVar(0);
  func::CallOp::create(b, kernel, operands);
  return success();
}

static Value findStream(Operation *op) {
  if (auto host = op->getParentOfType<func::FuncOp>())
    for (BlockArgument argument : host.getArguments())
      if (host.getArgAttr(argument.getArgNumber(), kStreamAttrName))
        return argument;
  return nullptr;
}

/// The thread blocks that a multiprocessor should have room for.
static int64_t countResidentBlocks(ScheduleAttr schedule,
                                   const MatrixKernel &needs,
                                   const Target &target) {
  if (schedule.getProducers() == 0)
    return std::max<int64_t>(1, 384 / schedule.getThreads());
  // Each quarter has 512 registers for each lane of a warp, and each block
  // takes 1 KiB of shared memory beside its own.
  constexpr int64_t kOtherRegisters = 40;
  int64_t warps =
      4 * (512 / std::max<int64_t>(needs.sumRegisters + kOtherRegisters, 96));
  return std::max<int64_t>(
      1,
      std::min(32 * warps / (schedule.getThreads() + schedule.getProducers()),
               (target.sharedBytes + 1024) / (needs.sharedBytes + 1024)));
}

/// Lets a kernel start while the last one ends, if its workers allow that.
void KernelBuilder::overlapWithLastLaunch(gpu::LaunchFuncOp launch) {
  Operation *before = launch->getPrevNode();
  while (before && before->getNumRegions() == 0 &&
         !isa<gpu::LaunchFuncOp>(before))
    before = before->getPrevNode();
  auto last = dyn_cast_if_present<gpu::LaunchFuncOp>(before);
  if (!last)
    return;
  launch->setAttr(kEarlyAttrName, b.getUnitAttr());
  b.setInsertionPointToStart(
      &SymbolTable::lookupNearestSymbolFrom<gpu::GPUFuncOp>(last,
                                                            last.getKernel())
           .front());
  NVVM::GriddepcontrolOp::create(b, NVVM::GridDepActionKind::launch_dependents);
}

/// Makes the workers wait for the last launch where they first need it.
void KernelBuilder::waitForLastLaunch(bool onlyAtomicsWait) {
  auto waitAt = [](Operation *op) {
    OpBuilder builder(op);
    NVVM::GriddepcontrolOp::create(builder, op->getLoc(),
                                   NVVM::GridDepActionKind::wait);
  };
  if (!onlyAtomicsWait)
    return waitAt(&workers.getBody()->front());
  workers.walk([&](ScatterOp op) {
    if (op.getAtomic())
      waitAt(op);
  });
}

LogicalResult KernelBuilder::buildForGpu(gpu::GPUModuleOp kernels,
                                         const Target &target) {
  if (failed(checkCaptures()))
    return failure();
  bool tensorCores = schedule.getFamily() == Family::Tiles;
  if (schedule.getProducers() > 0 && !target.hasWarpgroups())
    return workers.emitError("the schedule has producers, and ")
           << target.name << " has no warpgroups for them to feed";
  auto early = target.canOverlapLaunches()
                   ? workers->getAttrOfType<BoolAttr>(kEarlyAttrName)
                   : nullptr;
  if (early)
    waitForLastLaunch(early.getValue());
  int64_t threads = schedule.getThreads() + schedule.getProducers();
  int64_t team = tensorCores ? threads : schedule.getLayout().getTeamSize();
  // Workers that merge fill their blocks.
  bool ragged = team < threads &&
                !workers.walk([](MergeOp) { return WalkResult::interrupt(); })
                     .wasInterrupted();
  if (ragged || schedule.getPersistent())
    captures.add(count);
  Values operands(captures.arguments.getArrayRef());

  b.clearInsertionPoint();
  auto kernel = gpu::GPUFuncOp::create(
      b, name, b.getFunctionType(ValueRange(operands).getTypes(), {}));
  kernel->setAttr(gpu::GPUDialect::getKernelFuncAttrName(), b.getUnitAttr());
  // A load from a disjoint buffer counts as one of memory that never changes,
  // and so could pass the wait for the launch that writes it.
  if (!early || early.getValue())
    kernel->setAttr(kDisjointAttrName, b.getUnitAttr());
  // Given a bound, ptxas spills to fit one more block, so it gets one only
  // where registers could run out, or together with how many blocks are enough.
  if (tensorCores || threads > 256)
    kernel.setKnownBlockSize(ArrayRef<int32_t>{int32_t(threads), 1, 1});
  SymbolTable(kernels).insert(kernel);
  b.setInsertionPointToStart(&kernel.front());
  IRMapping scalars = captures.bind(b, kernel.getArguments());
  Value thread =
      gpu::ThreadIdOp::create(b, gpu::Dimension::x, b.getIndexAttr(threads));
  Value worker =
      b.mul(gpu::BlockIdOp::create(b, gpu::Dimension::x), threads / team);
  Value exists;
  if (team < threads) {
    Value number = b.div(thread, team);
    if (team == 32)
      number = makeUniform(b, number);
    worker = b.add(worker, number);
  }
  if (ragged)
    exists = b.less(worker, scalars.lookup(count));
  scalars.map(workers.getInductionVar(0), worker);
  int32_t maps = 0;
  auto getTensorMap = [&](Value buffer, ArrayRef<int64_t> box) -> Value {
    OpBuilder host(workers);
    Type pointer = LLVM::LLVMPointerType::get(b.getContext());
    operands.push_back(
        TensorMapOp::create(host, buffer.getLoc(), pointer, buffer, box));
    (void)kernel.insertArgument(kernel.getNumArguments(), pointer, {},
                                b.getLoc());
    kernel->setAttr(kTensorMapsAttrName, b.getI32IntegerAttr(++maps));
    return kernel.getArguments().back();
  };
  MatrixKernel needs{0, 0, getTensorMap, scalars.lookupOrNull(count)};
  LogicalResult result = success();
  b.when(exists, [&] {
    Block &body = *workers.getBody();
    if (!tensorCores) {
      Distributor lanes(b, scalars, schedule.getLayout(), thread);
      lanes.threads = threads;
      result = lanes.emitBlock(body);
      needs.sharedBytes = lanes.sharedBytes;
    } else if (schedule.getProducers() > 0) {
      result =
          distributeToWarpgroups(b, scalars, schedule, thread, body, needs);
    } else {
      result = distributeToWarps(b, scalars, schedule, thread, body, needs);
    }
  });
  b.setLoc(workers.getLoc());
  gpu::ReturnOp::create(b);
  if (failed(result))
    return failure();
  if (needs.sharedBytes > target.sharedBytes)
    return workers.emitError("the schedule needs ")
           << needs.sharedBytes << " bytes of shared memory, and "
           << target.name << " has " << target.sharedBytes;
  if (tensorCores)
    kernel->setAttr(
        NVVM::NVVMDialect::getMinctasmAttrName(),
        b.getI32IntegerAttr(countResidentBlocks(schedule, needs, target)));

  b.setInsertionPoint(workers);
  Value one = b.index(1);
  Value blocks =
      b.createOrFold<arith::CeilDivUIOp>(count, b.index(threads / team));
  auto launch = gpu::LaunchFuncOp::create(
      b,
      SymbolRefAttr::get(kernels.getSymNameAttr(),
                         FlatSymbolRefAttr::get(kernel.getNameAttr())),
      gpu::KernelDim3{blocks, one, one},
      gpu::KernelDim3{b.index(threads), one, one},
      arith::ConstantIntOp::create(b, needs.sharedBytes, 32), operands,
      findStream(workers));
  if (schedule.getPersistent())
    launch->setAttr(kResidentAttrName,
                    kernel->getAttr(NVVM::NVVMDialect::getMinctasmAttrName()));
  if (early)
    overlapWithLastLaunch(launch);
  return success();
}

namespace {
struct DistributePass : impl::DistributePassBase<DistributePass> {
  using Base::Base;
  void runOnOperation() override {
    ModuleOp module = getOperation();
    FailureOr<Target> target =
        lookUpTarget(arch, module.getLoc(), /*mayBeCpu=*/false);
    if (failed(target))
      return signalPassFailure();
    SmallVector<scf::ForallOp> all;
    module.walk<WalkOrder::PreOrder>([&](scf::ForallOp workers) {
      if (!workers->hasAttr(kScheduleAttrName))
        return WalkResult::advance();
      all.push_back(workers);
      return WalkResult::skip();
    });
    SymbolTable symbols(module);
    gpu::GPUModuleOp kernels;
    for (auto [number, workers] : llvm::enumerate(all)) {
      auto schedule = workers->getAttrOfType<ScheduleAttr>(kScheduleAttrName);
      if (!schedule || workers.getRank() != 1 || !workers.isNormalized() ||
          workers.getNumResults() != 0 ||
          workers->getParentOfType<ModuleOp>() != module) {
        workers.emitError("expected a loop over workers, as insum-tile leaves");
        return signalPassFailure();
      }
      if (schedule.isForGpu() && !kernels) {
        OpBuilder builder(&getContext());
        kernels = gpu::GPUModuleOp::create(builder, module.getLoc(), "kernels");
        symbols.insert(kernels);
        module->setAttr(gpu::GPUDialect::getContainerModuleAttrName(),
                        builder.getUnitAttr());
      }
      // Users' names stay out of PTX, whose identifiers allow less than ours.
      std::string name = llvm::formatv(
          "insum_{0}_{1}", stringifyFamily(schedule.getFamily()), number);
      KernelBuilder builder(workers, schedule, name);
      if (failed(schedule.isForGpu() ? builder.buildForGpu(kernels, *target)
                                     : builder.buildForCpu(symbols)))
        return signalPassFailure();
      workers.erase();
    }
  }
};
} // namespace
} // namespace mlir::insum
