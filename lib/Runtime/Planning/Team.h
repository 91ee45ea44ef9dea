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
template <typename Integer>
void keepMost(Integer &cell, Integer value) {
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
/// Adds 1 to the cell of `key`. Neighbours with one key share an atomic, and
/// get what it held in their order.
inline int32_t takeTicket(int32_t &cell, int32_t key) {
  uint32_t active = __nvvm_activemask(), lane = __nvvm_read_ptx_sreg_laneid();
  bool leads = __nvvm_shfl_sync_up_i32(active, key, 1, 0) != key || lane == 0 ||
               !(active >> (lane - 1) & 1);
  uint32_t leaders = __nvvm_vote_ballot_sync(active, leads);
  int leader = 31 - __builtin_clz(leaders & ~0U >> (31 - lane));
  uint64_t ends = (uint64_t(leaders) | ~uint64_t(active)) >> (lane + 1);
  int32_t first = leads ? fetchAdd(cell, 1 + __builtin_ctzll(ends)) : 0;
  return __nvvm_shfl_sync_idx_i32(active, first, leader, 31) + lane - leader;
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
template <typename Integer>
void keepMost(Integer &cell, Integer value) {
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
inline int32_t takeTicket(int32_t &cell, int32_t) { return cell++; }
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
#ifdef __NVPTX__
    int thread = __nvvm_read_ptx_sreg_tid_x();
    __syncthreads();
    int64_t own = get(thread), sum = own;
    for (int step = 1; step < 32; step *= 2) {
      uint32_t low = __nvvm_shfl_sync_up_i32(~0U, int32_t(sum), step, 0);
      int64_t high = __nvvm_shfl_sync_up_i32(~0U, int32_t(sum >> 32), step, 0);
      sum += thread % 32 >= step ? high << 32 | low : 0;
    }
    if (thread % 32 == 31)
      warps[thread / 32] = sum;
    __syncthreads();
    for (int warp = 0; warp < kTeamSize / 32; ++warp)
      sum += warp < thread / 32 ? warps[warp] : 0;
    cells[thread] = sum - own;
    if (thread == kTeamSize - 1)
      cells[kTeamSize] = sum;
    __syncthreads();
#else
    together([&](int thread) { cells[thread + 1] = get(thread); });
    cells[0] = 0;
    for (int thread = 0; thread < kTeamSize; ++thread)
      cells[thread + 1] += cells[thread];
#endif
  }
  /// `thread` may be one past the last.
  int64_t getBefore(int thread) const { return cells[thread]; }
  int64_t getTotal() const { return cells[kTeamSize]; }

private:
  int64_t cells[kTeamSize + 1];
  [[maybe_unused]] int64_t warps[kTeamSize / 32];
};

} // namespace insum::steps

#endif // INSUM_LIB_RUNTIME_PLANNING_TEAM_H
