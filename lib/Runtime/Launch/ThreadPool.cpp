//===- ThreadPool.cpp - The threads that CPU kernels run on ---------------===//
//
// OpenMP's runtimes hang in the child of a fork, and clash with the copies that
// other libraries bring, hence this small pool.
//
// A thread starts with the same share of each job, so it mostly reads what it
// has itself written in the job before. It then helps with the other shares.
//
//===----------------------------------------------------------------------===//

#include "ThreadPool.h"
#include "insum/Support/Interrupt.h"
#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <pthread.h>
#include <sched.h>
#include <thread>
#include <utility>
#include <vector>

namespace insum {
namespace {
/// The tasks from `next` to `end` are yet to be taken.
struct alignas(64) Share {
  std::atomic<int64_t> next;
  int64_t end;
};

struct Job {
  void (*task)(int64_t, void **);
  void **context;
  int64_t count, chunk;
  std::atomic<bool> stopped = false;

  bool shouldStop();
  void work(Share &share);
  void workAlone() {
    Share all{0, count};
    work(all);
  }
};

class Pool {
public:
  Pool();
  void run(Job &job);

  int threads = 1;

private:
  void serve(int thread);
  void work(Job &job, int thread);

  std::atomic<bool> busy = false;
  std::mutex mutex;
  std::condition_variable wake;
  std::atomic<Job *> current = nullptr;
  std::atomic<uint64_t> generation = 0;
  /// The threads that may be looking at `current`.
  std::atomic<int> active = 0;
  std::vector<Share> shares;
};
} // namespace

/// The job that this thread has a task of.
static thread_local Job *running;

bool Job::shouldStop() {
  if (stopped.load(std::memory_order_relaxed))
    return true;
  // Only the thread of the call is ever interrupted, and it tells the others.
  if (!isInterrupted())
    return false;
  stopped = true;
  return true;
}

void Job::work(Share &share) {
  Job *outer = std::exchange(running, this);
  for (int64_t first; !stopped && share.next < share.end &&
                      (first = share.next.fetch_add(chunk)) < share.end;)
    for (int64_t number = first;
         number < std::min(first + chunk, share.end) && !shouldStop(); ++number)
      task(number, context);
  running = outer;
}

bool shouldTaskStop() { return running && running->shouldStop(); }

Pool::Pool() {
  cpu_set_t cores;
  if (const char *text = std::getenv("INSUM_NUM_THREADS"))
    threads = std::clamp<long>(std::strtol(text, nullptr, 10), 1, 1024);
  else if (sched_getaffinity(0, sizeof(cores), &cores) == 0)
    threads = CPU_COUNT(&cores);
}

void Pool::work(Job &job, int thread) {
  for (int other = 0; other < threads; ++other)
    job.work(shares[(thread + other) % threads]);
}

void Pool::serve(int thread) {
  // Signals are the application's, so its own threads should get them.
  sigset_t signals;
  sigfillset(&signals);
  sigdelset(&signals, SIGSEGV);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  for (uint64_t seen = 0;;) {
    // Waking takes longer than a small kernel, and kernels come in bursts.
    auto deadline =
        std::chrono::steady_clock::now() + std::chrono::microseconds(100);
    while (generation == seen && std::chrono::steady_clock::now() < deadline)
      std::this_thread::yield();
    if (generation == seen) {
      std::unique_lock lock(mutex);
      wake.wait(lock, [&] { return generation != seen; });
    }
    seen = generation;
    ++active;
    if (Job *job = current)
      work(*job, thread);
    --active;
  }
}

void Pool::run(Job &job) {
  job.chunk = std::max<int64_t>(1, job.count / (64 * threads));
  if (threads == 1 || busy.exchange(true))
    return job.workAlone();
  auto release = [](std::atomic<bool> *flag) { *flag = false; };
  std::unique_ptr<std::atomic<bool>, decltype(release)> turn(&busy, release);
  if (shares.empty()) {
    shares = std::vector<Share>(threads);
    for (int thread = 1; thread < threads; ++thread)
      std::thread([this, thread] { serve(thread); }).detach();
  }
  int64_t end = 0;
  for (int thread = 0; thread < threads; ++thread) {
    shares[thread].next = end;
    end += job.count / threads + (thread < job.count % threads);
    shares[thread].end = end;
  }
  {
    std::lock_guard lock(mutex);
    current = &job;
    ++generation;
  }
  wake.notify_all();
  work(job, 0);
  current = nullptr;
  for (; active > 0; std::this_thread::yield())
    job.shouldStop();
}

static Pool &getPool() {
  // The child of a fork has none of the threads, so it abandons their pool.
  static Pool *pool = [] {
    pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
    return new Pool;
  }();
  return *pool;
}

int countThreads() { return getPool().threads; }

void runInParallel(void (*task)(int64_t, void **), int64_t count,
                   void **context) {
  Job job{task, context, count, /*chunk=*/1};
  if (count == 1)
    job.workAlone();
  else
    getPool().run(job);
  if (job.stopped)
    throw Interrupted();
}

void forEachInParallel(int64_t count,
                       const std::function<void(int64_t)> &task) {
  std::atomic<bool> failed = false;
  std::exception_ptr failure;
  auto attempt = [&](int64_t number) {
    try {
      if (!failed)
        task(number);
    } catch (...) {
      if (!failed.exchange(true))
        failure = std::current_exception();
    }
  };
  void *context = &attempt;
  runInParallel(
      [](int64_t number, void **context) {
        (*static_cast<decltype(attempt) *>(*context))(number);
      },
      count, &context);
  if (failure)
    std::rethrow_exception(failure);
}

void forEachPiece(int64_t count, int64_t steps,
                  const std::function<void(int64_t, int64_t)> &task) {
  constexpr int64_t kLeastSteps = 1 << 14;
  int64_t pieces = std::clamp<int64_t>(std::min(count, steps / kLeastSteps), 1,
                                       8 * int64_t(countThreads()));
  forEachInParallel(pieces, [&](int64_t piece) {
    task(count * piece / pieces, count * (piece + 1) / pieces);
  });
}

} // namespace insum
