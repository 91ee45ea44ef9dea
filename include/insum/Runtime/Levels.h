//===- Levels.h - Sparse tensors as MLIR's sparse_tensor stores them ------===//

#ifndef INSUM_RUNTIME_LEVELS_H
#define INSUM_RUNTIME_LEVELS_H

#include "insum/Support/Array.h"

namespace insum {

/// A coordinate of a level, times `scale`, adds to that of the mode `mode`.
struct Level {
  int64_t mode, scale, length;
  /// Lists of integers on the host: none for a dense level, the coordinates of
  /// a singleton, and the positions and coordinates of a compressed one.
  std::vector<Array> arrays;
};

/// The least shape that the levels can address.
Shape getShape(const std::vector<Level> &levels);
/// The coordinates of the stored entries, as modes by entries and in the order
/// of their values. Throws, naming the level and the position, if the arrays
/// disagree with each other or with the number of `values`.
Array listCoordinates(const std::vector<Level> &levels, int64_t values);

} // namespace insum

#endif // INSUM_RUNTIME_LEVELS_H
