//===- SurveySteps.h - The blocks round sampled entries ---------*- C++ -*-===//

#ifndef INSUM_LIB_RUNTIME_PLANNING_SURVEYSTEPS_H
#define INSUM_LIB_RUNTIME_PLANNING_SURVEYSTEPS_H

#include "PatternSteps.h"

namespace insum::steps {

struct Sample {
  int32_t row, column;
  /// How far it is from the entry before it, along either axis.
  int32_t jump;
  /// The entries in its block, by the logarithms of the sides.
  uint16_t counts[8][8];
};

/// Each tile that has a sample gets a bitmap of its cells.
struct Survey {
  static constexpr int kSide = 128, kTileWords = kSide * kSide / 32;
  static constexpr int kSlots = 1 << 12;

  /// The same pattern always has the same samples.
  int64_t getEntry(int32_t sample) const {
    uint32_t draw = uint32_t(sample + 1) * 0x9e3779b9;
    return entries.count * sample / count +
           (draw >> 8) * (entries.count / count) / (1 << 24);
  }

  /// The bitmap of an entry's tile. If there is none, it becomes that of
  /// `sample`, or without one, the result is null.
  uint32_t *findTile(int64_t entry, int32_t sample = -1) const {
    uint32_t row = entries.get(0, entry) / kSide;
    uint32_t column = entries.get(1, entry) / kSide;
    for (uint32_t slot = (row * 0x9e3779b9 + column) * 0x85ebca6b >> 20;;
         slot = (slot + 1) % kSlots) {
      int32_t held = sample < 0 ? slots[slot] : claim(slots[slot], sample + 1);
      if (held == 0)
        return nullptr;
      int64_t owner = getEntry(held - 1);
      if (entries.get(0, owner) / kSide == row &&
          entries.get(1, owner) / kSide == column)
        return tiles + int64_t(held - 1) * kTileWords;
    }
  }

  Entries entries;
  int32_t count;
  /// A hash table of samples, counted from 1.
  int32_t *slots;
  uint32_t *tiles;
  Sample *samples;
};

/// For each sample.
struct PickSamples : Survey {
  void operator()(int64_t number) const {
    int64_t entry = getEntry(int32_t(number));
    findTile(entry, int32_t(number));
    Sample &sample = samples[number];
    sample = {entries.get(0, entry), entries.get(1, entry), 0, {}};
    for (int mode = 0; mode < 2 && entry > 0; ++mode) {
      int32_t step = entries.get(mode, entry) - entries.get(mode, entry - 1);
      if (__builtin_abs(step) > sample.jump)
        sample.jump = __builtin_abs(step);
    }
  }
};

/// For each entry.
struct MarkCells : Survey {
  void operator()(int64_t entry) const {
    if (uint32_t *tile = findTile(entry))
      setBit(tile, entries.get(0, entry) % kSide * kSide +
                       entries.get(1, entry) % kSide);
  }
};

/// For each sample, and each of the eight heights.
struct CountCells : Survey {
  void operator()(int64_t number) const {
    Sample &sample = samples[number / 8];
    const uint32_t *tile = findTile(getEntry(int32_t(number / 8)));
    int down = int(number % 8), column = sample.column % kSide;
    int first = sample.row % kSide >> down << down, counts[8] = {};
#pragma GCC unroll 8
    for (int row = first; row < first + (1 << down); ++row) {
      const uint32_t *words = tile + row * (kSide / 32);
#ifndef __NVPTX__
      // On a GPU, each row's load would wait for this test of the last.
      if ((words[0] | words[1] | words[2] | words[3]) == 0)
        continue;
#endif
      int own = column / 32;
      for (int across = 0; across <= 5; ++across)
        counts[across] +=
            __builtin_popcount(words[own] >> (column % 32 >> across << across)
                                                 << (32 - (1 << across)));
      for (int word = 0; word < kSide / 32; ++word) {
        counts[6] += word / 2 == own / 2 ? __builtin_popcount(words[word]) : 0;
        counts[7] += __builtin_popcount(words[word]);
      }
    }
    for (int across = 0; across < 8; ++across)
      sample.counts[down][across] = uint16_t(counts[across]);
  }
};

} // namespace insum::steps

#endif // INSUM_LIB_RUNTIME_PLANNING_SURVEYSTEPS_H
