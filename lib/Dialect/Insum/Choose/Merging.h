//===- Merging.h - Whether neighbouring indices become one ----------------===//

#ifndef INSUM_LIB_DIALECT_INSUM_CHOOSE_MERGING_H
#define INSUM_LIB_DIALECT_INSUM_CHOOSE_MERGING_H

#include "Copies.h"

namespace mlir::insum {

/// Has the op take neighbouring indices as one, if that clearly pays or its
/// schedule is meant for that, and says whether it does.
bool mergeIndices(EinsumOp op, Oracle &oracle, Estimator estimate);

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUM_CHOOSE_MERGING_H
