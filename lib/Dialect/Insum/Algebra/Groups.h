//===- Groups.h - Factors that could be multiplied first ------------------===//

#ifndef INSUM_LIB_DIALECT_INSUM_ALGEBRA_GROUPS_H
#define INSUM_LIB_DIALECT_INSUM_ALGEBRA_GROUPS_H

#include "Steps.h"

namespace mlir::insum::algebra {

/// The points at which some factors all have an element.
struct Space {
  /// That of the sparse factor, or null.
  Value pattern;
  Indices modes, all;

  void add(Decomposition &work, const Access &factor) {
    all.merge(work.getIndices(factor));
    for (const Subscript &mode : work.getModes(factor))
      modes.insert(mode.value);
    if (work.isSparse(factor))
      pattern = work.getPattern(factor);
  }
  /// Their number is the product of these.
  Lengths getLengths(Decomposition &work) const {
    Lengths lengths;
    if (pattern)
      lengths.push_back(work.countEntries(pattern));
    for (int64_t index : all)
      if (!modes.count(index))
        lengths.push_back(work.extents[index]);
    return lengths;
  }
};

/// Some factors, and the temporary that they make.
struct Group {
  Group(Decomposition &work, const Product &whole, const Access &output,
        std::vector<size_t> positions);
  /// The same with an index in place of each lookup, if those have indices that
  /// the factors otherwise lack.
  std::optional<Group> tabulate(Decomposition &work) const;

  std::vector<size_t> positions;
  Product product;
  std::vector<Access> sparse;
  Space space;
  bool hasLookups = false, isTable = false;
  /// That of the temporary.
  DType dtype;
  /// The temporary's subscripts, and the dense ones that it is then read with.
  Subscripts modes, dense, read;
  /// What `explain` says of it.
  std::string text;
};

std::vector<size_t> findFactors(const Decomposition &work,
                                const Product &product, int64_t index);
/// The `kept` indices in the order of the factor with the most axes. Those that
/// it lacks take the place of one that it sums, or else come before its last.
Shape orderAxes(const Decomposition &work, const Product &product,
                Indices kept);
Indices getSummedIndices(const Decomposition &work, const Product &product,
                         const Access &output);
/// Those that only the group has.
Subscripts listLostPadding(const Decomposition &work, const Product &product,
                           const Access &output, const Group &group);
/// A temporary cannot say where padding has left it no term. So each of its
/// cells must be wholly padding or not at all, for the rest to look up again.
bool suitsPadding(const Decomposition &work, const Product &product,
                  const Access &output, const Group &group);
std::vector<Group> listGroups(Decomposition &work, const Product &product,
                              const Access &output);
/// The sparse factor through which a dense group's temporary would be read, if
/// any, and the axes of that temporary which it decides.
std::pair<const Access *, Shape> findSparseReader(Decomposition &work,
                                                  const Product &product,
                                                  const Group &group);
/// What a temporary costs an op if others need it too, as multiples of what it
/// would alone.
struct Share {
  double terms = 1, elements = 1;
};
/// If the temporary exists already, the group takes its order of axes.
Share shareSum(Decomposition &work, const Product &product, Group &group);
/// The group that is best computed first, if any is.
std::optional<Group> findSplit(Decomposition &work, const Product &product,
                               const Access &output);

} // namespace mlir::insum::algebra

#endif // INSUM_LIB_DIALECT_INSUM_ALGEBRA_GROUPS_H
