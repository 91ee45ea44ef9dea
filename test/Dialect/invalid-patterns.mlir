// RUN: insum-opt %s --split-input-file --verify-diagnostics

func.func @modes_of_result(%A: !insum.group_coo<tensor<?x?xf32>>) {
  // expected-error @below {{expected a pattern of 2 modes}}
  %p = insum.pattern(%A) : (!insum.group_coo<tensor<?x?xf32>>) -> !insum.pattern<3>
  return
}

// -----

func.func @mode_in_range(%p: !insum.pattern<2>) {
  // expected-error @below {{expected a mode below 2, found 2}}
  %c = insum.pattern.coordinates(%p) {mode = 2} : (!insum.pattern<2>) -> tensor<?xi32>
  return
}

// -----

func.func @values_suit(%p: !insum.pattern<2>, %v: tensor<?x4xf32>) {
  // expected-error @below {{expected the values of 'tensor<?x?xf32>' with 2 modes}}
  %A = insum.assemble(%p, %v) : (!insum.pattern<2>, tensor<?x4xf32>) -> !insum.group_coo<tensor<?x?xf32>>
  return
}

// -----

func.func @union_modes(%p: !insum.pattern<2>) {
  // expected-error @below {{the same number of modes}}
  %u = insum.pattern.union(%p, %p) {modes = array<i64: 0, 1, 0>}
      : (!insum.pattern<2>, !insum.pattern<2>) -> !insum.pattern<2>
  return
}

// -----

func.func @product_has_columns(%p: !insum.pattern<1>) {
  // expected-error @below {{fewer keys than the right has}}
  %c, %pairs = insum.pattern.join(%p, %p) {rows = 1, keys = array<i64: 0>, bytes = 4}
      : (!insum.pattern<1>, !insum.pattern<1>) -> (!insum.pattern<1>, !insum.pairs)
  return
}

// -----

func.func @split_has_blocks(%p: !insum.pattern<2>) {
  // expected-error @below {{expected a format with blocks of 2 modes}}
  %a, %b = insum.pattern.split(%p) {format = "coo"}
      : (!insum.pattern<2>) -> (!insum.pattern<2>, !insum.pattern<2>)
  return
}

// -----

func.func @same_takes_two(%p: !insum.pattern<2>) {
  // expected-error @below {{expected two patterns for same}}
  insum.assume same(%p) {modes = array<i64>} : !insum.pattern<2>
  return
}

// -----

func.func @view_is_linear(%x: tensor<?xf32>, %n: index) {
  // expected-error @below {{each multiples of them plus a constant}}
  %v = insum.view(%x, %n) {map = affine_map<(i) -> (i mod 2)>, contiguous = -1}
      : (tensor<?xf32>, index) -> tensor<?xf32>
  return
}

// -----

#i = affine_map<(i) -> (i)>
func.func @expression_alone(%x: tensor<4xf32>) {
  // expected-error @below {{to have no other ops}}
  %r = insum.einsum assign ins(%x : tensor<4xf32>) outs(%x : tensor<4xf32>) maps [#i, #i] term {
  ^bb0(%a: f32):
    %n = arith.negf %a : f32
    %t = insum.product(%n) : f32
    insum.yield %t : !insum.term
  }
  return
}

// -----

func.func @incidence_with_values(%T: tensor<?xi32>, %n: index) {
  // expected-error @below {{expected a tensor of i8 that is uniform and loose}}
  %I = insum.incidence(%T, %n) : (tensor<?xi32>, index) -> !insum.group_coo<tensor<?x?xf32>>
  return
}
