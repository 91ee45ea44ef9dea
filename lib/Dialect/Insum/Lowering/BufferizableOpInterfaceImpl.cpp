//===- BufferizableOpInterfaceImpl.cpp - Indirect einsums on buffers ------===//

#include "insum/Dialect/Insum/IR/Insum.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "mlir/Dialect/Bufferization/IR/DstBufferizableOpInterfaceImpl.h"

using namespace mlir::bufferization;

namespace mlir::insum {
namespace {
/// The output counts as read even under `assign`, which keeps the cells that it
/// does not address.
struct IndirectEinsumModel
    : DstBufferizableOpInterfaceExternalModel<IndirectEinsumModel,
                                              IndirectEinsumOp> {
  LogicalResult bufferize(Operation *op, RewriterBase &rewriter,
                          const BufferizationOptions &options,
                          BufferizationState &state) const {
    SmallVector<Value> operands;
    for (Value operand : op->getOperands()) {
      FailureOr<Value> buffer = operand;
      if (isa<TensorType>(operand.getType()))
        buffer = getBuffer(rewriter, operand, options, state);
      if (failed(buffer))
        return failure();
      operands.push_back(*buffer);
    }
    auto result =
        IndirectEinsumOp::create(rewriter, op->getLoc(), TypeRange(), operands,
                                 cast<IndirectEinsumOp>(op).getProperties());
    result->setDiscardableAttrs(op->getDiscardableAttrDictionary());
    rewriter.inlineRegionBefore(op->getRegion(0), result.getBody(),
                                result.getBody().end());
    replaceOpWithBufferizedValues(rewriter, op, result.getOutput());
    return success();
  }
};
} // namespace

void registerBufferizableOpInterfaceExternalModels(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, InsumDialect *) {
    IndirectEinsumOp::attachInterface<IndirectEinsumModel>(*context);
  });
}

} // namespace mlir::insum
