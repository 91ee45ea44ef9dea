// RUN: insum-opt %s --insum-pipeline-loops --split-input-file | FileCheck %s

#block = #insum.schedule<family = lanes, run = [0], tile = [64], layout = <lanes = [64]>, threads = 64, stages = 3>
#i = affine_map<(i) -> (i)>
!tile = tensor<64xf32, #insum_gpu.layout<threads = [d0 * 1, d0 * 2, d0 * 4, d0 * 8, d0 * 16, d0 * 32]>>
!shared = !insum_gpu.shared<tensor<64xf32>, [[1, 2, 4, 8, 16, 32]]>
!buffer = memref<64xf32, #gpu.address_space<workgroup>>

gpu.module @rings {
// Two steps start before the loop, and each step starts the one two ahead.
// CHECK-LABEL: gpu.func @ring
// CHECK: %[[RING:.*]] = memref.alloc() {{.*}} : memref<192xf32,
// CHECK-COUNT-2: insum_gpu.store async
// CHECK: scf.for %[[STEP:.*]] = {{.*}} iter_args(%[[STAGE:.*]] = %c0{{.*}}, %[[FREED:.*]] = %c2
// CHECK-NEXT: nvgpu.device_async_wait %{{.*}} {numGroups = 1 : i32}
// CHECK-NEXT: gpu.barrier
// CHECK: arith.addi %[[STEP]], %c2
// CHECK: %[[AHEAD:.*]] = arith.muli %[[FREED]], %c64
// CHECK: %[[EMPTY:.*]] = insum_gpu.view %[[RING]][%[[AHEAD]]]
// CHECK: insum_gpu.store async %{{.*}}, %[[EMPTY]]
// CHECK: nvgpu.device_async_create_group
// CHECK: %[[NOW:.*]] = arith.muli %[[STAGE]], %c64
// CHECK: %[[FULL:.*]] = insum_gpu.view %[[RING]][%[[NOW]]]
// CHECK: insum_gpu.load %[[FULL]]
// CHECK: memref.dealloc %[[RING]]
gpu.func @ring(%x: memref<?xf32>, %y: memref<?xf32>, %n: index) kernel attributes {insum.schedule = #block} {
  %c0 = arith.constant 0 : index
  %c64 = arith.constant 64 : index
  scf.for %i = %c0 to %n step %c64 {
    %tile = insum.gather %x at[%i] {map = #i, fill = 0.0 : f32} : memref<?xf32> -> !tile
    %buffer = memref.alloc() : !buffer
    %view = insum_gpu.view %buffer[%c0] : !buffer -> !shared
    insum_gpu.store %tile, %view[%c0] : !tile -> !shared
    %same = insum_gpu.load %view[%c0] : !shared -> !tile
    insum.scatter assign %same into %y at[%i] {map = #i} : !tile -> memref<?xf32>
    memref.dealloc %buffer : !buffer
  }
  gpu.return
}

// Perfectly nested loops become one of 4 * 5 steps, so the ring never drains between them.
// CHECK-LABEL: gpu.func @two_loops_as_one
// CHECK: scf.for %{{.*}} = %c0{{.*}} to %c20
// CHECK-NOT: scf.for
// CHECK: insum_gpu.store async
// CHECK-NOT: scf.for
gpu.func @two_loops_as_one(%x: memref<?xf32>) kernel attributes {insum.schedule = #block} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %c5 = arith.constant 5 : index
  scf.for %i = %c0 to %c4 step %c1 {
    scf.for %j = %c0 to %c5 step %c1 {
      %at = arith.muli %i, %j : index
      %tile = insum.gather %x at[%at] {map = #i, fill = 0.0 : f32} : memref<?xf32> -> !tile
      %buffer = memref.alloc() : !buffer
      %view = insum_gpu.view %buffer[%c0] : !buffer -> !shared
      insum_gpu.store %tile, %view[%c0] : !tile -> !shared
    }
  }
  gpu.return
}

// A copy that depends on the last step cannot start early.
// CHECK-LABEL: gpu.func @carried_origin
// CHECK-NEXT: arith.constant
// CHECK-NEXT: scf.for
// CHECK-NOT: async
// CHECK: gpu.return
gpu.func @carried_origin(%x: memref<?xf32>, %n: index, %step: index) kernel attributes {insum.schedule = #block} {
  %c0 = arith.constant 0 : index
  %last = scf.for %i = %c0 to %n step %step iter_args(%at = %c0) -> index {
    %tile = insum.gather %x at[%at] {map = #i, fill = 0.0 : f32} : memref<?xf32> -> !tile
    %buffer = memref.alloc() : !buffer
    %view = insum_gpu.view %buffer[%c0] : !buffer -> !shared
    insum_gpu.store %tile, %view[%c0] : !tile -> !shared
    %next = arith.addi %at, %i : index
    scf.yield %next : index
  }
  gpu.return
}
}

// -----

#roles = #insum.schedule<family = tiles, run = [64, 32, 0], tile = [64, 32, 16], layout = <lanes = [4, 1, 1]>,
                         threads = 128, stages = 4, producers = 32>
#fragments = #insum_gpu.layout<vector = d1 * 2, threads = [d1 * 2, d1 * 4, d0 * 1, d0 * 2, d0 * 4, d0 * 16, d0 * 32]>
#nk = affine_map<(m, n, k) -> (n, k)>
!b = tensor<1x32x16xf16, #fragments>
!c = tensor<64x32x1xf32, #fragments>
!indices = tensor<1x32x1xi32, #fragments>
!left = !insum_gpu.shared<tensor<64x1x16xf16>, [[16, 32, 72, 128, 256, 512], [], [1, 2, 4, 8]]>
!right = !insum_gpu.shared<tensor<1x32x16xf16>, [[], [16, 32, 72, 128, 256], [1, 2, 4, 8]]>
!buffer = memref<1024xf16, #gpu.address_space<workgroup>>

gpu.module @roles {
// Four warps multiply, while the fifth fills the ring by TMA. A step's wgmma runs on into the next.
// CHECK-LABEL: gpu.func @producers_with_tma
// CHECK-SAME: %[[MAP:[^ ]*]]: !nvgpu.tensormap.descriptor<tensor = memref<32x16xf16, {{.*}} swizzle = swizzle_32b
// CHECK-SAME: insum.consumers = 128
// CHECK: %[[BARRIERS:.*]] = nvgpu.mbarrier.create {{.*}} num_barriers = 9>
// CHECK: %[[WARP:.*]] = gpu.subgroup_id
// CHECK: %[[CONSUMES:.*]] = arith.cmpi slt, %[[WARP]], %c4
// CHECK: scf.if %[[CONSUMES]]
// CHECK: scf.while
// CHECK: nvgpu.mbarrier.try_wait.parity %[[BARRIERS]]
// CHECK: insum_gpu.matmul {{.*}} {pending = 1 : i64, warpgroups}
// CHECK: nvgpu.mbarrier.arrive %[[BARRIERS]]
// CHECK: insum_gpu.wait
// CHECK: } else {
// CHECK: nvgpu.mbarrier.try_wait.parity %[[BARRIERS]]
// CHECK: nvgpu.tma.async.load %[[MAP]]
// CHECK: nvgpu.mbarrier.arrive.expect_tx %[[BARRIERS]]
gpu.func @producers_with_tma(%x: memref<?x?xf16>, %held: !buffer, %o: index, %n: index) kernel
    attributes {insum.schedule = #roles} {
  %c0 = arith.constant 0 : index
  %left = insum_gpu.view %held[%c0] : !buffer -> !left
  %zero = arith.constant dense<0.0> : !c
  %sums = scf.for %k = %o to %n step %n iter_args(%sum = %zero) -> !c {
    %b = insum.gather %x at[%o, %o, %k] {map = #nk, fill = 0.0 : f16, alignment = 16} : memref<?x?xf16> -> !b
    %buffer = memref.alloc() : !buffer
    %right = insum_gpu.view %buffer[%c0] : !buffer -> !right
    insum_gpu.store %b, %right[%c0, %c0, %c0] : !b -> !right
    %next = insum_gpu.matmul %left, %right into %sum axes [0, 1, 2] {warpgroups} : (!left, !right) -> !c
    scf.yield %next : !c
  }
  gpu.return
}

// The second product runs beside the work on the first, and ends before the stage is released.
// CHECK-LABEL: gpu.func @two_products
// CHECK: %[[FIRST:.*]] = insum_gpu.matmul {{.*}}pending = 2147483647
// CHECK-NEXT: %[[SECOND:.*]] = insum_gpu.matmul {{.*}}pending = 2147483647
// CHECK-NEXT: %[[DONE:.*]] = insum_gpu.wait %[[FIRST]] {pending = 1
// CHECK-NEXT: arith.maximumf %[[DONE]]
// CHECK-NEXT: insum_gpu.wait %[[SECOND]] :
// CHECK: nvgpu.mbarrier.arrive
gpu.func @two_products(%x: memref<?x?xf16>, %held: !buffer, %o: index, %n: index) kernel
    attributes {insum.schedule = #roles} {
  %c0 = arith.constant 0 : index
  %left = insum_gpu.view %held[%c0] : !buffer -> !left
  %zero = arith.constant dense<0.0> : !c
  %both:2 = scf.for %k = %o to %n step %n iter_args(%top = %zero, %sum = %zero) -> (!c, !c) {
    %b = insum.gather %x at[%o, %o, %k] {map = #nk, fill = 0.0 : f16, alignment = 16} : memref<?x?xf16> -> !b
    %buffer = memref.alloc() : !buffer
    %right = insum_gpu.view %buffer[%c0] : !buffer -> !right
    insum_gpu.store %b, %right[%c0, %c0, %c0] : !b -> !right
    %own = insum_gpu.matmul %left, %right into %zero axes [0, 1, 2] {warpgroups} : (!left, !right) -> !c
    %next = insum_gpu.matmul %left, %right into %sum axes [0, 1, 2] {warpgroups} : (!left, !right) -> !c
    %larger = arith.maximumf %own, %top : !c
    scf.yield %larger, %next : !c, !c
  }
  gpu.return
}

// Gathered rows are no box, so lanes copy them, with indices from a table in shared memory.
// CHECK-LABEL: gpu.func @gathered_rows
// CHECK-NOT: tensormap
// CHECK: %[[TABLE:.*]] = memref.alloc() {{.*}} : memref<4096xi32,
// CHECK: memref.store %{{.*}}, %[[TABLE]][
// CHECK: scf.while
// CHECK: nvvm.fence.proxy
// CHECK: insum_gpu.matmul
// CHECK: %[[STEP:.*]] = insum_gpu.view %[[TABLE]][
// CHECK: %[[ROWS:.*]] = insum_gpu.load %[[STEP]]
// CHECK: %[[B:.*]] = insum.gather {{.*}} by(%[[ROWS]] :
// CHECK: insum_gpu.store async %[[B]]
// CHECK: nvvm.cp.async.mbarrier.arrive
gpu.func @gathered_rows(%x: memref<?x16xf16>, %table: memref<?x32xi32>, %held: !buffer, %o: index, %n: index) kernel
    attributes {insum.schedule = #roles} {
  %c0 = arith.constant 0 : index
  %left = insum_gpu.view %held[%c0] : !buffer -> !left
  %zero = arith.constant dense<0.0> : !c
  %sums = scf.for %p = %o to %n step %n iter_args(%sum = %zero) -> !c {
    %rows = insum.gather %table at[%c0, %c0, %p] {map = affine_map<(m, n, k) -> (k, n)>, fill = -1 : i32}
        : memref<?x32xi32> -> !indices
    %b = insum.gather %x at[%c0, %c0, %c0] by(%rows : !indices)
        {map = affine_map<(m, n, k)[r] -> (r, k)>, fill = 0.0 : f16, alignment = 16} : memref<?x16xf16> -> !b
    %buffer = memref.alloc() : !buffer
    %right = insum_gpu.view %buffer[%c0] : !buffer -> !right
    insum_gpu.store %b, %right[%c0, %c0, %c0] : !b -> !right
    %next = insum_gpu.matmul %left, %right into %sum axes [0, 1, 2] {warpgroups} : (!left, !right) -> !c
    scf.yield %next : !c
  }
  gpu.return
}

// Each 16 columns are a block with its own index. Producers say which exist, and the matmul skips the rest.
// CHECK-LABEL: gpu.func @skipped_parts
// CHECK: insum_gpu.matmul {{.*}} parts(%{{.*}}) {{.*}}warpgroups, width = 16 : i64}
// CHECK: nvvm.vote.sync ballot %{{.*}}, %[[EXISTS:.*]] ->
// CHECK: scf.if %[[EXISTS]]
// CHECK: nvgpu.tma.async.load
gpu.func @skipped_parts(%x: memref<?x16x16xf16>, %table: memref<?x2xi32>, %held: !buffer, %o: index, %n: index) kernel
    attributes {insum.schedule = #roles} {
  %c0 = arith.constant 0 : index
  %left = insum_gpu.view %held[%c0] : !buffer -> !left
  %zero = arith.constant dense<0.0> : !c
  %sums = scf.for %p = %o to %n step %n iter_args(%sum = %zero) -> !c {
    %blocks = insum.gather %table at[%c0, %c0, %p] {map = affine_map<(m, n, k) -> (k, n floordiv 16)>, fill = -1 : i32}
        : memref<?x2xi32> -> !indices
    %b = insum.gather %x at[%c0, %c0, %c0] by(%blocks : !indices)
        {map = affine_map<(m, n, k)[b] -> (b, n mod 16, k)>, fill = 0.0 : f16, alignment = 16} : memref<?x16x16xf16> -> !b
    %buffer = memref.alloc() : !buffer
    %right = insum_gpu.view %buffer[%c0] : !buffer -> !right
    insum_gpu.store %b, %right[%c0, %c0, %c0] : !b -> !right
    %next = insum_gpu.matmul %left, %right into %sum axes [0, 1, 2] {warpgroups} : (!left, !right) -> !c
    scf.yield %next : !c
  }
  gpu.return
}
}
