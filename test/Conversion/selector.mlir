// RUN: not insum-opt %s --convert-insum-to-nvvm=arch=sm_90a 2>&1 | FileCheck %s

!sums = !llvm.struct<(f32, f32, f32, f32)>

gpu.module @kernels {
  // CHECK: expected a selector that is a constant 0 or 1
  func.func @unknown(%a: i64, %e: i32, %sums: !sums) -> !sums {
    %next = insum.sparse_wgmma f16 %a, %a metadata %e from %e into %sums : !sums
    return %next : !sums
  }
}
