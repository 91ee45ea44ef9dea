//===- Regret.h - When a new pattern has earned its plans -----------------===//

#ifndef INSUM_LIB_DRIVER_REGRET_H
#define INSUM_LIB_DRIVER_REGRET_H

#include "Place.h"

namespace insum {

/// Charges each new pattern with what this call is about to lose for want of a
/// plan. Planning once the losses equal its cost at most doubles the best
/// total.
void chargeNewPatterns(const Function &function, const Operands &operands,
                       const Place &place);
/// Has them planned from now on, unless they serve one call.
void commitPatterns(const Operands &operands);

} // namespace insum

#endif // INSUM_LIB_DRIVER_REGRET_H
