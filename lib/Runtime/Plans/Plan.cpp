//===- Plan.cpp - The arrays of a sparsity pattern in one format ----------===//

#include "Planning.h"
#include "insum/Runtime/Patterns.h"
#include "insum/Runtime/RowOrder.h"
#include <algorithm>
#include <unistd.h>

namespace insum {

/// The system grants more memory than it has and kills the process that uses
/// it, so a failed allocation cannot be the only check.
static void checkSize(const Pattern &pattern, const Format &format,
                      double bytes) {
  double memory = double(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  if (memory > 0 && bytes > memory / 2)
    fail("the format ", format.str(), " is too large for this tensor: its ",
         pattern.getNumEntries(), " entries would take at least ", bytes / 1e9,
         " GB, more than half of the memory");
}

/// Extends each entry's position by its place in a block, axis by axis.
static void addOffsets(Plan &plan, const Pattern &pattern, const Shape &block) {
  const Array &positions = *plan.positions;
  for (int64_t mode = 0; mode < pattern.getNumModes(); ++mode)
    withCoordinates(pattern, mode, [&](const auto *coordinates) {
      std::decay_t<decltype(*coordinates)> size = block[mode];
      for (int64_t entry = 0; entry < pattern.getNumEntries(); ++entry)
        put(positions, entry,
            get(positions, entry) * size + coordinates[entry] % size);
    });
}

static bool sharePositions(const Plan &plan) {
  const Array &positions = *plan.positions;
  std::vector<bool> taken(countElements(plan.valueShape));
  for (int64_t entry = 0; entry < positions.shape[0]; ++entry) {
    if (taken[get(positions, entry)])
      return true;
    taken[get(positions, entry)] = true;
  }
  return false;
}

/// Adds the bitmap of a plan whose positions are those of full blocks, and
/// moves them into rows of half the length.
static void keepTwoOfFour(Plan &plan) {
  const Array &positions = *plan.positions;
  int64_t rows = plan.valueShape[2], columns = plan.valueShape[3];
  Array &bitmap = plan.coordinates.emplace_back(
      Array::allocate(DType::I32, {plan.valueShape[0], plan.valueShape[1],
                                   columns / 32, rows}));
  std::memset(bitmap.data, 0, bitmap.getNumBytes());
  auto getWord = [&](int64_t cell) -> uint32_t & {
    int64_t row = cell / columns;
    return bitmap.as<
        uint32_t>()[(row / rows * (columns / 32) + cell % columns / 32) * rows +
                    row % rows];
  };
  for (int64_t entry = 0; entry < positions.shape[0]; ++entry)
    getWord(get(positions, entry)) |= 1U << get(positions, entry) % 32;
  for (int64_t entry = 0; entry < positions.shape[0]; ++entry) {
    int64_t cell = get(positions, entry);
    uint32_t earlier = getWord(cell) >> (cell & 28) & ((1U << cell % 4) - 1);
    put(positions, entry, cell / 4 * 2 + (cell % 4 == 3 || earlier != 0));
  }
  plan.valueShape[3] /= 2;
}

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
    checkSize(pattern, format, countBytes());
    allocate();
    fillSlots();
    if (format.panel > 1)
      numberBlocks();
    if (blocked)
      addOffsets(plan, pattern, format.block);
    if (format.twoOfFour)
      keepTwoOfFour(plan);
    plan.merged = blocked && sharePositions(plan);
    if (format.bits == 16)
      narrowSlots();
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
    for (size_t level = 0; level < sorted.modes.size(); ++level) {
      int64_t bits = level == 0 ? 32 : format.bits;
      if (sorted.lengths[level] >> (bits - 1) != 0)
        for (int64_t coordinate : sorted.coordinates[level])
          if (coordinate >> (bits - 1) != 0)
            fail("the coordinate ", coordinate, " in axis ",
                 sorted.modes[level], " does not fit in the ", bits,
                 " bits of the format ", format.str(), ", which are signed");
    }
  }

  double countBytes() const {
    double slots = double(groups) * format.group, values = slots;
    for (int64_t size : format.block)
      values *= size;
    double integers = groups + slots * sorted.modes.size();
    double bytes = integers * format.bits / 8 + values * getBytes(DType::F16);
    if (format.run > 0)
      bytes += 72.0 * groups / format.run;
    return bytes;
  }

  void allocate() {
    DType dtype = format.bits == 64 ? DType::I64 : DType::I32;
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

  void narrowSlots() {
    for (size_t level = 1; level < sorted.modes.size(); ++level) {
      Array &slots = plan.coordinates[level];
      Array narrow = Array::allocate(DType::I16, slots.shape);
      std::copy_n(slots.as<int32_t>(), slots.getNumElements(),
                  narrow.as<int16_t>());
      slots = narrow;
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

static Plan planDense(const Pattern &pattern, const Format &format) {
  double bytes = getBytes(DType::F32);
  for (int64_t length : pattern.shape)
    bytes *= length;
  checkSize(pattern, format, bytes);
  Plan plan;
  plan.valueShape = pattern.shape;
  plan.positions = Array::allocate(getTypeHolding(countElements(pattern.shape)),
                                   {pattern.getNumEntries()});
  std::memset(plan.positions->data, 0, plan.positions->getNumBytes());
  addOffsets(plan, pattern, pattern.shape);
  plan.merged = sharePositions(plan);
  return plan;
}

/// Plans the matrix with its rows renumbered, and then names them as before.
static Plan planReordered(const Pattern &pattern, Format format) {
  format.reordered = false;
  Shape order = orderRows(pattern, format.mode), ranks(order.size());
  for (size_t rank = 0; rank < order.size(); ++rank)
    ranks[order[rank]] = rank;
  Pattern renumbered = pattern;
  renumbered.coords = clone(pattern.coords);
  Array rows = viewMode(renumbered, format.mode);
  for (int64_t entry = 0; entry < rows.shape[0]; ++entry)
    put(rows, entry, ranks[get(rows, entry)]);
  Plan plan = buildPlan(renumbered, format);
  auto rename = [&](const Array &array) {
    for (int64_t at = 0; at < array.shape[0]; ++at)
      put(array, at, order[get(array, at)]);
  };
  rename(plan.coordinates[0]);
  if (plan.shared)
    rename(*plan.shared);
  return plan;
}

void packFromWhole(Plan &plan, const Array &entries, int64_t count) {
  if (plan.positions) {
    Array all = allocatePadding(plan.positions->dtype, {count});
    for (int64_t entry = 0; entry < entries.shape[0]; ++entry)
      put(all, get(entries, entry), get(*plan.positions, entry));
    plan.positions = all;
    return;
  }
  Array all = Array::allocate(entries.dtype, plan.valueShape);
  for (int64_t slot = 0, slots = all.getNumElements(); slot < slots; ++slot) {
    int64_t entry = plan.sources ? get(*plan.sources, slot) : slot;
    put(all, slot, entry < 0 ? entry : get(entries, entry));
  }
  plan.sources = all;
}

void checkTwoOfFour(const Pattern &pattern, const std::string &name) {
  if (pattern.getNumModes() != 2)
    fail("2:4 is a format for matrices, and ", name, " has ",
         pattern.getNumModes(), " sparse axes");
  withEntryType(pattern, [&](auto zero) {
    SortedEntries<decltype(zero)> sorted(pattern, {}, 0);
    const auto &rows = sorted.coordinates[0], &columns = sorted.coordinates[1];
    for (int64_t at = 1, count = 1; at < sorted.size(); ++at) {
      int64_t first = columns[at] / 4 * 4;
      bool goesOn = rows[at] == rows[at - 1] && columns[at - 1] >= first;
      count = goesOn ? count + sorted.differs[at] : 1;
      if (count > 2)
        fail(name, " is not 2:4: its entry at row ", rows[at], ", column ",
             columns[at], " is the third in columns ", first, " to ",
             first + 3);
    }
  });
}

Plan buildPlan(const Pattern &pattern, const Format &format) {
  if (format.dense)
    return planDense(pattern, format);
  if (format.fill > 0)
    fail("the format ", format.str(),
         " has two parts, and so no one set of arrays");
  if (format.twoOfFour && format.block.empty())
    fail("the format 2:4 needs blocks before it can be planned, as in "
         "block:128x64,2:4");
  if (format.group < 1 || format.mode < 0)
    fail("the format ", format.str(),
         " needs a group size and a mode before it can be planned");
  if (format.mode >= pattern.getNumModes())
    fail("the format ", format.str(), " groups mode ", format.mode,
         " but the tensor's sparse rank is ", pattern.getNumModes());
  if (format.bits != 16 && format.bits != 32 && format.bits != 64)
    fail("coordinates must have 16, 32 or 64 bits, not ", format.bits);
  if (format.twoOfFour)
    checkTwoOfFour(pattern, "the matrix");
  if (format.reordered && format.block.empty() &&
      canOrderRows(pattern.shape, pattern.getNumEntries()))
    return planReordered(pattern, format);
  return withEntryType(pattern, [&](auto zero) {
    return Planner<decltype(zero)>(pattern, format).build();
  });
}

} // namespace insum
