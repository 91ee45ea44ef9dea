//===- InsumAttrs.td - Facts, statistics and schedules -----*- tablegen -*-===//

#ifndef INSUM_ATTRS
#define INSUM_ATTRS

include "insum/Dialect/Insum/IR/InsumBase.td"
include "mlir/Dialect/SCF/IR/DeviceMappingInterface.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"

class Insum_Attr<string name, string attrMnemonic>
    : AttrDef<Insum_Dialect, name> {
  let mnemonic = attrMnemonic;
  let assemblyFormat = "`<` struct(params) `>`";
}

class Insum_List<string desc> : ArrayRefParameter<"int64_t", desc> {
  let printer = [{ $_printer << '[' << $_self << ']' }];
  let parser = [{ parseIntegerList($_parser) }];
}

class Insum_OptionalList<string desc> : Insum_List<desc> {
  let defaultValue = "::llvm::SmallVector<int64_t>()";
  let comparator = "::llvm::equal($_lhs, $_rhs)";
}

class Insum_Flag<string desc> : DefaultValuedParameter<"bool", "false", desc> {
  let printer = [{ $_printer << ($_self ? "true" : "false") }];
  let parser = [{ ::mlir::insum::parseBoolean($_parser) }];
}

def Insum_Combiner : I32EnumAttr<"Combiner", "how terms meet the output", [
    I32EnumAttrCase<"Assign", 0, "assign">,
    I32EnumAttrCase<"Add", 1, "add">,
    I32EnumAttrCase<"Check", 2, "check">,
    I32EnumAttrCase<"Max", 3, "max">,
    I32EnumAttrCase<"Min", 4, "min">,
    I32EnumAttrCase<"Mean", 5, "mean">,
    I32EnumAttrCase<"Softmax", 6, "softmax">]> {
  let cppNamespace = "::mlir::insum";
}

def Insum_Family : I32EnumAttr<"Family", "what executes a worker", [
    I32EnumAttrCase<"Cores", 0, "cores">,
    I32EnumAttrCase<"Lanes", 1, "lanes">,
    I32EnumAttrCase<"Tiles", 2, "tiles">]> {
  let cppNamespace = "::mlir::insum";
}

def Insum_Property : I32EnumAttr<"Property", "what a pattern is like", [
    I32EnumAttrCase<"Canonical", 0, "canonical">,
    I32EnumAttrCase<"Distinct", 1, "distinct">,
    I32EnumAttrCase<"Full", 2, "full">,
    I32EnumAttrCase<"Same", 3, "same">,
    I32EnumAttrCase<"Short", 4, "short">]> {
  let cppNamespace = "::mlir::insum";
}

def Insum_JoinWork : I32EnumAttr<"JoinWork", "what a worker of a join takes", [
    I32EnumAttrCase<"Workers", 0, "workers">,
    I32EnumAttrCase<"Chunks", 1, "chunks">,
    I32EnumAttrCase<"Rows", 2, "rows">]> {
  let cppNamespace = "::mlir::insum";
}

def Insum_FactsAttr : Insum_Attr<"Facts", "facts"> {
  let summary = "Promises about the values and the memory of one operand";
  let description = [{
    A broken promise is undefined behaviour. Plans keep theirs by construction.

    - `in_bounds`: every value of this index tensor lies inside each axis that
      it subscripts, or is padding. Without it the kernel checks each value.
    - `padded`: in an index tensor, -1 means "no term". A factor holds zero
      wherever a guard of the op fails.
    - `reads_zero`: padding in this index tensor drops no term. A factor that it
      subscripts is 0 there, and an index tensor is -1.
    - `sorted`: equal values of this index tensor are adjacent.
    - `unique`: no two positions of this index tensor hold the same value.
    - `alignment`: the address, the length of the contiguous axis and every
      other stride are multiples of this many bytes, a power of two.
    - `longer`: these axes, each subscripted by an index alone, may be longer than
      its extent. That is `x[i+0]`, which an affine map cannot tell from `x[i]`.
    - `holes`: where this factor of floats holds +0, there is no term. An entry
      whose value is zero is -0.
    - `values`: the operand holds these elements.
    - `counts`: this factor has one axis, and holds 0, 1, 2 and so on. In an
      index tensor, values rise by 1 along an axis of stride 1.
    - `bitmap`: this index tensor holds words of 32 bits, with at most two bits
      set in each four, and has one subscript `d floordiv 32`. Its value is -1
      where bit `d mod 32` is clear. Otherwise it is `2 * (d floordiv 4)`, plus
      1 if that bit is the last of its four or follows one that is set.

    ```mlir
    #insum.facts<in_bounds = true, padded = true>
    ```
  }];
  let parameters = (ins Insum_Flag<"">:$in_bounds, Insum_Flag<"">:$padded,
                        Insum_Flag<"">:$sorted, Insum_Flag<"">:$unique,
                        DefaultValuedParameter<"int64_t", "1">:$alignment,
                        OptionalParameter<"DenseElementsAttr">:$values,
                        Insum_Flag<"">:$bitmap, Insum_Flag<"">:$reads_zero,
                        Insum_OptionalList<"">:$longer, Insum_Flag<"">:$holes,
                        Insum_Flag<"">:$counts);
  let builders = [AttrBuilder<(ins "bool":$in_bounds, "bool":$padded,
      "bool":$sorted, "bool":$unique, "int64_t":$alignment), [{
    return $_get($_ctxt, in_bounds, padded, sorted, unique, alignment,
                 DenseElementsAttr(), false, false, ArrayRef<int64_t>(), false,
                 false);
  }]>];
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    static FactsAttr getEmpty(MLIRContext *context);
    FactsAttr withAlignment(int64_t alignment) const;
    FactsAttr withInBounds() const;
    FactsAttr withReadsZero() const;
    FactsAttr withHoles() const;
    FactsAttr withCounts() const;
    FactsAttr withLonger(ArrayRef<int64_t> axes) const;
    /// Without `sorted` and `unique`.
    FactsAttr withoutOrder() const;
    FactsAttr withValues(DenseElementsAttr values) const;
  }];
}

def Insum_StatisticsAttr : Insum_Attr<"Statistics", "statistics"> {
  let summary = "Estimates that guide choices";
  let description = [{
    `extents` has an estimate for each index of the op. The next three fields
    describe the sparse factor, counting blocks if it has them. `occupied[m]`
    is the number of coordinates of mode `m` that have an entry, and
    `groups[6 * m + j]` the number of groups of `2^j` slots that the entries
    need when grouped by mode `m`. `longest[m]` is the most entries that share
    a coordinate of mode `m`. `targets` is the number of places in the output
    that its index tensors choose from, or 0 if that is not known.

    They affect a result only in its rounding: a sum that they show to be short
    stays in f32, unless a call's operands are far larger than they say.

    ```mlir
    #insum.statistics<extents = [4, 4, 128], occupied = [3, 4],
                      groups = [6, 4, 3, 3, 3, 3, 6, 4, 4, 4, 4, 4]>
    ```
  }];
  let parameters = (ins Insum_List<"">:$extents,
                        Insum_OptionalList<"">:$occupied,
                        Insum_OptionalList<"">:$groups,
                        Insum_OptionalList<"">:$longest,
                        DefaultValuedParameter<"int64_t", "0">:$targets);
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    static constexpr unsigned kGroupSizes = 6;
  }];
}

def Insum_LayoutAttr : Insum_Attr<"Layout", "layout"> {
  let summary = "How the elements of a tile are dealt to lanes and registers";
  let description = [{
    Along axis `d` a tile is dealt round `lanes[d]` lanes: one element at a
    time, or `width` elements at a time along the axis `vector`. The vector axis
    takes the low bits of the lane number, then the other axes from last to
    first. A tile of size 1 along an axis is replicated in that axis' lanes.
    With `lanes = [2, 2], vector = 1, width = 2`, a 2x8 tile is held by lanes

        0 0 1 1 0 0 1 1
        2 2 3 3 2 2 3 3

    in two registers of two elements each.
  }];
  let parameters = (ins Insum_List<"">:$lanes,
                        DefaultValuedParameter<"int64_t", "-1">:$vector,
                        DefaultValuedParameter<"int64_t", "1">:$width);
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    int64_t getTeamSize() const;
    /// The distance between lanes that are neighbours along `axis`.
    int64_t getLaneStride(unsigned axis) const;
    /// The number of consecutive elements along `axis` in one register.
    int64_t getWidthAlong(unsigned axis) const {
      return axis == getVector() ? getWidth() : 1;
    }
  }];
}

def Insum_ScheduleAttr : Insum_Attr<"Schedule", "schedule"> {
  let summary = "How an indirect einsum is cut into workers, steps and lanes";
  let description = [{
    Each list has one entry for each index of the indirect statement. On an
    `insum.einsum` with a sparse factor, those are the group, the slot, the
    dense indices in their order, and the indices within a block.

    - `family`: `cores` is the CPU. On the GPU, a worker is a team of lanes or a
      thread block under `lanes`, and a thread block on tensor cores under
      `tiles`.
    - `run`: how many values of the index one worker takes; 0 is all of them.
      Splitting an index that the output does not have as a direct subscript
      costs atomics. A table of runs overrides the first entry.
    - `tile`: how many values a worker takes in one step.
    - `layout`: the lanes of a team. Under `tiles` it counts warps instead.
    - `segment`: an index of the output's index tensors. Sums stay in registers
      along it until the output cell changes.
    - `fetch`: a larger tile, one element to a lane, in which narrow operands
      are loaded and from which each step takes its part by shuffles.
    - `threads`: the size of a thread block.
    - `stages`: the depth of the ring in shared memory, from which a thread block
      reads the operands of a contraction. With 1, lanes read global memory.
      Under `cores`, the rows of a product's factor that a worker copies at a
      time. That changes no result, and is left out unless the op is a plain
      product whose copy and sums each fit in 64 KiB.
    - `producers`: under `tiles`, further threads that only fill the ring. The
      others then multiply as warpgroups, which needs `sm_90a`.
    - `unroll`: indices whose every value becomes straight-line code, in which
      the operands that have `values` and depend on them alone are constants.
    - `band`: with a table of runs, how many workers in a row take the same run,
      each with its own part of the other indices.
    - `persistent`: only as many thread blocks start as the GPU has room for.
      Each takes several workers, and its producers run ahead into the next.
    - `copies`: the workers of a scatter add to so many copies of the output in
      turn, so that fewer atomics collide. A second kernel adds those up. On
      the CPU, each call cuts the split index into a piece for each copy, which
      then needs no atomics.
    - `spread`: the workers in a wave. Each call shortens the runs of the first
      split sum, by up to four times, so that its workers fill their last wave.
    - `table`: each thread block adds up its part of a scatter in shared memory,
      and adds that to the output at its end. The output may have at most so many
      cells. Only a few blocks start for each multiprocessor.

    Constraints:

    1. The lists have one length; lanes, fetches, and tiles off the vector axis
       are powers of two.
    2. A tile is a whole number of rounds of the layout; a run, of tiles.
    3. A team fits a warp or is the thread block, and has one lane on the CPU.
    4. The segment is not dealt to lanes or vectors.
    5. A fetch has no more elements than the team or a warp has lanes.
    6. Producers are 1, 2 or 4 warps. An unrolled index has tile 1 and run 0.
    7. The band is positive, and a persistent schedule has producers.
    8. There are 1 to 4,096 copies, and one unless the family is `lanes`.
    9. A table needs teams within a warp, and one copy.

    ```mlir
    #insum.schedule<family = lanes, run = [32, 0, 128], tile = [8, 1, 128],
        layout = <lanes = [1, 1, 32], vector = 2, width = 4>,
        segment = 0, fetch = [32, 1, 1], threads = 128>
    ```
  }];
  let parameters = (ins EnumParameter<Insum_Family>:$family,
                        Insum_List<"">:$run, Insum_List<"">:$tile,
                        "LayoutAttr":$layout,
                        DefaultValuedParameter<"int64_t", "-1">:$segment,
                        Insum_OptionalList<"">:$fetch,
                        DefaultValuedParameter<"int64_t", "1">:$threads,
                        DefaultValuedParameter<"int64_t", "1">:$stages,
                        DefaultValuedParameter<"int64_t", "0">:$producers,
                        Insum_OptionalList<"">:$unroll,
                        DefaultValuedParameter<"int64_t", "1">:$band,
                        Insum_Flag<"">:$persistent,
                        DefaultValuedParameter<"int64_t", "1">:$copies,
                        DefaultValuedParameter<"int64_t", "0">:$spread,
                        DefaultValuedParameter<"int64_t", "0">:$table);
  let builders = [AttrBuilder<(ins "Family":$family, "ArrayRef<int64_t>":$run,
      "ArrayRef<int64_t>":$tile, "LayoutAttr":$layout, "int64_t":$threads), [{
    return $_get($_ctxt, family, run, tile, layout, -1, ArrayRef<int64_t>(),
                 threads, 1, 0, ArrayRef<int64_t>(), 1, false, 1, 0, 0);
  }]>];
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    bool isForGpu() const { return getFamily() != Family::Cores; }
    /// Whether lanes read their operands from shared memory.
    bool isStaged() const {
      return getFamily() == Family::Lanes && getStages() > 1 && getLayout().getTeamSize() > 32;
    }
    ScheduleAttr withThreads(int64_t threads) const;
  }];
}

def Insum_WorkersAttr : AttrDef<Insum_Dialect, "Workers",
                                [DeviceMappingAttrInterface]> {
  let mnemonic = "workers";
  let summary = "Maps an scf.forall to the workers of its schedule";
  let description = [{
    With it, canonicalization keeps the loop even if it has one worker.
  }];
  let extraClassDeclaration = [{
    int64_t getMappingId() const { return 0; }
    bool isLinearMapping() const { return true; }
    int64_t getRelativeIndex() const { return 0; }
  }];
}

#endif // INSUM_ATTRS
