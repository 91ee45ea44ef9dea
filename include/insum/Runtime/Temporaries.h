//===- Temporaries.h - Buffers that outlive a branch or an iteration ------===//
//
// Which buffers a block yields is known only when it has run. So a thread holds
// its temporaries in a list, and the end of a block names those that it yields
// and releases the others since the start of its loop or branch.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_RUNTIME_TEMPORARIES_H
#define INSUM_RUNTIME_TEMPORARIES_H

#include <cstdint>

namespace insum {
extern "C" {
/// As `insumAllocateTemporary`, and appends the memory to this thread's list.
void *insumHoldTemporary(int64_t bytes, int32_t onGpu, void *stream) noexcept;
/// The place in the list that the next temporary will have.
int64_t insumGetNextTemporary() noexcept;
/// Spares the temporary that `address` lies in, if any, from the next release.
void insumKeepTemporary(uintptr_t address) noexcept;
/// Releases the temporaries from the place `first` on.
void insumReleaseFromTemporary(int64_t first) noexcept;
}
} // namespace insum

#endif // INSUM_RUNTIME_TEMPORARIES_H
