// RUN: insum-opt %s --insum-insert-barriers | FileCheck %s --check-prefix=BARRIER
// RUN: insum-opt %s --insum-split-tiles | FileCheck %s --check-prefix=SPLIT
// RUN: insum-opt %s --insum-allocate-shared-memory=arch=sm_80 | FileCheck %s --check-prefix=PLACE
// RUN: insum-opt %s --insum-pipeline-loops | FileCheck %s --check-prefix=RING

#block = #insum.schedule<family = lanes, run = [0], tile = [64], layout = <lanes = [64]>, threads = 64, stages = 3>
#i = affine_map<(i) -> (i)>
!tile = tensor<64xf32, #insum_gpu.layout<threads = [d0 * 1, d0 * 2, d0 * 4, d0 * 8, d0 * 16, d0 * 32]>>
!shared = !insum_gpu.shared<tensor<64xf32>, [[1, 2, 4, 8, 16, 32]]>
!buffer = memref<64xf32, #gpu.address_space<workgroup>>

gpu.module @kernels {
// The store waits for the load, which stays before it.
// BARRIER-LABEL: @overwritten
// BARRIER: insum_gpu.load
// BARRIER-NEXT: gpu.barrier
// BARRIER-NEXT: insum_gpu.store
// SPLIT-LABEL: @overwritten
// SPLIT: %[[OLD:.*]] = insum_gpu.load
// SPLIT: insum_gpu.store
// SPLIT-NOT: insum_gpu.load
// SPLIT: insum_gpu.store %[[OLD]]
gpu.func @overwritten(%f: f32) kernel attributes {insum.schedule = #block} {
  %c0 = arith.constant 0 : index
  %new = tensor.splat %f : !tile
  %a = memref.alloc() : !buffer
  %b = memref.alloc() : !buffer
  %first = insum_gpu.view %a[%c0] : !buffer -> !shared
  %second = insum_gpu.view %b[%c0] : !buffer -> !shared
  %old = insum_gpu.load %first[%c0] : !shared -> !tile
  insum_gpu.store %new, %first[%c0] : !tile -> !shared
  insum_gpu.store %old, %second[%c0] : !tile -> !shared
  gpu.return
}

// PLACE-LABEL: @freed_in_one_branch
// PLACE: memref.view %{{.*}}[%c0]
// PLACE: else
// PLACE: memref.view %{{.*}}[%c256]
gpu.func @freed_in_one_branch(%p: i1) kernel {
  %a = memref.alloc() : !buffer
  scf.if %p {
    memref.dealloc %a : !buffer
  } else {
    %b = memref.alloc() : !buffer
  }
  gpu.return
}

// Each step has the same bytes. The scatter may write to %x, so no gather runs ahead.
// BARRIER-LABEL: @steps_that_depend_on_each_other
// BARRIER: scf.for
// BARRIER: gpu.barrier
// BARRIER-NEXT: memref.alloc
// RING-LABEL: @steps_that_depend_on_each_other
// RING-NOT: nvgpu.device_async
gpu.func @steps_that_depend_on_each_other(%x: memref<?xf32>, %y: memref<?xf32>, %n: index, %p: i1)
    kernel attributes {insum.schedule = #block} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %either = arith.select %p, %x, %y : memref<?xf32>
  scf.for %step = %c0 to %n step %c1 {
    %t = insum.gather %x at[%step] {map = #i, fill = 0.0 : f32} : memref<?xf32> -> !tile
    %a = memref.alloc() : !buffer
    %view = insum_gpu.view %a[%c0] : !buffer -> !shared
    insum_gpu.store %t, %view[%c0] : !tile -> !shared
    %r = insum_gpu.load %view[%c0] : !shared -> !tile
    insum.scatter assign %r into %either at[%n] {map = #i} : !tile -> memref<?xf32>
  }
  gpu.return
}
}
