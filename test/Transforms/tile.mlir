// RUN: insum-opt %s --insum-tile --cse --split-input-file --verify-diagnostics | FileCheck %s

#known = #insum.facts<in_bounds = true>
#none = #insum.facts<>

// C[i,n] += AV[i,q] * B[AK[i,q],n]. Each tile has size 1 along the indices that its
// operand lacks, and reaches the contraction that way: broadcasting is lazy.
// CHECK-LABEL: @no_operand_is_expanded
// CHECK: scf.forall
// CHECK:   %[[SUMS:.*]] = scf.for {{.*}} -> (tensor<2x1x16xf32>)
// CHECK-DAG: %[[K:.*]] = insum.gather {{.*}} -> tensor<2x4x1xi32>
// CHECK-DAG: %[[B:.*]] = insum.gather {{.*}} by(%[[K]] : {{.*}} -> tensor<2x4x16xf32>
// CHECK-DAG: %[[V:.*]] = insum.gather {{.*}} -> tensor<2x4x1xf32>
// CHECK-NOT: tensor.empty
// CHECK:     linalg.generic {{.*}} ["parallel", "reduction", "parallel"]} ins(%[[V]], %[[B]] :
// CHECK:   insum.scatter add %[[SUMS]]
// CHECK-NOT: atomic
// CHECK: } {insum.schedule =
func.func @no_operand_is_expanded(%AK: memref<8x32xi32>, %AV: memref<8x32xf32>,
                                  %B: memref<?x16xf32>, %C: memref<8x16xf32>) {
  insum.indirect_einsum add indices(%AK : memref<8x32xi32>)
      ins(%AV, %B : memref<8x32xf32>, memref<?x16xf32>) outs(%C : memref<8x16xf32>)
      maps [affine_map<(i, q, n)[k] -> (i, q)>, affine_map<(i, q, n)[k] -> (i, q)>,
            affine_map<(i, q, n)[k] -> (k, n)>, affine_map<(i, q, n)[k] -> (i, n)>]
      attributes {facts = [#known, #none, #none, #none],
                  schedule = #insum.schedule<family = cores, run = [2, 0, 0], tile = [2, 4, 16],
                                             layout = <lanes = [1, 1, 1], vector = 2, width = 4>>} {
  ^bb0(%a: f32, %b: f32):
    %term = arith.mulf %a, %b : f32
    insum.yield %term : f32
  }
  return
}

// CHECK-LABEL: @a_segment_writes_when_its_row_changes
// CHECK: scf.for {{.*}} -> (tensor<1xf32>, tensor<1xi32>)
// CHECK:   arith.cmpi ne
// CHECK:   scf.if
// CHECK-NEXT: insum.scatter add {{.*}} {atomic
// CHECK: insum.scatter add {{.*}} {atomic
func.func @a_segment_writes_when_its_row_changes(%I: memref<?xi32>, %v: memref<?xf32>, %y: memref<?xf32>) {
  insum.indirect_einsum add indices(%I : memref<?xi32>) ins(%v : memref<?xf32>) outs(%y : memref<?xf32>)
      maps [affine_map<(p)[i] -> (p)>, affine_map<(p)[i] -> (p)>, affine_map<(p)[i] -> (i)>]
      attributes {facts = [#known, #none, #none],
                  schedule = #insum.schedule<family = lanes, run = [8], tile = [1],
                                             layout = <lanes = [1]>, segment = 0, threads = 32>} {
  ^bb0(%e: f32):
    insum.yield %e : f32
  }
  return
}

// CHECK-LABEL: @rows_share_a_strip
// CHECK-DAG: %[[COPY:.*]] = memref.alloca() {{.*}} memref<8x16xf32>
// CHECK-DAG: %[[SUMS:.*]] = memref.alloca() {{.*}} memref<32x16xf32>
// CHECK: insum.scatter assign {{.*}} %[[SUMS]]
// CHECK: insum.scatter assign {{.*}} %[[COPY]]
// CHECK: insum.gather %[[SUMS]]
// CHECK: insum.gather %[[COPY]]
// CHECK: insum.scatter assign {{.*}} %[[SUMS]]
// CHECK: insum.scatter add
func.func @rows_share_a_strip(%A: memref<?x?xf32>, %B: memref<?x?xf32>, %C: memref<?x?xf32>) {
  insum.indirect_einsum add ins(%A, %B : memref<?x?xf32>, memref<?x?xf32>) outs(%C : memref<?x?xf32>)
      maps [affine_map<(i, n, k) -> (i, k)>, affine_map<(i, n, k) -> (k, n)>,
            affine_map<(i, n, k) -> (i, n)>]
      attributes {schedule = #insum.schedule<family = cores, run = [32, 16, 0], tile = [4, 16, 1],
                                             layout = <lanes = [1, 1, 1], vector = 1, width = 8>,
                                             stages = 8>} {
  ^bb0(%a: f32, %b: f32):
    %term = arith.mulf %a, %b : f32
    insum.yield %term : f32
  }
  return
}

// -----

func.func @unscheduled(%y: memref<f32>) {
  // expected-error @below {{expected a schedule; run insum-choose first}}
  insum.indirect_einsum assign outs(%y : memref<f32>) maps [affine_map<() -> ()>] {
    %zero = arith.constant 0.0 : f32
    insum.yield %zero : f32
  }
  return
}
