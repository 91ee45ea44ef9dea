// RUN: insum-opt %s --convert-vector-to-insum-gpu --split-input-file --verify-diagnostics | FileCheck %s

#cores = #insum.schedule<family = cores, run = [4, 8], tile = [4, 8], layout = <lanes = [1, 1]>>
#ij = affine_map<(i, j) -> (i, j)>
#i = affine_map<(i, j) -> (i)>
#j = affine_map<(i, j) -> (j)>

// The tiles of a contraction regain the axes that casts had dropped.
// CHECK-LABEL: func.func @dropped_unit_axes
// CHECK: %[[MATRIX:.*]] = insum.gather {{.*}} -> tensor<4x8xf32>
// CHECK: %[[ROW:.*]] = insum.gather {{.*}} -> tensor<1x8xf32>
// CHECK-NEXT: %[[ZERO:.*]] = arith.constant dense<0.{{.*}}> : tensor<4x1xf32>
// CHECK-NEXT: %[[SUMS:.*]] = insum_gpu.contract %[[MATRIX]], %[[ROW]] into %[[ZERO]]
// CHECK-NEXT: insum.scatter assign %[[SUMS]]
func.func @dropped_unit_axes(%a: memref<4x8xf32>, %x: memref<8xf32>, %y: memref<4xf32>, %o: index)
    attributes {insum.schedule = #cores} {
  %matrix = insum.gather %a at[%o, %o] {map = #ij, fill = 0.0 : f32} : memref<4x8xf32> -> vector<4x8xf32>
  %row = insum.gather %x at[%o, %o] {map = #j, fill = 0.0 : f32} : memref<8xf32> -> vector<1x8xf32>
  %flat = vector.shape_cast %row : vector<1x8xf32> to vector<8xf32>
  %zero = arith.constant dense<0.0> : vector<4xf32>
  %sums = vector.contract {indexing_maps = [#ij, #j, #i], iterator_types = ["parallel", "reduction"]}
      %matrix, %flat, %zero : vector<4x8xf32>, vector<8xf32> into vector<4xf32>
  %column = vector.shape_cast %sums : vector<4xf32> to vector<4x1xf32>
  insum.scatter assign %column into %y at[%o, %o] {map = #i} : vector<4x1xf32> -> memref<4xf32>
  return
}

// A step runs along the axis that its use gives it.
// CHECK-LABEL: func.func @step
// CHECK: %[[ROWS:.*]] = insum_gpu.iota 0 : tensor<4x1xindex>
// CHECK: arith.index_cast %[[ROWS]] : tensor<4x1xindex> to tensor<4x1xi32>
func.func @step(%y: memref<4xi32>, %o: index) attributes {insum.schedule = #cores} {
  %step = vector.step : vector<4xindex>
  %numbers = arith.index_cast %step : vector<4xindex> to vector<4xi32>
  %column = vector.shape_cast %numbers : vector<4xi32> to vector<4x1xi32>
  insum.scatter assign %column into %y at[%o, %o] {map = #i} : vector<4x1xi32> -> memref<4xi32>
  return
}

// A vector of lower rank is the last axes, and a scalar is a splat.
// CHECK-LABEL: func.func @broadcast_from_lower_rank
// CHECK: %[[COLUMNS:.*]] = insum_gpu.iota 1 : tensor<1x8xindex>
// CHECK: %[[ALL:.*]] = insum_gpu.broadcast %[[COLUMNS]] : tensor<1x8xindex> -> tensor<4x8xindex>
// CHECK: %[[FIRST:.*]] = tensor.splat %{{.*}} : tensor<4x8xindex>
// CHECK: arith.addi %[[ALL]], %[[FIRST]]
func.func @broadcast_from_lower_rank(%o: index) attributes {insum.schedule = #cores} {
  %step = vector.step : vector<8xindex>
  %all = vector.broadcast %step : vector<8xindex> to vector<4x8xindex>
  %first = vector.broadcast %o : index to vector<4x8xindex>
  %sum = arith.addi %all, %first : vector<4x8xindex>
  return
}

// A scalar accumulator is a tile of one element.
// CHECK-LABEL: func.func @scalar_reduction
// CHECK: %[[START:.*]] = tensor.splat %{{.*}} : tensor<1x1xf32>
// CHECK: %[[MOST:.*]] = insum_gpu.reduce max %{{.*}} into %[[START]] : tensor<4x8xf32> -> tensor<1x1xf32>
// CHECK: %[[SCALAR:.*]] = tensor.extract %[[MOST]]
// CHECK: return %[[SCALAR]]
func.func @scalar_reduction(%a: memref<4x8xf32>, %start: f32, %o: index) -> f32 attributes {insum.schedule = #cores} {
  %matrix = insum.gather %a at[%o, %o] {map = #ij, fill = 0.0 : f32} : memref<4x8xf32> -> vector<4x8xf32>
  %most = vector.multi_reduction <maximumf>, %matrix, %start [0, 1] : vector<4x8xf32> to f32
  return %most : f32
}

// A function without a schedule keeps its vectors.
// CHECK-LABEL: func.func @no_kernel
// CHECK-NEXT: vector.step
func.func @no_kernel() {
  %step = vector.step : vector<8xindex>
  return
}

// -----

#cores = #insum.schedule<family = cores, run = [4, 4], tile = [4, 4], layout = <lanes = [1, 1]>>
func.func @transposition(%x: f32) attributes {insum.schedule = #cores} {
  %all = vector.broadcast %x : f32 to vector<4x4xf32>
  // expected-error @below {{is not in a form that insum-vectorize leaves}}
  %turned = vector.transpose %all, [1, 0] : vector<4x4xf32> to vector<4x4xf32>
  return
}
