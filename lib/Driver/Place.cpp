//===- Place.cpp - Where the kernels of one call run ----------------------===//

#include "Place.h"

namespace insum {

Array stage(const Array &array, int device, const InsumQueue &queue,
            bool needsContents) {
  if (isUsable(array, device))
    return array;
  // A broadcast stays one, rather than being expanded.
  Array source = array;
  for (int64_t axis = 0; axis < array.getRank(); ++axis)
    if (array.strides[axis] == 0 && array.shape[axis] > 1)
      source.shape[axis] = 1;
  Array copy = cuda::allocate(device, array.dtype, source.shape, queue,
                              /*scratch=*/true);
  if (needsContents)
    cuda::copy(source, copy, queue);
  for (int64_t axis = 0; axis < array.getRank(); ++axis)
    if (source.shape[axis] != array.shape[axis])
      copy.strides[axis] = 0;
  copy.shape = array.shape;
  return copy;
}

} // namespace insum
