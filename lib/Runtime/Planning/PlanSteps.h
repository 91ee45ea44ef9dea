//===- PlanSteps.h - Groups and runs of scattered entries -------*- C++ -*-===//

#ifndef INSUM_LIB_RUNTIME_PLANNING_PLANSTEPS_H
#define INSUM_LIB_RUNTIME_PLANNING_PLANSTEPS_H

#include "PatternSteps.h"

namespace insum::steps {

/// How rows are cut into runs, and the order in which workers start them: first
/// the pieces of rows, then long runs by falling length, as one that started
/// last would finish alone, and then the others as they come, which suits the
/// caches.
struct Cutting {
  static constexpr int kPieceRanks = 128, kLastRank = 255;

  bool splits(int64_t groups) const { return split > 0 && groups > split; }

  /// The length of all but the last piece of a row, and their number.
  struct Pieces {
    int64_t length, count;
  };
  Pieces cut(int64_t groups) const {
    // A kernel steps through this many groups, so only the last piece is
    // ragged.
    constexpr int64_t kStep = 8;
    int64_t count = gang > 0 ? 1 : (groups + split - 1) / split;
    while (count < gang && count * split < groups)
      count *= 2;
    int64_t length = (groups + count - 1) / count;
    if (int64_t rounded = (length + kStep - 1) / kStep * kStep;
        rounded <= split)
      length = rounded;
    return {length, gang > 0 ? count : (groups + length - 1) / length};
  }

  /// Pieces from the same part of their rows gather the same operands. In
  /// gangs, falling counts keep each row's pieces aligned.
  int32_t rankPiece(int64_t piece, int64_t count) const {
    return gang > 0 ? __builtin_clzll(count)
           : keepsOrder
               ? kLastRank
               : int32_t(kPieceRanks * (2 * piece + 1) / (2 * count + 1));
  }
  int32_t rankWhole(int64_t groups) const {
    if (keepsOrder || (groups - run <= run && run > 1))
      return kLastRank;
    int64_t most = splits(longest) ? split : longest;
    return kLastRank - 1 -
           int32_t((kLastRank - 1 - kPieceRanks) * getLeast(groups, most) /
                   most);
  }

  /// With the empty runs that fill the last gang.
  int64_t countRuns(int64_t listed) const {
    return gang > 0 ? (listed + gang - 1) / gang * gang : listed;
  }

  /// As in a format, and the groups of the longest row.
  int64_t run, split, gang, longest;
  /// Whether neighbouring rows gather the same operands, which is worth more
  /// than a short tail.
  bool keepsOrder = false;
};

/// The rows at each place of a plan.
struct RowSequence {
  int64_t getRow(int64_t place) const { return order ? order[place] : place; }

  const int32_t *order;
};

/// For each place, and one more.
struct CountGroups : RowSequence {
  void operator()(int64_t place) const {
    int64_t row = place < rows ? getRow(place) : 0;
    int64_t entries = starts[row + 1] - starts[row];
    groups[place] = place == rows ? 0
                    : entries > 0 ? (entries + size - 1) / size
                                  : complete;
  }

  const int64_t *starts;
  int64_t rows, size;
  bool complete;
  int64_t *groups;
};

/// For each group that there is room for.
struct FillGroups : RowSequence {
  void operator()(int64_t group) const {
    int64_t place = findFirst(entries.lengths[mode], [&](int64_t each) {
      return groupStarts[each + 1] > group;
    });
    if (place == entries.lengths[mode])
      return;
    int64_t row = getRow(place);
    coordinates[mode][group] = int32_t(row);
    int64_t at = starts[row] + (group - groupStarts[place]) * size;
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
/// each list, or once those counts are scanned, writes it and its total.
struct ListRuns : RowSequence {
  enum { kRuns, kShared, kMerges, kLists };

  void operator()(int64_t chunk) const {
    int64_t chunks = (rows + chunkRows - 1) / chunkRows, next[kLists] = {};
    for (int list = 0; list < kLists && runs; ++list)
      next[list] = counts[list * chunks + chunk] - counts[list * chunks];
    for (int list = 0; list < kLists && runs && chunk == 0; ++list)
      totals[list] = counts[(list + 1) * chunks] - counts[list * chunks];
    if (!runs && chunk == 0)
      counts[kLists * chunks] = 0;
    auto add = [](int32_t *table, int64_t at, int64_t begin, int64_t end,
                  int64_t slot) {
      if (!table)
        return;
      table[3 * at] = int32_t(begin);
      table[3 * at + 1] = int32_t(end);
      table[3 * at + 2] = int32_t(slot);
    };
    int64_t row = chunk * chunkRows, open = groupStarts[row];
    auto close = [&](int64_t end) {
      if (end > open && ranks)
        ranks[next[kRuns]] = cutting.rankWhole(end - open);
      if (end > open)
        add(runs, next[kRuns]++, open, end, -1);
      open = end;
    };
    for (; row < getLeast(rows, (chunk + 1) * chunkRows); ++row) {
      int64_t begin = groupStarts[row], end = groupStarts[row + 1];
      bool splits = cutting.splits(end - begin);
      if (splits || end - open > cutting.run)
        close(begin);
      if (!splits)
        continue;
      auto [length, count] = cutting.cut(end - begin);
      int64_t first = next[kShared];
      for (int64_t piece = 0; piece < count; ++piece) {
        if (cutting.gang == 0 && (piece == 0 || ordered)) {
          if (runs)
            shared[next[kShared]] = int32_t(getRow(row));
          ++next[kShared];
        }
        if (ranks)
          ranks[next[kRuns]] = cutting.rankPiece(piece, count);
        add(runs, next[kRuns]++, getLeast(begin + piece * length, end),
            getLeast(begin + (piece + 1) * length, end),
            cutting.gang > 0 ? count : next[kShared] - 1);
      }
      add(merges, next[kMerges]++, first, next[kShared], -1);
      open = end;
    }
    close(groupStarts[row]);
    for (int list = 0; list < kLists && !runs; ++list)
      counts[list * chunks + chunk] = next[list];
  }

  const int64_t *groupStarts;
  int64_t rows, chunkRows;
  Cutting cutting;
  bool ordered;
  int64_t *counts, *totals;
  int32_t *runs, *ranks, *shared, *merges;
};

/// For a team to each tile of runs: a stable counting sort by rank. It counts
/// the tile's runs of each rank, or once those counts are scanned, moves them.
/// Empty runs fill the last gang.
struct RankRuns {
  /// One thread goes through each strip.
  static constexpr int kStrips = 32, kStrip = 32, kTile = kStrips * kStrip;
  static_assert(Cutting::kLastRank < kTeamSize);
  struct Shared {
    /// Each run's rank, and its place among those with that rank in its strip.
    uint8_t ranks[kTile], places[kTile];
    int32_t starts[kStrips][kTeamSize];
  };

  void operator()(int64_t tile, Shared &team) const {
    int64_t first = tile * kTile, count = *total;
    int used = int(getLeast(kTile, count - first));
    together([&](int thread) {
      for (int at = thread; at < used; at += kTeamSize)
        team.ranks[at] = uint8_t(ranks[first + at]);
      for (auto &strip : team.starts)
        strip[thread] = 0;
    });
    together([&](int strip) {
      for (int at = strip * kStrip; at < getLeast(used, (strip + 1) * kStrip);
           ++at)
        team.places[at] = uint8_t(team.starts[strip][team.ranks[at]]++);
    });
    together([&](int rank) {
      int64_t &cell = counts[rank * tiles + tile];
      int32_t next = table ? int32_t(cell) : 0;
      for (auto &strip : team.starts) {
        next += strip[rank];
        strip[rank] = next - strip[rank];
      }
      if (!table)
        cell = next;
    });
    together([&](int thread) {
      for (int field = 0; field < 3 && table; ++field) {
        for (int at = thread; at < used; at += kTeamSize)
          table[3 * int64_t(team.starts[at / kStrip][team.ranks[at]] +
                            team.places[at]) +
                field] = listed[3 * (first + at) + field];
        for (int64_t at = count + thread;
             at < cutting.countRuns(count) && tile == 0; at += kTeamSize)
          table[3 * at + field] = -(field == 2);
      }
    });
  }

  const int32_t *listed, *ranks;
  Cutting cutting;
  int64_t tiles;
  const int64_t *total;
  int64_t *counts;
  int32_t *table;
};

} // namespace insum::steps

#endif // INSUM_LIB_RUNTIME_PLANNING_PLANSTEPS_H
