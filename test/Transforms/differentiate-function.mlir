// RUN: insum-opt %s --insum-return-values --insum-differentiate=arguments=1,2 \
// RUN:   --split-input-file --verify-diagnostics --mlir-print-local-scope | FileCheck %s

#ik = affine_map<(i, k) -> (i, k)>
#i = affine_map<(i, k) -> (i)>
#k = affine_map<(i, k) -> (k)>
!v = tensor<?xf32>
!s = !insum.group_coo<tensor<?x?xf32>>

// CHECK-LABEL: @values_and_a_dense_factor
// CHECK-SAME: %[[A:[^:]*]]: !insum.group_coo<{{.*}}>, %[[X:[^:]*]]: tensor<?xf32>, %[[G:[^:]*]]: tensor<?xf32>, %[[DA:[^:]*]]: tensor<?xf32>, %[[DX:[^:]*]]: tensor<?xf32>)
// CHECK-DAG: %[[I:.*]] = insum.pattern.coordinates({{.*}}) {mode = 0
// CHECK-DAG: %[[K:.*]] = insum.pattern.coordinates({{.*}}) {mode = 1
// CHECK: %[[VALUES:.*]] = insum.einsum assign indices(%[[K]], %[[I]] : {{.*}}) ins(%[[X]], %[[G]] : {{.*}}) outs(%[[DA]] :
// CHECK-NEXT: %[[DENSE:.*]] = insum.einsum assign ins(%[[A]], %[[G]] : {{.*}}) outs(%[[DX]] :
// CHECK-NEXT: return %[[VALUES]], %[[DENSE]]
func.func @values_and_a_dense_factor(%y: !v, %A: !s, %x: !v) -> !v {
  %r = insum.einsum assign ins(%A, %x : !s, !v) outs(%y : !v) maps [#ik, #k, #i]
  return %r : !v
}

// The first product stays, as the gradient of z reads it. The second goes.
// CHECK-LABEL: @a_chain
// CHECK: %[[T:.*]] = insum.einsum assign ins(%arg3, %arg1 :
// CHECK: %[[DT:.*]] = insum.einsum assign ins(%arg2, %arg4 :
// CHECK: %[[DZ:.*]] = insum.einsum assign ins(%[[T]], %arg4 : {{.*}}) outs(%arg6 :
// CHECK: %[[DX:.*]] = insum.einsum assign ins(%arg3, %[[DT]] : {{.*}}) outs(%arg5 :
// CHECK-NEXT: return %[[DX]], %[[DZ]]
#p = affine_map<(p) -> (p)>
func.func @a_chain(%y: tensor<8xf32>, %x: !v, %z: tensor<8xf32>, %A: !s) -> tensor<8xf32> {
  %empty = tensor.empty() : tensor<8xf32>
  %t = insum.einsum assign ins(%A, %x : !s, !v) outs(%empty : tensor<8xf32>) maps [#ik, #k, #i]
  %r = insum.einsum assign ins(%t, %z : tensor<8xf32>, tensor<8xf32>) outs(%y : tensor<8xf32>)
      maps [#p, #p, #p]
  return %r : tensor<8xf32>
}

// The counts lack the axis along which they are all equal.
// CHECK-LABEL: @a_mean_shares_its_gradient
// CHECK: tensor.empty(%{{.*}}) : tensor<?xf32>
// CHECK: %[[COUNTS:.*]] = insum.einsum add indices(%arg0 : tensor<?xi32>) outs(
// CHECK: %[[SHARE:.*]] = insum.einsum assign ins(%arg3, %[[COUNTS]] :
// CHECK: arith.divf
// CHECK: insum.einsum assign indices(%arg0 : {{.*}}) ins(%[[SHARE]] : {{.*}}) outs(%arg4 :
// The cells that were overwritten pass nothing to their old contents.
// CHECK: %[[COPY:.*]] = insum.einsum assign ins(%arg3 : {{.*}}) outs(%arg5 :
// CHECK: insum.einsum assign indices(%arg0 : {{.*}}) outs(%[[COPY]] : {{.*}} scale = 0.0
!m = tensor<?x4xf32>
#e = affine_map<(e, n)[t] -> (e)>
#en = affine_map<(e, n)[t] -> (e, n)>
#tn = affine_map<(e, n)[t] -> (t, n)>
func.func @a_mean_shares_its_gradient(%T: tensor<?xi32>, %X: !m, %Y: !m) -> !m {
  %r = insum.einsum mean indices(%T : tensor<?xi32>) ins(%X : !m) outs(%Y : !m) maps [#e, #en, #tn]
  return %r : !m
}

// CHECK-LABEL: @a_maximum_takes_its_result
// CHECK: ins(%arg3, %arg1 :
// CHECK: insum.equal
// CHECK: ins(%arg4, %{{.*}}, %arg2, %arg3 :
// CHECK: arith.cmpf oeq
// CHECK: arith.divf
// CHECK: outs(%arg5 :
// CHECK: insum.equal
// CHECK: outs(%arg6 :
// CHECK: arith.select
func.func @a_maximum_takes_its_result(%T: tensor<?xi32>, %X: !m, %Y: !m) -> !m {
  %r = insum.einsum max indices(%T : tensor<?xi32>) ins(%X : !m) outs(%Y : !m) maps [#e, #en, #tn]
  return %r : !m
}

// The sum is needed again, and must not change %h a second time.
// CHECK-LABEL: @an_update_moves_to_a_copy
// CHECK: %[[COPY:.*]] = insum.einsum assign ins(%arg2 :
// CHECK: insum.einsum add ins(%arg1 : {{.*}}) outs(%[[COPY]] :
func.func @an_update_moves_to_a_copy(%y: !v, %x: !v, %h: !v) -> !v {
  %t = insum.einsum add ins(%x : !v) outs(%h : !v) maps [#p, #p]
  %r = insum.einsum assign ins(%t, %t : !v, !v) outs(%y : !v) maps [#p, #p, #p]
  return %r : !v
}

// CHECK-LABEL: @an_unused_argument
// CHECK: %[[DX:.*]] = insum.einsum assign ins(%arg1, %arg3 : {{.*}}) outs(%arg4 :
// CHECK: %[[BOTH:.*]] = insum.einsum add ins(%arg1, %arg3 : {{.*}}) outs(%[[DX]] :
// CHECK: %[[ZERO:.*]] = insum.einsum assign outs(%arg5 : {{.*}} scale = 0.0
// CHECK: return %[[BOTH]], %[[ZERO]]
func.func @an_unused_argument(%y: !v, %x: !v, %z: !v) -> !v {
  %r = insum.einsum assign ins(%x, %x : !v, !v) outs(%y : !v) maps [#p, #p, #p]
  return %r : !v
}

// The values become argument 0, so the gradients are those of A and x.
// CHECK-LABEL: @a_sparse_result
// CHECK-SAME: -> (tensor<?xf32>, tensor<?xf32>)
// CHECK: %[[V:.*]] = insum.values(%arg1)
// CHECK: insum.einsum assign indices({{.*}}) ins(%arg2, %arg3 : {{.*}}) outs(%arg4 :
// CHECK: insum.einsum add indices({{.*}}) ins(%[[V]], %arg3 :
func.func @a_sparse_result(%A: !s, %x: !v) -> !s {
  %empty = insum.empty : !s
  %r = insum.einsum assign ins(%A, %x : !s, !v) outs(%empty : !s) maps [#ik, #k, #ik]
  return %r : !s
}

// -----

#ik = affine_map<(i, k) -> (i, k)>
#ki = affine_map<(i, k) -> (k, i)>
!s = !insum.group_coo<tensor<?x?xf32>>
func.func @a_new_pattern(%A: !s) -> !s {
  %empty = insum.empty : !s
  // expected-error @below {{expected a sum of products whose result has the pattern of its one sparse tensor}}
  %r = insum.einsum assign ins(%A : !s) outs(%empty : !s) maps [#ki, #ik]
  return %r : !s
}

// -----

!v = tensor<8xf32>
func.func @another_op(%y: !v, %x: !v, %z: !v) -> !v {
  // expected-error @below {{'arith.mulf' op has no known derivative}}
  %r = arith.mulf %x, %z : !v
  return %r : !v
}

// -----

!v = tensor<8xf32>
// expected-error @below {{expected argument 2 to be a tensor of f16}}
func.func @integers(%y: !v, %x: !v, %z: tensor<8xi32>) -> !v {
  return %x : !v
}
