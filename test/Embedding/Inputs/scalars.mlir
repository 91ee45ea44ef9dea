// Functions whose host code touches buffers, which only the CPU allows.

#p = affine_map<(p)[i] -> (p)>
#i = affine_map<(p)[i] -> (i)>
!list = tensor<?xi32>
!floats = tensor<?xf32>

// y[I[p]] += v[p], and then log[at] = y[0].
func.func @logged(%I: !list, %v: !floats, %y: !floats, %log: !floats, %at: index) -> (!floats, !floats) {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %r = insum.einsum add indices(%I : !list) ins(%v : !floats) outs(%y : !floats) maps [#p, #p, #i]
  %first = tensor.extract %r[%c0] : !floats
  %fine = arith.cmpf oge, %first, %zero : f32
  cf.assert %fine, "the sum is negative"
  %logged = tensor.insert %first into %log[%at] : !floats
  return %r, %logged : !floats, !floats
}

// In each step, one of two branches makes a tensor of `length` elements.
func.func @churn(%I: !list, %v: !floats, %y: !floats, %length: index, %steps: index) -> !floats {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %one = arith.constant 1.0 : f32
  %last = scf.for %step = %c0 to %steps step %c1 iter_args(%now = %v) -> !floats {
    %odd = arith.index_cast %step : index to i1
    %next = scf.if %odd -> !floats {
      scf.yield %now : !floats
    } else {
      %old = tensor.extract %now[%c0] : !floats
      %new = arith.addf %old, %one : f32
      %empty = tensor.empty(%length) : !floats
      %filled = linalg.fill ins(%new : f32) outs(%empty : !floats) -> !floats
      scf.yield %filled : !floats
    }
    scf.yield %next : !floats
  }
  %two = tensor.extract_slice %last[0] [2] [1] : !floats to tensor<2xf32>
  %r = insum.einsum add indices(%I : !list) ins(%two : tensor<2xf32>) outs(%y : !floats) maps [#p, #p, #i]
  return %r : !floats
}

func.func @reshaped(%v: !floats, %y: !floats, %rows: index) -> !floats {
  %pairs = tensor.expand_shape %v [[0, 1]] output_shape [%rows, 2] : !floats into tensor<?x2xf32>
  %r = insum.einsum add ins(%pairs : tensor<?x2xf32>) outs(%y : !floats)
      maps [affine_map<(i, k) -> (i, k)>, affine_map<(i, k) -> (i)>]
  return %r : !floats
}
