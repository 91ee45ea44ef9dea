//===- SortedEntries.cpp - The entries of a pattern, in a format's order --===//
//
// Sorts by one mode at a time, within each range that the earlier modes have
// left tied. Coordinates move with their entries, so that each is fetched from
// a random place only once, and a range that is in order costs one scan.
//
//===----------------------------------------------------------------------===//

#include "SortedEntries.h"
#include <algorithm>
#include <numeric>

namespace insum {
namespace {

/// Stably sorts ranges of entries by a key below `length`, reusing its memory.
template <typename Int>
class RangeSorter {
public:
  explicit RangeSorter(int64_t length) : length(length) {}

  /// The entries must be in increasing order.
  void sort(Int *keys, Int *entries, int64_t count) {
    if (std::is_sorted(keys, keys + count))
      return;
    if (suitsCounting(length, count))
      sortByCounting(keys, entries, count);
    else
      sortByComparing(keys, entries, count);
  }

private:
  /// A key above its entry, so that one comparison orders both.
  using Pair = std::conditional_t<sizeof(Int) == 4, uint64_t, __uint128_t>;
  static constexpr int kShift = 8 * sizeof(Int);

  void sortByCounting(Int *keys, Int *entries, int64_t count) {
    cursors.assign(length + 1, 0);
    for (int64_t at = 0; at < count; ++at)
      ++cursors[keys[at] + 1];
    std::partial_sum(cursors.begin(), cursors.end(), cursors.begin());
    unsorted.assign(entries, entries + count);
    for (int64_t at = 0; at < count; ++at)
      entries[cursors[keys[at]]++] = unsorted[at];
    for (int64_t key = 0, begin = 0; key < length; begin = cursors[key++])
      std::fill(keys + begin, keys + cursors[key], key);
  }

  void sortByComparing(Int *keys, Int *entries, int64_t count) {
    pairs.resize(count);
    for (int64_t at = 0; at < count; ++at)
      pairs[at] = Pair(keys[at]) << kShift | Pair(entries[at]);
    std::sort(pairs.begin(), pairs.end());
    for (int64_t at = 0; at < count; ++at) {
      keys[at] = Int(pairs[at] >> kShift);
      entries[at] = Int(pairs[at]);
    }
  }

  int64_t length;
  std::vector<Int> cursors, unsorted;
  std::vector<Pair> pairs;
};

} // namespace

static void checkBlock(const Pattern &pattern, const Shape &block) {
  if (!block.empty() && block.size() != pattern.shape.size())
    fail("the block ", formatShape(block), " has rank ", block.size(),
         " but the tensor's sparse rank is ", pattern.shape.size());
  for (int64_t size : block)
    if (size < 1 || size > INT32_MAX)
      fail("the block ", formatShape(block), " has a size outside 1 to ",
           INT32_MAX);
}

template <typename Int>
SortedEntries<Int>::SortedEntries(const Pattern &pattern, const Shape &block,
                                  int64_t firstMode)
    : modes(pattern.getNumModes()), entries(pattern.getNumEntries()),
      differs(entries.size()) {
  checkBlock(pattern, block);
  std::iota(modes.begin(), modes.end(), 0);
  std::rotate(modes.begin(), modes.begin() + firstMode,
              modes.begin() + firstMode + 1);
  std::iota(entries.begin(), entries.end(), 0);
  int64_t count = size();
  if (count)
    differs[0] = true;

  for (int64_t mode : modes) {
    Int blockSize = block.empty() ? 1 : block[mode];
    lengths.push_back(divideUp(pattern.shape[mode], blockSize));
    std::vector<Int> &keys = coordinates.emplace_back(count);
    withCoordinates(pattern, mode, [&](const auto *source) {
      for (int64_t at = 0; at < count; ++at)
        keys[at] = source[entries[at]];
    });
    if (blockSize != 1)
      for (Int &key : keys)
        key /= blockSize;

    RangeSorter<Int> sorter(lengths.back());
    for (int64_t begin = 0, end = 0; begin < count; begin = end) {
      do
        ++end;
      while (end < count && !differs[end]);
      sorter.sort(&keys[begin], &entries[begin], end - begin);
    }
    for (int64_t at = 1; at < count; ++at)
      differs[at] |= keys[at] != keys[at - 1];
  }
}

template struct SortedEntries<int32_t>;
template struct SortedEntries<int64_t>;

} // namespace insum
