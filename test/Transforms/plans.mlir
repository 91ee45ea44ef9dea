// Sparse tensors that the runtime plans: from insum-choose to insum.call on buffers.
// RUN: insum-opt %s --insum-choose | FileCheck %s --check-prefix=CHOSEN
// RUN: insum-opt %s --insum-choose=arch=sm_90a | FileCheck %s --check-prefix=GPU
// RUN: insum-opt %s --insum-choose --insum-apply-formats | FileCheck %s --check-prefix=CALLS
// RUN: insum-opt %s --insum-choose --insum-apply-formats --insum-bufferize \
// RUN:   | FileCheck %s --check-prefix=BUFFERS --implicit-check-not=memref.copy
// RUN: insum-opt %s --insum-to-cpu | FileCheck %s --check-prefix=LLVM

!sparse = !insum.group_coo<tensor<?x?xf32>>
!pattern = !insum.pattern<2>
!vector = tensor<?xf32>
#i = affine_map<(i, k) -> (i)>
#k = affine_map<(i, k) -> (k)>

// CHOSEN-LABEL: @two_plans(%arg0: !insum.group_coo<tensor<?x?xf32>>,
// CHOSEN-DAG: insum.assemble({{.*}} mode = 0
// CHOSEN-DAG: insum.assemble({{.*}} mode = 1
// CALLS-LABEL: @two_plans(%arg0: !insum.group_coo<tensor<?x?xf32>>,
// CALLS-DAG: insum.call {{.*}}text = "coo,mode:0
// CALLS-DAG: insum.call {{.*}}text = "coo,mode:1
// LLVM-LABEL: llvm.func @two_plans(%arg0: !llvm.ptr,
// LLVM: llvm.call @insumCompute
func.func @two_plans(%A: !sparse, %x: !vector, %y: !vector) -> !vector {
  %p = insum.pattern(%A) : (!sparse) -> !pattern
  %B = insum.assemble(%p, %A) : (!pattern, !sparse) -> !sparse
  %first = insum.einsum add ins(%B, %x : !sparse, !vector) outs(%y : !vector)
      maps [affine_map<(i, k) -> (i, k)>, #k, #i]
  %second = insum.einsum add ins(%B, %x : !sparse, !vector) outs(%first : !vector)
      maps [affine_map<(i, k) -> (k, i)>, #k, #i]
  return %second : !vector
}

// The result is computed in memory that the runtime gives, and is not returned.
// CHOSEN-LABEL: @join
// CHOSEN: insum.multiply {{.*}} by workers
// GPU-LABEL: @join
// GPU: insum.multiply {{.*}} by rows
// CALLS-LABEL: @join(%arg0: !insum.group_coo<tensor<?x?xf32>>) {
// CALLS-NOT: tensor.empty
// BUFFERS-LABEL: @join
// BUFFERS: insum.join {{.*}} workers(
func.func @join(%A: !sparse) -> !sparse {
  %a = insum.pattern(%A) : (!sparse) -> !pattern
  %c, %pairs = insum.pattern.join(%a, %a) {rows = 1, keys = array<i64: 1>, bytes = 4}
      : (!pattern, !pattern) -> (!pattern, !insum.pairs)
  %count = insum.pattern.count(%c) : (!pattern) -> index
  %empty = tensor.empty(%count) : !vector
  %values = insum.values(%A) : (!sparse) -> !vector
  %sums = insum.multiply %pairs, %values, %values into %empty {deterministic} : !vector, !vector, !vector
  %C = insum.assemble(%c, %sums) : (!pattern, !vector) -> !sparse
  return %C : !sparse
}

// BUFFERS-LABEL: @view
// BUFFERS: insum.call {{.*}} -> memref<?x3xf32, strided<[?, 1]>>
func.func @view(%x: !vector, %y: !vector, %n: index) -> !vector {
  %c3 = arith.constant 3 : index
  %windows = insum.view(%x, %n, %c3) {map = affine_map<(i, k) -> (2 * i + k)>, contiguous = 1}
      : (!vector, index, index) -> tensor<?x3xf32>
  %r = insum.einsum assign ins(%windows : tensor<?x3xf32>) outs(%y : !vector)
      maps [affine_map<(i, k) -> (i, k)>, #i]
  return %r : !vector
}
