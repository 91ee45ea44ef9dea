//===- Search.cpp - Joining a function's kernels, while that saves time ---===//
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

#include "Dialect/Insum/Analysis/Chain.h"
#include "Dialect/Insum/Analysis/Destination.h"
#include "Fuser.h"
#include "Lists.h"
#include "Moves.h"
#include "Scores.h"
#include "Splits.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/Support/SaveAndRestore.h"

namespace mlir::insum::fusion {

/// What one kernel may have, so that it compiles quickly and has registers for
/// it.
static constexpr size_t kMostLoads = 32, kMostNodes = 400, kMostSums = 8;

/// What it is worth not to allocate a byte for each entry, and a byte of dense
/// scores, in bytes moved.
static constexpr double kMemoryWorth = 16, kScoreWorth = 2;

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

/// Whether it has the score, but neither as it was nor as that of a chain.
bool Fuser::reorders(const Kernel &kernel, const Score &score) {
  return kernel.isChanged && llvm::is_contained(kernel.ops, score.op) &&
         (kernel.ops[0] == score.op ||
          !isChain(kernel, graph, lengths, target));
}

/// Lanes and tensor cores round differently, and a softmax needs the same bits
/// wherever a score is computed. That includes the other pass, if it is
/// repeated.
bool Fuser::keepsBits() {
  return llvm::all_of(scores, [&](const Score &score) {
    int64_t all = 0, reordered = 0;
    for (const Step &kernel : kernels) {
      all += llvm::is_contained(kernel.ops, score.op);
      reordered += reorders(kernel, score);
    }
    return reordered == 0 || (reordered == all && !score.isRepeated);
  });
}

bool Fuser::fits(const Kernel &kernel) {
  // A score that is dropped passes through other kernels on its way to a chain.
  if (llvm::any_of(scores, [&](const Score &score) {
        return (score.isRepeated || keepsOrder) &&
               !isAmong(score.output, dropped) && reorders(kernel, score);
      }))
    return false;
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

bool Fuser::isAmong(const Output &output, ArrayRef<Score> some) const {
  return !isUsedOutside(output.result) &&
         llvm::any_of(some, [&](const Score &score) {
           return haveSameAxes(output.cell, score.output.cell, lengths);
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
  if (llvm::SaveAndRestore chosen(keepsOrder, true); !keepsBits()) {
    kernels = start;
    search();
  }
  auto searchAgain = [&] {
    double cost = getTotalCost();
    std::list<Step> best = std::exchange(kernels, start);
    search();
    bool gains = getTotalCost() < cost && keepsBits();
    if (!gains)
      kernels.swap(best);
    return gains;
  };
  for (auto [at, score] : llvm::enumerate(scores)) {
    if (isUsedOutside(score.output.result) ||
        isAmong(score.output, ArrayRef(scores).take_front(at)))
      continue;
    dropped.push_back(score);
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

void Fuser::addScore(const Kernel &kernel, bool isRepeated) {
  // The largest come first, as the others may be their matrices.
  const Output &output = kernel.outputs[0];
  double bytes = lengths.estimateBytes(output.result);
  scores.insert(llvm::find_if(scores,
                              [&](const Score &known) {
                                return lengths.estimateBytes(
                                           known.output.result) < bytes;
                              }),
                {kernel.ops[0], output, isRepeated});
  for (Ref node : kernel.listNodes()) {
    if (!node->tensor)
      continue;
    tables.insert(node->tensor);
    if (Step *gather = findProducer(node->tensor);
        gather && gather->getSummed().empty())
      tables.insert_range(gather->inputs);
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

} // namespace mlir::insum::fusion
