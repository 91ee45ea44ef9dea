//===- Uses.cpp - Keeping what a GPU may still use ------------------------===//

#include "insum/Runtime/Uses.h"
#include "CudaDriver.h"
#include "Graphs.h"
#include "insum/Runtime/Cuda.h"
#include <algorithm>
#include <atomic>
#include <deque>
#include <mutex>
#include <optional>
#include <pthread.h>
#include <utility>

namespace insum::cuda {

namespace {
/// Tells a stream from all others, even from a later one at its address.
struct Identity {
  enum Kind { None, Default, Stream, Capture } kind = None;
  /// The device, or the driver's number for the stream or for its capture.
  unsigned long long number = 0;
  /// Tells apart the streams of one capture.
  uintptr_t address = 0;

  bool operator==(const Identity &other) const {
    return kind == other.kind && number == other.number &&
           address == other.address;
  }
};

/// An event after the last work that one thread has put on one stream.
struct Mark {
  Identity stream;
  /// A later mark of the same series follows this one.
  uint64_t series;
  std::shared_ptr<void> event = makeEvent();
  /// Set once something waits for the event, which must then stay where it is.
  std::atomic<bool> fixed = false;
};

/// A resource, and the work that it must outlast.
struct Held {
  std::shared_ptr<void> resource;
  /// A bit for each GPU whose default stream has used it.
  uint64_t defaultStreams = 0;
  std::vector<std::shared_ptr<Mark>> marks;

  bool isUnused(bool waits);
};

/// The deleter of a tracked owner.
struct Tracker {
  Held held;
  size_t bytes;
  /// The stream whose work the resource need not outlast.
  Identity home;

  void operator()(void *);
};

struct Ledger {
  /// Also guards the marks of what is still owned.
  std::mutex mutex;
  /// What has no owner left.
  std::deque<Held> waiting;
  std::atomic<size_t> count = 0;

  void push(Held held) {
    std::lock_guard lock(mutex);
    waiting.push_back(std::move(held));
    count = waiting.size();
  }
  Held pop() {
    std::lock_guard lock(mutex);
    if (waiting.empty())
      return {};
    Held held = std::move(waiting.front());
    waiting.pop_front();
    count = waiting.size();
    return held;
  }
};
} // namespace

static Ledger &getLedger() {
  // The child of a fork has no GPU, and a vanished thread may hold the lock.
  static Ledger *ledger = [] {
    pthread_atfork(nullptr, nullptr, [] { ledger = new Ledger; });
    return new Ledger;
  }();
  return *ledger;
}

static bool isBehind(const std::shared_ptr<Mark> &mark) {
  return hasPassed(mark->event.get());
}

bool Held::isUnused(bool waits) {
  if (defaultStreams == 0 && marks.empty())
    return true;
  const Driver &driver = getDriver();
  RelaxedCapture relaxed;
  while (defaultStreams != 0) {
    int device = __builtin_ctzll(defaultStreams);
    bool postponed = false;
    cleanUpOn(device, [&] {
      // The default stream is out of bounds while a blocking one is captured.
      int status;
      postponed =
          driver.cuStreamIsCapturing(nullptr, &status) == kImplicitCapture;
      if (postponed || driver.cuStreamQuery(nullptr) != kNotReady)
        return;
      marks.emplace_back(new Mark{{}, 0, recordEvent(nullptr)});
    });
    if (postponed)
      return false;
    defaultStreams &= defaultStreams - 1;
  }
  for (; !marks.empty(); marks.pop_back()) {
    if (waits)
      driver.cuEventSynchronize(marks.back()->event.get());
    else if (!isBehind(marks.back()))
      return false;
  }
  return true;
}

void Tracker::operator()(void *) {
  Held dropped = std::move(held);
  for (const auto &mark : dropped.marks)
    mark->fixed = true;
  if (!dropped.isUnused(/*waits=*/false))
    getLedger().push(std::move(dropped));
}

/// Gives up after `patience` that are still in use, and starts with the others
/// next time.
static void release(size_t patience, bool waits) {
  Ledger &ledger = getLedger();
  for (size_t left = ledger.count; left > 0 && patience > 0; --left) {
    if (Held held = ledger.pop(); !held.isUnused(waits)) {
      ledger.push(std::move(held));
      --patience;
    }
  }
}

void releaseUnused() {
  releaseWitnessed();
  release(SIZE_MAX, /*waits=*/false);
}

void waitAndReleaseUnused() {
  releaseWitnessed();
  release(SIZE_MAX, /*waits=*/true);
}

void releaseLater(std::shared_ptr<void> owner) {
  getLedger().push({std::move(owner)});
}

/// Sets `graph` if the stream is being captured.
static Identity identify(int device, void *stream, void **graph) {
  if (isDefault(stream))
    return {Identity::Default, uint64_t(device)};
  const Driver &driver = getDriver();
  int status;
  unsigned long long number = 0;
  check(driver.cuStreamGetCaptureInfo_v2(stream, &status, &number, graph,
                                         nullptr, nullptr),
        "query the stream");
  if (status != kCaptureActive)
    *graph = nullptr;
  // Asking a captured stream for its number would ruin the capture.
  if (status != 0)
    return {Identity::Capture, number, uintptr_t(stream)};
  RelaxedCapture relaxed;
  check(driver.cuStreamGetId(stream, &number), "query the stream");
  return {Identity::Stream, number};
}

std::shared_ptr<void> track(std::shared_ptr<void> resource, size_t bytes) {
  void *address = resource.get();
  return {address, Tracker{{std::move(resource)}, bytes}};
}

std::shared_ptr<void> track(std::shared_ptr<void> memory, size_t bytes,
                            int device, const InsumQueue &queue) {
  void *address = memory.get(), *graph;
  Identity home = identify(device, queue.stream, &graph);
  if (home.kind == Identity::Capture && !queue.allocatorKnowsGraphs)
    home = {};
  return {address, Tracker{{std::move(memory)}, bytes, home}};
}

/// This thread's mark for a stream, which it may move.
static std::shared_ptr<Mark> getMark(const Identity &stream) {
  // As many as PyTorch has of one priority.
  constexpr size_t kMostStreams = 32;
  static std::atomic<uint64_t> nextSeries = 1;
  thread_local std::deque<std::shared_ptr<Mark>> recent;
  for (std::shared_ptr<Mark> &mark : recent) {
    if (!(mark->stream == stream))
      continue;
    if (mark->fixed)
      mark.reset(new Mark{stream, mark->series});
    return mark;
  }
  if (recent.size() == kMostStreams)
    recent.pop_back();
  return recent.emplace_front(new Mark{stream, nextSeries++});
}

struct Uses::Pending {
  Identity stream;
  std::optional<Capture> capture;
  /// Outside a capture, those that are to get `mark`.
  std::vector<std::shared_ptr<void>> owners;
  std::shared_ptr<Mark> mark;
};

Uses::Uses(int device, const InsumQueue &queue) : device(device), queue(queue) {
  if (device == kHost)
    return;
  // Each witness is a question to the driver, so a warm call seldom asks.
  constexpr unsigned kCallsBetween = 256;
  if (thread_local unsigned calls = 0; ++calls % kCallsBetween == 0)
    releaseWitnessed();
  release(/*patience=*/2, /*waits=*/false);
}

void Uses::add(const std::shared_ptr<void> &owner) {
  Tracker *tracker =
      device == kHost ? nullptr : std::get_deleter<Tracker>(owner);
  if (!tracker)
    return;
  if (isDefault(queue.stream)) {
    uint64_t *streams = &tracker->held.defaultStreams, bit = uint64_t(1)
                                                             << device;
    if (!(__atomic_load_n(streams, __ATOMIC_RELAXED) & bit) &&
        !(tracker->home == Identity{Identity::Default, uint64_t(device)}))
      __atomic_fetch_or(streams, bit, __ATOMIC_RELAXED);
    return;
  }
  if (!pending) {
    void *graph = nullptr;
    Identity identity = identify(device, queue.stream, &graph);
    pending = std::make_unique<Pending>(Pending{identity});
    if (graph)
      pending->capture.emplace(graph, device, queue);
  }
  if (tracker->home == pending->stream)
    return;
  if (pending->capture) {
    pending->capture->keep(owner, tracker->bytes,
                           tracker->home.kind == Identity::Capture);
  } else if (pending->stream.kind == Identity::Stream) {
    if (!pending->mark) {
      pending->mark = getMark(pending->stream);
      pending->owners.reserve(8);
    }
    pending->owners.push_back(owner);
  }
}

Uses::~Uses() {
  if (!pending || !pending->mark)
    return;
  const std::shared_ptr<Mark> &mark = pending->mark;
  // This fails only on a GPU that runs nothing more.
  getDriver().cuEventRecord(mark->event.get(), queue.stream);
  std::lock_guard lock(getLedger().mutex);
  for (const std::shared_ptr<void> &owner : pending->owners) {
    auto &marks = std::get_deleter<Tracker>(owner)->held.marks;
    auto earlier =
        std::find_if(marks.begin(), marks.end(), [&](const auto &other) {
          return other->series == mark->series;
        });
    if (earlier != marks.end()) {
      *earlier = mark;
      continue;
    }
    // Streams and threads come and go, so their marks must not pile up.
    if (constexpr size_t kFew = 32; marks.size() >= kFew)
      marks.erase(std::remove_if(marks.begin(), marks.end(), isBehind),
                  marks.end());
    marks.push_back(mark);
  }
}

} // namespace insum::cuda
