//===- Number.h - A number that a statement spells out --------------------===//

#ifndef INSUM_FRONTEND_NUMBER_H
#define INSUM_FRONTEND_NUMBER_H

#include "insum/Support/Array.h"

namespace insum {

/// `2` is an integer and `2.0` is a float. Arithmetic on integers is exact.
class Number {
public:
  Number(int64_t value = 1) : real(value), exact(value) {}
  Number(int value) : Number(int64_t(value)) {}
  Number(double value) : real(value), integer(false) {}
  /// The integer with these decimal digits, which is about `nearest`.
  static Number ofDigits(std::string_view digits, double nearest);

  bool isInteger() const { return integer; }
  /// Whether it is an integer that the integer type `type` holds.
  bool fits(DType type) const;
  /// Whether it is this integer. The float 1.0 is not, as it changes a type.
  bool is(int64_t value) const { return integer && exact == value; }
  double getReal() const { return real; }
  /// Expects it to fit in i64.
  int64_t getInteger() const { return int64_t(*exact); }
  /// As the parser would read it back.
  std::string str() const;

  Number operator-() const;
  Number operator+(const Number &other) const;
  Number operator*(const Number &other) const;

private:
  double real;
  bool integer = true;
  /// Absent for a float, and for an integer of more than 127 bits.
  std::optional<__int128> exact;
};

} // namespace insum

#endif // INSUM_FRONTEND_NUMBER_H
