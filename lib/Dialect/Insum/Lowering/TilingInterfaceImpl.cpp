//===- TilingInterfaceImpl.cpp - Indirect einsums in others' loops --------===//
//
// Lets upstream's tiling drivers cut an indirect einsum into smaller ones. An
// axis that an index subscripts alone is sliced, and any other stays whole.
//
//===----------------------------------------------------------------------===//

#include "insum/Dialect/Insum/IR/Accesses.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Interfaces/TilingInterface.h"

namespace mlir::insum {

static OpFoldResult getSize(OpBuilder &builder, Value value, unsigned axis) {
  if (isa<TensorType>(value.getType()))
    return tensor::getMixedSize(builder, value.getLoc(), value, axis);
  return memref::getMixedSize(builder, value.getLoc(), value, axis);
}

static void getSlice(OpBuilder &builder, const Access &access,
                     ArrayRef<OpFoldResult> offsets,
                     ArrayRef<OpFoldResult> sizes,
                     SmallVector<OpFoldResult> &sliceOffsets,
                     SmallVector<OpFoldResult> &sliceSizes) {
  for (auto [axis, subscript] : llvm::enumerate(access.subscripts)) {
    bool sliced = subscript.isPlainIndex();
    sliceOffsets.push_back(sliced ? offsets[subscript.index]
                                  : builder.getIndexAttr(0));
    sliceSizes.push_back(sliced ? sizes[subscript.index]
                                : getSize(builder, access.value, axis));
  }
}

/// Explains why the op cannot be cut along `index`, or returns nothing.
static StringRef findObstacle(IndirectEinsumOp op, const Accesses &accesses,
                              unsigned index) {
  if (op.getRuns() && (index == 0 || !op.getPartials().empty()))
    return "its runs refer to the whole";
  for (const Access &access : accesses.all)
    if (access.facts.getValues() &&
        llvm::is_contained(access.subscripts, Subscript{index}))
      return "a constant operand has it";
  for (const Access &access : accesses.all)
    for (const Subscript &subscript : access.subscripts)
      if (!subscript.isPlainIndex() && subscript.index == index)
        return "it lies within a block";
  if (op.getOverwrite())
    return "each tile would overwrite the whole output";
  if (accesses.getDirect()[index])
    return "";
  if (op.getCombiner() == Combiner::Assign ||
      op.getCombiner() == Combiner::Mean)
    return "each tile would overwrite the sums of the last";
  if (getElementTypeOrSelf(op.getOutput()) != op.getAccumulatorType())
    return "the sums would be rounded once for each tile";
  return "";
}

namespace {
struct IndirectEinsumModel
    : TilingInterface::ExternalModel<IndirectEinsumModel, IndirectEinsumOp> {
  SmallVector<utils::IteratorType> getLoopIteratorTypes(Operation *op) const {
    Accesses accesses(cast<IndirectEinsumOp>(op));
    SmallVector<utils::IteratorType> types(accesses.getNumIndices(),
                                           utils::IteratorType::reduction);
    // Tiles along any other index would each return the whole axis.
    for (const Subscript &subscript : accesses.getOutput().subscripts)
      if (subscript.isPlainIndex())
        types[subscript.index] = utils::IteratorType::parallel;
    return types;
  }

  SmallVector<Range> getIterationDomain(Operation *op,
                                        OpBuilder &builder) const {
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPoint(op);
    Accesses accesses(cast<IndirectEinsumOp>(op));
    SmallVector<Range> domain;
    for (unsigned index = 0; index < accesses.getNumIndices(); ++index) {
      auto axis = accesses.findAxis(index);
      domain.push_back(
          {builder.getIndexAttr(0),
           axis
               ? getSize(builder, accesses.all[axis->first].value, axis->second)
               : builder.getIndexAttr(accesses.getStaticExtent(index)),
           builder.getIndexAttr(1)});
    }
    return domain;
  }

  FailureOr<TilingResult>
  getTiledImplementation(Operation *operation, OpBuilder &builder,
                         ArrayRef<OpFoldResult> offsets,
                         ArrayRef<OpFoldResult> sizes) const {
    auto op = cast<IndirectEinsumOp>(operation);
    if (op.getFinishBlock() || op.isWide())
      return op.emitError("cannot tile a fused einsum");
    Accesses accesses(op);
    for (auto [index, offset] : llvm::enumerate(offsets))
      if (StringRef obstacle = findObstacle(op, accesses, index);
          !isZeroInteger(offset) && !obstacle.empty())
        return op.emitError("cannot tile index ") << index << ": " << obstacle;

    TilingResult result;
    SmallVector<Value> operands = op.getOperands();
    SmallVector<Attribute> facts;
    for (auto [position, access] : llvm::enumerate(accesses.all)) {
      SmallVector<OpFoldResult> starts, lengths;
      getSlice(builder, access, offsets, sizes, starts, lengths);
      SmallVector<OpFoldResult> strides(starts.size(), builder.getIndexAttr(1));
      Operation *slice =
          op.getResult()
              ? tensor::ExtractSliceOp::create(builder, op.getLoc(),
                                               access.value, starts, lengths,
                                               strides)
                    .getOperation()
              : memref::SubViewOp::create(builder, op.getLoc(), access.value,
                                          starts, lengths, strides);
      result.generatedSlices.push_back(slice);
      operands[position] = slice->getResult(0);
      facts.push_back(access.facts.withAlignment(1));
    }
    SmallVector<Type> types;
    if (op.getResult())
      types.push_back(operands[accesses.all.size() - 1].getType());
    IndirectEinsumOp tiled = mlir::clone(builder, op, types, operands);
    tiled.setFactsAttr(builder.getArrayAttr(facts));
    result.tiledOps.push_back(tiled);
    llvm::append_range(result.tiledValues, tiled->getResults());
    return result;
  }

  LogicalResult
  getResultTilePosition(Operation *op, OpBuilder &builder, unsigned,
                        ArrayRef<OpFoldResult> offsets,
                        ArrayRef<OpFoldResult> sizes,
                        SmallVector<OpFoldResult> &resultOffsets,
                        SmallVector<OpFoldResult> &resultSizes) const {
    getSlice(builder, Accesses(cast<IndirectEinsumOp>(op)).getOutput(), offsets,
             sizes, resultOffsets, resultSizes);
    return success();
  }
};
} // namespace

void registerTilingInterfaceExternalModels(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, InsumDialect *) {
    context->loadDialect<memref::MemRefDialect, tensor::TensorDialect>();
    IndirectEinsumOp::attachInterface<IndirectEinsumModel>(*context);
  });
}

} // namespace mlir::insum
