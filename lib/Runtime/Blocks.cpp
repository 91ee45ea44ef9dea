//===- Blocks.cpp - Finding the blocks in a matrix ------------------------===//

#include "insum/Runtime/Blocks.h"
#include "Planning.h"
#include "insum/Runtime/Patterns.h"
#include <algorithm>
#include <array>
#include <bitset>
#include <functional>
#include <random>

namespace insum {

/// Whether `count` entries are `fill` percent of the block that holds a cell.
static bool isFullEnough(const Shape &shape, const Shape &block,
                         const int64_t *cell, int64_t count, int64_t fill) {
  double cells = 1;
  for (size_t mode = 0; mode < shape.size(); ++mode)
    cells *= std::min(block[mode],
                      shape[mode] - cell[mode] / block[mode] * block[mode]);
  return 100.0 * count >= cells * fill;
}

namespace {
/// The cells of the largest blocks round some entries.
class Tiles {
public:
  static constexpr int64_t kSide = BlockSurvey::kLargest;
  using Row = std::bitset<kSide>;

  /// Returns null for a tile that is not held, unless `adds`.
  Row *find(uint64_t row, uint64_t column, bool adds = false) {
    std::pair key(row / kSide, column / kSide);
    size_t slot =
        (key.first * 0x9e3779b97f4a7c15 + key.second) * 0xbf58476d1ce4e5b9 >>
        52;
    for (; table[slot] > 0; slot = (slot + 1) % table.size())
      if (keys[table[slot] - 1] == key)
        return rows[table[slot] - 1].data();
    if (!adds)
      return nullptr;
    keys.push_back(key);
    table[slot] = keys.size();
    return rows.emplace_back().data();
  }

private:
  std::array<uint16_t, 1 << 12> table = {};
  std::vector<std::pair<uint64_t, uint64_t>> keys;
  std::vector<std::array<Row, kSide>> rows;
};
} // namespace

BlockSurvey::BlockSurvey(const Pattern &pattern)
    : shape(pattern.shape), entries(pattern.getNumEntries()),
      samples(std::min<int64_t>(entries, 256)) {
  Tiles tiles;
  withCoordinates(pattern, 0, [&](const auto *rows) {
    const auto *columns = rows + entries;
    // The same pattern must always give the same choice.
    std::mt19937_64 random; // NOLINT(bugprone-random-generator-seed)
    int64_t number = 0, count = samples.size();
    for (Sample &sample : samples) {
      int64_t entry = entries * number++ / count + random() % (entries / count);
      sample = {{rows[entry], columns[entry]}, {}};
      tiles.find(rows[entry], columns[entry], /*adds=*/true);
    }
    for (int64_t entry = 0; entry < entries; ++entry)
      if (Tiles::Row *tile = tiles.find(rows[entry], columns[entry]))
        tile[rows[entry] % kLargest].set(columns[entry] % kLargest);
  });
  for (auto &[cell, counts] : samples) {
    const Tiles::Row *tile = tiles.find(cell[0], cell[1]);
    for (int64_t row = 0; row < kLargest; ++row) {
      if (tile[row].none())
        continue;
      // The smallest block that has both rows.
      int down = 63 - __builtin_clzll(2 * (row ^ cell[0] % kLargest) + 1);
      for (int across = 0; across < 8; ++across) {
        int64_t first = cell[1] % kLargest >> across << across;
        counts[down][across] +=
            (tile[row] >> first << (kLargest - (1 << across))).count();
      }
    }
    for (int down = 1; down < 8; ++down)
      for (int across = 0; across < 8; ++across)
        counts[down][across] += counts[down - 1][across];
  }
}

BlockSurvey::Estimate BlockSurvey::estimate(const Shape &block,
                                            int64_t fill) const {
  Estimate result;
  double weight = double(entries) / double(samples.size());
  for (const auto &[cell, counts] : samples) {
    int64_t count =
        counts[__builtin_ctzll(block[0])][__builtin_ctzll(block[1])];
    if (isFullEnough(shape, block, cell, count, fill))
      result.blocks += weight / double(count);
    else
      result.rest += weight;
  }
  return result;
}

static Part takePart(const Pattern &pattern, const std::vector<bool> &chosen,
                     bool wanted, int64_t count) {
  Part part{allocatePattern(pattern.shape, count),
            Array::allocate(getTypeHolding(chosen.size()), {count})};
  for (int64_t entry = 0, next = 0; next < count; ++entry)
    if (chosen[entry] == wanted)
      put(part.entries, next++, entry);
  for (int64_t mode = 0; mode < pattern.getNumModes(); ++mode)
    withCoordinates(pattern, mode, [&](const auto *coordinates) {
      for (int64_t at = 0; at < count; ++at)
        put(part.pattern.coords, mode * count + at,
            coordinates[get(part.entries, at)]);
    });
  return part;
}

Separation separateBlocks(const Pattern &pattern, const Shape &block,
                          int64_t fill) {
  Separation result;
  int64_t entries = pattern.getNumEntries();
  std::vector<bool> chosen(entries);
  withEntryType(pattern, [&](auto zero) {
    SortedEntries<decltype(zero)> sorted(pattern, block, 0);
    Projection all = project(pattern, 0, pattern.getNumModes());
    Shape cell(block.size());
    auto isBefore = [&](int64_t left, int64_t right) {
      return all.compare(left, all, right) < 0;
    };
    auto isInOrder = [&](auto first, auto last) {
      return std::adjacent_find(first, last, std::not_fn(isBefore)) == last;
    };
    for (int64_t begin = 0, end = 0; begin < entries; begin = end) {
      do
        ++end;
      while (end < entries && !sorted.differs[end]);
      auto first = sorted.entries.begin() + begin, last = first + (end - begin);
      for (size_t mode = 0; mode < cell.size(); ++mode)
        cell[mode] = all.get(mode, *first);
      bool keeps =
          isFullEnough(pattern.shape, block, cell.data(), end - begin, fill);
      if (keeps && !isInOrder(first, last)) {
        std::sort(first, last, isBefore);
        keeps = isInOrder(first, last);
      }
      result.blocks += keeps;
      result.rest += keeps ? 0 : end - begin;
      for (; keeps && first != last; ++first)
        chosen[*first] = true;
    }
  });
  if (result.blocks > 0 && result.rest > 0)
    result.parts = {takePart(pattern, chosen, true, entries - result.rest),
                    takePart(pattern, chosen, false, result.rest)};
  return result;
}

} // namespace insum
