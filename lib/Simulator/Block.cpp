//===- Block.cpp - The lanes of one thread block and their turns ----------===//

#include "Block.h"

#include "Permutation.h"

#include <algorithm>
#include <cstdlib>
#include <functional>

using namespace insum::sim;

/// A warp's turn ends after this many rounds, so that one which polls memory
/// lets the warp that it is waiting for run.
constexpr int roundsPerTurn = 4096;

static int countWarps(const Launch &launch) {
  return (launch.threads + warpSize - 1) / warpSize;
}

Warp::Warp(int index, Counters &counters) : index(index), traffic(counters) {
  for (int lane = 0; lane < warpSize; ++lane)
    lanes[lane].thread = index * warpSize + lane;
}

Block::Block(const Launch &launch, const std::vector<Buffer> &buffers)
    : launch(launch), global(buffers),
      shared(launch.sharedBytes, countWarps(launch)) {
  warps.reserve(countWarps(launch));
  for (int warp = 0; warp < countWarps(launch); ++warp)
    warps.emplace_back(warp, counters);
  active = this;
}

Block::~Block() { active = nullptr; }

//===----------------------------------------------------------------------===//
// On a lane's stack
//===----------------------------------------------------------------------===//

void Block::runLane() {
  Block &block = *active;
  block.launch.entry(block.launch.arguments);
  block.warp().live &= ~laneBit(block.lane().indexInWarp());
  block.resumeNext(block.lane().fiber);
}

void Block::abandon() {
  runningLane->fiber.switchTo(scheduler);
  std::abort();
}

/// Lanes hand over to each other directly, which halves the switches.
void Block::resumeNext(Fiber &from) {
  LaneMask &ready = runningWarp->ready;
  if (!ready)
    return from.switchTo(scheduler);
  runningLane = &runningWarp->lanes[firstLane(ready)];
  ready &= ready - 1;
  from.switchTo(runningLane->fiber);
}

void Block::suspend(LaneMask &set, Site site) {
  runningLane->site = site;
  set |= laneBit(runningLane->indexInWarp());
  resumeNext(runningLane->fiber);
}

void Block::waitAtCollective(const Arrival &arrival, Site site) {
  if (!(arrival.mask & laneBit(runningLane->indexInWarp())))
    fault(origin(site), arrival.collective->name,
          " is executed by a lane outside its mask 0x", std::hex, arrival.mask);
  runningLane->arrival = arrival;
  suspend(runningWarp->atCollective, site);
}

void Block::waitAtLoop(Site header, Site site) {
  if (++iterations > launch.loopBudget)
    fault(origin(site), "the block is still looping after ", launch.loopBudget,
          " iterations");
  runningLane->loopHeader = header;
  suspend(runningWarp->atLoop, site);
}

void Block::waitAtBarrier(int threads, Site site) {
  barrierThreads = threads;
  suspend(runningWarp->atBarrier, site);
}

void Block::waitForMbarriers(Site site) {
  suspend(runningWarp->atMbarrier, site);
}

//===----------------------------------------------------------------------===//
// On the scheduler's stack
//===----------------------------------------------------------------------===//

/// Returns the lanes that the collective of `lane` is still waiting for.
static LaneMask missingLanes(const Warp &warp, const Lane &lane) {
  const Arrival &arrival = lane.arrival;
  bool aligned = arrival.collective->aligned;
  LaneMask missing = aligned ? allLanes : arrival.mask & warp.live;
  forEachLane(missing & warp.atCollective, [&](int index) {
    const Lane &other = warp.lanes[index];
    if (other.arrival.collective == arrival.collective &&
        other.arrival.qualifiers == arrival.qualifiers &&
        other.arrival.mask == arrival.mask &&
        (!aligned || other.site == lane.site))
      missing &= ~laneBit(index);
  });
  return missing;
}

bool Block::completeCollectives(Warp &warp) {
  for (LaneMask untried = warp.atCollective; untried;) {
    const Lane &lane = warp.lanes[firstLane(untried)];
    LaneMask missing = missingLanes(warp, lane);
    LaneMask arrived = lane.arrival.mask & warp.live & ~missing;
    untried &= ~arrived;
    if (missing)
      continue;
    lane.arrival.collective->complete(*this, warp, arrived);
    warp.atCollective &= ~arrived;
    warp.ready |= arrived;
  }
  return warp.ready;
}

bool Block::repeatEarliestLoop(Warp &warp) {
  if (!warp.atLoop)
    return false;
  const Lane *earliest = &warp.lanes[firstLane(warp.atLoop)];
  forEachLane(warp.atLoop, [&](int index) {
    const Lane &lane = warp.lanes[index];
    if (std::less<Site>()(lane.site, earliest->site)) {
      earliest = &lane;
      warp.ready = 0;
    }
    if (lane.site == earliest->site)
      warp.ready |= laneBit(index);
  });
  warp.atLoop &= ~warp.ready;
  warp.traffic.close(earliest->loopHeader, earliest->site);
  return true;
}

/// Gives `warp` one turn, and returns whether it could use another.
bool Block::runWarp(Warp &warp) {
  runningWarp = &warp;
  for (int round = 0; round < roundsPerTurn; ++round) {
    if (!warp.ready && !completeCollectives(warp) && !repeatEarliestLoop(warp))
      return false;
    resumeNext(scheduler);
    if (failure)
      std::rethrow_exception(failure);
  }
  return true;
}

/// Says what became of a lane that cannot run.
static std::string describeLane(const Warp &warp, int index, int threads) {
  const Lane &lane = warp.lanes[index];
  if (lane.thread >= threads)
    return "does not exist";
  if (!(warp.live & laneBit(index)))
    return "has exited";
  if (warp.atBarrier & laneBit(index))
    return insum::concat("waits at the barrier at ", lane.site);
  if (warp.atMbarrier & laneBit(index))
    return insum::concat("waits for the mbarrier at ", lane.site);
  return insum::concat("waits at the ", lane.arrival.collective->name,
                       " with mask 0x", std::hex, lane.arrival.mask, " at ",
                       lane.site);
}

/// With every warp stalled, a lane still at a collective will never leave it: a
/// barrier could free its partners only if the lane came too.
void Block::checkForDeadlock() const {
  for (const Warp &warp : warps) {
    if (warp.atMbarrier)
      fault(warp.lanes[firstLane(warp.atMbarrier)].origin(),
            "deadlock: nothing can complete this phase of the mbarrier");
    if (!warp.atCollective)
      continue;
    const Lane &lane = warp.lanes[firstLane(warp.atCollective)];
    int missing = firstLane(missingLanes(warp, lane));
    fault(lane.origin(), "deadlock: ", lane.arrival.collective->name,
          " waits for lane ", warp.lanes[missing].thread, ", which ",
          describeLane(warp, missing, launch.threads));
  }
}

/// The first thread that should be at the barrier and is not, or -1.
int Block::findAbsentee(Site site) const {
  for (int thread = 0; thread < launch.threads; ++thread) {
    const Warp &warp = warps[thread / warpSize];
    int lane = thread % warpSize;
    if (warp.atBarrier & laneBit(lane) ? warp.lanes[lane].site != site
                                       : thread < barrierThreads)
      return thread;
  }
  return -1;
}

/// Returns false if every lane has exited. Hardware would excuse lanes that
/// have exited and pair up different barriers; either is taken for a mistake.
bool Block::releaseBarrier() {
  auto waiting = std::find_if(warps.begin(), warps.end(),
                              [](const Warp &warp) { return warp.atBarrier; });
  if (waiting == warps.end()) {
    checkForDeadlock();
    return false;
  }
  Origin first = waiting->lanes[firstLane(waiting->atBarrier)].origin();
  if (int thread = findAbsentee(first.site); thread >= 0) {
    checkForDeadlock();
    fault(first, "only some lanes reach this barrier: lane ", thread, " ",
          describeLane(warps[thread / warpSize], thread % warpSize,
                       launch.threads));
  }
  shared.blockBarrier(barrierThreads < launch.threads ? barrierThreads : 0);
  for (Warp &warp : warps)
    warp.ready = std::exchange(warp.atBarrier, 0);
  return true;
}

void Block::run(int64_t blockIndex, uint64_t seed) {
  index = blockIndex;
  iterations = 0;
  shared.beginBlock();
  mbarriers.clear();
  for (int thread = 0; thread < launch.threads; ++thread) {
    Warp &warp = warps[thread / warpSize];
    Lane &lane = warp.lanes[thread % warpSize];
    lane.fiber.start(thread, runLane);
    warp.pendingReads.clear();
    lane.copies.clear();
    lane.allocations.clear();
    warp.ready = warp.live |= laneBit(lane.indexInWarp());
  }

  for (uint64_t pass = 0;; ++pass) {
    Permutation order(warps.size(), deriveSeed(seed, pass));
    bool unfinished = false;
    for (size_t turn = 0; turn < warps.size(); ++turn)
      unfinished |= runWarp(warps[order[turn]]);
    if (std::exchange(mbarriersChanged, false)) {
      unfinished = true;
      for (Warp &warp : warps)
        warp.ready |= std::exchange(warp.atMbarrier, 0);
    }
    if (!unfinished && !releaseBarrier())
      break;
  }
  for (Warp &warp : warps)
    warp.traffic.closeAll();
}
