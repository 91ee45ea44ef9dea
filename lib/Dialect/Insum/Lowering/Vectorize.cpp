//===- Vectorize.cpp - From tensor tiles to vectors -----------------------===//
//
// Upstream's vectorizer goes through transfer ops on the whole iteration space,
// and drops or permutes axes as it folds them away. Distribution needs each
// tile to keep one axis for each index, so the few forms that tiling emits are
// converted here, shape for shape.
//
//===----------------------------------------------------------------------===//

#include "insum/Dialect/Insum/IR/Numbers.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/SCF/Transforms/Patterns.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/DialectConversion.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::insum {
#define GEN_PASS_DEF_VECTORIZEPASS
#include "insum/Dialect/Insum/Transforms/Passes.h.inc"

static ArrayRef<int64_t> getShape(Value tile) {
  return cast<ShapedType>(tile.getType()).getShape();
}

static Value broadcast(OpBuilder &builder, Value value,
                       ArrayRef<int64_t> shape) {
  auto type = VectorType::get(shape, getElementTypeOrSelf(value));
  if (value.getType() == type)
    return value;
  return vector::BroadcastOp::create(builder, value.getLoc(), type, value);
}

static Value reshape(OpBuilder &builder, Value value, ArrayRef<int64_t> shape) {
  auto type = VectorType::get(shape, getElementTypeOrSelf(value));
  if (value.getType() == type)
    return value;
  return vector::ShapeCastOp::create(builder, value.getLoc(), type, value);
}

/// Drops the axes outside `kept`, which have size 1. With none left, upstream's
/// reductions want a scalar.
static Value keepAxes(OpBuilder &builder, Value value,
                      ArrayRef<unsigned> kept) {
  if (kept.empty())
    return vector::ExtractOp::create(
        builder, value.getLoc(), value,
        SmallVector<int64_t>(getShape(value).size(), 0));
  SmallVector<int64_t> shape;
  for (unsigned axis : kept)
    shape.push_back(getShape(value)[axis]);
  return reshape(builder, value, shape);
}

static Value restoreAxes(OpBuilder &builder, Value value,
                         ArrayRef<int64_t> shape) {
  return isa<VectorType>(value.getType()) ? reshape(builder, value, shape)
                                          : broadcast(builder, value, shape);
}

/// Whether each axis of each operand is the loop of that number, or constant.
static bool keepsAxes(linalg::GenericOp op) {
  return llvm::all_of(op.getIndexingMapsArray(), [&](AffineMap map) {
    return map.getNumResults() == op.getNumLoops() &&
           llvm::all_of(llvm::enumerate(map.getResults()), [&](auto result) {
             return result.value() == 0 ||
                    result.value() ==
                        getAffineDimExpr(result.index(), op.getContext());
           });
  });
}

/// Whether `value` is the region's argument `position`, perhaps widened.
static bool isElement(Value value, unsigned position) {
  if (isa_and_present<arith::ExtFOp, arith::ExtSIOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  auto argument = dyn_cast<BlockArgument>(value);
  return argument &&
         isa<linalg::GenericOp>(argument.getOwner()->getParentOp()) &&
         argument.getArgNumber() == position;
}

static Value createContraction(OpBuilder &builder, linalg::GenericOp op,
                               ValueRange tiles, Value sums) {
  SmallVector<int64_t> loops = op.getStaticLoopRanges();
  SmallVector<int64_t> shapes[2] = {llvm::to_vector(getShape(tiles[0])),
                                    llvm::to_vector(getShape(tiles[1]))};
  SmallVector<unsigned> axes[3];
  SmallVector<Attribute> iterators;
  for (auto [axis, kind] : llvm::enumerate(op.getIteratorTypesArray())) {
    // vector.contract needs a reduced axis on both sides, and any other on one.
    bool reduced = kind == utils::IteratorType::reduction;
    if (reduced || shapes[1][axis] != loops[axis])
      shapes[0][axis] = loops[axis];
    if (reduced)
      shapes[1][axis] = loops[axis];
    else
      axes[2].push_back(axis);
    for (unsigned side : {0, 1})
      if (shapes[side][axis] == loops[axis])
        axes[side].push_back(axis);
    iterators.push_back(vector::IteratorTypeAttr::get(
        op.getContext(), reduced ? vector::IteratorType::reduction
                                 : vector::IteratorType::parallel));
  }
  SmallVector<Value, 3> operands;
  SmallVector<AffineMap, 3> maps;
  for (unsigned side : {0, 1, 2}) {
    Value tile =
        side == 2 ? sums : broadcast(builder, tiles[side], shapes[side]);
    // Upstream wants both sides to have one type.
    if (side < 2 && getElementTypeOrSelf(tile) != getElementTypeOrSelf(sums) &&
        getElementTypeOrSelf(tiles[0]) != getElementTypeOrSelf(tiles[1]))
      tile =
          convertNumber(builder, op.getLoc(), tile, getElementTypeOrSelf(sums));
    operands.push_back(keepAxes(builder, tile, axes[side]));
    maps.push_back(AffineMap::getMultiDimMapWithTargets(
        loops.size(), axes[side], op.getContext()));
  }
  Value result = vector::ContractionOp::create(
      builder, op.getLoc(), operands[0], operands[1], operands[2],
      builder.getAffineMapArrayAttr(maps), builder.getArrayAttr(iterators));
  return restoreAxes(builder, result, getShape(sums));
}

/// Computes `root`, a scalar of the op's region, for all elements at once.
static Value widen(OpBuilder &builder, linalg::GenericOp op, Value root,
                   IRMapping &mapping) {
  SmallVector<int64_t> shape = op.getStaticLoopRanges();
  Operation *scalar = root.getDefiningOp();
  if (mapping.contains(root) || !scalar || scalar->getParentOp() != op)
    return broadcast(builder, mapping.lookupOrDefault(root), shape);

  Value result;
  if (auto index = dyn_cast<linalg::IndexOp>(scalar)) {
    SmallVector<int64_t> line(shape.size(), 1);
    line[index.getDim()] = shape[index.getDim()];
    result =
        reshape(builder,
                vector::StepOp::create(
                    builder, scalar->getLoc(),
                    VectorType::get(shape[index.getDim()], root.getType())),
                line);
  } else if (scalar->hasTrait<OpTrait::ConstantLike>()) {
    result = builder.clone(*scalar)->getResult(0);
  } else {
    SmallVector<Value> operands;
    for (Value operand : scalar->getOperands())
      operands.push_back(widen(builder, op, operand, mapping));
    result = mlir::clone(builder, scalar,
                         VectorType::get(shape, root.getType()), operands)
                 ->getResult(0);
  }
  mapping.map(root, result);
  return broadcast(builder, result, shape);
}

/// The reduction that `createCombination` has made, if `op` is one.
static std::optional<vector::CombiningKind> findCombiningKind(Operation *op) {
  using Kind = vector::CombiningKind;
  if (!op)
    return std::nullopt;
  return TypeSwitch<Operation *, std::optional<Kind>>(op)
      .Case<arith::AddFOp, arith::AddIOp>([](auto) { return Kind::ADD; })
      .Case([](arith::MaximumFOp) { return Kind::MAXIMUMF; })
      .Case([](arith::MinimumFOp) { return Kind::MINIMUMF; })
      .Case([](arith::MaxSIOp) { return Kind::MAXSI; })
      .Case([](arith::MinSIOp) { return Kind::MINSI; })
      .Default(std::nullopt);
}

namespace {
struct VectorizeGeneric : OpConversionPattern<linalg::GenericOp> {
  using Base::Base;
  LogicalResult
  matchAndRewrite(linalg::GenericOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    if (op.getNumResults() != 1 || !keepsAxes(op) ||
        !llvm::all_of(op.getBody()->without_terminator(), [](Operation &inner) {
          return isa<linalg::IndexOp, arith::ConstantOp>(inner) ||
                 OpTrait::hasElementwiseMappableTraits(&inner);
        }))
      return rewriter.notifyMatchFailure(op, "not a form that tiling emits");
    IRMapping mapping;
    mapping.map(op.getBody()->getArguments(), adaptor.getOperands());
    Value yielded = op.getBody()->getTerminator()->getOperand(0);
    Value sums = adaptor.getOutputs()[0];

    Operation *total = yielded.getDefiningOp();
    bool adds = isa_and_present<arith::AddFOp, arith::AddIOp>(total);
    std::optional<vector::CombiningKind> kind = findCombiningKind(total);
    bool accumulates =
        kind && total->getOperand(0) == op.getRegionOutputArgs()[0];
    Operation *product =
        accumulates && adds ? total->getOperand(1).getDefiningOp() : nullptr;
    if (!isa_and_present<arith::MulFOp, arith::MulIOp>(product))
      product = nullptr;
    bool reduces = !llvm::equal(getShape(sums), op.getStaticLoopRanges());
    if (reduces && !accumulates)
      return rewriter.notifyMatchFailure(op, "an unknown reduction");

    if (product && op.getNumDpsInputs() == 2 && op.getNumReductionLoops() > 0 &&
        isElement(product->getOperand(0), 0) &&
        isElement(product->getOperand(1), 1)) {
      rewriter.replaceOp(
          op, createContraction(rewriter, op, adaptor.getInputs(), sums));
    } else if (reduces) {
      SmallVector<bool> reduced;
      SmallVector<unsigned> kept;
      for (auto [axis, size] : llvm::enumerate(op.getStaticLoopRanges())) {
        reduced.push_back(size != getShape(sums)[axis]);
        if (!reduced.back())
          kept.push_back(axis);
      }
      auto result = vector::MultiDimReductionOp::create(
          rewriter, op.getLoc(),
          widen(rewriter, op, total->getOperand(1), mapping),
          keepAxes(rewriter, sums, kept), reduced, *kind);
      if (Attribute mark = op->getAttr(kPairwiseAttrName))
        result->setAttr(kPairwiseAttrName, mark);
      rewriter.replaceOp(op, restoreAxes(rewriter, result, getShape(sums)));
    } else if (isa_and_present<arith::MulFOp>(product)) {
      rewriter.replaceOpWithNewOp<vector::FMAOp>(
          op, widen(rewriter, op, product->getOperand(0), mapping),
          widen(rewriter, op, product->getOperand(1), mapping), sums);
    } else {
      rewriter.replaceOp(op, widen(rewriter, op, yielded, mapping));
    }
    return success();
  }
};

/// The ops that only make, move or read a tile.
struct VectorizeTileOp : ConversionPattern {
  VectorizeTileOp(const TypeConverter &converter, MLIRContext *context)
      : ConversionPattern(converter, MatchAnyOpTypeTag(), 1, context) {}
  LogicalResult
  matchAndRewrite(Operation *op, ArrayRef<Value> operands,
                  ConversionPatternRewriter &rewriter) const override {
    SmallVector<Type> types;
    if (failed(typeConverter->convertTypes(op->getResultTypes(), types)))
      return failure();
    DenseElementsAttr elements;
    if (isa<GatherOp, ScatterOp, SliceOp, MergeOp, ExpandOp, arith::SelectOp>(
            op))
      rewriter.replaceOp(op, mlir::clone(rewriter, op, types, operands));
    else if (isa<tensor::SplatOp>(op))
      rewriter.replaceOpWithNewOp<vector::BroadcastOp>(op, types[0],
                                                       operands[0]);
    else if (isa<tensor::EmptyOp>(op))
      rewriter.replaceOpWithNewOp<arith::ConstantOp>(
          op, rewriter.getZeroAttr(types[0]));
    else if (matchPattern(op, m_Constant(&elements)))
      rewriter.replaceOpWithNewOp<arith::ConstantOp>(
          op, elements.reshape(cast<ShapedType>(types[0])));
    else if (isa<tensor::ExtractOp>(op) &&
             ShapedType::getNumElements(getShape(operands[0])) == 1)
      rewriter.replaceOp(op, keepAxes(rewriter, operands[0], {}));
    else
      return failure();
    return success();
  }
};

/// Takes back the constant tiles that canonicalization has hoisted.
void sinkTiles(scf::ForallOp workers) {
  SetVector<Value> outside;
  getUsedValuesDefinedAbove(workers.getRegion(), outside);
  auto builder = OpBuilder::atBlockBegin(workers.getBody());
  for (Value value : outside) {
    auto constant = value.getDefiningOp<arith::ConstantOp>();
    if (!constant || !isa<TensorType>(value.getType()))
      continue;
    replaceAllUsesInRegionWith(value, builder.clone(*constant)->getResult(0),
                               workers.getRegion());
    if (constant.use_empty())
      constant.erase();
  }
}

struct VectorizePass : impl::VectorizePassBase<VectorizePass> {
  void runOnOperation() override {
    MLIRContext *context = &getContext();
    TypeConverter converter;
    converter.addConversion([](Type type) { return type; });
    converter.addConversion([](RankedTensorType type) -> Type {
      if (!type.hasStaticShape() || type.getNumElements() == 0 ||
          !VectorType::isValidElementType(type.getElementType()))
        return nullptr;
      return VectorType::get(type.getShape(), type.getElementType());
    });
    ConversionTarget target(*context);
    target.markUnknownOpDynamicallyLegal(
        [&](Operation *op) { return converter.isLegal(op); });
    RewritePatternSet patterns(context);
    patterns.add<VectorizeGeneric, VectorizeTileOp>(converter, context);
    scf::populateSCFStructuralTypeConversionsAndLegality(converter, patterns,
                                                         target);
    SmallVector<Operation *> workers;
    getOperation()->walk([&](scf::ForallOp forall) {
      if (!forall->hasAttr(kScheduleAttrName))
        return;
      sinkTiles(forall);
      workers.push_back(forall);
    });
    if (failed(applyPartialConversion(workers, target, std::move(patterns))))
      signalPassFailure();
  }
};
} // namespace
} // namespace mlir::insum
