//===- Kernel.h - An einsum as nodes, which fusion can take apart and join ===//
//
// A sparse factor is a list of entries here, so that a planned product, a
// sampled one and an edge list all have one form:
//
//     C[i,n] = A[i,k] * B[k,n]    is    C[I[e],n] = V[e] * B[K[e],n]
//
// A kernel that sums along such a list is given a sparse factor again at the
// end.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_LIB_DIALECT_INSUM_FUSION_KERNEL_H
#define INSUM_LIB_DIALECT_INSUM_FUSION_KERNEL_H

#include "Lengths.h"
#include "Nodes.h"

namespace mlir::insum::fusion {

struct Output {
  /// What the function calls its new contents, and its old ones.
  Value result, start;
  /// If the old contents do not count, a tensor to overwrite.
  Value blank;
  Refs cell;
  /// From the kernel's totals and from loads at its cell.
  Ref value;
  StringAttr name;
  FactsAttr facts;
};

/// An index that runs over the entries of a pattern.
struct Entries {
  Ref index = nullptr;
  /// Or the index tensor by which it is sorted.
  Value pattern;
  /// The second index of such a tensor, if it has one.
  Ref second = nullptr;
};

struct Kernel {
  /// What it stands for. The first gives its attributes.
  SmallVector<EinsumOp, 2> ops;
  Combiner combiner;
  /// Empty if it sums nothing, so that each output's value is all there is.
  Refs terms;
  /// Loads that only say which terms there are.
  Refs guards;
  SmallVector<Output, 1> outputs;
  /// Its factors, for as long as the term is a plain product.
  std::optional<Refs> factors;
  /// The sparse factor of its op, if any, and the load of that one's values.
  Access sparse;
  Ref values = nullptr;
  bool isChanged = false;
  /// Whether the list that it scatters by is sorted in each call.
  bool isSorted = false;
  /// Whether it then takes the list's ones as a factor, and so stays a product.
  bool takesOnes = false;

  /// Everything that it computes or addresses.
  RefSet listNodes() const;
  RefSet getIndices() const;
  /// The subscripts of its widest output.
  const Refs &getCell() const;
  /// The indices whose terms meet in a cell. For a scatter, that is all but
  /// those that subscript the output alone.
  RefSet getSummed() const;
  /// The list of entries that it sums along, if any.
  Entries findEntries() const;
  bool isSum() const { return combiner <= Combiner::Add; }
  bool isDetached() const;
  bool isDeterministic() const;
  /// Whether it needs a finish.
  bool isFinished() const;
  /// Whether it can hold the whole sum of every cell of its outputs.
  bool ownsCells() const;
  /// The indices of the widest output that some other lacks. If one had no
  /// values, no worker would write that other.
  RefSet listUnshared() const;
  /// Whether each index subscripts some axis alone, which says how far it goes.
  bool measuresIndices() const;
  /// The lookups whose padding drops a term.
  RefSet listPadded() const;
  bool reads(Value tensor) const;
  const Output *findOutput(Value result) const;

  void rewrite(Graph &graph, Graph::Rule rule);
  /// A derivative keeps the factors that it no longer reads. They matter only
  /// if they alone have some index, or some lookup that could be out of bounds.
  void dropGuards();
  /// Drops the terms that no output needs, and those that come twice.
  void prune(Graph &graph);
};

/// The mode of a pattern that a node is the coordinate of, or -1.
int64_t findMode(Ref node, const Entries &entries);
/// Whether they are different indices.
bool arePlain(ArrayRef<Ref> subscripts);
/// Whether it loads a 1, only so that the padding of a lookup drops the term.
bool marksPadding(Ref node);

/// Nothing for an op that fusion must leave alone. It may add pure ops.
std::optional<Kernel> liftKernel(EinsumOp op, Graph &graph, Lengths &lengths);
/// Puts each Across over indices of the kernel, if it has some that are as
/// long, so that the same lanes serve both.
Kernel bindHeld(Kernel kernel, Graph &graph);
/// Whether any long sum and any maximum within its terms is along one of its
/// own indices, which a GPU's worker can then take whole.
bool canHoldRows(const Kernel &kernel, Graph &graph);
/// Old results, each with the value that is to take its place.
using Results = SmallVector<std::pair<Value, Value>>;
/// Builds its op after the last of those that it stands for.
EinsumOp emitKernel(const Kernel &kernel, Graph &graph, Results &results);

/// The time of a kernel, as the bytes that memory would move in it.
double estimateCost(const Kernel &kernel, Graph &graph, Lengths &lengths,
                    const Target &target);
/// Whether tensor cores would run it as a chain of products.
bool isChain(const Kernel &kernel, Graph &graph, Lengths &lengths,
             const Target &target);
/// Whether each position of its list adds a product of two matrices of its own
/// to a row, as for the weights of experts. Sorted, they are one longer
/// product.
bool hasProductAtEachPosition(const Kernel &kernel, Graph &graph,
                              Lengths &lengths, const Target &target);

} // namespace mlir::insum::fusion

#endif // INSUM_LIB_DIALECT_INSUM_FUSION_KERNEL_H
