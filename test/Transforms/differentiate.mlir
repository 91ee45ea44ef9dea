// RUN: insum-opt %s --insum-differentiate=factor=1 --split-input-file --verify-diagnostics \
// RUN:   --mlir-print-local-scope | FileCheck %s

#p = affine_map<(p)[m, k] -> (p)>
#m = affine_map<(p)[m, k] -> (m)>
#k = affine_map<(p)[m, k] -> (k)>
!indices = tensor<?xi32>
!values = tensor<?xf32>

// CHECK-LABEL: @a_gather_becomes_a_scatter
// CHECK-SAME: %[[V:[^:]*]]: tensor<?xf32>, %{{[^:]*}}: tensor<8xf32>, %[[G:[^:]*]]: tensor<?xf32>, %[[DX:[^:]*]]: tensor<8xf32>) -> tensor<8xf32>
// CHECK-NEXT: insum.einsum add {{.*}} ins(%[[V]], %[[G]] : {{.*}}) outs(%[[DX]] :
// CHECK-SAME: -> (s0)>, affine_map<(d0)[s0, s1] -> (s1)>]
func.func @a_gather_becomes_a_scatter(%M: !indices, %K: !indices, %v: !values, %x: tensor<8xf32>,
                                      %y: !values) -> !values {
  %r = insum.einsum assign indices(%M, %K : !indices, !indices)
      ins(%v, %x : !values, tensor<8xf32>) outs(%y : !values) maps [#p, #p, #p, #k, #m]
  return %r : !values
}

// CHECK-LABEL: @a_maximum_tests_its_terms
// CHECK: insum.einsum add {{.*}} ins(%[[V:[^,]*]], %arg4, %arg5, %[[V]], %arg3 : {{.*}}) outs(%arg6 :
// CHECK-SAME: condition_scale = 2.0{{.*}} conditions = 3
func.func @a_maximum_tests_its_terms(%M: !indices, %K: !indices, %v: !values, %x: !values,
                                     %y: !values) -> !values {
  %r = insum.einsum max indices(%M, %K : !indices, !indices)
      ins(%v, %x : !values, !values) outs(%y : !values) maps [#p, #p, #p, #k, #m] {scale = 2.0}
  return %r : !values
}

// CHECK-LABEL: @guards_are_kept
// CHECK: insum.indirect_einsum add {{.*}} ins(%arg2, %arg4 : {{.*}}) outs(%arg6 : {{.*}} guards {{.*}}(%arg5)
func.func @guards_are_kept(%M: !indices, %K: !indices, %v: !values, %x: !values, %y: !values,
                           %n: index) -> !values {
  %r = insum.indirect_einsum assign indices(%M, %K : !indices, !indices)
      ins(%v, %x : !values, !values) outs(%y : !values) maps [#p, #p, #p, #k, #m] guards #k(%n) {
  ^bb0(%a: f32, %b: f32):
    %term = arith.mulf %a, %b : f32
    insum.yield %term : f32
  } -> !values
  return %r : !values
}

// CHECK-LABEL: @a_region_is_differentiated
// CHECK: insum.einsum add {{.*}} ins(%arg2, %arg3, %arg4 : {{.*}}) outs(%arg5 :
// CHECK-NEXT: ^bb0(%[[V:[^:]*]]: f32, %[[X:[^:]*]]: f32, %[[G:[^:]*]]: f32):
// CHECK-NEXT: %[[D:.*]] = arith.subf %[[X]], %[[V]]
// CHECK-NEXT: %[[TWICE:.*]] = arith.addf %[[D]], %[[D]]
// CHECK-NEXT: %[[TERM:.*]] = arith.mulf %[[TWICE]], %[[G]]
// CHECK-NEXT: insum.yield %[[TERM]]
func.func @a_region_is_differentiated(%M: !indices, %K: !indices, %v: !values, %x: !values,
                                      %y: !values) -> !values {
  %r = insum.einsum assign indices(%M, %K : !indices, !indices)
      ins(%v, %x : !values, !values) outs(%y : !values) maps [#p, #p, #p, #k, #m] term {
  ^bb0(%a: f32, %b: f32):
    %difference = arith.subf %b, %a : f32
    %square = arith.mulf %difference, %difference : f32
    insum.yield %square : f32
  }
  return %r : !values
}

// CHECK-LABEL: @the_maximum_of_a_quotient
// CHECK: ^bb0(%[[V:[^:]*]]: f32, %[[X:[^:]*]]: f32, %[[G:[^:]*]]: f32, %[[RESULT:[^:]*]]: f32):
// CHECK-NEXT: %[[Q:.*]] = arith.divf %[[V]], %[[X]]
// CHECK-NEXT: %[[MINUS:.*]] = arith.negf %[[Q]]
// CHECK-NEXT: %[[SLOPE:.*]] = arith.divf %[[MINUS]], %[[X]]
// CHECK-NEXT: %[[TERM:.*]] = arith.mulf %[[SLOPE]], %[[G]]
// CHECK-NEXT: %[[WINS:.*]] = arith.cmpf oeq, %[[RESULT]], %[[Q]]
// CHECK: arith.select %[[WINS]], %[[TERM]]
func.func @the_maximum_of_a_quotient(%M: !indices, %K: !indices, %v: !values, %x: !values,
                                     %y: !values) -> !values {
  %r = insum.einsum max indices(%M, %K : !indices, !indices)
      ins(%v, %x : !values, !values) outs(%y : !values) maps [#p, #p, #p, #k, #m] term {
  ^bb0(%a: f32, %b: f32):
    %quotient = arith.divf %a, %b : f32
    insum.yield %quotient : f32
  }
  return %r : !values
}

// -----

func.func @no_derivative(%x: tensor<f32>, %y: tensor<f32>) -> tensor<f32> {
  %r = insum.einsum add ins(%x, %x : tensor<f32>, tensor<f32>) outs(%y : tensor<f32>)
      maps [affine_map<() -> ()>, affine_map<() -> ()>, affine_map<() -> ()>] term {
  ^bb0(%a: f32, %b: f32):
    // expected-error @below {{'arith.remf' op has no known derivative}}
    %rest = arith.remf %a, %b : f32
    insum.yield %rest : f32
  }
  return %r : tensor<f32>
}

// -----

func.func @no_such_factor(%x: tensor<f32>, %y: tensor<f32>) -> tensor<f32> {
  // expected-error @below {{expected a factor below 1, found 1}}
  %r = insum.einsum add ins(%x : tensor<f32>) outs(%y : tensor<f32>)
      maps [affine_map<() -> ()>, affine_map<() -> ()>]
  return %r : tensor<f32>
}

// -----

// expected-error @below {{expected a function without callers that returns one einsum}}
func.func @no_einsum() {
  return
}

// -----

!v = tensor<?xf32>
#i = affine_map<(i, k) -> (i)>
#k = affine_map<(i, k) -> (k)>
// The gradient of (x + m) * x by m is the sum of x, times that of the output.
// CHECK-LABEL: @of_an_expression
// CHECK-NEXT: insum.einsum add ins(%arg0, %arg2 : {{.*}}) outs(%arg3 :
// CHECK-NEXT: return
func.func @of_an_expression(%x: !v, %m: !v, %y: !v) -> !v {
  %r = insum.einsum assign ins(%x, %m : !v, !v) outs(%y : !v) maps [#k, #i, #i] term {
  ^bb0(%a: f32, %b: f32):
    %sum = insum.add(%a, %b) : f32, f32
    %term = insum.product(%sum, %a) : !insum.term, f32
    insum.yield %term : !insum.term
  }
  return %r : !v
}
