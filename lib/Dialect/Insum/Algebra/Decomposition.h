//===- Decomposition.h - The tensors and the steps of one einsum ----------===//

#ifndef INSUM_LIB_DIALECT_INSUM_ALGEBRA_DECOMPOSITION_H
#define INSUM_LIB_DIALECT_INSUM_ALGEBRA_DECOMPOSITION_H

#include "Conversion/FrontendToInsum/Einsums.h"
#include "Entries.h"
#include "insum/Dialect/Insum/Analysis/Oracle.h"
#include "insum/Support/Error.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

namespace mlir::insum::algebra {

using ::insum::Builtin;
using ::insum::concat;
using ::insum::fail;
using ::insum::Indices;
using ::insum::Number;
using ::insum::Shape;
using ::insum::Statement;
using Access = Statement::Access;
using Subscript = Statement::Subscript;
using Subscripts = std::vector<Subscript>;
using Term = Statement::Term;
using Lengths = SmallVector<OpFoldResult>;

/// It is summed over the indices that its output lacks.
struct Product {
  Number scale;
  std::vector<Access> factors;
};
using Sum = std::vector<Product>;

/// A dense tensor that steps may write, each of which gives it a new value.
struct Variable {
  /// Complex numbers are pairs along a further last axis.
  Value value;
  DType dtype;
  Lengths shape;
  int64_t alignment = 1;
  /// Set, in place of the value, for the real or the imaginary parts of
  /// another.
  std::shared_ptr<Variable> whole;
  int part = 0;
};
using Buffer = std::shared_ptr<Variable>;

struct SparseValue {
  Value pattern;
  /// With a row for each entry.
  Buffer values;
};

/// Gives the lists that a pattern op makes the width that they will have.
void fitLists(Operation *op, Oracle &oracle);

/// Starts with the tensors and the indices of a statement, and gains views,
/// temporaries and their indices while it builds the steps before the op. What
/// it refuses, it throws.
class Decomposition {
public:
  /// `oracle` may be null.
  Decomposition(EinsumOp op, LiftedEinsum lifted, const Target &target,
                Oracle *oracle);
  /// Puts `result` in place of the op, unless it is the op's, and erases what
  /// is not needed.
  void finish(Value result);

  // Names for subscripts and for tensors.

  Subscript addIndex(const std::string &name, OpFoldResult extent);
  Subscripts addIndices(ArrayRef<OpFoldResult> shape);
  /// The one mode of a pattern that would have none.
  Subscripts addUnitIndex() { return addIndices({b.getIndexAttr(1)}); }
  Access addDense(const std::string &name, Buffer buffer,
                  Subscripts subscripts);
  Access addSparse(const std::string &name, const SparseValue &tensor,
                   Subscripts subscripts);
  /// A dense factor that each kernel computes from the tensors of `term`. It
  /// has all their subscripts.
  Access addBracket(Term term);
  /// What is known of an index tensor that the steps have made.
  struct Promises {
    bool inBounds = true, unique = false, padded = false;
  };
  /// The values of such a tensor, as a subscript.
  Subscript addLookup(const std::string &name, Buffer buffer,
                      Subscripts subscripts, Promises promises);
  /// For an index tensor whose positions are now reached through a lookup.
  void forgetOrder(int tensor);
  std::string nameTemporary() { return "T" + std::to_string(++temporaries); }

  // Questions about accesses.

  std::string getName(const Access &access) const {
    return tables.tensors[access.tensor];
  }
  int countModes(int tensor) const { return tensors[tensor].modes; }
  bool isSparse(const Access &access) const {
    return countModes(access.tensor) > 0;
  }
  DType getType(const Access &access) const {
    return tensors[access.tensor].dtype;
  }
  std::vector<::insum::OperandType> getTypes() const;
  /// The subscripts of its sparse axes, and those of the others.
  Subscripts getModes(const Access &access) const;
  Subscripts getDenseAxes(const Access &access) const;
  /// Every index that an access depends on.
  Indices getIndices(const Access &access) const {
    return tables.getIndices(access);
  }
  /// Whether it reaches an index tensor that may hold -1.
  bool mayBePadding(const Access &access) const;
  /// With any brackets written out.
  Term getTerm(const Product &product) const;
  /// The extents of subscripts that are indices.
  Lengths getShape(const Subscripts &subscripts) const;
  /// A length that holds every good value of a lookup.
  OpFoldResult getRange(Subscript lookup);
  /// The lengths of a sparse factor's dense axes.
  Lengths getDenseShape(const Access &access);

  // Dense tensors. Buffers.cpp has these.

  /// The elements of a dense tensor, or the values of a sparse one.
  Buffer getBuffer(const Access &access);
  /// `purpose` ends the message if it could never be held.
  Buffer allocate(DType dtype, Lengths shape, const std::string &purpose = "");
  /// A tensor that a runtime op gives.
  Buffer wrap(Value tensor, Lengths shape);
  /// The real (0) or the imaginary (1) parts.
  static Buffer getPart(const Buffer &complex, int part);
  /// As insum.view.
  Buffer view(const Buffer &source, std::vector<::insum::Affine> subscripts,
              Lengths shape);
  /// As insum.flatten.
  Buffer flatten(const Buffer &source, int64_t axes, OpFoldResult length);
  /// The i64 numbers `offset + step * k` for each k below `count`.
  Buffer tabulate(int64_t offset, int64_t step, OpFoldResult count);
  /// A view of one 1.
  Buffer getOnes(Lengths shape);
  /// Whether it reads such a view, only so that padding drops the term.
  bool marksPadding(const Access &access) const;
  /// The rows that `sources` lists. A type of 8 bits is widened.
  Buffer gather(const Buffer &rows, Buffer sources);

  // Patterns. PatternValues.cpp has these.

  Value getPattern(const Access &access);
  OpFoldResult countEntries(Value pattern);
  OpFoldResult countEntries(const Access &access) {
    return countEntries(getPattern(access));
  }
  bool isOperand(Value pattern) const;
  /// Of `type`, or else of one with no format and no static modes.
  Value assemble(const SparseValue &tensor, Type type = {});
  Type getPatternType(size_t modes) {
    return b.getType<PatternType>(std::max<size_t>(modes, 1));
  }
  /// That of a list of positions, until `create` has found how wide they are.
  Type getListType() {
    return RankedTensorType::get({ShapedType::kDynamic}, b.getI32Type());
  }
  SmallVector<Value> toValues(ArrayRef<OpFoldResult> lengths);
  /// Builds a pure op, or finds the same one from before.
  template <typename Op, typename... Arguments>
  Op create(Arguments &&...arguments) {
    return cast<Op>(
        intern(Op::create(b, std::forward<Arguments>(arguments)...)));
  }
  /// Whether the pattern is known to have the property. If only the oracle
  /// knows, the code will check.
  bool assume(Property property, Value pattern, ArrayRef<int64_t> modes = {});
  /// Whether a sparse factor is known to have no duplicates.
  bool isDistinct(const Access &factor);
  /// Adds that check.
  void require(Property property, Value pattern, ArrayRef<int64_t> modes);

  /// What `choose` makes of the product of each list of lengths. They are exact
  /// with an oracle, and are otherwise estimates. It must own all that it uses.
  template <typename Choose>
  auto decide(ArrayRef<Lengths> counts, Choose choose);
  /// The same products, for an explanation.
  std::vector<double> count(ArrayRef<Lengths> counts);

  // Steps. Kernels.cpp has these.

  /// Builds a product that one kernel can compute. If the output is `fresh`,
  /// its contents mean nothing.
  EinsumOp emit(const Access &output, Statement::Combiner combiner,
                const Product &product, bool fresh);
  /// Builds the statement as it stands, for one that a kernel can compute.
  void emitWhole();
  /// Converts each element.
  void copy(const std::string &fromName, const Buffer &from,
            const std::string &toName, const Buffer &to);
  /// The location of the next step, which takes the remarks so far.
  Location beginStep(const std::string &text);
  bool explains() const { return oracle && oracle->explains; }
  /// Adds a line to an explanation.
  void remark(const std::string &line) { remarks += line + "\n"; }
  void forgetRemarks() { remarks.clear(); }

  EinsumOp op;
  ImplicitLocOpBuilder b;
  const Statement statement;
  const Target &target;
  Oracle *const oracle;
  /// Names, lookups and affine subscripts, those of the statement first.
  Statement tables;
  Lengths extents;
  /// The affine subscript that each of some lookups stands for.
  std::map<int64_t, Subscript> tabulated;
  /// The term of each factor that is a bracket.
  std::map<int, Term> brackets;
  /// The temporaries of brackets, by their text.
  std::map<std::string, Access> computed;
  /// The sparse axes of what is being computed, and the type of its sums.
  int outputModes;
  DType accumulator;
  /// The steps will be differentiated.
  bool isForGradient = false;

private:
  struct Tensor {
    DType dtype;
    FactsAttr facts;
    /// Both are null for a sparse operand, until they are needed.
    Buffer buffer;
    Value pattern;
    int modes = 0;
    /// That operand.
    Value source;
  };
  Access add(const std::string &name, Tensor tensor, Subscripts subscripts);
  void addOperand(const Binding &binding);
  OpFoldResult getLength(int tensor, int64_t axis);
  void findExtents();
  void requireLengths();
  Operation *intern(Operation *made);
  double estimate(OpFoldResult length) const;
  Binding bind(int tensor);
  EinsumOp createKernel(bool fresh, bool isStep);
  void copyStatistics(EinsumOp step, ArrayRef<int64_t> indices);
  int64_t findAlignment(DType dtype, ArrayRef<OpFoldResult> shape) const;

  std::vector<Tensor> tensors;
  int temporaries = 0;
  std::string remarks;
  /// The op before the first that this has built.
  Operation *before;
  SmallVector<Operation *> interned;
  /// A power of two that divides each of some lengths.
  DenseMap<PointerUnion<Attribute, Value>, int64_t> divisors;
  DenseMap<PointerUnion<Attribute, Value>, double> estimates;
  /// The steps that take each sparse operand as it stands.
  llvm::MapVector<Value, SmallVector<EinsumOp>> directUses;
  Buffer one;
};

template <typename Choose>
auto Decomposition::decide(ArrayRef<Lengths> counts, Choose choose) {
  if (!oracle)
    return choose(count(counts));
  Lengths all;
  Shape sizes;
  for (const Lengths &lengths : counts) {
    all.append(lengths);
    sizes.push_back(lengths.size());
  }
  return oracle->ask(all, [=](const ::insum::Data &lengths) {
    std::vector<double> products(sizes.size(), 1);
    for (size_t list = 0, next = 0; list < sizes.size(); ++list)
      for (int64_t factor = 0; factor < sizes[list]; ++factor)
        products[list] *= lengths[next++].number;
    return choose(products);
  });
}

} // namespace mlir::insum::algebra

#endif // INSUM_LIB_DIALECT_INSUM_ALGEBRA_DECOMPOSITION_H
