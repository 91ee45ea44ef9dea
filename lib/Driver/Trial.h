//===- Trial.h - Stand-in operands, to check and time kernels on ----------===//

#ifndef INSUM_LIB_DRIVER_TRIAL_H
#define INSUM_LIB_DRIVER_TRIAL_H

#include "Einsum.h"

namespace insum {

/// Operands with the shapes, strides, indices and pattern of a call's, whose
/// values are small integers. Their sums are the same in any order, so one
/// wrong term shows, whatever the caller's values are.
class Trial {
public:
  Trial(const Statement &statement, Operands operands, const Place &place);

  /// Runs a kernel. Returns whether it gives what the first one did.
  bool check(const Einsum &einsum);
  /// Seconds; in the simulator, a count of its traffic.
  double time(const Einsum &einsum);
  /// Drops the plans of the formats that have been tried.
  void forgetPlans();
  const Operands &getOperands() const { return operands; }

private:
  Operands operands;
  const InsumQueue queue;
  Place place;
  /// All the memory that the output spans: its start, now, and the right end.
  Array start, memory;
  std::optional<Array> expected;
  Array values;
  std::unique_ptr<Sparse> sparse;
};

} // namespace insum

#endif // INSUM_LIB_DRIVER_TRIAL_H
