//===- Compilation.h - One trip through the MLIR pipeline -----------------===//

#ifndef INSUM_LIB_DRIVER_COMPILATION_H
#define INSUM_LIB_DRIVER_COMPILATION_H

#include "Place.h"

namespace mlir::insum {
class Oracle;
} // namespace mlir::insum

namespace insum {

/// A format and a schedule for one kernel. An empty schedule is left to the
/// compiler.
struct Choice {
  Format format;
  std::string schedule;
};
/// By the position in Compilation::getKernels.
using Choices = std::map<size_t, Choice>;

/// What a compilation starts from.
struct Source {
  const Function &function;
  const Signature &signature;
  const Operands &operands;
  const Place &place;
};

/// A function of a module, which is text or bytecode.
struct ModuleText {
  std::string contents, file;
  /// Empty if the module leaves no doubt.
  std::string function;
};
struct FunctionTypes {
  std::vector<OperandType> arguments, results;
};
/// Compiling makes the scalars among the arguments absent, and adds the
/// function's constants.
struct ModuleOperands {
  Operands operands;
  /// For each dense result, which comes after those, what it must start as.
  std::vector<std::optional<Array>> starts;
};

/// A module on its way down, in a context of its own, so that a stream of
/// compilations leaves nothing behind. It only moves forward. A diagnostic is
/// thrown as an Error.
class Compilation {
public:
  /// Imports the program, differentiates, decomposes and fuses it, and chooses
  /// its formats and schedules. Only one that `explains` can do so.
  Compilation(const Source &source, const Choices &choices = {},
              bool explains = false);
  /// Raises a function, and takes it as far. If it `isCalled`, it is then made
  /// to take its results as arguments.
  Compilation(const ModuleText &text, const Options &options,
              ModuleOperands &operands, const Place &place, bool explains,
              bool isCalled);
  static FunctionTypes describe(const ModuleText &text);
  static std::vector<OperandType> infer(const ModuleText &text,
                                        const Operands &arguments);
  /// Parses a module that has been distributed already.
  Compilation(const std::string &ir, Machine machine);
  ~Compilation();

  /// For each argument, the format whose fields it is passed as, if any.
  const std::vector<std::optional<Format>> &getFormats() const {
    return formats;
  }
  /// What other operands with this signature must meet to use the code, beside
  /// each kernel's statistics.
  const std::vector<Guard> &getGuards() const;
  /// The part of the time so far that went on the operands' patterns.
  int64_t getPlanNanoseconds() const;

  /// An einsum whose schedule has been chosen.
  struct Kernel {
    Choice choice;
    /// What the compiler started from, and the modes of the sparse factor, or
    /// 0.
    Format open;
    int64_t modes;
    /// Whether 16 bits would hold its slot coordinates.
    bool isNarrow;
    /// The gang that its thread block is, or 0 if it cannot be one.
    int64_t gang;
    /// Whether other operands give it the same statistics.
    Guard hasStatistics;
    /// The other schedules that the compiler weighed, from the best.
    std::vector<std::string> rivals;
  };
  std::vector<Kernel> getKernels() const;
  /// The schedules that differ from that of a kernel by one step.
  std::vector<std::string> listNeighbours(size_t kernel);

  /// The module at a stage that insumStatementEmit names.
  std::string emit(std::string_view stage);
  /// Lines on each step, its format and its launches. `tuning` has one more for
  /// each kernel, or is empty.
  std::string explain(const std::vector<std::string> &tuning);
  const mlir::insum::Oracle &getOracle() const;
  /// A text that is the same for two compilations only if their code is.
  std::string identify();
  /// Throws unless the function `main` takes these arrays and a stream.
  void checkEntry(const std::vector<Array> &arrays);
  /// The object file.
  std::string compile();

private:
  struct State;
  std::unique_ptr<State> state;
  std::vector<std::optional<Format>> formats;
};

} // namespace insum

#endif // INSUM_LIB_DRIVER_COMPILATION_H
