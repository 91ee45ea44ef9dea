//===- Bufferize.cpp - Functions that update their outputs in place -------===//

#include "MergeAxes.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Bufferization/Transforms/OneShotAnalysis.h"
#include "mlir/Dialect/Bufferization/Transforms/OneShotModuleBufferize.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::insum {
#define GEN_PASS_DEF_BUFFERIZEPASS
#include "insum/Dialect/Insum/Transforms/Passes.h.inc"

void fillSplats(ModuleOp module) {
  module.walk([](arith::ConstantOp op) {
    auto splat = dyn_cast<SplatElementsAttr>(op.getValue());
    auto type = dyn_cast<RankedTensorType>(op.getType());
    if (!splat || !type || type.getEncoding() ||
        !type.getElementType().isIntOrIndexOrFloat())
      return;
    ImplicitLocOpBuilder b(op.getLoc(), op);
    Value element =
        arith::ConstantOp::create(b, splat.getSplatValue<TypedAttr>());
    Value empty = tensor::EmptyOp::create(b, type, ValueRange());
    op.replaceAllUsesWith(
        linalg::FillOp::create(b, element, empty).getResult(0));
    op.erase();
  });
}

static void makeRowMajorByDefault(func::FuncOp function) {
  StringRef name = bufferization::BufferizationDialect::kBufferLayoutAttrName;
  for (auto [position, type] : llvm::enumerate(function.getArgumentTypes()))
    if (auto tensor = dyn_cast<RankedTensorType>(type);
        tensor && !function.getArgAttr(position, name))
      function.setArgAttr(position, name,
                          AffineMapAttr::get(AffineMap::getMultiDimIdentityMap(
                              tensor.getRank(), function.getContext())));
}

static LogicalResult dropReturnedArguments(func::FuncOp function) {
  if (!function.getBody().hasOneBlock() ||
      !function.symbolKnownUseEmpty(function->getParentOp()))
    return success();
  Operation *end = function.front().getTerminator();
  BitVector dropped;
  for (Value result : end->getOperands())
    dropped.push_back(isa<BlockArgument>(result) &&
                      isa<MemRefType>(result.getType()));
  end->eraseOperands(dropped);
  return function.eraseResults(dropped);
}

namespace {
struct BufferizePass : impl::BufferizePassBase<BufferizePass> {
  void runOnOperation() override {
    bufferization::OneShotBufferizationOptions options;
    options.bufferizeFunctionBoundaries = true;
    // A row-major result would be a copy of a strided output.
    options.setFunctionBoundaryTypeConversion(
        bufferization::LayoutMapOption::InferLayoutMap);
    fillSplats(getOperation());
    getOperation().walk(makeRowMajorByDefault);
    bufferization::BufferizationState state;
    if (failed(bufferization::runOneShotModuleBufferize(getOperation(), options,
                                                        state)))
      return signalPassFailure();
    auto merge = [](IndirectEinsumOp op) -> WalkResult {
      return mergeAxes(op);
    };
    if (getOperation().walk(merge).wasInterrupted())
      return signalPassFailure();
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>())
      if (failed(dropReturnedArguments(function)))
        return signalPassFailure();
  }
};
} // namespace
} // namespace mlir::insum
