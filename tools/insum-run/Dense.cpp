//===- Dense.cpp - Row-major tensors in host memory -----------------------===//

#include "Dense.h"
#include "Support.h"
#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>

namespace insum::run {

namespace {
struct Type {
  InsumDType dtype;
  const char *name;
  int64_t bytes;
};
} // namespace

static constexpr Type kTypes[] = {
    {InsumF16, "f16", 2},       {InsumBF16, "bf16", 2},
    {InsumF32, "f32", 4},       {InsumF64, "f64", 8},
    {InsumI32, "i32", 4},       {InsumI64, "i64", 8},
    {InsumI8, "i8", 1},         {InsumC64, "c64", 8},
    {InsumC128, "c128", 16},    {InsumF8E4M3, "f8e4m3", 1},
    {InsumF8E5M2, "f8e5m2", 1}, {InsumBool, "bool", 1}};

static const Type &getType(InsumDType dtype) {
  for (const Type &type : kTypes)
    if (type.dtype == dtype)
      return type;
  fail("a tensor has a type that insum-run does not take");
}

const char *getName(InsumDType dtype) { return getType(dtype).name; }

std::optional<InsumDType> parseDType(std::string_view name) {
  for (const Type &type : kTypes)
    if (name == type.name)
      return type.dtype;
  return std::nullopt;
}

std::string formatValue(Number value, InsumDType dtype) {
  if (isInteger(dtype))
    return std::to_string(int64_t(value.real()));
  auto format = [&](double part) -> std::string {
    if (std::isnan(part))
      return "nan";
    char text[32];
    return {text, dtype == InsumF64 || dtype == InsumC128
                      ? std::to_chars(text, std::end(text), part).ptr
                      : std::to_chars(text, std::end(text), float(part)).ptr};
  };
  if (!isComplex(dtype))
    return format(value.real());
  std::string imaginary = format(value.imag());
  return concat(format(value.real()), imaginary[0] == '-' ? "" : "+", imaginary,
                "j");
}

std::string formatShape(const Shape &shape) {
  std::string text;
  for (int64_t length : shape)
    text += concat(text.empty() ? "" : "x", length);
  return shape.empty() ? "scalar" : text;
}

Dense Dense::allocate(InsumDType dtype, const Shape &shape, int fill) {
  int64_t bytes = getType(dtype).bytes;
  for (int64_t length : shape)
    if (__builtin_mul_overflow(bytes, length, &bytes) || bytes >> 62)
      fail("a tensor of shape ", formatShape(shape), " is too large");
  void *memory = std::aligned_alloc(64, (bytes | 63) + 1);
  if (!memory)
    fail("out of memory for ", bytes, " bytes, a tensor of shape ",
         formatShape(shape));
  std::memset(memory, fill, bytes);
  return {dtype, shape, {memory, std::free}};
}

Dense Dense::convert(InsumDType type) const {
  Dense result = allocate(type, shape);
  for (int64_t at = 0, end = size(); at < end; ++at)
    result.store(at, load(at));
  return result;
}

InsumArray Dense::wrap() const {
  return {memory.get(),          shape.data(), nullptr,
          int32_t(shape.size()), dtype,        INSUM_HOST};
}

int64_t Dense::size() const {
  uint64_t count = 1;
  for (int64_t length : shape)
    count *= length;
  return count;
}

template <typename Element>
static Element &getElement(const Dense &tensor, int64_t position) {
  return static_cast<Element *>(tensor.memory.get())[position];
}

Number Dense::load(int64_t position) const {
  switch (dtype) {
  case InsumBool:
  case InsumI8:
    return getElement<int8_t>(*this, position);
  case InsumF16:
    return getElement<_Float16>(*this, position);
  case InsumBF16:
    return __builtin_bit_cast(
        float, uint32_t(getElement<uint16_t>(*this, position)) << 16);
  case InsumF32:
    return getElement<float>(*this, position);
  case InsumF64:
    return getElement<double>(*this, position);
  case InsumC64:
    return getElement<std::complex<float>>(*this, position);
  case InsumC128:
    return getElement<std::complex<double>>(*this, position);
  case InsumI32:
    return getElement<int32_t>(*this, position);
  default:
    return getElement<int64_t>(*this, position);
  }
}

/// The upper half of an f32, rounded to nearest even.
static uint16_t roundToBF16(float value) {
  auto bits = __builtin_bit_cast(uint32_t, value);
  return std::isnan(value) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

/// Only `random:` makes these, and its values are exact.
static uint8_t encodeFp8(double value, InsumDType dtype) {
  bool isE4M3 = dtype == InsumF8E4M3;
  auto bits =
      __builtin_bit_cast(uint16_t, _Float16(value / (isE4M3 ? 256 : 1)));
  return isE4M3 ? (bits >> 8 & 0x80) | (bits >> 7 & 0x7f) : bits >> 8;
}

void Dense::store(int64_t position, Number number) {
  long double value = number.real();
  if (dtype == InsumC64)
    getElement<std::complex<float>>(*this, position) = number;
  else if (dtype == InsumC128)
    getElement<std::complex<double>>(*this, position) = number;
  else if (dtype == InsumF16)
    getElement<_Float16>(*this, position) = double(value);
  else if (dtype == InsumBF16)
    getElement<uint16_t>(*this, position) = roundToBF16(value);
  else if (dtype == InsumF8E4M3 || dtype == InsumF8E5M2)
    getElement<uint8_t>(*this, position) = encodeFp8(value, dtype);
  else if (dtype == InsumF32)
    getElement<float>(*this, position) = value;
  else if (dtype == InsumF64)
    getElement<double>(*this, position) = value;
  else if (dtype == InsumBool)
    getElement<int8_t>(*this, position) = value > 0;
  else if (dtype == InsumI8)
    getElement<int8_t>(*this, position) = value;
  else if (dtype == InsumI32)
    getElement<int32_t>(*this, position) = value;
  else
    getElement<int64_t>(*this, position) = value;
}

void Dense::add(int64_t position, Number value) {
  if (dtype == InsumI32)
    getElement<uint32_t>(*this, position) += int64_t(value.real());
  else if (dtype == InsumI64)
    getElement<uint64_t>(*this, position) += int64_t(value.real());
  else
    store(position, Number(std::complex<double>(load(position)) +
                           std::complex<double>(value)));
}

std::string Dense::formatPosition(int64_t position) const {
  std::string text;
  for (size_t axis = shape.size(); axis-- > 0; position /= shape[axis])
    text = concat(axis == 0 ? '[' : ',', position % shape[axis], text);
  return shape.empty() ? "" : text + "]";
}

void Dense::print(std::ostream &stream) const {
  constexpr int64_t maxRows = 6, maxColumns = 6;
  stream << formatShape(shape) << ' ' << getName(dtype) << '\n';
  if (size() == 0)
    return;
  int64_t columns = shape.empty() ? 1 : shape.back(), rows = size() / columns;
  for (int64_t row = 0; row < std::min(rows, maxRows); ++row) {
    stream << ' ';
    for (int64_t column = 0; column < std::min(columns, maxColumns); ++column)
      stream << ' ' << formatValue(load(row * columns + column), dtype);
    stream << (columns > maxColumns ? " ...\n" : "\n");
  }
  if (rows > maxRows)
    stream << "  ...\n";
}

} // namespace insum::run
