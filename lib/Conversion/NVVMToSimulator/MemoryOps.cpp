//===- MemoryOps.cpp - Loads, stores, atomics and copies ------------------===//
//
// A pointer into shared memory holds a small number, as it does on a GPU, and
// only the simulator can turn that into a host address. Kernels therefore never
// use a pointer directly: they access whatever address the check returns.
//
//===----------------------------------------------------------------------===//

#include "Emitter.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Interfaces/DataLayoutInterfaces.h"
#include "llvm/ADT/StringSwitch.h"

using namespace mlir;
using namespace mlir::insum::simulator;

static bool isShared(Type type) {
  auto pointer = dyn_cast<LLVM::LLVMPointerType>(type);
  return pointer && (pointer.getAddressSpace() == sharedAddressSpace ||
                     pointer.getAddressSpace() == clusterAddressSpace);
}

static LogicalResult lowerAddressOf(LLVM::AddressOfOp op, Emitter &b) {
  if (!isShared(op.getType()))
    return success();
  return b.replaceWith(
      LLVM::IntToPtrOp::create(
          b, op.getType(), b.constant(b.getI64Type(), sim::dynamicSharedBase))
          ->getResults());
}

static LogicalResult lowerAddrSpaceCast(LLVM::AddrSpaceCastOp op, Emitter &b) {
  if (isa<VectorType>(op.getType()))
    return b.unsupported() << " for " << op.getType();
  if (!isShared(op.getArg().getType()) && !isShared(op.getType()))
    return success();
  Value address = b.address(op.getArg());
  if (isShared(op.getType()))
    address = LLVM::TruncOp::create(b, b.getI32Type(), address);
  return b.replaceWith(
      LLVM::IntToPtrOp::create(b, op.getType(), address)->getResults());
}

static LogicalResult lowerAlloca(LLVM::AllocaOp op, Emitter &b) {
  Type i64 = b.getI64Type();
  if (op.getType() != b.pointerType())
    return b.unsupported() << " for " << op.getType();
  Value count = op.getArraySize();
  if (count.getType().getIntOrFloatBitWidth() > 64)
    return b.unsupported() << " with a size of type " << count.getType();
  if (count.getType() != i64)
    count = LLVM::ZExtOp::create(b, i64, count);
  // The size comes from the layout that the kernel's own indexing will use.
  Value end = LLVM::GEPOp::create(b, op.getType(), op.getElemType(),
                                  LLVM::ZeroOp::create(b, op.getType()),
                                  ValueRange(count));
  uint64_t alignment = std::max(
      op.getAlignment().value_or(1),
      DataLayout::closest(op).getTypePreferredAlignment(op.getElemType()));
  return b.replaceWith(b.call(INSUM_SIM(Allocate),
                              {b.address(end), b.i32(alignment), b.site()}));
}

/// Returns the bytes that an access to `type` touches, or 0 for an aggregate.
static uint64_t accessBytes(Type type) {
  uint64_t elements = 1;
  if (auto vector = dyn_cast<VectorType>(type)) {
    elements = vector.getNumElements();
    type = vector.getElementType();
  }
  if (isa<LLVM::LLVMPointerType>(type))
    return elements * sizeof(void *);
  if (!type.isIntOrFloat())
    return 0;
  return llvm::divideCeil(elements * type.getIntOrFloatBitWidth(), 8);
}

/// Emits the check of a load or store, and returns the host address to use.
template <typename Op, typename Function>
static FailureOr<Value> checkAccess(Op op, Type type, Function check,
                                    Emitter &b) {
  uint64_t bytes = accessBytes(type);
  if (!bytes)
    return b.unsupported() << " for " << type;
  if (op.getOrdering() != LLVM::AtomicOrdering::not_atomic)
    return b.unsupported() << " with an atomic ordering";
  uint64_t alignment = op.getAlignment().value_or(0);
  if (!alignment)
    alignment = llvm::PowerOf2Ceil(bytes);
  return b.call(check, {b.address(op.getAddr()), b.i32(bytes), b.i32(alignment),
                        b.site()});
}

// The new accesses carry no hints: shared memory is reused, so none holds for
// the host address.

static LogicalResult lowerLoad(LLVM::LoadOp op, Emitter &b) {
  FailureOr<Value> host = checkAccess(op, op.getType(), INSUM_SIM(Load), b);
  if (failed(host))
    return failure();
  return b.replaceWith(
      LLVM::LoadOp::create(b, op.getType(), *host, /*alignment=*/1)
          ->getResults());
}

static LogicalResult lowerStore(LLVM::StoreOp op, Emitter &b) {
  FailureOr<Value> host =
      checkAccess(op, op.getValue().getType(), INSUM_SIM(Store), b);
  if (failed(host))
    return failure();
  LLVM::StoreOp::create(b, op.getValue(), *host, /*alignment=*/1);
  return b.replaceWith();
}

static LogicalResult lowerAtomic(LLVM::AtomicRMWOp op, Emitter &b) {
  using LLVM::AtomicBinOp;
  AtomicBinOp kind = op.getBinOp();
  Type type = op.getVal().getType();
  bool supported =
      kind == AtomicBinOp::fadd
          ? type.isF32() || type.isF64()
          : (type.isInteger(32) || type.isInteger(64)) &&
                llvm::is_contained({AtomicBinOp::add, AtomicBinOp::max,
                                    AtomicBinOp::min, AtomicBinOp::umax,
                                    AtomicBinOp::umin},
                                   kind);
  if (!supported)
    return b.unsupported() << " for '" << stringifyAtomicBinOp(kind) << "' of "
                           << type;

  Value address = b.address(op.getPtr());
  if (type.isF32())
    return b.replaceWith(
        b.call(INSUM_SIM(AtomicAddF32), {address, op.getVal(), b.site()}));
  Value host =
      b.call(INSUM_SIM(Atomic), {address, b.i32(accessBytes(type)), b.site()});
  return b.replaceWith(
      LLVM::AtomicRMWOp::create(b, kind, host, op.getVal(),
                                LLVM::AtomicOrdering::monotonic)
          ->getResults());
}

static LogicalResult lowerReduction(LLVM::InlineAsmOp op, unsigned count,
                                    Emitter &b) {
  SmallVector<Value> values(op.getOperands());
  // Clobbers follow the operands' constraints and do not concern the model.
  StringRef constraints = op.getConstraints().split(",~").first;
  if (op.getNumResults() != 0 || values.size() != count + 1 ||
      constraints != StringRef("l,f,f,f,f").take_front(1 + 2 * count) ||
      !isa<LLVM::LLVMPointerType>(values[0].getType()) ||
      !llvm::all_of(llvm::drop_begin(values),
                    [](Value value) { return value.getType().isF32(); }))
    return b.unsupported() << " unless it takes a pointer ('l') and " << count
                           << " f32 ('f') and has no result";
  values.resize(5, values.back());
  b.call(INSUM_SIM(ReduceAddF32),
         {b.address(values[0]), b.i32(count), values[1], values[2], values[3],
          values[4], b.site()});
  return b.replaceWith();
}

static LogicalResult lowerInlineAsm(LLVM::InlineAsmOp op, Emitter &b) {
  if (op.getAsmString().empty() && op.getConstraints() == "=f,0")
    return b.replaceWith(op.getOperands());
  if (op.getAsmString() == "ex2.approx.ftz.f32 $0, $1;") {
    auto number = [&](float value) {
      return LLVM::ConstantOp::create(b, b.getF32Type(),
                                      b.getF32FloatAttr(value));
    };
    Value x = op.getOperand(0);
    Value isTiny =
        LLVM::FCmpOp::create(b, LLVM::FCmpPredicate::olt, x, number(-126));
    Value power = LLVM::SelectOp::create(b, isTiny, number(0),
                                         LLVM::Exp2Op::create(b, x));
    return b.replaceWith(power);
  }
  if (op.getAsmString().starts_with("wgmma."))
    return lowerInlineWgmma(op, b);
  if (unsigned count =
          llvm::StringSwitch<unsigned>(op.getAsmString())
              .Case("red.global.add.f32 [$0], $1;", 1)
              .Case("red.global.add.v2.f32 [$0], {$1, $2};", 2)
              .Case("red.global.add.v4.f32 [$0], {$1, $2, $3, $4};", 4)
              .Default(0))
    return lowerReduction(op, count, b);
  return b.unsupported() << " for '" << op.getAsmString() << "'";
}

static LogicalResult lowerCopy(NVVM::CpAsyncOp op, Emitter &b) {
  Value bytes = b.i32(op.getSize());
  Value sourceBytes = op.getCpSize() ? Value(op.getCpSize()) : bytes;
  b.call(INSUM_SIM(CopyAsync), {b.address(op.getDst()), b.address(op.getSrc()),
                                bytes, sourceBytes, b.site()});
  return b.replaceWith();
}

static LogicalResult lowerCommit(NVVM::CpAsyncCommitGroupOp, Emitter &b) {
  b.call(INSUM_SIM(CommitGroup), {});
  return b.replaceWith();
}

static LogicalResult lowerWait(NVVM::CpAsyncWaitGroupOp op, Emitter &b) {
  b.call(INSUM_SIM(WaitGroup), {b.i32(op.getN())});
  return b.replaceWith();
}

void mlir::insum::simulator::populateMemoryLowerings(Lowerings &lowerings) {
  lowerings.add(lowerAddressOf);
  lowerings.add(lowerAddrSpaceCast);
  lowerings.add(lowerAlloca);
  // These may only mark an alloca, and none is left.
  lowerings.addErased<LLVM::LifetimeStartOp, LLVM::LifetimeEndOp>();
  lowerings.add(lowerLoad);
  lowerings.add(lowerStore);
  lowerings.add(lowerAtomic);
  lowerings.add(lowerInlineAsm);
  lowerings.add(lowerCopy);
  lowerings.add(lowerCommit);
  lowerings.add(lowerWait);
}
