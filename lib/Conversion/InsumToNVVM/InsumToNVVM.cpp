//===- InsumToNVVM.cpp - Kernels in the llvm and nvvm dialects ------------===//

#include "Conversion/Common/Lowering.h"
#include "Instructions.h"
#include "insum/Conversion/NVVMToSimulator.h"
#include "insum/Conversion/Passes.h"
#include "insum/Dialect/Insum/IR/Formats.h"
#include "insum/Dialect/InsumGPU/IR/InsumGPU.h"
#include "mlir/Conversion/GPUToNVVM/GPUToNVVMPass.h"
#include "mlir/Conversion/NVGPUToNVVM/NVGPUToNVVM.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::insum {
#define GEN_PASS_DEF_CONVERTINSUMTONVVMPASS
#define GEN_PASS_DEF_CONVERTNVVMTOSIMULATORPASS
#include "insum/Conversion/Passes.h.inc"

static void passTensorMapsByValue(LLVM::LLVMFuncOp kernel) {
  auto maps =
      cast_if_present<IntegerAttr>(kernel->removeAttr(kTensorMapsAttrName));
  Builder b(kernel);
  for (int64_t map = 0; maps && map < maps.getInt(); ++map)
    kernel.setArgAttrs(
        kernel.getNumArguments() - 1 - map,
        b.getDictionaryAttr(
            {{LLVM::LLVMDialect::getByValAttrName(),
              TypeAttr::get(
                  LLVM::LLVMArrayType::get(b.getI8Type(), kTensorMapBytes))},
             {LLVM::LLVMDialect::getAlignAttrName(),
              b.getI64IntegerAttr(kTensorMapAlignment)},
             {NVVM::NVVMDialect::getGridConstantAttrName(), b.getUnitAttr()}}));
}

static WalkResult lowerTensorMap(nvgpu::TmaCreateDescriptorOp op) {
  auto cast = op.getTensor().getDefiningOp<memref::CastOp>();
  if (!cast || !isa<MemRefType>(cast.getSource().getType()) ||
      !llvm::all_of(op->getUsers(), llvm::IsaPred<gpu::LaunchFuncOp>))
    return op.emitError("expected a descriptor of a ranked buffer, which only "
                        "launches take");
  OpBuilder b(op);
  op->replaceAllUsesWith(TensorMapOp::create(
      b, op.getLoc(), b.getType<LLVM::LLVMPointerType>(), cast.getSource(),
      op.getType().getTensor().getShape()));
  op.erase();
  if (cast.use_empty())
    cast.erase();
  return success();
}

static LogicalResult lowerKernels(gpu::GPUModuleOp module, Target gpu) {
  MLIRContext *context = module.getContext();
  // Other kernels keep the version that older drivers load.
  module.walk([&](Operation *op) {
    auto product = dyn_cast<WarpgroupMmaOp>(op);
    if (isa<SparseWgmmaOp>(op) || (product && !product.getMetadata().empty()))
      gpu.ptx = std::max<int>(gpu.ptx, 82);
  });
  for (auto kernel : module.getOps<gpu::GPUFuncOp>())
    if (int32_t maps =
            llvm::count_if(kernel.getArgumentTypes(),
                           llvm::IsaPred<nvgpu::TensorMapDescriptorType>))
      kernel->setAttr(kTensorMapsAttrName,
                      Builder(kernel).getI32IntegerAttr(maps));
  LLVMTypeConverter converter(context);
  configureGpuToNVVMTypeConverter(converter);
  converter.addConversion([&](nvgpu::DeviceAsyncTokenType) -> Type {
    return IntegerType::get(context, 32);
  });
  RewritePatternSet patterns(context);
  // These include calls of libdevice, which is not linked, so they come last.
  populateGpuToNVVMConversionPatterns(converter, patterns, /*benefit=*/0);
  populateNVGPUToNVVMConversionPatterns(converter, patterns);
  populateInstructionPatterns(converter, patterns, gpu);
  populateWarpgroupPatterns(converter, patterns);
  ConversionTarget target(*context);
  target.addLegalDialect<NVVM::NVVMDialect>();
  target.addLegalOp<gpu::GPUModuleOp>();
  if (failed(lowerToLLVM(module, converter, patterns, target)))
    return failure();

  module.walk(passTensorMapsByValue);
  // Upstream saturates sums of integers, and ours wrap round on every target.
  module.walk([](NVVM::MmaOp mma) {
    if (mma.getIntOverflowBehavior())
      mma.setIntOverflowBehavior(NVVM::MMAIntOverflow::wrapped);
  });
  // A printed nvvm.barrier takes the next op's result for its operand.
  module.walk([](NVVM::BarrierOp barrier) {
    if (barrier->getNumOperands() > 0)
      return;
    OpBuilder builder(barrier);
    NVVM::Barrier0Op::create(builder, barrier.getLoc());
    barrier.erase();
  });
  // A block's shared memory has the same addresses within its cluster's, but
  // LLVM would convert them by way of generic ones.
  module.walk([](LLVM::AddrSpaceCastOp cast) {
    auto is = [](Type type, NVVM::NVVMMemorySpace space) {
      auto pointer = dyn_cast<LLVM::LLVMPointerType>(type);
      return pointer && pointer.getAddressSpace() == space;
    };
    if (!is(cast.getArg().getType(), NVVM::NVVMMemorySpace::Shared) ||
        !is(cast.getType(), NVVM::NVVMMemorySpace::SharedCluster))
      return;
    ImplicitLocOpBuilder b(cast.getLoc(), cast);
    Value address = LLVM::PtrToIntOp::create(b, b.getI32Type(), cast.getArg());
    cast->replaceAllUsesWith(
        LLVM::IntToPtrOp::create(b, cast.getType(), address));
    cast.erase();
  });
  // Upstream defines dynamic shared memory as an empty array of its own.
  for (LLVM::GlobalOp global : module.getOps<LLVM::GlobalOp>()) {
    if (global.getSymName().starts_with("__dynamic_shmem__")) {
      global.setLinkage(LLVM::Linkage::External);
      global.setAlignment(1024);
    }
  }
  module.setTargetsAttr(ArrayAttr::get(
      context,
      NVVM::NVVMTargetAttr::get(context, /*optLevel=*/3, "nvptx64-nvidia-cuda",
                                gpu.name, "+ptx" + std::to_string(gpu.ptx))));
  return success();
}

namespace {
struct ConvertInsumToNVVMPass
    : impl::ConvertInsumToNVVMPassBase<ConvertInsumToNVVMPass> {
  using Base::Base;
  void runOnOperation() override {
    FailureOr<Target> gpu =
        lookUpTarget(arch, getOperation().getLoc(), /*mayBeCpu=*/false);
    if (failed(gpu) || getOperation().walk(lowerTensorMap).wasInterrupted())
      return signalPassFailure();
    for (gpu::GPUModuleOp module : getOperation().getOps<gpu::GPUModuleOp>())
      if (failed(lowerKernels(module, *gpu)))
        return signalPassFailure();
  }
};

struct ConvertNVVMToSimulatorPass
    : impl::ConvertNVVMToSimulatorPassBase<ConvertNVVMToSimulatorPass> {
  void runOnOperation() override {
    for (gpu::GPUModuleOp module : getOperation().getOps<gpu::GPUModuleOp>())
      if (failed(convertNVVMToSimulator(module)))
        return signalPassFailure();
  }
};
} // namespace
} // namespace mlir::insum
