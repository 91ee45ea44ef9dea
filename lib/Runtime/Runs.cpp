//===- Runs.cpp - The groups that each worker takes -----------------------===//

#include "Device/PlanSteps.h"
#include "Planning.h"
#include <algorithm>

namespace insum {

namespace {
struct Run {
  int64_t begin, end, slot;
  int64_t getLength() const { return end - begin; }
};
} // namespace

static void startLongRunsFirst(std::vector<Run> &runs, int64_t usualLength) {
  std::vector<Run> early, rest;
  for (const Run &run : runs) {
    bool isEarly =
        steps::startsEarly(run.getLength(), run.slot >= 0, usualLength);
    (isEarly ? early : rest).push_back(run);
  }
  std::sort(early.begin(), early.end(), [](const Run &left, const Run &right) {
    return std::pair(-left.getLength(), left.begin) <
           std::pair(-right.getLength(), right.begin);
  });
  std::copy(rest.begin(), rest.end(),
            std::copy(early.begin(), early.end(), runs.begin()));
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
  for (int64_t begin = 0, end = 0; begin < groups; begin = end) {
    int64_t coordinate = get(coordinates, begin);
    while (end < groups && get(coordinates, end) == coordinate)
      ++end;
    if (format.split > 0 && end - begin > format.split) {
      int64_t length = steps::getPieceLength(end - begin, format.split);
      int64_t first = shared.size();
      for (int64_t piece = begin; piece < end; piece += length) {
        if (piece == begin || format.ordered)
          shared.push_back(coordinate);
        runs.push_back(
            {piece, std::min(piece + length, end), int64_t(shared.size()) - 1});
      }
      merges.push_back({first, int64_t(shared.size()), -1});
    } else if (!runs.empty() && runs.back().slot < 0 &&
               end - runs.back().begin <= format.run) {
      runs.back().end = end;
    } else {
      runs.push_back({begin, end, -1});
    }
  }
  startLongRunsFirst(runs, format.run);

  plan.runs = makeTable(runs, coordinates.dtype);
  if (format.ordered)
    plan.merges = makeTable(merges, coordinates.dtype);
  plan.shared = Array::allocate(coordinates.dtype, {int64_t(shared.size())});
  for (size_t slot = 0; slot < shared.size(); ++slot)
    put(*plan.shared, slot, shared[slot]);
}

} // namespace insum
