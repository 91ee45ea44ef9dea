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

Shape encode(const std::vector<Affine> &subscripts) {
  Shape numbers;
  for (const auto &[steps, offset] : subscripts) {
    numbers.insert(numbers.end(), {offset, int64_t(steps.size())});
    for (auto [index, size] : steps)
      numbers.insert(numbers.end(), {index, size});
  }
  return numbers;
}

std::vector<Affine> decodeAffines(const Shape &numbers, size_t first) {
  std::vector<Affine> subscripts;
  for (size_t at = first; at < numbers.size();) {
    Affine &subscript = subscripts.emplace_back();
    subscript.offset = numbers[at++];
    for (int64_t steps = numbers[at++]; steps > 0; --steps, at += 2)
      subscript.steps.push_back({numbers[at], numbers[at + 1]});
  }
  return subscripts;
}

} // namespace insum
