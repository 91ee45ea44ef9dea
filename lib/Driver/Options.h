//===- Options.h - What a caller may ask of a statement -------------------===//

#ifndef INSUM_LIB_DRIVER_OPTIONS_H
#define INSUM_LIB_DRIVER_OPTIONS_H

#include "insum/Frontend/Signature.h"
#include "insum/Runtime/Constant.h"
#include "insum/Target/Target.h"
#include <map>
#include <set>

namespace insum {

/// What code is compiled for.
struct Machine {
  Target target;
  bool simulated = false;

  bool isCpu() const { return !target.isGpu(); }
  bool isRealGpu() const { return !isCpu() && !simulated; }
};

/// See InsumOption.
struct Options {
  std::string target = "auto", schedule;
  std::optional<Target> arch;
  std::map<std::string, Format> formats;
  std::optional<DType> outputType;
  /// Whether each omitted output is sparse, if that is not left to its
  /// operands.
  std::optional<bool> sparseResult;
  /// Whether the output is only the values of a sparse result.
  bool returnsValues = false;
  bool deterministic = false, padded = false, fast = false;
  /// The index tensors that hold no value twice.
  std::set<std::string> unique;
  std::map<std::string, std::shared_ptr<const Constant>> constants;
  /// The left sides that a call gives back. Empty for the last one.
  std::vector<std::string> outputs;
  uint64_t seed = 0;
  /// The seconds for which each kernel is tuned.
  double tuning = 0;

  /// Throws an error that lists what is allowed.
  void set(std::string_view name, std::string_view value);
  /// Throws if an option names a tensor that it does not suit.
  void check(const Program &program) const;
  /// The machine that runs a call whose operands are on `device`.
  Machine getMachine(int device) const;
  /// The same for code that is only shown, which needs no GPU if `arch` is set.
  Machine getInspectedMachine(int device) const {
    bool isNamed =
        device == kHost && arch && (target == "auto" || target == "cuda");
    return isNamed ? Machine{*arch} : getMachine(device);
  }
};

} // namespace insum

#endif // INSUM_LIB_DRIVER_OPTIONS_H
