//===- Block.h - The lanes of one thread block and their turns ------------===//
//
// A lane runs until it exits or has to wait: at a collective, at a barrier, for
// an mbarrier, or at the end of a loop iteration. When no lane of a warp can
// run, the warp completes the collectives whose lanes have all come. Failing
// that, it lets the loop that ends earliest in the program go round again,
// which brings diverged lanes back together much as hardware does. A warp keeps
// its turn for as long as it can, so warps drift as far apart as the barriers
// allow.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_LIB_SIMULATOR_BLOCK_H
#define INSUM_LIB_SIMULATOR_BLOCK_H

#include "Fiber.h"
#include "GlobalMemory.h"
#include "SharedMemory.h"
#include "Traffic.h"

#include <exception>
#include <map>

namespace insum::sim {

class Block;
struct Warp;

/// An instruction that lanes of a warp execute together.
struct Collective {
  const char *name;
  /// PTX's `.aligned`: all 32 lanes must come to the very same instruction.
  /// Otherwise any with equal qualifiers and mask match, and lanes that have
  /// exited are not waited for.
  bool aligned;
  /// Reads and writes the operands of `lanes`, which have all arrived.
  void (*complete)(Block &block, Warp &warp, LaneMask lanes);
};

/// A lane's part in a collective.
struct Arrival {
  const Collective *collective;
  uint32_t qualifiers;
  LaneMask mask;
  void *operands;
};

struct AsyncCopy {
  Address destination;
  const void *source;
  uint32_t bytes;
  uint32_t sourceBytes;
  uint64_t group;

  void land(SharedMemory &shared) const;
};

/// Copies that complete on an mbarrier, by their bytes or as one arrival.
struct Transfer {
  int thread;
  std::vector<AsyncCopy> copies;
  bool arrives;
};

struct Mbarrier {
  uint32_t count = 0, awaited = 0;
  int64_t awaitedBytes = 0;
  uint64_t phase = 0;
  std::vector<Transfer> inFlight;
  /// What this phase has gathered, and what the last one did.
  SharedMemory::Clock gathering, completed;
  /// The warps that have acquired `completed`.
  uint32_t acquiredBy = 0;
};

/// What a wgmma reads, at any time until its group is waited for.
struct PendingRead {
  Address address;
  Site site;
  uint64_t group;
};

struct PrivateAllocation {
  Site site;
  std::vector<char> storage;
  Address begin;
  uint64_t bytes;
};

struct Lane {
  Fiber fiber;
  int thread = 0;
  /// Where the lane last waited, and for what.
  Site site = nullptr;
  Site loopHeader = nullptr;
  Arrival arrival = {};
  /// Copies in flight, oldest first.
  std::vector<AsyncCopy> copies;
  uint64_t committedGroups = 0;
  std::vector<PrivateAllocation> allocations;

  int indexInWarp() const { return thread % warpSize; }
  Origin origin() const { return {thread, site}; }

  template <typename Operands>
  Operands *operands() const {
    return static_cast<Operands *>(arrival.operands);
  }
};

struct Warp {
  Warp(int index, Counters &counters);

  int index;
  std::array<Lane, warpSize> lanes;
  Traffic traffic;
  /// Lanes that exist and have not exited. Each is running or in exactly one of
  /// the other sets.
  LaneMask live = 0;
  LaneMask ready = 0;
  LaneMask atCollective = 0;
  LaneMask atLoop = 0;
  LaneMask atBarrier = 0;
  LaneMask atMbarrier = 0;
  std::vector<PendingRead> pendingReads;
  uint64_t committedGroups = 0;
};

/// The machine that runs the blocks of one launch, one after another.
class Block {
public:
  Block(const Launch &launch, const std::vector<Buffer> &buffers);
  Block(const Block &) = delete;
  Block &operator=(const Block &) = delete;
  ~Block();

  /// Runs block `index` to its end, or throws a Fault.
  void run(int64_t index, uint64_t seed);

  /// Runs `model(block)` for the calling lane. Every support function goes
  /// through here, so that an exception stops short of the kernel's frames and
  /// is thrown again from `run`.
  template <typename Model>
  static auto execute(Model model) {
    Block &block = *active;
    try {
      return model(block);
    } catch (...) {
      block.failure = std::current_exception();
    }
    // Leaving from inside the handler would leave the exception active.
    block.abandon();
  }

  // The running lane, and the ways in which it can wait.
  Lane &lane() const { return *runningLane; }
  Warp &warp() const { return *runningWarp; }
  Origin origin(Site site) const { return {runningLane->thread, site}; }
  void waitAtCollective(const Arrival &arrival, Site site);
  void waitAtLoop(Site header, Site site);
  void waitAtBarrier(int threads, Site site);
  /// Returns once some lane has set `mbarriersChanged`.
  void waitForMbarriers(Site site);

  const Launch &launch;
  int64_t index = 0;
  Counters counters;
  GlobalMemory global;
  SharedMemory shared;
  std::map<Address, Mbarrier> mbarriers;
  bool mbarriersChanged = false;

private:
  static void runLane();
  [[noreturn]] void abandon();
  void suspend(LaneMask &set, Site site);
  void resumeNext(Fiber &from);

  bool runWarp(Warp &warp);
  bool completeCollectives(Warp &warp);
  bool repeatEarliestLoop(Warp &warp);
  void checkForDeadlock() const;
  int findAbsentee(Site site) const;
  bool releaseBarrier();

  static inline thread_local Block *active = nullptr;

  std::vector<Warp> warps;
  Warp *runningWarp = nullptr;
  Lane *runningLane = nullptr;
  Fiber scheduler;
  uint64_t iterations = 0;
  /// How many of the first threads the latest barrier is for.
  int barrierThreads = 0;
  std::exception_ptr failure;
};

} // namespace insum::sim

#endif // INSUM_LIB_SIMULATOR_BLOCK_H
