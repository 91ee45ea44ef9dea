//===- WaitsTest.cpp - How often planning waits for a GPU -----------------===//

#include "Planning.h"
#include <future>

using namespace calls;
using insum::Format;

namespace {

const Matrix kMatrices[] = {
    {"scattered", 8192, 3,
     [](int64_t row, int64_t at) { return (row + 5 * at) % 8192; },
     isScattered},
    {"small", 512, 3,
     [](int64_t row, int64_t at) { return (row + 5 * at) % 512; }, isScattered,
     /*isShuffled=*/false, /*waitsAtOnce=*/1},
    {"reordered", 8192, 4,
     [](int64_t row, int64_t at) { return row % 2048 + 2048 * at; },
     [](const Format &format) { return format.reordered; },
     /*isShuffled=*/false, /*waitsAtOnce=*/3},
    {"blocks", 1024, 64,
     [](int64_t row, int64_t at) { return row / 64 * 5 % 16 * 64 + at; },
     hasBlocks},
    {"dense", 256, 256, [](int64_t, int64_t at) { return at; },
     [](const Format &format) { return format.dense; }},
    {"given_blocks", 32, 2,
     [](int64_t row, int64_t at) { return row % 16 + 16 * at; }, hasBlocks,
     /*isShuffled=*/false, /*waitsAtOnce=*/1, /*block=*/16},
};

class Waits : public Planning, public testing::WithParamInterface<Matrix> {
protected:
  void SetUp() override {
    Planning::SetUp();
    mock::setSlow(!IsSkipped());
  }

  Sparse make() const { return makeMatrix(GetParam(), DType::F16); }

  /// Gives the waits of one product.
  int multiply(const Call &call, const Sparse &sparse,
               const InsumQueue &own) const {
    const InsumOperand operands[] = {{InsumOperandFresh, view(output)},
                                     {InsumOperandSparse, {}, sparse.get()},
                                     {InsumOperandDense, view(input)}};
    int before = mock::countWaits();
    require(insumStatementRun(call.statement.get(), operands, &own));
    return mock::countWaits() - before;
  }
  int multiply(const Sparse &sparse) const {
    return multiply(product, sparse, queue);
  }

  static bool isBusy(const insum::cuda::SideStream &side) {
    using namespace insum::cuda;
    return !hasPassed(recordEvent(side.getStream()).get());
  }

  /// Calls until one has begun work on the side stream, or has planned.
  void beginMeasuring(const Sparse &sparse) const {
    insum::cuda::SideStream side(kGpu);
    do {
      mock::catchUp();
      multiply(sparse);
    } while (!isBusy(side) && !isPlanned(sparse));
  }

  void expectHostsPlan(const Sparse &sparse) const {
    auto plan = sparse->pattern->getLastPlan();
    ASSERT_TRUE(plan);
    EXPECT_TRUE(GetParam().isExpected(plan->format)) << plan->format.str();
    // The host has another order of rows, and moves given blocks cell by cell.
    if (plan->format.reordered || GetParam().block > 1)
      return;
    expectSameSlots(*plan,
                    buildPlan(sparse->pattern->getOnHost(), plan->format));
  }

  const int64_t side = GetParam().side * GetParam().block;
  const Array input = allocate(DType::F16, {side, 1024});
  const Array output = allocate(DType::F16, {side, 1024});
  const Call product{kProduct, {}, kGpu};
};
INSTANTIATE_TEST_SUITE_P(Planning, Waits, testing::ValuesIn(kMatrices),
                         testing::PrintToStringParamName());

TEST_P(Waits, OneInAllIfTheGpuKeepsUp) {
  Sparse sparse = make();
  int waits = 0;
  for (; !isPlanned(sparse); mock::catchUp())
    waits += multiply(sparse);
  EXPECT_EQ(waits, 1);
  EXPECT_EQ(multiply(sparse), 0);
  expectHostsPlan(sparse);
}

TEST_P(Waits, OneInACallIfItFallsBehind) {
  Sparse sparse = make();
  EXPECT_EQ(multiply(sparse), 0);
  for (int calls = 0; calls < 100 && !isPlanned(sparse); ++calls)
    EXPECT_LE(multiply(sparse), 1);
  EXPECT_EQ(multiply(sparse), 0);
  expectHostsPlan(sparse);
}

TEST_P(Waits, FewIfItIsPlannedAtOnce) {
  Sparse sparse = make();
  mock::catchUp();
  Call call(kProduct, {{"deterministic", "true"}}, kGpu);
  EXPECT_EQ(multiply(call, sparse, queue), GetParam().waitsAtOnce);
  expectHostsPlan(sparse);
}

TEST_P(Waits, NoneForAPatternThatEndsWhileItIsMeasured) {
  int pinned = 0;
  for (int round = 0; round < 2; ++round) {
    pinned = mock::countPinned();
    Sparse sparse = make();
    beginMeasuring(sparse);
    int waits = mock::countWaits();
    sparse.reset();
    EXPECT_EQ(mock::countWaits(), waits);
  }
  EXPECT_EQ(mock::countPinned(), pinned);
}

TEST_P(Waits, ACaptureTakesOverWhatIsBeingMeasured) {
  Sparse sparse = make(), other = make();
  beginMeasuring(sparse);
  // This takes the buffers that the first was read into.
  beginMeasuring(other);
  for (const Sparse &each : {other, sparse}) {
    mock::beginCapture(queue.stream);
    multiply(each);
    mock::destroyGraph(mock::endCapture(queue.stream));
    expectHostsPlan(each);
  }
}

TEST_P(Waits, ThreadsShareTheMeasurements) {
  // The sanitizer cannot follow two threads through MLIR, so this compiles.
  for (Sparse first = make(); !isPlanned(first);)
    multiply(first);
  Sparse sparse = make();
  auto work = [&] {
    for (InsumQueue own = makeQueue(); !isPlanned(sparse);)
      multiply(product, sparse, own);
  };
  std::future<void> other = std::async(std::launch::async, work);
  work();
  other.get();
  expectHostsPlan(sparse);
}

TEST_P(Waits, EveryStreamFollowsAPlanThatIsStillBeingSent) {
  Sparse sparse = make();
  while (!isPlanned(sparse))
    multiply(sparse);
  InsumQueue other = makeQueue();
  auto plan = sparse->pattern->getLastPlan();
  insum::cuda::SideStream side(kGpu);
  sparse->pattern->getPlan(plan->format, kGpu, other);
  EXPECT_EQ(mock::followsStalledWork(other.stream), isBusy(side));
}

} // namespace
