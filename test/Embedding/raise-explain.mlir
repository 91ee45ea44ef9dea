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

func.func @operands(%A: !csr, %D: !matrix, %x: !vector, %n: tensor<?xi16>, %M: memref<?x?xf32>)
    -> (!vector, tensor<?xi16>) {
  // expected-remark @below {{not raised: it is dense, and not beside an op that is sparse or gathers}}
  %dense = linalg.matvec ins(%D, %x : !matrix, !vector) outs(%x : !vector) -> !vector
  // expected-remark @below {{not raised: its result holds i16}}
  %short = linalg.matvec ins(%A, %n : !csr, tensor<?xi16>) outs(%n : tensor<?xi16>) -> tensor<?xi16>
  // expected-remark @below {{not raised: it works on buffers}}
  linalg.matmul ins(%M, %M : memref<?x?xf32>, memref<?x?xf32>) outs(%M : memref<?x?xf32>)
  return %dense, %short : !vector, tensor<?xi16>
}

func.func @absent_entries(%A: !csr, %B: !csr, %C: !csr, %x: !vector) -> !vector {
  // expected-remark @below {{absent entries of its sparse operand would count as zeros}}
  %a = linalg.generic #sum ins(%A : !csr) outs(%x : !vector) {
  ^bb0(%e: f32, %old: f32):
    %new = arith.maximumf %old, %e : f32
    linalg.yield %new : f32
  } -> !vector
  // expected-remark @below {{an absent entry of its sparse operand need not give 0 under math.exp}}
  %b = linalg.generic #sum ins(%B : !csr) outs(%a : !vector) {
  ^bb0(%e: f32, %old: f32):
    %term = math.exp %e : f32
    %new = arith.addf %old, %term : f32
    linalg.yield %new : f32
  } -> !vector
  // expected-remark @below {{not raised: it does not write each cell once, and its body ends in no add}}
  %c = linalg.generic #sum ins(%C : !csr) outs(%b : !vector) {
  ^bb0(%e: f32, %old: f32):
    %new = arith.subf %e, %old : f32
    linalg.yield %new : f32
  } -> !vector
  // expected-remark @below {{also made or used by linalg.generic, which cannot be raised, as it does not write}}
  %d = linalg.matvec ins(%C, %x : !csr, !vector) outs(%c : !vector) -> !vector
  return %d : !vector
}

func.func @bodies(%I: tensor<?x?xindex>, %J: tensor<?xindex>, %x: !vector) -> !vector {
  // expected-remark @below {{not raised: no function of the language is math.atan}}
  %a = linalg.generic #sum ins(%I : tensor<?x?xindex>) outs(%x : !vector) {
  ^bb0(%at: index, %old: f32):
    %e = tensor.extract %x[%at] : !vector
    %term = math.atan %e : f32
    %new = arith.addf %old, %term : f32
    linalg.yield %new : f32
  } -> !vector
  // expected-remark @below {{not raised: it asserts more than that a subscript is in bounds}}
  %b = linalg.generic #sum ins(%I : tensor<?x?xindex>) outs(%a : !vector) {
  ^bb0(%at: index, %old: f32):
    %c7 = arith.constant 7 : index
    %small = arith.cmpi slt, %at, %c7 : index
    cf.assert %small, "too large"
    %term = tensor.extract %x[%at] : !vector
    %new = arith.addf %old, %term : f32
    linalg.yield %new : f32
  } -> !vector
  // expected-remark @below {{several elements, of which one may be out of bounds}}
  %c = linalg.generic #sum ins(%I : tensor<?x?xindex>) outs(%b : !vector) {
  ^bb0(%at: index, %old: f32):
    %offset = tensor.extract %J[%at] : tensor<?xindex>
    %both = arith.addi %at, %offset : index
    %term = tensor.extract %x[%both] : !vector
    %new = arith.addf %old, %term : f32
    linalg.yield %new : f32
  } -> !vector
  return %c : !vector
}

func.func @other_user(%A: !csr, %x: !vector) -> (!vector, !csr) {
  // expected-remark @below {{not raised: a sparse tensor of it is also made or used by func.return}}
  %r = linalg.matvec ins(%A, %x : !csr, !vector) outs(%x : !vector) -> !vector
  return %r, %A : !vector, !csr
}

func.func @called(%A: !csr, %x: !vector) -> !vector {
  // expected-remark @below {{not raised: its function has callers; make it private}}
  %r = linalg.matvec ins(%A, %x : !csr, !vector) outs(%x : !vector) -> !vector
  return %r : !vector
}
func.func @caller(%A: !csr, %x: !vector) -> !vector {
  %r = func.call @called(%A, %x) : (!csr, !vector) -> !vector
  return %r : !vector
}
