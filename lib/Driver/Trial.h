//===- Trial.h - Stand-in operands, to check and time kernels on ----------===//

#ifndef INSUM_LIB_DRIVER_TRIAL_H
#define INSUM_LIB_DRIVER_TRIAL_H

#include "Call.h"

namespace insum {

/// Operands with the shapes, strides, indices and pattern of a call's, whose
/// values are small integers. Their sums are the same in any order, so one
/// wrong term shows, whatever the caller's values are.
class Trial {
public:
  Trial(const Function &function, Operands operands, const Place &place);

  /// Runs the code. Returns whether it gives what the first one did.
  bool check(const Call &call);
  /// Seconds; in the simulator, a count of its traffic.
  double time(const Call &call);
  /// Drops the plans of the formats that have been tried.
  void forgetPlans();

private:
  Operands operands;
  const InsumQueue queue;
  Place place;
  /// All the memory that each dense output spans: at the start, and now.
  std::vector<std::pair<Array, Array>> outputs;
  /// What the first code gave.
  std::vector<Array> expected;
  /// The values and the tensor of each sparse operand, by its position.
  std::map<size_t, std::pair<Array, std::unique_ptr<Sparse>>> sparse;
};

} // namespace insum

#endif // INSUM_LIB_DRIVER_TRIAL_H
