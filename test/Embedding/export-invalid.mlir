// RUN: insum-opt %s --insum-export --split-input-file --verify-diagnostics
// RUN: echo | not insum-opt --insum-export 2>&1 | FileCheck %s --check-prefix=EMPTY
// RUN: echo | not insum-opt --insum-export=prefix=3d 2>&1 | FileCheck %s --check-prefix=PREFIX
// RUN: echo | not insum-translate --export-object 2>&1 | FileCheck %s --check-prefix=EARLY
// RUN: not insum-translate %root/examples/ahead_of_time/layer.mlir --export-object 2>&1 \
// RUN:   | FileCheck %s --check-prefix=EARLY
// EMPTY: expected a public function
// PREFIX: expected a prefix that is a C identifier, found '3d'
// EARLY: expected what insum-export leaves; run insum-opt --insum-export

// expected-error @below {{expected a public function to have an einsum}}
func.func @nothing() {
  return
}

// -----

// expected-error @below {{expected 'arg1' to be a scalar of 32 or 64 bits, or a ranked array of}}
func.func @shorts(%y: tensor<f32>, %b: tensor<4xi16>) -> tensor<f32> {
  %r = insum.einsum add outs(%y : tensor<f32>) maps [affine_map<() -> ()>]
  return %r : tensor<f32>
}

// -----

func.func @scalar_result(%y: tensor<f32>) -> f32 {
  %r = insum.einsum add outs(%y : tensor<f32>) maps [affine_map<() -> ()>]
  %e = tensor.extract %r[] : tensor<f32>
  // expected-error @below {{expected results that are ranked tensors or buffers, found 'f32'}}
  return %e : f32
}

// -----

func.func @a.b(%y: tensor<f32>) -> tensor<f32> {
  %r = insum.einsum add outs(%y : tensor<f32>) maps [affine_map<() -> ()>]
  return %r : tensor<f32>
}
// expected-error @below {{found two called insum_a_2Eb}}
func.func @a_2Eb(%y: tensor<f32>) -> tensor<f32> {
  %r = insum.einsum add outs(%y : tensor<f32>) maps [affine_map<() -> ()>]
  return %r : tensor<f32>
}

// -----

// expected-error @below {{expected a public function to have one block, found 3; --lift-cf-to-scf}}
func.func @blocks(%y: memref<f32>, %a: f32) {
  cf.br ^again
^again:
  %old = memref.load %y[] : memref<f32>
  %more = arith.cmpf olt, %old, %a : f32
  cf.cond_br %more, ^again, ^end
^end:
  return
}

// -----

// expected-error @below {{whose calls can all be inlined, which recursion prevents}}
func.func @recursion(%y: tensor<f32>) -> tensor<f32> {
  %r = insum.einsum add outs(%y : tensor<f32>) maps [affine_map<() -> ()>]
  %s = func.call @recursion(%r) : (tensor<f32>) -> tensor<f32>
  return %s : tensor<f32>
}

// -----

!sparse = tensor<4xf32, #sparse_tensor.encoding<{map = (i) -> (i : compressed)}>>
func.func @not_raised(%a: !sparse, %x: tensor<4xf32>, %y: tensor<f32>) -> tensor<f32> {
  // expected-error @below {{found one in linalg.dot; --insum-raise-linalg makes einsums of linalg ops, and --insum-raise-linalg=explain}}
  %r = linalg.dot ins(%a, %x : !sparse, tensor<4xf32>) outs(%y : tensor<f32>) -> tensor<f32>
  return %r : tensor<f32>
}

// -----

// expected-error @below {{expected an einsum to use the sparse argument 0}}
func.func @unused(%a: !insum.group_coo<tensor<4xf32>>) {
  return
}

// -----

func.func @sparse_result(%a: !insum.group_coo<tensor<4xf32>>) -> !insum.group_coo<tensor<4xf32>> {
  // expected-error @below {{to use or give a sparse tensor, found func.return}}
  return %a : !insum.group_coo<tensor<4xf32>>
}

// -----

func.func @softmax(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{found linalg.softmax; rewrite it as linalg.generic ops first}}
  %r = linalg.softmax dimension(0) ins(%x : tensor<4xf32>) outs(%x : tensor<4xf32>) -> tensor<4xf32>
  return %r : tensor<4xf32>
}

// -----

!sparse = tensor<4xf32, #sparse_tensor.encoding<{map = (i) -> (i : compressed)}>>
func.func @assembled_square(%i: tensor<2xindex>, %v: tensor<2xf32>, %y: tensor<f32>) -> tensor<f32> {
  // expected-error @below {{expected an assembled tensor to be only a factor of products with dense ones}}
  %a = sparse_tensor.assemble (%i, %i), %v : (tensor<2xindex>, tensor<2xindex>), tensor<2xf32> to !sparse
  %r = linalg.dot ins(%a, %a : !sparse, !sparse) outs(%y : tensor<f32>) -> tensor<f32>
  return %r : tensor<f32>
}

// -----

!sparse = tensor<4xf32, #sparse_tensor.encoding<{map = (i) -> (i : compressed), posWidth = 8, crdWidth = 8}>>
func.func @assembled_bytes(%i: tensor<2xi8>, %v: tensor<2xf32>) -> !sparse {
  // expected-error @below {{expected lists of 32-bit or 64-bit positions and coordinates}}
  %a = sparse_tensor.assemble (%i, %i), %v : (tensor<2xi8>, tensor<2xi8>), tensor<2xf32> to !sparse
  return %a : !sparse
}

// -----

!sparse = tensor<4xf32, #sparse_tensor.encoding<{map = (i) -> (i : loose_compressed)}>>
func.func @assembled_loosely(%i: tensor<2xindex>, %v: tensor<2xf32>) -> !sparse {
  // expected-error @below {{expected dense, compressed and singleton levels, found loose_compressed}}
  %a = sparse_tensor.assemble (%i, %i), %v : (tensor<2xindex>, tensor<2xindex>), tensor<2xf32> to !sparse
  return %a : !sparse
}

// -----

func.func @affine_loop(%y: tensor<f32>) -> tensor<f32> {
  // expected-error @below {{found affine.for; run --lower-affine first}}
  %r = affine.for %i = 0 to 2 iter_args(%old = %y) -> tensor<f32> {
    %new = insum.einsum add outs(%old : tensor<f32>) maps [affine_map<() -> ()>]
    affine.yield %new : tensor<f32>
  }
  return %r : tensor<f32>
}
