//===- InsumTypes.td - Sparse tensors as dense arrays ------*- tablegen -*-===//

#ifndef INSUM_TYPES
#define INSUM_TYPES

include "insum/Dialect/Insum/IR/InsumAttrs.td"

class Insum_SparseType<string name, string typeMnemonic, dag blocks,
                       dag extras>
    : TypeDef<Insum_Dialect, name> {
  let mnemonic = typeMnemonic;
  let parameters = !con(
      (ins "::mlir::RankedTensorType":$tensor), blocks,
      (ins DefaultValuedParameter<"int64_t", "0">:$dense,
           DefaultValuedParameter<"int64_t", "0">:$group,
           DefaultValuedParameter<"int64_t", "-1">:$mode,
           DefaultValuedParameter<"int64_t", "32">:$bits,
           Insum_Flag<"">:$complete,
           DefaultValuedParameter<"int64_t", "0">:$run,
           DefaultValuedParameter<"int64_t", "0">:$split,
           Insum_Flag<"">:$ordered),
      extras, (ins DefaultValuedParameter<"int64_t", "0">:$gang,
                   Insum_Flag<"">:$reordered));
  let genVerifyDecl = 1;
}

def Insum_GroupCOOType : Insum_SparseType<"GroupCOO", "group_coo", (ins),
    (ins Insum_Flag<"">:$uniform, Insum_Flag<"">:$loose)> {
  let summary = "A sparse tensor stored as groups of a fixed number of slots";
  let description = [{
    The last `dense` axes of `tensor` are dense and the others are its modes.
    Entries with the same coordinate in mode `mode` fill adjacent groups of
    `group` slots. COO is `group = 1`. `insum-choose` fills in what is omitted.
    Coordinates have `bits` bits, 32 or 64. With `bits = 16` the slot
    coordinates have 16, and the rest 32. With groups of two:

        a b c .      group coordinates   slot coordinates   values
        . . . .              0                0  1           a b
        . . . d              0                2 -1           c 0
                             2                3 -1           d 0

    The arrays, in order, are the group coordinates, the slot coordinates of
    each other mode, and the values; all are row-major and aligned to 16 bytes.
    Padding has coordinate -1 and value 0. `complete` promises a group, perhaps
    all padding, for every coordinate of the grouped mode.

    `run` appends the two arrays that `insum.indirect_einsum` calls `runs` and
    `shared`. A run takes whole coordinates while it has at most `run` groups.
    With `split`, a coordinate with more groups than that is shared among runs.
    `ordered` gives each such run a slot of its own, and appends `merges`.
    With `gang`, the runs come in sets of that many, a power of two, and the
    pieces of a coordinate are all in one set, as `insum.gang` describes.
    With `uniform`, all entries have one value, and that is the whole array.
    With `reordered`, a plan puts groups that gather the same rows near each other.
    With `loose`, the arrays may be longer than needed, so that a plan can be built
    before anything is counted. Runs may then be empty, and may leave out padding.

    ```mlir
    !insum.group_coo<tensor<?x?xf32>, group = 2, mode = 0>
    ```
  }];
  let assemblyFormat = [{
    `<` $tensor
    (`,` struct($dense, $group, $mode, $bits, $complete, $run, $split,
                $ordered, $uniform, $loose, $gang, $reordered)^)? `>`
  }];
}

def Insum_BlockGroupCOOType : Insum_SparseType<"BlockGroupCOO",
    "block_group_coo", (ins Insum_List<"">:$block),
    (ins DefaultValuedParameter<"int64_t", "1">:$panel,
         Insum_Flag<"">:$two_of_four, Insum_OptionalList<"">:$wave,
         Insum_Flag<"">:$uniform)> {
  let summary = "GroupCOO whose entries are dense blocks";
  let description = [{
    As `!insum.group_coo`, with a block size for each mode. Coordinates count
    blocks, and the values have the block's axes after the group and the slot.
    The part of a block that lies outside the tensor holds zeros. With `uniform`,
    every other cell must be an entry.

    With `panel`, that many neighbouring blocks along the grouped mode share a
    slot, and with it each tile of a gathered operand. The group coordinates
    count panels. After the slot coordinates comes an array that gives, for each
    slot and each block of its panel, a position in the values or -1, and the
    values have one axis in place of the group and the slot.

    With `two_of_four`, a matrix has at most two entries in each aligned four of
    a row, and a block's rows hold half as many values. After the slot
    coordinates comes a `bitmap`, as in `#insum.facts`, with the axes group,
    slot, 32 columns and row. Cells that it lacks give no term.

    `wave = [b, c]` says that `b` thread blocks work at once, and that each run
    takes `c` of them. The coordinates that whole waves leave over may then be
    shared among runs too, however short. It needs `run = 1` and a `split`.

    ```mlir
    !insum.block_group_coo<tensor<?x?xf16>, block = [32, 32], group = 1>
    ```
  }];
  let assemblyFormat = [{
    `<` $tensor `,`
    struct($block, $dense, $group, $mode, $bits, $complete, $run, $split,
           $ordered, $panel, $two_of_four, $wave, $uniform, $gang,
           $reordered) `>`
  }];
}

def Insum_AnySparse
    : AnyTypeOf<[Insum_GroupCOOType, Insum_BlockGroupCOOType]>;

def Insum_PatternType : TypeDef<Insum_Dialect, "Pattern"> {
  let mnemonic = "pattern";
  let summary = "The coordinates of a sparse tensor's entries, in order";
  let description = [{
    A pattern has a length for each of its modes, and a list of entries, which
    may repeat. It is *canonical* if they are sorted by the modes in their order
    and do not repeat. A result that would have no modes has one of length 1.

    ```mlir
    !insum.pattern<2>
    ```
  }];
  let parameters = (ins "int64_t":$modes);
  let assemblyFormat = "`<` $modes `>`";
}

def Insum_PairsType : TypeDef<Insum_Dialect, "Pairs"> {
  let mnemonic = "pairs";
  let summary = "The entries of two patterns that meet in their product";
}

def Insum_TermType : TypeDef<Insum_Dialect, "Term"> {
  let mnemonic = "term";
  let summary = "A part of an einsum's expression: a number, which may be absent";
}

#endif // INSUM_TYPES
