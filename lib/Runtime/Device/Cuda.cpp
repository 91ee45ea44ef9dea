//===- Cuda.cpp - The driver, its devices and its streams -----------------===//

#include "insum/Runtime/Cuda.h"
#include "CudaDriver.h"
#include "insum/Runtime/Uses.h"
#include "insum/Support/Error.h"
#include <algorithm>
#include <atomic>
#include <dlfcn.h>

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

const char *describeResult(int result) { return describe(getDriver(), result); }

void check(int result, const char *activity) {
  if (result == 0)
    return;
  std::string message =
      concat("CUDA failed to ", activity, ": ", describeResult(result));
  if (result == kOutOfMemory)
    throw OutOfMemory(message);
  fail(message);
}

int getDriverVersion() {
  int version;
  check(getDriver().cuDriverGetVersion(&version), "give its version");
  return version;
}

static std::atomic<const Gpu *> gpus[kMostGpus];
static std::atomic<void *> contexts[kMostGpus];

const Gpu &getGpu(int device) {
  if (device < 0 || device >= kMostGpus)
    fail("there is no GPU ", device);
  if (const Gpu *known = gpus[device])
    return *known;
  const Driver &driver = getDriver();
  int handle, major, minor, pools, units, cache;
  char name[256];
  if (driver.cuDeviceGet(&handle, device) != 0)
    fail("there is no GPU ", device);
  check(driver.cuDeviceGetName(name, sizeof(name), handle), "name the GPU");
  for (auto [value, attribute] : {std::pair(&major, kCapabilityMajor),
                                  {&minor, kCapabilityMinor},
                                  {&pools, kHasPools},
                                  {&units, kMultiprocessors},
                                  {&cache, kL2CacheSize}})
    check(driver.cuDeviceGetAttribute(value, attribute, handle),
          "describe the GPU");
  size_t memory;
  check(driver.cuDeviceTotalMem_v2(&memory, handle), "describe the GPU");
  if (major < 8)
    fail(name, " has compute capability ", major, ".", minor,
         ", and 8.0 or later is needed");
  Target target = Target::forDevice(major * 10 + minor, getDriverVersion());
  target.units = units;
  target.cacheBytes = cache;
  auto gpu =
      std::make_unique<Gpu>(Gpu{name, target, handle, pools != 0, memory});
  const Gpu *known = nullptr;
  return gpus[device].compare_exchange_strong(known, gpu.get()) ? *gpu.release()
                                                                : *known;
}

int chooseGpu(int device) {
  if (device != kHost)
    return device;
  return getDriver().cuCtxGetDevice(&device) == 0 ? device : 0;
}

/// Opening a GPU takes hundreds of megabytes of its memory.
static void *open(int device) {
  const Gpu &gpu = getGpu(device);
  void *context = contexts[device];
  if (!context) {
    check(getDriver().cuDevicePrimaryCtxRetain(&context, gpu.handle),
          "open the GPU");
    contexts[device] = context;
  }
  return context;
}

Scope::Scope(int device) {
  if (device == kHost)
    return;
  void *wanted = open(device), *current = nullptr;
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

void cleanUpOn(int device, const std::function<void()> &work) {
  try {
    Scope scope(device);
    work();
  } catch (const Error &) {
    return;
  }
}

bool isCapturing(void *stream) {
  int status = 0;
  check(getDriver().cuStreamIsCapturing(stream, &status), "query the stream");
  return status != 0;
}

void requireWaitable(void *stream) {
  if (isCapturing(stream))
    fail("this call must wait for the GPU, which a stream that is being "
         "captured cannot do");
}

void synchronize(void *stream) {
  requireWaitable(stream);
  check(getDriver().cuStreamSynchronize(stream), "finish the stream's work");
}

void synchronizeAll() {
  for (int device = 0; device < kMostGpus; ++device) {
    const Gpu *gpu = gpus[device];
    if (!gpu)
      continue;
    unsigned flags;
    int isOpen = contexts[device] != nullptr;
    if (!isOpen)
      check(
          getDriver().cuDevicePrimaryCtxGetState(gpu->handle, &flags, &isOpen),
          "describe the GPU");
    if (!isOpen)
      continue;
    Scope scope(device);
    check(getDriver().cuCtxSynchronize(), "finish the GPU's work");
  }
  releaseUnused();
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

std::shared_ptr<void> makeEvent() {
  const Driver &cu = getDriver();
  return make(cu.cuEventDestroy_v2, cu.cuEventCreate, kEventWithoutTiming);
}

std::shared_ptr<void> recordEvent(void *stream) {
  std::shared_ptr<void> event = makeEvent();
  check(getDriver().cuEventRecord(event.get(), stream), "record an event");
  return event;
}

bool hasPassed(void *event) {
  RelaxedCapture relaxed;
  // A GPU that has failed runs nothing more, so any error counts as an end.
  return getDriver().cuEventQuery(event) != kNotReady;
}

void await(void *event) {
  RelaxedCapture relaxed;
  check(getDriver().cuEventSynchronize(event), "wait for an event");
}

bool follow(void *event, void *stream) {
  const Driver &cu = getDriver();
  RelaxedCapture relaxed;
  if (cu.cuEventQuery(event) == 0)
    return true;
  // A graph cannot depend on work outside it.
  bool captured = isCapturing(stream);
  check(captured ? cu.cuEventSynchronize(event)
                 : cu.cuStreamWaitEvent(stream, event, 0),
        "wait for an event");
  return captured;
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
  auto endCapture = [&] {
    return make(cu.cuGraphDestroy, [&](void **result) {
      return cu.cuStreamEndCapture(stream, result);
    });
  };
  try {
    enqueue({stream});
  } catch (...) {
    cleanUpOn(device, endCapture);
    throw;
  }
  auto graph = endCapture();
  auto replay = make(cu.cuGraphExecDestroy, cu.cuGraphInstantiateWithFlags,
                     graph.get(), 0);
  auto start = make(cu.cuEventDestroy_v2, cu.cuEventCreate, 0);
  auto stop = make(cu.cuEventDestroy_v2, cu.cuEventCreate, 0);
  int cacheBytes;
  check(cu.cuDeviceGetAttribute(&cacheBytes, kL2CacheSize, device),
        "describe the GPU");
  Array flush = allocate(device, DType::I32, {cacheBytes}, {});
  Uses uses(device, {stream});
  uses.add(flush.owner);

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
