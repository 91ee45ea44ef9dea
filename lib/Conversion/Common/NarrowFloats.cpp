//===- NarrowFloats.cpp - f16 and bf16 on a CPU ---------------------------===//

#include "NarrowFloats.h"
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

void widenHalvesAlone(LLVM::LLVMFuncOp function) {
  function.walk([](LLVM::FPExtOp op) {
    Value half = op.getArg();
    if (!half.getType().isF16() || half.getDefiningOp<LLVM::ExtractElementOp>())
      return;
    ImplicitLocOpBuilder b(op.getLoc(), op);
    Value bits = LLVM::ZExtOp::create(
        b, b.getI32Type(), LLVM::BitcastOp::create(b, b.getI16Type(), half));
    // Without the fence, LLVM folds all of this away.
    auto word = LLVM::CallIntrinsicOp::create(
        b, b.getF32Type(), b.getStringAttr("llvm.arithmetic.fence"),
        ValueRange{LLVM::BitcastOp::create(b, b.getF32Type(), bits)});
    Value pair = LLVM::BitcastOp::create(b, VectorType::get(2, half.getType()),
                                         word.getResult(0));
    op.getArgMutable().assign(LLVM::ExtractElementOp::create(
        b, pair, LLVM::ConstantOp::create(b, b.getI32Type(), 0)));
  });
}

} // namespace mlir::insum
