//===- Steps.h - Taking a statement apart into einsums and joins ----------===//
//
// The right side goes through these, in this order:
//
//   Views.cpp      complex factors become real ones, affine subscripts become
//                  views, and sparse axes get an index of their own
//   Brackets.cpp   the tree becomes a sum of products, of tensors and of
//                  brackets that a kernel can hold
//   Order.cpp      groups of factors become temporaries, until at most one is
//                  sparse and no further split saves work
//   Joins.cpp      two sparse factors become one
//   Remainder.cpp  a matrix may become its blocks and its other entries
//   Sums.cpp       what is left is added to a dense output or to sparse values
//
// A temporary that sums over a sparse factor is sparse too, so an absent entry
// gives no term in any later step.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_LIB_DRIVER_STEPS_STEPS_H
#define INSUM_LIB_DRIVER_STEPS_STEPS_H

#include "Workspace.h"

namespace insum {

/// Computes the statement into its first operand.
void computeDense(Workspace &work);
SparseResult computeSparse(Workspace &work);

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
std::vector<std::optional<Term>> separateParts(Workspace &work,
                                               const Term &term);
/// Replaces the affine subscripts of an access by lookups.
void tabulateAffines(Workspace &work, Access &access);
/// A real factor as one that an Einsum can take.
Access simplify(Workspace &work, Access factor);
/// A sparse factor with every axis sparse.
Access makeAxesSparse(Workspace &work, const Access &factor);

/// Puts the coordinates of an entry in place of a sparse factor's indices.
class EntryList {
public:
  EntryList(Workspace &work, Access factor);
  void replace(Access &access);

  /// The index that runs over the entries.
  const Subscript entry;

private:
  Workspace &work;
  Access factor;
  std::map<int64_t, Subscript> coordinates;
};

//===----------------------------------------------------------------------===//
// Brackets
//===----------------------------------------------------------------------===//

/// The different accesses that a kernel with brackets may have.
constexpr size_t kMostAccesses = 32;
size_t countAccesses(const Term &term);
/// Whether it has neither a sum nor a sparse factor.
bool isElementwise(const Workspace &work, const Term &term);
/// A real term, whose factors are simplified, as products that are each best
/// run as one Einsum.
Sum lowerBrackets(Workspace &work, const Term &term, const Access &output);

//===----------------------------------------------------------------------===//
// Order
//===----------------------------------------------------------------------===//

/// A statement with index tensors, constants or a schedule runs as it is
/// written.
bool mayReorder(const Statement &statement, const Options &options);

/// An index that is better summed first.
struct Split {
  int64_t index;
  /// The terms of the product as one kernel, and of the two that it becomes.
  double fused, split;
};
/// Expects at most one sparse factor.
std::optional<Split> findSplit(Workspace &work, const Product &product,
                               const Access &output);

/// Leaves a product that is best run as one Einsum.
void contract(Workspace &work, Product &product, const Access &output);

//===----------------------------------------------------------------------===//
// Joins
//===----------------------------------------------------------------------===//

/// The indices of the output and of the factors outside `group`.
Indices getOuterIndices(const Workspace &work, const Product &product,
                        const std::vector<size_t> &group, const Access &output);

/// Leaves one sparse factor fewer, of at least two.
void joinTwo(Workspace &work, Product &product, const Access &output);

/// The kept plan of a JoinRequest whose patterns are `sources`, made on the
/// call's GPU if it can be.
const Derivation &planJoin(Workspace &work, const Patterns &sources,
                           int64_t rowModes, const Shape &keyModes);
/// Computes `result` from the values of the two factors of a kept plan.
void launchJoin(Workspace &work, const Patterns &sources,
                const Derivation &plan, const Array &left, const Array &right,
                const Array &result, const std::string &description);

//===----------------------------------------------------------------------===//
// Remainder
//===----------------------------------------------------------------------===//

/// A product that is fit to be an Einsum, or else one of its sparse factor's
/// blocks and one of its other entries, if that is how the factor is stored.
Sum separateRemainder(Workspace &work, const Product &product,
                      const Access &output);

//===----------------------------------------------------------------------===//
// Sums
//===----------------------------------------------------------------------===//

size_t findSparseFactor(const Workspace &work, const Product &product);
/// Where `factor` has each of `indices` among its subscripts.
Shape findModes(const Access &factor, const Subscripts &indices);

/// Where the entries of some sparse factors fall in a canonical pattern.
struct Placement {
  Patterns sources;
  std::shared_ptr<SharedPattern> pattern;
  /// The positions of each factor's entries and whether they all differ, or
  /// null if every factor has `pattern` already.
  const Derivation *positions = nullptr;
};
/// The pattern has a mode for each of `modes`, which every factor has.
Placement placeEntries(Workspace &work, const std::vector<Access> &factors,
                       const Subscripts &modes);

/// Computes a dense temporary.
void assign(Workspace &work, const Access &temporary, const Sum &sum);
/// A canonical sparse temporary of type `dtype`, with these subscripts, that
/// sums products of one sparse factor and any dense ones.
Access sumToSparse(Workspace &work, const Sum &sum, const Subscripts &modes,
                   const Subscripts &dense, DType dtype);

} // namespace insum

#endif // INSUM_LIB_DRIVER_STEPS_STEPS_H
