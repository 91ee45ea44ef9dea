//===- Simulator.cpp - Running GPU kernels on the CPU ---------------------===//

#include "insum/Simulator/Simulator.h"

#include "Block.h"
#include "Permutation.h"
#include "insum/Support/Interrupt.h"

using namespace insum;
using namespace insum::sim;

/// Refuses what an H100 would refuse, except that an empty grid does nothing.
static void checkLimits(const Launch &launch) {
  auto check = [&](const char *what, int64_t value, int64_t low, int64_t high) {
    if (value < low || value > high)
      fail("kernel '", launch.name, "' is launched with ", value, " ", what,
           ", expected ", low, " to ", high);
  };
  check("blocks", launch.blocks, 0, INT32_MAX);
  check("threads", launch.threads, 1, 1024);
  check("bytes of shared memory", launch.sharedBytes, 0, 227 * 1024);
}

Counters sim::run(const Launch &launch, const std::vector<Buffer> &buffers,
                  uint64_t seed) {
  checkLimits(launch);
  Block block(launch, buffers);
  Permutation order(launch.blocks, seed);
  try {
    for (int64_t turn = 0; turn < launch.blocks; ++turn) {
      checkInterrupt();
      block.run(order[turn], deriveSeed(seed, turn));
    }
  } catch (const Fault &fault) {
    fail(fault.origin.site, ": kernel '", launch.name, "', block ", block.index,
         ", lane ", fault.origin.thread, ": ", fault.message);
  }
  return block.counters;
}

std::vector<std::pair<const char *, void *>> sim::supportSymbols() {
#define SYMBOL(function)                                                       \
  {                                                                            \
    #function, reinterpret_cast<void *>(&(function))                           \
  }
  return {
      SYMBOL(insumSimReadRegister),
      SYMBOL(insumSimBarrier),
      SYMBOL(insumSimPartialBarrier),
      SYMBOL(insumSimLoop),
      SYMBOL(insumSimFaultIf),
      SYMBOL(insumSimAssertFail),
      SYMBOL(insumSimLoad),
      SYMBOL(insumSimStore),
      SYMBOL(insumSimAtomic),
      SYMBOL(insumSimAtomicAddF32),
      SYMBOL(insumSimReduceAddF32),
      SYMBOL(insumSimAllocate),
      SYMBOL(insumSimCopyAsync),
      SYMBOL(insumSimCommitGroup),
      SYMBOL(insumSimWaitGroup),
      SYMBOL(insumSimShuffle),
      SYMBOL(insumSimVote),
      SYMBOL(insumSimWarpBarrier),
      SYMBOL(insumSimLoadMatrix),
      SYMBOL(insumSimMma),
      SYMBOL(insumSimSparseMma),
      SYMBOL(insumSimWgmma),
      SYMBOL(insumSimWgmmaCommit),
      SYMBOL(insumSimWgmmaWait),
      SYMBOL(insumSimMbarrierInit),
      SYMBOL(insumSimMbarrierArrive),
      SYMBOL(insumSimMbarrierArriveAfterCopies),
      SYMBOL(insumSimMbarrierWait),
      SYMBOL(insumSimFenceAsyncProxy),
      SYMBOL(insumSimCopyBox),
      SYMBOL(insumSimEncodeTensorMap),
  };
#undef SYMBOL
}
