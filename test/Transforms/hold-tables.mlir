// RUN: insum-opt %s --insum-apply-formats --insum-bufferize --insum-build-host --insum-tile --insum-vectorize \
// RUN:   --insum-outline-kernels --convert-vector-to-insum-gpu --insum-hold-tables | FileCheck %s

// The call checks the output's size. Each lane of a warp has a copy of its 100 cells, 101 apart.
// CHECK-LABEL: func.func @histogram
// CHECK: insum.call {{.*}}the table of sums in shared memory
// CHECK: gpu.launch_func {{.*}} {insum.resident = 6 : i32}
// CHECK: gpu.func
// CHECK: %[[SUMS:.*]] = memref.alloc() {{.*}} : memref<3232xf32, #gpu.address_space<workgroup>>
// CHECK: gpu.barrier
// CHECK: %[[OWN:.*]] = memref.reinterpret_cast %[[SUMS]]
// CHECK: scf.for
// CHECK: insum.scatter add %{{.*}} into %[[OWN]]
// CHECK: gpu.barrier
// CHECK: memref.atomic_rmw addf {{.*}} memref<?xf32>
func.func @histogram(%I: tensor<?xi32>, %w: tensor<?xf32>, %c: tensor<?xf32>) -> tensor<?xf32> {
  %r = insum.einsum add indices(%I : tensor<?xi32>) ins(%w : tensor<?xf32>) outs(%c : tensor<?xf32>)
      maps [affine_map<(p)[i] -> (p)>, affine_map<(p)[i] -> (p)>, affine_map<(p)[i] -> (i)>]
      {schedule = #insum.schedule<family = lanes, run = [32], tile = [32], layout = <lanes = [32], vector = 0>,
                                  threads = 128, table = 100>}
  return %r : tensor<?xf32>
}
