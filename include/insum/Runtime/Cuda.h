//===- Cuda.h - GPUs, through a driver that is opened at run time ---------===//
//
// Every function throws an Error that names the driver's complaint.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_RUNTIME_CUDA_H
#define INSUM_RUNTIME_CUDA_H

#include "insum-c/Insum.h"
#include "insum/Runtime/Uses.h"
#include "insum/Support/Array.h"
#include "insum/Support/Error.h"
#include "insum/Target/Target.h"
#include <atomic>
#include <functional>
#include <optional>

namespace insum::cuda {

/// The GPU's memory is short. What threw this may be tried again.
class OutOfMemory : public Error {
public:
  using Error::Error;
};

struct Gpu {
  std::string name;
  /// The newest architecture of ours whose PTX it runs, with its own sizes.
  Target target;
  int handle;
  /// Some virtual GPUs cannot allocate in a stream's order.
  bool hasPools;
  size_t memoryBytes;
};
/// Throws if there is no such GPU, or it is too old. This does not open it.
const Gpu &getGpu(int device);
/// `device` if it is a GPU, or else this thread's current one, or else GPU 0.
int chooseGpu(int device);

/// Makes a GPU's primary context current while it lives. The host needs none.
class Scope {
public:
  explicit Scope(int device);
  ~Scope();
  Scope(const Scope &) = delete;

private:
  bool pushed = false;
};

/// Row-major memory on any device, from the queue's allocator if it has one.
/// `scratch` memory is for the queue's stream alone, and ends with the present
/// call. Any other on a GPU is tracked, as Uses.h explains.
Array allocate(int device, DType dtype, Shape shape, const InsumQueue &queue,
               bool scratch = false);

/// Copies between arrays of one type and shape on any devices, in the stream's
/// order. Waits if the host is involved, unless `from` is a single element.
void copy(const Array &from, const Array &to, const InsumQueue &queue);
/// Sets an even number of aligned bytes on the current GPU to 0.
void clear(void *memory, int64_t bytes, void *stream);
/// A row-major copy on `device`.
Array copyTo(int device, const Array &from, const InsumQueue &queue);
/// A copy, to a GPU or from one, of an array that is ready. Any stream may use
/// it at once, and this works even during capture.
Array transfer(int device, const Array &from);
/// The same, but a copy from the host is not waited for, so other streams must
/// follow the side stream. An array that is on `device` stays as it is.
Array send(int device, const Array &from);

/// A stream of the library's own, which works while others are being captured.
/// All threads share it, so it never follows a caller's stream.
class SideStream {
public:
  explicit SideStream(int device);
  ~SideStream();

  void *getStream() const { return stream; }
  /// Whether it could allocate so much. What a caller's allocator has set aside
  /// does not count.
  bool hasRoomFor(size_t bytes) const;
  /// A list of i32 for this stream alone.
  Array allocateScratch(int64_t count);
  /// Tracked bytes that any stream may use once this one has been waited for.
  Array allocateLasting(int64_t bytes);
  /// Waits for the stream, and brings bytes to the host.
  void read(const void *from, void *to, int64_t bytes) const;
  /// As Uses::add, for work that is not waited for.
  void use(const std::shared_ptr<void> &owner);

private:
  Scope scope;
  std::shared_ptr<void> relaxed;
  int device;
  void *stream, *pool;
  /// What the stream may be writing.
  std::vector<std::shared_ptr<void>> lasting;
  std::optional<Uses> uses;
};

bool isCapturing(void *stream);
void synchronize(void *stream);
/// An event that follows the work now on `stream`.
std::shared_ptr<void> recordEvent(void *stream);
bool hasPassed(void *event);
/// Waits for an event, even while a stream is being captured.
void await(void *event);
/// Orders the later work of `stream` after `event`. Returns whether that has
/// passed, so that no stream needs to follow it again.
bool follow(void *event, void *stream);

/// The end of work on a GPU that a later call, on any stream, must follow.
class Readiness {
public:
  explicit Readiness(void *stream) : event(recordEvent(stream)) {}
  /// Orders `stream` after the work.
  void precede(void *stream) {
    if (!passed && follow(event.get(), stream))
      passed = true;
  }

private:
  const std::shared_ptr<void> event;
  std::atomic<bool> passed = false;
};

/// Waits for every GPU that has been used.
void synchronizeAll();
/// Zeroed host memory that every GPU can write, and that is never freed.
void *allocateMapped(size_t bytes);

/// See insumEncodeTensorMap.
void encodeTensorMap(void *map, void *data, int64_t elementBytes, int64_t rank,
                     const int64_t *sizes);

/// The median seconds that a graph of what `enqueue` launches takes, from a
/// flushed L2.
double time(int device, const std::function<void(const InsumQueue &)> &enqueue);

} // namespace insum::cuda

#endif // INSUM_RUNTIME_CUDA_H
