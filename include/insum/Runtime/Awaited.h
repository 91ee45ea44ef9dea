//===- Awaited.h - What a GPU is still finding out --------------*- C++ -*-===//

#ifndef INSUM_RUNTIME_AWAITED_H
#define INSUM_RUNTIME_AWAITED_H

#include <functional>
#include <memory>
#include <vector>

namespace insum {

/// A few bytes on their way to the host. It may be dropped before they come.
struct Reading {
  static constexpr size_t kMostBytes = 1 << 16;

  /// Begins the copy on a stream of the current GPU, and waits for nothing.
  static Reading start(const void *from, size_t count, void *stream);
  /// Waits, unless the event has passed.
  const void *get() const;

  /// They are there only after `get`.
  std::shared_ptr<std::vector<char>> bytes;
  /// Null if they were on the host.
  std::shared_ptr<void> event;
};

template <typename Value>
struct Awaited {
  Value get() const { return interpret(reading.get()); }

  Reading reading;
  std::function<Value(const void *)> interpret;
};

} // namespace insum

#endif // INSUM_RUNTIME_AWAITED_H
