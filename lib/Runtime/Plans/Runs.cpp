//===- Runs.cpp - The groups that each worker takes -----------------------===//

#include "Planning.h"
#include "Runtime/Planning/PlanSteps.h"
#include "insum/Support/Wave.h"
#include <algorithm>
#include <tuple>

namespace insum {

namespace {
struct Run {
  int64_t begin, end, slot;
  /// It starts before those of a higher rank.
  int32_t rank = 0;
};
} // namespace

static void orderRuns(std::vector<Run> &runs, const steps::Cutting &cutting) {
  std::vector<Run> early, rest;
  for (Run run : runs) {
    if (run.slot < 0)
      run.rank = cutting.rankWhole(run.end - run.begin);
    (run.rank < steps::Cutting::kLastRank ? early : rest).push_back(run);
  }
  std::sort(early.begin(), early.end(), [](const Run &left, const Run &right) {
    return std::tie(left.rank, left.end, left.begin) <
           std::tie(right.rank, right.end, right.begin);
  });
  std::copy(rest.begin(), rest.end(),
            std::copy(early.begin(), early.end(), runs.begin()));
}

/// Gives `cut` the rows that would leave most of the last wave idle, and the
/// pieces for each. The `runs` are single rows by falling length.
template <typename Cut>
static void spreadLastWave(std::vector<Run> &runs, const Shape &wave,
                           int64_t longest, Cut cut) {
  // Much shorter runs only fill the gaps.
  auto end = std::find_if(runs.begin(), runs.end(), [&](const Run &run) {
    return 4 * (run.end - run.begin) < longest;
  });
  LastWave last(end - runs.begin(), wave[0], wave[1]);
  if (last.pieces == 1)
    return;
  std::vector<Run> left(end - last.left, end), shorter(end, runs.end());
  runs.erase(end - last.left, runs.end());
  for (const Run &run : left)
    cut(run.begin, run.end, last.pieces);
  runs.insert(runs.end(), shorter.begin(), shorter.end());
}

static Array makeTable(const std::vector<Run> &runs, DType dtype) {
  Array table = Array::allocate(dtype, {int64_t(runs.size()), 3});
  int64_t position = 0;
  for (const Run &run : runs)
    for (int64_t value : {run.begin, run.end, run.slot})
      put(table, position++, value);
  return table;
}

void addRuns(Plan &plan, const Format &format) {
  const Array &coordinates = plan.coordinates[0];
  int64_t groups = coordinates.shape[0];
  std::vector<Run> runs, merges;
  Shape shared;
  steps::Cutting cutting{format.run, format.split, format.gang, 1,
                         format.keepsRowOrder()};
  auto addPieces = [&](int64_t begin, int64_t end,
                       steps::Cutting::Pieces pieces) {
    auto [length, count] = pieces;
    int64_t first = shared.size();
    for (int64_t piece = 0; piece < count; ++piece) {
      if (format.gang == 0 && (piece == 0 || format.ordered))
        shared.push_back(get(coordinates, begin));
      runs.push_back({std::min(begin + piece * length, end),
                      std::min(begin + (piece + 1) * length, end),
                      format.gang > 0 ? count : int64_t(shared.size()) - 1,
                      cutting.rankPiece(piece, count)});
    }
    merges.push_back({first, int64_t(shared.size()), -1});
  };
  for (int64_t begin = 0, end = 0; begin < groups; begin = end) {
    int64_t coordinate = get(coordinates, begin);
    while (end < groups && get(coordinates, end) == coordinate)
      ++end;
    cutting.longest = std::max(cutting.longest, end - begin);
    if (cutting.splits(end - begin)) {
      addPieces(begin, end, cutting.cut(end - begin));
    } else if (!runs.empty() && runs.back().slot < 0 &&
               end - runs.back().begin <= format.run) {
      runs.back().end = end;
    } else {
      runs.push_back({begin, end, -1});
    }
  }
  orderRuns(runs, cutting);
  if (!format.wave.empty() && shared.empty())
    spreadLastWave(runs, format.wave, cutting.longest,
                   [&](int64_t begin, int64_t end, int64_t count) {
                     int64_t length = divideUp(end - begin, count);
                     addPieces(begin, end,
                               {length, divideUp(end - begin, length)});
                   });
  runs.resize(cutting.countRuns(runs.size()), {0, 0, -1});

  plan.runs = makeTable(runs, coordinates.dtype);
  if (format.ordered)
    plan.merges = makeTable(merges, coordinates.dtype);
  plan.shared = Array::allocate(coordinates.dtype, {int64_t(shared.size())});
  for (size_t slot = 0; slot < shared.size(); ++slot)
    put(*plan.shared, slot, shared[slot]);
}

} // namespace insum
