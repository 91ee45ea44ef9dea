//===- Plans.cpp - Statistics and plans, from steps -----------------------===//

#include "Runner.h"
#include "Runtime/Plans/SortedEntries.h"
#include "insum/Runtime/Device.h"
#include <algorithm>
#include <numeric>

namespace insum {

using namespace steps;

Awaited<Census> startCensus(const Pattern &pattern) {
  const Shape &shape = pattern.shape;
  Runner runner(pattern.coords.device);
  runner.use(pattern.coords);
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

  auto interpret = [fields](const void *bytes) {
    const auto *found = static_cast<const int32_t *>(bytes);
    Census census{{}, !found[1], !found[0] && !found[1]};
    auto &[occupied, groups, longest] = census.statistics;
    for (const int32_t *summary = found + 2; summary != found + fields;
         summary += Summarize::kFields) {
      groups.insert(groups.end(), summary, summary + Summarize::kOccupied);
      occupied.push_back(summary[Summarize::kOccupied]);
      longest.push_back(summary[Summarize::kLongest]);
    }
    return census;
  };
  return {runner.startReading(flaws, fields), interpret};
}

const int32_t *steps::sortEntries(Runner &runner, const Pattern &pattern,
                                  bool sorted, int64_t first, int32_t *spare) {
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
  return runner.sort(keys, pattern.getNumEntries(), spare);
}

/// Writes the lists that were counted. The table has room for `most` runs.
static void writeRuns(Runner &runner, ListRuns listing, int64_t most,
                      int32_t *table) {
  const Cutting &cutting = listing.cutting;
  int64_t chunks = divideUp(listing.rows, listing.chunkRows);
  if (cutting.gang == 0 && !cutting.splits(cutting.longest) &&
      cutting.rankWhole(cutting.longest) == Cutting::kLastRank) {
    listing.runs = table;
    return runner.run(chunks, listing);
  }
  listing.runs = runner.allocate<int32_t>(4 * most);
  listing.ranks = listing.runs + 3 * most;
  runner.run(chunks, listing);
  int64_t tiles = divideUp(most, RankRuns::kTile);
  RankRuns ranking{listing.runs,
                   listing.ranks,
                   cutting,
                   tiles,
                   listing.totals + ListRuns::kRuns,
                   runner.allocate<int64_t>(kTeamSize * tiles)};
  runner.run(tiles, ranking);
  runner.scan(ranking.counts, kTeamSize * tiles);
  ranking.table = table;
  runner.run(tiles, ranking);
}

/// The most that ListRuns can put in each list, for so many groups in so many
/// rows. Two runs that follow each other in a chunk are longer than one may be.
static Shape boundLists(const ListRuns &listing, int64_t groups, int64_t rows) {
  const Cutting &cutting = listing.cutting;
  if (cutting.run == 0)
    return Shape(ListRuns::kLists);
  int64_t split = 0, pieces = 0;
  if (cutting.splits(cutting.longest)) {
    split = std::min(rows, groups / cutting.split);
    pieces = (groups / cutting.split + split) * (cutting.gang > 0 ? 2 : 1);
  }
  int64_t whole = 2 * groups / (cutting.run + 1) +
                  divideUp(listing.rows, listing.chunkRows) + split;
  return {cutting.countRuns(std::min(rows, whole) + pieces),
          cutting.gang > 0  ? 0
          : listing.ordered ? pieces
                            : split,
          listing.ordered ? split : 0};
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
  // The arrays are as long as they could need to be, so that the host waits
  // only at the end, for how much of them is used.
  const PatternStatistics &statistics = census.statistics;
  int64_t rows = pattern.shape[format.mode], modes = pattern.getNumModes();
  int64_t empty = rows - statistics.occupied[format.mode];
  int power = std::min<int>(63 - __builtin_clzll(format.group),
                            Summarize::kOccupied - 1);
  int64_t groups =
      statistics.groups[format.mode * Summarize::kOccupied + power];
  groups =
      std::min(groups, pattern.getNumEntries() / format.group + rows - empty) +
      (format.complete ? empty : 0);
  if (groups * format.group > INT32_MAX)
    return std::nullopt;

  Runner runner(pattern.coords.device);
  RowSequence sequence{rowOrder};
  Keys sorted = getKeys(pattern, format.mode, nullptr);
  // One thread lists a chunk, whose last run is short: about 16 runs suit both.
  auto chunkRows = int64_t(std::clamp(
      16.0 * format.run * format.group * rows / sorted.count, 1.0, 256.0));
  int64_t chunks = format.run > 0 ? divideUp(rows, chunkRows) : 0;
  int64_t cells = ListRuns::kLists * chunks + 1;
  Cutting cutting{format.run, format.split, format.gang,
                  divideUp(statistics.longest[format.mode], format.group),
                  format.keepsRowOrder()};
  ListRuns listing{sequence, nullptr, rows, chunkRows, cutting, format.ordered};
  Shape most =
      boundLists(listing, groups, format.complete ? rows : rows - empty);
  auto movesValues = [&](int64_t count) {
    return sorted.order || rowOrder || count * format.group != sorted.count;
  };
  bool moves = !census.sorted || format.mode != 0 || movesValues(groups);
  enum { kSources = ListRuns::kLists, kGroups };
  std::vector<std::pair<DType, Shape>> types = {
      {DType::I32, {most[ListRuns::kRuns], 3}},
      {DType::I32, {most[ListRuns::kShared]}},
      {DType::I32, {most[ListRuns::kMerges], 3}},
      {DType::I32, {moves ? groups : 0, format.group}},
      {DType::I32, {groups}}};
  types.insert(types.end(), modes - 1, {DType::I32, {groups, format.group}});
  std::vector<Array> arrays = runner.keep(types);
  auto get = [&](int64_t number) { return arrays[number].as<int32_t>(); };

  // Memory that a sort frees would stay in the pool, beside the plan.
  sorted.order =
      sortEntries(runner, pattern, census.sorted, format.mode, get(kSources));
  auto *starts =
      runner.allocate<int64_t>(2 * (rows + 1) + ListRuns::kLists + cells);
  // The count of groups lies just before the other totals.
  int64_t *groupStarts = starts + rows + 1, *totals = groupStarts + rows + 1;
  listing.groupStarts = groupStarts;
  listing.totals = totals;
  listing.counts = totals + ListRuns::kLists;
  runner.run(rows + 1, FindStarts{sorted, starts});
  runner.run(rows + 1, CountGroups{sequence, starts, rows, format.group,
                                   format.complete, groupStarts});
  runner.scan(groupStarts, rows + 1);
  if (chunks > 0) {
    runner.run(chunks, listing);
    runner.scan(listing.counts, cells);
    listing.shared = get(ListRuns::kShared);
    listing.merges = format.ordered ? get(ListRuns::kMerges) : nullptr;
    writeRuns(runner, listing, most[ListRuns::kRuns], get(ListRuns::kRuns));
  }
  FillGroups filling{
      sequence, getEntries(pattern), sorted, int32_t(format.mode), format.group,
      starts,   groupStarts};
  filling.sources = moves ? get(kSources) : nullptr;
  for (int64_t mode = 0; mode < modes; ++mode)
    filling.coordinates[mode] =
        get(kGroups + (mode == format.mode ? 0 : mode + (mode < format.mode)));
  runner.run(groups, filling);

  Shape counts =
      runner.read(totals - 1, 1 + (chunks > 0 ? ListRuns::kLists : 0));
  auto take = [&](size_t number, int64_t length) {
    arrays[number].shape[0] = length;
    return arrays[number];
  };
  Plan plan;
  plan.valueShape = {counts[0], format.group};
  for (size_t number = kGroups; number < arrays.size(); ++number)
    plan.coordinates.push_back(take(number, counts[0]));
  if (movesValues(counts[0]))
    plan.sources = take(kSources, counts[0]);
  if (chunks > 0) {
    plan.runs =
        take(ListRuns::kRuns, cutting.countRuns(counts[1 + ListRuns::kRuns]));
    plan.shared = take(ListRuns::kShared, counts[1 + ListRuns::kShared]);
  }
  if (chunks > 0 && format.ordered)
    plan.merges = take(ListRuns::kMerges, counts[1 + ListRuns::kMerges]);
  return plan;
}

} // namespace insum
