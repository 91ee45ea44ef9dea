// RUN: insum-opt %s --insum-assign-layouts --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-DAG: #[[$LANES:.*]] = #insum_gpu.layout<vector = d1 * 2, threads = [d1 * 2, d1 * 4]>
// CHECK-DAG: #[[$FETCH:.*]] = #insum_gpu.layout<threads = [d0 * 1, d0 * 2]>
#team = #insum.schedule<family = lanes, run = [4, 8], tile = [1, 8], layout = <lanes = [1, 4], vector = 1, width = 2>,
                        fetch = [4, 1], threads = 32>
#ij = affine_map<(i, j) -> (i, j)>
#i = affine_map<(i, j) -> (i)>

gpu.module @lanes {
// Tiles get the schedule's layout, also where a loop carries them.
// CHECK-LABEL: gpu.func @layout_of_the_schedule
// CHECK: arith.constant {{.*}} : tensor<1x8xf32, #[[$LANES]]>
// CHECK: scf.for {{.*}} -> (tensor<1x8xf32, #[[$LANES]]>)
// CHECK-NOT: convert_layout
gpu.func @layout_of_the_schedule(%y: memref<?x8xf32>, %o: index, %n: index) kernel attributes {insum.schedule = #team} {
  %one = arith.constant dense<1.0> : tensor<1x8xf32>
  %sums = scf.for %i = %o to %n step %n iter_args(%sum = %one) -> tensor<1x8xf32> {
    %next = arith.addf %sum, %one : tensor<1x8xf32>
    scf.yield %next : tensor<1x8xf32>
  }
  insum.scatter assign %sums into %y at[%o, %o] {map = #ij} : tensor<1x8xf32> -> memref<?x8xf32>
  gpu.return
}

// A fetch keeps its own layout, and its slices have the schedule's.
// CHECK-LABEL: gpu.func @fetch
// CHECK: %[[FETCHED:.*]] = insum.gather {{.*}} {fill = 0 : i32, map = {{.*}} -> tensor<4x1xi32, #[[$FETCH]]>
// CHECK: insum.slice %[[FETCHED]]{{.*}} -> tensor<1x1xi32, #[[$LANES]]>
gpu.func @fetch(%x: memref<?xi32>, %o: index) kernel attributes {insum.schedule = #team} {
  %fetched = insum.gather %x at[%o, %o] {map = #i, fill = 0 : i32, layout = #insum.layout<lanes = [4, 1]>}
      : memref<?xi32> -> tensor<4x1xi32>
  %one = insum.slice %fetched[%o] axis 0 : tensor<4x1xi32> -> tensor<1x1xi32>
  gpu.return
}
}

// -----

// CHECK-DAG: #[[$WARPS:.*]] = {{.*}}<vector = d1 * 2, threads = [d1 * 2, d1 * 4, d0 * 1, d0 * 2, d0 * 4, d1 * 16, d0 * 32]>
// CHECK-DAG: #[[$GROUP:.*]] = {{.*}}<vector = d1 * 2, threads = [d1 * 2, d1 * 4, d0 * 1, d0 * 2, d0 * 4, d0 * 16, d0 * 32]>
// CHECK-DAG: #[[$WHOLE_ROWS:.*]] = {{.*}}<vector = d1 * 2, threads = [d1 * 2, d1 * 4, d0 * 1, d0 * 2, d0 * 4, 0, d0 * 32]>
// CHECK-DAG: #[[$ALONG_K:.*]] = #insum_gpu.layout<vector = d2 * 8, threads = [d2 * 8, d2 * 16, d0 * 1,
// CHECK-DAG: #[[$ALONG_N:.*]] = #insum_gpu.layout<vector = d1 * 4, threads = [d1 * 4, d1 * 8, d1 * 16, d0 * 1,
#warps = #insum.schedule<family = tiles, run = [64, 32, 0], tile = [64, 32, 32], layout = <lanes = [2, 2, 1]>,
                         threads = 128, stages = 2>
#group = #insum.schedule<family = tiles, run = [64, 32, 0], tile = [64, 32, 32], layout = <lanes = [4, 1, 1]>,
                         threads = 128, stages = 2, producers = 32>
#mk = affine_map<(m, n, k) -> (m, k)>
#mn = affine_map<(m, n, k) -> (m, n)>
!a = tensor<64x1x32xf16>
!b = tensor<1x32x32xf16>
!c = tensor<64x32x1xf32>

gpu.module @tiles {
// Each warp has a rectangle of the sums, while gathers and scatters follow memory.
// CHECK-LABEL: gpu.func @fragments_of_mma_sync
// CHECK: %[[A:.*]] = insum.gather {{.*}} -> tensor<64x1x32xf16, #[[$ALONG_K]]>
// CHECK: %[[SUMS:.*]] = insum_gpu.matmul %[[A]], {{.*}} axes [0, 1, 2] : {{.*}} -> tensor<64x32x1xf32, #[[$WARPS]]>
// CHECK: %[[ROWS:.*]] = insum_gpu.convert_layout %[[SUMS]] {{.*}} -> tensor<64x32x1xf32, #[[$ALONG_N]]>
// CHECK: insum.scatter assign %[[ROWS]]
gpu.func @fragments_of_mma_sync(%x: memref<?x32xf16>, %y: memref<?x32xf32>, %o: index) kernel
    attributes {insum.schedule = #warps} {
  %a = insum.gather %x at[%o, %o, %o] {map = #mk, fill = 0.0 : f16, alignment = 16} : memref<?x32xf16> -> !a
  %b = arith.constant dense<1.0> : !b
  %zero = arith.constant dense<0.0> : !c
  %sums = insum_gpu.contract %a, %b into %zero : !a, !b -> !c
  insum.scatter assign %sums into %y at[%o, %o, %o] {map = #mn, alignment = 16} : !c -> memref<?x32xf32>
  gpu.return
}

// With producers, the four warps of a group take 16 rows in turn.
// CHECK-LABEL: gpu.func @fragments_of_wgmma
// CHECK: insum_gpu.matmul {{.*}} {warpgroups} : {{.*}} -> tensor<64x32x1xf32, #[[$GROUP]]>
gpu.func @fragments_of_wgmma() kernel attributes {insum.schedule = #group} {
  %a = arith.constant dense<1.0> : !a
  %b = arith.constant dense<1.0> : !b
  %zero = arith.constant dense<0.0> : !c
  %sums = insum_gpu.contract %a, %b into %zero : !a, !b -> !c
  gpu.return
}

// A tile that comes straight from memory is read again in the second layout.
// CHECK-LABEL: gpu.func @gathered_twice
// CHECK-DAG: %[[FRAGMENTS:.*]] = insum.gather {{.*}} -> tensor<64x32x1xf32, #[[$WARPS]]>
// CHECK-DAG: %[[ROWS:.*]] = insum.gather {{.*}} -> tensor<64x32x1xf32, #[[$ALONG_N]]>
// CHECK-NOT: convert_layout
// CHECK: insum_gpu.matmul {{.*}} into %[[FRAGMENTS]]
// CHECK: insum.scatter assign %[[ROWS]]
gpu.func @gathered_twice(%x: memref<?x32xf32>, %y: memref<?x32xf32>, %o: index) kernel
    attributes {insum.schedule = #warps} {
  %a = arith.constant dense<1.0> : !a
  %b = arith.constant dense<1.0> : !b
  %c = insum.gather %x at[%o, %o, %o] {map = #mn, fill = 0.0 : f32} : memref<?x32xf32> -> !c
  %sums = insum_gpu.contract %a, %b into %c : !a, !b -> !c
  insum.scatter assign %c into %y at[%o, %o, %o] {map = #mn, alignment = 16} : !c -> memref<?x32xf32>
  gpu.return
}

// It is converted instead if the kernel writes that memory.
// CHECK-LABEL: gpu.func @written_memory_is_gathered_once
// CHECK: %[[ROWS:.*]] = insum.gather
// CHECK-NEXT: %[[FRAGMENTS:.*]] = insum_gpu.convert_layout %[[ROWS]]
// CHECK-NEXT: insum_gpu.matmul {{.*}} into %[[FRAGMENTS]]
gpu.func @written_memory_is_gathered_once(%y: memref<?x32xf32>, %o: index) kernel attributes {insum.schedule = #warps} {
  %a = arith.constant dense<1.0> : !a
  %b = arith.constant dense<1.0> : !b
  %c = insum.gather %y at[%o, %o, %o] {map = #mn, fill = 0.0 : f32} : memref<?x32xf32> -> !c
  %sums = insum_gpu.contract %a, %b into %c : !a, !b -> !c
  insum.scatter add %c into %y at[%o, %o, %o] {map = #mn, alignment = 16} : !c -> memref<?x32xf32>
  gpu.return
}

// The scaling of a product, and its addition, become part of the matmul.
// CHECK-LABEL: gpu.func @scales
// CHECK-DAG: %[[START:.*]] = arith.constant dense<3.
// CHECK-DAG: %[[SCALE:.*]] = arith.constant dense<2.
// CHECK: insum_gpu.matmul {{.*}} into %[[START]] axes [0, 1, 2] scales(%[[SCALE]] :
// CHECK-NEXT: gpu.return
gpu.func @scales() kernel attributes {insum.schedule = #warps} {
  %a = arith.constant dense<1.0> : !a
  %b = arith.constant dense<1.0> : !b
  %zero = arith.constant dense<0.0> : !c
  %start = arith.constant dense<3.0> : !c
  %scale = arith.constant dense<2.0> : tensor<64x1x1xf32>
  %product = insum_gpu.contract %a, %b into %zero : !a, !b -> !c
  %spread = insum_gpu.broadcast %scale : tensor<64x1x1xf32> -> !c
  %scaled = arith.mulf %product, %spread : !c
  %sums = arith.addf %start, %scaled : !c
  gpu.return
}

// A 2:4 matrix becomes the left one, unexpanded.
// CHECK-LABEL: gpu.func @two_of_four
// CHECK: %[[VALUES:.*]] = arith.constant {{.*}} : tensor<1x32x16xf16,
// CHECK: %[[BITS:.*]] = arith.constant {{.*}} : tensor<1x32x1xi32,
// CHECK-NOT: insum.expand
// CHECK: insum_gpu.matmul %[[VALUES]], {{.*}} axes [1, 0, 2] bitmap(%[[BITS]] :
gpu.func @two_of_four() kernel attributes {insum.schedule = #warps} {
  %a = arith.constant dense<1.0> : !a
  %values = arith.constant dense<1.0> : tensor<1x32x16xf16>
  %bits = arith.constant dense<0x33333333> : tensor<1x32x1xi32>
  %b = insum.expand %values by %bits axis 2 : tensor<1x32x16xf16>, tensor<1x32x1xi32> -> !b
  %zero = arith.constant dense<0.0> : !c
  %sums = insum_gpu.contract %a, %b into %zero : !a, !b -> !c
  gpu.return
}

// The two warps that share a row each get all of it.
// CHECK-LABEL: gpu.func @reduction_across_warps
// CHECK: %[[SUMS:.*]] = insum_gpu.matmul
// CHECK: %[[ROWS:.*]] = insum_gpu.convert_layout %[[SUMS]] {{.*}} -> tensor<64x32x1xf32, #[[$WHOLE_ROWS]]>
// CHECK: insum_gpu.reduce max %[[ROWS]] {{.*}} -> tensor<64x1x1xf32, #[[$WARPS]]>
gpu.func @reduction_across_warps() kernel attributes {insum.schedule = #warps} {
  %a = arith.constant dense<1.0> : !a
  %b = arith.constant dense<1.0> : !b
  %zero = arith.constant dense<0.0> : !c
  %start = arith.constant dense<0.0> : tensor<64x1x1xf32>
  %sums = insum_gpu.contract %a, %b into %zero : !a, !b -> !c
  %most = insum_gpu.reduce max %sums into %start : !c -> tensor<64x1x1xf32>
  gpu.return
}
}

// -----

#warp = #insum.schedule<family = tiles, run = [16], tile = [16], layout = <lanes = [1]>, threads = 32, stages = 2>
gpu.module @tiles {
gpu.func @no_matrices() kernel attributes {insum.schedule = #warp} {
  %x = arith.constant dense<1.0> : tensor<16xf32>
  // expected-error @below {{expected, for tensor cores, a product of two matrices}}
  %sums = insum_gpu.contract %x, %x into %x : tensor<16xf32>, tensor<16xf32> -> tensor<16xf32>
  gpu.return
}
}

// -----

#cores = #insum.schedule<family = cores, run = [4], tile = [4], layout = <lanes = [1]>>
func.func @vectors_are_left() attributes {insum.schedule = #cores} {
  // expected-error @below {{is not in a form that convert-vector-to-insum-gpu leaves}}
  %step = vector.step : vector<4xindex>
  return
}
