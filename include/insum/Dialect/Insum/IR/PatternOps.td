//===- PatternOps.td - Patterns, plans and views ------------*- tablegen -*-===//
//
// A part of InsumOps.td.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_PATTERN_OPS
#define INSUM_PATTERN_OPS

/// The runtime computes these. It keeps what follows from patterns alone, so only
/// the first call with a pattern pays for it.
class Insum_RuntimeOp<string mnemonic, list<Trait> traits = [Pure]>
    : Insum_Op<mnemonic, traits> {
  let assemblyFormat =
      "`(` operands `)` attr-dict `:` functional-type(operands, results)";
}

def Insum_Positions : TensorRankOf<Insum_Integers, [1]>;
def Insum_Rows : RankedTensorOf<Insum_Elements>;
def Insum_Stored : AnyTypeOf<[Insum_Rows, Insum_AnySparse]>;

//===----------------------------------------------------------------------===//
// Sparse tensors as a pattern and values
//===----------------------------------------------------------------------===//

def Insum_EmptyOp : Op<Insum_Dialect, "empty", [Pure]> {
  let summary = "The output of an einsum whose result is sparse";
  let description = [{
    It has no entries, and its axes have the extents of their indices.

    ```mlir
    %C = insum.empty : !insum.group_coo<tensor<?x?xf32>>
    ```
  }];
  let results = (outs Insum_AnySparse:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

def Insum_PatternOp : Insum_RuntimeOp<"pattern"> {
  let summary = "The pattern of a sparse argument";
  let description = [{
    An argument whose pattern or values are taken is passed whole, in no format.

    ```mlir
    %p = insum.pattern(%A) : (!insum.group_coo<tensor<?x?xf32>>) -> !insum.pattern<2>
    ```
  }];
  let arguments = (ins Insum_AnySparse:$source);
  let results = (outs Insum_PatternType:$result);
}

def Insum_ValuesOp : Insum_RuntimeOp<"values"> {
  let summary = "The values of a sparse argument, with a row for each entry";
  let description = [{
    Its dense axes follow. Complex values have a last axis of their two parts.
  }];
  let arguments = (ins Insum_AnySparse:$source);
  let results = (outs Insum_Rows:$result);
}

def Insum_DimOp : Insum_RuntimeOp<"dim"> {
  let summary = "The length of an axis of a sparse argument or a pattern";
  let arguments = (ins AnyTypeOf<[Insum_AnySparse, Insum_PatternType]>:$source,
                       I64Attr:$axis);
  let results = (outs Index:$result);
}

def Insum_AssembleOp : Insum_RuntimeOp<"assemble"> {
  let summary = "A sparse tensor with a pattern and values";
  let description = [{
    `values` are laid out as `insum.values` gives them, or are a sparse argument,
    which keeps each layout of its values between calls. With a chosen format,
    this is a *plan*, so one pattern may have several. A pattern in place of the
    values leaves them undefined, for an einsum that only needs the entries.

    ```mlir
    %T = insum.assemble(%p, %v) : (!insum.pattern<2>, tensor<?xf32>)
        -> !insum.group_coo<tensor<?x?xf32>, group = 1, mode = 1>
    ```
  }];
  let arguments = (ins Insum_PatternType:$pattern,
                       AnyTypeOf<[Insum_Stored, Insum_PatternType]>:$values);
  let results = (outs Insum_AnySparse:$result);
}

def Insum_IncidenceOp : Insum_RuntimeOp<"incidence"> {
  let summary = "The matrix that has an entry at (list[e], e) for each e";
  let description = [{
    It gives the rows of a scatter to workers. Every call sorts the list again, on
    its own stream and with no wait. Every value is 1, and the format is
    `loose`, with groups of one in mode 0, and runs. A list of two axes gives an
    entry at each (list[b,s], b, s).

    A value outside the `rows` has no entry, and is reported as an einsum would
    report it, unless it is -1 and the list is `padded`. The entries of a row are in
    any order, or if the op is `stable`, in that of the list.

    ```mlir
    %I = insum.incidence(%T, %n) : (tensor<?xi64>, index)
        -> !insum.group_coo<tensor<?x?xi8>, uniform = true, loose = true>
    ```
  }];
  let arguments = (ins TensorRankOf<Insum_Integers, [1, 2]>:$list, Index:$rows,
                       UnitAttr:$padded, UnitAttr:$stable);
  let results = (outs Insum_GroupCOOType:$result);
}

def Insum_DensifyOp : Insum_RuntimeOp<"densify"> {
  let summary = "As insum.assemble, but gives a dense tensor with zeros";
  let description = [{
    The call fails unless its rows are a multiple of `alignment` bytes long.
    With `holes`, an entry whose value is +0 becomes -0, as that fact needs.
  }];
  let arguments = (ins Insum_PatternType:$pattern, Insum_Stored:$values,
                       ConfinedAttr<I64Attr, [IntPositive]>:$alignment,
                       UnitAttr:$holes);
  let results = (outs Insum_Rows:$result);
}

//===----------------------------------------------------------------------===//
// Patterns
//===----------------------------------------------------------------------===//

def Insum_NonzerosOp : Insum_RuntimeOp<"pattern.nonzeros"> {
  let summary = "The elements of a dense tensor that are not 0, in order";
  let description = [{
    The host finds them in every call, so on a GPU the call waits. Complex
    values have a last axis of their two parts, as the source may.

    ```mlir
    %p, %v = insum.pattern.nonzeros(%D)
        : (tensor<4x4xf32>) -> (!insum.pattern<2>, tensor<?xf32>)
    ```
  }];
  let arguments = (ins RankedTensorOf<!listconcat(Insum_Elements, Insum_Complex)>:$source);
  let results = (outs Insum_PatternType:$pattern, Insum_Rows:$values);
}

def Insum_CountOp : Insum_RuntimeOp<"pattern.count"> {
  let summary = "The number of entries";
  let arguments = (ins Insum_PatternType:$pattern);
  let results = (outs Index:$result);
  let hasVerifier = 0;
}

def Insum_CoordinatesOp : Insum_RuntimeOp<"pattern.coordinates"> {
  let summary = "The coordinate of each entry in one mode";
  let description = [{
    Here and below, a list is of i32 unless the pattern is too large for that, and
    the call fails if the op has the other type.
  }];
  let arguments = (ins Insum_PatternType:$pattern, I64Attr:$mode);
  let results = (outs Insum_Positions:$result);
}

def Insum_SelectOp : Insum_RuntimeOp<"pattern.select"> {
  let summary = "The entries that some subscripts reach";
  let description = [{
    The result has each point inside `lengths` that `map` takes to an entry, and
    `sources` says which. A diagonal is

    ```mlir
    %d, %sources = insum.pattern.select(%p, %n) {map = affine_map<(i) -> (i, i)>}
        : (!insum.pattern<2>, index) -> (!insum.pattern<1>, tensor<?xi32>)
    ```
  }];
  let arguments = (ins Insum_PatternType:$pattern, Variadic<Index>:$lengths,
                       AffineMapAttr:$map);
  let results = (outs Insum_PatternType:$result, Insum_Positions:$sources);
}

def Insum_MatchOp : Insum_RuntimeOp<"pattern.match"> {
  let summary = "The entries whose keys are an entry of a table";
  let description = [{
    `keys` are modes, and `table` is canonical. Each entry of the result has one
    more mode, its position in the table.
  }];
  let arguments = (ins Insum_PatternType:$pattern, Insum_PatternType:$table,
                       DenseI64ArrayAttr:$keys);
  let results = (outs Insum_PatternType:$result, Insum_Positions:$sources);
}

def Insum_RepeatOp : Insum_RuntimeOp<"pattern.repeat"> {
  let summary = "Each entry once for each position along further modes";
  let arguments = (ins Insum_PatternType:$pattern, Variadic<Index>:$lengths);
  let results = (outs Insum_PatternType:$result);
}

defvar Insum_UnionArguments = (ins Variadic<Insum_PatternType>:$patterns,
                                   DenseI64ArrayAttr:$modes);

def Insum_UnionOp : Insum_RuntimeOp<"pattern.union"> {
  let summary = "The canonical pattern of the entries of several";
  let description = [{
    `modes` lists, for one pattern after another, the modes that are kept, in
    their new order. The pattern of `A[i,j] + B[j,i]` is

    ```mlir
    %c = insum.pattern.union(%a, %b) {modes = array<i64: 0, 1, 1, 0>}
        : (!insum.pattern<2>, !insum.pattern<2>) -> !insum.pattern<2>
    ```
  }];
  let arguments = Insum_UnionArguments;
  let results = (outs Insum_PatternType:$result);
}

def Insum_PositionsOp : Insum_RuntimeOp<"pattern.positions"> {
  let summary = "Where the entries of one pattern are in a union";
  let description = [{
    `source` says which of the patterns. The call fails if two of its entries go
    to one position.
  }];
  let arguments = !con(Insum_UnionArguments, (ins I64Attr:$source));
  let results = (outs Insum_Positions:$result);
}

def Insum_SortOp : Insum_RuntimeOp<"pattern.sort"> {
  let summary = "The union of one pattern, and where each entry came from";
  let description = [{ The call fails if two entries coincide in `modes`. }];
  let arguments = (ins Insum_PatternType:$pattern, DenseI64ArrayAttr:$modes);
  let results = (outs Insum_PatternType:$result, Insum_Positions:$sources);
}

def Insum_LabelOp : Insum_RuntimeOp<"pattern.label"> {
  let summary = "One pattern, with its positions in a union as a first mode";
  let description = [{ Its `kept` modes follow. Several entries may share one. }];
  let arguments = !con(Insum_UnionArguments,
                       (ins I64Attr:$source, DenseI64ArrayAttr:$kept));
  let results = (outs Insum_PatternType:$result);
}

def Insum_NumberOp : Insum_RuntimeOp<"pattern.number"> {
  let summary = "A pattern with each entry's own position as a first mode";
  let description = [{ Its `kept` modes follow. }];
  let arguments = (ins Insum_PatternType:$pattern, DenseI64ArrayAttr:$kept);
  let results = (outs Insum_PatternType:$result);
}

def Insum_PatternJoinOp : Insum_RuntimeOp<"pattern.join"> {
  let summary = "The pattern of sparse times sparse, and its pairs of entries";
  let description = [{
    The operands are canonical. The first `rows` modes of `left` give a row. Its
    `keys` meet the leading modes of `right`, whose others give a column. The
    result has the modes of a row and of a column, and no entry outside `mask`.
    One that could not be held at `bytes` for each value is refused.
  }];
  let arguments = (ins Insum_PatternType:$left, Insum_PatternType:$right,
                       Optional<Insum_PatternType>:$mask, I64Attr:$rows,
                       DenseI64ArrayAttr:$keys, I64Attr:$bytes);
  let results = (outs Insum_PatternType:$result, Insum_PairsType:$pairs);
}

def Insum_CoverOp : Insum_RuntimeOp<"pattern.cover"> {
  let summary = "The blocks that hold a pattern's entries";
  let description = [{
    `cells` has the position of each entry among the cells of those blocks.
    Without it, the call fails unless the pattern came as such blocks, whose
    cells are its entries in order.

    ```mlir
    %blocks, %cells = insum.pattern.cover(%p) {block = array<i64: 32, 32>}
        : (!insum.pattern<2>) -> (!insum.pattern<2>, tensor<?xi32>)
    ```
  }];
  let arguments = (ins Insum_PatternType:$pattern, DenseI64ArrayAttr:$block);
  let results = (outs Insum_PatternType:$blocks,
                      Optional<Insum_Positions>:$cells);
}

def Insum_SplitOp : Insum_RuntimeOp<"pattern.split"> {
  let summary = "The entries in blocks that are full enough, and the others";
  let description = [{
    `format` gives the blocks and the percentage, as in `block:32x32,fill:50`.
    Both parts are assembled with the values of the whole.
  }];
  let arguments = (ins Insum_PatternType:$pattern, StrAttr:$format);
  let results = (outs Insum_PatternType:$blocks, Insum_PatternType:$rest);
}

def Insum_MultiplyOp : Insum_Op<"multiply", [
    Pure, AllElementTypesMatch<["left", "right", "output"]>,
    AllTypesMatch<["output", "result"]>]> {
  let summary = "The values of sparse times sparse";
  let description = [{
    Overwrites `output`, which has a value for each entry of the product's
    pattern. `insum-choose` sets `work`, and the op bufferizes to `insum.join`.

    ```mlir
    %c = insum.multiply %pairs, %a, %b into %empty
        : tensor<?xf32>, tensor<?xf32>, tensor<?xf32>
    ```
  }];
  let arguments = (ins Insum_PairsType:$pairs,
                       TensorRankOf<Insum_Sums, [1]>:$left,
                       TensorRankOf<Insum_Sums, [1]>:$right,
                       TensorRankOf<Insum_Sums, [1]>:$output,
                       UnitAttr:$deterministic,
                       OptionalAttr<Insum_JoinWork>:$work);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = [{
    $pairs `,` $left `,` $right `into` $output (`by` $work^)? attr-dict `:`
    type($left) `,` type($right) `,` type($output)
  }];
  let hasVerifier = 0;
}

//===----------------------------------------------------------------------===//
// Checks
//===----------------------------------------------------------------------===//

def Insum_AssumeOp : Insum_RuntimeOp<"assume", []> {
  let summary = "Fails the call unless a pattern has a property";
  let description = [{
    Code that was specialised for some operands says so with this, so that other
    operands get an error and not a wrong result. `distinct` says that no two
    entries coincide in `modes`, and `full` that they leave no cell of those out.
    `same` takes two patterns, and says that they have the same list of entries.
    `short` says that at most 2^20 entries coincide in `modes`, so that their sum
    may be f32. `tensor` is a name for the error.

    ```mlir
    insum.assume canonical(%p) {modes = array<i64>} : !insum.pattern<2>
    ```
  }];
  let arguments = (ins Insum_Property:$property,
                       Variadic<Insum_PatternType>:$patterns,
                       DenseI64ArrayAttr:$modes, OptionalAttr<StrAttr>:$tensor);
  let assemblyFormat =
      "$property `(` $patterns `)` attr-dict `:` qualified(type($patterns))";
}

def Insum_RequireLengthOp : Insum_RuntimeOp<"require_length", []> {
  let summary = "Fails the call unless the axis `what` is as long as expected";
  let arguments = (ins Index:$found, Index:$expected, StrAttr:$what);
  let assemblyFormat = "$what `,` $found `,` $expected attr-dict";
  let hasVerifier = 0;
}

//===----------------------------------------------------------------------===//
// Views
//===----------------------------------------------------------------------===//

def Insum_ViewOp : Insum_RuntimeOp<"view"> {
  let summary = "A tensor whose element at d is that of another at map(d)";
  let description = [{
    Nothing is copied, and unlike a slice, it may reach an element several times.
    The call fails if the map leaves the source, or if the axis `contiguous`,
    unless that is -1, does not have the stride 1.

    ```mlir
    %windows = insum.view(%x, %n, %c3)
        {map = affine_map<(i, r) -> (2 * i + r)>, contiguous = 1}
        : (tensor<?xf32>, index, index) -> tensor<?x3xf32>
    ```
  }];
  let arguments = (ins Insum_Rows:$source, Variadic<Index>:$lengths,
                       AffineMapAttr:$map, I64Attr:$contiguous);
  let results = (outs Insum_Rows:$result);
  let extraClassDeclaration = [{
    StridedLayoutAttr getLayout();
  }];
}

def Insum_FlattenOp : Insum_RuntimeOp<"flatten"> {
  let summary = "A row-major tensor with one axis in place of its first few";
  let arguments = (ins Insum_Rows:$source, I64Attr:$axes);
  let results = (outs Insum_Rows:$result);
}

def Insum_UnflattenOp : Insum_RuntimeOp<"unflatten"> {
  let summary = "A row-major tensor with axes of these lengths for its first";
  let arguments = (ins Insum_Rows:$source, Variadic<Index>:$lengths);
  let results = (outs Insum_Rows:$result);
}

def Insum_BoundOp : Insum_RuntimeOp<"bound"> {
  let summary = "One more than the largest value of some index tensors, or 0";
  let description = [{
    It is the length of a temporary that only they subscript. On a GPU, the call
    waits for them.
  }];
  let arguments = (ins Variadic<RankedTensorOf<Insum_Integers>>:$tensors);
  let results = (outs Index:$result);
}

def Insum_KeepOp : Insum_RuntimeOp<"keep", []> {
  let summary = "Hands a temporary to the caller, for a gradient to read";
  let arguments = (ins Insum_Rows:$source);
  let assemblyFormat = "$source attr-dict `:` type($source)";
  let hasVerifier = 0;
}

def Insum_Strides : Attr<CPred<"::llvm::isa<::mlir::StridedLayoutAttr>($_self)">,
                         "strided layout"> {
  let storageType = "::mlir::StridedLayoutAttr";
  let returnType = storageType;
  let convertFromStorage = "$_self";
}

def Insum_CallOp : Insum_Op<"call"> {
  let summary = "Asks the runtime for one of its routines";
  let description = [{
    What `insum-apply-formats` makes of the ops above, on tensors or buffers.
    insum/Runtime/Request.h numbers the routines. Result `shares` may share the
    memory of an operand, and has `layout`. Any other array is row-major.
  }];
  let arguments = (ins Variadic<AnyType>:$inputs, I64Attr:$routine,
                       DenseI64ArrayAttr:$parameters, OptionalAttr<StrAttr>:$text,
                       OptionalAttr<I64Attr>:$shares,
                       OptionalAttr<Insum_Strides>:$layout);
  let results = (outs Variadic<AnyType>:$outputs);
  let assemblyFormat = [{
    $routine $parameters `(` operands `)` attr-dict `:`
    functional-type(operands, results)
  }];
}

#endif // INSUM_PATTERN_OPS
