//===- Teams.cpp - Control flow, and how teams stay together --------------===//
//
// The teams of a warp share its instructions. Where they all take the same
// steps, a shuffle can name the whole warp, which is much the cheapest.
//
//===----------------------------------------------------------------------===//

#include "Distributor.h"
#include "Shuffle.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "llvm/Support/SaveAndRestore.h"

namespace mlir::insum {

Values Distributor::flatten(ValueRange values) {
  Values registers;
  for (Value value : values)
    llvm::append_range(registers, getTile(value).registers);
  return registers;
}

/// A tile takes the layout of its model, if there are any.
LogicalResult Distributor::bind(ValueRange values, ValueRange registers,
                                ValueRange models) {
  for (auto [number, value] : llvm::enumerate(values)) {
    FailureOr<Tile> tile = Tile{{}, layout, {}};
    if (isa<VectorType>(value.getType()))
      tile = createTile(value, models.empty() ? layout
                                              : getTile(models[number]).layout);
    if (failed(tile))
      return failure();
    size_t count = ShapedType::getNumElements(tile->getGrid());
    tile->registers = registers.take_front(count);
    registers = registers.drop_front(count);
    define(value, *tile);
  }
  return success();
}

Value Distributor::shuffleInTeam(Value value, Value operand, bool butterfly) {
  return shuffle(b, converged ? nullptr : thread, layout.getTeamSize(), value,
                 operand, butterfly);
}

static bool isSameForAllWorkers(Value value) {
  return isa_and_present<arith::ConstantOp, memref::DimOp>(
      value.getDefiningOp());
}

/// A loop that goes on until the last lane of the warp has ended.
static Values loopTogether(Emit &b, ValueRange bounds, ValueRange carried,
                           function_ref<Values(Value, ValueRange)> body) {
  Values start = {bounds[0]};
  llvm::append_range(start, carried);
  auto test = [&](OpBuilder &at, Location, ValueRange state) {
    OpBuilder::InsertionGuard guard(b);
    b.restoreInsertionPoint(at.saveInsertionPoint());
    scf::ConditionOp::create(b, voteAny(b, b.less(state[0], bounds[1])), state);
  };
  auto step = [&](OpBuilder &at, Location, ValueRange state) {
    OpBuilder::InsertionGuard guard(b);
    b.restoreInsertionPoint(at.saveInsertionPoint());
    Values next = body(state[0], state.drop_front());
    next.insert(next.begin(), b.add(state[0], bounds[2]));
    scf::YieldOp::create(b, next);
  };
  return Values(
      scf::WhileOp::create(b, ValueRange(start).getTypes(), start, test, step)
          .getResults()
          .drop_front());
}

LogicalResult Distributor::emitLoop(scf::ForOp op) {
  Values bounds = flatten(op->getOperands().take_front(3));
  Values start = flatten(op.getInitArgs());
  int64_t team = layout.getTeamSize();
  bool varies =
      team > 1 && team < 32 &&
      !llvm::all_of(op->getOperands().take_front(3), isSameForAllWorkers);
  bool together = varies && converged && op->hasAttr(kMaskedAttrName);
  llvm::SaveAndRestore inside(converged, together || (converged && !varies));
  bool good = true;
  auto body = [&](Value position, ValueRange carried) -> Values {
    scalars.map(op.getInductionVar(), position);
    good = succeeded(bind(op.getRegionIterArgs(), carried, op.getInitArgs())) &&
           succeeded(emitBlock(*op.getBody()));
    for (auto [first, next] :
         llvm::zip_equal(op.getInitArgs(), op.getYieldedValues()))
      good = good && (getTile(first).layout == getTile(next).layout ||
                      succeeded(refuse(op)));
    return good ? flatten(op.getYieldedValues()) : Values(carried);
  };
  Values results = together
                       ? loopTogether(b, bounds, start, body)
                       : b.loop(bounds[0], bounds[1], bounds[2], start, body);
  return good ? bind(op.getResults(), results, op.getInitArgs()) : failure();
}

LogicalResult Distributor::emitBranch(scf::IfOp op) {
  // The types of the results are known only once a branch has been emitted.
  Region regions[2];
  llvm::SaveAndRestore apart(converged, false);
  Values yielded;
  for (auto [source, region] : llvm::zip_equal(op->getRegions(), regions)) {
    if (source.empty())
      continue;
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(&region.emplaceBlock());
    if (failed(emitBlock(source.front())))
      return failure();
    // Without an op after a guarded store, LLVM sets the results before it, and
    // so copies the other branch's on every pass.
    if (thread && op.getNumResults() > 0 && !source.getOps<ScatterOp>().empty())
      SettleOp::create(b, b.getF32Type(), b.zero(b.getF32Type()));
    yielded = flatten(source.front().getTerminator()->getOperands());
    scf::YieldOp::create(b, yielded);
  }
  auto branch = scf::IfOp::create(
      b, ValueRange(yielded).getTypes(), scalars.lookup(op.getCondition()),
      /*addThenBlock=*/false, /*addElseBlock=*/false);
  branch.getThenRegion().takeBody(regions[0]);
  branch.getElseRegion().takeBody(regions[1]);
  return bind(op.getResults(), branch.getResults());
}

} // namespace mlir::insum
