!sums = !llvm.struct<(f32, f32, f32, f32)>

func.func @no_selector(%a: i64, %b: i64, %e: i32, %sums: !sums) -> !sums {
  %next = insum.sparse_wgmma bf16 %a, %b metadata %e into %sums {overwrite, transposed} : !sums
  return %next : !sums
}
