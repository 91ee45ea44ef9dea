//===- Emitter.cpp - Building calls into the simulator --------------------===//

#include "Emitter.h"

#include "mlir/Interfaces/DataLayoutInterfaces.h"

using namespace mlir;
using namespace mlir::insum::simulator;

/// The most that any instruction passes through `spill`.
constexpr int scratchRegisters = 132;

Emitter::Emitter(Block &moduleBody, StringRef moduleName)
    : ImplicitLocOpBuilder(moduleBody.getParentOp()->getLoc(),
                           moduleBody.getParentOp()->getContext()),
      moduleBody(moduleBody), textName(("insumSimText." + moduleName).str()) {}

void Emitter::moveTo(Operation *op) {
  current = op;
  setLoc(op->getLoc());
  setInsertionPoint(op);
}

void Emitter::finish() {
  if (text.empty())
    return;
  setLoc(moduleBody.getParentOp()->getLoc());
  setInsertionPointToStart(&moduleBody);
  LLVM::GlobalOp::create(*this,
                         LLVM::LLVMArrayType::get(getI8Type(), text.size()),
                         /*isConstant=*/true, LLVM::Linkage::Internal, textName,
                         getStringAttr(text));
}

Value Emitter::call(StringRef name, LLVM::LLVMFunctionType type,
                    ValueRange operands) {
  LLVM::LLVMFuncOp &function = declarations[name];
  if (!function) {
    InsertionGuard guard(*this);
    setInsertionPointToStart(&moduleBody);
    function = LLVM::LLVMFuncOp::create(*this, getUnknownLoc(), name, type);
  }
  auto call = LLVM::CallOp::create(*this, function, operands);
  return call.getNumResults() ? call.getResult() : Value();
}

Value Emitter::constant(Type type, int64_t value) {
  auto vector = dyn_cast<VectorType>(type);
  Type element = vector ? vector.getElementType() : type;
  return constant(type, APInt(64, value, /*isSigned=*/true)
                            .sextOrTrunc(element.getIntOrFloatBitWidth()));
}

Value Emitter::constant(Type type, const APInt &value) {
  if (auto vector = dyn_cast<VectorType>(type))
    return LLVM::ConstantOp::create(*this, type,
                                    DenseElementsAttr::get(vector, value));
  return LLVM::ConstantOp::create(*this, type, getIntegerAttr(type, value));
}

Value Emitter::bitcast(Value value, Type type) {
  if (value.getType() == type)
    return value;
  return LLVM::BitcastOp::create(*this, type, value);
}

Value Emitter::address(Value pointer) {
  Type i64 = getI64Type();
  unsigned space =
      cast<LLVM::LLVMPointerType>(pointer.getType()).getAddressSpace();
  if (space != sharedAddressSpace && space != clusterAddressSpace)
    return LLVM::PtrToIntOp::create(*this, i64, pointer);
  Value narrow = LLVM::PtrToIntOp::create(*this, getI32Type(), pointer);
  Value wide = LLVM::ZExtOp::create(*this, i64, narrow);
  return LLVM::OrOp::create(*this, wide, constant(i64, sim::sharedWindow));
}

Value Emitter::textAt(size_t offset) {
  Value base = LLVM::AddressOfOp::create(*this, pointerType(), textName);
  return LLVM::GEPOp::create(*this, pointerType(), getI8Type(), base,
                             ValueRange(constant(getI64Type(), offset)));
}

Value Emitter::addText(const Twine &string) {
  Value pointer = textAt(text.size());
  text += string.str();
  text += '\0';
  return pointer;
}

Value Emitter::site() {
  auto file = getLoc()->findInstanceOf<FileLineColLoc>();
  if (!file)
    return addText("<unknown>");
  return addText(file.getFilename().getValue() + ":" + Twine(file.getLine()) +
                 ":" + Twine(file.getColumn()));
}

void Emitter::faultIf(Value condition, const Twine &message) {
  call(INSUM_SIM(FaultIf),
       {LLVM::ZExtOp::create(*this, getI32Type(), condition), addText(message),
        site()});
}

Value Emitter::spill(ValueRange registers) {
  Region *body = current->getParentRegion();
  Value &memory = scratch[body];
  if (!memory) {
    InsertionGuard guard(*this);
    setInsertionPointToStart(&body->front());
    memory = LLVM::AllocaOp::create(*this, pointerType(), getI32Type(),
                                    i32(scratchRegisters), /*alignment=*/8);
  }
  uint64_t offset = 0;
  for (Value value : registers) {
    Value slot = LLVM::GEPOp::create(*this, pointerType(), getI8Type(), memory,
                                     ValueRange(i32(offset)));
    LLVM::StoreOp::create(*this, value, slot);
    offset += DataLayout().getTypeSize(value.getType());
  }
  assert(offset <= 4 * scratchRegisters && "scratch memory is too small");
  return memory;
}

LogicalResult Emitter::replaceWith(ValueRange results) {
  current->replaceAllUsesWith(results);
  current->erase();
  current = nullptr;
  return success();
}

InFlightDiagnostic Emitter::unsupported() {
  return current->emitOpError("is not supported by the simulator");
}
