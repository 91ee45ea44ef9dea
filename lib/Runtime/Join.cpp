//===- Join.cpp - The plan of a product of two sparse tensors -------------===//
//
// Two passes go over the rows, on all cores. The first finds each row's columns
// and counts them, so that a result that is too large is refused before any of
// it is allocated. The second sorts them. If they might not fit a bounded
// space, they are dropped in between and found again.
//
//===----------------------------------------------------------------------===//

#include "insum/Runtime/Join.h"
#include "Files/Arrays.h"
#include "SortedEntries.h"
#include "ThreadPool.h"
#include <algorithm>
#include <cstring>
#include <numeric>
#include <thread>
#include <utility>

namespace insum {
namespace {

/// Sorts different columns in time that follows their number.
class ColumnSorter {
public:
  explicit ColumnSorter(int64_t width)
      : bits(width / 64 + 1), words(width / 4096 + 1) {}
  void sort(const int32_t *columns, int64_t count, int32_t *sorted);

private:
  /// A bit for each column, and one for each word of those that is not 0.
  std::vector<uint64_t> bits, words;
};

/// What one worker keeps from row to row.
struct alignas(64) Scratch {
  explicit Scratch(int64_t width) : stamps(width, INT32_MIN), sorter(width) {}
  /// For each column, the stamp of the last row that had it.
  std::vector<int32_t> stamps;
  ColumnSorter sorter;
  /// Room for columns, and the next place in it.
  Array found;
  int32_t *next = nullptr;
};

/// The arrays of a plan that say which entries meet.
struct Pairs {
  explicit Pairs(const JoinPlan &plan)
      : rows(plan.rowStarts.shape[0] - 1),
        rowStarts(plan.rowStarts.as<int64_t>()),
        keyStarts(plan.keyStarts.as<int64_t>()), keys(plan.keys.as<int32_t>()),
        columns(plan.columns.as<int32_t>()) {}

  int64_t count(int64_t entry) const {
    return keyStarts[keys[entry] + 1] - keyStarts[keys[entry]];
  }
  /// Calls `visit` with the ends of the columns that each entry of `row` meets.
  template <typename Visit>
  void forEachRange(int64_t row, Visit visit) const {
    for (int64_t entry = rowStarts[row], end = rowStarts[row + 1]; entry < end;
         ++entry)
      visit(columns + keyStarts[keys[entry]],
            columns + keyStarts[keys[entry] + 1]);
  }

  int64_t rows;
  const int64_t *rowStarts, *keyStarts;
  const int32_t *keys, *columns;
};

class Planner {
public:
  explicit Planner(const JoinRequest &request);
  JoinPlan run();

private:
  void numberKeys();
  void numberColumns();
  void dealRows();
  void allocateResult();
  void findEntries();
  void findMaskedEntries();
  void writeCoordinates();
  /// Calls `visit(row, scratch)` for each row, on all cores.
  template <typename Visit>
  void forEachRow(Visit visit);

  const JoinRequest &request;
  Ranges rows;
  Projection columnModes;
  /// The coordinates of each column, unless it is its own.
  std::optional<Pattern> columnCoords;
  Shape shape;
  JoinPlan plan;
  std::vector<Scratch> scratch;
  /// Of one entry of the result, with its value.
  int64_t entryBytes;
  /// Whether the first pass leaves its columns for the second.
  bool keepsColumns = false;
};

} // namespace

void ColumnSorter::sort(const int32_t *columns, int64_t count,
                        int32_t *sorted) {
  const int32_t *end = columns + count;
  // Counting the smaller ones takes no branch that depends on them.
  if (count <= 32) {
    for (const int32_t *column = columns; column != end; ++column) {
      int32_t rank = 0;
      for (const int32_t *other = columns; other != end; ++other)
        rank += *other < *column;
      sorted[rank] = *column;
    }
    return;
  }
  uint32_t low = INT32_MAX, high = 0;
  for (const int32_t *column = columns; column != end; ++column) {
    low = std::min<uint32_t>(low, *column);
    high = std::max<uint32_t>(high, *column);
  }
  if ((high - low) / 4096 > 16 * count) {
    std::sort(sorted, std::copy(columns, end, sorted));
    return;
  }
  for (const int32_t *next = columns; next != end; ++next) {
    uint32_t column = *next;
    bits[column / 64] |= uint64_t(1) << column % 64;
    words[column / 4096] |= uint64_t(1) << column / 64 % 64;
  }
  for (int64_t top = low / 4096; top <= high / 4096; ++top) {
    for (uint64_t set = std::exchange(words[top], 0); set; set &= set - 1) {
      int64_t word = 64 * top + __builtin_ctzll(set);
      for (uint64_t rest = std::exchange(bits[word], 0); rest; rest &= rest - 1)
        *sorted++ = 64 * word + __builtin_ctzll(rest);
    }
  }
}

template <typename Element>
static Array toArray(const std::vector<Element> &values) {
  Array array = Array::allocate(sizeof(Element) == 4 ? DType::I32 : DType::I64,
                                {int64_t(values.size())});
  std::copy(values.begin(), values.end(), array.as<Element>());
  return array;
}

Planner::Planner(const JoinRequest &request)
    : request(request), rows(project(request.left, 0, request.rowModes)),
      columnModes(project(request.right, request.keyModes.size(),
                          request.right.getNumModes())),
      shape(columnModes.getShape()), plan{allocatePattern({}, 0)} {
  shape.insert(shape.begin(), request.left.shape.begin(),
               request.left.shape.begin() + request.rowModes);
  entryBytes = request.valueBytes +
               shape.size() * getBytes(files::getCoordinateType(shape));
}

void Planner::numberKeys() {
  Ranges ranges(project(request.right, 0, request.keyModes.size()));
  Projection keys{request.left, request.keyModes};
  plan.keys = Array::allocate(DType::I32, {keys.size()});
  // A key that the right lacks gets an empty range after the others.
  for (int64_t entry = 0; entry < keys.size(); ++entry) {
    int64_t range = ranges.find(keys, entry);
    plan.keys.as<int32_t>()[entry] = range < 0 ? ranges.size() : range;
  }
  ranges.starts.push_back(ranges.starts.back());
  plan.keyStarts = toArray(ranges.starts);
}

void Planner::numberColumns() {
  const Pattern &right = request.right;
  if (columnModes.modes.size() == 1 && right.coords.dtype == DType::I32 &&
      suitsCounting(right.shape.back(), right.getNumEntries())) {
    plan.columns = viewMode(right, right.getNumModes() - 1);
    plan.width = right.shape.back();
    return;
  }
  Union numbered = unite({columnModes});
  plan.columns = numbered.positions[0];
  plan.width = numbered.pattern.getNumEntries();
  columnCoords = std::move(numbered.pattern);
}

/// Each worker has a cell for each column. Those are bounded in all, and must
/// cost less than its pairs do.
static int64_t countWorkers(int64_t width, int64_t pairs) {
  constexpr int64_t kMostCells = 1 << 24, kLeastPairs = 1 << 14;
  static const int64_t cores = std::thread::hardware_concurrency();
  return std::max<int64_t>(1, std::min({2 * cores, kMostCells / (width + 1),
                                        pairs / (width + kLeastPairs)}));
}

void Planner::dealRows() {
  constexpr int64_t kMostKeptColumns = 1 << 26;
  Pairs pairs(plan);
  std::vector<int64_t> before(pairs.rows), firsts = {0};
  int64_t least = 0;
  for (int64_t row = 0; row < pairs.rows; ++row) {
    before[row] = plan.pairs;
    int64_t longest = 0;
    pairs.forEachRange(row, [&](const int32_t *begin, const int32_t *end) {
      longest = std::max(longest, end - begin);
      plan.pairs += end - begin;
    });
    least += longest;
  }
  // Counting a hopeless result could take hours, and this bound takes no time.
  if (!request.mask)
    requireMemory(least, entryBytes, /*orMore=*/true);
  int64_t workers = countWorkers(plan.width, plan.pairs);
  for (int64_t worker = 1; worker < workers; ++worker)
    firsts.push_back(std::lower_bound(before.begin(), before.end(),
                                      plan.pairs / workers * worker) -
                     before.begin());
  firsts.push_back(pairs.rows);
  plan.parts = toArray(firsts);

  keepsColumns = !request.mask && plan.pairs <= kMostKeptColumns;
  before.push_back(plan.pairs);
  for (int64_t worker = 0; worker < workers; ++worker) {
    int64_t room = keepsColumns
                       ? before[firsts[worker + 1]] - before[firsts[worker]]
                       : plan.width;
    Scratch &own = scratch.emplace_back(plan.width);
    own.found = Array::allocate(DType::I32, {room + 1});
    own.next = own.found.as<int32_t>();
  }
}

template <typename Visit>
void Planner::forEachRow(Visit visit) {
  const Array &parts = plan.parts;
  auto work = [&](int64_t part) {
    const int64_t *ends = parts.as<int64_t>() + part;
    for (int64_t row = ends[0]; row < ends[1]; ++row)
      visit(row, scratch[part]);
  };
  void *context = &work;
  runInParallel(
      [](int64_t part, void **context) {
        (*static_cast<decltype(work) *>(*context))(part);
      },
      scratch.size(), &context);
}

/// Expects each row's count in the next row's place among the starts.
void Planner::allocateResult() {
  auto *starts = plan.resultStarts.as<int64_t>();
  starts[0] = 0;
  std::partial_sum(starts, starts + rows.size() + 1, starts);
  int64_t entries = starts[rows.size()];
  requireMemory(entries, entryBytes);
  plan.result = allocatePattern(shape, entries);
  plan.resultColumns = columnCoords || plan.result.coords.dtype != DType::I32
                           ? files::allocateToFill(DType::I32, {entries})
                           : viewMode(plan.result, request.rowModes);
}

/// Gives the columns that `row` reaches a new stamp, lists them at the
/// scratch's next place, and gives their number. It may write one place
/// further.
static int64_t findColumns(const Pairs &pairs, int64_t row, int32_t stamp,
                           Scratch &scratch) {
  int32_t *stamps = scratch.stamps.data(), *found = scratch.next;
  pairs.forEachRange(row, [&](const int32_t *next, const int32_t *end) {
    for (; next != end; ++next) {
      int32_t column = *next;
      *found = column;
      found += std::exchange(stamps[column], stamp) != stamp;
    }
  });
  return found - scratch.next;
}

void Planner::findEntries() {
  Pairs pairs(plan);
  auto *starts = plan.resultStarts.as<int64_t>();
  forEachRow([&](int64_t row, Scratch &own) {
    starts[row + 1] = findColumns(pairs, row, row, own);
    own.next += keepsColumns ? starts[row + 1] : 0;
  });
  allocateResult();
  for (Scratch &own : scratch)
    own.next = own.found.as<int32_t>();
  forEachRow([&](int64_t row, Scratch &own) {
    int64_t count = starts[row + 1] - starts[row];
    if (!keepsColumns)
      findColumns(pairs, row, ~row, own);
    own.sorter.sort(own.next, count,
                    plan.resultColumns.as<int32_t>() + starts[row]);
    own.next += keepsColumns ? count : 0;
  });
}

void Planner::findMaskedEntries() {
  const Pattern &mask = *request.mask;
  Ranges maskRows(project(mask, 0, request.rowModes));
  Projection leftRows = project(request.left, 0, request.rowModes);
  Projection maskColumns = project(mask, request.rowModes, mask.getNumModes());
  std::optional<Ranges> numbers;
  if (columnCoords)
    numbers.emplace(project(*columnCoords, 0, columnCoords->getNumModes()));
  // The columns that each row keeps take the front of its range of the mask.
  std::vector<int32_t> kept(mask.getNumEntries());
  std::vector<int64_t> fronts(rows.size());
  Pairs pairs(plan);
  auto *starts = plan.resultStarts.as<int64_t>();
  forEachRow([&](int64_t row, Scratch &own) {
    int64_t range = maskRows.find(leftRows, rows.starts[row]), count = 0;
    if (range >= 0) {
      findColumns(pairs, row, row, own);
      fronts[row] = maskRows.starts[range];
      for (int64_t entry = fronts[row]; entry < maskRows.starts[range + 1];
           ++entry) {
        int64_t column = numbers ? numbers->find(maskColumns, entry)
                                 : maskColumns.get(0, entry);
        if (column >= 0 && own.stamps[column] == row)
          kept[fronts[row] + count++] = column;
      }
    }
    starts[row + 1] = count;
  });
  allocateResult();
  for (int64_t row = 0; row < rows.size(); ++row)
    std::copy_n(kept.data() + fronts[row], starts[row + 1] - starts[row],
                plan.resultColumns.as<int32_t>() + starts[row]);
}

void Planner::writeCoordinates() {
  Projection leftRows = project(request.left, 0, request.rowModes);
  const auto *starts = plan.resultStarts.as<int64_t>();
  const auto *columns = plan.resultColumns.as<int32_t>();
  int64_t entries = plan.result.getNumEntries();
  files::withIntegerType(plan.result.coords.dtype, [&](auto zero) {
    auto *next = plan.result.coords.as<decltype(zero)>();
    for (int64_t mode = 0; mode < request.rowModes; ++mode, next += entries)
      for (int64_t row = 0; row < rows.size(); ++row)
        std::fill(next + starts[row], next + starts[row + 1],
                  leftRows.get(mode, rows.starts[row]));
    if (!columnCoords) {
      if (plan.resultColumns.owner != plan.result.coords.owner)
        std::copy_n(columns, entries, next);
      return;
    }
    Projection coords = project(*columnCoords, 0, columnCoords->getNumModes());
    for (int64_t mode : coords.modes)
      for (int64_t entry = 0; entry < entries; ++entry)
        *next++ = coords.get(mode, columns[entry]);
  });
}

JoinPlan Planner::run() {
  plan.rowStarts = toArray(rows.starts);
  plan.resultStarts = Array::allocate(DType::I64, {rows.size() + 1});
  numberKeys();
  numberColumns();
  dealRows();
  request.mask ? findMaskedEntries() : findEntries();
  scratch.clear();
  writeCoordinates();
  return std::move(plan);
}

JoinPlan planJoin(const JoinRequest &request) {
  for (const Pattern *pattern : {&request.left, &request.right})
    if (pattern->getNumEntries() >= INT32_MAX)
      fail("a factor of a product of sparse tensors has ",
           pattern->getNumEntries(), " entries, and the limit is ",
           INT32_MAX - 1);
  return Planner(request).run();
}

JoinChunks splitPairs(const JoinPlan &plan) {
  constexpr int64_t kSmallest = 1024, kMostChunks = 1 << 20;
  Pairs pairs(plan);
  int64_t entries = plan.keys.shape[0];
  int64_t size = std::max(kSmallest, divideUp(plan.pairs, kMostChunks));
  Array rows = Array::allocate(DType::I32, {entries});
  for (int64_t row = 0; row < pairs.rows; ++row)
    std::fill(rows.as<int32_t>() + pairs.rowStarts[row],
              rows.as<int32_t>() + pairs.rowStarts[row + 1], row);
  Array starts = Array::allocate(DType::I64, {entries + 1});
  std::vector<int32_t> firsts;
  int64_t next = 0;
  for (int64_t entry = 0; entry < entries; ++entry) {
    starts.as<int64_t>()[entry] = next;
    for (next += pairs.count(entry); size * int64_t(firsts.size()) < next;)
      firsts.push_back(entry);
  }
  starts.as<int64_t>()[entries] = next;
  firsts.push_back(entries - 1);
  return {rows, starts, toArray(firsts), size};
}

} // namespace insum
