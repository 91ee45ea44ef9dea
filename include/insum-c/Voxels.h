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

/// The same without a wait, on the queue's stream. It sets the one i32 of
/// `repeat` to the last voxel that is given twice, counted from 1, or else to
/// 0.
INSUM_API InsumResult insumEnqueueNeighbours(
    const InsumArray *voxels, const InsumArray *centres, const int64_t *sizes,
    const InsumArray *neighbours, const InsumArray *keys,
    const InsumArray *repeat, const InsumQueue *queue);

/// Lists the outputs of a convolution that read any of `voxels`, with no wait.
/// `windows` has a first offset, a gap, a size and a stride for each axis:
/// output `o` reads `stride * o + first + gap * k` for each `k` below the size.
///
/// `keys` and `summary` are i64. Along an axis, a voxel has at most
/// `ceil(size / (stride / gcd(stride, gap)))` outputs, and `keys` has room for
/// all of those. It gets each output once, in any order. The low half of
/// `summary[0]` counts them, and its high half is as `repeat` above. Then come
/// pitches, spans, lows and strides, each for every axis. An output's
/// coordinates are `key / pitch % span + low`, if the product of the spans is
/// below 2^62.
INSUM_API InsumResult insumEnqueueOutputs(const InsumArray *voxels,
                                          const int64_t *windows,
                                          const InsumArray *keys,
                                          const InsumArray *summary,
                                          const InsumQueue *queue);

#ifdef __cplusplus
}
#endif

#endif // INSUM_C_VOXELS_H
