//===- ControlFlow.cpp - Loops and branches, and how teams stay together --===//
//
// The teams of a warp share its instructions. Where they all take the same
// steps, a shuffle can name the whole warp, which is much the cheapest.
//
//===----------------------------------------------------------------------===//

#include "Dialect/InsumGPU/Utils/Shuffle.h"
#include "Distributor.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "llvm/Support/SaveAndRestore.h"

namespace mlir::insum {

/// The values that a loop or a branch may give to `value`.
static Values findIncoming(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  Operation *op =
      argument ? argument.getOwner()->getParentOp() : value.getDefiningOp();
  unsigned number = argument ? argument.getArgNumber()
                             : cast<OpResult>(value).getResultNumber();
  if (auto loop = dyn_cast<scf::ForOp>(op)) {
    number -= bool(argument);
    return {loop.getYieldedValues()[number], loop.getInitArgs()[number]};
  }
  if (auto branch = dyn_cast<scf::IfOp>(op))
    return {branch.thenYield().getOperand(number),
            branch.elseYield().getOperand(number)};
  auto loop = dyn_cast<scf::WhileOp>(op);
  if (!loop)
    return isa<MatmulWaitOp>(op) ? Values(op->getOperands()) : Values();
  if (argument && argument.getOwner() == loop.getBeforeBody())
    return {loop.getYieldOp().getOperand(number), loop.getInits()[number]};
  return {loop.getConditionOp().getArgs()[number]};
}

SmallVector<MatmulOp, 1> findWarpgroupMatmuls(Value value) {
  SmallVector<MatmulOp, 1> found;
  SetVector<Value> sources;
  sources.insert(value);
  for (size_t next = 0; isTile(value) && next < sources.size(); ++next) {
    if (auto matmul = sources[next].getDefiningOp<MatmulOp>();
        matmul && matmul.getWarpgroups() && !matmul.sumsApart())
      found.push_back(matmul);
    sources.insert_range(findIncoming(sources[next]));
  }
  return found;
}

MatmulOp findWarpgroupMatmul(Value value) {
  SmallVector<MatmulOp, 1> found = findWarpgroupMatmuls(value);
  return found.empty() ? nullptr : found[0];
}

/// The registers that pass `values` to `targets`.
Values Distributor::flatten(ValueRange values, ValueRange targets) {
  Values registers;
  for (auto [value, target] : llvm::zip_equal(values, targets)) {
    if (!isTile(value))
      registers.push_back(scalars.lookup(value));
    else if (MatmulOp matmul = findWarpgroupMatmul(target))
      llvm::append_range(registers, getAccumulators(value, matmul));
    else
      llvm::append_range(registers, getTile(value).registers);
  }
  return registers;
}

void Distributor::bind(ValueRange values, ValueRange registers) {
  auto take = [&](size_t count) {
    return std::exchange(registers, registers.drop_front(count))
        .take_front(count);
  };
  for (Value value : values) {
    if (!isTile(value)) {
      scalars.map(value, take(1)[0]);
      continue;
    }
    Tile tile = createTile(value);
    if (MatmulOp matmul = findWarpgroupMatmul(value)) {
      size_t columns = 8 * tile.distribution->getStarts(matmul.getN()).size();
      defineAccumulators(value, matmul,
                         take(columns / matmul.getInstructionWidth()));
      continue;
    }
    tile.registers = take(tile.distribution->getNumRegisters());
    tiles[value] = std::move(tile);
  }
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
  auto test = [&](ValueRange state) {
    Values passed = {voteAny(b, b.less(state[0], bounds[1]))};
    llvm::append_range(passed, state);
    return passed;
  };
  auto step = [&](ValueRange state) {
    Values next = body(state[0], state.drop_front());
    next.insert(next.begin(), b.add(state[0], bounds[2]));
    return next;
  };
  Values end = b.loopWhile(start, test, step);
  end.erase(end.begin());
  return end;
}

LogicalResult Distributor::emitLoop(scf::ForOp op) {
  ValueRange range = op->getOperands().take_front(3);
  Values bounds = flatten(range, range);
  Values start = flatten(op.getInitArgs(), op.getResults());
  int64_t team = kernel.schedule.getLayout().getTeamSize();
  bool varies = !kernel.isBlock() && team > 1 && team < kWarpSize &&
                !llvm::all_of(range, isSameForAllWorkers);
  bool together = varies && converged && op->hasAttr(kMaskedAttrName);
  llvm::SaveAndRestore inside(converged, together || (converged && !varies));
  bool good = true;
  auto body = [&](Value position, ValueRange carried) -> Values {
    scalars.map(op.getInductionVar(), position);
    bind(op.getRegionIterArgs(), carried);
    good = succeeded(emitBlock(*op.getBody()));
    return good ? flatten(op.getYieldedValues(), op.getResults())
                : Values(carried);
  };
  Values results = together
                       ? loopTogether(b, bounds, start, body)
                       : b.loop(bounds[0], bounds[1], bounds[2], start, body);
  if (Attribute hints = op->getAttr(kLoopHintsAttrName))
    std::prev(b.getInsertionPoint())->setAttr(kLoopHintsAttrName, hints);
  bind(op.getResults(), results);
  return success(good);
}

LogicalResult Distributor::emitWhile(scf::WhileOp op) {
  llvm::SaveAndRestore apart(converged, false);
  bool good = true;
  auto test = [&](ValueRange state) {
    bind(op.getBeforeArguments(), state);
    good = succeeded(emitBlock(*op.getBeforeBody()));
    if (!good)
      return Values{b.zero(b.getI1Type())};
    Values passed = flatten(op.getConditionOp().getArgs(), op.getResults());
    passed.insert(passed.begin(),
                  scalars.lookup(op.getConditionOp().getCondition()));
    return passed;
  };
  auto step = [&](ValueRange passed) {
    if (good) {
      bind(op.getAfterArguments(), passed);
      good = succeeded(emitBlock(*op.getAfterBody()));
    }
    return good ? flatten(op.getYieldOp().getResults(), op.getBeforeArguments())
                : Values();
  };
  Values results =
      b.loopWhile(flatten(op.getInits(), op.getBeforeArguments()), test, step);
  if (good)
    bind(op.getResults(), results);
  return success(good);
}

/// Whether the threads that do not take a branch exit.
static bool endsKernel(Operation *op) {
  auto branch = dyn_cast<scf::IfOp>(op);
  return isa<FunctionOpInterface>(op) ||
         (branch && !branch.elseBlock() &&
          op->getNextNode() == op->getBlock()->getTerminator() &&
          endsKernel(op->getParentOp()));
}

LogicalResult Distributor::emitBranch(scf::IfOp op) {
  // The types of the results are known only once a branch has been emitted.
  Region regions[2];
  llvm::SaveAndRestore apart(converged, converged && endsKernel(op));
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
    yielded =
        flatten(source.front().getTerminator()->getOperands(), op.getResults());
    scf::YieldOp::create(b, yielded);
  }
  auto branch = scf::IfOp::create(
      b, ValueRange(yielded).getTypes(), scalars.lookup(op.getCondition()),
      /*addThenBlock=*/false, /*addElseBlock=*/false);
  branch.getThenRegion().takeBody(regions[0]);
  branch.getElseRegion().takeBody(regions[1]);
  bind(op.getResults(), branch.getResults());
  return success();
}

} // namespace mlir::insum
