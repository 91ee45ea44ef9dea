//===- SortedEntries.h - The entries of a pattern, in a format's order ----===//

#ifndef INSUM_LIB_RUNTIME_PLANS_SORTEDENTRIES_H
#define INSUM_LIB_RUNTIME_PLANS_SORTEDENTRIES_H

#include "insum/Runtime/Plan.h"
#include "insum/Support/Error.h"

namespace insum {

/// Entries in the order of one mode, then of the others, then of the caller.
/// With a block, coordinates count blocks. `Int` holds any coordinate or entry.
template <typename Int>
struct SortedEntries {
  /// Throws if `block` does not suit the pattern.
  SortedEntries(const Pattern &pattern, const Shape &block, int64_t firstMode);

  int64_t size() const { return entries.size(); }

  /// The modes in the order of sorting. `lengths` and `coordinates` follow it.
  Shape modes;
  Shape lengths;
  std::vector<std::vector<Int>> coordinates;
  /// Positions in the pattern.
  std::vector<Int> entries;
  /// Whether an entry has other coordinates than the one before it.
  std::vector<uint8_t> differs;
};

extern template struct SortedEntries<int32_t>;
extern template struct SortedEntries<int64_t>;

inline int64_t divideUp(int64_t dividend, int64_t divisor) {
  return dividend / divisor + (dividend % divisor != 0);
}

/// Whether a table of `length` counters is cheap next to `count` entries.
inline bool suitsCounting(int64_t length, int64_t count) {
  return length / 4 <= count;
}

/// Calls `work` with a zero of the narrowest `Int` that suits `pattern`, and
/// reports a lack of memory as an error.
template <typename Work>
auto withEntryType(const Pattern &pattern, Work work) {
  try {
    if (pattern.coords.dtype == DType::I32 &&
        pattern.getNumEntries() <= INT32_MAX)
      return work(int32_t());
    return work(int64_t());
  } catch (const std::bad_alloc &) {
    fail("out of memory while arranging the ", pattern.getNumEntries(),
         " entries of a sparse tensor");
  }
}

/// Calls `work` with a pointer to the coordinates of `mode`, in their own type.
template <typename Work>
void withCoordinates(const Pattern &pattern, int64_t mode, Work work) {
  int64_t offset = mode * pattern.getNumEntries();
  if (pattern.coords.dtype == DType::I32)
    work(pattern.coords.as<const int32_t>() + offset);
  else
    work(pattern.coords.as<const int64_t>() + offset);
}

} // namespace insum

#endif // INSUM_LIB_RUNTIME_PLANS_SORTEDENTRIES_H
