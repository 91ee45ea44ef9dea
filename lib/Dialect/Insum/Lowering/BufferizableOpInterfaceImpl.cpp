//===- BufferizableOpInterfaceImpl.cpp - Our ops on buffers ---------------===//

#include "Dialect/Insum/Analysis/Requests.h"
#include "Dialect/Insum/Analysis/Statements.h"
#include "insum/Dialect/Insum/IR/Join.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/DstBufferizableOpInterfaceImpl.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir::bufferization;

namespace mlir::insum {

/// The operands of `op`, with a buffer for each tensor.
static LogicalResult getBuffers(Operation *op, RewriterBase &rewriter,
                                const BufferizationOptions &options,
                                BufferizationState &state,
                                SmallVectorImpl<Value> &operands) {
  for (Value operand : op->getOperands()) {
    FailureOr<Value> buffer = operand;
    if (isa<TensorType>(operand.getType()))
      buffer = getBuffer(rewriter, operand, options, state);
    if (failed(buffer))
      return failure();
    operands.push_back(*buffer);
  }
  return success();
}

static MemRefType getResultBufferType(CallOp op, OpResult result) {
  auto type = cast<RankedTensorType>(result.getType());
  bool shares = op.getShares() == result.getResultNumber();
  return MemRefType::get(type.getShape(), type.getElementType(),
                         shares ? op.getLayoutAttr() : StridedLayoutAttr());
}

/// Asks the runtime for the arrays of some pairs, and joins by them.
static void createJoin(ImplicitLocOpBuilder &b, JoinWork work, Value pairs,
                       ArrayRef<Value> values) {
  constexpr int64_t kAny = ShapedType::kDynamic;
  Type starts = MemRefType::get({kAny}, b.getI64Type()),
       numbers = MemRefType::get({kAny}, b.getI32Type());
  SmallVector<Type> types = {starts, numbers, starts, numbers, starts, numbers};
  bool workers = work == JoinWork::Workers, chunks = work == JoinWork::Chunks;
  if (workers)
    types.push_back(starts);
  if (chunks)
    types.append({numbers, starts, numbers});
  types.push_back(b.getIndexType());
  ValueRange dealt =
      createCall(b, b.getLoc(), {::insum::Routine::Deal, {int64_t(work)}},
                 types, pairs)
          .getResults();
  SmallVector<Value> operands;
  for (auto [matrix, own] : llvm::enumerate(values))
    operands.append({dealt[2 * matrix], dealt[2 * matrix + 1], own});
  ValueRange partition = dealt.drop_front(2 * values.size()).drop_back();
  Value one = arith::ConstantIndexOp::create(b, 1);
  // After a failure, the runtime's numbers are 0.
  if (chunks)
    operands.push_back(arith::MaxUIOp::create(b, dealt.back(), one));
  llvm::append_range(operands, partition);
  if (workers) {
    Value count = arith::SubIOp::create(
        b, memref::DimOp::create(b, partition[0], 0), one);
    operands.push_back(memref::AllocOp::create(
        b, MemRefType::get({kAny, kAny}, getElementTypeOrSelf(values[0])),
        ValueRange{count, dealt.back()}));
  }
  JoinOp::Properties properties{};
  properties.operandSegmentSizes = {1,       1,      1,      1,      1,
                                    1,       1,      1,      1,      workers,
                                    workers, chunks, chunks, chunks, chunks};
  JoinOp::create(b, TypeRange(), operands, properties);
}

namespace {
struct CallModel : BufferizableOpInterface::ExternalModel<CallModel, CallOp> {
  bool bufferizesToMemoryRead(Operation *, OpOperand &,
                              const AnalysisState &) const {
    return true;
  }
  bool bufferizesToMemoryWrite(Operation *, OpOperand &,
                               const AnalysisState &) const {
    return false;
  }
  AliasingValueList getAliasingValues(Operation *op, OpOperand &,
                                      const AnalysisState &) const {
    if (std::optional<uint64_t> shares = cast<CallOp>(op).getShares())
      return {{op->getResult(*shares), BufferRelation::Unknown,
               /*isDefinite=*/false}};
    return {};
  }
  /// What a pattern keeps must not change. A result that shares is as writable
  /// as its operand.
  bool isWritable(Operation *op, Value value, const AnalysisState &) const {
    auto call = cast<CallOp>(op);
    return ::insum::Routine(call.getRoutine()) == ::insum::Routine::Allocate ||
           (call.getShares() == cast<OpResult>(value).getResultNumber() &&
            llvm::any_of(op->getOperandTypes(), llvm::IsaPred<TensorType>));
  }
  FailureOr<BufferLikeType> getBufferType(Operation *op, Value value,
                                          const BufferizationOptions &,
                                          const BufferizationState &,
                                          SmallVector<Value> &) const {
    return cast<BufferLikeType>(
        getResultBufferType(cast<CallOp>(op), cast<OpResult>(value)));
  }
  LogicalResult bufferize(Operation *op, RewriterBase &rewriter,
                          const BufferizationOptions &options,
                          BufferizationState &state) const {
    auto call = cast<CallOp>(op);
    SmallVector<Value> operands;
    if (failed(getBuffers(op, rewriter, options, state, operands)))
      return failure();
    auto types =
        llvm::map_to_vector(op->getResults(), [&](OpResult result) -> Type {
          return isa<TensorType>(result.getType())
                     ? getResultBufferType(call, result)
                     : result.getType();
        });
    replaceOpWithBufferizedValues(rewriter, op,
                                  CallOp::create(rewriter, op->getLoc(), types,
                                                 operands, call.getProperties())
                                      .getResults());
    return success();
  }
};

struct MultiplyModel
    : BufferizableOpInterface::ExternalModel<MultiplyModel, MultiplyOp> {
  static bool isOutput(Operation *op, OpOperand &operand) {
    return operand == cast<MultiplyOp>(op).getOutputMutable();
  }
  bool bufferizesToMemoryRead(Operation *op, OpOperand &operand,
                              const AnalysisState &) const {
    return !isOutput(op, operand);
  }
  bool bufferizesToMemoryWrite(Operation *op, OpOperand &operand,
                               const AnalysisState &) const {
    return isOutput(op, operand);
  }
  AliasingValueList getAliasingValues(Operation *op, OpOperand &operand,
                                      const AnalysisState &) const {
    if (isOutput(op, operand))
      return {{op->getResult(0), BufferRelation::Equivalent}};
    return {};
  }
  LogicalResult bufferize(Operation *op, RewriterBase &rewriter,
                          const BufferizationOptions &options,
                          BufferizationState &state) const {
    std::optional<JoinWork> work = cast<MultiplyOp>(op).getWork();
    if (!work)
      return op->emitError(
          "expected its work to be chosen; run insum-choose first");
    SmallVector<Value> operands;
    if (failed(getBuffers(op, rewriter, options, state, operands)))
      return failure();
    ImplicitLocOpBuilder b(op->getLoc(), rewriter);
    createJoin(b, *work, operands[0], ArrayRef(operands).drop_front());
    replaceOpWithBufferizedValues(rewriter, op, operands.back());
    return success();
  }
};

/// The output counts as read even under `assign`, which keeps the cells that it
/// does not address.
struct IndirectEinsumModel
    : DstBufferizableOpInterfaceExternalModel<IndirectEinsumModel,
                                              IndirectEinsumOp> {
  LogicalResult bufferize(Operation *op, RewriterBase &rewriter,
                          const BufferizationOptions &options,
                          BufferizationState &state) const {
    SmallVector<Value> operands;
    if (failed(getBuffers(op, rewriter, options, state, operands)))
      return failure();
    auto result = IndirectEinsumOp::create(
        rewriter, op->getLoc(), TypeRange(), operands,
        cast<IndirectEinsumOp>(op).getProperties(), ArrayRef<NamedAttribute>(),
        op->getNumRegions());
    result->setDiscardableAttrs(op->getDiscardableAttrDictionary());
    for (auto [from, to] : llvm::zip(op->getRegions(), result->getRegions()))
      rewriter.inlineRegionBefore(from, to, to.end());
    replaceOpWithBufferizedValues(rewriter, op, result.getOuts());
    return success();
  }
};

/// On buffers, an einsum is an indirect one.
struct EinsumModel
    : DstBufferizableOpInterfaceExternalModel<EinsumModel, EinsumOp> {
  LogicalResult bufferize(Operation *op, RewriterBase &rewriter,
                          const BufferizationOptions &options,
                          BufferizationState &state) const {
    auto einsum = cast<EinsumOp>(op);
    FailureOr<std::optional<unsigned>> sparse = findSparseFactor(einsum);
    if (failed(sparse))
      return failure();
    if (*sparse)
      return op->emitError(
          "expected dense operands, as a sparse one is several "
          "buffers; run insum-choose and insum-apply-formats first");
    IndirectEinsumOp dense =
        createLike(rewriter, einsum, Accesses(einsum), einsum.getCombiner());
    dense.removeStatisticsAttr();
    dense.setScheduleAttr(einsum.getScheduleAttr());
    dense.setZeroFill(einsum.getZeroFill());
    dense.setOverwrite(einsum.getOverwrite());
    dense.setDeterministic(einsum.getDeterministic());
    rewriter.replaceOp(op, dense);
    rewriter.setInsertionPoint(dense);
    return IndirectEinsumModel().bufferize(dense, rewriter, options, state);
  }
};
} // namespace

void registerBufferizableOpInterfaceExternalModels(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, InsumDialect *) {
    EinsumOp::attachInterface<EinsumModel>(*context);
    CallOp::attachInterface<CallModel>(*context);
    MultiplyOp::attachInterface<MultiplyModel>(*context);
    IndirectEinsumOp::attachInterface<IndirectEinsumModel>(*context);
  });
}

} // namespace mlir::insum
