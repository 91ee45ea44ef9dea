//===- Candidates.cpp - A kernel's schedules, ranked by their cost --------===//
//
// A candidate is fixed by a few choices: tensor cores, or lanes with or without
// shared memory, the indices that the lanes follow, and how far a sum is split
// between workers. Chooser sizes the tiles to suit those.
//
//===----------------------------------------------------------------------===//

#include "Chooser.h"
#include "Dialect/Insum/Analysis/Sliding.h"
#include "Dialect/Insum/Analysis/Unrolling.h"
#include "Draft.h"
#include "KernelCost.h"

namespace mlir::insum {

/// Estimates are rough, so a candidate passes the first only if it saves this
/// share of its time, and these seconds besides.
static constexpr double kClearShare = 0.2, kClearSeconds = 4e-6;

static SmallVector<Outline> listOutlines(const Problem &problem) {
  // The first has the vector with the most traffic, and splits a sum only if
  // the GPU would be mostly idle.
  SmallVector<Outline> outlines = {{}};
  if (!problem.accesses.unrolled.empty() || problem.gang > 0 ||
      problem.conditional || (problem.wide && problem.target.isGpu()))
    return outlines;
  if (!problem.target.isGpu()) {
    auto count = int64_t(problem.accesses.getNumIndices());
    for (int64_t vector : llvm::seq<int64_t>(-1, count))
      for (int64_t across : llvm::seq<int64_t>(-1, count))
        if (vector != across)
          outlines.push_back({/*allowsTensorCores=*/false, vector, {}, across});
    return outlines;
  }
  for (double fill : {0.0, 0.25, 1.0, 4.0}) {
    outlines.push_back({/*allowsTensorCores=*/true, -1, fill});
    for (int64_t vector : llvm::seq(problem.accesses.getNumIndices()))
      outlines.push_back({/*allowsTensorCores=*/false, vector, fill});
    for (int64_t halvings : {0, 1})
      for (bool isSplit : {false, true})
        outlines.push_back({/*allowsTensorCores=*/false, -1, fill, -1,
                            /*isStaged=*/true, halvings, isSplit});
  }
  IndexSet direct = problem.accesses.getDirect();
  for (int64_t across : direct.set_bits())
    for (int64_t vector : llvm::seq(problem.accesses.getNumIndices()))
      if (vector != across && !problem.hasRuns &&
          llvm::any_of(ArrayRef(problem.accesses.all)
                           .drop_front(problem.accesses.numTensors),
                       [&](const Access &access) {
                         return getContiguousIndex(access) == vector;
                       }))
        outlines.push_back({/*allowsTensorCores=*/false, vector, {}, across});
  return outlines;
}

/// The registers for a lane's part of one step's factors and sums.
static int64_t countRegisters(const Problem &problem, ScheduleAttr schedule) {
  if (schedule.getFamily() != Family::Lanes || schedule.isStaged())
    return 0;
  const Accesses &accesses = problem.accesses;
  int64_t elements = 0;
  for (const Access &access :
       ArrayRef(accesses.all).drop_front(accesses.numTensors)) {
    int64_t own = 1;
    IndexSet indices = accesses.getIndices(access);
    for (unsigned index : indices.set_bits())
      own *= schedule.getTile()[index] / schedule.getLayout().getLanes()[index];
    elements += own;
  }
  return elements * getBytes(problem.sum) / 4;
}

/// A GPU starts one thread block in a cycle, so short workers need large ones.
static ScheduleAttr enlargeBlocks(const Problem &problem,
                                  ScheduleAttr schedule) {
  constexpr double kSecondsOfBlock = 6e-10, kLargestShare = 0.15;
  constexpr int64_t kMostThreads = 512, kFewRegisters = 32;
  if (!problem.target.isGpu() || schedule.getFamily() != Family::Lanes ||
      schedule.getLayout().getTeamSize() > 32 ||
      !schedule.getUnroll().empty() || problem.hasRuns || problem.wide ||
      countRegisters(problem, schedule) > kFewRegisters)
    return schedule;
  KernelCost cost = KernelCost::of(problem, schedule);
  // A fill is not measured, and gains nothing from small blocks.
  double allowed = problem.accesses.all.size() == 1
                       ? 0
                       : kLargestShare * cost.getSeconds(problem.target);
  Draft draft(schedule);
  for (;
       draft.threads < kMostThreads && cost.blocks * kSecondsOfBlock > allowed;
       cost.blocks /= 2)
    draft.threads *= 2;
  return draft.get();
}

/// Lets the threads that a scatter would leave idle share its terms, each with
/// a copy of the output.
static ScheduleAttr addCopiesOnCores(const Problem &problem,
                                     ScheduleAttr schedule) {
  // A copy must be cleared and added up, and its thread woken.
  constexpr double kWritesToACell = 8, kFewestWrites = 1 << 15;
  const Accesses &accesses = problem.accesses;
  IndexSet scattered = accesses.getScattered();
  if (problem.cells == 0 || problem.deterministic || problem.wide ||
      !schedule.getUnroll().empty() || scattered.none() ||
      !llvm::all_of(scattered.set_bits(), [&](unsigned index) {
        return schedule.getRun()[index] == 0;
      }))
    return schedule;
  double workers = 1, writes = 1;
  unsigned longest = scattered.find_first();
  for (auto [index, length] : llvm::enumerate(schedule.getRun())) {
    int64_t extent = accesses.getEstimate(index);
    workers *= length > 0 ? double(llvm::divideCeil(extent, length)) : 1;
    writes *= scattered[index] ? double(extent) : 1;
    if (scattered[index] && extent > accesses.getEstimate(longest))
      longest = index;
  }
  Draft draft(schedule);
  draft.copies = int64_t(std::min(
      problem.target.units / workers,
      writes / std::max(kFewestWrites, kWritesToACell * accesses.targets)));
  if (draft.copies < 2)
    return schedule;
  draft.run[longest] = llvm::alignTo(
      llvm::divideCeil(accesses.getEstimate(longest), draft.copies),
      draft.tile[longest]);
  return draft.get();
}

/// Gives a scatter enough copies of its output that their lines are no
/// bottleneck.
static ScheduleAttr addCopies(const Problem &problem, ScheduleAttr schedule) {
  constexpr double kMostCopies = 1024;
  if (!schedule.isForGpu())
    return addCopiesOnCores(problem, schedule);
  if (schedule.getFamily() != Family::Lanes || problem.accesses.targets == 0 ||
      problem.hasRuns || problem.conditional || problem.wide ||
      !schedule.getUnroll().empty() || problem.accesses.getScattered().none())
    return schedule;
  KernelCost cost = KernelCost::of(problem, schedule);
  const ::insum::KernelRates &rates = problem.target.getKernelRates();
  if (cost.atomics == 0)
    return schedule;
  Draft draft(schedule);
  draft.copies =
      roundUp(std::min(kMostCopies, 4 * cost.collisions * rates.collision /
                                        (cost.atomics * rates.atomic)));
  ScheduleAttr copied = draft.get();
  double toBeat =
      (1 - kClearShare) * cost.getSeconds(problem.target) - kClearSeconds;
  return KernelCost::of(problem, copied).getSeconds(problem.target) < toBeat
             ? copied
             : schedule;
}

/// The same scatter with its sums in shared memory, or null if they do not fit.
static ScheduleAttr addTable(const Problem &problem, ScheduleAttr schedule) {
  constexpr int64_t kThreads = 512, kMostBytes = 32 << 10, kMostRegisters = 64;
  if (problem.cells == 0 ||
      problem.cells * double(getBytes(problem.sum)) > kMostBytes ||
      schedule.getFamily() != Family::Lanes ||
      schedule.getLayout().getTeamSize() > 32 ||
      !schedule.getUnroll().empty() || problem.wide ||
      KernelCost::of(problem, schedule).atomics == 0 ||
      countRegisters(problem, schedule) > kMostRegisters)
    return nullptr;
  Draft draft(schedule);
  draft.threads = kThreads;
  draft.table = int64_t(problem.cells);
  return draft.get();
}

static SmallVector<Candidate> rank(const Problem &problem, int64_t cells) {
  SmallVector<Candidate> all;
  SmallVector<ScheduleAttr> schedules;
  for (const Outline &outline : listOutlines(problem))
    if (ScheduleAttr schedule = Chooser(problem, outline, cells).choose())
      schedules.append({addCopies(problem, enlargeBlocks(problem, schedule)),
                        addTable(problem, schedule)});
  for (ScheduleAttr schedule : schedules) {
    if (!schedule ||
        (!all.empty() && countRegisters(problem, schedule) > 256) ||
        llvm::any_of(all, [&](const Candidate &known) {
          return known.schedule == schedule;
        }))
      continue;
    Candidate &added = all.emplace_back(Candidate{schedule});
    if (!problem.target.isGpu()) {
      added.seconds = estimateOnCores(problem, schedule);
      continue;
    }
    KernelCost cost = KernelCost::of(problem, schedule);
    added.seconds = cost.getSeconds(problem.target);
    added.counts = cost.str();
  }
  double toBeat = (1 - kClearShare) * all[0].seconds - kClearSeconds;
  bool isBeaten = llvm::any_of(all, [&](const Candidate &each) {
    // The model underrates what a product of matrices costs without staging,
    // so staging needs no margin.
    return each.seconds < (each.schedule.isStaged() &&
                                   all[0].schedule.getFamily() == Family::Lanes
                               ? all[0].seconds - kClearSeconds
                               : toBeat);
  });
  // An insertion sort, so that a tie keeps its order.
  auto isFaster = [](const Candidate &left, const Candidate &right) {
    return left.seconds < right.seconds;
  };
  for (Candidate *first = all.begin() + !isBeaten, *next = first;
       next < all.end(); ++next)
    std::rotate(std::upper_bound(first, next, *next, isFaster), next, next + 1);
  return all;
}

SmallVector<Candidate> rankSchedules(const Problem &problem) {
  SmallVector<int64_t> indices = findTableIndices(problem.accesses);
  std::optional<Unrolling> unrolling;
  if (StringRef obstacle; !indices.empty() && problem.product &&
                          !problem.clear && !problem.hasRuns &&
                          !problem.sum.isInteger())
    unrolling = Unrolling::of(problem.accesses, indices, obstacle);
  Problem seen = problem;
  if (unrolling)
    seen.accesses = unrolling->accesses;
  else if (!problem.target.isGpu())
    seen.accesses = slideWindows(problem.accesses);
  return rank(seen, unrolling ? unrolling->cells.size() : 1);
}

} // namespace mlir::insum
