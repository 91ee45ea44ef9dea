//===- Graphs.h - Keeping what a captured graph uses ----------------------===//
//
// The driver reports the end of a graph through a user object, which adds 1.5
// us to every replay on Hopper. PyTorch's allocator gives a cheaper sign. What
// it allocates during a capture goes back to the driver only after the graph
// has ended, so one byte of that memory serves as a *witness*.
//
// The allocator may keep that memory for long, so witnesses hold at most a
// small share of a GPU's memory, and user objects hold the rest.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_LIB_RUNTIME_DEVICE_GRAPHS_H
#define INSUM_LIB_RUNTIME_DEVICE_GRAPHS_H

#include "insum-c/Insum.h"
#include <memory>
#include <vector>

namespace insum::cuda {

/// The part of a graph that one call adds. The device must be current.
class Capture {
public:
  Capture(void *graph, int device, const InsumQueue &queue)
      : graph(graph), device(device), queue(queue) {}

  /// Keeps `owner`, of this many bytes, for as long as the graph or anything
  /// made of it may run. Memory that an earlier capture allocated may lie
  /// beside the witness, which it would then keep, and so be kept by, for ever.
  void keep(const std::shared_ptr<void> &owner, size_t bytes,
            bool isFromCapture);

private:
  bool keepBehindWitness(const std::shared_ptr<void> &owner, size_t bytes);

  void *graph;
  int device;
  InsumQueue queue;
  /// The driver's number for the witness's allocation, or 0.
  unsigned long long witness = 0;
  std::shared_ptr<std::vector<std::shared_ptr<void>>> attached;
};

/// Drops the owners whose witness is gone.
void releaseWitnessed();

/// Has a later call drop `owner`, for a thread that may not call the driver.
void releaseLater(std::shared_ptr<void> owner);

} // namespace insum::cuda

#endif // INSUM_LIB_RUNTIME_DEVICE_GRAPHS_H
