//===- RecentlyUsed.h - A bounded map that threads share ------------------===//

#ifndef INSUM_SUPPORT_RECENTLYUSED_H
#define INSUM_SUPPORT_RECENTLYUSED_H

#include "insum/Support/BriefLock.h"
#include <algorithm>
#include <map>
#include <memory>

namespace insum {

template <typename Key, typename Value>
class RecentlyUsed {
public:
  explicit RecentlyUsed(size_t capacity) : capacity(capacity) {}

  /// Calls `create`, outside the lock, if `key` is not held. Two threads may
  /// both do so, and then get the same value. A null result is not kept.
  template <typename Create>
  std::shared_ptr<const Value> get(const Key &key, Create create) {
    // Destroyed after the lock has gone.
    typename std::map<Key, Entry>::node_type evicted;
    auto lock = lockBriefly();
    if (auto found = entries.find(key); found != entries.end()) {
      found->second.used = ++clock;
      return found->second.value;
    }
    lock.unlock();
    std::shared_ptr<const Value> value = create();
    if (!value)
      return value;
    lock.lock();
    std::shared_ptr<const Value> kept =
        entries.try_emplace(key, Entry{value, ++clock}).first->second.value;
    if (entries.size() > capacity)
      evicted = entries.extract(
          std::min_element(entries.begin(), entries.end(),
                           [](const auto &left, const auto &right) {
                             return left.second.used < right.second.used;
                           }));
    lock.unlock();
    return kept;
  }

private:
  struct Entry {
    std::shared_ptr<const Value> value;
    uint64_t used;
  };
  size_t capacity;
  std::map<Key, Entry> entries;
  uint64_t clock = 0;
};

} // namespace insum

#endif // INSUM_SUPPORT_RECENTLYUSED_H
