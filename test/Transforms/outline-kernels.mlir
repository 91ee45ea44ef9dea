// RUN: insum-opt %s --insum-outline-kernels=arch=sm_90a --split-input-file --verify-diagnostics | FileCheck %s

// A block has four teams of 16 lanes, and those of the last block may have no worker.
// CHECK-LABEL: func.func @teams_with_a_ragged_last_block
// CHECK-SAME: (%[[X:.*]]: memref<?xindex>, %[[N:.*]]: index)
// CHECK: %[[FOUR:.*]] = arith.constant 4 : index
// CHECK: %[[BLOCKS:.*]] = arith.ceildivui %[[N]], %[[FOUR]]
// CHECK: gpu.launch_func @kernels::@insum_lanes_0 blocks in (%[[BLOCKS]], {{.*}} threads in (%c64,
// CHECK-SAME: args(%[[X]] : memref<?xindex>, %[[N]] : index)
// CHECK: gpu.func @insum_lanes_0(%{{.*}}: memref<?xindex>, %[[COUNT:.*]]: index) kernel {{.*}} insum.schedule =
// CHECK-DAG: %[[FIRST:.*]] = arith.muli %block_id_x, %c4
// CHECK-DAG: %[[TEAM:.*]] = arith.divui %thread_id_x, %c16
// CHECK: %[[WORKER:.*]] = arith.addi %[[FIRST]], %[[TEAM]]
// CHECK: %[[EXISTS:.*]] = arith.cmpi slt, %[[WORKER]], %[[COUNT]]
// CHECK: scf.if %[[EXISTS]]
// CHECK-NEXT: memref.store %[[WORKER]]
func.func @teams_with_a_ragged_last_block(%x: memref<?xindex>, %n: index) {
  scf.forall (%w) in (%n) {
    memref.store %w, %x[%w] : memref<?xindex>
  } {insum.schedule = #insum.schedule<family = lanes, run = [16], tile = [16], layout = <lanes = [16]>, threads = 64>}
  return
}

// -----

// A worker that is a block needs no guard, and makes lengths again instead of taking them.
// CHECK-LABEL: func.func @whole_block
// CHECK: gpu.func @insum_lanes_0(%[[X:[^:]*]]: memref<?xindex>) kernel
// CHECK: %[[LENGTH:.*]] = memref.dim %[[X]]
// CHECK-NEXT: %[[WORKER:.*]] = gpu.block_id x
// CHECK-NEXT: memref.store %[[LENGTH]], %[[X]][%[[WORKER]]]
func.func @whole_block(%x: memref<?xindex>) {
  %c0 = arith.constant 0 : index
  %n = memref.dim %x, %c0 : memref<?xindex>
  scf.forall (%w) in (%n) {
    memref.store %n, %x[%w] : memref<?xindex>
  } {insum.schedule = #insum.schedule<family = lanes, run = [64], tile = [64], layout = <lanes = [64]>, threads = 64>}
  return
}

// -----

// Persistent blocks take their workers in rounds, back and forth.
// CHECK-LABEL: func.func @persistent
// CHECK: gpu.launch_func {{.*}} threads in (%c160, {{.*}} {insum.resident = 2 : i32}
// CHECK: gpu.func @insum_tiles_0(%{{.*}}: memref<?xindex>, %[[COUNT:.*]]: index)
// CHECK: %[[ROUNDS:.*]] = arith.ceildivui %[[COUNT]], %grid_dim_x
// CHECK: scf.for %[[ROUND:.*]] = %{{.*}} to %[[ROUNDS]]
// CHECK-DAG: %[[FIRST:.*]] = arith.muli %[[ROUND]], %grid_dim_x
// CHECK-DAG: %[[PLACE:.*]] = arith.select %{{.*}}, %block_id_x,
// CHECK: %[[WORKER:.*]] = arith.addi %[[FIRST]], %[[PLACE]]
// CHECK: arith.cmpi slt, %[[WORKER]], %[[COUNT]]
func.func @persistent(%x: memref<?xindex>, %n: index) {
  scf.forall (%w) in (%n) {
    memref.store %w, %x[%w] : memref<?xindex>
  } {insum.schedule = #insum.schedule<family = tiles, run = [64], tile = [64], layout = <lanes = [4]>, threads = 128,
                                      stages = 2, producers = 32, persistent = true>}
  return
}

// -----

// A CPU's kernel is a function of the worker's number. A loop without a schedule stays.
// CHECK-LABEL: func.func @on_cpu
// CHECK: scf.forall (%[[WORKER:.*]]) in
// CHECK-NEXT: func.call @insum_cores_0(%[[WORKER]],
// CHECK: scf.forall
// CHECK-NEXT: memref.store
// CHECK-NOT: gpu.module
// CHECK: func.func private @insum_cores_0(%[[NUMBER:.*]]: index, %{{.*}}) {{.*}} insum.schedule =
// CHECK-NEXT: memref.store %[[NUMBER]]
func.func @on_cpu(%x: memref<?xindex>, %n: index) {
  scf.forall (%w) in (%n) {
    memref.store %w, %x[%w] : memref<?xindex>
  } {insum.schedule = #insum.schedule<family = cores, run = [1], tile = [1], layout = <lanes = [1]>>}
  scf.forall (%w) in (%n) {
    memref.store %w, %x[%w] : memref<?xindex>
  }
  return
}

// -----

func.func @vector_from_outside(%x: vector<4xf32>) {
  // expected-error @below {{expected a worker to use only scalars and buffers from outside, found 'vector<4xf32>'}}
  scf.forall (%w) in (4) {
    %y = arith.negf %x : vector<4xf32>
  } {insum.schedule = #insum.schedule<family = cores, run = [4], tile = [4], layout = <lanes = [1]>>}
  return
}
