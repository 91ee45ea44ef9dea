//===- StripLoops.h - A CPU's product, through copies of one factor -------===//

#ifndef INSUM_LIB_DIALECT_INSUM_LOWERING_STRIPLOOPS_H
#define INSUM_LIB_DIALECT_INSUM_LOWERING_STRIPLOOPS_H

#include "Dialect/Insum/Analysis/Strip.h"
#include "Loops.h"

namespace mlir::insum {

/// Emits a worker's loops over the output's indices and over the sum. `write`
/// gets each tile of sums once it is whole, with any holes counted as zeros.
void multiplyByStrips(ImplicitLocOpBuilder &b, const Accesses &accesses,
                      const Strip &strip, int64_t stages, Window &worker,
                      LoopBuilder &loops, TermBuilder &terms,
                      function_ref<void(Window &, Value)> write);

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUM_LOWERING_STRIPLOOPS_H
