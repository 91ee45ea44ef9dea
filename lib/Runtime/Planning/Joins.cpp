//===- Joins.cpp - The plan of a product of matrices, from steps ----------===//

#include "Runner.h"
#include "Runtime/Plans/SortedEntries.h"
#include "insum/Runtime/Device.h"
#include <algorithm>

namespace insum {

using namespace steps;

/// Counts or writes the entries of every row.
static void uniteRows(Runner &runner, const Join &join) {
  int64_t teams = std::min<int64_t>(join.rows, 2048);
  runner.run(join.rows, UniteShortRows{join});
  runner.run(teams, UniteLongRows{join, teams});
}

std::optional<std::pair<JoinPlan, JoinChunks>>
planJoinOnDevice(const Pattern &left, const Pattern &right,
                 int64_t valueBytes) {
  // A long row is read once for each window.
  int64_t rows = left.shape[0], width = right.shape[1];
  if (width > 16 * int64_t(UniteLongRows::kWindow))
    return std::nullopt;
  Runner runner(left.coords.device);
  int64_t entries = left.getNumEntries();
  bool isSquare = &left == &right;
  std::vector<Array> arrays =
      runner.keep({{DType::I64, {rows + 1}},
                   {DType::I64, {isSquare ? 0 : right.shape[0] + 1}},
                   {DType::I64, {entries + 1}},
                   {DType::I64, {rows + 1}}});
  JoinPlan plan{
      allocatePattern({rows, width}, 0), arrays[0],          viewMode(left, 1),
      arrays[isSquare ? 0 : 1],          viewMode(right, 1), arrays[3]};
  plan.width = width;
  runner.run(rows + 1,
             FindStarts{getKeys(left, 0, nullptr), arrays[0].as<int64_t>()});
  runner.run(arrays[1].shape[0],
             FindStarts{getKeys(right, 0, nullptr), arrays[1].as<int64_t>()});
  Join join{plan.rowStarts.as<int64_t>(),
            plan.keyStarts.as<int64_t>(),
            plan.keys.as<int32_t>(),
            plan.columns.as<int32_t>(),
            rows,
            entries,
            width,
            arrays[2].as<int64_t>(),
            plan.resultStarts.as<int64_t>()};
  runner.run(entries + 1, CountPairs{join});
  runner.scan(join.pairStarts, entries + 1);
  plan.pairs = runner.read(join.pairStarts + entries, 1)[0];
  // The host can stop counting a result that is hopeless.
  int64_t entryBytes = 8 + valueBytes;
  if (plan.pairs == 0 || double(plan.pairs) * entryBytes > 8 * getMemoryLimit())
    return std::nullopt;

  join.longRows = runner.allocate<int32_t>(rows + 1, /*zeroed=*/true);
  // A thread takes far longer over a row than a team, so a few go to teams.
  join.mostShort = UniteShortRows::kMost / (rows > 1 << 16 ? 1 : 4);
  if (constexpr int64_t kMostKept = 1 << 24; plan.pairs <= kMostKept)
    join.kept = runner.allocate<int32_t>(plan.pairs);
  uniteRows(runner, join);
  runner.scan(join.resultStarts, rows + 1);
  int64_t found = runner.read(join.resultStarts + rows, 1)[0];
  requireMemory(found, entryBytes);

  int64_t size = getChunkSize(plan.pairs);
  std::vector<Array> results =
      runner.keep({{DType::I32, {2, found}},
                   {DType::I32, {divideUp(plan.pairs, size) + 1}}});
  plan.result.coords = results[0];
  plan.resultColumns = viewMode(plan.result, 1);
  join.resultRows = results[0].as<int32_t>();
  join.resultColumns = plan.resultColumns.as<int32_t>();
  uniteRows(runner, join);
  runner.run(results[1].shape[0],
             FindFirsts{join, size, results[1].as<int32_t>()});
  runner.finish();
  return {{plan, {viewMode(left, 0), arrays[2], results[1], size}}};
}

} // namespace insum
