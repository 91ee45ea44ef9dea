//===- Merges.h - Neighbouring indices, taken as one ----------------------===//
//
// In v[b,p,a] = w[b,s] * S[s,p,a], every tensor that has p has a just after it.
// If those are row-major, they may as well have one value of p, and all the
// others in a. That gives long rows, wide loads and full tiles.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_LIB_DIALECT_INSUM_ANALYSIS_MERGES_H
#define INSUM_LIB_DIALECT_INSUM_ANALYSIS_MERGES_H

#include "insum/Dialect/Insum/IR/Accesses.h"

namespace mlir::insum {

struct Merges {
  /// All that the accesses allow, if their tensors are row-major.
  static Merges findAll(const Accesses &accesses,
                        function_ref<bool(Value)> isRowMajor);
  /// Those of the op's attribute, if it has one. Fails with a diagnostic if its
  /// accesses do not allow them.
  static FailureOr<Merges> of(Operation *op, const Accesses &accesses);
  void setOn(Operation *op) const;

  bool changes(const Access &access) const;
  bool isEmpty() const;
  /// The values stay as they are.
  Accesses apply(Accesses accesses) const;

  /// For each index, the last of its group.
  SmallVector<int64_t> into;
  /// For each operand, the alignment that it then has.
  SmallVector<int64_t> alignments;
};

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUM_ANALYSIS_MERGES_H
