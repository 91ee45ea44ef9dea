// RUN: insum-opt %s --insum-decompose --split-input-file --verify-diagnostics | FileCheck %s

!sparse = !insum.group_coo<tensor<?x?xf32>>
!vector = tensor<?xf32>
#i = affine_map<(i, k) -> (i)>
#k = affine_map<(i, k) -> (k)>
#ik = affine_map<(i, k) -> (i, k)>
#ki = affine_map<(i, k) -> (k, i)>

// CHECK-LABEL: @one_kernel_stays
// CHECK-NEXT: insum.einsum assign ins(%arg0, %arg1
// CHECK-NEXT: return
func.func @one_kernel_stays(%A: !sparse, %x: !vector, %y: !vector) -> !vector {
  %r = insum.einsum assign ins(%A, %x : !sparse, !vector) outs(%y : !vector) maps [#ik, #k, #i]
  return %r : !vector
}

// CHECK-LABEL: @dense_bracket
// CHECK-NEXT: insum.einsum assign
// CHECK-NEXT: ^bb0(%[[X:.*]]: f32, %[[M:.*]]: f32):
// CHECK-NEXT: %[[SUM:.*]] = arith.addf %[[X]], %[[M]]
// CHECK-NEXT: arith.mulf %[[SUM]], %[[X]]
func.func @dense_bracket(%x: !vector, %m: !vector, %y: !vector) -> !vector {
  %r = insum.einsum assign ins(%x, %m : !vector, !vector) outs(%y : !vector) maps [#k, #i, #i] term {
  ^bb0(%a: f32, %b: f32):
    %sum = insum.add(%a, %b) : f32, f32
    %term = insum.product(%sum, %a) : !insum.term, f32
    insum.yield %term : !insum.term
  }
  return %r : !vector
}

// CHECK-LABEL: @sum_of_products
// CHECK-NEXT: %[[START:.*]] = insum.einsum assign ins(%arg0 : tensor<?xf32>) outs(%arg3
// CHECK-NEXT: insum.einsum add ins(%arg1, %arg2 {{.*}} outs(%[[START]] {{.*}} scale = -1.0
func.func @sum_of_products(%b: !vector, %A: !sparse, %x: !vector, %y: !vector) -> !vector {
  %r = insum.einsum assign ins(%b, %A, %x : !vector, !sparse, !vector) outs(%y : !vector)
      maps [#i, #ik, #k, #i] term {
  ^bb0(%bi: f32, %a: f32, %xk: f32):
    %product = insum.product(%a, %xk) {scale = -1} : f32, f32
    %sum = insum.sum [1] %product : !insum.term
    %term = insum.add(%bi, %sum) : f32, !insum.term
    insum.yield %term : !insum.term
  }
  return %r : !vector
}

// Each use of A may then have a format of its own.
// CHECK-LABEL: @two_plans
// CHECK-COUNT-2: insum.assemble(%{{.*}}, %arg0)
// CHECK-COUNT-2: insum.einsum
func.func @two_plans(%A: !sparse, %x: !vector, %y: !vector) -> !vector {
  %r = insum.einsum assign ins(%A, %A, %x : !sparse, !sparse, !vector) outs(%y : !vector)
      maps [#ik, #ki, #k, #i] term {
  ^bb0(%a: f32, %t: f32, %xk: f32):
    %left = insum.product(%a, %xk) : f32, f32
    %right = insum.product(%t, %xk) : f32, f32
    %first = insum.sum [1] %left : !insum.term
    %second = insum.sum [1] %right : !insum.term
    %term = insum.add(%first, %second) : !insum.term, !insum.term
    insum.yield %term : !insum.term
  }
  return %r : !vector
}

// CHECK-LABEL: @sampled
// CHECK: insum.require_length "axis 1 of 'T0'"
// CHECK: %[[PATTERN:.*]] = insum.pattern(%arg0)
// CHECK: %[[COLUMNS:.*]] = insum.pattern.coordinates(%[[PATTERN]]) {mode = 1
// CHECK: %[[VALUES:.*]] = insum.einsum assign indices(%[[COLUMNS]] {{.*}}<in_bounds = true>
// CHECK: insum.assemble(%[[PATTERN]], %[[VALUES]])
func.func @sampled(%A: !sparse, %x: !vector) -> !sparse {
  %empty = insum.empty : !sparse
  %r = insum.einsum assign ins(%A, %x : !sparse, !vector) outs(%empty : !sparse) maps [#ik, #k, #ik]
  return %r : !sparse
}

// CHECK-LABEL: @transposed
// CHECK: insum.pattern.union(%{{.*}}) {modes = array<i64: 1, 0>}
// CHECK: insum.pattern.label
func.func @transposed(%A: !sparse) -> !sparse {
  %empty = insum.empty : !sparse
  %r = insum.einsum assign ins(%A : !sparse) outs(%empty : !sparse) maps [#ki, #ik]
  return %r : !sparse
}

// CHECK-LABEL: @looked_up
// CHECK: insum.pattern.match
// CHECK-NOT: insum.multiply
func.func @looked_up(%A: !sparse, %B: !sparse, %y: !vector) -> !vector {
  %r = insum.einsum assign ins(%A, %B : !sparse, !sparse) outs(%y : !vector) maps [#ik, #ik, #i]
  return %r : !vector
}

// Nothing says that the operands are sorted, or that the sums are short.
// CHECK-LABEL: @joined
// CHECK-COUNT-2: insum.pattern.union
// CHECK: insum.pattern.join
// CHECK: insum.multiply {{.*}} tensor<?xf64>
func.func @joined(%A: !sparse, %B: !sparse) -> !sparse {
  %empty = insum.empty : !sparse
  %r = insum.einsum assign ins(%A, %B : !sparse, !sparse) outs(%empty : !sparse)
      maps [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>,
            affine_map<(i, j, k) -> (i, j)>]
  return %r : !sparse
}

// CHECK-LABEL: @diagonal
// CHECK: insum.pattern.select
func.func @diagonal(%A: !sparse, %y: !vector) -> !vector {
  %r = insum.einsum assign ins(%A : !sparse) outs(%y : !vector)
      maps [affine_map<(i) -> (i, i)>, affine_map<(i) -> (i)>]
  return %r : !vector
}

// CHECK-LABEL: @window
// CHECK: %[[VIEW:.*]] = insum.view(%arg0, {{.*}} -> tensor<?x3xf32>
// CHECK: insum.einsum assign ins(%[[VIEW]], %arg1
func.func @window(%x: !vector, %w: tensor<3xf32>, %y: !vector) -> !vector {
  %r = insum.einsum assign ins(%x, %w : !vector, tensor<3xf32>) outs(%y : !vector)
      maps [affine_map<(i, k) -> (2 * i + k)>, #k, #i]
  return %r : !vector
}

// CHECK-LABEL: @strided_output
// CHECK: %[[TABLE:.*]] = linalg.generic
// CHECK: insum.einsum add indices(%[[TABLE]] {{.*}}<unique = true>
func.func @strided_output(%x: !vector, %y: !vector) -> !vector {
  %r = insum.einsum add ins(%x : !vector) outs(%y : !vector)
      maps [affine_map<(i) -> (i)>, affine_map<(i) -> (2 * i + 1)>]
  return %r : !vector
}

// CHECK-LABEL: @complex(%arg0: tensor<?xf32>, %arg1: tensor<?x2xf32>, %arg2: tensor<?x2xf32>) -> tensor<?x2xf32>
// CHECK-COUNT-2: insum.einsum assign
// CHECK-NEXT: return
func.func @complex(%a: !vector, %z: tensor<?xcomplex<f32>>, %y: tensor<?xcomplex<f32>>)
    -> tensor<?xcomplex<f32>> {
  %r = insum.einsum assign ins(%a, %z : !vector, tensor<?xcomplex<f32>>)
      outs(%y : tensor<?xcomplex<f32>>) maps [#k, #i, #i]
  return %r : tensor<?xcomplex<f32>>
}

// CHECK-LABEL: @order
// CHECK: %[[EMPTY:.*]] = tensor.empty(%{{.*}}) : tensor<?x64xf32>
// CHECK: %[[XW:.*]] = insum.einsum assign ins(%arg1, %arg2 {{.*}} outs(%[[EMPTY]]
// CHECK: insum.einsum assign ins(%arg0, %[[XW]]
func.func @order(%A: !sparse, %X: tensor<?x256xf32>, %W: tensor<256x64xf32>, %C: tensor<?x64xf32>)
    -> tensor<?x64xf32> {
  %r = insum.einsum assign ins(%A, %X, %W : !sparse, tensor<?x256xf32>, tensor<256x64xf32>)
      outs(%C : tensor<?x64xf32>)
      maps [affine_map<(i, m, k, c) -> (i, k)>, affine_map<(i, m, k, c) -> (k, c)>,
            affine_map<(i, m, k, c) -> (c, m)>, affine_map<(i, m, k, c) -> (i, m)>]
  return %r : tensor<?x64xf32>
}

// CHECK-LABEL: @too_small_to_split
// CHECK-NEXT: insum.einsum assign ins(%arg0, %arg0, %arg1
func.func @too_small_to_split(%M: tensor<4x4xf32>, %x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %r = insum.einsum assign ins(%M, %M, %x : tensor<4x4xf32>, tensor<4x4xf32>, tensor<4xf32>)
      outs(%y : tensor<4xf32>)
      maps [affine_map<(i, j, k) -> (i, j)>, affine_map<(i, j, k) -> (j, k)>,
            affine_map<(i, j, k) -> (k)>, affine_map<(i, j, k) -> (i)>]
  return %r : tensor<4xf32>
}

!csr = tensor<?x?xf32, #sparse_tensor.encoding<{map = (i, k) -> (i : dense, k : compressed)}>>
// CHECK-LABEL: @encoded(%arg0: !insum.group_coo<tensor<?x?xf32>>,
func.func @encoded(%A: !csr, %x: !vector, %y: !vector) -> !vector {
  %r = insum.einsum add ins(%A, %x : !csr, !vector) outs(%y : !vector) maps [#ik, #k, #i]
  return %r : !vector
}

// -----

#i = affine_map<(i) -> (i)>
func.func @bound_index_in_output(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{expected index 0 to be used only inside the sums over it}}
  %r = insum.einsum assign ins(%x : tensor<4xf32>) outs(%y : tensor<4xf32>) maps [#i, #i] term {
  ^bb0(%a: f32):
    %sum = insum.sum [0] %a : f32
    insum.yield %sum : !insum.term
  }
  return %r : tensor<4xf32>
}

// -----

func.func @window_too_long(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{reaches 4, outside axis 0}}
  %r = insum.einsum assign ins(%x : tensor<4xf32>) outs(%y : tensor<4xf32>)
      maps [affine_map<(i) -> (i + 1)>, affine_map<(i) -> (i)>]
  return %r : tensor<4xf32>
}

// -----

!sparse = !insum.group_coo<tensor<?xf32>>
#i = affine_map<(i) -> (i)>
func.func @scalar_ops_of_two_sparse(%a: !sparse, %y: tensor<?xf32>) -> tensor<?xf32> {
  // expected-error @below {{to have an expression or a plain product}}
  %r = insum.einsum assign ins(%a, %a : !sparse, !sparse) outs(%y : tensor<?xf32>) maps [#i, #i, #i] term {
  ^bb0(%l: f32, %m: f32):
    %sum = arith.addf %l, %m : f32
    insum.yield %sum : f32
  }
  return %r : tensor<?xf32>
}
