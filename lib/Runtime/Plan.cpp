//===- Plan.cpp - The arrays of a sparsity pattern in one format ----------===//

#include "SortedEntries.h"
#include <algorithm>
#include <cstring>
#include <unistd.h>

namespace insum {

static void put(const Array &array, int64_t position, int64_t value) {
  if (array.dtype == DType::I32)
    array.as<int32_t>()[position] = value;
  else
    array.as<int64_t>()[position] = value;
}

static int64_t get(const Array &array, int64_t position) {
  return array.dtype == DType::I32 ? array.as<int32_t>()[position]
                                   : array.as<int64_t>()[position];
}

static DType getTypeHolding(int64_t value) {
  return value <= INT32_MAX ? DType::I32 : DType::I64;
}

/// An array that holds -1 everywhere.
static Array allocatePadding(DType dtype, const Shape &shape) {
  Array array = Array::allocate(dtype, shape);
  std::memset(array.data, 0xFF, array.getNumBytes());
  return array;
}

//===----------------------------------------------------------------------===//
// Runs
//===----------------------------------------------------------------------===//

namespace {
struct Run {
  int64_t begin, end, slot;
  int64_t getLength() const { return end - begin; }
};
} // namespace

/// The length of all but the last piece of a coordinate that is split.
static int64_t getPieceLength(int64_t groups, int64_t split) {
  // A kernel steps through this many groups, so only the last piece is ragged.
  constexpr int64_t kStep = 8;
  int64_t even = divideUp(groups, divideUp(groups, split));
  int64_t rounded = divideUp(even, kStep) * kStep;
  return rounded <= split ? rounded : even;
}

/// Workers start in the table's order, and a long run that started last would
/// finish alone. The others keep their order, which is good for the caches.
static void startLongRunsFirst(std::vector<Run> &runs, int64_t usualLength) {
  std::vector<Run> early, rest;
  for (const Run &run : runs) {
    bool isLong = run.slot >= 0 || run.getLength() - usualLength > usualLength;
    (isLong || usualLength == 1 ? early : rest).push_back(run);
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

static void addRuns(Plan &plan, const Format &format) {
  const Array &coordinates = plan.coordinates[0];
  int64_t groups = coordinates.shape[0];
  std::vector<Run> runs, merges;
  Shape shared;
  for (int64_t begin = 0, end = 0; begin < groups; begin = end) {
    int64_t coordinate = get(coordinates, begin);
    while (end < groups && get(coordinates, end) == coordinate)
      ++end;
    if (format.split > 0 && end - begin > format.split) {
      int64_t length = getPieceLength(end - begin, format.split);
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

//===----------------------------------------------------------------------===//
// Groups
//===----------------------------------------------------------------------===//

/// The part of the tensor that one slot covers.
static Shape getSlotBlock(const Format &format) {
  Shape block = format.block;
  if (format.mode < int64_t(block.size()))
    block[format.mode] *= format.panel;
  return block;
}

namespace {

/// Deals sorted entries to slots: each to its own, or with blocks, all the
/// entries of a block to one.
template <typename Int>
class Planner {
public:
  Planner(const Pattern &pattern, const Format &format)
      : pattern(pattern), format(format),
        sorted(pattern, getSlotBlock(format), format.mode),
        blocked(!format.block.empty()) {}

  Plan build() {
    countGroups();
    checkBits();
    checkSize();
    allocate();
    fillSlots();
    if (format.panel > 1)
      numberBlocks();
    if (blocked)
      addOffsetsInBlocks();
    if (format.run > 0)
      addRuns(plan, format);
    return std::move(plan);
  }

private:
  bool takesSlot(int64_t at) const { return !blocked || sorted.differs[at]; }

  /// Calls `visit` with each coordinate of the grouped mode that has entries,
  /// their range in `sorted`, and the number of groups that they need.
  template <typename Visit>
  void forEachCoordinate(Visit visit) const {
    const std::vector<Int> &keys = sorted.coordinates[0];
    for (int64_t begin = 0, end = 0; begin < sorted.size(); begin = end) {
      int64_t slots = 0;
      for (; end < sorted.size() && keys[end] == keys[begin]; ++end)
        slots += takesSlot(end);
      visit(keys[begin], begin, end, divideUp(slots, format.group));
    }
  }

  void countGroups() {
    int64_t occupied = 0;
    forEachCoordinate([&](int64_t, int64_t, int64_t, int64_t count) {
      ++occupied;
      groups += count;
    });
    // Saturates, to be refused with the other sizes that are too large.
    if (format.complete &&
        __builtin_add_overflow(groups, sorted.lengths[0] - occupied, &groups))
      groups = INT64_MAX;
  }

  void checkBits() const {
    if (format.bits == 64)
      return;
    if (groups > INT32_MAX)
      fail("the format ", format.str(), " needs ", groups,
           " groups, a number that does not fit in 32 bits");
    for (size_t level = 0; level < sorted.modes.size(); ++level)
      if (sorted.lengths[level] > INT32_MAX)
        for (int64_t coordinate : sorted.coordinates[level])
          if (coordinate > INT32_MAX)
            fail("the coordinate ", coordinate, " in axis ",
                 sorted.modes[level], " does not fit in the 32 bits of the ",
                 "format ", format.str());
  }

  /// The system grants more memory than it has and kills the process that uses
  /// it, so a failed allocation cannot be the only check.
  void checkSize() const {
    double slots = double(groups) * format.group, values = slots;
    for (int64_t size : format.block)
      values *= size;
    double integers = groups + slots * sorted.modes.size();
    double bytes = integers * format.bits / 8 + values * getBytes(DType::F16);
    if (format.run > 0)
      bytes += 3.0 * sizeof(Run) * groups / format.run;
    double memory = double(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
    if (memory > 0 && bytes > memory / 2)
      fail("the format ", format.str(), " is too large for this tensor: its ",
           sorted.size(), " entries would take at least ", bytes / 1e9,
           " GB, more than half of the memory");
  }

  void allocate() {
    DType dtype = format.bits == 32 ? DType::I32 : DType::I64;
    Shape slots = {groups, format.group};
    plan.coordinates.push_back(Array::allocate(dtype, {groups}));
    while (plan.coordinates.size() < sorted.modes.size())
      plan.coordinates.push_back(allocatePadding(dtype, slots));
    plan.valueShape = slots;
    plan.valueShape.insert(plan.valueShape.end(), format.block.begin(),
                           format.block.end());
    int64_t values = countElements(plan.valueShape);
    if (blocked)
      plan.positions = Array::allocate(getTypeHolding(values * format.panel),
                                       {sorted.size()});
    else if (values != sorted.size() ||
             !std::is_sorted(sorted.entries.begin(), sorted.entries.end()))
      plan.sources = allocatePadding(getTypeHolding(sorted.size()), slots);
  }

  /// Fills the coordinates and `sources`, and `positions` with slots.
  void fillSlots() {
    int64_t group = 0, unseen = 0;
    auto addEmptyGroups = [&](int64_t end) {
      for (; format.complete && unseen < end; ++unseen)
        put(plan.coordinates[0], group++, unseen);
    };
    forEachCoordinate(
        [&](int64_t coordinate, int64_t begin, int64_t end, int64_t count) {
          addEmptyGroups(coordinate);
          unseen = coordinate + 1;
          int64_t slot = group * format.group - 1;
          for (int64_t at = begin; at < end; ++at) {
            slot += takesSlot(at);
            fillSlot(slot, at);
          }
          while (count--)
            put(plan.coordinates[0], group++, coordinate);
        });
    addEmptyGroups(sorted.lengths[0]);
  }

  void fillSlot(int64_t slot, int64_t at) {
    for (size_t level = 1; level < sorted.modes.size(); ++level)
      put(plan.coordinates[level], slot, sorted.coordinates[level][at]);
    if (plan.sources)
      put(*plan.sources, slot, sorted.entries[at]);
    if (plan.positions)
      put(*plan.positions, sorted.entries[at], slot);
  }

  /// Lists the blocks of each slot's panel, and turns each entry's slot into
  /// the position of its block.
  void numberBlocks() {
    const Array &positions = *plan.positions;
    const Array &members = plan.coordinates.emplace_back(allocatePadding(
        plan.coordinates[0].dtype, {groups, format.group, format.panel}));
    withCoordinates(pattern, format.mode, [&](const auto *coordinates) {
      Int size = format.block[format.mode], panel = format.panel;
      for (int64_t entry = 0; entry < sorted.size(); ++entry) {
        int64_t member =
            get(positions, entry) * panel + coordinates[entry] / size % panel;
        put(positions, entry, member);
        put(members, member, 0);
      }
    });
    int64_t blocks = 0;
    for (int64_t member = 0; member < members.getNumElements(); ++member)
      if (get(members, member) == 0)
        put(members, member, blocks++);
    for (int64_t entry = 0; entry < sorted.size(); ++entry)
      put(positions, entry, get(members, get(positions, entry)));
    plan.valueShape.erase(plan.valueShape.begin());
    plan.valueShape[0] = blocks;
  }

  /// Extends each entry's slot to its position, axis by axis.
  void addOffsetsInBlocks() {
    const Array &positions = *plan.positions;
    for (int64_t mode = 0; mode < pattern.getNumModes(); ++mode)
      withCoordinates(pattern, mode, [&](const auto *coordinates) {
        Int size = format.block[mode];
        for (int64_t entry = 0; entry < sorted.size(); ++entry)
          put(positions, entry,
              get(positions, entry) * size + coordinates[entry] % size);
      });
    std::vector<bool> taken(countElements(plan.valueShape));
    for (int64_t entry = 0; entry < sorted.size(); ++entry) {
      plan.merged |= taken[get(positions, entry)];
      taken[get(positions, entry)] = true;
    }
  }

  const Pattern &pattern;
  const Format &format;
  SortedEntries<Int> sorted;
  bool blocked;
  int64_t groups = 0;
  Plan plan;
};

} // namespace

Plan buildPlan(const Pattern &pattern, const Format &format) {
  if (format.group < 1 || format.mode < 0)
    fail("the format ", format.str(),
         " needs a group size and a mode before it can be planned");
  if (format.mode >= pattern.getNumModes())
    fail("the format ", format.str(), " groups mode ", format.mode,
         " but the tensor's sparse rank is ", pattern.getNumModes());
  if (format.bits != 32 && format.bits != 64)
    fail("coordinates must have 32 or 64 bits, not ", format.bits);
  return withEntryType(pattern, [&](auto zero) {
    return Planner<decltype(zero)>(pattern, format).build();
  });
}

} // namespace insum
