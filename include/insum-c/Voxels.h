//===- Voxels.h - The neighbours of voxels ------------------------*- C -*-===//

#ifndef INSUM_C_VOXELS_H
#define INSUM_C_VOXELS_H

#include "insum-c/Insum.h"

#ifdef __cplusplus
extern "C" {
#endif

/// Sets `neighbours[z, i]` to the row of `voxels` that equals row `i` of
/// `centres` plus offset `z`, or to -1. Both have a column for each axis. The
/// offsets are those of a kernel of `sizes`, in row-major order, each axis from
/// `-((size - 1) / 2)`. Sorting by `keys` puts together the centres with like
/// neighbours, the fullest first.
///
/// All are i32 or i64 on one device, and the results are row-major, with i32
/// neighbours. It waits for them, and fails if a voxel is given twice.
INSUM_API InsumResult insumFindNeighbours(const InsumArray *voxels,
                                          const InsumArray *centres,
                                          const int64_t *sizes,
                                          const InsumArray *neighbours,
                                          const InsumArray *keys,
                                          const InsumQueue *queue);

#ifdef __cplusplus
}
#endif

#endif // INSUM_C_VOXELS_H
