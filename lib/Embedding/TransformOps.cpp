//===- TransformOps.cpp - Schedules from transform scripts ----------------===//

#include "insum/Embedding/TransformOps.h"
#include "insum/Dialect/Insum/IR/Formats.h"
#include "mlir/Dialect/Transform/IR/TransformDialect.h"
#include "mlir/IR/OpImplementation.h"

using namespace mlir;
using namespace mlir::insum;

#define GET_OP_CLASSES
#include "insum/Embedding/TransformOps.cpp.inc"

DiagnosedSilenceableFailure
transform::SetScheduleOp::apply(TransformRewriter &rewriter, TransformResults &,
                                TransformState &state) {
  auto targets = llvm::to_vector(state.getPayloadOps(getTarget()));
  size_t scheduled = getSchedule().getTile().size();
  for (Operation *op : targets) {
    if (!isa<EinsumOp, IndirectEinsumOp>(op))
      return emitSilenceableError()
             << "expected an einsum, found " << op->getName();
    auto plain = dyn_cast<EinsumOp>(op);
    ArrayAttr maps =
        plain ? plain.getMaps() : cast<IndirectEinsumOp>(op).getMaps();
    unsigned indices = cast<AffineMapAttr>(maps[0]).getValue().getNumDims();
    if (scheduled != indices &&
        llvm::none_of(op->getOperandTypes(), SparseFormat::of))
      return emitSilenceableError() << "expected a schedule for " << indices
                                    << " indices, found " << scheduled;
  }
  for (Operation *op : targets)
    rewriter.modifyOpInPlace(
        op, [&] { op->setAttr(getScheduleAttrName(), getSchedule()); });
  return DiagnosedSilenceableFailure::success();
}

void transform::SetScheduleOp::getEffects(
    SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  onlyReadsHandle(getTargetMutable(), effects);
  modifiesPayload(effects);
}

namespace {
struct Extension : transform::TransformDialectExtension<Extension> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(Extension)
  using Base::Base;
  void init() {
    declareDependentDialect<InsumDialect>();
    registerTransformOps<transform::SetScheduleOp>();
  }
};
} // namespace

void mlir::insum::registerTransformDialectExtension(DialectRegistry &registry) {
  registry.addExtensions<Extension>();
}
