// Stock tools, which do not know the dialect, finish and run the program.
// RUN: insum-opt %s --insum-to-upstream \
// RUN:   | mlir-opt --one-shot-bufferize=bufferize-function-boundaries --convert-linalg-to-loops \
// RUN:     --convert-scf-to-cf --expand-strided-metadata --arith-expand --convert-to-llvm \
// RUN:     --reconcile-unrealized-casts \
// RUN:   | mlir-runner --entry-point-result=void --shared-libs=%llvm_libraries/libmlir_runner_utils.so \
// RUN:     --shared-libs=%llvm_libraries/libmlir_c_runner_utils.so \
// RUN:   | FileCheck %s

#p = affine_map<(p)[i] -> (p)>
#i = affine_map<(p)[i] -> (i)>
#padded = [#insum.facts<padded = true>, #insum.facts<>, #insum.facts<>]
!blocks = !insum.block_group_coo<tensor<3x3xf32>, block = [2, 2], group = 2, mode = 0>

func.func private @printMemrefF32(tensor<*xf32> {bufferization.access = "read"})
func.func private @print(%y: tensor<3xf32>) {
  %any = tensor.cast %y : tensor<3xf32> to tensor<*xf32>
  call @printMemrefF32(%any) : (tensor<*xf32>) -> ()
  return
}

func.func @main() {
  // Collisions add, padding is no term, and a cell that is not addressed stays.
  // CHECK: [3, 9, 8]
  %I = arith.constant dense<[0, 0, -1, 2]> : tensor<4xi32>
  %v = arith.constant dense<[1.0, 2.0, 4.0, 8.0]> : tensor<4xf32>
  %nines = arith.constant dense<9.0> : tensor<3xf32>
  %scattered = insum.einsum assign indices(%I : tensor<4xi32>) ins(%v : tensor<4xf32>)
      outs(%nines : tensor<3xf32>) maps [#p, #p, #i] {facts = #padded}
  call @print(%scattered) : (tensor<3xf32>) -> ()

  // CHECK: [1.5, 9, 8]
  %means = insum.einsum mean indices(%I : tensor<4xi32>) ins(%v : tensor<4xf32>)
      outs(%nines : tensor<3xf32>) maps [#p, #p, #i] {facts = #padded}
  call @print(%means) : (tensor<3xf32>) -> ()
  // CHECK: [1, 9, 8]
  %least = insum.einsum min indices(%I : tensor<4xi32>) ins(%v : tensor<4xf32>)
      outs(%nines : tensor<3xf32>) maps [#p, #p, #i] {facts = #padded}
  call @print(%least) : (tensor<3xf32>) -> ()
  // CHECK: [-1, 0, -8]
  %greatest = insum.einsum max indices(%I : tensor<4xi32>) ins(%v : tensor<4xf32>)
      outs(%nines : tensor<3xf32>) maps [#p, #p, #i] {facts = #padded, overwrite, scale = -1.0}
  call @print(%greatest) : (tensor<3xf32>) -> ()

  // A region is the term, and padding that reads zero keeps it.
  // CHECK: [11, 9, 17]
  %K = arith.constant dense<[1, -1, 3]> : tensor<3xi32>
  %terms = insum.einsum assign indices(%K : tensor<3xi32>) ins(%v, %nines : tensor<4xf32>, tensor<3xf32>)
      outs(%nines : tensor<3xf32>) maps [#p, #i, #p, #p] term {
  ^bb0(%gathered: f32, %nine: f32):
    %sum = arith.addf %gathered, %nine : f32
    insum.yield %sum : f32
  } {facts = [#insum.facts<padded = true, reads_zero = true>, #insum.facts<>, #insum.facts<>,
              #insum.facts<>]}
  call @print(%terms) : (tensor<3xf32>) -> ()

  // Sums of halves round once: 2048 + 1 would stay 2048.
  // CHECK: [2050, 2048, 2056]
  %halves = arith.constant dense<2048.0> : tensor<3xf16>
  %J = arith.constant dense<[0, 0, 2]> : tensor<3xi64>
  %w = arith.constant dense<[1.0, 1.0, 8.0]> : tensor<3xf16>
  %rounded = insum.einsum add indices(%J : tensor<3xi64>) ins(%w : tensor<3xf16>)
      outs(%halves : tensor<3xf16>) maps [#p, #p, #i]
  %wide = linalg.copy ins(%rounded : tensor<3xf16>) outs(%nines : tensor<3xf32>) -> tensor<3xf32>
  call @print(%wide) : (tensor<3xf32>) -> ()

  // One block that is cut by both edges and one of padding. Inf meets no entry.
  // CHECK: [0, 0, 30]
  %three = arith.constant 3 : index
  %AM = arith.constant dense<1> : tensor<1xi32>
  %AK = arith.constant dense<[[1, -1]]> : tensor<1x2xi32>
  %AV = arith.constant dense<[[[[5.0, 0.0], [0.0, 0.0]], [[0.0, 0.0], [0.0, 0.0]]]]> : tensor<1x2x2x2xf32>
  %m = tensor.cast %AM : tensor<1xi32> to tensor<?xi32>
  %k = tensor.cast %AK : tensor<1x2xi32> to tensor<?x2xi32>
  %values = tensor.cast %AV : tensor<1x2x2x2xf32> to tensor<?x2x2x2xf32>
  %A = insum.pack [%three, %three] (%m, %k, %values : tensor<?xi32>, tensor<?x2xi32>, tensor<?x2x2x2xf32>)
      -> !blocks
  %x = arith.constant dense<[0x7F800000, 1.0, 3.0]> : tensor<3xf32>
  %product = insum.einsum assign ins(%A, %x : !blocks, tensor<3xf32>) outs(%nines : tensor<3xf32>)
      maps [affine_map<(i, k) -> (i, k)>, affine_map<(i, k) -> (k)>, affine_map<(i, k) -> (i)>]
      {scale = 2.0}
  call @print(%product) : (tensor<3xf32>) -> ()
  return
}
