// RUN: insum-opt %s | insum-opt | FileCheck %s
// RUN: insum-opt %s --mlir-print-op-generic | insum-opt | FileCheck %s

// CHECK-DAG: #[[$ROWS:.*]] = #insum_gpu.layout<vector = d1 * 2, threads = [d1 * 2, d0 * 1]>
// CHECK-DAG: #[[$COPIES:.*]] = #insum_gpu.layout<threads = [0, d0 * 1]>
// CHECK-DAG: ![[$SWIZZLED:.*]] = !insum_gpu.shared<tensor<4x4xf32>, {{\[}}[6, 8], [1, 2]]>
#rows = #insum_gpu.layout<vector = d1 * 2, threads = [d1 * 2, d0 * 1]>
#copies = #insum_gpu.layout<threads = [0, d0 * 1]>
!swizzled = !insum_gpu.shared<tensor<4x4xf32>, [[6, 8], [1, 2]]>
!tile = tensor<2x4xf32, #rows>
!column = tensor<2x1xf32, #rows>
!sums = tensor<64x16x1xf32>
!right = !nvgpu.warpgroup.descriptor<tensor = memref<16x8xf16, affine_map<(k, n) -> (n * 16 + k)>, 3>>
!accumulator = !nvgpu.warpgroup.accumulator<fragmented = vector<64x8xf32>>

// CHECK-LABEL: func.func @registers
// CHECK: insum_gpu.iota 1 : tensor<1x4xindex>
// CHECK: %[[ALL:.*]] = insum_gpu.broadcast %[[COLUMN:.*]] : tensor<2x1xf32, #[[$ROWS]]> -> tensor<2x4xf32, #[[$ROWS]]>
// CHECK: %[[SUMS:.*]] = insum_gpu.contract %[[COLUMN]], %[[ALL]] into %[[ALL]] : tensor<2x1xf32, #[[$ROWS]]>, tensor<2x4
// CHECK: insum_gpu.reduce max %[[SUMS]] into %[[COLUMN]] : tensor<2x4xf32, #[[$ROWS]]> -> tensor<2x1
// CHECK: insum_gpu.convert_layout %[[ALL]] : tensor<2x4xf32, #[[$ROWS]]> -> tensor<2x4xf32, #[[$COPIES]]>
// CHECK: insum_gpu.warp_part %{{.*}} [0, 4] : tensor<2x8xi1> -> tensor<2x4xi1>
// CHECK: insum_gpu.any %{{.*}} : tensor<2x4xi1>
func.func @registers(%column: !column, %flags: tensor<2x8xi1>) {
  %iota = insum_gpu.iota 1 : tensor<1x4xindex>
  %all = insum_gpu.broadcast %column : !column -> !tile
  %sums = insum_gpu.contract %column, %all into %all : !column, !tile -> !tile
  %most = insum_gpu.reduce max %sums into %column : !tile -> !column
  %moved = insum_gpu.convert_layout %all : !tile -> tensor<2x4xf32, #copies>
  %part = insum_gpu.warp_part %flags [0, 4] : tensor<2x8xi1> -> tensor<2x4xi1>
  %any = insum_gpu.any %part : tensor<2x4xi1>
  return
}

// CHECK-LABEL: func.func @shared_memory
// CHECK: %[[VIEW:.*]] = insum_gpu.view %{{.*}}[%[[AT:.*]]] : memref<64xf32, 3> -> ![[$SWIZZLED]]
// CHECK: %[[TILE:.*]] = insum_gpu.load %[[VIEW]][%[[AT]], %[[AT]]] : ![[$SWIZZLED]] -> tensor<2x4xf32, #[[$ROWS]]>
// CHECK: insum_gpu.store %[[TILE]], %[[VIEW]][%[[AT]], %[[AT]]] : tensor<2x4xf32, #[[$ROWS]]> -> ![[$SWIZZLED]]
// CHECK: insum_gpu.store async %[[TILE]], %[[VIEW]]
func.func @shared_memory(%buffer: memref<64xf32, 3>, %at: index) {
  %view = insum_gpu.view %buffer[%at] : memref<64xf32, 3> -> !swizzled
  %tile = insum_gpu.load %view[%at, %at] : !swizzled -> !tile
  insum_gpu.store %tile, %view[%at, %at] : !tile -> !swizzled
  insum_gpu.store async %tile, %view[%at, %at] : !tile -> !swizzled
  return
}

// CHECK-LABEL: func.func @matmul
// CHECK: %[[SUMS:.*]] = insum_gpu.matmul %{{.*}}, %{{.*}} into %{{.*}} axes [0, 1, 2] bitmap(%{{.*}} : tensor<64x1x1xi32>)
// CHECK-SAME: scales(%{{.*}} : tensor<1x16x1xf32>) parts(%{{.*}}) {pending = 1 : i64, warpgroups, width = 8 : i64}
// CHECK: insum_gpu.wait %[[SUMS]] : tensor<64x16x1xf32>
func.func @matmul(%a: tensor<64x1x16xf16>, %b: tensor<1x16x32xf16>, %c: !sums, %bits: tensor<64x1x1xi32>,
                  %scale: tensor<1x16x1xf32>, %parts: index) {
  %sums = insum_gpu.matmul %a, %b into %c axes [0, 1, 2] bitmap(%bits : tensor<64x1x1xi32>)
      scales(%scale : tensor<1x16x1xf32>) parts(%parts) {warpgroups, width = 8, pending = 1}
      : (tensor<64x1x16xf16>, tensor<1x16x32xf16>) -> !sums
  %done = insum_gpu.wait %sums : !sums
  return
}

// CHECK-LABEL: func.func @warpgroups
// CHECK: %[[B:.*]] = insum_gpu.warpgroup.descriptor %{{.*}}[%{{.*}}] : memref<128xf16, 3> -> !nvgpu.warpgroup.descriptor
// CHECK: %[[C:.*]] = insum_gpu.warpgroup.pack %[[X:[^,]*]], %[[X]], %[[X]], %[[X]] :
// CHECK: %[[D:.*]] = insum_gpu.warpgroup.mma (%{{.*}} : vector<4x2xf16>), %[[B]] into %[[C]] {waitGroup = 0 : i64}
// CHECK: %{{.*}}:4 = insum_gpu.warpgroup.unpack %[[D]] :
func.func @warpgroups(%buffer: memref<128xf16, 3>, %at: index, %a: vector<4x2xf16>, %x: f32) {
  %b = insum_gpu.warpgroup.descriptor %buffer[%at] : memref<128xf16, 3> -> !right
  %c = insum_gpu.warpgroup.pack %x, %x, %x, %x : !accumulator
  %d = insum_gpu.warpgroup.mma (%a : vector<4x2xf16>), %b into %c {waitGroup = 0} : !right, !accumulator
  %elements:4 = insum_gpu.warpgroup.unpack %d : !accumulator
  return
}
