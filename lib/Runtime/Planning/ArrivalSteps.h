//===- ArrivalSteps.h - A caller's arrays, used with no plan --------------===//

#ifndef INSUM_LIB_RUNTIME_PLANNING_ARRIVALSTEPS_H
#define INSUM_LIB_RUNTIME_PLANNING_ARRIVALSTEPS_H

#include "ListSteps.h"

namespace insum::steps {

/// Says that a pattern's arrays are bad, both where the host polls and beside
/// the pattern. That memory is not cleared first, so a `nonce` marks it.
struct Verdict {
  /// A flaw is a position, and above it a mode, or this plus a compressed one.
  static constexpr int kPositionBits = 48, kPointers = kMostModes;

  void report(int64_t kind, int64_t position) const {
    // A graph comes here with the same nonce in each replay.
    if (record[0] == nonce && *status != 0)
      return;
    record[1] = *status = tag | kind << kPositionBits | position;
    record[0] = nonce;
  }

  int64_t *status, *record, tag, nonce;
};

/// Copies coordinates, with 0 in place of a bad one, so that no later kernel
/// needs a check.
struct TakeEntries {
  void put(int mode, int64_t entry, int64_t value) const {
    bool isGood = value >= 0 && value < to.lengths[mode];
    if (!isGood)
      verdict.report(mode, entry);
    to.coords[mode * to.count + entry] = isGood ? int32_t(value) : 0;
  }

  Entries to;
  Integers from;
  Verdict verdict;
};

/// For each entry.
struct CopyCoordinates : TakeEntries {
  void operator()(int64_t entry) const {
    for (int mode = 0; mode < to.modes; ++mode)
      put(mode, entry, from.get(mode, entry));
  }
};

/// For each few entries of a matrix that is compressed along `mode`, and each
/// pointer. A bisection gives lines that rise even if the pointers do not.
struct ExpandPointers : TakeEntries {
  static constexpr int64_t kFew = 4;

  void operator()(int64_t at) const {
    int64_t lines = to.lengths[mode];
    if (at <= lines) {
      int64_t own = pointers.get(0, at);
      if ((at == 0 ? own != 0 : own < pointers.get(0, at - 1)) ||
          (at == lines && own != to.count))
        verdict.report(Verdict::kPointers + mode, at);
    }
    int64_t line = 0, end = 0, last = getLeast(kFew * (at + 1), to.count);
    for (int64_t entry = kFew * at; entry < last; ++entry) {
      put(1 - mode, entry, from.get(0, entry));
      if (entry >= end) {
        line = findFirst(lines - 1, [&](int64_t each) {
          return pointers.get(0, each + 1) > entry;
        });
        end = pointers.get(0, line + 1);
      }
      to.coords[mode * to.count + entry] = int32_t(line);
    }
  }

  Integers pointers;
  int32_t mode;
};

/// For each window of `run` entries that are in order of their rows. Its run
/// goes from the first boundary in or after it to the first after it, and so
/// may be empty. A boundary is the start of a row, or a cut: a multiple of
/// `piece` within a row that goes on for at least a piece more.
struct CutSorted {
  /// How far the row of an entry goes on from it, forwards or backwards.
  int64_t measure(int64_t at, int64_t direction) const {
    int64_t room = direction > 0 ? count - at : at + 1, reach = 1;
    auto isOther = [&](int64_t step) {
      return rows[at + direction * step] != rows[at];
    };
    while (reach < room && !isOther(reach))
      reach *= 2;
    int64_t known = reach / 2;
    return known + findFirst(getLeast(reach, room) - known, [&](int64_t step) {
             return isOther(known + step);
           });
  }
  int64_t findBoundary(int64_t at) const {
    if (at >= count || at == 0 || rows[at] != rows[at - 1])
      return getLeast(at, count);
    int64_t end = at + measure(at, 1), cut = (at + piece - 1) / piece * piece;
    return end - cut >= piece ? cut : end;
  }

  void operator()(int64_t window) const {
    int64_t at = window * run, begin = findBoundary(at);
    int64_t end = findBoundary(at + run), slot = -1;
    if (at % piece == 0)
      List::setRun(merges, at / piece, 0, 0, -1);
    if (begin < end) {
      int64_t start = end - measure(end - 1, -1), first = start / piece + 1;
      int64_t cuts = (end - 1 + measure(end - 1, 1)) / piece - first;
      if (cuts > 0) {
        slot = begin > start ? begin / piece + 1 : first;
        shared[slot] = rows[end - 1];
      }
      if (cuts > 0 && at == first * piece)
        List::setRun(merges, first, first, first + cuts + 1, -1);
    }
    List::setRun(runs, window, begin, end, slot);
  }

  const int32_t *rows;
  /// A piece is a multiple of a run.
  int64_t count, run, piece;
  int32_t *runs, *shared, *merges;
};

/// For each slot of a sorted list of entries.
struct FillSlots {
  void operator()(int64_t slot) const {
    int32_t entry = sources[slot], *to = coordinates + slot;
    for (int other = 0; other < entries.modes; ++other) {
      if (other == mode)
        continue;
      *to = entry < 0 ? -1 : entries.get(other, entry);
      to += slots;
    }
  }

  Entries entries;
  int32_t mode;
  int64_t slots;
  const int32_t *sources;
  int32_t *coordinates;
};

} // namespace insum::steps

#endif // INSUM_LIB_RUNTIME_PLANNING_ARRIVALSTEPS_H
