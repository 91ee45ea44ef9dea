//===- Dense.h - Row-major tensors in host memory -------------------------===//

#ifndef INSUM_TOOLS_INSUM_RUN_DENSE_H
#define INSUM_TOOLS_INSUM_RUN_DENSE_H

#include "insum-c/Insum.h"
#include <complex>
#include <limits>
#include <memory>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

namespace insum::run {

using Shape = std::vector<int64_t>;
/// Holds an element of any type exactly.
using Number = std::complex<long double>;
static_assert(std::numeric_limits<long double>::digits >= 64);

inline bool isInteger(InsumDType dtype) {
  return (dtype >= InsumI32 && dtype <= InsumI8) || dtype == InsumBool;
}
inline bool isComplex(InsumDType dtype) {
  return dtype == InsumC64 || dtype == InsumC128;
}
/// The widest type of the same kind.
inline InsumDType getWideType(InsumDType dtype) {
  return isComplex(dtype) ? InsumC128 : isInteger(dtype) ? InsumI64 : InsumF64;
}
const char *getName(InsumDType dtype);
std::optional<InsumDType> parseDType(std::string_view name);
/// The shortest text that reads back as `value`.
std::string formatValue(Number value, InsumDType dtype);
/// "3x4", or "scalar".
std::string formatShape(const Shape &shape);

struct Dense {
  InsumDType dtype = InsumF32;
  Shape shape;
  std::shared_ptr<void> memory;

  /// Sets every byte to `fill`: 0 gives zeros, and 0xff gives NaNs.
  static Dense allocate(InsumDType dtype, const Shape &shape, int fill = 0);

  /// A copy in a type of the same kind or a later one.
  Dense convert(InsumDType type) const;
  /// Valid while this is.
  InsumArray wrap() const;
  int64_t size() const;
  Number load(int64_t position) const;
  /// Expects a value that the type can hold.
  void store(int64_t position, Number number);
  /// Integers wrap.
  void add(int64_t position, Number value);
  /// Such as "[1,2]", or nothing for a scalar.
  std::string formatPosition(int64_t position) const;
  /// Prints the shape, the type and the first few rows and columns.
  void print(std::ostream &stream) const;
};

} // namespace insum::run

#endif // INSUM_TOOLS_INSUM_RUN_DENSE_H
