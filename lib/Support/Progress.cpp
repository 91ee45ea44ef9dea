//===- Progress.cpp - Signs of life during long work ----------------------===//

#include "insum/Support/Progress.h"
#include "insum/Support/Error.h"
#include "insum/Support/Interrupt.h"
#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <pthread.h>
#include <sys/ioctl.h>
#include <thread>
#include <unistd.h>
#include <vector>

namespace insum {

namespace {

/// The one line that all live activities share.
struct Terminal {
  std::mutex mutex;
  /// Oldest first.
  std::vector<const void *> activities;
  bool drawn = false;

  /// Never destroyed, since other threads may still work while the process
  /// exits.
  static Terminal &get() {
    static Terminal *terminal = [] {
      // A child inherits neither the threads nor the right to the line.
      pthread_atfork([] { get().mutex.lock(); }, [] { get().mutex.unlock(); },
                     [] {
                       get().activities.clear();
                       get().drawn = false;
                       get().mutex.unlock();
                     });
      return new Terminal;
    }();
    return *terminal;
  }

  /// Replaces the line. Its start is cut if need be, because a line that wraps
  /// cannot be erased.
  void draw(std::string text) {
    winsize size{};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
    size_t width = (size.ws_col ? size.ws_col : 80) - 1;
    if (text.size() > width)
      text.erase(0, text.size() - width);
    std::replace_if(
        text.begin(), text.end(), [](unsigned char c) { return c < ' '; }, ' ');
    drawn = !text.empty();
    text = "\r\033[K" + text;
    [[maybe_unused]] ssize_t written =
        write(STDERR_FILENO, text.data(), text.size());
  }
};

} // namespace

struct Progress::State {
  std::string activity;
  std::atomic<double> fraction = -1;
  pid_t process = getpid();
  bool ended = false;
  std::condition_variable wake;
  std::thread thread;

  void show() {
    using namespace std::chrono;
    // Signals are for the threads of the program.
    sigset_t signals;
    sigfillset(&signals);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);

    Terminal &terminal = Terminal::get();
    auto start = steady_clock::now();
    std::unique_lock lock(terminal.mutex);
    for (milliseconds pause(1000);
         !wake.wait_for(lock, pause, [&] { return ended; });
         pause = milliseconds(200)) {
      if (terminal.activities.back() != this)
        continue;
      double done = fraction.load(std::memory_order_relaxed);
      terminal.draw(
          concat(activity, ": ",
                 done >= 0 ? concat(int(std::min(done, 1.0) * 100), "%, ") : "",
                 (steady_clock::now() - start) / seconds(1), " s"));
    }
  }
};

Progress::Progress(std::string activity) {
  checkInterrupt();
  if (!isatty(STDERR_FILENO))
    return;
  state = std::make_unique<State>();
  state->activity = std::move(activity);
  Terminal &terminal = Terminal::get();
  std::lock_guard lock(terminal.mutex);
  terminal.activities.push_back(state.get());
  try {
    state->thread = std::thread(&State::show, state.get());
  } catch (const std::exception &) {
    // The work matters more than its display.
    terminal.activities.pop_back();
    state.reset();
  }
}

Progress::~Progress() {
  if (!state)
    return;
  if (state->process != getpid()) {
    // The thread stayed in the parent. Joining it, or destroying the condition
    // that it waits on, would never return.
    [[maybe_unused]] State *abandoned = state.release();
    return;
  }
  {
    Terminal &terminal = Terminal::get();
    std::lock_guard lock(terminal.mutex);
    auto &activities = terminal.activities;
    activities.erase(
        std::find(activities.begin(), activities.end(), state.get()));
    state->ended = true;
    if (terminal.drawn)
      terminal.draw("");
  }
  state->wake.notify_one();
  state->thread.join();
}

void Progress::update(double fraction) {
  checkInterrupt();
  if (state)
    state->fraction.store(fraction, std::memory_order_relaxed);
}

} // namespace insum
