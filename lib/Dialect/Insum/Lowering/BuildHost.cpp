//===- BuildHost.cpp - Statements as sequences of launches ----------------===//
//
// A kernel can store a cell only if one worker holds its whole sum. Any other
// cell is cleared first and then added to.
//
//===----------------------------------------------------------------------===//

#include "Dialect/Insum/Analysis/Schedules.h"
#include "HostBuilder.h"
#include "insum/Runtime/Request.h"
#include "insum/Support/LongSums.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace mlir::insum {
#define GEN_PASS_DEF_BUILDHOSTPASS
#include "insum/Dialect/Insum/Transforms/Passes.h.inc"

using host::HostBuilder;

/// Whether a scatter has far fewer positions than its output has rows.
static bool touchesFewCells(IndirectEinsumOp op, const Accesses &accesses) {
  double positions = 1;
  IndexSet scattered = accesses.getScattered();
  for (unsigned index : scattered.set_bits())
    positions *= accesses.getEstimate(index);
  return op.getStatisticsAttr() && op.getScheduleAttr().getCopies() == 1 &&
         accesses.guards.empty() && 4 * positions <= double(accesses.targets);
}

static bool addressesEveryCell(const Accesses &accesses) {
  const Access &output = accesses.getOutput();
  return accesses.guards.empty() && output.facts.getLonger().empty() &&
         llvm::all_of(output.subscripts, [&](const Subscript &subscript) {
           return subscript.isPlainIndex() &&
                  llvm::count(output.subscripts, subscript) == 1;
         });
}

/// The clear of an op's output that comes straight before it, if there is one.
static IndirectEinsumOp findClear(IndirectEinsumOp op) {
  Operation *before = op->getPrevNode();
  while (before && isPure(before))
    before = before->getPrevNode();
  auto clear = dyn_cast_if_present<IndirectEinsumOp>(before);
  return clear && clear.isClear() && clear.getOutput() == op.getOutput()
             ? clear
             : nullptr;
}

LogicalResult HostBuilder::expand(IndirectEinsumOp op) {
  if (op.getResult())
    return op.emitError("expected buffers; run insum-bufferize first");
  if (failed(verifySchedule(op, Accesses(op))))
    return failure();

  builder.setInsertionPoint(op);
  checkIndices(op);
  // The statement that a clear belongs to comes straight after it.
  if (op.isClear())
    checkIndices(dyn_cast<IndirectEinsumOp>(op->getNextNode()));
  if (checked)
    guard(op);
  if (host::hasUnchecked(op))
    op.getStatusMutable().assign(status);
  Location loc = op.getLoc();
  releaseWorkspace(loc);

  Accesses accesses(op);
  Writes writes = classifyWrites(op, accesses);
  bool collides = writes != Writes::Once && writes != Writes::Runs;
  bool mean = op.getCombiner() == Combiner::Mean;
  bool assigns = mean || (collides && op.getCombiner() == Combiner::Assign);
  bool rounds = collides && accesses.getOutput().type.getElementType() !=
                                op.getAccumulatorType();
  bool isSmall =
      rounds && !mean && !op.getOverwrite() && touchesFewCells(op, accesses);
  bool isApart = !isSmall && (rounds || mean || op.getOverwrite());
  if (assigns && !mean)
    op.setCombiner(Combiner::Add);
  // Sums that are kept apart can be the zeros of an output that would be
  // cleared.
  IndirectEinsumOp whole = findClear(op);
  if (whole &&
      (!whole.getIndices().empty() || !addressesEveryCell(Accesses(whole))))
    whole = nullptr;
  // What is written once need not read the zeros first.
  if (whole && writes == Writes::Once && op.getCombiner() == Combiner::Add &&
      !op.getFinishBlock() && !op.isWide() && !op.getSparing())
    op.setCombiner(Combiner::Assign);
  bool replaces = isApart && !isExtreme(op.getCombiner()) &&
                  !op.getOverwrite() &&
                  (whole || (assigns && addressesEveryCell(accesses)));
  std::optional<Access> repeats;
  if (whole && collides && !mean && !op.getOverwrite())
    repeats = gatherByInverse(op, accesses);
  if (whole && (replaces || repeats))
    whole.erase();
  Operation *before = op->getPrevNode(), *after = op->getNextNode();
  if (assigns && !replaces && !whole)
    createClear(builder, loc, accesses).getStatusMutable().assign(status);
  if (isSmall)
    prepareTouchedSums(op, accesses);
  else if (isApart)
    prepareWholeSums(op, accesses, replaces);
  if (collides && op.getCombiner() == Combiner::Add && op.getStatisticsAttr() &&
      op.getAccumulatorType().isF32() &&
      shouldCountCollisions(accesses, op.getScheduleAttr()))
    redoLongSums(op, Accesses(op));
  if (writes == Writes::Runs) {
    if (op.getShared())
      prepareSharedRows(op, Accesses(op));
    return success();
  }
  if (writes == Writes::Atomic && op.getScheduleAttr().getCopies() == 1 &&
      op.getScheduleAttr().getTable() == 0 && findClear(op))
    host::startEarly(op, /*onlyAtomicsWait=*/true);
  host::dropRuns(op);
  if (writes == Writes::Atomic && op.getScheduleAttr().getCopies() > 1)
    prepareCopies(op, Accesses(op));
  // The flag of long sums is set to -1 in any case.
  for (Operation *next = after; repeats && next != before->getNextNode();)
    if (auto step = dyn_cast<IndirectEinsumOp>(next = next->getPrevNode());
        step && !step->hasAttr(kConditionalAttrName) &&
        Accesses(step).getNumIndices() > 0)
      host::makeConditional(step, *repeats);
  return success();
}

/// Lets the sort of an index tensor report its bad values.
static void passStatus(CallOp call, Value status) {
  if (::insum::Routine(call.getRoutine()) != ::insum::Routine::Incidence ||
      call.getInputs().empty())
    return;
  SmallVector<int64_t> parameters(call.getParameters());
  parameters.push_back(getStatusTag(call.getInputs()[0]));
  call.setParameters(parameters);
  call.getInputsMutable().append(status);
}

LogicalResult HostBuilder::build(ArrayRef<IndirectEinsumOp> ops) {
  Location loc = function.getLoc();
  std::string sizeName = (function.getName() + "_workspace").str();
  if (!function.symbolKnownUseEmpty(function->getParentOp()) ||
      SymbolTable::lookupSymbolIn(function->getParentOp(), sizeName))
    return function.emitError("expected a function with no callers that is not "
                              "a host function already");
  auto append = [&](Type type, StringRef role) -> Value {
    unsigned position = function.getNumArguments();
    (void)function.insertArgument(
        position, type,
        builder.getDictionaryAttr({{role, builder.getUnitAttr()}}), loc);
    return function.getArgument(position);
  };
  status = append(MemRefType::get({}, builder.getI64Type()), "insum.status");
  workspace =
      append(MemRefType::get({ShapedType::kDynamic}, builder.getI8Type()),
             "insum.workspace");
  append(LLVM::LLVMPointerType::get(builder.getContext()), kStreamAttrName);
  function.walk([&](CallOp call) { passStatus(call, status); });

  builder.setInsertionPointAfter(function);
  sizeFunction =
      func::FuncOp::create(builder, loc, sizeName,
                           builder.getFunctionType(function.getArgumentTypes(),
                                                   builder.getIndexType()));
  builder.setInsertionPointToEnd(sizeFunction.addEntryBlock());
  workspaceBytes = arith::ConstantIndexOp::create(builder, loc, 0);
  for (IndirectEinsumOp op : ops)
    if (failed(expand(op)))
      return failure();
  builder.setInsertionPointToEnd(&sizeFunction.front());
  func::ReturnOp::create(builder, loc, workspaceBytes);
  return success();
}

namespace {
struct BuildHostPass : impl::BuildHostPassBase<BuildHostPass> {
  void runOnOperation() override {
    for (func::FuncOp function :
         llvm::to_vector(getOperation().getOps<func::FuncOp>())) {
      SmallVector<IndirectEinsumOp> ops;
      function.walk([&](IndirectEinsumOp op) { ops.push_back(op); });
      bool callsRuntime =
          function.walk([](CallOp) { return WalkResult::interrupt(); })
              .wasInterrupted();
      if ((!ops.empty() || callsRuntime) &&
          failed(HostBuilder(function).build(ops)))
        return signalPassFailure();
    }
  }
};
} // namespace
} // namespace mlir::insum
