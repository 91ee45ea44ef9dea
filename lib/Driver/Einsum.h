//===- Einsum.h - A statement that can be called --------------------------===//

#ifndef INSUM_LIB_DRIVER_EINSUM_H
#define INSUM_LIB_DRIVER_EINSUM_H

#include "Code.h"
#include "Operands.h"
#include "RecentlyUsed.h"
#include "insum/Runtime/Launch.h"
#include "insum/Runtime/Status.h"
#include <atomic>

namespace insum {

/// The C API's InsumStatement, which documents these functions.
class Einsum {
public:
  Einsum(Statement statement, Options options);

  void run(const Operands &operands, const InsumQueue &queue,
           sim::Counters *counters = nullptr) const;
  std::string emit(const Operands &operands, std::string_view stage) const;
  std::string explain(const Operands &operands) const;
  double time(const Operands &operands) const;
  void evaluate(const Operands &operands, double *values,
                double *tolerances) const;
  InsumCosts getCosts() const;

  const Statement statement;
  const Options options;

private:
  /// What one signature compiles to.
  struct Kernel {
    Format format;
    std::shared_ptr<const Code> code;
    Arguments::Entry entry, getWorkspace;
  };
  /// What all calls with the same shapes, strides and pattern share.
  struct Call {
    std::shared_ptr<const Kernel> kernel;
    IndexTensors indexTensors;
    /// Null unless a real GPU may write it.
    uint64_t *status = nullptr;
  };

  std::shared_ptr<const Kernel> compile(const Signature &signature,
                                        const Operands &operands,
                                        const Machine &machine) const;
  std::shared_ptr<const Call> prepare(const Operands &operands,
                                      const Machine &machine) const;
  /// Expects dense operands that a kernel on `device` can use as they are.
  void launch(const Operands &operands, const Machine &machine, int device,
              const InsumQueue &queue, bool waits,
              sim::Counters *counters) const;
  /// The operands, with a new output that starts as theirs would.
  Operands withOwnOutput(Operands operands) const;
  Machine getInspectedMachine(const Operands &operands) const;

  mutable RecentlyUsed<std::pair<std::string, Shape>, Kernel> kernels{256};
  mutable RecentlyUsed<Shape, Call> calls{16};
  mutable std::atomic<int64_t> compileNanoseconds = 0, planNanoseconds = 0,
                               compilations = 0;
};

/// A copy that a kernel on `device` can use, if `array` is not one already.
Array stage(const Array &array, int device, const InsumQueue &queue,
            bool needsContents = true);

/// The C API's insumRunProgram.
void runProgram(const std::string &ir, const Options &options,
                const std::vector<Array> &arrays);

} // namespace insum

#endif // INSUM_LIB_DRIVER_EINSUM_H
