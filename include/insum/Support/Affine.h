//===- Affine.h - Arithmetic in a subscript -------------------------------===//

#ifndef INSUM_SUPPORT_AFFINE_H
#define INSUM_SUPPORT_AFFINE_H

#include "insum/Support/Array.h"

namespace insum {

/// `2*i + r - 1`.
struct Affine {
  struct Step {
    int64_t index, size;

    bool operator==(const Step &other) const {
      return index == other.index && size == other.size;
    }
  };
  /// Of different indices, and none of size 0.
  std::vector<Step> steps;
  int64_t offset = 0;

  bool operator==(const Affine &other) const {
    return steps == other.steps && offset == other.offset;
  }
  /// The least and the greatest value, which saturate, or nothing if an
  /// extent is 0 or unknown.
  std::optional<std::pair<int64_t, int64_t>>
  getRange(const Shape &extents) const;
};

/// Subscripts as a list of numbers, and back.
Shape encode(const std::vector<Affine> &subscripts);
std::vector<Affine> decodeAffines(const Shape &numbers, size_t first = 0);

} // namespace insum

#endif // INSUM_SUPPORT_AFFINE_H
