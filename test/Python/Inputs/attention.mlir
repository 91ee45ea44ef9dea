// A worker with two contractions and three accumulators. With the indices i, j, c, d:
//
//   P[i,j] = max(Q[i,c] * K[j,c], 0) where j <= i, and else 0
//   O[i,d] = P[i,j] * V[j,d] + sum[j](P[i,j])
//   M[i] = max[j](P[i,j])
#ij = affine_map<(i, j, c, d) -> (i, j, 0, 0)>
#ic = affine_map<(i, j, c, d) -> (i, 0, c, 0)>
#jc = affine_map<(i, j, c, d) -> (0, j, c, 0)>
#jd = affine_map<(i, j, c, d) -> (0, j, 0, d)>
#i = affine_map<(i, j, c, d) -> (i, 0, 0, 0)>
#all = affine_map<(i, j, c, d) -> (i, j, c, d)>
!Q = tensor<128x1x32x1xf16>
!K = tensor<1x32x32x1xf16>
!V = tensor<1x32x1x64xf16>
!S = tensor<128x32x1x1xf32>
!P = tensor<128x32x1x1xf16>
!O = tensor<128x1x1x64xf32>
!R = tensor<128x1x1x1xf32>

func.func @main(%Q: memref<?x32xf16>, %K: memref<?x32xf16>, %V: memref<?x64xf16>,
                %O: memref<?x64xf32>, %M: memref<?xf32>, %stream: !llvm.ptr {insum.stream}) {
  %0 = arith.constant 0 : index
  %32 = arith.constant 32 : index
  %128 = arith.constant 128 : index
  %zero = arith.constant 0.0 : f32
  %length = memref.dim %Q, %0 : memref<?x32xf16>
  %workers = arith.ceildivui %length, %128 : index
  scf.forall (%worker) in (%workers) {
    %i = arith.muli %worker, %128 : index
    %end = arith.addi %i, %128 : index
    %q = insum.gather %Q at[%i, %0, %0, %0] limits [%length]
        {map = affine_map<(i, j, c, d) -> (i, c)>, ragged = array<i64: 0>, fill = 0.0 : f16, alignment = 16}
        : memref<?x32xf16> -> !Q
    %no_scores = arith.constant dense<0.0> : !S
    %no_sums = arith.constant dense<0.0> : !O
    %no_rows = arith.constant dense<0.0> : !R
    %last:3 = scf.for %j = %0 to %end step %32
        iter_args(%sums = %no_sums, %totals = %no_rows, %maxima = %no_rows) -> (!O, !R, !R) {
      %k = insum.gather %K at[%i, %j, %0, %0] limits [%length]
          {map = affine_map<(i, j, c, d) -> (j, c)>, ragged = array<i64: 1>, fill = 0.0 : f16, alignment = 16}
          : memref<?x32xf16> -> !K
      %v = insum.gather %V at[%i, %j, %0, %0] limits [%length]
          {map = affine_map<(i, j, c, d) -> (j, d)>, ragged = array<i64: 1>, fill = 0.0 : f16, alignment = 16}
          : memref<?x64xf16> -> !V
      %scores = linalg.generic {indexing_maps = [#ic, #jc, affine_map<(i, j, c, d) -> (i, j, 0, d)>],
                                iterator_types = ["parallel", "parallel", "reduction", "parallel"]}
          ins(%q, %k : !Q, !K) outs(%no_scores : !S) {
      ^bb0(%a: f16, %b: f16, %sum: f32):
        %x = arith.extf %a : f16 to f32
        %y = arith.extf %b : f16 to f32
        %term = arith.mulf %x, %y : f32
        %next = arith.addf %sum, %term : f32
        linalg.yield %next : f32
      } -> !S
      %weights = linalg.generic {indexing_maps = [#all, #all],
                                 iterator_types = ["parallel", "parallel", "parallel", "parallel"]}
          ins(%scores : !S) outs(%no_scores : !S) {
      ^bb0(%score: f32, %unused: f32):
        %down = linalg.index 0 : index
        %across = linalg.index 1 : index
        %row = arith.addi %i, %down : index
        %column = arith.addi %j, %across : index
        %sees = arith.cmpi ule, %column, %row : index
        %positive = arith.maximumf %score, %zero : f32
        %weight = arith.select %sees, %positive, %zero : f32
        linalg.yield %weight : f32
      } -> !S
      %empty = tensor.empty() : !P
      %p = linalg.generic {indexing_maps = [#all, #all],
                           iterator_types = ["parallel", "parallel", "parallel", "parallel"]}
          ins(%weights : !S) outs(%empty : !P) {
      ^bb0(%weight: f32, %unused: f16):
        %narrow = arith.truncf %weight : f32 to f16
        linalg.yield %narrow : f16
      } -> !P
      %new_sums = linalg.generic {indexing_maps = [#ij, #jd, affine_map<(i, j, c, d) -> (i, 0, c, d)>],
                                  iterator_types = ["parallel", "reduction", "parallel", "parallel"]}
          ins(%p, %v : !P, !V) outs(%sums : !O) {
      ^bb0(%a: f16, %b: f16, %sum: f32):
        %x = arith.extf %a : f16 to f32
        %y = arith.extf %b : f16 to f32
        %term = arith.mulf %x, %y : f32
        %next = arith.addf %sum, %term : f32
        linalg.yield %next : f32
      } -> !O
      %new_totals = linalg.generic {indexing_maps = [#all, #i],
                                    iterator_types = ["parallel", "reduction", "parallel", "parallel"]}
          ins(%weights : !S) outs(%totals : !R) {
      ^bb0(%weight: f32, %total: f32):
        %next = arith.addf %total, %weight : f32
        linalg.yield %next : f32
      } -> !R
      %new_maxima = linalg.generic {indexing_maps = [#all, #i],
                                    iterator_types = ["parallel", "reduction", "parallel", "parallel"]}
          ins(%weights : !S) outs(%maxima : !R) {
      ^bb0(%weight: f32, %maximum: f32):
        %next = arith.maximumf %maximum, %weight : f32
        linalg.yield %next : f32
      } -> !R
      scf.yield %new_sums, %new_totals, %new_maxima : !O, !R, !R
    }
    %o = linalg.generic {indexing_maps = [#all, #i, #all],
                         iterator_types = ["parallel", "parallel", "parallel", "parallel"]}
        ins(%last#0, %last#1 : !O, !R) outs(%no_sums : !O) {
    ^bb0(%sum: f32, %total: f32, %unused: f32):
      %both = arith.addf %sum, %total : f32
      linalg.yield %both : f32
    } -> !O
    insum.scatter assign %o into %O at[%i, %0, %0, %0] limits [%length]
        {map = affine_map<(i, j, c, d) -> (i, d)>, ragged = array<i64: 0>, alignment = 16}
        : !O -> memref<?x64xf32>
    insum.scatter assign %last#2 into %M at[%i, %0, %0, %0] limits [%length]
        {map = affine_map<(i, j, c, d) -> (i)>, ragged = array<i64: 0>} : !R -> memref<?xf32>
  } {insum.schedule = #schedule, mapping = [#insum.workers]}
  return
}
