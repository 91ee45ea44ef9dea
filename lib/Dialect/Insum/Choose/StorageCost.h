//===- StorageCost.h - What a product costs in each kind of format --------===//

#ifndef INSUM_LIB_DIALECT_INSUM_CHOOSE_STORAGECOST_H
#define INSUM_LIB_DIALECT_INSUM_CHOOSE_STORAGECOST_H

#include "insum/Dialect/Insum/IR/Accesses.h"

namespace mlir::insum {

/// A product in which a sparse matrix gathers rows of a dense factor along one
/// mode, and adds them to rows of the output along the other.
struct MatrixUse {
  /// Returns nothing, and says why, for any other product. The access at
  /// `sparse` is the matrix, whose sizes are left to `measure`.
  static std::optional<MatrixUse>
  of(EinsumOp op, unsigned sparse, const Target &target, const char *&obstacle);
  /// Sets the sizes, from the matrix's and from the extent of each index.
  void measure(const ::insum::Shape &shape, int64_t count,
               const ::insum::Shape &extents);

  /// Its fields, apart from those of the matrix.
  ::insum::Shape getKey() const;

  /// Estimated seconds, with `entries` scattered ones.
  double timeScattered(double entries) const;
  /// The same for blocks of `height` rows and `depth` columns.
  double timeBlocks(double blocks, int64_t height, int64_t depth) const;
  double timeDense() const;
  /// What a product takes in any format, and what a second part adds to that.
  double timeFixed() const;
  double timeSecondPart() const;
  /// To transpose the dense operands that scattered entries could not follow.
  double timeCopies() const;
  /// Whether the rows are long enough for two to gain by sharing their loads,
  /// and in calls enough to repay a plan on the host.
  bool sharesInRegisters() const {
    return onGpu && !usedOnce && longest * gatheredBytes >= 256;
  }

  Target target;
  bool onGpu;
  /// The mode that the output has.
  int64_t rowMode;
  double rows, columns, entries;
  /// The terms of each entry, and how many of them lie along the longest index.
  double width, longest;
  int64_t valueBytes, gatheredBytes, outputBytes, sumBytes;
  /// The bytes of what tensor cores would multiply, or 0 if they cannot.
  int64_t matrixBytes = 0;
  /// Whether the gathered matrix would reach them through registers.
  bool converts = false;
  bool usedOnce = false;
  /// The share of entries whose column an earlier one of 16 rows has too.
  double repeats = 0;
  /// The other indices of the output, and whether the gathered factor has each.
  std::vector<std::pair<int64_t, bool>> widths;
  /// Whether a dense array could mark where it has no entry.
  bool allowsHoles = false;
  /// Whether tensor cores could take that array, split into parts.
  bool allowsParts = false;
  /// Whether the gathered factor, and the output, are contiguous along its
  /// axes.
  std::array<bool, 2> transposes = {};
};

/// How many gathered rows of so many bytes the cache holds.
int64_t countCachedRows(const Target &target, double bytes);

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUM_CHOOSE_STORAGECOST_H
