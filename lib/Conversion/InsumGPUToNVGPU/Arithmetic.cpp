//===- Arithmetic.cpp - Ops between registers -----------------------------===//

#include "Dialect/InsumGPU/Utils/Shuffle.h"
#include "Distributor.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include <map>
#include <numeric>

namespace mlir::insum {

static Value multiplyAdd(Emit &b, Value left, Value right, Value sum) {
  auto fit = [&](Value value) {
    return b.splat(b.convert(value, getElementTypeOrSelf(sum)),
                   b.getWidth(sum));
  };
  left = fit(left);
  right = fit(right);
  if (getElementTypeOrSelf(sum).isInteger())
    return b.add(sum, arith::MulIOp::create(b, left, right));
  // A separate product would be emitted as mul.rn, which ptxas never fuses.
  if (isa<VectorType>(sum.getType()))
    return vector::FMAOp::create(b, left, right, sum);
  return math::FmaOp::create(b, left, right, sum);
}

/// Widens pairs of bf16 by their bits. LLVM would take them apart first, and
/// then round each alone, with an instruction that is far slower.
static Value widenPairs(Emit &b, Value pairs) {
  int64_t count = b.getWidth(pairs) / 2;
  Value words = vector::BitCastOp::create(
      b, VectorType::get(count, b.getI32Type()), pairs);
  Values elements;
  for (int64_t pair = 0; pair < count; ++pair) {
    Value word = vector::ExtractOp::create(b, words, pair);
    for (Value bits : Values{arith::ShLIOp::create(b, word, b.i32(16)),
                             arith::AndIOp::create(b, word, b.i32(-(1 << 16)))})
      elements.push_back(arith::BitcastOp::create(b, b.getF32Type(), bits));
  }
  return b.concatenate(elements);
}

static bool widensRounded(Operation *op) {
  auto rounded = isa<arith::ExtFOp>(op)
                     ? op->getOperand(0).getDefiningOp<arith::TruncFOp>()
                     : nullptr;
  return rounded && !rounded->hasOneUse() &&
         getElementTypeOrSelf(rounded.getType()).isBF16() &&
         getElementTypeOrSelf(op->getResult(0)).isF32();
}

LogicalResult Distributor::emitElementwise(Operation *op) {
  Value result = op->getResult(0), constant;
  Tile tile = createTile(result);
  if (SplatElementsAttr splat; matchPattern(op, m_Constant(&splat)))
    constant = arith::ConstantOp::create(
        b, cast<TypedAttr>(splat.getSplatValue<Attribute>()));
  else if (isa<arith::ConstantOp>(op))
    return refuse(op);
  if (llvm::any_of(op->getOperands(), [&](Value operand) {
        return isTile(operand) && getLayout(operand) != getLayout(result);
      }))
    return refuse(op);

  if (auto comparison = dyn_cast<arith::CmpIOp>(op);
      comparison && compareRamps(comparison))
    return success();

  int64_t width = tile.getWidth();
  Type type = b.getRegisterType(getElementTypeOrSelf(result), width);
  for (const Coordinates &at : tile.distribution->getRegisters()) {
    Values values;
    for (Value operand : op->getOperands())
      values.push_back(b.splat(isTile(operand) ? getTile(operand).at(at)
                                               : scalars.lookup(operand),
                               width));
    Value &own = tile.registers.emplace_back();
    if (constant)
      own = b.splat(constant, width);
    else if (isa<tensor::SplatOp, BroadcastOp>(op))
      own = values[0];
    else if (width % 2 == 0 && widensRounded(op))
      own = widenPairs(b, values[0]);
    else if (isa<math::FmaOp>(op))
      own = multiplyAdd(b, values[0], values[1], values[2]);
    else
      own = mlir::clone(b, op, type, values)->getResult(0);
  }
  tiles[result] = std::move(tile);
  noteRamp(op);
  return success();
}

void Distributor::emitIota(IotaOp op) {
  Tile tile = createTile(op);
  int64_t axis = op.getAxis();
  bool isVector = axis == getLayout(op).getVector();
  Value offset = getOffset(*tile.distribution, axis);
  for (const Coordinates &at : tile.distribution->getRegisters()) {
    Values elements;
    for (int64_t within = 0; within < tile.getWidth(); ++within)
      elements.push_back(b.add(offset, at[axis] + within * isVector));
    tile.registers.push_back(b.concatenate(elements));
  }
  tiles[op] = std::move(tile);
  noteRamp(op);
}

/// For an op whose result is some registers of its operand, from `offsets`.
LogicalResult Distributor::emitRenaming(Operation *op,
                                        ArrayRef<int64_t> offsets) {
  Tile tile = createTile(op->getResult(0)),
       &source = getTile(op->getOperand(0));
  if (isa<ConvertLayoutOp>(op) &&
      !tile.distribution->isLike(*source.distribution))
    return op->emitOpError("needs shared memory; run insum-stage-tiles first");
  if (tile.getWidth() != source.getWidth())
    return refuse(op);
  for (Coordinates at : tile.distribution->getRegisters()) {
    for (auto [coordinate, offset] : llvm::zip(at, offsets))
      coordinate += offset;
    tile.registers.push_back(source.at(at));
  }
  tiles[op->getResult(0)] = std::move(tile);
  noteRamp(op);
  return success();
}

LogicalResult Distributor::emitSlice(SliceOp op) {
  Tile tile = createTile(op), &source = getTile(op.getSource());
  const Distribution &whole = *source.distribution, &part = *tile.distribution;
  int64_t axis = op.getAxis();
  Value offset = scalars.lookup(op.getOffset());
  std::optional<int64_t> first =
      whole.getShape() == part.getShape() ? 0 : getConstantIntValue(offset);
  if (first && whole.getLayout() == part.getLayout() &&
      (whole.getShape() == part.getShape() ||
       (int64_t(whole.getStarts(axis).size()) == whole.getShape()[axis] &&
        *first >= 0 &&
        *first + part.getShape()[axis] <= whole.getShape()[axis]))) {
    Coordinates offsets(whole.getShape().size(), 0);
    offsets[axis] = *first;
    return emitRenaming(op, offsets);
  }

  // Otherwise each element of the source has a lane of its own.
  if (source.registers.size() != 1 || source.getWidth() != 1 ||
      whole.getLayout().getNumThreads() > part.getLayout().getNumThreads())
    return refuse(op);
  Coordinates strides;
  Value lane = b.index(0);
  for (int64_t along : llvm::seq<int64_t>(whole.getShape().size())) {
    std::optional<LaneRun> lanes = LaneRun::of(whole, along);
    if (!lanes || tile.getWidth() != 1)
      return refuse(op);
    strides.push_back(lanes->count > 1 ? lanes->stride : 0);
    Value start = getOffset(part, along);
    lane = b.add(lane, b.mul(along == axis ? b.add(start, offset) : start,
                             strides.back()));
  }
  for (const Coordinates &at : part.getRegisters()) {
    Value value = source.registers[0];
    if (whole.getLayout().getNumThreads() > 1)
      value = shuffleInTeam(
          part, value,
          b.add(lane, std::inner_product(at.begin(), at.end(), strides.begin(),
                                         int64_t(0))));
    tile.registers.push_back(value);
  }
  tiles[op] = std::move(tile);
  return success();
}

void Distributor::emitContraction(ContractOp op) {
  Tile &left = getTile(op.getLhs()), &right = getTile(op.getRhs());
  Tile sums = getTile(op.getAccumulator());
  Coordinates shape(op.getType().getShape());
  for (Value operand : op.getOperands())
    for (auto [size, other] : llvm::zip_equal(shape, getTileShape(operand)))
      size = std::max(size, other);
  for (const Coordinates &at :
       Distribution(shape, getLayout(op)).getRegisters())
    sums.at(at) = multiplyAdd(b, left.at(at), right.at(at), sums.at(at));
  tiles[op] = {sums.distribution, sums.registers};
}

/// Combines the elements whose positions differ in one bit, for each bit. A GPU
/// starts with the lowest, which spares it shuffles, and a CPU with the
/// highest.
void Distributor::emitPairwise(ReduceOp op) {
  Tile &source = getTile(op.getSource()), sums = getTile(op.getAccumulator());
  const Distribution &whole = *source.distribution;
  auto combine = [&](Value left, Value right) {
    return createCombination(b, b.getLoc(), op.getCombiner(), left, right);
  };
  auto takeHalf = [&](Value value, int64_t side) -> Value {
    int64_t half = b.getWidth(value) / 2;
    if (!thread || half == 1)
      return b.extract(value, side * half, half);
    auto positions = llvm::map_to_vector(
        llvm::seq(half), [&](int64_t pair) { return 2 * pair + side; });
    return vector::ShuffleOp::create(b, value, value, positions);
  };
  std::map<Coordinates, Value> parts;
  for (const Coordinates &at : whole.getRegisters())
    parts[at] = source.at(at);
  uint64_t combinedLanes = 0;
  for (auto [axis, size] : llvm::enumerate(whole.getShape())) {
    unsigned levels = variesAlong(op, axis) ? 0 : llvm::Log2_64_Ceil(size);
    for (unsigned level = 0; level < levels; ++level) {
      int64_t bit = int64_t(1) << (thread ? level : levels - 1 - level),
              lane = 1;
      int64_t team = whole.getLayout().getNumThreads();
      while (lane < team && whole.getThreadMap(axis)(lane) != bit)
        lane *= 2;
      Values others;
      if (lane >= kWarpSize && lane < team)
        others = exchangeWithWarp(
            op, llvm::to_vector(llvm::make_second_range(parts)), lane,
            int64_t(1) << llvm::countr_one(combinedLanes));
      if (lane < team)
        combinedLanes |= lane;
      bool isInVector = whole.getLayout().getVector() == int64_t(axis) &&
                        bit < whole.getWidth();
      std::map<Coordinates, Value> next;
      for (auto [number, each] : llvm::enumerate(parts)) {
        const auto &[position, part] = each;
        Value value = part;
        if (isInVector) {
          Value first = takeHalf(part, 0);
          value = combine(first, takeHalf(part, 1));
        } else if (!others.empty()) {
          value = combine(part, others[number]);
        } else if (lane < team) {
          value = combine(part, shuffleInTeam(whole, part, b.index(lane),
                                              /*butterfly=*/true));
        }
        Coordinates at = position;
        at[axis] &= ~bit;
        Value &total = next[at];
        total = total ? combine(total, value) : value;
      }
      parts = std::move(next);
    }
  }
  for (const auto &[at, total] : parts)
    sums.at(at) = combine(sums.at(at), total);
  tiles[op] = {sums.distribution, sums.registers};
}

/// Combines registers, then the elements of a register, then lanes.
void Distributor::emitReduction(ReduceOp op) {
  if (op.getPairwise())
    return emitPairwise(op);
  Tile &source = getTile(op.getSource()), sums = getTile(op.getAccumulator());
  const Distribution &whole = *source.distribution;
  auto combine = [&](Value left, Value right) {
    return createCombination(b, b.getLoc(), op.getCombiner(), left, right);
  };
  Tile totals{sums.distribution, Values(sums.registers.size())};
  for (const Coordinates &at : whole.getRegisters()) {
    Value &total = totals.at(at);
    total = total ? combine(total, source.at(at)) : source.at(at);
  }
  for (auto [total, sum] : llvm::zip_equal(totals.registers, sums.registers)) {
    for (int64_t half = source.getWidth() / 2; half >= sums.getWidth();
         half /= 2) {
      Value low = b.extract(total, 0, half);
      total = combine(low, b.extract(total, half, half));
    }
    for (int64_t axis : llvm::seq(op.getType().getRank()))
      for (int64_t bit = 1; bit < kWarpSize && !variesAlong(op, axis); bit *= 2)
        if (whole.getThreadMap(axis)(bit) != 0)
          total = combine(total, shuffleInTeam(whole, total, b.index(bit),
                                               /*butterfly=*/true));
    sum = combine(sum, total);
  }
  tiles[op] = {sums.distribution, sums.registers};
}

void Distributor::emitAny(AnyOp op) {
  Value any;
  for (Value flags : getTile(op.getSource()).registers) {
    for (int64_t position = 0; position < b.getWidth(flags); ++position) {
      Value flag = b.extract(flags, position);
      any = any ? arith::OrIOp::create(b, any, flag) : flag;
    }
  }
  scalars.map(op.getResult(), thread ? voteAny(b, any) : any);
}

} // namespace mlir::insum
