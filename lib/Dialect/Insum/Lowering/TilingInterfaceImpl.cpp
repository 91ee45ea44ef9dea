//===- TilingInterfaceImpl.cpp - Einsums in others' loops -----------------===//
//
// Lets upstream's drivers cut an einsum into smaller ones, and fuse it into the
// loops of its producer or its consumer. An axis that an index subscripts alone
// is sliced, and any other stays whole.
//
//===----------------------------------------------------------------------===//

#include "insum/Dialect/Insum/IR/Accesses.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Interfaces/TilingInterface.h"
#include "mlir/Interfaces/ValueBoundsOpInterface.h"

namespace mlir::insum {

using Numbers = SmallVector<OpFoldResult>;

static OpFoldResult getSize(OpBuilder &builder, Value value, unsigned axis) {
  if (isa<TensorType>(value.getType()))
    return tensor::getMixedSize(builder, value.getLoc(), value, axis);
  if (isa<BaseMemRefType>(value.getType()))
    return memref::getMixedSize(builder, value.getLoc(), value, axis);
  if (int64_t length = getShapedType(value.getType()).getDimSize(axis);
      length >= 0)
    return builder.getIndexAttr(length);
  return DimOp::create(builder, value.getLoc(), builder.getIndexType(), value,
                       axis)
      .getResult();
}

static void getSlice(OpBuilder &builder, const Access &access,
                     ArrayRef<OpFoldResult> offsets,
                     ArrayRef<OpFoldResult> sizes, Numbers &sliceOffsets,
                     Numbers &sliceSizes) {
  for (auto [axis, subscript] : llvm::enumerate(access.subscripts)) {
    bool sliced = subscript.isPlainIndex();
    sliceOffsets.push_back(sliced ? offsets[subscript.index]
                                  : builder.getIndexAttr(0));
    sliceSizes.push_back(sliced ? sizes[subscript.index]
                                : getSize(builder, access.value, axis));
  }
}

/// A driver gives a whole axis as it was told it, so only constants can differ.
static bool isCut(OpFoldResult offset, OpFoldResult size, int64_t whole) {
  return !isZeroInteger(offset) || (getConstantIntValue(size) && whole >= 0 &&
                                    !isConstantIntValue(size, whole));
}

static StringRef findOwnObstacle(IndirectEinsumOp op, unsigned index) {
  return op.getRuns() && (index == 0 || !op.getPartials().empty())
             ? "its runs refer to the whole"
             : "";
}

static StringRef findOwnObstacle(EinsumOp op, unsigned index) {
  if (!op.hasExpression())
    return "";
  for (Operation &node : *op.getTermBlock()) {
    auto indices = node.getAttrOfType<DenseI64ArrayAttr>("indices");
    auto position = dyn_cast<IndexValueOp>(node);
    if (position ? position.getIndex() == index
                 : indices && llvm::is_contained(indices.asArrayRef(), index))
      return "its term reduces it, or takes its value";
  }
  return Accesses(op).getDirect()[index] ? "" : "its term may round its sums";
}

/// Explains why the op cannot be cut along `index`, or returns nothing.
template <typename Op>
static StringRef findObstacle(Op op, const Accesses &accesses, unsigned index) {
  if (StringRef own = findOwnObstacle(op, index); !own.empty())
    return own;
  for (const Access &access : accesses.all) {
    bool hasIndex = llvm::is_contained(access.subscripts, Subscript{index});
    if (hasIndex && access.facts.getValues())
      return "a constant operand has it";
    if (hasIndex && !isa<ShapedType>(access.value.getType()))
      return "a sparse tensor has it";
    for (const Subscript &subscript : access.subscripts)
      if (subscript.arithmetic
              ? subscript.arithmetic.isFunctionOfDim(index)
              : !subscript.isPlainIndex() && subscript.index == index)
        return subscript.arithmetic ? "a subscript computes with it"
                                    : "it lies within a block";
  }
  if (op.getOverwrite() &&
      llvm::count(accesses.getOutput().subscripts, Subscript{index}) != 1)
    return "each tile would overwrite the whole output";
  if (accesses.getDirect()[index])
    return "";
  if (op.getCombiner() == Combiner::Assign ||
      op.getCombiner() == Combiner::Mean)
    return "each tile would overwrite the sums of the last";
  Type cell = accesses.getOutput().type.getElementType();
  if (isa<ComplexType>(cell) || cell != op.getAccumulatorType())
    return "the sums would be rounded once for each tile";
  return "";
}

namespace {
template <typename Op>
struct EinsumModel : TilingInterface::ExternalModel<EinsumModel<Op>, Op> {
  SmallVector<utils::IteratorType> getLoopIteratorTypes(Operation *op) const {
    Accesses accesses(cast<Op>(op));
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
    Accesses accesses(cast<Op>(op));
    SmallVector<Range> domain;
    for (unsigned index = 0; index < accesses.getNumIndices(); ++index) {
      auto axis = accesses.findAxis(index);
      int64_t length = accesses.getStaticExtent(index);
      domain.push_back(
          {builder.getIndexAttr(0),
           axis && length < 0
               ? getSize(builder, accesses.all[axis->first].value, axis->second)
               : builder.getIndexAttr(length),
           builder.getIndexAttr(1)});
    }
    return domain;
  }

  FailureOr<TilingResult>
  getTiledImplementation(Operation *operation, OpBuilder &builder,
                         ArrayRef<OpFoldResult> offsets,
                         ArrayRef<OpFoldResult> sizes) const {
    auto op = cast<Op>(operation);
    if (op.getFinishBlock() || op.isWide())
      return op.emitError("cannot tile a fused einsum");
    if (!isa<ShapedType>(op.getOutput().getType()))
      return op.emitError("cannot tile an einsum whose result is sparse");
    Accesses accesses(op);
    for (auto [index, offset, size] : llvm::enumerate(offsets, sizes))
      if (StringRef obstacle = findObstacle(op, accesses, index);
          isCut(offset, size, accesses.getStaticExtent(index)) &&
          !obstacle.empty())
        return op.emitError("cannot tile index ") << index << ": " << obstacle;

    TilingResult result;
    SmallVector<Value> operands = op.getOperands();
    SmallVector<Attribute> facts;
    for (auto [position, access] : llvm::enumerate(accesses.all)) {
      facts.push_back(access.facts.withAlignment(1));
      if (!isa<ShapedType>(access.value.getType()))
        continue;
      Numbers starts, lengths;
      getSlice(builder, access, offsets, sizes, starts, lengths);
      Numbers strides(starts.size(), builder.getIndexAttr(1));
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
    }
    SmallVector<Type> types;
    if (op.getResult())
      types.push_back(operands[accesses.all.size() - 1].getType());
    Op tiled = mlir::clone(builder, op, types, operands);
    tiled.setFactsAttr(builder.getArrayAttr(facts));
    result.tiledOps.push_back(tiled);
    llvm::append_range(result.tiledValues, tiled->getResults());
    return result;
  }

  LogicalResult getResultTilePosition(Operation *op, OpBuilder &builder,
                                      unsigned, ArrayRef<OpFoldResult> offsets,
                                      ArrayRef<OpFoldResult> sizes,
                                      Numbers &resultOffsets,
                                      Numbers &resultSizes) const {
    getSlice(builder, Accesses(cast<Op>(op)).getOutput(), offsets, sizes,
             resultOffsets, resultSizes);
    return success();
  }

  /// Fails if a tile cuts an axis that is gathered or scattered, or an index
  /// along which the output has no tiles.
  LogicalResult getIterationDomainTileFromOperandTiles(
      Operation *operation, OpBuilder &builder, ArrayRef<unsigned> operands,
      ArrayRef<Numbers> allOffsets, ArrayRef<Numbers> allSizes,
      SmallVectorImpl<OpFoldResult> &offsets,
      SmallVectorImpl<OpFoldResult> &sizes) const {
    auto op = cast<Op>(operation);
    Accesses accesses(op);
    if (op.getFinishBlock() || op.isWide())
      return failure();
    offsets.clear();
    sizes.clear();
    for (Range range : getIterationDomain(op, builder)) {
      offsets.push_back(range.offset);
      sizes.push_back(range.size);
    }
    IndexSet cut(offsets.size());
    for (auto [operand, starts, lengths] :
         llvm::zip(operands, allOffsets, allSizes)) {
      if (operand >= accesses.all.size())
        return failure();
      const Access &access = accesses.all[operand];
      for (auto [axis, subscript, start, length] :
           llvm::enumerate(access.subscripts, starts, lengths)) {
        FailureOr<bool> isFull = ValueBoundsConstraintSet::areEqual(
            length, ValueBoundsConstraintSet::Variable(access.value, axis));
        if (isZeroInteger(start) && succeeded(isFull) && *isFull)
          continue;
        int64_t index = subscript.index;
        if (!subscript.isPlainIndex() ||
            (cut[index] &&
             (offsets[index] != start || sizes[index] != length)) ||
            !llvm::is_contained(accesses.getOutput().subscripts, subscript) ||
            !findObstacle(op, accesses, index).empty())
          return failure();
        cut.set(index);
        offsets[index] = start;
        sizes[index] = length;
      }
    }
    return success();
  }

  FailureOr<TilingResult> getTiledImplementationFromOperandTiles(
      Operation *op, OpBuilder &builder, ArrayRef<unsigned> operands,
      ArrayRef<Numbers> allOffsets, ArrayRef<Numbers> allSizes) const {
    Numbers offsets, sizes;
    if (failed(getIterationDomainTileFromOperandTiles(
            op, builder, operands, allOffsets, allSizes, offsets, sizes)))
      return failure();
    return getTiledImplementation(op, builder, offsets, sizes);
  }

  LogicalResult getIterationDomainTileFromResultTile(
      Operation *op, OpBuilder &builder, unsigned,
      ArrayRef<OpFoldResult> resultOffsets, ArrayRef<OpFoldResult> resultSizes,
      SmallVectorImpl<OpFoldResult> &offsets,
      SmallVectorImpl<OpFoldResult> &sizes) const {
    return getIterationDomainTileFromOperandTiles(
        op, builder, cast<Op>(op).getOutputMutable().getOperandNumber(),
        Numbers(resultOffsets), Numbers(resultSizes), offsets, sizes);
  }

  FailureOr<TilingResult>
  generateResultTileValue(Operation *op, OpBuilder &builder, unsigned,
                          ArrayRef<OpFoldResult> offsets,
                          ArrayRef<OpFoldResult> sizes) const {
    return getTiledImplementationFromOperandTiles(
        op, builder, cast<Op>(op).getOutputMutable().getOperandNumber(),
        Numbers(offsets), Numbers(sizes));
  }
};
} // namespace

void registerTilingInterfaceExternalModels(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, InsumDialect *) {
    context->loadDialect<memref::MemRefDialect, tensor::TensorDialect>();
    EinsumOp::attachInterface<EinsumModel<EinsumOp>>(*context);
    IndirectEinsumOp::attachInterface<EinsumModel<IndirectEinsumOp>>(*context);
  });
}

} // namespace mlir::insum
