//===- Frame.h - One call of a host function ------------------------------===//

#ifndef INSUM_RUNTIME_FRAME_H
#define INSUM_RUNTIME_FRAME_H

#include "insum/Runtime/Launch.h"
#include "insum/Runtime/Routines.h"
#include "insum/Runtime/Uses.h"
#include <forward_list>

namespace insum {

/// A host function, which takes a pointer to each of its lowered arguments and
/// one to room for its result.
using HostFunction = void (*)(void **);

/// Appends a memref's descriptor.
void appendArray(Shape &words, const Array &array);

struct SparseResult {
  std::shared_ptr<SharedPattern> pattern;
  /// Row-major, with a row for each entry.
  Array values;
};

/// Holds what a host function uses while it runs on this thread, whether it was
/// compiled ahead of time or just now. The device must be current for as long.
class Frame {
public:
  /// With `simulated`, the device is the host.
  Frame(int device, const InsumQueue &queue,
        SimulatedStream *simulated = nullptr, Sorts *sorts = nullptr);
  ~Frame();
  Frame(const Frame &) = delete;
  /// Null outside any call.
  static Frame *getCurrent();

  /// Keeps `owner` for as long as the work that the call enqueues needs it.
  void use(const std::shared_ptr<void> &owner) { uses.add(owner); }
  /// The same for an array, which simulated kernels may then reach.
  void use(const Array &array, const std::string &name, bool writable);
  /// The word by which the function knows `datum`.
  int64_t hold(Datum datum) {
    return intptr_t(&held.emplace_front(std::move(datum)));
  }

  /// Calls `function` with these arguments, and gives its result. Throws the
  /// first failure of its launches and routines.
  static int64_t call(HostFunction function, Shape &words);
  /// The same, after appending a workspace as large as `getWorkspace` says, and
  /// the stream.
  int64_t call(HostFunction function, HostFunction getWorkspace, Shape &words);
  /// Runs the routine that these words describe, as Request.h says.
  void compute(int64_t *words, const char *text);

  const Site site;
  /// What the function has returned, in order.
  std::vector<SparseResult> results;
  /// What it has handed out with insum.keep, in order.
  std::vector<Array> kept;
  /// The time spent in routines.
  std::atomic<int64_t> planNanoseconds = 0;

private:
  Data allocate(DType dtype, const Data &lengths);
  /// The array in memory that outlasts the call.
  Array makeLast(Array array);
  void keepResult(bool isComplex, const Data &operands);

  SimulatedStream *simulated;
  cuda::Uses uses;
  UsingAllocator allocator;
  std::forward_list<Datum> held;
  /// The arrays that may become results.
  std::vector<Array> lasting;
  Frame *outer;
  int64_t firstTemporary;
};

} // namespace insum

#endif // INSUM_RUNTIME_FRAME_H
