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
#include "mlir/IR/Matchers.h"
#include "llvm/Support/SaveAndRestore.h"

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
  Combiner combiner = across.getMax() ? Combiner::Max : Combiner::Add;
  double start = across.getMax() ? getIdentity(combiner) : -0.0;
  if (tiles.size() > 1 || whole != getShape(source))
    source = map(tiles, whole, type, [&](ValueRange elements) {
      return applyMasks(
          elements[0], elements.drop_front(),
          createNumber(b, b.getLoc(), type, across.getMax() ? start : 0));
    });
  llvm::SaveAndRestore own(sum, type);
  for (int64_t index : across.getIndices()) {
    if (std::exchange(whole[index], 1) == 1)
      continue;
    source = sumInto(
        source,
        createNumber(b, b.getLoc(), RankedTensorType::get(whole, type), start),
        combiner);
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
  // A quick quotient is a product with a reciprocal, of which few may do.
  if (auto quotient = dyn_cast<arith::DivFOp>(inner);
      quotient && quotient.getFastmath() == arith::FastMathFlags::afn &&
      op.getScheduleAttr().getFamily() == Family::Tiles && op.isWide()) {
    Value divisor = evaluate(window, quotient.getRhs(), tiles);
    Value tile = combine(divisor, [&](ValueRange elements) -> Value {
      return arith::DivFOp::create(b, createNumber(b, b.getLoc(), sum, 1),
                                   elements[0], arith::FastMathFlags::afn);
    });
    if (!matchPattern(quotient.getLhs(), m_OneFloat()))
      tile = times(evaluate(window, quotient.getLhs(), tiles), tile);
    return tiles[scalar] = tile;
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
      indices |= all[&indices > &all[1]];
  }
  return all;
}

SmallVector<int64_t> TermBuilder::getCollapsedShape(Value tile) const {
  SmallVector<int64_t> shape = getShape(tile);
  IndexSet reduced = accesses.getReduced();
  for (unsigned index : reduced.set_bits())
    shape[index] = 1;
  return shape;
}

Value TermBuilder::addLanes(Value tile) {
  SmallVector<int64_t> shape = getCollapsedShape(tile);
  return shape == getShape(tile) ? tile : sumInto(tile, createStart(shape));
}

Values TermBuilder::collapse(ValueRange sums) {
  if (op.getCombiner() == Combiner::Softmax)
    return collapseScored(sums);
  return llvm::map_to_vector<6>(sums,
                                [&](Value tile) { return addLanes(tile); });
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
