//===- Voxels.cpp - The neighbours of voxels, from steps ------------------===//

#include "insum/Runtime/Voxels.h"
#include "Runner.h"
#include "Runtime/Plans/SortedEntries.h"
#include "insum/Runtime/Device.h"
#include "insum/Support/Error.h"
#include <algorithm>
#include <numeric>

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

void refuseRepeat(const Array &voxels, const Array &repeat,
                  const InsumQueue &queue) {
  int64_t row = *cuda::copyTo(kHost, repeat, queue).as<int32_t>() - 1;
  if (row < 0)
    return;
  Array onHost = cuda::copyTo(kHost, voxels, queue);
  std::string text;
  for (int64_t axis = 0; axis < voxels.shape[1]; ++axis)
    text += concat(axis ? ", " : "", getIntegers(onHost).get(row, axis));
  fail("the voxel [", text, "] is given twice");
}

static void checkAlike(std::initializer_list<const Array *> arrays) {
  for (const Array *array : arrays)
    if (!isIndex(array->dtype) || array->device != (*arrays.begin())->device ||
        intptr_t(array->data) % getBytes(array->dtype) != 0)
      fail("expected aligned arrays of i32 or i64 on one device");
}

static void checkArrays(const Array &voxels, const Array &centres,
                        const Shape &sizes, const Array &neighbours,
                        const Array &keys, const Array &repeat) {
  if (repeat.dtype != DType::I32 || repeat.getNumElements() != 1)
    fail("expected one i32 for a repeated voxel");
  checkAlike({&voxels, &centres, &neighbours, &keys, &repeat});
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

static int64_t countSlots(int64_t entries) {
  int64_t slots = 2;
  while (slots < std::min<int64_t>(entries, int64_t(1) << 31))
    slots *= 2;
  return slots;
}

static VoxelTable enterVoxels(Runner &runner, const Array &voxels,
                              int32_t *repeat) {
  int64_t slots = countSlots(4 * voxels.shape[0]);
  VoxelTable table{getIntegers(voxels), int32_t(voxels.shape[1]),
                   runner.allocate<int32_t>(slots, /*zeroed=*/true),
                   uint32_t(slots - 1)};
  runner.run(voxels.shape[0], EnterVoxels{table, repeat});
  return table;
}

/// For a build that has no kernels for steps. All but the first `inputs` arrays
/// are results.
template <typename Find>
static void findOnHost(const std::vector<Array> &arrays, size_t inputs,
                       const InsumQueue &queue, Find find) {
  std::vector<Array> copies;
  copies.reserve(arrays.size());
  for (const Array &array : arrays)
    copies.push_back(cuda::copyTo(kHost, array, queue));
  find(copies);
  for (size_t at = inputs; at < arrays.size(); ++at)
    cuda::copy(copies[at], arrays[at], queue);
}

void findOutputs(const Array &voxels, const Shape &windows, const Array &keys,
                 const Array &summary, const InsumQueue &queue) {
  int64_t count = voxels.shape[0], axes = voxels.shape[1];
  checkAlike({&voxels, &keys, &summary});
  ListOutputs listing{{getIntegers(voxels), int32_t(axes)}};
  double each = 1;
  for (int64_t axis = 0; axis < axes; ++axis) {
    const int64_t *own = &windows[4 * axis];
    Window &window = listing.windows[axis] = {own[0], own[1], own[2], own[3]};
    if (std::min({window.gap, window.size, window.stride}) < 1 ||
        window.size > INT32_MAX)
      fail("expected a positive gap, size and stride for each axis");
    window.period = int32_t(std::min(
        window.stride / std::gcd(window.stride, window.gap), window.size));
    each *= window.count = int32_t(divideUp(window.size, window.period));
  }
  if (each * double(std::max<int64_t>(count, 1)) > 1 << 30)
    fail("the voxels could have more than 2^30 outputs");
  listing.each = int32_t(each);
  if (keys.dtype != DType::I64 || summary.dtype != DType::I64 ||
      keys.shape != Shape{count * listing.each} ||
      summary.shape != Shape{1 + ListOutputs::kRows * axes} ||
      !keys.isRowMajor() || !summary.isRowMajor())
    fail("expected ", count * listing.each, " keys and a summary of ",
         1 + ListOutputs::kRows * axes, " numbers, as row-major i64");
  if (!canRunSteps(voxels.device))
    return findOnHost({voxels, keys, summary}, 1, queue, [&](auto &own) {
      findOutputs(own[0], windows, own[1], own[2], {});
    });

  Runner runner(voxels.device, queue, /*lasts=*/false);
  listing.count = summary.as<int32_t>();
  runner.clear(listing.count, 2 * summary.shape[0]);
  enterVoxels(runner, voxels, listing.count + 1);
  int64_t slots = countSlots(2 * keys.shape[0]);
  listing.bounds =
      runner.allocate<uint64_t>(2 * axes + slots / 2, /*zeroed=*/true);
  listing.slots = reinterpret_cast<int32_t *>(listing.bounds + 2 * axes);
  listing.mask = uint32_t(slots - 1);
  listing.keys = keys.as<int64_t>();
  listing.layout = summary.as<int64_t>() + 1;
  runner.run(count, BoundVoxels(listing));
  runner.run(keys.shape[0], listing);
}

void findNeighbours(const Array &voxels, const Array &centres,
                    const Shape &sizes, const Array &neighbours,
                    const Array &keys, const Array &repeat,
                    const InsumQueue &queue) {
  checkArrays(voxels, centres, sizes, neighbours, keys, repeat);
  if (!canRunSteps(voxels.device))
    return findOnHost(
        {voxels, centres, neighbours, keys, repeat}, 2, queue, [&](auto &own) {
          findNeighbours(own[0], own[1], sizes, own[2], own[3], own[4], {});
        });
  Runner runner(voxels.device, queue, /*lasts=*/false);
  runner.clear(repeat.as<int32_t>(), 1);
  VoxelTable table = enterVoxels(runner, voxels, repeat.as<int32_t>());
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
}

} // namespace insum
