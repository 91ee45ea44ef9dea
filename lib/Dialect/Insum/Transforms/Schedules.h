//===- Schedules.h - What a schedule means for a statement ----------------===//

#ifndef INSUM_LIB_DIALECT_INSUM_TRANSFORMS_SCHEDULES_H
#define INSUM_LIB_DIALECT_INSUM_TRANSFORMS_SCHEDULES_H

#include "insum/Dialect/Insum/IR/Accesses.h"
#include "insum/Target/Target.h"

namespace mlir::insum {

/// How the workers of a scheduled op meet in the output.
enum class Writes {
  /// Each cell is written once, or only ever with zero.
  Once,
  /// The table of runs says which worker owns which cells.
  Runs,
  /// One lane writes a cell, perhaps several times.
  Serial,
  /// Any lane may write any cell.
  Atomic,
};
Writes classifyWrites(IndirectEinsumOp op, const Accesses &accesses);

/// Checks the op's schedule against its statement.
LogicalResult verifySchedule(IndirectEinsumOp op, const Accesses &accesses);

/// Whether `index` needs more than one step of `tile` values.
bool needsLoop(const Accesses &accesses, unsigned index, int64_t tile);

/// The innermost loop round the sums, which a fetch runs along: the last
/// reduced index that needs a loop, else the segment, which may be -1.
int64_t getInnermostLoop(const Accesses &accesses, ArrayRef<int64_t> tile,
                         int64_t segment);

/// The indices of a product of two factors that can play each part of a matrix
/// product on tensor cores: `free[j]` are those of factor `j` alone. All are
/// empty if the types or the term do not suit.
struct MatrixRoles {
  IndexSet free[2];
  IndexSet contracted;
};
MatrixRoles findMatrixRoles(const Accesses &accesses, Type sum, bool plainTerm,
                            bool zeroFill);

/// Whether the op adds up the products of its factors and nothing else.
bool isPlainSum(IndirectEinsumOp op);

/// What the choice of a schedule depends on.
struct Problem {
  Accesses accesses;
  Target target;
  Type sum;
  /// The term is the product of the factors and nothing else.
  bool plainTerm = false;
  bool deterministic = false;
  /// The op writes zeros, so collisions are harmless.
  bool clear = false;
  /// A table of runs deals out the first index.
  bool hasRuns = false;
  /// Each run holds, or can be made to hold, one row.
  bool singleRuns = false;
  bool zeroFill = false;
};
ScheduleAttr chooseSchedule(const Problem &problem);

/// Sets the `run` and `split` of a format whose table `schedule` will follow.
void chooseRuns(const Problem &problem, ScheduleAttr schedule,
                SparseFormat &format);

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUM_TRANSFORMS_SCHEDULES_H
