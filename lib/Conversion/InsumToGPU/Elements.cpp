//===- Elements.cpp - Tiles that are computed a piece at a time -----------===//

#include "Elements.h"
#include "Shuffle.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace mlir::insum {

Value skipReshapes(Value value) {
  while (auto reshape = value.getDefiningOp<vector::ShapeCastOp>())
    value = reshape.getSource();
  return value;
}

ElementDistributor::ElementDistributor(Emit &b, IRMapping &scalars, size_t rank,
                                       Value thread)
    : Distributor(b, scalars,
                  LayoutAttr::get(b.getContext(), Coordinates(rank, 1), -1, 1),
                  thread) {}

LogicalResult ElementDistributor::emit(Operation *op) {
  if (llvm::none_of(op->getResultTypes(), llvm::IsaPred<VectorType>))
    return op->hasTrait<OpTrait::IsTerminator>() ? success()
                                                 : Distributor::emit(op);
  return op->getNumRegions() == 0 || isa<scf::ForOp>(op) ? success()
                                                         : refuse(op);
}

void ElementDistributor::enter(scf::ForOp loop, Value step) {
  scalars.map(loop.getInductionVar(), step);
  for (Operation &op : *loop.getBody())
    if (!isa<scf::ForOp>(op))
      good = good && succeeded(ElementDistributor::emit(&op));
}

Site ElementDistributor::getSite(ValueRange indices, ArrayRef<Value> offsets) {
  Site site{llvm::to_vector(offsets), {}};
  for (Value index : indices)
    site.indices.push_back(getPiece(index, offsets));
  return site;
}

static Values shift(Emit &b, ArrayRef<Value> offsets, int64_t axis, Value by) {
  Values shifted(offsets);
  if (axis >= 0)
    shifted[axis] = b.add(shifted[axis], by);
  return shifted;
}

Value ElementDistributor::gatherPiece(GatherOp gather, ArrayRef<Value> offsets,
                                      int64_t axis, int64_t width) {
  Values own;
  for (auto [along, offset] : llvm::enumerate(offsets))
    own.push_back(variesAlong(gather, along) ? offset : b.index(0));
  Addressing addressing(b, gather, scalars, /*onGpu=*/true);
  if (width > 1 && !gather.getBound())
    addressing.widen(axis, width);
  Values parts;
  for (int64_t first = 0; first < width; first += addressing.getWidth()) {
    Site site =
        getSite(gather.getIndices(), shift(b, own, axis, b.index(first)));
    Value guard = addressing.getGuard(site);
    parts.push_back(b.when(guard, addressing.getFill(gather),
                           [&] { return Values{addressing.load(site)}; })[0]);
    if (!gather.getBound())
      continue;
    Values judged = addressing.judge(gather, parts.back());
    parts.back() = judged[0];
    Value bad = b.both(guard, judged[1]);
    if (sawBadIndex)
      sawBadIndex = b.createOrFold<arith::OrIOp>(bad, sawBadIndex);
    else
      b.when(bad, [&] { addressing.report(gather, site); });
  }
  return b.concatenate(parts);
}

Value ElementDistributor::sumElement(scf::ForOp loop, ArrayRef<Value> offsets) {
  Value sum = b.loop(
      scalars.lookup(loop.getLowerBound()),
      scalars.lookup(loop.getUpperBound()), scalars.lookup(loop.getStep()),
      getPiece(loop.getInitArgs()[0], offsets),
      [&](Value step, ValueRange carried) {
        enter(loop, step);
        known[loop.getRegionIterArg(0)] = carried[0];
        Values next = {getPiece(loop.getYieldedValues()[0], offsets)};
        known.erase(loop.getRegionIterArg(0));
        return next;
      })[0];
  // It is rare, and unrolled, its loads would push the sums out of registers.
  MLIRContext *context = b.getContext();
  auto never = LLVM::LoopUnrollAttr::get(context, b.getBoolAttr(true), {}, {},
                                         {}, {}, {}, {});
  sum.getDefiningOp()->setAttr(
      "loop_annotation",
      LLVM::LoopAnnotationAttr::get(context, {}, {}, {}, never, {}, {}, {}, {},
                                    {}, {}, {}, {}, {}, {}, {}));
  return sum;
}

/// A select whose true value takes a loop.
Value ElementDistributor::selectRarely(arith::SelectOp op,
                                       ArrayRef<Value> offsets, int64_t axis,
                                       int64_t width) {
  Value usual = getPiece(op.getFalseValue(), offsets, axis, width);
  known[op.getFalseValue()] = usual;
  Value rare = getPiece(op.getCondition(), offsets, axis, width);
  known.erase(op.getFalseValue());
  if (sawRareCase) {
    if (width > 1)
      rare = vector::ReductionOp::create(b, vector::CombiningKind::OR, rare);
    sawRareCase = b.createOrFold<arith::OrIOp>(rare, sawRareCase);
    return usual;
  }
  auto replaceOne = [&](Value within, ValueRange carried) {
    Value element =
        getPiece(op.getTrueValue(), shift(b, offsets, axis, within));
    Values elements;
    for (int64_t position = 0; position < width; ++position)
      elements.push_back(
          b.select(b.both(b.equal(within, position), b.extract(rare, position)),
                   element, b.extract(carried[0], position)));
    return Values{b.concatenate(elements)};
  };
  return b.loop(b.index(0), b.index(width), b.index(1), usual, replaceOne)[0];
}

Value ElementDistributor::getPiece(Value tile, ArrayRef<Value> offsets,
                                   int64_t axis, int64_t width) {
  if (Value element = known.lookup(tile))
    return b.splat(element, width);
  auto type = dyn_cast<VectorType>(tile.getType());
  if (!type)
    return b.splat(scalars.lookup(tile), width);
  Operation *op = tile.getDefiningOp();
  if (op && type.getRank() == int64_t(offsets.size())) {
    if (width > 1 && !variesAlong(tile, axis))
      return b.splat(getPiece(tile, offsets), width);
    if (skipReshapes(tile).getDefiningOp<vector::StepOp>()) {
      int64_t along =
          llvm::max_element(type.getShape()) - type.getShape().begin();
      Values steps;
      for (int64_t within = 0; within < width; ++within)
        steps.push_back(variesAlong(tile, along) ? b.add(offsets[along], within)
                                                 : b.index(0));
      return b.concatenate(steps);
    }
    if (auto gather = dyn_cast<GatherOp>(op))
      return gatherPiece(gather, offsets, axis, width);
    if (isa<vector::BroadcastOp>(op))
      return getPiece(op->getOperand(0), offsets, axis, width);
    if (SplatElementsAttr splat; matchPattern(op, m_Constant(&splat)))
      return b.splat(arith::ConstantOp::create(
                         b, cast<TypedAttr>(splat.getSplatValue<Attribute>())),
                     width);
    if (auto loop = dyn_cast<scf::ForOp>(op);
        loop && width == 1 && loop.getNumResults() == 1)
      return sumElement(loop, offsets);
    if (auto select = dyn_cast<arith::SelectOp>(op);
        select && select.getTrueValue().getDefiningOp<scf::ForOp>())
      return selectRarely(select, offsets, axis, width);
    if (op->getNumResults() == 1 && OpTrait::hasElementwiseMappableTraits(op) &&
        !isa<vector::FMAOp>(op)) {
      IRMapping pieces;
      for (Value operand : op->getOperands())
        if (!pieces.contains(operand))
          pieces.map(operand, getPiece(operand, offsets, axis, width));
      Value piece = b.clone(*op, pieces)->getResult(0);
      piece.setType(b.getRegisterType(type.getElementType(), width));
      return piece;
    }
  }
  if (std::exchange(good, false))
    emitError(tile.getLoc(), "expected a tile made of gathers and elementwise "
                             "ops beside tensor cores");
  return b.zero(b.getRegisterType(type.getElementType(), width));
}

/// Finds the outermost gathers under `tile` that are the same all along `axis`.
void ElementDistributor::findRowGathers(Value tile, int64_t axis,
                                        SetVector<Value> &found) const {
  Operation *op = tile.getDefiningOp();
  if (!op || !isa<VectorType>(tile.getType()) || isa<scf::ForOp>(op) ||
      isAtHand(tile))
    return;
  if (isa<GatherOp>(op) && !variesAlong(tile, axis))
    found.insert(tile);
  else
    for (Value operand : op->getOperands())
      findRowGathers(operand, axis, found);
}

void ElementDistributor::repeat(int64_t count, function_ref<void(Value)> body) {
  if (count == 1)
    return body(b.index(0));
  b.loop(b.index(0), b.index(count), b.index(1), {},
         [&](Value number, ValueRange) {
           body(number);
           return Values();
         });
}

/// In a round, a warp takes `down` rows of `across` pieces. It goes along its
/// rows and then down, in batches of at most 32 rows. All are powers of two.
void ElementDistributor::forEachPiece(
    const Plane &plane, Dealing dealing, ThreadRange range, ValueRange needed,
    function_ref<Finish(ArrayRef<Value>)> start) {
  int64_t width = dealing.width;
  int64_t across = std::min(std::max(dealing.across, 32 / plane.rows),
                            plane.columns / width);
  int64_t down = 32 / across, along = plane.columns / width / across;
  int64_t rounds = plane.rows / down * along, warps = range.size / 32;
  int64_t share = std::max<int64_t>(1, rounds / warps);
  int64_t batch = std::min(share, across * along);
  int64_t group = std::min(batch, dealing.atOnce);
  int64_t batchRows = std::max<int64_t>(1, batch / along) * down;
  Value warp = b.div(range.lane, 32), lane = b.rem(range.lane, 32);
  SetVector<Value> rowTiles;
  for (Value tile : needed)
    findRowGathers(tile, plane.columnAxis, rowTiles);

  auto runBatch = [&](Value number) {
    Value first = b.add(b.mul(warp, share), b.mul(number, batch));
    Value top = b.mul(b.div(first, along), down);
    Value left = batch < along ? b.rem(first, along) : b.index(0);
    if (plane.top)
      top = b.add(top, plane.top);
    Values offsets = getZeroOffsets(), held;
    offsets[plane.rowAxis] = b.add(top, b.rem(lane, batchRows));
    for (Value tile : rowTiles)
      held.push_back(getPiece(tile, offsets));
    repeat(batch / group, [&](Value part) {
      SmallVector<Finish> rest;
      for (int64_t member = 0; member < group; ++member) {
        Value round = b.add(b.mul(part, group), member);
        Value row =
            b.add(b.mul(b.div(round, along), down), b.div(lane, across));
        Value column = b.mul(b.add(left, b.rem(round, along)), across);
        offsets[plane.rowAxis] = b.add(top, row);
        offsets[plane.columnAxis] =
            b.add(b.mul(b.add(column, b.rem(lane, across)), width),
                  plane.left ? plane.left : b.index(0));
        for (auto [tile, element] : llvm::zip_equal(rowTiles, held))
          known[tile] = variesAlong(tile, plane.rowAxis)
                            ? shuffle(b, nullptr, 32, element, row)
                            : element;
        rest.push_back(start(offsets));
      }
      for (Value tile : rowTiles)
        known.erase(tile);
      for (Finish &finish : rest)
        if (finish)
          finish();
    });
  };
  b.when(rounds < warps ? b.less(warp, b.index(rounds)) : Value(),
         [&] { repeat(share / batch, runBatch); });
}

} // namespace mlir::insum
