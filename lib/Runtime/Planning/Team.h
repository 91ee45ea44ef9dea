//===- Team.h - What a step of planning is written with ---------*- C++ -*-===//
//
// A step is a struct that is called once for each number below a count, in any
// order and at once. One that declares `Shared` is called for a whole team of
// threads, with that much memory, uninitialised. The same code is compiled for
// GPUs and for the host, where it stands in for them under the simulator.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_LIB_RUNTIME_PLANNING_TEAM_H
#define INSUM_LIB_RUNTIME_PLANNING_TEAM_H

// A GPU has no C++ library.
#include <stdint.h> // NOLINT(modernize-deprecated-headers)

namespace insum::steps {

constexpr int kTeamSize = 256;

#ifdef __NVPTX__
inline int32_t fetchAdd(int32_t &cell, int32_t value) {
  return __scoped_atomic_fetch_add(&cell, value, __ATOMIC_RELAXED,
                                   __MEMORY_SCOPE_DEVICE);
}
inline void keepMost(int32_t &cell, int32_t value) {
  __scoped_atomic_fetch_max(&cell, value, __ATOMIC_RELAXED,
                            __MEMORY_SCOPE_DEVICE);
}
inline void setBit(uint32_t *words, uint32_t bit) {
  __scoped_atomic_fetch_or(words + bit / 32, 1U << bit % 32, __ATOMIC_RELAXED,
                           __MEMORY_SCOPE_DEVICE);
}
/// Stores `value` if the cell is 0, and gives what it held.
inline int32_t claim(int32_t &cell, int32_t value) {
  int32_t held = 0;
  __scoped_atomic_compare_exchange_n(&cell, &held, value, false,
                                     __ATOMIC_RELAXED, __ATOMIC_RELAXED,
                                     __MEMORY_SCOPE_DEVICE);
  return held;
}
/// Calls `body` with each thread of the team, between two barriers. Outside it,
/// all the threads must take one path, and write nothing.
template <typename Body>
void together(Body body) {
  __syncthreads();
  body(__nvvm_read_ptx_sreg_tid_x());
  __syncthreads();
}
#else
inline int32_t fetchAdd(int32_t &cell, int32_t value) {
  cell += value;
  return cell - value;
}
inline void keepMost(int32_t &cell, int32_t value) {
  cell = cell < value ? value : cell;
}
inline void setBit(uint32_t *words, uint32_t bit) {
  words[bit / 32] |= 1U << bit % 32;
}
inline int32_t claim(int32_t &cell, int32_t value) {
  int32_t held = cell;
  cell = held == 0 ? value : held;
  return held;
}
/// Backwards, so that a test shows a step that counts on the order.
template <typename Body>
void together(Body body) {
  for (int thread = kTeamSize - 1; thread >= 0; --thread)
    body(thread);
}
#endif

template <typename Step, typename = void>
inline constexpr bool kRunsInTeams = false;
template <typename Step>
inline constexpr bool
    kRunsInTeams<Step, decltype(void(sizeof(typename Step::Shared)))> = true;

constexpr int64_t getLeast(int64_t left, int64_t right) {
  return left < right ? left : right;
}

/// The first number below `count` for which `holds`, or else `count`. It must
/// hold for all that follow.
template <typename Holds>
int64_t findFirst(int64_t count, Holds holds) {
  int64_t low = 0;
  while (low < count) {
    int64_t middle = (low + count) >> 1;
    if (holds(middle))
      count = middle;
    else
      low = middle + 1;
  }
  return low;
}

/// The sums of what comes before each thread of a team.
class TeamScan {
public:
  template <typename Get>
  void run(Get get) {
    together([&](int thread) { cells[thread] = get(thread); });
    together([&](int thread) {
      if (thread < kSide)
        parts[thread] = scan(cells + thread * kSide);
    });
    together([&](int thread) {
      if (thread == 0)
        total = scan(parts);
    });
  }
  int64_t getBefore(int thread) const {
    return parts[thread / kSide] + cells[thread];
  }
  int64_t getTotal() const { return total; }

private:
  static constexpr int kSide = 16;
  static int64_t scan(int64_t *values) {
    int64_t sum = 0;
    for (int at = 0; at < kSide; ++at) {
      int64_t value = values[at];
      values[at] = sum;
      sum += value;
    }
    return sum;
  }

  int64_t cells[kTeamSize], parts[kSide], total;
};

} // namespace insum::steps

#endif // INSUM_LIB_RUNTIME_PLANNING_TEAM_H
