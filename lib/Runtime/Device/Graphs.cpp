//===- Graphs.cpp - Keeping what a captured graph uses --------------------===//

#include "Graphs.h"
#include "CudaDriver.h"
#include "insum/Runtime/Cuda.h"
#include <atomic>
#include <map>
#include <mutex>
#include <pthread.h>
#include <set>

namespace insum::cuda {

/// Witnesses hold at most one part in this many of a GPU's memory.
static constexpr size_t kWitnessedShare = 64;
/// What an owner counts as at least. The size of loaded code is not known.
static constexpr size_t kLeastBytes = 64 << 10;

namespace {
using Owners = std::vector<std::shared_ptr<void>>;

struct Witnessed {
  void *address;
  int device;
  size_t bytes = 0;
  std::set<std::shared_ptr<void>, std::owner_less<>> owners;
};

struct Witnesses {
  std::mutex mutex;
  std::map<unsigned long long, Witnessed> all;
  size_t bytes[kMostGpus] = {};
};
} // namespace

static Witnesses &getWitnesses() {
  // The child of a fork has no GPU, and a vanished thread may hold the lock.
  static Witnesses *witnesses = [] {
    pthread_atfork(nullptr, nullptr, [] { witnesses = new Witnesses; });
    return new Witnesses;
  }();
  return *witnesses;
}

/// The driver never gives two allocations the same number. It is 0 for memory
/// that has been freed.
static unsigned long long identifyAllocation(void *address) {
  unsigned long long number = 0;
  int result = getDriver().cuPointerGetAttribute(&number, kBufferId, address);
  return result == 0 ? number : 0;
}

void releaseWitnessed() {
  Witnesses &witnesses = getWitnesses();
  // Destroyed after the lock has gone.
  std::vector<decltype(Witnessed::owners)> dropped;
  std::lock_guard lock(witnesses.mutex);
  for (auto at = witnesses.all.begin(); at != witnesses.all.end();) {
    Witnessed &held = at->second;
    bool ended = false;
    cleanUpOn(held.device,
              [&] { ended = identifyAllocation(held.address) != at->first; });
    if (!ended) {
      ++at;
      continue;
    }
    witnesses.bytes[held.device] -= held.bytes;
    dropped.push_back(std::move(held.owners));
    at = witnesses.all.erase(at);
  }
}

bool Capture::keepBehindWitness(const std::shared_ptr<void> &owner,
                                size_t bytes) {
  // A stream-ordered allocator has no memory until the graph runs.
  static std::atomic<bool> isStreamOrdered = false;
  const InsumAllocator &allocator = queue.allocator;
  if (!allocator.allocate || !queue.allocatorKnowsGraphs || isStreamOrdered)
    return false;
  Witnesses &witnesses = getWitnesses();
  if (witness == 0) {
    releaseWitnessed();
    void *lent, *pool = nullptr;
    void *address = allocator.allocate(allocator.context, 1, device, &lent);
    if (!address)
      return false;
    witness = identifyAllocation(address);
    getDriver().cuPointerGetAttribute(&pool, kPoolOfMemory, address);
    allocator.release(lent);
    if (witness == 0 || pool) {
      isStreamOrdered = true;
      return false;
    }
    std::lock_guard lock(witnesses.mutex);
    witnesses.all.try_emplace(witness, Witnessed{address, device});
  }
  size_t most = getGpu(device).memoryBytes / kWitnessedShare;
  bytes = std::max(bytes, kLeastBytes);
  std::lock_guard lock(witnesses.mutex);
  auto found = witnesses.all.find(witness);
  if (found == witnesses.all.end())
    return false;
  if (found->second.owners.count(owner))
    return true;
  if (witnesses.bytes[device] + bytes > most)
    return false;
  witnesses.bytes[device] += bytes;
  found->second.bytes += bytes;
  found->second.owners.insert(owner);
  return true;
}

/// A list of owners that lasts as long as `graph` and all that is made of it.
static std::shared_ptr<Owners> attachOwners(void *graph) {
  const Driver &driver = getDriver();
  auto owners = std::make_shared<Owners>();
  auto held = std::make_unique<std::shared_ptr<void>>(owners);
  auto end = [](void *address) {
    std::unique_ptr<std::shared_ptr<void>> ended(
        static_cast<std::shared_ptr<void> *>(address));
    releaseLater(std::move(*ended));
  };
  void *object;
  check(driver.cuUserObjectCreate(&object, held.get(), end, 1, kNoEndWait),
        "attach memory to a graph");
  [[maybe_unused]] void *ownedByObject = held.release();
  check(driver.cuGraphRetainUserObject(graph, object, 1, kMoveReference),
        "attach memory to a graph");
  return owners;
}

void Capture::keep(const std::shared_ptr<void> &owner, size_t bytes,
                   bool isFromCapture) {
  RelaxedCapture relaxed;
  if (!attached && (isFromCapture || !keepBehindWitness(owner, bytes)))
    attached = attachOwners(graph);
  if (attached)
    attached->push_back(owner);
}

} // namespace insum::cuda
