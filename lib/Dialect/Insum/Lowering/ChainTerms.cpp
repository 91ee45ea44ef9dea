//===- ChainTerms.cpp - Scores, weights and sums on tensor cores ----------===//
//
// A step multiplies the matrices of each score, computes the rest of the term
// on that tile, and rounds it to 16 bits as the left matrix of each sum. A
// softmax keeps each row's largest score so far, and scales its sums down when
// that rises. Any other weights in f16 could overflow or vanish, so each row of
// them has a *unit*, a power of two that rises with them in the same way.
//
//===----------------------------------------------------------------------===//

#include "Dialect/Insum/Analysis/Statements.h"
#include "Flushes.h"
#include "Terms.h"
#include "mlir/Analysis/SliceAnalysis.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/SmallVectorExtras.h"

namespace mlir::insum {

using Values = SmallVector<Value>;

static SmallVector<int64_t> getShape(Value tile) {
  return llvm::to_vector(cast<ShapedType>(tile.getType()).getShape());
}

Value TermBuilder::countPositions(Window &window, const Access &access) {
  const Subscript &subscript = access.subscripts[0];
  SmallVector<int64_t> shape(window.sizes.size(), 1);
  shape[subscript.index] = window.sizes[subscript.index];
  Values blocks;
  if (subscript.tensor >= 0)
    blocks.push_back(getTile(window, subscript.tensor));
  Type element = access.type.getElementType();
  return map(blocks, shape, element, [&](ValueRange block) -> Value {
    Value position =
        arith::AddIOp::create(b, window.origin[subscript.index],
                              linalg::IndexOp::create(b, subscript.index));
    if (!block.empty())
      position = arith::AddIOp::create(
          b, position,
          arith::MulIOp::create(
              b, arith::IndexCastOp::create(b, b.getIndexType(), block[0]),
              arith::ConstantIndexOp::create(b, subscript.scale)));
    return arith::IndexCastOp::create(b, element, position);
  });
}

/// The smaller tiles are multiplied first. Gives null for no factor.
Value TermBuilder::multiplyAll(Window &window, ArrayRef<Value> scalars,
                               Tiles &tiles, Value first) {
  Values all;
  for (Value scalar : scalars)
    if (!first || !matchPattern(scalar, m_OneFloat()))
      all.push_back(evaluate(window, scalar, tiles));
  if (first)
    all.push_back(first);
  Value product;
  for (bool isWhole : {false, true})
    for (Value tile : all)
      if (isWhole == (llvm::count(getShape(tile), 1) + 1 < window.sizes.size()))
        product = product ? times(product, tile) : tile;
  return product;
}

/// The masks of rows and columns. A bad index value is reported, and gathers
/// zeros. So one that cannot be padding needs only the masks of its position.
/// Any other is -1 where its position fails, and so stands for those too.
SmallVector<TermBuilder::Mask> TermBuilder::getChainMasks(const Window &window,
                                                          const Chain &chain) {
  SmallVector<Mask> all = getMasks(window, {}, /*always=*/true), masks;
  for (size_t next = 0; next < all.size(); ++next) {
    const Subscript own = all[next].subscript;
    if (accesses.getIndices(own).anyCommon(chain.features) ||
        llvm::any_of(masks, [&](Mask &seen) { return seen.subscript == own; }))
      continue;
    if (own.index >= 0 || accesses.all[own.tensor].facts.getPadded() ||
        accesses.all[own.tensor].facts.getInBounds()) {
      masks.push_back(all[next]);
      continue;
    }
    const Access &lookup = accesses.all[own.tensor];
    for (auto [axis, position] : llvm::enumerate(lookup.subscripts))
      if (canFail(position) &&
          !accesses.reaches(accesses.getOutput(), position))
        all.push_back({position, lookup.value, unsigned(axis)});
  }
  auto isNeeded = [&](const Mask &mask) {
    return llvm::none_of(masks, [&](const Mask &other) {
      int64_t tensor = other.subscript.tensor;
      return tensor >= 0 &&
             accesses.reaches(accesses.all[tensor], mask.subscript);
    });
  };
  return llvm::filter_to_vector(masks, isNeeded);
}

/// Whether it reads the position in a run, other than for the run's own row.
static bool movesInRun(const Accesses &accesses, const Subscript &subscript) {
  return subscript.index == 0 ||
         (subscript.tensor >= 0 &&
          accesses.getSortedRowTensor() != subscript.tensor &&
          llvm::any_of(accesses.all[subscript.tensor].subscripts,
                       [&](const Subscript &inner) {
                         return movesInRun(accesses, inner);
                       }));
}

/// Whether it drops the same rows in every step.
bool TermBuilder::padsRows(const Mask &mask, const Chain &chain) {
  IndexSet used = accesses.getIndices(mask.subscript);
  return mask.subscript.tensor >= 0 && used[chain.row] &&
         accesses.all[mask.subscript.tensor].facts.getPadded() &&
         !used.anyCommon(accesses.getReduced()) &&
         !used.anyCommon(chain.features) &&
         !(op.getRuns() && movesInRun(accesses, mask.subscript));
}

/// Puts `instead` in the columns that do not exist. Most steps have them all,
/// which a branch can tell from the last, unless each has an index of its own.
Values TermBuilder::maskColumns(Window &window, const Chain &chain,
                                ValueRange tiles, double instead) {
  SmallVector<Mask> masks = getChainMasks(window, chain);
  // maskRows clears such sums after the last step.
  if (llvm::all_of(chain.sums, [](auto &own) { return own.feature >= 0; }))
    llvm::erase_if(masks, [&](Mask &mask) { return padsRows(mask, chain); });
  if (masks.empty())
    return tiles;
  auto apply = [&] {
    Window inner = window;
    Values operands = {nullptr}, masked;
    for (const Mask &mask : masks)
      operands.push_back(createMaskTile(inner, mask));
    for (Value tile : tiles) {
      operands[0] = tile;
      masked.push_back(combine(operands, [&](ValueRange elements) {
        return applyMasks(elements[0], elements.drop_front(),
                          createNumber(b, b.getLoc(), sum, instead));
      }));
    }
    return masked;
  };
  Window last = window.getBox();
  last.origin[chain.column] = b.createOrFold<arith::AddIOp>(
      window.origin[chain.column],
      arith::ConstantIndexOp::create(b, window.sizes[chain.column] - 1));
  last.sizes[chain.column] = 1;
  Value isRagged = arith::ConstantIntOp::create(b, 0, 1);
  for (const Mask &mask : masks) {
    if (int64_t tensor = mask.subscript.tensor; tensor >= 0) {
      if (countElements(window, tensor) > 1)
        return apply();
      last.tiles[tensor] = getTile(window, tensor);
    }
    Value sign = tensor::ExtractOp::create(
        b, createMaskTile(last, mask),
        Values(last.sizes.size(), arith::ConstantIndexOp::create(b, 0)));
    isRagged = b.createOrFold<arith::OrIOp>(
        arith::CmpIOp::create(b, arith::CmpIPredicate::slt, sign,
                              createNumber(b, b.getLoc(), sign.getType(), 0)),
        isRagged);
  }
  auto branch = scf::IfOp::create(b, tiles.getTypes(), isRagged,
                                  /*withElseRegion=*/true);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(branch.thenBlock());
  scf::YieldOp::create(b, apply());
  b.setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(b, tiles);
  return branch.getResults();
}

bool TermBuilder::isScaled(const Chain &chain, const Chain::Product &own) {
  return chain.element.isF16() && own.feature >= 0 && !own.others.empty();
}

Values TermBuilder::startChain(const Window &window, const Chain &chain,
                               ValueRange sums) {
  SmallVector<int64_t> shape(window.sizes.size(), 1);
  shape[chain.row] = window.sizes[chain.row];
  Values carried = sums;
  for (const Chain::Product &own : chain.sums)
    if (isScaled(chain, own))
      carried.push_back(createNumber(
          b, b.getLoc(), RankedTensorType::get(shape, sum), 0x1p-100));
  return carried;
}

Values TermBuilder::endChain(const Chain &chain, ValueRange carried) {
  Values sums = carried.take_front(chain.sums.size());
  size_t next = sums.size();
  for (auto [own, total] : llvm::zip_equal(chain.sums, sums))
    if (isScaled(chain, own))
      total = times(total, carried[next++]);
  return sums;
}

/// Raises the unit until each weight is under 2^15 of it, and gives the weights
/// and the total in that.
void TermBuilder::rescale(Value &weights, Value &total, Value &unit) {
  auto number = [&](double value) {
    return createNumber(b, b.getLoc(), sum, value);
  };
  auto word = [&](int32_t value) {
    return arith::ConstantIntOp::create(b, value, 32);
  };
  auto getBits = [&](Value value) {
    return arith::BitcastOp::create(b, b.getI32Type(), value);
  };
  Value sizes = combine(weights, [&](ValueRange weight) -> Value {
    return math::AbsFOp::create(b, weight[0]);
  });
  Value top = sumInto(sizes, unit, Combiner::Max);
  Value raised = combine({top, unit}, [&](ValueRange both) -> Value {
    // An Inf or a NaN stays one.
    Value finite = arith::MinNumFOp::create(b, both[0], number(0x1p127));
    Value exponent = arith::AndIOp::create(b, getBits(finite), word(255 << 23));
    return arith::MaximumFOp::create(
        b, both[1],
        arith::BitcastOp::create(
            b, sum, arith::SubIOp::create(b, exponent, word(14 << 23))));
  });
  Value inverse = combine(raised, [&](ValueRange power) -> Value {
    return arith::BitcastOp::create(
        b, sum, arith::SubIOp::create(b, word(254 << 23), getBits(power[0])));
  });
  weights = times(weights, inverse);
  total = times(total, times(unit, inverse));
  unit = raised;
}

/// The matrix that the weights multiply. A column that another factor pads is
/// zeros, as its weight of 0 must meet no Inf.
Value TermBuilder::gatherSummed(Window &window, const Chain &chain,
                                const Chain::Product &own) {
  unsigned position = accesses.numTensors + own.right;
  Values masks;
  for (const Mask &mask : getMasks(window, position, /*always=*/false))
    if (IndexSet used = accesses.getIndices(mask.subscript);
        mask.subscript.tensor >= 0 && !used[chain.row] &&
        !used.anyCommon(chain.features))
      masks.push_back(createMaskTile(window, mask));
  return masks.empty() ? getTile(window, position)
                       : gather(window, position, masks);
}

/// For the same reason, a row that is padding gets sums of 0.
Values TermBuilder::maskRows(Window &window, const Chain &chain, Values sums) {
  Values tiles = {nullptr};
  for (const Mask &mask : getMasks(window, {}, /*always=*/true))
    if (padsRows(mask, chain))
      tiles.push_back(createMaskTile(window, mask));
  for (auto [own, total] : llvm::zip_equal(chain.sums, sums)) {
    if (tiles[0] = total; own.feature >= 0 && tiles.size() > 1)
      total = combine(tiles, [&](ValueRange elements) {
        return applyMasks(elements[0], elements.drop_front());
      });
  }
  return sums;
}

/// Whether it gives the weights of a softmax, of which the largest is 1.
static bool isWeight(math::ExpOp op) {
  return op.getFastmath() == arith::FastMathFlags::afn;
}

/// Whether the term only scales and adds those weights, so that subnormal ones
/// may be 0. A logarithm or a root of them would show the difference.
static bool onlyMultipliesWeights(Block &term) {
  SetVector<Operation *> later;
  for (math::ExpOp weight :
       llvm::make_filter_range(term.getOps<math::ExpOp>(), isWeight))
    getForwardSlice(weight.getResult(), &later);
  return llvm::all_of(later, [](Operation *op) {
    if (auto share = dyn_cast<arith::DivFOp>(op))
      return share.getFastmath() == arith::FastMathFlags::afn;
    return isa<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::NegFOp,
               arith::SelectOp, YieldOp>(op);
  });
}

Values TermBuilder::multiplyChain(Window &window, const Chain &chain,
                                  ValueRange sums) {
  SmallVector<int64_t> square(window.sizes.size(), 1);
  for (unsigned index : {chain.row, chain.column})
    square[index] = window.sizes[index];
  auto getMatrix = [&](unsigned factor) {
    return getTile(window, accesses.numTensors + factor);
  };
  Tiles tiles;
  Values products;
  for (const auto &[across, score] : chain.scores)
    products.push_back(sumInto(
        {getMatrix(score.left), getMatrix(score.right)},
        createNumber(b, b.getLoc(), RankedTensorType::get(square, sum), 0),
        Combiner::Add));
  for (auto [each, product] : llvm::zip_equal(chain.scores, products)) {
    Value scaled = multiplyAll(window, each.second.others, tiles, product);
    tiles[each.first] = scaled;
  }
  Values units = sums.drop_front(chain.sums.size());
  Value *unit = units.begin();
  sums = sums.take_front(chain.sums.size());
  auto add = [&](const Chain::Product &own, Value weights, Value total) {
    if (isScaled(chain, own))
      rescale(weights, total, *unit++);
    if (own.feature < 0)
      return sumInto(weights, total,
                     isExtreme(op.getCombiner()) ? op.getCombiner()
                                                 : Combiner::Add);
    Value narrow = map(weights, square, chain.element, [&](ValueRange weight) {
      return convertNumber(b, b.getLoc(), weight[0], chain.element);
    });
    return sumInto({narrow, gatherSummed(window, chain, own)}, total,
                   Combiner::Add);
  };

  llvm::scope_exit flush([&] {
    if (onlyMultipliesWeights(*op.getTermBlock()))
      b.getBlock()->walk([&](math::ExpOp weight) {
        if (isWeight(weight))
          weight->setAttr(kFlushesAttrName, b.getUnitAttr());
      });
  });
  Values results;
  if (op.getCombiner() != Combiner::Softmax) {
    for (auto [own, total] : llvm::zip_equal(chain.sums, sums)) {
      Value weights = multiplyAll(window, own.others, tiles);
      results.push_back(
          add(own, maskColumns(window, chain, weights, nothing)[0], total));
    }
    results.append(units);
    return results;
  }

  // A row's maximum is finite once it has a term, even one whose score is -Inf.
  Value scores = multiplyAll(window, chain.sums[0].others, tiles);
  scores = maskColumns(window, chain, scores, -HUGE_VAL)[0];
  Value least = findAnyTerm(window, chain);
  auto raise = [&](Value tile) {
    return combine({tile, least}, [&](ValueRange both) -> Value {
      return arith::MaximumFOp::create(b, both[0], both[1]);
    });
  };
  Value top = getShape(least)[chain.column] > 1
                  ? sumInto(raise(scores), sums[0], Combiner::Max)
                  : raise(sumInto(scores, sums[0], Combiner::Max));
  Value scale = createWeights(sums[0], top),
        weights = createWeights(scores, top);
  results = {top, sumInto(weights, times(sums[1], scale), Combiner::Add)};
  for (auto [own, total] :
       llvm::drop_begin(llvm::zip_equal(chain.sums, sums), 2)) {
    Value scaled = multiplyAll(window, own.others, tiles, weights);
    if (!own.others.empty())
      scaled = maskColumns(window, chain, scaled, 0)[0];
    results.push_back(add(own, scaled, times(total, scale)));
  }
  results.append(units);
  return results;
}

/// The lowest finite score where a column exists, and else -Inf. The step's
/// first stands for all, unless each has an index of its own.
Value TermBuilder::findAnyTerm(Window &window, const Chain &chain) {
  Window first = window.getBox();
  bool hasGaps = llvm::any_of(getChainMasks(window, chain), [&](Mask mask) {
    int64_t tensor = mask.subscript.tensor;
    return tensor >= 0 &&
           accesses.getIndices(accesses.all[tensor])[chain.column];
  });
  if (hasGaps) {
    first = window;
  } else {
    first.sizes[chain.column] = 1;
    first.limits[chain.column] = nullptr;
  }
  Values signs;
  for (const Mask &mask : getChainMasks(first, chain)) {
    if (int64_t tensor = mask.subscript.tensor;
        tensor >= 0 && countElements(window, tensor) == 1)
      first.tiles[tensor] = getTile(window, tensor);
    signs.push_back(createMaskTile(first, mask));
  }
  return map(signs, SmallVector<int64_t>(first.sizes.size(), 1), sum,
             [&](ValueRange elements) {
               return applyMasks(createLowest(), elements,
                                 createNumber(b, b.getLoc(), sum, -HUGE_VAL));
             });
}

Values TermBuilder::collapseChain(ValueRange sums) {
  Values totals = sums;
  if (op.getCombiner() != Combiner::Softmax)
    return totals;
  Value share = combine(sums[1], [&](ValueRange total) -> Value {
    Value one = createNumber(b, b.getLoc(), sum, 1);
    return arith::DivFOp::create(b, one,
                                 arith::MaximumFOp::create(b, total[0], one),
                                 arith::FastMathFlags::afn);
  });
  for (Value &tile : MutableArrayRef(totals).drop_front(2))
    tile = times(tile, share);
  return totals;
}

} // namespace mlir::insum
