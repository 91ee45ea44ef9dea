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

/// A square matrix with as many entries in each row.
struct Matrix {
  const char *name;
  int64_t side, length;
  int64_t (*getColumn)(int64_t row, int64_t at);
  bool (*isExpected)(const insum::Format &format);
  bool isShuffled = false;
  /// If it is planned at once, when its coordinates have come.
  int waitsAtOnce = 2;
  /// The side of the blocks that it comes in, which the numbers above count.
  int64_t block = 1;

  int64_t countEntries() const { return side * length; }
  /// In f32.
  size_t countBytes() const { return 12 * countEntries(); }
};
inline void PrintTo(const Matrix &matrix, std::ostream *stream) {
  *stream << matrix.name;
}

inline bool isScattered(const insum::Format &format) {
  return format.block.empty() && !format.dense && !format.reordered;
}
inline bool hasBlocks(const insum::Format &format) {
  return !format.block.empty();
}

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

  Sparse makeMatrix(const Matrix &matrix, DType dtype) const {
    int64_t count = matrix.countEntries(), side = matrix.side * matrix.block;
    Array coords = allocate(DType::I32, {2, count});
    for (int64_t at = 0; at < count; ++at) {
      int64_t entry = matrix.isShuffled ? at * 7919 % count : at;
      int64_t row = entry / matrix.length;
      coords.as<int32_t>()[at] = int32_t(row);
      coords.as<int32_t>()[count + at] =
          int32_t(matrix.getColumn(row, entry % matrix.length));
    }
    Array values = allocate(dtype, {count * matrix.block * matrix.block});
    InsumArray coordsView = view(coords), valuesView = view(values);
    const int64_t shape[] = {side, side},
                  block[] = {matrix.block, matrix.block};
    InsumSparseParts parts{
        nullptr,    &coordsView, 0, shape, matrix.block > 1 ? block : nullptr,
        &valuesView};
    InsumSparse *made;
    require(insumSparseCreateFromParts(&parts, &queue, &made));
    return {made, insumSparseDestroy};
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
