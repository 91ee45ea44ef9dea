//===- ThreadsTest.cpp - Threads that all make the first call -------------===//

#include "../../lib/CAPI/Handles.h"
#include "Calls.h"
#include "MockDriver.h"
#include "gtest/gtest.h"
#include <atomic>
#include <filesystem>
#include <future>

using namespace calls;

namespace {

/// Gives the process an empty cache on disk.
class EmptyCache : public testing::Environment {
  void SetUp() override {
    ASSERT_TRUE(mkdtemp(folder.data()));
    setenv("INSUM_CACHE_DIR", folder.c_str(), /*replace=*/1);
  }
  void TearDown() override { std::filesystem::remove_all(folder); }

  std::string folder = testing::TempDir() + "insum-XXXXXX";
};
const auto *const cache = testing::AddGlobalTestEnvironment(new EmptyCache);

template <typename Work>
void runAtOnce(Work work) {
  constexpr int kThreads = 3;
  std::atomic<int> ready = 0;
  std::vector<std::future<void>> threads(kThreads);
  for (int thread = 0; thread < kThreads; ++thread)
    threads[thread] = std::async(std::launch::async, [&, thread] {
      for (++ready; ready < kThreads;)
        std::this_thread::yield();
      work(thread);
    });
  for (std::future<void> &thread : threads)
    thread.get();
}

/// The real numbers of a result, in row-major order.
std::vector<double> toNumbers(const Call::Result &result) {
  if (const Array &array = result.dense; !result.sparse) {
    const float *first = array.as<float>();
    return {first, first + array.getNumBytes() / getBytes(DType::F32)};
  }
  InsumSparseInfo info;
  insumSparseGetInfo(result.sparse.get(), &info);
  Array values = makeDense({info.entries});
  InsumArray destination = view(values);
  require(insumSparseCopyValues(result.sparse.get(), &destination, nullptr));
  std::vector<double> numbers(info.shape[0] * (info.rank > 1 ? kSide : 1));
  const auto *coords = static_cast<const int32_t *>(info.coords.data);
  for (int64_t entry = 0; entry < info.entries; ++entry)
    numbers[info.rank > 1 ? coords[entry] * kSide + coords[info.entries + entry]
                          : coords[entry]] += values.as<float>()[entry];
  return numbers;
}

std::vector<double> evaluate(const Call &call, const Sparse &sparse) {
  std::vector<InsumOperand> operands = call.getOperands(sparse);
  InsumOutputType type;
  require(insumStatementInfer(call.statement.get(), operands.data(), &type));
  bool complex = type.dtype == InsumC64;
  int64_t cells = insum::countElements({type.shape, type.shape + type.rank});
  std::vector<double> values(complex ? 2 * cells : cells), tolerances(cells);
  require(insumStatementEvaluateAs(call.statement.get(), operands.data(),
                                   complex ? InsumC128 : InsumF64,
                                   values.data(), tolerances.data()));
  return values;
}

struct Kind {
  const char *name, *text;
  insum::Shape shape;
};
void PrintTo(const Kind &kind, std::ostream *stream) { *stream << kind.text; }

const Kind kKinds[] = {
    {"dense", "C[i,n] = X[i,k] * B[k,n]"},
    {"sparse", "C[i,n] = A[i,k] * B[k,n]"},
    {"indirect", "y[I[p]] += x[p]", {kSide}},
    {"sum", "r[i] = b[i] - A[i,k] * x[k]"},
    {"join", "C[i,j] = A[i,k] * A[k,j]"},
    {"sparse_result", "S[i,j] = A[i,j] * X[i,c] * B[j,c]"},
    {"complex", "y[i] = A[i,k] * Z[k]"},
    {"affine", "y[i] = A[i+2,k] * x[k] * w[i+1]", {kSide - 2}},
    {"constant", "y[i] = X[i,k] * K[k]"},
};

class Cold : public testing::TestWithParam<std::tuple<Kind, std::string>> {};

TEST_P(Cold, ThreadsShareAStatementAndATensor) {
  const auto &[kind, target] = GetParam();
  bool mocked = target == "cuda";
  int device = mocked ? mock::kOrdinary : INSUM_HOST;
  int allocations = mock::countAllocations();
  int launches = mock::countLaunches(mock::kOrdinary);
  {
    Call call(kind.text, {{"target", target.c_str()}}, device);
    call.shape = kind.shape;
    Sparse sparse = makeSparse(device);
    std::vector<double> expected;
    if (!mocked)
      expected = evaluate(call, sparse);
    runAtOnce([&](int thread) {
      InsumQueue queue{mocked ? mock::createStream() : nullptr};
      for (const Sparse &each : {sparse, makeSparse(device, queue), sparse}) {
        Call::Result result = call.run(each, queue);
        if (!mocked)
          EXPECT_EQ(toNumbers(result), expected) << "on thread " << thread;
      }
    });
  }
  EXPECT_EQ(mock::takeFaults(), std::vector<std::string>());
  EXPECT_EQ(mock::countAllocations(), allocations);
  EXPECT_EQ(mock::countLaunches(mock::kOrdinary) > launches, mocked);
}

INSTANTIATE_TEST_SUITE_P(Threads, Cold,
                         testing::Combine(testing::ValuesIn(kKinds),
                                          testing::Values("cpu", "sim",
                                                          "cuda")),
                         [](const auto &each) {
                           return std::get<0>(each.param).name +
                                  ("_" + std::get<1>(each.param));
                         });

TEST(Threads, DropPlansThatOthersAreUsing) {
  // Each length selects entries of its own, and there are too many to keep.
  constexpr int64_t kLengths = 400;
  Sparse sparse = makeSparse(INSUM_HOST, {}, DType::F32, /*rows=*/kLengths);
  Call shared("y[i] = A[i+0,k] * x[k]", {{"result", "dense"}});
  shared.shape = {kLengths};
  std::vector<double> all = evaluate(shared, sparse);
  runAtOnce([&](int thread) {
    Call call = shared;
    for (int64_t round = 0; round < kLengths; round += 2) {
      int64_t length = kSide + (round + thread) % (kLengths - kSide);
      call.shape = {length};
      ASSERT_EQ(toNumbers(call.run(sparse)),
                std::vector(all.begin(), all.begin() + length));
    }
  });
  InsumSparseInfo info;
  insumSparseDescribe(sparse.get(), &info);
  EXPECT_LT(info.plans, 300);
}

TEST(Threads, ShareTheConversionOfATensor) {
  for (DType from : {DType::I8, DType::I64, DType::Bool}) {
    Sparse sparse = makeSparse(INSUM_HOST, {}, from);
    runAtOnce([&](int) {
      auto converted = sparse->convert(DType::F16, {});
      EXPECT_EQ(converted, sparse->convert(DType::F16, {}));
      EXPECT_EQ(converted->pattern, sparse->pattern);
      Array found = converted->getValues({}), given = sparse->getValues({});
      ASSERT_EQ(found.dtype, DType::F16);
      for (int64_t at = 0; at < given.shape[0]; ++at)
        EXPECT_EQ(loadFloat(found.data + 2 * at, DType::F16),
                  loadFloat(given.data + getBytes(from) * at, from));
    });
  }
}

} // namespace
