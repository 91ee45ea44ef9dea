//===- BFloat16.cpp - Moving bf16 as integers -----------------------------===//

#include "BFloat16.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::insum {

static bool isBFloat16(Value value) {
  return getElementTypeOrSelf(value).isBF16();
}

static Type withElement(Type type, Type element) {
  auto vector = dyn_cast<VectorType>(type);
  return vector ? vector.clone(element) : element;
}

static bool onlyMoves(Operation *op) {
  return isa<LLVM::LoadOp, LLVM::StoreOp, LLVM::MaskedLoadOp,
             LLVM::MaskedStoreOp, LLVM::SelectOp, LLVM::ShuffleVectorOp,
             LLVM::InsertElementOp, LLVM::ExtractElementOp, LLVM::PoisonOp,
             LLVM::UndefOp, LLVM::BitcastOp, LLVM::BrOp, LLVM::CondBrOp>(op);
}

void moveBFloat16AsIntegers(LLVM::LLVMFuncOp function) {
  OpBuilder b(function);
  SmallVector<Value> values;
  function.walk([&](Block *block) {
    llvm::copy_if(block->getArguments(), std::back_inserter(values),
                  isBFloat16);
    for (Operation &op : *block)
      llvm::copy_if(op.getResults(), std::back_inserter(values), isBFloat16);
  });
  for (Value value : values) {
    Type floats = value.getType(), bits = withElement(floats, b.getI16Type());
    auto uses = llvm::to_vector(llvm::make_pointer_range(value.getUses()));
    Operation *source = value.getDefiningOp();
    if (source ? onlyMoves(source) : !value.getParentBlock()->isEntryBlock()) {
      value.setType(bits);
    } else {
      b.setInsertionPointAfterValue(value);
      value = LLVM::BitcastOp::create(b, value.getLoc(), bits, value);
    }
    for (OpOperand *use : uses) {
      b.setInsertionPoint(use->getOwner());
      use->set(onlyMoves(use->getOwner())
                   ? value
                   : LLVM::BitcastOp::create(b, value.getLoc(), floats, value));
    }
  }
}

} // namespace mlir::insum
