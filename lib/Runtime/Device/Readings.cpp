//===- Readings.cpp - Copies to the host that nothing waits for -----------===//
//
// Only a copy to pinned memory leaves the host free. Pinning is slow, so there
// are only as many buffers as there have been copies in flight at once.
//
//===----------------------------------------------------------------------===//

#include "CudaDriver.h"
#include "insum/Runtime/Awaited.h"
#include "insum/Runtime/Cuda.h"
#include <algorithm>
#include <cassert>
#include <cstring>
#include <mutex>

namespace insum {

namespace {
struct Buffer {
  /// Hands over what has come.
  void deliver() {
    std::memcpy(reading.bytes->data(), pinned, reading.bytes->size());
    reading = {};
  }

  void *pinned;
  /// Empty while the buffer is free.
  Reading reading;
};

struct Buffers {
  std::mutex mutex;
  std::vector<Buffer> all;
};
} // namespace

static Buffers &getBuffers() {
  static Buffers &buffers = *new Buffers;
  return buffers;
}

Reading Reading::start(const void *from, size_t count, void *stream) {
  assert(count <= kMostBytes);
  auto bytes = std::make_shared<std::vector<char>>(count);
  auto &[mutex, all] = getBuffers();
  std::lock_guard lock(mutex);
  auto buffer = std::find_if(all.begin(), all.end(), [](const Buffer &each) {
    return !each.reading.event || cuda::hasPassed(each.reading.event.get());
  });
  if (buffer == all.end())
    buffer = all.insert(buffer, {cuda::allocateMapped(kMostBytes)});
  else if (buffer->reading.event)
    buffer->deliver();
  cuda::check(
      cuda::getDriver().cuMemcpyAsync(buffer->pinned, from, count, stream),
      "copy memory");
  return buffer->reading = {std::move(bytes), cuda::recordEvent(stream)};
}

const void *Reading::get() const {
  if (event) {
    cuda::await(event.get());
    auto &[mutex, all] = getBuffers();
    std::lock_guard lock(mutex);
    for (Buffer &buffer : all)
      if (buffer.reading.event == event)
        buffer.deliver();
  }
  return bytes->data();
}

} // namespace insum
