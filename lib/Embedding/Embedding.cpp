//===- Embedding.cpp - Registration, and pipelines for whole programs -----===//

#include "insum/Embedding/Embedding.h"
#include "insum/Conversion/Passes.h"
#include "insum/Dialect/Insum/IR/Join.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "insum/Embedding/Passes.h"
#include "insum/Embedding/TransformOps.h"
#include "insum/Pipelines/Pipelines.h"
#include "mlir/Conversion/AffineToStandard/AffineToStandard.h"
#include "mlir/Dialect/Arith/Transforms/BufferViewFlowOpInterfaceImpl.h"
#include "mlir/Dialect/Func/Extensions/InlinerExtension.h"
#include "mlir/Dialect/LLVMIR/Transforms/InlinerInterfaceImpl.h"
#include "mlir/Dialect/MemRef/Transforms/BufferViewFlowOpInterfaceImpl.h"
#include "mlir/Dialect/MemRef/Transforms/Passes.h"
#include "mlir/Dialect/Tensor/IR/TensorInferTypeOpInterfaceImpl.h"
#include "mlir/Transforms/Passes.h"

namespace mlir::insum {

void registerEverything(DialectRegistry &registry) {
  registerDialects(registry);
  registerTransformDialectExtension(registry);
  arith::registerBufferViewFlowOpInterfaceExternalModels(registry);
  func::registerInlinerExtension(registry);
  LLVM::registerInlinerInterface(registry);
  memref::registerBufferViewFlowOpInterfaceExternalModels(registry);
  tensor::registerInferTypeOpInterfaceExternalModels(registry);
}

void buildCompilePipeline(OpPassManager &passes, StringRef arch) {
  // Formats and host functions change signatures, so calls must go first.
  passes.addPass(createInlinerPass());
  passes.addPass(createCheckLowerablePass());
  addStages(passes, Stage::Imported, Stage::Scheduled, arch);
  passes.addPass(createPlaceNeighboursPass({arch.str()}));
  passes.addPass(memref::createExpandStridedMetadataPass());
  passes.addPass(createLowerAffinePass());
  addStages(passes, Stage::Scheduled, Stage::NVVM, arch);
  if (arch == "cpu")
    passes.addPass(createConvertHostToLLVMPass());
}

void buildUpstreamPipeline(OpPassManager &passes) {
  passes.addPass(createInlinerPass());
  // The caller builds the arrays by hand, so they must promise nothing more.
  passes.addPass(createChoosePass({"cpu", /*plain=*/true}));
  passes.addPass(createApplyFormatsPass());
  passes.addPass(createConvertInsumToLoopsPass());
  passes.addPass(createCSEPass());
}

namespace {
struct GpuOptions : PassPipelineOptions<GpuOptions> {
  Option<std::string> arch{
      *this, "arch", llvm::cl::init("sm_80"),
      llvm::cl::desc("sm_80, sm_89, sm_90a, sm_100 or sm_120")};
};
} // namespace

void registerPasses() {
  registerInsumTransformPasses();
  registerJoinPasses();
  registerInsumConversionPasses();
  registerInsumEmbeddingPasses();
  PassPipelineRegistration<>(
      "insum-to-cpu", "Compile einsums into the llvm dialect, for this machine",
      [](OpPassManager &passes) { buildCompilePipeline(passes, "cpu"); });
  PassPipelineRegistration<GpuOptions>(
      "insum-to-nvvm", "Compile einsums into host functions and NVVM kernels",
      [](OpPassManager &passes, const GpuOptions &options) {
        buildCompilePipeline(passes, options.arch);
      });
  PassPipelineRegistration<>("insum-to-upstream",
                             "Lower einsums to upstream ops on tensors",
                             buildUpstreamPipeline);
}

} // namespace mlir::insum
