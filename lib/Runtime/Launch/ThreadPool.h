//===- ThreadPool.h - The threads that CPU kernels run on -----------------===//

#ifndef INSUM_LIB_RUNTIME_LAUNCH_THREADPOOL_H
#define INSUM_LIB_RUNTIME_LAUNCH_THREADPOOL_H

#include <cstdint>
#include <functional>

namespace insum {

/// Calls `task(number, context)` for each number below `count`, on the cores
/// that the process may use, or on INSUM_NUM_THREADS threads. While another
/// thread is doing this, the caller works alone. May throw Interrupted.
void runInParallel(void (*task)(int64_t, void **), int64_t count,
                   void **context);
/// For a long task: whether that call has been interrupted.
bool shouldTaskStop();
/// How many threads there are.
int countThreads();

/// The same for a task that may throw. The first exception is thrown again, and
/// no task starts after it.
void forEachInParallel(int64_t count, const std::function<void(int64_t)> &task);
/// Calls `task(first, last)` on pieces of the numbers below `count`. They take
/// `steps` in all, and if those are few there is one piece.
void forEachPiece(int64_t count, int64_t steps,
                  const std::function<void(int64_t, int64_t)> &task);

} // namespace insum

#endif // INSUM_LIB_RUNTIME_LAUNCH_THREADPOOL_H
