//===- CudaMemory.cpp - Arrays on GPUs ------------------------------------===//

#include "CudaDriver.h"
#include "insum/Runtime/Cuda.h"
#include "insum/Runtime/Uses.h"
#include "insum/Support/Error.h"
#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>
#include <mutex>
#include <utility>

namespace insum::cuda {

/// What the library's pool keeps for the next plan, and how much more it may
/// have before it is trimmed.
static constexpr uint64_t kKeptBytes = 128 << 20, kSlackBytes = 32 << 20;

[[noreturn]] static void refuseMemory(int device, size_t bytes) {
  throw OutOfMemory(
      concat("out of memory on GPU ", device, " for ", bytes, " bytes"));
}

/// Calls `attempt`, and if memory is short, again once all that has been
/// dropped is free.
template <typename Attempt>
static void *obtain(int device, size_t bytes, Attempt attempt) {
  void *memory = nullptr;
  int result = attempt(&memory);
  if (result == kOutOfMemory) {
    waitAndReleaseUnused();
    result = attempt(&memory);
  }
  if (result == kOutOfMemory)
    refuseMemory(device, bytes);
  check(result, "allocate memory");
  return memory;
}

/// Null on a GPU without pools.
static void *createPool(int device) {
  const Driver &driver = getDriver();
  PoolProperties properties;
  properties.device = device;
  void *pool = nullptr;
  if (!getGpu(device).hasPools ||
      driver.cuMemPoolCreate(&pool, &properties) != 0)
    return nullptr;
  // By default a pool gives all back at each wait, and maps it again.
  uint64_t kept = kKeptBytes;
  check(driver.cuMemPoolSetAttribute(pool, kReleaseThreshold, &kept),
        "make a pool of memory");
  return pool;
}

/// For the workspaces of calls without an allocator. In the side stream's pool,
/// reusing one would make a plan wait for its stream.
static void *getPoolOfCalls(int device) {
  static std::once_flag made[kMostGpus];
  static void *pools[kMostGpus];
  std::call_once(made[device], [&] {
    RelaxedCapture relaxed;
    pools[device] = createPool(device);
  });
  return pools[device];
}

/// An owner for the work on one stream, which outlives it.
static std::shared_ptr<void> lendToStream(std::shared_ptr<void> tracked,
                                          int device, void *stream) {
  void *address = tracked.get();
  return {address, [=, tracked = std::move(tracked)](void *) mutable {
            cleanUpOn(device, [&] { Uses(device, {stream}).add(tracked); });
            tracked.reset();
          }};
}

Array allocate(int device, DType dtype, Shape shape, const InsumQueue &queue,
               bool scratch) {
  if (device == kHost)
    return Array::allocate(dtype, std::move(shape));
  Array array{nullptr, dtype, shape, getRowMajorStrides(shape), device};
  size_t bytes = array.getNumBytes();
  if (bytes == 0)
    return array;
  Scope scope(device);
  void *memory, *stream = queue.stream;
  if (const InsumAllocator &caller = queue.allocator; caller.allocate) {
    // It may call the driver, which would end another thread's capture.
    RelaxedCapture relaxed;
    void *owner = nullptr;
    memory = caller.allocate(caller.context, bytes, device, &owner);
    if (!memory && !isCapturing(stream)) {
      waitAndReleaseUnused();
      memory = caller.allocate(caller.context, bytes, device, &owner);
    }
    if (!memory)
      refuseMemory(device, bytes);
    array.owner.reset(owner, caller.release);
    if (!scratch)
      array.owner = track(array.owner, bytes, device, queue);
    else if (!queue.allocatorKnowsGraphs && !isDefault(stream) &&
             isCapturing(stream))
      array.owner = lendToStream(track(array.owner), device, stream);
  } else if (void *pool = scratch ? getPoolOfCalls(device) : nullptr) {
    memory = obtain(device, bytes, [&](void **result) {
      return getDriver().cuMemAllocFromPoolAsync(result, bytes, pool, stream);
    });
    array.owner.reset(memory, [=](void *) {
      cleanUpOn(device, [&] { getDriver().cuMemFreeAsync(memory, stream); });
    });
  } else {
    SideStream side(device);
    Array lasting = side.allocateLasting(bytes);
    synchronize(side.getStream());
    memory = lasting.data;
    array.owner =
        scratch ? lendToStream(lasting.owner, device, stream) : lasting.owner;
  }
  array.data = static_cast<char *>(memory);
  return array;
}

static void copyBytes(void *to, const void *from, size_t bytes, void *stream) {
  check(getDriver().cuMemcpyAsync(to, from, bytes, stream), "copy memory");
}

/// Writes one element with commands that hold its value, so that a graph does
/// not refer to the host's memory.
static void setElement(const Array &from, const Array &to, void *stream) {
  int64_t bytes = getBytes(from.dtype);
  unsigned words[4] = {};
  std::memcpy(words, from.data, bytes);
  if (bytes == 2)
    check(getDriver().cuMemsetD16Async(to.data, words[0], 1, stream),
          "write a scalar");
  for (int64_t word = 0; word < bytes / 4; ++word)
    check(getDriver().cuMemsetD32Async(to.data + 4 * word, words[word], 1,
                                       stream),
          "write a scalar");
}

/// A strided array on a GPU is read with the bytes between its elements.
static Array download(const Array &from, void *stream) {
  auto [low, high] = from.getSpan();
  Array bytes =
      Array::allocate(from.dtype, {(high - low) / getBytes(from.dtype)});
  Scope scope(from.device);
  requireWaitable(stream);
  copyBytes(bytes.data, from.data + low, high - low, stream);
  synchronize(stream);
  return {bytes.data - low, from.dtype, from.shape,
          from.strides,     kHost,      bytes.owner};
}

void copy(const Array &from, const Array &to, const InsumQueue &queue) {
  if (from.getNumElements() == 0)
    return;
  if (from.device == kHost && to.device == kHost)
    return copyElements(from, to);
  if (to.device == kHost)
    return copyElements(download(from, queue.stream), to);
  if (!to.isRowMajor())
    fail("expected a row-major array to copy to on a GPU");
  Scope scope(to.device);
  Uses uses(to.device, queue);
  uses.add(to.owner);
  if (from.device == to.device)
    uses.add(from.owner);
  if (from.device == kHost && from.getNumElements() == 1 &&
      getBytes(from.dtype) > 1)
    return setElement(from, to, queue.stream);
  if (from.device == to.device && from.isRowMajor())
    return copyBytes(to.data, from.data, to.getNumBytes(), queue.stream);
  Array source = from;
  if (source.device != kHost)
    source = download(from, from.device == to.device ? queue.stream : nullptr);
  if (!source.isRowMajor())
    source = clone(source);
  synchronize(queue.stream);
  copyBytes(to.data, source.data, to.getNumBytes(), queue.stream);
  synchronize(queue.stream);
}

void clear(void *memory, int64_t bytes, void *stream) {
  const Driver &driver = getDriver();
  check(bytes % 4 == 0 ? driver.cuMemsetD32Async(memory, 0, bytes / 4, stream)
                       : driver.cuMemsetD16Async(memory, 0, bytes / 2, stream),
        "clear memory");
}

Array copyTo(int device, const Array &from, const InsumQueue &queue) {
  Array result = allocate(device, from.dtype, from.shape, queue);
  copy(from, result, queue);
  return result;
}

Array transfer(int device, const Array &from) {
  if (device == kHost) {
    SideStream side(from.device);
    return copyTo(kHost, from, {side.getStream()});
  }
  Array result =
      send(device, from.device == kHost ? from : transfer(kHost, from));
  synchronize(SideStream(device).getStream());
  return result;
}

Array send(int device, const Array &from) {
  if (from.device == device)
    return from;
  if (from.device != kHost)
    return transfer(device, from);
  SideStream side(device);
  Array source = from.isRowMajor() ? from : clone(from);
  Array result = side.allocateLasting(source.getNumBytes());
  if (result.data) {
    side.use(result.owner);
    // The driver does not promise to have read it when it returns.
    side.use(track(source.owner));
    copyBytes(result.data, source.data, source.getNumBytes(), side.getStream());
  }
  return {result.data, from.dtype,  from.shape, getRowMajorStrides(from.shape),
          device,      result.owner};
}

SideStream::SideStream(int device)
    : scope(device), relaxed(std::make_shared<RelaxedCapture>()),
      device(device) {
  static std::mutex mutex;
  static auto &known = *new std::map<int, std::pair<void *, void *>>;
  const Driver &driver = getDriver();
  std::lock_guard lock(mutex);
  auto &[ownStream, ownPool] = known[device];
  if (!ownStream)
    check(driver.cuStreamCreate(&ownStream, kStreamNonBlocking),
          "make a stream");
  if (!ownPool)
    ownPool = createPool(device);
  stream = ownStream;
  pool = ownPool;
}

SideStream::~SideStream() {
  // Only an error or an early return leaves work on memory that nobody keeps.
  if (std::any_of(lasting.begin(), lasting.end(),
                  [](const auto &owner) { return owner.use_count() == 1; }) ||
      std::uncaught_exceptions() > 0)
    getDriver().cuStreamSynchronize(stream);
}

bool SideStream::hasRoomFor(size_t bytes) const {
  const Driver &driver = getDriver();
  // The pool mostly has that much already, and otherwise keeps it for the plan.
  if (void *memory = nullptr;
      pool && bytes > 0 && bytes <= kSlackBytes &&
      driver.cuMemAllocFromPoolAsync(&memory, bytes, pool, stream) == 0) {
    check(driver.cuMemFreeAsync(memory, stream), "free memory");
    return true;
  }
  releaseUnused();
  size_t free, total;
  check(driver.cuMemGetInfo_v2(&free, &total), "tell its free memory");
  return bytes <= free;
}

Array SideStream::allocateScratch(int64_t count) {
  const Driver &driver = getDriver();
  Array array{nullptr, DType::I32, {count}, {1}, device};
  if (void *memory = nullptr;
      pool &&
      driver.cuMemAllocFromPoolAsync(&memory, 4 * count, pool, stream) == 0) {
    array.data = static_cast<char *>(memory);
    array.owner.reset(memory, [stream = stream](void *memory) {
      getDriver().cuMemFreeAsync(memory, stream);
    });
  } else {
    array.data = allocateLasting(4 * count).data;
  }
  return array;
}

void SideStream::use(const std::shared_ptr<void> &owner) {
  if (!uses)
    uses.emplace(device, InsumQueue{stream});
  uses->add(owner);
}

void SideStream::read(const void *from, void *to, int64_t bytes) const {
  copyBytes(to, from, bytes, stream);
  synchronize(stream);
}

/// Frees memory that nothing uses. For that of a pool, the driver waits for no
/// stream.
static void release(int device, void *pool, void *memory, uint64_t bytes) {
  static std::atomic<uint64_t> untrimmed[kMostGpus];
  cleanUpOn(device, [&] {
    RelaxedCapture relaxed;
    getDriver().cuMemFree_v2(memory);
    if (pool && untrimmed[device].fetch_add(bytes) + bytes >= kSlackBytes) {
      untrimmed[device] = 0;
      getDriver().cuMemPoolTrimTo(pool, kKeptBytes);
    }
  });
}

Array SideStream::allocateLasting(int64_t bytes) {
  Array array{nullptr, DType::I8, {bytes}, {1}, device};
  if (bytes == 0)
    return array;
  releaseUnused();
  const Driver &driver = getDriver();
  void *memory = obtain(device, bytes, [&](void **result) {
    return pool && driver.cuMemAllocFromPoolAsync(result, bytes, pool,
                                                  stream) == 0
               ? 0
               : driver.cuMemAlloc_v2(result, bytes);
  });
  array.data = static_cast<char *>(memory);
  array.owner =
      track({memory, [device = device, pool = pool, bytes](
                         void *held) { release(device, pool, held, bytes); }},
            bytes);
  lasting.push_back(array.owner);
  return array;
}

void *allocateMapped(size_t bytes) {
  RelaxedCapture relaxed;
  void *memory;
  check(getDriver().cuMemHostAlloc(&memory, bytes, kHostPortable | kHostMapped),
        "pin memory");
  return std::memset(memory, 0, bytes);
}

} // namespace insum::cuda
