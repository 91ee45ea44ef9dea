//===- VoxelSteps.h - Finding neighbours in a table of voxels ---*- C++ -*-===//

#ifndef INSUM_LIB_RUNTIME_PLANNING_VOXELSTEPS_H
#define INSUM_LIB_RUNTIME_PLANNING_VOXELSTEPS_H

#include "PatternSteps.h"

namespace insum::steps {

/// A hash table of the rows of `voxels`, counted from 1.
struct VoxelTable {
  /// Visits the slots where a voxel may be until `settles` holds for one.
  /// `coordinates` calls its argument with each axis and the value along it.
  template <typename Coordinates, typename Settles>
  void probe(Coordinates coordinates, Settles settles) const {
    uint64_t hash = 0;
    coordinates([&](int, uint64_t value) {
      hash = ((hash ^ hash >> 29) + value) * 0x9e3779b97f4a7c15;
    });
    auto isSame = [&](int32_t held) {
      bool same = true;
      coordinates([&](int axis, uint64_t value) {
        same &= uint64_t(voxels.get(held - 1, axis)) == value;
      });
      return same;
    };
    for (uint64_t slot = hash >> 32; !settles(slots[slot & mask], isSame);)
      ++slot;
  }

  Integers voxels;
  int32_t axes, *slots;
  uint32_t mask;
};

/// For each voxel. `repeat` gets the last of those that have a twin, from 1.
struct EnterVoxels : VoxelTable {
  void operator()(int64_t voxel) const {
    auto coordinates = [&](auto visit) {
      for (int axis = 0; axis < axes; ++axis)
        visit(axis, voxels.get(voxel, axis));
    };
    probe(coordinates, [&](int32_t &slot, auto isSame) {
      int32_t held = claim(slot, int32_t(voxel + 1));
      if (held == 0 || !isSame(held))
        return held == 0;
      keepMost(*repeat, held > voxel ? held : int32_t(voxel + 1));
      return true;
    });
  }

  int32_t *repeat;
};

/// For each offset, and within that, each centre.
struct FindVoxels : VoxelTable {
  void operator()(int64_t number) const {
    int64_t centre = number % count;
    auto coordinates = [&, offset = uint32_t(number / count)](auto visit) {
      uint32_t rest = offset;
      for (int axis = 0; axis < axes; rest %= pitches[axis++])
        visit(axis, uint64_t(centres.get(centre, axis)) + rest / pitches[axis] -
                        reaches[axis]);
    };
    probe(coordinates, [&](int32_t held, auto isSame) {
      bool settled = held == 0 || isSame(held);
      if (settled)
        neighbours[number] = held - 1;
      return settled;
    });
  }

  Integers centres;
  int64_t count;
  int32_t *neighbours;
  /// For each axis, the offsets that a step along it passes, and those below 0.
  uint32_t pitches[kMostModes], reaches[kMostModes];
};

/// For each centre.
struct WeighVoxels {
  static constexpr int kMostBits = 62;

  void operator()(int64_t centre) const {
    int64_t key = 0;
    for (int bit = 0; bit < bits; ++bit)
      key -= int64_t(neighbours[offsets[bit] * count + centre] >= 0) << bit;
    if (isWide)
      static_cast<int64_t *>(keys)[centre] = key;
    else
      static_cast<int32_t *>(keys)[centre] = int32_t(key);
  }

  const int32_t *neighbours;
  int64_t count;
  void *keys;
  bool isWide;
  /// The offset of each bit.
  int32_t bits, offsets[kMostBits];
};

} // namespace insum::steps

#endif // INSUM_LIB_RUNTIME_PLANNING_VOXELSTEPS_H
