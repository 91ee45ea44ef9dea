//===- Moves.h - The ways in which two kernels become one -----------------===//
//
// Each gives nothing where it would change a result. Whether it pays, and what
// else uses the kernels, is the caller's concern.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_LIB_DIALECT_INSUM_FUSION_MOVES_H
#define INSUM_LIB_DIALECT_INSUM_FUSION_MOVES_H

#include "Kernel.h"

namespace mlir::insum::fusion {

/// The same kernel with its sum within each cell's value, where no later move
/// and no schedule changes its bits.
std::optional<Kernel> holdSum(Kernel kernel, Graph &graph);

/// `consumer`, which now computes each element of `producer` where it read
/// that. If it `holdsRows`, that may be a long sum or a softmax's maximum,
/// which only a kernel that passes `canHoldRows` can take.
std::optional<Kernel> inlineInto(const Kernel &producer, Kernel consumer,
                                 Graph &graph, bool holdsRows);

/// `producer`, with the elementwise `consumer` of its sums as a further output.
std::optional<Kernel> finishWith(Kernel producer, Kernel consumer,
                                 Graph &graph);

/// One pass over the terms of both. The second may use the first only as the
/// maximum of a softmax, or to add to it.
std::optional<Kernel> share(Kernel first, Kernel second, Graph &graph,
                            const Lengths &lengths);

} // namespace mlir::insum::fusion

#endif // INSUM_LIB_DIALECT_INSUM_FUSION_MOVES_H
