//===- Ramps.cpp - Comparing positions within a tile ----------------------===//
//
// In a mask such as `j <= i`, a thread's elements differ by constants. So it
// finds one difference, and compares that with a constant for each element.
// Otherwise LLVM would keep each element's position in two registers, from step
// to step.
//
//===----------------------------------------------------------------------===//

#include "Distributor.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include <cmath>
#include <numeric>

namespace mlir::insum {

using Predicate = arith::CmpIPredicate;

/// An index is below the first, and two ramps below the second have a
/// difference.
static constexpr double kLargestIndex = 0x1p48, kLargestRamp = 0x1p61;
/// Beside constants that are smaller, a number may be clamped to twice this.
static constexpr int64_t kLargestStep = 1 << 29;

static bool is64Bits(Type type) { return type.isIndex() || type.isInteger(64); }

/// `left + factor * right`.
static Ramp addMultiple(Emit &b, Ramp left, const Ramp &right, int64_t factor) {
  left.base = b.add(left.base, b.mul(right.base, factor));
  for (auto [slope, other] : llvm::zip_equal(left.slopes, right.slopes))
    slope += double(factor) * other;
  left.largest += std::abs(double(factor)) * right.largest;
  return left;
}

static Ramp getLevel(Value base, size_t rank, double largest) {
  return {base, SmallVector<double>(rank), largest};
}

static std::optional<Ramp> getLevel(Emit &b, Value scalar, size_t rank) {
  Type type = scalar.getType();
  if (std::optional<int64_t> known = getConstantIntValue(scalar);
      known && is64Bits(type))
    return getLevel(b.index(*known), rank, std::abs(double(*known)));
  if (!type.isIndex() && !type.isInteger(32))
    return std::nullopt;
  return getLevel(b.toIndex(scalar), rank,
                  type.isIndex() ? kLargestIndex : 0x1p31);
}

std::optional<Ramp> Distributor::findRamp(Value value) {
  if (auto known = ramps.find(value); known != ramps.end())
    return known->second;
  size_t rank = getTileShape(value).size();
  if (APInt known; matchPattern(value, m_ConstantInt(&known)))
    return getLevel(b, b.index(known.getSExtValue()), rank);
  if (auto splat = value.getDefiningOp<tensor::SplatOp>())
    return getLevel(b, scalars.lookup(splat.getInput()), rank);
  if (getTileType(value).getNumElements() == 1)
    return getLevel(b, getTile(value).registers[0], rank);
  return std::nullopt;
}

void Distributor::noteRamp(Operation *op) {
  Value result = op->getResult(0);
  ArrayRef<int64_t> shape = getTileShape(result);
  if (kernel.schedule.getFamily() != Family::Tiles)
    return;
  auto get = [&](unsigned number) { return findRamp(op->getOperand(number)); };
  Type element = getElementTypeOrSelf(result);
  std::optional<Ramp> ramp;
  if (auto iota = dyn_cast<IotaOp>(op)) {
    int64_t axis = iota.getAxis();
    ramp = getLevel(getOffset(*getTile(result).distribution, axis),
                    shape.size(), double(shape[axis]));
    ramp->slopes[axis] = shape[axis] > 1;
  } else if (isa<BroadcastOp, ConvertLayoutOp>(op) && element.isIntOrIndex()) {
    ramp = get(0);
  } else if (!is64Bits(element)) {
    return;
  } else if (isa<arith::IndexCastOp, arith::ExtSIOp>(op)) {
    ramp = get(0);
  } else if (isa<arith::AddIOp, arith::SubIOp>(op)) {
    if (auto left = get(0), right = get(1); left && right)
      ramp = addMultiple(b, *left, *right, isa<arith::AddIOp>(op) ? 1 : -1);
  } else if (isa<arith::MulIOp>(op)) {
    for (unsigned side : {0, 1})
      if (auto own = get(side), other = get(1 - side);
          own && other && other->getConstant())
        ramp = addMultiple(b, getLevel(b.index(0), shape.size(), 0), *own,
                           *other->getConstant());
  }
  if (ramp && ramp->largest < kLargestRamp)
    ramps[result] = *ramp;
}

std::optional<int64_t> Ramp::getConstant() const {
  return isLevel() ? getConstantIntValue(base) : std::nullopt;
}

bool Distributor::compareRamps(arith::CmpIOp op) {
  if (kernel.schedule.getFamily() != Family::Tiles ||
      !is64Bits(getElementTypeOrSelf(op.getLhs())))
    return false;
  auto magnitude = op.getLhs().getDefiningOp<math::AbsIOp>();
  std::optional<Ramp> left = findRamp(magnitude ? magnitude.getOperand()
                                                : op.getLhs()),
                      right = findRamp(op.getRhs());
  if (!left || !right || (left->isLevel() && right->isLevel()))
    return false;
  Predicate predicate = op.getPredicate();
  ArrayRef<int64_t> shape = getTileShape(op);
  for (const Ramp &ramp : {*left, *right}) {
    double span = 0;
    for (auto [slope, size] : llvm::zip_equal(ramp.slopes, shape))
      span += std::abs(slope) * double(size);
    if (2 * span >= kLargestStep || ramp.largest >= kLargestRamp)
      return false;
  }
  if (predicate >= Predicate::ult ||
      (magnitude && (!right->getConstant() || right->largest >= kLargestStep)))
    return false;

  Ramp difference = magnitude ? *left : addMultiple(b, *left, *right, -1);
  Value base = b.toI32(b.createOrFold<arith::MinSIOp>(
      b.createOrFold<arith::MaxSIOp>(difference.base,
                                     b.index(-2 * kLargestStep)),
      b.index(2 * kLargestStep)));
  auto compare = [&](ArrayRef<int64_t> at) -> Value {
    auto step = int64_t(std::inner_product(at.begin(), at.end(),
                                           difference.slopes.begin(), 0.0));
    if (!magnitude)
      return b.compare(predicate, base, b.i32(-step));
    return b.compare(predicate,
                     math::AbsIOp::create(b, b.add(base, b.i32(step))),
                     b.i32(*right->getConstant()));
  };
  Tile tile = createTile(op);
  for (Coordinates at : tile.distribution->getRegisters()) {
    Values elements = {compare(at)};
    while (int64_t(elements.size()) < tile.getWidth()) {
      ++at[getLayout(op).getVector()];
      elements.push_back(compare(at));
    }
    tile.registers.push_back(b.concatenate(elements));
  }
  tiles[op] = std::move(tile);
  return true;
}

} // namespace mlir::insum
