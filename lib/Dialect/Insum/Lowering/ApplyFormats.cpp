//===- ApplyFormats.cpp - From einsums to indirect einsums ----------------===//

#include "Dialect/Insum/Analysis/Requests.h"
#include "Dialect/Insum/Analysis/Statements.h"
#include "LowerPatterns.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::insum {
#define GEN_PASS_DEF_APPLYFORMATSPASS
#include "insum/Dialect/Insum/Transforms/Passes.h.inc"

/// Whether the groups of `format` reach every cell that `plain` addresses.
static bool reachesEveryCell(const Accesses &plain, unsigned sparse,
                             const SparseFormat &format) {
  IndexSet addressed = plain.getIndices(plain.getOutput());
  for (unsigned mode = 0; mode < format.getNumModes(); ++mode)
    if (mode != format.mode &&
        addressed[plain.all[sparse].subscripts[mode].index])
      return false;
  return format.complete;
}

static IndirectEinsumOp rewriteSparse(OpBuilder &builder, EinsumOp op,
                                      unsigned sparse,
                                      const SparseFormat &format) {
  Location loc = op.getLoc();
  Accesses plain(op);
  SmallVector<Value> parts;
  builder.createOrFold<UnpackOp>(parts, loc, format.getPartTypes(),
                                 plain.all[sparse].value);
  Accesses accesses = substituteFormat(plain, sparse, format);
  unsigned arrays = format.getNumCoordinateArrays();
  for (unsigned array = 0; array < arrays; ++array)
    accesses.all[array].value =
        parts[format.find(Field::GroupCoordinates) + array];
  accesses.all[arrays + sparse].value = parts[format.find(Field::Values)];
  bool useRuns = format.run > 0 && accesses.getSortedRowTensor() == 0u;

  if (op.getFinishBlock() &&
      (!useRuns || !reachesEveryCell(plain, sparse, format))) {
    op.emitError(
        "expected a complete format with runs, as the op has a finish");
    return nullptr;
  }
  Combiner combiner = op.getCombiner();
  if ((combiner == Combiner::Assign || combiner == Combiner::Mean) &&
      !reachesEveryCell(plain, sparse, format)) {
    accesses.all.back().value = createClear(builder, loc, plain).getResult();
    // Runs own their cells, so storing is cheaper than adding.
    if (!useRuns && combiner == Combiner::Assign)
      combiner = Combiner::Add;
  }
  IndirectEinsumOp result = createLike(builder, op, accesses, combiner);
  result.setGuardsAttr(
      AffineMapAttr::get(accesses.getMap(accesses.guards, op.getContext())));
  for (unsigned mode : getModeOrder(format))
    result.getLimitsMutable().append(parts[mode]);
  if (useRuns) {
    result.getRunsMutable().assign(parts[format.find(Field::Runs)]);
    result.setSingleRuns(format.run == 1);
    if (format.loose)
      result->setAttr(kLooseAttrName, builder.getUnitAttr());
    bool shares = format.split > 0 && format.gang == 0;
    result.setWholeRuns(!shares);
    if (format.split > 0 && !shares)
      result.setGang(format.gang);
    if (shares)
      result.getSharedMutable().assign(parts[format.find(Field::Shared)]);
    if (shares && format.ordered)
      result.getMergesMutable().assign(parts[format.find(Field::Merges)]);
  }
  return result;
}

static LogicalResult rewrite(EinsumOp op) {
  FailureOr<std::optional<unsigned>> sparse = findSparseFactor(op);
  if (failed(sparse))
    return failure();
  OpBuilder builder(op);
  IndirectEinsumOp result;
  if (*sparse) {
    SparseFormat format = *SparseFormat::of(op->getOperand(**sparse).getType());
    if (!format.isChosen())
      return op.emitError("expected a chosen format; run insum-choose first");
    result = rewriteSparse(builder, op, **sparse, format);
    if (!result)
      return failure();
  } else {
    result = createLike(builder, op, Accesses(op), op.getCombiner());
  }
  // Estimates that were made up must not pass for bounds on the sums.
  if (StatisticsAttr statistics = op.getStatisticsAttr();
      !statistics || (*sparse && statistics.getGroups().empty()))
    result.removeStatisticsAttr();
  result.setScheduleAttr(op.getScheduleAttr());
  if (Attribute merges = op->getAttr(kMergesAttrName))
    result->setAttr(kMergesAttrName, merges);
  result.setZeroFill(op.getZeroFill());
  result.setOverwrite(op.getOverwrite());
  result.setDeterministic(op.getDeterministic());
  op->replaceAllUsesWith(result);
  op.erase();
  return success();
}

static void checkTable(IndirectEinsumOp op) {
  ScheduleAttr schedule = op.getScheduleAttr();
  if (!schedule || schedule.getTable() == 0)
    return;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Value cells = arith::ConstantIndexOp::create(b, 1),
        most = arith::ConstantIndexOp::create(b, schedule.getTable());
  for (int64_t axis :
       llvm::seq(getShapedType(op.getOutput().getType()).getRank()))
    cells = b.createOrFold<arith::MulIOp>(
        cells, linalg::createOrFoldDimOp(b, b.getLoc(), op.getOutput(), axis));
  RequireLengthOp::create(b, arith::MaxUIOp::create(b, cells, most), most,
                          "the table of sums in shared memory");
}

/// Replaces each sparse argument by its parts, packed at the function's start.
static LogicalResult expandArguments(func::FuncOp function) {
  for (unsigned position :
       llvm::reverse(llvm::seq(function.getNumArguments()))) {
    auto format = SparseFormat::of(function.getArgumentTypes()[position]);
    if (!format || (!function.isExternal() &&
                    isPassedWhole(function.getArgument(position))))
      continue;
    if (!format->isChosen())
      return function.emitError("expected a chosen format for argument ")
             << position
             << "; run insum-choose first, which finds one if einsums use the "
                "argument directly, not through a loop or a select";
    if (function.isExternal() ||
        !function.symbolKnownUseEmpty(function->getParentOp()))
      return function.emitError("expected a function with sparse arguments to "
                                "have a body and no callers");
    BlockArgument sparse = function.getArgument(position);
    SmallVector<Value> parts;
    for (Type type : format->getPartTypes()) {
      unsigned next = position + 1 + parts.size();
      if (failed(function.insertArgument(next, type, {}, sparse.getLoc())))
        return failure();
      parts.push_back(function.getArgument(next));
    }
    for (Operation *user : llvm::make_early_inc_range(sparse.getUsers())) {
      if (auto dim = dyn_cast<DimOp>(user)) {
        dim.replaceAllUsesWith(parts[dim.getAxis()]);
        dim.erase();
      }
    }
    auto builder = OpBuilder::atBlockBegin(&function.front());
    sparse.replaceAllUsesWith(
        PackOp::create(builder, sparse.getLoc(), sparse.getType(),
                       ArrayRef(parts).take_front(format->getNumModes()),
                       ArrayRef(parts).drop_front(format->getNumModes())));
    if (failed(function.eraseArgument(position)))
      return failure();
  }
  return success();
}

namespace {
struct ApplyFormatsPass : impl::ApplyFormatsPassBase<ApplyFormatsPass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    for (func::FuncOp function : module.getOps<func::FuncOp>())
      if (failed(expandArguments(function)))
        return signalPassFailure();
    if (module.walk([](EinsumOp op) -> WalkResult { return rewrite(op); })
            .wasInterrupted())
      return signalPassFailure();
    module.walk(checkTable);
    module.walk([](UnpackOp op) {
      if (auto pack = op.getSource().getDefiningOp<PackOp>()) {
        op.replaceAllUsesWith(pack.getOperands());
        op.erase();
      }
    });
    module.walk([](PackOp op) {
      if (op.use_empty())
        op.erase();
    });
    if (failed(lowerToRuntimeCalls(module)))
      signalPassFailure();
  }
};
} // namespace
} // namespace mlir::insum
