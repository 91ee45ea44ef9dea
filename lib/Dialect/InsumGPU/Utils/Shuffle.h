//===- Shuffle.h - Moving registers between the lanes of a warp -----------===//

#ifndef INSUM_LIB_DIALECT_INSUMGPU_UTILS_SHUFFLE_H
#define INSUM_LIB_DIALECT_INSUMGPU_UTILS_SHUFFLE_H

#include "Emit.h"

namespace mlir::insum {

/// Reads a register of another lane of a team of `team` lanes: the lane
/// `operand`, or with `butterfly`, the one whose number differs in the bits of
/// `operand`. `thread` is null if all the teams of the warp take part.
Value shuffle(Emit &b, Value thread, int64_t team, Value value, Value operand,
              bool butterfly = false);

/// Whether the condition holds in any lane of the warp.
Value voteAny(Emit &b, Value condition);

/// The first lane's copy of an index on which the warp agrees. That tells ptxas
/// so, which saves it from reconverging the lanes at each branch on it.
Value makeUniform(Emit &b, Value index);

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUMGPU_UTILS_SHUFFLE_H
