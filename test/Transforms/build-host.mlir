// RUN: insum-opt %s --insum-build-host --split-input-file --verify-diagnostics | FileCheck %s

#p = affine_map<(p)[i] -> (p)>
#i = affine_map<(p)[i] -> (i)>
#lanes = #insum.schedule<family = lanes, run = [1], tile = [1], layout = <lanes = [1]>, threads = 32>
#cores = #insum.schedule<family = cores, run = [0], tile = [1], layout = <lanes = [1]>>

// CHECK-LABEL: @colliding_halves_round_once
// CHECK-SAME: %[[Y:[^:]*]]: memref<?xf16>, %[[STATUS:.*]]: memref<i64> {insum.status},
// CHECK-SAME: %[[WORKSPACE:.*]]: memref<?xi8> {insum.workspace}, %{{.*}}: !llvm.ptr {insum.stream})
// CHECK: %[[SUMS:.*]] = memref.view %[[WORKSPACE]]{{.*}} to memref<?xf32>
// CHECK: insum.indirect_einsum assign outs(%[[SUMS]] :
// CHECK-NEXT: arith.constant -0.0
// CHECK: insum.indirect_einsum add indices({{.*}}) outs(%[[SUMS]] : {{.*}} status(%[[STATUS]] :
// CHECK: insum.indirect_einsum add ins(%[[SUMS]] : {{.*}}) outs(%[[Y]] : {{.*}}sparing
// CHECK-LABEL: @colliding_halves_round_once_workspace
// CHECK: memref.dim
func.func @colliding_halves_round_once(%I: memref<?xi32>, %v: memref<?xf32>, %y: memref<?xf16>) {
  insum.indirect_einsum add indices(%I : memref<?xi32>) ins(%v : memref<?xf32>)
      outs(%y : memref<?xf16>) maps [#p, #p, #i] attributes {schedule = #lanes} {
  ^bb0(%e: f32):
    insum.yield %e : f32
  }
  return
}

// CHECK-LABEL: @cpu_checks_before_it_writes
// CHECK: insum.indirect_einsum check
// CHECK: scf.if
// CHECK: insum.indirect_einsum assign indices({{.*}}) outs(
// CHECK: insum.indirect_einsum add {{.*}}#insum.facts<in_bounds = true>
func.func @cpu_checks_before_it_writes(%I: memref<?xi32>, %v: memref<?xf32>, %y: memref<?xf32>) {
  insum.indirect_einsum assign indices(%I : memref<?xi32>) ins(%v : memref<?xf32>)
      outs(%y : memref<?xf32>) maps [#p, #p, #i] attributes {schedule = #cores} {
  ^bb0(%e: f32):
    insum.yield %e : f32
  }
  return
}

// -----

func.func @deterministic_refuses_atomics(%v: memref<?xf32>, %y: memref<f32>) {
  // expected-error @below {{expected a schedule without atomics}}
  insum.indirect_einsum add ins(%v : memref<?xf32>) outs(%y : memref<f32>)
      maps [affine_map<(p) -> (p)>, affine_map<(p) -> ()>] attributes {deterministic,
      schedule = #insum.schedule<family = cores, run = [8], tile = [1], layout = <lanes = [1]>>} {
  ^bb0(%e: f32):
    insum.yield %e : f32
  }
  return
}

// -----

func.func @tensor_cores_or_an_error(%v: memref<?xf32>, %y: memref<f32>) {
  // expected-error @below {{cannot use tensor cores: the tile must be along}}
  insum.indirect_einsum add ins(%v : memref<?xf32>) outs(%y : memref<f32>)
      maps [affine_map<(p) -> (p)>, affine_map<(p) -> ()>] attributes {
      schedule = #insum.schedule<family = tiles, run = [0], tile = [16], layout = <lanes = [1]>, threads = 32, stages = 2>} {
  ^bb0(%e: f32):
    insum.yield %e : f32
  }
  return
}
