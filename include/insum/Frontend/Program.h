//===- Program.h - Several statements, and the tensors that they share ----===//
#ifndef INSUM_FRONTEND_PROGRAM_H
#define INSUM_FRONTEND_PROGRAM_H

#include "insum/Frontend/Statement.h"
#include <memory>

namespace insum {

/// `T[i] = A[i,k] * x[k]; y[i] = relu(T[i])` has the output y, the inputs A and
/// x, and the temporary T. The outputs and the inputs are its *operands*.
struct Program {
  struct Axis {
    /// A position in `tensors`.
    int tensor, number;

    bool operator==(const Axis &other) const {
      return tensor == other.tensor && number == other.number;
    }
  };

  std::string text;
  std::vector<Statement> statements;
  /// The outputs, the inputs as the text first has them, and the temporaries.
  std::vector<std::string> tensors;
  size_t numOutputs = 1, numOperands = 0;
  /// For each statement, the position in `tensors` of each of its own.
  std::vector<std::vector<int>> numbers;

  /// The position of an operand, or -1.
  int findOperand(std::string_view name) const;
  bool isInput(size_t tensor) const {
    return tensor >= numOutputs && tensor < numOperands;
  }
  bool isIndexTensor(int tensor) const;
  size_t getRank(int tensor) const;
  /// The last statement that writes to a tensor.
  const Statement &findLastWriter(int tensor) const;
  /// Whether it is one statement of sums and products.
  bool isPolynomial() const;
  /// Visits each access, with the statement's position and the tensor's.
  void visit(const std::function<void(size_t statement, int tensor,
                                      const Statement::Access &)> &) const;

  /// The axes that an index ties to `axis`, at any remove, with that first.
  std::vector<Axis> listEqualAxes(Axis axis) const;
  /// The index tensors that subscript any of `axes`.
  std::vector<int> listIndexTensors(const std::vector<Axis> &axes) const;
  /// An axis that `isKnown` and that gives `axis` its length. With `guesses`,
  /// that may be one which only takes the same index tensor.
  std::optional<Axis> findLength(Axis axis,
                                 const std::function<bool(int tensor)> &isKnown,
                                 bool guesses) const;

  /// Without `outputs`, the last left side is the output. Throws an error that
  /// shows the line, with a caret under the fault.
  static Program parse(std::string_view text,
                       const std::vector<std::string> &outputs = {});
};

struct ProgramTypes {
  /// One for each tensor. A temporary's length is unknown if only the values of
  /// its index tensors bound it.
  std::vector<OperandType> tensors;
  /// Those of each statement's indices.
  std::vector<Shape> extents;
  /// Set if the sparse axes of some temporary had to move to the front, or if
  /// an output is held in f32. The types are then this program's. It may read
  /// an output before writing that, in a statement to skip if the output is
  /// new.
  std::shared_ptr<const Program> arranged;
};

/// As `infer` for a statement. `types` has an entry for each operand, of which
/// those of the outputs are ignored, and `requests` one for each output.
ProgramTypes infer(const Program &program, std::vector<OperandType> types,
                   const std::vector<OutputRequest> &requests);
/// Gives only the `dtype` and the `modes` of each tensor, from those of the
/// inputs, before any is widened to f32.
ProgramTypes predict(const Program &program, std::vector<OperandType> types,
                     const std::vector<OutputRequest> &requests);

} // namespace insum

#endif // INSUM_FRONTEND_PROGRAM_H
