// RUN: insum-opt %s --convert-insum-to-nvvm=arch=sm_90a | FileCheck %s

#shared = #gpu.address_space<workgroup>
!buffer = memref<4096xf16, #shared>
!left = !nvgpu.warpgroup.descriptor<tensor = memref<64x32xf16, affine_map<(m, k) -> (m * 32 + k)>, #shared>>
!half = !nvgpu.warpgroup.descriptor<tensor = memref<64x16xf16, affine_map<(m, k) -> (m * 16 + k)>, #shared>>
!right = !nvgpu.warpgroup.descriptor<tensor = memref<32x8xf16, affine_map<(k, n) -> (n * 32 + k)>, #shared>>
!sums = !nvgpu.warpgroup.accumulator<fragmented = vector<64x8xf32>>

gpu.module @kernels {
// Rows of 64 bytes give the swizzle 2, in bits 62 and 63, and 512 bytes to the eighth row: 0x8000002000000000.
// CHECK-LABEL: llvm.func @descriptor
// CHECK: %[[HIGH:.*]] = llvm.mlir.constant(-9223371899415822336 : i64)
// CHECK: llvm.or %[[HIGH]],
gpu.func @descriptor(%x: !buffer, %o: index) kernel {
  %a = insum_gpu.warpgroup.descriptor %x[%o] : !buffer -> !left
  gpu.return
}

// A depth of 32 is two instructions in one group. The first overwrites sums that were only just zeroed.
// CHECK-LABEL: llvm.func @one_group
// CHECK: nvvm.wgmma.fence.aligned
// CHECK: %[[FIRST:.*]] = nvvm.wgmma.mma_async {{.*}} <m = 64, n = 8, k = 16>, D[<f32>, <zero>]
// CHECK-SAME: A[<f16>, <one>, <row>], B[<f16>, <one>, <col>]
// CHECK-NOT: nvvm
// CHECK: nvvm.wgmma.mma_async %{{.*}}, %{{.*}}, %[[FIRST]], {{.*}} D[<f32>, <one>]
// CHECK-NEXT: nvvm.wgmma.commit.group.sync.aligned
// CHECK-NEXT: nvvm.wgmma.wait.group.sync.aligned 1
gpu.func @one_group(%x: !buffer, %o: index) kernel {
  %a = insum_gpu.warpgroup.descriptor %x[%o] : !buffer -> !left
  %b = insum_gpu.warpgroup.descriptor %x[%o] : !buffer -> !right
  %c = nvgpu.warpgroup.mma.init.accumulator -> !sums
  %d = nvgpu.warpgroup.mma %a, %b, %c {waitGroup = 1} : !left, !right, !sums -> !sums
  gpu.return
}

// An A in registers becomes inline PTX. With any number of groups pending, nothing waits.
// CHECK-LABEL: llvm.func @held
// CHECK-COUNT-2: llvm.inline_asm {{.*}}wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16
// CHECK: nvvm.wgmma.commit.group.sync.aligned
// CHECK-NOT: nvvm.wgmma.wait
gpu.func @held(%x: !buffer, %o: index, %sum: f32) kernel {
  %a = arith.constant dense<1.0> : vector<4x2xf16>
  %b = insum_gpu.warpgroup.descriptor %x[%o] : !buffer -> !right
  %c = insum_gpu.warpgroup.pack %sum, %sum, %sum, %sum : !sums
  %d = insum_gpu.warpgroup.mma (%a, %a : vector<4x2xf16>, vector<4x2xf16>), %b into %c {waitGroup = 2147483647} : !right, !sums
  gpu.return
}

// A 2:4 instruction has twice the depth, so one is enough.
// CHECK-LABEL: llvm.func @sparse
// CHECK: llvm.inline_asm {{.*}}wgmma.mma_async.sp.sync.aligned.m64n8k32.f32.f16.f16
// CHECK-NOT: llvm.inline_asm
// CHECK: nvvm.wgmma.wait.group.sync.aligned 0
gpu.func @sparse(%x: !buffer, %o: index, %metadata: i32) kernel {
  %a = insum_gpu.warpgroup.descriptor %x[%o] : !buffer -> !half
  %b = insum_gpu.warpgroup.descriptor %x[%o] : !buffer -> !right
  %c = nvgpu.warpgroup.mma.init.accumulator -> !sums
  %d = insum_gpu.warpgroup.mma (%a : !half), %b into %c metadata(%metadata) {waitGroup = 0} : !right, !sums
  gpu.return
}

// Barriers that have been given a place lie in dynamic shared memory.
// CHECK-LABEL: llvm.func @placed_barriers
// CHECK: llvm.mlir.addressof @__dynamic_shmem__
// CHECK: %[[OFFSET:.*]] = llvm.mlir.constant(4096 : index)
// CHECK: llvm.getelementptr %{{.*}}[%[[OFFSET]]] {{.*}} i8
// CHECK: nvvm.mbarrier.init
gpu.func @placed_barriers(%o: index) kernel {
  %barriers = nvgpu.mbarrier.create {insum.offset = 4096} -> !nvgpu.mbarrier.group<memorySpace = #shared>
  nvgpu.mbarrier.init %barriers[%o], %o : !nvgpu.mbarrier.group<memorySpace = #shared>
  gpu.return
}

// Others stay in static shared memory.
// CHECK-LABEL: llvm.func @static_barriers
// CHECK: llvm.mlir.addressof @__mbarrier
gpu.func @static_barriers(%o: index) kernel {
  %barriers = nvgpu.mbarrier.create -> !nvgpu.mbarrier.group<memorySpace = #shared>
  nvgpu.mbarrier.init %barriers[%o], %o : !nvgpu.mbarrier.group<memorySpace = #shared>
  gpu.return
}
}
