//===- Launch.h - What generated host code calls --------------------------===//
//
// `arguments` points to a pointer to each lowered argument of the kernel. These
// functions never throw. After a failure, they do nothing on that thread until
// it has called `finishLaunches`.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_RUNTIME_LAUNCH_H
#define INSUM_RUNTIME_LAUNCH_H

#include "insum-c/Insum.h"
#include "insum/Runtime/Kernels.h"
#include "insum/Simulator/Simulator.h"

namespace insum {

/// What the stream of a host function points to when it is simulated.
struct SimulatedStream {
  std::vector<sim::Buffer> buffers;
  uint64_t seed = 0;
  /// Summed over the launches.
  sim::Counters counters;
};

/// Throws the failure of this thread's launches, if there was one.
void finishLaunches();
/// How long this thread's launches have waited for the driver to compile PTX
/// since it last asked.
int64_t takeLoadNanoseconds();

/// While it lives, this thread's temporaries on a GPU come from the allocator
/// of `queue`.
class UsingAllocator {
public:
  explicit UsingAllocator(const InsumQueue &queue);
  ~UsingAllocator();
  UsingAllocator(const UsingAllocator &) = delete;

private:
  InsumQueue previous;
};

/// While it lives, the PTX that this thread launches is loaded into `kernels`,
/// and not for good.
class UsingKernels {
public:
  explicit UsingKernels(cuda::Kernels &kernels);
  ~UsingKernels();
  UsingKernels(const UsingKernels &) = delete;

private:
  cuda::Kernels *previous;
};

extern "C" {
/// Memory on the host or, in the stream's order, on the current GPU, until
/// `insumReleaseTemporary`.
void *insumAllocateTemporary(int64_t bytes, int32_t onGpu, void *stream);
/// Fails unless the axis that `what` names is as long as expected, or with
/// `orMore`, longer.
void insumRequireLength(const char *what, int64_t found, int64_t expected,
                        int32_t orMore);
/// Runs a routine, as Request.h says. A failure leaves results unwritten.
void insumCompute(int64_t *words, const char *text);
/// Calls `entry` for each worker, on all cores, and returns when all are done.
void insumLaunchOnCpu(void (*entry)(int64_t, void **), int64_t workers,
                      void **arguments);
/// For a worker of such a launch: 1 if it should stop, and otherwise 0.
int32_t insumIsInterrupted();
/// As insum.tensor_map says. `sizes` holds the buffer's shape and then the box.
void insumEncodeTensorMap(void *map, void *data, int64_t elementBytes,
                          int64_t rank, const int64_t *sizes);
/// Those of the current GPU.
void insumCountMultiprocessors(int64_t *count);
/// `cache` starts as null, and belongs to this kernel.
void insumLaunchOnGpu(void **cache, const char *ptx, const char *name,
                      int64_t blocks, int64_t threads, int32_t sharedBytes,
                      void *stream, void **arguments);
/// The same, for a kernel that itself waits for the one launched just before.
void insumLaunchOnGpuEarly(void **cache, const char *ptx, const char *name,
                           int64_t blocks, int64_t threads, int32_t sharedBytes,
                           void *stream, void **arguments);
void insumLaunchInSimulator(void (*entry)(void **), const char *name,
                            int64_t blocks, int64_t threads,
                            int32_t sharedBytes, SimulatedStream *stream,
                            void **arguments);
}

} // namespace insum

#endif // INSUM_RUNTIME_LAUNCH_H
