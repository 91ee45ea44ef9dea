//===- OutputSteps.h - The output voxels of a convolution -----------------===//

#ifndef INSUM_LIB_RUNTIME_PLANNING_OUTPUTSTEPS_H
#define INSUM_LIB_RUNTIME_PLANNING_OUTPUTSTEPS_H

#include "PatternSteps.h"

namespace insum::steps {

/// Along one axis, output `o` reads `stride * o + first + gap * k` for each `k`
/// below `size`.
struct Window {
  /// The last output whose window starts at `place` or before it.
  int64_t findLast(int64_t place) const {
    int64_t reach = int64_t(uint64_t(place) - first);
    return reach / stride - (reach % stride < 0);
  }

  int64_t first, gap, size, stride;
  /// Of `period` offsets in a row, at most one leads to an output, and there
  /// are `count` such periods.
  int32_t period, count;
};

/// For each voxel. With its sign flipped, a coordinate is ordered as an
/// unsigned number, so the largest of those and of their complements can start
/// from 0.
struct BoundVoxels {
  static constexpr uint64_t kSign = uint64_t(1) << 63;

  void operator()(int64_t voxel) const {
    for (int side = 0; side < 2 * axes; ++side) {
      uint64_t value = uint64_t(voxels.get(voxel, side / 2)) ^ kSign;
      if (value = side % 2 ? value : ~value; value > bounds[side])
        keepMost(bounds[side], value);
    }
  }

  Integers voxels;
  int32_t axes;
  uint64_t *bounds;
};

/// For each voxel, and within that, each output that could read it. An output's
/// key is its row-major place in the box of them all.
struct ListOutputs : BoundVoxels {
  enum { kPitches, kSpans, kLows, kStrides, kRows };

  /// Negative if there is no such output. Only a box that is too large wraps.
  int64_t findKey(int32_t candidate, int64_t *layout = nullptr) const {
    uint64_t key = 0, pitch = 1;
    bool exists = true;
    for (int32_t axis = axes - 1, rest = candidate % each; axis >= 0; --axis) {
      const Window &window = windows[axis];
      uint64_t least = ~bounds[2 * axis] ^ kSign;
      uint64_t low =
          window.findLast(int64_t(least - window.gap * (window.size - 1)));
      uint64_t span =
          window.findLast(int64_t(bounds[2 * axis + 1] ^ kSign)) - low + 1;
      uint64_t own = voxels.get(candidate / each, axis);
      int64_t k = int64_t(rest % window.count) * window.period;
      int64_t end = getLeast(k + window.period, window.size);
      while (k < end &&
             int64_t(own - window.first - window.gap * k) % window.stride != 0)
        ++k;
      exists &= k < end;
      key += (window.findLast(int64_t(own - window.gap * k)) - low) * pitch;
      uint64_t column[kRows] = {pitch, span, low, uint64_t(window.stride)};
      for (int row = 0; row < kRows && layout; ++row)
        layout[row * axes + axis] = int64_t(column[row]);
      pitch *= span;
      rest /= window.count;
    }
    return exists ? int64_t(key) : -1;
  }

  void operator()(int64_t number) const {
    auto candidate = int32_t(number);
    int64_t key = findKey(candidate, candidate == 0 ? layout : nullptr);
    for (uint64_t slot = uint64_t(key) * 0x9e3779b97f4a7c15 >> 32; key >= 0;
         ++slot) {
      int32_t held = claim(slots[slot & mask], candidate + 1);
      if (held == 0)
        keys[fetchAdd(*count, 1)] = key;
      if (held == 0 || findKey(held - 1) == key)
        return;
    }
  }

  /// The candidates of one voxel.
  int32_t each;
  /// A hash table of candidates, counted from 1.
  int32_t *slots;
  uint32_t mask;
  int32_t *count;
  int64_t *keys, *layout;
  Window windows[kMostModes];
};

} // namespace insum::steps

#endif // INSUM_LIB_RUNTIME_PLANNING_OUTPUTSTEPS_H
