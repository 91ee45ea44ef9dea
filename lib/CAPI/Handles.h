//===- Handles.h - What the C API's opaque types are ----------------------===//

#ifndef INSUM_LIB_CAPI_HANDLES_H
#define INSUM_LIB_CAPI_HANDLES_H

#include "Driver/Callable.h"
#include "Wrap.h"

struct InsumSparse : insum::Sparse {
  using Sparse::Sparse;
};

struct InsumStatement : insum::Callable {
  using Callable::Callable;
};

struct InsumKept : insum::Kept {};

namespace insum {
inline InsumQueue unwrap(const InsumQueue *queue) {
  return queue ? *queue : InsumQueue{};
}
} // namespace insum

#endif // INSUM_LIB_CAPI_HANDLES_H
