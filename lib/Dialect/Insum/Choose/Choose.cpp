//===- Choose.cpp - Formats and schedules, chosen together ----------------===//

#include "ChooseLaunch.h"
#include "Copies.h"
#include "Dialect/Insum/Analysis/Merges.h"
#include "Dialect/Insum/Analysis/Schedules.h"
#include "Dialect/Insum/Analysis/Statements.h"
#include "Finishes.h"
#include "KernelCost.h"
#include "Measurements.h"
#include "Merging.h"
#include "Plans.h"
#include "Sampling.h"
#include "Storage.h"
#include "insum/Conversion/Import.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::insum {
#define GEN_PASS_DEF_CHOOSEPASS
#include "insum/Dialect/Insum/Transforms/Passes.h.inc"

/// A larger group saves a coordinate and a test for each slot that it gains,
/// and wastes a step on each slot of padding. `groups[j]` is the number of
/// groups of `2^j` slots.
static int64_t chooseGroupSize(ArrayRef<int64_t> groups) {
  int64_t chosen = 1;
  for (auto [power, count] : llvm::enumerate(groups.take_front(3)))
    if (count > 0 && (count << power) <= groups[0] + groups[0] / 4)
      chosen = 1 << power;
  return chosen;
}

/// Whether a group of padding for every empty row keeps the plan small, at
/// which point it is cheaper than a pass that clears the output.
static bool canPadEmptyRows(int64_t rows, int64_t occupied, int64_t groups,
                            bool blocked) {
  return rows - occupied <= (blocked ? groups / 2 : groups / 4);
}

static Rows describeRows(StatisticsAttr statistics, const Accesses &plain,
                         const Access &sparse, const SparseFormat &format) {
  Rows rows;
  for (auto [mode, longest] : llvm::enumerate(statistics.getLongest())) {
    double mean =
        double(statistics.getGroups()[mode * StatisticsAttr::kGroupSizes]) /
        std::max<int64_t>(1, statistics.getOccupied()[mode]);
    if (int64_t(mode) == format.mode) {
      rows.mean = mean;
      rows.longest = longest;
    } else if (int64_t(mode) < format.getNumModes()) {
      double length = plain.getEstimate(sparse.subscripts[mode].index);
      if (length > rows.gathered) {
        rows.gathered = length;
        // Their rows come again from afar only in an order without locality.
        rows.hasHubs =
            longest > 32 * mean && !format.reordered && !format.loose;
      }
    }
  }
  return rows;
}

namespace {
/// How to choose a kernel, and what was weighed.
struct Choosing {
  const Target &target;
  bool plainFormats = false;
  /// As in the sparse factor's storage.
  bool isInPlace = false;
  /// Whether guards keep the operands within the statistics.
  bool isMeasured = false;
  SmallVector<Candidate> candidates;
  /// The ops that the kernel's finish has had to become.
  SmallVector<EinsumOp> finishes;

  ScheduleAttr pick(const Problem &problem) {
    candidates = rankSchedules(problem);
    return candidates[0].schedule;
  }
};
} // namespace

/// Whether the op has a finish, or shares a sorted list with one that has.
static bool hasFinish(EinsumOp op, Value sparse) {
  return op.getFinishBlock() ||
         (sparse.getDefiningOp<IncidenceOp>() &&
          llvm::any_of(sparse.getUsers(), [](Operation *user) {
            return isa<EinsumOp>(user) && cast<EinsumOp>(user).getFinishBlock();
          }));
}

/// Leaves `problem` as the format makes it.
static FailureOr<SparseFormat> chooseSparse(EinsumOp op, unsigned sparse,
                                            SparseFormat format,
                                            Problem &problem,
                                            Choosing &choosing) {
  const Accesses plain = problem.accesses;
  const Access &access = plain.all[sparse];
  bool open = format.mode < 0;
  if (!format.isChosen() && !canPlan(access.value))
    return op.emitError("expected a group size and a mode for '")
           << access.name.getValue() << "', as it is no function argument";
  if (auto assembled = access.value.getDefiningOp<AssembleOp>())
    format.uniform |= isa<PatternType>(assembled.getValues().getType());
  if (open)
    format.mode = chooseMode(plain, access);
  open &= !choosing.plainFormats || op.getFinishBlock() || format.loose;

  ArrayRef<int64_t> groups;
  StatisticsAttr statistics = op.getStatisticsAttr();
  if (statistics && statistics.getOccupied().size() > size_t(format.mode))
    groups = statistics.getGroups().slice(
        format.mode * StatisticsAttr::kGroupSizes, StatisticsAttr::kGroupSizes);
  // A larger block already amortises its coordinates, and a CPU gains nothing.
  // A schedule that is given for blocks expects groups of one.
  bool given = suits(op.getScheduleAttr(), problem.target);
  bool isSmall =
      format.block.empty() ||
      (!given && llvm::product_of(format.block) == format.block[format.mode] &&
       format.block[format.mode] * format.panel <= 4);
  if (format.group == 0)
    format.group = isSmall && format.getNumModes() > 1 &&
                           problem.target.isGpu() && !problem.wide &&
                           !format.loose
                       ? chooseGroupSize(groups)
                       : 1;
  // With one sum to a row, lanes take neighbouring groups and share no run.
  IndexSet dense = plain.getIndices(plain.getOutput());
  dense.reset(access.subscripts[format.mode].index);
  bool byGroups =
      problem.target.isGpu() && !access.value.getDefiningOp<IncidenceOp>() &&
      !problem.deterministic && problem.product && format.block.empty() &&
      plain.getScattered().none() && !op.getScheduleAttr() &&
      llvm::all_of(dense.set_bits(), [&](unsigned index) {
        return plain.getStaticExtent(index) == 1;
      });
  open &= !byGroups;
  bool chooseTable = open && format.run == 0;
  // Only whole blocks are tiles, and a cell without an entry would be a term.
  std::optional<Chain> chain = std::exchange(problem.chain, std::nullopt);
  if (!chooseTable || format.block.empty() || format.group > 1 ||
      llvm::any_of(format.block, [](int64_t size) { return size % 16 != 0; }))
    chain.reset();
  auto substitute = [&] {
    problem.accesses = substituteFormat(plain, sparse, format);
    if (chain)
      problem.chain = chain->substitute(plain, problem.accesses);
    problem.hasRuns = (chooseTable || format.run > 0) &&
                      problem.accesses.getSortedRowTensor() == 0u;
    problem.singleRuns = chooseTable || format.run == 1;
    problem.gang = problem.hasRuns && format.split > 0 ? format.gang : 0;
  };
  substitute();
  if (!groups.empty()) {
    auto countBlocks = [&](int64_t mode) -> int64_t {
      return llvm::divideCeil(plain.getEstimate(access.subscripts[mode].index),
                              format.block.empty() ? 1 : format.block[mode]);
    };
    double cells = 1;
    for (int64_t mode = 0; mode < format.getNumModes(); ++mode)
      cells *= countBlocks(mode);
    double density = std::min(1.0, groups[0] / cells);
    int64_t count = groups[std::min<size_t>(llvm::Log2_64(format.group),
                                            groups.size() - 1)];
    problem.accesses.estimates[0] = count;
    problem.rows = describeRows(statistics, plain, access, format);
    problem.rows.density = density;
    if (chooseTable && !format.block.empty() && format.panel == 1 &&
        !format.loose && !problem.wide && !op.getScheduleAttr()) {
      format.panel =
          choosePanel(problem, chooseSchedule(problem), format, density);
      substitute();
    }
    if (format.panel > 1)
      count = std::min<double>(
          count, std::ceil(cells / format.panel *
                           (1 - std::pow(1 - density, format.panel))));
    problem.accesses.estimates[0] = count;
    int64_t rows = llvm::divideCeil(countBlocks(format.mode), format.panel);
    problem.rows.count = rows;
    if (open && op.getCombiner() == Combiner::Assign && !choosing.isInPlace &&
        format.getNumModes() > 1 && problem.accesses.getSortedRowTensor())
      format.complete =
          canPadEmptyRows(rows, statistics.getOccupied()[format.mode], count,
                          !format.block.empty());
  } else if (open && !problem.target.isGpu() && format.block.empty()) {
    // On a CPU, a row of padding costs no more than clearing that row.
    format.complete = op.getCombiner() == Combiner::Assign &&
                      format.getNumModes() > 1 &&
                      problem.accesses.getSortedRowTensor();
  }

  // A finish gives a value to the rows without entries too.
  if (open && hasFinish(op, access.value) && format.getNumModes() > 1 &&
      problem.hasRuns)
    format.complete = true;

  if (!given)
    op.setScheduleAttr(choosing.pick(problem));
  size_t scheduled = op.getScheduleAttr().getTile().size();
  if (scheduled != problem.accesses.getNumIndices())
    return op.emitError("expected a schedule for the ")
           << problem.accesses.getNumIndices() << " indices of "
           << problem.accesses.str(op.getCombiner()) << ", found " << scheduled
           << "; give that kernel's schedule, and the format that it is for";
  if (chooseTable && problem.hasRuns)
    op.setScheduleAttr(chooseRuns(problem, op.getScheduleAttr(),
                                  !given && !format.ordered && !format.loose,
                                  format));
  // With a run for every row, the arrays of blocks have exact lengths.
  if (!format.block.empty() && std::exchange(format.loose, false)) {
    format.complete = format.run > 0;
    format.run = format.complete;
    format.split = 0;
  }
  if (!given)
    op.setScheduleAttr(fitToWave(op.getScheduleAttr(), format));
  format.ordered |=
      open && (problem.deterministic || op.getFinishBlock() || format.loose) &&
      format.split > 0 && format.gang == 0;
  return format;
}

static Problem pose(EinsumOp op, const Accesses &plain, const Target &target) {
  bool adds = !isExtreme(op.getCombiner());
  Type sum = op.getAccumulatorType();
  double largest = sum.isInteger() ? 0x1p31 - 1
                   : sum.isF64()   ? std::numeric_limits<double>::max()
                                   : std::numeric_limits<float>::max();
  Problem problem{plain, target, sum,
                  std::abs(op.getScale().convertToDouble()) <= largest &&
                      op.getConditions() == 0 && !op.getTermBlock() &&
                      dropsPadding(plain) && adds,
                  (op.getDeterministic() && adds) || op.getNumSums() > 1};
  problem.wide = op.isWide();
  problem.zeroFill = op.getZeroFill();
  problem.chain = findChain(op, plain, target);
  problem.sums = op.getNumSums();
  problem.instructions = countTermInstructions(op.getTermBlock());
  return problem;
}

/// The seconds of the best kernel for an op without a schedule, if it had other
/// accesses.
static double estimate(EinsumOp op, const Accesses &accesses,
                       std::optional<unsigned> sparse, const SparseFormat &open,
                       const Target &target) {
  Problem problem = pose(op, accesses, target);
  Choosing choosing{target};
  if (!sparse)
    choosing.pick(problem);
  else if (failed(chooseSparse(op, *sparse, open, problem, choosing)))
    return HUGE_VAL;
  op.removeScheduleAttr();
  return choosing.candidates[0].seconds;
}

static double boundCells(const Accesses &accesses) {
  const Access &output = accesses.getOutput();
  double cells = output.facts.getLonger().empty() ? accesses.targets : 0;
  for (const Subscript &subscript : output.subscripts)
    if (subscript.tensor < 0)
      cells *=
          subscript.isPlainIndex() ? accesses.getEstimate(subscript.index) : 0;
  return cells;
}

/// Completes the format `open` of the sparse factor, if there is one, and gives
/// that. May replace the op.
static FailureOr<SparseFormat> chooseKernel(EinsumOp &op,
                                            std::optional<unsigned> sparse,
                                            const SparseFormat &open,
                                            Choosing &choosing) {
  const Target &target = choosing.target;
  const Accesses plain(op);
  FailureOr<Merges> merges = Merges::of(op, plain);
  if (failed(merges))
    return failure();
  bool adds = !isExtreme(op.getCombiner());
  Problem problem = pose(op, merges->apply(plain), target);
  if (choosing.isMeasured && adds && !sparse)
    problem.cells = boundCells(plain);
  ScheduleAttr given = op.getScheduleAttr();
  FailureOr<SparseFormat> format = SparseFormat();
  if (sparse)
    format = chooseSparse(op, *sparse, open, problem, choosing);
  else if (!suits(given, target))
    op.setScheduleAttr(choosing.pick(problem));
  if (failed(format))
    return failure();

  // A schedule that was given for tensor cores or for a table needs a product.
  bool isFixed = suits(given, target) && (given.getFamily() == Family::Tiles ||
                                          !given.getUnroll().empty());
  if (adds && problem.sum.isF32() && op.getStatisticsAttr() && !isFixed &&
      isTooLongForF32(problem, op.getScheduleAttr(), *format)) {
    op.setScheduleAttr(given);
    op->removeAttr(kMergesAttrName);
    EinsumOp narrow = op;
    op = replaceTerms(narrow, plain,
                      [&](OpBuilder &builder, ValueRange elements) {
                        return createTerms(builder, narrow, elements);
                      });
    widenSums(*op.getTermBlock(), op.getFinishBlock());
    return chooseKernel(op, sparse, open, choosing);
  }
  if (op.getFinishBlock() && op.getNumSums() == 1 &&
      !holdsWholeSums(problem, op.getScheduleAttr(), *format)) {
    op.setScheduleAttr(given);
    op->removeAttr(kMergesAttrName);
    choosing.finishes.append(separateFinish(op));
    return chooseKernel(op, sparse, open, choosing);
  }
  if (sparse && failed(setFormat(op, *sparse, *format)))
    return failure();
  return format;
}

static LogicalResult choose(EinsumOp op, Choosing choosing, bool remarks) {
  FailureOr<std::optional<unsigned>> sparse = findSparseFactor(op);
  if (failed(sparse))
    return failure();
  SparseFormat open;
  if (*sparse)
    open = *SparseFormat::of(op->getOperand(**sparse).getType());
  if (failed(chooseKernel(op, *sparse, open, choosing)))
    return failure();
  for (const Candidate &each :
       remarks ? ArrayRef(choosing.candidates) : ArrayRef<Candidate>())
    emitRemark(op.getLoc()) << llvm::formatv("{0:f1} us, ", each.seconds * 1e6)
                            << each.counts << ": " << each.schedule;
  for (EinsumOp finish : choosing.finishes)
    if (failed(choose(finish, {choosing.target}, remarks)))
      return failure();
  return success();
}

/// What the caller has asked for, if `sparse` is one of its tensors.
static ::insum::Format findWantedFormat(Value sparse, const Oracle &oracle) {
  if (auto assembled = sparse.getDefiningOp<AssembleOp>())
    sparse = assembled.getValues();
  auto argument = dyn_cast<BlockArgument>(sparse);
  auto found = argument ? oracle.formats.find(argument.getArgNumber())
                        : oracle.formats.end();
  return found == oracle.formats.end() ? ::insum::Format() : found->second;
}

/// Says which factors are the values of an index, which need no load.
static void noteCounts(EinsumOp op) {
  Accesses accesses(op);
  for (Access &access :
       MutableArrayRef(accesses.all).drop_front(accesses.numTensors))
    if (Operation *source = access.value.getDefiningOp();
        source && source->hasAttr(kCountsAttrName))
      access.facts = access.facts.withCounts();
  setAccesses(op, accesses);
}

/// Says which index tensors are windows of the numbers 0, 1, 2 and so on.
static void noteWindows(EinsumOp op) {
  Accesses accesses(op);
  for (Access &access :
       MutableArrayRef(accesses.all).take_front(accesses.numTensors)) {
    auto view = access.value.getDefiningOp<ViewOp>();
    Operation *source = view ? view.getSource().getDefiningOp() : nullptr;
    if (source && source->hasAttr(kCountsAttrName))
      access.facts = access.facts.withCounts();
  }
  setAccesses(op, accesses);
}

/// Chooses all that is left once the storage is known, and logs it.
static LogicalResult chooseMeasured(EinsumOp op, std::optional<unsigned> sparse,
                                    SparseFormat open, Oracle &oracle,
                                    bool mayCopy = true,
                                    const ::insum::Storage &storage = {}) {
  op.setStatisticsAttr(measureStatistics(
      op, sparse, open.block, storage.isUnplanned || open.loose, oracle));
  ::insum::Guard hasStatistics = std::move(oracle.guards.back());
  oracle.guards.pop_back();
  // Tensor cores read a matrix either way round.
  bool isChain = (!sparse || !open.block.empty()) &&
                 findChain(op, Accesses(op), oracle.target);
  if (isChain)
    noteCounts(op);
  if (!oracle.target.isGpu() && !sparse)
    noteWindows(op);
  auto estimateWith = [&](const Accesses &accesses) {
    return estimate(op, accesses, sparse, open, oracle.target);
  };
  if (!isChain && (sparse || !mergeIndices(op, oracle, estimateWith)) &&
      mayCopy)
    for (EinsumOp copy : copyOperands(op, oracle, estimateWith))
      if (failed(chooseMeasured(copy, std::nullopt, {}, oracle,
                                /*mayCopy=*/false)))
        return failure();
  ::insum::Format usual = open;
  if (auto choice = oracle.choices.find(oracle.kernels.size());
      choice != oracle.choices.end()) {
    auto &[format, schedule] = choice->second;
    if (sparse && !open.loose)
      static_cast<::insum::Format &>(open) = format;
    if (!schedule.empty())
      op.setScheduleAttr(parseSchedule(schedule, op.getLoc()));
  }
  Choosing choosing{oracle.target, /*plainFormats=*/false, storage.isInPlace,
                    /*isMeasured=*/true};
  FailureOr<SparseFormat> format = chooseKernel(op, sparse, open, choosing);
  if (failed(format))
    return failure();
  Accesses accesses(op);
  // The tuner must leave the format of a list as it is.
  int64_t modes = sparse && !format->loose ? format->getNumModes() : 0;
  bool isNarrow = llvm::all_of(llvm::seq(modes), [&](int64_t mode) {
    return mode == format->mode ||
           accesses.estimates[accesses.all[*sparse].subscripts[mode].index] <=
               1 << 15;
  });
  oracle.kernels.push_back({op.getLoc(), usual, *format, modes, isNarrow,
                            op.getScheduleAttr(), std::move(hasStatistics)});
  for (const Candidate &candidate : choosing.candidates)
    oracle.kernels.back().candidates.push_back(candidate.schedule);
  if (!choosing.candidates.empty())
    oracle.kernels.back().seconds = choosing.candidates[0].seconds;
  for (EinsumOp finish : choosing.finishes)
    if (failed(choose(finish, {oracle.target}, /*remarks=*/false)))
      return failure();
  return success();
}

static std::string describeStorage(const ::insum::Format &format) {
  if (format.dense || format.twoOfFour)
    return format.dense ? "a dense array" : "two of every four entries";
  if (format.block.empty())
    return "scattered entries";
  return "blocks of " + ::insum::formatShape(format.block) +
         (format.fill > 0 ? " and scattered entries" : "");
}

/// `part` is the format of a part of a tensor, if the op has one of those.
static LogicalResult
choose(EinsumOp op, Oracle &oracle,
       std::optional<::insum::Format> part = std::nullopt) {
  FailureOr<std::optional<unsigned>> found = findSparseFactor(op);
  if (failed(found))
    return failure();
  // The clearing of a new output is not worth a kernel for each size.
  if (op.getFactors().empty() && op.getScale().isZero() &&
      llvm::any_of(op->getUsers(), [&](Operation *user) {
        return isa<EinsumOp>(user) && user->getLoc() == op.getLoc();
      }))
    return choose(op, Choosing{oracle.target}, /*remarks=*/false);
  if (!*found) {
    for (EinsumOp step : sampleByBlocks(op, oracle))
      if (failed(chooseMeasured(step, std::nullopt, {}, oracle)))
        return failure();
    return success();
  }

  unsigned sparse = **found;
  if (auto list = op->getOperand(sparse).getDefiningOp<IncidenceOp>())
    return chooseMeasured(op, sparse, *SparseFormat::of(list.getType()),
                          oracle);
  separatePlans(op->getOperand(sparse));
  const Access access = Accesses(op).all[sparse];
  ::insum::Format wanted =
      part.value_or(findWantedFormat(access.value, oracle));
  bool isOverruled =
      op.isWide() && !(std::exchange(wanted, {}) == ::insum::Format());
  ::insum::Storage storage = chooseStorage(op, sparse, wanted, !part, oracle);
  ::insum::Format &format = storage.format;
  std::string &reason = storage.reason;
  if (isOverruled)
    reason = "a kernel with a softmax or several sums takes only scattered "
             "entries, whatever format is asked for";
  Location loc = op.getLoc();
  if (std::string line =
          access.name.str() + " as " + describeStorage(format) + ": " + reason;
      oracle.explains && !part &&
      !llvm::is_contained(oracle.summary.storage, line))
    oracle.summary.storage.push_back(line);
  if (format.fill > 0) {
    SmallVector<EinsumOp> finishes;
    if (op.getFinishBlock())
      finishes = separateFinish(op);
    SmallVector<EinsumOp> steps =
        separateRemainder(op, sparse, format, oracle.target);
    steps.append(finishes);
    std::string before = std::exchange(oracle.notes[loc].before, "");
    oracle.notes[steps[0].getLoc()].before =
        before + "format of " + access.name.str() + ": " + format.str() +
        "\n  reason: " + reason + "\n";
    format.fill = 0;
    for (EinsumOp step : steps)
      if (failed(choose(step, oracle, std::exchange(format, {}))))
        return failure();
    return success();
  }

  auto pattern = oracle.look({access.value})[0].pattern;
  SparseFormat open = *SparseFormat::of(access.value.getType());
  static_cast<::insum::Format &>(open) = format;
  if (format.dense)
    densify(op, sparse, !wanted.dense && !op.getZeroFill(), format.holes,
            oracle);
  if (failed(format.dense ? chooseMeasured(op, std::nullopt, {}, oracle)
                          : chooseMeasured(op, sparse, open, oracle,
                                           /*mayCopy=*/true, storage)))
    return failure();
  if (oracle.explains)
    oracle.notes[loc].details +=
        describePlan(access.name, *pattern,
                     format.dense ? format : oracle.kernels.back().format) +
        "  reason: " + reason + "\n";
  return success();
}

static void choose(MultiplyOp op, const Target &target, Oracle *oracle) {
  // Integers add up to the same bits in any order.
  bool ordered = op.getDeterministic() && !getElementTypeOrSelf(op).isInteger();
  if (!op.getWork() || (op.getWork() == JoinWork::Workers) == target.isGpu())
    op.setWork(!target.isGpu() ? JoinWork::Workers
               : ordered       ? JoinWork::Rows
                               : JoinWork::Chunks);
  if (oracle && oracle->explains)
    oracle->notes[op.getLoc()].details =
        "kernel: join, with " +
        describePairs(*oracle->look({op.getPairs()})[0].pairs,
                      ::insum::JoinWork(*op.getWork()));
}

namespace {
struct ChoosePass : impl::ChoosePassBase<ChoosePass> {
  using Base::Base;
  void runOnOperation() override {
    FailureOr<Target> target =
        oracle ? oracle->target : lookUpTarget(arch, getOperation().getLoc());
    if (failed(target))
      return signalPassFailure();
    getOperation().walk(
        [&](IndirectEinsumOp op) { chooseLaunch(op, *target); });
    SmallVector<Operation *> ops;
    getOperation().walk([&](Operation *op) {
      if (isa<EinsumOp, MultiplyOp>(op))
        ops.push_back(op);
    });
    for (Operation *op : ops) {
      if (oracle)
        op->getParentOp()->setAttr(kMeasuredAttrName,
                                   UnitAttr::get(&getContext()));
      auto chooseOne = [&] {
        if (auto einsum = dyn_cast<EinsumOp>(op))
          return oracle ? choose(einsum, *oracle)
                        : choose(einsum, Choosing{*target, plain}, remarks);
        choose(cast<MultiplyOp>(op), *target, oracle);
        return success();
      };
      if (failed(catchErrors(op->getLoc(), oracle, chooseOne)))
        return signalPassFailure();
    }
  }
  Oracle *oracle = nullptr;
};
} // namespace

std::unique_ptr<Pass> createChoosePass(Oracle &oracle) {
  auto pass = std::make_unique<ChoosePass>();
  pass->oracle = &oracle;
  return pass;
}

} // namespace mlir::insum
