//===- Check.h - Comparing a result with the reference --------------------===//

#ifndef INSUM_TOOLS_INSUM_RUN_CHECK_H
#define INSUM_TOOLS_INSUM_RUN_CHECK_H

#include "Dense.h"

namespace insum::run {

/// What insumStatementEvaluateAs gives.
struct Expected {
  Dense values, tolerances;
};

/// Throws, naming the worst cell, unless every cell is within its tolerance. A
/// NaN matches only a NaN, and an infinity only the same one. Which of the two
/// a complex product gives depends on its order, so there either matches both.
void checkResult(const std::string &name, const Dense &result,
                 const Expected &expected);

} // namespace insum::run

#endif // INSUM_TOOLS_INSUM_RUN_CHECK_H
