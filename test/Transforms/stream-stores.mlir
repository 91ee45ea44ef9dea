// RUN: insum-opt %s --insum-stream-stores | FileCheck %s

!rows = memref<?x32xf32>

// CHECK-LABEL: @whole_line
// CHECK: %[[LARGE:.*]] = arith.cmpi uge
// CHECK: %[[ALIGNED:.*]] = arith.cmpi eq
// CHECK: %[[BOTH:.*]] = arith.andi %[[LARGE]], %[[ALIGNED]]
// CHECK: scf.if %[[BOTH]]
// CHECK-COUNT-2: vector.store {{.*}} {alignment = 32 : i64, nontemporal = true}
// CHECK-NEXT: else
// CHECK-COUNT-2: vector.store {{.*}}] : memref
// CHECK: scf.if %[[LARGE]]
// CHECK-NEXT: llvm.fence seq_cst
func.func @whole_line(%C: !rows, %i: index, %n: index, %v: vector<8xf32>) attributes {insum.disjoint} {
  %c8 = arith.constant 8 : index
  vector.store %v, %C[%i, %n] : !rows, vector<8xf32>
  %next = arith.addi %n, %c8 : index
  vector.store %v, %C[%i, %next] : !rows, vector<8xf32>
  return
}

// CHECK-LABEL: @halves_of_lines_and_updates_stay
// CHECK-NOT: scf.if
func.func @halves_of_lines_and_updates_stay(%C: !rows, %D: !rows, %i: index, %v: vector<8xf32>)
    attributes {insum.disjoint} {
  %c0 = arith.constant 0 : index
  %c16 = arith.constant 16 : index
  vector.store %v, %C[%i, %c0] : !rows, vector<8xf32>
  vector.store %v, %C[%i, %c16] : !rows, vector<8xf32>
  %old = vector.load %D[%i, %c0] : !rows, vector<16xf32>
  vector.store %old, %D[%i, %c16] : !rows, vector<16xf32>
  return
}
