//===- Fuse.cpp - Lifting a function's kernels, and emitting the fused ----===//

#include "Dialect/Insum/Algebra/Decompose.h"
#include "Dialect/Insum/Algebra/Decomposition.h"
#include "Dialect/Insum/Analysis/Requests.h"
#include "Fuser.h"
#include "Lists.h"
#include "Moves.h"
#include "Repeats.h"
#include "Scores.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "mlir/Analysis/TopologicalSortUtils.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::insum {
#define GEN_PASS_DEF_FUSEPASS
#include "insum/Dialect/Insum/Transforms/Passes.h.inc"

namespace fusion {

/// Without an oracle, only the call can tell that such an index has values.
static void requireWorkers(EinsumOp op, const Kernel &kernel) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  RefSet unshared = kernel.listUnshared();
  for (auto [axis, index] : llvm::enumerate(kernel.getCell())) {
    if (!unshared.contains(index) || ShapedType::isStatic(index->extent))
      continue;
    Value one = arith::ConstantIndexOp::create(b, 1);
    Value length = tensor::DimOp::create(b, op.getOutput(), axis);
    RequireLengthOp::create(b, arith::MinUIOp::create(b, length, one), one,
                            "an axis that fusion needs not to be empty");
  }
}

void Fuser::emit() {
  SmallVector<std::pair<EinsumOp, const Kernel *>> made;
  Results results;
  for (Kernel &kernel : kernels) {
    kernel.takesOnes = kernel.isSorted &&
                       hasProductAtEachPosition(kernel, graph, lengths, target);
    if (kernel.isChanged || kernel.isSorted)
      made.emplace_back(emitKernel(kernel, graph, results), &kernel);
  }
  for (auto [old, result] : results)
    old.replaceAllUsesWith(result);
  DenseSet<Location> noted;
  for (auto [op, kernel] : made) {
    if (!oracle)
      requireWorkers(op, *kernel);
    for (EinsumOp old : oracle ? kernel->ops : ArrayRef<EinsumOp>())
      if (std::string before = oracle->notes.lookup(old.getLoc()).before;
          !before.empty() && noted.insert(old.getLoc()).second)
        oracle->notes[op.getLoc()].before += before;
  }
  if (made.empty())
    return;
  // The caller tells kept sums apart by their order, which the sort may change.
  auto kept = llvm::to_vector(block.getOps<KeepOp>());
  sortTopologically(&block);
  for (KeepOp op : kept)
    op->moveBefore(block.getTerminator());
}

/// Whether it writes in place to a tensor that something else needs before it.
static bool updatesWhatIsRead(EinsumOp op) {
  return llvm::any_of(op.getOuts(), [&](Value start) {
    return llvm::any_of(start.getUsers(), [&](Operation *user) {
      return user != op && !isa<tensor::DimOp>(user);
    });
  });
}

/// CSE merges equal empty tensors, whose users would then seem to conflict.
static void unshareEmpties(EinsumOp op) {
  for (OpOperand &start : op.getOutsMutable())
    if (auto empty = start.get().getDefiningOp<tensor::EmptyOp>();
        empty && updatesWhatIsRead(op))
      start.set(OpBuilder(op).clone(*empty)->getResult(0));
}

/// Those that only fill a tensor do not count.
size_t Fuser::countSteps() const {
  return llvm::count_if(kernels, [](const Step &kernel) {
    return kernel.inputs.size() > kernel.outputs.size();
  });
}

void Fuser::summarize(size_t steps) {
  oracle->summary.steps += steps;
  oracle->summary.fused += countSteps();
  for (const Step &kernel : kernels)
    for (const Output &output : kernel.outputs)
      if (llvm::any_of(
              kernels,
              [&](const Step &other) { return other.reads(output.result); }) &&
          !isUsedOutside(output.result))
        oracle->summary.temporaries.push_back(output.name.str());
}

void Fuser::run() {
  size_t phase = 0;
  llvm::for_each(block.getOps<EinsumOp>(), unshareEmpties);
  for (EinsumOp op : llvm::to_vector(block.getOps<EinsumOp>())) {
    std::optional<Kernel> kernel = op->removeAttr(kRelaidAttrName)
                                       ? std::nullopt
                                       : liftKernel(op, graph, lengths);
    bool isRepeated = op->removeAttr(kRepeatedAttrName) && !op.getIns().empty();
    if (kernel && target.isGpu() && isScore(*kernel, lengths)) {
      addScore(*kernel, isRepeated);
    } else if (isRepeated) {
      // What stays as it is gets the same schedule in both functions.
      kernel = kernel ? holdSum(*kernel, graph) : kernel;
      op.setDeterministic(op.getDeterministic() || !kernel);
    }
    phase += updatesWhatIsRead(op);
    if (kernel) {
      Step &step = kernels.emplace_back();
      step.phase = phase;
      set(step, std::move(*kernel));
      lifted.insert(op);
    }
  }
  size_t steps = countSteps();
  bool hasLists = maySort && findLists();
  std::list<Step> other = kernels;
  searchEachWay();
  if (hasLists) {
    double cost = getTotalCost();
    kernels.swap(other);
    sorts = true;
    for (Step &kernel : kernels)
      if (Ref list = findList(kernel); list && !kernel.findEntries().index)
        kernel.isSorted = lists.contains(list->tensor);
    searchEachWay();
    dropSorts();
    if (getTotalCost() >= cost)
      kernels.swap(other);
  }
  if (oracle && oracle->explains)
    summarize(steps);
  emit();
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (isOpTriviallyDead(&op))
      op.erase();
}

} // namespace fusion

namespace {
struct FusePass : impl::FusePassBase<FusePass> {
  using Base::Base;
  void fuse(func::FuncOp function, const Target &target) {
    llvm::MapVector<Block *, int> counts;
    function.walk([&](EinsumOp op) {
      counts[op->getBlock()] += !op.getScheduleAttr() && !op.getIns().empty();
    });
    bool maySort = target.isGpu() && (oracle || sort);
    for (auto [block, count] : counts) {
      if (count < 2 && llvm::none_of(
                           block->getOps<EinsumOp>(),
                           [&](EinsumOp op) {
                             return op->hasAttr(kRepeatedAttrName) ||
                                    (maySort &&
                                     Accesses(op).getScattered().any());
                           }))
        continue;
      resolveLengths(function);
      fusion::mergeRepeats(*block);
      fusion::Fuser(*block, target, oracle, maySort).run();
      // Only the pattern itself says whether 32 bits hold its coordinates.
      for (auto list : block->getOps<CoordinatesOp>())
        if (oracle)
          algebra::fitLists(list, *oracle);
    }
  }
  void runOnOperation() override {
    FailureOr<Target> target =
        oracle ? oracle->target : lookUpTarget(arch, getOperation().getLoc());
    if (failed(target))
      return signalPassFailure();
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>())
      if (failed(catchErrors(function.getLoc(), oracle, [&] {
            return fuse(function, *target), success();
          })))
        return signalPassFailure();
  }
  Oracle *oracle = nullptr;
};
} // namespace

std::unique_ptr<Pass> createFusePass(Oracle &oracle) {
  auto pass = std::make_unique<FusePass>();
  pass->oracle = &oracle;
  return pass;
}

} // namespace mlir::insum
