// RUN: insum-opt %s --insum-stage-tiles --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-DAG: ![[$ALONG_K:.*]] = !insum_gpu.shared<tensor<16x1x32xf16>, {{\[}}[32, 72, 144, 256], [], [1, 2, 4, 8, 16]]>
// CHECK-DAG: ![[$ALONG_N:.*]] = !insum_gpu.shared<tensor<1x16x32xf16>, {{\[}}[], [1, 2, 4, 8], [16, 32, 72, 128, 256]]>
#warp = #insum.schedule<family = tiles, run = [16, 16, 0], tile = [16, 16, 32], layout = <lanes = [1, 1, 1]>,
                        threads = 32, stages = 2>
#fragments = #insum_gpu.layout<vector = d1 * 2, threads = [d1 * 2, d1 * 4, d0 * 1, d0 * 2, d0 * 4]>
#mk = affine_map<(m, n, k) -> (m, k)>
#kn = affine_map<(m, n, k) -> (k, n)>
!a = tensor<16x1x32xf16, #fragments>
!b = tensor<1x16x32xf16, #fragments>
!c = tensor<16x16x1xf32, #fragments>

gpu.module @matrices {
// Each matrix is swizzled, and lies as it does in global memory. So B is transposed.
// CHECK-LABEL: gpu.func @matrices
// CHECK: %[[A:.*]] = insum.gather
// CHECK: %[[B:.*]] = insum.gather
// CHECK: %[[BUFFER:.*]] = memref.alloc() {alignment = 1024 : i64} : memref<512xf16, #gpu.address_space<workgroup>>
// CHECK: %[[LEFT:.*]] = insum_gpu.view %[[BUFFER]]{{.*}} -> ![[$ALONG_K]]{{$}}
// CHECK: insum_gpu.store %[[A]], %[[LEFT]]
// CHECK: %[[RIGHT:.*]] = insum_gpu.view {{.*}} -> ![[$ALONG_N]]{{$}}
// CHECK: insum_gpu.store %[[B]], %[[RIGHT]]
// CHECK: insum_gpu.matmul %[[LEFT]], %[[RIGHT]]
// CHECK: memref.dealloc %[[BUFFER]] :
gpu.func @matrices(%x: memref<?x?xf16>, %o: index) kernel attributes {insum.schedule = #warp} {
  %a = insum.gather %x at[%o, %o, %o] {map = #mk, fill = 0.0 : f16} : memref<?x?xf16> -> !a
  %b = insum.gather %x at[%o, %o, %o] {map = #kn, fill = 0.0 : f16} : memref<?x?xf16> -> !b
  %zero = arith.constant dense<0.0> : !c
  %sums = insum_gpu.matmul %a, %b into %zero axes [0, 1, 2] : (!a, !b) -> !c
  gpu.return
}

// A matrix from outside the loop is stored once, and outlives the loop.
// CHECK-LABEL: gpu.func @operand_from_outside
// CHECK: %[[LEFT:.*]] = insum_gpu.view %[[BUFFER:.*]][
// CHECK: insum_gpu.store %{{.*}}, %[[LEFT]]
// CHECK: scf.for
// CHECK: insum_gpu.store
// CHECK-NEXT: insum_gpu.matmul %[[LEFT]],
// CHECK: scf.yield
// CHECK: memref.dealloc %[[BUFFER]] :
gpu.func @operand_from_outside(%x: memref<?x?xf16>, %o: index, %n: index) kernel attributes {insum.schedule = #warp} {
  %a = arith.constant dense<1.0> : !a
  %zero = arith.constant dense<0.0> : !c
  %sums = scf.for %k = %o to %n step %n iter_args(%sum = %zero) -> !c {
    %b = insum.gather %x at[%o, %o, %k] {map = #kn, fill = 0.0 : f16} : memref<?x?xf16> -> !b
    %next = insum_gpu.matmul %a, %b into %sum axes [0, 1, 2] : (!a, !b) -> !c
    scf.yield %next : !c
  }
  gpu.return
}
}

// -----

#block = #insum.schedule<family = tiles, run = [32, 64], tile = [32, 64], layout = <lanes = [2, 1]>, threads = 64, stages = 2>
#persistent = #insum.schedule<family = tiles, run = [32, 64], tile = [32, 64], layout = <lanes = [2, 1]>, threads = 64,
                              stages = 2, producers = 32, persistent = true>
#fragments = #insum_gpu.layout<vector = d1 * 2, threads = [d1 * 2, d1 * 4, d0 * 1, d0 * 2, d0 * 4, d0 * 16]>
#rows = #insum_gpu.layout<vector = d1 * 4, threads = [d1 * 4, d1 * 8, d1 * 16, d0 * 1, d0 * 2, d0 * 16]>
#mn = affine_map<(m, n) -> (m, n)>
!fragments = tensor<32x64xf32, #fragments>
!rows = tensor<32x64xf32, #rows>

gpu.module @conversions {
// A conversion is a store and a load, whose buffer lasts while the load may be made again.
// CHECK-LABEL: gpu.func @conversion
// CHECK: %[[VIEW:.*]] = insum_gpu.view %[[BUFFER:.*]][{{.*}} : memref<2048xf32,
// CHECK: insum_gpu.store %{{.*}}, %[[VIEW]]
// CHECK: %[[ROWS:.*]] = insum_gpu.load %[[VIEW]]
// CHECK-NEXT: insum.scatter assign %[[ROWS]]
// CHECK-NEXT: memref.dealloc %[[BUFFER]]
gpu.func @conversion(%y: memref<?x64xf32>, %o: index) kernel attributes {insum.schedule = #block} {
  %sums = arith.constant dense<1.0> : !fragments
  %rows = insum_gpu.convert_layout %sums : !fragments -> !rows
  insum.scatter assign %rows into %y at[%o, %o] {map = #mn} : !rows -> memref<?x64xf32>
  gpu.return
}

// CHECK-LABEL: gpu.func @equal_conversions
// CHECK: insum_gpu.store %{{.*}}, %[[VIEW:.*]][
// CHECK: insum_gpu.load %[[VIEW]]
// CHECK-NEXT: insum.scatter
// CHECK-NOT: alloc
// CHECK: insum_gpu.load %[[VIEW]]
// CHECK-NEXT: insum.scatter
// CHECK-NEXT: memref.dealloc
gpu.func @equal_conversions(%y: memref<?x64xf32>, %o: index) kernel attributes {insum.schedule = #block} {
  %sums = arith.constant dense<1.0> : !fragments
  %rows = insum_gpu.convert_layout %sums : !fragments -> !rows
  insum.scatter assign %rows into %y at[%o, %o] {map = #mn} : !rows -> memref<?x64xf32>
  %again = insum_gpu.convert_layout %sums : !fragments -> !rows
  insum.scatter assign %again into %y at[%o, %o] {map = #mn} : !rows -> memref<?x64xf32>
  gpu.return
}

// The two layouts give each thread the same elements of a 1x2 tile, so nothing moves.
// CHECK-LABEL: gpu.func @like_layouts
// CHECK-NOT: memref.alloc
// CHECK: insum_gpu.convert_layout
gpu.func @like_layouts() kernel attributes {insum.schedule = #block} {
  %pair = arith.constant dense<1.0> : tensor<1x2xf32, #fragments>
  %same = insum_gpu.convert_layout %pair : tensor<1x2xf32, #fragments> -> tensor<1x2xf32, #rows>
  gpu.return
}

// In a persistent kernel, each warp passes its two parts in turn through memory of its own.
// CHECK-LABEL: gpu.func @scatter_by_warps
// CHECK: %[[BUFFER:.*]] = memref.alloc() {{.*}} : memref<1024xf32,
// CHECK: scf.for
// CHECK: %[[OWN:.*]] = arith.muli %{{.*}}, %c512
// CHECK: %[[VIEW:.*]] = insum_gpu.view %[[BUFFER]][%[[OWN]]]
// CHECK: nvvm.bar.warp.sync
// CHECK: insum_gpu.warp_part %[[SUMS:.*]] [0, 0] : {{.*}} -> tensor<16x32xf32,
// CHECK: %[[SECOND:.*]] = insum_gpu.warp_part %[[SUMS]] [0, 32]
// CHECK-NEXT: insum_gpu.store %[[SECOND]], %[[VIEW]]
// CHECK: nvvm.bar.warp.sync
// CHECK-NEXT: %[[PART:.*]] = insum_gpu.load %[[VIEW]]
// CHECK: insum.scatter assign %[[PART]]
gpu.func @scatter_by_warps(%y: memref<?x64xf32>, %o: index) kernel attributes {insum.schedule = #persistent} {
  %sums = arith.constant dense<1.0> : !fragments
  %rows = insum_gpu.convert_layout %sums : !fragments -> !rows
  insum.scatter assign %rows into %y at[%o, %o] {map = #mn} : !rows -> memref<?x64xf32>
  gpu.return
}
}
