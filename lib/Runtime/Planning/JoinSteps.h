//===- JoinSteps.h - The pattern of a product of two matrices ---*- C++ -*-===//

#ifndef INSUM_LIB_RUNTIME_PLANNING_JOINSTEPS_H
#define INSUM_LIB_RUNTIME_PLANNING_JOINSTEPS_H

#include "Team.h"

namespace insum::steps {

/// The arrays as insum.join names them.
struct Join {
  const int64_t *rowStarts, *keyStarts;
  const int32_t *keys, *columns;
  int64_t rows, entries, width;
  int64_t *pairStarts, *resultStarts;
  /// Null while the rows are only counted, into `resultStarts`.
  int32_t *resultRows, *resultColumns;
  /// The number of rows that need a team, and then those rows.
  int32_t *longRows;
  /// The most pairs in a row that needs no team.
  int32_t mostShort;
  /// Null, or where each short row keeps its columns, from its first pair on.
  int32_t *kept;
};

/// For each of the left's entries, and one more.
struct CountPairs : Join {
  void operator()(int64_t entry) const {
    pairStarts[entry] =
        entry < entries ? keyStarts[keys[entry] + 1] - keyStarts[keys[entry]]
                        : 0;
    if (entry == 0)
      resultStarts[rows] = 0;
  }
};

/// For each chunk of `size` pairs, and one more.
struct FindFirsts : Join {
  void operator()(int64_t chunk) const {
    firsts[chunk] = int32_t(findFirst(entries - 1, [&](int64_t entry) {
      return pairStarts[entry + 1] > chunk * size;
    }));
  }

  int64_t size;
  int32_t *firsts;
};

/// For each row. One thread sorts a few pairs by insertion.
struct UniteShortRows : Join {
  static constexpr int kMost = 64;

  void operator()(int64_t row) const {
    int64_t begin = rowStarts[row], end = rowStarts[row + 1];
    if (end - begin > mostShort ||
        pairStarts[end] - pairStarts[begin] > mostShort) {
      if (!resultColumns)
        longRows[1 + fetchAdd(longRows[0], 1)] = int32_t(row);
      return;
    }
    int32_t found[kMost];
    int32_t *own = kept ? kept + pairStarts[begin] : found;
    if (!resultColumns) {
      int count = sort(begin, end, found);
      resultStarts[row] = count;
      for (int at = 0; at < count && kept; ++at)
        own[at] = found[at];
      return;
    }
    if (!kept)
      sort(begin, end, found);
    int64_t first = resultStarts[row], count = resultStarts[row + 1] - first;
    for (int64_t at = 0; at < count; ++at) {
      resultRows[first + at] = int32_t(row);
      resultColumns[first + at] = own[at];
    }
  }

  /// Returns the number of distinct columns.
  int sort(int64_t begin, int64_t end, int32_t *found) const {
    int count = 0;
    for (int64_t entry = begin; entry < end; ++entry) {
      int at = 0;
      for (int64_t other = keyStarts[keys[entry]];
           other < keyStarts[keys[entry] + 1]; ++other) {
        int32_t column = columns[other];
        while (at < count && found[at] < column)
          ++at;
        if (at < count && found[at] == column)
          continue;
        for (int later = count++; later > at; --later)
          found[later] = found[later - 1];
        found[at] = column;
      }
    }
    return count;
  }
};

/// For `teams` teams. Each marks a row's columns in a bitmap, a window of them
/// at a time.
struct UniteLongRows : Join {
  static constexpr int kWords = 1 << 13, kWindow = 32 * kWords;
  struct Shared {
    uint32_t words[kWords];
    TeamScan scan;
  };

  int countWords(int64_t low) const {
    return int(getLeast(kWords, (width - low + 31) / 32));
  }

  void mark(int64_t row, int64_t low, uint32_t *words) const {
    together([&](int thread) {
      for (int64_t entry = rowStarts[row] + thread / 32;
           entry < rowStarts[row + 1]; entry += kTeamSize / 32) {
        int64_t end = keyStarts[keys[entry] + 1];
        for (int64_t other = keyStarts[keys[entry]] + thread % 32; other < end;
             other += 32)
          if (auto bit = uint32_t(columns[other] - low); bit < kWindow)
            setBit(words, bit);
      }
    });
  }

  /// Clears the bitmap, and returns how many columns it had.
  int64_t take(int64_t low, int64_t position, Shared &shared) const {
    int used = countWords(low);
    // An odd share keeps the threads in different banks.
    int share = (used + kTeamSize - 1) / kTeamSize | 1;
    auto forEach = [&](int thread, auto visit) {
      for (int at = thread * share; at < getLeast(used, (thread + 1) * share);
           ++at)
        visit(at, shared.words[at]);
    };
    shared.scan.run([&](int thread) {
      int count = 0;
      forEach(thread,
              [&](int, uint32_t word) { count += __builtin_popcount(word); });
      return count;
    });
    together([&](int thread) {
      int64_t next = position + shared.scan.getBefore(thread);
      forEach(thread, [&](int at, uint32_t &word) {
        for (uint32_t bits = word; bits && resultColumns; bits &= bits - 1)
          resultColumns[next++] = int32_t(low) + 32 * at + __builtin_ctz(bits);
        word = 0;
      });
    });
    return shared.scan.getTotal();
  }

  void operator()(int64_t team, Shared &shared) const {
    if (team >= longRows[0])
      return;
    together([&](int thread) {
      for (int at = thread; at < countWords(0); at += kTeamSize)
        shared.words[at] = 0;
    });
    for (int64_t number = team; number < longRows[0]; number += teams) {
      int32_t row = longRows[1 + number];
      int64_t first = resultColumns ? resultStarts[row] : 0, end = first;
      for (int64_t low = 0; low < width; low += kWindow) {
        mark(row, low, shared.words);
        end += take(low, end, shared);
      }
      together([&](int thread) {
        if (!resultColumns && thread == 0)
          resultStarts[row] = end;
        for (int64_t at = first + thread; at < end && resultColumns;
             at += kTeamSize)
          resultRows[at] = row;
      });
    }
  }

  int64_t teams;
};

} // namespace insum::steps

#endif // INSUM_LIB_RUNTIME_PLANNING_JOINSTEPS_H
