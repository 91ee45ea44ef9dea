#map = affine_map<(d0, d1, d2) -> (d0, d2)>
#map1 = affine_map<(d0, d1, d2) -> (d2, d1)>
#map2 = affine_map<(d0, d1, d2) -> (d0, d1)>
#map3 = affine_map<(d0)[s0] -> (s0)>
#map4 = affine_map<(d0)[s0] -> (d0)>
#map5 = affine_map<(d0, d1)[s0] -> (s0, d1)>
"builtin.module"() ({
  "func.func"() <{function_type = (!insum.group_coo<tensor<?x?xf32>>, !insum.group_coo<tensor<?x?x?x8xbf16>, dense = 1, group = 4, mode = 2, bits = 64, complete = true, run = 8, split = 32>, !insum.block_group_coo<tensor<?x?xf16>, block = [32, 16], group = 1>) -> (), sym_name = "types", sym_visibility = "private"}> ({
  }) : () -> ()
  "func.func"() <{function_type = () -> (), sym_name = "attributes", sym_visibility = "private"}> ({
  }) {a = #insum.facts<in_bounds = true, padded = true, alignment = 16>, b = #insum.statistics<extents = [4, 128], occupied = [3], groups = [6, 4, 3, 3, 3, 3]>, c = #insum.schedule<family = lanes, run = [32, 0, 128], tile = [8, 1, 128], layout = <lanes = [1, 1, 32], vector = 2, width = 4>, segment = 0, fetch = [32, 1, 1], threads = 128>} : () -> ()
  "func.func"() <{function_type = (!insum.group_coo<tensor<?x?xf32>>, tensor<?x128xf32>, tensor<?x128xf32>) -> tensor<?x128xf32>, sym_name = "einsum"}> ({
  ^bb0(%arg11: !insum.group_coo<tensor<?x?xf32>>, %arg12: tensor<?x128xf32>, %arg13: tensor<?x128xf32>):
    %5 = "insum.einsum"(%arg11, %arg12, %arg13) <{combiner = 0 : i32, maps = [#map, #map1, #map2], operandSegmentSizes = array<i32: 0, 2, 1>, scale = 2.000000e+00 : f64}> : (!insum.group_coo<tensor<?x?xf32>>, tensor<?x128xf32>, tensor<?x128xf32>) -> tensor<?x128xf32>
    "func.return"(%5) : (tensor<?x128xf32>) -> ()
  }) : () -> ()
  "func.func"() <{function_type = (tensor<?xi32>, tensor<?xf32>, tensor<?xf32>, index) -> tensor<?xf32>, sym_name = "indirect_einsum"}> ({
  ^bb0(%arg6: tensor<?xi32>, %arg7: tensor<?xf32>, %arg8: tensor<?xf32>, %arg9: index):
    %4 = "insum.indirect_einsum"(%arg6, %arg7, %arg8, %arg9) <{combiner = 1 : i32, guards = #map3, maps = [#map4, #map4, #map3], operandSegmentSizes = array<i32: 1, 1, 1, 1, 0, 0, 0, 0, 0>}> ({
    ^bb0(%arg10: f32):
      "insum.yield"(%arg10) : (f32) -> ()
    }) : (tensor<?xi32>, tensor<?xf32>, tensor<?xf32>, index) -> tensor<?xf32>
    "func.return"(%4) : (tensor<?xf32>) -> ()
  }) : () -> ()
  "func.func"() <{function_type = (!insum.group_coo<tensor<?x?xf32>, group = 2, mode = 0>) -> !insum.group_coo<tensor<?x?xf32>, group = 2, mode = 0>, sym_name = "pack"}> ({
  ^bb0(%arg5: !insum.group_coo<tensor<?x?xf32>, group = 2, mode = 0>):
    %2:5 = "insum.unpack"(%arg5) : (!insum.group_coo<tensor<?x?xf32>, group = 2, mode = 0>) -> (index, index, tensor<?xi32>, tensor<?x2xi32>, tensor<?x2xf32>)
    %3 = "insum.pack"(%2#0, %2#1, %2#2, %2#3, %2#4) <{operandSegmentSizes = array<i32: 2, 3>}> : (index, index, tensor<?xi32>, tensor<?x2xi32>, tensor<?x2xf32>) -> !insum.group_coo<tensor<?x?xf32>, group = 2, mode = 0>
    "func.return"(%3) : (!insum.group_coo<tensor<?x?xf32>, group = 2, mode = 0>) -> ()
  }) : () -> ()
  "func.func"() <{function_type = (memref<?x128xf32>, tensor<32x1xi32>, index, index, vector<4xf32>) -> (), sym_name = "tiles"}> ({
  ^bb0(%arg0: memref<?x128xf32>, %arg1: tensor<32x1xi32>, %arg2: index, %arg3: index, %arg4: vector<4xf32>):
    %0 = "insum.slice"(%arg1, %arg2) <{axis = 0 : i64}> : (tensor<32x1xi32>, index) -> tensor<8x1xi32>
    %1 = "insum.gather"(%arg0, %arg2, %arg3, %0) <{fill = 0.000000e+00 : f32, map = #map5, operandSegmentSizes = array<i32: 1, 2, 1, 0, 0, 0>}> : (memref<?x128xf32>, index, index, tensor<8x1xi32>) -> tensor<8x128xf32>
    "insum.scatter"(%1, %arg0, %arg2, %arg3, %0) <{atomic, combiner = 1 : i32, map = #map5, operandSegmentSizes = array<i32: 1, 1, 2, 1, 0>}> : (tensor<8x128xf32>, memref<?x128xf32>, index, index, tensor<8x1xi32>) -> ()
    "insum.atomic_add"(%arg4, %arg0, %arg2, %arg3) : (vector<4xf32>, memref<?x128xf32>, index, index) -> ()
    "func.return"() : () -> ()
  }) : () -> ()
}) : () -> ()

