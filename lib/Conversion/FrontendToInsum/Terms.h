//===- Terms.h - A syntax tree as the region of an einsum, and back -------===//

#ifndef INSUM_LIB_CONVERSION_FRONTENDTOINSUM_TERMS_H
#define INSUM_LIB_CONVERSION_FRONTENDTOINSUM_TERMS_H

#include "insum/Dialect/Insum/IR/Insum.h"
#include "insum/Frontend/Signature.h"

namespace mlir::insum {

/// The lookups whose padding takes only some summands out of the term. An
/// einsum reads zero there, and takes each as a further factor, so that its
/// region can tell.
SmallVector<int64_t> findOptionalLookups(const ::insum::Statement &statement,
                                         const ::insum::Signature &signature);

/// Fills the region of `op`, whose factors are those of the statement and then
/// the `optional` lookups. The term is computed in `sum`.
void importTerm(EinsumOp op, const ::insum::Statement &statement,
                ArrayRef<int64_t> optional, Type sum);

/// The term of an op whose factors have these accesses. A region may only add,
/// subtract and multiply floats. Its last product has no brackets on the left.
::insum::Statement::Term
exportTerm(EinsumOp op, ArrayRef<::insum::Statement::Access> factors);

} // namespace mlir::insum

#endif // INSUM_LIB_CONVERSION_FRONTENDTOINSUM_TERMS_H
