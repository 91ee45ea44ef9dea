//===- Plans.h - Giving a sparse factor the storage that was chosen -------===//

#ifndef INSUM_LIB_DIALECT_INSUM_CHOOSE_PLANS_H
#define INSUM_LIB_DIALECT_INSUM_CHOOSE_PLANS_H

#include "insum/Dialect/Insum/Analysis/Oracle.h"

namespace mlir::insum {

/// Whether `sparse` can be given any format.
bool canPlan(Value sparse);

/// Gives operand `sparse` this format: as its type, if it is an argument that
/// only einsums use, and otherwise by a plan of its own.
LogicalResult setFormat(EinsumOp op, unsigned sparse,
                        const SparseFormat &format);

/// Replaces that operand by a dense array. With `mustBeFull`, the call checks
/// that no zeros are filled in.
void densify(EinsumOp op, unsigned sparse, bool mustBeFull, bool holes,
             Oracle &oracle);

/// Replaces the op by one over the operand's blocks that are full enough for
/// `format` and one over its other entries. Gives those two, and then any
/// copies round them.
SmallVector<EinsumOp> separateRemainder(EinsumOp op, unsigned sparse,
                                        const ::insum::Format &format,
                                        const Target &target);

/// If several einsums take a sparse argument, lets each have a plan of its own.
void separatePlans(Value sparse);

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUM_CHOOSE_PLANS_H
