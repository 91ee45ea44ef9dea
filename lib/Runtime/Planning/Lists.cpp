//===- Lists.cpp - The plan of an edge list, from steps -------------------===//

#include "Runner.h"
#include "Runtime/Plans/SortedEntries.h"
#include "insum/Runtime/Device.h"
#include "insum/Support/Error.h"
#include <algorithm>

namespace insum {

using namespace steps;

static constexpr int64_t kLongList = 1 << 19;

bool canPlanList(int64_t count, int64_t rows, int device) {
  return count + rows <= 1 << 29 && canRunSteps(device);
}

/// The most runs that LayRows can make. Each but a tile's first starts after a
/// multiple of `run` groups or at either end of a long row.
static int64_t boundRuns(const Cutting &cutting, int64_t count, int64_t rows,
                         int64_t groups) {
  int64_t runs = divideUp(rows, kTeamSize) + groups / cutting.run;
  if (cutting.longest < 2 * cutting.run)
    runs += 2 * count / cutting.longest;
  return std::min(rows, runs) + (cutting.split > 0 ? count / cutting.split : 0);
}

Plan planList(const RowList &given, const Format &format,
              const InsumQueue &queue, Array *one) {
  int64_t count = countElements(given.values.shape), rows = given.rows;
  bool isMatrix = given.values.getRank() == 2;
  int device = given.values.device;
  if (!canPlanList(count, rows, device))
    fail("cannot sort ", count, " index values into ", rows, " rows here");
  int64_t longest = std::max<int64_t>(2 * format.run, 32);
  Cutting cutting{format.run, format.split, /*gang=*/0,
                  format.split > 0 ? std::min(longest, format.split) : longest};
  int64_t groups = rows == 0 ? 0 : count + (format.complete ? rows : 0);
  int64_t runs = boundRuns(cutting, count, rows, groups);
  int64_t merges = format.split > 0 ? std::min(rows, count / format.split) : 0;
  int64_t slots = merges > 0 ? count / format.split + merges : 0;

  Runner runner(device, queue, given.lasts);
  enum {
    kKeys,
    kRanks,
    kRows,
    kTotals,
    kRuns,
    kMerges,
    kShared,
    kGroups,
    kSlots,
    kPlaces,
    kOne
  };
  std::vector<std::pair<DType, Shape>> types = {
      {DType::I32, {count}},
      {DType::I32, {count}},
      {DType::I32, {rows + 1, sizeof(List::Row) / 4}},
      {DType::I32, {List::kTotals}},
      {DType::I32, {runs, 3}},
      {DType::I32, {merges, 3}},
      {DType::I32, {slots}},
      {DType::I32, {groups}},
      {DType::I32, {groups, 1}},
      {DType::I32, {isMatrix ? groups : 0, 1}},
      {DType::I8, {1}}};
  // The arrays before the runs are not part of the plan. Freeing them takes an
  // allocation of their own, whose time only a long list can spare.
  bool isLong = count + rows > kLongList;
  std::vector<Array> arrays;
  if (isLong) {
    arrays = Runner(device, queue, /*lasts=*/false)
                 .keep({types.begin(), types.begin() + kRuns});
    types.erase(types.begin(), types.begin() + kRuns);
  }
  for (Array &array : runner.keep(types))
    arrays.push_back(std::move(array));
  auto get = [&](int number) { return arrays[number].as<int32_t>(); };
  if (isLong)
    runner.clear(get(kRows), get(kTotals) + List::kTotals - get(kRows));
  int32_t *zeros = get(isLong ? kRuns : kRows);
  runner.clear(zeros, get(kGroups) - zeros);
  List list{int32_t(count),
            int32_t(rows),
            int32_t(runs),
            cutting,
            arrays[kRows].as<List::Row>(),
            get(kTotals),
            get(kRuns),
            get(kMerges),
            get(kKeys),
            get(kRanks),
            get(kGroups),
            get(kSlots),
            get(kShared),
            isMatrix ? get(kPlaces) : nullptr,
            uint32_t(given.values.shape.back())};
  runner.run(count, CountList{list, getIntegers(given.values), given.padded,
                              given.status, given.report});
  if (given.stable && rows > 0)
    runner.run(
        count,
        RankList{list,
                 {list.keys, runner.sort({{list.keys, rows}}, count), count}});
  runner.run(divideUp(rows, kTeamSize), LayRows{list, format.complete});
  runner.run(groups, PlaceList{list, arrays[kOne].as<int8_t>()});
  if (one)
    *one = arrays[kOne];
  return {{arrays.begin() + kGroups, arrays.begin() + kPlaces + isMatrix},
          arrays[kRuns],
          arrays[kShared],
          arrays[kMerges],
          {groups, 1}};
}

} // namespace insum
