//===- Arithmetic.h - Numbers that carry a bound on their rounding error --===//

#ifndef INSUM_LIB_REFERENCE_ARITHMETIC_H
#define INSUM_LIB_REFERENCE_ARITHMETIC_H

#include "insum/Frontend/Builtin.h"
#include "insum/Support/Array.h"
#include <complex>

namespace insum {

using Complex = std::complex<double>;

struct Precision {
  double epsilon, smallestNormal;
};
Precision getPrecision(DType type);

/// TF32 cuts each of two matrices to ten bits.
constexpr double kTF32Error = 2 * 0x1p-10;

/// The most roundings that one of these terms can meet on its way into a sum.
double countRoundings(double terms, DType accumulator, bool scattered = false);

/// The value of a node at one point.
struct Value {
  /// Integers are exact, and scalars have f64, until they meet a tensor of
  /// floats.
  enum Kind { Integer, Scalar, Rounded } kind = Integer;
  /// Of an integer.
  uint64_t bits = 0;
  Complex number;
  /// A real value has no imaginary part to meet an Inf.
  bool isComplex = false;
  /// How far from `number` a kernel's value may be.
  double error = 0;
  /// The real terms that a kernel adds to get it, and their total magnitude.
  int64_t terms = 1;
  double magnitude = 0;

  static Value ofInteger(uint64_t bits);
  static Value ofFloat(Kind kind, Complex number, bool isComplex = false);
  /// The same as one term, whatever was added to get it.
  Value close() const;
};

/// The larger or the smaller, or a NaN. Its error covers the other's winning.
Value pickExtreme(const Value &left, const Value &right, bool larger);

class Arithmetic {
public:
  Arithmetic(DType accumulator, bool fast)
      : accumulator(accumulator), precision(getPrecision(accumulator)),
        fast(fast) {}

  Value round(Value value) const;
  Value multiply(Value left, Value right) const;
  Value add(Value left, Value right) const;
  Value apply(Builtin function, std::vector<Value> operands) const;

  /// Adds a term to a sum in any order, whose roundings `finishSum` counts.
  static Value accumulate(const Value &total, const Value &term);
  Value finishSum(Value total) const;

  /// What a row of scores comes to, for softmax and logsumexp.
  struct Normalizer {
    double top, total;
    /// Of the logarithm of `total`.
    double error;
  };
  Normalizer normalize(const std::vector<Value> &scores) const;
  Value getShare(Value score, const Normalizer &row) const;
  Value getLogSum(const Normalizer &row) const;

private:
  Value applyToFloats(Builtin function, Value x, Value y) const;
  /// The error of `exp(score - top)`, relative to that.
  double getWeightError(const Value &score, double top) const;

  DType accumulator;
  Precision precision;
  bool fast;
};

} // namespace insum

#endif // INSUM_LIB_REFERENCE_ARITHMETIC_H
