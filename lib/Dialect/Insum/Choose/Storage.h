//===- Storage.h - Scattered entries, blocks, both, or a dense array ------===//

#ifndef INSUM_LIB_DIALECT_INSUM_CHOOSE_STORAGE_H
#define INSUM_LIB_DIALECT_INSUM_CHOOSE_STORAGE_H

#include "insum/Dialect/Insum/Analysis/Oracle.h"

namespace mlir::insum {

/// The storage of the op's sparse factor, which is operand `sparse`. It is what
/// is `wanted`, if that says anything, or else what the cost model finds
/// fastest. With `inParts`, it may have a `fill`, and then takes two einsums.
::insum::Storage chooseStorage(EinsumOp op, unsigned sparse,
                               const ::insum::Format &wanted, bool inParts,
                               Oracle &oracle);

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUM_CHOOSE_STORAGE_H
