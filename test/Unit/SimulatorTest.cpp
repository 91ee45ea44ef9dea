//===- SimulatorTest.cpp - The simulator, driven without MLIR -------------===//

#include "insum/Simulator/Simulator.h"

#include "../../lib/Simulator/Support.h"
#include "insum/Support/Error.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>
#include <thread>

using namespace insum::sim;

namespace {

constexpr uint32_t fullMask = ~0u;

/// Four sites in program order.
constexpr char sites[][4] = {"k:1", "k:2", "k:3", "k:4"};

/// A launch whose kernel is a function of the thread number. A fault abandons
/// the kernel's frames, so kernels here own nothing.
struct Simulation {
  int64_t blocks = 1;
  int threads = 32;
  uint64_t seed = 0;
  std::vector<Buffer> buffers;

  using Kernel = std::function<void(int)>;

  Counters run(Kernel kernel) const {
    void *arguments[] = {&kernel};
    auto entry = [](void **arguments) {
      (*static_cast<Kernel *>(arguments[0]))(
          insumSimReadRegister(SpecialRegister::Thread));
    };
    return insum::sim::run({"test", entry, arguments, blocks, threads,
                            /*sharedBytes=*/4096, /*loopBudget=*/1'000'000},
                           buffers, seed);
  }

  std::string fault(Kernel kernel) const {
    try {
      run(std::move(kernel));
    } catch (const insum::Error &error) {
      return error.what();
    }
    return "no fault";
  }
};

Address global(const void *pointer) {
  return reinterpret_cast<Address>(pointer);
}

Address shared(int offset) { return sharedWindow + dynamicSharedBase + offset; }

int load(Address address, Site site) {
  return *static_cast<int *>(insumSimLoad(address, 4, 4, site));
}

void store(Address address, int value, Site site) {
  *static_cast<int *>(insumSimStore(address, 4, 4, site)) = value;
}

uint32_t bitsOf(float value) {
  uint32_t bits;
  std::memcpy(&bits, &value, sizeof(bits));
  return bits;
}

#define EXPECT_FAULT(message, part)                                            \
  EXPECT_PRED_FORMAT2(testing::IsSubstring, part, message)

TEST(Simulator, SeedPermutesBlocksAndWarps) {
  auto order = [](uint64_t seed) {
    std::vector<int> warps;
    Simulation{37, 96, seed, {}}.run([&](int thread) {
      if (thread % 32 == 0)
        warps.push_back(insumSimReadRegister(SpecialRegister::Block) * 3 +
                        thread / 32);
    });
    return warps;
  };
  std::vector<int> first = order(0), again, all(37 * 3);
  std::thread other([&] { again = order(0); });
  EXPECT_NE(first, order(1));
  other.join();
  EXPECT_EQ(first, again);
  std::iota(all.begin(), all.end(), 0);
  std::sort(first.begin(), first.end());
  EXPECT_EQ(first, all);
}

TEST(Simulator, GlobalAccessesAreChecked) {
  alignas(16) int data[31] = {};
  Simulation simulation;
  simulation.buffers = {{"A", data, sizeof(data), false}};
  EXPECT_EQ(
      simulation.fault([&](int t) { load(global(data) + 4 * t, sites[0]); }),
      "k:1: kernel 'test', block 0, lane 31: out-of-bounds read of 4 bytes at "
      "offset 124 of buffer 'A', which has 124 bytes");
  EXPECT_FAULT(simulation.fault([&](int) { load(global(data) + 2, sites[0]); }),
               "misaligned read");
  EXPECT_FAULT(simulation.fault([&](int) { store(global(data), 1, sites[0]); }),
               "read-only");
}

TEST(Simulator, SectorsFollowLoopIterations) {
  alignas(16) int data[32] = {};
  Simulation simulation;
  simulation.buffers = {{"A", data, sizeof(data), true}};
  Counters counters = simulation.run([&](int t) {
    // Odd and even lanes take turns, so the warp makes two requests.
    for (int i = 0; i < 2; ++i) {
      if (t % 2 == i)
        load(global(data + t), sites[0]);
      insumSimLoop(sites[0], sites[1]);
    }
    // Lanes leave this loop at different times, and meet again after it.
    for (int i = 0; i < t % 3; ++i)
      insumSimLoop(sites[2], sites[2]);
    store(global(data + t), t, sites[3]);
  });
  EXPECT_EQ(counters.sectorsRead, 8u);
  EXPECT_EQ(counters.sectorsWritten, 4u);
}

TEST(Simulator, BankConflictsAreCountedByPhase) {
  auto conflicts = [](uint32_t bytes, int stride) {
    return Simulation()
        .run([&](int t) {
          insumSimStore(shared(t * stride), bytes, bytes, sites[0]);
        })
        .bankConflicts;
  };
  EXPECT_EQ(conflicts(2, 2), 0u);
  EXPECT_EQ(conflicts(4, 8), 1u);
  EXPECT_EQ(conflicts(4, 128), 31u);
  EXPECT_EQ(conflicts(8, 8), 0u);
  EXPECT_EQ(conflicts(16, 16), 0u);
  EXPECT_EQ(conflicts(16, 128), 28u);
}

TEST(Simulator, SharedMemoryNeedsTheRightBarrier) {
  auto exchange = [](int partner, const std::function<void(int)> &barrier) {
    return Simulation{2, 64, 0, {}}.fault([&](int t) {
      store(shared(4 * t), t, sites[0]);
      insumSimBarrier(sites[1]);
      load(shared(4 * (t ^ partner)), sites[2]);
      barrier(t);
      store(shared(4 * t), t, sites[3]);
    });
  };
  auto block = [](int) { insumSimBarrier("block"); };
  auto warp = [](int) { insumSimWarpBarrier(fullMask, "warp"); };
  auto pair = [](int t) { insumSimWarpBarrier(3u << (t & 30), "pair"); };
  EXPECT_FAULT(exchange(1, [](int) {}), "races with the write by lane");
  EXPECT_EQ(exchange(1, pair), "no fault");
  EXPECT_FAULT(exchange(2, pair), "races with the read by lane");
  EXPECT_EQ(exchange(2, warp), "no fault");
  EXPECT_FAULT(exchange(32, warp), "races with");
  EXPECT_EQ(exchange(32, block), "no fault");
}

TEST(Simulator, SharedMemoryStartsUnwritten) {
  bool first = true;
  EXPECT_FAULT((Simulation{2, 1, 0, {}}.fault([&](int) {
                 insumSimStore(shared(0), first ? 4 : 2, 2, sites[0]);
                 first = false;
                 load(shared(0), sites[1]);
               })),
               "which nothing wrote");
}

TEST(Simulator, AsyncCopiesLandAtTheirWait) {
  alignas(16) int data[2] = {7, 8};
  Simulation simulation{1, 1, 0, {{"A", data, sizeof(data), false}}};
  auto copyAndRead = [&](int offset, int expected) {
    return simulation.fault([&](int) {
      insumSimCopyAsync(shared(0), global(data), 16, 8, sites[0]);
      insumSimCommitGroup();
      insumSimCopyAsync(shared(16), 1, 16, 0, sites[1]);
      insumSimCommitGroup();
      insumSimWaitGroup(1);
      int value = load(shared(offset), sites[2]);
      EXPECT_EQ(value, expected);
    });
  };
  EXPECT_EQ(copyAndRead(4, 8), "no fault");
  EXPECT_EQ(copyAndRead(8, 0), "no fault");
  EXPECT_FAULT(copyAndRead(16, 0), "by lane 0 at k:2 has not landed");
}

TEST(Simulator, TeamsShuffleWhileDiverged) {
  uint32_t sums[32] = {};
  Simulation().run([&](int t) {
    // Team n of eight lanes reduces n times, so team 0 exits at once.
    for (int i = 0; i < t / 8; ++i) {
      uint32_t sum = t;
      for (int step = 4; step; step /= 2)
        sum += insumSimShuffle(ShuffleMode::Butterfly, 0xffu << (t & 24), sum,
                               step, 24 << 8 | 31, sites[0]);
      sums[t] += sum;
      insumSimLoop(sites[0], sites[1]);
    }
  });
  for (uint32_t t = 0; t < 32; ++t)
    EXPECT_EQ(sums[t], t / 8 * (t / 8 * 64 + 28));
}

TEST(Simulator, ShufflesStopAtTheSegment) {
  constexpr uint64_t inRange = uint64_t(1) << 32;
  Simulation().run([&](int t) {
    auto shuffle = [&](ShuffleMode mode, uint32_t offset, uint32_t clamp) {
      return insumSimShuffle(mode, fullMask, t, offset, 28 << 8 | clamp,
                             sites[0]);
    };
    EXPECT_EQ(shuffle(ShuffleMode::Up, 1, 0), t % 4 ? inRange + t - 1 : t);
    EXPECT_EQ(shuffle(ShuffleMode::Down, 2, 31),
              t % 4 < 2 ? inRange + t + 2 : t);
    EXPECT_EQ(shuffle(ShuffleMode::Index, 7, 31), inRange + (t | 3));
  });
}

TEST(Simulator, VotesIgnoreLanesThatHaveExited) {
  Simulation().run([](int t) {
    if (t >= 4)
      return;
    EXPECT_EQ(insumSimVote(VoteMode::All, fullMask, 1, sites[0]), 1u);
    EXPECT_EQ(insumSimVote(VoteMode::Ballot, fullMask, t % 2, sites[1]), 10u);
  });
}

TEST(Simulator, BadSynchronisationIsAFault) {
  Simulation simulation;
  EXPECT_FAULT(simulation.fault([](int t) {
    if (t < 16)
      insumSimBarrier(sites[0]);
  }),
               "only some lanes reach this barrier: lane 16 has exited");
  EXPECT_FAULT(simulation.fault([](int t) {
    if (t < 16)
      insumSimWarpBarrier(fullMask, sites[0]);
    insumSimBarrier(sites[1]);
  }),
               "deadlock: bar.warp.sync waits for lane 16");
  EXPECT_FAULT(simulation.fault([](int t) {
    insumSimShuffle(ShuffleMode::Butterfly, 3u << (t & 30), 0, 2, 31, sites[0]);
  }),
               "reads lane 2, which is outside its mask 0x3");
  EXPECT_FAULT(simulation.fault([](int) {
    for (;;)
      insumSimLoop(sites[0], sites[0]);
  }),
               "still looping after 1000000 iterations");
}

TEST(Simulator, GlobalAtomicsFlushSubnormals) {
  alignas(8) float data[2] = {0x1p-130f, 1};
  Simulation simulation{1, 1, 0, {{"C", data, sizeof(data), true}}};
  Counters counters = simulation.run([&](int) {
    insumSimReduceAddF32(global(data), 2, 0x1p-130f, 2, 0, 0, sites[0]);
    store(shared(0), 0, sites[1]);
    insumSimAtomicAddF32(shared(0), 0x1p-130f, sites[2]);
    EXPECT_EQ(uint32_t(load(shared(0), sites[3])), bitsOf(0x1p-130f));
  });
  EXPECT_EQ(data[0], 0);
  EXPECT_EQ(data[1], 3);
  EXPECT_EQ(counters.atomics, 2u);
}

TEST(Simulator, LoadedMatricesMultiply) {
  auto a = [](int m, int k) { return float((m * 5 + k * 3) % 17 - 8); };
  auto b = [](int k, int n) { return float((k * 7 + n * n) % 13 - 6); };
  Counters counters = Simulation().run([&](int t) {
    // Row-major bf16: A at offset 0 and B at offset 512.
    auto put = [](int offset, float value) {
      *static_cast<uint16_t *>(insumSimStore(shared(offset), 2, 2, sites[0])) =
          bitsOf(value) >> 16;
    };
    for (int i = t; i < 256; i += 32)
      put(2 * i, a(i / 16, i % 16));
    for (int i = t; i < 128; i += 32)
      put(512 + 2 * i, b(i / 8, i % 8));
    insumSimWarpBarrier(fullMask, sites[0]);

    uint32_t registers[10];
    insumSimLoadMatrix(shared(t % 16 * 32 + t / 16 * 16), 4, false, registers,
                       sites[1]);
    insumSimLoadMatrix(shared(512 + t * 16), 2, true, registers + 4, sites[2]);
    for (int i = 0; i < 4; ++i)
      registers[6 + i] = bitsOf(i);
    insumSimMma(MmaType::BF16, registers, sites[3]);

    for (int i = 0; i < 4; ++i) {
      float expected = i;
      for (int k = 0; k < 16; ++k)
        expected += a(t / 4 + i / 2 * 8, k) * b(k, t % 4 * 2 + i % 2);
      EXPECT_EQ(registers[i], bitsOf(expected));
    }
  });
  EXPECT_EQ(counters.mmas, 1u);
  // Rows of A are 32 bytes apart, so each of its matrices takes two wavefronts.
  EXPECT_EQ(counters.bankConflicts, 4u);
}

} // namespace
