//===- TilingSteps.h - Entries by the blocks that hold them ---------------===//

#ifndef INSUM_LIB_RUNTIME_PLANNING_TILINGSTEPS_H
#define INSUM_LIB_RUNTIME_PLANNING_TILINGSTEPS_H

#include "PatternSteps.h"

namespace insum::steps {

/// A tensor cut into blocks, which are numbered in row-major order, as are the
/// cells of each.
struct Grid {
  int64_t findBlock(int64_t entry) const {
    int64_t number = 0;
    for (int mode = 0; mode < entries.modes; ++mode)
      number = number * blocks.lengths[mode] +
               entries.get(mode, entry) / sizes[mode];
    return number;
  }

  Entries entries, blocks;
  int32_t sizes[kMostModes], area;
};

/// For each entry.
struct MarkBlocks : Grid {
  void operator()(int64_t entry) const { marks[findBlock(entry)] = 1; }

  /// For each block of the grid, whether it has an entry.
  uint8_t *marks;
};

/// For each word of a bitmap of the `count` blocks.
struct PackMarks {
  void operator()(int64_t word) const {
    uint32_t bits = 0;
    for (int bit = 0; bit < 32 && 32 * word + bit < count; ++bit)
      bits |= uint32_t(marks[32 * word + bit]) << bit;
    words[word] = bits;
    counts[word] = __builtin_popcount(bits);
  }

  const uint8_t *marks;
  int64_t count;
  uint32_t *words;
  int64_t *counts;
};

/// For each entry.
struct FindCells : Grid {
  void operator()(int64_t entry) const {
    int64_t block = findBlock(entry), word = block / 32;
    int64_t cell = before[word] +
                   __builtin_popcount(words[word] & ((1U << block % 32) - 1));
    for (int mode = 0; mode < entries.modes; ++mode)
      cell = cell * sizes[mode] + entries.get(mode, entry) % sizes[mode];
    cells[entry] = int32_t(cell);
  }

  const uint32_t *words;
  /// The bits that are set in the words before each.
  const int64_t *before;
  int32_t *cells;
};

/// For each entry, where every cell of every block is one, in that order.
struct ExpandBlocks : Grid {
  void operator()(int64_t entry) const {
    auto block = int32_t(entry) / area, rest = int32_t(entry) % area;
    for (int mode = entries.modes - 1; mode >= 0; rest /= sizes[mode--])
      entries.coords[mode * entries.count + entry] =
          blocks.get(mode, block) * sizes[mode] + rest % sizes[mode];
  }
};

/// For each entry, whose block a plan has put in another place.
struct MoveCells {
  void operator()(int64_t entry) const {
    int32_t cell = cells[entry];
    positions[entry] = places[cell / area] * area + cell % area;
  }

  const int32_t *cells, *places;
  int32_t area, *positions;
};

} // namespace insum::steps

#endif // INSUM_LIB_RUNTIME_PLANNING_TILINGSTEPS_H
