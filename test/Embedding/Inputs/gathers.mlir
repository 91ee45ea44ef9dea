#p = affine_map<(p, n) -> (p)>
#n = affine_map<(p, n) -> (n)>
!indices = tensor<?xindex>
!matrix = tensor<?x?xf32>
!vector = tensor<?xf32>

// y[n] -= v[p] * B[J[I[p]],n]
func.func @subtract(%v: !vector, %I: !indices, %J: !indices, %B: !matrix, %y: !vector) -> !vector {
  %r = linalg.generic {indexing_maps = [#p, #p, #n], iterator_types = ["reduction", "parallel"]}
      ins(%v, %I : !vector, !indices) outs(%y : !vector) {
  ^bb0(%weight: f32, %i: index, %old: f32):
    %j = tensor.extract %J[%i] : !indices
    %n = linalg.index 1 : index
    %b = tensor.extract %B[%j, %n] : !matrix
    %term = arith.mulf %weight, %b : f32
    %new = arith.subf %old, %term : f32
    linalg.yield %new : f32
  } -> !vector
  return %r : !vector
}

// y += -x[I[p]] * v[p] with the gather as an op of its own, and then z[i] = y for each i.
func.func @spread(%v: !vector, %I: !indices, %x: !vector, %y: tensor<f32>, %z: !vector) -> (tensor<f32>, !vector) {
  %c0 = arith.constant 0 : index
  %count = tensor.dim %I, %c0 : !indices
  %empty = tensor.empty(%count) : !vector
  %each = linalg.generic {indexing_maps = [affine_map<(p) -> (p)>, affine_map<(p) -> (p)>],
                          iterator_types = ["parallel"]} ins(%I : !indices) outs(%empty : !vector) {
  ^bb0(%i: index, %old: f32):
    %e = tensor.extract %x[%i] : !vector
    linalg.yield %e : f32
  } -> !vector
  %sum = linalg.generic {indexing_maps = [affine_map<(p) -> (p)>, affine_map<(p) -> (p)>, affine_map<(p) -> ()>],
                         iterator_types = ["reduction"]} ins(%each, %v : !vector, !vector) outs(%y : tensor<f32>) {
  ^bb0(%e: f32, %weight: f32, %old: f32):
    %negated = arith.negf %e : f32
    %term = arith.mulf %negated, %weight : f32
    %new = arith.addf %term, %old : f32
    linalg.yield %new : f32
  } -> tensor<f32>
  %length = tensor.dim %z, %c0 : !vector
  %r = scf.forall (%i) in (%length) shared_outs(%all = %z) -> !vector {
    %cell = tensor.extract_slice %all[%i] [1] [1] : !vector to tensor<1xf32>
    %copy = linalg.broadcast ins(%sum : tensor<f32>) outs(%cell : tensor<1xf32>) dimensions = [0]
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %copy into %all[%i] [1] [1] : tensor<1xf32> into !vector
    }
  }
  return %sum, %r : tensor<f32>, !vector
}
