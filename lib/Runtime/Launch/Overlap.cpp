//===- Overlap.cpp - Whether strided arrays share memory ------------------===//
//
// Two elements meet if a sum of bounded multiples of the strides has a given
// value. Trying the largest stride first leaves few choices at each step.
//
//===----------------------------------------------------------------------===//

#include "insum/Runtime/Overlap.h"
#include <algorithm>
#include <map>
#include <numeric>

namespace insum {
namespace {
/// The most times that each step may be taken, largest step first.
using Steps = std::map<int64_t, int64_t, std::greater<>>;

bool canReach(Steps::const_iterator step, Steps::const_iterator end,
              int64_t distance, int64_t &budget) {
  if (step == end)
    return distance == 0;
  int64_t rest = 0, divisor = step->first;
  for (auto later = std::next(step); later != end; ++later) {
    rest += later->first * later->second;
    divisor = std::gcd(divisor, later->first);
  }
  if (distance < 0 || distance % divisor != 0)
    return false;
  for (int64_t count = std::min(step->second, distance / step->first);
       count >= 0 && distance - count * step->first <= rest; --count, --budget)
    if (budget < 0 ||
        canReach(std::next(step), end, distance - count * step->first, budget))
      return true;
  return false;
}

bool canReach(const Steps &steps, int64_t distance) {
  int64_t budget = 100'000;
  return canReach(steps.begin(), steps.end(), distance, budget);
}
} // namespace

bool overlaps(const Array &first, const Array &second) {
  auto [firstLow, firstHigh] = first.getSpan();
  auto [secondLow, secondHigh] = second.getSpan();
  int64_t offset = intptr_t(second.data) - intptr_t(first.data);
  // From the first's lowest byte up, and from the second's highest byte down.
  int64_t distance = offset + secondHigh - 1 - firstLow;
  if (first.device != second.device || firstLow == firstHigh ||
      secondLow == secondHigh || distance < 0 ||
      offset + secondLow >= firstHigh)
    return false;
  Steps steps;
  for (const Array *array : {&first, &second}) {
    int64_t bytes = getBytes(array->dtype);
    steps[1] += bytes - 1;
    for (int64_t axis = 0; axis < array->getRank(); ++axis)
      if (array->strides[axis] != 0 && array->shape[axis] > 1)
        steps[std::abs(array->strides[axis]) * bytes] += array->shape[axis] - 1;
  }
  return canReach(steps, distance);
}

bool overlapsItself(const Array &array) {
  if (array.isRowMajor())
    return false;
  // Take the last axis on which two elements differ: a difference of at least
  // one along it, and of either sign along the earlier ones, must cancel.
  Steps earlier;
  int64_t distance = 0;
  for (int64_t axis = 0; axis < array.getRank(); ++axis) {
    int64_t stride = std::abs(array.strides[axis]),
            most = array.shape[axis] - 1;
    if (most == 0)
      continue;
    if (stride == 0)
      return true;
    Steps steps = earlier;
    steps[stride] += most - 1;
    if (canReach(steps, distance - stride))
      return true;
    earlier[stride] += 2 * most;
    distance += most * stride;
  }
  return false;
}

} // namespace insum
