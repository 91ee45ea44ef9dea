//===- WarpgroupOps.cpp - Mbarriers, copies of boxes and wgmma ------------===//

#include "Emitter.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace mlir::insum::simulator;

static LogicalResult lowerInit(NVVM::MBarrierInitOp op, Emitter &b) {
  if (op.getPredicate())
    return b.unsupported() << " with a predicate";
  b.call(INSUM_SIM(MbarrierInit),
         {b.address(op.getAddr()), op.getCount(), b.site()});
  return b.replaceWith();
}

template <typename Op>
static LogicalResult arrive(Op op, Value bytes, Emitter &b) {
  if (!op->use_empty() || op.getRelaxed())
    return b.unsupported() << " if it is relaxed or its state is used";
  b.call(INSUM_SIM(MbarrierArrive), {b.address(op.getAddr()), bytes, b.site()});
  return b.replaceWith(SmallVector<Value>(op->getNumResults(), bytes));
}

static LogicalResult lowerArrive(NVVM::MBarrierArriveOp op, Emitter &b) {
  if (op.getCount())
    return b.unsupported() << " with a count";
  return arrive(op, b.i32(0), b);
}

static LogicalResult lowerExpect(NVVM::MBarrierArriveExpectTxOp op,
                                 Emitter &b) {
  if (op.getPredicate())
    return b.unsupported() << " with a predicate";
  return arrive(op, op.getTxcount(), b);
}

static LogicalResult lowerArriveAfterCopies(NVVM::CpAsyncMBarrierArriveOp op,
                                            Emitter &b) {
  if (!op.getNoinc())
    return b.unsupported() << " except with noinc";
  b.call(INSUM_SIM(MbarrierArriveAfterCopies),
         {b.address(op.getAddr()), b.site()});
  return b.replaceWith();
}

static LogicalResult lowerWait(NVVM::MBarrierTryWaitParityOp op, Emitter &b) {
  b.call(INSUM_SIM(MbarrierWait),
         {b.address(op.getAddr()), op.getPhase(), b.site()});
  return b.replaceWith();
}

static LogicalResult lowerFence(NVVM::FenceProxyOp op, Emitter &b) {
  if (op.getKind() != NVVM::ProxyKind::async &&
      op.getKind() != NVVM::ProxyKind::async_shared)
    return b.unsupported() << " except for the async proxy";
  b.call(INSUM_SIM(FenceAsyncProxy), {});
  return b.replaceWith();
}

static LogicalResult
lowerCopyBox(NVVM::CpAsyncBulkTensorGlobalToSharedClusterOp op, Emitter &b) {
  if (op.getMode() != NVVM::TMALoadMode::TILE || op.getMulticastMask() ||
      op.getPredicate())
    return b.unsupported()
           << " except for tiles, with no multicast or predicate";
  b.call(INSUM_SIM(CopyBox),
         {b.address(op.getDstMem()), op.getTmaDescriptor(),
          b.i32(op.getCoordinates().size()), b.spill(op.getCoordinates()),
          b.address(op.getMbar()), b.site()});
  return b.replaceWith();
}

static LogicalResult lowerWgmma(NVVM::WgmmaMmaAsyncOp op, Emitter &b) {
  using NVVM::WGMMATypes;
  static constexpr std::pair<WGMMATypes, sim::MmaType> types[] = {
      {WGMMATypes::f16, sim::MmaType::F16},
      {WGMMATypes::bf16, sim::MmaType::BF16},
      {WGMMATypes::tf32, sim::MmaType::TF32},
      {WGMMATypes::s8, sim::MmaType::S8}};
  const auto *type = llvm::find_if(
      types, [&](auto each) { return each.first == op.getTypeA(); });
  if (type == std::end(types) || op.getTypeB() != op.getTypeA() ||
      op.getTypeD() == WGMMATypes::f16 ||
      op.getScaleD() != NVVM::WGMMAScaleOut::one ||
      op.getScaleA() != NVVM::WGMMAScaleIn::one ||
      op.getScaleB() != NVVM::WGMMAScaleIn::one ||
      op.getSatfinite() == NVVM::MMAIntOverflow::satfinite)
    return b.unsupported() << " except to add a product of f16, bf16, TF32 or "
                              "s8 to 32-bit sums";
  int transposed = (op.getLayoutA() == NVVM::MMALayout::col) |
                   (op.getLayoutB() == NVVM::MMALayout::row) << 1;
  Value sums = b.spill(op.getInouts());
  b.call(INSUM_SIM(Wgmma),
         {b.i32(type->second), b.i32(op.getShape().getN()), b.i32(transposed),
          op.getDescriptorA(), op.getDescriptorB(), sums, b.site()});
  return b.replaceWith(
      LLVM::LoadOp::create(b, op.getType(), sums)->getResults());
}

static LogicalResult lowerCommit(NVVM::WgmmaGroupSyncAlignedOp, Emitter &b) {
  b.call(INSUM_SIM(WgmmaCommit), {b.site()});
  return b.replaceWith();
}

static LogicalResult lowerWaitGroup(NVVM::WgmmaWaitGroupSyncOp op, Emitter &b) {
  b.call(INSUM_SIM(WgmmaWait), {b.i32(op.getGroup()), b.site()});
  return b.replaceWith();
}

void mlir::insum::simulator::populateWarpgroupLowerings(Lowerings &lowerings) {
  lowerings.add(lowerInit);
  lowerings.add(lowerArrive);
  lowerings.add(lowerExpect);
  lowerings.add(lowerArriveAfterCopies);
  lowerings.add(lowerWait);
  lowerings.add(lowerFence);
  lowerings.add(lowerCopyBox);
  // It orders registers, and the model's sums are never in flight.
  lowerings.addErased<NVVM::WgmmaFenceAlignedOp>();
  lowerings.add(lowerWgmma);
  lowerings.add(lowerCommit);
  lowerings.add(lowerWaitGroup);
}
