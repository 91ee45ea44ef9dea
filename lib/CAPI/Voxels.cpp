//===- Voxels.cpp - The C API of neighbour maps ---------------------------===//

#include "insum-c/Voxels.h"
#include "Handles.h"
#include "insum/Runtime/Cuda.h"
#include "insum/Runtime/Voxels.h"
#include "insum/Support/Error.h"

using namespace insum;

InsumResult insumFindNeighbours(const InsumArray *voxels,
                                const InsumArray *centres, const int64_t *sizes,
                                const InsumArray *neighbours,
                                const InsumArray *keys,
                                const InsumQueue *queue) {
  return guard([&] {
    Array given = unwrap(*voxels, "voxels");
    if (given.getRank() != 2 || given.shape[1] < 1 ||
        given.shape[1] > INSUM_MAX_RANK)
      fail("expected a row for each voxel, with 1 to ", INSUM_MAX_RANK,
           " axes, found the shape ", formatShape(given.shape));
    cuda::Scope scope(given.device);
    if (given.device != kHost)
      cuda::synchronize(unwrap(queue).stream);
    findNeighbours(given, unwrap(*centres, "centres"),
                   Shape(sizes, sizes + given.shape[1]),
                   unwrap(*neighbours, "neighbours"), unwrap(*keys, "keys"));
  });
}
