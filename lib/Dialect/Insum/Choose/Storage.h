//===- Storage.h - Scattered entries, blocks, both, or a dense array ------===//

#ifndef INSUM_LIB_DIALECT_INSUM_CHOOSE_STORAGE_H
#define INSUM_LIB_DIALECT_INSUM_CHOOSE_STORAGE_H

#include "Dialect/Insum/Analysis/Chain.h"
#include "insum/Dialect/Insum/Analysis/Oracle.h"

namespace mlir::insum {

/// Groups by a mode that the output has, so that a group's terms share a cell.
int64_t chooseMode(const Accesses &plain, const Access &sparse);

/// The op's chain, if the target has tensor cores. Its row and its column are
/// the two modes of the sparse factor, if there is one.
std::optional<Chain> findChain(EinsumOp op, const Accesses &plain,
                               const Target &target);

/// The storage of the op's sparse factor, which is operand `sparse`. It is what
/// is `wanted`, if that says anything, or else what the cost model finds
/// fastest. With `inParts`, it may have a `fill`, and then takes two einsums.
::insum::Storage chooseStorage(EinsumOp op, unsigned sparse,
                               const ::insum::Format &wanted, bool inParts,
                               Oracle &oracle);

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUM_CHOOSE_STORAGE_H
