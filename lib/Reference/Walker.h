//===- Walker.h - A term's value as written, with its rounding error ------===//

#ifndef INSUM_LIB_REFERENCE_WALKER_H
#define INSUM_LIB_REFERENCE_WALKER_H

#include "LoopNest.h"
#include <complex>
#include <map>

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
};

/// Evaluates each node from the values of its operands, so a bracket that
/// cancels has a small error however large they are.
class Walker {
public:
  using Access = Statement::Access;
  using Term = Statement::Term;

  /// The first of `operands` is the output.
  Walker(const Statement &statement, std::vector<ReferenceOperand> operands,
         const Shape &extents, DType accumulator, bool padded, bool fast);

  /// Visits each term of one summand of the statement, with its cell's offset.
  void forEachTerm(const Term &summand,
                   const std::function<void(int64_t, const Value &)> &visit);

private:
  /// The accesses that must have an element wherever `term` exists: first those
  /// that it multiplies, in their order, and then the patterns of its brackets.
  std::vector<Access> listGuides(const Term &term);
  void addGuides(const Term &term, std::vector<Access> &factors,
                 std::vector<Access> &brackets);
  std::optional<Access> findPattern(const Term &bracket);
  /// Whether it may fail to exist even though no index is empty.
  bool mayLack(const Term &term) const;

  /// `term` at the present point of a nest over its guides, of which `next` is
  /// the first unread. With `rounds`, a product of integers is one of floats.
  std::optional<Value> read(const Term &term, const LoopNest &nest,
                            size_t &next, bool rounds = false);
  /// `term` where the indices around it have these values.
  std::optional<Value> evaluate(const Term &term, const Shape &point);

  Value round(Value value) const;
  Value multiply(Value left, Value right) const;
  Value add(Value left, Value right) const;

  /// What `evaluate` keeps for one node.
  struct Loops {
    LoopNest nest;
    Indices free;
    /// Of a Sum, by the values of `free`.
    std::map<Shape, std::optional<Value>> known;
  };

  const Statement &statement;
  std::vector<ReferenceOperand> operands;
  const Shape &extents;
  DType accumulator;
  Precision precision;
  bool padded, fast;
  std::map<const Term *, Loops> loops;
  std::map<const Term *, Access> patterns;
};

} // namespace insum

#endif // INSUM_LIB_REFERENCE_WALKER_H
