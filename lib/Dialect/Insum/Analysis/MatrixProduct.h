//===- MatrixProduct.h - A statement seen as a product of two matrices ----===//

#ifndef INSUM_LIB_DIALECT_INSUM_ANALYSIS_MATRIXPRODUCT_H
#define INSUM_LIB_DIALECT_INSUM_ANALYSIS_MATRIXPRODUCT_H

#include "insum/Dialect/Insum/IR/Accesses.h"

namespace mlir::insum {

/// What decides whether tensor cores may compute a statement.
struct MatrixOptions {
  Type sum;
  /// The term is a constant times the factors, and terms are added.
  bool product = false;
  bool allowsTF32 = false;
  /// A worker adds up the values of the first index in its run.
  bool sumsRuns = false;
  bool allowsFp8 = false;
  /// Whether a matrix that would need TF32 may be split instead.
  bool allowsParts = false;
};

/// In Y[T[p,q],m] += G[p,q] * X[T[p,q],c] * W[E[p],c,m], the free indices are q
/// and m, c is contracted, the sides are X and W, and G is outer.
struct MatrixProduct {
  unsigned free[2];
  unsigned contracted;
  /// The positions of the factors whose product is each matrix.
  SmallVector<unsigned, 1> sides[2];
  /// The factors that no summed index reaches, which multiply finished sums.
  SmallVector<unsigned> outer;
  /// The other factors that lack the contracted index, which multiply the sums
  /// of each step.
  SmallVector<unsigned> scales;
  /// What the instruction multiplies; f32 stands for TF32.
  Type element;
  /// The side that the sparse instructions take as a 2:4 matrix, or -1.
  int sparseSide = -1;
  /// How many matrices of bf16 add up to each side, exactly.
  std::array<int, 2> parts = {1, 1};

  bool isSplit() const { return parts[0] * parts[1] > 1; }
  /// The parts that meet in a product, from the least to the largest. Those
  /// that are left out would be lost in the rounding of f32.
  SmallVector<std::array<int, 2>> listPairs() const;
  /// Whether each step has sums of its own, which are then added to the rest.
  bool hasStepSums() const {
    return !scales.empty() || isSplit() ||
           (isa<FloatType>(element) && element.getIntOrFloatBitWidth() == 8);
  }

  /// Gives the product along these indices, or sets `obstacle`.
  static std::optional<MatrixProduct> match(const Accesses &accesses,
                                            const MatrixOptions &options,
                                            std::array<unsigned, 3> indices,
                                            StringRef &obstacle);
  /// The product with the largest tiles, among those along `allowed` indices.
  static std::optional<MatrixProduct> find(const Accesses &accesses,
                                           const MatrixOptions &options,
                                           const IndexSet &allowed,
                                           StringRef &obstacle);
  /// The product that the op's schedule tiles. Fails with a diagnostic.
  static FailureOr<MatrixProduct> of(IndirectEinsumOp op,
                                     const Accesses &accesses);
};

/// Whether the op's steps multiply two whole matrices, which leaves what is not
/// finite to be summed again.
bool multipliesMatrices(IndirectEinsumOp op, const Accesses &accesses);

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUM_ANALYSIS_MATRIXPRODUCT_H
