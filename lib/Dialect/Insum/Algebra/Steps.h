//===- Steps.h - Taking a statement apart into einsums and joins ----------===//
//
// The right side goes through these, in this order:
//
//   Views.cpp      complex factors become real ones, affine subscripts become
//                  views, and sparse axes get an index of their own
//   Brackets.cpp   the tree becomes a sum of products, of tensors and of
//                  brackets that a kernel can hold, with Functions.cpp and
//                  Reductions.cpp for what is not linear
//   Order.cpp      groups of factors become temporaries, until at most one is
//                  sparse and no further split saves work
//   Joins.cpp      two sparse factors become one
//   Sums.cpp       what is left is added to a dense output or to sparse values
//
// A temporary that sums over a sparse factor is sparse too, so an absent entry
// gives no term in any later step.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_LIB_DIALECT_INSUM_ALGEBRA_STEPS_H
#define INSUM_LIB_DIALECT_INSUM_ALGEBRA_STEPS_H

#include "Decomposition.h"

namespace mlir::insum::algebra {

/// These build the steps of the statement, and give its result.
Value computeDense(Decomposition &work);
Value computeSparse(Decomposition &work);

//===----------------------------------------------------------------------===//
// Views
//===----------------------------------------------------------------------===//

/// Whether the first `modes` subscripts are different indices.
inline bool hasPlainModes(const Access &access, size_t modes) {
  auto first = access.subscripts.begin();
  for (size_t mode = 0; mode < std::min(modes, access.subscripts.size());
       ++mode)
    if (first[mode].kind != Subscript::Index ||
        std::count(first, first + mode, first[mode]))
      return false;
  return true;
}

/// The term itself for a real output, or else its real and imaginary parts, of
/// which one may be missing.
std::vector<std::optional<Term>> separateParts(Decomposition &work,
                                               const Term &term);
/// Replaces the affine subscripts on the dense axes of an access by lookups.
void tabulateAffines(Decomposition &work, Access &access);
/// Puts a table of its values in place of each index that is compared.
void tabulatePositions(Decomposition &work, Term &term);
/// A real factor as one that one kernel can take.
Access simplify(Decomposition &work, Access factor);
/// A sparse factor with every axis sparse.
Access makeAxesSparse(Decomposition &work, const Access &factor);

/// Puts the coordinates of an entry in place of a sparse factor's indices.
class EntryList {
public:
  EntryList(Decomposition &work, Access factor);
  void replace(Access &access);

  /// The index that runs over the entries.
  const Subscript entry;

private:
  Decomposition &work;
  Access factor;
  std::map<int64_t, Subscript> coordinates;
};

//===----------------------------------------------------------------------===//
// Brackets
//===----------------------------------------------------------------------===//

/// Computes the statement if it is a complex sparse tensor times a dense one,
/// or a large product of dense complex matrices.
bool multiplyComplexMatrix(Decomposition &work);

/// The different accesses that a kernel with brackets may have.
constexpr size_t kMostAccesses = 32;
size_t countAccesses(const Term &term);
/// Whether it has neither a reduction nor a sparse factor.
bool isElementwise(const Decomposition &work, const Term &term);
/// A real term, whose factors are simplified, as products that are each best
/// run as one kernel. It may give `output` other subscripts for them.
Sum lowerBrackets(Decomposition &work, Term term, Access &output);

//===----------------------------------------------------------------------===//
// Order
//===----------------------------------------------------------------------===//

/// A statement with index tensors, constants or a schedule runs as it is
/// written.
bool mayReorder(EinsumOp op);

/// Whether some of its factors are better multiplied first. Expects at most one
/// that is sparse.
bool gainsByOrder(Decomposition &work, const Product &product,
                  const Access &output);

/// Leaves a product that is best run as one kernel.
void contract(Decomposition &work, Product &product, const Access &output);

//===----------------------------------------------------------------------===//
// Joins
//===----------------------------------------------------------------------===//

/// The indices of the output and of the factors outside `group`.
Indices getOuterIndices(const Decomposition &work, const Product &product,
                        const std::vector<size_t> &group, const Access &output);

/// Leaves one sparse factor fewer, of at least two.
void joinTwo(Decomposition &work, Product &product, const Access &output);

//===----------------------------------------------------------------------===//
// Sums
//===----------------------------------------------------------------------===//

size_t findSparseFactor(const Decomposition &work, const Product &product);
/// Where `factor` has each of `indices` among its subscripts.
Shape findModes(const Access &factor, const Subscripts &indices);

/// Where the entries of some sparse factors fall in a canonical pattern.
struct Placement {
  Value pattern;
  /// The operands of its union. Empty if every factor has `pattern` already.
  SmallVector<Value> sources;
  Shape modes;
};
/// The pattern has a mode for each of `modes`, which every factor has.
Placement placeEntries(Decomposition &work, const std::vector<Access> &factors,
                       const Subscripts &modes);
/// The rows of `values` that an op's `sources` lists, for its new pattern.
SparseValue takeEntries(Decomposition &work, const Buffer &values,
                        Value pattern, Value sources);

/// Computes a dense temporary.
void assign(Decomposition &work, const Access &temporary, const Sum &sum);
/// A canonical sparse temporary of type `dtype`, with these subscripts, that
/// sums products of one sparse factor and any dense ones.
Access sumToSparse(Decomposition &work, const Sum &sum, const Subscripts &modes,
                   const Subscripts &dense, DType dtype,
                   Statement::Combiner combiner = Statement::Assign);
/// The same without duplicates, but in the order of the factors' own entries if
/// they share those.
Access sumToDistinct(Decomposition &work, const Sum &sum,
                     const Subscripts &modes, const Subscripts &dense,
                     DType dtype);

} // namespace mlir::insum::algebra

#endif // INSUM_LIB_DIALECT_INSUM_ALGEBRA_STEPS_H
