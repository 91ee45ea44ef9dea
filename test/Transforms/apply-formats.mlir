// RUN: insum-opt %s --insum-apply-formats --split-input-file --verify-diagnostics \
// RUN:   --mlir-print-local-scope | FileCheck %s

!groups = !insum.group_coo<tensor<?x?xf32>, group = 2, mode = 0, complete = true>
!blocks = !insum.block_group_coo<tensor<?x?xf32>, block = [4, 8], group = 1, mode = 0>
#ik = affine_map<(i, k) -> (i, k)>
#k = affine_map<(i, k) -> (k)>
#i = affine_map<(i, k) -> (i)>

// CHECK-LABEL: @groups
// CHECK-SAME: (%[[ROWS:.*]]: index, %[[COLUMNS:.*]]: index, %[[AM:.*]]: tensor<?xi32>, %[[AK:.*]]: tensor<?x2xi32>, %{{.*}}: tensor<?x2xf32>,
// CHECK-NEXT: insum.indirect_einsum assign indices(%[[AM]], %[[AK]] :
// CHECK-SAME: -> (d0)>, {{.*}} -> (d0, d1)>, {{.*}} -> (d0, d1)>, {{.*}} -> (s1)>, {{.*}} -> (s0)>]
// CHECK-SAME: guards {{.*}} -> (s0, s1)>(%[[ROWS]], %[[COLUMNS]])
// CHECK-SAME: #insum.facts<in_bounds = true, sorted = true>, #insum.facts<in_bounds = true, padded = true>
func.func @groups(%A: !groups, %x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %r = insum.einsum assign ins(%A, %x : !groups, tensor<?xf32>) outs(%y : tensor<?xf32>) maps [#ik, #k, #i]
  return %r : tensor<?xf32>
}

// Without a group for every row, the output is cleared first.
// CHECK-LABEL: @blocks
// CHECK: %[[CLEARED:.*]] = insum.indirect_einsum assign outs(
// CHECK: insum.indirect_einsum add {{.*}} outs(%[[CLEARED]] :
// CHECK-SAME: -> (d3 + s1 * 8)>, {{.*}} -> (d2 + s0 * 4)>]
func.func @blocks(%A: !blocks, %x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %r = insum.einsum assign ins(%A, %x : !blocks, tensor<?xf32>) outs(%y : tensor<?xf32>) maps [#ik, #k, #i]
  return %r : tensor<?xf32>
}

// -----

// expected-error @below {{expected a chosen format for argument 0}}
func.func @unchosen(%A: !insum.group_coo<tensor<?xf32>>, %y: tensor<?xf32>) {
  %r = insum.einsum add ins(%A : !insum.group_coo<tensor<?xf32>>) outs(%y : tensor<?xf32>)
      maps [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>]
  return
}
