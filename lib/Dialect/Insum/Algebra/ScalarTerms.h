//===- ScalarTerms.h - An expression as the arithmetic of one kernel ------===//

#ifndef INSUM_LIB_DIALECT_INSUM_ALGEBRA_SCALARTERMS_H
#define INSUM_LIB_DIALECT_INSUM_ALGEBRA_SCALARTERMS_H

#include "Conversion/FrontendToInsum/Einsums.h"

namespace mlir::insum {

/// The lookups whose padding takes only some summands out of the term. An
/// einsum reads zero there, and takes each as a further factor, so that its
/// region can tell.
SmallVector<int64_t> findOptionalLookups(const ::insum::Statement &statement,
                                         ArrayRef<Binding> tensors);

/// Fills the region of `op`, whose factors are those of the statement and then
/// the `optional` lookups. The term is computed in `sum`.
void createScalarTerm(EinsumOp op, const ::insum::Statement &statement,
                      ArrayRef<int64_t> optional, Type sum);

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUM_ALGEBRA_SCALARTERMS_H
