// RUN: insum-opt %s --insum-prefetch --cse --mlir-print-local-scope | FileCheck %s

#cores = #insum.schedule<family = cores, run = [0, 0], tile = [1, 64], layout = <lanes = [1, 1], vector = 1, width = 8>>
#lanes = #insum.schedule<family = lanes, run = [0, 0], tile = [1, 64], layout = <lanes = [1, 32], vector = 1>, threads = 32>
#list = affine_map<(p, n) -> (p)>
#row = affine_map<(p, n)[k] -> (k, n)>
!index = vector<1x1xi32>

// CHECK-LABEL: @every_line_of_a_later_row
// CHECK: scf.for %[[P:.*]] = %{{.*}} to %[[END:.*]] step
// CHECK: %[[LATER:.*]] = arith.addi %[[P]], %c16
// CHECK: %[[EXISTS:.*]] = arith.cmpi slt, %[[LATER]], %[[END]]
// CHECK: %[[AT:.*]] = arith.select %[[EXISTS]], %[[LATER]], %[[P]]
// CHECK: insum.gather %arg0 at[%[[AT]],
// CHECK: memref.prefetch %arg1[%[[ROW:.*]], %c0], read
// CHECK: memref.prefetch %arg1[%[[ROW]], %c16], read
// CHECK-COUNT-2: memref.prefetch %arg1[%[[ROW]],
// CHECK: insum.gather %arg1
func.func @every_line_of_a_later_row(%I: memref<?xi32>, %B: memref<?x64xf32>, %end: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  scf.forall (%worker) in (1) {
    scf.for %p = %c0 to %end step %c1 {
      %k = insum.gather %I at[%p, %c0] {map = #list, fill = -1 : i32} : memref<?xi32> -> !index
      %b = insum.gather %B at[%p, %c0] by(%k : !index) {map = #row, fill = 0.0 : f32}
          : memref<?x64xf32> -> vector<1x64xf32>
      vector.print %b : vector<1x64xf32>
    }
  } {insum.schedule = #cores}
  return
}

// A check would report a later value first, a short loop has no later row, and
// neither short rows nor a GPU gain anything.
// CHECK-LABEL: @others_stay
// CHECK-NOT: memref.prefetch
func.func @others_stay(%I: memref<?xi32>, %B: memref<?x64xf32>, %end: index, %status: memref<i64>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  scf.forall (%worker) in (1) {
    scf.for %p = %c0 to %end step %c1 {
      %k = insum.gather %I at[%p, %c0] check(%end, %status : memref<i64>) {map = #list, fill = -1 : i32}
          : memref<?xi32> -> !index
      %b = insum.gather %B at[%p, %c0] by(%k : !index) {map = #row, fill = 0.0 : f32}
          : memref<?x64xf32> -> vector<1x64xf32>
    }
    scf.for %p = %c0 to %end step %c1 {
      %k = insum.gather %I at[%p, %c0] {map = #list, fill = -1 : i32} : memref<?xi32> -> !index
      %b = insum.gather %B at[%p, %c0] by(%k : !index) {map = #row, fill = 0.0 : f32}
          : memref<?x64xf32> -> vector<1x32xf32>
    }
    scf.for %p = %c0 to %c4 step %c1 {
      %k = insum.gather %I at[%p, %c0] {map = #list, fill = -1 : i32} : memref<?xi32> -> !index
      %b = insum.gather %B at[%p, %c0] by(%k : !index) {map = #row, fill = 0.0 : f32}
          : memref<?x64xf32> -> vector<1x64xf32>
    }
  } {insum.schedule = #cores}
  scf.forall (%worker) in (1) {
    scf.for %p = %c0 to %end step %c1 {
      %k = insum.gather %I at[%p, %c0] {map = #list, fill = -1 : i32} : memref<?xi32> -> !index
      %b = insum.gather %B at[%p, %c0] by(%k : !index) {map = #row, fill = 0.0 : f32}
          : memref<?x64xf32> -> vector<1x64xf32>
    }
  } {insum.schedule = #lanes}
  return
}
