//===- Number.cpp - A number that a statement spells out ------------------===//

#include "insum/Frontend/Number.h"
#include <charconv>
#include <cmath>

namespace insum {

Number Number::ofDigits(std::string_view digits, double nearest) {
  Number number(0);
  for (char digit : digits)
    number = number * 10 + (digit - '0');
  number.real = nearest;
  return number;
}

bool Number::fits(DType type) const {
  __int128 end = __int128(1) << (8 * getBytes(type) - 1);
  return exact && -end <= *exact && *exact < end;
}

std::string Number::str() const {
  if (fits(DType::I64) && real != 0)
    return std::to_string(getInteger());
  // The largest f64 has 309 digits.
  char digits[320];
  std::string text(digits,
                   (integer ? std::to_chars(digits, std::end(digits), real,
                                            std::chars_format::fixed)
                            : std::to_chars(digits, std::end(digits), real))
                       .ptr);
  return integer || text.find_first_of(".ef") != text.npos ? text : text + ".0";
}

Number Number::operator-() const { return *this * -1; }

Number Number::operator+(const Number &other) const {
  Number sum(real + other.real);
  sum.integer = integer && other.integer;
  if (__int128 whole; exact && other.exact &&
                      !__builtin_add_overflow(*exact, *other.exact, &whole)) {
    sum.exact = whole;
    sum.real = double(whole);
  }
  return sum;
}

Number Number::operator*(const Number &other) const {
  Number product(real * other.real);
  product.integer = integer && other.integer;
  if (exact && other.exact && std::abs(product.real) < 0x1p126)
    product.exact = *exact * *other.exact;
  return product;
}

} // namespace insum
