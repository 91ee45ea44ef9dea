//===- Constant.h - An operand that is known when compiling ---------------===//

#ifndef INSUM_RUNTIME_CONSTANT_H
#define INSUM_RUNTIME_CONSTANT_H

#include "insum/Support/Array.h"
#include <map>

namespace insum {

class Constant {
public:
  /// Keeps `values`, which are row-major, ready, and never written again.
  explicit Constant(Array values);

  /// A copy that stays while this does, and that any stream may use.
  const Array &getOn(int device) const;

  const Array values;
  /// No other constant of this process has had it.
  const int64_t serial;

private:
  mutable std::map<int, Array> copies;
};

} // namespace insum

#endif // INSUM_RUNTIME_CONSTANT_H
