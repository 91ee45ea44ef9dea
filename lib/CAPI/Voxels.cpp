//===- Voxels.cpp - The C API of neighbour maps ---------------------------===//

#include "insum-c/Voxels.h"
#include "Handles.h"
#include "insum/Runtime/Cuda.h"
#include "insum/Runtime/Voxels.h"
#include "insum/Support/Error.h"

using namespace insum;

static Array unwrapVoxels(const InsumArray *voxels) {
  Array given = unwrap(*voxels, "voxels");
  if (given.getRank() != 2 || given.shape[1] < 1 ||
      given.shape[1] > INSUM_MAX_RANK)
    fail("expected a row for each voxel, with 1 to ", INSUM_MAX_RANK,
         " axes, found the shape ", formatShape(given.shape));
  return given;
}

static InsumResult find(const InsumArray *voxels, const InsumArray *centres,
                        const int64_t *sizes, const InsumArray *neighbours,
                        const InsumArray *keys, const InsumArray *repeat,
                        const InsumQueue *queue) {
  return guard([&] {
    Array given = unwrapVoxels(voxels);
    cuda::Scope scope(given.device);
    Array last = repeat ? unwrap(*repeat, "repeat")
                        : cuda::allocate(given.device, DType::I32, {1},
                                         unwrap(queue), /*scratch=*/true);
    findNeighbours(given, unwrap(*centres, "centres"),
                   Shape(sizes, sizes + given.shape[1]),
                   unwrap(*neighbours, "neighbours"), unwrap(*keys, "keys"),
                   last, unwrap(queue));
    if (!repeat)
      refuseRepeat(given, last, unwrap(queue));
  });
}

InsumResult insumFindNeighbours(const InsumArray *voxels,
                                const InsumArray *centres, const int64_t *sizes,
                                const InsumArray *neighbours,
                                const InsumArray *keys,
                                const InsumQueue *queue) {
  return find(voxels, centres, sizes, neighbours, keys, nullptr, queue);
}

InsumResult
insumEnqueueNeighbours(const InsumArray *voxels, const InsumArray *centres,
                       const int64_t *sizes, const InsumArray *neighbours,
                       const InsumArray *keys, const InsumArray *repeat,
                       const InsumQueue *queue) {
  return find(voxels, centres, sizes, neighbours, keys, repeat, queue);
}

InsumResult insumEnqueueOutputs(const InsumArray *voxels,
                                const int64_t *windows, const InsumArray *keys,
                                const InsumArray *summary,
                                const InsumQueue *queue) {
  return guard([&] {
    Array given = unwrapVoxels(voxels);
    cuda::Scope scope(given.device);
    findOutputs(given, Shape(windows, windows + 4 * given.shape[1]),
                unwrap(*keys, "keys"), unwrap(*summary, "summary"),
                unwrap(queue));
  });
}
