// RUN: insum-opt %s --insum-raise-linalg --mlir-print-local-scope | FileCheck %s

#csr = #sparse_tensor.encoding<{map = (i, k) -> (i : dense, k : compressed)}>
#bsr = #sparse_tensor.encoding<{map = (i, k) ->
    (i floordiv 2 : dense, k floordiv 4 : compressed, i mod 2 : dense, k mod 4 : dense)}>
!csr = tensor<?x?xf32, #csr>
!matrix = tensor<?x?xf32>
!vector = tensor<?xf32>
#p = affine_map<(p, n) -> (p)>
#n = affine_map<(p, n) -> (n)>
#pn = affine_map<(p, n) -> (p, n)>

// CHECK-LABEL: @sparse_matmul
// CHECK-SAME: (%[[A:.*]]: !insum.group_coo<tensor<?x?xf32>>, %[[B:.*]]: tensor<?x?xf32>, %[[C:.*]]: tensor
// CHECK-NEXT: insum.einsum add ins(%[[A]], %[[B]] : {{.*}}) outs(%[[C]] :
// CHECK-SAME: -> (d0, d2)>, {{.*}} -> (d2, d1)>, {{.*}} -> (d0, d1)>]
func.func @sparse_matmul(%A: !csr, %B: !matrix, %C: !matrix) -> !matrix {
  %r = linalg.matmul ins(%A, %B : !csr, !matrix) outs(%C : !matrix) -> !matrix
  return %r : !matrix
}

// CHECK-LABEL: @blocks_of_halves
// CHECK-SAME: !insum.block_group_coo<tensor<8x8xf16>, block = [2, 4]>
// CHECK-NEXT: insum.einsum add
func.func @blocks_of_halves(%A: tensor<8x8xf16, #bsr>, %x: tensor<8xf16>, %y: tensor<8xf32>) -> tensor<8xf32> {
  %r = linalg.matvec ins(%A, %x : tensor<8x8xf16, #bsr>, tensor<8xf16>) outs(%y : tensor<8xf32>) -> tensor<8xf32>
  return %r : tensor<8xf32>
}

// CHECK-LABEL: @zero_fill_and_extent
// CHECK: %[[ROWS:.*]] = insum.dim
// CHECK: %[[EMPTY:.*]] = tensor.empty(%[[ROWS]])
// CHECK-NEXT: insum.einsum assign {{.*}} outs(%[[EMPTY]] :
func.func @zero_fill_and_extent(%A: !csr, %x: !vector) -> !vector {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %rows = tensor.dim %A, %c0 : !csr
  %empty = tensor.empty(%rows) : !vector
  %y = linalg.fill ins(%zero : f32) outs(%empty : !vector) -> !vector
  %r = linalg.matvec ins(%A, %x : !csr, !vector) outs(%y : !vector) -> !vector
  return %r : !vector
}

// CHECK-LABEL: @gather_then_contract
// CHECK-SAME: (%[[I:.*]]: tensor<?xi32>, %[[B:.*]]: tensor<?x8xf32>, %[[V:.*]]: tensor<?xf32>,
// CHECK-NOT: linalg
// CHECK: insum.einsum add indices(%[[I]] : {{.*}}) ins(%[[V]], %[[B]] :
// CHECK-SAME: -> (d1)>, {{.*}} -> (d1)>, {{.*}} -> (s0, d0)>, {{.*}} -> (d0)>]
func.func @gather_then_contract(%I: tensor<?xi32>, %B: tensor<?x8xf32>, %v: !vector,
                                %G: tensor<?x8xf32>, %y: tensor<8xf32>) -> tensor<8xf32> {
  %rows = linalg.generic {indexing_maps = [#p, #pn], iterator_types = ["parallel", "parallel"]}
      ins(%I : tensor<?xi32>) outs(%G : tensor<?x8xf32>) {
  ^bb0(%i: i32, %old: f32):
    %row = arith.index_cast %i : i32 to index
    %n = linalg.index 1 : index
    %b = tensor.extract %B[%row, %n] : tensor<?x8xf32>
    linalg.yield %b : f32
  } -> tensor<?x8xf32>
  %r = linalg.vecmat ins(%v, %rows : !vector, tensor<?x8xf32>) outs(%y : tensor<8xf32>) -> tensor<8xf32>
  return %r : tensor<8xf32>
}

// The loop may cover only the first columns of B.
// CHECK-LABEL: @extract_from_a_wider_tensor
// CHECK-NEXT: insum.einsum add {{.*}}#insum.facts<longer = [1]>{{.*}} scale = 2.0
func.func @extract_from_a_wider_tensor(%I: tensor<?xi64>, %B: !matrix, %y: !vector) -> !vector {
  %two = arith.constant 2.0 : f32
  %r = linalg.generic {indexing_maps = [#p, #n], iterator_types = ["reduction", "parallel"]}
      ins(%I : tensor<?xi64>) outs(%y : !vector) {
  ^bb0(%i: i64, %old: f32):
    %row = arith.index_cast %i : i64 to index
    %n = linalg.index 1 : index
    %b = tensor.extract %B[%row, %n] : !matrix
    %term = arith.mulf %b, %two : f32
    %sum = arith.addf %term, %old : f32
    linalg.yield %sum : f32
  } -> !vector
  return %r : !vector
}

// CHECK-LABEL: @dense_stays
// CHECK-NOT: insum.
func.func @dense_stays(%A: !matrix, %x: !vector, %y: !vector) -> !vector {
  %r = linalg.matvec ins(%A, %x : !matrix, !vector) outs(%y : !vector) -> !vector
  return %r : !vector
}

// CHECK-LABEL: @sparse_with_another_user_stays
// CHECK-NOT: insum.
func.func @sparse_with_another_user_stays(%A: !csr, %x: !vector, %y: !vector) -> (!vector, !csr) {
  %r = linalg.matvec ins(%A, %x : !csr, !vector) outs(%y : !vector) -> !vector
  return %r, %A : !vector, !csr
}

// CHECK-LABEL: @two_sparse_factors
// CHECK-NEXT: insum.einsum add ins({{.*}} : !insum.group_coo<{{.*}}>, !insum.group_coo<
func.func @two_sparse_factors(%A: !csr, %B: !csr, %C: !matrix) -> !matrix {
  %r = linalg.matmul ins(%A, %B : !csr, !csr) outs(%C : !matrix) -> !matrix
  return %r : !matrix
}

// CHECK-LABEL: @difference
// CHECK: insum.einsum add {{.*}} {scale = -1.0
func.func @difference(%A: !csr, %y: !vector) -> !vector {
  %r = linalg.generic {indexing_maps = [#pn, #p], iterator_types = ["parallel", "reduction"]}
      ins(%A : !csr) outs(%y : !vector) {
  ^bb0(%a: f32, %old: f32):
    %rest = arith.subf %old, %a : f32
    linalg.yield %rest : f32
  } -> !vector
  return %r : !vector
}

// CHECK-LABEL: @other_reduction_stays
// CHECK-NOT: insum.
func.func @other_reduction_stays(%A: !csr, %y: !vector) -> !vector {
  %r = linalg.generic {indexing_maps = [#pn, #p], iterator_types = ["parallel", "reduction"]}
      ins(%A : !csr) outs(%y : !vector) {
  ^bb0(%a: f32, %old: f32):
    %rest = arith.subf %a, %old : f32
    linalg.yield %rest : f32
  } -> !vector
  return %r : !vector
}
