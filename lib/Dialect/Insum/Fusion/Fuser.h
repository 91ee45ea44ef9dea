//===- Fuser.h - The kernels of one block, while they are fused -----------===//

#ifndef INSUM_LIB_DIALECT_INSUM_FUSION_FUSER_H
#define INSUM_LIB_DIALECT_INSUM_FUSION_FUSER_H

#include "Kernel.h"
#include "insum/Dialect/Insum/IR/Numbers.h"
#include <list>
#include <set>

namespace mlir::insum::fusion {

/// A kernel of the function, as it stands.
struct Step : Kernel {
  /// The tensors that it reads or updates.
  SetVector<Value> inputs;
  /// No other step has had this number.
  size_t version = 0;
  /// Work stays within its phase, as the next starts by overwriting a tensor.
  size_t phase = 0;
};

/// A product that could be the first of a chain.
struct Score {
  EinsumOp op;
  Output output;
  /// Whether a forward and a backward pass both compute it.
  bool isRepeated;
};

/// Fuse.cpp lifts the kernels and emits them, and Search.cpp joins them.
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
  bool reorders(const Kernel &kernel, const Score &score);
  bool keepsBits();
  bool fits(const Kernel &kernel);
  double getCost(const Kernel &kernel) {
    return estimateCost(kernel, graph, lengths, target);
  }
  bool growsWithEntries(const Output &output);
  /// Whether it is a temporary with the axes of one of these scores.
  bool isAmong(const Output &output, ArrayRef<Score> some) const;
  /// Whether this search inlines it at any cost.
  bool mustGo(const Output &output) {
    return (isFrugal && growsWithEntries(output)) || isAmong(output, dropped);
  }
  /// Whether this search leaves it alone until its chains are formed.
  bool isSpared(const Step &kernel) {
    const Output &output = kernel.outputs[0];
    return sparesMatrices && getBytes(output.result.getType()) == 2 &&
           !isUsedOutside(output.result) && !mustGo(output);
  }
  double getTotalCost();
  void search();
  void searchEachWay();
  void addScore(const Kernel &kernel, bool isRepeated);
  bool findLists();
  void dropSorts();
  bool tryInlining(Step &producer);
  /// Only a search that drops scores has a use for this.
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
  SmallVector<Score> scores;
  /// What their matrices are gathered by. Such a list is short beside them.
  DenseSet<Value> tables;
  Graph graph;
  Lengths lengths;
  std::list<Step> kernels;
  size_t versions = 0;
  /// Whether what grows with the entries is inlined at any cost.
  bool isFrugal = false;
  /// The scores that this search inlines at any cost, with all like them.
  SmallVector<Score> dropped;
  /// Whether temporaries in 16 bits stay as they are for now. What a chain
  /// loses with such a matrix shows only once the chain is formed.
  bool sparesMatrices = false;
  /// Whether a score may go only into a chain.
  bool keepsOrder = false;
  /// Whether workers take whole rows of dense tensors, however long, so that a
  /// norm or a softmax reads its rows once.
  bool holdsRows = false;
  /// The versions of the steps in each move that has been weighed.
  std::set<std::vector<size_t>> tried;
  DenseSet<Operation *> lifted;
};

} // namespace mlir::insum::fusion

#endif // INSUM_LIB_DIALECT_INSUM_FUSION_FUSER_H
