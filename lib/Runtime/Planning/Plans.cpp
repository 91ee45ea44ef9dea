//===- Plans.cpp - Patterns, statistics and plans, from steps -------------===//

#include "Runner.h"
#include "Runtime/Plans/SortedEntries.h"
#include "insum/Runtime/Device.h"
#include <algorithm>
#include <numeric>

namespace insum {

using namespace steps;

/// A pattern that `fill` writes on the device of `given`, unless it sets a
/// flag.
template <typename Fill>
static std::optional<Pattern> makePattern(const std::vector<Array> &given,
                                          const Shape &shape, Fill fill) {
  int64_t entries = given.back().shape.back();
  int device = given[0].device;
  for (const Array &array : given)
    if (!isIndex(array.dtype) || array.device != device ||
        intptr_t(array.data) % getBytes(array.dtype) != 0)
      return std::nullopt;
  if (*std::min_element(shape.begin(), shape.end()) <= 0 ||
      !suitsSteps(shape, entries, device))
    return std::nullopt;
  Runner runner(device);
  Pattern pattern = allocatePattern(shape, 0);
  pattern.coords =
      runner.keep({{DType::I32, {int64_t(shape.size()), entries}}})[0];
  auto *flag = runner.allocate<int32_t>(1, /*zeroed=*/true);
  fill(runner, getEntries(pattern), flag);
  if (runner.read(flag, 1)[0])
    return std::nullopt;
  return pattern;
}

std::optional<Pattern> copyOnDevice(const Array &coords, const Shape &shape) {
  return makePattern(
      {coords}, shape, [&](Runner &runner, Entries to, int32_t *flag) {
        runner.run(to.count, CopyCoordinates{to, getIntegers(coords), flag});
      });
}

std::optional<Pattern> expandOnDevice(const Array &pointers,
                                      const Array &indices, int64_t mode,
                                      const Shape &shape) {
  return makePattern({pointers, indices}, shape,
                     [&](Runner &runner, Entries to, int32_t *flag) {
                       runner.run(std::max(to.count, shape[mode]),
                                  ExpandPointers{to, getIntegers(pointers),
                                                 getIntegers(indices), mode,
                                                 flag});
                     });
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

/// The order of SortedEntries, or null if it is the caller's.
static const int32_t *sortEntries(Runner &runner, const Pattern &pattern,
                                  bool sorted, int64_t first) {
  if (sorted && first == 0)
    return nullptr;
  std::vector<Runner::SortKey> keys;
  auto add = [&](int64_t mode) {
    keys.push_back(
        {getKeys(pattern, mode, nullptr).keys, pattern.shape[mode] - 1});
  };
  for (int64_t mode = pattern.getNumModes() - 1; mode >= 0 && !sorted; --mode)
    if (mode != first)
      add(mode);
  add(first);
  return runner.sort(keys, pattern.getNumEntries());
}

/// Writes the lists that were counted, with `count` runs.
static void writeRuns(Runner &runner, ListRuns listing, int64_t count,
                      const Array &table) {
  const Cutting &cutting = listing.cutting;
  int64_t chunks = divideUp(listing.rows, listing.chunkRows);
  if (cutting.gang == 0 && !cutting.splits(cutting.longest) &&
      cutting.rankWhole(cutting.longest) == Cutting::kLastRank) {
    listing.runs = table.as<int32_t>();
    return runner.run(chunks, listing);
  }
  listing.runs = runner.allocate<int32_t>(4 * count);
  listing.ranks = listing.runs + 3 * count;
  runner.run(chunks, listing);
  runner.run(
      table.shape[0],
      OrderRuns{listing.runs,
                runner.sort({{listing.ranks, Cutting::kLastRank}}, count),
                count, table.as<int32_t>()});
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

  // One thread lists a chunk, whose last run is short: about 16 runs suit both.
  auto chunkRows = int64_t(std::clamp(
      16.0 * format.run * format.group * rows / sorted.count, 1.0, 256.0));
  int64_t chunks = format.run > 0 ? divideUp(rows, chunkRows) : 0;
  int64_t cells = ListRuns::kLists * chunks + 1;
  Cutting cutting{
      format.run, format.split, format.gang,
      divideUp(census.statistics.longest[format.mode], format.group),
      format.run == 1 && format.split == 0 && format.block.empty()};
  ListRuns listing{groupStarts,    rows,
                   chunkRows,      cutting,
                   format.ordered, runner.allocate<int64_t>(cells, true)};
  runner.run(chunks, listing);
  runner.scan(listing.counts, cells);
  auto *totals = runner.allocate<int64_t>(ListRuns::kLists + 1);
  runner.run(ListRuns::kLists + 1,
             TakeTotals{listing.counts, groupStarts + rows, chunks, totals});
  Shape counts = runner.read(totals, ListRuns::kLists + 1);

  Plan plan;
  int64_t groups = counts.back();
  plan.valueShape = {groups, format.group};
  if (groups * format.group > INT32_MAX)
    return std::nullopt;
  bool moves = sorted.order || groups * format.group != sorted.count;
  std::vector<std::pair<DType, Shape>> types = {
      {DType::I32, {cutting.countRuns(counts[ListRuns::kRuns]), 3}},
      {DType::I32, {counts[ListRuns::kShared]}},
      {DType::I32, {counts[ListRuns::kMerges], 3}},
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
    writeRuns(runner, listing, counts[ListRuns::kRuns],
              plan.runs.emplace(arrays[0]));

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
