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
  /// For each block of the grid, whether it has an entry. After a scan, how
  /// many such blocks come before it.
  int64_t *marks;
};

/// For each entry.
struct MarkBlocks : Grid {
  void operator()(int64_t entry) const { marks[findBlock(entry)] = 1; }
};

/// For each entry.
struct FindCells : Grid {
  void operator()(int64_t entry) const {
    int64_t block = marks[findBlock(entry)], cell = block;
    for (int mode = 0; mode < entries.modes; ++mode) {
      int32_t own = entries.get(mode, entry);
      blocks.coords[mode * blocks.count + block] = own / sizes[mode];
      cell = cell * sizes[mode] + own % sizes[mode];
    }
    cells[entry] = int32_t(cell);
  }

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
