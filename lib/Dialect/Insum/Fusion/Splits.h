//===- Splits.h - One sum as two, of which the first fuses better ---------===//

#ifndef INSUM_LIB_DIALECT_INSUM_FUSION_SPLITS_H
#define INSUM_LIB_DIALECT_INSUM_FUSION_SPLITS_H

#include "Kernel.h"

namespace mlir::insum::fusion {

using Parts = std::pair<Kernel, Kernel>;

/// A sum over all the entries, as one for each row of `planned`, with which it
/// can then share, and a sum of those rows. It may add pure ops.
std::optional<Parts> sumRowsFirst(const Kernel &sum, const Kernel &planned,
                                  Graph &graph, Lengths &lengths);

/// A scatter that holds a score, as a sum for each position of its index
/// tensor, which can be a chain, and a scatter of those. It may add pure ops.
std::optional<Parts> sumPositionsFirst(const Kernel &scatter, Graph &graph,
                                       Lengths &lengths);

} // namespace mlir::insum::fusion

#endif // INSUM_LIB_DIALECT_INSUM_FUSION_SPLITS_H
