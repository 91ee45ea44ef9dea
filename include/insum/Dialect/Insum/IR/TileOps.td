//===- TileOps.td - What a worker does with tiles ----------*- tablegen -*-===//
//
// A part of InsumOps.td.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_TILE_OPS
#define INSUM_TILE_OPS

defvar Insum_TileAccess = (ins
    Variadic<Index>:$origin, Variadic<Insum_TileOf<Insum_Indices>>:$indices,
    Variadic<Index>:$limits, AffineMapAttr:$map,
    DefaultValuedOptionalAttr<DenseI64ArrayAttr, "{}">:$ragged,
    DefaultValuedOptionalAttr<I64Attr, "1">:$alignment);

defvar Insum_TileAccessFormat = [{
  `at` `[` $origin `]` (`by` `(` $indices^ `:` type($indices) `)`)?
  (`limits` `[` $limits^ `]`)?
}];

def Insum_GatherOp : Insum_Op<"gather", [
    AttrSizedOperandSegments,
    DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "Reads a tile through direct and indirect subscripts";
  let description = [{
    Element `c` of the result is `buffer[map(origin + c)[indices[c]...]]`, where
    an axis of size 1 in an index tile is broadcast. It is `fill` instead, and
    nothing is read, where

    - an index tile is negative, whether or not the map uses it,
    - an index listed in `ragged` has reached its entry of `limits`, or
    - a subscript `s * c + d` has reached the end of its axis.

    With `check`, a value outside `[0, bound)` becomes `fill` and is reported,
    unless it is -1 and the op has `padded`. If the status word is 0, it becomes
    `(tag + 1) << 56` plus the value's row-major position in the buffer, were
    each of its lengths rounded up to a power of two. A status word in a thread's
    private memory only becomes 1, which takes no branch.

    `alignment` is as in `#insum.facts`. `layout` overrides the schedule's.

    Constraints:

    1. The map has one dimension for each axis of the tile and entry of
       `origin`, one symbol for each index tile and one result for each axis of
       the buffer, in the forms that `insum.indirect_einsum` allows.
    2. Index tiles broadcast to the tile.
    3. There is one limit for each ragged index.
    4. The tile has the buffer's element type, and so has `fill`.

    ```mlir
    %rows = insum.gather %B at[%p, %n] by(%k : tensor<8x1xi32>)
        {map = affine_map<(p, n)[k] -> (k, n)>, fill = 0.0 : f32}
        : memref<?x128xf32> -> tensor<8x128xf32>
    ```
  }];
  let arguments = !con((ins StridedMemRefOf<Insum_Loaded>:$buffer),
      Insum_TileAccess,
      (ins Optional<Index>:$bound, Optional<Insum_Status>:$status,
           TypedAttrInterface:$fill, UnitAttr:$padded,
           DefaultValuedOptionalAttr<I64Attr, "0">:$tag,
           OptionalAttr<Insum_LayoutAttr>:$layout));
  let results = (outs Insum_TileOf<Insum_Loaded>:$tile);
  let assemblyFormat = !strconcat("$buffer", Insum_TileAccessFormat, [{
    (`check` `(` $bound^ `,` $status `:` type($status) `)`)?
    attr-dict `:` type($buffer) `->` type($tile)
  }]);
}

def Insum_ScatterOp : Insum_Op<"scatter", [AttrSizedOperandSegments]> {
  let summary = "Writes a tile through direct and indirect subscripts";
  let description = [{
    Addresses cells as `insum.gather` does, and skips those that it would fill.
    `assign` rounds each element to the buffer's type and stores it. `add`,
    `max` and `min` combine in the tile's type and then round; elements of one
    tile may collide. With `atomic`, so may those of different workers.
    `sparing` skips the elements that are the combiner's identity.

    Constraints 1 to 3 of `insum.gather` hold, and an atomic scatter combines
    its tile with a buffer of the same type.

    ```mlir
    insum.scatter add %sums into %C at[%p, %n] by(%m : tensor<1x1xi32>)
        {map = affine_map<(p, n)[m] -> (m, n)>, atomic}
        : tensor<1x128xf32> -> memref<?x128xf32>
    ```
  }];
  let arguments = !con(
      (ins Insum_TileOf<Insum_Sums>:$tile,
           Arg<StridedMemRefOf<Insum_Cells>, "", [MemRead, MemWrite]>:$buffer),
      Insum_TileAccess,
      (ins Insum_Combiner:$combiner, UnitAttr:$atomic, UnitAttr:$sparing));
  let assemblyFormat = !strconcat(
      "$combiner $tile `into` $buffer", Insum_TileAccessFormat,
      "attr-dict `:` type($tile) `->` type($buffer)");
}

def Insum_SliceOp : Insum_Op<"slice", [
    Pure, AllElementTypesMatch<["source", "result"]>]> {
  let summary = "Takes part of a tile, in the schedule's layout";
  let description = [{
    The result starts at `offset` along `axis` and must lie inside the source.
    Unlike `vector.extract_strided_slice`, the offset may be a run-time value
    and the source may have another layout; on the GPU that is a shuffle.

    ```mlir
    %step = insum.slice %fetched[%offset] axis 0
        : tensor<32x1xi32> -> tensor<8x1xi32>
    ```
  }];
  let arguments = (ins Insum_TileOf<Insum_Loaded>:$source, Index:$offset,
                       I64Attr:$axis);
  let results = (outs Insum_TileOf<Insum_Loaded>:$result);
  let assemblyFormat = [{
    $source `[` $offset `]` `axis` $axis attr-dict `:` type($source) `->`
    type($result)
  }];
}

def Insum_MergeOp : Insum_Op<"merge", [AllTypesMatch<["sums", "result"]>]> {
  let summary = "Combines the sums of neighbouring workers in a thread block";
  let description = [{
    Every worker of the block must reach this op. `count` is a power of two, on
    which the `count` workers from a multiple of it agree. The first of them gets
    their sums, combined in order by `add`, `max` or `min`. The others get their
    own.

    ```mlir
    %total = insum.merge add %sums of %count : tensor<1x128xf32>
    ```
  }];
  let arguments = (ins Insum_Combiner:$combiner, Insum_TileOf<Insum_Sums>:$sums,
                       Index:$count);
  let results = (outs Insum_TileOf<Insum_Sums>:$result);
  let assemblyFormat = "$combiner $sums `of` $count attr-dict `:` type($sums)";
}

def Insum_ExpandOp : Insum_Op<"expand", [
    Pure, AllElementTypesMatch<["values", "result"]>]> {
  let summary = "Spreads a 2:4 tile out to its full width";
  let description = [{
    Along `axis`, the result is twice as long as `values` and 32 times as long
    as `bitmap`. Each element is the one of `values` that the bitmap gives it,
    as `#insum.facts` says, or else zero. It serves only as a matrix on tensor
    cores, which take the two operands as they are.

    ```mlir
    %a = insum.expand %values by %bits axis 1
        : tensor<64x32xf16>, tensor<64x2xi32> -> tensor<64x64xf16>
    ```
  }];
  let arguments = (ins Insum_TileOf<[F16, BF16]>:$values,
                       Insum_TileOf<[I32]>:$bitmap, I64Attr:$axis);
  let results = (outs Insum_TileOf<[F16, BF16]>:$result);
  let assemblyFormat = [{
    $values `by` $bitmap `axis` $axis attr-dict `:` type($values) `,`
    type($bitmap) `->` type($result)
  }];
}

#endif // INSUM_TILE_OPS
