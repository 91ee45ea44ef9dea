//===- Wrap.h - Between the C API's types and ours ------------------------===//

#ifndef INSUM_LIB_CAPI_WRAP_H
#define INSUM_LIB_CAPI_WRAP_H

#include "insum-c/Insum.h"
#include "insum/Support/Array.h"
#include "insum/Support/Interrupt.h"
#include <exception>

namespace insum {

void setLastError(const char *message);

/// Runs `body`, and turns what it throws into this thread's last error.
template <typename Body>
InsumResult guard(Body &&body) {
  try {
    allowInterrupts();
    body();
    return InsumSuccess;
  } catch (const std::bad_alloc &) {
    setLastError("out of memory");
  } catch (const std::exception &error) {
    setLastError(error.what());
  }
  return InsumFailure;
}

/// Borrows the memory. Throws, naming `what`, if the description is invalid.
Array unwrap(const InsumArray &array, std::string_view what);
/// Valid while `array` is.
InsumArray wrap(const Array &array);

} // namespace insum

#endif // INSUM_LIB_CAPI_WRAP_H
