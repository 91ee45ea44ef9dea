// The pipelines change only the functions with einsums, wherever those are.

// RUN: insum-opt %s --insum-to-cpu | FileCheck %s --check-prefixes=CHECK,CPU
// RUN: insum-opt %s --insum-export=arch=x86-64-v3 | FileCheck %s --check-prefixes=CHECK,CPU
// RUN: insum-opt %s --insum-to-upstream | FileCheck %s
// RUN: sed '/^  module @inner/,/^  }/d' %s | insum-opt --insum-to-nvvm=arch=sm_90a -o %t.mlir
// RUN: insum-translate %t.mlir --allow-unregistered-dialect --nvvm-to-ptx | FileCheck %s --check-prefix=PTX
// RUN: not insum-opt %s --insum-to-cpu=arch=x86-64-v9 2>&1 | FileCheck %s --check-prefix=UNKNOWN

// PTX: .entry insum_
// UNKNOWN: unknown processor 'x86-64-v9'

// CHECK: module attributes {gpu.container_module
module attributes {gpu.container_module} {
  // CHECK: gpu.module @kernels {
  // CHECK-NEXT: gpu.func @mine() kernel
  gpu.module @kernels {
    gpu.func @mine() kernel { gpu.return }
  }
  // CHECK: func.func @launch()
  // CHECK: gpu.launch_func @kernels::@mine
  func.func @launch() {
    %one = arith.constant 1 : index
    gpu.launch_func @kernels::@mine blocks in (%one, %one, %one) threads in (%one, %one, %one)
    return
  }
  // CHECK: func.func private @twice(%{{.*}}: tensor<8xf32>) -> tensor<8xf32>
  // CHECK: linalg.add
  func.func private @twice(%x: tensor<8xf32>) -> tensor<8xf32> {
    %e = tensor.empty() : tensor<8xf32>
    %r = linalg.add ins(%x, %x : tensor<8xf32>, tensor<8xf32>) outs(%e : tensor<8xf32>) -> tensor<8xf32>
    return %r : tensor<8xf32>
  }
  // CHECK: func.func @bystander(%{{.*}}: tensor<8xf32>) -> tensor<8xf32>
  // CHECK-NEXT: call @twice
  // CHECK-NEXT: "other.loop"
  func.func @bystander(%x: tensor<8xf32>) -> tensor<8xf32> {
    %r = call @twice(%x) : (tensor<8xf32>) -> tensor<8xf32>
    "other.loop"() ({ "other.end"() : () -> () }) : () -> ()
    return %r : tensor<8xf32>
  }
  // CHECK: module @inner
  // CHECK-NOT: insum.einsum
  // CPU: llvm.func @{{(insum_)?}}total(
  module @inner {
    func.func @total(%x: tensor<8xf32>, %s: tensor<f32>) -> tensor<f32> {
      %r = insum.einsum add ins(%x : tensor<8xf32>) outs(%s : tensor<f32>)
          maps [affine_map<(i) -> (i)>, affine_map<(i) -> ()>]
      return %r : tensor<f32>
    }
  }
  // CHECK-NOT: insum.einsum
  // CPU: llvm.func @{{(insum_)?}}count(
  func.func @count(%I: tensor<8xi32>, %x: tensor<8xf32>) -> tensor<4xf32> {
    %zeros = arith.constant dense<0.0> : tensor<4xf32>
    %v = call @twice(%x) : (tensor<8xf32>) -> tensor<8xf32>
    %r = insum.einsum add indices(%I : tensor<8xi32>) ins(%v : tensor<8xf32>) outs(%zeros : tensor<4xf32>)
        maps [affine_map<(p)[i] -> (p)>, affine_map<(p)[i] -> (p)>, affine_map<(p)[i] -> (i)>]
    return %r : tensor<4xf32>
  }
}
