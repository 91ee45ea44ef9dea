//===- Storage.h - Scattered entries, blocks, both, or a dense array ------===//

#ifndef INSUM_LIB_DRIVER_STORAGE_H
#define INSUM_LIB_DRIVER_STORAGE_H

#include "Operands.h"

namespace insum {

/// The storage of the one sparse factor of a product, if it has one. It is what
/// the options say, or else what the cost model finds fastest. With `inParts`
/// the caller can run a format with a `fill`, as two products.
Storage chooseStorage(const Statement &statement, const Options &options,
                      const Operands &operands, const Inference &inference,
                      const Machine &machine, bool inParts = false);

} // namespace insum

#endif // INSUM_LIB_DRIVER_STORAGE_H
