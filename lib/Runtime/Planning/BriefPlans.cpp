//===- BriefPlans.cpp - Plans for one call, with no wait ------------------===//

#include "Runner.h"
#include "Runtime/Plans/Planning.h"
#include "insum/Runtime/Arrival.h"
#include "insum/Runtime/Device.h"
#include "insum/Runtime/Patterns.h"
#include "insum/Runtime/Uses.h"
#include <algorithm>

namespace insum {

using namespace steps;

/// The pattern's own arrays, as groups of one.
static Plan viewEntries(const Pattern &pattern, int64_t first) {
  Plan plan;
  plan.valueShape = {pattern.getNumEntries(), 1};
  plan.coordinates = {viewMode(pattern, first)};
  for (int64_t mode = 0; mode < pattern.getNumModes(); ++mode) {
    if (mode == first)
      continue;
    Array &slots = plan.coordinates.emplace_back(viewMode(pattern, mode));
    slots.shape = plan.valueShape;
    slots.strides = {1, 1};
  }
  return plan;
}

static void cutSorted(Plan &plan, const Format &format,
                      const InsumQueue &queue) {
  const Array &rows = plan.coordinates[0];
  int64_t count = rows.shape[0], windows = divideUp(count, format.run);
  // A piece may be twice as long as this.
  int64_t piece =
      format.run *
      (format.split > 0 ? divideUp(format.split, 2 * format.run) : windows + 1);
  int64_t cuts = divideUp(count, piece);
  Runner runner(rows.device, queue, /*lasts=*/false);
  std::vector<Array> arrays = runner.keep({{DType::I32, {windows, 3}},
                                           {DType::I32, {cuts + 1}},
                                           {DType::I32, {cuts, 3}}});
  runner.run(windows,
             CutSorted{rows.as<int32_t>(), count, format.run, piece,
                       arrays[0].as<int32_t>(), arrays[1].as<int32_t>(),
                       arrays[2].as<int32_t>()});
  plan.runs = arrays[0];
  plan.shared = arrays[1];
  plan.merges = arrays[2];
}

/// Runs of whole rows, for the CPU.
static void cutWholeRows(Plan &plan, int64_t run) {
  CutSorted sorted{plan.coordinates[0].as<int32_t>(), plan.valueShape[0]};
  std::vector<int32_t> table;
  for (int64_t begin = 0, end = 0; begin < sorted.count; begin = end) {
    end = std::min(begin + run, sorted.count) - 1;
    end += sorted.measure(end, 1);
    table.insert(table.end(), {int32_t(begin), int32_t(end), -1});
  }
  plan.runs = Array::allocate(DType::I32, {int64_t(table.size()) / 3, 3});
  std::copy(table.begin(), table.end(), plan.runs->as<int32_t>());
  plan.shared = Array::allocate(DType::I32, {0});
  plan.merges = Array::allocate(DType::I32, {0, 3});
}

static Plan sortAtOnce(const Pattern &pattern, Format format,
                       const InsumQueue &queue) {
  format.run = std::max<int64_t>(format.run, 1);
  Plan plan =
      planList({viewMode(pattern, format.mode), pattern.shape[format.mode]},
               format, queue);
  plan.sources = plan.coordinates.back();
  plan.coordinates.pop_back();
  int64_t slots = plan.valueShape[0], others = pattern.getNumModes() - 1;
  Runner runner(pattern.coords.device, queue, /*lasts=*/false);
  Array all = runner.keep({{DType::I32, {others, slots}}})[0];
  runner.run(slots, FillSlots{getEntries(pattern), int32_t(format.mode), slots,
                              plan.sources->as<int32_t>(), all.as<int32_t>()});
  for (int64_t other = 0; other < others; ++other)
    plan.coordinates.push_back({all.data + 4 * other * slots,
                                DType::I32,
                                plan.valueShape,
                                {1, 1},
                                all.device,
                                all.owner});
  return plan;
}

std::optional<Plan> Arrival::plan(const Pattern &pattern, const Format &format,
                                  const InsumQueue &queue) const {
  if (format.group != 1 || format.gang > 0 || format.reordered ||
      !canPlanOnDevice(format) || pattern.coords.dtype != DType::I32)
    return std::nullopt;
  bool isInPlace = format.mode == sortedMode &&
                   (!format.complete || occupied == pattern.shape[sortedMode]);
  bool isOnHost = pattern.coords.device == kHost;
  if (isInPlace &&
      (format.run == 0 ||
       (format.loose ? format.run > 1 : isOnHost && format.split == 0))) {
    Plan plan = viewEntries(pattern, sortedMode);
    if (format.run > 0)
      format.loose ? cutSorted(plan, format, queue)
                   : cutWholeRows(plan, format.run);
    return plan;
  }
  bool isExact = format.run == 0
                     ? !format.complete
                     : format.run == 1 && format.split == 0 && format.complete;
  if ((!format.loose && !isExact) ||
      !canPlanList(pattern.getNumEntries(), pattern.shape[format.mode],
                   pattern.coords.device))
    return std::nullopt;
  cuda::Uses uses(pattern.coords.device, queue);
  uses.add(pattern.coords.owner);
  return sortAtOnce(pattern, format, queue);
}

} // namespace insum
