//===- Elements.h - What one element of a tensor is computed from ---------===//
//
// Bodies are read backwards, through the ops that only choose elements. In
//
//     G[p,n]  = B[I[p],n]           a generic with a tensor.extract
//     C[n]   += G[p,n] * v[p]       any contraction
//
// the subscripts of G name the loops of the op that made it, whose body is read
// in turn, giving mulf(B[I[p],n], v[p]). Equal nodes are one node.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_LIB_CONVERSION_LINALGTOINSUM_ELEMENTS_H
#define INSUM_LIB_CONVERSION_LINALGTOINSUM_ELEMENTS_H

#include "insum/Frontend/Statement.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include <deque>
#include <map>

namespace mlir::insum::raising {

struct Node;
using Ref = const Node *;
using Refs = SmallVector<Ref, 4>;

/// A scalar. An integer stands for its signed value, so widening is no node.
struct Node {
  enum Kind {
    /// A constant integer plus multiples of indices.
    Affine,
    /// Any other constant, in `attribute`.
    Constant,
    /// A value that is the same throughout the loops.
    Outer,
    /// An element of the tensor `value`.
    Element,
    /// What `op` gives for these operands.
    Op,
  } kind;
  Value value;
  Refs operands;
  Operation *op = nullptr;
  Attribute attribute;
  ::insum::Affine affine;
  /// Of an index: whether the axis that it subscripts may be longer than it.
  bool isLoose = false;

  template <typename... Ops>
  bool is() const {
    return isa_and_present<Ops...>(op);
  }
  Type getType() const;
  std::optional<int64_t> getInteger() const;
  std::optional<double> getReal() const;
  /// The index that it is, or -1.
  int64_t getIndex() const;
  /// Whether this node or one below it passes the test.
  bool any(function_ref<bool(Ref)> test) const;
  ::insum::Indices getIndices() const;
  /// Whether it is an element with a subscript that depends on data.
  bool isGathered() const;
};

bool isSparse(Value tensor);

/// The length of an index: a number, or else that of an axis.
struct Extent {
  static Extent of(Value tensor, unsigned axis);
  OpFoldResult create(OpBuilder &builder, Location loc) const;

  int64_t length;
  Value tensor;
  unsigned axis = 0;
};

/// The nodes of one statement.
class Elements {
public:
  Ref addIndex(Extent extent);
  Ref getIndex(int64_t index) { return getAffine({{{index, 1}}}); }
  Ref getNumber(int64_t value) { return getAffine({{}, value}); }
  /// `left + scale * right`, of affine nodes.
  Ref add(Ref left, Ref right, int64_t scale = 1);
  Ref getElement(Value tensor, Refs subscripts);
  /// What the body of `op` yields for a result, at these values of its loops.
  /// Unless it `readsOld`, an output's old value is the Outer node of its block
  /// argument. Gives null if the body has an effect, or cannot be read.
  Ref readBody(linalg::LinalgOp op, unsigned result, ArrayRef<Ref> loops,
               bool readsOld = false);
  /// The subscripts of an operand at those values, or nothing.
  std::optional<Refs> readMap(AffineMap map, ArrayRef<Ref> loops);
  /// What an elementwise op computes this element as, or else the node itself.
  Ref expand(Ref node) const { return expansions.lookup_or(node, node); }
  /// Whether any gather leads to it through elementwise ops.
  bool gathers(Ref node);

  /// From now on, only the points count where `node` is from 0 to `length`.
  void assume(Ref node, int64_t length) { assumed[node] = length; }
  /// The least and the greatest value.
  std::pair<int64_t, int64_t> getRange(Ref node) const;

  SmallVector<Extent> extents;
  DenseMap<Ref, int64_t> assumed;
  /// An index and a divisor of its extent. Were it two indices, a quotient or a
  /// remainder would be one of them.
  std::optional<std::pair<int64_t, int64_t>> wantedSplit;
  /// The ops that have been read through.
  SetVector<Operation *> absorbed;
  /// Why the last body could not be read.
  std::string obstacle;

private:
  struct Frame {
    linalg::LinalgOp op;
    ArrayRef<Ref> loops;
    /// Whether an output's old value is an element of its tensor.
    bool readsOld;
    DenseMap<Value, Ref> known{};
  };
  Ref intern(Node node);
  Ref getAffine(::insum::Affine affine, bool isLoose = false);
  Ref getConstant(Attribute attribute);
  Ref loosen(Ref subscript);
  std::optional<std::pair<Ref, Ref>> divide(Ref node, int64_t divisor);
  Ref fold(Operation *op, ArrayRef<Ref> operands);
  Ref read(Frame &frame, Value value);
  bool checksOnlyBounds(Frame &frame, Ref condition);
  Ref readProducer(linalg::LinalgOp op, unsigned result, ArrayRef<Ref> at);
  Ref readView(Operation *op, ArrayRef<Ref> at);

  std::deque<Node> nodes;
  std::map<std::vector<intptr_t>, Ref> interned;
  DenseMap<Ref, Ref> resolved, expansions;
  DenseMap<Ref, bool> gathering;
  int depth = 0;
};

/// Computes a node that has no sparse element for all values of its indices,
/// with a linalg op. `finish` gives what is stored of each. Given `only`, the
/// one element that it reads, it is computed for all of that tensor instead.
Value materialize(ImplicitLocOpBuilder &b, const Elements &elements, Ref node,
                  Type type, function_ref<Value(Value)> finish = nullptr,
                  Ref only = nullptr);
/// Widens or narrows an integer. A boolean becomes 0 or 1.
Value castInteger(ImplicitLocOpBuilder &b, Value value, Type type);

} // namespace mlir::insum::raising

#endif // INSUM_LIB_CONVERSION_LINALGTOINSUM_ELEMENTS_H
