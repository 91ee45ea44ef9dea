//===- LongSums.cpp - Sums that are too long for f32 ----------------------===//
//
// A schedule cuts a cell's sum into pieces: each lane adds its share in a
// register, and the pieces then meet in memory. If either count is too large,
// the sum is kept in f64. Statistics settle that when the schedule is chosen.
// Without them, or far beyond them, each call does. Only the data can tell how
// many terms of a scatter meet, so insum-build-host has a large one count them.
//
//===----------------------------------------------------------------------===//

#include "insum/Support/LongSums.h"
#include "Dialect/Insum/Analysis/Schedules.h"
#include "Dialect/Insum/Analysis/Statements.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace mlir::insum {
#define GEN_PASS_DEF_WIDENSUMSPASS
#include "insum/Dialect/Insum/Transforms/Passes.h.inc"

using ::insum::kMostAdditions;
using ::insum::kMostCollisions;

/// A tensor core adds 16 terms at once, and f64 would cost it so much more than
/// it does other schedules that it may take four times as many additions.
static constexpr double kTermsOnTensorCores = 64;

/// The terms of one write of a scatter, from which on its rows count as wide.
static constexpr double kWideRow = 16;

/// The writes to a cell, on average, from which on some are likely to be long.
static constexpr double kCrowded = 1 << 14;

/// How many times a scatter writes, and the terms of each time.
static std::pair<double, double> measureScatter(const Accesses &accesses,
                                                ScheduleAttr schedule) {
  IndexSet scattered = accesses.getScattered();
  for (int64_t index : schedule.getUnroll())
    if (size_t(index) < scattered.size())
      scattered.reset(index);
  double writes = 1, terms = 1;
  for (unsigned index = 0; index < accesses.getNumIndices(); ++index)
    (scattered[index] ? writes : terms) *= accesses.getEstimate(index);
  return {writes, terms};
}

/// The most writes that a scatter may make in f32 without a check. That takes a
/// pass over the output, and for wide rows on a GPU, several launches.
static double limitWrites(const Accesses &accesses, ScheduleAttr schedule) {
  constexpr double kMostIdleTargets = 16;
  auto [writes, terms] = measureScatter(accesses, schedule);
  double targets = accesses.targets;
  bool isCheap = targets <= kMostIdleTargets * writes &&
                 (!schedule.isForGpu() || terms < kWideRow);
  return targets > 0 && (isCheap || writes >= kCrowded * targets)
             ? kMostAdditions
             : kMostCollisions;
}

bool shouldCountCollisions(const Accesses &accesses, ScheduleAttr schedule) {
  auto [writes, terms] = measureScatter(accesses, schedule);
  if (!accesses.guards.empty())
    return false;
  if (terms >= kWideRow)
    return writes > limitWrites(accesses, schedule);
  // In f64, a narrow row would lose only its vector atomics.
  return schedule.isForGpu() && terms > 1 && writes > kMostCollisions &&
         writes < kCrowded * double(accesses.targets);
}

bool isTooLongForF32(const Problem &problem, ScheduleAttr schedule,
                     const SparseFormat &format) {
  const Accesses &accesses = problem.accesses;
  if (schedule.getTile().size() != accesses.getNumIndices())
    return false;
  bool onTensorCores = schedule.getFamily() == Family::Tiles;
  IndexSet reduced = accesses.getReduced(), meeting = ~accesses.getDirect();
  // The first index counts groups, of which only one row's meet in a cell.
  bool hasRows =
      problem.rows.longest > 0 &&
      llvm::any_of(accesses.getOutput().subscripts,
                   [](const Subscript &each) { return each.tensor == 0; });
  bool counts = shouldCountCollisions(accesses, schedule);
  double inRegisters = onTensorCores ? 1 / kTermsOnTensorCores : 1;
  double inMemory = 1, registerLimit = kMostAdditions,
         memoryLimit = kMostAdditions;
  for (unsigned index : meeting.set_bits()) {
    double extent = accesses.getEstimate(index);
    double run = schedule.getRun()[index];
    double lanes = onTensorCores
                       ? 1
                       : schedule.getLayout().getLanes()[index] *
                             schedule.getLayout().getWidthAlong(index);
    bool isRow = hasRows && index == 0,
         isSegment = index == schedule.getSegment();
    if (isRow)
      extent = std::min(extent, std::ceil(problem.rows.longest * format.panel /
                                          format.group));
    if (isRow && problem.hasRuns)
      run = format.split;
    else if (isRow && !isSegment)
      run = lanes;
    run = run > 0 ? std::min(run, extent) : extent;
    if ((counts && !reduced[index]) ||
        llvm::is_contained(schedule.getUnroll(), index) ||
        (onTensorCores && llvm::is_contained(accesses.held, index)))
      continue;
    if (reduced[index] || isRow || isSegment)
      inRegisters *= std::ceil(run / lanes);
    if (reduced[index] || isRow) {
      inMemory *= std::ceil(extent / run);
      continue;
    }
    inMemory *= extent;
    memoryLimit = limitWrites(accesses, schedule);
    if (isSegment)
      registerLimit = memoryLimit;
  }
  return inRegisters > registerLimit || inMemory > memoryLimit;
}

/// The groups in the longest of a table's runs, which the host can read.
static Value findLongestRun(ImplicitLocOpBuilder &b, Value runs) {
  auto index = [&](int64_t value) -> Value {
    return arith::ConstantIndexOp::create(b, value);
  };
  Value zero = index(0), one = index(1);
  auto loop =
      scf::ForOp::create(b, zero, memref::DimOp::create(b, runs, 0), one, zero);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(loop.getBody());
  auto read = [&](Value column) -> Value {
    return arith::IndexCastUIOp::create(
        b, b.getIndexType(),
        memref::LoadOp::create(b, runs,
                               ValueRange{loop.getInductionVar(), column}));
  };
  Value begin = read(zero), length = arith::SubIOp::create(b, read(one), begin);
  scf::YieldOp::create(
      b,
      arith::MaxUIOp::create(b, loop.getRegionIterArg(0), length).getResult());
  return loop.getResult(0);
}

/// Whether these operands allow too many terms in one cell.
static Value createTest(ImplicitLocOpBuilder &b, IndirectEinsumOp op) {
  Accesses accesses(op);
  ScheduleAttr schedule = op.getScheduleAttr();
  double limit = kMostCollisions;
  if (schedule.getFamily() == Family::Tiles)
    limit *= kTermsOnTensorCores;
  SmallVector<unsigned> dynamic;
  IndexSet meeting = ~accesses.getDirect();
  for (unsigned index : meeting.set_bits()) {
    int64_t extent = accesses.getStaticExtent(index);
    if (ShapedType::isDynamic(extent))
      dynamic.push_back(index);
    else
      limit /= std::max<int64_t>(extent, 1);
  }
  if (dynamic.empty())
    return limit < 1 && !op.getStatisticsAttr()
               ? arith::ConstantIntOp::create(b, 1, 1)
               : Value();
  Value terms;
  // The schedule suits as many terms as the statistics allow, and padding.
  double foreseen = op.getStatisticsAttr() ? 2 : 0;
  for (unsigned index : dynamic) {
    auto [position, axis] = *accesses.findAxis(index);
    bool isRun = index == 0 && op.getRuns() && !schedule.isForGpu();
    foreseen *= isRun ? 1 : accesses.getEstimate(index);
    Value extent =
        isRun ? findLongestRun(b, op.getRuns())
              : memref::DimOp::create(b, accesses.all[position].value, axis);
    terms = terms ? arith::MulIOp::create(b, terms, extent) : extent;
  }
  return arith::CmpIOp::create(
      b, arith::CmpIPredicate::ugt, terms,
      arith::ConstantIndexOp::create(
          b, int64_t(std::clamp(foreseen, limit, 0x1p62))));
}

static void widen(IndirectEinsumOp op) {
  // Rows that a table splits are in pieces already.
  if (op->hasAttr(kRareAttrName) || !op.getAccumulatorType().isF32() ||
      isExtreme(op.getCombiner()) || op.getCombiner() == Combiner::Check ||
      op.isClear() || op.getShared() || !op.getPartials().empty() ||
      op.getGang() > 0)
    return;
  // A clear must stay straight before its statement.
  auto clear = dyn_cast_if_present<IndirectEinsumOp>(op->getPrevNode());
  if (clear && (!clear.isClear() || clear.getOutput() != op.getOutput()))
    clear = nullptr;
  ImplicitLocOpBuilder b(op.getLoc(), clear ? clear : op);
  Value isLong = createTest(b, op);
  if (!isLong)
    return;
  if (op.getStatisticsAttr() && op->getParentOp()->hasAttr(kMeasuredAttrName)) {
    cf::AssertOp::create(
        b,
        arith::XOrIOp::create(b, isLong, arith::ConstantIntOp::create(b, 1, 1)),
        "this code was compiled for sums that are short enough for f32");
    return;
  }
  auto branch = scf::IfOp::create(b, isLong, /*withElseRegion=*/true);
  b.setInsertionPoint(branch.thenYield());
  if (clear) {
    b.clone(*clear);
    clear->moveBefore(branch.elseYield());
  }
  auto wide = cast<IndirectEinsumOp>(b.clone(*op));
  op->moveBefore(branch.elseYield());
  wide->setAttr(kRareAttrName, b.getUnitAttr());

  // A scatter of wide rows does better to count its terms, if that is all that
  // can be long.
  Accesses accesses(op);
  IndexSet scattered = accesses.getScattered(), reduced = accesses.getReduced();
  for (auto [index, estimate] : llvm::enumerate(accesses.estimates))
    estimate = scattered[index] ? 2 * kMostCollisions : 1;
  if (reduced.none() && !op.getRuns() &&
      shouldCountCollisions(accesses, op.getScheduleAttr()))
    return wide.setStatisticsAttr(
        StatisticsAttr::get(b.getContext(), accesses.estimates, {}, {}, {}, 0));
  wide.removeScheduleAttr();
  wide.removeStatisticsAttr();
  wide.setAsWritten();
  widenSums(*wide.getTermBlock(), wide.getFinishBlock());
}

namespace {
struct WidenSumsPass : impl::WidenSumsPassBase<WidenSumsPass> {
  using Base::Base;
  void runOnOperation() override {
    SmallVector<IndirectEinsumOp> ops;
    getOperation()->walk([&](IndirectEinsumOp op) { ops.push_back(op); });
    for (IndirectEinsumOp op : ops) {
      if (op.getResult() || !op.getScheduleAttr()) {
        op.emitError("expected a schedule and buffers; run insum-choose and "
                     "insum-bufferize first");
        return signalPassFailure();
      }
      if (!guarded || !op.getStatisticsAttr())
        widen(op);
    }
  }
};
} // namespace
} // namespace mlir::insum
