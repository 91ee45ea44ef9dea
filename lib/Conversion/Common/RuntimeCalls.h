//===- RuntimeCalls.h - Calls of the runtime from host functions ----------===//

#ifndef INSUM_LIB_CONVERSION_COMMON_RUNTIMECALLS_H
#define INSUM_LIB_CONVERSION_COMMON_RUNTIMECALLS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace mlir::insum {

/// Declares the C function `name` if need be, and calls it.
inline func::CallOp callRuntime(ImplicitLocOpBuilder &b, ModuleOp module,
                                StringRef name, ValueRange operands,
                                TypeRange results = {}) {
  if (!module.lookupSymbol(name)) {
    auto start = OpBuilder::atBlockBegin(module.getBody());
    func::FuncOp::create(start, b.getLoc(), name,
                         b.getFunctionType(operands.getTypes(), results))
        .setPrivate();
  }
  return func::CallOp::create(b, name, results, operands);
}

/// Declares the C function `name` if need be, where only the llvm dialect is
/// left.
inline LLVM::LLVMFuncOp declareRuntime(SymbolTable &symbols, StringRef name,
                                       Type result, ArrayRef<Type> arguments) {
  if (!symbols.lookup(name)) {
    OpBuilder detached(result.getContext());
    symbols.insert(LLVM::LLVMFuncOp::create(
        detached, symbols.getOp()->getLoc(), name,
        LLVM::LLVMFunctionType::get(result, arguments)));
  }
  return symbols.lookup<LLVM::LLVMFuncOp>(name);
}

/// The address of a new C string.
inline Value createText(ImplicitLocOpBuilder &b, SymbolTable &symbols,
                        StringRef text) {
  OpBuilder detached(b.getContext());
  StringAttr value = b.getStringAttr(text.str() + '\0');
  auto global = LLVM::GlobalOp::create(
      detached, b.getLoc(),
      LLVM::LLVMArrayType::get(b.getI8Type(), value.size()),
      /*isConstant=*/true, LLVM::Linkage::Private, "insum.text", value);
  symbols.insert(global);
  return LLVM::AddressOfOp::create(b, global);
}

} // namespace mlir::insum

#endif // INSUM_LIB_CONVERSION_COMMON_RUNTIMECALLS_H
