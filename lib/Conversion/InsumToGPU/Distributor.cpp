//===- Distributor.cpp - The code of one lane, from that of its worker ----===//

#include "Distributor.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::insum {

Coordinates Tile::getGrid() const {
  Coordinates grid;
  for (auto [axis, size] : llvm::enumerate(shape))
    grid.push_back(llvm::divideCeil(size, layout.getLanes()[axis] *
                                              layout.getWidthAlong(axis)));
  return grid;
}

int64_t Tile::getWidth() const {
  int64_t axis = layout.getVector();
  return axis >= 0 && shape[axis] > 1 ? layout.getWidth() : 1;
}

Value &Tile::at(ArrayRef<int64_t> place) {
  int64_t position = 0;
  for (auto [count, coordinate] : llvm::zip_equal(getGrid(), place))
    position = position * count + (count > 1 ? coordinate : 0);
  return registers[position];
}

SmallVector<Coordinates> Tile::getPlaces() const {
  Coordinates grid = getGrid(), strides = computeStrides(grid);
  SmallVector<Coordinates> places;
  for (int64_t position : llvm::seq(ShapedType::getNumElements(grid)))
    places.push_back(delinearize(position, strides));
  return places;
}

static bool isTile(Value value) { return isa<VectorType>(value.getType()); }

static Coordinates dropUnitAxes(ArrayRef<int64_t> shape) {
  return llvm::filter_to_vector(shape, [](int64_t size) { return size != 1; });
}

InFlightDiagnostic Distributor::refuse(Operation *op) {
  return op->emitOpError("is not in a form that insum-vectorize leaves");
}

//===----------------------------------------------------------------------===//
// Tiles and lanes
//===----------------------------------------------------------------------===//

/// A tile for `value`, with no registers yet.
FailureOr<Tile> Distributor::createTile(Value value, LayoutAttr layout) {
  auto type = cast<VectorType>(value.getType());
  bool fits = type.getRank() == int64_t(layout.getLanes().size()) &&
              !type.isScalable() && type.getNumElements() <= (1 << 16);
  for (unsigned axis = 0; fits && axis < type.getRank(); ++axis)
    fits = type.getDimSize(axis) == 1 ||
           type.getDimSize(axis) %
                   (layout.getLanes()[axis] * layout.getWidthAlong(axis)) ==
               0;
  if (!fits)
    return emitError(value.getLoc(), "expected a tile that is whole rounds of ")
           << layout << ", found " << type;
  return Tile{llvm::to_vector(type.getShape()), layout, {}};
}

Tile Distributor::getTile(Value value) {
  if (isTile(value))
    return tiles.at(value);
  return {Coordinates(layout.getLanes().size(), 1),
          layout,
          {scalars.lookup(value)}};
}

void Distributor::define(Value value, Tile tile) {
  if (isTile(value))
    tiles[value] = std::move(tile);
  else
    scalars.map(value, tile.registers[0]);
}

Value Distributor::getLane(LayoutAttr layout, unsigned axis) {
  int64_t count = layout.getLanes()[axis];
  if (count == 1)
    return b.index(0);
  return b.rem(b.div(thread, layout.getLaneStride(axis)), count);
}

/// Where along `axis` this lane's register at `place` starts.
Value Distributor::getOffset(const Tile &tile, unsigned axis, int64_t place) {
  if (tile.shape[axis] == 1)
    return b.index(0);
  return b.mul(
      b.add(getLane(tile.layout, axis), place * tile.layout.getLanes()[axis]),
      tile.layout.getWidthAlong(axis));
}

LogicalResult Distributor::emitSlice(SliceOp op) {
  Tile source = getTile(op.getSource());
  FailureOr<Tile> tile = createTile(op, layout);
  if (failed(tile))
    return failure();
  unsigned axis = op.getAxis();
  auto isDealt = [&](unsigned along) {
    return source.shape[along] > 1 &&
           layout.getLanes()[along] * layout.getWidthAlong(along) > 1;
  };
  Value offset = scalars.lookup(op.getOffset());
  if (source.layout == layout) {
    std::optional<int64_t> first = getConstantIntValue(offset);
    if (source.shape == tile->shape)
      first = 0;
    if (!first || *first < 0 || isDealt(axis) ||
        *first + tile->shape[axis] > source.shape[axis])
      return refuse(op);
    for (Coordinates place : tile->getPlaces()) {
      place[axis] += *first;
      tile->registers.push_back(source.at(place));
    }
  } else {
    if (source.registers.size() != 1 || source.getWidth() != 1 ||
        llvm::any_of(llvm::seq<unsigned>(source.shape.size()), isDealt))
      return refuse(op);
    for (const Coordinates &place : tile->getPlaces()) {
      int64_t lane = 0;
      for (auto [along, coordinate] : llvm::enumerate(place))
        lane += coordinate * source.layout.getLaneStride(along);
      Value value = source.registers[0];
      if (source.layout.getTeamSize() > 1)
        value = shuffleInTeam(
            value,
            b.add(b.mul(offset, source.layout.getLaneStride(axis)), lane));
      tile->registers.push_back(value);
    }
  }
  define(op, *tile);
  return success();
}

//===----------------------------------------------------------------------===//
// Arithmetic
//===----------------------------------------------------------------------===//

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

/// Also takes broadcasts and splat constants.
LogicalResult Distributor::emitElementwise(Operation *op) {
  FailureOr<Tile> tile = createTile(op->getResult(0), layout);
  if (failed(tile))
    return failure();
  SmallVector<Tile> operands;
  for (Value operand : op->getOperands())
    operands.push_back(getTile(operand));
  if (SplatElementsAttr splat; matchPattern(op, m_Constant(&splat)))
    operands.push_back(
        {Coordinates(tile->shape.size(), 1),
         layout,
         {arith::ConstantOp::create(
             b, cast<TypedAttr>(splat.getSplatValue<Attribute>()))}});
  else if (isa<arith::ConstantOp>(op))
    return refuse(op);

  Type type = b.getRegisterType(getElementTypeOrSelf(op->getResult(0)),
                                tile->getWidth());
  for (const Coordinates &place : tile->getPlaces()) {
    Values values;
    for (Tile &operand : operands)
      values.push_back(b.splat(operand.at(place), tile->getWidth()));
    if (isa<arith::ConstantOp, vector::BroadcastOp>(op))
      tile->registers.push_back(values[0]);
    else if (isa<vector::FMAOp>(op))
      tile->registers.push_back(
          multiplyAdd(b, values[0], values[1], values[2]));
    else
      tile->registers.push_back(mlir::clone(b, op, type, values)->getResult(0));
  }
  define(op->getResult(0), *tile);
  return success();
}

/// Defines `result` as the coordinates along its one long axis.
LogicalResult Distributor::emitStep(Value result) {
  FailureOr<Tile> tile = createTile(result, layout);
  if (failed(tile))
    return failure();
  unsigned axis = llvm::max_element(tile->shape) - tile->shape.begin();
  for (const Coordinates &place : tile->getPlaces()) {
    Values elements;
    for (int64_t within = 0; within < tile->getWidth(); ++within)
      elements.push_back(b.add(getOffset(*tile, axis, place[axis]), within));
    tile->registers.push_back(b.concatenate(elements));
  }
  define(result, *tile);
  return success();
}

/// A tile keeps its unit axes, so dropping and restoring them changes nothing.
LogicalResult Distributor::emitReshape(vector::ShapeCastOp op) {
  ArrayRef<int64_t> shape = op.getType().getShape();
  if (dropUnitAxes(shape) != dropUnitAxes(op.getSource().getType().getShape()))
    return refuse(op);
  if (op.getSource().getDefiningOp<vector::StepOp>())
    return emitStep(op);
  Tile tile = getTile(op.getSource());
  if (shape.size() >= tile.shape.size() && !llvm::equal(shape, tile.shape))
    return refuse(op);
  define(op, tile);
  return success();
}

LogicalResult Distributor::emitContraction(vector::ContractionOp op) {
  Tile left = getTile(op.getLhs()), right = getTile(op.getRhs());
  Tile sums = getTile(op.getAcc());
  const Tile operands[] = {left, right, sums};
  Tile space{{}, layout, {}};
  op.getIterationBounds(space.shape);
  if (space.shape.size() != sums.shape.size() ||
      op.getKind() != vector::CombiningKind::ADD)
    return refuse(op);
  for (auto [map, tile] : llvm::zip_equal(op.getIndexingMapsArray(), operands))
    for (auto [axis, size] : llvm::enumerate(tile.shape))
      if (size != (map.isFunctionOfDim(axis) ? space.shape[axis] : 1))
        return refuse(op);
  for (auto [axis, size] : llvm::enumerate(space.shape))
    if (size != sums.shape[axis] &&
        layout.getLanes()[axis] * layout.getWidthAlong(axis) > 1)
      return op.emitOpError("expected no contraction across lanes or vectors");

  for (const Coordinates &place : space.getPlaces())
    sums.at(place) =
        multiplyAdd(b, left.at(place), right.at(place), sums.at(place));
  define(op, sums);
  return success();
}

/// Combines registers, then the elements of a register, then lanes.
LogicalResult Distributor::emitReduction(vector::MultiDimReductionOp op) {
  Tile source = getTile(op.getSource()), sums = getTile(op.getAcc());
  Coordinates shape = source.shape;
  for (int64_t axis : op.getReductionDims())
    shape[axis] = 1;
  if (shape != sums.shape)
    return refuse(op);

  auto combine = [&](Value left, Value right) {
    return vector::makeArithReduction(b, b.getLoc(), op.getKind(), left, right);
  };
  Tile totals{shape, layout, Values(sums.registers.size())};
  for (const Coordinates &place : source.getPlaces()) {
    Value &total = totals.at(place);
    total = total ? combine(total, source.at(place)) : source.at(place);
  }
  for (auto [total, sum] : llvm::zip_equal(totals.registers, sums.registers)) {
    for (int64_t half = source.getWidth() / 2; half >= sums.getWidth();
         half /= 2) {
      Value low = b.extract(total, 0, half);
      total = combine(low, b.extract(total, half, half));
    }
    for (int64_t axis : op.getReductionDims())
      for (int64_t bit = 1;
           source.shape[axis] > 1 && bit < layout.getLanes()[axis]; bit *= 2)
        total = combine(total,
                        shuffleInTeam(total,
                                      b.index(bit * layout.getLaneStride(axis)),
                                      /*butterfly=*/true));
    sum = combine(sum, total);
  }
  define(op, sums);
  return success();
}

LogicalResult Distributor::emit(Operation *op) {
  b.setLoc(op->getLoc());
  if (llvm::any_of(op->getResultTypes(), llvm::IsaPred<TensorType>))
    return refuse(op);
  // Only these ops take tiles in a fetch's layout, or without their unit axes.
  for (Value operand : op->getOperands()) {
    if (!isTile(operand) || operand.getDefiningOp<vector::StepOp>())
      continue;
    auto found = tiles.find(operand);
    if (found == tiles.end())
      return refuse(op);
    const Tile &tile = found->second;
    bool whole =
        llvm::equal(cast<VectorType>(operand.getType()).getShape(), tile.shape);
    bool repeats = isa<scf::YieldOp>(op) && isa<scf::ForOp>(op->getParentOp());
    if ((tile.layout != layout && !repeats &&
         !isa<GatherOp, SliceOp, scf::ForOp>(op)) ||
        (!whole && !isa<vector::ShapeCastOp, vector::ContractionOp>(op) &&
         !(isa<vector::MultiDimReductionOp>(op) &&
           operand == op->getOperand(1))))
      return refuse(op);
  }
  if (op->hasTrait<OpTrait::IsTerminator>())
    return success();
  return TypeSwitch<Operation *, LogicalResult>(op)
      .Case([&](scf::ForOp op) { return emitLoop(op); })
      .Case([&](scf::IfOp op) { return emitBranch(op); })
      .Case([&](GatherOp op) { return emitGather(op); })
      .Case([&](ScatterOp op) { return emitScatter(op); })
      .Case([&](SliceOp op) { return emitSlice(op); })
      .Case([&](MergeOp op) { return emitMerge(op); })
      .Case([&](vector::ShapeCastOp op) { return emitReshape(op); })
      .Case([&](vector::ContractionOp op) { return emitContraction(op); })
      .Case([&](vector::MultiDimReductionOp op) { return emitReduction(op); })
      .Case([&](vector::StepOp op) {
        bool reshaped =
            llvm::all_of(op->getUsers(), llvm::IsaPred<vector::ShapeCastOp>);
        return reshaped ? success() : emitStep(op);
      })
      .Case([&](vector::ExtractOp op) -> LogicalResult {
        if (isTile(op) || op.getSource().getType().getNumElements() != 1)
          return refuse(op);
        define(op, getTile(op.getSource()));
        return success();
      })
      .Default([&](Operation *) -> LogicalResult {
        if (op->getNumRegions() > 0)
          return refuse(op);
        if (llvm::none_of(op->getOperands(), isTile) &&
            llvm::none_of(op->getResults(), isTile)) {
          Values results;
          Operation *copy = b.clone(*op, scalars);
          // Constant bounds decide which guards and masks are needed.
          if (succeeded(b.tryFold(copy, results)) && !results.empty()) {
            scalars.map(op->getResults(), results);
            copy->erase();
          }
          return success();
        }
        if (op->getNumResults() == 1 &&
            (isa<arith::ConstantOp, vector::BroadcastOp>(op) ||
             OpTrait::hasElementwiseMappableTraits(op)))
          return emitElementwise(op);
        return refuse(op);
      });
}

LogicalResult Distributor::emitBlock(Block &block) {
  for (Operation &op : block)
    if (!isa<scf::InParallelOp>(op) && failed(emit(&op)))
      return failure();
  return success();
}

} // namespace mlir::insum
