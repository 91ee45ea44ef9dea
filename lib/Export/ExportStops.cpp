//===- ExportStops.cpp - Host functions that end at their first failure ---===//
//
// Structured control flow cannot return early, so a stop is a call until the
// function is a graph of blocks. The function then returns the message of its
// failure, or null, and the runtime releases what it leaves behind.
//
//===----------------------------------------------------------------------===//

#include "Conversion/Common/RuntimeCalls.h"
#include "Export.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"

namespace mlir::insum {

static constexpr llvm::StringLiteral kStop = "insum.stop";

void createStop(ImplicitLocOpBuilder &b, ModuleOp module, Value message) {
  callRuntime(b, module, kStop, message);
}

void prepareStops(func::FuncOp function) {
  auto module = function->getParentOfType<ModuleOp>();
  SymbolTable symbols(module);
  auto b =
      ImplicitLocOpBuilder::atBlockBegin(function.getLoc(), &function.front());
  Value null =
      LLVM::ZeroOp::create(b, LLVM::LLVMPointerType::get(b.getContext()));
  function.front().getTerminator()->setOperands(null);
  function.setType(
      b.getFunctionType(function.getArgumentTypes(), null.getType()));
  function.walk([&](cf::AssertOp op) {
    if (!isHostCode(op))
      return;
    b.setInsertionPoint(op);
    createStop(b, module,
               arith::SelectOp::create(b, op.getArg(), null,
                                       createText(b, symbols, op.getMsg())));
    op.erase();
  });
}

/// Returns what `getMessage` gives unless `failure` is zero, and leaves the
/// builder where the function goes on.
static void returnIf(ImplicitLocOpBuilder &b, Value failure,
                     function_ref<Value()> getMessage) {
  Value failed =
      LLVM::ICmpOp::create(b, LLVM::ICmpPredicate::ne, failure,
                           LLVM::ZeroOp::create(b, failure.getType()));
  Block *before = b.getBlock();
  Block *after = before->splitBlock(b.getInsertionPoint());
  Block *exit = b.createBlock(after);
  LLVM::ReturnOp::create(b, getMessage());
  b.setInsertionPointToEnd(before);
  LLVM::CondBrOp::create(b, failed, exit, after);
  b.setInsertionPointToStart(after);
}

static void lowerStops(LLVM::LLVMFuncOp function, SymbolTable &symbols) {
  ImplicitLocOpBuilder b(function.getLoc(), function.getContext());
  Type pointer = LLVM::LLVMPointerType::get(b.getContext());
  auto ask = [&](StringRef name, Type result) {
    return LLVM::CallOp::create(b, declareRuntime(symbols, name, result, {}),
                                ValueRange())
        .getResult();
  };
  // After it come its offset, the five words of the workspace, and the stream.
  Value status = function.getArguments().drop_back(7).back();
  for (LLVM::CallOp call : llvm::to_vector(function.getOps<LLVM::CallOp>())) {
    StringRef name = call.getCallee().value_or("");
    b.setInsertionPointAfter(call);
    if (name == "insumHoldTemporary" || name == "insumLaunchOnCpu" ||
        name == "insumRequireLength" || name == "insumCompute")
      returnIf(b, ask("insumFinishLaunches", b.getI32Type()),
               [&] { return ask("insumGetLastError", pointer); });
    if (name == "insumLaunchOnCpu")
      returnIf(b, LLVM::LoadOp::create(b, b.getI64Type(), status),
               [&] { return LLVM::ZeroOp::create(b, pointer); });
    if (name == kStop) {
      returnIf(b, call.getOperand(0), [&] { return call.getOperand(0); });
      call.erase();
    }
  }
}

void lowerStops(SymbolTable &symbols, ArrayRef<ExportedFunction> functions) {
  for (const ExportedFunction &function : functions)
    for (StringRef name : function.getVariants())
      lowerStops(symbols.lookup<LLVM::LLVMFuncOp>(name), symbols);
  if (Operation *stop = symbols.lookup(kStop))
    symbols.erase(stop);
}

} // namespace mlir::insum
