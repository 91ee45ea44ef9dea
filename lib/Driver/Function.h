//===- Function.h - What is compiled: a statement, or a gradient of one ---===//
#ifndef INSUM_LIB_DRIVER_FUNCTION_H
#define INSUM_LIB_DRIVER_FUNCTION_H

#include "Options.h"

namespace insum {

/// A gradient takes the tensors of its source, and then those that
/// insum-differentiate adds. The last of those are its outputs.
struct Function {
  /// Throws if the options do not suit the statement.
  Function(Statement statement, Options options);

  /// The gradients of these tensors.
  Function differentiate(const std::vector<size_t> &tensors) const;
  /// Throws unless a result with so many sparse axes has the pattern of the one
  /// sparse input. Reads only the `modes` of each of `types`.
  void expectSharedPattern(const std::vector<OperandType> &types,
                           int modes) const;
  bool isGradient() const { return !gradients.empty(); }
  bool isOutput(size_t tensor) const {
    return tensor >= firstOutput && tensor < firstOutput + numOutputs;
  }

  Statement statement;
  Options options;
  /// The tensors that each run of insum-differentiate is asked for.
  std::vector<std::vector<size_t>> gradients;
  /// One for each tensor.
  std::vector<std::string> names;
  /// For each tensor, the one of the statement whose type and shape it has, or
  /// those of its values if that is sparse.
  std::vector<size_t> models;
  size_t firstOutput = 0, numOutputs = 1;
};

} // namespace insum

#endif // INSUM_LIB_DRIVER_FUNCTION_H
