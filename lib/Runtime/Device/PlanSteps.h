//===- PlanSteps.h - Groups and runs of scattered entries -------*- C++ -*-===//

#ifndef INSUM_LIB_RUNTIME_DEVICE_PLANSTEPS_H
#define INSUM_LIB_RUNTIME_DEVICE_PLANSTEPS_H

#include "PatternSteps.h"

namespace insum::steps {

/// The length of all but the last piece of a coordinate that is split.
constexpr int64_t getPieceLength(int64_t groups, int64_t split) {
  // A kernel steps through this many groups, so only the last piece is ragged.
  constexpr int64_t kStep = 8;
  int64_t pieces = (groups + split - 1) / split;
  int64_t even = (groups + pieces - 1) / pieces;
  int64_t rounded = (even + kStep - 1) / kStep * kStep;
  return rounded <= split ? rounded : even;
}

/// Workers start in the table's order, and a long run that started last would
/// finish alone. Early runs go by falling length, and the others keep their
/// order, which is good for the caches.
constexpr bool startsEarly(int64_t length, bool isPiece, int64_t usualLength) {
  return isPiece || length - usualLength > usualLength || usualLength == 1;
}

/// For each row, and one more.
struct CountGroups {
  void operator()(int64_t row) const {
    int64_t entries = row < rows ? starts[row + 1] - starts[row] : 0;
    groups[row] =
        entries > 0 ? (entries + size - 1) / size : complete && row < rows;
  }

  const int64_t *starts;
  int64_t rows, size;
  bool complete;
  int64_t *groups;
};

/// For each group.
struct FillGroups {
  void operator()(int64_t group) const {
    int64_t row = findFirst(entries.lengths[mode], [&](int64_t each) {
      return groupStarts[each + 1] > group;
    });
    coordinates[mode][group] = int32_t(row);
    int64_t at = starts[row] + (group - groupStarts[row]) * size;
    for (int64_t slot = group * size; slot < (group + 1) * size; ++slot, ++at) {
      int32_t entry = at < starts[row + 1] ? sorted.getEntry(at) : -1;
      if (sources)
        sources[slot] = entry;
      for (int other = 0; other < entries.modes; ++other)
        if (other != mode)
          coordinates[other][slot] = entry < 0 ? -1 : entries.get(other, entry);
    }
  }

  Entries entries;
  Keys sorted;
  int32_t mode;
  int64_t size;
  const int64_t *starts, *groupStarts;
  int32_t *coordinates[kMostModes], *sources;
};

/// For each chunk of rows, which no run crosses. It counts the chunk's part of
/// each list, or once those counts are scanned, writes it.
struct ListRuns {
  static constexpr int64_t kChunk = 256;
  enum { kRuns, kShared, kMerges, kLists };

  void operator()(int64_t chunk) const {
    int64_t chunks = (rows + kChunk - 1) / kChunk, next[kLists] = {};
    for (int list = 0; list < kLists && runs; ++list)
      next[list] = counts[list * chunks + chunk] - counts[list * chunks];
    auto add = [](int32_t *table, int64_t at, int64_t begin, int64_t end,
                  int64_t slot) {
      if (!table)
        return;
      table[3 * at] = int32_t(begin);
      table[3 * at + 1] = int32_t(end);
      table[3 * at + 2] = int32_t(slot);
    };
    int64_t row = chunk * kChunk, open = groupStarts[row];
    auto close = [&](int64_t end) {
      if (end > open)
        add(runs, next[kRuns]++, open, end, -1);
      open = end;
    };
    for (; row < getLeast(rows, (chunk + 1) * kChunk); ++row) {
      int64_t begin = groupStarts[row], end = groupStarts[row + 1];
      bool splits = split > 0 && end - begin > split;
      if (splits || end - open > run)
        close(begin);
      if (!splits)
        continue;
      int64_t length = getPieceLength(end - begin, split),
              first = next[kShared];
      for (int64_t piece = begin; piece < end; piece += length) {
        next[kShared] += piece == begin || ordered;
        if (runs)
          shared[next[kShared] - 1] = int32_t(row);
        add(runs, next[kRuns]++, piece, getLeast(piece + length, end),
            next[kShared] - 1);
      }
      add(merges, next[kMerges]++, first, next[kShared], -1);
      open = end;
    }
    close(groupStarts[row]);
    for (int list = 0; list < kLists && !runs; ++list)
      counts[list * chunks + chunk] = next[list];
  }

  const int64_t *groupStarts;
  int64_t rows, run, split;
  bool ordered;
  int64_t *counts;
  int32_t *runs, *shared, *merges;
};

/// For each run. It writes the run's key, or once the keys are sorted into
/// `order`, the run that takes its place.
struct OrderRuns {
  void operator()(int64_t at) const {
    const int32_t *run = listed + 3 * (order ? order[at] : at);
    int32_t length = run[1] - run[0];
    if (!order)
      keys[at] = longest - startsEarly(length, run[2] >= 0, usual) * length;
    for (int field = 0; field < 3 && order; ++field)
      ordered[3 * at + field] = run[field];
  }

  const int32_t *listed, *order;
  int32_t *keys, *ordered, longest;
  int64_t usual;
};

} // namespace insum::steps

#endif // INSUM_LIB_RUNTIME_DEVICE_PLANSTEPS_H
