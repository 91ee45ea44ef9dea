//===- Join.cpp - The product of two sparse matrices ----------------------===//

#include "insum/Dialect/Insum/IR/Join.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/OpImplementation.h"

#define GET_OP_CLASSES
#include "insum/Dialect/Insum/IR/Join.cpp.inc"

namespace mlir::insum {

LogicalResult JoinOp::verify() {
  bool workers = getParts() || getSums();
  SmallVector<Value> chunks = {getSize(), getRows(), getPairStarts(),
                               getFirsts()};
  size_t missing = llvm::count(chunks, Value());
  if ((workers && (!getParts() || !getSums() || missing < chunks.size())) ||
      missing % chunks.size() != 0)
    return emitOpError("expected at most one of workers and chunks, with all "
                       "its operands");
  Type type = getOutput().getType().getElementType();
  if (workers && getSums().getType().getElementType() != type)
    return emitOpError("expected sums of type ") << type;
  return success();
}

} // namespace mlir::insum
