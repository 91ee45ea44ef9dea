//===- MbarrierInstructions.cpp - Mbarriers, and copies of boxes ----------===//
//
// A phase completes when all its arrivals and all its expected bytes have come.
// Copies land only once a lane waits for the phase that they belong to.
//
//===----------------------------------------------------------------------===//

#include "Block.h"
#include "Operands.h"

#include <algorithm>

using namespace insum;
using namespace insum::sim;

static Mbarrier &find(Block &block, Address address, Site site) {
  auto found = block.mbarriers.find(address);
  if (found == block.mbarriers.end())
    fault(block.origin(site), "the mbarrier has not been initialised");
  return found->second;
}

static void update(Block &block, Mbarrier &barrier, Origin origin, bool arrives,
                   int64_t moreBytes) {
  if (arrives && barrier.awaited-- == 0)
    fault(origin, "the mbarrier has more arrivals than its count of ",
          barrier.count);
  barrier.awaitedBytes += moreBytes;
  block.shared.release(origin.thread, barrier.gathering);
  block.mbarriersChanged = true;
  if (barrier.awaited > 0 || barrier.awaitedBytes != 0)
    return;
  ++barrier.phase;
  barrier.awaited = barrier.count;
  barrier.completed = barrier.gathering;
  barrier.acquiredBy = 0;
}

void sim::insumSimMbarrierInit(Address barrier, uint32_t count, Site site) {
  Block::execute([&](Block &block) {
    if (count == 0 || count >= 1 << 20)
      fault(block.origin(site), "an mbarrier cannot count ", count,
            " arrivals");
    block.shared.access(block.origin(site), AccessKind::Write, barrier, 8, 8);
    block.mbarriers[barrier] = {count, count};
  });
}

void sim::insumSimMbarrierArrive(Address barrier, uint32_t bytes, Site site) {
  Block::execute([&](Block &block) {
    Mbarrier &state = find(block, barrier, site);
    block.shared.access(block.origin(site), AccessKind::Atomic, barrier, 8, 8);
    update(block, state, block.origin(site), /*arrives=*/true, bytes);
  });
}

void sim::insumSimMbarrierArriveAfterCopies(Address barrier, Site site) {
  Block::execute([&](Block &block) {
    Lane &lane = block.lane();
    find(block, barrier, site)
        .inFlight.push_back(
            {lane.thread, std::exchange(lane.copies, {}), true});
    block.mbarriersChanged = true;
  });
}

void sim::insumSimMbarrierWait(Address barrier, uint32_t parity, Site site) {
  Block::execute([&](Block &block) {
    Mbarrier &state = find(block, barrier, site);
    while (state.phase % 2 == parity % 2) {
      if (state.inFlight.empty())
        block.waitForMbarriers(site);
      for (const Transfer &transfer : std::exchange(state.inFlight, {})) {
        int64_t bytes = 0;
        for (const AsyncCopy &copy : transfer.copies) {
          copy.land(block.shared);
          bytes += transfer.arrives ? 0 : copy.bytes;
        }
        update(block, state, {transfer.thread, site}, transfer.arrives, -bytes);
      }
    }
    uint32_t warp = uint32_t(1) << block.warp().index;
    if (!(std::exchange(state.acquiredBy, state.acquiredBy | warp) & warp))
      block.shared.acquire(block.warp().index, state.completed);
  });
}

void sim::insumSimFenceAsyncProxy() {
  Block::execute(
      [](Block &block) { block.shared.fenceAsyncProxy(block.warp().index); });
}

//===----------------------------------------------------------------------===//
// Boxes
//===----------------------------------------------------------------------===//

namespace {
/// Its lists start with the last axis.
struct TensorMap {
  Address data;
  int64_t elementBytes, rank;
  int64_t lengths[5], box[5];
};
static_assert(sizeof(TensorMap) <= 128,
              "the driver's descriptor has 128 bytes");
} // namespace

void sim::insumSimEncodeTensorMap(void *map, void *data, int64_t elementBytes,
                                  int64_t rank, const int64_t *sizes) {
  auto *result =
      new (map) TensorMap{reinterpret_cast<Address>(data), elementBytes, rank};
  std::reverse_copy(sizes, sizes + rank, result->lengths);
  std::reverse_copy(sizes + rank, sizes + 2 * rank, result->box);
}

void sim::insumSimCopyBox(Address destination, const void *descriptor,
                          uint32_t rank, const int32_t *coordinates,
                          Address barrier, Site site) {
  Block::execute([&](Block &block) {
    constexpr uint32_t chunk = 16;
    Origin origin = block.origin(site);
    const auto &map = *static_cast<const TensorMap *>(descriptor);
    if (rank != map.rank)
      fault(origin, "a box of ", rank, " axes needs a tensor of as many");
    if (destination % 128 || map.lengths[0] * map.elementBytes % chunk)
      fault(origin, "misaligned box: its destination needs 128 bytes, and the "
                    "tensor's rows 16");
    int64_t elements = 1;
    for (uint32_t axis = 0; axis < rank; ++axis)
      elements *= map.box[axis];
    Transfer transfer{origin.thread, {}, false};
    for (int64_t first = 0; first < elements;
         first += chunk / map.elementBytes) {
      int64_t rest = first, stride = map.elementBytes;
      Address source = map.data;
      bool inside = true;
      for (uint32_t axis = 0; axis < rank; ++axis) {
        int64_t coordinate = coordinates[axis] + rest % map.box[axis];
        inside &= coordinate >= 0 && coordinate < map.lengths[axis];
        source += coordinate * stride;
        rest /= map.box[axis];
        stride *= map.lengths[axis];
      }
      if (inside &&
          !block.global.locate(AccessKind::Read, source, chunk, chunk))
        block.global.refuse(origin, AccessKind::Read, source, chunk, chunk);
      block.counters.sectorsRead +=
          inside && first * map.elementBytes % 32 == 0;
      Address target = swizzle(destination + first * map.elementBytes,
                               map.box[0] * map.elementBytes);
      block.shared.beginCopy(origin, target, chunk, /*byAsyncProxy=*/true);
      transfer.copies.push_back({target, reinterpret_cast<const void *>(source),
                                 chunk, inside ? chunk : 0, 0});
    }
    find(block, barrier, site).inFlight.push_back(std::move(transfer));
    block.mbarriersChanged = true;
  });
}
