//===- Interrupt.cpp - Stopping long work when the user asks --------------===//

#include "insum/Support/Interrupt.h"
#include <atomic>
#include <cstdint>
#include <ctime>

namespace insum {

static constexpr int64_t kNever = -1, kNotStarted = 0, kMilliseconds = 100;

static std::atomic<int (*)()> shouldStop;
/// When this thread next asks, in milliseconds.
static thread_local int64_t deadline = kNever;

void setInterruptCheck(int (*check)()) { shouldStop = check; }

void allowInterrupts() { deadline = shouldStop ? kNotStarted : kNever; }

bool isInterrupted() {
  int64_t due = deadline;
  if (due == kNever)
    return false;
  timespec time;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  int64_t now = time.tv_sec * 1000 + time.tv_nsec / 1000000;
  if (now < due)
    return false;
  deadline = now + kMilliseconds;
  auto check = shouldStop.load();
  return due != kNotStarted && check && check();
}

void checkInterrupt() {
  if (isInterrupted())
    throw Interrupted();
}

} // namespace insum
