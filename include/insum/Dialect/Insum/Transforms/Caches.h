//===- Caches.h - Passes that give a CPU's caches hints -------------------===//

#ifndef INSUM_DIALECT_INSUM_TRANSFORMS_CACHES_H
#define INSUM_DIALECT_INSUM_TRANSFORMS_CACHES_H

#include "mlir/Pass/Pass.h"

namespace mlir::insum {

constexpr int64_t kCacheLineBytes = 64;

/// insum-prefetch expects what insum-vectorize leaves. Under a CPU's schedule,
/// a gather of a row also prefetches the row of a later iteration.
std::unique_ptr<Pass> createPrefetchPass();
/// insum-stream-stores expects what insum-distribute leaves. A CPU kernel that
/// only stores to a large buffer fills its whole lines with non-temporal
/// stores.
std::unique_ptr<Pass> createStreamStoresPass();

} // namespace mlir::insum

#endif // INSUM_DIALECT_INSUM_TRANSFORMS_CACHES_H
