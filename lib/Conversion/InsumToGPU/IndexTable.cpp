//===- IndexTable.cpp - The index tiles of many steps, held nearby --------===//

#include "Shuffle.h"
#include "Warpgroups.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include <numeric>

namespace mlir::insum {

static constexpr int64_t kMostBytes = 16 << 10, kMostSteps = 128;

int64_t getGranule(ValueRange tiles, int64_t axis) {
  int64_t granule = int64_t(1) << 20;
  for (Value tile : tiles) {
    if (!variesAlong(tile, axis))
      continue;
    auto gather = tile.getDefiningOp<GatherOp>();
    if (!gather || llvm::is_contained(gather.getRagged(), axis))
      return 1;
    granule = std::gcd(granule, getGranule(gather.getIndices(), axis));
    for (const Subscript &subscript : getSubscripts(gather.getMap()))
      if (subscript.index == axis)
        granule = std::gcd(granule, std::max<int64_t>(subscript.divisor, 1));
  }
  return granule;
}

/// Adds the gathers under `tile` that check their values.
static void findChecks(Value tile, SetVector<Operation *> &found) {
  Operation *op = tile.getDefiningOp();
  if (!op || !isa<VectorType>(tile.getType()))
    return;
  if (auto gather = dyn_cast<GatherOp>(op); gather && gather.getBound())
    found.insert(op);
  for (Value operand : op->getOperands())
    findChecks(operand, found);
}

/// Takes the index tiles of each matrix that is one gather, perhaps converted,
/// unless they vary along the contracted axis.
void WarpgroupDistributor::planTable() {
  SetVector<Operation *> checks, tabled;
  int64_t bytes = 0;
  for (auto [side, matrix] : llvm::enumerate(matrices)) {
    findChecks(matrix.tile, checks);
    Operation *top = matrix.tile.getDefiningOp();
    GatherOp gather = top && top->getNumOperands() == 1
                          ? top->getOperand(0).getDefiningOp<GatherOp>()
                          : matrix.gather;
    for (Value tile : gather ? ValueRange(gather.getIndices()) : ValueRange()) {
      if (!tile.getDefiningOp<GatherOp>() || variesAlong(tile, contracted) ||
          llvm::any_of(table,
                       [&](const Column &each) { return each.tile == tile; }))
        continue;
      int64_t count = llvm::divideCeil(schedule.getTile()[matrix.freeAxis],
                                       getGranule(tile, matrix.freeAxis));
      table.push_back({tile, Value(), unsigned(side), count});
      bytes += count * getBytes(tile.getType());
      findChecks(tile, tabled);
    }
  }
  for (const SideOperand &operand : sideOperands)
    findChecks(operand.tile, checks);
  // A bad index value must be reported even in a step that has no term.
  skipsSteps = tabled.size() == checks.size();
  tableSteps = llvm::bit_floor<uint64_t>(std::clamp<int64_t>(
      kMostBytes / std::max<int64_t>(bytes, 1), 1, kMostSteps));
  if (auto steps = getConstantIntValue(scalars.lookup(outer.getUpperBound())))
    tableSteps = std::clamp<int64_t>(llvm::PowerOf2Ceil(*steps), 1, tableSteps);
  for (Column &column : table)
    column.values =
        viewShared(getElementTypeOrSelf(column.tile), tableSteps * column.count,
                   llvm::alignTo(kernel.sharedBytes, 16));
}

/// Copies the tiles of the outer steps from `first`, with `atOnce` loads in
/// flight in each lane.
void WarpgroupDistributor::fillTable(Value first, ThreadRange range,
                                     int64_t atOnce) {
  if (table.empty())
    return;
  Value steps = arith::MinUIOp::create(
      b, arith::SubIOp::create(b, scalars.lookup(outer.getUpperBound()), first),
      b.index(tableSteps));
  int64_t samples =
      llvm::max_element(table, [](const Column &left, const Column &right) {
        return left.count < right.count;
      })->count;
  // A lane keeps to one place in the tiles, and goes through the steps.
  int64_t across =
      std::min<int64_t>(samples, llvm::bit_floor<uint64_t>(range.size));
  int64_t down = range.size / across;
  atOnce = std::min<int64_t>(atOnce, llvm::divideCeil(tableSteps, down));
  auto read = [&](Value step, Value sample) {
    enter(outer, b.add(first, step));
    enter(inner, b.index(0));
    Values found;
    for (const Column &column : table) {
      int64_t axis = matrices[column.side].freeAxis;
      Values offsets = getZeroOffsets();
      offsets[axis] = b.mul(b.rem(sample, column.count),
                            schedule.getTile()[axis] / column.count);
      found.push_back(getPiece(column.tile, offsets));
    }
    return found;
  };
  auto copySome = [&](Value start, Value sample) {
    sawBadIndex = b.zero(b.getI1Type());
    SmallVector<Values> found;
    Value last = b.toI32(b.add(steps, -1));
    for (int64_t round = 0; round < atOnce; ++round) {
      Value step =
          arith::MinUIOp::create(b, b.toI32(b.add(start, round * down)), last);
      found.push_back(read(
          arith::IndexCastUIOp::create(b, b.getIndexType(), step), sample));
    }
    for (auto [number, column] : llvm::enumerate(table)) {
      b.when(column.count < samples ? b.less(sample, b.index(column.count))
                                    : Value(),
             [&, number = number, &column = column] {
               for (auto [round, values] : llvm::enumerate(found)) {
                 Value step = b.add(start, round * down);
                 b.when(tableSteps % (atOnce * down)
                            ? b.less(step, b.index(tableSteps))
                            : Value(),
                        [&, value = values[number]] {
                          memref::StoreOp::create(
                              b, value, column.values,
                              b.add(b.mul(step, column.count), sample));
                        });
               }
             });
    }
    b.when(std::exchange(sawBadIndex, Value()), [&] {
      b.loop(start, steps, b.index(down), {}, [&](Value step, ValueRange) {
        read(step, sample);
        return Values();
      });
    });
  };
  b.when(b.less(range.lane, b.index(across * down)), [&] {
    repeat(samples / across, [&](Value part) {
      Value sample = b.add(b.mul(part, across), b.rem(range.lane, across));
      b.loop(b.div(range.lane, across), steps, b.index(atOnce * down), {},
             [&](Value start, ValueRange) {
               copySome(start, sample);
               return Values();
             });
    });
  });
}

bool WarpgroupDistributor::isAtHand(Value tile) const {
  return tableStep && llvm::any_of(table, [&](const Column &column) {
           return column.tile == tile;
         });
}

Value WarpgroupDistributor::getPiece(Value tile, ArrayRef<Value> offsets,
                                     int64_t axis, int64_t width) {
  if (!isAtHand(tile) || width > 1)
    return MatrixDistributor::getPiece(tile, offsets, axis, width);
  const Column &column = *llvm::find_if(
      table, [&](const Column &each) { return each.tile == tile; });
  int64_t free = matrices[column.side].freeAxis;
  Value place = b.mul(tableStep, column.count);
  if (column.count > 1)
    place = b.add(
        place, b.div(offsets[free], schedule.getTile()[free] / column.count));
  return memref::LoadOp::create(b, column.values, place);
}

/// Whether each index tile of the step has a value that is not padding, or null
/// if the step must be taken anyway.
Value WarpgroupDistributor::hasTerms() {
  Value all;
  for (const Column &column :
       skipsSteps ? ArrayRef(table) : ArrayRef<Column>()) {
    // Padding has every bit set.
    Value bits;
    for (int64_t first = 0; first < column.count; first += 32) {
      Value place =
          b.add(b.rem(thread, std::min<int64_t>(column.count, 32)), first);
      Value index = memref::LoadOp::create(
          b, column.values, b.add(b.mul(tableStep, column.count), place));
      bits = bits ? arith::AndIOp::create(b, bits, index) : index;
    }
    all = b.both(all, voteAny(b, b.compare(arith::CmpIPredicate::sge, bits,
                                           b.zero(bits.getType()))));
  }
  return all;
}

} // namespace mlir::insum
