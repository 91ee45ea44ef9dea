//===- Nodes.h - The scalar values of kernels, as one graph ---------------===//
//
// Equal nodes are one object. So two kernels that come to load the same
// element, or to compute the same score, share it as soon as their indices are
// the same.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_LIB_DIALECT_INSUM_FUSION_NODES_H
#define INSUM_LIB_DIALECT_INSUM_FUSION_NODES_H

#include "insum/Dialect/Insum/IR/Accesses.h"
#include "llvm/ADT/SetVector.h"
#include <deque>
#include <map>

namespace mlir::insum::fusion {

struct Node;
using Ref = const Node *;
using Refs = SmallVector<Ref>;
using RefSet = llvm::SetVector<Ref>;

struct Node {
  enum Kind {
    /// An index of some kernel, whose length is the one with the `number`.
    Index,
    /// An index that an Across binds. Its `number` is above those within that.
    Held,
    /// The subscript `number`.
    Constant,
    /// An element of `tensor`, at the operands.
    Load,
    /// An elementwise op like `model`, or a constant.
    Scalar,
    /// The first operand, summed over the others, or if `number` is 1, its
    /// largest value.
    Across,
    /// What the kernel's term with the `number` adds up to.
    Total,
  } kind;
  int64_t number = 0;
  Refs operands;
  Type type;
  /// Of an Index or a Held.
  int64_t extent = ShapedType::kDynamic;
  /// Of those and of a Load.
  StringAttr name;
  Value tensor;
  FactsAttr facts;
  Operation *model = nullptr;
  /// The indices that it depends on.
  Refs free;

  template <typename Op>
  bool is() const {
    return isa_and_present<Op>(model);
  }
  bool uses(Ref index) const { return llvm::is_contained(free, index); }
  bool isMax() const { return kind == Across && number == 1; }
};

class Graph {
public:
  explicit Graph(MLIRContext *context) : builder(context) {
    builder.setInsertionPointToEnd(&models);
  }

  Ref addIndex(StringAttr name, int64_t length, int64_t extent);
  Ref getConstant(int64_t subscript);
  Ref getLoad(const Access &access, Refs subscripts);
  Ref getScalar(Operation *model, Refs operands);
  Ref getTotal(int64_t number, Type type);
  /// Expects indices with static extents.
  Ref sumAcross(ArrayRef<Ref> indices, Ref body, bool isMax = false);
  /// The same, with the factors that lack those indices taken out of the sum.
  Ref sumProduct(ArrayRef<Ref> indices, Ref body);
  /// The body of an Across, with these in place of the indices that it binds.
  Ref open(Ref across, ArrayRef<Ref> indices);
  /// As an Across, but over indices that the kernel may also use outside it.
  Ref sumAcrossOwn(ArrayRef<Ref> indices, Ref body, bool isMax);

  /// What `create` builds from the operands, with ordinary ops.
  Ref build(ArrayRef<Ref> operands,
            function_ref<Value(OpBuilder &, ValueRange)> create);
  Ref convert(Ref value, Type type);
  Ref add(Ref left, Ref right);
  Ref multiply(Ref left, Ref right);
  Ref getNumber(Type type, double value);

  /// Gives another node for one whose operands have been rewritten, or null.
  using Rule = function_ref<Ref(Ref)>;
  Ref rewrite(Ref root, Rule rule);
  Ref substitute(Ref root, const DenseMap<Ref, Ref> &replacements) {
    return rewrite(root, [&](Ref node) { return replacements.lookup(node); });
  }
  /// The same node with other operands.
  Ref rebuild(Ref node, Refs operands);
  /// The best that any load of a tensor has promised.
  int64_t getAlignment(Value tensor) const {
    return std::max<int64_t>(1, alignments.lookup(tensor));
  }

private:
  Ref intern(Node node);
  /// As `substitute`, but leaves what each Across binds as it is.
  Ref rename(Ref root, DenseMap<Ref, Ref> replacements);
  Ref rewrite(Ref root, Rule rule, DenseMap<Ref, Ref> &done);

  std::deque<Node> nodes;
  std::map<std::vector<const void *>, Ref> known;
  DenseMap<Value, int64_t> alignments;
  /// Holds the ops that `build` has made.
  Block models;
  OpBuilder builder;
};

/// The nodes and all that they are made of, operands first.
RefSet listNodes(ArrayRef<Ref> roots);

} // namespace mlir::insum::fusion

#endif // INSUM_LIB_DIALECT_INSUM_FUSION_NODES_H
