//===- Join.cpp - The plan of a product of two sparse tensors -------------===//
//
// Two passes go over the rows, on all cores. The first finds each row's columns
// and counts them, so that a result that is too large is refused before any of
// it is allocated. It keeps as many as fit a bounded space, and the second
// finds the others again.
//
//===----------------------------------------------------------------------===//

#include "insum/Runtime/Join.h"
#include "ColumnSets.h"
#include "Runtime/Launch/ThreadPool.h"
#include "Runtime/Plans/SortedEntries.h"
#include <algorithm>
#include <atomic>
#include <cstring>
#include <numeric>

namespace insum {
namespace {

/// What a worker leaves for its second pass: the columns of its rows before
/// `endRow`.
struct Kept {
  Array columns;
  int64_t endRow;
};

/// The arrays of a plan that say which entries meet.
struct Pairs {
  explicit Pairs(const JoinPlan &plan)
      : rows(plan.rowStarts.shape[0] - 1),
        rowStarts(plan.rowStarts.as<int64_t>()),
        keyStarts(plan.keyStarts.as<int64_t>()), keys(plan.keys.as<int32_t>()) {
  }

  int64_t count(int64_t entry) const {
    return keyStarts[keys[entry] + 1] - keyStarts[keys[entry]];
  }
  /// Makes `columns` those that `row` reaches.
  void unite(int64_t row, ColumnUnion &columns) const {
    columns.add(keys + rowStarts[row], keys + rowStarts[row + 1],
                keys + rowStarts[rows]);
  }

  int64_t rows;
  const int64_t *rowStarts, *keyStarts;
  const int32_t *keys;
};

class Planner {
public:
  explicit Planner(const JoinRequest &request);
  JoinPlan run();

private:
  void numberKeys();
  void numberColumns();
  void dealRows();
  void refuseHopelessResult() const;
  void allocateResult();
  Kept countEntries(int64_t first, int64_t last);
  void findEntries();
  void findMaskedEntries();
  void writeCoordinates(int64_t first, int64_t last) const;
  /// Calls `visit(worker, first, last)` with the rows of each, on all cores.
  template <typename Visit>
  void forEachWorker(Visit visit) const;

  const JoinRequest &request;
  Projection leftRows, columnModes;
  /// The coordinates of each column, unless it is its own.
  std::optional<Pattern> columnCoords;
  /// The columns of each key.
  std::optional<ColumnSets> sets;
  Shape shape;
  JoinPlan plan;
  /// Of one entry of the result, with its value.
  int64_t entryBytes;
  /// No more than the entries that the first pass has met so far.
  std::atomic<int64_t> counted = 0;
};

} // namespace

template <typename Element>
static Array toArray(const std::vector<Element> &values) {
  Array array = Array::allocate(sizeof(Element) == 4 ? DType::I32 : DType::I64,
                                {int64_t(values.size())});
  std::copy(values.begin(), values.end(), array.as<Element>());
  return array;
}

Planner::Planner(const JoinRequest &request)
    : request(request), leftRows(project(request.left, 0, request.rowModes)),
      columnModes(project(request.right, request.keyModes.size(),
                          request.right.getNumModes())),
      shape(columnModes.getShape()), plan{allocatePattern({}, 0)} {
  shape.insert(shape.begin(), request.left.shape.begin(),
               request.left.shape.begin() + request.rowModes);
  entryBytes =
      request.valueBytes + shape.size() * getBytes(getCoordinateType(shape));
}

void Planner::numberKeys() {
  const Pattern &left = request.left, &right = request.right;
  int64_t entries = right.getNumEntries();
  // The coordinates of one short mode serve as they are.
  if (request.keyModes.size() == 1 && left.coords.dtype == DType::I32 &&
      right.shape[0] <= entries) {
    plan.keys = viewMode(left, request.keyModes[0]);
    plan.keyStarts = Array::allocate(DType::I64, {right.shape[0] + 1});
    int64_t *starts = plan.keyStarts.as<int64_t>(),
            *end = starts + right.shape[0] + 1;
    std::fill(starts, end, 0);
    withCoordinates(right, 0, [&](const auto *keys) {
      for (int64_t entry = 0; entry < entries; ++entry)
        starts[keys[entry] + 1] = entry + 1;
    });
    std::partial_sum(starts, end, starts, [](int64_t before, int64_t own) {
      return std::max(before, own);
    });
    return;
  }
  Ranges ranges(project(right, 0, request.keyModes.size()));
  Projection keys{left, request.keyModes};
  plan.keys = Array::allocate(DType::I32, {keys.size()});
  plan.keyStarts = ranges.starts;
  // A key that the right lacks gets the empty range.
  forEachPiece(keys.size(), keys.size(), [&](int64_t first, int64_t last) {
    for (int64_t entry = first; entry < last; ++entry) {
      int64_t range = ranges.find(keys, entry);
      plan.keys.as<int32_t>()[entry] = range < 0 ? ranges.size() : range;
    }
  });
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
  int64_t most = 4 * int64_t(countThreads());
  return std::max<int64_t>(1, std::min({most, kMostCells / (width + 1),
                                        pairs / (width + kLeastPairs)}));
}

/// Gives each worker an even share of the pairs, to the nearest row.
void Planner::dealRows() {
  // The pairs before each block of the left's entries, and then in all.
  constexpr int64_t kBlock = 64;
  Pairs pairs(plan);
  int64_t entries = plan.keys.shape[0], blocks = divideUp(entries, kBlock);
  std::vector<int64_t> before(blocks + 1), firsts = {0};
  forEachPiece(blocks, entries, [&](int64_t first, int64_t last) {
    for (int64_t block = first; block < last; ++block) {
      int64_t sum = 0, end = std::min(entries, (block + 1) * kBlock);
      for (int64_t entry = block * kBlock; entry < end; ++entry)
        sum += pairs.count(entry);
      before[block + 1] = sum;
    }
  });
  std::partial_sum(before.begin(), before.end(), before.begin());
  plan.pairs = before.back();

  int64_t workers = countWorkers(plan.width, plan.pairs);
  for (int64_t worker = 1; worker < workers; ++worker) {
    int64_t share = plan.pairs / workers * worker;
    int64_t block = std::upper_bound(before.begin(), before.end(), share) -
                    before.begin() - 1;
    int64_t entry = block * kBlock;
    for (int64_t sum = before[block]; sum < share;)
      sum += pairs.count(entry++);
    firsts.push_back(
        std::lower_bound(pairs.rowStarts, pairs.rowStarts + pairs.rows, entry) -
        pairs.rowStarts);
  }
  firsts.push_back(pairs.rows);
  plan.parts = toArray(firsts);
}

/// A row has at least as many entries as the longest that it meets, which takes
/// no time to find.
void Planner::refuseHopelessResult() const {
  if (double(plan.pairs) * entryBytes <= getMemoryLimit())
    return;
  Pairs pairs(plan);
  int64_t least = 0;
  for (int64_t row = 0, entry = 0; row < pairs.rows; ++row) {
    int64_t longest = 0;
    for (; entry < pairs.rowStarts[row + 1]; ++entry)
      longest = std::max(longest, pairs.count(entry));
    least += longest;
  }
  requireMemory(least, entryBytes, /*orMore=*/true);
}

template <typename Visit>
void Planner::forEachWorker(Visit visit) const {
  const auto *firsts = plan.parts.as<int64_t>();
  forEachInParallel(plan.parts.shape[0] - 1, [&](int64_t worker) {
    visit(worker, firsts[worker], firsts[worker + 1]);
  });
}

/// Expects each row's count in the next row's place among the starts.
void Planner::allocateResult() {
  auto *starts = plan.resultStarts.as<int64_t>();
  int64_t rows = plan.resultStarts.shape[0] - 1;
  starts[0] = 0;
  std::partial_sum(starts, starts + rows + 1, starts);
  int64_t entries = starts[rows];
  requireMemory(entries, entryBytes);
  plan.result = allocatePattern(shape, entries);
  plan.resultColumns = columnCoords || plan.result.coords.dtype != DType::I32
                           ? Array::allocate(DType::I32, {entries})
                           : viewMode(plan.result, request.rowModes);
}

Kept Planner::countEntries(int64_t first, int64_t last) {
  constexpr int64_t kMostKept = 1 << 24, kBetweenReports = 1 << 22;
  // The exact size is worth some seconds, but not hours.
  double hopeless = 4 * getMemoryLimit() / entryBytes;
  Pairs pairs(plan);
  ColumnUnion columns(*sets, plan.width);
  int64_t room =
      std::min(kMostKept, 2 * plan.pairs) / (plan.parts.shape[0] - 1);
  // The last row that is kept may pass the end of the room.
  Kept kept{Array::allocate(DType::I32, {room + plan.width + 1}), first};
  int64_t *counts = plan.resultStarts.as<int64_t>() + 1, found = 0,
          reported = 0;
  for (int64_t row = first; row < last; ++row) {
    pairs.unite(row, columns);
    if (found <= room) {
      counts[row] = columns.take(kept.columns.as<int32_t>() + found);
      kept.endRow = row + 1;
    } else {
      counts[row] = columns.takeCount();
    }
    found += counts[row];
    if (found - reported >= kBetweenReports) {
      if (int64_t total = counted += found - reported; total > hopeless)
        requireMemory(total, entryBytes, /*orMore=*/true);
      reported = found;
    }
  }
  return kept;
}

void Planner::findEntries() {
  refuseHopelessResult();
  std::vector<Kept> all(plan.parts.shape[0] - 1);
  forEachWorker([&](int64_t worker, int64_t first, int64_t last) {
    all[worker] = countEntries(first, last);
  });
  allocateResult();
  Pairs pairs(plan);
  const auto *starts = plan.resultStarts.as<int64_t>();
  forEachWorker([&](int64_t worker, int64_t first, int64_t last) {
    Kept kept = std::move(all[worker]);
    int32_t *found = kept.columns.as<int32_t>(),
            *result = plan.resultColumns.as<int32_t>();
    std::copy_n(found, starts[kept.endRow] - starts[first],
                result + starts[first]);
    ColumnUnion columns(*sets, plan.width);
    for (int64_t row = kept.endRow; row < last; ++row) {
      pairs.unite(row, columns);
      std::copy_n(found, columns.take(found), result + starts[row]);
    }
    writeCoordinates(first, last);
  });
}

void Planner::findMaskedEntries() {
  const Pattern &mask = *request.mask;
  Ranges maskRows(project(mask, 0, request.rowModes));
  Projection maskColumns = project(mask, request.rowModes, mask.getNumModes());
  std::optional<Ranges> numbers;
  if (columnCoords)
    numbers.emplace(project(*columnCoords, 0, columnCoords->getNumModes()));
  Pairs pairs(plan);
  // The columns that each row keeps take the front of its range of the mask.
  std::vector<int32_t> kept(mask.getNumEntries());
  std::vector<int64_t> fronts(pairs.rows);
  auto *starts = plan.resultStarts.as<int64_t>();
  forEachWorker([&](int64_t, int64_t first, int64_t last) {
    ColumnUnion columns(*sets, plan.width);
    for (int64_t row = first; row < last; ++row) {
      int64_t range = maskRows.find(leftRows, pairs.rowStarts[row]), count = 0;
      if (range >= 0) {
        pairs.unite(row, columns);
        fronts[row] = maskRows.getStart(range);
        for (int64_t entry = fronts[row]; entry < maskRows.getStart(range + 1);
             ++entry) {
          int64_t column = numbers ? numbers->find(maskColumns, entry)
                                   : maskColumns.get(0, entry);
          if (column >= 0 && columns.has(column))
            kept[fronts[row] + count++] = column;
        }
        columns.clear();
      }
      starts[row + 1] = count;
    }
  });
  allocateResult();
  forEachWorker([&](int64_t, int64_t first, int64_t last) {
    for (int64_t row = first; row < last; ++row)
      std::copy_n(kept.data() + fronts[row], starts[row + 1] - starts[row],
                  plan.resultColumns.as<int32_t>() + starts[row]);
    writeCoordinates(first, last);
  });
}

/// Of the entries of some rows, whose columns are known.
void Planner::writeCoordinates(int64_t first, int64_t last) const {
  const auto *rowStarts = plan.rowStarts.as<int64_t>();
  const auto *starts = plan.resultStarts.as<int64_t>();
  const auto *columns = plan.resultColumns.as<int32_t>();
  int64_t entries = plan.result.getNumEntries();
  withIntegerType(plan.result.coords.dtype, [&](auto zero) {
    auto *next = plan.result.coords.as<decltype(zero)>();
    for (int64_t mode = 0; mode < request.rowModes; ++mode, next += entries)
      for (int64_t row = first; row < last; ++row)
        std::fill(next + starts[row], next + starts[row + 1],
                  leftRows.get(mode, rowStarts[row]));
    if (!columnCoords) {
      if (plan.resultColumns.owner != plan.result.coords.owner)
        std::copy(columns + starts[first], columns + starts[last],
                  next + starts[first]);
      return;
    }
    Projection coords = project(*columnCoords, 0, columnCoords->getNumModes());
    for (int64_t mode : coords.modes)
      for (int64_t entry = starts[first]; entry < starts[last]; ++entry)
        next[mode * entries + entry] = coords.get(mode, columns[entry]);
  });
}

JoinPlan Planner::run() {
  // Sorting the columns takes the most memory, so it has the least beside it.
  numberColumns();
  forEachPiece(2, request.left.getNumEntries() + request.right.getNumEntries(),
               [&](int64_t first, int64_t last) {
                 if (first == 0)
                   plan.rowStarts = findStarts(leftRows);
                 if (last == 2)
                   numberKeys();
               });
  // The rows of a square are often its keys.
  if (plan.keyStarts.shape == plan.rowStarts.shape &&
      std::memcmp(plan.keyStarts.data, plan.rowStarts.data,
                  plan.rowStarts.getNumBytes()) == 0)
    plan.keyStarts = plan.rowStarts;
  plan.resultStarts = Array::allocate(DType::I64, plan.rowStarts.shape);
  dealRows();
  sets.emplace(plan.keyStarts, plan.columns, plan.pairs);
  request.mask ? findMaskedEntries() : findEntries();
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

int64_t getChunkSize(int64_t pairs) {
  constexpr int64_t kSmallest = 1024, kMostChunks = 1 << 20;
  return std::max(kSmallest, divideUp(pairs, kMostChunks));
}

JoinChunks splitPairs(const JoinPlan &plan) {
  Pairs pairs(plan);
  int64_t entries = plan.keys.shape[0];
  int64_t size = getChunkSize(plan.pairs);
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
