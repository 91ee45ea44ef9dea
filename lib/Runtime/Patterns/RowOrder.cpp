//===- RowOrder.cpp - Rows in an order that suits the caches --------------===//

#include "insum/Runtime/RowOrder.h"
#include "Runtime/Plans/SortedEntries.h"
#include <algorithm>
#include <numeric>

namespace insum {
namespace {
/// For each coordinate of one mode, those of the other in its entries.
struct Neighbours {
  Neighbours(const Pattern &pattern, int64_t mode)
      : starts(pattern.shape[mode] + 2), others(pattern.getNumEntries()) {
    int64_t entries = pattern.getNumEntries();
    const int32_t *own = pattern.coords.as<int32_t>() + mode * entries;
    const int32_t *other = pattern.coords.as<int32_t>() + (1 - mode) * entries;
    for (int64_t entry = 0; entry < entries; ++entry)
      ++starts[own[entry] + 2];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    for (int64_t entry = 0; entry < entries; ++entry)
      others[starts[own[entry] + 1]++] = other[entry];
    starts.pop_back();
  }
  int64_t size() const { return int64_t(starts.size()) - 1; }
  template <typename Visit>
  void forEach(int64_t coordinate, Visit visit) const {
    std::for_each(others.begin() + starts[coordinate],
                  others.begin() + starts[coordinate + 1], visit);
  }

  std::vector<int32_t> starts, others;
};
} // namespace

bool canOrderRows(const Shape &shape, int64_t entries) {
  return shape.size() == 2 && entries <= INT32_MAX &&
         suitsCounting(std::max(shape[0], shape[1]), entries) &&
         std::max(shape[0], shape[1]) < INT32_MAX - 1;
}

static Shape search(const Neighbours &rows, const Neighbours &columns) {
  Shape order;
  order.reserve(rows.size());
  std::vector<bool> seenRows(rows.size()), seenColumns(columns.size());
  auto reach = [&](int64_t row) {
    if (!seenRows[row])
      order.push_back(row);
    seenRows[row] = true;
  };
  size_t next = 0;
  for (int64_t seed = 0; seed < rows.size(); ++seed)
    for (reach(seed); next < order.size(); ++next)
      rows.forEach(order[next], [&](int32_t column) {
        if (!seenColumns[column])
          columns.forEach(column, reach);
        seenColumns[column] = true;
      });
  return order;
}

Shape orderRows(const Pattern &pattern, int64_t mode) {
  return search({pattern, mode}, {pattern, 1 - mode});
}

/// The misses of a cache that drops its oldest row.
static int64_t countMisses(const Neighbours &rows, const Shape &order,
                           int64_t columns, int64_t capacity) {
  std::vector<int32_t> loaded(columns, INT32_MIN);
  int64_t misses = 0;
  for (int64_t row : order)
    rows.forEach(row, [&](int32_t column) {
      if (misses - loaded[column] > capacity)
        loaded[column] = int32_t(misses++);
    });
  return misses;
}

double estimateOrderGain(const Pattern &pattern, int64_t mode,
                         int64_t capacity) {
  int64_t columns = pattern.shape[1 - mode];
  Neighbours rows(pattern, mode);
  Shape given(rows.size());
  std::iota(given.begin(), given.end(), 0);
  int64_t before = countMisses(rows, given, columns, capacity);
  if (before <= columns + columns / 4)
    return 0;
  int64_t after =
      countMisses(rows, search(rows, {pattern, 1 - mode}), columns, capacity);
  return double(before - after) / double(before + rows.size());
}

} // namespace insum
