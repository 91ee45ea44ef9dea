//===- Chain.h - A term as products of matrices, one after another --------===//
//
// In attention, the *score* Q[i,c] * K[j,c] is a product of matrices, and so is
// the *sum* of some function of the scores times V[j,d]. Here i is the *row*, j
// the *column*, and c and d are *features*. A gradient has two scores, and may
// have two sums.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_LIB_DIALECT_INSUM_ANALYSIS_CHAIN_H
#define INSUM_LIB_DIALECT_INSUM_ANALYSIS_CHAIN_H

#include "insum/Dialect/Insum/IR/Accesses.h"

namespace mlir::insum {

/// The scalars whose product is `scalar`.
SmallVector<Value> listMultiplied(Value scalar);

/// Whether `op` may round the weights of a sum to `element`. By default, its
/// function must round as much the results that `op` leads to.
bool mayRoundWeights(EinsumOp op, Type element);

struct Chain {
  /// The largest index that a thread block holds whole, and the most values of
  /// such indices that its sums may have in all.
  static constexpr int64_t kMostFeatures = 256;
  static bool canHold(int64_t features) {
    return features >= 8 && features <= kMostFeatures;
  }

  /// A product of two tiles, times factors that the contraction leaves out.
  struct Product {
    /// Positions among the op's factors. Only a score has a `left`, as the
    /// other factors of a sum make up its left matrix.
    unsigned left = 0, right = 0;
    /// What a score contracts, or what a sum keeps. It is -1 for a sum that has
    /// no matrix, and so only adds up its other factors.
    int64_t feature = -1;
    SmallVector<Value> others;
  };

  unsigned row, column;
  Type element;
  /// For each insum.across, and for each scalar that the term yields.
  SmallVector<std::pair<Value, Product>, 2> scores;
  SmallVector<Product, 3> sums;
  IndexSet features;

  /// The chain with the largest tiles, whose row and column are `allowed`.
  static std::optional<Chain> find(const Accesses &accesses, Block *term,
                                   Combiner combiner, const IndexSet &allowed);
  /// That of an op whose schedule has tiles.
  static std::optional<Chain> of(IndirectEinsumOp op, const Accesses &accesses);
  /// The same chain once a format has changed the indices.
  Chain substitute(const Accesses &from, const Accesses &to) const;
};

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUM_ANALYSIS_CHAIN_H
