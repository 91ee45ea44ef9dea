//===- Tuner.h - A search among the schedules of each kernel --------------===//

#ifndef INSUM_LIB_DRIVER_TUNER_H
#define INSUM_LIB_DRIVER_TUNER_H

#include "Compilation.h"

namespace insum {

struct Tuning {
  Choices choices;
  /// A line for each kernel, unless the statement is not to be tuned.
  std::vector<std::string> summaries;
};
/// What an earlier search on `device` chose, if there was one.
Tuning recallTuning(const Source &source, int device);

/// The same, but it searches if need be. It writes to no operand.
Choices tune(const Source &source);

} // namespace insum

#endif // INSUM_LIB_DRIVER_TUNER_H
