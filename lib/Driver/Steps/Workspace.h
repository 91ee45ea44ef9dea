//===- Workspace.h - The tensors and the launches of one call -------------===//

#ifndef INSUM_LIB_DRIVER_STEPS_WORKSPACE_H
#define INSUM_LIB_DRIVER_STEPS_WORKSPACE_H

#include "Driver/Expression.h"
#include "insum/Frontend/Derive.h"
#include "insum/Runtime/Patterns.h"

namespace insum {

using Access = Statement::Access;
using Subscript = Statement::Subscript;
using Subscripts = std::vector<Subscript>;
using Term = Statement::Term;

/// It is summed over the indices that its output lacks.
struct Product {
  Number scale;
  std::vector<Access> factors;
};
using Sum = std::vector<Product>;

/// How many of the numbers from 0 on take no kernel to make.
constexpr int64_t kTabulatedNumbers = 1 << 16;

/// What tells one kind of derivation from another.
enum DerivationKind {
  kCoordinates,
  kSelect,
  kMatch,
  kExpand,
  kLabel,
  kNumber,
  kUnite,
  kInvert,
  kJoin,
  kParts
};

/// Starts with the tensors and the indices of a statement, and gains views,
/// temporaries and their indices as the call goes on. Temporaries are ordered
/// with the call's stream, and end with the workspace.
class Workspace {
public:
  /// `dtype` overrides the type of an absent output.
  Workspace(const Expression &expression, const Operands &operands,
            const Place &place, std::optional<DType> dtype = std::nullopt);

  Subscript addIndex(const std::string &name, int64_t extent);
  /// An index for each axis of `shape` from `first` on.
  Subscripts addIndices(const Shape &shape, size_t first = 0);
  Access addDense(const std::string &name, Array array, Subscripts subscripts);
  Access addSparse(const std::string &name, const SparseResult &tensor,
                   Subscripts subscripts);
  /// Some entries of a sparse factor, in a format of their own.
  Access addPart(const std::string &name, const Access &factor,
                 std::shared_ptr<SharedPattern> part, const Format &format);
  /// A dense factor that each kernel computes from the tensors of `term`. It
  /// has all their subscripts.
  Access addBracket(Term term);
  /// The values of an index tensor, as a subscript.
  Subscript addLookup(const std::string &name, Array array,
                      Subscripts subscripts, bool unique = false);
  /// The same for one mode of a pattern, which needs no check.
  Subscript addCoordinates(const std::string &name, Array array,
                           Subscript entry);
  /// The same for a tensor of 0, and of -1 for "no term".
  Subscript addPadding(const std::string &name, Array array,
                       Subscripts subscripts);
  /// For an index tensor whose positions are now reached through a lookup.
  void forgetUnique(int tensor) { uniqueTensors.erase(tensor); }
  std::string nameTemporary() { return "T" + std::to_string(++temporaries); }
  /// With `mayBeResult`, it outlasts the call if `keepsResult`.
  Array allocate(DType dtype, Shape shape, bool mayBeResult = false);
  /// Whether the call may hand `array` to its caller.
  bool isLasting(const Array &array) const;

  std::string getName(const Access &access) const {
    return tables.tensors[access.tensor];
  }
  /// Null if it is dense.
  const Sparse *getSparse(const Access &access) const {
    return operands[access.tensor].sparse;
  }
  DType getType(const Access &access) const;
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
  Shape getShape(const Subscripts &subscripts) const;
  /// The elements of a dense tensor or the values of a sparse one, for kernels.
  Array getArray(const Access &access);
  Array getArray(const Constant &constant) const;
  /// The `count` numbers from `first` on.
  Array getNumbers(int64_t first, int64_t count);
  /// A view of one 1.
  Array getOnes(Shape shape);
  bool isOperand(const SharedPattern &pattern) const;

  /// As SharedPattern::derive, with its time counted.
  const Derivation &derive(const Patterns &sources, Shape key,
                           const std::function<void(Derivation &)> &build);
  /// The rows of a row-major array that `sources` lists.
  Array gather(const Array &rows, const Constant &sources);
  /// Runs a product that is fit to be an Einsum. If the output is `fresh`, its
  /// contents mean nothing.
  void launch(const Access &output, Statement::Combiner combiner,
              const Product &product, bool fresh);
  /// Converts each element.
  void copy(const std::string &fromName, const Array &from,
            const std::string &toName, const Array &to);

  /// Set to describe each step instead of running it. Temporaries then have no
  /// memory.
  struct Inspection {
    /// To emit, or empty to explain.
    std::string_view stage;
    std::string text;
    int steps = 0;
  };
  std::optional<Inspection> inspection;
  /// Adds a line to an explanation.
  void remark(const std::string &line);
  /// Adds a step to the inspection. `details` are its code, or lines about it.
  void record(const std::string &step, const std::string &details);

  const Statement &statement;
  const Options &options;
  const Place &place;
  Costs &costs;
  /// Names, lookups and affine subscripts, those of the statement first.
  Statement tables;
  Operands operands;
  Shape extents;
  /// The affine subscript that each of some lookups stands for.
  std::map<int64_t, Subscript> tabulated;
  /// The term of each factor that is a bracket.
  std::map<int, Term> brackets;
  /// The temporaries of brackets, by their text.
  std::map<std::string, Access> computed;
  OperandType output;
  DType accumulator;
  /// Whether a sparse result is handed to the caller where it is computed.
  bool keepsResult = false;

private:
  const Einsum &findStep(Statement step, const std::vector<int> &tensors);

  const Expression &expression;
  int temporaries = 0;
  std::set<int> uniqueTensors, coordinateTensors, paddingTensors;
  std::map<std::string, Format> formats;
  std::set<const char *> lasting;
  /// Sparse temporaries, derivations and steps.
  std::vector<std::shared_ptr<const void>> held;
};

} // namespace insum

#endif // INSUM_LIB_DRIVER_STEPS_WORKSPACE_H
