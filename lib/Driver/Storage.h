//===- Storage.h - Scattered entries, blocks, both, or a dense array ------===//

#ifndef INSUM_LIB_DRIVER_STORAGE_H
#define INSUM_LIB_DRIVER_STORAGE_H

#include "Operands.h"

namespace insum {

/// What the compiler is asked to complete: it still chooses the mode, the group
/// size and the runs.
struct Storage {
  Format format;
  /// Empty unless it was asked for.
  std::string reason;
};

struct StorageRequest {
  /// Whether the caller can run a format with a `fill`, as two products.
  bool inParts = false;
  bool withReason = false;
};

/// The storage of the one sparse factor of a product, if it has one. It is what
/// the options say, or else what the cost model finds fastest.
Storage chooseStorage(const Statement &statement, const Options &options,
                      const Operands &operands, const Inference &inference,
                      const Machine &machine, StorageRequest request = {});

} // namespace insum

#endif // INSUM_LIB_DRIVER_STORAGE_H
