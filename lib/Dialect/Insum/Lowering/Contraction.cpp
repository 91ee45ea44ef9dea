//===- Contraction.cpp - Adding the terms of one step to the sums ---------===//

#include "Dialect/Insum/Analysis/Schedules.h"
#include "Dialect/Insum/Analysis/Statements.h"
#include "Terms.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::insum {

using Predicate = arith::CmpIPredicate;

static ArrayRef<int64_t> getShape(Value tile) {
  return cast<ShapedType>(tile.getType()).getShape();
}

static void growToHold(MutableArrayRef<int64_t> shape, ValueRange tiles) {
  for (Value tile : tiles)
    for (auto [size, other] : llvm::zip_equal(shape, getShape(tile)))
      size = std::max(size, other);
}

/// The maps under which `tiles` broadcast to the loops of `shape`.
static SmallVector<AffineMap> getBroadcastMaps(ValueRange tiles,
                                               ArrayRef<int64_t> shape) {
  SmallVector<AffineMap> maps;
  for (Value tile : tiles) {
    MLIRContext *context = tile.getContext();
    SmallVector<AffineExpr> results;
    for (auto [index, size] : llvm::enumerate(getShape(tile)))
      results.push_back(size == shape[index]
                            ? getAffineDimExpr(index, context)
                            : getAffineConstantExpr(0, context));
    maps.push_back(AffineMap::get(shape.size(), 0, results, context));
  }
  return maps;
}

/// Whether each sum has one term. That is kept to the bit, so the sum starts
/// from -0, and a missing term must still add its +0.
bool TermBuilder::isLone() {
  return accesses.getReduced().none() && op.getScheduleAttr().getSegment() < 0;
}

Value TermBuilder::createStart(ArrayRef<int64_t> shape, bool isScore) {
  return createNumber(b, b.getLoc(), RankedTensorType::get(shape, sum),
                      isScore    ? -HUGE_VAL
                      : isLone() ? getIdentity(op.getCombiner())
                                 : nothing);
}

/// Applies `body` to each element of `tiles`, broadcast to one another and to
/// `shape`.
Value TermBuilder::map(ValueRange tiles, SmallVector<int64_t> shape,
                       Type element, Body body) {
  growToHold(shape, tiles);
  Value result = tensor::EmptyOp::create(b, shape, element);
  SmallVector<AffineMap> maps = getBroadcastMaps(tiles, shape);
  maps.push_back(b.getMultiDimIdentityMap(shape.size()));
  SmallVector<utils::IteratorType> iterators(shape.size(),
                                             utils::IteratorType::parallel);
  return linalg::GenericOp::create(
             b, result.getType(), tiles, result, maps, iterators,
             [&](OpBuilder &inner, Location, ValueRange elements) {
               OpBuilder::InsertionGuard guard(b);
               b.restoreInsertionPoint(inner.saveInsertionPoint());
               linalg::YieldOp::create(b, body(elements.drop_back()));
             })
      .getResult(0);
}

/// Adds the product of one or two tiles to `sums`, over the axes along which
/// `sums` has size 1.
Value TermBuilder::sumInto(ValueRange tiles, Value sums,
                           std::optional<Combiner> combiner) {
  SmallVector<int64_t> shape(getShape(sums));
  growToHold(shape, tiles);
  SmallVector<Value> operands = tiles;
  operands.push_back(sums);
  IndexSet direct = accesses.getDirect();
  SmallVector<utils::IteratorType> iterators;
  for (auto [index, size] : llvm::enumerate(getShape(sums)))
    iterators.push_back(size == 1 && (!direct[index] || shape[index] > 1)
                            ? utils::IteratorType::reduction
                            : utils::IteratorType::parallel);
  return linalg::GenericOp::create(
             b, sums.getType(), tiles, sums, getBroadcastMaps(operands, shape),
             iterators,
             [&](OpBuilder &inner, Location loc, ValueRange elements) {
               Value term = convertNumber(inner, loc, elements[0], sum);
               if (tiles.size() == 2)
                 term = createMultiply(
                     inner, loc, term,
                     convertNumber(inner, loc, elements[1], sum));
               Value total = createCombination(
                   inner, loc, combiner.value_or(op.getCombiner()),
                   elements.back(), term);
               linalg::YieldOp::create(inner, loc, total);
             })
      .getResult(0);
}

/// As `sumInto` for the first two tiles, but a sum stays as it is where any
/// further one is negative. That costs a GPU a predicate, and no instruction.
Value TermBuilder::sumWhere(ValueRange tiles, Value sums) {
  SmallVector<int64_t> shape(getShape(sums));
  growToHold(shape, tiles);
  auto [summed, kept] = llvm::mismatch(shape, getShape(sums));
  if (summed == shape.end()) {
    SmallVector<Value> operands = tiles;
    operands.push_back(sums);
    return map(operands, shape, sum, [&](ValueRange elements) {
      Value next = math::FmaOp::create(
          b, convertNumber(b, b.getLoc(), elements[0], sum),
          convertNumber(b, b.getLoc(), elements[1], sum), elements.back());
      return applyMasks(next, elements.drop_front(2).drop_back(),
                        elements.back());
    });
  }
  int64_t axis = summed - shape.begin();
  for (int64_t offset = 0; offset < *summed; ++offset) {
    SmallVector<Value> slices = tiles;
    for (Value &tile : slices)
      if (SmallVector<int64_t> thin(getShape(tile));
          std::exchange(thin[axis], 1) > 1)
        tile = SliceOp::create(b, cast<ShapedType>(tile.getType()).clone(thin),
                               tile, arith::ConstantIndexOp::create(b, offset),
                               axis);
    sums = sumWhere(slices, sums);
  }
  return sums;
}

/// One side of the contraction: `body` of the factors, and zero where masked.
/// With no body, the side is its one factor. A mask that would make a copy of
/// that for each of several sums goes to `gates` instead, if they are given.
Value TermBuilder::createSide(Window &window, ArrayRef<unsigned> factors,
                              bool always, Body body,
                              SmallVectorImpl<Value> *gates) {
  SmallVector<Value> tiles;
  for (unsigned factor : factors)
    tiles.push_back(getTile(window, factor));
  IndexSet direct = accesses.getDirect();
  for (const Mask &mask : getMasks(window, factors, always)) {
    Value tile = createMaskTile(window, mask);
    bool copies = gates && !sum.isInteger() &&
                  llvm::any_of(direct.set_bits(), [&](unsigned index) {
                    return getShape(tile)[index] > getShape(tiles[0])[index];
                  });
    (copies ? *gates : tiles).push_back(tile);
  }
  if (!body && tiles.size() == 1 &&
      getElementTypeOrSelf(tiles[0]).isInteger() == sum.isInteger() &&
      getBytes(tiles[0].getType()) <= getBytes(sum))
    return tiles[0];
  SmallVector<int64_t> unit(window.sizes.size(), 1);
  return map(tiles, unit, sum, [&](ValueRange elements) {
    Value term = body ? body(elements.take_front(factors.size()))
                      : convertNumber(b, b.getLoc(), elements[0], sum);
    return applyMasks(term, elements.drop_front(factors.size()));
  });
}

Value TermBuilder::applyMasks(Value term, ValueRange masks, Value instead) {
  for (Value mask : masks) {
    Value exists =
        arith::CmpIOp::create(b, Predicate::sge, mask,
                              createNumber(b, b.getLoc(), mask.getType(), 0));
    term = arith::SelectOp::create(
        b, exists, term,
        instead ? instead
                : createNumber(b, b.getLoc(), term.getType(), nothing));
  }
  return term;
}

SmallVector<Value> TermBuilder::accumulate(Window &window, ValueRange sums) {
  // A CPU predicts a branch round a step with no term, and can then multiply
  // straight from memory instead of choosing between a row and zeros.
  Value exists;
  for (const Access &factor : accesses.getFactors()) {
    for (unsigned tensor : getTensors(factor.subscripts)) {
      if (op.getScheduleAttr().isForGpu() ||
          countElements(window, tensor) > 1 ||
          accesses.all[tensor].facts.getReadsZero())
        continue;
      Value index = tensor::ExtractOp::create(
          b, getTile(window, tensor),
          SmallVector<Value>(window.sizes.size(),
                             arith::ConstantIndexOp::create(b, 0)));
      Value valid = arith::CmpIOp::create(
          b, Predicate::sge, index,
          arith::ConstantOp::create(b, b.getZeroAttr(index.getType())));
      exists = exists ? arith::AndIOp::create(b, exists, valid) : valid;
    }
  }
  if (!exists || isLone())
    return addTerms(window, sums);
  auto branch =
      scf::IfOp::create(b, sums.getTypes(), exists, /*withElseRegion=*/true);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(branch.thenBlock());
  Window inner = window;
  scf::YieldOp::create(b, addTerms(inner, sums));
  b.setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(b, sums);
  return branch.getResults();
}

static SmallVector<unsigned> listFactors(const Accesses &accesses) {
  return llvm::to_vector(
      llvm::seq<unsigned>(accesses.numTensors, accesses.all.size() - 1));
}

Value TermBuilder::addEachTerm(Window &window, Value sums) {
  auto cloneBody = [&](ValueRange elements) {
    Value term = cloneBlock(b, op.getBody().front(), elements)[0];
    for (auto [factor, element] : llvm::zip(accesses.getFactors(), elements)) {
      if (!factor.facts.getHoles() || !isa<FloatType>(element.getType()))
        continue;
      Value bits = arith::BitcastOp::create(
          b, b.getIntegerType(element.getType().getIntOrFloatBitWidth()),
          element);
      Value isHole =
          arith::CmpIOp::create(b, Predicate::eq, bits,
                                createNumber(b, b.getLoc(), bits.getType(), 0));
      term = arith::SelectOp::create(b, isHole,
                                     createNumber(b, b.getLoc(), sum, 0), term);
    }
    return term;
  };
  return sumInto(
      createSide(window, listFactors(accesses), /*always=*/true, cloneBody),
      sums);
}

Value TermBuilder::addOverHoles(Window &window, Value sums) {
  return addProducts(window, sums, *matchProduct(op));
}

Value TermBuilder::isAnyUnbounded(Value sums) {
  SmallVector<int64_t> unit(accesses.getNumIndices(), 1);
  Value zerosOrNaNs = combine(sums, [&](ValueRange elements) -> Value {
    return arith::SubFOp::create(b, elements[0], elements[0]);
  });
  Value total = tensor::ExtractOp::create(
      b, sumInto(zerosOrNaNs, createStart(unit), Combiner::Add),
      SmallVector<Value>(unit.size(), arith::ConstantIndexOp::create(b, 0)));
  return arith::CmpFOp::create(b, arith::CmpFPredicate::UNO, total, total);
}

SmallVector<Value> TermBuilder::addTerms(Window &window, ValueRange sums) {
  if (op.getCombiner() == Combiner::Softmax)
    return addScored(window, sums);
  if (hasHoles(accesses))
    return {addEachTerm(window, sums[0])};
  std::optional<double> scale = matchProduct(op);
  if (!scale && !op.getFactors().empty())
    return addRegionTerms(window, sums);
  // A scale that overflows the sums' type is an Inf like any other.
  bool infinite = scale && sum.isF32() && std::isinf(float(*scale));
  if (infinite || op.getFactors().empty() || isExtreme(op.getCombiner()))
    return sums.size() > 1 ? addRegionTerms(window, sums)
                           : SmallVector<Value>{addEachTerm(window, sums[0])};
  return {addProducts(window, sums[0], *scale)};
}

Value TermBuilder::addProducts(Window &window, Value sums, double scale) {
  SmallVector<unsigned> factors = listFactors(accesses);
  // The largest factor stands alone, and the others fold into the cheap side.
  auto *largest =
      llvm::max_element(factors, [&](unsigned left, unsigned right) {
        return countElements(window, left) < countElements(window, right);
      });
  unsigned alone = *largest;
  factors.erase(largest);
  SmallVector<Value> gates;
  Value wide = createSide(window, alone, /*always=*/false, nullptr,
                          factors.empty() || isLone() ? nullptr : &gates);
  if (factors.empty() && scale == 1)
    return sumInto(wide, sums);
  auto fold = [&](ValueRange elements) {
    return multiply(b, b.getLoc(), elements, sum, scale);
  };
  bool folds = factors.size() > 1 || scale != 1;
  Value cheap = createSide(window, factors, /*always=*/false,
                           folds ? Body(fold) : Body(nullptr));
  if (gates.empty())
    return sumInto({cheap, wide}, sums);
  gates.insert(gates.begin(), {cheap, wide});
  return sumWhere(gates, sums);
}

} // namespace mlir::insum
