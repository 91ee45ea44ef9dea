// RUN: insum-opt %s --insum-insert-barriers | FileCheck %s --implicit-check-not='{{gpu|nvvm}}.barrier'

#block = #insum.schedule<family = lanes, run = [64], tile = [64], layout = <lanes = [64]>, threads = 64>
!tile = tensor<2xf32, #insum_gpu.layout<threads = [0, 0, 0, 0, 0, d0 * 1]>>
!shared = !insum_gpu.shared<tensor<2xf32>, [[1]]>
!buffer = memref<2xf32, #gpu.address_space<workgroup>>

gpu.module @kernels {
// One barrier comes between a store and all the loads.
// CHECK-LABEL: gpu.func @store_then_loads
// CHECK: insum_gpu.store
// CHECK-NEXT: gpu.barrier
// CHECK-NEXT: insum_gpu.load
gpu.func @store_then_loads(%o: index) kernel attributes {insum.schedule = #block} {
  %tile = arith.constant dense<1.0> : !tile
  %buffer = memref.alloc() : !buffer
  %view = insum_gpu.view %buffer[%o] : !buffer -> !shared
  insum_gpu.store %tile, %view[%o] : !tile -> !shared
  %once = insum_gpu.load %view[%o] : !shared -> !tile
  %again = insum_gpu.load %view[%o] : !shared -> !tile
  gpu.return
}

// A step's buffer takes the bytes of the last step's, which may still be being read.
// CHECK-LABEL: gpu.func @reuse_in_a_loop
// CHECK: scf.for
// CHECK-NEXT: gpu.barrier
// CHECK-NEXT: memref.alloc
gpu.func @reuse_in_a_loop(%o: index, %n: index) kernel attributes {insum.schedule = #block} {
  scf.for %i = %o to %n step %n {
    %buffer = memref.alloc() : !buffer
    memref.dealloc %buffer : !buffer
  }
  gpu.return
}

// Consumers meet without the producers.
// CHECK-LABEL: gpu.func @consumers
// CHECK: memref.dealloc
// CHECK: nvvm.barrier id = %c1_i32 number_of_threads = %c64_i32
// CHECK-NEXT: memref.alloc
gpu.func @consumers() kernel attributes {insum.schedule = #block, insum.consumers = 64} {
  %first = memref.alloc() : !buffer
  memref.dealloc %first : !buffer
  %second = memref.alloc() : !buffer
  gpu.return
}

// A store to a buffer from outside its block, such as a ring, is left to whoever made it.
// CHECK-LABEL: gpu.func @ring
gpu.func @ring(%o: index, %n: index) kernel attributes {insum.schedule = #block} {
  %tile = arith.constant dense<1.0> : !tile
  %ring = memref.alloc() : !buffer
  scf.for %i = %o to %n step %n {
    %view = insum_gpu.view %ring[%o] : !buffer -> !shared
    insum_gpu.store %tile, %view[%o] : !tile -> !shared
    %same = insum_gpu.load %view[%o] : !shared -> !tile
  }
  gpu.return
}
}
