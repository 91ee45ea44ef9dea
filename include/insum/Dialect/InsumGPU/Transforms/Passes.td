//===- Passes.td - Passes on kernels of tiles --------------*- tablegen -*-===//

#ifndef INSUM_GPU_PASSES
#define INSUM_GPU_PASSES

include "mlir/Pass/PassBase.td"

defvar InsumGPU_ArchOption = Option<"arch", "arch", "std::string", [{"sm_80"}],
    "sm_80 or later, such as sm_86 or sm_90a">;

class InsumGPU_Pass<string name> : Pass<name, "::mlir::ModuleOp"> {
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::gpu::GPUDialect",
                           "::mlir::insum::InsumGPUDialect",
                           "::mlir::memref::MemRefDialect",
                           "::mlir::NVVM::NVVMDialect",
                           "::mlir::scf::SCFDialect",
                           "::mlir::tensor::TensorDialect"];
}

def OutlineKernelsPass : InsumGPU_Pass<"insum-outline-kernels"> {
  let summary = "Turn each loop over workers into a kernel and its launch";
  let description = [{
    Expects what `insum-vectorize` leaves. A GPU's schedule gives a `gpu.func` in
    the `gpu.module` `@kernels`, which finds its worker from its block and thread,
    or loops over several if it is `persistent`. A CPU's gives a function of the
    worker's number, called from an `scf.forall`. Either keeps the schedule.
  }];
  let options = [InsumGPU_ArchOption];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::func::FuncDialect",
                           "::mlir::gpu::GPUDialect",
                           "::mlir::NVVM::NVVMDialect"];
}

def HoldTablesPass : InsumGPU_Pass<"insum-hold-tables"> {
  let summary = "Add up a scatter into few cells in shared memory";
  let description = [{
    Expects what `convert-vector-to-insum-gpu` leaves, and takes each kernel whose
    schedule has a `table`. A thread block makes its atomic additions in shared
    memory, and after its last worker adds the sums to the output.
  }];
}

def AssignLayoutsPass : InsumGPU_Pass<"insum-assign-layouts"> {
  let summary = "Give each tile of a kernel its layout in registers";
  let description = [{
    Expects what `convert-vector-to-insum-gpu` leaves. Tiles get the schedule's
    layout. Under `tiles`, each contraction instead becomes an `insum_gpu.matmul`
    in its instruction's layout, and gathers and scatters get layouts that follow
    memory. A tile that is wanted in two layouts is computed twice if it comes
    straight from memory, and otherwise gets an `insum_gpu.convert_layout`.
  }];
}

def StageTilesPass : InsumGPU_Pass<"insum-stage-tiles"> {
  let summary = "Pass tiles through shared memory";
  let description = [{
    The operands of each `insum_gpu.matmul` are stored to buffers, in the swizzle
    that tensor cores read. Each `insum_gpu.convert_layout` becomes a store and a
    load, in a swizzle without bank conflicts. In a `persistent` kernel each warp
    converts its own part of an output, a little at a time.
  }];
}

def PipelineLoopsPass : InsumGPU_Pass<"insum-pipeline-loops"> {
  let summary = "Start the copies to shared memory some steps ahead";
  let description = [{
    Expects what `insum-stage-tiles` leaves. A buffer that each step of a loop fills
    from global memory becomes a ring of the schedule's `stages`. Without
    `producers`, every thread starts asynchronous copies for a later step. With
    them, the kernel branches into two roles that meet at `nvgpu` mbarriers, and
    TMA copies what it can.
  }];
}

def InsertBarriersPass : InsumGPU_Pass<"insum-insert-barriers"> {
  let summary = "Order the accesses to shared memory outside rings";
  let description = [{
    A barrier comes before a buffer is allocated, if an earlier one may still be
    being read, and between the stores to it and the loads. That covers the stores
    in the block that allocates the buffer. Whoever makes any other orders it.
  }];
}

def SplitTilesPass : InsumGPU_Pass<"insum-split-tiles"> {
  let summary = "Copy and scatter large tiles a few registers at a time";
  let description = [{
    A store or a scatter of a thread block, with the gathers and elementwise ops
    that feed it, becomes a loop in which each warp takes its own parts. An index
    that a whole row shares is loaded by one lane and shuffled. A select between
    the result of a loop and another tile runs that loop only where it is needed.
  }];
}

def AllocateSharedMemoryPass : InsumGPU_Pass<"insum-allocate-shared-memory"> {
  let summary = "Place each kernel's buffers in dynamic shared memory";
  let description = [{
    A buffer lives from its `memref.alloc` to its `memref.dealloc`, or to the
    kernel's end, and then gives its bytes to later ones. Each becomes a view.
    The launch gets the total, which the architecture must have room for.
  }];
  let options = [InsumGPU_ArchOption];
}

#endif // INSUM_GPU_PASSES
