//===- InsumOps.td - Einsums, their tiles and sparse arrays *- tablegen -*-===//

#ifndef INSUM_OPS
#define INSUM_OPS

include "insum/Dialect/Insum/IR/InsumTypes.td"
include "mlir/IR/BuiltinAttributeInterfaces.td"
include "mlir/Interfaces/DestinationStyleOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Insum_Op<string mnemonic, list<Trait> traits = []>
    : Op<Insum_Dialect, mnemonic, traits> {
  let hasVerifier = 1;
}

class Insum_ArrayOf<list<Type> types>
    : AnyTypeOf<[RankedTensorOf<types>, StridedMemRefOf<types>]>;
class Insum_TileOf<list<Type> types>
    : AnyTypeOf<[StaticShapeTensorOf<types>, FixedVectorOfAnyRank<types>]>;
defvar Insum_Floats = [F16, BF16, F32, F64];
defvar Insum_Integers = [I32, I64];
defvar Insum_Indices = [I16, I32, I64];
defvar Insum_Cells = !listconcat(Insum_Floats, Insum_Integers, [I8]);
defvar Insum_Elements = !listconcat(Insum_Cells, [F8E4M3FN, F8E5M2]);
defvar Insum_Loaded = !listconcat(Insum_Elements, [I16]);
defvar Insum_Sums = [F32, F64, I32, I64];
defvar Insum_Complex = [Complex<F32>, Complex<F64>];
def Insum_Status : MemRefRankOf<[I64], [0]>;
def Insum_FactsArray : TypedArrayAttrBase<Insum_FactsAttr, "array of facts">;

//===----------------------------------------------------------------------===//
// Statements
//===----------------------------------------------------------------------===//

defvar Insum_StatementAttrs = (ins
    Insum_Combiner:$combiner, AffineMapArrayAttr:$maps,
    OptionalAttr<Insum_FactsArray>:$facts,
    OptionalAttr<StrArrayAttr>:$names, OptionalAttr<StrArrayAttr>:$index_names,
    OptionalAttr<Insum_StatisticsAttr>:$statistics,
    OptionalAttr<Insum_ScheduleAttr>:$schedule, UnitAttr:$deterministic,
    UnitAttr:$overwrite, UnitAttr:$zero_fill);

defvar Insum_StatementOperands = [{
  $combiner (`indices` `(` $indices^ `:` type($indices) `)`)?
  (`ins` `(` $ins^ `:` type($ins) `)`)?
  `outs` `(` $outs `:` type($outs) `)` `maps` $maps
}];

defvar Insum_StatementMethods = [{
  /// The block of each region, or null.
  Block *getTermBlock();
  Block *getFinishBlock();
  /// How many values the term has.
  unsigned getNumSums() {
    Block *term = getTermBlock();
    return term ? term->back().getNumOperands() : 1;
  }
  /// The inputs that only the finish reads, which come after the factors.
  OperandRange getLate() {
    Block *finish = getFinishBlock();
    return getIns().take_back(
        finish ? finish->getNumArguments() - getNumSums() : 0);
  }
  OperandRange getFactors() { return getIns().drop_back(getLate().size()); }
  /// The first output, whose subscripts say which indices are summed.
  Value getOutput() { return getOuts().front(); }
  OpOperand &getOutputMutable() { return getOutsMutable()[0]; }
  /// The result of the first output, or null on buffers.
  Value getResult() {
    return getResults().empty() ? Value() : getResults().front();
  }
  /// Whether a worker must hold several sums, or a sum within each term.
  bool isWide();
}];

class Insum_OperandOf<list<Type> types> : AnyTypeOf<[
    RankedTensorOf<!listconcat(types, Insum_Complex)>, Insum_AnySparse]>;

def Insum_EinsumOp : Insum_Op<"einsum", [
    AttrSizedOperandSegments, Pure, DestinationStyleOpInterface,
    IsolatedFromAbove,
    RangedTypesMatchWith<"the results have the types of the outputs", "outs",
        "results", "::llvm::make_range($_self.begin(), $_self.end())">]> {
  let summary = "A sum of terms over dense and sparse tensors";
  let description = [{
    At every value of the indices, a term contributes to one cell of the output.
    The region computes it from one element of each factor, as it is written.
    Without a region it is `scale * factor * ...`, multiplied in any order.

    The op holds any statement of the language: several sparse factors, complex
    numbers, arithmetic in subscripts, and a sparse output, which starts as
    `insum.empty`. A region may also be an *expression* of `insum.product` and
    its kin, with functions, reductions and absent values inside
    it. `insum-decompose` rewrites all that as einsums that one kernel can
    compute, which the later passes expect.

    `maps` holds the subscripts of the index tensors,
    the inputs and the outputs, in that order, as do `facts` and `names`.
    Dimensions are the indices; symbol `j` is the value of index tensor `j`. An
    absent entry of a sparse factor gives no term.

    `add` adds to the output. `assign` overwrites the cells that the output's
    map addresses, with 0 where there is no term, and leaves the others.
    Contributions that collide add up, in no stated order unless the op is
    `deterministic`. Sums are kept in the type that the region yields, and are
    rounded once. Without one, that is f64 if the output or a factor with an axis
    is f64, else f32. An integer output then takes integer factors and a whole
    scale, and its sums wrap round, in i64 if it is i64, else in i32. A sum that
    is too long for f32 is taken in pieces or in f64.

    `mean` is `assign` with each sum divided by its number of terms. `max` and
    `min` combine the terms and the output, and keep any NaN. With `overwrite`,
    the old output is ignored, and every cell with no term becomes 0.

    The last `conditions` factors are not multiplied in. A term exists only where
    the first of them equals `condition_scale` times the others, rounded to its
    type. That selects the terms that gave a maximum, for its gradient.

    With `zero_fill`, which is `precision="fast"`, tensor cores may multiply in
    TF32, and in fp8 with sums that move to f32 after each step.

    `insum-fuse` makes ops with a second region, the *finish*. The term may then
    yield several values, each of which is summed. For each cell of the first
    output, the finish takes those sums and an element of each input past the
    factors, and yields what is assigned or added to each output. Under
    `softmax`, which assigns, the first value is a score `s`. Its sum `m` is the
    largest score, but at least the lowest finite number, or -Inf if there is no
    term. The second value, usually 1, is a mass. Times `exp(s - m)` it is the
    term's weight, and its sum `z` is that of the weights. Any other value gives
    its weighted sum over `max(z, 1)`, which overflows only if a value does. A
    score of -Inf with a mass of 0 counts as no term. So the sums of a row's
    pieces are in turn the values of a softmax.

    An index value outside its axis gives no term, and is reported through the
    status word of the host function. Axes that one index subscripts must have
    one length.

    Constraints:

    1. There is one map for each operand, with one result for each axis, and all
       maps have the same dimensions and one symbol for each index tensor.
    2. A subscript is `s`, a constant plus multiples of indices, or `s * c + d`
       where `d` has the extent `c`. The last form gives no term past the end of
       its axis.
    3. An index tensor is subscripted by earlier ones only.
    4. Every index has an extent, and static extents agree.
    5. Facts, names, statistics and the schedule have the right lengths, there
       are no more conditions than factors, and a `mean` is of floats.
    6. A region takes one element of each factor, has only elementwise ops, and
       yields f32 or f64, or for an integer output, i32 or i64. Or it is an
       expression. Either leaves no use for `scale` or `conditions`.
    7. Only an op with a finish has several sums or outputs, or the combiner
       `softmax`. The operands of a finish have only subscripts of the first
       output, and no output's value varies along an index that it lacks.

    ```mlir
    %r = insum.einsum assign
        ins(%A, %B : !insum.group_coo<tensor<?x?xf32>>, tensor<?x128xf32>)
        outs(%C : tensor<?x128xf32>)
        maps [affine_map<(i, n, k) -> (i, k)>, affine_map<(i, n, k) -> (k, n)>,
              affine_map<(i, n, k) -> (i, n)>]
    ```

    A squared distance for each row:

    ```mlir
    %r = insum.einsum assign ins(%X, %Y : tensor<?x64xf32>, tensor<?x64xf32>)
        outs(%d : tensor<?xf32>)
        maps [affine_map<(i, c) -> (i, c)>, affine_map<(i, c) -> (i, c)>,
              affine_map<(i, c) -> (i)>] term {
    ^bb0(%x: f32, %y: f32):
      %difference = arith.subf %x, %y : f32
      %square = arith.mulf %difference, %difference : f32
      insum.yield %square : f32
    }
    ```

    A product, a bias and an activation:

    ```mlir
    %r = insum.einsum assign
        ins(%A, %B, %b : tensor<?x64xf32>, tensor<64x32xf32>, tensor<32xf32>)
        outs(%H : tensor<?x32xf32>)
        maps [affine_map<(i, n, k) -> (i, k)>, affine_map<(i, n, k) -> (k, n)>,
              affine_map<(i, n, k) -> (n)>, affine_map<(i, n, k) -> (i, n)>]
        finish {
    ^bb0(%sum: f32, %bias: f32):
      %biased = arith.addf %sum, %bias : f32
      %cell = math.tanh %biased : f32
      insum.yield %cell : f32
    }
    ```
  }];
  let arguments = !con((ins
      Variadic<RankedTensorOf<Insum_Integers>>:$indices,
      Variadic<Insum_OperandOf<Insum_Elements>>:$ins,
      Variadic<Insum_OperandOf<Insum_Cells>>:$outs,
      DefaultValuedOptionalAttr<F64Attr, "1.0">:$scale,
      DefaultValuedOptionalAttr<I64Attr, "0">:$conditions,
      DefaultValuedOptionalAttr<F64Attr, "1.0">:$condition_scale),
      Insum_StatementAttrs);
  let results = (outs Variadic<Insum_OperandOf<Insum_Cells>>:$results);
  let regions = (region VariadicRegion<MaxSizedRegion<1>>:$bodies);
  let assemblyFormat =
      Insum_StatementOperands # " `` custom<Bodies>($bodies) attr-dict";
  let hasRegionVerifier = 1;
  let hasCanonicalizer = 1;
  let builders = [OpBuilder<(ins "TypeRange":$types, "ValueRange":$operands,
      "const Properties &":$properties, CArg<"unsigned", "0">:$regions), [{
    build($_builder, $_state, types, operands, properties, {}, regions);
  }]>];
  let extraClassDeclaration = Insum_StatementMethods # [{
    operator Value() { return getResult(); }
    Type getType() { return getResult().getType(); }
    /// A sparse output is no destination.
    MutableOperandRange getDpsInitsMutable();
    /// Whether the term yields an !insum.term.
    bool hasExpression();
    /// Expects real operands and no expression.
    Type getAccumulatorType();
  }];
}

def Insum_IndirectEinsumOp : Insum_Op<"indirect_einsum", [
    AttrSizedOperandSegments, DestinationStyleOpInterface, IsolatedFromAbove,
    DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "An einsum over dense arrays, some of which are subscripts";
  let description = [{
    As `insum.einsum`, on dense tensors or buffers. The region computes a term
    from one element of each factor, with elementwise ops, and yields it in the
    type in which sums are kept. If that is a product, it may be multiplied in
    any order, unless the op has the attribute `insum.as_written`. The combiner `check` only checks the index
    values and writes nothing.

    `guards` is a map of further subscripts, each into an imagined axis whose
    length is its entry of `limits`. They drop the terms of padding even when no
    operand has that subscript.

    Outside the output, a subscript may also be `d floordiv c` or `d mod c`,
    where `d` lies within a block. They cut that block into parts of `c`.

    `runs` deals the first index to workers. Each row `(begin, end, slot)` is a
    range of it, and together they cover it once. The output must be subscripted
    by one index tensor, which depends on that index alone and is `in_bounds`
    and `sorted`. A run with slot -1 holds every occurrence of its values, so it
    writes without atomics. Any other run holds only the value `shared[slot]`.
    `whole_runs` promises that every slot is -1, and `single_runs` that every
    run holds one value. `insum-build-host` takes over the clearing of shared
    cells and drops `shared`; such runs then add to `partials[slot]` if it is
    given, else to the output. With `merges`, each has a slot of its own, and
    that is a table of runs over `shared`, by which the slots are added in order.
    An op with a finish has partials for each sum, and finishes only whole rows.
    Without runs, the partials are the schedule's `copies`, along a first axis.

    With the attribute `insum.gang`, the number of runs is a multiple of that,
    and nothing is shared. A slot `s` other than -1 is instead a power of two up
    to the gang: the `s` runs from a multiple of `s` are the pieces of one value,
    which a thread block adds up. Any run but the first of those may be empty.

    With `insum.loose`, a run or a merge may be empty, and then writes nothing.

    With `sparing`, a cell is not written if its sum is the combiner's identity:
    -0 for `add`, and an infinity for `max` and `min`.

    Further constraints:

    8. The operands are all tensors, with one result, or all buffers. Subscripts
       have no other arithmetic, and only `max` and `min` overwrite.
    9. There is one limit for each guard.
    10. `runs` has three columns and suits the output as described.
    11. An index tensor of 16 bits, and a `bitmap`, are `in_bounds`.

    ```mlir
    %r = insum.indirect_einsum add indices(%I : tensor<?xi32>)
        ins(%v : tensor<?xf32>) outs(%y : tensor<?xf32>)
        maps [affine_map<(p)[i] -> (p)>, affine_map<(p)[i] -> (p)>,
              affine_map<(p)[i] -> (i)>] {
    ^bb0(%x: f32):
      insum.yield %x : f32
    } -> tensor<?xf32>
    ```
  }];
  let arguments = !con((ins
      Variadic<Insum_ArrayOf<Insum_Indices>>:$indices,
      Variadic<Insum_ArrayOf<Insum_Elements>>:$ins,
      Variadic<Insum_ArrayOf<Insum_Cells>>:$outs,
      Variadic<Index>:$limits,
      Optional<Insum_ArrayOf<Insum_Integers>>:$runs,
      Optional<Insum_ArrayOf<Insum_Integers>>:$shared,
      Optional<Insum_ArrayOf<Insum_Integers>>:$merges,
      Variadic<StridedMemRefOf<Insum_Sums>>:$partials,
      Optional<Insum_Status>:$status,
      OptionalAttr<AffineMapAttr>:$guards,
      UnitAttr:$whole_runs, UnitAttr:$single_runs, UnitAttr:$sparing),
      Insum_StatementAttrs);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let regions = (region SizedRegion<1>:$body,
                        VariadicRegion<SizedRegion<1>>:$finishes);
  let assemblyFormat = Insum_StatementOperands # [{
    (`guards` $guards^ `(` $limits `)`)?
    (`runs` `(` $runs^ `:` type($runs) `)`)?
    (`shared` `(` $shared^ `:` type($shared) `)`)?
    (`merges` `(` $merges^ `:` type($merges) `)`)?
    (`partials` `(` $partials^ `:` type($partials) `)`)?
    (`status` `(` $status^ `:` type($status) `)`)?
    attr-dict-with-keyword $body (`finish` $finishes^)?
    (`->` type($results)^)?
  }];
  let hasRegionVerifier = 1;
  let hasCanonicalizer = 1;
  let builders = [OpBuilder<(ins "TypeRange":$types, "ValueRange":$operands,
      "const Properties &":$properties), [{
    build($_builder, $_state, types, operands, properties, {}, /*numRegions=*/1);
  }]>];
  let extraClassDeclaration = Insum_StatementMethods # [{
    MutableOperandRange getDpsInitsMutable() { return getOutsMutable(); }
    /// The first value that the term yields.
    Value getTerm();
    Type getAccumulatorType() { return getTerm().getType(); }
    /// Whether the op only sets the cells that it addresses to zero.
    bool isClear();
    /// The value of `insum.gang`, or 0.
    int64_t getGang();
    void setGang(int64_t gang);
    /// Whether it has `insum.as_written`.
    bool isAsWritten();
    void setAsWritten();
  }];
}

def Insum_YieldOp
    : Insum_Op<"yield", [Pure, Terminator,
                         ParentOneOf<["EinsumOp", "IndirectEinsumOp"]>]> {
  let summary = "Gives the values of one term, or of one cell";
  let arguments = (ins
      Variadic<AnyTypeOf<!listconcat(Insum_Sums, [Insum_TermType])>>:$values);
  let assemblyFormat = "$values attr-dict `:` type($values)";
  let hasVerifier = 0;
}

def Insum_AcrossOp
    : Insum_Op<"across", [Pure, AllTypesMatch<["source", "result"]>,
                          ParentOneOf<["EinsumOp", "IndirectEinsumOp"]>]> {
  let summary = "Adds up a value of a term over some indices";
  let description = [{
    The indices have static extents, and a worker *holds* all their values in
    one step. The rest of the term may use them too, so a score summed over `d`
    can weigh a row that has `d`. An index on which the term then no longer
    depends is not summed a second time. The order of the additions depends on no
    schedule, so a score that two kernels compute has the same bits in both. With
    `max`, it gives the largest value instead.

    ```mlir
    %r = insum.einsum assign ins(%X : tensor<?x32xf32>) outs(%Y : tensor<?x32xf32>)
        maps [affine_map<(i, d) -> (i, d)>, affine_map<(i, d) -> (i, d)>] term {
    ^bb0(%x: f32):
      %total = insum.across [1] %x : f32
      %share = arith.divf %x, %total : f32
      insum.yield %share : f32
    }
    ```
  }];
  let arguments = (ins DenseI64ArrayAttr:$indices,
                       AnyTypeOf<Insum_Sums>:$source, UnitAttr:$max);
  let results = (outs AnyTypeOf<Insum_Sums>:$result);
  let assemblyFormat =
      "(`max` $max^)? $indices $source attr-dict `:` type($source)";
  let hasVerifier = 0;
}

//===----------------------------------------------------------------------===//
// Sparse tensors and their arrays
//===----------------------------------------------------------------------===//

def Insum_PackOp : Insum_Op<"pack", [Pure, AttrSizedOperandSegments]> {
  let summary = "Views dense arrays as a sparse tensor";
  let description = [{
    `extents` are the lengths of the modes, and `arrays` are as the result type
    describes them. Nothing is copied or checked.

    ```mlir
    %A = insum.pack [%rows, %columns] (%AM, %AK, %AV :
        tensor<?xi32>, tensor<?x2xi32>, tensor<?x2xf32>)
        -> !insum.group_coo<tensor<?x?xf32>, group = 2, mode = 0>
    ```
  }];
  let arguments = (ins Variadic<Index>:$extents,
                       Variadic<AnyRankedTensor>:$arrays);
  let results = (outs Insum_AnySparse:$result);
  let assemblyFormat = [{
    ` ` `[` $extents `]` ` ` `(` $arrays `:` type($arrays) `)` attr-dict
    `->` type($result)
  }];
}

def Insum_UnpackOp : Insum_Op<"unpack", [Pure]> {
  let summary = "Gives the extents and the arrays of a sparse tensor";
  let description = [{
    The inverse of `insum.pack`, with which it folds.

    ```mlir
    %rows, %columns, %AM, %AK, %AV = insum.unpack %A
        : !insum.group_coo<tensor<?x?xf32>, group = 2, mode = 0>
        -> index, index, tensor<?xi32>, tensor<?x2xi32>, tensor<?x2xf32>
    ```
  }];
  let arguments = (ins Insum_AnySparse:$source);
  let results = (outs Variadic<AnyTypeOf<[Index, AnyRankedTensor]>>:$parts);
  let assemblyFormat = "$source attr-dict `:` type($source) `->` type($parts)";
  let hasFolder = 1;
}

include "insum/Dialect/Insum/IR/TileOps.td"
include "insum/Dialect/Insum/IR/LaneOps.td"
include "insum/Dialect/Insum/IR/ExpressionOps.td"
include "insum/Dialect/Insum/IR/PatternOps.td"

#endif // INSUM_OPS
