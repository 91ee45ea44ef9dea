//===- Walker.h - A term's value as written, with its rounding error ------===//

#ifndef INSUM_LIB_REFERENCE_WALKER_H
#define INSUM_LIB_REFERENCE_WALKER_H

#include "Arithmetic.h"
#include "LoopNest.h"
#include <map>

namespace insum {

/// Evaluates each node from the values of its operands, so a bracket that
/// cancels has a small error however large they are.
class Walker {
public:
  using Access = Statement::Access;
  using Term = Statement::Term;

  /// The first of `operands` is the output.
  Walker(const Statement &statement, std::vector<ReferenceOperand> operands,
         const Shape &extents, DType accumulator, bool padded, bool fast);

  /// Takes the loops, the number of the output's access in them, and a term.
  using Visitor = std::function<void(const LoopNest &, size_t, const Value &)>;
  /// Visits each term of one summand of the statement.
  void forEachTerm(const Term &summand, const Visitor &visit);

private:
  /// What the duplicates of a sparse tensor are to a reduction.
  enum class Terms {
    /// Terms of a sum.
    Added,
    /// Each gives one term of a max, a min or a mean.
    PerEntry,
    /// They add up first.
    Whole,
  };
  Terms countEach(const Term &body) const;
  int countModes(int tensor) const;

  /// The accesses that must have an element wherever `term` exists: first those
  /// that it reads, in their order, and then the patterns of its brackets.
  std::vector<Access> listGuides(const Term &term, Terms terms = Terms::Added);
  void addGuides(const Term &term, bool perEntry, std::vector<Access> &factors,
                 std::vector<Access> &brackets);
  std::optional<Access> findPattern(const Term &bracket);
  /// Whether it may fail to exist even though no index is empty.
  bool mayLack(const Term &term) const;
  bool isPadding(const Term &term, const Indices &free,
                 const Shape &point) const;
  int64_t lookUp(const Statement::Subscript &subscript,
                 const Shape &point) const;

  Value load(const Access &access, int64_t offset) const;
  /// `term` at the present point of a nest over its guides, of which `next` is
  /// the first unread. With `rounds`, a product of integers is one of floats.
  std::optional<Value> read(const Term &term, const LoopNest &nest,
                            size_t &next, Terms terms, bool rounds = false);
  /// Visits `body` at each value of the indices that `node` binds.
  void forEachValue(const Term &node, const Term &body, Terms terms,
                    const Shape &point,
                    const std::function<void(const Value &)> &visit);

  /// `term` where the indices around it have these values.
  std::optional<Value> evaluate(const Term &term, const Shape &point);
  std::optional<Value> addUp(const Term &node, const Term &body, Terms terms,
                             const Shape &point);
  std::optional<Value> reduce(const Term &term, const Shape &point);
  std::optional<Value> normalize(const Term &softmax, const Shape &point);
  std::optional<Value> combine(const Term &term, const Shape &point);

  struct Reduction {
    Indices free;
    /// By the values of `free`.
    std::map<Shape, std::optional<Value>> known;
  };

  const Statement &statement;
  std::vector<ReferenceOperand> operands;
  const Shape &extents;
  Arithmetic arithmetic;
  bool isExact, padded;
  std::map<const Term *, LoopNest> nests;
  std::map<const Term *, Reduction> reductions;
  std::map<const Term *, std::map<Shape, Arithmetic::Normalizer>> normalizers;
  std::map<const Term *, Access> patterns;
};

} // namespace insum

#endif // INSUM_LIB_REFERENCE_WALKER_H
