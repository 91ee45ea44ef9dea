//===- Sampling.h - A sampled product, computed in whole blocks -----------===//

#ifndef INSUM_LIB_DIALECT_INSUM_CHOOSE_SAMPLING_H
#define INSUM_LIB_DIALECT_INSUM_CHOOSE_SAMPLING_H

#include "insum/Dialect/Insum/Analysis/Oracle.h"

namespace mlir::insum {

/// Gives the op itself, or if it is a product of two matrices at the entries of
/// a pattern and blocks would be faster, the two ops that take its place.
SmallVector<EinsumOp, 2> sampleByBlocks(EinsumOp op, Oracle &oracle);

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUM_CHOOSE_SAMPLING_H
