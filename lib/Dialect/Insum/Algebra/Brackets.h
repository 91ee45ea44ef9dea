//===- Brackets.h - From a right side to products that kernels hold -------===//
#ifndef INSUM_LIB_DIALECT_INSUM_ALGEBRA_BRACKETS_H
#define INSUM_LIB_DIALECT_INSUM_ALGEBRA_BRACKETS_H

#include "Steps.h"
#include <utility>

namespace mlir::insum::algebra {

/// A sparse factor at whose entries alone something is needed.
struct Mask {
  Access factor;
  std::optional<EntryList> entries;
  /// Whether a factor with the same entries keeps its duplicates apart.
  bool isPerEntry = false;
};

/// A term as one that a kernel can compute from an element of some arrays.
struct Elements {
  /// With a mask, it has that one's entry in place of the sparse indices.
  Term term;
  std::optional<Mask> mask;
  /// Factors of 1 which exist where no padding drops the term.
  std::vector<Access> padding;
  /// The same for each entry, where a sparse summand's absence counts too.
  std::vector<Access> gaps;
};

/// Has the steps sum into a temporary while it lives.
class Retarget {
public:
  Retarget(Decomposition &work, DType type, bool sparse)
      : work(work), modes(std::exchange(work.outputModes, sparse)),
        accumulator(std::exchange(work.accumulator, type)) {}
  ~Retarget() {
    work.outputModes = modes;
    work.accumulator = accumulator;
  }

private:
  Decomposition &work;
  int modes;
  DType accumulator;
};

class BracketLowering {
public:
  explicit BracketLowering(Decomposition &work) : work(work) {}
  Sum lowerSum(const Term &term, const Access &output);
  /// A product with just the terms that max, min and mean take.
  Product lowerEachTerm(const Term &term);
  /// For a scatter of softmax weights into their own groups, the quotient of
  /// two such scatters. `output` then has a plain index in place of its lookup.
  std::optional<Term> divideGroupsLast(const Term &term, Access &output);
  size_t countSparse(const Term &term) const;
  /// For a gradient, the term with zeros in the rows of its inner sums' factors
  /// that padding leaves unused, as their gradient of 0 must meet no NaN.
  Term hidePaddedRows(Term term, const Access &output);
  /// The term with temporaries in place of enough parts for any kernel to have
  /// room for the rest.
  Term shrink(Term term);

private:
  // Brackets.cpp

  std::optional<Indices> findModes(const Term &term) const {
    return findSparseIndices(
        work.tables, term, [&](int tensor) { return work.countModes(tensor); });
  }
  bool mayLack(const Term &term) const;
  DType getType(const Term &term) const;
  Subscripts orderAxes(const Term &term, const Indices &indices) const;
  Subscripts getAxes(const Term &term) const {
    return orderAxes(term, work.tables.getIndices(term));
  }

  Product lowerProduct(const Term &summand);
  void lowerSparse(const Term &bracket, Product &product);
  /// That alone, as a term with a sparse factor.
  Term lowerSparsely(const Term &bracket);
  bool isReused(const Term &bracket, const Indices &all) const;
  void lowerDense(const Term &bracket, const Term &summand, bool fits,
                  Product &product);
  void storeReused(const Term &bracket, const Term &whole, Product &product);
  Term makeDense(Term term, bool keepsAbsence, Mask *mask);

  Term atEntries(Term term, Mask &mask);
  Access multiplyEntries(const Product &product, EntryList &entries);
  Access sumToDense(const Term &term, bool keepsAbsence);
  /// A view of a temporary that exists only where `flags` is not `absent`.
  Access guard(const Access &values, const Access &flags, Number absent);
  Term countTerms(Term term);

  // Functions.cpp

  bool hasEntriesOf(const Access &factor, const Access &other);
  Subscripts listPadded(const Term &term, Indices bound = {}) const;
  Subscripts listRequired(const Term &term) const;
  /// Whether all its padding is among these subscripts.
  bool isPaddedOnlyBy(const Term &term, const Subscripts &padded) const;
  std::vector<Access> addPadding(const Term &term, Indices bound = {});
  Access addDuplicates(const Access &factor);
  void addDuplicatesWithin(Term &term);
  size_t countLeaves(const Term &term) const;
  Term isolateSparse(Term term, bool addsDuplicates,
                     std::vector<Access> &leaves);
  Access intersect(const std::vector<Access> &leaves);
  /// Without `addsDuplicates`, each entry of a lone sparse factor is a term.
  Elements flatten(const Term &term, bool addsDuplicates = true);
  /// A dense temporary of an elementwise term, which leads with any `entry`.
  Access materialize(const Term &term, const Mask *mask = nullptr);
  /// The same with 0, and no gradient, where padding drops the term.
  Access materialize(Elements elements);
  /// The elements as a temporary, sparse if they have a mask, and its padding.
  Product store(const Elements &elements);

  // Reductions.cpp

  struct Normalizer;
  Normalizer normalize(Elements &scores, const Term &reduction,
                       bool numbersRows, OpFoldResult groups = {});
  std::pair<Term, Term> divideByFixed(const Normalizer &sums);
  Product lowerSoftmax(const Term &softmax);
  std::optional<Term> divideLast(const Term &summand);
  void reduceInto(const Access &temporary, const Term &reduction);
  Access reduceToSparse(const Term &reduction, const Subscripts &modes,
                        const Subscripts &dense);

  Decomposition &work;
};

/// A sparse tensor of ones, with dense `axes` after those of the pattern.
Access addOnes(Decomposition &work, Value pattern, const Lengths &axes,
               Subscripts subscripts);

} // namespace mlir::insum::algebra

#endif // INSUM_LIB_DIALECT_INSUM_ALGEBRA_BRACKETS_H
