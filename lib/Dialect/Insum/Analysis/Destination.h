//===- Destination.h - The tensor that a value was computed in ------------===//

#ifndef INSUM_LIB_DIALECT_INSUM_ANALYSIS_DESTINATION_H
#define INSUM_LIB_DIALECT_INSUM_ANALYSIS_DESTINATION_H

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::insum {

/// Follows `value` back through the ops that update an operand.
inline Value getDestination(Value value) {
  while (auto op = value.getDefiningOp<DestinationStyleOpInterface>())
    value = op.getTiedOpOperand(cast<OpResult>(value))->get();
  return value;
}

inline bool updatesInPlace(scf::ForOp loop, OpOperand *start);

/// Whether `value` is `original` after any updates, whichever way control goes.
inline bool isUpdateOf(Value value, Value original) {
  value = getDestination(value);
  if (auto cast = value.getDefiningOp<tensor::CastOp>())
    return isUpdateOf(cast.getSource(), original);
  if (auto loop = value.getDefiningOp<scf::ForOp>()) {
    OpOperand *start = loop.getTiedLoopInit(cast<OpResult>(value));
    return updatesInPlace(loop, start) && isUpdateOf(start->get(), original);
  }
  if (auto branch = value.getDefiningOp<scf::IfOp>()) {
    unsigned number = cast<OpResult>(value).getResultNumber();
    return isUpdateOf(branch.thenYield().getOperand(number), original) &&
           isUpdateOf(branch.elseYield().getOperand(number), original);
  }
  return value == original;
}

/// Whether each iteration yields an update of the tensor that it was given.
inline bool updatesInPlace(scf::ForOp loop, OpOperand *start) {
  BlockArgument carried = loop.getTiedLoopRegionIterArg(start);
  return isa<TensorType>(carried.getType()) &&
         isUpdateOf(loop.getTiedLoopYieldedValue(carried)->get(), carried);
}

/// As `getDestination`, and through the loops that update in place too.
inline Value getBufferOrigin(Value value) {
  value = getDestination(value);
  auto argument = dyn_cast<BlockArgument>(value);
  auto loop = dyn_cast_if_present<scf::ForOp>(
      argument ? argument.getOwner()->getParentOp() : value.getDefiningOp());
  if (!loop)
    return value;
  OpOperand *start = argument ? loop.getTiedLoopInit(argument)
                              : loop.getTiedLoopInit(cast<OpResult>(value));
  return start && updatesInPlace(loop, start) ? getBufferOrigin(start->get())
                                              : value;
}

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUM_ANALYSIS_DESTINATION_H
