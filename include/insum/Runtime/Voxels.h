//===- Voxels.h - The neighbours of voxels ----------------------*- C++ -*-===//

#ifndef INSUM_RUNTIME_VOXELS_H
#define INSUM_RUNTIME_VOXELS_H

#include "insum/Support/Array.h"

namespace insum {

/// See insumFindNeighbours. The arrays must be ready for any stream.
void findNeighbours(const Array &voxels, const Array &centres,
                    const Shape &sizes, const Array &neighbours,
                    const Array &keys);

} // namespace insum

#endif // INSUM_RUNTIME_VOXELS_H
