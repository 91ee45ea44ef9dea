//===- Passes.td - Passes that leave the dialect -----------*- tablegen -*-===//

#ifndef INSUM_CONVERSION_PASSES
#define INSUM_CONVERSION_PASSES

include "mlir/Pass/PassBase.td"

defvar Insum_GpuOption = Option<"arch", "arch", "std::string", [{"sm_80"}],
    "sm_80 or later, such as sm_86 or sm_90a">;

def DistributePass : Pass<"insum-distribute", "::mlir::ModuleOp"> {
  let summary = "Deal the tiles of each worker to lanes and registers";
  let description = [{
    Expects what `insum-vectorize` leaves. Each scheduled `scf.forall` becomes a
    kernel and its launch, and each tile becomes scalars and 1-D vectors; gather
    and scatter end here. A GPU schedule gives a `gpu.func` in the `gpu.module`
    `@kernels`, with `nvgpu` ops under the `tiles` family. A CPU schedule gives
    a function of the worker's number, called from an `scf.forall`.
  }];
  let options = [Insum_GpuOption];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::func::FuncDialect",
                           "::mlir::gpu::GPUDialect",
                           "::mlir::insum::InsumDialect",
                           "::mlir::LLVM::LLVMDialect",
                           "::mlir::math::MathDialect",
                           "::mlir::memref::MemRefDialect",
                           "::mlir::nvgpu::NVGPUDialect",
                           "::mlir::NVVM::NVVMDialect",
                           "::mlir::scf::SCFDialect",
                           "::mlir::vector::VectorDialect"];
}

def ConvertInsumToNVVMPass
    : Pass<"convert-insum-to-nvvm", "::mlir::ModuleOp"> {
  let summary = "Lower each gpu.module to the llvm and nvvm dialects";
  let description = [{
    Applies upstream's conversions with the few of our own that PTX needs, and
    records the architecture as the module's target. Host code is untouched.
  }];
  let options = [Insum_GpuOption];
  let dependentDialects = ["::mlir::cf::ControlFlowDialect",
                           "::mlir::LLVM::LLVMDialect",
                           "::mlir::NVVM::NVVMDialect"];
}

def ConvertNVVMToSimulatorPass
    : Pass<"convert-nvvm-to-simulator", "::mlir::ModuleOp"> {
  let summary = "Replace the GPU's instructions by calls of the simulator";
  let description = [{
    Expects what `convert-insum-to-nvvm` leaves. Each `gpu.module` loses its
    target, which tells `convert-host-to-llvm` to run its kernels in the
    simulator. An op that the simulator does not model is an error.
  }];
  let dependentDialects = ["::mlir::LLVM::LLVMDialect"];
}

def ConvertHostToLLVMPass : Pass<"convert-host-to-llvm", "::mlir::ModuleOp"> {
  let summary = "Lower host functions, and their launches to runtime calls";
  let description = [{
    Leaves the llvm dialect alone. A `gpu.module` becomes a string of PTX, or
    host functions for the simulator. Each public function gains an entry point
    `<name>_packed`, which takes an array of pointers to its lowered arguments.
  }];
  let options = [Option<"interruptible", "interruptible", "bool", "false",
      "Let the long loops of CPU kernels ask libinsum whether to stop">];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::cf::ControlFlowDialect",
                           "::mlir::func::FuncDialect",
                           "::mlir::LLVM::LLVMDialect",
                           "::mlir::memref::MemRefDialect"];
}

#endif // INSUM_CONVERSION_PASSES
