// RUN: insum-opt %s --insum-choose --insum-apply-formats --insum-choose --insum-bufferize \
// RUN:   --insum-widen-sums | FileCheck %s
// RUN: insum-opt %s --insum-choose --insum-apply-formats --insum-choose --insum-bufferize \
// RUN:   --insum-widen-sums=guarded | FileCheck %s --check-prefix=TRUSTED
// RUN: insum-opt %s --insum-choose | FileCheck %s --check-prefix=CHOSEN

#p = affine_map<(p)[i] -> (p)>
#i = affine_map<(p)[i] -> (i)>

// CHECK-LABEL: @each_call_decides_without_statistics
// CHECK: %[[TERMS:.*]] = memref.dim
// CHECK: %[[LONG:.*]] = arith.cmpi ugt, %[[TERMS]], %c1048576
// CHECK: scf.if %[[LONG]]
// CHECK: insum.yield %{{.*}} : f64
// CHECK: } else {
// CHECK: insum.yield %{{.*}} : f32
func.func @each_call_decides_without_statistics(%I: tensor<?xi32>, %v: tensor<?xf32>,
                                                %y: tensor<?xf32>) -> tensor<?xf32> {
  %r = insum.einsum add indices(%I : tensor<?xi32>) ins(%v : tensor<?xf32>)
      outs(%y : tensor<?xf32>) maps [#p, #p, #i]
  return %r : tensor<?xf32>
}

// CHECK-LABEL: @a_short_sum_stays
// CHECK: arith.cmpi ugt, %{{.*}}, %c1048576
// TRUSTED-LABEL: @a_short_sum_stays
// TRUSTED-NOT: scf.if
// CHOSEN-LABEL: @a_short_sum_stays
// CHOSEN-NOT: f64
func.func @a_short_sum_stays(%I: tensor<?xi32>, %v: tensor<?xf32>, %y: tensor<?xf32>)
    -> tensor<?xf32> {
  %r = insum.einsum add indices(%I : tensor<?xi32>) ins(%v : tensor<?xf32>)
      outs(%y : tensor<?xf32>) maps [#p, #p, #i] {statistics = #insum.statistics<extents = [4096]>}
  return %r : tensor<?xf32>
}

// CHECK-LABEL: @an_extreme_never_stalls
// CHECK-NOT: f64
func.func @an_extreme_never_stalls(%I: tensor<?xi32>, %v: tensor<?xf32>, %y: tensor<?xf32>)
    -> tensor<?xf32> {
  %r = insum.einsum max indices(%I : tensor<?xi32>) ins(%v : tensor<?xf32>)
      outs(%y : tensor<?xf32>) maps [#p, #p, #i]
  return %r : tensor<?xf32>
}

// CHECK-LABEL: @statistics_settle_it_beforehand
// CHECK-NOT: scf.if
// CHOSEN-LABEL: @statistics_settle_it_beforehand
// CHOSEN: term {
// CHOSEN: arith.extf %{{.*}} : f32 to f64
func.func @statistics_settle_it_beforehand(%I: tensor<?xi32>, %v: tensor<?xf32>,
                                           %y: tensor<?xf32>) -> tensor<?xf32> {
  %r = insum.einsum add indices(%I : tensor<?xi32>) ins(%v : tensor<?xf32>)
      outs(%y : tensor<?xf32>) maps [#p, #p, #i]
      {statistics = #insum.statistics<extents = [33554432]>}
  return %r : tensor<?xf32>
}

// CHECK-LABEL: @measured_code_stops_instead
// CHECK: arith.cmpi ugt, %{{.*}}, %c1048576
// CHECK: cf.assert
// CHECK-NOT: f64
func.func @measured_code_stops_instead(%I: tensor<?xi32>, %v: tensor<?xf32>, %y: tensor<?xf32>)
    -> tensor<?xf32> attributes {insum.measured} {
  %r = insum.einsum add indices(%I : tensor<?xi32>) ins(%v : tensor<?xf32>)
      outs(%y : tensor<?xf32>) maps [#p, #p, #i] {statistics = #insum.statistics<extents = [4096]>}
  return %r : tensor<?xf32>
}
