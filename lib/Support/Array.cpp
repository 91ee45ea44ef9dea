//===- Array.cpp - Element types and dense arrays -------------------------===//

#include "insum/Support/Array.h"
#include "insum/Support/Error.h"
#include <algorithm>
#include <cmath>
#include <cstring>
#include <sys/mman.h>

namespace insum {

static constexpr struct {
  const char *name;
  int64_t bytes;
} kTypes[] = {{"f16", 2},    {"bf16", 2}, {"f32", 4},   {"f64", 8},
              {"i32", 4},    {"i64", 8},  {"i8", 1},    {"f8e4m3", 1},
              {"f8e5m2", 1}, {"c64", 8},  {"c128", 16}, {"bool", 1},
              {"i16", 2}};

int64_t getBytes(DType type) { return kTypes[int(type)].bytes; }
const char *getName(DType type) { return kTypes[int(type)].name; }

std::optional<DType> parseDType(std::string_view name) {
  for (const auto &type : kTypes)
    if (name == type.name && DType(&type - kTypes) != DType::I16)
      return DType(&type - kTypes);
  return std::nullopt;
}

template <typename Element>
static Element load(const void *address) {
  Element value;
  std::memcpy(&value, address, sizeof(value));
  return value;
}

template <typename Element>
static void store(void *address, Element value) {
  std::memcpy(address, &value, sizeof(value));
}

/// This type has no infinities, so its last exponent holds numbers too.
static double widenE4M3(uint8_t bits) {
  int exponent = bits >> 3 & 15, fraction = bits & 7;
  double size = (bits & 0x7f) == 0x7f ? NAN
                : exponent == 0       ? std::ldexp(fraction, -9)
                                      : std::ldexp(8 + fraction, exponent - 10);
  return bits & 0x80 ? -size : size;
}

double loadFloat(const void *address, DType type) {
  switch (type) {
  case DType::F8E4M3:
    return widenE4M3(load<uint8_t>(address));
  case DType::F8E5M2: {
    uint16_t bits = load<uint8_t>(address) << 8;
    return load<_Float16>(&bits);
  }
  case DType::F16:
    return load<_Float16>(address);
  case DType::BF16: {
    uint32_t bits = uint32_t(load<uint16_t>(address)) << 16;
    return load<float>(&bits);
  }
  case DType::F32:
    return load<float>(address);
  case DType::F64:
    return load<double>(address);
  default:
    return loadInteger(address, type);
  }
}

/// Rounds to the eight bits of a bf16, which f32 then holds exactly.
static float roundToBF16(double value) {
  if (!std::isfinite(value) || value == 0)
    return value;
  int last = std::max(std::ilogb(value), -126) - 7;
  return std::ldexp(std::nearbyint(std::ldexp(value, -last)), last);
}

/// The bits of an 8-bit float with `digits` after its point. Whatever is too
/// large becomes `overflow`.
static uint8_t roundToFloat8(double value, int digits, int overflow) {
  int sign = std::signbit(value) ? 0x80 : 0, lowest = 2 - (64 >> digits);
  if (!std::isfinite(value))
    return sign | (std::isnan(value) ? 0x7f : overflow);
  int exponent = std::max(std::ilogb(value), lowest);
  int steps = std::nearbyint(std::ldexp(std::abs(value), digits - exponent));
  return sign | std::min(((exponent - lowest) << digits) + steps, overflow);
}

void storeFloat(void *address, DType type, double value) {
  switch (type) {
  case DType::F8E4M3:
    return store(address, roundToFloat8(value, 3, 0x7f));
  case DType::F8E5M2:
    return store(address, roundToFloat8(value, 2, 0x7c));
  case DType::F16:
    return store<_Float16>(address, value);
  case DType::BF16: {
    float rounded = roundToBF16(value);
    return store<uint16_t>(address, load<uint32_t>(&rounded) >> 16);
  }
  case DType::F32:
    return store<float>(address, value);
  case DType::F64:
    return store<double>(address, value);
  default:
    return storeInteger(address, type,
                        std::abs(value) < 0x1p63 ? int64_t(value) : INT64_MIN);
  }
}

int64_t loadInteger(const void *address, DType type) {
  return type == DType::I32                         ? load<int32_t>(address)
         : type == DType::I8 || type == DType::Bool ? load<int8_t>(address)
                                                    : load<int64_t>(address);
}

void storeInteger(void *address, DType type, int64_t value) {
  if (type == DType::Bool)
    store<int8_t>(address, value != 0);
  else if (type == DType::I8)
    store<int8_t>(address, value);
  else if (type == DType::I32)
    store<int32_t>(address, value);
  else
    store(address, value);
}

int64_t countElements(const Shape &shape) {
  if (std::count(shape.begin(), shape.end(), 0))
    return 0;
  int64_t count = 1;
  for (int64_t length : shape)
    if (__builtin_mul_overflow(count, length, &count) || count >> 59)
      fail("an array of shape ", formatShape(shape), " is too large");
  return count;
}

Shape getRowMajorStrides(const Shape &shape) {
  Shape strides(shape.size());
  uint64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis])
    strides[axis] = stride;
  return strides;
}

std::string formatShape(const Shape &shape) {
  std::string text;
  for (int64_t length : shape)
    text += concat(text.empty() ? "" : "x", length);
  return shape.empty() ? "scalar" : text;
}

Array Array::allocate(DType dtype, Shape shape) {
  Array array{nullptr, dtype, shape, getRowMajorStrides(shape)};
  int64_t bytes = array.getNumBytes();
  array.data = static_cast<char *>(std::aligned_alloc(64, (bytes | 63) + 1));
  if (!array.data)
    fail("out of memory for ", bytes, " bytes, an array of shape ",
         formatShape(shape));
  array.owner.reset(array.data, std::free);
  // Faults on small pages can take longer than filling them does.
  constexpr int64_t hugePage = 1 << 21;
  int64_t skipped = -reinterpret_cast<uintptr_t>(array.data) % hugePage;
  if (int64_t pages = (bytes - skipped) / hugePage; pages > 0)
    madvise(array.data + skipped, pages * hugePage, MADV_HUGEPAGE);
  return array;
}

bool Array::isRowMajor() const {
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis])
    if (shape[axis] != 1 && strides[axis] != stride)
      return getNumElements() == 0;
  return true;
}

std::pair<int64_t, int64_t> Array::getSpan() const {
  int64_t low = 0, high = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0)
      return {0, 0};
    (strides[axis] < 0 ? low : high) += (shape[axis] - 1) * strides[axis];
  }
  return {low * getBytes(dtype), high * getBytes(dtype)};
}

static void copyAxis(const Array &from, const Array &to, size_t axis,
                     const char *source, char *destination) {
  int64_t bytes = getBytes(from.dtype);
  if (axis == from.shape.size()) {
    std::memcpy(destination, source, bytes);
    return;
  }
  for (int64_t step = 0; step < from.shape[axis]; ++step)
    copyAxis(from, to, axis + 1, source + step * from.strides[axis] * bytes,
             destination + step * to.strides[axis] * bytes);
}

void copyElements(const Array &from, const Array &to) {
  if (from.getNumElements() == 0)
    return;
  if (from.isRowMajor() && to.isRowMajor())
    std::memcpy(to.data, from.data, from.getNumBytes());
  else
    copyAxis(from, to, 0, from.data, to.data);
}

Array clone(const Array &array) {
  Array copy = Array::allocate(array.dtype, array.shape);
  copyElements(array, copy);
  return copy;
}

Array getPart(Array array, int part) {
  array.dtype = getRealType(array.dtype);
  if (array.data)
    array.data += part * getBytes(array.dtype);
  for (int64_t &stride : array.strides)
    stride *= 2;
  return array;
}

Array viewAsReal(Array array) {
  if (!isComplex(array.dtype))
    return array;
  array = getPart(std::move(array), 0);
  array.shape.push_back(2);
  array.strides.push_back(1);
  return array;
}

std::string describeBadIndex(const std::string &tensor, const Shape &position) {
  std::string subscripts;
  for (int64_t coordinate : position)
    subscripts += concat(subscripts.empty() ? "" : ",", coordinate);
  return concat("index out of range: ", tensor, "[", subscripts,
                "] lies outside the axis that it subscripts");
}

} // namespace insum
