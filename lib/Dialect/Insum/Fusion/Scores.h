//===- Scores.h - Temporaries that a chain of products could do without ---===//

#ifndef INSUM_LIB_DIALECT_INSUM_FUSION_SCORES_H
#define INSUM_LIB_DIALECT_INSUM_FUSION_SCORES_H

#include "Kernel.h"

namespace mlir::insum::fusion {

/// Whether it could be the first product of a chain: that of two matrices in 16
/// bits over a few features, either whole or at the blocks of a pattern.
bool isScore(const Kernel &kernel, Lengths &lengths);

/// Whether two cells have the same axes in some order, as scores, their weights
/// and the gradients of both do.
bool haveSameAxes(ArrayRef<Ref> left, ArrayRef<Ref> right,
                  const Lengths &lengths);

} // namespace mlir::insum::fusion

#endif // INSUM_LIB_DIALECT_INSUM_FUSION_SCORES_H
