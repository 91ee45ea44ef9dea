// RUN: insum-opt %s --insum-export=arch=cpu --split-input-file | FileCheck %s

#i = affine_map<(i) -> (i)>

// The canonicalizer casts %b to four elements, which a call must then have.
// CHECK: "axis 0 of 'arg2'
func.func @cast(%x: tensor<4xf32>, %y: tensor<4xf32>, %b: tensor<?xf32>) -> tensor<4xf32> {
  %r = insum.einsum add ins(%x : tensor<4xf32>) outs(%y : tensor<4xf32>) maps [#i, #i]
  %s = linalg.add ins(%r, %b : tensor<4xf32>, tensor<?xf32>) outs(%r : tensor<4xf32>) -> tensor<4xf32>
  return %s : tensor<4xf32>
}

// -----

#i = affine_map<(i) -> (i)>

// The input is subscripted by a sum, and by no loop of its own.
// CHECK: "axis 0 of 'arg2'
func.func @convolution(%x: tensor<4xf32>, %y: tensor<4xf32>, %in: tensor<?xf32>,
                       %w: tensor<?xf32>) -> tensor<4xf32> {
  %r = insum.einsum add ins(%x : tensor<4xf32>) outs(%y : tensor<4xf32>) maps [#i, #i]
  %s = linalg.conv_1d ins(%in, %w : tensor<?xf32>, tensor<?xf32>) outs(%r : tensor<4xf32>) -> tensor<4xf32>
  return %s : tensor<4xf32>
}

// -----

!rows = tensor<?x64xf32>
#aligned = #insum.facts<alignment = 16>

// A factor that is read through a view keeps its name and its alignment.
// CHECK: \22X\22: tensor<?x64xf32>, aligned to 16 bytes
func.func @windows(%Y: !rows, %X: !rows, %W: tensor<3x64xf32>) -> !rows {
  %r = insum.einsum add ins(%X, %W : !rows, tensor<3x64xf32>) outs(%Y : !rows)
      maps [affine_map<(i, c, r) -> (i + r, c)>, affine_map<(i, c, r) -> (r, c)>,
            affine_map<(i, c, r) -> (i, c)>]
      {facts = [#aligned, #aligned, #aligned], names = ["X", "W", "Y"]}
  return %r : !rows
}
