//===- ListSteps.h - Sorting an edge list by row, with no wait ------------===//
//
// A counting sort. Each team lays out its own rows and claims room for them
// with one atomic, so the rows of different teams come in any order, and
// nothing scans them all.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_LIB_RUNTIME_PLANNING_LISTSTEPS_H
#define INSUM_LIB_RUNTIME_PLANNING_LISTSTEPS_H

#include "PlanSteps.h"

namespace insum::steps {

struct List {
  struct alignas(16) Row {
    int32_t count, start;
    /// Of its first piece, if it is split.
    int32_t run, slot;
  };
  /// What the teams have claimed. Long runs fill the table from its start, so
  /// that they begin first, and the others from its end.
  enum { kGroups, kShortRuns, kLongRuns, kSlots, kMerges, kTotals };

  static void setRun(int32_t *table, int64_t at, int64_t begin, int64_t end,
                     int64_t slot) {
    table[3 * at] = int32_t(begin);
    table[3 * at + 1] = int32_t(end);
    table[3 * at + 2] = int32_t(slot);
  }

  int32_t count, numRows, numRuns;
  Cutting cutting;
  /// These start as zeros. A last row takes the positions that have none.
  Row *rows;
  int32_t *totals, *runs, *merges;
  /// For each position, its row and its place in that.
  int32_t *keys, *ranks;
  int32_t *groupRows, *positions, *shared;
  /// If the list is a matrix of this width, `positions` has its first index and
  /// `places` its second.
  int32_t *places;
  uint32_t width;

  void setPosition(int64_t group, int32_t at) const {
    positions[group] = places && at >= 0 ? int32_t(at / width) : at;
    if (places)
      places[group] = at >= 0 ? int32_t(at % width) : at;
  }
};

/// For each position.
struct CountList : List {
  void operator()(int64_t at) const {
    int64_t line = places ? uint32_t(at) / width : 0, place = at - line * width;
    int64_t value = values.get(line, place);
    bool isGood = value >= 0 && value < numRows;
    if (!isGood && !(padded && value == -1) && *status == 0)
      *status = report +
                (line << (63 - __builtin_clzll(2 * uint64_t(width) - 1))) +
                place;
    int32_t key = keys[at] = isGood ? int32_t(value) : numRows;
    ranks[at] = takeTicket(rows[key].count, key);
  }

  Integers values;
  bool padded;
  int64_t *status, report;
};

/// For each position, once they are in a stable order.
struct RankList : List {
  void operator()(int64_t at) const {
    int32_t key = sorted.get(at);
    ranks[sorted.getEntry(at)] = int32_t(at - findFirst(at, [&](int64_t other) {
                                           return sorted.get(other) >= key;
                                         }));
  }

  Keys sorted;
};

/// For a team to each tile of rows.
struct LayRows : List {
  struct Shared {
    TeamScan groups, runs;
    int32_t bases[kTotals];
  };
  /// One scan counts a tile's short runs, whole long rows, split rows and
  /// pieces.
  static constexpr int kBits = 10, kMask = (1 << kBits) - 1;
  static int32_t countIn(int64_t packed, int total) {
    auto pieces = int32_t(packed >> 3 * kBits);
    return total == kShortRuns  ? packed & kMask
           : total == kLongRuns ? (packed >> kBits & kMask) + pieces
           : total == kSlots    ? pieces
                                : packed >> 2 * kBits & kMask;
  }

  void operator()(int64_t tile, Shared &team) const {
    int64_t first = tile * kTeamSize;
    int used = int(getLeast(kTeamSize, numRows - first));
    team.groups.run([&](int at) {
      int32_t own = at < used ? rows[first + at].count : 0;
      return own > 0 ? own : int32_t(complete && at < used);
    });
    auto getStart = [&](int at) { return uint32_t(team.groups.getBefore(at)); };
    auto getLength = [&](int at) { return getStart(at + 1) - getStart(at); };
    auto isShort = [&](int at) {
      return at >= 0 && at < used && getLength(at) <= cutting.longest;
    };
    auto opensRun = [&](int at) {
      auto run = uint32_t(cutting.run);
      return !isShort(at - 1) || getStart(at) / run != getStart(at - 1) / run;
    };
    team.runs.run([&](int at) -> int64_t {
      if (at >= used || isShort(at))
        return at < used && opensRun(at);
      if (!cutting.splits(getLength(at)))
        return 1 << kBits;
      return (1 << 2 * kBits) + (cutting.cut(getLength(at)).count << 3 * kBits);
    });
    together([&](int total) {
      if (total >= kTotals)
        return;
      int32_t own = total == kGroups ? int32_t(getStart(kTeamSize))
                                     : countIn(team.runs.getTotal(), total);
      team.bases[total] = own > 0 ? fetchAdd(totals[total], own) : 0;
    });
    together([&](int at) {
      if (at >= used)
        return;
      auto find = [&](int total) {
        return team.bases[total] + countIn(team.runs.getBefore(at), total);
      };
      Row &row = rows[first + at];
      row.start = team.bases[kGroups] + int32_t(getStart(at));
      int64_t end = row.start + getLength(at);
      if (complete && row.count == 0) {
        groupRows[row.start] = int32_t(first + at);
        setPosition(row.start, -1);
      }
      if (isShort(at)) {
        int32_t *run =
            runs + 3 * int64_t(numRuns - find(kShortRuns) - opensRun(at));
        if (opensRun(at)) {
          run[0] = row.start;
          run[2] = -1;
        }
        if (!isShort(at + 1) || opensRun(at + 1))
          run[1] = int32_t(end);
      } else if (cutting.splits(row.count)) {
        row.run = find(kLongRuns);
        row.slot = find(kSlots);
        setRun(merges, find(kMerges), row.slot,
               row.slot + cutting.cut(row.count).count, -1);
      } else {
        setRun(runs, find(kLongRuns), row.start, end, -1);
      }
    });
  }

  bool complete;
};

/// For each group that there is room for.
struct PlaceList : List {
  struct alignas(16) Four {
    int32_t values[4];
  };

  void operator()(int64_t at) const {
    if (at == 0)
      *one = 1;
    if (at >= totals[kGroups]) {
      groupRows[at] = 0;
      setPosition(at, -1);
    }
    if (at >= count || keys[at] == numRows)
      return;
    int32_t key = keys[at], rank = ranks[at];
    Row row = rows[key];
    int32_t group = row.start + rank, first = group & -4;
    setPosition(group, int32_t(at));
    // Each store takes a sector of its own, so one serves four groups if it
    // can.
    if (first < row.start || first + 4 > row.start + row.count)
      groupRows[group] = key;
    else if (group == first)
      *reinterpret_cast<Four *>(groupRows + first) = {{key, key, key, key}};
    if (!cutting.splits(row.count))
      return;
    auto length = int32_t(cutting.cut(row.count).length);
    if (int32_t piece = rank / length; rank % length == 0) {
      shared[row.slot + piece] = key;
      setRun(runs, row.run + piece, row.start + rank,
             row.start + getLeast(rank + length, row.count), row.slot + piece);
    }
  }

  int8_t *one;
};

} // namespace insum::steps

#endif // INSUM_LIB_RUNTIME_PLANNING_LISTSTEPS_H
