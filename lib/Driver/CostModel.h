//===- CostModel.h - What a product would cost in each kind of format -----===//

#ifndef INSUM_LIB_DRIVER_COSTMODEL_H
#define INSUM_LIB_DRIVER_COSTMODEL_H

#include "Operands.h"

namespace insum {

/// A product in which a sparse matrix gathers rows of a dense factor along one
/// mode, and adds them to rows of the output along the other.
struct MatrixUse {
  /// Returns nothing, and says why, for any other product.
  static std::optional<MatrixUse>
  of(const Statement &statement, const Options &options,
     const Operands &operands, const Inference &inference,
     const Machine &machine, const char *&obstacle);

  /// Its fields, apart from those of the matrix.
  Shape getKey() const;

  /// Estimated seconds, with `entries` scattered ones.
  double timeScattered(double entries) const;
  /// The same for blocks of `height` rows and `depth` columns.
  double timeBlocks(double blocks, int64_t height, int64_t depth) const;
  double timeDense() const;
  /// What a product takes in any format, and what a second part adds to that.
  double timeFixed() const;
  double timeSecondPart() const;
  /// Whether the rows are long enough for two to gain by sharing their loads,
  /// and in calls enough to repay a plan on the host.
  bool sharesInRegisters() const {
    return onGpu && !usedOnce && longest * gatheredBytes >= 256;
  }
  /// The gathered rows that the cache holds.
  int64_t countCachedRows() const;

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
  bool hasWarpgroups, usedOnce;
  /// The share of entries whose column an earlier one of 16 rows has too.
  double repeats = 0;
};

} // namespace insum

#endif // INSUM_LIB_DRIVER_COSTMODEL_H
