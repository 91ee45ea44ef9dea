//===- Pack.cpp - The values of a sparse tensor, in a plan's order --------===//

#include "insum/Runtime/Pack.h"
#include "insum/Support/Error.h"
#include <cmath>
#include <cstring>

namespace insum {

int64_t getRowBytes(const Array &rows) {
  return rows.shape[0] == 0 ? 0 : rows.getNumBytes() / rows.shape[0];
}

/// Calls `work` with a zero of the type of `map`, and with the bytes of a row,
/// as a constant if they are common.
template <typename Work>
static void specialize(const Array &map, size_t bytes, Work work) {
  if (map.dtype == DType::I64)
    work(int64_t(), bytes);
  else if (bytes == 2)
    work(int32_t(), std::integral_constant<size_t, 2>());
  else if (bytes == 4)
    work(int32_t(), std::integral_constant<size_t, 4>());
  else if (bytes == 8)
    work(int32_t(), std::integral_constant<size_t, 8>());
  else
    work(int32_t(), bytes);
}

static void gatherRows(const Array &sources, const Array &from,
                       const Array &to) {
  specialize(sources, getRowBytes(to), [&](auto zero, auto bytes) {
    const auto *entries = sources.as<decltype(zero)>();
    for (int64_t slot = 0, slots = to.shape[0]; slot < slots; ++slot) {
      if (entries[slot] >= 0)
        std::memcpy(to.data + slot * bytes, from.data + entries[slot] * bytes,
                    bytes);
      else
        std::memset(to.data + slot * bytes, 0, bytes);
    }
  });
}

static void scatterRows(const Array &positions, const Array &from,
                        const Array &to) {
  specialize(positions, getRowBytes(to), [&](auto zero, auto bytes) {
    const auto *slots = positions.as<decltype(zero)>();
    for (int64_t entry = 0, entries = from.shape[0]; entry < entries; ++entry)
      if (slots[entry] >= 0)
        std::memcpy(to.data + slots[entry] * bytes, from.data + entry * bytes,
                    bytes);
  });
}

bool areAllEqual(const Array &values) {
  if (values.getRank() != 1 || values.shape[0] == 0)
    return false;
  if (values.strides[0] == 0)
    return true;
  if (values.device != kHost)
    return false;
  int64_t bytes = getBytes(values.dtype), stride = values.strides[0] * bytes;
  if (stride == bytes)
    return !std::memcmp(values.data, values.data + bytes,
                        values.getNumBytes() - bytes);
  for (int64_t entry = 1; entry < values.shape[0]; ++entry)
    if (std::memcmp(values.data, values.data + entry * stride, bytes) != 0)
      return false;
  return true;
}

void packOnHost(const Plan &plan, const Array &values, const Array &slots) {
  const Array from = values.isRowMajor() ? values : clone(values);
  int64_t row = getRowBytes(slots), element = getBytes(from.dtype);
  if (plan.sources)
    return gatherRows(*plan.sources, from, slots);
  const Array &positions = *plan.positions;
  auto getPosition = [&](int64_t entry) {
    return loadInteger(positions.data + entry * getBytes(positions.dtype),
                       positions.dtype);
  };
  std::memset(slots.data, 0, slots.getNumBytes());
  if (!plan.merged)
    return scatterRows(positions, from, slots);
  int64_t width = row / element;
  // Sums of 8-bit values would leave their type, and kernels pack the parts of
  // complex ones.
  if (element == 1 || isComplex(from.dtype))
    fail("values of type ", getName(from.dtype),
         " cannot have duplicate coordinates in a block or dense format");
  auto refuseOverflow = [&] {
    fail("a block or dense format adds up duplicate coordinates, and their sum "
         "overflows ",
         getName(from.dtype));
  };
  if (isInteger(from.dtype)) {
    for (int64_t value = 0; value < from.shape[0] * width; ++value) {
      char *cell =
          slots.data +
          (getPosition(value / width) * width + value % width) * element;
      __int128 sum = __int128(loadInteger(cell, from.dtype)) +
                     loadInteger(from.data + value * element, from.dtype);
      storeInteger(cell, from.dtype, int64_t(sum));
      if (loadInteger(cell, from.dtype) != sum)
        refuseOverflow();
    }
    return;
  }
  std::vector<double> sums(slots.getNumElements());
  for (int64_t value = 0; value < from.shape[0] * width; ++value)
    sums[getPosition(value / width) * width + value % width] +=
        loadFloat(from.data + value * element, from.dtype);
  for (size_t cell = 0; cell < sums.size(); ++cell) {
    char *stored = slots.data + cell * element;
    storeFloat(stored, from.dtype, sums[cell]);
    if (std::isfinite(sums[cell]) && std::isinf(loadFloat(stored, from.dtype)))
      refuseOverflow();
  }
}

} // namespace insum
