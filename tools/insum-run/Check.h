//===- Check.h - Comparing a result with the reference --------------------===//

#ifndef INSUM_TOOLS_INSUM_RUN_CHECK_H
#define INSUM_TOOLS_INSUM_RUN_CHECK_H

#include "Entries.h"

namespace insum::run {

/// What the reference evaluator gives.
struct Expected {
  Dense values, tolerances;
  /// Of a sparse result, whose arrays then have a row for each entry.
  std::optional<Entries> entries;
};

/// Throws, naming the worst cell, unless every cell is within its tolerance. A
/// NaN matches only a NaN, and an infinity only the same one. Which of the two
/// a complex product gives depends on its order, so there either matches both.
void checkResult(const std::string &name, const Dense &result,
                 const Expected &expected);
/// The same at the entries of both, where duplicates add up.
void checkResult(const std::string &name, const Entries &result,
                 const Expected &expected);

} // namespace insum::run

#endif // INSUM_TOOLS_INSUM_RUN_CHECK_H
