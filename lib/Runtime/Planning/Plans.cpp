//===- Plans.cpp - Statistics and plans, from steps -----------------------===//

#include "Runner.h"
#include "Runtime/Plans/SortedEntries.h"
#include "insum/Runtime/Device.h"
#include <algorithm>
#include <numeric>

namespace insum {

using namespace steps;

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

const int32_t *steps::sortEntries(Runner &runner, const Pattern &pattern,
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
  int64_t tiles = divideUp(count, RankRuns::kTile);
  RankRuns ranking{listing.runs, listing.ranks, count, table.shape[0],
                   runner.allocate<int64_t>(kTeamSize * tiles)};
  runner.run(tiles, ranking);
  runner.scan(ranking.counts, kTeamSize * tiles);
  ranking.table = table.as<int32_t>();
  runner.run(tiles, ranking);
}

bool areAllEqualOnDevice(const Array &values, const InsumQueue &queue) {
  Runner runner(values.device, queue, /*lasts=*/false);
  Array differ = runner.keep({{DType::I32, {1}}})[0];
  runner.clear(differ.as<int32_t>(), 1);
  runner.run(divideUp(values.getNumBytes(), 16),
             CompareValues{values.data, values.getNumBytes(),
                           getBytes(values.dtype), differ.as<int32_t>()});
  return *cuda::copyTo(kHost, differ, queue).as<int32_t>() == 0;
}

bool canPlanOnDevice(const Format &format) {
  return !format.dense && format.panel == 1 && !format.twoOfFour &&
         format.wave.empty() && format.bits == 32;
}

std::optional<Plan> planOnDevice(const Pattern &pattern, const Census &census,
                                 const Format &format,
                                 const int32_t *rowOrder) {
  Runner runner(pattern.coords.device);
  RowSequence sequence{rowOrder};
  int64_t rows = pattern.shape[format.mode], modes = pattern.getNumModes();
  Keys sorted =
      getKeys(pattern, format.mode,
              sortEntries(runner, pattern, census.sorted, format.mode));
  auto *starts = runner.allocate<int64_t>(rows + 1);
  auto *groupStarts = runner.allocate<int64_t>(rows + 1);
  runner.run(rows + 1, FindStarts{sorted, starts});
  runner.run(rows + 1, CountGroups{sequence, starts, rows, format.group,
                                   format.complete, groupStarts});
  runner.scan(groupStarts, rows + 1);

  // One thread lists a chunk, whose last run is short: about 16 runs suit both.
  auto chunkRows = int64_t(std::clamp(
      16.0 * format.run * format.group * rows / sorted.count, 1.0, 256.0));
  int64_t chunks = format.run > 0 ? divideUp(rows, chunkRows) : 0;
  int64_t cells = ListRuns::kLists * chunks + 1;
  Cutting cutting{
      format.run, format.split, format.gang,
      divideUp(census.statistics.longest[format.mode], format.group),
      format.keepsRowOrder()};
  ListRuns listing{sequence,
                   groupStarts,
                   rows,
                   chunkRows,
                   cutting,
                   format.ordered,
                   runner.allocate<int64_t>(cells, true)};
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
  bool moves =
      sorted.order || rowOrder || groups * format.group != sorted.count;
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

  FillGroups filling{
      sequence, getEntries(pattern), sorted, int32_t(format.mode), format.group,
      starts,   groupStarts};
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
