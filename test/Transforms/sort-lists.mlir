// RUN: insum-opt %s --insum-fuse='arch=sm_90a sort' | FileCheck %s
// RUN: insum-opt %s --insum-fuse=arch=sm_90a | FileCheck %s --check-prefix=NONE
// RUN: insum-opt %s --insum-fuse='arch=cpu sort' | FileCheck %s --check-prefix=NONE
// RUN: insum-opt %s --insum-fuse='arch=sm_90a sort' --insum-choose=arch=sm_90a --insum-apply-formats \
// RUN:   --insum-choose=arch=sm_90a --insum-bufferize --insum-build-host | FileCheck %s --check-prefix=HOST

// NONE-NOT: insum.incidence

!list = tensor<1000000xi64>
!rows = tensor<?x128xf32>
#list = affine_map<(e, n)[t, s] -> (e)>

// CHECK-LABEL: @edges
// CHECK: %[[I:.*]] = insum.incidence(%arg0, %{{.*}}) : {{.*}} uniform = true, loose = true>
// CHECK: insum.einsum add indices(%arg1 : {{.*}}) ins(%arg2, %[[I]] :

// The sort reports the bad values of argument 0, and both kernels skip empty runs.
// HOST-LABEL: @edges
// HOST-SAME: %[[STATUS:[a-z0-9]*]]: memref<i64> {insum.status}
// HOST: insum.call {{[0-9]+}} [0, 0, 0](%arg0, %{{.*}}, %[[STATUS]]) {text = "coo,mode:0,{{.*}}ordered,loose,uniform"}
// HOST-COUNT-2: insum.indirect_einsum add {{.*}} runs({{.*}}insum.loose
func.func @edges(%T: !list, %S: !list, %B: !rows, %C: !rows) -> !rows {
  %r = insum.einsum add indices(%T, %S : !list, !list) ins(%B : !rows) outs(%C : !rows)
      maps [#list, #list, affine_map<(e, n)[t, s] -> (s, n)>, affine_map<(e, n)[t, s] -> (t, n)>]
  return %r : !rows
}

// B may have fewer rows than C.
// CHECK-LABEL: @two_lengths
// CHECK-NOT: insum.incidence
func.func @two_lengths(%T: !list, %B: !rows, %C: !rows) -> !rows {
  %r = insum.einsum add indices(%T : !list) ins(%B : !rows) outs(%C : !rows)
      maps [affine_map<(e, n)[t] -> (e)>, affine_map<(e, n)[t] -> (t, n)>, affine_map<(e, n)[t] -> (t, n)>]
  return %r : !rows
}
