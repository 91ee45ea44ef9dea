// RUN: insum-opt %s | insum-opt | FileCheck %s
// RUN: insum-opt %s --mlir-print-op-generic | insum-opt | FileCheck %s
// RUN: insum-opt %s --emit-bytecode | insum-opt | FileCheck %s

// CHECK-LABEL: @types
// CHECK-SAME: !insum.group_coo<tensor<?x?xf32>>
// CHECK-SAME: !insum.group_coo<tensor<?x?x?x8xbf16>, dense = 1, group = 4, mode = 2, bits = 64, complete = true, run = 8, split = 32>
// CHECK-SAME: !insum.block_group_coo<tensor<?x?xf16>, block = [32, 16], group = 1>
func.func private @types(
    !insum.group_coo<tensor<?x?xf32>>,
    !insum.group_coo<tensor<?x?x?x8xbf16>, dense = 1, group = 4, mode = 2,
                     bits = 64, complete = true, run = 8, split = 32>,
    !insum.block_group_coo<tensor<?x?xf16>, block = [32, 16], group = 1>)

// CHECK-LABEL: @attributes
// CHECK-SAME: #insum.facts<in_bounds = true, padded = true, alignment = 16>
// CHECK-SAME: #insum.statistics<extents = [4, 128], occupied = [3], groups = [6, 4, 3, 3, 3, 3]>
// CHECK-SAME: #insum.schedule<family = lanes, run = [32, 0, 128], tile = [8, 1, 128], layout = <lanes = [1, 1, 32], vector = 2, width = 4>, segment = 0, fetch = [32, 1, 1], threads = 128>
func.func private @attributes() attributes {
  a = #insum.facts<in_bounds = true, padded = true, alignment = 16>,
  b = #insum.statistics<extents = [4, 128], occupied = [3], groups = [6, 4, 3, 3, 3, 3]>,
  c = #insum.schedule<family = lanes, run = [32, 0, 128], tile = [8, 1, 128],
      layout = <lanes = [1, 1, 32], vector = 2, width = 4>,
      segment = 0, fetch = [32, 1, 1], threads = 128>
}

// CHECK-LABEL: @einsum
// CHECK: insum.einsum assign ins({{.*}}) outs({{.*}}) maps [{{.*}}] {scale = 2.0
func.func @einsum(%A: !insum.group_coo<tensor<?x?xf32>>, %B: tensor<?x128xf32>,
                  %C: tensor<?x128xf32>) -> tensor<?x128xf32> {
  %r = insum.einsum assign
      ins(%A, %B : !insum.group_coo<tensor<?x?xf32>>, tensor<?x128xf32>)
      outs(%C : tensor<?x128xf32>)
      maps [affine_map<(i, n, k) -> (i, k)>, affine_map<(i, n, k) -> (k, n)>,
            affine_map<(i, n, k) -> (i, n)>] {scale = 2.0}
  return %r : tensor<?x128xf32>
}

// CHECK-LABEL: @indirect_einsum
// CHECK: insum.indirect_einsum add indices({{.*}}) ins({{.*}}) outs({{.*}}) maps [{{.*}}] guards #{{.*}}(%{{.*}}) {
// CHECK: insum.yield
func.func @indirect_einsum(%I: tensor<?xi32>, %v: tensor<?xf32>, %y: tensor<?xf32>,
                           %rows: index) -> tensor<?xf32> {
  %r = insum.indirect_einsum add indices(%I : tensor<?xi32>)
      ins(%v : tensor<?xf32>) outs(%y : tensor<?xf32>)
      maps [affine_map<(p)[i] -> (p)>, affine_map<(p)[i] -> (p)>, affine_map<(p)[i] -> (i)>]
      guards affine_map<(p)[i] -> (i)>(%rows) {
  ^bb0(%x: f32):
    insum.yield %x : f32
  } -> tensor<?xf32>
  return %r : tensor<?xf32>
}

!sparse = !insum.group_coo<tensor<?x?xf32>, group = 2, mode = 0>

// CHECK-LABEL: @pack
// CHECK: insum.unpack
// CHECK: insum.pack [%{{.*}}, %{{.*}}] (
func.func @pack(%A: !sparse) -> !sparse {
  %rows, %columns, %AM, %AK, %AV = insum.unpack %A
      : !sparse -> index, index, tensor<?xi32>, tensor<?x2xi32>, tensor<?x2xf32>
  %B = insum.pack [%rows, %columns] (%AM, %AK, %AV :
      tensor<?xi32>, tensor<?x2xi32>, tensor<?x2xf32>) -> !sparse
  return %B : !sparse
}

// CHECK-LABEL: @tiles
// CHECK: insum.slice %{{.*}}[%{{.*}}] axis 0
// CHECK: insum.gather %{{.*}} at[%{{.*}}, %{{.*}}] by(
// CHECK: insum.scatter add %{{.*}} into %{{.*}} {atomic, map
// CHECK: insum.atomic_add
func.func @tiles(%B: memref<?x128xf32>, %fetched: tensor<32x1xi32>, %p: index, %n: index,
                 %v: vector<4xf32>) {
  %k = insum.slice %fetched[%p] axis 0 : tensor<32x1xi32> -> tensor<8x1xi32>
  %rows = insum.gather %B at[%p, %n] by(%k : tensor<8x1xi32>)
      {map = affine_map<(p, n)[k] -> (k, n)>, fill = 0.0 : f32}
      : memref<?x128xf32> -> tensor<8x128xf32>
  insum.scatter add %rows into %B at[%p, %n] by(%k : tensor<8x1xi32>)
      {map = affine_map<(p, n)[m] -> (m, n)>, atomic}
      : tensor<8x128xf32> -> memref<?x128xf32>
  insum.atomic_add %v, %B[%p, %n] : vector<4xf32>, memref<?x128xf32>
  return
}

// CHECK-LABEL: @two_of_four
// CHECK-SAME: block = [64, 64], two_of_four = true>
// CHECK-SAME: bits = 16, uniform = true>
// CHECK: insum.expand %{{.*}} by %{{.*}} axis 1
// CHECK: insum.sparse_wgmma f16 %{{.*}} metadata %{{.*}} {transposed}
// CHECK: insum.sparse_wgmma f16 %{{.*}} metadata %{{.*}} from %{{.*}} into
// CHECK: insum.held_wgmma {{.*}} {transposed} : vector<4x2xbf16>
// CHECK: insum.settle
func.func @two_of_four(
    %A: !insum.block_group_coo<tensor<?x?xf16>, block = [64, 64], two_of_four = true>,
    %P: !insum.group_coo<tensor<?x?xf32>, bits = 16, uniform = true>,
    %values: tensor<64x32xf16>, %bits: tensor<64x2xi32>, %a: i64, %e: i32,
    %sums: !llvm.struct<(f32, f32, f32, f32)>, %sum: f32) {
  %whole = insum.expand %values by %bits axis 1
      : tensor<64x32xf16>, tensor<64x2xi32> -> tensor<64x64xf16>
  %next = insum.sparse_wgmma f16 %a, %a metadata %e into %sums {transposed}
      : !llvm.struct<(f32, f32, f32, f32)>
  %one = arith.constant 1 : i32
  %last = insum.sparse_wgmma f16 %a, %a metadata %e from %one into %next
      : !llvm.struct<(f32, f32, f32, f32)>
  %left = arith.constant dense<1.0> : vector<4x2xbf16>
  %held = insum.held_wgmma %left, %a into %last {transposed}
      : vector<4x2xbf16>, !llvm.struct<(f32, f32, f32, f32)>
  %ready = insum.settle %sum
  return
}

// CHECK-LABEL: @gangs
// CHECK-SAME: run = 8, split = 16, gang = 4>
// CHECK: insum.merge max %{{.*}} of %{{.*}} : tensor<1x128xf32>
func.func @gangs(%A: !insum.group_coo<tensor<?x?xf32>, run = 8, split = 16, gang = 4>,
                 %sums: tensor<1x128xf32>, %count: index) {
  %total = insum.merge max %sums of %count : tensor<1x128xf32>
  return
}
