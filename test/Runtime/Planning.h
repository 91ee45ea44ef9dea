//===- Planning.h - Tests in which the mock GPU plans -----------*- C++ -*-===//

#ifndef INSUM_TEST_RUNTIME_PLANNING_H
#define INSUM_TEST_RUNTIME_PLANNING_H

#include "CAPI/Handles.h"
#include "Calls.h"
#include "MockDriver.h"
#include "Runtime/Planning/Runner.h"
#include "insum/Runtime/Device.h"
#include "gtest/gtest.h"

namespace calls {

/// The host does the work of the kernels that plan.
class Planning : public testing::Test {
protected:
  static constexpr int kGpu = mock::kOrdinary;
  static constexpr const char *kProduct = "C[i,n] = A[i,k] * B[k,n]";

  void SetUp() override {
    if (!insum::canRunSteps(kGpu))
      GTEST_SKIP() << "this build plans on the host";
    mock::setEmulator(runStep);
  }
  void TearDown() override {
    mock::catchUp();
    mock::setSlow(false);
    mock::setEmulator(nullptr);
    mock::setDriverBytes(mock::kMemoryBytes);
    require(insumSynchronize());
    EXPECT_EQ(mock::takeFaults(), std::vector<std::string>());
    EXPECT_EQ(mock::countAllocations(), allocations);
  }

  static Array allocate(DType dtype, const insum::Shape &shape) {
    Array array = Array::allocate(dtype, shape);
    array.device = kGpu;
    return array;
  }

  static InsumQueue makeQueue() {
    void *stream = mock::createStream();
    return {stream, {mock::allocate, mock::release, stream}};
  }

  static bool isPlanned(const Sparse &sparse) {
    return sparse->pattern->getLastPlan() != nullptr;
  }

  static std::vector<int32_t> list(const std::optional<Array> &array) {
    const int32_t *first = array ? array->as<int32_t>() : nullptr;
    return {first, first + (array ? array->getNumElements() : 0)};
  }

  static void expectSameSlots(const insum::Plan &plan,
                              const insum::Plan &expected) {
    EXPECT_EQ(plan.valueShape, expected.valueShape);
    EXPECT_EQ(list(plan.sources), list(expected.sources));
    EXPECT_EQ(list(plan.positions), list(expected.positions));
    for (size_t number = 0; number < expected.coordinates.size(); ++number)
      EXPECT_EQ(list(plan.coordinates[number]),
                list(expected.coordinates[number]));
  }

  const InsumQueue queue = makeQueue();

private:
  static size_t runStep(const std::string &kernel, void **arguments) {
    using namespace insum::steps;
#define RUN(Step)                                                              \
  if (kernel == "insum_plan_" #Step) {                                         \
    Runner(insum::kHost)                                                       \
        .run(*static_cast<int64_t *>(arguments[1]),                            \
             *static_cast<Step *>(arguments[0]));                              \
    return sizeof(Step);                                                       \
  }
    INSUM_STEPS(RUN)
#undef RUN
    return 0;
  }

  const int allocations = mock::countAllocations();
};

} // namespace calls

#endif // INSUM_TEST_RUNTIME_PLANNING_H
