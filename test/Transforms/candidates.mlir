// RUN: insum-opt %s --insum-choose=arch=sm_90a | FileCheck %s
// RUN: insum-opt %s --insum-choose='arch=sm_90a remarks' -o /dev/null 2>&1 | FileCheck %s --check-prefix=LIST

#ik = affine_map<(i, n, k) -> (i, k)>
#kn = affine_map<(i, n, k) -> (k, n)>
#in = affine_map<(i, n, k) -> (i, n)>
#aligned = #insum.facts<alignment = 16>
!square = tensor<1024x1024xf32>

// The output alone leaves each worker a long chain of loads, so the sum is split.
// CHECK-LABEL: @a_split_pays
// CHECK: family = lanes, run = [4, 128, {{[1-9][0-9]*}}]
// LIST: remark: {{[0-9.]+}} us, 2 launches, {{.*}} atomics, {{.*}} collisions, {{.*}} run = [4, 128, {{[1-9][0-9]*}}]
// LIST: remark: {{[0-9.]+}} us, 1 launches, {{.*}} writes, {{.*}} run = [4, 128, 0]
func.func @a_split_pays(%A: !square, %B: !square, %C: !square) -> !square {
  %r = insum.einsum assign ins(%A, %B : !square, !square) outs(%C : !square) maps [#ik, #kn, #in]
      {facts = [#aligned, #aligned, #aligned]}
  return %r : !square
}

// CHECK-LABEL: @no_candidate_has_atomics
// CHECK: family = lanes, run = [4, 128, 0]
func.func @no_candidate_has_atomics(%A: !square, %B: !square, %C: !square) -> !square {
  %r = insum.einsum assign ins(%A, %B : !square, !square) outs(%C : !square) maps [#ik, #kn, #in]
      {facts = [#aligned, #aligned, #aligned], deterministic}
  return %r : !square
}

// CHECK-LABEL: @tensor_cores_win
// CHECK: family = tiles
// LIST: remark: {{.*}} matrix terms, {{.*}}family = tiles
// LIST: remark: {{.*}}family = lanes
!half = tensor<1024x1024xf16>
func.func @tensor_cores_win(%A: !half, %B: !half, %C: !half) -> !half {
  %r = insum.einsum assign ins(%A, %B : !half, !half) outs(%C : !half) maps [#ik, #kn, #in]
      {facts = [#aligned, #aligned, #aligned]}
  return %r : !half
}
