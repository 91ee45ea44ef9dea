//===- Lowering.cpp - What kernels and host code share on the way to LLVM -===//

#include "Lowering.h"
#include "Math.h"
#include "NarrowFloats.h"
#include "insum/Dialect/Insum/IR/Numbers.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVM.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/MemRefToLLVM/MemRefToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/Transforms/LoweringPatterns.h"
#include "mlir/Dialect/Vector/Transforms/VectorRewritePatterns.h"

namespace mlir::insum {

/// Upstream promises that addresses only grow, which a negative stride breaks.
static void allowNegativeStrides(Operation *op) {
  if (auto address = dyn_cast<LLVM::GEPOp>(op))
    address.setNoWrapFlags(
        bitEnumClear(address.getNoWrapFlags(), LLVM::GEPNoWrapFlags::nuw));
  else if (auto sum = dyn_cast<LLVM::AddOp>(op))
    sum.setOverflowFlags(sum.getOverflowFlags() &
                         LLVM::IntegerOverflowFlags::nsw);
  else if (auto product = dyn_cast<LLVM::MulOp>(op))
    product.setOverflowFlags(product.getOverflowFlags() &
                             LLVM::IntegerOverflowFlags::nsw);
}

/// Upstream refuses to do this, as a buffer becomes two equal pointers, but a
/// kernel only uses one of them.
static void markDisjoint(LLVM::LLVMFuncOp function) {
  if (!function->removeAttr(kDisjointAttrName))
    return;
  for (auto [position, type] : llvm::enumerate(function.getArgumentTypes()))
    if (isa<LLVM::LLVMPointerType>(type))
      function.setArgAttr(position, LLVM::LLVMDialect::getNoAliasAttrName(),
                          UnitAttr::get(function.getContext()));
}

/// LLVM has no fp8. Both kinds are f16 with bits left out: e5m2 is its high
/// byte, and e4m3 has an exponent one bit shorter, no infinity and one NaN.
static void expandFp8(arith::ExtFOp op) {
  Type from = getElementTypeOrSelf(op.getIn());
  if (!isa<Float8E4M3FNType, Float8E5M2Type>(from))
    return;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  auto like = [&](Type element) {
    auto vector = dyn_cast<VectorType>(op.getType());
    return vector ? vector.clone(element) : element;
  };
  Type word = like(b.getI16Type()), half = like(b.getF16Type());
  auto number = [&](Type type, double value) {
    return createNumber(b, b.getLoc(), type, value);
  };
  Value bits = arith::ExtSIOp::create(
      b, word, arith::BitcastOp::create(b, like(b.getI8Type()), op.getIn()));
  Value result;
  if (isa<Float8E5M2Type>(from)) {
    result = arith::BitcastOp::create(
        b, half, arith::ShLIOp::create(b, bits, number(word, 8)));
  } else {
    bits = arith::ShLIOp::create(b, bits, number(word, 7));
    Value isNaN = arith::CmpIOp::create(
        b, arith::CmpIPredicate::eq,
        arith::AndIOp::create(b, bits, number(word, 0x3f80)),
        number(word, 0x3f80));
    bits = arith::SelectOp::create(
        b, isNaN, number(word, 0x7e00),
        arith::AndIOp::create(b, bits, number(word, 0xbf80)));
    result = arith::MulFOp::create(b, arith::BitcastOp::create(b, half, bits),
                                   number(half, 256));
  }
  Type to = getElementTypeOrSelf(op.getType());
  if (to.isBF16())
    result = convertNumber(b, b.getLoc(), result, b.getF32Type());
  op.replaceAllUsesWith(convertNumber(b, b.getLoc(), result, to));
  op.erase();
}

LogicalResult lowerToLLVM(Operation *root, const LLVMTypeConverter &converter,
                          RewritePatternSet &patterns,
                          ConversionTarget &target) {
  MLIRContext *context = root->getContext();
  root->walk(expandFp8);
  expandMath(root, /*onGpu=*/isa<gpu::GPUModuleOp>(root));
  RewritePatternSet branches(context);
  populateSCFToControlFlowConversionPatterns(branches);
  ConversionTarget unstructured(*context);
  unstructured.addIllegalDialect<scf::SCFDialect>();
  unstructured.markUnknownOpDynamicallyLegal([](Operation *) { return true; });
  if (failed(applyPartialConversion(root, unstructured, std::move(branches))))
    return failure();

  arith::populateCeilFloorDivExpandOpsPatterns(patterns);
  vector::populateVectorMaskMaterializationPatterns(
      patterns, /*force32BitVectorIndices=*/true);
  // Canonicalization makes these ops.
  vector::populateVectorMaskOpLoweringPatterns(patterns);
  vector::populateVectorFromElementsUnrollPatterns(patterns);
  arith::populateArithToLLVMConversionPatterns(converter, patterns);
  cf::populateControlFlowToLLVMConversionPatterns(converter, patterns);
  populateFuncToLLVMConversionPatterns(converter, patterns);
  populateMathToLLVMConversionPatterns(converter, patterns);
  populateFinalizeMemRefToLLVMConversionPatterns(converter, patterns);
  ub::populateUBToLLVMConversionPatterns(converter, patterns);
  populateVectorToLLVMConversionPatterns(converter, patterns);
  target.addLegalDialect<LLVM::LLVMDialect>();
  target.addLegalOp<UnrealizedConversionCastOp>();
  if (failed(applyFullConversion(root, target, std::move(patterns))))
    return failure();

  SmallVector<UnrealizedConversionCastOp> casts;
  root->walk([&](UnrealizedConversionCastOp cast) { casts.push_back(cast); });
  reconcileUnrealizedCasts(casts);
  root->walk(allowNegativeStrides);
  root->walk(markDisjoint);
  if (auto host = dyn_cast<ModuleOp>(root))
    for (auto function : host.getOps<LLVM::LLVMFuncOp>()) {
      moveBFloat16AsIntegers(function);
      widenHalvesAlone(function);
    }
  return success();
}

} // namespace mlir::insum
