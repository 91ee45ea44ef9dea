// RUN: insum-opt %s --split-input-file --verify-diagnostics --insum-distribute-joins | FileCheck %s

!starts = memref<?xi64>
!numbers = memref<?xi32>
!values = memref<?xf32>

// CHECK-LABEL: func @workers
// CHECK:         scf.forall
// CHECK-NEXT:      call @insum_join_cores
func.func @workers(%s: !starts, %n: !numbers, %v: !values, %out: !values,
                   %sums: memref<?x?xf32>) {
  insum.join left(%s, %n, %v : !starts, !numbers, !values)
      right(%s, %n, %v : !starts, !numbers, !values)
      outs(%s, %n, %out : !starts, !numbers, !values)
      workers(%s, %sums : !starts, memref<?x?xf32>)
  return
}

// CHECK-LABEL: func @on_a_gpu
// CHECK:         gpu.launch_func {{.*}} @kernels::@insum_join_clear
// CHECK:         gpu.launch_func {{.*}} @kernels::@insum_join_chunks
// CHECK:         gpu.launch_func {{.*}} @kernels::@insum_join_rows
// CHECK:       func private @insum_join_cores
// CHECK-NOT:     scf.while
// CHECK:         memref.prefetch
// CHECK:         math.fma
// CHECK:       gpu.func @insum_join_chunks
// CHECK:         insum.atomic_add
// CHECK:       gpu.func @insum_join_rows
// CHECK:         gpu.barrier
// CHECK-NOT:     atomic
func.func @on_a_gpu(%s: !starts, %n: !numbers, %v: !values, %out: !values,
                    %size: index, %stream: !llvm.ptr {insum.stream}) {
  insum.join left(%s, %n, %v : !starts, !numbers, !values)
      right(%s, %n, %v : !starts, !numbers, !values)
      outs(%s, %n, %out : !starts, !numbers, !values)
      chunks(%size, %n, %s, %n : !numbers, !starts, !numbers)
  insum.join left(%s, %n, %v : !starts, !numbers, !values)
      right(%s, %n, %v : !starts, !numbers, !values)
      outs(%s, %n, %out : !starts, !numbers, !values)
  return
}

// -----

!starts = memref<?xi64>
!numbers = memref<?xi32>
!values = memref<?xf32>

func.func @no_stream(%s: !starts, %n: !numbers, %v: !values) {
  // expected-error @below {{expected a function with a stream}}
  insum.join left(%s, %n, %v : !starts, !numbers, !values)
      right(%s, %n, %v : !starts, !numbers, !values)
      outs(%s, %n, %v : !starts, !numbers, !values)
  return
}

// -----

!starts = memref<?xi64>
!numbers = memref<?xi32>
!values = memref<?xf32>

func.func @one_type(%s: !starts, %n: !numbers, %v: !values,
                    %sums: memref<?x?xf64>) {
  // expected-error @below {{expected sums of type 'f32'}}
  insum.join left(%s, %n, %v : !starts, !numbers, !values)
      right(%s, %n, %v : !starts, !numbers, !values)
      outs(%s, %n, %v : !starts, !numbers, !values)
      workers(%s, %sums : !starts, memref<?x?xf64>)
  return
}

// -----

!starts = memref<?xi64>
!numbers = memref<?xi32>
!values = memref<?xf32>

func.func @one_way(%s: !starts, %n: !numbers, %v: !values,
                   %sums: memref<?x?xf32>, %size: index) {
  // expected-error @below {{expected at most one of workers and chunks}}
  insum.join left(%s, %n, %v : !starts, !numbers, !values)
      right(%s, %n, %v : !starts, !numbers, !values)
      outs(%s, %n, %v : !starts, !numbers, !values)
      workers(%s, %sums : !starts, memref<?x?xf32>)
      chunks(%size, %n, %s, %n : !numbers, !starts, !numbers)
  return
}
