// RUN: insum-opt %s --convert-insum-gpu-to-nvgpu --split-input-file --verify-diagnostics | FileCheck %s

#block = #insum.schedule<family = tiles, run = [64, 16, 0], tile = [64, 16, 16], layout = <lanes = [4, 1, 1]>,
                         threads = 128, stages = 2>
#fragments = #insum_gpu.layout<vector = d1 * 2, threads = [d1 * 2, d1 * 4, d0 * 1, d0 * 2, d0 * 4, d0 * 16, d0 * 32]>
#rows = #insum_gpu.layout<vector = d2 * 8, threads = [d2 * 8, d0 * 1, d0 * 2, d0 * 4, d0 * 8, d0 * 16, d0 * 32]>
#mk = affine_map<(m, n, k) -> (m, k)>
!a = tensor<64x1x16xf16, #rows>
!c = tensor<64x16x1xf32, #fragments>
!left = !insum_gpu.shared<tensor<64x1x16xf16>, [[16, 32, 72, 128, 256, 512], [], [1, 2, 4, 8]]>
!right = !insum_gpu.shared<tensor<1x16x16xf16>, [[], [1, 2, 4, 8], [16, 32, 72, 128]]>
!buffer = memref<1024xf16, #gpu.address_space<workgroup>>

gpu.module @kernels {
// A warp's 16x16 sums take two instructions. B lies along N, so its load transposes.
// CHECK-LABEL: gpu.func @mma_sync
// CHECK-NOT: insum.schedule
// CHECK: %[[A:.*]] = nvgpu.ldmatrix {{.*}} {numTiles = 4 : i32, transpose = false}
// CHECK: nvgpu.ldmatrix {{.*}} {numTiles = 4 : i32, transpose = true}
// CHECK-COUNT-2: nvgpu.mma.sync(%[[A]], {{.*}} {mmaShape = [16, 8, 16]}
// CHECK-NOT: nvgpu.mma.sync
gpu.func @mma_sync(%x: !buffer, %y: !buffer, %o: index) kernel attributes {insum.schedule = #block} {
  %a = insum_gpu.view %x[%o] : !buffer -> !left
  %b = insum_gpu.view %y[%o] : !buffer -> !right
  %zero = arith.constant dense<0.0> : !c
  %sums = insum_gpu.matmul %a, %b into %zero axes [0, 1, 2] : (!left, !right) -> !c
  gpu.return
}

// A warpgroup takes descriptors, and its sums stay an accumulator until they are waited for.
// CHECK-LABEL: gpu.func @warpgroup_mma
// CHECK: %[[ZERO:.*]] = nvgpu.warpgroup.mma.init.accumulator -> <fragmented = vector<64x16xf32>>
// CHECK: %[[A:.*]] = insum_gpu.warpgroup.descriptor {{.*}} memref<64x16xf16,
// CHECK: %[[B:.*]] = insum_gpu.warpgroup.descriptor {{.*}} memref<16x16xf16,
// CHECK: %[[SUMS:.*]] = nvgpu.warpgroup.mma %[[A]], %[[B]], %[[ZERO]]
// CHECK-NEXT: nvvm.wgmma.wait.group.sync.aligned 0
// CHECK-NEXT: insum_gpu.warpgroup.unpack %[[SUMS]]
gpu.func @warpgroup_mma(%x: !buffer, %y: !buffer, %o: index) kernel attributes {insum.schedule = #block} {
  %a = insum_gpu.view %x[%o] : !buffer -> !left
  %b = insum_gpu.view %y[%o] : !buffer -> !right
  %zero = arith.constant dense<0.0> : !c
  %running = insum_gpu.matmul %a, %b into %zero axes [0, 1, 2] {warpgroups, pending = 1} : (!left, !right) -> !c
  %sums = insum_gpu.wait %running : !c
  %negated = arith.negf %sums : !c
  gpu.return
}

// An asynchronous store bypasses the registers.
// CHECK-LABEL: gpu.func @async_copy
// CHECK-SAME: (%[[GLOBAL:[^:]*]]: memref<?x16xf16>, %[[SHARED:[^:]*]]:
// CHECK-NOT: load
// CHECK: nvgpu.device_async_copy %[[GLOBAL]][{{.*}}], %[[SHARED]][%{{.*}}], 8
// CHECK-NOT: nvgpu.device_async_copy
gpu.func @async_copy(%x: memref<?x16xf16>, %y: !buffer, %o: index) kernel attributes {insum.schedule = #block} {
  %a = insum.gather %x at[%o, %o, %o] {map = #mk, fill = 0.0 : f16, alignment = 16} : memref<?x16xf16> -> !a
  %view = insum_gpu.view %y[%o] : !buffer -> !left
  insum_gpu.store async %a, %view[%o, %o, %o] : !a -> !left
  gpu.return
}

// Any other passes through them.
// CHECK-LABEL: gpu.func @plain_store
// CHECK: %[[PIECE:.*]] = vector.load {{.*}} vector<8xf16>
// CHECK: vector.store %[[PIECE]], {{.*}} {alignment = 16 : i64}
gpu.func @plain_store(%x: memref<?x16xf16>, %y: !buffer, %o: index) kernel attributes {insum.schedule = #block} {
  %a = insum.gather %x at[%o, %o, %o] {map = #mk, fill = 0.0 : f16, alignment = 16} : memref<?x16xf16> -> !a
  %view = insum_gpu.view %y[%o] : !buffer -> !left
  insum_gpu.store %a, %view[%o, %o, %o] : !a -> !left
  gpu.return
}

// Four lanes share a row, so each sum takes two butterfly shuffles.
// CHECK-LABEL: gpu.func @reduction
// CHECK: nvvm.shfl.sync bfly %{{.*}}, %{{.*}}, %c1_i32
// CHECK: nvvm.shfl.sync bfly %{{.*}}, %{{.*}}, %c2_i32
// CHECK-NOT: shfl
gpu.func @reduction(%x: f32) kernel attributes {insum.schedule = #block} {
  %tile = tensor.splat %x : tensor<8x16x1xf32, #fragments>
  %start = tensor.splat %x : tensor<8x1x1xf32, #fragments>
  %sums = insum_gpu.reduce add %tile into %start : tensor<8x16x1xf32, #fragments> -> tensor<8x1x1xf32, #fragments>
  gpu.return
}
}

// -----

#cores = #insum.schedule<family = cores, run = [4], tile = [4], layout = <lanes = [1]>>
func.func @without_layouts() attributes {insum.schedule = #cores} {
  // expected-error @below {{is not in a form that insum-assign-layouts leaves}}
  %iota = insum_gpu.iota 0 : tensor<4xindex>
  return
}

// -----

#warp = #insum.schedule<family = lanes, run = [4], tile = [4], layout = <lanes = [2]>, threads = 32>
!near = tensor<4xf32, #insum_gpu.layout<threads = [d0 * 1]>>
!far = tensor<4xf32, #insum_gpu.layout<threads = [d0 * 2]>>
gpu.module @kernels {
gpu.func @conversion_is_not_staged() kernel attributes {insum.schedule = #warp} {
  %near = arith.constant dense<1.0> : !near
  // expected-error @below {{needs shared memory; run insum-stage-tiles first}}
  %far = insum_gpu.convert_layout %near : !near -> !far
  gpu.return
}
}

// -----

#warp = #insum.schedule<family = tiles, run = [16, 16, 0], tile = [16, 16, 16], layout = <lanes = [1, 1, 1]>,
                        threads = 32, stages = 2>
!a = tensor<16x1x16xf32, #insum_gpu.layout<threads = []>>
!b = tensor<1x16x16xf32, #insum_gpu.layout<threads = []>>
!c = tensor<16x16x1xf32, #insum_gpu.layout<threads = []>>
gpu.module @kernels {
gpu.func @matrices_are_not_staged(%x: f32) kernel attributes {insum.schedule = #warp} {
  %a = tensor.splat %x : !a
  %b = tensor.splat %x : !b
  %c = tensor.splat %x : !c
  // expected-error @below {{needs its matrices in shared memory; run insum-stage-tiles first}}
  %sums = insum_gpu.matmul %a, %b into %c axes [0, 1, 2] : (!a, !b) -> !c
  gpu.return
}
}

// -----

#roles = #insum.schedule<family = tiles, run = [64], tile = [64], layout = <lanes = [4]>, threads = 128, stages = 2,
                         producers = 32>
gpu.module @kernels {
// expected-error @below {{expected a kernel whose producers have a role; run insum-pipeline-loops first}}
gpu.func @idle_producers() kernel attributes {insum.schedule = #roles} {
  gpu.return
}
}
