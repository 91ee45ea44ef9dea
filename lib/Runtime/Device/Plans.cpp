//===- Plans.cpp - Patterns, statistics and plans, from steps -------------===//

#include "../SortedEntries.h"
#include "Runner.h"
#include "insum/Runtime/Device.h"
#include <algorithm>
#include <numeric>

namespace insum {

using namespace steps;

std::optional<Pattern> copyOnDevice(const Array &coords, const Shape &shape) {
  if (!isIndex(coords.dtype) ||
      intptr_t(coords.data) % getBytes(coords.dtype) != 0 ||
      *std::min_element(shape.begin(), shape.end()) <= 0 ||
      !suitsSteps(shape, coords.shape[1], coords.device))
    return std::nullopt;
  Runner runner(coords.device);
  Pattern pattern = allocatePattern(shape, 0);
  pattern.coords = runner.keep({{DType::I32, coords.shape}})[0];
  auto *isOutside = runner.allocate<int32_t>(1, /*zeroed=*/true);
  runner.run(coords.shape[1],
             CopyCoordinates{getEntries(pattern),
                             coords.data,
                             {coords.strides[0], coords.strides[1]},
                             coords.dtype == DType::I64,
                             isOutside});
  if (runner.read(isOutside, 1)[0])
    return std::nullopt;
  return pattern;
}

Census takeCensus(const Pattern &pattern) {
  const Shape &shape = pattern.shape;
  Runner runner(pattern.coords.device);
  Entries entries = getEntries(pattern);
  int64_t fields = 2 + entries.modes * int64_t(Summarize::kFields);
  auto *flaws = runner.allocate<int32_t>(
      std::accumulate(shape.begin(), shape.end(), fields), /*zeroed=*/true);
  int32_t *tallies = flaws + fields;
  runner.run(entries.count, Tally{entries, flaws, tallies});
  int64_t teams = std::clamp<int64_t>(
      *std::max_element(shape.begin(), shape.end()) >> 12, 1, 256);
  runner.run(teams * entries.modes,
             Summarize{entries, teams, tallies, flaws + 2});

  std::vector<int32_t> found = runner.read(flaws, fields);
  Census census{{}, !found[1], !found[0] && !found[1]};
  auto &[occupied, groups, longest] = census.statistics;
  for (auto summary = found.begin() + 2; summary != found.end();
       summary += Summarize::kFields) {
    groups.insert(groups.end(), summary, summary + Summarize::kOccupied);
    occupied.push_back(summary[Summarize::kOccupied]);
    longest.push_back(summary[Summarize::kLongest]);
  }
  return census;
}

namespace {
struct SortKey {
  const int32_t *values;
  int64_t largest;
};
} // namespace

/// A stable order, with the last key foremost. It is null if all keys are 0.
static const int32_t *sortBy(Runner &runner, const std::vector<SortKey> &keys,
                             int64_t count) {
  int64_t chunks = divideUp(count, SortDigit::kChunk);
  auto *counts = runner.allocate<int64_t>(SortDigit::kDigits * chunks);
  auto *next = runner.allocate<int32_t>(count);
  auto *spare = runner.allocate<int32_t>(count);
  const int32_t *order = nullptr;
  for (auto [values, largest] : keys) {
    for (int shift = 0; largest >> shift != 0; shift += SortDigit::kBits) {
      Keys current{values, order, count};
      runner.run(chunks, SortDigit{current, shift, counts, nullptr});
      runner.scan(counts, SortDigit::kDigits * chunks);
      runner.run(chunks, SortDigit{current, shift, counts, next});
      order = next;
      std::swap(next, spare);
    }
  }
  return order;
}

/// The order of SortedEntries, or null if it is the caller's.
static const int32_t *sortEntries(Runner &runner, const Pattern &pattern,
                                  bool sorted, int64_t first) {
  if (sorted && first == 0)
    return nullptr;
  std::vector<SortKey> keys;
  auto add = [&](int64_t mode) {
    keys.push_back(
        {getKeys(pattern, mode, nullptr).keys, pattern.shape[mode] - 1});
  };
  for (int64_t mode = pattern.getNumModes() - 1; mode >= 0 && !sorted; --mode)
    if (mode != first)
      add(mode);
  add(first);
  return sortBy(runner, keys, pattern.getNumEntries());
}

/// Writes the lists that were counted. No row has more than `longest` groups.
static void writeRuns(Runner &runner, ListRuns listing, const Array &table,
                      int64_t longest) {
  int64_t count = table.shape[0];
  bool splits = listing.split > 0 && longest > listing.split;
  bool reorders = startsEarly(longest, splits, listing.run);
  listing.runs =
      reorders ? runner.allocate<int32_t>(3 * count) : table.as<int32_t>();
  runner.run(divideUp(listing.rows, ListRuns::kChunk), listing);
  if (!reorders)
    return;
  OrderRuns ordering{listing.runs,
                     nullptr,
                     runner.allocate<int32_t>(count),
                     table.as<int32_t>(),
                     int32_t(splits ? listing.split : longest),
                     listing.run};
  runner.run(count, ordering);
  ordering.order = sortBy(runner, {{ordering.keys, ordering.longest}}, count);
  runner.run(count, ordering);
}

bool canPlanOnDevice(const Format &format) {
  return format.block.empty() && !format.dense && !format.reordered &&
         format.bits == 32;
}

std::optional<Plan> planOnDevice(const Pattern &pattern, const Census &census,
                                 const Format &format) {
  Runner runner(pattern.coords.device);
  int64_t rows = pattern.shape[format.mode], modes = pattern.getNumModes();
  Keys sorted =
      getKeys(pattern, format.mode,
              sortEntries(runner, pattern, census.sorted, format.mode));
  auto *starts = runner.allocate<int64_t>(rows + 1);
  auto *groupStarts = runner.allocate<int64_t>(rows + 1);
  runner.run(rows + 1, FindStarts{sorted, starts});
  runner.run(rows + 1, CountGroups{starts, rows, format.group, format.complete,
                                   groupStarts});
  runner.scan(groupStarts, rows + 1);

  int64_t chunks = format.run > 0 ? divideUp(rows, ListRuns::kChunk) : 0;
  int64_t cells = ListRuns::kLists * chunks + 1;
  ListRuns listing{groupStarts,    rows,
                   format.run,     format.split,
                   format.ordered, runner.allocate<int64_t>(cells, true)};
  runner.run(chunks, listing);
  runner.scan(listing.counts, cells);
  Shape counts = runner.read(listing.counts, cells);
  auto count = [&](int list) {
    return counts[(list + 1) * chunks] - counts[list * chunks];
  };

  Plan plan;
  int64_t groups = runner.read(groupStarts + rows, 1)[0];
  plan.valueShape = {groups, format.group};
  if (groups * format.group > INT32_MAX)
    return std::nullopt;
  bool moves = sorted.order || groups * format.group != sorted.count;
  std::vector<std::pair<DType, Shape>> types = {
      {DType::I32, {count(ListRuns::kRuns), 3}},
      {DType::I32, {count(ListRuns::kShared)}},
      {DType::I32, {count(ListRuns::kMerges), 3}},
      {DType::I32, moves ? plan.valueShape : Shape{0}},
      {DType::I32, {groups}}};
  types.insert(types.end(), modes - 1, {DType::I32, plan.valueShape});
  std::vector<Array> arrays = runner.keep(types);
  auto use = [&](std::optional<Array> &field, int number, bool wanted) {
    return wanted ? field.emplace(arrays[number]).as<int32_t>() : nullptr;
  };
  listing.shared = use(plan.shared, 1, chunks > 0);
  listing.merges = use(plan.merges, 2, chunks > 0 && format.ordered);
  if (chunks > 0)
    writeRuns(runner, listing, plan.runs.emplace(arrays[0]),
              divideUp(census.statistics.longest[format.mode], format.group));

  FillGroups filling{getEntries(pattern), sorted, int32_t(format.mode),
                     format.group,        starts, groupStarts};
  filling.sources = use(plan.sources, 3, moves);
  plan.coordinates.assign(arrays.begin() + 4, arrays.end());
  for (int64_t mode = 0; mode < modes; ++mode)
    filling.coordinates[mode] =
        plan.coordinates[mode == format.mode ? 0 : mode + (mode < format.mode)]
            .as<int32_t>();
  runner.run(groups, filling);
  runner.finish();
  return plan;
}

} // namespace insum
