//===- Launch.cpp - What generated host code calls ------------------------===//

#include "insum/Runtime/Launch.h"
#include "Runtime/Device/CudaDriver.h"
#include "ThreadPool.h"
#include "insum-c/Runtime.h"
#include "insum/Runtime/Cuda.h"
#include "insum/Runtime/Frame.h"
#include "insum/Support/Error.h"
#include "insum/Support/Stopwatch.h"
#include <exception>
#include <map>
#include <mutex>
#include <utility>

namespace insum {

static thread_local std::exception_ptr failure;

static thread_local std::atomic<int64_t> loadNanoseconds;

int64_t takeLoadNanoseconds() { return loadNanoseconds.exchange(0); }

template <typename Body>
static void attempt(int64_t workers, Body body) {
  if (failure || workers <= 0)
    return;
  try {
    body();
  } catch (...) {
    failure = std::current_exception();
  }
}

void finishLaunches() {
  if (failure)
    std::rethrow_exception(std::exchange(failure, nullptr));
}

static thread_local InsumQueue temporaryQueue;

/// A host function may return one, for any thread to release.
static std::mutex temporariesMutex;
static std::map<void *, Array> &getTemporaries() {
  static auto &temporaries = *new std::map<void *, Array>;
  return temporaries;
}

UsingAllocator::UsingAllocator(const InsumQueue &queue)
    : previous(std::exchange(temporaryQueue, queue)) {}

UsingAllocator::~UsingAllocator() { temporaryQueue = previous; }

static thread_local cuda::Kernels *currentKernels;

UsingKernels::UsingKernels(cuda::Kernels &kernels)
    : previous(std::exchange(currentKernels, &kernels)) {}

UsingKernels::~UsingKernels() { currentKernels = previous; }

void *insumAllocateTemporary(int64_t bytes, int32_t onGpu, void *stream) {
  void *memory = nullptr;
  auto allocate = [&] {
    InsumQueue queue = temporaryQueue;
    Frame *frame = Frame::getCurrent();
    onGpu = onGpu && !(frame && frame->site.simulated);
    queue.stream = onGpu ? stream : nullptr;
    Array array = cuda::allocate(onGpu ? cuda::chooseGpu(kHost) : kHost,
                                 DType::I32, {(bytes + 3) / 4}, queue,
                                 /*scratch=*/true);
    if (frame)
      frame->use(array, "temporary", /*writable=*/true);
    std::lock_guard lock(temporariesMutex);
    memory = getTemporaries().emplace(array.data, array).first->first;
  };
  // Host code outside the launches still runs after a failure, and may use it.
  std::exception_ptr earlier =
      onGpu ? nullptr : std::exchange(failure, nullptr);
  attempt(bytes, allocate);
  if (earlier)
    failure = earlier;
  return memory;
}

static void release(void *memory) {
  std::unique_lock lock(temporariesMutex);
  auto released = getTemporaries().extract(memory);
  // Freeing may call the user's allocator.
  lock.unlock();
}

void insumRequireLength(const char *what, int64_t found, int64_t expected,
                        int32_t orMore) {
  if (found != expected && !(orMore && found > expected))
    attempt(1, [&] {
      fail("expected ", what, " to have length ", expected,
           orMore ? " or more" : "", ", found ", found);
    });
}

void insumCompute(int64_t *words, const char *text) {
  attempt(1, [&] {
    if (!Frame::getCurrent())
      fail(
          "a host function that computes with patterns or views must be called "
          "through the C function that insum-export makes of it");
    Frame::getCurrent()->compute(words, text);
  });
}

void insumLaunchOnCpu(void (*entry)(int64_t, void **), int64_t workers,
                      void **arguments) {
  attempt(workers, [&] { runInParallel(entry, workers, arguments); });
}

int32_t insumIsInterrupted() { return shouldTaskStop(); }

void insumEncodeTensorMap(void *map, void *data, int64_t elementBytes,
                          int64_t rank, const int64_t *sizes) {
  attempt(1,
          [&] { cuda::encodeTensorMap(map, data, elementBytes, rank, sizes); });
}

void insumCountMultiprocessors(int64_t *count) {
  int device = 0, found = 1;
  attempt(1, [&] {
    const cuda::Driver &driver = cuda::getDriver();
    cuda::check(driver.cuCtxGetDevice(&device), "find the current GPU");
    cuda::check(
        driver.cuDeviceGetAttribute(&found, cuda::kMultiprocessors, device),
        "describe the GPU");
  });
  *count = found;
}

static void launchOnGpu(void **cache, const char *ptx, const char *name,
                        int64_t blocks, int64_t threads, int32_t sharedBytes,
                        void *stream, void **arguments, bool early) {
  // After an empty launch, the kernel before is another's, and must end first.
  thread_local bool launchedLast = false;
  early &= std::exchange(launchedLast, blocks > 0);
  attempt(blocks, [&] {
    void *kernel = __atomic_load_n(cache, __ATOMIC_ACQUIRE);
    if (!kernel) {
      Stopwatch stopwatch(loadNanoseconds);
      kernel =
          (currentKernels ? *currentKernels : cuda::Kernels::getPermanent())
              .find(ptx, name);
      __atomic_store_n(cache, kernel, __ATOMIC_RELEASE);
    }
    cuda::launch(static_cast<cuda::Kernel *>(kernel), blocks, threads,
                 sharedBytes, stream, arguments, early);
  });
}

void insumLaunchOnGpu(void **cache, const char *ptx, const char *name,
                      int64_t blocks, int64_t threads, int32_t sharedBytes,
                      void *stream, void **arguments) {
  launchOnGpu(cache, ptx, name, blocks, threads, sharedBytes, stream, arguments,
              /*early=*/false);
}

void insumLaunchOnGpuEarly(void **cache, const char *ptx, const char *name,
                           int64_t blocks, int64_t threads, int32_t sharedBytes,
                           void *stream, void **arguments) {
  launchOnGpu(cache, ptx, name, blocks, threads, sharedBytes, stream, arguments,
              /*early=*/true);
}

void insumLaunchInSimulator(void (*entry)(void **), const char *name,
                            int64_t blocks, int64_t threads,
                            int32_t sharedBytes, SimulatedStream *stream,
                            void **arguments) {
  attempt(blocks, [&] {
    sim::Counters counters =
        sim::run({name, entry, arguments, blocks, int(threads), sharedBytes},
                 stream->buffers, stream->seed);
    stream->counters.sectorsRead += counters.sectorsRead;
    stream->counters.sectorsWritten += counters.sectorsWritten;
    stream->counters.bankConflicts += counters.bankConflicts;
    stream->counters.atomics += counters.atomics;
    stream->counters.mmas += counters.mmas;
  });
}

} // namespace insum

void insumReleaseTemporary(void *memory) { insum::release(memory); }
