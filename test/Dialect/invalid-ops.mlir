// RUN: insum-opt %s --split-input-file --verify-diagnostics

func.func @one_map_for_each_operand(%x: tensor<4xf32>, %y: tensor<4xf32>) {
  // expected-error @below {{expected 2 maps, found 1}}
  %r = insum.einsum add ins(%x : tensor<4xf32>) outs(%y : tensor<4xf32>)
      maps [affine_map<(i) -> (i)>]
  return
}

// -----

func.func @one_result_for_each_axis(%x: tensor<4xf32>, %y: tensor<4xf32>) {
  // expected-error @below {{map 0 to have 1 dimensions, 0 symbols and 1 results}}
  %r = insum.einsum add ins(%x : tensor<4xf32>) outs(%y : tensor<4xf32>)
      maps [affine_map<(i) -> (i, i)>, affine_map<(i) -> (i)>]
  return
}

// -----

func.func @subscript_forms(%x: tensor<4xf32>, %y: tensor<4xf32>) {
  // expected-error @below {{a constant, d, s, multiples of indices plus a constant, or s * c + d}}
  %r = insum.einsum add ins(%x : tensor<4xf32>) outs(%y : tensor<4xf32>)
      maps [affine_map<(i) -> (i mod 2)>, affine_map<(i) -> (i)>]
  return
}

// -----

func.func @constant_inside_axis(%x: tensor<4xf32>, %y: tensor<4xf32>) {
  // expected-error @below {{a subscript below 4}}
  %r = insum.einsum add ins(%x : tensor<4xf32>) outs(%y : tensor<4xf32>)
      maps [affine_map<(i) -> (4)>, affine_map<(i) -> (i)>]
  return
}

// -----

func.func @extents_agree(%x: tensor<5xf32>, %y: tensor<4xf32>) {
  // expected-error @below {{index 0 to have one extent}}
  %r = insum.einsum add ins(%x : tensor<5xf32>) outs(%y : tensor<4xf32>)
      maps [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>]
  return
}

// -----

func.func @every_index_has_an_extent(%x: tensor<4xf32>, %y: tensor<4xf32>) {
  // expected-error @below {{index 1 to subscript an operand}}
  %r = insum.einsum add ins(%x : tensor<4xf32>) outs(%y : tensor<4xf32>)
      maps [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i)>]
  return
}

// -----

func.func @lengths_of_lists(%x: tensor<4xf32>, %y: tensor<4xf32>) {
  // expected-error @below {{expected 2 names, found 1}}
  %r = insum.einsum add ins(%x : tensor<4xf32>) outs(%y : tensor<4xf32>)
      maps [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>] {names = ["x"]}
  return
}

// -----

func.func @combiner(%x: tensor<4xf32>, %y: tensor<4xf32>) {
  // expected-error @below {{a combiner other than check}}
  %r = insum.einsum check ins(%x : tensor<4xf32>) outs(%y : tensor<4xf32>)
      maps [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>]
  return
}

// -----

func.func @index_tensors_in_order(%I: tensor<4xi32>, %y: tensor<?xf32>) {
  // expected-error @below {{subscripted by earlier ones}}
  %r = insum.einsum add indices(%I : tensor<4xi32>) outs(%y : tensor<?xf32>)
      maps [affine_map<(i)[s] -> (s)>, affine_map<(i)[s] -> (i)>]
  return
}

// -----

func.func @block_extent(%I: tensor<4xi32>, %y: tensor<?xf32>) {
  // expected-error @below {{the static extent 8 of its block}}
  %r = insum.einsum add indices(%I : tensor<4xi32>) outs(%y : tensor<?xf32>)
      maps [affine_map<(i)[s] -> (i)>, affine_map<(i)[s] -> (s * 8 + i)>]
  return
}

// -----

func.func @tensors_or_buffers(%x: tensor<4xf32>, %y: memref<4xf32>) {
  // expected-error @below {{all tensors or all buffers}}
  insum.indirect_einsum add ins(%x : tensor<4xf32>) outs(%y : memref<4xf32>)
      maps [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>] {
  ^bb0(%e: f32):
    insum.yield %e : f32
  }
  return
}

// -----

func.func @region_arguments(%x: memref<4xf32>, %y: memref<4xf32>) {
  // expected-error @below {{take an element of each factor}}
  insum.indirect_einsum add ins(%x : memref<4xf32>) outs(%y : memref<4xf32>)
      maps [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>] {
  ^bb0(%e: f64):
    insum.yield %e : f64
  }
  return
}

// -----

func.func @region_is_elementwise(%x: memref<4xf32>, %y: memref<4xf32>) {
  // expected-error @below {{elementwise scalar ops}}
  insum.indirect_einsum add ins(%x : memref<4xf32>) outs(%y : memref<4xf32>)
      maps [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>] {
  ^bb0(%e: f32):
    %m = memref.alloc() : memref<f32>
    insum.yield %e : f32
  }
  return
}

// -----

func.func @term_is_wide_enough(%x: memref<4xf32>, %y: memref<4xf64>) {
  // expected-error @below {{at least as wide as the output}}
  insum.indirect_einsum add ins(%x : memref<4xf32>) outs(%y : memref<4xf64>)
      maps [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>] {
  ^bb0(%e: f32):
    insum.yield %e : f32
  }
  return
}

// -----

func.func @guards_have_index_tensors(%x: memref<4xf32>, %y: memref<4xf32>, %n: index) {
  // expected-error @below {{an index tensor in every guard}}
  insum.indirect_einsum add ins(%x : memref<4xf32>) outs(%y : memref<4xf32>)
      maps [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>] guards affine_map<(i) -> (i)>(%n) {
  ^bb0(%e: f32):
    insum.yield %e : f32
  }
  return
}

// -----

func.func @runs_have_three_columns(%x: memref<4xf32>, %y: memref<4xf32>, %r: memref<?x2xi32>) {
  // expected-error @below {{runs with three columns}}
  insum.indirect_einsum add ins(%x : memref<4xf32>) outs(%y : memref<4xf32>)
      maps [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>] runs(%r : memref<?x2xi32>) {
  ^bb0(%e: f32):
    insum.yield %e : f32
  }
  return
}

// -----

func.func @runs_suit_the_output(%x: memref<4xf32>, %y: memref<4xf32>, %r: memref<?x3xi32>) {
  // expected-error @below {{one sorted, in-bounds index tensor}}
  insum.indirect_einsum add ins(%x : memref<4xf32>) outs(%y : memref<4xf32>)
      maps [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>] runs(%r : memref<?x3xi32>) {
  ^bb0(%e: f32):
    insum.yield %e : f32
  }
  return
}

// -----

func.func @shared_needs_runs(%x: memref<4xf32>, %y: memref<4xf32>, %s: memref<?xi32>) {
  // expected-error @below {{runs beside shared, merges or partials}}
  insum.indirect_einsum add ins(%x : memref<4xf32>) outs(%y : memref<4xf32>)
      maps [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>] shared(%s : memref<?xi32>) {
  ^bb0(%e: f32):
    insum.yield %e : f32
  }
  return
}

// -----

func.func @pack_needs_a_chosen_format(%n: index, %v: tensor<?xf32>) {
  // expected-error @below {{with a group and a mode}}
  %A = insum.pack [%n] (%v : tensor<?xf32>) -> !insum.group_coo<tensor<?xf32>>
  return
}

// -----

func.func @unpack_gives_the_parts(%A: !insum.group_coo<tensor<?xf32>, group = 1, mode = 0>) {
  // expected-error @below {{expected the parts}}
  %n = insum.unpack %A : !insum.group_coo<tensor<?xf32>, group = 1, mode = 0> -> index
  return
}

// -----

func.func @gather_origin(%B: memref<?xf32>, %p: index) {
  // expected-error @below {{1 entries in the origin, found 2}}
  %t = insum.gather %B at[%p, %p]
      {map = affine_map<(p) -> (p)>, fill = 0.0 : f32} : memref<?xf32> -> tensor<4xf32>
  return
}

// -----

func.func @gather_fill(%B: memref<?xf32>, %p: index) {
  // expected-error @below {{a tile and a fill of type}}
  %t = insum.gather %B at[%p]
      {map = affine_map<(p) -> (p)>, fill = 0.0 : f64} : memref<?xf32> -> tensor<4xf32>
  return
}

// -----

func.func @gather_limits(%B: memref<?xf32>, %p: index) {
  // expected-error @below {{expected 1 limits, found 0}}
  %t = insum.gather %B at[%p]
      {map = affine_map<(p) -> (p)>, fill = 0.0 : f32, ragged = array<i64: 0>} : memref<?xf32> -> tensor<4xf32>
  return
}

// -----

func.func @gather_ragged(%B: memref<?xf32>, %p: index) {
  // expected-error @below {{ragged indices below 1}}
  %t = insum.gather %B at[%p] limits [%p]
      {map = affine_map<(p) -> (p)>, fill = 0.0 : f32, ragged = array<i64: 1>} : memref<?xf32> -> tensor<4xf32>
  return
}

// -----

func.func @gather_alignment(%B: memref<?xf32>, %p: index) {
  // expected-error @below {{an alignment that is a power of two}}
  %t = insum.gather %B at[%p]
      {map = affine_map<(p) -> (p)>, fill = 0.0 : f32, alignment = 3} : memref<?xf32> -> tensor<4xf32>
  return
}

// -----

func.func @gather_index_tiles(%B: memref<?xf32>, %p: index, %k: tensor<2xi32>) {
  // expected-error @below {{index tiles that broadcast}}
  %t = insum.gather %B at[%p] by(%k : tensor<2xi32>)
      {map = affine_map<(p)[k] -> (p)>, fill = 0.0 : f32} : memref<?xf32> -> tensor<4xf32>
  return
}

// -----

func.func @gather_check(%B: memref<?xf32>, %p: index, %s: memref<i64>) {
  // expected-error @below {{a check to have integers}}
  %t = insum.gather %B at[%p] check(%p, %s : memref<i64>)
      {map = affine_map<(p) -> (p)>, fill = 0.0 : f32} : memref<?xf32> -> tensor<4xf32>
  return
}

// -----

func.func @scatter_never_widens(%B: memref<?xf64>, %t: tensor<4xf32>, %p: index) {
  // expected-error @below {{a tile at least as wide}}
  insum.scatter add %t into %B at[%p] {map = affine_map<(p) -> (p)>}
      : tensor<4xf32> -> memref<?xf64>
  return
}

// -----

func.func @atomic_scatter_never_rounds(%B: memref<?xf16>, %t: tensor<4xf32>, %p: index) {
  // expected-error @below {{combine without rounding}}
  insum.scatter add %t into %B at[%p] {map = affine_map<(p) -> (p)>, atomic}
      : tensor<4xf32> -> memref<?xf16>
  return
}

// -----

func.func @slice_fits(%t: tensor<4xf32>, %p: index) {
  // expected-error @below {{no longer along the axis}}
  %s = insum.slice %t[%p] axis 0 : tensor<4xf32> -> tensor<8xf32>
  return
}

// -----

func.func @atomic_add_is_contiguous(%v: vector<2xf32>, %B: memref<?xf32, strided<[2]>>, %p: index) {
  // expected-error @below {{last axis is contiguous}}
  insum.atomic_add %v, %B[%p] : vector<2xf32>, memref<?xf32, strided<[2]>>
  return
}

// -----

func.func @expansion_doubles(%values: tensor<64x16xf16>, %bits: tensor<64x2xi32>) {
  // expected-error @below {{expected an operand of type 'tensor<64x32xf16>'}}
  %whole = insum.expand %values by %bits axis 1
      : tensor<64x16xf16>, tensor<64x2xi32> -> tensor<64x64xf16>
  return
}

// -----

func.func @sparse_sums_come_in_fours(%a: i64, %e: i32, %sums: !llvm.struct<(f32, f32)>) {
  // expected-error @below {{4 to 128 f32, in fours}}
  %next = insum.sparse_wgmma f16 %a, %a metadata %e into %sums : !llvm.struct<(f32, f32)>
  return
}

// -----

func.func @a_held_matrix_is_a_fragment(%a: vector<2x2xf16>, %b: i64,
                                       %sums: !llvm.struct<(f32, f32, f32, f32)>) {
  // expected-error @below {{four registers of two elements}}
  %next = insum.held_wgmma %a, %b into %sums
      : vector<2x2xf16>, !llvm.struct<(f32, f32, f32, f32)>
  return
}

// -----

func.func @a_merge_combines(%sums: tensor<1x128xf32>, %count: index) {
  // expected-error @below {{expected the combiner add, max or min}}
  %total = insum.merge assign %sums of %count : tensor<1x128xf32>
  return
}

// -----

func.func @a_gang_needs_runs(%y: tensor<?xf32>) -> tensor<?xf32> {
  // expected-error @below {{expected a gang that is a power of two up to 1024, with whole runs}}
  %r = insum.indirect_einsum add ins(%y : tensor<?xf32>) outs(%y : tensor<?xf32>)
      maps [affine_map<(p) -> (p)>, affine_map<(p) -> (p)>] attributes {insum.gang = 4} {
  ^bb0(%x: f32):
    insum.yield %x : f32
  } -> tensor<?xf32>
  return %r : tensor<?xf32>
}

// -----

func.func @constraint_6_a_region_has_no_scale(%y: tensor<f32>) -> tensor<f32> {
  // expected-error @below {{expected no scale or conditions beside a region}}
  %r = insum.einsum add outs(%y : tensor<f32>) maps [affine_map<() -> ()>] term {
    %one = arith.constant 1.0 : f32
    insum.yield %one : f32
  } {scale = 2.0}
  return %r : tensor<f32>
}

// -----

func.func @constraint_6_a_region_takes_the_factors(%x: tensor<f16>, %y: tensor<f32>) -> tensor<f32> {
  // expected-error @below {{expected the region to take an element of each factor}}
  %r = insum.einsum add ins(%x : tensor<f16>) outs(%y : tensor<f32>)
      maps [affine_map<() -> ()>, affine_map<() -> ()>] term {
  ^bb0(%element: f32):
    insum.yield %element : f32
  }
  return %r : tensor<f32>
}

// -----

func.func @only_padding_reads_zero(%y: tensor<f32>) -> tensor<f32> {
  // expected-error @below {{expected operand 0, which reads zero, to be a padded index tensor}}
  %r = insum.einsum add outs(%y : tensor<f32>) maps [affine_map<() -> ()>]
      {facts = [#insum.facts<reads_zero = true>]}
  return %r : tensor<f32>
}
