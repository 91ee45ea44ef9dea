//===- Passes.td - Passes that leave the dialect -----------*- tablegen -*-===//

#ifndef INSUM_CONVERSION_PASSES
#define INSUM_CONVERSION_PASSES

include "mlir/Pass/PassBase.td"

defvar Insum_GpuOption = Option<"arch", "arch", "std::string", [{"sm_80"}],
    "sm_80 or later, such as sm_86 or sm_90a">;

def ConvertVectorToInsumGPUPass
    : Pass<"convert-vector-to-insum-gpu", "::mlir::ModuleOp"> {
  let summary = "Turn the vectors of each kernel into tiles";
  let description = [{
    Expects what `insum-outline-kernels` leaves. Each vector becomes a tensor with
    one axis for each index, even where `vector` ops or their canonical forms have
    dropped axes of size 1.
  }];
  let dependentDialects = ["::mlir::insum::InsumGPUDialect",
                           "::mlir::math::MathDialect",
                           "::mlir::tensor::TensorDialect"];
}

def ConvertInsumGPUToNVGPUPass
    : Pass<"convert-insum-gpu-to-nvgpu", "::mlir::ModuleOp"> {
  let summary = "Replace each tile by the registers of one thread";
  let description = [{
    Expects kernels whose tiles have layouts, and whose matrices are in shared
    memory. Tiles become scalars and 1-D vectors. Gathers and scatters become
    loads, stores and asynchronous copies, and each `insum_gpu.matmul` becomes
    `nvgpu.mma.sync` or `nvgpu.warpgroup.mma`. A CPU's kernel gets no GPU ops.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::gpu::GPUDialect",
                           "::mlir::insum::InsumDialect",
                           "::mlir::insum::InsumGPUDialect",
                           "::mlir::math::MathDialect",
                           "::mlir::memref::MemRefDialect",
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
                           "::mlir::insum::InsumDialect",
                           "::mlir::LLVM::LLVMDialect",
                           "::mlir::memref::MemRefDialect",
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
