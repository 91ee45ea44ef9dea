//===- WarpgroupOps.cpp - Mbarriers, copies of boxes and wgmma ------------===//

#include "Emitter.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "llvm/Support/Regex.h"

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
      {WGMMATypes::s8, sim::MmaType::S8},
      {WGMMATypes::e4m3, sim::MmaType::E4M3},
      {WGMMATypes::e5m2, sim::MmaType::E5M2}};
  const auto *type = llvm::find_if(
      types, [&](auto each) { return each.first == op.getTypeA(); });
  if (type == std::end(types) || op.getTypeB() != op.getTypeA() ||
      op.getTypeD() == WGMMATypes::f16 ||
      op.getScaleA() != NVVM::WGMMAScaleIn::one ||
      op.getScaleB() != NVVM::WGMMAScaleIn::one ||
      op.getSatfinite() == NVVM::MMAIntOverflow::satfinite)
    return b.unsupported() << " except for a product of one type, f16, bf16, "
                              "TF32, fp8 or s8, into 32-bit sums";
  uint32_t flags =
      (op.getLayoutA() == NVVM::MMALayout::col) * sim::WgmmaTransposesA |
      (op.getLayoutB() == NVVM::MMALayout::row) * sim::WgmmaTransposesB |
      (op.getScaleD() == NVVM::WGMMAScaleOut::zero) * sim::WgmmaOverwrites;
  Value sums = b.spill(op.getInouts());
  b.call(INSUM_SIM(Wgmma),
         {b.i32(type->second), b.i32(op.getShape().getN()), b.i32(flags),
          op.getDescriptorA(), op.getDescriptorB(), sums, b.site()});
  return b.replaceWith(
      LLVM::LoadOp::create(b, op.getType(), sums)->getResults());
}

LogicalResult mlir::insum::simulator::lowerInlineWgmma(LLVM::InlineAsmOp op,
                                                       Emitter &b) {
  llvm::Regex sparse(
      R"(^wgmma\.mma_async\.sp\.sync\.aligned\.m64n([0-9]+)k32)"
      R"(\.f32\.(f16\.f16|bf16\.bf16) \{[$0-9, ]+\}, \$[0-9]+, \$[0-9]+)"
      R"(, \$[0-9]+, ([01]), ([01]), 1, 1, 0, ([01]);$)");
  llvm::Regex held(
      R"(^wgmma\.mma_async\.sync\.aligned\.m64n([0-9]+)k16)"
      R"(\.f32\.(f16\.f16|bf16\.bf16) \{[$0-9, ]+\}, \{[$0-9, ]+\})"
      R"(, \$[0-9]+, 1, 1, 1, ([01]);$)");
  SmallVector<StringRef> parts;
  bool isSparse = sparse.match(op.getAsmString(), &parts);
  unsigned n = 0, first = isSparse ? 3 : 5;
  if (!(isSparse || held.match(op.getAsmString(), &parts)) ||
      parts[1].getAsInteger(10, n) || n > 256 || op.getNumResults() != 1 ||
      op.getNumOperands() != first + n / 2)
    return b.unsupported() << " for '" << op.getAsmString() << "'";
  uint32_t flags = (isSparse ? sim::WgmmaSparse : sim::WgmmaHoldsA) |
                   (parts.back() == "1") * sim::WgmmaTransposesB;
  if (isSparse)
    flags |= (parts[3] == "1") * sim::WgmmaSelectsLastLanes |
             (parts[4] == "0") * sim::WgmmaOverwrites;
  ValueRange operands = op.getOperands();
  SmallVector<Value> registers = operands.drop_front(first);
  llvm::append_range(registers,
                     isSparse ? operands.slice(2, 1) : operands.take_front(4));
  Value sums = b.spill(registers);
  b.call(INSUM_SIM(Wgmma),
         {b.i32(parts[2] == "f16.f16" ? sim::MmaType::F16 : sim::MmaType::BF16),
          b.i32(n), b.i32(flags), operands[isSparse ? 0 : 4],
          operands[isSparse ? 1 : 4], sums, b.site()});
  return b.replaceWith(
      LLVM::LoadOp::create(b, op->getResultTypes()[0], sums)->getResults());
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
