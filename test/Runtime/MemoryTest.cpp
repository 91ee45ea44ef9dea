//===- MemoryTest.cpp - The GPU's memory that planning takes --------------===//

#include "Planning.h"

using namespace calls;
using insum::Format;

namespace {

int64_t scatter(int64_t row, int64_t at) { return (row + 5 * at) % 8192; }

const Matrix kMatrices[] = {
    {"sorted", 8192, 7, scatter, isScattered},
    {"shuffled", 8192, 7, scatter, isScattered, /*isShuffled=*/true},
    {"reordered", 8192, 8,
     [](int64_t row, int64_t at) { return row % 1024 + 1024 * at; },
     [](const Format &format) { return format.reordered; },
     /*isShuffled=*/true},
    {"blocks", 1024, 64,
     [](int64_t row, int64_t at) { return row / 64 * 5 % 16 * 64 + at; },
     hasBlocks},
};

class Memory : public Planning, public testing::WithParamInterface<Matrix> {
protected:
  Sparse make(const Matrix &matrix = GetParam()) const {
    return makeMatrix(matrix, DType::F32);
  }

  InsumResult multiply(const Call &call, const Sparse &sparse,
                       int64_t width = 1024) const {
    Array dense = allocate(DType::F32, {sparse->shape[0], width});
    Array output = allocate(DType::F32, dense.shape);
    const InsumOperand operands[] = {{InsumOperandFresh, view(output)},
                                     {InsumOperandSparse, {}, sparse.get()},
                                     {InsumOperandDense, view(dense)}};
    return insumStatementRun(call.statement.get(), operands, &queue);
  }

  /// Gives the most bytes that the call takes.
  size_t measure(const Call &call, const Sparse &sparse,
                 int64_t width = 1024) const {
    size_t before = mock::countBytes();
    mock::takePeakBytes();
    require(multiply(call, sparse, width));
    return mock::takePeakBytes() - before;
  }

  static void leaveRoom(size_t bytes) {
    require(insumSynchronize());
    mock::setDriverBytes(mock::countDriverBytes() + bytes);
  }

  const Call product{kProduct, {}, kGpu};
  const Call atOnce{kProduct, {{"deterministic", "true"}}, kGpu};
};
INSTANTIATE_TEST_SUITE_P(Planning, Memory, testing::ValuesIn(kMatrices),
                         testing::PrintToStringParamName());

TEST_P(Memory, APlanTakesAtMostTwiceTheMatrix) {
  for (const Call &call : {atOnce, Call("C[k,n] = A[i,k] * B[i,n]",
                                        {{"deterministic", "true"}}, kGpu)}) {
    Sparse sparse = make();
    EXPECT_LE(measure(call, sparse), 2 * GetParam().countBytes());
    EXPECT_TRUE(isPlanned(sparse));
  }
}

TEST_P(Memory, TheHostMakesTheSamePlanIfOnlyThatFits) {
  Sparse first = make(), second = make();
  require(multiply(atOnce, first));
  auto expected = first->pattern->getLastPlan();
  EXPECT_TRUE(GetParam().isExpected(expected->format))
      << expected->format.str();

  size_t kept = first->pattern->measurePlans().second +
                expected->format.reordered * 4 * GetParam().side;
  for (size_t room : {kept, kept + kept / 8}) {
    int refusals = mock::countRefusals();
    leaveRoom(room);
    require(multiply(atOnce, second));
    EXPECT_GT(mock::countRefusals(), refusals);
    auto plan = second->pattern->getLastPlan();
    EXPECT_EQ(plan->format, expected->format);
    expectSameSlots(*plan, *expected);
    EXPECT_EQ(list(plan->runs), list(expected->runs));
    for (const auto &array :
         {plan->runs, plan->sources, plan->positions, {plan->coordinates[0]}})
      EXPECT_TRUE(!array || array->device == kGpu);
    second = make();
  }
}

TEST_P(Memory, APlanThatCannotFitIsRefusedAndNothingIsLost) {
  Sparse sparse = make();
  leaveRoom(0);
  EXPECT_EQ(multiply(atOnce, sparse), InsumFailure);
  EXPECT_NE(std::string(insumGetLastError()).find("out of memory on GPU 0"),
            std::string::npos);
  require(multiply(product, sparse));
  leaveRoom(2 * GetParam().countBytes());
  require(multiply(atOnce, sparse));
  auto plan = sparse->pattern->getLastPlan();
  EXPECT_TRUE(GetParam().isExpected(plan->format)) << plan->format.str();
}

TEST_F(Memory, ANewPatternRunsUnplannedUntilThereIsRoom) {
  const Matrix &matrix = kMatrices[0];
  Sparse sparse = make(matrix);
  int calls = 0;
  for (Sparse other = make(matrix); !isPlanned(other); ++calls)
    require(multiply(product, other));
  leaveRoom(0);
  for (int call = 0; call < 2 * calls; ++call)
    require(multiply(product, sparse));
  EXPECT_FALSE(isPlanned(sparse));
  leaveRoom(3 * matrix.countBytes());
  for (int call = 0; call < 2 * calls; ++call)
    require(multiply(product, sparse));
  EXPECT_TRUE(isPlanned(sparse));
}

TEST_F(Memory, ALongSortInACallTakesAtMostTwiceTheMatrix) {
  const Matrix matrix{"long",  1 << 16,     8,
                      scatter, isScattered, /*isShuffled=*/true};
  Sparse sparse = make(matrix);
  EXPECT_LE(measure(product, sparse, /*width=*/1), 2 * matrix.countBytes());
  EXPECT_FALSE(isPlanned(sparse));
}

} // namespace
