//===- Pattern.cpp - Checked coordinates and their statistics -------------===//

#include "Runtime/Plans/Planning.h"
#include "Runtime/Plans/SortedEntries.h"
#include <algorithm>
#include <cstring>

namespace insum {

/// Statistics count groups of 1, 2, 4, 8, 16 and 32 slots.
static constexpr int kGroupSizes = 6;

template <typename From, typename To>
static void copyChecked(const Array &from, const Array &to,
                        const Shape &shape) {
  constexpr int64_t bytes = sizeof(From);
  int64_t entries = from.shape[1], stride = from.strides[1];
  To *next = to.as<To>();
  for (int64_t mode = 0; mode < from.shape[0]; ++mode) {
    int64_t offset = mode * from.strides[0];
    for (int64_t entry = 0; entry < entries; ++entry) {
      From value;
      std::memcpy(&value, from.data + (offset + entry * stride) * bytes, bytes);
      if (value < 0 || value >= shape[mode])
        fail("entry ", entry, " has the coordinate ", value, " in axis ", mode,
             ", outside the shape ", formatShape(shape));
      *next++ = value;
    }
  }
}

Pattern::Pattern(const Array &given, Shape givenShape)
    : shape(std::move(givenShape)) {
  if (shape.empty())
    fail("a sparse tensor needs at least one sparse axis");
  auto [shortest, longest] = std::minmax_element(shape.begin(), shape.end());
  if (*shortest < 0)
    fail("the shape ", formatShape(shape), " has a negative length");
  if (!isIndex(given.dtype))
    fail("coordinates must be i32 or i64, not ", getName(given.dtype));
  if (given.getRank() != 2 || given.shape[0] != getNumModes())
    fail("coordinates must have one row for each of the ", getNumModes(),
         " sparse axes and one column for each entry, but their shape is ",
         formatShape(given.shape));
  if (given.device != kHost)
    fail("the coordinates of a pattern must be on the host");

  bool wide = *longest > INT32_MAX;
  coords = Array::allocate(wide ? DType::I64 : DType::I32, given.shape);
  auto copy = given.dtype == DType::I32 ? wide ? copyChecked<int32_t, int64_t>
                                               : copyChecked<int32_t, int32_t>
              : wide                    ? copyChecked<int64_t, int64_t>
                                        : copyChecked<int64_t, int32_t>;
  copy(given, coords, shape);
}

/// Appends the statistics of a mode whose `count` coordinates are `values`.
template <typename Int, typename Coordinate>
static void measureMode(const Coordinate *values, int64_t count, int64_t length,
                        PatternStatistics &statistics) {
  std::vector<Int> tallies;
  if (suitsCounting(length, count)) {
    tallies.resize(length);
    for (int64_t at = 0; at < count; ++at)
      ++tallies[values[at]];
  } else {
    std::vector<Coordinate> sorted(values, values + count);
    if (!std::is_sorted(sorted.begin(), sorted.end()))
      std::sort(sorted.begin(), sorted.end());
    for (int64_t at = 0; at < count; ++at) {
      if (at == 0 || sorted[at] != sorted[at - 1])
        tallies.push_back(0);
      ++tallies.back();
    }
  }

  int64_t occupied = 0, longest = 0, groups[kGroupSizes] = {};
  for (int64_t tally : tallies) {
    occupied += tally != 0;
    longest = std::max(longest, tally);
    for (int log = 0; log < kGroupSizes; ++log)
      groups[log] += (tally + (1 << log) - 1) >> log;
  }
  statistics.occupied.push_back(occupied);
  statistics.longest.push_back(longest);
  statistics.groups.insert(statistics.groups.end(), groups, std::end(groups));
}

template <typename Int>
static PatternStatistics measureEntries(const Pattern &pattern) {
  PatternStatistics statistics;
  for (int64_t mode = 0; mode < pattern.getNumModes(); ++mode)
    withCoordinates(pattern, mode, [&](const auto *values) {
      measureMode<Int>(values, pattern.getNumEntries(), pattern.shape[mode],
                       statistics);
    });
  return statistics;
}

template <typename Int>
static PatternStatistics measureBlocks(const Pattern &pattern,
                                       const Shape &block) {
  PatternStatistics statistics;
  SortedEntries<Int> sorted(pattern, block, 0);
  for (int64_t mode = 0; mode < pattern.getNumModes(); ++mode) {
    std::vector<Int> &values = sorted.coordinates[mode];
    int64_t blocks = 0;
    for (int64_t at = 0; at < sorted.size(); ++at)
      if (sorted.differs[at])
        values[blocks++] = values[at];
    measureMode<Int>(values.data(), blocks, sorted.lengths[mode], statistics);
  }
  return statistics;
}

Pattern expandPointers(const Array &pointers, const Array &indices,
                       int64_t mode, const Shape &shape) {
  int64_t lines = shape[mode], entries = indices.shape[0];
  bool rises = get(pointers, 0) == 0 && get(pointers, lines) == entries;
  for (int64_t line = 0; line < lines; ++line)
    rises &= get(pointers, line) <= get(pointers, line + 1);
  if (!rises)
    fail("the matrix is malformed: its pointers do not rise from 0 to the "
         "number of entries");
  Array coords = Array::allocate(lines > INT32_MAX ? DType::I64 : indices.dtype,
                                 {2, entries});
  for (int64_t line = 0, entry = 0; line < lines; ++line) {
    for (int64_t end = get(pointers, line + 1); entry < end; ++entry) {
      put(coords, mode * entries + entry, line);
      put(coords, (1 - mode) * entries + entry, get(indices, entry));
    }
  }
  return {coords, shape};
}

PatternStatistics measure(const Pattern &pattern, const Shape &block) {
  return withEntryType(pattern, [&](auto zero) {
    using Int = decltype(zero);
    return block.empty() ? measureEntries<Int>(pattern)
                         : measureBlocks<Int>(pattern, block);
  });
}

} // namespace insum
