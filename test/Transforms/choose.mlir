// RUN: insum-opt %s --insum-choose=arch=sm_90a | FileCheck %s --check-prefixes=CHECK,GPU
// RUN: insum-opt %s --insum-choose | FileCheck %s --check-prefixes=CHECK,CPU
// RUN: insum-opt %s --insum-choose=plain | FileCheck %s --check-prefix=PLAIN
// RUN: not insum-opt %s --insum-choose=arch=sm_70 2>&1 | FileCheck %s --check-prefix=ARCH
// ARCH: unknown architecture 'sm_70', expected one of sm_80,

!sparse = !insum.group_coo<tensor<?x?xf32>>
!large = !insum.group_coo<tensor<?x?xf32>, group = 1, mode = 0, run = 8, split = 8, gang = 128>
!dense = tensor<?x128xf32>
#ik = affine_map<(i, n, k) -> (i, k)>
#ki = affine_map<(i, n, k) -> (k, i)>
#kn = affine_map<(i, n, k) -> (k, n)>
#in = affine_map<(i, n, k) -> (i, n)>
#aligned = #insum.facts<alignment = 16>

// Rows of 64 entries fill groups of four, and none is empty.
// CHECK-LABEL: @long_rows
// GPU-SAME: group = 4, mode = 0, complete = true, run = 2, split =
// GPU: family = lanes, {{.*}} <lanes = [1, 1, 32], vector = 2, width = 4>, segment = 0, fetch = [8, 4, 1]
// CPU-SAME: group = 1, mode = 0, complete = true, run =
// CPU: family = cores
// PLAIN: @long_rows(%{{.*}}: !insum.group_coo<tensor<?x?xf32>, group = 1, mode = 0>,
func.func @long_rows(%A: !sparse, %B: !dense, %C: !dense) -> !dense {
  %r = insum.einsum assign ins(%A, %B : !sparse, !dense) outs(%C : !dense) maps [#ik, #kn, #in] {
    facts = [#aligned, #aligned, #aligned],
    statistics = #insum.statistics<extents = [100, 128, 6400], occupied = [100, 6400],
        groups = [6400, 3200, 1600, 800, 400, 200, 6400, 6400, 6400, 6400, 6400, 6400]>}
  return %r : !dense
}

// Transposed, the same matrix has rows of one entry.
// CHECK-LABEL: @transposed
// CHECK-SAME: group = 1, mode = 1
func.func @transposed(%A: !sparse, %B: !dense, %C: !dense) -> !dense {
  %r = insum.einsum assign ins(%A, %B : !sparse, !dense) outs(%C : !dense) maps [#ki, #kn, #in] {
    statistics = #insum.statistics<extents = [6400, 128, 100], occupied = [100, 6400],
        groups = [6400, 3200, 1600, 800, 400, 200, 6400, 6400, 6400, 6400, 6400, 6400]>}
  return %r : !dense
}

// CHECK-LABEL: @halves_take_tensor_cores
// GPU: family = tiles
// CPU: family = cores
func.func @halves_take_tensor_cores(%A: tensor<64x64xf16>, %C: tensor<64x64xf32>) -> tensor<64x64xf32> {
  %r = insum.einsum add ins(%A, %A : tensor<64x64xf16>, tensor<64x64xf16>)
      outs(%C : tensor<64x64xf32>) maps [#ik, #kn, #in]
  return %r : tensor<64x64xf32>
}

// CHECK-LABEL: @a_given_schedule_is_kept_on_its_own_target
// GPU: threads = 96
// CPU: family = cores
func.func @a_given_schedule_is_kept_on_its_own_target(%x: tensor<?xf32>) -> tensor<?xf32> {
  %r = insum.einsum assign outs(%x : tensor<?xf32>) maps [affine_map<(i) -> (i)>] {
    schedule = #insum.schedule<family = lanes, run = [1], tile = [1], layout = <lanes = [1]>, threads = 96>}
  return %r : tensor<?xf32>
}

// Plans are made for a gang that is written, so the schedule yields to it.
// CHECK-LABEL: @a_large_gang_has_small_teams
// CHECK-SAME: gang = 128>
// GPU: <lanes = [1, 1, 8], vector = 2>{{.*}} threads = 1024
func.func @a_large_gang_has_small_teams(%A: !large, %B: !dense, %C: !dense) -> !dense {
  %r = insum.einsum assign ins(%A, %B : !large, !dense) outs(%C : !dense) maps [#ik, #kn, #in]
  return %r : !dense
}
