//===- Voxels.cpp - The neighbours of voxels, from steps ------------------===//

#include "insum/Runtime/Voxels.h"
#include "Runner.h"
#include "insum/Runtime/Device.h"
#include "insum/Support/Error.h"
#include <algorithm>

namespace insum {

using namespace steps;

/// Gives the highest bits to the farthest offsets, which fewest voxels have.
static void chooseBits(const FindVoxels &finding, int32_t offsets,
                       WeighVoxels &weighing) {
  std::vector<std::pair<int64_t, int32_t>> distances;
  for (int32_t offset = 0; offset < offsets; ++offset) {
    int64_t distance = 0, rest = offset;
    for (int axis = 0; axis < finding.axes; rest %= finding.pitches[axis++])
      distance +=
          std::abs(rest / finding.pitches[axis] - finding.reaches[axis]);
    distances.emplace_back(distance, offset);
  }
  std::sort(distances.begin(), distances.end());
  weighing.bits =
      std::min(offsets, weighing.isWide ? WeighVoxels::kMostBits : 31);
  for (int bit = 0; bit < weighing.bits; ++bit)
    weighing.offsets[bit] = distances[offsets - weighing.bits + bit].second;
}

[[noreturn]] static void refuseRepeat(const Array &voxels, int64_t row) {
  Array onHost = cuda::copyTo(kHost, voxels, {});
  std::string text;
  for (int64_t axis = 0; axis < voxels.shape[1]; ++axis)
    text += concat(axis ? ", " : "", getIntegers(onHost).get(row, axis));
  fail("the voxel [", text, "] is given twice");
}

static void checkArrays(const Array &voxels, const Array &centres,
                        const Shape &sizes, const Array &neighbours,
                        const Array &keys) {
  for (const Array *array : {&voxels, &centres, &neighbours, &keys})
    if (!isIndex(array->dtype) || array->device != voxels.device ||
        intptr_t(array->data) % getBytes(array->dtype) != 0)
      fail("expected aligned arrays of i32 or i64 on one device");
  double offsets = 1;
  for (int64_t size : sizes)
    offsets *= double(std::max<int64_t>(size, 0));
  if (offsets < 1 || offsets > INT32_MAX || voxels.shape[0] > 1 << 30)
    fail("expected a kernel of 1 to 2^31 - 1 offsets, and at most 2^30 voxels");
  if (centres.getRank() != 2 || centres.shape[1] != voxels.shape[1] ||
      neighbours.shape != Shape{int64_t(offsets), centres.shape[0]} ||
      keys.shape != Shape{centres.shape[0]} || neighbours.dtype != DType::I32 ||
      !neighbours.isRowMajor() || !keys.isRowMajor())
    fail("expected centres with the axes of the voxels, row-major i32 "
         "neighbours for each offset and centre, and a key for each centre");
}

void findNeighbours(const Array &voxels, const Array &centres,
                    const Shape &sizes, const Array &neighbours,
                    const Array &keys) {
  checkArrays(voxels, centres, sizes, neighbours, keys);
  if (!canRunSteps(voxels.device)) {
    auto fetch = [](const Array &array) {
      return cuda::transfer(kHost, array);
    };
    Array found = fetch(neighbours), weights = fetch(keys);
    findNeighbours(fetch(voxels), fetch(centres), sizes, found, weights);
    cuda::copy(found, neighbours, {});
    return cuda::copy(weights, keys, {});
  }
  Runner runner(voxels.device);
  int64_t slots = 2;
  while (slots < std::min<int64_t>(4 * voxels.shape[0], int64_t(1) << 31))
    slots *= 2;
  VoxelTable table{getIntegers(voxels), int32_t(sizes.size()),
                   runner.allocate<int32_t>(slots + 1, /*zeroed=*/true),
                   uint32_t(slots - 1)};
  runner.run(voxels.shape[0], EnterVoxels{table, table.slots + slots});

  FindVoxels finding{table, getIntegers(centres), centres.shape[0],
                     neighbours.as<int32_t>()};
  int32_t offsets = 1;
  for (int axis = table.axes - 1; axis >= 0; --axis) {
    finding.pitches[axis] = offsets;
    finding.reaches[axis] = (sizes[axis] - 1) / 2;
    offsets *= int32_t(sizes[axis]);
  }
  runner.run(neighbours.getNumElements(), finding);
  WeighVoxels weighing{finding.neighbours, finding.count, keys.data,
                       keys.dtype == DType::I64};
  chooseBits(finding, offsets, weighing);
  runner.run(finding.count, weighing);
  if (int32_t repeat = runner.read(table.slots + slots, 1)[0])
    refuseRepeat(voxels, repeat - 1);
}

} // namespace insum
