//===- Pack.h - The values of a sparse tensor, in a plan's order ----------===//

#ifndef INSUM_RUNTIME_PACK_H
#define INSUM_RUNTIME_PACK_H

#include "insum/Runtime/Plan.h"

namespace insum {

/// The bytes of one position along the first axis.
int64_t getRowBytes(const Array &rows);

/// Whether a list of numbers is known to hold one value, to the bit. On a GPU,
/// only a stride of 0 shows that without waiting.
bool areAllEqual(const Array &values);

/// Fills `slots`, which is row-major with one row for each slot, from `values`,
/// which has one for each entry. The plan has `sources` or `positions`.
void packOnHost(const Plan &plan, const Array &values, const Array &slots);

} // namespace insum

#endif // INSUM_RUNTIME_PACK_H
