//===- Unrolling.h - A statement with its constant tables written out -----===//
//
// With I = [0, 1, 1], J = [2, 0, 2] and V = [5, 6, 7], unrolling p in
// Z[b,I[p]] += V[p] * X[b,J[p]] gives two accesses of X, two cells and three
// terms:
//
//     Z[b,0] += 5 * X[b,2]
//     Z[b,1] += 6 * X[b,0] + 7 * X[b,2]
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_LIB_DIALECT_INSUM_ANALYSIS_UNROLLING_H
#define INSUM_LIB_DIALECT_INSUM_ANALYSIS_UNROLLING_H

#include "insum/Dialect/Insum/IR/Accesses.h"

namespace mlir::insum {

struct Unrolling {
  struct Term {
    /// A position in `cells`.
    unsigned cell;
    /// The product of the constants.
    double scale;
    /// A position in `accesses` for each factor that is not constant.
    SmallVector<unsigned, 4> factors;
  };

  /// The index tensors as they were, a factor for each different access that
  /// the terms make, and the first cell as the output.
  Accesses accesses;
  /// The output's subscripts, for each different place that it is written.
  SmallVector<SmallVector<Subscript>> cells;
  SmallVector<Term> terms;

  /// Sets `obstacle` if the indices cannot be unrolled.
  static std::optional<Unrolling>
  of(const Accesses &accesses, ArrayRef<int64_t> indices, StringRef &obstacle);
  /// As the op's schedule says. Fails with a diagnostic.
  static FailureOr<Unrolling> of(IndirectEinsumOp op);
};

/// The indices of the constant index tensors. Those of constant factors count
/// only if there are none, as such a factor may be a large matrix of weights.
SmallVector<int64_t> findTableIndices(const Accesses &accesses);

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUM_ANALYSIS_UNROLLING_H
