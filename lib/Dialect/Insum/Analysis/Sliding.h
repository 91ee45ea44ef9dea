//===- Sliding.h - Windows of an output that overlap ----------------------===//

#ifndef INSUM_LIB_DIALECT_INSUM_ANALYSIS_SLIDING_H
#define INSUM_LIB_DIALECT_INSUM_ANALYSIS_SLIDING_H

#include "insum/Dialect/Insum/IR/Accesses.h"

namespace mlir::insum {

/// The output of Y[t+r] += ... has an index tensor T[t,r] that counts along t.
/// This gives it the subscript T[0,r] + t instead, so that t can be a vector.
/// Both spell the same cells, so a CPU's schedule without a segment suits both.
Accesses slideWindows(Accesses accesses);

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUM_ANALYSIS_SLIDING_H
