//===- Passes.td - Passes within the dialect ---------------*- tablegen -*-===//

#ifndef INSUM_TRANSFORMS_PASSES
#define INSUM_TRANSFORMS_PASSES

include "mlir/Pass/PassBase.td"

defvar Insum_ArchOption = Option<"arch", "arch", "std::string", [{"cpu"}],
    "cpu for this machine, or a GPU such as sm_90a">;

def DecomposePass : Pass<"insum-decompose", "::mlir::ModuleOp"> {
  let summary = "Rewrite any einsum as ones that a kernel can compute";
  let description = [{
    Leaves einsums of real tensors with a dense output, plain subscripts, at most
    one sparse factor, and a term of scalar ops. Between them are temporaries,
    views, pattern ops and `insum.multiply`. docs/steps.md lists the rewrites. A
    product of three or more factors is split where summing an index early saves
    work.

    A complex argument or result becomes a real one with a last axis of its two
    parts, and a `sparse_tensor` argument gets one of our sparse types.

    The choices follow from static shapes and statistics, and the result suits
    any operands. A caller that has the operands can give the pass an oracle
    instead. It then saves steps where they allow, and checks that with
    `insum.assume`.
  }];
  let options = [Insum_ArchOption];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::insum::InsumDialect",
                           "::mlir::linalg::LinalgDialect",
                           "::mlir::math::MathDialect",
                           "::mlir::tensor::TensorDialect"];
}

def FusePass : Pass<"insum-fuse", "::mlir::ModuleOp"> {
  let summary = "Join einsums into one kernel where that saves time";
  let description = [{
    Expects what `insum-decompose` leaves, and takes each of three steps for as
    long as it lowers an estimate of the time:

    - a temporary is computed by the kernels that read it, with `insum.across`
      for a short sum;
    - kernels that sum over the same entries into the same rows become one, and
      so do a maximum and the sums of exponentials that it scales;
    - elementwise work on the sums of a kernel becomes its finish.

    It also tries to do without the scores of attention, and without temporaries
    for each entry, and counts their memory as time. A scatter that holds scores
    may become a sum for each position, and a scatter of those.

    On a GPU it may also sort the index tensor of a scatter, with
    `insum.incidence`, so that workers own its rows. The code then needs the
    runtime's planning kernels, so this takes an oracle or the option `sort`.

    An op with a schedule, a constant or `reads_zero` stays as it is.
  }];
  let options = [Insum_ArchOption,
                 Option<"sort", "sort", "bool", "false",
                        "Sort edge lists where that saves time">];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::insum::InsumDialect",
                           "::mlir::tensor::TensorDialect"];
}

def ChoosePass : Pass<"insum-choose", "::mlir::ModuleOp"> {
  let summary = "Choose the formats and the schedule of each statement";
  let description = [{
    Gives each sparse function argument without a group size its mode, its group
    size and its runs, and each einsum op its schedule, from the op's structure
    and statistics. What is already set is kept, except a CPU schedule when the
    target is a GPU and the reverse. A schedule is fitted to a format's gang. If
    its pieces would be too long for a sum in f32, the term is widened to f64.

    A sparse factor that is no argument, or one that is passed whole, gets an
    `insum.assemble` for each use. With an oracle, the pass also measures the
    statistics, and weighs scattered entries against blocks, blocks with a
    remainder, and a dense array.
  }];
  let options = [Insum_ArchOption,
                 Option<"plain", "plain", "bool", "false",
                        "choose no padding rows and no table of runs">,
                 Option<"remarks", "remarks", "bool", "false",
                        "list each candidate schedule, with its estimated cost">];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::insum::InsumDialect",
                           "::mlir::tensor::TensorDialect"];
}

def ReturnValuesPass : Pass<"insum-return-values", "::mlir::ModuleOp"> {
  let summary = "Give the values of a sparse result in place of the result";
  let description = [{
    Expects each sparse result to have the pattern of its einsum's one sparse
    factor, as in `C[i,j] = A[i,j] * X[i,k] * Y[j,k]`. The function gains a first
    argument, with a row for each entry, which it overwrites and returns. So it
    allocates nothing, and can be differentiated.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::tensor::TensorDialect"];
}

defvar Insum_GradientDialects = [
    "::mlir::arith::ArithDialect", "::mlir::insum::InsumDialect",
    "::mlir::linalg::LinalgDialect", "::mlir::math::MathDialect",
    "::mlir::tensor::TensorDialect"];

def DifferentiatePass : Pass<"insum-differentiate", "::mlir::ModuleOp"> {
  let summary = "Turn a function of einsums into its gradients";
  let description = [{
    Each function comes to return the gradients of its `arguments`, in that
    order. It keeps its old arguments, writes to none of them, and gains

    1. each old result that a `max` or a `min` gave,
    2. the gradient of each old result, and
    3. a destination for each new result, which it overwrites.

    The gradient of a sparse argument is that of its values. Terms that tie
    under `max` or `min` share their cell's gradient equally. The new function
    is of einsums too, so the pass may run again for a second derivative. A
    function is decomposed first unless it has only real products and sums with
    one sparse factor each. A complex tensor then has a last axis of its parts.

    With `kept`, the first of those three has every old result, and after the
    destinations come the temporaries that `insum-keep` hands out for the same
    `arguments`. The gradients read these in place of computing them again.

    Without `arguments`, a function must return one `insum.einsum`, or one
    `insum.indirect_einsum` that is a product. The output's argument now takes
    the output's gradient, which under `mean`, `max` and `min` must already be
    divided by the number of terms that share it. The function adds the gradient
    of the dense `factor` to a new last argument. Under `max` and `min`, one
    more before that takes the result.
  }];
  let options = [
    ListOption<"arguments", "arguments", "unsigned",
               "the positions of the arguments whose gradients are wanted">,
    Option<"kept", "kept", "bool", "false",
           "take the results, and the temporaries of insum-keep">,
    Option<"factor", "factor", "unsigned", "0",
           "without arguments, the factor's position among the factors">,
    Insum_ArchOption];
  let dependentDialects = Insum_GradientDialects;
}

def KeepPass : Pass<"insum-keep", "::mlir::ModuleOp"> {
  let summary = "Hand out the sums that a function's gradients will read";
  let description = [{
    Decomposes each function, and adds an `insum.keep` for each temporary that
    the gradients of its `arguments` need, if it is a sum and has no row for each
    entry of a sparse tensor. A GPU keeps no large score either. Attention so
    keeps a maximum and a total for each row and head.
  }];
  let options = [
    ListOption<"arguments", "arguments", "unsigned",
               "the positions of the arguments whose gradients are wanted">,
    Insum_ArchOption];
  let dependentDialects = Insum_GradientDialects;
}

def ApplyFormatsPass : Pass<"insum-apply-formats", "::mlir::ModuleOp"> {
  let summary = "Rewrite einsums as indirect einsums over dense arrays";
  let description = [{
    Replaces each `insum.einsum` by an `insum.indirect_einsum`, preceded by one
    that clears the output if the format does not reach every cell that the
    statement assigns. Each sparse function argument becomes the parts that
    `insum.unpack` lists, unless it is passed whole. Pattern ops, plans, views and
    sparse results become `insum.call`.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::insum::InsumDialect"];
}

def BufferizePass : Pass<"insum-bufferize", "::mlir::ModuleOp"> {
  let summary = "Bufferize functions so that they update their outputs in place";
  let description = [{
    Upstream's one-shot bufferization, with settings that its own pass lacks. An
    argument is row-major unless it has a `bufferization.buffer_layout`, and a
    function without callers stops returning the arguments that it updates. An
    einsum whose schedule takes several indices as one gets views to match.
  }];
  let dependentDialects = ["::mlir::bufferization::BufferizationDialect",
                           "::mlir::arith::ArithDialect",
                           "::mlir::linalg::LinalgDialect",
                           "::mlir::memref::MemRefDialect",
                           "::mlir::tensor::TensorDialect"];
}

def WidenSumsPass : Pass<"insum-widen-sums"> {
  let summary = "Keep sums in f64 in the calls that make them too long for f32";
  let description = [{
    Expects scheduled `insum.indirect_einsum` ops on buffers. Each gets a branch:
    if the operands allow more than 2^20 terms in a cell, and more than twice as
    many as its statistics do, a copy runs. Its term is f64 and it has no
    schedule yet, or if it scatters wide rows, it has statistics that make
    `insum-build-host` count the terms.

    A function with the attribute `insum.measured` is for operands like those
    that gave its statistics. It gets a `cf.assert` in place of the copy, and so
    no further kernels.
  }];
  let options = [
    Option<"guarded", "guarded", "bool", "false",
           "The caller keeps operands within the statistics, so an op that has "
           "them needs no test">
  ];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::cf::ControlFlowDialect",
                           "::mlir::memref::MemRefDialect",
                           "::mlir::scf::SCFDialect"];
}

def BuildHostPass : Pass<"insum-build-host", "::mlir::ModuleOp"> {
  let summary = "Turn functions of scheduled statements into host functions";
  let description = [{
    Expects scheduled `insum.indirect_einsum` ops on buffers. Appends a status
    word, a workspace and a stream to the function's arguments, and defines
    `<name>_workspace`, which takes the same arguments and returns the bytes of
    workspace needed. Each op is split into ops that one launch can do: the
    CPU's check of index values, clearing, the fused product, and the rounding
    of sums that were kept in the workspace. A large scatter also counts the terms
    of each cell, and is done again in f64 if they are too many for f32. The new
    ops have no schedule yet.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::func::FuncDialect",
                           "::mlir::LLVM::LLVMDialect",
                           "::mlir::memref::MemRefDialect",
                           "::mlir::scf::SCFDialect"];
}

def TilePass : Pass<"insum-tile"> {
  let summary = "Cut indirect einsums into loops of gather, contract, scatter";
  let description = [{
    Expects what `insum-build-host` leaves, all scheduled. Each op becomes an
    `scf.forall` over workers that carries the schedule. Inside, tiles are
    tensors: `insum.gather` reads them, `linalg.generic` contracts them, and
    `insum.scatter` writes the sums.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::linalg::LinalgDialect",
                           "::mlir::math::MathDialect",
                           "::mlir::memref::MemRefDialect",
                           "::mlir::scf::SCFDialect",
                           "::mlir::tensor::TensorDialect"];
}

def VectorizePass : Pass<"insum-vectorize"> {
  let summary = "Turn the tiles of each worker into vectors";
  let description = [{
    Inside each scheduled `scf.forall`, tensors become vectors of the same
    shape, and `linalg.generic` becomes `vector.contract`,
    `vector.multi_reduction` or elementwise ops.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::vector::VectorDialect"];
}

def PrefetchPass : Pass<"insum-prefetch"> {
  let summary = "Prefetch the rows that a CPU's workers will gather";
  let description = [{
    Expects what `insum-vectorize` leaves. Under a CPU's schedule, a gather of a
    row also prefetches the row of a later iteration.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::memref::MemRefDialect",
                           "::mlir::vector::VectorDialect"];
}

def StreamStoresPass : Pass<"insum-stream-stores"> {
  let summary = "Write the large outputs of CPU kernels past the caches";
  let description = [{
    Expects what `insum-distribute` leaves. A CPU kernel that only stores to a
    large buffer fills its whole lines with non-temporal stores.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::LLVM::LLVMDialect",
                           "::mlir::memref::MemRefDialect",
                           "::mlir::scf::SCFDialect"];
}

#endif // INSUM_TRANSFORMS_PASSES
