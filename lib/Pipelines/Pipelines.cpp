//===- Pipelines.cpp - The stages of a compilation ------------------------===//

#include "insum/Pipelines/Pipelines.h"
#include "Guest.h"
#include "insum/Conversion/Passes.h"
#include "insum/Dialect/Insum/IR/Join.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "insum/Dialect/InsumGPU/Transforms/Passes.h"
#include "insum/Embedding/Embedding.h"
#include "insum/Embedding/Passes.h"
#include "insum/Target/Target.h"
#include "mlir/Conversion/AffineToStandard/AffineToStandard.h"
#include "mlir/Conversion/NVVMToLLVM/NVVMToLLVM.h"
#include "mlir/Dialect/MemRef/Transforms/Passes.h"
#include "mlir/Transforms/Passes.h"

namespace mlir::insum {

void buildDistributePipeline(OpPassManager &passes, StringRef gpu) {
  passes.addPass(createOutlineKernelsPass({gpu.str()}));
  passes.addPass(createConvertVectorToInsumGPUPass());
  passes.addPass(createHoldTablesPass());
  passes.addPass(createAssignLayoutsPass());
  passes.addPass(createStageTilesPass());
  passes.addPass(createPipelineLoopsPass());
  passes.addPass(createInsertBarriersPass());
  passes.addPass(createSplitTilesPass());
  passes.addPass(createConvertInsumGPUToNVGPUPass());
  passes.addPass(createAllocateSharedMemoryPass({gpu.str()}));
}

void addStages(OpPassManager &passes, Stage from, Stage to, StringRef arch,
               bool guarded) {
  auto has = [&](Stage stage) { return from < stage && stage <= to; };
  bool onGpu = !::insum::Target::isCpu(arch);
  if (has(Stage::Chosen)) {
    passes.addPass(createDecomposePass({arch.str()}));
    passes.addPass(createFusePass({arch.str()}));
    passes.addPass(createChoosePass({arch.str()}));
  }
  if (has(Stage::Scheduled)) {
    passes.addPass(createApplyFormatsPass());
    // An op that clears the output has no schedule yet.
    passes.addPass(createChoosePass({arch.str()}));
    passes.addPass(createBufferizePass());
    passes.addPass(createWidenSumsPass({guarded}));
    passes.addPass(createChoosePass({arch.str()}));
    passes.addPass(createBuildHostPass());
    passes.addPass(createChoosePass({arch.str()}));
    passes.addPass(createPlaceNeighboursPass({arch.str()}));
  }
  if (has(Stage::Linalg)) {
    passes.addPass(createTilePass());
    passes.addPass(createCSEPass());
  }
  if (has(Stage::Vector)) {
    passes.addPass(createVectorizePass());
    passes.addPass(createCSEPass());
  }
  if (has(Stage::NVGPU)) {
    if (!onGpu)
      passes.addPass(createPrefetchPass());
    buildDistributePipeline(passes, onGpu ? arch : "sm_80");
    passes.addPass(createCSEPass());
    if (!onGpu)
      passes.addPass(createStreamStoresPass());
    passes.addPass(createDistributeJoinsPass());
  }
  if (has(Stage::NVVM) && onGpu)
    passes.addPass(createConvertInsumToNVVMPass({arch.str()}));
}

void addWholePipeline(OpPassManager &passes, StringRef arch) {
  // Formats and host functions change signatures, so calls must go first.
  passes.addPass(createInlinerPass());
  passes.addPass(createCheckLowerablePass());
  addStages(passes, Stage::Imported, Stage::Scheduled, arch, /*guarded=*/false);
  passes.addPass(memref::createExpandStridedMetadataPass());
  passes.addPass(createLowerAffinePass());
  addStages(passes, Stage::Scheduled, Stage::NVVM, arch, /*guarded=*/false);
  if (::insum::Target::isCpu(arch))
    passes.addPass(createConvertHostToLLVMPass());
}

void buildCompilePipeline(OpPassManager &passes, StringRef arch) {
  OpPassManager own(ModuleOp::getOperationName());
  addWholePipeline(own, arch);
  // Some of Hopper's ops have no intrinsic, and so no translation.
  if (!::insum::Target::isCpu(arch))
    own.addPass(createConvertNVVMToLLVMPass());
  passes.addPass(createGuestPass(own, /*refusesSparse=*/true));
}

} // namespace mlir::insum
