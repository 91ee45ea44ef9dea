//===- Embedding.cpp - Registration, and pipelines for whole programs -----===//

#include "insum/Embedding/Embedding.h"
#include "Leftovers.h"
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
#include "mlir/Dialect/SparseTensor/IR/SparseTensor.h"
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

/// Refuses what bufferization would, but says what to do about it.
static WalkResult checkLowerable(Operation *op) {
  if (isa<sparse_tensor::AssembleOp>(op))
    return emitError(op->getLoc(), "expected no sparse_tensor.assemble, which "
                                   "only --insum-export compiles");
  StringRef dialect = op->getName().getDialectNamespace();
  if ((dialect == "linalg" || dialect == "sparse_tensor") &&
      sparse_tensor::hasAnySparseOperandOrResult(op))
    return emitError(
               op->getLoc(),
               "expected no tensor with an encoding to be left, found one in ")
           << op->getName() << kRaiseAdvice;
  if (dialect == "affine" &&
      llvm::any_of(op->getResultTypes(), llvm::IsaPred<TensorType>))
    return emitError(op->getLoc(),
                     "expected an op that has a form on buffers, found ")
           << op->getName() << kAffineAdvice;
  return WalkResult::advance();
}

namespace {
struct CheckLowerablePass
    : PassWrapper<CheckLowerablePass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(CheckLowerablePass)

  StringRef getArgument() const override { return "insum-check-lowerable"; }
  StringRef getDescription() const override {
    return "Refuse ops that insum-to-cpu and insum-to-nvvm cannot compile";
  }
  void runOnOperation() override {
    if (getOperation().walk(checkLowerable).wasInterrupted())
      signalPassFailure();
    markAllAnalysesPreserved();
  }
};
} // namespace

void buildCompilePipeline(OpPassManager &passes, StringRef arch) {
  // Formats and host functions change signatures, so calls must go first.
  passes.addPass(createInlinerPass());
  passes.addPass(std::make_unique<CheckLowerablePass>());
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
  PassRegistration<CheckLowerablePass>();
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
