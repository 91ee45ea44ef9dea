//===- Check.cpp - Comparing a result with the reference ------------------===//

#include "Check.h"
#include "Support.h"
#include <algorithm>
#include <cmath>
#include <numeric>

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

template <typename FormatPosition>
static void compare(const std::string &name, const Dense &result,
                    const Expected &expected, FormatPosition formatPosition) {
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
         name, formatPosition(worst), " = ",
         formatValue(result.load(worst), result.dtype),
         ", where the reference has ",
         formatValue(expected.values.load(worst), expected.values.dtype),
         " with a tolerance of ", expected.tolerances.load(worst).real());
}

void checkResult(const std::string &name, const Dense &result,
                 const Expected &expected) {
  compare(name, result, expected,
          [&](int64_t cell) { return result.formatPosition(cell); });
}

void checkResult(const std::string &name, const Entries &result,
                 const Expected &expected) {
  const Entries &wanted = *expected.entries;
  Shape shape = expected.values.shape, rows(shape[0]);
  std::iota(rows.begin(), rows.end(), 0);
  int64_t width = std::accumulate(shape.begin() + 1, shape.end(), int64_t(1),
                                  std::multiplies());
  Dense sums = Dense::allocate(
      isInteger(result.info.dtype) ? result.info.dtype : expected.values.dtype,
      shape);
  for (int64_t entry = 0; entry < result.info.entries; ++entry) {
    Shape own = result.getCoordinates(entry);
    auto row = std::partition_point(rows.begin(), rows.end(), [&](int64_t at) {
      return wanted.precedes(at, own);
    });
    bool isKnown = row != rows.end() && wanted.getCoordinates(*row) == own;
    for (int64_t at = 0; at < width; ++at)
      if (Number value = result.values.load(entry * width + at); isKnown)
        sums.add(*row * width + at, value);
      else if (value != Number())
        fail("the check failed: ", name, "[", result.formatCoordinates(entry),
             "] = ", formatValue(value, result.info.dtype),
             ", where the reference has no entry");
  }
  compare(name, sums, expected, [&](int64_t cell) {
    std::string position = sums.formatPosition(cell);
    return "[" + wanted.formatCoordinates(cell / width) +
           position.substr(position.find_first_of(",]"));
  });
}

} // namespace insum::run
