//===- Schedules.h - What a schedule means for a statement ----------------===//

#ifndef INSUM_LIB_DIALECT_INSUM_ANALYSIS_SCHEDULES_H
#define INSUM_LIB_DIALECT_INSUM_ANALYSIS_SCHEDULES_H

#include "Chain.h"

namespace mlir::insum {

/// The terms of an insum.across that a warp, and a thread block, may hold.
constexpr int64_t kMostHeldByWarp = 512, kMostHeldByBlock = 8192;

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

/// The axis along which `access` is contiguous in memory, and its index, or -1.
int64_t getContiguousAxis(const Access &access);
int64_t getContiguousIndex(const Access &access);
/// The elements from one value of `index` to the next, or 0 if no type says.
int64_t getStride(const Access &access, int64_t index);

bool hasBitmap(const Accesses &accesses);
bool hasHoles(const Accesses &accesses);

/// Whether `index` needs more than one step of `tile` values.
bool needsLoop(const Accesses &accesses, unsigned index, int64_t tile);

/// The innermost loop round the sums, which a fetch runs along: the last
/// reduced index that needs a loop, else the segment, which may be -1.
int64_t getInnermostLoop(const Accesses &accesses, ArrayRef<int64_t> tile,
                         int64_t segment);

/// The sum whose runs a call shortens, by up to so many times, or -1.
int64_t findSpreadIndex(const Accesses &accesses, ScheduleAttr schedule);
constexpr int64_t kMostSpreading = 4;
/// The index that has a piece for each of a CPU's copies of the output, or -1.
/// It is the only split one that does not tell the output's cells apart.
int64_t findCopiedIndex(const Accesses &accesses, ScheduleAttr schedule);

/// Estimates for the rows of a sparse factor, which are the coordinates of its
/// grouped mode. They count entries or blocks, and are 0 if unknown.
struct Rows {
  double mean = 0, longest = 0, density = 0;
  /// The number of rows, or of panels.
  double count = 0;
  /// The length of the longest other mode, and whether a few of its coordinates
  /// have far more entries than the rest.
  double gathered = 0;
  bool hasHubs = false;

  bool areEven() const { return longest <= 2.5 * mean; }
};

/// What the choice of a schedule depends on.
struct Problem {
  Accesses accesses;
  Target target;
  Type sum;
  /// The term is a constant times the factors, and terms are added.
  bool product = false;
  bool deterministic = false;
  /// The op writes one value to a cell however often, so collisions are
  /// harmless.
  bool clear = false;
  /// A table of runs deals out the first index.
  bool hasRuns = false;
  /// Each run holds, or can be made to hold, one row.
  bool singleRuns = false;
  bool zeroFill = false;
  /// The teams that a thread block must have, or 0.
  int64_t gang = 0;
  Rows rows;
  /// Most launches of the op end at once.
  bool conditional = false;
  /// As the op's `isWide`.
  bool wide = false;
  /// Set if tensor cores are to take such an op.
  std::optional<Chain> chain;
  /// Roughly the instructions that a CPU takes for one term.
  double instructions = 1;
  /// The sums that each cell has.
  int64_t sums = 1;
  /// The most cells that the output of a scatter can have, or 0 if nothing
  /// bounds them or they are not added to.
  double cells = 0;
};

struct Candidate {
  ScheduleAttr schedule;
  /// Its estimated time and, on a GPU, what that is made of.
  double seconds = 0;
  std::string counts;
};
/// The schedules that suit, from the best.
SmallVector<Candidate> rankSchedules(const Problem &problem);
inline ScheduleAttr chooseSchedule(const Problem &problem) {
  return rankSchedules(problem)[0].schedule;
}

/// Whether one accumulator may take too many additions for f32, if any sparse
/// factor has `format`.
bool isTooLongForF32(const Problem &problem, ScheduleAttr schedule,
                     const SparseFormat &format = {});

/// Whether a sum in f32 should count how many terms meet in each cell, to be
/// done again in f64 if they are too many. That costs a wide row little.
bool shouldCountCollisions(const Accesses &accesses, ScheduleAttr schedule);

/// How many blocks should share a slot, if the schedule without panels is
/// `schedule` and this share of the blocks is stored.
int64_t choosePanel(const Problem &problem, ScheduleAttr schedule,
                    const SparseFormat &format, double density);

/// Sets the `run`, `split`, `gang` and `wave` of a format whose table
/// `schedule` will follow. Gives that schedule, with other threads only if it
/// is `open`.
ScheduleAttr chooseRuns(const Problem &problem, ScheduleAttr schedule,
                        bool open, SparseFormat &format);

/// The schedule, changed to suit the format's `wave` if it has one.
ScheduleAttr fitToWave(ScheduleAttr from, const SparseFormat &format);

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUM_ANALYSIS_SCHEDULES_H
