//===- SoftmaxTerms.cpp - A softmax and its means, in one pass ------------===//
//
// A lane keeps the largest score so far, the total of the weights, and each
// weighted sum in units of a power of two above that total. So a sum is never
// larger than its values, and a change of unit rounds nothing.
//
//===----------------------------------------------------------------------===//

#include "Terms.h"
#include "insum/Dialect/Insum/IR/Numbers.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"
#include <cfloat>

namespace mlir::insum {

using Values = SmallVector<Value>;

/// Sums that are kept in f64 may still have scores of f32.
Value TermBuilder::createLowest() {
  Value score = op.getTerm();
  bool isNarrow =
      score.getType().isF32() || score.getDefiningOp<arith::ExtFOp>();
  return createNumber(b, b.getLoc(), score.getType(),
                      isNarrow ? -FLT_MAX : -DBL_MAX);
}

/// The bits of 2 * total + 1 without its fraction, or those of its reciprocal.
static Value createUnit(ImplicitLocOpBuilder &b, Value total, bool inverts) {
  Type type = total.getType();
  Type bits = b.getIntegerType(type.getIntOrFloatBitWidth());
  auto get = [&](double value) {
    return createNumber(b, b.getLoc(), type, value);
  };
  auto getBits = [&](Value value) {
    return b.createOrFold<arith::BitcastOp>(bits, value);
  };
  Value above = getBits(math::FmaOp::create(b, total, get(2), get(1)));
  Value unit = arith::AndIOp::create(b, above, getBits(get(HUGE_VAL)));
  if (inverts) {
    Value one = getBits(get(1));
    unit =
        arith::SubIOp::create(b, b.createOrFold<arith::AddIOp>(one, one), unit);
  }
  return arith::BitcastOp::create(b, type, unit);
}

/// exp(score - top), and 0 where both are -Inf. It is at most 1, so the error
/// of a quick exp, which grows as the weight shrinks, is lost in the sum.
Value TermBuilder::createWeights(Value scores, Value top) {
  Value shift = combine(top, [&](ValueRange elements) -> Value {
    return arith::MaximumFOp::create(b, elements[0], createLowest());
  });
  return combine({scores, shift}, [&](ValueRange elements) -> Value {
    return math::ExpOp::create(
        b, arith::SubFOp::create(b, elements[0], elements[1]),
        arith::FastMathFlags::afn);
  });
}

Value TermBuilder::times(Value left, Value right) {
  return combine({left, right}, [&](ValueRange elements) {
    return createMultiply(b, b.getLoc(), elements[0], elements[1]);
  });
}

/// The sums so far are scaled to the new maximum and the new unit.
Values TermBuilder::addScored(Window &window, ValueRange sums) {
  Tiles tiles;
  ValueRange scalars = op.getTermBlock()->back().getOperands();
  Value score = scalars[0], plain = evaluate(window, score, tiles);
  Value scores =
      spread(window, keepExisting(window, score, tiles, -HUGE_VAL), score);
  bool hasMass = !matchPattern(scalars[1], m_OneFloat());
  // Without mass, it may stand for a piece of a row that had no term.
  Value mass = hasMass ? evaluate(window, scalars[1], tiles) : plain;
  Tiles raised = {
      {score, combine({plain, mass}, [&](ValueRange both) -> Value {
         Value finite = arith::MaximumFOp::create(b, both[0], createLowest());
         if (!hasMass)
           return finite;
         Value isEmpty =
             arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ, both[1],
                                   createNumber(b, b.getLoc(), sum, 0));
         return arith::SelectOp::create(b, isEmpty, both[0], finite);
       })}};
  Value top = sumInto(keepExisting(window, score, raised, -HUGE_VAL), sums[0],
                      Combiner::Max);
  Value scale = createWeights(sums[0], top);
  Value weights = createWeights(scores, top);
  if (hasMass)
    weights = times(weights, keepExisting(window, scalars[1], tiles, 0));
  Values results = {top, sumInto(weights, times(sums[1], scale))};
  if (sums.size() == 2)
    return results;

  auto getUnit = [&](Value total, bool inverts) {
    return combine(total, [&](ValueRange elements) {
      return createUnit(b, elements[0], inverts);
    });
  };
  Value inverse = getUnit(results[1], /*inverts=*/true);
  scale = times(times(getUnit(sums[1], /*inverts=*/false), inverse), scale);
  weights = times(weights, inverse);
  for (auto [scalar, own] : llvm::drop_begin(llvm::zip_equal(scalars, sums), 2))
    results.push_back(
        addValues(window, scalar, tiles, times(own, scale), weights));
  return results;
}

Values TermBuilder::collapseScored(ValueRange sums) {
  Value top = sums[0], scale;
  SmallVector<int64_t> shape = getCollapsedShape(top);
  if (cast<ShapedType>(top.getType()).getShape() != ArrayRef(shape)) {
    top = sumInto(top, createStart(shape, /*isScore=*/true), Combiner::Max);
    scale = createWeights(sums[0], top);
  }
  auto rescale = [&](Value tile) { return scale ? times(tile, scale) : tile; };
  Values totals = {top, addLanes(rescale(sums[1]))};
  if (sums.size() == 2)
    return totals;
  Value share =
      rescale(combine({sums[1], totals[1]}, [&](ValueRange elements) -> Value {
        Value unit = createUnit(b, elements[0], /*inverts=*/false);
        Value divisor = arith::MaximumFOp::create(
            b, elements[1], createNumber(b, b.getLoc(), sum, 1));
        return arith::DivFOp::create(b, unit, divisor,
                                     arith::FastMathFlags::afn);
      }));
  for (Value tile : sums.drop_front(2))
    totals.push_back(addLanes(times(tile, share)));
  return totals;
}

} // namespace mlir::insum
