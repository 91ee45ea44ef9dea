//===- IndexTable.cpp - The index tiles of many steps, held nearby --------===//

#include "IndexTable.h"
#include "Dialect/InsumGPU/Utils/Shuffle.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::insum {

static constexpr int64_t kMostBytes = 16 << 10, kMostSteps = 128;

static bool dependsOn(Value value, scf::ForOp loop) {
  SetVector<Value> sources;
  sources.insert(value);
  for (size_t next = 0; next < sources.size(); ++next) {
    Operation *op = sources[next].getDefiningOp();
    if (!op || !loop->isAncestor(op))
      continue;
    auto gather = dyn_cast<GatherOp>(op);
    for (OpOperand &use : op->getOpOperands()) {
      // A gather has an origin even along the axes that it lacks.
      size_t axis = use.getOperandNumber() - 1;
      if (!gather || axis >= gather.getOrigin().size() ||
          gather.getMap().isFunctionOfDim(axis) ||
          llvm::is_contained(gather.getRagged(), axis))
        sources.insert(use.get());
    }
  }
  return sources.contains(loop.getInductionVar());
}

/// Whether two values are the same, but for their layouts.
static bool areEqual(Value one, Value other) {
  SetVector<std::pair<Value, Value>> pairs;
  pairs.insert({one, other});
  for (size_t next = 0; next < pairs.size(); ++next) {
    auto [left, right] = pairs[next];
    if (left == right)
      continue;
    Operation *first = left.getDefiningOp(), *second = right.getDefiningOp();
    if (!first || !second || !isRepeatable(first) ||
        first->getNumResults() != 1 || first->getName() != second->getName() ||
        first->getNumOperands() != second->getNumOperands() ||
        first->getAttrDictionary() != second->getAttrDictionary() ||
        (isTile(left) && isTile(right)
             ? withLayout(left, nullptr) != withLayout(right, nullptr)
             : left.getType() != right.getType()))
      return false;
    for (unsigned operand : llvm::seq(first->getNumOperands()))
      pairs.insert({first->getOperand(operand), second->getOperand(operand)});
  }
  return true;
}

static bool isChecked(Operation *op) {
  return isa<GatherOp>(op) && cast<GatherOp>(op).getBound();
}

void IndexTable::add(Value tile) {
  Coordinates axes = listAxes(tile);
  for (Column &column : columns)
    if (areEqual(column.tiles[0], tile))
      return column.tiles.push_back(tile);
  int64_t axis = axes.empty() ? 0 : axes[0];
  columns.push_back({{tile},
                     axis,
                     int64_t(llvm::divideCeil(getTileShape(tile)[axis],
                                              getGranule(tile, axis)))});
}

/// Takes the index tiles of each matrix that is one gather, perhaps converted,
/// unless they vary along both its axes or with the inner loop.
IndexTable::IndexTable(Emit &b, Nest &nest) : b(b), nest(nest) {
  SetVector<Operation *> sources, tabled;
  bool fillsWithZeros = true;
  for (RingTile &tile : nest.tiles) {
    Value matrix = tile.getTile();
    (void)collectSources(matrix, sources);
    if (auto conversion = matrix.getDefiningOp<CastOpInterface>())
      matrix = conversion->getOperand(0);
    auto gather = matrix.getDefiningOp<GatherOp>();
    if (!gather || (!tile.getWarpgroupUser() && listAxes(matrix).size() < 2))
      continue;
    fillsWithZeros &=
        gather.getFill() == b.getZeroAttr(gather.getFill().getType());
    for (Value index : gather.getIndices()) {
      if (!index.getDefiningOp<GatherOp>() || listAxes(index).size() > 1 ||
          (nest.getInner() && dependsOn(index, nest.getInner())))
        continue;
      add(index);
      (void)collectSources(index, tabled);
    }
  }
  // So do the weights and the masks of a matrix that is split, as producers
  // would wait for those too.
  bool splits = nest.getOuter()
                    .walk([](MatmulOp op) {
                      return op.getPrevious() ? WalkResult::interrupt()
                                              : WalkResult::advance();
                    })
                    .wasInterrupted();
  for (Operation *source :
       splits ? sources.getArrayRef() : ArrayRef<Operation *>())
    if (auto gather = dyn_cast<GatherOp>(source);
        gather && !tabled.contains(gather) && listAxes(gather).size() == 1 &&
        getBytes(gather.getType()) > 1 &&
        (!nest.getInner() || !dependsOn(gather, nest.getInner())) &&
        !nest.addsOneProduct())
      add(gather);
  for (RingTile &tile : nest.tiles)
    for (const Column &column : columns)
      tile.copy.async &= !llvm::is_contained(column.tiles, tile.getTile());
  // A bad index value must be reported even in a step that has no term.
  skipsSteps =
      nest.addsOneProduct() && fillsWithZeros &&
      llvm::count_if(sources, isChecked) == llvm::count_if(tabled, isChecked);
  int64_t bytes = 0;
  for (const Column &column : columns)
    bytes += column.count * getBytes(column.tiles[0].getType());
  steps = llvm::bit_floor<uint64_t>(std::clamp<int64_t>(
      kMostBytes / std::max<int64_t>(bytes, 1), 1, kMostSteps));
  if (std::optional<APInt> count = nest.getOuter().getStaticTripCount())
    steps = std::clamp<int64_t>(
        llvm::PowerOf2Ceil(count->getLimitedValue(kMostSteps)), 1, steps);
}

void IndexTable::allocate() {
  for (Column &column : columns)
    column.values = allocateShared(b, getElementTypeOrSelf(column.tiles[0]),
                                   steps * column.count);
  if (!isEmpty())
    sawBadIndex = allocatePrivate(b, b.getI64Type());
}

/// One value of each column.
Values IndexTable::read(const TileCloner &cloner, Value step, Value sample) {
  TileCloner inside = cloner;
  Nest::enter(b, inside, nest.getOuter(), step);
  Nest::enter(b, inside, nest.getInner(), b.index(0));
  Values found;
  for (const Column &column : columns) {
    ArrayRef<int64_t> shape = getTileShape(column.tiles[0]);
    Values origin(shape.size(), b.index(0));
    origin[column.axis] =
        b.mul(b.rem(sample, column.count), shape[column.axis] / column.count);
    inside = inside.atElement(origin);
    found.push_back(inside.getElement(column.tiles[0]));
  }
  return found;
}

void IndexTable::fill(const TileCloner &cloner, Value first, Value number,
                      int64_t threads, int64_t atOnce) {
  if (isEmpty())
    return;
  TileCloner reporting = cloner;
  Value left = arith::SubIOp::create(
      b, Nest::countSteps(b, reporting, nest.getOuter()), first);
  Value count = arith::MinUIOp::create(b, left, b.index(steps));
  // A report is a branch, which would wait for its load. So the loads only set
  // a flag, and are made again if it is set.
  TileCloner flagging = reporting;
  flagging.status = sawBadIndex;
  int64_t samples = 1;
  for (const Column &column : columns)
    samples = std::max(samples, column.count);
  // A lane keeps to one place in the tiles, and goes through the steps.
  int64_t across =
      std::min<int64_t>(samples, llvm::bit_floor<uint64_t>(threads));
  int64_t down = threads / across;
  atOnce = std::min<int64_t>(atOnce, llvm::divideCeil(steps, down));
  auto store = [&](const Column &column, Value value, Value step,
                   Value sample) {
    b.when(steps % (atOnce * down) ? b.less(step, b.index(steps)) : Value(),
           [&] {
             memref::StoreOp::create(b, value, column.values,
                                     b.add(b.mul(step, column.count), sample));
           });
  };
  auto copySome = [&](Value start, Value sample) {
    Value good = b.zero(b.getI64Type()), last = b.toI32(b.add(count, -1));
    memref::StoreOp::create(b, good, sawBadIndex, ValueRange());
    SmallVector<Values> found;
    for (int64_t round = 0; round < atOnce; ++round) {
      Value step = arith::IndexCastUIOp::create(
          b, b.getIndexType(),
          arith::MinUIOp::create(b, b.toI32(b.add(start, round * down)), last));
      found.push_back(read(flagging, b.add(first, step), sample));
    }
    for (size_t column = 0; column < columns.size(); ++column) {
      int64_t own = columns[column].count;
      b.when(own < samples ? b.less(sample, b.index(own)) : Value(), [&] {
        for (auto [round, values] : llvm::enumerate(found))
          store(columns[column], values[column], b.add(start, round * down),
                sample);
      });
    }
    Value flag = memref::LoadOp::create(b, sawBadIndex, ValueRange());
    b.when(b.compare(arith::CmpIPredicate::ne, flag, good), [&] {
      b.loop(start, count, b.index(down), {}, [&](Value step, ValueRange) {
        read(reporting, b.add(first, step), sample);
        return Values();
      });
    });
  };
  b.when(b.less(number, b.index(across * down)), [&] {
    b.repeat(samples / across, [&](Value part) {
      Value sample = b.add(b.mul(part, across), b.rem(number, across));
      b.loop(b.div(number, across), count, b.index(atOnce * down), {},
             [&](Value start, ValueRange) {
               copySome(start, sample);
               return Values();
             });
    });
  });
}

void IndexTable::substitute(TileCloner &cloner, Value row) {
  for (const Column &column : columns) {
    RankedTensorType type = getTileType(column.tiles[0]);
    int64_t granule = type.getDimSize(column.axis) / column.count;
    SmallVector<LinearMap> maps(type.getRank());
    for (int64_t step = 1; step < granule * column.count; step *= 2)
      maps[column.axis].images.push_back(step / granule);
    Value view = SharedViewOp::create(b, SharedTileType::get(type, maps),
                                      column.values, b.mul(row, column.count));
    Value loaded =
        SharedLoadOp::create(b, type, view, Values(type.getRank(), b.index(0)));
    for (Value tile : column.tiles)
      cloner.replacements[tile] = loaded;
  }
}

Value IndexTable::hasTerms(Value row) {
  if (!skipsSteps)
    return nullptr;
  Value all;
  for (const Column &column : columns) {
    // Padding has every bit set.
    Value bits,
        lane = b.rem(createThreadId(b), std::min(column.count, kWarpSize));
    for (int64_t first = 0; first < column.count; first += kWarpSize) {
      Value index = memref::LoadOp::create(
          b, column.values,
          b.add(b.mul(row, column.count), b.add(lane, first)));
      bits = bits ? arith::AndIOp::create(b, bits, index) : index;
    }
    all = b.both(all, voteAny(b, b.compare(arith::CmpIPredicate::sge, bits,
                                           b.zero(bits.getType()))));
  }
  return all;
}

} // namespace mlir::insum
