//===- WarpOps.cpp - Shuffles, votes and matrix instructions --------------===//

#include "Emitter.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::insum::simulator;

static sim::ShuffleMode convertMode(NVVM::ShflKind kind) {
  switch (kind) {
  case NVVM::ShflKind::idx:
    return sim::ShuffleMode::Index;
  case NVVM::ShflKind::bfly:
    return sim::ShuffleMode::Butterfly;
  case NVVM::ShflKind::up:
    return sim::ShuffleMode::Up;
  case NVVM::ShflKind::down:
    return sim::ShuffleMode::Down;
  }
  llvm_unreachable("unknown shuffle kind");
}

static sim::VoteMode convertMode(NVVM::VoteSyncKind kind) {
  switch (kind) {
  case NVVM::VoteSyncKind::any:
    return sim::VoteMode::Any;
  case NVVM::VoteSyncKind::all:
    return sim::VoteMode::All;
  case NVVM::VoteSyncKind::uni:
    return sim::VoteMode::Uniform;
  case NVVM::VoteSyncKind::ballot:
    return sim::VoteMode::Ballot;
  }
  llvm_unreachable("unknown vote kind");
}

static LogicalResult lowerShuffle(NVVM::ShflOp op, Emitter &b) {
  Value packed = b.call(INSUM_SIM(Shuffle),
                        {b.i32(convertMode(op.getKind())), op.getThreadMask(),
                         b.bitcast(op.getVal(), b.getI32Type()), op.getOffset(),
                         op.getMaskAndClamp(), b.site()});
  Value value = b.bitcast(LLVM::TruncOp::create(b, b.getI32Type(), packed),
                          op.getVal().getType());
  if (!op.getReturnValueAndIsValid())
    return b.replaceWith(value);

  Value inRange = LLVM::ICmpOp::create(b, LLVM::ICmpPredicate::ugt, packed,
                                       b.constant(b.getI64Type(), UINT32_MAX));
  Value pair = LLVM::PoisonOp::create(b, op.getType());
  pair = LLVM::InsertValueOp::create(b, pair, value, ArrayRef<int64_t>{0});
  pair = LLVM::InsertValueOp::create(b, pair, inRange, ArrayRef<int64_t>{1});
  return b.replaceWith(pair);
}

static LogicalResult lowerVote(NVVM::VoteSyncOp op, Emitter &b) {
  Value result =
      b.call(INSUM_SIM(Vote),
             {b.i32(convertMode(op.getKind())), op.getMask(),
              LLVM::ZExtOp::create(b, b.getI32Type(), op.getPred()), b.site()});
  if (result.getType() != op.getType())
    result = LLVM::TruncOp::create(b, op.getType(), result);
  return b.replaceWith(result);
}

static LogicalResult lowerWarpBarrier(NVVM::SyncWarpOp op, Emitter &b) {
  b.call(INSUM_SIM(WarpBarrier), {op.getMask(), b.site()});
  return b.replaceWith();
}

static LogicalResult lowerLoadMatrix(NVVM::LdMatrixOp op, Emitter &b) {
  if (op.getShape().getM() != 8 || op.getShape().getN() != 8 ||
      op.getEltType() != NVVM::LdStMatrixEltType::B16)
    return b.unsupported() << " except for 8x8 matrices of b16";
  Value registers = b.spill({});
  b.call(INSUM_SIM(LoadMatrix),
         {b.address(op.getPtr()), b.i32(op.getNum()),
          b.i32(op.getLayout() == NVVM::MMALayout::col), registers, b.site()});
  return b.replaceWith(
      LLVM::LoadOp::create(b, op.getType(), registers)->getResults());
}

static LogicalResult lowerMma(NVVM::MmaOp op, Emitter &b) {
  using NVVM::MMATypes;
  NVVM::MMAShapeAttr shape = op.getShape();
  std::optional<MMATypes> type = op.getMultiplicandAPtxType();
  static constexpr struct {
    MMATypes type, sum;
    int m, k;
    sim::MmaType model;
  } forms[] = {{MMATypes::f16, MMATypes::f32, 16, 16, sim::MmaType::F16},
               {MMATypes::bf16, MMATypes::f32, 16, 16, sim::MmaType::BF16},
               {MMATypes::tf32, MMATypes::f32, 16, 8, sim::MmaType::TF32},
               {MMATypes::f64, MMATypes::f64, 8, 4, sim::MmaType::F64},
               {MMATypes::s8, MMATypes::s32, 16, 32, sim::MmaType::S8}};
  const auto *form = llvm::find_if(forms, [&](const auto &each) {
    return type == each.type && op.getMultiplicandBPtxType() == type &&
           op.accumPtxType() == each.sum && op.resultPtxType() == each.sum &&
           shape.getM() == each.m && shape.getN() == 8 &&
           shape.getK() == each.k;
  });
  if (form == std::end(forms) || op.getLayoutA() != NVVM::MMALayout::row ||
      op.getLayoutB() != NVVM::MMALayout::col ||
      op.getIntOverflowBehavior() == NVVM::MMAIntOverflow::satfinite)
    return b.unsupported() << " except as row.col, m8n8k4 in f64 or m16n8 with "
                              "32 bytes of k into f32 or wrapping s32";
  Value registers = b.spill(op->getOperands());
  b.call(INSUM_SIM(Mma), {b.i32(form->model), registers, b.site()});
  return b.replaceWith(
      LLVM::LoadOp::create(b, op.getType(), registers)->getResults());
}

/// m16n8k4 in f64 is m8n8k4 for each half of A and C.
static LogicalResult lowerTallMma(LLVM::CallIntrinsicOp op, Emitter &b) {
  if (op.getIntrin() != "llvm.nvvm.mma.m16n8k4.row.col.f64")
    return b.unsupported() << " for " << op.getIntrin();
  ValueRange given = op.getArgs();
  Value sums = LLVM::PoisonOp::create(b, op.getType(0));
  for (int64_t half : {0, 1}) {
    Value registers = b.spill(
        {given[half], given[2], given[3 + 2 * half], given[4 + 2 * half]});
    b.call(INSUM_SIM(Mma), {b.i32(sim::MmaType::F64), registers, b.site()});
    Value pair = LLVM::LoadOp::create(
        b, LLVM::LLVMArrayType::get(b.getF64Type(), 2), registers);
    for (int64_t column : {0, 1})
      sums = LLVM::InsertValueOp::create(
          b, sums, LLVM::ExtractValueOp::create(b, pair, column),
          2 * half + column);
  }
  return b.replaceWith(sums);
}

static LogicalResult lowerSparseMma(NVVM::MmaSpOp op, Emitter &b) {
  using NVVM::MMATypes;
  std::optional<MMATypes> type = op.getMultiplicandAPtxType();
  if ((type != MMATypes::f16 && type != MMATypes::bf16) ||
      op.getMultiplicandBPtxType() != type || op.getShape().getK() != 32 ||
      op.accumPtxType() != MMATypes::f32 ||
      op.resultPtxType() != MMATypes::f32 ||
      !matchPattern(op.getSparsitySelector(), m_Zero()))
    return b.unsupported() << " except as m16n8k32 of f16 or bf16 into f32, "
                              "with the selector 0";
  Value registers = b.spill(op->getOperands().drop_back());
  b.call(INSUM_SIM(SparseMma),
         {b.i32(type == MMATypes::f16 ? sim::MmaType::F16 : sim::MmaType::BF16),
          registers, b.site()});
  return b.replaceWith(
      LLVM::LoadOp::create(b, op.getType(), registers)->getResults());
}

void mlir::insum::simulator::populateWarpLowerings(Lowerings &lowerings) {
  lowerings.add(lowerShuffle);
  lowerings.add(lowerVote);
  lowerings.add(lowerWarpBarrier);
  lowerings.add(lowerLoadMatrix);
  lowerings.add(lowerMma);
  lowerings.add(lowerTallMma);
  lowerings.add(lowerSparseMma);
}
