//===- Join.td - The product of two sparse matrices --------*- tablegen -*-===//

#ifndef INSUM_JOIN
#define INSUM_JOIN

include "insum/Dialect/Insum/IR/InsumBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "mlir/Pass/PassBase.td"

defvar Insum_JoinSums = [F32, F64, I32, I64];
class Insum_JoinInput<list<Type> types>
    : Arg<MemRefRankOf<types, [1]>, "", [MemRead]>;

def Insum_JoinOp : Op<Insum_Dialect, "join", [
    AttrSizedOperandSegments,
    AllElementTypesMatch<["left", "right", "output"]>]> {
  let summary = "The values of a product of sparse matrices, in a given pattern";
  let description = [{
    Each matrix is a list of entries with the start of each row among them, so
    the inner ranges are ragged:

        for each row r
          output[result_starts[r] .. result_starts[r + 1]] = 0
          for e in row_starts[r] .. row_starts[r + 1]
            for f in key_starts[keys[e]] .. key_starts[keys[e] + 1]
              output[position of columns[f] in row r] += left[e] * right[f]

    A *pair* is one (e, f). One whose column row `r` of the result lacks gives no
    term, which is how a product is masked. Columns rise within each row of the
    right and of the result. Nothing is checked.

    The work is dealt in one of three ways:

    - With `workers`, on the CPU. Worker `w` takes the rows from `parts[w]` to
      before `parts[w + 1]`, and sums in row `w` of `sums`, which has a cell for
      each column.
    - With `chunks`, on a GPU. A thread block takes `size` consecutive pairs and
      adds atomically. `rows` has the row of each left entry and `pair_starts`
      its first pair. `firsts` has the entry of each block's first pair, and then
      the last entry.
    - With neither, on a GPU. A thread block takes a row, in a fixed order.

    Constraints:

    1. The values and `sums` have one type.
    2. There is at most one of `workers` and `chunks`, with all its operands.

    ```mlir
    insum.join
        left(%row_starts, %keys, %a : memref<?xi64>, memref<?xi32>, memref<?xf32>)
        right(%key_starts, %columns, %b
              : memref<?xi64>, memref<?xi32>, memref<?xf32>)
        outs(%starts, %found, %c : memref<?xi64>, memref<?xi32>, memref<?xf32>)
    ```
  }];
  let arguments = (ins
      Insum_JoinInput<[I64]>:$row_starts, Insum_JoinInput<[I32]>:$keys,
      Insum_JoinInput<Insum_JoinSums>:$left,
      Insum_JoinInput<[I64]>:$key_starts, Insum_JoinInput<[I32]>:$columns,
      Insum_JoinInput<Insum_JoinSums>:$right,
      Insum_JoinInput<[I64]>:$result_starts,
      Insum_JoinInput<[I32]>:$result_columns,
      Arg<MemRefRankOf<Insum_JoinSums, [1]>, "", [MemRead, MemWrite]>:$output,
      Arg<Optional<MemRefRankOf<[I64], [1]>>, "", [MemRead]>:$parts,
      Arg<Optional<MemRefRankOf<Insum_JoinSums, [2]>>, "",
          [MemRead, MemWrite]>:$sums,
      Optional<Index>:$size,
      Arg<Optional<MemRefRankOf<[I32], [1]>>, "", [MemRead]>:$rows,
      Arg<Optional<MemRefRankOf<[I64], [1]>>, "", [MemRead]>:$pair_starts,
      Arg<Optional<MemRefRankOf<[I32], [1]>>, "", [MemRead]>:$firsts);
  let assemblyFormat = [{
    `left` `(` $row_starts `,` $keys `,` $left `:`
        type($row_starts) `,` type($keys) `,` type($left) `)`
    `right` `(` $key_starts `,` $columns `,` $right `:`
        type($key_starts) `,` type($columns) `,` type($right) `)`
    `outs` `(` $result_starts `,` $result_columns `,` $output `:`
        type($result_starts) `,` type($result_columns) `,` type($output) `)`
    (`workers` `(` $parts^ `,` $sums `:` type($parts) `,` type($sums) `)`)?
    (`chunks` `(` $size^ `,` $rows `,` $pair_starts `,` $firsts `:`
        type($rows) `,` type($pair_starts) `,` type($firsts) `)`)?
    attr-dict
  }];
  let hasVerifier = 1;
}

def DistributeJoinsPass : Pass<"insum-distribute-joins", "::mlir::ModuleOp"> {
  let summary = "Turn each insum.join into kernels and their launches";
  let description = [{
    Leaves what `insum-distribute` does. A join for a GPU needs its function to
    have an argument marked `insum.stream`.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::func::FuncDialect",
                           "::mlir::gpu::GPUDialect",
                           "::mlir::insum::InsumDialect",
                           "::mlir::math::MathDialect",
                           "::mlir::memref::MemRefDialect",
                           "::mlir::scf::SCFDialect",
                           "::mlir::vector::VectorDialect"];
}

#endif // INSUM_JOIN
