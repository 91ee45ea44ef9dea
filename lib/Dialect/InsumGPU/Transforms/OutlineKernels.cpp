//===- OutlineKernels.cpp - Kernels and their launches --------------------===//

#include "Dialect/InsumGPU/Utils/Tiles.h"
#include "insum/Dialect/Insum/IR/Formats.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "insum/Dialect/InsumGPU/Transforms/Passes.h"
#include "mlir/Analysis/SliceAnalysis.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::insum {
#define GEN_PASS_DEF_OUTLINEKERNELSPASS
#include "insum/Dialect/InsumGPU/Transforms/Passes.h.inc"

namespace {
/// What a worker uses from its host function.
struct Captures {
  /// Passed to the kernel.
  SetVector<Value> arguments;
  /// Constants and lengths, which the kernel makes again, in this order.
  SetVector<Operation *> copies;

  void add(Value value) {
    Operation *op = value.getDefiningOp();
    if (!isa_and_present<arith::ConstantOp, memref::DimOp>(op)) {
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
  void emitWorker(IRMapping scalars, Value number);
  Value emitCommonCondition(IRMapping scalars);
  void emitWorkers(const IRMapping &scalars, int64_t teams, bool ragged);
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

void KernelBuilder::emitWorker(IRMapping scalars, Value number) {
  scalars.map(workers.getInductionVar(0), number);
  for (Operation &op : workers.getBody()->without_terminator())
    b.clone(op, scalars);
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
  kernel->setAttr(kScheduleAttrName, schedule);
  symbols.insert(kernel);
  b.setInsertionPointToStart(kernel.addEntryBlock());
  emitWorker(captures.bind(b, kernel.getArguments().drop_front()),
             kernel.getArgument(0));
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

/// Lets a kernel start while the last one ends, if its workers allow that.
void KernelBuilder::overlapWithLastLaunch(gpu::LaunchFuncOp launch) {
  Operation *before = launch->getPrevNode();
  while (before && before->getNumRegions() == 0 &&
         !isa<gpu::LaunchFuncOp>(before))
    before = before->getPrevNode();
  auto last = dyn_cast_if_present<gpu::LaunchFuncOp>(before);
  auto kernel = last ? SymbolTable::lookupNearestSymbolFrom<gpu::GPUFuncOp>(
                           last, last.getKernel())
                     : nullptr;
  if (!kernel)
    return;
  launch->setAttr(kEarlyAttrName, b.getUnitAttr());
  b.setInsertionPointToStart(&kernel.front());
  NVVM::GriddepcontrolOp::create(b, NVVM::GridDepActionKind::launch_dependents);
}

/// Makes a kernel wait for the last launch where it first needs it.
static void waitForLastLaunch(gpu::GPUFuncOp kernel, bool onlyAtomicsWait) {
  auto waitAt = [](Operation *op) {
    OpBuilder builder(op);
    NVVM::GriddepcontrolOp::create(builder, op->getLoc(),
                                   NVVM::GridDepActionKind::wait);
  };
  if (!onlyAtomicsWait)
    return waitAt(&kernel.front().front());
  kernel.walk([&](ScatterOp op) {
    if (op.getAtomic())
      waitAt(op);
  });
}

/// If all that a worker does is under one condition, which is the same for all
/// of them, emits that. Otherwise gives null.
Value KernelBuilder::emitCommonCondition(IRMapping scalars) {
  Block &body = *workers.getBody();
  auto branch =
      dyn_cast_if_present<scf::IfOp>(body.getTerminator()->getPrevNode());
  if (!branch || !branch.getElseRegion().empty() ||
      !std::all_of(body.begin(), branch->getIterator(), [](Operation &op) {
        return isMemoryEffectFree(&op) || isa<memref::LoadOp>(op);
      }))
    return nullptr;
  BackwardSliceOptions options(
      [&](Operation *op) { return op->getBlock() == &body; });
  options.inclusive = options.omitBlockArguments = true;
  SetVector<Operation *> slice;
  if (failed(getBackwardSlice(branch.getCondition(), &slice, options)) ||
      llvm::any_of(workers.getInductionVar(0).getUsers(),
                   [&](Operation *user) { return slice.contains(user); }))
    return nullptr;
  for (Operation *op : slice)
    b.clone(*op, scalars);
  return scalars.lookup(branch.getCondition());
}

/// Emits the part of each of a block's `teams`. If they are `ragged`, those of
/// the last block may have no worker.
void KernelBuilder::emitWorkers(const IRMapping &scalars, int64_t teams,
                                bool ragged) {
  Value block = gpu::BlockIdOp::create(b, gpu::Dimension::x);
  auto emitIfAny = [&](Value number) {
    b.when(ragged ? b.less(number, scalars.lookup(count)) : Value(),
           [&] { emitWorker(scalars, number); });
  };
  int64_t team = schedule.getLayout().getTeamSize();
  if (teams > 1)
    block = b.add(b.mul(block, teams), team == kWarpSize
                                           ? createWarpId(b)
                                           : b.div(createThreadId(b), team));
  if (schedule.getTable() > 0) {
    b.loop(block, scalars.lookup(count),
           b.mul(gpu::GridDimOp::create(b, gpu::Dimension::x), teams), {},
           [&](Value number, ValueRange) {
             emitWorker(scalars, number);
             return Values();
           });
    return;
  }
  if (!schedule.getPersistent())
    return emitIfAny(block);
  // Workers come by falling length, so the blocks take them back and forth.
  Value blocks = gpu::GridDimOp::create(b, gpu::Dimension::x);
  Value opposite = arith::SubIOp::create(b, b.add(blocks, -1), block);
  Value rounds = arith::CeilDivUIOp::create(b, scalars.lookup(count), blocks);
  if (Value isOn = emitCommonCondition(scalars))
    rounds = b.select(isOn, rounds, b.index(0));
  b.loop(b.index(0), rounds, b.index(1), {}, [&](Value round, ValueRange) {
    emitIfAny(b.add(arith::MulIOp::create(b, round, blocks),
                    b.select(b.equal(b.bitAnd(round, 1), 0), block, opposite)));
    return Values();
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
  int64_t threads = schedule.getThreads() + schedule.getProducers();
  int64_t team = tensorCores ? threads : schedule.getLayout().getTeamSize();
  // Workers that merge fill their blocks.
  bool ragged = team < threads &&
                !workers.walk([](MergeOp) { return WalkResult::interrupt(); })
                     .wasInterrupted();
  ragged |= schedule.getPersistent() || schedule.getTable() > 0;
  if (ragged)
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
  // Any producers bring their own bound. A lone warp with the three or more
  // products of a gradient needs all the registers that it can have.
  int64_t products = 0;
  workers.walk([&](vector::ContractionOp) { ++products; });
  if (int64_t resident = threads == kWarpSize && products > 2 ? 256 : 384;
      tensorCores)
    kernel->setAttr(
        NVVM::NVVMDialect::getMinctasmAttrName(),
        b.getI32IntegerAttr(std::max<int64_t>(1, resident / threads)));
  kernel->setAttr(kScheduleAttrName, schedule);
  SymbolTable(kernels).insert(kernel);
  b.setInsertionPointToStart(&kernel.front());
  emitWorkers(captures.bind(b, kernel.getArguments()), threads / team, ragged);
  gpu::ReturnOp::create(b);
  if (early)
    waitForLastLaunch(kernel, /*onlyAtomicsWait=*/early.getValue());

  b.setInsertionPoint(workers);
  Value one = b.index(1);
  Value blocks =
      b.createOrFold<arith::CeilDivUIOp>(count, b.index(threads / team));
  auto launch = gpu::LaunchFuncOp::create(
      b,
      SymbolRefAttr::get(kernels.getSymNameAttr(),
                         FlatSymbolRefAttr::get(kernel.getNameAttr())),
      gpu::KernelDim3{blocks, one, one},
      gpu::KernelDim3{b.index(threads), one, one}, b.i32(0), operands,
      findStream(workers));
  if (schedule.getPersistent())
    launch->setAttr(kResidentAttrName,
                    kernel->getAttr(NVVM::NVVMDialect::getMinctasmAttrName()));
  if (schedule.getTable() > 0)
    launch->setAttr(kResidentAttrName, b.getI32IntegerAttr(kBlocksWithTables));
  if (early)
    overlapWithLastLaunch(launch);
  return success();
}

namespace {
struct OutlineKernelsPass : impl::OutlineKernelsPassBase<OutlineKernelsPass> {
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
