// RUN: insum-opt %s --insum-split-tiles | FileCheck %s

#block = #insum.schedule<family = tiles, run = [64, 32], tile = [64, 32], layout = <lanes = [2, 1]>, threads = 64, stages = 2>
#rows = #insum_gpu.layout<vector = d1 * 1, threads = [d1 * 1, d1 * 2, d1 * 4, d1 * 8, d1 * 16, d0 * 32]>
#ij = affine_map<(i, j) -> (i, j)>
!tile = tensor<64x32xf32, #rows>
!column = tensor<64x1xi32, #rows>
!matrix = memref<?x32xf32>

gpu.module @kernels {
// Each warp takes its 32 rows eight at a time, and computes them from their gather.
// CHECK-LABEL: gpu.func @groups_of_rows
// CHECK-NOT: tensor<64x32
// CHECK: scf.for %{{.*}} to %c4
// CHECK: %[[PART:.*]] = insum.gather {{.*}} -> tensor<8x32xf32,
// CHECK: %[[NEGATED:.*]] = arith.negf %[[PART]]
// CHECK: insum.scatter assign %[[NEGATED]]
gpu.func @groups_of_rows(%x: !matrix, %y: !matrix, %o: index) kernel attributes {insum.schedule = #block} {
  %tile = insum.gather %x at[%o, %o] {map = #ij, fill = 0.0 : f32} : !matrix -> !tile
  %negated = arith.negf %tile : !tile
  insum.scatter assign %negated into %y at[%o, %o] {map = #ij} : !tile -> !matrix
  gpu.return
}

// The index of each row is loaded by one lane, before the loop, and shuffled.
// CHECK-LABEL: gpu.func @index_of_a_row
// CHECK: %[[ALL:.*]] = insum.gather {{.*}} -> tensor<32x1xi32,
// CHECK: scf.for
// CHECK: %[[SOME:.*]] = insum.slice %[[ALL]]
// CHECK: insum.scatter assign {{.*}} by(%[[SOME]] :
gpu.func @index_of_a_row(%table: memref<?xi32>, %y: !matrix, %o: index) kernel attributes {insum.schedule = #block} {
  %rows = insum.gather %table at[%o, %o] {map = affine_map<(i, j) -> (i)>, fill = -1 : i32} : memref<?xi32> -> !column
  %tile = arith.constant dense<1.0> : !tile
  insum.scatter assign %tile into %y at[%o, %o] by(%rows : !column) {map = affine_map<(i, j)[r] -> (r, j)>} : !tile -> !matrix
  gpu.return
}

// A loop whose result is seldom selected runs only if some lane needs it.
// CHECK-LABEL: gpu.func @rare_loop
// CHECK: %[[USUAL:.*]] = insum.gather
// CHECK: %[[NEEDED:.*]] = insum_gpu.any
// CHECK: scf.if %[[NEEDED]]
// CHECK: scf.for {{.*}} iter_args
// CHECK: arith.select
// CHECK: insum.scatter assign %[[USUAL]] into
gpu.func @rare_loop(%x: !matrix, %y: !matrix, %o: index, %n: index) kernel attributes {insum.schedule = #block} {
  %usual = insum.gather %x at[%o, %o] {map = #ij, fill = 0.0 : f32} : !matrix -> !tile
  %one = arith.constant dense<1.0> : !tile
  %rare = scf.for %i = %o to %n step %n iter_args(%sum = %one) -> !tile {
    %next = arith.addf %sum, %one : !tile
    scf.yield %next : !tile
  }
  %bad = arith.cmpf uno, %usual, %usual : !tile
  %tile = arith.select %bad, %rare, %usual : tensor<64x32xi1, #rows>, !tile
  insum.scatter assign %tile into %y at[%o, %o] {map = #ij} : !tile -> !matrix
  gpu.return
}

// A gather of memory that the kernel writes cannot be made later, so the tile stays whole.
// CHECK-LABEL: gpu.func @written_memory
// CHECK-NEXT: %[[TILE:.*]] = insum.gather {{.*}} -> tensor<64x32xf32,
// CHECK-NEXT: insum.scatter assign %[[TILE]]
gpu.func @written_memory(%y: !matrix, %o: index, %n: index) kernel attributes {insum.schedule = #block} {
  %tile = insum.gather %y at[%o, %o] {map = #ij, fill = 0.0 : f32} : !matrix -> !tile
  insum.scatter assign %tile into %y at[%n, %o] {map = #ij} : !tile -> !matrix
  gpu.return
}
}
