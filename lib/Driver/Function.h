//===- Function.h - What is compiled: a program, or a gradient of one -----===//
#ifndef INSUM_LIB_DRIVER_FUNCTION_H
#define INSUM_LIB_DRIVER_FUNCTION_H

#include "Options.h"
#include "Widths.h"

namespace insum {

/// A gradient takes the tensors of its source, and then those that
/// insum-differentiate adds. The last of those are its outputs.
struct Function {
  /// Throws if the text is wrong, or the options do not suit it.
  Function(std::string_view text, Options options);
  /// Stands for a function of a module, which has no program. Its outputs are
  /// the last of its tensors.
  Function(Options options, std::vector<std::string> names, size_t numOutputs)
      : options(std::move(options)), names(std::move(names)),
        firstOutput(this->names.size() - numOutputs), numOutputs(numOutputs) {}

  /// The gradients of these tensors. With `kept`, they take the outputs, and
  /// what `keep` has kept.
  Function differentiate(const std::vector<size_t> &tensors, bool kept) const;
  /// The same function, which also keeps what the gradients of these will read.
  Function keep(const std::vector<size_t> &tensors) const;
  /// Throws unless a result with so many sparse axes has the pattern of the one
  /// sparse input. Reads only the `modes` of each of `types`.
  void expectSharedPattern(const std::vector<OperandType> &types,
                           int modes) const;
  bool isGradient() const { return !gradients.empty(); }
  bool isOutput(size_t tensor) const {
    return tensor >= firstOutput && tensor < firstOutput + numOutputs;
  }
  /// Also of a kept array, which comes after the tensors.
  const std::string &getName(size_t tensor) const;

  Program program;
  Options options;
  /// The tensors that each run of insum-differentiate is asked for.
  std::vector<std::vector<size_t>> gradients;
  /// Those that insum-keep is asked for, or was for a gradient's source.
  std::vector<size_t> keptFor;
  /// One for each tensor.
  std::vector<std::string> names;
  /// For each tensor, the operand of the program whose type and shape it has,
  /// or those of its values if that is sparse.
  std::vector<size_t> models;
  size_t firstOutput = 0, numOutputs;
  /// Its gradients share these, so that both compute a score in one way.
  std::shared_ptr<Widths> widths = std::make_shared<Widths>();
};

} // namespace insum

#endif // INSUM_LIB_DRIVER_FUNCTION_H
