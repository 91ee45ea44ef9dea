//===- Placement.cpp - Where a pattern is, and whether it is new ----------===//

#include "Planning.h"
#include "insum/Runtime/Cuda.h"
#include "insum/Runtime/Patterns.h"
#include "insum/Runtime/SharedPattern.h"
#include "insum/Runtime/Uses.h"
#include "insum/Support/BriefLock.h"

namespace insum {

const Arrival *SharedPattern::getArrival(int device) const {
  if (blocks)
    return blocks->getArrival(device);
  return isNew && device == home && !arrival->isInDoubt() ? &*arrival : nullptr;
}

void SharedPattern::addRegret(double share, std::optional<int64_t> capacity) {
  if (blocks)
    return blocks->addRegret(share);
  // A host that runs far ahead of its GPU would otherwise go on losing.
  constexpr double kMostRegret = 2;
  regret = regret + share;
  if (regret < 1)
    return;
  // A call that works without a plan must not fail for want of room for one,
  // which is twice its coordinates and values in f32.
  if (home != kHost &&
      !cuda::SideStream(home).hasRoomFor(8 * (shape.size() + 1) * entries))
    regret = 0;
  else if (measureAhead(capacity, /*mayWait=*/regret >= kMostRegret))
    commit();
}

void SharedPattern::makeNewAgain() {
  if (blocks)
    return blocks->makeNewAgain();
  if (!wasNew)
    return;
  regret = 0;
  isSettled = home == kHost;
  isNew = true;
}

void SharedPattern::commit() {
  if (blocks)
    blocks->commit();
  else if (isNew && !arrival->isCaptured)
    isNew = false;
}

void SharedPattern::settle() {
  if (isSettled)
    return;
  cuda::Scope scope(home);
  arrival->await();
  isSettled = true;
  isNew = false;
}

std::optional<Array> SharedPattern::findCoordinates(int64_t mode, int device,
                                                    const InsumQueue &queue) {
  if (device == kHost)
    return std::nullopt;
  const Arrival *came = getArrival(device);
  if (came)
    came->precede(queue.stream);
  if (came && blocks) {
    cuda::Uses uses(device, queue);
    uses.add(blocks->placed->coords.owner);
    return viewMode(expandBlocks(*blocks->placed, block, &queue), mode);
  }
  const Pattern *there = came ? &*placed : getPlaced();
  if (!there || there->coords.device != device)
    return std::nullopt;
  return viewMode(*there, mode);
}

const Pattern &SharedPattern::getOnHost() {
  settle();
  auto lock = lockBriefly();
  if (onHost)
    return *onHost;
  std::optional<Pattern> fetched = placed;
  lock.unlock();
  if (blocks)
    fetched = expandBlocks(blocks->getOnHost(), block);
  else
    fetched->coords = cuda::transfer(kHost, fetched->coords);
  auto again = lockBriefly();
  return onHost ? *onHost : onHost.emplace(*fetched);
}

void SharedPattern::placeOn(int device) {
  if (blocks)
    return blocks->placeOn(device);
  if (!block.empty() || !suitsSteps(shape, entries, device))
    return;
  auto lock = lockBriefly();
  if (placed)
    return;
  Pattern sent = *onHost;
  lock.unlock();
  if (device != kHost)
    sent.coords = cuda::transfer(device, sent.coords);
  auto again = lockBriefly();
  if (!placed)
    placed = sent;
}

const Pattern *SharedPattern::getPlaced() {
  settle();
  auto lock = lockBriefly();
  if (!placed && blocks && blocks->placed &&
      suitsSteps(shape, entries, blocks->placed->coords.device)) {
    lock.unlock();
    blocks->settle();
    Pattern expanded = expandBlocks(*blocks->placed, block);
    lock.lock();
    if (!placed)
      placed = expanded;
  }
  return placed && suitsSteps(shape, entries, placed->coords.device) ? &*placed
                                                                     : nullptr;
}

std::shared_ptr<SharedPattern> SharedPattern::copy() {
  if (blocks)
    return std::make_shared<SharedPattern>(blocks->copy(), block);
  auto result = std::make_shared<SharedPattern>(getOnHost(), block);
  auto lock = lockBriefly();
  result->placed = placed;
  return result;
}

} // namespace insum
