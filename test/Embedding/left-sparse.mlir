// RUN: insum-opt %s --insum-to-cpu --split-input-file --verify-diagnostics
// RUN: insum-opt %s --insum-to-nvvm --split-input-file --verify-diagnostics
// RUN: grep -v // %s | head -8 | insum-opt --insum-to-upstream | FileCheck %s

// Upstream's sparsifier can still take it.
// CHECK: sparse_tensor.assemble
!sparse = tensor<4xf32, #sparse_tensor.encoding<{map = (i) -> (i : compressed)}>>
func.func @assembled(%i: tensor<2xindex>, %v: tensor<2xf32>, %x: tensor<4xf32>, %y: tensor<f32>) -> tensor<f32> {
  // expected-error @below {{expected no sparse_tensor.assemble, which only --insum-export compiles}}
  %a = sparse_tensor.assemble (%i, %i), %v : (tensor<2xindex>, tensor<2xindex>), tensor<2xf32> to !sparse
  %r = linalg.dot ins(%a, %x : !sparse, tensor<4xf32>) outs(%y : tensor<f32>) -> tensor<f32>
  return %r : tensor<f32>
}

// -----

!sparse = tensor<4xf32, #sparse_tensor.encoding<{map = (i) -> (i : compressed)}>>
func.func @not_raised(%a: !sparse, %x: tensor<4xf32>, %y: tensor<f32>) -> tensor<f32> {
  // expected-error @below {{found one in linalg.dot; --insum-raise-linalg makes einsums}}
  %r = linalg.dot ins(%a, %x : !sparse, tensor<4xf32>) outs(%y : tensor<f32>) -> tensor<f32>
  return %r : tensor<f32>
}
