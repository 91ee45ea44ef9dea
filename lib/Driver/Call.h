//===- Call.h - Compiled code, and passing operands to it -----------------===//

#ifndef INSUM_LIB_DRIVER_CALL_H
#define INSUM_LIB_DRIVER_CALL_H

#include "Code.h"
#include "Compilation.h"

namespace insum {

/// What a statement has spent on its calls.
struct Costs {
  std::atomic<int64_t> compileNanoseconds = 0, planNanoseconds = 0,
                       compilations = 0;
};

/// What one compilation leaves.
struct Executable {
  /// Looks in the caches of code first.
  Executable(Compilation &compilation, Costs &costs);
  /// Whether other operands of its signature would get the same steps.
  bool hasSameSteps(const Data &arguments, const Site &site) const;
  /// Whether they would also get the same kernels.
  bool suits(const Data &arguments, const Site &site) const;
  /// Takes on the statistics of `other`, which has the same steps and code.
  void absorb(const Executable &other, const Data &arguments, const Site &site);

  std::shared_ptr<const Code> code;
  HostFunction function, getWorkspace;
  /// As Compilation has them.
  std::vector<std::optional<Format>> formats;
  std::vector<Guard> guards;
  /// For each kernel, the statistics that are known to give it. The kernels are
  /// chosen apart, so any mix of these gives this code.
  std::vector<std::vector<Guard>> statistics;
};

/// What a call gives back, beside what it writes to its dense outputs.
struct Results {
  std::vector<SparseResult> sparse;
  std::vector<Array> kept;
};

/// What all calls with the same shapes, strides and patterns share.
class Call {
public:
  Call(const Function &function, Costs &costs,
       std::shared_ptr<const Executable> executable, const Operands &operands,
       const Machine &machine);

  /// Expects dense operands that a kernel in `place` can use as they are. An
  /// absent output stands for a sparse one.
  Results run(const Operands &operands, const Place &place) const;

private:
  void addPlan(Frame &frame, Shape &words, const std::string &name,
               const Sparse &sparse, size_t argument) const;

  const Function &function;
  Costs &costs;
  std::shared_ptr<const Executable> executable;
  /// That of each argument's plan, which is the same for `uniform` values.
  std::vector<Format> planFormats;
  IndexTensors indexTensors;
  /// Null unless a real GPU may write it.
  uint64_t *status = nullptr;
};

/// The C API's insumRunProgram.
void runProgram(const std::string &ir, const Options &options,
                const std::vector<Array> &arrays);

} // namespace insum

#endif // INSUM_LIB_DRIVER_CALL_H
