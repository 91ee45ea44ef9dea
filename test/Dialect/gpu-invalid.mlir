// RUN: insum-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{expected an axis, such as d0}}
func.func private @named_axis(tensor<4xf32, #insum_gpu.layout<threads = [i * 1]>>)

// -----

// expected-error @below {{expected a width that is a power of two}}
func.func private @odd_width(tensor<6xf32, #insum_gpu.layout<vector = d0 * 3, threads = []>>)

// -----

// expected-error @below {{at most 1024 threads}}
func.func private @too_many_threads(tensor<4xf32, #insum_gpu.layout<threads = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]>>)

// -----

// expected-error @below {{expected steps that are different powers of two}}
func.func private @repeated_step(tensor<4xf32, #insum_gpu.layout<threads = [d0 * 1, d0 * 1]>>)

// -----

// expected-error @below {{none within the vector}}
func.func private @step_within_vector(tensor<4xf32, #insum_gpu.layout<vector = d0 * 2, threads = [d0 * 1]>>)

// -----

// expected-error @below {{expected a tile of 1 to 4194304 elements}}
func.func private @empty_tile(tensor<0xf32, #insum_gpu.layout<threads = []>>)

// -----

// expected-error @below {{expected a layout of 1 axes}}
func.func private @axis_beyond_tile(tensor<4xf32, #insum_gpu.layout<threads = [d1 * 1]>>)

// -----

// expected-error @below {{expected a tile that is whole rounds of}}
func.func private @part_of_a_round(tensor<6xf32, #insum_gpu.layout<threads = [d0 * 2]>>)

// -----

// expected-error @below {{expected a static tile of whole bytes}}
func.func private @shared_bits(!insum_gpu.shared<tensor<2xi1>, [[1]]>)

// -----

// expected-error @below {{expected 2 offsets from 0 to}}
func.func private @one_offset_for_each_bit(!insum_gpu.shared<tensor<4xf32>, [[1]]>)

// -----

func.func @iota_axis() {
  // expected-error @below {{expected an axis below 1}}
  %r = insum_gpu.iota 1 : tensor<4xindex>
  return
}

// -----

func.func @broadcast_shape(%x: tensor<2xf32>) {
  // expected-error @below {{expected a source that broadcasts to the result}}
  %r = insum_gpu.broadcast %x : tensor<2xf32> -> tensor<4xf32>
  return
}

// -----

func.func @contract_shapes(%x: tensor<2xf32>, %y: tensor<4xf32>) {
  // expected-error @below {{expected tiles that broadcast to one shape}}
  %r = insum_gpu.contract %x, %y into %y : tensor<2xf32>, tensor<4xf32> -> tensor<4xf32>
  return
}

// -----

#l = #insum_gpu.layout<threads = [d0 * 1]>
func.func @contract_across_threads(%x: tensor<2xf32, #l>, %sum: tensor<1xf32, #l>) {
  // expected-error @below {{expected no contraction across threads or vectors}}
  %r = insum_gpu.contract %x, %x into %sum : tensor<2xf32, #l>, tensor<2xf32, #l> -> tensor<1xf32, #l>
  return
}

// -----

func.func @reduce_combiner(%x: tensor<4xf32>, %sum: tensor<1xf32>) {
  // expected-error @below {{expected the combiner add, max or min}}
  %r = insum_gpu.reduce assign %x into %sum : tensor<4xf32> -> tensor<1xf32>
  return
}

// -----

func.func @reduce_shape(%x: tensor<4xf32>, %sum: tensor<2xf32>) {
  // expected-error @below {{expected an accumulator that broadcasts to the source}}
  %r = insum_gpu.reduce add %x into %sum : tensor<4xf32> -> tensor<2xf32>
  return
}

// -----

#l = #insum_gpu.layout<threads = [0, 0, 0, 0, 0, d0 * 1]>
func.func @reduce_across_warps(%x: tensor<2xf32, #l>, %sum: tensor<1xf32, #l>) {
  // expected-error @below {{expected no reduction across warps}}
  %r = insum_gpu.reduce add %x into %sum : tensor<2xf32, #l> -> tensor<1xf32, #l>
  return
}

// -----

func.func @unaligned_part(%x: tensor<8xf32>) {
  // expected-error @below {{expected an aligned part that one warp holds whole}}
  %r = insum_gpu.warp_part %x [2] : tensor<8xf32> -> tensor<4xf32>
  return
}

// -----

func.func @view_of_global_memory(%x: memref<2xf32>, %at: index) {
  // expected-error @below {{expected a plain buffer of 'f32' in shared memory}}
  %r = insum_gpu.view %x[%at] : memref<2xf32> -> !insum_gpu.shared<tensor<2xf32>, [[1]]>
  return
}

// -----

!pair = !insum_gpu.shared<tensor<2xf32>, [[1]]>
func.func @load_too_much(%x: !pair, %at: index) {
  // expected-error @below {{expected a part of 'tensor<2xf32>'}}
  %r = insum_gpu.load %x[%at] : !pair -> tensor<4xf32>
  return
}

// -----

!pair = !insum_gpu.shared<tensor<2xf32>, [[1]]>
func.func @store_origin(%x: tensor<2xf32>, %y: !pair, %at: index) {
  // expected-error @below {{an origin with as many axes}}
  insum_gpu.store %x, %y[%at, %at] : tensor<2xf32> -> !pair
  return
}

// -----

func.func @matmul_types(%a: tensor<16x1x16xf16>, %b: tensor<1x16x16xf16>, %c: tensor<16x16x1xf16>) {
  // expected-error @below {{has no instruction for 'f16' times 'f16' into 'f16'}}
  %r = insum_gpu.matmul %a, %b into %c axes [0, 1, 2]
      : (tensor<16x1x16xf16>, tensor<1x16x16xf16>) -> tensor<16x16x1xf16>
  return
}

// -----

func.func @hold_in_warps(%a: tensor<16x1x16xf16>, %b: tensor<1x16x16xf16>, %c: tensor<16x16x1xf32>) {
  // expected-error @below {{expected parts, a width, hold and pending only for warpgroups}}
  %r = insum_gpu.matmul %a, %b into %c axes [0, 1, 2] {hold}
      : (tensor<16x1x16xf16>, tensor<1x16x16xf16>) -> tensor<16x16x1xf32>
  return
}

// -----

func.func @matmul_axes(%a: tensor<16x1x16xf16>, %b: tensor<1x16x16xf16>, %c: tensor<16x16x1xf32>) {
  // expected-error @below {{expected three different axes}}
  %r = insum_gpu.matmul %a, %b into %c axes [0, 1, 1]
      : (tensor<16x1x16xf16>, tensor<1x16x16xf16>) -> tensor<16x16x1xf32>
  return
}

// -----

func.func @matmul_depths(%a: tensor<16x1x32xf16>, %b: tensor<1x16x16xf16>, %c: tensor<16x16x1xf32>) {
  // expected-error @below {{expected M by K, K by N and M by N tiles}}
  %r = insum_gpu.matmul %a, %b into %c axes [0, 1, 2]
      : (tensor<16x1x32xf16>, tensor<1x16x16xf16>) -> tensor<16x16x1xf32>
  return
}

// -----

func.func @shallow_matmul(%a: tensor<16x1x16xi8>, %b: tensor<1x16x16xi8>, %c: tensor<16x16x1xi32>) {
  // expected-error @below {{at least 16 by 16 by 32}}
  %r = insum_gpu.matmul %a, %b into %c axes [0, 1, 2]
      : (tensor<16x1x16xi8>, tensor<1x16x16xi8>) -> tensor<16x16x1xi32>
  return
}

// -----

func.func @narrow_slabs(%x: memref<128xf16, 3>, %at: index) {
  // expected-error @below {{expected a matrix in slabs whose rows have 32, 64 or 128 bytes}}
  %r = insum_gpu.warpgroup.descriptor %x[%at] : memref<128xf16, 3>
      -> !nvgpu.warpgroup.descriptor<tensor = memref<16x8xf16, affine_map<(k, n) -> (k * 8 + n)>, 3>>
  return
}

// -----

!right = !nvgpu.warpgroup.descriptor<tensor = memref<16x8xf16, 3>>
!sums = !nvgpu.warpgroup.accumulator<fragmented = vector<64x16xf32>>
func.func @warpgroup_columns(%a: vector<4x2xf16>, %b: !right, %c: !sums) {
  // expected-error @below {{expected a K by N matrix, and sums of N columns}}
  %r = insum_gpu.warpgroup.mma (%a : vector<4x2xf16>), %b into %c {waitGroup = 0} : !right, !sums
  return
}

// -----

!right = !nvgpu.warpgroup.descriptor<tensor = memref<32x8xf16, 3>>
!sums = !nvgpu.warpgroup.accumulator<fragmented = vector<64x8xf32>>
func.func @too_few_registers(%a: vector<4x2xf16>, %b: !right, %c: !sums) {
  // expected-error @below {{expected one descriptor of A or all its registers}}
  %r = insum_gpu.warpgroup.mma (%a : vector<4x2xf16>), %b into %c {waitGroup = 0} : !right, !sums
  return
}
