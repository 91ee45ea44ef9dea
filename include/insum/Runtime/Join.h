//===- Join.h - The plan of a product of two sparse tensors ---------------===//
//
// Any such product is one of matrices once its coordinates are numbered. For
//
//     C[b,i,j] = A[b,i,k] * B[b,k,j]
//
// a *row* is a (b,i) that A has, a *key* is a (b,k) that B has, and a *column*
// is a j. The plan has the arrays of insum.join, whose sizes follow the
// operands and the result, never the number of terms.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_RUNTIME_JOIN_H
#define INSUM_RUNTIME_JOIN_H

#include "insum/Runtime/Patterns.h"

namespace insum {

struct JoinRequest {
  /// Both are canonical. The left's leading modes give the row, and the right's
  /// give the key, which the left has in `keyModes`. The right's others give
  /// the column.
  const Pattern &left, &right;
  int64_t rowModes;
  Shape keyModes;
  /// If not null, a canonical pattern of rows and columns, outside which the
  /// result has no entry.
  const Pattern *mask;
  /// Of one value, to refuse a result that is too large.
  int64_t valueBytes;
};

struct JoinPlan {
  /// Canonical, with the modes of a row and then of a column.
  Pattern result;
  /// As insum.join names them.
  Array rowStarts, keys, keyStarts, columns, resultStarts, resultColumns;
  /// Columns are below this.
  int64_t width = 0;
  /// The pairs of entries that a kernel visits.
  int64_t pairs = 0;
  /// The first row of each worker on the CPU, and then the number of rows.
  Array parts;
};
JoinPlan planJoin(const JoinRequest &request);

/// What insum.join needs to deal the pairs evenly, whatever their rows.
struct JoinChunks {
  Array rows, pairStarts, firsts;
  int64_t size;
};
int64_t getChunkSize(int64_t pairs);
JoinChunks splitPairs(const JoinPlan &plan);

} // namespace insum

#endif // INSUM_RUNTIME_JOIN_H
