//===- Patterns.cpp - Patterns that are made from others ------------------===//

#include "insum/Runtime/Patterns.h"
#include "Runtime/Plans/SortedEntries.h"
#include <algorithm>
#include <cstring>
#include <fstream>
#include <iomanip>
#include <numeric>
#include <sys/resource.h>
#include <unistd.h>

namespace insum {

double getMemoryLimit() {
  static const double installed = [] {
    double physical = double(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
    double allowed = 0;
    std::ifstream("/sys/fs/cgroup/memory.max") >> allowed;
    return allowed > 0 ? std::min(physical, allowed) : physical;
  }();
  rlimit limit = {RLIM_INFINITY};
  getrlimit(RLIMIT_AS, &limit);
  return std::min<double>(installed, limit.rlim_cur);
}

void requireMemory(double entries, double bytesEach, bool orMore) {
  double bytes = entries * bytesEach;
  if (bytes < 0x1p24)
    return;
  if (double available = getMemoryLimit(); bytes > available)
    fail("a sparse result of ", orMore ? "at least " : "", std::fixed,
         std::setprecision(0), entries, " entries needs ", bytes,
         " bytes, and this process can have ", available);
}

Pattern allocatePattern(Shape shape, int64_t entries) {
  if (shape.empty())
    shape = {1};
  int64_t modes = shape.size();
  Pattern pattern(Array::allocate(DType::I32, {modes, 0}), std::move(shape));
  DType dtype = pattern.coords.dtype;
  requireMemory(entries, modes * getBytes(dtype));
  pattern.coords = Array::allocate(dtype, {modes, entries});
  return pattern;
}

Array viewMode(const Pattern &pattern, int64_t mode) {
  const Array &coords = pattern.coords;
  int64_t entries = pattern.getNumEntries();
  return {coords.data + mode * entries * getBytes(coords.dtype),
          coords.dtype,
          {entries},
          {1},
          coords.device,
          coords.owner};
}

bool haveSameEntries(const Pattern &left, const Pattern &right) {
  return left.shape == right.shape && left.coords.shape == right.coords.shape &&
         std::memcmp(left.coords.data, right.coords.data,
                     left.coords.getNumBytes()) == 0;
}

/// Sets each element of a row of `array` from `first` on to `get(number)`.
template <typename Get>
static void fill(const Array &array, int64_t first, int64_t count, Get get) {
  withIntegerType(array.dtype, [&](auto zero) {
    auto *values = array.as<decltype(zero)>() + first;
    for (int64_t at = 0; at < count; ++at)
      values[at] = get(at);
  });
}

template <typename Get>
static void fillMode(const Pattern &pattern, int64_t mode, Get get) {
  int64_t entries = pattern.getNumEntries();
  fill(pattern.coords, mode * entries, entries, get);
}

/// Positions among `length` things.
template <typename Get>
static Array makePositions(int64_t count, int64_t length, Get get) {
  Array array = Array::allocate(getCoordinateType({length}), {count});
  fill(array, 0, count, get);
  return array;
}

static int64_t getZero(int64_t) { return 0; }

Shape Projection::getShape() const {
  Shape shape;
  for (int64_t mode : modes)
    shape.push_back(pattern.shape[mode]);
  return shape;
}

int64_t Projection::compare(int64_t entry, const Projection &other,
                            int64_t otherEntry) const {
  for (size_t axis = 0; axis < modes.size(); ++axis)
    if (int64_t difference = get(axis, entry) - other.get(axis, otherEntry))
      return difference;
  return 0;
}

/// For each entry but the first, the sign of its order against the one before.
static std::vector<int8_t> compareNeighbours(const Projection &entries) {
  std::vector<int8_t> signs(std::max<int64_t>(entries.size() - 1, 0));
  for (int64_t mode : entries.modes)
    withCoordinates(entries.pattern, mode, [&](const auto *values) {
      int8_t *sign = signs.data();
      for (int64_t at = 0, end = signs.size(); at < end; ++at) {
        int8_t own =
            (values[at + 1] > values[at]) - (values[at + 1] < values[at]);
        sign[at] = sign[at] ? sign[at] : own;
      }
    });
  return signs;
}

/// Tallies in bytes, of which a vector has eight times as many as of words.
static int64_t countSigns(const std::vector<int8_t> &signs, int8_t sign) {
  constexpr size_t kBatch = 128;
  int64_t count = 0;
  for (size_t first = 0; first < signs.size(); first += kBatch) {
    uint8_t tally = 0;
    for (size_t at = first, end = std::min(first + kBatch, signs.size());
         at < end; ++at)
      tally += signs[at] == sign;
    count += tally;
  }
  return count;
}

bool Projection::isCanonical() const {
  std::vector<int8_t> signs = compareNeighbours(*this);
  return countSigns(signs, 1) == signs.size();
}

Projection project(const Pattern &pattern, int64_t first, int64_t last) {
  Shape modes(last - first);
  std::iota(modes.begin(), modes.end(), first);
  return {pattern, modes};
}

static Selection keep(const Pattern &pattern, const Shape &kept, Shape shape) {
  Selection result{allocatePattern(std::move(shape), kept.size())};
  if (kept.size() != pattern.getNumEntries() ||
      std::adjacent_find(kept.begin(), kept.end()) != kept.end())
    result.sources = makePositions(kept.size(), pattern.getNumEntries(),
                                   [&](int64_t at) { return kept[at]; });
  return result;
}

Selection select(const Pattern &pattern, const std::vector<Affine> &modes,
                 const Shape &shape) {
  // Each mode is solved for its longest new axis, and the others are tried.
  Shape solved(modes.size(), -1), tried, lengths, kept, points;
  std::vector<bool> known(shape.size());
  for (size_t mode = 0; mode < modes.size(); ++mode) {
    for (auto [axis, size] : modes[mode].steps)
      if (!known[axis] &&
          (solved[mode] < 0 || shape[axis] > shape[solved[mode]]))
        solved[mode] = axis;
    for (auto [axis, size] : modes[mode].steps) {
      if (!known[axis] && axis != solved[mode]) {
        tried.push_back(axis);
        lengths.push_back(shape[axis]);
      }
      known[axis] = true;
    }
  }
  Projection all = project(pattern, 0, pattern.getNumModes());
  Shape point(shape.size());
  auto solve = [&](int64_t entry) {
    for (size_t mode = 0; mode < modes.size(); ++mode) {
      int64_t rest = all.get(mode, entry) - modes[mode].offset, step = 0;
      for (auto [axis, size] : modes[mode].steps) {
        if (axis == solved[mode])
          step = size;
        else
          rest -= size * point[axis];
      }
      if (step == 0 ? rest != 0
                    : rest % step != 0 ||
                          uint64_t(rest / step) >= shape[solved[mode]])
        return false;
      if (step != 0)
        point[solved[mode]] = rest / step;
    }
    return true;
  };
  // An offset may be anything if its index is empty.
  int64_t trials =
      std::count(shape.begin(), shape.end(), 0) ? 0 : countElements(lengths);
  Shape strides = getRowMajorStrides(lengths);
  requireMemory(double(all.size()) * trials, 8 * (shape.size() + 1));
  for (int64_t entry = 0; entry < all.size(); ++entry) {
    for (int64_t trial = 0; trial < trials; ++trial) {
      for (size_t at = 0; at < tried.size(); ++at)
        point[tried[at]] = trial / strides[at] % lengths[at];
      if (solve(entry)) {
        kept.push_back(entry);
        points.insert(points.end(), point.begin(), point.end());
      }
    }
  }
  Selection result = keep(pattern, kept, shape);
  if (shape.empty())
    fillMode(result.pattern, 0, getZero);
  for (size_t axis = 0; axis < shape.size(); ++axis)
    fillMode(result.pattern, axis,
             [&](int64_t at) { return points[at * shape.size() + axis]; });
  return result;
}

Selection match(const Projection &keys, const Pattern &table) {
  Ranges ranges(project(table, 0, keys.modes.size()));
  Shape kept, positions;
  for (int64_t entry = 0; entry < keys.size(); ++entry) {
    if (int64_t position = ranges.find(keys, entry); position >= 0) {
      kept.push_back(entry);
      positions.push_back(position);
    }
  }
  const Pattern &pattern = keys.pattern;
  Projection all = project(pattern, 0, pattern.getNumModes());
  Shape shape = pattern.shape;
  shape.push_back(table.getNumEntries());
  Selection result = keep(pattern, kept, shape);
  for (int64_t mode : all.modes)
    fillMode(result.pattern, mode,
             [&](int64_t at) { return all.get(mode, kept[at]); });
  fillMode(result.pattern, pattern.getNumModes(),
           [&](int64_t at) { return positions[at]; });
  return result;
}

Pattern expand(const Pattern &pattern, const Shape &lengths) {
  Projection all = project(pattern, 0, pattern.getNumModes());
  Shape shape = pattern.shape, strides = getRowMajorStrides(lengths);
  shape.insert(shape.end(), lengths.begin(), lengths.end());
  int64_t copies = countElements(lengths);
  Pattern result = allocatePattern(shape, countElements({all.size(), copies}));
  for (int64_t mode : all.modes)
    fillMode(result, mode,
             [&](int64_t at) { return all.get(mode, at / copies); });
  for (size_t axis = 0; axis < lengths.size(); ++axis)
    fillMode(result, all.modes.size() + axis,
             [&](int64_t at) { return at / strides[axis] % lengths[axis]; });
  return result;
}

Pattern label(const Array &labels, int64_t length, const Projection &entries) {
  Shape shape = entries.getShape();
  shape.insert(shape.begin(), length);
  Pattern result = allocatePattern(shape, entries.size());
  fillMode(result, 0, [&](int64_t at) { return getInteger(labels, at); });
  for (size_t axis = 0; axis < entries.modes.size(); ++axis)
    fillMode(result, axis + 1,
             [&](int64_t at) { return entries.get(axis, at); });
  return result;
}

static Pattern concatenate(const std::vector<Projection> &parts) {
  int64_t total = 0, first = 0;
  for (const Projection &part : parts)
    total += part.size();
  Pattern result = allocatePattern(parts[0].getShape(), total);
  if (parts[0].modes.empty())
    fillMode(result, 0, getZero);
  for (const Projection &part : parts) {
    for (size_t axis = 0; axis < part.modes.size(); ++axis)
      fill(result.coords, axis * total + first, part.size(),
           [&](int64_t at) { return part.get(axis, at); });
    first += part.size();
  }
  return result;
}

Union unite(const std::vector<Projection> &parts) {
  Pattern all = concatenate(parts);
  return withEntryType(all, [&](auto zero) {
    using Int = decltype(zero);
    SortedEntries<Int> sorted(all, {}, 0);
    std::vector<Int> positions(sorted.size());
    int64_t count = 0;
    for (int64_t at = 0; at < sorted.size(); ++at) {
      count += sorted.differs[at];
      positions[sorted.entries[at]] = count - 1;
      for (std::vector<Int> &coordinates : sorted.coordinates)
        coordinates[count - 1] = coordinates[at];
    }
    Union result{allocatePattern(all.shape, count)};
    for (int64_t mode = 0; mode < all.getNumModes(); ++mode)
      fillMode(result.pattern, mode,
               [&](int64_t at) { return sorted.coordinates[mode][at]; });
    const Int *next = positions.data();
    for (const Projection &part : parts) {
      std::vector<bool> taken(count);
      bool distinct = true;
      result.positions.push_back(
          makePositions(part.size(), count, [&](int64_t) {
            distinct &= !taken[*next];
            taken[*next] = true;
            return *next++;
          }));
      result.distinct.push_back(distinct);
    }
    return result;
  });
}

Array countUpTo(int64_t count) {
  DType dtype = count > INT32_MAX ? DType::I64 : DType::I32;
  Array numbers = Array::allocate(dtype, {count});
  for (int64_t number = 0; number < count; ++number)
    storeInteger(numbers.data + number * getBytes(dtype), dtype, number);
  return numbers;
}

Array invert(const Array &positions) {
  Array inverse = Array::allocate(positions.dtype, positions.shape);
  withIntegerType(positions.dtype, [&](auto zero) {
    using Int = decltype(zero);
    for (int64_t at = 0; at < positions.shape[0]; ++at)
      inverse.as<Int>()[positions.as<Int>()[at]] = at;
  });
  return inverse;
}

Array findStarts(const Projection &sorted, int64_t ends) {
  std::vector<int8_t> signs = compareNeighbours(sorted);
  int64_t count = (sorted.size() > 0) + signs.size() - countSigns(signs, 0);
  Array starts = Array::allocate(DType::I64, {count + ends});
  int64_t *first = starts.as<int64_t>(), *next = first + 1;
  *first = 0;
  for (size_t at = 0; at < signs.size(); ++at) {
    *next = at + 1;
    next += signs[at] != 0;
  }
  std::fill_n(first + count, ends, sorted.size());
  return starts;
}

Ranges::Ranges(Projection given)
    : starts(findStarts(given, 2)), sorted(std::move(given)) {
  Shape shape = sorted.getShape();
  if (shape.size() != 1 || !suitsCounting(shape[0], sorted.size()) ||
      size() > INT32_MAX)
    return;
  table.assign(shape[0], -1);
  for (int64_t range = 0; range < size(); ++range)
    table[sorted.get(0, getStart(range))] = range;
}

int64_t Ranges::find(const Projection &keys, int64_t entry) const {
  if (!table.empty())
    return table[keys.get(0, entry)];
  const int64_t *first = starts.as<int64_t>(), *last = first + size();
  const int64_t *found = std::partition_point(first, last, [&](int64_t start) {
    return sorted.compare(start, keys, entry) < 0;
  });
  return found != last && sorted.compare(*found, keys, entry) == 0
             ? found - first
             : -1;
}

} // namespace insum
