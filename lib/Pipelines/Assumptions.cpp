//===- Assumptions.cpp - What a function that C calls may rely on ---------===//

#include "Assumptions.h"
#include "Dialect/Insum/Analysis/Destination.h"
#include "insum/Dialect/Insum/IR/Accesses.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"

namespace mlir::insum {

using bufferization::BufferizationDialect;

/// Whether the buffer of `value` is aligned if all arguments that can be are.
static bool canAssumeAligned(func::FuncOp function, Value value,
                             function_ref<bool(BlockArgument)> mayAssume) {
  Value read = std::exchange(value, getBufferOrigin(value));
  auto type = dyn_cast<ShapedType>(value.getType());
  if (!type || !type.hasRank() || type.getRank() == 0 ||
      !isa<FloatType>(type.getElementType()))
    return false;
  int64_t length = type.getShape().back();
  bool dynamic = ShapedType::isDynamic(length);
  // A list of entries has any length, and must not cost the rows their variant.
  if (dynamic
          ? type.getRank() == 1
          : length * type.getElementTypeBitWidth() % (8 * kCallAlignment) != 0)
    return false;
  // A result may get a buffer of its own, whose width no call checks.
  if (dynamic && read != value)
    return false;
  if (value.getDefiningOp<tensor::EmptyOp>())
    return !dynamic;
  auto buffer = dyn_cast<MemRefType>(type);
  return llvm::is_contained(function.getArguments(), value) &&
         mayAssume(cast<BlockArgument>(value)) &&
         (!buffer || buffer.getLayout().isIdentity()) &&
         !function.getArgAttr(cast<BlockArgument>(value).getArgNumber(),
                              BufferizationDialect::kBufferLayoutAttrName);
}

bool assumeAligned(func::FuncOp function,
                   function_ref<bool(BlockArgument)> mayAssume) {
  bool changed = false;
  auto assume = [&](auto op) {
    SmallVector<Attribute> facts;
    for (const Access &access : Accesses(op).listOperands()) {
      bool gains = access.facts.getAlignment() < kCallAlignment &&
                   canAssumeAligned(function, access.value, mayAssume);
      facts.push_back(gains ? access.facts.withAlignment(kCallAlignment)
                            : access.facts);
      changed |= gains;
    }
    op.setFactsAttr(ArrayAttr::get(op.getContext(), facts));
  };
  function.walk([&](EinsumOp op) { assume(op); });
  function.walk([&](IndirectEinsumOp op) { assume(op); });
  return changed;
}

void protectInputs(func::FuncOp function) {
  auto outputs = llvm::map_to_vector(
      function.front().getTerminator()->getOperands(), getBufferOrigin);
  for (BlockArgument argument : function.getArguments())
    if (isa<TensorType>(argument.getType()) &&
        !llvm::is_contained(outputs, argument))
      function.setArgAttr(argument.getArgNumber(),
                          BufferizationDialect::kWritableAttrName,
                          BoolAttr::get(function.getContext(), false));
}

} // namespace mlir::insum
