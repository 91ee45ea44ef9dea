//===- CudaMemory.cpp - Arrays on GPUs ------------------------------------===//

#include "CudaDriver.h"
#include "insum/Runtime/Cuda.h"
#include "insum/Support/Error.h"
#include <cstring>
#include <map>
#include <mutex>
#include <utility>

namespace insum::cuda {

static constexpr int kOutOfMemory = 2;

/// Frees memory that kernels on any stream may still be using: the driver waits
/// for them. At exit it may have shut down, and there is nothing to do.
static void release(void *context, void *memory) {
  const Driver &driver = getDriver();
  if (driver.cuCtxPushCurrent_v2(context) != 0)
    return;
  RelaxedCapture relaxed;
  driver.cuMemFree_v2(memory);
  driver.cuCtxPopCurrent_v2(&context);
}

Array allocate(int device, DType dtype, Shape shape, const InsumQueue &queue,
               bool scratch) {
  if (device == kHost)
    return Array::allocate(dtype, std::move(shape));
  Array array{nullptr, dtype, shape, getRowMajorStrides(shape), device};
  size_t bytes = array.getNumBytes();
  if (bytes == 0)
    return array;
  const Driver &driver = getDriver();
  Scope scope(device);
  void *memory = nullptr;
  int result = 0;
  if (const InsumAllocator &caller = queue.allocator; caller.allocate) {
    void *owner = nullptr;
    memory = caller.allocate(caller.context, bytes, device, &owner);
    if (memory)
      array.owner.reset(owner, caller.release);
    result = memory ? 0 : kOutOfMemory;
  } else if (scratch) {
    result = driver.cuMemAllocAsync(&memory, bytes, queue.stream);
    if (result == 0)
      array.owner.reset(memory, [stream = queue.stream](void *memory) {
        getDriver().cuMemFreeAsync(memory, stream);
      });
  } else {
    RelaxedCapture relaxed;
    result = driver.cuMemAlloc_v2(&memory, bytes);
    if (result == 0)
      array.owner.reset(memory,
                        [context = getGpu(device).context](void *memory) {
                          release(context, memory);
                        });
  }
  if (result == kOutOfMemory)
    fail("out of memory on GPU ", device, " for ", bytes, " bytes");
  check(result, "allocate memory");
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
  synchronize(stream);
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

Array copyTo(int device, const Array &from, const InsumQueue &queue) {
  Array result = allocate(device, from.dtype, from.shape, queue);
  copy(from, result, queue);
  return result;
}

Array transfer(int device, const Array &from) {
  if (from.device != kHost && device != kHost)
    return transfer(device, transfer(kHost, from));
  SideStream side(std::max(device, from.device));
  Array result = copyTo(device, from, {side.getStream()});
  synchronize(side.getStream());
  return result;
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
  PoolProperties properties;
  properties.device = device;
  if (!ownPool && driver.cuMemPoolCreate(&ownPool, &properties) == 0) {
    // By default a pool gives all back at each wait, and maps it again.
    uint64_t kept = 128 << 20;
    check(driver.cuMemPoolSetAttribute(ownPool, kReleaseThreshold, &kept),
          "make a pool of memory");
  }
  stream = ownStream;
  pool = ownPool;
}

Array SideStream::allocateScratch(int64_t count, bool zeroed) const {
  const Driver &driver = getDriver();
  Array array{nullptr, DType::I32, {count}, {1}, device};
  // Some virtual GPUs have no pools.
  if (void *memory = nullptr;
      pool &&
      driver.cuMemAllocFromPoolAsync(&memory, 4 * count, pool, stream) == 0) {
    array.data = static_cast<char *>(memory);
    array.owner.reset(memory, [stream = stream](void *memory) {
      getDriver().cuMemFreeAsync(memory, stream);
    });
  } else {
    array = allocate(device, DType::I32, {count}, {});
  }
  if (zeroed)
    check(driver.cuMemsetD32Async(array.data, 0, count, stream),
          "clear memory");
  return array;
}

void SideStream::read(const void *from, void *to, int64_t bytes) const {
  copyBytes(to, from, bytes, stream);
  synchronize(stream);
}

/// Gives memory back to its pool. Any stream may still be using it, so that
/// takes a wait for the GPU, which is put off until several blocks share it.
static void retire(int device, void *stream, void *memory, int64_t bytes) {
  constexpr int64_t kMostBytes = 32 << 20, kMostBlocks = 64;
  static std::mutex mutex;
  static auto &all =
      *new std::map<int, std::pair<std::vector<void *>, int64_t>>;
  std::unique_lock lock(mutex);
  auto &[blocks, total] = all[device];
  blocks.push_back(memory);
  total += bytes;
  if (total < kMostBytes && blocks.size() < kMostBlocks)
    return;
  std::vector<void *> retired = std::exchange(blocks, {});
  total = 0;
  lock.unlock();
  const Driver &driver = getDriver();
  void *context = getGpu(device).context, *ordinary = nullptr;
  if (driver.cuCtxPushCurrent_v2(context) != 0)
    return;
  // Freeing ordinary memory waits for every stream, as `release` assumes too,
  // and is the one such wait that a capture allows.
  RelaxedCapture relaxed;
  if (driver.cuMemAlloc_v2(&ordinary, 1) == 0 &&
      driver.cuMemFree_v2(ordinary) == 0) {
    for (void *block : retired)
      driver.cuMemFreeAsync(block, stream);
    // A pool shrinks only at a wait.
    driver.cuStreamSynchronize(stream);
  } else {
    lock.lock();
    blocks.insert(blocks.end(), retired.begin(), retired.end());
    total = kMostBytes;
  }
  driver.cuCtxPopCurrent_v2(&context);
}

Array SideStream::allocateLasting(int64_t bytes) const {
  void *memory = nullptr;
  if (!pool || bytes == 0 ||
      getDriver().cuMemAllocFromPoolAsync(&memory, bytes, pool, stream) != 0)
    return allocate(device, DType::I8, {bytes}, {});
  Array array{static_cast<char *>(memory), DType::I8, {bytes}, {1}, device};
  array.owner.reset(memory,
                    [device = device, stream = stream, bytes](void *held) {
                      retire(device, stream, held, bytes);
                    });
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
