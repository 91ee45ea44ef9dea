// Functions that any target runs, once they have been raised.

#csr = #sparse_tensor.encoding<{map = (i, k) -> (i : dense, k : compressed), posWidth = 32, crdWidth = 32}>
#dcsc = #sparse_tensor.encoding<{map = (i, k) -> (k : compressed, i : compressed), posWidth = 32, crdWidth = 32}>
#coo = #sparse_tensor.encoding<{map = (i, k) -> (i : compressed(nonunique, nonordered), k : singleton(nonordered))}>
#bsr = #sparse_tensor.encoding<{map = (i, k) ->
    (i floordiv 2 : dense, k floordiv 2 : compressed, i mod 2 : dense, k mod 2 : dense), posWidth = 32, crdWidth = 32}>
#p = affine_map<(p, n) -> (p)>
#pn = affine_map<(p, n) -> (p, n)>
#list = affine_map<(p, n)[i] -> (p)>
#row = affine_map<(p, n)[i] -> (p, n)>
#gathered = affine_map<(p, n)[i] -> (i, n)>
!sparse = tensor<?x?xf32, #csr>
!list = tensor<?xi32>
!floats = tensor<?xf32>
!four = tensor<4xf32>
!rows = tensor<?x4xf32>

func.func private @times(%A: !sparse, %x: !floats) -> !floats {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %length = tensor.dim %x, %c0 : !floats
  %empty = tensor.empty(%length) : !floats
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : !floats) -> !floats
  %y = linalg.matvec ins(%A, %x : !sparse, !floats) outs(%zeros : !floats) -> !floats
  return %y : !floats
}

// Each iteration yields a new tensor, and passes the one before it on.
func.func @powers(%A: !sparse, %x: !floats, %steps: index) -> !floats {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %step = %c0 to %steps step %c1 iter_args(%now = %x, %before = %x) -> (!floats, !floats) {
    %next = func.call @times(%A, %now) : (!sparse, !floats) -> !floats
    scf.yield %next, %now : !floats, !floats
  }
  %sum = arith.addf %r#0, %r#1 : !floats
  return %sum : !floats
}

// A branch yields a new tensor or an argument, in a loop with a condition.
func.func @alternate(%A: !sparse, %x: !floats, %steps: i32) -> !floats {
  %one = arith.constant 1 : i32
  %zero = arith.constant 0 : i32
  %r:2 = scf.while (%left = %steps, %now = %x) : (i32, !floats) -> (i32, !floats) {
    %more = arith.cmpi sgt, %left, %zero : i32
    scf.condition(%more) %left, %now : i32, !floats
  } do {
  ^bb0(%left: i32, %now: !floats):
    %odd = arith.trunci %left : i32 to i1
    %next = scf.if %odd -> !floats {
      %product = func.call @times(%A, %now) : (!sparse, !floats) -> !floats
      scf.yield %product : !floats
    } else {
      scf.yield %now : !floats
    }
    %fewer = arith.subi %left, %one : i32
    scf.yield %fewer, %next : i32, !floats
  }
  return %r#1 : !floats
}

func.func @slices(%A: !sparse, %x: !floats, %first: index, %count: index) -> (!floats, !floats) {
  %y = func.call @times(%A, %x) : (!sparse, !floats) -> !floats
  %new = tensor.extract_slice %y[%first] [%count] [1] : !floats to !floats
  %old = tensor.extract_slice %x[0] [%count] [2] : !floats to !floats
  return %new, %old : !floats, !floats
}

// y[n] += v[p] * B[J[I[p]],n], with a temporary whose length is a parameter.
func.func @chain(%I: !list, %J: !list, %B: !rows, %v: !floats, %y: !four, %length: index) -> !four {
  %list = tensor.empty(%length) : !list
  %K = linalg.map ins(%I : !list) outs(%list : !list) (%i: i32, %old: i32) {
    %two = arith.constant 2 : i32
    %odd = arith.remui %i, %two : i32
    linalg.yield %odd : i32
  }
  %empty = tensor.empty(%length) : !rows
  %G = linalg.generic {indexing_maps = [#p, #pn], iterator_types = ["parallel", "parallel"]}
      ins(%K : !list) outs(%empty : !rows) {
  ^bb0(%i: i32, %old: f32):
    %at = arith.index_cast %i : i32 to index
    %j = tensor.extract %J[%at] : !list
    %row = arith.index_cast %j : i32 to index
    %n = linalg.index 1 : index
    %b = tensor.extract %B[%row, %n] : !rows
    linalg.yield %b : f32
  } -> !rows
  %r = linalg.vecmat ins(%v, %G : !floats, !rows) outs(%y : !four) -> !four
  return %r : !four
}

// The arguments can be aligned, but a view of one, a temporary of any width, a
// view of a temporary and what a loop makes of that cannot be taken to be.
func.func @views(%I: !list, %X: tensor<2x8xf32>, %width: index, %steps: index) -> !rows {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %wide = tensor.empty() : tensor<2x8xf32>
  %a = insum.einsum assign indices(%I : !list) ins(%X : tensor<2x8xf32>) outs(%wide : tensor<2x8xf32>)
      maps [#list, #gathered, #row]
  %view = tensor.extract_slice %X[0, 1] [2, %width] [1, 1] : tensor<2x8xf32> to tensor<2x?xf32>
  %any = tensor.empty(%width) : tensor<2x?xf32>
  %b = insum.einsum assign indices(%I : !list) ins(%view : tensor<2x?xf32>) outs(%any : tensor<2x?xf32>)
      maps [#list, #gathered, #row]
  %part = tensor.extract_slice %b[0, 0] [2, 4] [1, 1] : tensor<2x?xf32> to tensor<2x4xf32>
  %start = tensor.extract_slice %a[0, 3] [2, 4] [1, 1] : tensor<2x8xf32> to tensor<2x4xf32>
  %c = insum.einsum add indices(%I : !list) ins(%part : tensor<2x4xf32>) outs(%start : tensor<2x4xf32>)
      maps [#list, #gathered, #row]
  %narrow = tensor.empty() : tensor<2x4xf32>
  %copy = linalg.copy ins(%c : tensor<2x4xf32>) outs(%narrow : tensor<2x4xf32>) -> tensor<2x4xf32>
  %d = scf.for %step = %c0 to %steps step %c1 iter_args(%now = %copy) -> tensor<2x4xf32> {
    %padded = tensor.empty() : tensor<2x8xf32>
    %inner = tensor.extract_slice %padded[0, 1] [2, 4] [1, 1] : tensor<2x8xf32> to tensor<2x4xf32>
    %next = insum.einsum assign indices(%I : !list) ins(%now : tensor<2x4xf32>) outs(%inner : tensor<2x4xf32>)
        maps [#list, #gathered, #row]
    scf.yield %next : tensor<2x4xf32>
  }
  %r = tensor.cast %d : tensor<2x4xf32> to !rows
  return %r : !rows
}

// The values are computed in the function.
func.func @csr(%pos: !list, %crd: !list, %v: !floats, %x: !four, %y: !four) -> !four {
  %squares = arith.mulf %v, %v : !floats
  %A = sparse_tensor.assemble (%pos, %crd), %squares : (!list, !list), !floats to tensor<4x4xf32, #csr>
  %r = linalg.matvec ins(%A, %x : tensor<4x4xf32, #csr>, !four) outs(%y : !four) -> !four
  return %r : !four
}

func.func @others(%ends: tensor<2xindex>, %pairs: tensor<?x2xindex>, %pos0: !list, %pos1: !list,
                  %crd: !list, %v: !floats, %x: !four, %y: !four) -> !four {
  %A = sparse_tensor.assemble (%ends, %pairs), %v
      : (tensor<2xindex>, tensor<?x2xindex>), !floats to tensor<4x4xf32, #coo>
  %B = sparse_tensor.assemble (%pos0, %crd, %pos1, %crd), %v
      : (!list, !list, !list, !list), !floats to tensor<4x4xf32, #dcsc>
  %C = sparse_tensor.assemble (%pos1, %crd), %v : (!list, !list), !floats to tensor<4x4xf32, #bsr>
  %a = linalg.matvec ins(%A, %x : tensor<4x4xf32, #coo>, !four) outs(%y : !four) -> !four
  %b = linalg.matvec ins(%B, %x : tensor<4x4xf32, #dcsc>, !four) outs(%a : !four) -> !four
  %c = linalg.matvec ins(%C, %x : tensor<4x4xf32, #bsr>, !four) outs(%b : !four) -> !four
  %ones = arith.constant dense<1.0> : !four
  %d = arith.addf %c, %ones : !four
  return %d : !four
}

// These arrays are in their format already.
func.func @packed(%AM: !list, %AK: tensor<?x2xi32>, %AV: tensor<?x2xf32>, %x: !four, %y: !four) -> !four {
  %c4 = arith.constant 4 : index
  %A = insum.pack [%c4, %c4] (%AM, %AK, %AV : !list, tensor<?x2xi32>, tensor<?x2xf32>)
      -> !insum.group_coo<tensor<4x4xf32>, group = 2, mode = 0>
  %r = insum.einsum add ins(%A, %x : !insum.group_coo<tensor<4x4xf32>, group = 2, mode = 0>, !four)
      outs(%y : !four)
      maps [affine_map<(i, k) -> (i, k)>, affine_map<(i, k) -> (k)>, affine_map<(i, k) -> (i)>]
  return %r : !four
}

func.func @narrow(%A: !insum.group_coo<tensor<4x4xi8>>, %x: tensor<4xf8E4M3FN>, %y: !four) -> !four {
  %r = insum.einsum add ins(%A, %x : !insum.group_coo<tensor<4x4xi8>>, tensor<4xf8E4M3FN>) outs(%y : !four)
      maps [affine_map<(i, k) -> (i, k)>, affine_map<(i, k) -> (k)>, affine_map<(i, k) -> (i)>]
  return %r : !four
}
