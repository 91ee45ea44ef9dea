//===- LaneOps.td - What one lane does ---------------------*- tablegen -*-===//
//
// A part of InsumOps.td.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_LANE_OPS
#define INSUM_LANE_OPS

def Insum_AtomicAddOp : Insum_Op<"atomic_add"> {
  let summary = "Adds a short vector to global memory, each element atomically";
  let description = [{
    PTX's `red`, which NVVM lacks. The vector has 1, 2 or 4 elements, lies along
    the last axis, and is aligned to its size. Subnormal f32 values count as 0.

    ```mlir
    insum.atomic_add %v, %C[%i, %n] : vector<4xf32>, memref<?x128xf32>
    ```
  }];
  let arguments = (ins
      VectorOfLengthAndType<[1, 2, 4], [F32, F64]>:$value,
      Arg<StridedMemRefOf<[F32, F64]>, "", [MemRead, MemWrite]>:$buffer,
      Variadic<Index>:$indices);
  let assemblyFormat = [{
    $value `,` $buffer `[` $indices `]` attr-dict `:` type($value) `,`
    type($buffer)
  }];
}

def Insum_SparseWgmmaOp : Insum_Op<"sparse_wgmma", [
    AllTypesMatch<["sums", "result"]>]> {
  let summary = "Starts a warpgroup's product with a 2:4 matrix";
  let description = [{
    PTX's `wgmma.mma_async.sp` of shape m64nNk32, which NVVM lacks. `sums` is a
    struct of N/2 f32, which `overwrite` ignores. `a` and `b` are descriptors of
    matrices of `element`, f16 or bf16. `a` is contiguous along K, and so is `b`
    unless `transposed`. The first two lanes of each four give the `metadata`,
    or the last two if the `selector` is 1. It must be a constant 0 or 1 by the
    time that the op is lowered.

    ```mlir
    %d = insum.sparse_wgmma f16 %a, %b metadata %e into %c
        : !llvm.struct<(f32, f32, f32, f32)>
    ```
  }];
  let arguments = (ins TypeAttr:$element, I64:$a, I64:$b, I32:$metadata,
                       AnyType:$sums, Optional<I32>:$selector,
                       UnitAttr:$transposed, UnitAttr:$overwrite);
  let results = (outs AnyType:$result);
  let assemblyFormat = [{
    $element $a `,` $b `metadata` $metadata (`from` $selector^)? `into` $sums
    attr-dict `:` type($sums)
  }];
}

def Insum_HeldWgmmaOp : Insum_Op<"held_wgmma", [
    AllTypesMatch<["sums", "result"]>]> {
  let summary = "Starts a warpgroup's product with a matrix in registers";
  let description = [{
    PTX's `wgmma.mma_async` of shape m64nNk16 with A in registers, which NVVM
    lacks. `a` is this lane's part of its warp's 16 rows, as for `mma.sync`, and
    its registers must not change until the product has been waited for. `b` is
    the descriptor of a matrix of the same type, which is contiguous along K
    unless `transposed`. The product is added to `sums`, a struct of N/2 f32.

    ```mlir
    %d = insum.held_wgmma %a, %b into %c
        : vector<4x2xf16>, !llvm.struct<(f32, f32, f32, f32)>
    ```
  }];
  let arguments = (ins FixedVectorOfRankAndType<[2], [F16, BF16]>:$a, I64:$b,
                       AnyType:$sums, UnitAttr:$transposed);
  let results = (outs AnyType:$result);
  let assemblyFormat = [{
    $a `,` $b `into` $sums attr-dict `:` type($a) `,` type($sums)
  }];
}

def Insum_SettleOp : Insum_Op<"settle"> {
  let summary = "Gives a register back, no sooner than at this point";
  let description = [{
    To LLVM, the sums of a `wgmma` are ready at once. Placed after the wait for
    them, this keeps their uses after it too. Placed after a guarded load, it
    keeps them out of the branch.

    ```mlir
    %ready = insum.settle %sum
    ```
  }];
  let arguments = (ins F32:$value);
  let results = (outs F32:$result);
  let assemblyFormat = "$value attr-dict";
  let hasVerifier = 0;
}

def Insum_TensorMapOp : Insum_Op<"tensor_map"> {
  let summary = "Describes a buffer to the tensor memory accelerator";
  let description = [{
    What `nvgpu.tma.create.descriptor` lowers to, as upstream would allocate
    one on the device in each call. It runs on the host, and gives a pointer to a
    descriptor that lasts until the function returns. A launch that takes the
    pointer passes the descriptor by value.

    A copy takes a box of the size `box` and fills what lies outside the buffer
    with zeros. The box's rows have 32, 64 or 128 bytes, and are swizzled over
    that width. The buffer is row-major with at most five axes, and it and its
    rows are aligned to 16 bytes.

    ```mlir
    %map = insum.tensor_map %B box [32, 64] : memref<?x?xf16> -> !llvm.ptr
    ```
  }];
  let arguments = (ins MemRefOf<Insum_Elements>:$buffer,
                       DenseI64ArrayAttr:$box);
  let results = (outs AnyType:$map);
  let assemblyFormat = [{
    $buffer `box` $box attr-dict `:` type($buffer) `->` type($map)
  }];
}

#endif // INSUM_LANE_OPS
