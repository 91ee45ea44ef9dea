//===- Statement.h - A statement, parsed and checked against its operands -===//

#ifndef INSUM_FRONTEND_STATEMENT_H
#define INSUM_FRONTEND_STATEMENT_H

#include "insum/Frontend/Builtin.h"
#include "insum/Frontend/Number.h"
#include "insum/Support/Affine.h"
#include <algorithm>
#include <functional>
#include <set>

namespace insum {

/// Positions in the `indices` of a statement.
using Indices = std::set<int64_t>;

/// The syntax tree of a statement, in which every sum is written out. That of
/// `y[i] = 2 * d[i] * (b[i] - A[i,k] * x[k])` has the term
///
///     Product 2 of d[i] and
///       Add of b[i] and
///         Sum over k of
///           Product -1 of A[i,k] and x[k]
struct Statement {
  struct Subscript {
    enum Kind { Index, Constant, Indirect, Affine } kind;
    /// A position in `indices`, the constant, or a position in `lookups` or in
    /// `affines`.
    int64_t value;

    bool operator==(const Subscript &other) const {
      return kind == other.kind && value == other.value;
    }
  };
  using Affine = insum::Affine;
  struct Access {
    /// A position in `tensors`.
    int tensor;
    std::vector<Subscript> subscripts;

    bool operator==(const Access &other) const {
      return tensor == other.tensor && subscripts == other.subscripts;
    }
  };
  /// A node of the right side. It may not *exist* at some values of its
  /// indices, as a sparse tensor does not where it has no entry, nor an access
  /// whose index tensor holds padding.
  struct Term {
    enum Kind {
      /// An element of a tensor.
      Factor,
      /// `scale` times the operands, in any order, where they all exist. With
      /// no operands, it is a number.
      Product,
      /// Those of the operands that exist, added from the left.
      Add,
      /// The one operand, added up over `indices` in any order. At the root
      /// of a statement under max=, min= or mean=, that operator reduces them.
      Sum,
      /// 1 where the first operand equals the second, rounded to its type, and
      /// nothing elsewhere. Only the gradient of an extreme has one.
      Equal,
      /// `builtin` of the operands, where they all exist.
      Call,
      /// As Sum, with `builtin` for the way to reduce.
      Reduce,
      /// The one operand, normalised along the indices among the subscripts of
      /// `access`, and separately for each value of any lookup among them.
      Softmax,
      /// The value of the index that is the one subscript of `access`.
      Position,
    } kind = Product;
    std::vector<Term> operands;
    Number scale;
    Indices indices;
    Access access;
    /// The position of `access` in `factors`, which `prune` sets.
    size_t factor = 0;
    Builtin builtin = Builtin::Plus;
    /// Of a Sum or a Reduce: it is 0 where it has no term. See `settleAbsence`.
    bool isFilled = false;

    // These fold numbers and signs, and leave out a node that does nothing.
    static Term of(Access access);
    static Term multiply(Number scale, std::vector<Term> operands = {});
    static Term add(std::vector<Term> operands);
    static Term sum(Indices indices, Term body);
    static Term call(Builtin builtin, std::vector<Term> operands = {});

    bool is(Builtin wanted) const {
      return (kind == Call || kind == Reduce) && builtin == wanted;
    }
    /// Whether it has only sums, products, factors and comparisons for ties.
    bool isPolynomial() const;
    /// Whether some node needs many elements of a tensor for one value.
    bool reduces() const;
    /// Whether this node gives a float even from integers.
    bool givesFloat() const;
    bool isNumber() const { return kind == Product && operands.empty(); }
    /// Whether it is a product without brackets, or one factor or number.
    bool isPlainProduct() const;
    /// Whether it is a product with two or more factors that have axes.
    bool isContraction() const;
    /// What a Sum adds up, or else the term itself.
    const Term &getBody() const {
      return kind == Sum && !isFilled ? operands[0] : *this;
    }
    /// The operands of an Add, or else the term itself.
    std::vector<Term> getSummands() const;
    /// Whether `test` holds for this node or for one below it.
    bool any(const std::function<bool(const Term &)> &test) const;
    /// The same, leaving out what is only compared.
    bool anyValue(const std::function<bool(const Term &)> &test) const;
    bool has(Kind wanted) const {
      return any([&](const Term &node) { return node.kind == wanted; });
    }
    /// Visits the access of each Factor, from the left.
    void visit(const std::function<void(const Access &)> &visitor) const;
    void edit(const std::function<void(Access &)> &editor);
  };
  /// An input that only gives an index its extent, as `x` does in the gradient
  /// of `s = sum[i](x[i] - m)` with respect to `m`.
  struct Measure {
    int tensor, rank, axis;
    int64_t index;
  };

  std::string text;
  /// Names, as the text first has them, so tensor 0 is the output. A sum within
  /// a bracket has indices of its own, whose names need not be.
  std::vector<std::string> tensors, indices;
  /// The accesses that serve as subscripts, each once, inner before outer.
  std::vector<Access> lookups;
  std::vector<Affine> affines;
  Access output;
  Term term;
  /// The accesses of `term`. A product with brackets has equal ones once,
  /// unless a sum parts them. A scalar is an access without subscripts.
  std::vector<Access> factors;
  /// The parser makes none.
  std::vector<Measure> measures;
  enum Combiner { Assign, Add, Max, Min, Mean } combiner = Assign;

  bool isExtreme() const { return combiner == Max || combiner == Min; }
  /// The position of a tensor, or -1.
  int findTensor(std::string_view name) const;
  bool isIndexTensor(int tensor) const;
  /// Whether this is what an insum.einsum holds: a term with no sum inside it,
  /// and no arithmetic in its subscripts.
  bool isSimple() const {
    return !term.getBody().reduces() && !term.has(Term::Position) &&
           affines.empty() && measures.empty();
  }
  /// The subscripts of `access` and of the lookups that it reaches.
  std::vector<Subscript> getAllSubscripts(const Access &access) const;
  /// The indices that an access depends on.
  Indices getIndices(const Access &access) const;
  /// The indices that a term depends on and does not sum over.
  Indices getIndices(const Term &term) const;

  std::string str() const;
  std::string str(const Term &term) const;
  std::string str(const Access &access) const;
  std::string str(const Subscript &subscript) const;

  /// As Program::parse, for a text of one statement.
  static Statement parse(std::string_view text);
};

/// Appends `name`, with primes if `names` has it, and gives its position.
int addName(std::vector<std::string> &names, std::string name);

/// A term that max=, min= or mean= can take, as it is neither a Sum nor an Add.
Statement::Term asOneTerm(Statement::Term term);

/// Keeps what the output and the term refer to, numbered as the text would have
/// it, and lists the factors.
Statement prune(const Statement &statement);

/// Whether a tensor is used, and only as a factor of products of two or more
/// tensors with axes whose terms meet in a cell.
bool isOnlyContracted(const Statement &statement, int tensor);

/// What inference needs to know of one tensor.
struct OperandType {
  DType dtype = DType::F32;
  /// A length may be `kUnknown`, which agrees with any other.
  Shape shape;
  /// How many leading axes are sparse.
  int modes = 0;

  static constexpr int64_t kUnknown = -1;
};

/// What the caller has said about the output.
struct OutputRequest {
  std::optional<DType> dtype;
  std::optional<Shape> shape;
  /// Whether it is sparse, if that is not left to the operands.
  std::optional<bool> sparse;
};

struct Inference {
  /// One for each index.
  Shape extents;
  OperandType output;
};

/// Checks ranks, types, extents and constant subscripts, and throws an error
/// that names the tensors at fault. `types` has an entry for each tensor, of
/// which the output's is ignored.
Inference infer(const Statement &statement,
                const std::vector<OperandType> &types,
                const OutputRequest &output);

/// The type of an output that the caller has left open. Reads only the `dtype`
/// of each of `types`.
DType promote(const Statement &statement,
              const std::vector<OperandType> &types);

/// The indices of `term` that subscript a sparse axis in each of its summands,
/// or nothing if it has a summand without a sparse factor. `getModes` gives the
/// number of a tensor's sparse axes.
std::optional<Indices>
findSparseIndices(const Statement &statement, const Statement::Term &term,
                  const std::function<int(int)> &getModes);

/// Spells out the two rules that turn on which tensors are sparse. Under max,
/// min and mean, a `+` exists only where its operands all do, so it becomes
/// Plus. And what takes a sum as one value sees it as a temporary would hold
/// it, so it is filled unless that would be sparse.
void settleAbsence(Statement &statement,
                   const std::function<int(int)> &getModes);

/// Whether `term` has at most one sparse access, and only products and Plus
/// around that, so that each of that tensor's entries gives one term.
bool isOneTerm(const Statement::Term &term,
               const std::function<int(int)> &getModes);

/// For each axis of the output, whether its index subscripts a sparse axis in
/// every product. Reads only the `modes` of each of `types`.
std::vector<bool> findSparseAxes(const Statement &statement,
                                 const std::vector<OperandType> &types);

/// How many leading axes of the output are sparse. Reads only the `modes` of
/// each of `types`.
int countOutputModes(const Statement &statement,
                     const std::vector<OperandType> &types,
                     const OutputRequest &output);

/// The real type in which the sums of an output of type `output` are kept.
DType getAccumulatorType(const Statement &statement,
                         const std::vector<OperandType> &types, DType output);

} // namespace insum

#endif // INSUM_FRONTEND_STATEMENT_H
