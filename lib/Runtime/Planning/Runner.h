//===- Runner.h - Running steps where a pattern is --------------*- C++ -*-===//

#ifndef INSUM_LIB_RUNTIME_PLANNING_RUNNER_H
#define INSUM_LIB_RUNTIME_PLANNING_RUNNER_H

#include "Steps.h"
#include "insum/Runtime/Awaited.h"
#include "insum/Runtime/Cuda.h"
#include "insum/Runtime/Kernels.h"
#include "insum/Runtime/Plan.h"

namespace insum::steps {

/// Loads the kernel of a step.
template <typename Step>
cuda::Kernel *findKernel();
#define INSUM_DECLARE(Step)                                                    \
  template <>                                                                  \
  cuda::Kernel *findKernel<Step>();
INSUM_STEPS(INSUM_DECLARE)
#undef INSUM_DECLARE

Entries getEntries(const Pattern &pattern);
/// `order` may be null.
Keys getKeys(const Pattern &pattern, int64_t mode, const int32_t *order);

/// Of a list or a matrix of i32 or i64.
Integers getIntegers(const Array &array);

/// Runs steps one after another, on a GPU or on the host.
class Runner {
public:
  /// On the side stream.
  explicit Runner(int device);
  /// On the stream of a call, with which its memory ends, unless what it keeps
  /// `lasts`.
  Runner(int device, const InsumQueue &queue, bool lasts)
      : device(device), stream(queue.stream), queue(&queue), lasts(lasts) {}

  template <typename Step>
  void run(int64_t count, Step step) {
    if (device != kHost && count > 0) {
      static cuda::Kernel *const kernel = findKernel<Step>();
      void *arguments[] = {&step, &count};
      cuda::launch(kernel,
                   kRunsInTeams<Step> ? count : (count - 1) / kTeamSize + 1,
                   kTeamSize, 0, stream, arguments);
    } else if constexpr (kRunsInTeams<Step>) {
      typename Step::Shared shared;
      for (int64_t team = 0; team < count; ++team)
        step(team, shared);
    } else {
      for (int64_t number = 0; number < count; ++number)
        step(number);
    }
  }

  /// Memory for as long as this lives.
  template <typename Element>
  Element *allocate(int64_t count, bool zeroed = false) {
    return static_cast<Element *>(
        allocateBytes(count * sizeof(Element), zeroed));
  }
  /// Arrays that last, in one allocation. They are ready after `finish`.
  std::vector<Array> keep(const std::vector<std::pair<DType, Shape>> &types);

  void clear(int32_t *words, int64_t count);
  struct SortKey {
    const int32_t *values;
    int64_t largest;
  };
  /// A stable order, with the last key foremost. It is null if all keys are 0.
  /// The rest of the sort's memory is free for the next step. It takes less if
  /// it may overwrite `count` words that are `spare`.
  const int32_t *sort(const std::vector<SortKey> &keys, int64_t count,
                      int32_t *spare = nullptr);
  /// Turns each value into the sum of those before it.
  void scan(int64_t *values, int64_t count);
  /// Waits for the steps so far.
  template <typename Element>
  std::vector<Element> read(Element *elements, int64_t count) {
    std::vector<Element> copy(count);
    readBytes(elements, copy.data(), count * sizeof(Element));
    return copy;
  }
  void finish();
  /// As `read`, for a few elements, with no wait.
  template <typename Element>
  Reading startReading(Element *elements, int64_t count) {
    return startReadingBytes(elements, count * sizeof(Element));
  }
  /// Keeps an array until steps that are not waited for have ended.
  void use(const Array &array);

private:
  void *allocateBytes(int64_t bytes, bool zeroed);
  void readBytes(void *from, void *to, int64_t bytes);
  Reading startReadingBytes(void *from, int64_t bytes);

  int device;
  void *stream = nullptr;
  const InsumQueue *queue = nullptr;
  bool lasts = true;
  std::optional<cuda::SideStream> side;
  std::vector<Array> held;
};

/// The order of SortedEntries, or null if it is the caller's. The entries may
/// be `sorted` along mode 0 already.
const int32_t *sortEntries(Runner &runner, const Pattern &pattern, bool sorted,
                           int64_t first, int32_t *spare = nullptr);

} // namespace insum::steps

#endif // INSUM_LIB_RUNTIME_PLANNING_RUNNER_H
