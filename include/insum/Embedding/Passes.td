//===- Passes.td - Passes for other people's programs ------*- tablegen -*-===//

#ifndef INSUM_EMBEDDING_PASSES
#define INSUM_EMBEDDING_PASSES

include "mlir/Pass/PassBase.td"

defvar Insum_MachineOption = Option<"arch", "arch", "std::string", [{"cpu"}],
    "cpu for this machine, or a GPU such as sm_90a">;

def RaiseLinalgPass : Pass<"insum-raise-linalg", "::mlir::ModuleOp"> {
  let summary = "Raise sparse ops, gathers and scatters to einsums";
  let description = [{
    Makes an `insum.einsum` of each linalg op on tensors that has a
    `sparse_tensor` operand or reads through an index tensor, of each scatter,
    and of the dense ops beside them. It also takes `tensor.gather`,
    `tensor.scatter`, StableHLO, `tm_tensor.scatter` and
    `iree_linalg_ext.scatter`, which need not be registered. Integer work that
    makes a subscript becomes one linalg op before the einsum.

    A function with any of those has its private callees inlined, and its simple
    StableHLO ops rewritten as linalg. Its encoded tensors become
    `!insum.group_coo`, or `!insum.block_group_coo` for an argument with blocks,
    if all the ops that make and use them can be raised. Other functions are
    left as they are.
  }];
  let options = [
    Option<"explain", "explain", "bool", "false",
           "say in a remark why a sparse, gathering or reducing op is not raised">,
    Option<"dense", "dense", "bool", "true",
           "also raise the dense ops that are connected to an einsum">];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::insum::InsumDialect",
                           "::mlir::linalg::LinalgDialect",
                           "::mlir::math::MathDialect",
                           "::mlir::tensor::TensorDialect"];
}

def ConvertInsumToLoopsPass : Pass<"convert-insum-to-loops"> {
  let summary = "Lower indirect einsums to upstream ops on tensors";
  let description = [{
    Expects what `insum-apply-formats` leaves. Each op becomes `scf` loops of
    `tensor.extract` and `tensor.insert`, between `linalg.generic` ops that
    widen, divide and round the sums where that is needed. Schedules are
    ignored. An index value outside its axis fails a `cf.assert`.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::cf::ControlFlowDialect",
                           "::mlir::linalg::LinalgDialect",
                           "::mlir::scf::SCFDialect",
                           "::mlir::tensor::TensorDialect"];
}

def PlaceNeighboursPass : Pass<"insum-place-neighbours", "::mlir::ModuleOp"> {
  let summary = "Put a host function's other ops where its einsums run";
  let description = [{
    Expects what `insum-build-host` leaves. In each host function, a linalg op
    or a copy becomes a loop over workers, which `insum-distribute` makes a
    kernel, and a temporary buffer comes from the runtime until the end of the
    first block that does not yield it. For a GPU, an op that would touch the
    device's memory from the host is an error.
  }];
  let options = [Insum_MachineOption];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::func::FuncDialect",
                           "::mlir::insum::InsumDialect",
                           "::mlir::linalg::LinalgDialect",
                           "::mlir::LLVM::LLVMDialect",
                           "::mlir::memref::MemRefDialect",
                           "::mlir::scf::SCFDialect"];
}

def CheckLowerablePass : Pass<"insum-check-lowerable", "::mlir::ModuleOp"> {
  let summary = "Refuse ops that insum-to-cpu and insum-to-nvvm cannot compile";
  let description = [{
    Reports a sparse op that was not raised, or an affine loop over tensors, and
    names the pass that would deal with it. Changes nothing.
  }];
}

def ExportPass : Pass<"insum-export", "::mlir::ModuleOp"> {
  let summary = "Compile public functions into entry points that C can call";
  let description = [{
    Expects functions with einsums, and runs the whole pipeline on two variants
    of each: one for rows aligned to 16 bytes, and one for any. Leaves the llvm
    dialect, with an entry point that has the runtime check the arguments and
    pick the variant, and with the C header as the attribute `insum.header`.
    A `sparse_tensor.assemble` becomes calls of the runtime that build a plan.
    `insum-translate --export-object` and `--export-header` write the files.
  }];
  let options = [Insum_MachineOption,
                 Option<"prefix", "prefix", "std::string", [{"insum_"}],
                        "what the name of each C function starts with">];
}

#endif // INSUM_EMBEDDING_PASSES
