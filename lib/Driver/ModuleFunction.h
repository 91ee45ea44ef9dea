//===- ModuleFunction.h - A function of a module of IR, and its calls -----===//

#ifndef INSUM_LIB_DRIVER_MODULEFUNCTION_H
#define INSUM_LIB_DRIVER_MODULEFUNCTION_H

#include "Call.h"

namespace insum {

/// Each method compiles it anew, though the caches of code serve it too. Its
/// operands are its arguments, on the host.
class ModuleFunction {
public:
  ModuleFunction(ModuleText text, Options options);

  std::vector<OperandType> infer(const Operands &arguments) const;
  /// The stage "explain" gives the lines on each step.
  std::string emit(const Operands &arguments, std::string_view stage) const;
  /// Writes the `dense` results, and gives the sparse ones. With `seconds`, it
  /// then times further runs.
  Results run(const Operands &arguments, const std::vector<Array> &dense,
              double *seconds) const;

  FunctionTypes types;

private:
  void check(const Operands &arguments) const;

  ModuleText text;
  Options options;
};

} // namespace insum

#endif // INSUM_LIB_DRIVER_MODULEFUNCTION_H
