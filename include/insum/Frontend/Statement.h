//===- Statement.h - A statement, parsed and checked against its operands -===//

#ifndef INSUM_FRONTEND_STATEMENT_H
#define INSUM_FRONTEND_STATEMENT_H

#include "insum/Support/Array.h"

namespace insum {

/// The syntax tree of `C[AM[p],n] += 2 * AV[p] * B[AK[p],n]`.
struct Statement {
  struct Subscript {
    enum Kind { Index, Constant, Indirect } kind;
    /// A position in `indices`, the constant, or a position in `lookups`.
    int64_t value;
  };
  struct Access {
    /// A position in `tensors`.
    int tensor;
    std::vector<Subscript> subscripts;
  };

  std::string text;
  /// Names, as the text first has them, so tensor 0 is the output.
  std::vector<std::string> tensors, indices;
  /// The accesses that serve as subscripts, each once, inner before outer.
  std::vector<Access> lookups;
  /// A scalar operand is an access without subscripts.
  std::vector<Access> factors;
  Access output;
  /// The product of the factors that are numbers.
  double scale = 1;
  enum Combiner { Assign, Add, Max, Min, Mean } combiner = Assign;
  /// As in insum.einsum. Only a derived statement has conditions.
  int conditions = 0;
  double conditionScale = 1;

  bool isExtreme() const { return combiner == Max || combiner == Min; }
  /// The position of a tensor, or -1.
  int findTensor(std::string_view name) const;
  bool isIndexTensor(int tensor) const;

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

/// The type in which the sums of an output of type `output` are kept.
DType getAccumulatorType(const Statement &statement,
                         const std::vector<OperandType> &types, DType output);

/// The message for a value of an index tensor that is outside its axis.
/// `position` is the value's coordinates in the tensor.
std::string describeBadIndex(const std::string &tensor, const Shape &position);

} // namespace insum

#endif // INSUM_FRONTEND_STATEMENT_H
