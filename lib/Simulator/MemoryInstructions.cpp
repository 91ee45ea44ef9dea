//===- MemoryInstructions.cpp - Loads, stores, atomics and copies ---------===//

#include "Block.h"

#include <algorithm>
#include <cmath>
#include <cstring>

using namespace insum;
using namespace insum::sim;

/// What a GPU allows one thread.
constexpr uint64_t maxPrivateBytes = 512 * 1024;

static bool isShared(Address address) {
  return address >> 32 == sharedWindow >> 32;
}

/// Returns whether the access is to the running lane's private memory.
static bool accessPrivate(Block &block, AccessKind kind, Address address,
                          uint32_t bytes, uint32_t alignment, Site site) {
  for (const PrivateAllocation &allocation : block.lane().allocations) {
    if (!contains(reinterpret_cast<Address>(allocation.storage.data()),
                  allocation.storage.size(), address, 1))
      continue;
    auto refuse = [&](const char *problem, auto... details) {
      fault(block.origin(site), problem, describe(kind), " of ", bytes,
            " bytes at offset ", int64_t(address - allocation.begin),
            " of private memory", details...);
    };
    if (!contains(allocation.begin, allocation.bytes, address, bytes))
      refuse("out-of-bounds ", ", which has ", allocation.bytes, " bytes");
    if (address & (alignment - 1))
      refuse("misaligned ", ", expected alignment ", alignment);
    return true;
  }
  return false;
}

/// Checks an access to a buffer, and returns its place on the device.
static uint64_t locateGlobal(Block &block, AccessKind kind, Address address,
                             uint32_t bytes, uint32_t alignment, Site site) {
  if (auto place = block.global.locate(kind, address, bytes, alignment))
    return *place;
  block.global.refuse(block.origin(site), kind, address, bytes, alignment);
}

static void addTraffic(Block &block, Route route, uint64_t address,
                       uint32_t bytes, uint32_t alignment, Site site) {
  block.warp().traffic.add(site, route, block.lane().indexInWarp(), address,
                           bytes, alignment);
}

static void *accessGlobal(Block &block, AccessKind kind, Address address,
                          uint32_t bytes, uint32_t alignment, Site site) {
  addTraffic(block,
             kind == AccessKind::Read ? Route::GlobalRead : Route::GlobalWrite,
             locateGlobal(block, kind, address, bytes, alignment, site), bytes,
             alignment, site);
  return reinterpret_cast<void *>(address);
}

static void *accessGeneric(Block &block, AccessKind kind, Address address,
                           uint32_t bytes, uint32_t alignment, Site site) {
  if (isShared(address)) {
    addTraffic(block, Route::Shared, address, bytes, alignment, site);
    return block.shared.access(block.origin(site), kind, address, bytes,
                               alignment);
  }
  if (accessPrivate(block, kind, address, bytes, alignment, site))
    return reinterpret_cast<void *>(address);
  return accessGlobal(block, kind, address, bytes, alignment, site);
}

void *sim::insumSimLoad(Address address, uint32_t bytes, uint32_t alignment,
                        Site site) {
  return Block::execute([&](Block &block) {
    return accessGeneric(block, AccessKind::Read, address, bytes, alignment,
                         site);
  });
}

void *sim::insumSimStore(Address address, uint32_t bytes, uint32_t alignment,
                         Site site) {
  return Block::execute([&](Block &block) {
    return accessGeneric(block, AccessKind::Write, address, bytes, alignment,
                         site);
  });
}

void *sim::insumSimAllocate(uint64_t bytes, uint32_t alignment, Site site) {
  return Block::execute([&](Block &block) {
    if (bytes > maxPrivateBytes)
      fault(block.origin(site), "private allocation of ", bytes,
            " bytes, expected at most ", maxPrivateBytes);
    std::vector<PrivateAllocation> &all = block.lane().allocations;
    auto found = std::find_if(all.begin(), all.end(),
                              [&](auto &old) { return old.site == site; });
    PrivateAllocation &allocation =
        found == all.end() ? all.emplace_back() : *found;

    // The margins let a near miss be reported against this allocation. Set bits
    // make what is read before it is written a NaN, and the same in every run.
    uint64_t margin = std::max<uint64_t>(alignment, 64);
    allocation.storage.assign(bytes + 3 * margin, char(-1));
    auto storage = reinterpret_cast<Address>(allocation.storage.data());
    allocation.site = site;
    allocation.begin = (storage + 2 * margin) & ~(margin - 1);
    allocation.bytes = bytes;
    return reinterpret_cast<void *>(allocation.begin);
  });
}

//===----------------------------------------------------------------------===//
// Atomics
//===----------------------------------------------------------------------===//

static float flushSubnormal(float value) {
  return std::fpclassify(value) == FP_SUBNORMAL ? std::copysign(0.0f, value)
                                                : value;
}

/// In global memory, though not in shared memory, an atomic f32 addition treats
/// subnormal operands and sums as zeros of the same sign.
static float addFlushing(float a, float b) {
  return flushSubnormal(flushSubnormal(a) + flushSubnormal(b));
}

void *sim::insumSimAtomic(Address address, uint32_t bytes, Site site) {
  return Block::execute([&](Block &block) {
    ++block.counters.atomics;
    return accessGeneric(block, AccessKind::Atomic, address, bytes, bytes,
                         site);
  });
}

float sim::insumSimAtomicAddF32(Address address, float value, Site site) {
  auto *target =
      static_cast<float *>(insumSimAtomic(address, sizeof(float), site));
  float old = *target;
  *target = isShared(address) ? old + value : addFlushing(old, value);
  return old;
}

void sim::insumSimReduceAddF32(Address address, uint32_t count, float x,
                               float y, float z, float w, Site site) {
  Block::execute([&](Block &block) {
    ++block.counters.atomics;
    uint32_t bytes = count * sizeof(float);
    auto *target = static_cast<float *>(
        accessGlobal(block, AccessKind::Atomic, address, bytes, bytes, site));
    const float values[] = {x, y, z, w};
    for (uint32_t i = 0; i < count; ++i)
      target[i] = addFlushing(target[i], values[i]);
  });
}

//===----------------------------------------------------------------------===//
// Async copies
//===----------------------------------------------------------------------===//

void sim::insumSimCopyAsync(Address destination, Address source, uint32_t bytes,
                            uint32_t sourceBytes, Site site) {
  Block::execute([&](Block &block) {
    if (sourceBytes > bytes)
      fault(block.origin(site), "async copy of ", bytes,
            " bytes has a source size of ", sourceBytes);
    // However little of it is read, the source is one aligned piece.
    if (sourceBytes)
      addTraffic(block, Route::GlobalRead,
                 locateGlobal(block, AccessKind::Read, source, sourceBytes,
                              bytes, site),
                 bytes, bytes, site);
    addTraffic(block, Route::Shared, destination, bytes, bytes, site);
    block.shared.beginCopy(block.origin(site), destination, bytes);
    Lane &lane = block.lane();
    lane.copies.push_back({destination, reinterpret_cast<const void *>(source),
                           bytes, sourceBytes, lane.committedGroups});
  });
}

void AsyncCopy::land(SharedMemory &shared) const {
  char *target = shared.landCopy(destination, bytes);
  std::memset(target, 0, bytes);
  if (sourceBytes)
    std::memcpy(target, source, sourceBytes);
}

void sim::insumSimCommitGroup() {
  Block::execute([](Block &block) { ++block.lane().committedGroups; });
}

void sim::insumSimWaitGroup(uint32_t pendingGroups) {
  Block::execute([&](Block &block) {
    // Empty groups count, and copies that were never committed do not land.
    Lane &lane = block.lane();
    auto copy = lane.copies.begin();
    for (; copy != lane.copies.end() &&
           copy->group + pendingGroups < lane.committedGroups;
         ++copy)
      copy->land(block.shared);
    lane.copies.erase(lane.copies.begin(), copy);
  });
}
