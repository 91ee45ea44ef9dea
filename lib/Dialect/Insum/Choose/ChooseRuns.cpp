//===- ChooseRuns.cpp - How a sparse factor's rows are dealt to workers ---===//

#include "Chooser.h"
#include "Draft.h"
#include "insum/Support/LongSums.h"
#include "insum/Support/Wave.h"

namespace mlir::insum {

/// Of a row that may have all the entries, so that their sum can be f32.
static constexpr double kMostPieces = ::insum::kMostAdditions / 2;

/// The threads of a block whose teams can add up the longest row in pieces of
/// about `split` groups, or 0 if atomics should.
static int64_t chooseGangThreads(const Problem &problem, ScheduleAttr schedule,
                                 double steps, double split, double longest) {
  const Accesses &accesses = problem.accesses;
  // A gang saves launches, which only matter to a short kernel, but also the
  // workspace of sums that are rounded or ordered.
  bool savesWorkspace =
      problem.deterministic ||
      accesses.getOutput().type.getElementType() != problem.sum;
  if (steps > (savesWorkspace ? 32 : 8))
    return 0;
  int64_t team = schedule.getLayout().getTeamSize();
  int64_t bytes = getBytes(problem.sum);
  IndexSet direct = accesses.getDirect();
  for (unsigned index : direct.set_bits())
    bytes *= schedule.getTile()[index];
  // Large blocks load the multiprocessors unevenly, and have few registers.
  bool isLight = accesses.getFactors().size() <= 2 && bytes <= 32 * team;
  int64_t most = steps <= 4 && isLight ? 512 : 256;
  for (int64_t threads = 128; threads <= most; threads *= 2)
    if (longest <= 1.5 * split * double(threads) / double(team))
      return bytes * threads / team <= 32 << 10 ? threads : 0;
  return 0;
}

/// `groups` is a multiprocessor's share of them.
static ScheduleAttr chooseRunsOfLanes(const Problem &problem,
                                      ScheduleAttr schedule, bool open,
                                      double groups, SparseFormat &format) {
  const Rows &rows = problem.rows;
  int64_t team = schedule.getLayout().getTeamSize();
  int64_t step = schedule.getTile()[0];
  // A team's fair share, in steps of all the loads that a lane has in flight.
  int64_t stride = std::max<int64_t>(step, 8 / format.group);
  double share = groups * team / kResidentLanes, steps = share / stride;
  // Short runs keep the rows in flight close together, so that they share cache
  // lines, and with little work they keep each chain of loads short.
  format.run = stride * (steps > 64 && rows.hasHubs               ? 8
                         : steps > 8 || (steps > 2 && team == 32) ? 4
                         : steps > 1.5                            ? 2
                                                                  : 1);
  auto cutAt = [&](double length) -> int64_t {
    return llvm::alignTo(
        uint64_t(std::ceil(std::max<double>(length, format.run))),
        uint64_t(stride));
  };
  // Pieces that are added in order each take workspace, so they are few.
  format.split =
      cutAt(problem.deterministic || format.loose
                ? std::max(share, 4.0 * stride)
                : std::min(steps > 16 ? share / 2 : share, 64.0 * stride));
  if (format.loose)
    format.split = std::max(
        format.split,
        cutAt(std::max(64.0, problem.accesses.getEstimate(0) / kMostPieces)));
  double longest = std::ceil(rows.longest / format.group);
  if (!open || longest == 0)
    return schedule;
  // Rounding their number up makes the pieces in a gang shorter.
  int64_t split = cutAt(1.5 * share);
  if (longest <= split && steps <= 16) {
    format.split = std::max(format.split, split);
    return schedule;
  }
  // The pieces in a block come from the same part of their rows, and so with
  // enough of them, each gathered row is in L1 for several.
  bool shares = team == 32 && rows.density >= 0.125 && format.block.empty() &&
                problem.accesses.getFactors().size() <= 2 &&
                rows.mean >= 2.0 * format.split * format.group;
  if (int64_t threads =
          chooseGangThreads(problem, schedule, steps, split, longest);
      threads > 0 && longest > format.split && !(shares && steps > 8)) {
    format.split = split;
    format.gang = threads / team;
    return schedule.withThreads(threads);
  }
  return shares ? schedule.withThreads(512) : schedule;
}

/// Whether to split the rows that whole waves leave over, if one group costs a
/// thread block this many terms, and `copies` blocks repeat each run.
static bool shouldSpreadLastWave(const Problem &problem, double terms,
                                 double copies) {
  // What a multiprocessor does in some 12 us, as the pieces of a row cost a
  // workspace, atomics and two more launches.
  constexpr double kLeastTerms = 36e6;
  constexpr double kLeastShare = 0.15;
  const Rows &rows = problem.rows;
  int64_t units = problem.target.units;
  // Rows of very different lengths make no waves.
  if (rows.count == 0 || rows.count > double(units) * units ||
      copies > double(units) || !rows.areEven())
    return false;
  ::insum::LastWave last(int64_t(rows.count), units, int64_t(copies));
  double saved = 1 - 1.0 / double(last.pieces);
  // Rows that are only halved are many, so their pieces cost more.
  double least = last.pieces == 2 ? 2.5 * kLeastTerms : kLeastTerms;
  return saved >= kLeastShare * double(last.wholeWaves + 1) &&
         saved * terms * double(problem.accesses.getEstimate(0)) >=
             least * rows.count;
}

/// In one band, every copy of a piece comes after all the whole rows. Blocks
/// that persist over a 2:4 matrix have no register to spare for pieces.
ScheduleAttr fitToWave(ScheduleAttr from, const SparseFormat &format) {
  if (format.wave.empty() || from.getFamily() != Family::Tiles)
    return from;
  Draft draft(from);
  draft.band = format.wave[1];
  draft.persistent &= !format.twoOfFour;
  return draft.get();
}

ScheduleAttr chooseRuns(const Problem &problem, ScheduleAttr schedule,
                        bool open, SparseFormat &format) {
  const Accesses &accesses = problem.accesses;
  // What one group costs a worker, and how many workers repeat each run.
  double terms = 1, copies = 1;
  for (unsigned index = 1; index < accesses.getNumIndices(); ++index) {
    int64_t extent = accesses.getEstimate(index);
    int64_t length = schedule.getRun()[index];
    terms *= length > 0 ? std::min(length, extent) : extent;
    copies *= length > 0 ? llvm::divideCeil(extent, length) : 1;
  }
  double groups = accesses.getEstimate(0) * copies / problem.target.units;
  if (schedule.getFamily() == Family::Lanes && problem.wide) {
    // A team takes one row, or a piece of about half its fair share.
    double share = groups * schedule.getLayout().getTeamSize() / kResidentLanes;
    format.run = 1;
    format.split = std::clamp<int64_t>(roundUp(share / 2), 32, 512);
    // The partial sums take memory by the machine, and not by the entries.
    format.split = std::max(format.split, roundUp(share / 8));
    if (format.loose)
      format.split = std::max(format.split,
                              roundUp(accesses.getEstimate(0) / kMostPieces));
    if (problem.rows.longest > 0 && problem.rows.longest <= format.split)
      format.split = 0;
    return schedule;
  }
  if (schedule.getFamily() == Family::Lanes)
    return chooseRunsOfLanes(problem, schedule, open, groups, format);
  bool onCores = schedule.getFamily() == Family::Cores;
  format.run = onCores ? chooseRunOnCores(problem, terms) : 1;
  // No thread block should outlast a multiprocessor's fair share by much.
  format.split = onCores || copies >= problem.target.units
                     ? 0
                     : std::max<int64_t>(roundUp(groups / 4), 32);
  // If whole rows nearly go round, one of the usual length is not worth
  // atomics.
  if (format.split > 0 &&
      problem.rows.count * copies >= 0.75 * problem.target.units)
    format.split =
        std::max(format.split,
                 roundUp(1.5 * accesses.getEstimate(0) / problem.rows.count));
  if (open && !onCores && !problem.wide && !format.block.empty() &&
      shouldSpreadLastWave(problem, terms, copies)) {
    format.wave = {problem.target.units, int64_t(copies)};
    return schedule;
  }
  // A panel has at most one slot for each column of blocks.
  double longest = problem.rows.longest * format.panel / format.group;
  if (format.panel > 1 && format.getNumModes() == 2)
    longest = std::min(longest, std::ceil(problem.rows.gathered /
                                          format.block[1 - format.mode]));
  if (longest > 0 && longest <= format.split)
    format.split = 0;
  return schedule;
}

} // namespace mlir::insum
