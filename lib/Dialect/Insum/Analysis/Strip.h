//===- Strip.h - The part of a factor that a CPU's worker copies ----------===//
//
// In C[i,n] = A[i,k] * B[k,n], each tile of i reads the same strip of B. Its
// rows lie far apart, and at a power of two they also evict one another. So a
// worker copies `stages` of them side by side, and takes all its tiles of i
// through that copy.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_LIB_DIALECT_INSUM_ANALYSIS_STRIP_H
#define INSUM_LIB_DIALECT_INSUM_ANALYSIS_STRIP_H

#include "insum/Dialect/Insum/IR/Accesses.h"

namespace mlir::insum {

struct Strip {
  /// For the copy, and again for the sums of all the rows. Both are on the
  /// stack.
  static constexpr int64_t kMostBytes = 64 << 10;

  /// Nothing if the schedule has one stage, or does not suit a product.
  static std::optional<Strip> find(const Accesses &accesses,
                                   ScheduleAttr schedule, Type sum);

  /// The position of the factor.
  unsigned factor;
  /// The indices i, n and k above. Of several sums, k is the innermost.
  unsigned row, column, depth;
  /// The values of `row` that a worker takes, in whole tiles.
  int64_t rows;
};

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUM_ANALYSIS_STRIP_H
