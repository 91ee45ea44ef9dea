//===- Entries.h - A sparse factor as a list of its entries ---------------===//
//
//     C[i,n] = A[i,k] * B[k,n]    is    C[I[e],n] = V[e] * B[K[e],n]
//
// in which A's values V are a dense factor like any other.
//
//===----------------------------------------------------------------------===//
#ifndef INSUM_LIB_DIALECT_INSUM_ALGEBRA_ENTRIES_H
#define INSUM_LIB_DIALECT_INSUM_ALGEBRA_ENTRIES_H

#include "Conversion/FrontendToInsum/Einsums.h"
#include <map>

namespace mlir::insum {

/// Puts `replacements` in place of those indices, in `subscripts` and in new
/// lookups of `statement`. Gives the index tensors of those.
std::set<int> substitute(
    ::insum::Statement &statement,
    std::vector<::insum::Statement::Subscript> &subscripts,
    const std::map<int64_t, ::insum::Statement::Subscript> &replacements);

/// Whether the term has one sparse tensor, once in each product, and always
/// with the same index of its own on each sparse axis. With `onEntries`, the
/// output must lead with those indices, and be a sum. `modes` has the number of
/// each tensor's sparse axes.
bool canListEntries(const ::insum::Statement &statement, ArrayRef<int> modes,
                    bool onEntries);

/// Rewrites an einsum that has passed that test, and leaves one without a
/// sparse tensor as it is. The left side then addresses only the cells that
/// have a term. With `onEntries`, it has a row for each entry instead. Throws
/// if the einsum does not suit.
void listEntries(ImplicitLocOpBuilder &b, LiftedEinsum &einsum,
                 bool onEntries = false);

/// The type of a sparse tensor's values, or of a dense tensor itself.
RankedTensorType getValuesType(Type type);
/// The type of a complex tensor with a last axis of its two parts.
RankedTensorType getPairsType(Type complex);

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUM_ALGEBRA_ENTRIES_H
