//===- Uses.h - Keeping what a GPU may still use --------------------------===//
//
// A kernel runs after its launch has returned, and a graph that has captured it
// may run it at any later time. So the memory and the code that outlast a call
// are *tracked*, and whatever enqueues work says which of them that work uses.
// Their last owner may then drop them at any time, on any thread: that waits
// for nothing, disturbs no capture, and needs none of those streams to exist.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_RUNTIME_USES_H
#define INSUM_RUNTIME_USES_H

#include "insum-c/Insum.h"
#include <memory>
#include <vector>

namespace insum::cuda {

/// An owner of `resource`, which is dropped once this owner has gone, the work
/// that uses it has ended, and no graph has that work.
std::shared_ptr<void> track(std::shared_ptr<void> resource, size_t bytes = 0);
/// The same for memory from the allocator of `queue`, which itself orders the
/// next use of that memory after the work on the queue's stream.
std::shared_ptr<void> track(std::shared_ptr<void> memory, size_t bytes,
                            int device, const InsumQueue &queue);

/// The work that is put on a stream while this lives. The device must be
/// current for as long. For the host, it does nothing.
class Uses {
public:
  Uses(int device, const InsumQueue &queue);
  ~Uses();
  Uses(const Uses &) = delete;

  /// Says that the work uses what `owner` owns, if that is tracked. Comes
  /// before the work is enqueued.
  void add(const std::shared_ptr<void> &owner);

private:
  struct Pending;

  int device;
  InsumQueue queue;
  /// Null on the default stream, which needs no event until something is
  /// dropped.
  std::unique_ptr<Pending> pending;
};

/// Drops what was only waiting for work that has now ended.
void releaseUnused();
/// The same, after waiting for that work.
void waitAndReleaseUnused();

} // namespace insum::cuda

#endif // INSUM_RUNTIME_USES_H
