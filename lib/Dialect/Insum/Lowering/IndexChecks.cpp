//===- IndexChecks.cpp - A CPU checks index values before it writes -------===//

#include "Dialect/Insum/Analysis/Statements.h"
#include "HostBuilder.h"
#include "insum/Dialect/Insum/IR/Numbers.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace mlir::insum::host {

bool hasUnchecked(IndirectEinsumOp op) {
  return llvm::any_of(Accesses(op).getTensors(), [](const Access &tensor) {
    return !tensor.facts.getInBounds();
  });
}

/// Gives whether some index value is bad. A maximum tells that a vector at a
/// time and on all cores, where the check that names it is one serial loop.
Value HostBuilder::findBadIndex(IndirectEinsumOp op) {
  Location loc = op.getLoc();
  Accesses accesses(op);
  Type wide = builder.getI64Type();
  releaseWorkspace(loc);
  Access largest = takeWorkspace(op, wide, {}, {});
  largest.name = builder.getStringAttr("largest");
  Value yes = arith::ConstantIntOp::create(builder, loc, 1, 1);
  Value isBad = arith::ConstantIntOp::create(builder, loc, 0, 1);
  for (auto [position, tensor] : llvm::enumerate(accesses.getTensors())) {
    if (tensor.facts.getInBounds())
      continue;
    // It may be subscripted by those before it.
    auto branch = scf::IfOp::create(builder, loc, yes.getType(), isBad,
                                    /*withElseRegion=*/true);
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPointToStart(branch.thenBlock());
    scf::YieldOp::create(builder, loc, yes);
    builder.setInsertionPointToStart(branch.elseBlock());
    Accesses own = accesses;
    own.all.truncate(own.numTensors = position);
    for (Access &earlier : own.all)
      earlier.facts = earlier.facts.withInBounds();
    own.all.append({tensor, largest});
    own.all[position].facts = FactsAttr::getEmpty(op.getContext())
                                  .withAlignment(tensor.facts.getAlignment());
    own.guards.clear();
    own.late.clear();
    own.further.clear();
    own.held.clear();
    own.prune();
    ImplicitLocOpBuilder b(loc, builder);
    auto get = [&](int64_t value) -> Value {
      return arith::ConstantIntOp::create(builder, loc, value, 64);
    };
    memref::StoreOp::create(b, get(-1), largest.value);
    int64_t least = tensor.facts.getPadded() ? -1 : 0;
    createStatement(builder, loc, own, Combiner::Max, [&](ValueRange x) {
      Value value = convertNumber(builder, loc, x[0], wide);
      Value isBelow = arith::CmpIOp::create(
          builder, loc, arith::CmpIPredicate::slt, value, get(least));
      return arith::SelectOp::create(builder, loc, isBelow, get(INT64_MAX),
                                     value);
    });
    Value bound = arith::IndexCastOp::create(
        b, wide, createBound(b, op, accesses, position));
    scf::YieldOp::create(
        b, arith::CmpIOp::create(
               b, arith::CmpIPredicate::sge,
               memref::LoadOp::create(b, largest.value, ValueRange()), bound)
               .getResult());
    isBad = branch.getResult(0);
  }
  return isBad;
}

/// Whether there are enough to pay for a further launch.
static bool hasManyIndices(IndirectEinsumOp op) {
  constexpr double kMany = 1 << 14;
  Accesses accesses(op);
  return op.getStatisticsAttr() && accesses.unrolled.empty() &&
         llvm::any_of(accesses.getTensors(), [&](const Access &tensor) {
           double count = !tensor.facts.getInBounds();
           IndexSet used = accesses.getIndices(tensor);
           for (unsigned index : used.set_bits())
             count *= double(accesses.getEstimate(index));
           return count >= kMany;
         });
}

/// Checks the index values of `op` at the insertion point, so that its kernels
/// need not.
void HostBuilder::checkIndices(IndirectEinsumOp op) {
  if (!op || !op.getScheduleAttr() || op.getScheduleAttr().isForGpu() ||
      !hasUnchecked(op))
    return;
  OpBuilder here = builder;
  if (hasManyIndices(op))
    here.setInsertionPoint(
        scf::IfOp::create(builder, op.getLoc(), findBadIndex(op)).thenYield());
  auto check = cast<IndirectEinsumOp>(here.clone(*op));
  check.setCombiner(Combiner::Check);
  check.setOverwrite(false);
  check.getStatusMutable().assign(status);
  dropRuns(check);
  size_t count = op.getScheduleAttr().getTile().size();
  SmallVector<int64_t> zeros(count, 0), ones(count, 1);
  check.setScheduleAttr(ScheduleAttr::get(
      op.getContext(), Family::Cores, zeros, ones,
      LayoutAttr::get(op.getContext(), ones, -1, 1), /*threads=*/1));
  SmallVector<Attribute> facts;
  for (auto [position, access] : llvm::enumerate(Accesses(op).listOperands()))
    facts.push_back(position < op.getIndices().size()
                        ? access.facts.withInBounds()
                        : access.facts);
  op.setFactsAttr(builder.getArrayAttr(facts));
  checked = true;
}

/// Runs `op` only if no check has failed, so that an error leaves the output as
/// it was.
void HostBuilder::guard(IndirectEinsumOp op) {
  Location loc = op.getLoc();
  Value good = arith::CmpIOp::create(
      builder, loc, arith::CmpIPredicate::eq,
      memref::LoadOp::create(builder, loc, status, ValueRange()),
      arith::ConstantIntOp::create(builder, loc, 0, 64));
  op->moveBefore(scf::IfOp::create(builder, loc, good).thenYield());
  builder.setInsertionPoint(op);
}

} // namespace mlir::insum::host
