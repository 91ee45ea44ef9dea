//===- Array.h - Element types and dense arrays ---------------------------===//

#ifndef INSUM_SUPPORT_ARRAY_H
#define INSUM_SUPPORT_ARRAY_H

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace insum {

/// In the order of InsumDType.
enum class DType {
  F16,
  BF16,
  F32,
  F64,
  I32,
  I64,
  I8,
  F8E4M3,
  F8E5M2,
  C64,
  C128,
  /// A byte that is 0 or 1, which kernels read as an i8.
  Bool,
  /// Only a plan's coordinates have this, so the C API lacks it.
  I16
};

/// The floats of 16 bits or more, which an output may have.
inline bool isFloat(DType type) { return type <= DType::F64; }
/// The integers that an index tensor or an output may have.
inline bool isIndex(DType type) {
  return type == DType::I32 || type == DType::I64;
}
/// Booleans count as integers.
inline bool isInteger(DType type) {
  return isIndex(type) || type == DType::I8 || type == DType::Bool;
}
inline bool isComplex(DType type) {
  return type == DType::C64 || type == DType::C128;
}
/// The type of the parts of a complex number, or else `type` itself.
inline DType getRealType(DType type) {
  return !isComplex(type) ? type : type == DType::C64 ? DType::F32 : DType::F64;
}
int64_t getBytes(DType type);
/// "f16", "bf16" and so on.
const char *getName(DType type);
std::optional<DType> parseDType(std::string_view name);

/// Reads or writes one real element of host memory, at any alignment. A store
/// rounds once, to nearest even, or wraps.
double loadFloat(const void *address, DType type);
void storeFloat(void *address, DType type, double value);
int64_t loadInteger(const void *address, DType type);
void storeInteger(void *address, DType type, int64_t value);

using Shape = std::vector<int64_t>;
/// Throws if the count overflows.
int64_t countElements(const Shape &shape);
Shape getRowMajorStrides(const Shape &shape);
/// "3x4", or "scalar".
std::string formatShape(const Shape &shape);

/// The message for a value of an index tensor that is outside its axis.
/// `position` is the value's coordinates in the tensor.
std::string describeBadIndex(const std::string &tensor, const Shape &position);

constexpr int kHost = -1;

/// A view of dense memory, which `owner` keeps alive unless it is borrowed.
struct Array {
  char *data = nullptr;
  DType dtype = DType::F32;
  Shape shape;
  /// In elements, of any sign.
  Shape strides;
  int device = kHost;
  std::shared_ptr<void> owner;

  /// Row-major host memory with any contents, aligned to 64 bytes. Throws,
  /// naming the size, if there is not enough.
  static Array allocate(DType dtype, Shape shape);

  int64_t getRank() const { return shape.size(); }
  int64_t getNumElements() const { return countElements(shape); }
  int64_t getNumBytes() const { return getNumElements() * getBytes(dtype); }
  bool isRowMajor() const;
  /// The bytes that the elements span, as offsets from `data`; empty if there
  /// are none.
  std::pair<int64_t, int64_t> getSpan() const;

  template <typename Element>
  Element *as() const {
    return reinterpret_cast<Element *>(data);
  }
};

/// The narrowest type that holds every coordinate of `shape`.
inline DType getCoordinateType(const Shape &shape) {
  for (int64_t length : shape)
    if (length > INT32_MAX)
      return DType::I64;
  return DType::I32;
}

/// Calls `body` with a zero of the C++ type of i32 or i64.
template <typename Body>
void withIntegerType(DType type, Body &&body) {
  if (type == DType::I32)
    body(int32_t());
  else
    body(int64_t());
}

/// An element of a row-major array of integers.
inline int64_t getInteger(const Array &array, int64_t position) {
  return loadInteger(array.data + position * getBytes(array.dtype),
                     array.dtype);
}

/// Copies between host arrays of one type and shape.
void copyElements(const Array &from, const Array &to);
/// A row-major copy of a host array.
Array clone(const Array &array);
/// A view of the real (0) or the imaginary (1) parts of a complex array.
Array getPart(Array array, int part);
/// A view of a complex array whose last axis has those two, or else `array`.
Array viewAsReal(Array array);

} // namespace insum

#endif // INSUM_SUPPORT_ARRAY_H
