//===- Affine.cpp - Arithmetic in a subscript -----------------------------===//

#include "insum/Support/Affine.h"
#include <algorithm>

namespace insum {

std::optional<std::pair<int64_t, int64_t>>
Affine::getRange(const Shape &extents) const {
  auto saturate = [](__int128 value) {
    return int64_t(std::clamp<__int128>(value, INT64_MIN, INT64_MAX));
  };
  int64_t low = offset, high = offset;
  for (auto [index, size] : steps) {
    if (extents[index] <= 0)
      return std::nullopt;
    int64_t &end = size < 0 ? low : high;
    end = saturate(end + __int128(size) * (extents[index] - 1));
  }
  return std::pair(low, high);
}

} // namespace insum
