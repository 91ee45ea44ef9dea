//===- Placement.cpp - Where a pattern is, and where it is planned --------===//

#include "Planning.h"
#include "insum/Runtime/Cuda.h"
#include "insum/Runtime/Patterns.h"
#include "insum/Runtime/SharedPattern.h"
#include "insum/Runtime/Uses.h"
#include "insum/Support/BriefLock.h"
#include "insum/Support/Progress.h"
#include <utility>

namespace insum {

const Arrival *SharedPattern::getArrival(int device) const {
  if (blocks)
    return blocks->getArrival(device);
  return isNew && device == home && !arrival->isInDoubt() ? &*arrival : nullptr;
}

void SharedPattern::addRegret(double share) {
  if (blocks)
    return blocks->addRegret(share);
  if (regret = regret + share; regret >= 1)
    commit();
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

/// Makes the plan of a pattern of blocks one for all their cells.
static Plan withCells(Plan plan, const Format &format) {
  plan.valueShape.resize(format.panel > 1 ? 1 : 2);
  plan.valueShape.insert(plan.valueShape.end(), format.block.begin(),
                         format.block.end());
  plan.unit = countElements(format.block);
  return plan;
}

std::optional<Plan> SharedPattern::planAtOnce(const Format &format, int device,
                                              const InsumQueue &queue) {
  const Arrival *came = getArrival(device);
  if (!came || format.block != block)
    return std::nullopt;
  came->precede(queue.stream);
  // Code that was compiled for a format has no other way to earn its plan.
  if (!format.loose)
    addRegret(1.0 / 64);
  SharedPattern &slots = blocks ? *blocks : *this;
  std::optional<Plan> plan = came->plan(
      device == kHost ? *slots.onHost : *slots.placed, format, queue);
  return plan && blocks ? withCells(*plan, format) : plan;
}

/// The plan in which each of its entries takes a slot, or a place in a panel.
Plan SharedPattern::planSlots(const Format &format, int device) {
  const Pattern *there = getPlaced();
  if (there && there->coords.device == device && canPlanOnDevice(format) &&
      (!format.reordered || getCommunities())) {
    const int32_t *order = nullptr;
    if (format.reordered && communities->order)
      order = communities->order->as<int32_t>();
    if (auto plan = planOnDevice(*there, getCensus(), format, order))
      return *plan;
  }
  Format single = format;
  std::fill(single.block.begin(), single.block.end(), 1);
  return buildPlan(getOnHost(), single);
}

/// Plans the blocks, which are few, and then finds each entry's place.
Plan SharedPattern::planBlocks(const Format &format, int device) {
  std::shared_ptr<const Derivation> tiling = getTiling(format.block);
  if (tiling->arrays.empty())
    return withCells(blocks->planSlots(format, device), format);
  Format single = format;
  std::fill(single.block.begin(), single.block.end(), 1);
  Plan plan =
      withCells(buildPlan(tiling->pattern->getOnHost(), single), format);
  const Array &cells = tiling->arrays[0].values;
  if (countElements(plan.valueShape) > INT32_MAX)
    return buildPlan(getOnHost(), format);
  plan.positions = moveCells(
      cells,
      cells.device == kHost ? *plan.positions
                            : cuda::transfer(cells.device, *plan.positions),
      std::exchange(plan.unit, 1));
  return plan;
}

Plan SharedPattern::makePlan(const Format &format, int device) {
  Progress progress("planning");
  Plan plan;
  if (format.dense && block != shape && hasTiling(shape)) {
    plan.valueShape = shape;
    plan.positions = getTiling(shape)->arrays[0].values;
  } else if (!format.dense && !format.twoOfFour && hasTiling(format.block)) {
    plan = planBlocks(format, device);
  } else if (format.block.empty() && !format.dense) {
    plan = planSlots(format, device);
  } else {
    plan = buildPlan(getOnHost(), format);
  }
  if (origin)
    packFromWhole(plan, origin->first, origin->second);
  // Entries that share a position are added on the host, in one order.
  std::optional<Array> positions;
  if (plan.merged)
    positions.swap(plan.positions);
  forEachOwnArray(plan, [&](Array &array) {
    if (array.device != device)
      array = cuda::transfer(device, array);
  });
  if (positions)
    plan.positions = positions;
  return plan;
}

} // namespace insum
