//===- MakePlan.cpp - Which planner builds a format, and where ------------===//

#include "Planning.h"
#include "insum/Runtime/Cuda.h"
#include "insum/Runtime/SharedPattern.h"
#include "insum/Support/Progress.h"
#include <utility>

namespace insum {

/// Makes the plan of a pattern of blocks one for all their cells.
static Plan withCells(Plan plan, const Format &format) {
  plan.valueShape.resize(format.panel > 1 ? 1 : 2);
  plan.valueShape.insert(plan.valueShape.end(), format.block.begin(),
                         format.block.end());
  plan.unit = countElements(format.block);
  return plan;
}

/// Begins to copy the plan's arrays to a device.
static void send(Plan &plan, int device) {
  forEachOwnArray(plan,
                  [&](Array &array) { array = cuda::send(device, array); });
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
    auto build = [&](const Pattern &own) {
      auto order = format.reordered ? getCommunities()->order : std::nullopt;
      if (order && order->device != own.coords.device)
        order = cuda::transfer(own.coords.device, *order);
      return planOnDevice(own, getCensus(), format,
                          order ? order->as<int32_t>() : nullptr);
    };
    if (auto plan = runSteps(*this, *there, build))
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
  // The driver may hold a copy back until the kernels before it have ended.
  if (cells.device == device)
    send(plan, device);
  plan.positions = moveCells(cells, cuda::send(cells.device, *plan.positions),
                             std::exchange(plan.unit, 1));
  return plan;
}

PlacedPlan SharedPattern::makePlan(const Format &format, int device) {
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
  send(plan, device);
  if (positions)
    plan.positions = positions;
  PlacedPlan result{std::move(plan), format, device};
  if (device != kHost)
    result.readiness =
        std::make_shared<cuda::Readiness>(cuda::SideStream(device).getStream());
  return result;
}

} // namespace insum
