//===- Voxels.h - The neighbours of voxels ----------------------*- C++ -*-===//

#ifndef INSUM_RUNTIME_VOXELS_H
#define INSUM_RUNTIME_VOXELS_H

#include "insum-c/Insum.h"
#include "insum/Support/Array.h"

namespace insum {

/// See insumEnqueueNeighbours.
void findNeighbours(const Array &voxels, const Array &centres,
                    const Shape &sizes, const Array &neighbours,
                    const Array &keys, const Array &repeat,
                    const InsumQueue &queue);
/// See insumEnqueueOutputs.
void findOutputs(const Array &voxels, const Shape &windows, const Array &keys,
                 const Array &summary, const InsumQueue &queue);
/// Waits for `repeat`, and throws if it names a voxel.
void refuseRepeat(const Array &voxels, const Array &repeat,
                  const InsumQueue &queue);

} // namespace insum

#endif // INSUM_RUNTIME_VOXELS_H
