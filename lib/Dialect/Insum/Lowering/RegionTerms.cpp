//===- RegionTerms.cpp - The ops of a term or a finish, on tiles ----------===//
//
// Each op gets a tile of just the indices that it varies along, so the exp of a
// score is taken once for all the features that it weighs.
//
//===----------------------------------------------------------------------===//

#include "Dialect/Insum/Analysis/Statements.h"
#include "Terms.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"
#include "llvm/Support/SaveAndRestore.h"
#include <cfloat>

namespace mlir::insum {

using Values = SmallVector<Value>;

static SmallVector<int64_t> getShape(Value tile) {
  return llvm::to_vector(cast<ShapedType>(tile.getType()).getShape());
}

Value TermBuilder::combine(ValueRange tiles, Body body) {
  return map(tiles, getShape(tiles[0]), sum, body);
}

Value TermBuilder::sumAcross(Window &window, AcrossOp across, Tiles &known) {
  Value source = evaluate(window, across.getSource(), known);
  SmallVector<int64_t> whole = getShape(source);
  Values tiles = {source};
  for (int64_t index : across.getIndices()) {
    whole[index] = window.sizes[index];
    if (window.limits[index])
      tiles.push_back(createMaskTile(window, {Subscript{index}}));
  }
  for (const Mask &mask : getMasks(window, {}, /*always=*/true))
    if (IndexSet own = accesses.getIndices(mask.subscript);
        !mask.subscript.isPlainIndex() &&
        llvm::any_of(across.getIndices(),
                     [&](int64_t index) { return own[index]; }) &&
        isSubset(own, accesses.getIndices(across.getSource())))
      tiles.push_back(createMaskTile(window, mask));
  Type type = across.getType();
  if (tiles.size() > 1 || whole != getShape(source))
    source = map(tiles, whole, type, [&](ValueRange elements) {
      return applyMasks(elements[0], elements.drop_front(),
                        createNumber(b, b.getLoc(), type, 0));
    });
  llvm::SaveAndRestore own(sum, type);
  for (int64_t index : across.getIndices()) {
    if (std::exchange(whole[index], 1) == 1)
      continue;
    source = sumInto(
        source,
        createNumber(b, b.getLoc(), RankedTensorType::get(whole, type), -0.0),
        Combiner::Add);
    source.getDefiningOp()->setAttr(kPairwiseAttrName, b.getUnitAttr());
  }
  return source;
}

Value TermBuilder::evaluate(Window &window, Value scalar, Tiles &tiles) {
  if (Value known = tiles.lookup(scalar))
    return known;
  Operation *inner = scalar.getDefiningOp();
  if (!inner)
    return getTile(window, accesses.numTensors +
                               cast<BlockArgument>(scalar).getArgNumber());
  if (auto across = dyn_cast<AcrossOp>(inner)) {
    Value total = sumAcross(window, across, tiles);
    return tiles[scalar] = total;
  }
  Values operands, varying;
  for (Value operand : inner->getOperands()) {
    if (!matchPattern(operand, m_Constant())) {
      varying.push_back(operand);
      operands.push_back(evaluate(window, operand, tiles));
    }
  }
  Value tile = map(operands, SmallVector<int64_t>(window.sizes.size(), 1),
                   scalar.getType(), [&](ValueRange elements) {
                     IRMapping mapping;
                     mapping.map(varying, elements);
                     for (Value operand : inner->getOperands())
                       if (!mapping.contains(operand))
                         b.clone(*operand.getDefiningOp(), mapping);
                     return b.clone(*inner, mapping)->getResult(0);
                   });
  return tiles[scalar] = tile;
}

/// The tile of a scalar, with `instead` where its term does not exist. A load
/// that the masks reach is 0 there already.
Value TermBuilder::keepExisting(Window &window, Value scalar, Tiles &tiles,
                                double instead) {
  Value source = scalar;
  if (auto widened = scalar.getDefiningOp<arith::ExtFOp>())
    source = widened.getIn();
  auto element = dyn_cast<BlockArgument>(source);
  bool isFilled = element && instead == 0;
  Values operands = {evaluate(window, scalar, tiles)};
  IndexSet varying = accesses.getIndices(scalar);
  SmallVector<Mask> masks = getMasks(
      window, accesses.numTensors + (element ? element.getArgNumber() : 0),
      /*always=*/!isFilled);
  llvm::erase_if(masks, [&](const Mask &mask) {
    return llvm::any_of(accesses.held, [&](int64_t index) {
      return accesses.getIndices(mask.subscript)[index] && !varying[index];
    });
  });
  // Beyond the end of an index, a lookup that has it reads as padding.
  IndexSet implied(accesses.getNumIndices());
  for (const Mask &mask : masks)
    if (mask.subscript.index < 0)
      implied |= accesses.getIndices(mask.subscript);
  for (const Mask &mask : masks)
    if (!mask.subscript.isPlainIndex() || !implied[mask.subscript.index])
      operands.push_back(createMaskTile(window, mask));
  if (operands.size() == 1)
    return operands[0];
  return combine(operands, [&](ValueRange elements) {
    return applyMasks(elements[0], elements.drop_front(),
                      createNumber(b, b.getLoc(), sum, instead));
  });
}

/// A term counts once for each value of a summed index, even one that it lacks.
Value TermBuilder::spread(const Window &window, Value tile, Value scalar) {
  IndexSet lacked = accesses.getReduced();
  if (int64_t segment = op.getScheduleAttr().getSegment(); segment >= 0)
    lacked.set(segment);
  lacked.reset(accesses.getIndices(scalar));
  SmallVector<int64_t> shape = getShape(tile);
  for (unsigned index : lacked.set_bits())
    if (!llvm::is_contained(accesses.held, index))
      shape[index] = window.sizes[index];
  return shape == getShape(tile)
             ? tile
             : map(tile, shape, sum,
                   [](ValueRange elements) { return elements[0]; });
}

/// Any `weights` are 0 where the term does not exist, and are spread out.
Value TermBuilder::addValues(Window &window, Value scalar, Tiles &tiles,
                             Value sums, Value weights) {
  if (weights && matchPattern(scalar, m_OneFloat()))
    return sumInto(weights, sums);
  if (weights)
    return sumInto({weights, keepExisting(window, scalar, tiles, 0)}, sums);
  auto product = scalar.getDefiningOp<arith::MulFOp>();
  if (!product || isLone() || isExtreme(op.getCombiner()))
    return sumInto(
        spread(window, keepExisting(window, scalar, tiles, nothing), scalar),
        sums);
  Value left = keepExisting(window, product.getLhs(), tiles, 0);
  Value right = keepExisting(window, product.getRhs(), tiles, 0);
  return sumInto({spread(window, left, scalar), right}, sums);
}

Values TermBuilder::addRegionTerms(Window &window, ValueRange sums) {
  Tiles tiles;
  Values results;
  for (auto [scalar, own] :
       llvm::zip_equal(op.getTermBlock()->back().getOperands(), sums))
    results.push_back(addValues(window, scalar, tiles, own));
  return results;
}

//===----------------------------------------------------------------------===//
// Softmax
//===----------------------------------------------------------------------===//

/// Sums that are kept in f64 may still have scores of f32.
static Value createLowest(ImplicitLocOpBuilder &b, IndirectEinsumOp op) {
  Value score = op.getTerm();
  bool isNarrow =
      score.getType().isF32() || score.getDefiningOp<arith::ExtFOp>();
  return createNumber(b, b.getLoc(), score.getType(),
                      isNarrow ? -FLT_MAX : -DBL_MAX);
}

/// exp(score - top), and 0 where both are -Inf. It is at most 1, so the error
/// of a quick exp, which grows as the weight shrinks, is lost in the sum.
Value TermBuilder::createWeights(Value scores, Value top) {
  Value shift = combine(top, [&](ValueRange elements) -> Value {
    return arith::MaximumFOp::create(b, elements[0], createLowest(b, op));
  });
  return combine({scores, shift}, [&](ValueRange elements) -> Value {
    return math::ExpOp::create(
        b, arith::SubFOp::create(b, elements[0], elements[1]),
        arith::FastMathFlags::afn);
  });
}

/// The sums so far are scaled to the new maximum.
Values TermBuilder::addScored(Window &window, ValueRange sums) {
  Tiles tiles;
  Value score = op.getTerm(), plain = evaluate(window, score, tiles);
  Value scores =
      spread(window, keepExisting(window, score, tiles, -HUGE_VAL), score);
  Tiles raised = {{score, combine(plain, [&](ValueRange elements) -> Value {
                     return arith::MaximumFOp::create(b, elements[0],
                                                      createLowest(b, op));
                   })}};
  Values results = {sumInto(keepExisting(window, score, raised, -HUGE_VAL),
                            sums[0], Combiner::Max)};
  Value scale = createWeights(sums[0], results[0]);
  Value weights = createWeights(scores, results[0]);
  for (auto [scalar, own] : llvm::drop_begin(
           llvm::zip_equal(op.getTermBlock()->back().getOperands(), sums))) {
    Value scaled = combine({own, scale}, [&](ValueRange elements) {
      return createMultiply(b, b.getLoc(), elements[0], elements[1]);
    });
    results.push_back(addValues(window, scalar, tiles, scaled, weights));
  }
  return results;
}

//===----------------------------------------------------------------------===//
// Whole sums
//===----------------------------------------------------------------------===//

SmallVector<IndexSet> TermBuilder::getSumIndices() const {
  IndirectEinsumOp own = op;
  Block *term = own.getTermBlock();
  SmallVector<IndexSet> all = accesses.getSumIndices(term, own.getCombiner());
  IndexSet summed = accesses.getReduced();
  for (auto [indices, scalar] : llvm::zip(all, term->back().getOperands())) {
    indices |= summed;
    for (int64_t index : accesses.held)
      if (summed[index] && !accesses.getIndices(scalar)[index])
        indices.reset(index);
    if (own.getCombiner() == Combiner::Softmax)
      indices |= all[0];
  }
  return all;
}

Values TermBuilder::collapse(ValueRange sums) {
  IndexSet reduced = accesses.getReduced();
  bool hasScore = op.getCombiner() == Combiner::Softmax;
  Values totals;
  Value scale;
  for (Value tile : sums) {
    SmallVector<int64_t> shape = getShape(tile);
    for (unsigned index : reduced.set_bits())
      shape[index] = 1;
    if (shape == getShape(tile)) {
      totals.push_back(tile);
    } else if (hasScore && totals.empty()) {
      totals.push_back(sumInto(tile, createStart(shape, true), Combiner::Max));
      scale = createWeights(tile, totals[0]);
    } else {
      if (scale)
        tile = combine({tile, scale}, [&](ValueRange elements) {
          return createMultiply(b, b.getLoc(), elements[0], elements[1]);
        });
      totals.push_back(sumInto(tile, createStart(shape)));
    }
  }
  return totals;
}

Values TermBuilder::finish(const Window &window, ValueRange sums,
                           ValueRange rows) {
  Block *block = op.getFinishBlock();
  Window cell = window.getBox();
  for (auto [tensor, tile] :
       llvm::zip_equal(getTensors(accesses.getOutput().subscripts), rows))
    cell.tiles[tensor] = tile;
  Values given = sums, results;
  for (const Access &late : accesses.late)
    given.push_back(gatherStored(cell, accesses.all.size(), late, {}));
  Tiles tiles;
  for (auto [element, tile] : llvm::zip_equal(block->getArguments(), given))
    tiles[element] = tile;
  for (auto [output, scalar] :
       llvm::zip_equal(accesses.listOutputs(), block->back().getOperands())) {
    Value tile = evaluate(cell, scalar, tiles);
    SmallVector<int64_t> shape = getShape(tile);
    IndexSet indices = accesses.getIndices(output);
    for (unsigned index : indices.set_bits())
      shape[index] = cell.sizes[index];
    results.push_back(
        shape == getShape(tile)
            ? tile
            : map(tile, shape, scalar.getType(),
                  [](ValueRange elements) { return elements[0]; }));
  }
  return results;
}

} // namespace mlir::insum
