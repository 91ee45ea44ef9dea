//===- InsumGPUOps.td - Ops on tiles with layouts ----------*- tablegen -*-===//

#ifndef INSUM_GPU_OPS
#define INSUM_GPU_OPS

include "insum/Dialect/Insum/IR/InsumAttrs.td"
include "insum/Dialect/InsumGPU/IR/InsumGPUBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class InsumGPU_Op<string mnemonic, list<Trait> traits = []>
    : Op<InsumGPU_Dialect, mnemonic, traits> {
  let hasVerifier = 1;
}

defvar InsumGPU_Tile = AnyStaticShapeTensor;
defvar InsumGPU_Operand = AnyTypeOf<[InsumGPU_Tile, InsumGPU_SharedTileType]>;
defvar InsumGPU_Buffer = MemRefRankOf<[AnyType], [1]>;

//===----------------------------------------------------------------------===//
// Registers
//===----------------------------------------------------------------------===//

def InsumGPU_IotaOp : InsumGPU_Op<"iota", [Pure]> {
  let summary = "Gives each element its coordinate along an axis";
  let description = [{
    ```mlir
    %columns = insum_gpu.iota 1 : tensor<1x64xindex>
    ```
  }];
  let arguments = (ins I64Attr:$axis);
  let results = (outs StaticShapeTensorOf<[Index]>:$result);
  let assemblyFormat = "$axis attr-dict `:` type($result)";
}

def InsumGPU_BroadcastOp : InsumGPU_Op<"broadcast", [
    Pure, SameOperandsAndResultElementType]> {
  let summary = "Repeats a tile along its axes of size 1";
  let description = [{
    Both tiles have one layout, so nothing moves.

    ```mlir
    %all = insum_gpu.broadcast %row : tensor<1x64xf32> -> tensor<8x64xf32>
    ```
  }];
  let arguments = (ins InsumGPU_Tile:$source);
  let results = (outs InsumGPU_Tile:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `->` type($result)";
}

def InsumGPU_ContractOp : InsumGPU_Op<"contract", [
    Pure, AllTypesMatch<["accumulator", "result"]>]> {
  let summary = "Adds up products with fused multiply-adds";
  let description = [{
    The three tiles broadcast to one shape, and have one layout. Products are
    summed along the axes where the accumulator has size 1, which one thread
    must hold whole.

    ```mlir
    %r = insum_gpu.contract %a, %b into %c
        : tensor<8x1xf32>, tensor<8x128xf32> -> tensor<1x128xf32>
    ```
  }];
  let arguments = (ins InsumGPU_Tile:$lhs, InsumGPU_Tile:$rhs,
                       InsumGPU_Tile:$accumulator);
  let results = (outs InsumGPU_Tile:$result);
  let assemblyFormat = [{
    $lhs `,` $rhs `into` $accumulator attr-dict `:` type($lhs) `,` type($rhs)
    `->` type($result)
  }];
}

def InsumGPU_ReduceOp : InsumGPU_Op<"reduce", [
    Pure, AllTypesMatch<["accumulator", "result"]>,
    SameOperandsAndResultElementType]> {
  let summary = "Combines a tile along the axes where the accumulator has size 1";
  let description = [{
    The combiner is `add`, `max` or `min`. The layouts must agree along the other
    axes. With `pairwise`, the elements along an axis meet in a binary tree that
    no layout changes, so equal elements give equal bits in any kernel for one
    target. Without it, one warp must hold those axes whole.

    ```mlir
    %r = insum_gpu.reduce max %x into %m : tensor<8x64xf32> -> tensor<8x1xf32>
    ```
  }];
  let arguments = (ins Insum_Combiner:$combiner, InsumGPU_Tile:$source,
                       InsumGPU_Tile:$accumulator, UnitAttr:$pairwise);
  let results = (outs InsumGPU_Tile:$result);
  let assemblyFormat = [{
    (`pairwise` $pairwise^)? $combiner $source `into` $accumulator attr-dict
    `:` type($source) `->` type($result)
  }];
}

def InsumGPU_AnyOp : InsumGPU_Op<"any", [NoMemoryEffect]> {
  let summary = "Whether any element of a warp's tile is true";
  let description = [{
    ```mlir
    %found = insum_gpu.any %flags : tensor<4x32xi1>
    ```
  }];
  let arguments = (ins StaticShapeTensorOf<[I1]>:$source);
  let results = (outs I1:$result);
  let assemblyFormat = "$source attr-dict `:` type($source)";
}

def InsumGPU_ConvertLayoutOp : InsumGPU_Op<"convert_layout", [
    Pure, SameOperandsAndResultShape, SameOperandsAndResultElementType]> {
  let summary = "Gives the same tile in another layout";
  let description = [{
    `insum-stage-tiles` sends it through shared memory.

    ```mlir
    %y = insum_gpu.convert_layout %x
        : tensor<2x2xf32, #insum_gpu.layout<threads = [d0 * 1]>>
        -> tensor<2x2xf32, #insum_gpu.layout<threads = [d1 * 1]>>
    ```
  }];
  let arguments = (ins InsumGPU_Tile:$source);
  let results = (outs InsumGPU_Tile:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `->` type($result)";
  let hasVerifier = 0;
}

def InsumGPU_WarpPartOp : InsumGPU_Op<"warp_part", [
    Pure, SameOperandsAndResultElementType]> {
  let summary = "Takes some of the registers of a block's tile, as a warp's tile";
  let description = [{
    The part starts `offsets` beyond the warp's first element, and the warp must
    hold all of it. Nothing moves.

    ```mlir
    %part = insum_gpu.warp_part %x [0, 32] : tensor<64x64xf32> -> tensor<16x32xf32>
    ```
  }];
  let arguments = (ins InsumGPU_Tile:$source, DenseI64ArrayAttr:$offsets);
  let results = (outs InsumGPU_Tile:$result);
  let assemblyFormat =
      "$source $offsets attr-dict `:` type($source) `->` type($result)";
}

//===----------------------------------------------------------------------===//
// Shared memory
//===----------------------------------------------------------------------===//

def InsumGPU_SharedViewOp : InsumGPU_Op<"view", [Pure]> {
  let summary = "Sees a tile in a buffer of shared memory";
  let description = [{
    The tile starts at the element `first`. The buffer is a `memref.alloc`, which
    `insum-allocate-shared-memory` gives its place.

    ```mlir
    %stage = insum_gpu.view %ring[%first] : memref<64xf32, #gpu.address_space<workgroup>>
        -> !insum_gpu.shared<tensor<4x4xf32>, [[4, 8], [1, 2]]>
    ```
  }];
  let arguments = (ins InsumGPU_Buffer:$buffer, Index:$first);
  let results = (outs InsumGPU_SharedTileType:$result);
  let assemblyFormat = [{
    $buffer `[` $first `]` attr-dict `:` type($buffer) `->`
    qualified(type($result))
  }];
}

def InsumGPU_SharedLoadOp : InsumGPU_Op<"load", [MemoryEffects<[MemRead]>]> {
  let summary = "Reads part of a tile in shared memory";
  let description = [{
    Each entry of `origin` is a multiple of the part's size along its axis.

    ```mlir
    %x = insum_gpu.load %stage[%i, %j]
        : !insum_gpu.shared<tensor<4x4xf32>, [[4, 8], [1, 2]]> -> tensor<2x4xf32>
    ```
  }];
  let arguments = (ins InsumGPU_SharedTileType:$shared, Variadic<Index>:$origin);
  let results = (outs InsumGPU_Tile:$tile);
  let assemblyFormat = [{
    $shared `[` $origin `]` attr-dict `:` qualified(type($shared)) `->`
    type($tile)
  }];
}

def InsumGPU_SharedStoreOp : InsumGPU_Op<"store", [MemoryEffects<[MemWrite]>]> {
  let summary = "Writes part of a tile in shared memory";
  let description = [{
    The part is placed as for `insum_gpu.load`. With `async`, the tile is an
    `insum.gather` that fills with zeros and checks nothing. It then bypasses the
    registers, and lands as an `nvgpu.device_async_copy` does.

    ```mlir
    insum_gpu.store %x, %stage[%i, %j]
        : tensor<2x4xf32> -> !insum_gpu.shared<tensor<4x4xf32>, [[4, 8], [1, 2]]>
    ```
  }];
  let arguments = (ins InsumGPU_Tile:$tile, InsumGPU_SharedTileType:$shared,
                       Variadic<Index>:$origin, UnitAttr:$async);
  let assemblyFormat = [{
    (`async` $async^)? $tile `,` $shared `[` $origin `]` attr-dict `:`
    type($tile) `->` qualified(type($shared))
  }];
}

//===----------------------------------------------------------------------===//
// Tensor cores
//===----------------------------------------------------------------------===//

def InsumGPU_MatmulOp : InsumGPU_Op<"matmul", [
    AttrSizedOperandSegments, AllTypesMatch<["accumulator", "result"]>,
    MemoryEffects<[MemRead]>]> {
  let summary = "Adds a product of two matrices on tensor cores";
  let description = [{
    `axes` names M, N and K. The accumulator has the layout of the instruction,
    which is `wgmma` with `warpgroups` and else `mma.sync`. The other tiles must
    be in shared memory by the time that the op is lowered, except for an `lhs`
    in 16 bits that has the layout of an accumulator, with K in place of N.

    With a `bitmap`, `lhs` is a 2:4 matrix, as for `insum.expand`. The product is
    multiplied by the `scales`, each of which varies along M or N at most. With
    those or with fp8, the product goes to an accumulator of zeros, which is then
    added to the real one.

    Warpgroups take `width` values of N at a time, if that is set, and skip those
    whose bit in `parts` is clear. With `hold`, they load `lhs` into registers
    once for all of them. The op ends with `wgmma.wait_group pending`, so unless
    that is 0, its instructions may still be running. Its result may then go only
    to another `matmul` or to `insum_gpu.wait`.

    ```mlir
    %r = insum_gpu.matmul %a, %b into %c axes [0, 1, 2]
        : (tensor<64x1x32xf16>, tensor<1x16x32xf16>) -> tensor<64x16x1xf32>
    ```
  }];
  let arguments = (ins InsumGPU_Operand:$lhs, InsumGPU_Operand:$rhs,
                       InsumGPU_Tile:$accumulator,
                       Optional<InsumGPU_Operand>:$bitmap,
                       Variadic<InsumGPU_Operand>:$scales,
                       Optional<Index>:$parts, DenseI64ArrayAttr:$axes,
                       UnitAttr:$warpgroups, OptionalAttr<I64Attr>:$width,
                       UnitAttr:$hold,
                       DefaultValuedOptionalAttr<I64Attr, "0">:$pending);
  let results = (outs InsumGPU_Tile:$result);
  let assemblyFormat = [{
    $lhs `,` $rhs `into` $accumulator `axes` $axes
    (`bitmap` `(` $bitmap^ `:` type($bitmap) `)`)?
    (`scales` `(` $scales^ `:` type($scales) `)`)? (`parts` `(` $parts^ `)`)?
    attr-dict `:` `(` type($lhs) `,` type($rhs) `)` `->` type($result)
  }];
  let extraClassDeclaration = [{
    /// So many groups are never running, so nothing waits.
    static constexpr int64_t kAnyPending = INT32_MAX;

    int64_t getM() { return getAxes()[0]; }
    int64_t getN() { return getAxes()[1]; }
    int64_t getK() { return getAxes()[2]; }
    /// Whether `lhs` is in registers, as the instruction takes it.
    bool takesLhsAsItIs();
    /// The terms of each sum.
    int64_t getDepth();
    Type getElementType();
    bool sumsApart();
    /// The product just before it in a *series*, which add to the same sums.
    MatmulOp getPrevious();
    /// The N of one instruction of a warpgroup.
    int64_t getInstructionWidth();
    /// The registers that its sums, and any `lhs` that it holds, take in a thread.
    int64_t countRegisters();
  }];
}

def InsumGPU_MatmulWaitOp : InsumGPU_Op<"wait", [
    AllTypesMatch<["accumulator", "result"]>]> {
  let summary = "Gives an accumulator once its matmul has ended";
  let description = [{
    Up to `pending` matmuls that started after that one may still be running.

    ```mlir
    %done = insum_gpu.wait %c : tensor<64x16x1xf32>
    ```
  }];
  let arguments = (ins InsumGPU_Tile:$accumulator,
                       DefaultValuedOptionalAttr<I64Attr, "0">:$pending);
  let results = (outs InsumGPU_Tile:$result);
  let assemblyFormat = "$accumulator attr-dict `:` type($result)";
  let hasVerifier = 0;
}

//===----------------------------------------------------------------------===//
// What nvgpu cannot say of warpgroups
//===----------------------------------------------------------------------===//

class InsumGPU_Upstream<string name, string summary>
    : Type<CPred<"::llvm::isa<::mlir::nvgpu::" # name # ">($_self)">, summary,
           "::mlir::nvgpu::" # name>;
def InsumGPU_Descriptor
    : InsumGPU_Upstream<"WarpgroupMatrixDescriptorType", "a matrix descriptor">;
def InsumGPU_Accumulator
    : InsumGPU_Upstream<"WarpgroupAccumulatorType", "a warpgroup accumulator">;

def InsumGPU_DescriptorOp : InsumGPU_Op<"warpgroup.descriptor", [Pure]> {
  let summary = "Describes a matrix in shared memory to a warpgroup";
  let description = [{
    `nvgpu.warpgroup.generate.descriptor` needs a tensor map, which a gathered
    tile lacks, and rows of 128 bytes. Here the layout of the result's memref
    gives each element's offset from `first`, before the swizzle. It has slabs
    whose rows have 32, 64 or 128 bytes, and are swizzled over that width. So the
    type also says whether the matrix is transposed, and a product needs no flag.

    ```mlir
    %a = insum_gpu.warpgroup.descriptor %ring[%first] : memref<4096xf16, 3>
        -> !nvgpu.warpgroup.descriptor<tensor = memref<64x64xf16,
             affine_map<(m, k) -> (k floordiv 32 * 2048 + m * 32 + k mod 32)>, 3>>
    ```
  }];
  let arguments = (ins InsumGPU_Buffer:$buffer, Index:$first);
  let results = (outs InsumGPU_Descriptor:$result);
  let assemblyFormat = [{
    $buffer `[` $first `]` attr-dict `:` type($buffer) `->`
    qualified(type($result))
  }];
  let extraClassDeclaration = [{
    /// The offset of an element of a matrix that such an op describes.
    static int64_t locate(MemRefType matrix, int64_t row, int64_t column);
    /// The elements in a row of a slab.
    int64_t getSlabWidth();
  }];
}

def InsumGPU_WarpgroupMmaOp : InsumGPU_Op<"warpgroup.mma", [
    AttrSizedOperandSegments, AllTypesMatch<["matrixC", "matrixD"]>]> {
  let summary = "The forms of nvgpu.warpgroup.mma that it lacks";
  let description = [{
    Those are i8, an A in registers and a 2:4 A. Registers come for each 16 terms,
    and within that for each 64 rows, as `nvgpu.ldmatrix` gives them. So does
    `metadata`, for each 64 terms.

    ```mlir
    %d = insum_gpu.warpgroup.mma (%a : vector<4x2xf16>), %b into %c {waitGroup = 0}
        : !nvgpu.warpgroup.descriptor<tensor = memref<16x8xf16, 3>>,
          !nvgpu.warpgroup.accumulator<fragmented = vector<64x8xf32>>
    ```
  }];
  let arguments = (ins
      Variadic<AnyTypeOf<[InsumGPU_Descriptor,
                          FixedVectorOfRankAndType<[2], [F16, BF16]>]>>:$matrixA,
      InsumGPU_Descriptor:$descriptorB, InsumGPU_Accumulator:$matrixC,
      Variadic<I32>:$metadata, I64Attr:$waitGroup);
  let results = (outs InsumGPU_Accumulator:$matrixD);
  let assemblyFormat = [{
    ` ` `(` $matrixA `:` type($matrixA) `)` `,` $descriptorB `into` $matrixC
    (`metadata` `(` $metadata^ `)`)? attr-dict `:`
    qualified(type($descriptorB)) `,` qualified(type($matrixD))
  }];
}

defvar InsumGPU_FragmentTypes = [{
  ::llvm::SmallVector<::mlir::Type>(
      ::llvm::cast<::mlir::nvgpu::WarpgroupAccumulatorType>($_self)
          .getFragmented().getNumElements() / 128,
      ::llvm::cast<::mlir::nvgpu::WarpgroupAccumulatorType>($_self)
          .getFragmented().getElementType())
}];

def InsumGPU_AccumulatorPackOp : InsumGPU_Op<"warpgroup.pack", [
    Pure, RangedTypesMatchWith<"a thread has 1/128 of the elements",
                               "accumulator", "elements", InsumGPU_FragmentTypes>]> {
  let summary = "Makes an accumulator of each thread's elements";
  let description = [{
    They come for each 64 rows, in the order of `wgmma`'s registers.

    ```mlir
    %c = insum_gpu.warpgroup.pack %x, %y, %z, %w
        : !nvgpu.warpgroup.accumulator<fragmented = vector<64x8xf32>>
    ```
  }];
  let arguments = (ins Variadic<AnyTypeOf<[F32, I32]>>:$elements);
  let results = (outs InsumGPU_Accumulator:$accumulator);
  let assemblyFormat = "$elements attr-dict `:` qualified(type($accumulator))";
}

def InsumGPU_AccumulatorUnpackOp : InsumGPU_Op<"warpgroup.unpack", [
    Pure, RangedTypesMatchWith<"a thread has 1/128 of the elements",
                               "accumulator", "elements", InsumGPU_FragmentTypes>]> {
  let summary = "Gives each thread its elements of an accumulator";
  let description = [{
    `nvgpu` can only store an accumulator whole.

    ```mlir
    %x, %y, %z, %w = insum_gpu.warpgroup.unpack %c
        : !nvgpu.warpgroup.accumulator<fragmented = vector<64x8xf32>>
    ```
  }];
  let arguments = (ins InsumGPU_Accumulator:$accumulator);
  let results = (outs Variadic<AnyTypeOf<[F32, I32]>>:$elements);
  let assemblyFormat = "$accumulator attr-dict `:` qualified(type($accumulator))";
}

#endif // INSUM_GPU_OPS
