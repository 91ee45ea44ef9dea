// RUN: insum-opt %s --insum-distribute=arch=sm_90a --cse --split-input-file --verify-diagnostics \
// RUN:   | FileCheck %s

#lanes = #insum.schedule<family = lanes, run = [64], tile = [64],
                         layout = <lanes = [16], vector = 0, width = 4>, threads = 64>
#cores = #insum.schedule<family = cores, run = [8], tile = [8], layout = <lanes = [1], vector = 0, width = 8>>
#i = affine_map<(i) -> (i)>

// CHECK-LABEL: func.func @on_gpu
// CHECK-SAME: %[[STREAM:[^ ]*]]: !llvm.ptr
// CHECK: gpu.launch_func <%[[STREAM]] : !llvm.ptr> @kernels::@insum_lanes_0
func.func @on_gpu(%x: memref<?xf32>, %y: memref<?xf32>, %n: index, %stream: !llvm.ptr {insum.stream}) {
  scf.forall (%w) in (%n) {
    %t = insum.gather %x at[%w] {map = #i, fill = 0.0 : f32, alignment = 8} : memref<?xf32> -> vector<64xf32>
    insum.scatter add %t into %y at[%w] {map = #i, alignment = 16, atomic} : vector<64xf32> -> memref<?xf32>
  } {insum.schedule = #lanes}
  return
}

// CHECK-LABEL: func.func @on_cpu
// CHECK: scf.forall (%[[WORKER:.*]]) in
// CHECK-NEXT: func.call @insum_cores_1(%[[WORKER]],
func.func @on_cpu(%x: memref<?xf32>, %y: memref<?xf32>, %n: index) {
  scf.forall (%w) in (%n) {
    %t = insum.gather %x at[%w] limits [%n] {map = #i, fill = 0.0 : f32, ragged = array<i64: 0>}
        : memref<?xf32> -> vector<8xf32>
    insum.scatter assign %t into %y at[%w] {map = #i} : vector<8xf32> -> memref<?xf32>
  } {insum.schedule = #cores}
  return
}

// A lane's four elements are loaded as widely as their alignment allows.
// CHECK-LABEL: gpu.func @insum_lanes_0
// CHECK-COUNT-2: vector.load {{.*}} {alignment = 8 : i64} : memref<?xf32>, vector<2xf32>
// CHECK: insum.atomic_add {{.*}} : vector<4xf32>

// CHECK-LABEL: func.func private @insum_cores_1
// CHECK: vector.maskedload {{.*}} into vector<8xf32>
// CHECK: vector.store

// -----

func.func @tiles_must_be_vectors(%x: memref<?xf32>) {
  scf.forall (%w) in (4) {
    // expected-error @below {{is not in a form that insum-vectorize leaves}}
    %t = tensor.empty() : tensor<1xf32>
  } {insum.schedule = #insum.schedule<family = cores, run = [1], tile = [1], layout = <lanes = [1]>>}
  return
}
