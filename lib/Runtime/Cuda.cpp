//===- Cuda.cpp - The driver, its devices and its kernels -----------------===//

#include "insum/Runtime/Cuda.h"
#include "CudaDriver.h"
#include "insum/Support/Error.h"
#include <algorithm>
#include <atomic>
#include <cstring>
#include <dlfcn.h>
#include <map>
#include <mutex>

namespace insum::cuda {

static const char *describe(const Driver &driver, int result) {
  const char *text = nullptr;
  driver.cuGetErrorString(result, &text);
  return text ? text : "unknown error";
}

static Driver openDriver() {
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library)
    fail("no CUDA driver is installed");
  Driver driver;
#define INSUM_LOAD(name, ...)                                                  \
  driver.name =                                                                \
      reinterpret_cast<decltype(driver.name)>(dlsym(library, #name));          \
  if (!driver.name)                                                            \
    fail("the CUDA driver lacks " #name "; version 12 or later is needed");
  INSUM_CUDA_FUNCTIONS(INSUM_LOAD)
#undef INSUM_LOAD
  if (int result = driver.cuInit(0))
    fail("the CUDA driver cannot start: ", describe(driver, result));
  return driver;
}

const Driver &getDriver() {
  static const Driver driver = openDriver();
  return driver;
}

void check(int result, const char *activity) {
  if (result != 0)
    fail("CUDA failed to ", activity, ": ", describe(getDriver(), result));
}

/// Code for sm_90a runs on that chip alone.
static const char *chooseArch(int capability) {
  return capability >= 120   ? "sm_120"
         : capability >= 100 ? "sm_100"
         : capability == 90  ? "sm_90a"
         : capability >= 89  ? "sm_89"
                             : "sm_80";
}

static constexpr int kMostGpus = 64;
static std::atomic<const Gpu *> gpus[kMostGpus];

const Gpu &getGpu(int device) {
  if (device < 0 || device >= kMostGpus)
    fail("there is no GPU ", device);
  if (const Gpu *known = gpus[device])
    return *known;
  const Driver &driver = getDriver();
  int handle, major, minor;
  char name[256];
  if (driver.cuDeviceGet(&handle, device) != 0)
    fail("there is no GPU ", device);
  check(driver.cuDeviceGetName(name, sizeof(name), handle), "name the GPU");
  for (auto [value, attribute] :
       {std::pair(&major, kCapabilityMajor), {&minor, kCapabilityMinor}})
    check(driver.cuDeviceGetAttribute(value, attribute, handle),
          "describe the GPU");
  if (major < 8)
    fail(name, " has compute capability ", major, ".", minor,
         ", and 8.0 or later is needed");
  auto gpu = std::make_unique<Gpu>(Gpu{name, chooseArch(major * 10 + minor)});
  check(driver.cuDevicePrimaryCtxRetain(&gpu->context, handle), "open the GPU");
  const Gpu *known = nullptr;
  return gpus[device].compare_exchange_strong(known, gpu.get()) ? *gpu.release()
                                                                : *known;
}

Scope::Scope(int device) {
  if (device == kHost)
    return;
  void *wanted = getGpu(device).context, *current = nullptr;
  check(getDriver().cuCtxGetCurrent(&current), "find the current GPU");
  if (current != wanted) {
    check(getDriver().cuCtxPushCurrent_v2(wanted), "select the GPU");
    pushed = true;
  }
}

Scope::~Scope() {
  void *popped;
  if (pushed)
    getDriver().cuCtxPopCurrent_v2(&popped);
}

bool isCapturing(void *stream) {
  int status = 0;
  check(getDriver().cuStreamIsCapturing(stream, &status), "query the stream");
  return status != 0;
}

void synchronize(void *stream) {
  if (isCapturing(stream))
    fail("this call must wait for the GPU, which a stream that is being "
         "captured cannot do");
  check(getDriver().cuStreamSynchronize(stream), "finish the stream's work");
}

void synchronizeAll() {
  for (int device = 0; device < kMostGpus; ++device) {
    if (!gpus[device])
      continue;
    Scope scope(device);
    check(getDriver().cuCtxSynchronize(), "finish the GPU's work");
  }
}

void *getKernel(const char *ptx, const char *name) {
  static std::mutex mutex;
  static auto &libraries = *new std::map<std::string, void *>;
  const Driver &driver = getDriver();
  RelaxedCapture relaxed;
  std::lock_guard lock(mutex);
  auto found = libraries.try_emplace(ptx).first;
  if (!found->second)
    check(driver.cuLibraryLoadData(&found->second, found->first.c_str(),
                                   nullptr, nullptr, 0, nullptr, nullptr, 0),
          "load the PTX");
  void *kernel, *function;
  check(driver.cuLibraryGetKernel(&kernel, found->second, name),
        "find the kernel");
  check(driver.cuKernelGetFunction(&function, kernel), "compile the PTX");
  return kernel;
}

void launch(void *kernel, int64_t blocks, int64_t threads, int sharedBytes,
            void *stream, void **arguments, bool early) {
  if (blocks > INT32_MAX)
    fail("the kernel needs ", blocks, " thread blocks, and a GPU can launch ",
         INT32_MAX);
  const Driver &driver = getDriver();
  // Past 48 KiB, a kernel must ask each GPU for its shared memory, once.
  if (sharedBytes > 48 << 10) {
    int device;
    check(driver.cuCtxGetDevice(&device), "find the current GPU");
    thread_local std::map<std::pair<void *, int>, int> granted;
    if (int &bytes = granted[{kernel, device}]; bytes < sharedBytes) {
      check(driver.cuKernelSetAttribute(kMaxDynamicSharedBytes, sharedBytes,
                                        kernel, device),
            "reserve shared memory");
      bytes = sharedBytes;
    }
  }
  // An older driver cannot capture such a launch in a graph.
  static const bool canOverlap = [&] {
    int version = 0;
    return driver.cuDriverGetVersion(&version) == 0 && version >= 12030;
  }();
  if (early && canOverlap) {
    LaunchAttribute overlap{kProgrammaticStreamSerialization, {1}};
    LaunchConfiguration configuration{{unsigned(blocks), 1, 1},
                                      {unsigned(threads), 1, 1},
                                      unsigned(sharedBytes),
                                      stream,
                                      &overlap,
                                      1};
    return check(
        driver.cuLaunchKernelEx(&configuration, kernel, arguments, nullptr),
        "launch the kernel");
  }
  check(driver.cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, sharedBytes,
                              stream, arguments, nullptr),
        "launch the kernel");
}

void encodeTensorMap(void *map, void *data, int64_t elementBytes, int64_t rank,
                     const int64_t *sizes) {
  // The driver refuses an empty buffer. Every box of one lies outside it, so
  // any lengths and any address will do.
  bool empty = std::count(sizes, sizes + rank, 0);
  if (empty)
    data = map;
  uint64_t lengths[5], strides[5], stride = elementBytes;
  uint32_t box[5], ones[] = {1, 1, 1, 1, 1};
  for (int64_t axis = 0; axis < rank; ++axis) {
    lengths[axis] = empty ? 16 : sizes[rank - 1 - axis];
    box[axis] = sizes[2 * rank - 1 - axis];
    strides[axis] = stride *= lengths[axis];
    if (lengths[axis] > INT32_MAX)
      fail("an axis of ", lengths[axis],
           " elements is too long to be copied in boxes");
  }
  // The unsigned types count 1, 2 and 4 bytes from 0, and the swizzles 32, 64
  // and 128 bytes from 1.
  check(getDriver().cuTensorMapEncodeTiled(
            map, __builtin_ctzll(elementBytes), rank, data, lengths, strides,
            box, ones, /*interleave=*/0,
            __builtin_ctzll(box[0] * elementBytes) - 4, kPromoteToL2Line,
            /*fill=*/0),
        "describe a tensor");
}

/// Owns what `create` makes.
template <typename Create, typename... Arguments>
static std::shared_ptr<void> make(int (*destroy)(void *), Create create,
                                  Arguments... arguments) {
  void *handle;
  check(create(&handle, arguments...), "make a stream, an event or a graph");
  return {handle, destroy};
}

std::shared_ptr<void> recordEvent(void *stream) {
  const Driver &cu = getDriver();
  auto event =
      make(cu.cuEventDestroy_v2, cu.cuEventCreate, kEventWithoutTiming);
  check(cu.cuEventRecord(event.get(), stream), "record an event");
  return event;
}

void waitFor(void *event) {
  RelaxedCapture relaxed;
  check(getDriver().cuEventSynchronize(event), "wait for an event");
}

double time(int device,
            const std::function<void(const InsumQueue &)> &enqueue) {
  const Driver &cu = getDriver();
  Scope scope(device);
  auto owner =
      make(cu.cuStreamDestroy_v2, cu.cuStreamCreate, kStreamNonBlocking);
  void *stream = owner.get();
  synchronizeAll();
  enqueue({stream});
  synchronize(stream);

  check(cu.cuStreamBeginCapture_v2(stream, kCaptureRelaxed), "begin a capture");
  enqueue({stream});
  auto graph = make(cu.cuGraphDestroy, [&](void **result) {
    return cu.cuStreamEndCapture(stream, result);
  });
  auto replay = make(cu.cuGraphExecDestroy, cu.cuGraphInstantiateWithFlags,
                     graph.get(), 0);
  auto start = make(cu.cuEventDestroy_v2, cu.cuEventCreate, 0);
  auto stop = make(cu.cuEventDestroy_v2, cu.cuEventCreate, 0);
  int cacheBytes;
  check(cu.cuDeviceGetAttribute(&cacheBytes, kL2CacheSize, device),
        "describe the GPU");
  Array flush = allocate(device, DType::I32, {cacheBytes}, {});

  std::vector<float> milliseconds(25);
  for (float &sample : milliseconds) {
    check(cu.cuMemsetD32Async(flush.data, 0, cacheBytes, stream), "flush L2");
    check(cu.cuEventRecord(start.get(), stream), "start the clock");
    check(cu.cuGraphLaunch(replay.get(), stream), "launch the graph");
    check(cu.cuEventRecord(stop.get(), stream), "stop the clock");
    synchronize(stream);
    check(cu.cuEventElapsedTime(&sample, start.get(), stop.get()),
          "read the clock");
  }
  std::sort(milliseconds.begin(), milliseconds.end());
  return milliseconds[milliseconds.size() / 2] / 1e3;
}

} // namespace insum::cuda
