//===- Tuner.h - A search among the schedules of one kernel ---------------===//

#ifndef INSUM_LIB_DRIVER_TUNER_H
#define INSUM_LIB_DRIVER_TUNER_H

#include "Einsum.h"

namespace insum {

/// The signature with the format and the schedule that an earlier search chose,
/// if the einsum is to be tuned. `summary` is set to a line about that.
Signature recallTuning(const Einsum &einsum, Signature signature,
                       const Machine &machine, int device,
                       std::string *summary = nullptr);

/// The same, but it searches if need be. It writes to no operand.
Signature tune(const Einsum &einsum, const Signature &signature,
               const Operands &operands, const Place &place);

} // namespace insum

#endif // INSUM_LIB_DRIVER_TUNER_H
