//===- PipelineLoops.cpp - A ring that every thread fills -----------------===//
//
//     for the first stages - 1 steps:    start the step's copies
//     for each step:
//       wait for its copies, and for every warp to leave the previous step
//       start the copies of the step stages - 1 ahead, into the stage just left
//       compute
//
//===----------------------------------------------------------------------===//

#include "Nests.h"
#include "insum/Dialect/InsumGPU/Transforms/Passes.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::insum {
#define GEN_PASS_DEF_PIPELINELOOPSPASS
#include "insum/Dialect/InsumGPU/Transforms/Passes.h.inc"

/// Starts a step's copies, if it is below `steps`, as one group.
static Value startStep(Emit &b, Nest &nest, Value step, Value steps,
                       Value stage) {
  b.when(b.less(step, steps), [&] {
    TileCloner cloner(b, nest.getOuter());
    nest.enter(b, cloner, step);
    for (RingTile &tile : nest.tiles)
      tile.fill(b, cloner, stage);
  });
  b.setLoc(nest.getOuter().getLoc());
  auto group = nvgpu::DeviceAsyncCreateGroupOp::create(
      b, b.getType<nvgpu::DeviceAsyncTokenType>(), ValueRange());
  // Printed bare, it would take the next op's result for its operand.
  group->setAttr("insum.stage", b.getUnitAttr());
  return group;
}

static void pipeline(Nest &nest, int64_t stages) {
  scf::ForOp outer = nest.getOuter();
  Emit b(outer.getLoc(), outer);
  for (RingTile &tile : nest.tiles)
    tile.allocate(b, stages);
  TileCloner same(b);
  Value steps = Nest::countSteps(b, same, outer);
  steps = b.createOrFold<arith::MulIOp>(
      steps, Nest::countSteps(b, same, nest.getInner()));
  Value group;
  for (int64_t step = 0; step < stages - 1; ++step)
    group = startStep(b, nest, b.index(step), steps, b.index(step));

  Values start = outer.getInitArgs();
  start.append({b.index(0), b.index(stages - 1)});
  auto takeStep = [&](Value step, ValueRange carried) {
    Value stage = carried[carried.size() - 2], freed = carried.back();
    // The wait counts groups, whichever token it is given.
    nvgpu::DeviceAsyncWaitOp::create(b, group, b.getI32IntegerAttr(stages - 2));
    gpu::BarrierOp::create(b);
    startStep(b, nest, b.add(step, stages - 1), steps, freed);
    Values next = nest.moveStep(b, step, stage, carried.drop_back(2));
    Value following = b.add(stage, 1);
    next.append(
        {b.select(b.less(following, b.index(stages)), following, b.index(0)),
         stage});
    return next;
  };
  Values end = b.loop(b.index(0), steps, b.index(1), start, takeStep);
  nest.replace(b, ArrayRef(end).drop_back(2), /*frees=*/true);
}

static LogicalResult pipelineLoops(TileKernel kernel) {
  ScheduleAttr schedule = kernel.schedule;
  if (!kernel.isBlock() || schedule.getStages() < 2 ||
      kernel.function->hasAttr(kConsumersAttrName))
    return success();
  auto refuse = [](gpu::BarrierOp op) -> WalkResult {
    return op.emitOpError("would wait for producers that never reach it");
  };
  if (schedule.getProducers() > 0 &&
      kernel.function.walk(refuse).wasInterrupted())
    return failure();
  if (schedule.getProducers() == 0)
    for (Nest &nest :
         Nest::findAll(kernel, /*elsewhere=*/false, schedule.getThreads()))
      pipeline(nest, schedule.getStages());
  else
    specializeWarps(kernel);
  eraseDeadOps(kernel);
  return success();
}

namespace {
struct PipelineLoopsPass : impl::PipelineLoopsPassBase<PipelineLoopsPass> {
  void runOnOperation() override {
    if (failed(forEachKernel(getOperation(), TileForm::WithLayouts,
                             pipelineLoops)))
      signalPassFailure();
  }
};
} // namespace
} // namespace mlir::insum
