//===- Kernels.cu - A kernel for each step --------------------------------===//
//
// Clang compiles this to PTX as freestanding C++, so no CUDA toolkit is needed.
// It does so for each step, as the driver compiles a whole file when it loads
// one.
//
//===----------------------------------------------------------------------===//

#include "Steps.h"

using namespace insum::steps;

template <typename Step>
static void run(const Step &step, int64_t count) {
  int64_t block = __nvvm_read_ptx_sreg_ctaid_x();
  if constexpr (kRunsInTeams<Step>) {
    using Shared = typename Step::Shared;
    [[clang::loader_uninitialized]] alignas(Shared) static char
        [[clang::address_space(3)]] memory[sizeof(Shared)];
    step(block, *(Shared *)memory);
  } else if (int64_t number = block * kTeamSize + __nvvm_read_ptx_sreg_tid_x();
             number < count) {
    step(number);
  }
}

extern "C" [[clang::nvptx_kernel]] void INSUM_KERNEL(const INSUM_STEP step,
                                                     int64_t count) {
  run(step, count);
}
