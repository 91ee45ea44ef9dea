// RUN: insum-opt %s --insum-allocate-shared-memory=arch=sm_80 --split-input-file --verify-diagnostics | FileCheck %s

#shared = #gpu.address_space<workgroup>

module attributes {gpu.container_module} {
gpu.module @kernels {
// Buffers that live together lie apart, the largest first and each aligned.
// CHECK-LABEL: gpu.func @live_together
// CHECK: memref.view %{{.*}}[%c1024][] {{.*}} to memref<4xf32,
// CHECK: memref.view %{{.*}}[%c0][] {{.*}} to memref<100xf32,
// CHECK: nvgpu.mbarrier.create {insum.offset = 400 : i64}
gpu.func @live_together() kernel {
  %small = memref.alloc() {alignment = 1024} : memref<4xf32, #shared>
  %large = memref.alloc() : memref<100xf32, #shared>
  %barrier = nvgpu.mbarrier.create -> !nvgpu.mbarrier.group<memorySpace = #shared>
  gpu.return
}

// A freed buffer gives its bytes to a later one. Only two such blocks fit a multiprocessor.
// CHECK-LABEL: gpu.func @reuse
// CHECK-SAME: nvvm.minctasm = 2
// CHECK: memref.view %{{.*}}[%c0][]
// CHECK-NOT: memref.dealloc
// CHECK: memref.view %{{.*}}[%c0{{.*}}][]
gpu.func @reuse() kernel attributes {nvvm.minctasm = 4 : i32} {
  %first = memref.alloc() : memref<40000xi8, #shared>
  memref.dealloc %first : memref<40000xi8, #shared>
  %second = memref.alloc() : memref<100xf32, #shared>
  gpu.return
}

// A kernel without buffers asks for no memory.
// CHECK-LABEL: gpu.func @no_buffers
// CHECK-NEXT: gpu.return
gpu.func @no_buffers() kernel {
  gpu.return
}
}

// Each launch gets its kernel's total.
// CHECK-LABEL: func.func @launches
// CHECK: gpu.launch_func @kernels::@live_together {{.*}} dynamic_shared_memory_size %c1040_i32
// CHECK: gpu.launch_func @kernels::@reuse {{.*}} dynamic_shared_memory_size %c40000_i32
// CHECK-NOT: dynamic_shared_memory_size
func.func @launches(%n: index) {
  gpu.launch_func @kernels::@live_together blocks in (%n, %n, %n) threads in (%n, %n, %n)
  gpu.launch_func @kernels::@reuse blocks in (%n, %n, %n) threads in (%n, %n, %n)
  gpu.launch_func @kernels::@no_buffers blocks in (%n, %n, %n) threads in (%n, %n, %n)
  return
}
}

// -----

gpu.module @kernels {
// expected-error @below {{the schedule needs 262144 bytes of shared memory, and sm_80 has}}
gpu.func @too_much() kernel {
  %buffer = memref.alloc() : memref<65536xf32, #gpu.address_space<workgroup>>
  gpu.return
}
}

// -----

gpu.module @kernels {
gpu.func @global_memory() kernel {
  // expected-error @below {{expected a kernel to allocate only plain static buffers of numbers, in workgroup memory}}
  %buffer = memref.alloc() : memref<4xf32>
  gpu.return
}
}
