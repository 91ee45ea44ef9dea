// RUN: insum-opt %s --insum-choose=arch=sm_90a | FileCheck %s
// RUN: insum-opt %s --insum-choose='arch=sm_90a remarks' -o /dev/null 2>&1 | FileCheck %s --check-prefix=LIST

#ik = affine_map<(i, n, k) -> (i, k)>
#kn = affine_map<(i, n, k) -> (k, n)>
#in = affine_map<(i, n, k) -> (i, n)>
#aligned = #insum.facts<alignment = 16>
!square = tensor<1024x1024xf32>
!wide = tensor<256x16384xf32>
!tall = tensor<16384x256xf32>
!small = tensor<256x256xf32>

// The output alone leaves each worker a long chain of loads, so the sum is split.
// A product of f32 is split for tensor cores, or else staged in shared memory.
// CHECK-LABEL: @a_split_pays
// CHECK: family = tiles, run = [128, 128, {{[1-9][0-9]*}}]
// LIST: remark: {{[0-9.]+}} us, 2 launches, {{.*}} atomics, {{.*}} collisions, {{.*}} run = [64, 64, {{[1-9][0-9]*}}]
// LIST: remark: {{[0-9.]+}} us, 1 launches, {{.*}} writes, {{.*}} run = [64, 64, 0]
func.func @a_split_pays(%A: !wide, %B: !tall, %C: !small) -> !small {
  %r = insum.einsum assign ins(%A, %B : !wide, !tall) outs(%C : !small) maps [#ik, #kn, #in]
      {facts = [#aligned, #aligned, #aligned]}
  return %r : !small
}

// CHECK-LABEL: @no_candidate_has_atomics
// CHECK: family = tiles, run = [{{[0-9]+, [0-9]+}}, 0]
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

// CHECK-LABEL: @colliding_terms_get_copies
// CHECK: copies = {{[0-9]+}}
func.func @colliding_terms_get_copies(%I: tensor<?xi32>, %w: tensor<?xf32>, %c: tensor<?xf32>) -> tensor<?xf32> {
  %r = insum.einsum max indices(%I : tensor<?xi32>) ins(%w : tensor<?xf32>) outs(%c : tensor<?xf32>)
      maps [affine_map<(p)[i] -> (p)>, affine_map<(p)[i] -> (p)>, affine_map<(p)[i] -> (i)>]
      {statistics = #insum.statistics<extents = [16777216], targets = 256>}
  return %r : tensor<?xf32>
}

// CHECK-LABEL: @lanes_follow_both_axes_of_a_transposition
// CHECK: tile = [64, 64], layout = <lanes = [16, 16], vector = 1, width = 4>, threads = 256
!large = tensor<4096x4096xf32>
func.func @lanes_follow_both_axes_of_a_transposition(%X: !large, %Y: !large) -> !large {
  %r = insum.einsum assign ins(%X : !large) outs(%Y : !large)
      maps [affine_map<(i, j) -> (j, i)>, affine_map<(i, j) -> (i, j)>] {facts = [#aligned, #aligned]}
  return %r : !large
}

// CHECK-LABEL: @a_warp_shares_a_long_sum_of_short_rows
// CHECK: lanes = [1, 32]
func.func @a_warp_shares_a_long_sum_of_short_rows(%X: tensor<4000000x4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %r = insum.einsum add ins(%X : tensor<4000000x4xf32>) outs(%y : tensor<4xf32>)
      maps [affine_map<(d, p) -> (p, d)>, affine_map<(d, p) -> (d)>] {facts = [#aligned, #aligned]}
  return %r : tensor<4xf32>
}
