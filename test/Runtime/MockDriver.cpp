//===- MockDriver.cpp - A stand-in for the CUDA driver --------------------===//

#include "MockDriver.h"
#include "../../lib/Runtime/Device/CudaDriver.h"
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <list>
#include <map>
#include <mutex>
#include <set>
#include <utility>

using namespace insum::cuda;

namespace {

constexpr int kDevices = mock::kOldDriver + 1;
constexpr int kNoContext = 201, kNotSupported = 801;

/// The allocations and the libraries that some work refers to.
using References = std::set<const void *>;

struct Graph {
  unsigned long long number;
  References references;
  std::vector<std::pair<void (*)(void *), void *>> objects;
  /// What a caller's allocator has set aside for it.
  std::vector<void *> memory;
};

struct Stream {
  unsigned long long number = 0;
  bool destroyed = false, stalled = false, followsStalled = false;
  /// How many pieces of work it has been given, and how many have ended.
  size_t enqueued = 0, ended = 0;
  References references;
  Graph *capture = nullptr;

  void finish() {
    ended = enqueued;
    references.clear();
  }
};

struct Event {
  Stream *stream = nullptr;
  size_t position = 0;

  bool hasPassed() const { return !stream || stream->ended >= position; }
};

struct Allocation {
  size_t bytes;
  bool pooled;
  /// For a caller's allocator.
  const Stream *home = nullptr;
  unsigned long long number = 0;
};

struct Library {
  std::string ptx;
  char *log;
  struct Kernel {
    Library *library;
    std::string name;
    /// Which of its parameters have 64 bits.
    std::vector<bool> wide;
  };
  std::map<std::string, Kernel> kernels;
};

struct State {
  std::recursive_mutex mutex;
  int version = 12080, libraries = 0, launches[kDevices] = {};
  int waits = 0, pinned = 0, refusals = 0;
  size_t peakBytes = 0, driverBytes = mock::kMemoryBytes;
  bool open[kDevices] = {}, isSlow = false;
  mock::Emulator emulator = nullptr;
  unsigned long long lastNumber = 0;
  /// The first is the default stream.
  std::list<Stream> streams{1};
  std::set<Graph *> graphs;
  std::map<const char *, Allocation> allocations;
  std::vector<std::string> faults;
} &state = *new State;

thread_local std::vector<int> contexts;
thread_local int captureMode = 0;

auto lock() { return std::unique_lock(state.mutex); }

int fault(const char *what) {
  state.faults.emplace_back(what);
  return 1;
}

Stream &find(void *handle) {
  Stream &stream = isDefault(handle) ? state.streams.front()
                                     : *static_cast<Stream *>(handle);
  if (stream.destroyed)
    fault("a destroyed stream is used");
  return stream;
}

template <typename Predicate>
bool anyStream(Predicate predicate) {
  return std::any_of(state.streams.begin(), state.streams.end(), predicate);
}

bool isAnyCapturing() {
  return anyStream([](const Stream &stream) { return stream.capture; });
}

/// For the calls that a capture forbids on every thread that is not relaxed.
int checkUnsafe() {
  return captureMode != kCaptureRelaxed && isAnyCapturing()
             ? fault("a capture is ruined")
             : 0;
}

int waitForDevice() {
  return anyStream([](const Stream &stream) {
    return stream.ended < stream.enqueued;
  })
             ? fault("a wait for a busy GPU")
             : 0;
}

int enqueue(void *handle, const std::vector<const void *> &addresses) {
  Stream &stream = find(handle);
  References references;
  for (const void *address : addresses) {
    const char *byte = static_cast<const char *>(address);
    if (auto after = state.allocations.upper_bound(byte);
        after != state.allocations.begin())
      if (const auto &[start, allocation] = *std::prev(after);
          byte < start + allocation.bytes)
        address = start;
    references.insert(address);
  }
  if (stream.capture) {
    stream.capture->references.merge(references);
    return 0;
  }
  ++stream.enqueued;
  if (stream.stalled || state.isSlow)
    stream.references.merge(references);
  else
    stream.ended = stream.enqueued;
  return 0;
}

/// The work of `ordered` comes first anyway.
void checkUnused(const void *resource, const Stream *ordered = nullptr) {
  if (anyStream([&](const Stream &stream) {
        return &stream != ordered && stream.references.count(resource);
      }))
    fault("something is freed under a kernel");
  for (const Graph *graph : state.graphs)
    if (graph->references.count(resource))
      fault("something is freed under a graph");
}

size_t sumBytes(bool withCallers) {
  size_t bytes = 0;
  for (const auto &[start, allocation] : state.allocations)
    bytes += withCallers || !allocation.home ? allocation.bytes : 0;
  return bytes;
}

int allocateMemory(void **result, Allocation allocation) {
  if (!allocation.home &&
      sumBytes(/*withCallers=*/false) + allocation.bytes > state.driverBytes)
    return ++state.refusals, kOutOfMemory;
  *result = std::calloc(allocation.bytes, 1);
  // Earlier work meant whatever had this address then.
  for (Stream &stream : state.streams)
    stream.references.erase(*result);
  allocation.number = ++state.lastNumber;
  state.allocations[static_cast<char *>(*result)] = allocation;
  state.peakBytes = std::max(state.peakBytes, mock::countBytes());
  return 0;
}

int freeMemory(void *memory, const Stream *ordered = nullptr) {
  checkUnused(memory, ordered);
  if (!state.allocations.erase(static_cast<char *>(memory)))
    return fault("unknown memory is freed");
  std::free(memory);
  return 0;
}

bool lacksPools() { return contexts.back() == mock::kWithoutPools; }

} // namespace

void *mock::createStream() {
  auto held = lock();
  return &state.streams.emplace_back(Stream{++state.lastNumber});
}

void mock::destroyStream(void *stream) {
  auto held = lock();
  find(stream).destroyed = true;
}

void mock::stall(void *stream) {
  auto held = lock();
  find(stream).stalled = true;
  enqueue(stream, {});
}

void mock::finish(void *handle) {
  auto held = lock();
  Stream &stream = handle ? *static_cast<Stream *>(handle) : find(nullptr);
  stream.stalled = false;
  stream.finish();
}

void mock::setSlow(bool isSlow) { lock(), state.isSlow = isSlow; }

void mock::catchUp() {
  auto held = lock();
  for (Stream &stream : state.streams)
    if (!stream.stalled)
      stream.finish();
}

int mock::countWaits() { return lock(), int(state.waits); }
void mock::setEmulator(Emulator emulator) { lock(), state.emulator = emulator; }

void mock::beginCapture(void *stream) {
  auto held = lock();
  state.graphs.insert(find(stream).capture = new Graph{++state.lastNumber});
}

void *mock::endCapture(void *stream) {
  auto held = lock();
  return std::exchange(find(stream).capture, nullptr);
}

void mock::destroyGraph(void *handle) {
  std::unique_ptr<Graph> graph(static_cast<Graph *>(handle));
  auto held = lock();
  state.graphs.erase(graph.get());
  for (void *memory : graph->memory)
    freeMemory(memory);
  held.unlock();
  for (auto [end, argument] : graph->objects)
    end(argument);
}

void *mock::allocate(void *context, size_t bytes, int, void **owner) {
  auto held = lock();
  allocateMemory(owner, {bytes, false, &find(context)});
  return *owner;
}

void *mock::allocateForGraphs(void *context, size_t bytes, int device,
                              void **owner) {
  auto held = lock();
  void *memory = allocate(context, bytes, device, owner);
  if (Graph *graph = find(context).capture)
    graph->memory.push_back(std::exchange(*owner, nullptr));
  return memory;
}

int mock::countUserObjects(void *graph) {
  return lock(), int(static_cast<Graph *>(graph)->objects.size());
}

void mock::release(void *owner) {
  if (!owner)
    return;
  auto held = lock();
  freeMemory(owner, state.allocations.at(static_cast<char *>(owner)).home);
}

void mock::setCurrent(int device) {
  auto held = lock();
  contexts.assign(device >= 0, device);
  if (device >= 0)
    state.open[device] = true;
}

void mock::setVersion(int version) { lock(), state.version = version; }
bool mock::isOpen(int device) { return lock(), bool(state.open[device]); }
int mock::countAllocations() { return lock(), state.allocations.size(); }
size_t mock::countBytes() { return lock(), sumBytes(/*withCallers=*/true); }
size_t mock::takePeakBytes() {
  return lock(), std::exchange(state.peakBytes, countBytes());
}
void mock::setDriverBytes(size_t bytes) { lock(), state.driverBytes = bytes; }
size_t mock::countDriverBytes() {
  return lock(), sumBytes(/*withCallers=*/false);
}
int mock::countRefusals() { return lock(), int(state.refusals); }
int mock::countPinned() { return lock(), int(state.pinned); }
int mock::countLibraries() { return lock(), int(state.libraries); }
int mock::countLaunches(int device) {
  return lock(), int(state.launches[device]);
}
bool mock::followsStalledWork(void *stream) {
  return lock(), bool(find(stream).followsStalled);
}
std::vector<std::string> mock::takeFaults() {
  return lock(), std::exchange(state.faults, {});
}

// These make the compiler check each definition against what Insum calls.
extern "C" {
#define DECLARE(name, ...) int name(__VA_ARGS__);
INSUM_CUDA_FUNCTIONS(DECLARE)

//===----------------------------------------------------------------------===//
// Devices
//===----------------------------------------------------------------------===//

int cuInit(unsigned) { return 0; }
int cuDriverGetVersion(int *version) {
  return lock(), *version = state.version, 0;
}
int cuGetErrorString(int, const char **text) {
  *text = "the mock refuses";
  return 0;
}
int cuDeviceGet(int *handle, int device) {
  *handle = device;
  return device >= kDevices;
}
int cuDeviceGetName(char *name, int size, int device) {
  std::snprintf(name, size, "Mock %d", device);
  return 0;
}
int cuDeviceGetAttribute(int *value, int attribute, int device) {
  *value = attribute == kCapabilityMajor   ? 9
           : attribute == kCapabilityMinor ? 0
           : attribute == kL2CacheSize     ? 1 << 20
           : attribute == kHasPools        ? device != mock::kWithoutPools
                                           : 128;
  return 0;
}
int cuDeviceTotalMem_v2(size_t *bytes, int) {
  *bytes = mock::kMemoryBytes;
  return 0;
}
int cuDevicePrimaryCtxRetain(void **context, int device) {
  auto held = lock();
  *context = &(state.open[device] = true);
  return 0;
}
int cuDevicePrimaryCtxGetState(int device, unsigned *, int *active) {
  *active = mock::isOpen(device);
  return 0;
}
int cuCtxGetCurrent(void **context) {
  *context = contexts.empty() ? nullptr : state.open + contexts.back();
  return 0;
}
int cuCtxGetDevice(int *device) {
  if (contexts.empty())
    return kNoContext;
  *device = contexts.back();
  return 0;
}
int cuCtxPushCurrent_v2(void *context) {
  contexts.push_back(int(static_cast<bool *>(context) - state.open));
  return 0;
}
int cuCtxPopCurrent_v2(void **) {
  contexts.pop_back();
  return 0;
}
int cuCtxSynchronize() {
  auto held = lock();
  return isAnyCapturing() ? fault("a capture is ruined") : waitForDevice();
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

int cuMemGetInfo_v2(size_t *free, size_t *total) {
  auto held = lock();
  checkUnsafe();
  *free =
      state.driverBytes - std::min(state.driverBytes, mock::countDriverBytes());
  *total = mock::kMemoryBytes;
  return contexts.empty() ? kNoContext : 0;
}
int cuMemAlloc_v2(void **result, size_t bytes) {
  auto held = lock();
  checkUnsafe();
  return allocateMemory(result, {bytes, /*pooled=*/false});
}
int cuMemFree_v2(void *memory) {
  auto held = lock();
  checkUnsafe();
  if (!state.allocations.at(static_cast<char *>(memory)).pooled)
    waitForDevice();
  return freeMemory(memory);
}
int cuMemAllocFromPoolAsync(void **result, size_t bytes, void *, void *stream) {
  auto held = lock();
  if (lacksPools())
    return kNotSupported;
  find(stream);
  return allocateMemory(result, {bytes, /*pooled=*/true});
}
int cuMemPoolCreate(void **pool, const PoolProperties *) {
  *pool = &state;
  return lacksPools() ? kNotSupported : 0;
}
int cuMemPoolSetAttribute(void *, int, void *) { return 0; }
int cuMemPoolTrimTo(void *, size_t) { return 0; }
int cuMemFreeAsync(void *memory, void *handle) {
  auto held = lock();
  if (isDefault(handle) && contexts.empty())
    return kNoContext;
  Stream &stream = find(handle);
  // A graph that allocates memory itself also frees it.
  if (stream.capture)
    stream.capture->references.erase(memory);
  else
    stream.references.erase(memory);
  return freeMemory(memory);
}
int cuPointerGetAttribute(void *value, int attribute, void *address) {
  auto held = lock();
  auto found = state.allocations.find(static_cast<char *>(address));
  if (found == state.allocations.end())
    return 1;
  if (attribute == kBufferId)
    *static_cast<unsigned long long *>(value) = found->second.number;
  return 0;
}
int cuMemHostAlloc(void **result, size_t bytes, unsigned) {
  auto held = lock();
  checkUnsafe();
  ++state.pinned;
  *result = std::malloc(bytes);
  return 0;
}
int cuMemcpyAsync(void *to, const void *from, size_t bytes, void *stream) {
  auto held = lock();
  std::memcpy(to, from, bytes);
  return enqueue(stream, {to, from});
}
int cuMemsetD16Async(void *to, unsigned short value, size_t count,
                     void *stream) {
  auto held = lock();
  std::fill_n(static_cast<unsigned short *>(to), count, value);
  return enqueue(stream, {to});
}
int cuMemsetD32Async(void *to, unsigned value, size_t count, void *stream) {
  auto held = lock();
  std::fill_n(static_cast<unsigned *>(to), count, value);
  return enqueue(stream, {to});
}

//===----------------------------------------------------------------------===//
// Streams, events and graphs
//===----------------------------------------------------------------------===//

int cuStreamCreate(void **stream, unsigned) {
  *stream = mock::createStream();
  return 0;
}
int cuStreamDestroy_v2(void *stream) {
  mock::destroyStream(stream);
  return 0;
}
int cuStreamQuery(void *handle) {
  auto held = lock();
  checkUnsafe();
  const Stream &stream = find(handle);
  if (stream.capture)
    return fault("a capture is ruined");
  return stream.ended < stream.enqueued ? kNotReady : 0;
}
int cuStreamSynchronize(void *stream) {
  auto held = lock();
  ++state.waits;
  if (!find(stream).stalled)
    find(stream).finish();
  return cuStreamQuery(stream) ? fault("a wait for a busy stream") : 0;
}
int cuStreamWaitEvent(void *stream, void *event, unsigned) {
  auto held = lock();
  find(stream).followsStalled |= !static_cast<Event *>(event)->hasPassed();
  return 0;
}
int cuStreamGetId(void *stream, unsigned long long *number) {
  auto held = lock();
  *number = find(stream).number;
  return find(stream).capture ? fault("a capture is ruined") : 0;
}
int cuStreamIsCapturing(void *stream, int *status) {
  return lock(), *status = find(stream).capture != nullptr, 0;
}
int cuStreamGetCaptureInfo_v2(void *stream, int *status,
                              unsigned long long *number, void **graph, void **,
                              size_t *) {
  auto held = lock();
  Graph *capture = find(stream).capture;
  *status = capture != nullptr;
  if (capture) {
    *number = capture->number;
    *graph = capture;
  }
  return 0;
}
int cuStreamBeginCapture_v2(void *stream, int) {
  mock::beginCapture(stream);
  return 0;
}
int cuStreamEndCapture(void *stream, void **graph) {
  *graph = mock::endCapture(stream);
  return 0;
}
int cuThreadExchangeStreamCaptureMode(int *mode) {
  std::swap(*mode, captureMode);
  return 0;
}
int cuGraphInstantiateWithFlags(void **result, void *graph,
                                unsigned long long) {
  *result = graph;
  return 0;
}
int cuGraphLaunch(void *, void *stream) { return lock(), enqueue(stream, {}); }
int cuGraphDestroy(void *graph) {
  mock::destroyGraph(graph);
  return 0;
}
int cuGraphExecDestroy(void *) { return 0; }

using UserObject = decltype(Graph::objects)::value_type;
int cuUserObjectCreate(void **object, void *argument, void (*end)(void *),
                       unsigned, unsigned) {
  *object = new UserObject(end, argument);
  return 0;
}
int cuGraphRetainUserObject(void *graph, void *handle, unsigned, unsigned) {
  auto held = lock();
  std::unique_ptr<UserObject> object(static_cast<UserObject *>(handle));
  static_cast<Graph *>(graph)->objects.push_back(*object);
  return 0;
}

int cuEventCreate(void **event, unsigned) {
  *event = new Event;
  return contexts.empty() ? kNoContext : 0;
}
int cuEventDestroy_v2(void *event) {
  auto held = lock();
  delete static_cast<Event *>(event);
  return 0;
}
int cuEventRecord(void *event, void *handle) {
  auto held = lock();
  Stream &stream = find(handle);
  *static_cast<Event *>(event) = {&stream, stream.enqueued};
  return stream.capture ? fault("an event is captured") : 0;
}
int cuEventQuery(void *event) {
  auto held = lock();
  checkUnsafe();
  return static_cast<Event *>(event)->hasPassed() ? 0 : kNotReady;
}
int cuEventSynchronize(void *event) {
  auto held = lock();
  if (const Event &own = *static_cast<Event *>(event);
      !own.hasPassed() && !own.stream->stalled) {
    ++state.waits;
    own.stream->finish();
  }
  return cuEventQuery(event) ? fault("a wait for a busy stream") : 0;
}
int cuEventElapsedTime(float *milliseconds, void *, void *) {
  *milliseconds = 1;
  return 0;
}

//===----------------------------------------------------------------------===//
// Kernels
//===----------------------------------------------------------------------===//

int cuLibraryLoadData(void **result, const void *ptx, int *options,
                      void **values, unsigned count, int *, void **, unsigned) {
  auto held = lock();
  checkUnsafe();
  int *log = std::find(options, options + count, kErrorLog);
  *result = new Library{static_cast<const char *>(ptx),
                        log == options + count
                            ? nullptr
                            : static_cast<char *>(values[log - options])};
  ++state.libraries;
  return 0;
}
int cuLibraryUnload(void *library) {
  auto held = lock();
  checkUnsafe();
  checkUnused(library);
  delete static_cast<Library *>(library);
  --state.libraries;
  return 0;
}
int cuLibraryGetKernel(void **result, void *handle, const char *name) {
  auto held = lock();
  auto *library = static_cast<Library *>(handle);
  const std::string &ptx = library->ptx;
  std::vector<bool> wide;
  size_t at = ptx.find(std::string(".entry ") + name + "(");
  for (size_t end = ptx.find(')', at); (at = ptx.find(".param ", at)) < end;
       ++at)
    wide.push_back(ptx.compare(at + 9, 2, "64") == 0);
  *result =
      &library->kernels.try_emplace(name, Library::Kernel{library, name, wide})
           .first->second;
  return 0;
}
int cuKernelGetFunction(void **, void *kernel) {
  auto held = lock();
  Library &library = *static_cast<Library::Kernel *>(kernel)->library;
  if (state.version >= 12010 ||
      library.ptx.find(".version 8.1") == std::string::npos)
    return 0;
  if (library.log)
    std::snprintf(library.log, 64, "the log of the mock\n");
  return kPtxTooNew;
}
int cuKernelSetAttribute(int, int, void *, int) { return 0; }
int cuTensorMapEncodeTiled(void *, int, uint32_t, void *, const uint64_t *,
                           const uint64_t *, const uint32_t *, const uint32_t *,
                           int, int, int, int) {
  return 0;
}
int cuLaunchKernel(void *kernel, unsigned, unsigned, unsigned, unsigned,
                   unsigned, unsigned, unsigned, void *stream, void **arguments,
                   void **) {
  auto held = lock();
  const auto &[library, name, wide] = *static_cast<Library::Kernel *>(kernel);
  std::vector<const void *> addresses = {library};
  for (size_t position = 0; position < wide.size(); ++position)
    if (wide[position])
      addresses.push_back(*static_cast<void **>(arguments[position]));
  if (state.emulator)
    for (size_t word = state.emulator(name, arguments) / 8; word-- > 0;)
      addresses.push_back(static_cast<void **>(arguments[0])[word]);
  ++state.launches[contexts.back()];
  return enqueue(stream, addresses);
}
int cuLaunchKernelEx(const LaunchConfiguration *configuration, void *kernel,
                     void **arguments, void **) {
  return cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, configuration->stream,
                        arguments, nullptr);
}
}
