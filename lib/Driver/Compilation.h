//===- Compilation.h - One trip through the MLIR pipeline -----------------===//

#ifndef INSUM_LIB_DRIVER_COMPILATION_H
#define INSUM_LIB_DRIVER_COMPILATION_H

#include "insum/Frontend/Signature.h"

namespace insum {

/// What code is compiled for.
struct Machine {
  /// "cpu", or a GPU's architecture.
  std::string arch;
  bool simulated = false;

  bool isCpu() const { return arch == "cpu"; }
  bool isRealGpu() const { return !isCpu() && !simulated; }
};

/// A module on its way down, in a context of its own, so that a stream of
/// compilations leaves nothing behind. It only moves forward. A diagnostic is
/// thrown as an Error.
class Compilation {
public:
  /// Imports the statement, and chooses its formats and its schedule.
  Compilation(const Statement &statement, const Signature &signature,
              Machine machine);
  Compilation(JoinSignature signature, Machine machine);
  /// Parses a module that has been distributed already.
  Compilation(const std::string &ir, Machine machine);
  ~Compilation();

  /// The chosen format of the sparse operand, if there is one.
  const Format &getFormat() const { return format; }
  /// The chosen schedule, and those that differ from it by one step.
  std::string getSchedule() const;
  std::vector<std::string> listNeighbours();
  /// The gang that the schedule's thread block is, or 0 if it cannot be one.
  int64_t getGang() const;
  /// The module at a stage that insumStatementEmit names.
  std::string emit(std::string_view stage);
  /// Lines that give each launch's statement and schedule.
  std::string explain();
  /// A text that is the same for two compilations only if their code is.
  std::string identify();
  /// Throws unless the function `main` takes these arrays and a stream.
  void checkEntry(const std::vector<Array> &arrays);
  /// The object file.
  std::string compile();

private:
  friend Statement differentiateEinsum(const Statement &, size_t);
  struct State;
  std::unique_ptr<State> state;
  Format format;
};

/// What insum-differentiate makes of a statement that one einsum can hold.
Statement differentiateEinsum(const Statement &statement, size_t factor);
/// The gradient of any statement with respect to one factor.
Statement differentiate(const Statement &statement, size_t factor);

} // namespace insum

#endif // INSUM_LIB_DRIVER_COMPILATION_H
