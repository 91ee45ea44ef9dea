//===- CudaDriver.h - The part of the CUDA driver's API that is used ------===//
//
// Declared here so that building needs no toolkit. Handles and device pointers
// are all pointer-sized, and enumerations are ints.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_LIB_RUNTIME_DEVICE_CUDADRIVER_H
#define INSUM_LIB_RUNTIME_DEVICE_CUDADRIVER_H

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

namespace insum::cuda {

struct LaunchAttribute {
  int id;
  alignas(8) int value[16];
};

struct LaunchConfiguration {
  unsigned grid[3], block[3], sharedBytes;
  void *stream;
  LaunchAttribute *attributes;
  unsigned numAttributes;
};

/// Pinned memory, on a device, that is never exported.
struct PoolProperties {
  int type = 1, handles = 0, place = 1, device = 0;
  void *rest[9] = {};
};

// clang-format off
#define INSUM_CUDA_FUNCTIONS(F)                                                \
  F(cuInit, unsigned)                                                          \
  F(cuGetErrorString, int, const char **)                                      \
  F(cuDeviceGet, int *, int)                                                   \
  F(cuDeviceGetName, char *, int, int)                                         \
  F(cuDeviceGetAttribute, int *, int, int)                                     \
  F(cuDeviceTotalMem_v2, size_t *, int)                                        \
  F(cuDevicePrimaryCtxRetain, void **, int)                                    \
  F(cuDevicePrimaryCtxGetState, int, unsigned *, int *)                        \
  F(cuCtxGetCurrent, void **)                                                  \
  F(cuCtxGetDevice, int *)                                                     \
  F(cuCtxPushCurrent_v2, void *)                                               \
  F(cuCtxPopCurrent_v2, void **)                                               \
  F(cuCtxSynchronize, void)                                                    \
  F(cuMemGetInfo_v2, size_t *, size_t *)                                       \
  F(cuMemAlloc_v2, void **, size_t)                                            \
  F(cuMemFree_v2, void *)                                                      \
  F(cuMemPoolCreate, void **, const PoolProperties *)                          \
  F(cuMemPoolSetAttribute, void *, int, void *)                                \
  F(cuMemPoolTrimTo, void *, size_t)                                           \
  F(cuMemAllocFromPoolAsync, void **, size_t, void *, void *)                  \
  F(cuMemFreeAsync, void *, void *)                                            \
  F(cuPointerGetAttribute, void *, int, void *)                                \
  F(cuMemHostAlloc, void **, size_t, unsigned)                                 \
  F(cuMemcpyAsync, void *, const void *, size_t, void *)                       \
  F(cuMemsetD16Async, void *, unsigned short, size_t, void *)                  \
  F(cuMemsetD32Async, void *, unsigned, size_t, void *)                        \
  F(cuStreamCreate, void **, unsigned)                                         \
  F(cuStreamDestroy_v2, void *)                                                \
  F(cuStreamSynchronize, void *)                                               \
  F(cuStreamQuery, void *)                                                     \
  F(cuStreamWaitEvent, void *, void *, unsigned)                               \
  F(cuStreamGetId, void *, unsigned long long *)                               \
  F(cuStreamGetCaptureInfo_v2, void *, int *, unsigned long long *, void **,   \
    void **, size_t *)                                                         \
  F(cuStreamIsCapturing, void *, int *)                                        \
  F(cuStreamBeginCapture_v2, void *, int)                                      \
  F(cuStreamEndCapture, void *, void **)                                       \
  F(cuThreadExchangeStreamCaptureMode, int *)                                  \
  F(cuGraphInstantiateWithFlags, void **, void *, unsigned long long)          \
  F(cuGraphLaunch, void *, void *)                                             \
  F(cuGraphDestroy, void *)                                                    \
  F(cuGraphExecDestroy, void *)                                                \
  F(cuUserObjectCreate, void **, void *, void (*)(void *), unsigned, unsigned) \
  F(cuGraphRetainUserObject, void *, void *, unsigned, unsigned)               \
  F(cuEventCreate, void **, unsigned)                                          \
  F(cuEventDestroy_v2, void *)                                                 \
  F(cuEventRecord, void *, void *)                                             \
  F(cuEventQuery, void *)                                                      \
  F(cuEventSynchronize, void *)                                                \
  F(cuEventElapsedTime, float *, void *, void *)                               \
  F(cuLibraryLoadData, void **, const void *, int *, void **, unsigned, int *, \
    void **, unsigned)                                                         \
  F(cuLibraryGetKernel, void **, void *, const char *)                         \
  F(cuLibraryUnload, void *)                                                   \
  F(cuKernelGetFunction, void **, void *)                                      \
  F(cuKernelSetAttribute, int, int, void *, int)                               \
  F(cuTensorMapEncodeTiled, void *, int, uint32_t, void *, const uint64_t *,   \
    const uint64_t *, const uint32_t *, const uint32_t *, int, int, int, int)  \
  F(cuDriverGetVersion, int *)                                                 \
  F(cuLaunchKernelEx, const LaunchConfiguration *, void *, void **, void **)   \
  F(cuLaunchKernel, void *, unsigned, unsigned, unsigned, unsigned, unsigned,  \
    unsigned, unsigned, void *, void **, void **)
// clang-format on

struct Driver {
#define INSUM_DECLARE(name, ...) int (*name)(__VA_ARGS__);
  INSUM_CUDA_FUNCTIONS(INSUM_DECLARE)
#undef INSUM_DECLARE
};

/// Opens and initialises the driver once. Throws if that failed.
const Driver &getDriver();
/// Throws unless `result` is success.
void check(int result, const char *activity);
const char *describeResult(int result);
/// 12010 for CUDA 12.1.
int getDriverVersion();
/// Throws if the stream is being captured.
void requireWaitable(void *stream);
/// An event of the current GPU, without a clock.
std::shared_ptr<void> makeEvent();
/// For destructors: does `work` with a GPU current, and ignores errors. A GPU
/// that has failed or shut down leaves nothing to clean up.
void cleanUpOn(int device, const std::function<void()> &work);

/// Whether this is the one stream of a GPU that can never be destroyed.
inline bool isDefault(void *stream) { return uintptr_t(stream) <= 1; }

constexpr int kMostGpus = 64;
constexpr int kOutOfMemory = 2, kPtxTooNew = 222, kNotReady = 600;
constexpr int kImplicitCapture = 906;
constexpr int kL2CacheSize = 38, kCapabilityMajor = 75, kCapabilityMinor = 76;
constexpr int kMultiprocessors = 16, kMaxDynamicSharedBytes = 8,
              kHasPools = 115;
constexpr int kBufferId = 7, kPoolOfMemory = 17;
constexpr int kErrorLog = 5, kErrorLogBytes = 6;
constexpr int kCaptureActive = 1, kCaptureRelaxed = 2, kReleaseThreshold = 4;
constexpr int kPromoteToL2Line = 2, kProgrammaticStreamSerialization = 6;
constexpr unsigned kStreamNonBlocking = 1, kEventWithoutTiming = 2;
constexpr unsigned kHostPortable = 1, kHostMapped = 2;
constexpr unsigned kNoEndWait = 1, kMoveReference = 1;

/// Lets this thread allocate and load while some stream is being captured.
class RelaxedCapture {
public:
  RelaxedCapture() { getDriver().cuThreadExchangeStreamCaptureMode(&mode); }
  ~RelaxedCapture() { getDriver().cuThreadExchangeStreamCaptureMode(&mode); }

private:
  int mode = kCaptureRelaxed;
};

} // namespace insum::cuda

#endif // INSUM_LIB_RUNTIME_DEVICE_CUDADRIVER_H
