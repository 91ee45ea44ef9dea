//===- Arrays.h - What the readers and writers do with arrays -------------===//

#ifndef INSUM_LIB_IO_ARRAYS_H
#define INSUM_LIB_IO_ARRAYS_H

#include "insum/Support/Array.h"
#include <array>

namespace insum::files {

/// A row-major array of `shape` from elements in column-major order.
Array fromColumnMajor(const Array &elements, const Shape &shape);

/// The least magnitude that rounds to infinity in a float type.
inline double getOverflow(DType type) {
  constexpr double limits[] = {0x1.ffep15, 0x1.ffp127, 0x1.ffffffp127,
                               __builtin_inf()};
  return limits[int(type)];
}

/// Whether i32 or i64 holds `value`.
inline bool fits(int64_t value, DType type) {
  return type == DType::I64 || value == int32_t(value);
}

/// Writes an element of any type, which must hold `value` or round it.
inline void storeWhole(char *element, DType type, int64_t value) {
  if (isInteger(type))
    return storeInteger(element, type, value);
  DType real = getRealType(type);
  storeFloat(element, real, value);
  if (isComplex(type))
    storeFloat(element + getBytes(real), real, 0);
}

/// Calls `body` with a zero of a type of plain bits that is as wide as `type`.
template <typename Body>
void withWidthOf(DType type, Body &&body) {
  if (getBytes(type) == 1)
    body(int8_t());
  else if (getBytes(type) == 2)
    body(int16_t());
  else if (getBytes(type) == 16)
    body(std::array<int64_t, 2>());
  else
    withIntegerType(getBytes(type) == 4 ? DType::I32 : DType::I64, body);
}

/// Expects a row-major array.
void fillWithOnes(const Array &array);

} // namespace insum::files

#endif // INSUM_LIB_IO_ARRAYS_H
