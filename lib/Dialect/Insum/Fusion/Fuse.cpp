//===- Fuse.cpp - Joining a function's kernels, while that saves time -----===//
//
// Attention shows all three moves. Its weights exp(S - M) go into the two sums
// that read them. Those then share a pass with the maximum M, and the division
// becomes their finish. Last, the scores S are computed where that pass reads
// them.
//
// Its gradients show where one move at a time fails. The scores, the weights
// and their gradients each have several readers, so none pays to compute again
// while the others are in memory. So further searches keep nothing like the
// scores of a chain, keep nothing for each entry, or compute the sums of dense
// rows where they are read. The cheapest outcome is taken. All are tried again
// with the edge lists sorted, which lets their scatters share and finish.
//
//===----------------------------------------------------------------------===//

#include "Dialect/Insum/Algebra/Decompose.h"
#include "Dialect/Insum/Algebra/Decomposition.h"
#include "Dialect/Insum/Analysis/Chain.h"
#include "Dialect/Insum/Analysis/Destination.h"
#include "Dialect/Insum/Analysis/Requests.h"
#include "Lists.h"
#include "Moves.h"
#include "Repeats.h"
#include "Scores.h"
#include "insum/Dialect/Insum/IR/Numbers.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "mlir/Analysis/TopologicalSortUtils.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/Support/SaveAndRestore.h"
#include <list>
#include <set>

namespace mlir::insum {
#define GEN_PASS_DEF_FUSEPASS
#include "insum/Dialect/Insum/Transforms/Passes.h.inc"

namespace fusion {
namespace {

/// What one kernel may have, so that it compiles quickly and has registers for
/// it.
constexpr size_t kMostLoads = 32, kMostNodes = 400, kMostSums = 8;

/// What it is worth not to allocate a byte for each entry, and a byte of dense
/// scores, in bytes moved.
constexpr double kMemoryWorth = 16, kScoreWorth = 2;

/// A kernel of the function, as it stands.
struct Step : Kernel {
  /// The tensors that it reads or updates.
  SetVector<Value> inputs;
  /// No other step has had this number.
  size_t version = 0;
  /// Work stays within its phase, as the next starts by overwriting a tensor.
  size_t phase = 0;
};

class Fuser {
public:
  Fuser(Block &block, const Target &target, Oracle *oracle, bool maySort)
      : block(block), target(target), oracle(oracle), maySort(maySort),
        graph(block.getParentOp()->getContext()), lengths(oracle) {}
  void run();

private:
  using Kernels = SmallVector<Step *>;
  void set(Step &step, Kernel kernel);
  Step *findProducer(Value value);
  Kernels listConsumers(Value value);
  bool isUsedOutside(Value value) const;
  bool dependsOn(Value value, const Step &kernel, DenseSet<Value> &seen);
  bool canJoin(const Step &first, const Step &second);

  bool outgrowsChain(const Kernel &kernel);
  bool fits(const Kernel &kernel);
  double getCost(const Kernel &kernel) {
    return estimateCost(kernel, graph, lengths, target);
  }
  bool growsWithEntries(const Output &output);
  /// Whether it is a temporary with the axes of one of these cells.
  bool isAmong(const Output &output, ArrayRef<Refs> cells) const;
  /// Whether this search inlines it at any cost.
  bool mustGo(const Output &output) {
    return (isFrugal && growsWithEntries(output)) || isAmong(output, dropped);
  }
  bool isSpared(const Step &kernel) {
    const Output &output = kernel.outputs[0];
    return sparesMatrices && getBytes(output.result.getType()) == 2 &&
           !isUsedOutside(output.result) && !mustGo(output);
  }
  double getTotalCost();
  void search();
  void searchEachWay();
  void findScores();
  bool findLists();
  void dropSorts();
  bool tryInlining(Step &producer);
  bool trySplitting(Step &scatter);
  bool tryJoining(Step &first, Step &second, bool finishes);
  bool tryAnyPair(bool finishes);
  void erase(Step &kernel) {
    kernels.remove_if([&](const Step &each) { return &each == &kernel; });
  }
  void emit();
  size_t countSteps() const;
  void summarize(size_t steps);

  Block &block;
  const Target &target;
  Oracle *oracle;
  bool maySort;
  /// The index tensors that could be sorted.
  SetVector<Value> lists;
  /// Whether this search sorts them.
  bool sorts = false;
  /// The cell of each shape of scores.
  SmallVector<Refs> scores;
  /// What their matrices are gathered by. Such a list is short beside them.
  DenseSet<Value> tables;
  Graph graph;
  Lengths lengths;
  std::list<Step> kernels;
  size_t versions = 0;
  /// Whether what grows with the entries is inlined at any cost.
  bool isFrugal = false;
  /// The cells of the scores that are, with all that is like them.
  SmallVector<Refs> dropped;
  /// Whether temporaries in 16 bits stay as they are for now. What a chain
  /// loses with such a matrix shows only once the chain is formed.
  bool sparesMatrices = false;
  /// Whether workers take whole rows of dense tensors, however long, so that a
  /// norm or a softmax reads its rows once.
  bool holdsRows = false;
  /// The versions of the steps in each move that has been weighed.
  std::set<std::vector<size_t>> tried;
  DenseSet<Operation *> lifted;
};

} // namespace

void Fuser::set(Step &step, Kernel kernel) {
  step = {std::move(kernel), {}, ++versions, step.phase};
  for (Ref node : step.listNodes())
    if (node->tensor)
      step.inputs.insert(node->tensor);
  for (const Output &output : step.outputs)
    step.inputs.insert(output.start);
}

Step *Fuser::findProducer(Value value) {
  for (Step &kernel : kernels)
    if (kernel.findOutput(value))
      return &kernel;
  return nullptr;
}

Fuser::Kernels Fuser::listConsumers(Value value) {
  Kernels consumers;
  for (Step &kernel : kernels)
    if (kernel.inputs.contains(value))
      consumers.push_back(&kernel);
  return consumers;
}

/// Whether anything but a kernel needs it.
bool Fuser::isUsedOutside(Value value) const {
  return llvm::any_of(value.getUsers(), [&](Operation *user) {
    return isa<AssembleOp>(user) ? isUsedOutside(user->getResult(0))
                                 : !lifted.contains(user);
  });
}

bool Fuser::dependsOn(Value value, const Step &kernel, DenseSet<Value> &seen) {
  if (!seen.insert(value).second || !value.getDefiningOp())
    return false;
  Step *producer = findProducer(value);
  SmallVector<Value> inputs(value.getDefiningOp()->getOperands());
  if (producer)
    inputs.assign(llvm::to_vector(producer->inputs));
  return producer == &kernel || llvm::any_of(inputs, [&](Value input) {
           return dependsOn(input, kernel, seen);
         });
}

/// Whether nothing has to run between the two.
bool Fuser::canJoin(const Step &first, const Step &second) {
  DenseSet<Value> seen;
  for (Value input : second.inputs)
    if (!first.findOutput(input) && dependsOn(input, first, seen))
      return false;
  seen.clear();
  // What the second adds to would be gone for any other use.
  Value start = second.outputs[0].start;
  return llvm::none_of(
             first.inputs,
             [&](Value input) { return dependsOn(input, second, seen); }) &&
         (!first.findOutput(start) ||
          (!isUsedOutside(start) && listConsumers(start).size() == 1));
}

/// Whether tensor cores could hold each of its sums, but not all together.
bool Fuser::outgrowsChain(const Kernel &kernel) {
  const Refs &cell = kernel.getCell();
  if (cell.empty() || !kernel.isSum() || kernel.isSorted ||
      getBytes(kernel.outputs[0].result.getType()) != 2)
    return false;
  int64_t features = cell.back()->extent;
  int64_t sums = llvm::count_if(
      kernel.terms, [&](Ref term) { return term->uses(cell.back()); });
  Entries entries = kernel.findEntries();
  return features > 0 && features <= Chain::kMostFeatures &&
         sums * features > Chain::kMostFeatures &&
         (!entries.index || lengths.findBlockSide(entries.pattern) > 0);
}

bool Fuser::fits(const Kernel &kernel) {
  if (llvm::any_of(kernel.listUnshared(), [&](Ref index) {
        return index->extent == 0 ||
               (index->kind == Node::Index && lengths.isZero(index->number));
      }))
    return false;
  if (target.isGpu() && outgrowsChain(kernel))
    return false;
  if (holdsRows && !canHoldRows(kernel, graph))
    return false;
  RefSet nodes = kernel.listNodes();
  size_t loads =
      llvm::count_if(nodes, [](Ref node) { return node->kind == Node::Load; });
  // A GPU sums a sparse matrix times a vector entry by entry, so that no worker
  // has a whole row to finish.
  if (target.isGpu() && kernel.isFinished() && kernel.isSum() &&
      kernel.getCell().size() == 1 && kernel.findEntries().index)
    return false;
  return loads + kernel.outputs.size() <= kMostLoads &&
         nodes.size() <= kMostNodes && kernel.terms.size() <= kMostSums &&
         (kernel.outputs.size() == 1 || kernel.outputs[0].blank);
}

bool Fuser::growsWithEntries(const Output &output) {
  auto empty = getDestination(output.result).getDefiningOp<tensor::EmptyOp>();
  return empty && !isUsedOutside(output.result) &&
         llvm::any_of(empty.getDynamicSizes(), [&](Value size) {
           return size.getDefiningOp<CountOp>() ||
                  llvm::any_of(lists, [&](Value list) {
                    return !tables.contains(list) &&
                           lengths.areEqual(lengths.ofValue(size),
                                            lengths.ofAxis(list, 0));
                  });
         });
}

bool Fuser::isAmong(const Output &output, ArrayRef<Refs> cells) const {
  return !isUsedOutside(output.result) &&
         llvm::any_of(cells, [&](const Refs &cell) {
           return haveSameAxes(output.cell, cell, lengths);
         });
}

/// Memory counts beyond what the values of a sparse operand take anyway.
double Fuser::getTotalCost() {
  double time = 0, bytes = 0, given = 0;
  DenseSet<Value> sorted;
  for (const Step &kernel : kernels) {
    time += getCost(kernel);
    if (kernel.isSorted && sorted.insert(findList(kernel)->tensor).second)
      time += estimateSorting(kernel, lengths);
    for (const Output &output : kernel.outputs) {
      if (growsWithEntries(output))
        bytes += lengths.estimateBytes(output.result);
      else if (isAmong(output, scores))
        time += kScoreWorth * lengths.estimateBytes(output.result);
    }
    for (Value input : kernel.inputs)
      if (input.getDefiningOp<ValuesOp>())
        given = std::max(given, lengths.estimateBytes(input));
  }
  return time + kMemoryWorth * std::max(0.0, bytes - given);
}

bool Fuser::tryInlining(Step &producer) {
  const Output &output = producer.outputs[0];
  Kernels consumers = listConsumers(output.result);
  std::vector<size_t> key = {0, producer.version};
  for (Step *consumer : consumers)
    key.push_back(consumer->version);
  if (consumers.empty() || isUsedOutside(output.result) ||
      !tried.insert(key).second)
    return false;
  std::vector<Kernel> fused;
  for (Step *consumer : consumers) {
    std::optional<Kernel> made =
        inlineInto(producer, *consumer, graph, holdsRows);
    if (!made || !fits(*made) || consumer->phase != producer.phase ||
        (consumers.size() > 1 && consumer->outputs[0].start == output.result))
      return false;
    fused.push_back(std::move(*made));
  }
  double gain = getCost(producer);
  for (auto [old, made] : llvm::zip(consumers, fused))
    gain += getCost(*old) - getCost(made);
  if (gain <= 0 && !mustGo(output))
    return false;
  for (auto [old, made] : llvm::zip(consumers, fused))
    set(*old, std::move(made));
  erase(producer);
  return true;
}

bool Fuser::trySplitting(Step &scatter) {
  if (dropped.empty() || !tried.insert({scatter.version}).second)
    return false;
  auto parts = sumPositionsFirst(scatter, graph, lengths);
  if (!parts)
    return false;
  Ref list = findList(parts->second);
  parts->second.isSorted = sorts && list && lists.contains(list->tensor);
  if (getCost(parts->first) + getCost(parts->second) >= getCost(scatter))
    return false;
  set(scatter, std::move(parts->first));
  Step &rest = kernels.emplace_back();
  rest.phase = scatter.phase;
  set(rest, std::move(parts->second));
  return true;
}

bool Fuser::tryJoining(Step &first, Step &second, bool finishes) {
  // With two outputs, it could no longer be inlined.
  if (mustGo(first.outputs[0]))
    return false;
  std::optional<Kernel> made = finishes ? finishWith(first, second, graph)
                                        : share(first, second, graph, lengths);
  std::optional<Kernel> rest;
  if (auto parts = made || finishes
                       ? std::nullopt
                       : sumRowsFirst(second, first, graph, lengths)) {
    made = share(first, parts->first, graph, lengths);
    rest = parts->second;
  }
  if (!made || !canJoin(first, second))
    return false;
  // The widest output says which indices are summed, so one like it must stay.
  size_t width = made->getCell().size();
  Kernel pruned = *made;
  llvm::erase_if(pruned.outputs, [&](const Output &output) {
    return first.findOutput(output.result) && !isUsedOutside(output.result) &&
           llvm::all_of(listConsumers(output.result),
                        [&](Step *consumer) { return consumer == &second; });
  });
  if (!pruned.outputs.empty() && pruned.getCell().size() == width)
    made = pruned;
  made->prune(graph);
  if (made->terms.empty() || !fits(*made) ||
      getCost(*made) + (rest ? getCost(*rest) : 0) >=
          getCost(first) + getCost(second))
    return false;
  set(first, std::move(*made));
  rest ? set(second, std::move(*rest)) : erase(second);
  return true;
}

bool Fuser::tryAnyPair(bool finishes) {
  for (Step &first : kernels)
    for (Step &second : kernels)
      if (&first != &second && first.phase == second.phase &&
          !isSpared(first) && !first.terms.empty() &&
          second.terms.empty() == finishes &&
          tried.insert({first.version, second.version}).second &&
          tryJoining(first, second, finishes))
        return true;
  return false;
}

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

void Fuser::search() {
  tried.clear();
  sparesMatrices = !dropped.empty();
  auto tryAnyInlining = [&](bool sums) {
    return llvm::any_of(llvm::reverse(kernels), [&](Step &kernel) {
      // Padding gives terms to a kernel that sums nothing.
      bool isSum = !kernel.terms.empty() &&
                   (kernel.listPadded().empty() || !kernel.getSummed().empty());
      return isSum == sums && !isSpared(kernel) && tryInlining(kernel);
    });
  };
  // Sharing comes before a sum is inlined, so that it is computed in few
  // kernels.
  while (
      tryAnyInlining(/*sums=*/false) ||
      (holdsRows && tryAnyInlining(/*sums=*/true)) ||
      tryAnyPair(/*finishes=*/false) || tryAnyPair(/*finishes=*/true) ||
      tryAnyInlining(/*sums=*/true) ||
      llvm::any_of(kernels, [&](Step &each) { return trySplitting(each); }) ||
      std::exchange(sparesMatrices, false))
    ;
}

void Fuser::searchEachWay() {
  const std::list<Step> start = kernels;
  search();
  auto searchAgain = [&] {
    double cost = getTotalCost();
    std::list<Step> best = std::exchange(kernels, start);
    search();
    bool gains = getTotalCost() < cost;
    if (!gains)
      kernels.swap(best);
    return gains;
  };
  for (const Refs &cell : scores) {
    dropped.push_back(cell);
    if (!searchAgain())
      dropped.pop_back();
  }
  if (llvm::SaveAndRestore chosen(isFrugal, true);
      llvm::any_of(kernels, [&](const Step &kernel) {
        return growsWithEntries(kernel.outputs[0]);
      }))
    searchAgain();
  if (llvm::SaveAndRestore chosen(holdsRows, true);
      target.isGpu() && llvm::any_of(kernels, [&](const Step &kernel) {
        RefSet summed = kernel.getSummed();
        return summed.size() == 1 && summed[0]->extent > 0 &&
               !kernel.findEntries().index &&
               llvm::any_of(kernel.outputs, [&](const Output &output) {
                 return !listConsumers(output.result).empty();
               });
      }))
    searchAgain();
  dropped.clear();
}

void Fuser::findScores() {
  for (const Step &kernel : kernels) {
    if (isUsedOutside(kernel.outputs[0].result) || !isScore(kernel, lengths))
      continue;
    if (llvm::none_of(scores, [&](const Refs &known) {
          return haveSameAxes(known, kernel.getCell(), lengths);
        }))
      scores.push_back(kernel.getCell());
    for (Value input : kernel.inputs) {
      tables.insert(input);
      if (Step *gather = findProducer(input);
          gather && gather->getSummed().empty())
        tables.insert_range(gather->inputs);
    }
  }
}

bool Fuser::findLists() {
  auto all = llvm::map_to_vector(
      kernels, [](Step &each) -> const Kernel * { return &each; });
  for (Step &kernel : kernels)
    for (Ref subscript : kernel.getCell())
      if ((subscript == findList(kernel) && !kernel.findEntries().index) ||
          (tables.contains(subscript->tensor) && kernel.findEntries().index &&
           findMode(subscript, kernel.findEntries()) < 0))
        lists.insert(subscript->tensor);
  lists.remove_if(
      [&](Value list) { return !canSort(list, all, lengths, oracle); });
  return !lists.empty();
}

/// Leaves a list as it is for the kernels that gain too little from its order.
void Fuser::dropSorts() {
  for (Value list : lists) {
    Kernels optional;
    bool isNeeded = false;
    double gain = 0;
    for (Step &kernel : kernels) {
      if (!kernel.isSorted || findList(kernel)->tensor != list)
        continue;
      Kernel unsorted = kernel;
      unsorted.isSorted = false;
      if (needsOwnRows(kernel)) {
        isNeeded = true;
        continue;
      }
      double own = getCost(unsorted) - getCost(kernel);
      kernel.isSorted = own > 0;
      gain += kernel.isSorted ? own : 0;
      optional.push_back(&kernel);
    }
    for (Step *kernel : optional)
      kernel->isSorted &= isNeeded || gain > estimateSorting(*kernel, lengths);
  }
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
    // What stays as it is gets the same schedule in both functions. A score on
    // tensor cores is summed in one order, in a chain or not.
    if (op->removeAttr(kRepeatedAttrName) && !op.getIns().empty() &&
        !(kernel && target.isGpu() && isScore(*kernel, lengths))) {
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
  if (target.isGpu())
    findScores();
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
