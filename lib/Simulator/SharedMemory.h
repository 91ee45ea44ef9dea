//===- SharedMemory.h - Shared memory that detects races ------------------===//
//
// Two accesses to a byte race unless both are reads, both are atomic, or one is
// ordered before the other: by program order, a block barrier, or a chain of
// warp barriers. Shuffles, votes and matrix instructions order no memory. The
// verdict therefore does not depend on the order in which lanes happen to run.
//
// One clock ticks at every barrier of either kind, and accesses are stamped
// with it. If lane 0 writes at time 4 and then meets lane 1 at a warp barrier,
// which makes the time 5, lane 1 has seen all that lane 0 did before 5 and may
// read. Lane 2 has not, until it meets either of them.
//
// An mbarrier carries what its arriving lanes have seen to each warp that waits
// for it. What an ordinary access wrote reaches wgmma only through a proxy
// fence, in the writer's warp or the reader's.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_LIB_SIMULATOR_SHAREDMEMORY_H
#define INSUM_LIB_SIMULATOR_SHAREDMEMORY_H

#include "Lanes.h"

#include <array>
#include <vector>

namespace insum::sim {

class SharedMemory {
public:
  using Time = uint64_t;
  /// For each lane of the block, the time before which all it did is seen.
  using Clock = std::vector<Time>;

  SharedMemory(int bytes, int warps);

  /// Forgets all that earlier blocks wrote.
  void beginBlock();
  /// Of the first `threads`, or with 0, of all.
  void blockBarrier(int threads = 0);
  void warpBarrier(int warp, LaneMask lanes);
  /// Adds to `clock` all that `thread` has done and seen.
  void release(int thread, Clock &clock);
  void acquire(int warp, const Clock &clock);
  void fenceAsyncProxy(int warp) { seen[warp].fenced = ++now; }

  /// Checks and records an access, and returns its host address.
  char *access(Origin origin, AccessKind kind, Address address, uint32_t bytes,
               uint32_t alignment);

  /// A read of 16 bytes by wgmma.
  const char *readAsync(Origin origin, Address address);

  /// Reserves the destination of an async copy: any access faults until
  /// `landCopy`, which counts as the write and returns the host address.
  void beginCopy(Origin origin, Address address, uint32_t bytes,
                 bool byAsyncProxy = false);
  char *landCopy(Address address, uint32_t bytes);

private:
  /// Lanes of one warp that read, or updated atomically, in the same way.
  struct Visit {
    Time time;
    Site site;
    LaneMask lanes;
    uint8_t warp;
    AccessKind kind;
  };

  /// The history of a run of bytes that have only been accessed together.
  struct Cell {
    Origin writer;
    Time written = 0;
    bool inFlight = false;
    bool byAsyncProxy = false;
    /// Since the write, each lane's latest visit of each kind.
    std::vector<Visit> visits;
  };

  /// What the lanes of a warp have seen of each other: lane `a` has seen all
  /// that lane `b` did before `pairs[a][b]`, or before `whole`.
  struct Seen {
    Time whole = 0;
    std::array<std::array<Time, warpSize>, warpSize> pairs = {};
    /// What mbarriers have brought, and the time of the last proxy fence.
    Clock acquired;
    Time fenced = 0;
  };

  struct Access {
    Origin origin;
    AccessKind kind;
    int32_t offset;
    uint32_t bytes;
  };

  template <typename... Parts>
  [[noreturn]] static void refuse(const Access &access, const char *problem,
                                  Parts... details);
  [[noreturn]] static void reportRace(const Access &access, const char *what,
                                      Origin other);

  /// Returns those of `lanes` in `warp` whose accesses at `time` are not
  /// ordered before what `thread` does now.
  LaneMask unordered(int thread, int warp, LaneMask lanes, Time time) const;
  void splitCells();
  void record(const Access &access, Cell &cell);

  std::vector<char> data;
  /// Cells halve whenever an access would cover part of one, so a kernel that
  /// moves 16 bytes at a time pays for one cell and not for sixteen.
  int cellShift = 4;
  std::vector<Cell> cells;
  std::vector<Seen> seen;
  Time now = 0;
  Time blockStart = 0;
  Time lastBarrier = 0;
};

} // namespace insum::sim

#endif // INSUM_LIB_SIMULATOR_SHAREDMEMORY_H
