//===- PlaceNeighbours.cpp - Other ops, where the einsums run -------------===//
//
// A linalg op becomes a scheduled loop over workers that holds scalar code, so
// insum-distribute outlines and launches it as it does an einsum. Upstream's
// outlining would need a second way to reach the stream and the thread pool.
//
//===----------------------------------------------------------------------===//

#include "Conversion/Common/RuntimeCalls.h"
#include "insum/Dialect/Insum/IR/Formats.h"
#include "insum/Dialect/Insum/IR/Join.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "insum/Embedding/Passes.h"
#include "mlir/Conversion/LLVMCommon/MemRefBuilder.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Bufferization/Transforms/BufferViewFlowAnalysis.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/SCF/Transforms/Transforms.h"

namespace mlir::insum {
#define GEN_PASS_DEF_PLACENEIGHBOURSPASS
#include "insum/Embedding/Passes.h.inc"

using linalg::LinalgOp;

/// Points of an iteration space that pay for waking a CPU thread.
static constexpr int64_t kCpuGrain = 1 << 16;
static constexpr int64_t kGpuThreads = 128;

//===----------------------------------------------------------------------===//
// Kernels
//===----------------------------------------------------------------------===//

static void emitPoint(ImplicitLocOpBuilder &b, LinalgOp op, ValueRange point) {
  auto getCell = [&](OpOperand &operand) {
    return *affine::expandAffineMap(b, b.getLoc(),
                                    op.getMatchingIndexingMap(&operand), point);
  };
  IRMapping mapping;
  for (OpOperand *operand : op.getOpOperandsMatchingBBargs()) {
    Value value = operand->get();
    if (isa<MemRefType>(value.getType()) &&
        op.payloadUsesValueFromOperand(operand))
      value = memref::LoadOp::create(b, value, getCell(*operand));
    mapping.map(op.getMatchingBlockArgument(operand), value);
  }
  Block *block = b.getBlock();
  for (Operation &scalar : op.getBlock()->without_terminator())
    b.clone(scalar, mapping);
  for (auto [value, output] :
       llvm::zip_equal(op.getBlock()->getTerminator()->getOperands(),
                       op.getDpsInitsMutable()))
    memref::StoreOp::create(b, mapping.lookupOrDefault(value), output.get(),
                            getCell(output));
  block->walk([&](linalg::IndexOp loop) {
    loop.replaceAllUsesWith(point[loop.getDim()]);
    loop.erase();
  });
}

/// A GPU's worker takes one value of every parallel loop, and a CPU's takes a
/// range of the first.
static void createWorkers(LinalgOp op, bool onGpu) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  auto index = [&](int64_t value) -> Value {
    return arith::ConstantIndexOp::create(b, value);
  };
  Value zero = index(0), one = index(1);
  SmallVector<Value> extents;
  for (unsigned loop = 0; loop < op.getNumLoops(); ++loop) {
    Value buffer;
    unsigned axis = 0;
    (void)op.mapIterationSpaceDimToOperandDim(loop, buffer, axis);
    extents.push_back(b.createOrFold<memref::DimOp>(buffer, axis));
  }
  SmallVector<unsigned> dealt;
  op.getParallelDims(dealt);
  if (!onGpu && dealt.size() > 1)
    dealt.truncate(1);
  Value count = one, work = one, run = one;
  for (auto [loop, extent] : llvm::enumerate(extents)) {
    Value &product = llvm::is_contained(dealt, loop) ? count : work;
    product = b.createOrFold<arith::MulIOp>(product, extent);
  }
  if (!onGpu) {
    run = b.createOrFold<arith::CeilDivUIOp>(
        index(kCpuGrain), b.createOrFold<arith::MaxUIOp>(work, one));
    count = b.createOrFold<arith::CeilDivUIOp>(count, run);
  }

  auto workers =
      scf::ForallOp::create(b, ArrayRef<OpFoldResult>(count), ValueRange(),
                            b.getArrayAttr(b.getAttr<WorkersAttr>()));
  MLIRContext *context = b.getContext();
  workers->setAttr(kScheduleAttrName,
                   ScheduleAttr::get(context,
                                     onGpu ? Family::Lanes : Family::Cores, {1},
                                     {1}, LayoutAttr::get(context, {1}, -1, 1),
                                     onGpu ? kGpuThreads : 1));
  b.setInsertionPointToStart(workers.getBody());
  auto enterLoop = [&](Value begin, Value end) {
    auto loop = scf::ForOp::create(b, begin, end, one);
    b.setInsertionPointToStart(loop.getBody());
    return loop.getInductionVar();
  };
  SmallVector<Value> point(extents.size());
  Value worker = workers.getInductionVar(0);
  for (unsigned loop : llvm::reverse(dealt)) {
    if (onGpu) {
      point[loop] = arith::RemUIOp::create(b, worker, extents[loop]);
      worker = arith::DivUIOp::create(b, worker, extents[loop]);
      continue;
    }
    Value begin = arith::MulIOp::create(b, worker, run);
    Value end = arith::AddIOp::create(b, begin, run);
    point[loop] =
        enterLoop(begin, arith::MinUIOp::create(b, end, extents[loop]));
  }
  for (auto [value, extent] : llvm::zip_equal(point, extents))
    if (!value)
      value = enterLoop(zero, extent);
  emitPoint(b, op, point);
  op->erase();
}

static LogicalResult checkKernel(LinalgOp op, bool onGpu) {
  if (!op.hasPureBufferSemantics())
    return op.emitError("expected buffers; run insum-bufferize first");
  for (unsigned loop = 0; loop < op.getNumLoops(); ++loop) {
    Value buffer;
    unsigned axis = 0;
    if (failed(op.mapIterationSpaceDimToOperandDim(loop, buffer, axis)))
      return op.emitError("expected loop ")
             << loop << " to have the length of an operand's axis";
  }
  // Other functions of the math dialect are calls of libdevice, a part of the
  // CUDA toolkit.
  auto suits = [&](Operation *scalar) -> WalkResult {
    if (!onGpu || isa_and_present<arith::ArithDialect>(scalar->getDialect()) ||
        isa<linalg::IndexOp, linalg::YieldOp, math::AbsFOp, math::CeilOp,
            math::CopySignOp, math::CosOp, math::ErfOp, math::ExpOp,
            math::FloorOp, math::FmaOp, math::LogOp, math::PowFOp,
            math::RsqrtOp, math::SinOp, math::SqrtOp, math::TanhOp,
            memref::LoadOp, scf::IfOp, scf::YieldOp>(scalar))
      return success();
    return emitError(op.getLoc(),
                     "expected an op that a GPU has instructions for, "
                     "found ")
           << scalar->getName()
           << "; a body may have arith ops, scf.if, tensor.extract, and of the "
              "math ops absf, ceil, copysign, cos, erf, exp, floor, fma, log, "
              "powf, rsqrt, sin, sqrt and tanh";
  };
  return failure(op.getBlock()->walk(suits).wasInterrupted());
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

/// Takes the memory of `op` from the runtime's function `allocator`.
static void allocateTemporary(memref::AllocOp op, StringRef allocator,
                              Value stream, bool onGpu) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  auto module = op->getParentOfType<ModuleOp>();
  MemRefType type = op.getType();
  Value bytes = arith::ConstantIndexOp::create(
      b, DataLayout(module).getTypeSize(type.getElementType()));
  for (OpFoldResult size : op.getMixedSizes())
    bytes = b.createOrFold<arith::MulIOp>(
        bytes, getValueOrCreateConstantIndexOp(b, b.getLoc(), size));
  bytes = b.createOrFold<arith::IndexCastOp>(b.getI64Type(), bytes);
  Value memory =
      callRuntime(b, module, allocator,
                  {bytes, arith::ConstantIntOp::create(b, onGpu, 32), stream},
                  stream.getType())
          .getResult(0);

  // No op makes a buffer of a pointer, so its lowered form is built and cast.
  auto raw = MemRefType::get({0}, b.getI8Type());
  auto lowered = MemRefDescriptor::fromStaticShape(
      b, b.getLoc(), LLVMTypeConverter(b.getContext()), raw, memory);
  lowered.setSize(b, b.getLoc(), 0, bytes);
  Value buffer = UnrealizedConversionCastOp::create(
                     b, Type(raw.clone({ShapedType::kDynamic})), Value(lowered))
                     .getResult(0);
  op.replaceAllUsesWith(
      memref::ViewOp::create(b, type, buffer,
                             arith::ConstantIndexOp::create(b, 0),
                             op.getDynamicSizes())
          .getResult());
  op.erase();
}

/// Ends `block` by releasing the temporaries that its parent op has made so
/// far, other than those that it yields.
static void releaseTemporaries(Block *block) {
  Operation *parent = block->getParentOp();
  auto module = parent->getParentOfType<ModuleOp>();
  bool outermost = isa<func::FuncOp>(parent);
  ImplicitLocOpBuilder b(parent->getLoc(), parent);
  if (outermost)
    b.setInsertionPointToStart(&block->getParent()->front());
  Value first =
      callRuntime(b, module, "insumGetNextTemporary", {}, b.getIndexType())
          .getResult(0);
  b.setInsertionPoint(block->getTerminator());
  for (Value yielded : block->getTerminator()->getOperands())
    if (!outermost && isa<BaseMemRefType>(yielded.getType()))
      callRuntime(
          b, module, "insumKeepTemporary",
          Value(memref::ExtractAlignedPointerAsIndexOp::create(b, yielded)));
  callRuntime(b, module, "insumReleaseFromTemporary", first);
}

static LogicalResult placeBuffers(func::FuncOp function, Value stream,
                                  bool onGpu) {
  BufferViewFlowAnalysis views(function);
  SmallVector<std::pair<memref::AllocOp, bool>> temporaries;
  SetVector<Operation *> releases;
  WalkResult result = function.walk([&](memref::AllocOp op) -> WalkResult {
    SmallVector<Operation *> users;
    for (Value view : views.resolve(op))
      llvm::append_range(users, view.getUsers());
    bool returned = llvm::any_of(users, llvm::IsaPred<func::ReturnOp>);
    bool plain =
        op.getType().getLayout().isIdentity() && !op.getType().getMemorySpace();
    // On the CPU, the caller frees a result as it does upstream's.
    if (!onGpu && (returned || !plain))
      return success();
    if (!plain)
      return op.emitError("expected, on a GPU, a row-major temporary without a "
                          "memory space, found ")
             << op.getType();
    if (returned && op->getParentOp() != function)
      return op.emitError("expected, on a GPU, a returned buffer to be made "
                          "outside any branch or loop");
    temporaries.emplace_back(op, returned);
    releases.insert_range(
        llvm::make_filter_range(users, llvm::IsaPred<memref::DeallocOp>));
    return success();
  });
  if (result.wasInterrupted())
    return failure();
  for (Operation *release : releases)
    release->erase();
  SetVector<Block *> holders;
  for (auto [op, returned] : temporaries) {
    for (Operation *inner = op; !returned && inner != function;
         inner = inner->getParentOp())
      for (Block &block : *inner->getParentRegion())
        if (block.hasNoSuccessors())
          holders.insert(&block);
    allocateTemporary(
        op, returned ? "insumAllocateTemporary" : "insumHoldTemporary", stream,
        onGpu);
  }
  for (Block *block : holders)
    releaseTemporaries(block);
  return success();
}

/// Refuses an op that needs a buffer in the host's memory.
static WalkResult checkHostOp(Operation *op) {
  if (isa<IndirectEinsumOp, CallOp, JoinOp>(op) ||
      op->hasAttr(kScheduleAttrName))
    return WalkResult::skip();
  bool hasBuffer =
      llvm::any_of(op->getOperandTypes(), llvm::IsaPred<BaseMemRefType>) ||
      llvm::any_of(op->getResultTypes(), llvm::IsaPred<BaseMemRefType>);
  if (isa<memref::GetGlobalOp>(op))
    return emitError(op->getLoc(),
                     "expected, on a GPU, a constant tensor to be passed "
                     "as an argument");
  if (hasBuffer && op->getNumRegions() == 0 && !isMemoryEffectFree(op))
    return emitError(op->getLoc(), "expected only einsums, linalg ops and "
                                   "copies to touch a GPU's buffers, found ")
           << op->getName()
           << (isa<memref::LoadOp, memref::StoreOp>(op)
                   ? "; read or write an element within a linalg.generic"
                   : "");
  return WalkResult::advance();
}

/// The host runs the program's own scf.forall in order. Its kernels are what is
/// parallel.
static LogicalResult serializeLoops(func::FuncOp function) {
  SmallVector<scf::ForallOp> loops;
  function.walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (op->hasAttr(kScheduleAttrName))
      return WalkResult::skip();
    if (auto loop = dyn_cast<scf::ForallOp>(op))
      loops.push_back(loop);
    return WalkResult::advance();
  });
  IRRewriter rewriter(function);
  for (scf::ForallOp loop : loops)
    if (loop.getNumResults() > 0 ||
        failed(scf::forallToForLoop(rewriter, loop)))
      return loop.emitError("expected buffers; run insum-bufferize first");
  return success();
}

static LogicalResult place(func::FuncOp function, Value stream, bool onGpu) {
  if (failed(serializeLoops(function)))
    return failure();
  function.walk([](memref::CopyOp op) {
    if (!isa<MemRefType>(op.getSource().getType()) ||
        !isa<MemRefType>(op.getTarget().getType()))
      return;
    OpBuilder builder(op);
    if (op.getSource() != op.getTarget())
      linalg::CopyOp::create(builder, op.getLoc(), op.getSource(),
                             op.getTarget());
    op.erase();
  });
  SmallVector<LinalgOp> ops;
  function.walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (auto structured = dyn_cast<LinalgOp>(op))
      ops.push_back(structured);
    return isa<LinalgOp>(op) || op->hasAttr(kScheduleAttrName)
               ? WalkResult::skip()
               : WalkResult::advance();
  });
  for (LinalgOp op : ops) {
    if (failed(checkKernel(op, onGpu)))
      return failure();
    createWorkers(op, onGpu);
  }
  if (failed(placeBuffers(function, stream, onGpu)))
    return failure();
  return failure(
      onGpu &&
      function.walk<WalkOrder::PreOrder>(checkHostOp).wasInterrupted());
}

namespace {
struct PlaceNeighboursPass
    : impl::PlaceNeighboursPassBase<PlaceNeighboursPass> {
  using Base::Base;
  void runOnOperation() override {
    FailureOr<Target> target = lookUpTarget(arch, getOperation().getLoc());
    if (failed(target))
      return signalPassFailure();
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>())
      for (BlockArgument argument : function.getArguments())
        if (function.getArgAttr(argument.getArgNumber(), kStreamAttrName) &&
            failed(place(function, argument, target->isGpu())))
          return signalPassFailure();
  }
};
} // namespace
} // namespace mlir::insum
