//===- ExportLimits.cpp - What a function must be like to be exported -----===//
//
// Later passes would refuse all of this too, but in terms of IR that the user
// never wrote.
//
//===----------------------------------------------------------------------===//

#include "Conversion/Common/Leftovers.h"
#include "Export.h"
#include "insum/Dialect/Insum/IR/Formats.h"
#include "mlir/Dialect/Bufferization/IR/BufferizableOpInterface.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::insum {

static bool isEncoded(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor && tensor.getEncoding();
}

static WalkResult checkOp(Operation *op) {
  auto has = [&](auto predicate) {
    return llvm::any_of(op->getOperandTypes(), predicate) ||
           llvm::any_of(op->getResultTypes(), predicate);
  };
  if (isa_and_present<InsumDialect>(op->getDialect()))
    return WalkResult::advance();
  if (has(isEncoded))
    return emitError(op->getLoc(), "expected no tensor with an encoding to be "
                                   "left, found one in ")
           << op->getName() << kRaiseAdvice;
  bool returnsMade = isa<func::ReturnOp>(op) &&
                     llvm::all_of(op->getOperands(), [](Value result) {
                       return !SparseFormat::of(result.getType()) ||
                              result.getDefiningOp<AssembleOp>();
                     });
  if (!returnsMade &&
      has([](Type type) { return SparseFormat::of(type).has_value(); }))
    return emitError(op->getLoc(),
                     "expected only ops of this dialect to use or "
                     "give a sparse tensor, found ")
           << op->getName();
  bool unstructured =
      isa_and_present<linalg::LinalgDialect>(op->getDialect()) &&
      !isa<linalg::LinalgOp>(op);
  if (has(llvm::IsaPred<ShapedType>) &&
      !op->hasTrait<OpTrait::IsTerminator>() &&
      (unstructured || (has(llvm::IsaPred<TensorType>) &&
                        !isa<bufferization::BufferizableOpInterface>(op))))
    return emitError(op->getLoc(), "expected an op that has a form on buffers, "
                                   "found ")
           << op->getName()
           << (op->getName().getDialectNamespace() == "affine"
                   ? kAffineAdvice
                   : "; rewrite it as linalg.generic ops first");
  return WalkResult::advance();
}

LogicalResult checkExportable(func::FuncOp function) {
  Location loc = function.getLoc();
  if (!function.getBody().hasOneBlock())
    return emitError(loc,
                     "expected a public function to have one block, found ")
           << function.getBody().getBlocks().size()
           << "; --lift-cf-to-scf makes branches structured";
  if (!function.symbolKnownUseEmpty(function->getParentOp()))
    return emitError(loc, "expected a public function whose calls can all be "
                          "inlined, which recursion prevents");
  if (function.walk(checkOp).wasInterrupted())
    return failure();
  for (BlockArgument argument : function.getArguments()) {
    std::optional<SparseFormat> format = SparseFormat::of(argument.getType());
    if (argument.use_empty() &&
        (isEncoded(argument.getType()) || (format && !format->isChosen())))
      return emitError(argument.getLoc(),
                       "expected an einsum to use the sparse "
                       "argument ")
             << argument.getArgNumber()
             << ", as nothing else decides its format";
  }
  bool hasEinsum = false, hasLinalg = false;
  function.walk([&](Operation *op) {
    hasEinsum |= isa<EinsumOp, IndirectEinsumOp, AssembleOp>(op);
    hasLinalg |= isa<linalg::LinalgOp>(op);
  });
  if (!hasEinsum)
    return emitError(loc, "expected a public function to have an einsum whose "
                          "result is used, found none in @")
           << function.getName()
           << (hasLinalg ? kRaiseAdvice
                         : "; return the result, or make the function private");
  return success();
}

} // namespace mlir::insum
