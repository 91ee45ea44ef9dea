// RUN: insum-opt %s --insum-raise-linalg=explain --verify-diagnostics -o /dev/null
// RUN: grep -v // %s | insum-opt --insum-raise-linalg -o /dev/null 2>&1 | count 0

#csr = #sparse_tensor.encoding<{map = (i, k) -> (i : dense, k : compressed)}>
!csr = tensor<?x?xf32, #csr>
!matrix = tensor<?x?xf32>
!vector = tensor<?xf32>
#ik = affine_map<(i, k) -> (i, k)>
#i = affine_map<(i, k) -> (i)>
#k = affine_map<(i, k) -> (k)>
#sum = {indexing_maps = [#ik, #i], iterator_types = ["parallel", "reduction"]}

// Neither a raised op, nor one that it absorbs, nor an elementwise one gets a remark.
func.func @silent(%I: tensor<?xi32>, %x: !vector, %g: !vector, %y: tensor<f32>) -> tensor<f32> {
  %a = linalg.abs ins(%x : !vector) outs(%x : !vector) -> !vector
  %b = linalg.generic {indexing_maps = [affine_map<(p) -> (p)>, affine_map<(p) -> (p)>],
                       iterator_types = ["parallel"]} ins(%I : tensor<?xi32>) outs(%g : !vector) {
  ^bb0(%i: i32, %old: f32):
    %at = arith.index_cast %i : i32 to index
    %e = tensor.extract %a[%at] : !vector
    linalg.yield %e : f32
  } -> !vector
  %r = linalg.dot ins(%b, %g : !vector, !vector) outs(%y : tensor<f32>) -> tensor<f32>
  return %r : tensor<f32>
}

func.func @operands(%A: !csr, %D: !matrix, %x: !vector, %n: tensor<?xi32>, %M: memref<?x?xf32>)
    -> (!vector, !matrix, !csr, tensor<?xi32>, !vector) {
  // expected-remark @below {{not raised: no factor is sparse or gathered}}
  %dense = linalg.matvec ins(%D, %x : !matrix, !vector) outs(%x : !vector) -> !vector
  // expected-remark @below {{not raised: it has more than one sparse factor}}
  %square = linalg.matmul ins(%A, %A : !csr, !csr) outs(%D : !matrix) -> !matrix
  // expected-remark @below {{not raised: its result is sparse}}
  %sparse = linalg.matmul ins(%D, %D : !matrix, !matrix) outs(%A : !csr) -> !csr
  // expected-remark @below {{not raised: its result holds i32, not f16, bf16, f32 or f64}}
  %whole = linalg.matvec ins(%A, %n : !csr, tensor<?xi32>) outs(%n : tensor<?xi32>) -> tensor<?xi32>
  // expected-remark @below {{not raised: it works on buffers}}
  linalg.matmul ins(%M, %M : memref<?x?xf32>, memref<?x?xf32>) outs(%M : memref<?x?xf32>)
  %B = sparse_tensor.convert %D : !matrix to !csr
  // expected-remark @below {{not raised: its sparse factor is no argument of the function}}
  %computed = linalg.matvec ins(%B, %x : !csr, !vector) outs(%x : !vector) -> !vector
  return %dense, %square, %sparse, %whole, %computed : !vector, !matrix, !csr, tensor<?xi32>, !vector
}

func.func @bodies(%A: !csr, %I: tensor<?xindex>, %x: !vector, %s: f32) -> !vector {
  // expected-remark @below {{not raised: it does not yield its output plus or minus a term}}
  %a = linalg.generic #sum ins(%A : !csr) outs(%x : !vector) {
  ^bb0(%e: f32, %old: f32):
    %new = arith.maximumf %old, %e : f32
    linalg.yield %new : f32
  } -> !vector
  // expected-remark @below {{not raised: a factor or an index is the result of math.exp}}
  %b = linalg.generic #sum ins(%A : !csr) outs(%a : !vector) {
  ^bb0(%e: f32, %old: f32):
    %term = math.exp %e : f32
    %new = arith.addf %old, %term : f32
    linalg.yield %new : f32
  } -> !vector
  // expected-remark @below {{not raised: a factor or an index is an argument of the function}}
  %c = linalg.generic #sum ins(%A : !csr) outs(%b : !vector) {
  ^bb0(%e: f32, %old: f32):
    %term = arith.mulf %e, %s : f32
    %new = arith.addf %old, %term : f32
    linalg.yield %new : f32
  } -> !vector
  // expected-remark @below {{arith.muli, not a loop, a constant or an element of an index tensor}}
  %d = linalg.generic {indexing_maps = [#k, #i], iterator_types = ["parallel", "reduction"]}
      ins(%I : tensor<?xindex>) outs(%c : !vector) {
  ^bb0(%at: index, %old: f32):
    %square = arith.muli %at, %at : index
    %term = tensor.extract %x[%square] : !vector
    %new = arith.addf %old, %term : f32
    linalg.yield %new : f32
  } -> !vector
  return %d : !vector
}

func.func @products(%A: !csr, %D: !matrix, %x: !vector) -> (!matrix, !vector) {
  // expected-remark @below {{not raised: it overwrites its output, and only sums are raised}}
  %a = linalg.mul ins(%A, %D : !csr, !matrix) outs(%D : !matrix) -> !matrix
  // expected-remark @below {{not raised: it multiplies an element of its sparse operand by itself}}
  %b = linalg.generic #sum ins(%A : !csr) outs(%x : !vector) {
  ^bb0(%e: f32, %old: f32):
    %term = arith.mulf %e, %e : f32
    %new = arith.addf %old, %term : f32
    linalg.yield %new : f32
  } -> !vector
  // expected-remark @below {{not raised: it does not yield its output plus or minus a term}}
  %c = linalg.generic #sum ins(%A : !csr) outs(%b : !vector) {
  ^bb0(%e: f32, %old: f32):
    %new = arith.subf %e, %old : f32
    linalg.yield %new : f32
  } -> !vector
  return %a, %c : !matrix, !vector
}

func.func @other_user(%A: !csr, %x: !vector) -> (!vector, !csr) {
  // expected-remark @below {{not raised: its sparse factor is also used by func.return}}
  %r = linalg.matvec ins(%A, %x : !csr, !vector) outs(%x : !vector) -> !vector
  return %r, %A : !vector, !csr
}

func.func @called(%A: !csr, %x: !vector) -> !vector {
  // expected-remark @below {{not raised: its function has callers; run --inline first}}
  %r = linalg.matvec ins(%A, %x : !csr, !vector) outs(%x : !vector) -> !vector
  return %r : !vector
}
func.func @caller(%A: !csr, %x: !vector) -> !vector {
  %r = func.call @called(%A, %x) : (!csr, !vector) -> !vector
  return %r : !vector
}
