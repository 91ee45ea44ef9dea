//===- SharedMemory.cpp - Shared memory that detects races ----------------===//

#include "SharedMemory.h"

#include "GlobalMemory.h"

#include <algorithm>

using namespace insum::sim;

static int32_t offsetOf(Address address) {
  return int32_t(uint32_t(address) - dynamicSharedBase);
}

SharedMemory::SharedMemory(int bytes, int warps)
    : data(bytes), cells((bytes >> cellShift) + 1), seen(warps) {
  for (Seen &state : seen)
    state.acquired.resize(size_t(warps) * warpSize);
}

void SharedMemory::beginBlock() { blockStart = lastBarrier = ++now; }

void SharedMemory::blockBarrier(int threads) {
  if (threads == 0)
    lastBarrier = ++now;
  Clock clock;
  for (int thread = 0; thread < threads; ++thread)
    release(thread, clock);
  for (int warp = 0; warp < threads / warpSize; ++warp)
    acquire(warp, clock);
}

void SharedMemory::warpBarrier(int warp, LaneMask lanes) {
  if (data.empty())
    return;
  Seen &state = seen[warp];
  ++now;
  if (lanes == allLanes) {
    state.whole = now;
    return;
  }
  std::array<Time, warpSize> merged = {};
  forEachLane(lanes, [&](int lane) {
    for (int other = 0; other < warpSize; ++other)
      merged[other] = std::max(merged[other], state.pairs[lane][other]);
    merged[lane] = now;
  });
  forEachLane(lanes, [&](int lane) { state.pairs[lane] = merged; });
}

static void merge(SharedMemory::Clock &into, const SharedMemory::Clock &from) {
  into.resize(std::max(into.size(), from.size()));
  for (size_t thread = 0; thread < from.size(); ++thread)
    into[thread] = std::max(into[thread], from[thread]);
}

void SharedMemory::release(int thread, Clock &clock) {
  int lane = thread % warpSize;
  const Seen &state = seen[thread / warpSize];
  merge(clock, state.acquired);
  for (int other = 0; other < warpSize; ++other) {
    Time &time = clock[thread - lane + other];
    time = std::max({time, state.whole, state.pairs[lane][other]});
  }
  clock[thread] = ++now;
}

void SharedMemory::acquire(int warp, const Clock &clock) {
  merge(seen[warp].acquired, clock);
}

LaneMask SharedMemory::unordered(int thread, int warp, LaneMask lanes,
                                 Time time) const {
  if (time < lastBarrier)
    return 0;
  const Clock &acquired = seen[thread / warpSize].acquired;
  forEachLane(lanes, [&](int other) {
    if (time < acquired[warp * warpSize + other])
      lanes &= ~laneBit(other);
  });
  if (warp != thread / warpSize)
    return lanes;
  if (time < seen[warp].whole)
    return 0;
  int lane = thread % warpSize;
  lanes &= ~laneBit(lane);
  forEachLane(lanes, [&](int other) {
    if (time < seen[warp].pairs[lane][other])
      lanes &= ~laneBit(other);
  });
  return lanes;
}

template <typename... Parts>
void SharedMemory::refuse(const Access &access, const char *problem,
                          Parts... details) {
  fault(access.origin, problem, describe(access.kind), " of ", access.bytes,
        " bytes at offset ", access.offset, " of shared memory", details...);
}

void SharedMemory::reportRace(const Access &access, const char *what,
                              Origin other) {
  refuse(access, "", " races with the ", what, " by lane ", other.thread,
         " at ", other.site);
}

void SharedMemory::splitCells() {
  std::vector<Cell> halves;
  halves.reserve(2 * cells.size());
  for (const Cell &cell : cells)
    halves.insert(halves.end(), 2, cell);
  cells = std::move(halves);
  --cellShift;
}

void SharedMemory::record(const Access &access, Cell &cell) {
  int thread = access.origin.thread;
  bool isWrite = access.kind == AccessKind::Write;

  if (cell.written < blockStart) {
    if (!isWrite)
      refuse(access, "", ", which nothing wrote");
  } else if (cell.inFlight) {
    if (isWrite)
      reportRace(access, "async copy", cell.writer);
    refuse(access, "", ", where the async copy by lane ", cell.writer.thread,
           " at ", cell.writer.site, " has not landed");
  } else if (unordered(thread, cell.writer.thread / warpSize,
                       laneBit(cell.writer.thread % warpSize), cell.written)) {
    reportRace(access, "write", cell.writer);
  }

  // The new visit supersedes this lane's earlier ones, which bounds the list.
  auto warp = uint8_t(thread / warpSize);
  LaneMask self = laneBit(thread % warpSize);
  bool merged = false;
  auto kept = cell.visits.begin();
  for (Visit &visit : cell.visits) {
    if (visit.kind != access.kind) {
      if (LaneMask rivals =
              unordered(thread, visit.warp, visit.lanes, visit.time))
        reportRace(access, describe(visit.kind),
                   {visit.warp * warpSize + firstLane(rivals), visit.site});
    } else if (visit.warp == warp) {
      bool same = visit.time == now && visit.site == access.origin.site;
      visit.lanes = same ? visit.lanes | self : visit.lanes & ~self;
      merged |= same;
    }
    if (visit.lanes && visit.time >= lastBarrier) {
      if (&*kept != &visit)
        *kept = visit;
      ++kept;
    }
  }

  if (isWrite) {
    cell.writer = access.origin;
    cell.written = now;
    cell.inFlight = cell.byAsyncProxy = false;
    cell.visits.clear();
    return;
  }
  cell.visits.erase(kept, cell.visits.end());
  if (!merged)
    cell.visits.push_back({now, access.origin.site, self, warp, access.kind});
}

char *SharedMemory::access(Origin origin, AccessKind kind, Address address,
                           uint32_t bytes, uint32_t alignment) {
  Access access{origin, kind, offsetOf(address), bytes};
  auto offset = uint32_t(access.offset);
  if (!contains(0, data.size(), offset, bytes))
    refuse(access, "out-of-bounds ", ", which has ", data.size(), " bytes");
  if (address & (alignment - 1))
    refuse(access, "misaligned ", ", expected alignment ", alignment);

  while ((offset | bytes) & ((1u << cellShift) - 1))
    splitCells();
  for (uint32_t at = offset; at < offset + bytes; at += 1u << cellShift)
    record(access, cells[at >> cellShift]);
  return &data[offset];
}

const char *SharedMemory::readAsync(Origin origin, Address address) {
  constexpr uint32_t bytes = 16;
  const char *host = access(origin, AccessKind::Read, address, bytes, bytes);
  uint32_t offset = offsetOf(address);
  for (uint32_t at = offset; at < offset + bytes; at += 1u << cellShift) {
    const Cell &cell = cells[at >> cellShift];
    if (!cell.byAsyncProxy &&
        cell.written >= std::max(seen[origin.thread / warpSize].fenced,
                                 seen[cell.writer.thread / warpSize].fenced))
      refuse({origin, AccessKind::Read, int32_t(offset), bytes}, "",
             " has no proxy fence after the write by lane ", cell.writer.thread,
             " at ", cell.writer.site);
  }
  return host;
}

void SharedMemory::beginCopy(Origin origin, Address address, uint32_t bytes,
                             bool byAsyncProxy) {
  access(origin, AccessKind::Write, address, bytes, bytes);
  uint32_t offset = offsetOf(address);
  for (uint32_t at = offset; at < offset + bytes; at += 1u << cellShift) {
    cells[at >> cellShift].inFlight = true;
    cells[at >> cellShift].byAsyncProxy = byAsyncProxy;
  }
}

char *SharedMemory::landCopy(Address address, uint32_t bytes) {
  uint32_t offset = offsetOf(address);
  for (uint32_t at = offset; at < offset + bytes; at += 1u << cellShift) {
    cells[at >> cellShift].inFlight = false;
    cells[at >> cellShift].written = now;
  }
  return &data[offset];
}
