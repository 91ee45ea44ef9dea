//===- Planning.h - What the parts of a plan are built with ---------------===//

#ifndef INSUM_LIB_RUNTIME_PLANS_PLANNING_H
#define INSUM_LIB_RUNTIME_PLANS_PLANNING_H

#include "SortedEntries.h"
#include "insum/Runtime/Cuda.h"
#include "insum/Runtime/SharedPattern.h"
#include <cstring>

namespace insum {

inline void put(const Array &array, int64_t position, int64_t value) {
  if (array.dtype == DType::I32)
    array.as<int32_t>()[position] = value;
  else
    array.as<int64_t>()[position] = value;
}

inline int64_t get(const Array &array, int64_t position) {
  return array.dtype == DType::I32 ? array.as<int32_t>()[position]
                                   : array.as<int64_t>()[position];
}

inline DType getTypeHolding(int64_t value) {
  return value <= INT32_MAX ? DType::I32 : DType::I64;
}

/// An array that holds -1 everywhere.
inline Array allocatePadding(DType dtype, const Shape &shape) {
  Array array = Array::allocate(dtype, shape);
  std::memset(array.data, 0xFF, array.getNumBytes());
  return array;
}

template <typename SomePlan, typename Visit>
void forEachOwnArray(SomePlan &plan, Visit visit) {
  for (auto &array : plan.coordinates)
    visit(array);
  for (auto *array :
       {&plan.runs, &plan.shared, &plan.merges, &plan.sources, &plan.positions})
    if (*array)
      visit(**array);
}

/// What `steps` make of a placed pattern. If its GPU's memory is short, they
/// run on the host, which is slow but gives the same.
template <typename Steps>
auto runSteps(SharedPattern &pattern, const Pattern &placed, Steps steps) {
  try {
    return steps(placed);
  } catch (const cuda::OutOfMemory &) {
    return steps(pattern.getOnHost());
  }
}

/// What the key of a tiling starts with. Those of routines are not negative.
constexpr int64_t kTilingKey = -1;

/// Adds the table of runs for the plan's groups.
void addRuns(Plan &plan, const Format &format);

} // namespace insum

#endif // INSUM_LIB_RUNTIME_PLANS_PLANNING_H
