//===- LoopNest.h - The loops of the reference evaluator ------------------===//

#ifndef INSUM_LIB_REFERENCE_LOOPNEST_H
#define INSUM_LIB_REFERENCE_LOOPNEST_H

#include "insum/Reference/Reference.h"
#include <functional>

namespace insum {

/// Visits every value of the indices of some accesses at which they all have an
/// element: no index tensor holds padding and no sparse tensor lacks an entry.
/// For `C[i,n] = A[i,k] * S[k,J[j]] * B[j,n]` with A and S sparse, the nest is
///
///     for each entry of A, which sets i and k
///       for each j
///         read J[j], and go on unless it is padding
///           for each entry of S at (k, J[j])
///             visit the row of all n
///
/// The visitor loops over the row itself, so that it can be fast. The row's
/// index is in no lookup and no sparse axis; if there is none, rows have one
/// element. The values of the lookups must already have been checked.
class LoopNest {
public:
  using Access = Statement::Access;
  using Subscript = Statement::Subscript;

  /// Where the elements of one access are along the row.
  struct Row {
    /// In elements of the operand's `values`.
    int64_t offset, stride;
  };

  /// Without `withRows`, every row has one element. The nest also loops over
  /// the indices in `looped`, and takes those in `fixed` from `fix`.
  LoopNest(const Statement &statement,
           const std::vector<ReferenceOperand> &operands, const Shape &extents,
           std::vector<Access> accesses, bool withRows,
           const Indices &looped = {}, const Indices &fixed = {});

  void fix(const Shape &values) { indexValues = values; }
  void run(const std::function<void()> &visit);

  int64_t getRowLength() const { return rowIndex ? extents[*rowIndex] : 1; }
  /// The current row of `accesses[number]`.
  Row getRow(size_t number) const;
  const Shape &getIndexValues() const { return indexValues; }
  /// The current value of `subscript`, which is 0 for the row's index.
  int64_t getValue(const Subscript &subscript) const;

private:
  struct Level {
    enum Kind { Loop, Lookup, Entries } kind;
    /// A position in the indices, the lookups or `accesses`.
    size_t number;
    /// Of Entries: the modes whose coordinate outer levels have settled, those
    /// that set an index, and those that repeat an index of the second kind.
    std::vector<int> known, setting, repeating;
    /// The entries sorted by their `known` coordinates, if there are any.
    std::vector<int64_t> order;
  };

  void addLoop(int64_t index);
  void addLookup(int64_t lookup);
  /// Adds the levels that give a lookup or an affine subscript its value.
  void addComputed(const Subscript &subscript);
  void addEntries(size_t number);
  void chooseRowIndex();

  void runLevel(size_t depth, const std::function<void()> &visit);
  void runEntries(size_t depth, const std::function<void()> &visit);
  Row locate(const Access &access, int64_t entry) const;

  const Statement &statement;
  const std::vector<ReferenceOperand> &operands;
  const Shape &extents;
  std::vector<Access> accesses;

  std::vector<Level> levels;
  std::optional<int64_t> rowIndex;
  /// Which indices and lookups have a level, or are the row's.
  std::vector<bool> hasIndex, hasLookup;
  /// The current value of each index and lookup, and entry of each access.
  Shape indexValues, lookupValues, entries;
};

/// Reads one element of the coordinates of a sparse operand.
int64_t loadCoordinate(const Array &coords, int64_t mode, int64_t entry);
Array listCoordinates(const std::set<Shape> &entries, int64_t modes);

/// The value of a subscript that is no lookup, given those of the indices.
int64_t getDirectValue(const Statement &statement,
                       const Statement::Subscript &subscript,
                       const Shape &point);

} // namespace insum

#endif // INSUM_LIB_REFERENCE_LOOPNEST_H
