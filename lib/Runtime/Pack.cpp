//===- Pack.cpp - The values of a sparse tensor, in a plan's order --------===//

#include "insum/Runtime/Pack.h"
#include "insum/Support/Error.h"
#include <cstring>

namespace insum {

int64_t getRowBytes(const Array &rows) {
  return rows.shape[0] == 0 ? 0 : rows.getNumBytes() / rows.shape[0];
}

template <typename Index, size_t fixedBytes>
static void gatherRows(const Array &sources, const Array &from,
                       const Array &to) {
  size_t bytes = fixedBytes ? fixedBytes : getRowBytes(to);
  for (int64_t slot = 0; slot < to.shape[0]; ++slot) {
    if (Index entry = sources.as<Index>()[slot]; entry >= 0)
      std::memcpy(to.data + slot * bytes, from.data + entry * bytes, bytes);
    else
      std::memset(to.data + slot * bytes, 0, bytes);
  }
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
  if (plan.sources) {
    auto *gather = plan.sources->dtype == DType::I64 ? gatherRows<int64_t, 0>
                   : row == 4                        ? gatherRows<int32_t, 4>
                   : row == 8                        ? gatherRows<int32_t, 8>
                                                     : gatherRows<int32_t, 0>;
    return gather(*plan.sources, from, slots);
  }
  const Array &positions = *plan.positions;
  auto getPosition = [&](int64_t entry) {
    return loadInteger(positions.data + entry * getBytes(positions.dtype),
                       positions.dtype);
  };
  std::memset(slots.data, 0, slots.getNumBytes());
  if (!plan.merged) {
    for (int64_t entry = 0; entry < from.shape[0]; ++entry)
      if (int64_t position = getPosition(entry); position >= 0)
        std::memcpy(slots.data + row * position, from.data + row * entry, row);
    return;
  }
  int64_t width = row / element;
  // Sums of 8-bit values would leave their type, and kernels pack the parts of
  // complex ones.
  if (element == 1 || isComplex(from.dtype))
    fail("values of type ", getName(from.dtype),
         " cannot have duplicate coordinates in a block or dense format");
  if (isInteger(from.dtype)) {
    for (int64_t value = 0; value < from.shape[0] * width; ++value) {
      char *cell =
          slots.data +
          (getPosition(value / width) * width + value % width) * element;
      storeInteger(cell, from.dtype,
                   uint64_t(loadInteger(cell, from.dtype)) +
                       loadInteger(from.data + value * element, from.dtype));
    }
    return;
  }
  std::vector<double> sums(slots.getNumElements());
  for (int64_t value = 0; value < from.shape[0] * width; ++value)
    sums[getPosition(value / width) * width + value % width] +=
        loadFloat(from.data + value * element, from.dtype);
  for (size_t cell = 0; cell < sums.size(); ++cell)
    storeFloat(slots.data + cell * element, from.dtype, sums[cell]);
}

} // namespace insum
