//===- Wave.h - The runs that a GPU's last wave would take ----------------===//

#ifndef INSUM_SUPPORT_WAVE_H
#define INSUM_SUPPORT_WAVE_H

#include <algorithm>
#include <cstdint>

namespace insum {

/// What to do with the runs that whole waves of thread blocks leave over.
struct LastWave {
  /// A wave has `blocks` thread blocks, and each of the `runs` takes `copies`.
  LastWave(int64_t runs, int64_t blocks, int64_t copies)
      : wholeWaves(runs * copies / blocks),
        left(runs - wholeWaves * blocks / copies) {
    // Each piece writes a whole tile of sums, however few terms it has.
    constexpr int64_t kMostPieces = 8;
    if (wholeWaves > 0 && left > 0)
      pieces = std::clamp<int64_t>(blocks / copies / left, 1, kMostPieces);
  }

  int64_t wholeWaves, left;
  /// Each run that is left is cut into this many, which still fit in one wave.
  int64_t pieces = 1;
};

} // namespace insum

#endif // INSUM_SUPPORT_WAVE_H
