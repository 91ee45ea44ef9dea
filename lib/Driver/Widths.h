//===- Widths.h - The widths that a statement has been compiled for -------===//

#ifndef INSUM_LIB_DRIVER_WIDTHS_H
#define INSUM_LIB_DRIVER_WIDTHS_H

#include "insum/Support/Array.h"
#include "insum/Support/BriefLock.h"
#include <algorithm>
#include <map>

namespace insum {

/// A length that is fixed in the code gives better kernels, but one that keeps
/// changing would compile without end. So each width fixes only its first few.
class Widths {
public:
  /// The answer for one width and length never changes.
  bool mayFix(int64_t width, int64_t length) {
    constexpr size_t kMostFixed = 2;
    auto lock = lockBriefly();
    Shape &known = fixed[width];
    if (std::count(known.begin(), known.end(), length) > 0)
      return true;
    if (known.size() == kMostFixed)
      return false;
    known.push_back(length);
    return true;
  }

private:
  std::map<int64_t, Shape> fixed;
};

} // namespace insum

#endif // INSUM_LIB_DRIVER_WIDTHS_H
