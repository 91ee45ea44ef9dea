//===- MatrixTerms.cpp - The terms of a worker on tensor cores ------------===//
//
// A mask along one matrix's free index can only zero that matrix, and so an Inf
// in the other would reach sums that do not have its term. The same goes for a
// hole, an outer factor and a scale. What leaks in this way is always a NaN or
// an Inf, so a sum that comes out finite is right, and any other is computed
// again, term by term. So is one whose split matrices overflow.
//
//===----------------------------------------------------------------------===//

#include "Dialect/Insum/Analysis/Schedules.h"
#include "Dialect/Insum/Analysis/Statements.h"
#include "Terms.h"
#include "insum/Dialect/Insum/IR/Bitmap.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

namespace mlir::insum {

/// A matrix is split after this factor, so that the last part of the smallest
/// f32 is a bf16 still.
static constexpr double kScaleOfParts = 0x1p16;

bool TermBuilder::fitsMatrix(const Mask &mask, const MatrixProduct &product,
                             unsigned side) {
  return !accesses.getIndices(mask.subscript)[product.free[1 - side]];
}

/// Gathers a 2:4 matrix and its bitmap as they are stored, each from a window
/// that is shorter along the contracted index.
Value TermBuilder::createExpansion(Window &window, const MatrixProduct &product,
                                   ValueRange masks) {
  int64_t k = product.contracted;
  auto gatherShortened = [&](unsigned position, int64_t cells) {
    Access access = accesses.all[position];
    for (Subscript &subscript : access.subscripts)
      if (accesses.getIndices(subscript)[k])
        subscript = {k};
    Window part = window;
    part.sizes[k] /= cells;
    for (Value *place : {&part.origin[k], &part.limits[k]})
      if (*place)
        *place = b.createOrFold<arith::DivUIOp>(
            *place, arith::ConstantIndexOp::create(b, cells));
    return gatherStored(part, position, access, masks);
  };
  unsigned factor = product.sides[product.sparseSide][0];
  Value values = gatherShortened(factor, 2);
  auto type = cast<ShapedType>(values.getType());
  SmallVector<int64_t> shape(type.getShape());
  shape[k] *= 2;
  return ExpandOp::create(
      b, type.clone(shape), values,
      gatherShortened(accesses.all[factor].subscripts.back().tensor,
                      kBitmapCells),
      k);
}

Value TermBuilder::multiplyTiles(ValueRange tiles, ValueRange masks,
                                 Type element, double scale) {
  SmallVector<Value> all = tiles;
  llvm::append_range(all, masks);
  return map(all, SmallVector<int64_t>(accesses.getNumIndices(), 1), element,
             [&](ValueRange elements) {
               return applyMasks(multiply(b, b.getLoc(),
                                          elements.take_front(tiles.size()),
                                          element, scale),
                                 elements.drop_front(tiles.size()));
             });
}

/// Tensor cores read their operands from shared memory. A lone factor can be
/// copied there without passing through registers, if its gather takes the
/// masks. A matrix that is to be split comes scaled.
Value TermBuilder::createMatrix(Window &window, const MatrixProduct &product,
                                unsigned side) {
  ArrayRef<unsigned> factors = product.sides[side];
  bool lone = factors.size() == 1;
  SmallVector<Value> masks;
  for (const Mask &mask : getMasks(window, factors, /*always=*/!lone))
    if (fitsMatrix(mask, product, side))
      masks.push_back(createMaskTile(window, mask));
  if (int(side) == product.sparseSide && llvm::none_of(masks, [&](Value mask) {
        return cast<ShapedType>(mask.getType()).getDimSize(product.contracted) >
               1;
      }))
    return createExpansion(window, product, masks);
  SmallVector<Value> tiles;
  for (unsigned factor : factors)
    tiles.push_back(
        gather(window, factor, lone ? ValueRange(masks) : ValueRange()));
  if (lone)
    masks.clear();
  if (product.parts[side] == 1)
    return lone && getElementTypeOrSelf(tiles[0]) == product.element
               ? tiles[0]
               : multiplyTiles(tiles, masks, product.element, 1);

  // What is the same for every row is done once. A masked weight of 0 may then
  // meet an Inf, and such a sum is computed again.
  auto takeShared = [&](SmallVector<Value> &all) {
    auto isShared = [&](Value tile) {
      return cast<ShapedType>(tile.getType()).getDimSize(product.free[side]) ==
             1;
    };
    SmallVector<Value> shared = llvm::filter_to_vector(all, isShared);
    llvm::erase_if(all, isShared);
    return shared;
  };
  SmallVector<Value> weights = takeShared(tiles);
  if (weights.empty())
    return multiplyTiles(tiles, masks, sum, kScaleOfParts);
  tiles.push_back(
      multiplyTiles(weights, takeShared(masks), sum, kScaleOfParts));
  return multiplyTiles(tiles, masks, sum, 1);
}

/// Each part is what the earlier ones leave, rounded.
SmallVector<Value> TermBuilder::split(Value matrix, int count) {
  if (count == 1)
    return {matrix};
  SmallVector<int64_t> unit(accesses.getNumIndices(), 1);
  Value rest = matrix;
  SmallVector<Value> parts;
  for (int part = 0; part < count; ++part) {
    if (part > 0)
      rest =
          map({rest, parts.back()}, unit, sum, [&](ValueRange both) -> Value {
            return arith::SubFOp::create(
                b, both[0], arith::ExtFOp::create(b, sum, both[1]));
          });
    parts.push_back(
        map(rest, unit, b.getBF16Type(), [&](ValueRange element) -> Value {
          return arith::TruncFOp::create(b, b.getBF16Type(), element[0]);
        }));
  }
  return parts;
}

/// The sums of one step alone. Tensor cores round towards zero, so a long sum
/// would drift if they kept it.
Value TermBuilder::multiplyParts(ValueRange matrices,
                                 const MatrixProduct &product) {
  SmallVector<int64_t> shape(accesses.getNumIndices(), 1);
  for (auto [index, matrix] : llvm::zip_equal(product.free, matrices))
    shape[index] = cast<ShapedType>(matrix.getType()).getDimSize(index);
  SmallVector<Value> left = split(matrices[0], product.parts[0]);
  SmallVector<Value> right = split(matrices[1], product.parts[1]);
  Value sums = createStart(shape);
  for (auto [first, second] : product.listPairs())
    sums = sumInto({left[first], right[second]}, sums);
  return sums;
}

Value TermBuilder::multiplyMatrices(Window &window,
                                    const MatrixProduct &product, Value sums) {
  SmallVector<Value> matrices = {createMatrix(window, product, 0),
                                 createMatrix(window, product, 1)};
  if (product.scales.empty() && !product.isSplit())
    return sumInto(matrices, sums);
  SmallVector<int64_t> unit(window.sizes.size(), 1);
  SmallVector<Value> tiles = {sums, multiplyParts(matrices, product)};
  for (unsigned factor : product.scales) {
    Value &tile = tiles.emplace_back(gather(window, factor, {}));
    if (getElementTypeOrSelf(tile) != sum)
      tile = map(tile, unit, sum, [&](ValueRange element) {
        return convertNumber(b, b.getLoc(), element[0], sum);
      });
  }
  return map(tiles, unit, sum, [&](ValueRange elements) -> Value {
    return arith::AddFOp::create(
        b, elements[0], multiply(b, b.getLoc(), elements.drop_front(), sum, 1));
  });
}

bool TermBuilder::mayLeak(const Window &window, const MatrixProduct &product) {
  if (sum.isInteger())
    return false;
  if (!product.outer.empty() || !product.scales.empty() || product.isSplit() ||
      hasHoles(accesses) || std::isinf(float(*matchProduct(op))))
    return true;
  for (unsigned side : {0, 1})
    for (const Mask &mask : getMasks(window, product.sides[side], false))
      if (!fitsMatrix(mask, product, side))
        return true;
  return false;
}

Value TermBuilder::finishMatrices(Window &window, const MatrixProduct &product,
                                  Value sums,
                                  function_ref<Value()> sumExactly) {
  SmallVector<int64_t> unit(window.sizes.size(), 1);
  if (product.isSplit()) {
    double back = std::pow(kScaleOfParts,
                           -(product.parts[0] > 1) - (product.parts[1] > 1));
    sums = map(sums, unit, sum, [&](ValueRange element) {
      return multiply(b, b.getLoc(), element, sum, back);
    });
  }
  if (double scale = *matchProduct(op); scale != 1 || !product.outer.empty()) {
    SmallVector<Value> tiles = {sums};
    for (unsigned factor : product.outer)
      tiles.push_back(getTile(window, factor));
    sums = map(tiles, unit, sum, [&](ValueRange elements) {
      return multiply(b, b.getLoc(), elements, sum, scale);
    });
  }
  if (!mayLeak(window, product))
    return sums;
  return map({sums, sumExactly()}, unit, sum, [&](ValueRange both) -> Value {
    Value zeroOrNaN = arith::SubFOp::create(b, both[0], both[0]);
    Value suspect = arith::CmpFOp::create(b, arith::CmpFPredicate::UNO,
                                          zeroOrNaN, zeroOrNaN);
    return arith::SelectOp::create(b, suspect, both[1], both[0]);
  });
}

} // namespace mlir::insum
