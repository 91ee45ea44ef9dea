//===- RowOrder.h - Rows in an order that suits the caches ----------------===//

#ifndef INSUM_RUNTIME_ROWORDER_H
#define INSUM_RUNTIME_ROWORDER_H

#include "insum/Runtime/Plan.h"

namespace insum {

/// Whether it is a matrix whose shape is small next to its entries.
bool canOrderRows(const Shape &shape, int64_t entries);

/// Every coordinate of `mode`, in the order in which a breadth-first search
/// through shared coordinates of the other mode reaches them.
Shape orderRows(const Pattern &pattern, int64_t mode);

/// The share of all rows read and written that `orderRows` would save, behind a
/// cache that holds `capacity` gathered rows.
double estimateOrderGain(const Pattern &pattern, int64_t mode,
                         int64_t capacity);

} // namespace insum

#endif // INSUM_RUNTIME_ROWORDER_H
