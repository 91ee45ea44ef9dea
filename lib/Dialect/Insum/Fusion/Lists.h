//===- Lists.h - Edge lists that a call may sort --------------------------===//

#ifndef INSUM_LIB_DIALECT_INSUM_FUSION_LISTS_H
#define INSUM_LIB_DIALECT_INSUM_FUSION_LISTS_H

#include "Kernel.h"

namespace mlir::insum::fusion {

/// The lookup `T[e]` in a kernel's cell, if that would have rows for workers to
/// own once the positions `e` were sorted by it.
Ref findList(const Kernel &kernel);

/// Whether a call can sort by this index tensor: it is not too long, and the
/// axes that it subscripts in these kernels have one length. Without an oracle,
/// they must be known to.
bool canSort(Value list, ArrayRef<const Kernel *> kernels, Lengths &lengths,
             Oracle *oracle);

/// Whether a sorted kernel has been fused in a way that a scatter cannot run.
bool needsOwnRows(const Kernel &kernel);

/// What it costs to sort a kernel's list, as `estimateCost` counts.
double estimateSorting(const Kernel &kernel, Lengths &lengths);

/// Builds the incidence matrix of a sorted kernel's list, or finds it.
Value getIncidence(const Kernel &kernel, OpBuilder &builder);

} // namespace mlir::insum::fusion

#endif // INSUM_LIB_DIALECT_INSUM_FUSION_LISTS_H
