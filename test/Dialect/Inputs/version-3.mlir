#e = affine_map<(e)[s] -> (e)>

func.func @term(%S: tensor<?xi32>, %x: tensor<?xf32>, %m: tensor<?xf32>, %d: tensor<?xf32>)
    -> tensor<?xf32> {
  %r = insum.einsum assign indices(%S : tensor<?xi32>) ins(%x, %m : tensor<?xf32>, tensor<?xf32>)
      outs(%d : tensor<?xf32>) maps [#e, affine_map<(e)[s] -> (s)>, #e, #e] term {
  ^bb0(%gathered: f32, %mean: f32):
    %difference = arith.subf %gathered, %mean : f32
    insum.yield %difference : f32
  } {facts = [#insum.facts<padded = true, reads_zero = true>, #insum.facts<>, #insum.facts<>,
              #insum.facts<>]}
  return %r : tensor<?xf32>
}
