//===- Check.cpp - Comparing a result with the reference ------------------===//

#include "Check.h"
#include "Support.h"
#include <cmath>

namespace insum::run {

/// The error in units of the tolerance, or 0 if it is within that.
static double measureExcess(Number found, Number wanted, double tolerance,
                            bool complex) {
  auto isFinite = [](Number value) {
    return std::isfinite(value.real()) && std::isfinite(value.imag());
  };
  if (found == wanted ||
      (complex ? !isFinite(found) && !isFinite(wanted)
               : std::isnan(found.real()) && std::isnan(wanted.real())))
    return 0;
  if (!isFinite(found) || !isFinite(wanted))
    return INFINITY;
  double error = std::abs(found - wanted);
  if (error <= tolerance)
    return 0;
  return tolerance > 0 ? error / tolerance : INFINITY;
}

void checkResult(const std::string &name, const Dense &result,
                 const Expected &expected) {
  int64_t size = result.size(), wrong = 0, worst = 0;
  double greatest = 0;
  for (int64_t cell = 0; cell < size; ++cell) {
    double excess = measureExcess(result.load(cell), expected.values.load(cell),
                                  expected.tolerances.load(cell).real(),
                                  isComplex(result.dtype));
    wrong += excess > 0;
    if (excess > greatest) {
      greatest = excess;
      worst = cell;
    }
  }
  if (wrong > 0)
    fail("the check failed in ", wrong, " of ", size, " cells; the worst is ",
         name, result.formatPosition(worst), " = ",
         formatValue(result.load(worst), result.dtype),
         ", where the reference has ",
         formatValue(expected.values.load(worst), expected.values.dtype),
         " with a tolerance of ", expected.tolerances.load(worst).real());
}

} // namespace insum::run
