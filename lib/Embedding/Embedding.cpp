//===- Embedding.cpp - Registration, and pipelines for whole programs -----===//

#include "insum/Embedding/Embedding.h"
#include "Pipelines/Guest.h"
#include "insum/Conversion/Passes.h"
#include "insum/Dialect/Insum/IR/Join.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "insum/Dialect/InsumGPU/Transforms/Passes.h"
#include "insum/Embedding/Passes.h"
#include "insum/Embedding/TransformOps.h"
#include "insum/Pipelines/Pipelines.h"
#include "mlir/Dialect/Arith/Transforms/BufferViewFlowOpInterfaceImpl.h"
#include "mlir/Dialect/Func/Extensions/InlinerExtension.h"
#include "mlir/Dialect/LLVMIR/Transforms/InlinerInterfaceImpl.h"
#include "mlir/Dialect/MemRef/Transforms/BufferViewFlowOpInterfaceImpl.h"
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

void buildUpstreamPipeline(OpPassManager &outer) {
  OpPassManager passes(ModuleOp::getOperationName());
  passes.addPass(createInlinerPass());
  passes.addPass(createDecomposePass());
  // The caller builds the arrays by hand, so they must promise nothing more.
  passes.addPass(createChoosePass({"cpu", /*plain=*/true}));
  passes.addPass(createApplyFormatsPass());
  passes.addPass(createConvertInsumToLoopsPass());
  passes.addPass(createCSEPass());
  outer.addPass(createGuestPass(passes, /*refusesSparse=*/false));
}

namespace {
struct GpuOptions : PassPipelineOptions<GpuOptions> {
  Option<std::string> arch{
      *this, "arch", llvm::cl::init("sm_80"),
      llvm::cl::desc("sm_80 or later, such as sm_86 or sm_90a")};
};
struct CpuOptions : PassPipelineOptions<CpuOptions> {
  Option<std::string> arch{
      *this, "arch", llvm::cl::init("cpu"),
      llvm::cl::desc("cpu for this machine, or x86-64, x86-64-v2, -v3 or -v4")};
};
} // namespace

void registerPasses() {
  registerInsumTransformPasses();
  registerJoinPasses();
  registerInsumGPUPasses();
  registerInsumConversionPasses();
  registerInsumEmbeddingPasses();
  registerPass([] {
    return createGuestPass(OpPassManager(ModuleOp::getOperationName()),
                           /*refusesSparse=*/false);
  });
  PassPipelineRegistration<CpuOptions>(
      "insum-to-cpu", "Compile einsums into the llvm dialect",
      [](OpPassManager &passes, const CpuOptions &options) {
        buildCompilePipeline(passes, options.arch);
      });
  PassPipelineRegistration<GpuOptions>(
      "insum-to-nvvm", "Compile einsums into host functions and NVVM kernels",
      [](OpPassManager &passes, const GpuOptions &options) {
        buildCompilePipeline(passes, options.arch);
      });
  PassPipelineRegistration<GpuOptions>(
      "insum-distribute",
      "Compile loops over workers into the code of one thread",
      [](OpPassManager &passes, const GpuOptions &options) {
        buildDistributePipeline(passes, options.arch);
      });
  PassPipelineRegistration<>("insum-to-upstream",
                             "Lower einsums to upstream ops on tensors",
                             buildUpstreamPipeline);
}

} // namespace mlir::insum
