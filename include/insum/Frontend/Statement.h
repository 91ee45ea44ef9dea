//===- Statement.h - A statement, parsed and checked against its operands -===//

#ifndef INSUM_FRONTEND_STATEMENT_H
#define INSUM_FRONTEND_STATEMENT_H

#include "insum/Support/Array.h"

namespace insum {

/// The syntax tree of `C[AM[p],n] += 2 * AV[p] * B[AK[p],n]`.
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
  /// `2*i + r - 1`.
  struct Affine {
    struct Step {
      int64_t index, size;
    };
    /// At least one, of different indices, and none of size 0.
    std::vector<Step> steps;
    int64_t offset = 0;

    /// The least and the greatest value, which saturate, or nothing if an
    /// extent is 0 or unknown.
    std::optional<std::pair<int64_t, int64_t>>
    getRange(const Shape &extents) const;
  };
  struct Access {
    /// A position in `tensors`.
    int tensor;
    std::vector<Subscript> subscripts;

    bool operator==(const Access &other) const {
      return tensor == other.tensor && subscripts == other.subscripts;
    }
  };
  /// One product of a sum, which takes the next `size` of the factors.
  struct Summand {
    size_t size;
    double scale;
  };

  std::string text;
  /// Names, as the text first has them, so tensor 0 is the output.
  std::vector<std::string> tensors, indices;
  /// The accesses that serve as subscripts, each once, inner before outer.
  std::vector<Access> lookups;
  std::vector<Affine> affines;
  /// A scalar operand is an access without subscripts.
  std::vector<Access> factors;
  Access output;
  /// The product of the factors that are numbers.
  double scale = 1;
  /// Empty for one product. Otherwise the right side is their sum, with any
  /// parentheses multiplied out, and `scale` is 1.
  std::vector<Summand> summands;
  enum Combiner { Assign, Add, Max, Min, Mean } combiner = Assign;
  /// As in insum.einsum. Only a derived statement has conditions.
  int conditions = 0;
  double conditionScale = 1;

  bool isExtreme() const { return combiner == Max || combiner == Min; }
  /// The position of a tensor, or -1.
  int findTensor(std::string_view name) const;
  bool isIndexTensor(int tensor) const;
  /// Whether this is what an insum.einsum holds: one product, with no
  /// arithmetic in its subscripts.
  bool isSimple() const { return summands.empty() && affines.empty(); }
  /// A statement for each product, with the names and the lookups of this one.
  std::vector<Statement> getProducts() const;
  /// The subscripts of `access` and of the lookups that it reaches.
  std::vector<Subscript> getAllSubscripts(const Access &access) const;

  std::string str() const;
  std::string str(const Access &access) const;
  std::string str(const Subscript &subscript) const;

  /// Throws an error that shows the line, with a caret under the fault.
  static Statement parse(std::string_view text);
};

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

/// The message for a value of an index tensor that is outside its axis.
/// `position` is the value's coordinates in the tensor.
std::string describeBadIndex(const std::string &tensor, const Shape &position);

} // namespace insum

#endif // INSUM_FRONTEND_STATEMENT_H
