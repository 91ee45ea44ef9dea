//===- PatternSteps.h - Checking, counting and sorting entries --*- C++ -*-===//

#ifndef INSUM_LIB_RUNTIME_PLANNING_PATTERNSTEPS_H
#define INSUM_LIB_RUNTIME_PLANNING_PATTERNSTEPS_H

#include "Team.h"

namespace insum::steps {

constexpr int kMostModes = 16;

/// A pattern's coordinates.
struct Entries {
  int32_t get(int mode, int64_t entry) const {
    return coords[mode * count + entry];
  }

  int32_t *coords;
  int64_t count;
  int32_t modes, lengths[kMostModes];
};

/// The coordinates of one mode, in an order if there is one.
struct Keys {
  int32_t getEntry(int64_t at) const { return order ? order[at] : int32_t(at); }
  int32_t get(int64_t at) const { return keys[getEntry(at)]; }

  const int32_t *keys, *order;
  int64_t count;
};

/// A caller's matrix of i32 or i64.
struct Integers {
  int64_t get(int64_t row, int64_t column) const {
    int64_t at = row * strides[0] + column * strides[1];
    return isWide ? static_cast<const int64_t *>(data)[at]
                  : static_cast<const int32_t *>(data)[at];
  }

  const void *data;
  int64_t strides[2];
  bool isWide;
};

/// For each entry. The modes' tallies follow each other.
struct Tally {
  void operator()(int64_t entry) const {
    int32_t *own = tallies, rise = entry == 0;
    for (int mode = 0; mode < entries.modes; own += entries.lengths[mode++]) {
      fetchAdd(own[entries.get(mode, entry)], 1);
      if (rise == 0)
        rise = entries.get(mode, entry) - entries.get(mode, entry - 1);
    }
    if (rise <= 0)
      flaws[rise < 0] = 1;
  }

  Entries entries;
  /// Whether an entry repeats the one before it, and whether one is less.
  int32_t *flaws;
  int32_t *tallies;
};

/// For `teams` teams to a mode.
struct Summarize {
  /// The groups of each power of two come first.
  enum { kOccupied = 6, kLongest, kFields };
  struct Shared {
    int32_t summary[kFields];
  };

  static void merge(int32_t *summary, int field, int32_t value) {
    if (field == kLongest)
      keepMost(summary[field], value);
    else
      fetchAdd(summary[field], value);
  }

  void operator()(int64_t team, Shared &shared) const {
    int64_t mode = team / teams;
    const int32_t *own = tallies;
    for (int before = 0; before < mode; ++before)
      own += entries.lengths[before];
    together([&](int thread) {
      if (thread < kFields)
        shared.summary[thread] = 0;
    });
    together([&](int thread) {
      int32_t sums[kFields] = {};
      for (int64_t at = team % teams * kTeamSize + thread;
           at < entries.lengths[mode]; at += teams * kTeamSize) {
        int32_t tally = own[at];
        for (int log = 0; log < kOccupied; ++log)
          sums[log] += (tally + (1 << log) - 1) >> log;
        sums[kOccupied] += tally != 0;
        sums[kLongest] = tally > sums[kLongest] ? tally : sums[kLongest];
      }
      for (int field = 0; field < kFields; ++field)
        merge(shared.summary, field, sums[field]);
    });
    together([&](int thread) {
      if (thread < kFields)
        merge(summaries + mode * kFields, thread, shared.summary[thread]);
    });
  }

  Entries entries;
  int64_t teams;
  const int32_t *tallies;
  int32_t *summaries;
};

/// For a team to each tile. It writes the tile's total to `offsets`, or else
/// turns each value into the sum of all those before it. The totals are
/// scanned in between, unless they are `few`.
struct ScanTiles {
  static constexpr int64_t kShare = 8, kTile = kShare * kTeamSize;
  using Shared = TeamScan;

  void operator()(int64_t tile, TeamScan &scan) const {
    // All the loads come first, so that they are in flight together.
    auto load = [&](int thread, int64_t *own) {
      int64_t first = tile * kTile + thread * kShare, sum = 0;
      for (int at = 0; at < kShare; ++at)
        sum += own[at] = first + at < count ? values[first + at] : 0;
      return sum;
    };
    int64_t offset = offsets && !onlyTotals && !few ? offsets[tile] : 0;
    if (offsets && !onlyTotals && few) {
      scan.run([&](int thread) {
        int64_t sum = 0;
        for (int64_t at = thread; at < tile; at += kTeamSize)
          sum += offsets[at];
        return sum;
      });
      offset = scan.getTotal();
    }
    scan.run([&](int thread) {
      int64_t own[kShare];
      return load(thread, own);
    });
    together([&](int thread) {
      if (onlyTotals) {
        if (thread == 0)
          offsets[tile] = scan.getTotal();
        return;
      }
      int64_t first = tile * kTile + thread * kShare, own[kShare];
      int64_t sum = scan.getBefore(thread) + offset;
      load(thread, own);
      for (int at = 0; at < kShare; sum += own[at++])
        if (first + at < count)
          values[first + at] = sum;
    });
  }

  int64_t *values, count, *offsets;
  bool onlyTotals, few;
};

/// For each chunk: one pass of a stable radix sort. It counts the chunk's keys
/// of each digit, or once those counts are scanned, moves them to `sorted`.
struct SortDigit {
  static constexpr int kChunk = 32, kBits = 4, kDigits = 1 << kBits;

  void operator()(int64_t chunk) const {
    int64_t first = chunk * kChunk, chunks = (keys.count + kChunk - 1) / kChunk;
    // All the loads come first, so that they are in flight together.
    int32_t entries[kChunk], digits[kChunk];
    for (int at = 0; at < kChunk; ++at) {
      entries[at] = keys.getEntry(getLeast(first + at, keys.count - 1));
      digits[at] = keys.keys[entries[at]] >> shift & (kDigits - 1);
    }
    int32_t cursors[kDigits];
    for (int digit = 0; digit < kDigits; ++digit)
      cursors[digit] = sorted ? int32_t(counts[digit * chunks + chunk]) : 0;
    for (int at = 0; at < kChunk && first + at < keys.count; ++at)
      if (int32_t position = cursors[digits[at]]++; sorted)
        sorted[position] = entries[at];
    for (int digit = 0; digit < kDigits && !sorted; ++digit)
      counts[digit * chunks + chunk] = cursors[digit];
  }

  Keys keys;
  int shift;
  int64_t *counts;
  int32_t *sorted;
};

/// For each 16 bytes of a list.
struct CompareValues {
  void operator()(int64_t piece) const {
    for (int64_t at = 16 * piece; at < getLeast(16 * piece + 16, bytes); ++at)
      if (values[at] != values[at & (size - 1)] && !*differ)
        *differ = 1;
  }

  const char *values;
  /// Of all, and of one.
  int64_t bytes, size;
  int32_t *differ;
};

/// For each coordinate, and one more.
struct FindStarts {
  void operator()(int64_t key) const {
    starts[key] = findFirst(sorted.count,
                            [&](int64_t at) { return sorted.get(at) >= key; });
  }

  Keys sorted;
  int64_t *starts;
};

} // namespace insum::steps

#endif // INSUM_LIB_RUNTIME_PLANNING_PATTERNSTEPS_H
