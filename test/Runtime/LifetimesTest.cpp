//===- LifetimesTest.cpp - When a GPU's memory and code are freed ---------===//

#include "Calls.h"
#include "MockDriver.h"
#include "gtest/gtest.h"

using namespace calls;

namespace {

constexpr int kGpu = mock::kOrdinary;
constexpr const char *kProduct = "y[i] = A[i,k] * x[k]";

/// No test may wait for a stalled stream, ruin a capture, free what is in use,
/// or leave memory behind.
class Lifetimes : public testing::Test {
protected:
  void TearDown() override {
    mock::setCurrent(-1);
    require(insumSynchronize());
    EXPECT_EQ(mock::takeFaults(), std::vector<std::string>());
    EXPECT_EQ(countAllocations(), 0);
  }

  int countAllocations() const { return mock::countAllocations() - before; }
  static InsumQueue makeQueue(bool withAllocator = false) {
    InsumQueue queue{mock::createStream()};
    if (withAllocator)
      queue.allocator = {mock::allocate, mock::release, queue.stream};
    return queue;
  }

private:
  int before = mock::countAllocations();
};

/// The same with the driver's allocator and with a caller's.
class Allocators : public Lifetimes, public testing::WithParamInterface<bool> {
protected:
  static InsumQueue makeQueue() { return Lifetimes::makeQueue(GetParam()); }
};
INSTANTIATE_TEST_SUITE_P(Lifetimes, Allocators, testing::Bool());

TEST_P(Allocators, ATensorOutlivesEveryStreamThatItHasMet) {
  Call call(kProduct, {}, kGpu);
  InsumQueue first = makeQueue(), second = makeQueue();
  Sparse sparse = makeSparse(kGpu, first);
  mock::destroyStream(first.stream);
  mock::stall(second.stream);
  call.run(sparse, second);
  mock::destroyStream(second.stream);
  sparse.reset();
  EXPECT_GT(countAllocations(), 0);
  mock::finish(second.stream);
}

TEST_P(Allocators, ADropIgnoresTheStreamsThatNeverUsedTheTensor) {
  Call call(kProduct, {}, kGpu);
  InsumQueue loader = makeQueue(), busy = makeQueue();
  Sparse sparse = makeSparse(kGpu, loader);
  call.run(sparse, makeQueue());
  mock::stall(busy.stream);
  sparse.reset();
  EXPECT_EQ(countAllocations(), 0);
  mock::finish(busy.stream);
}

TEST_P(Allocators, ALaterCallFreesWhatABusyStreamNeeded) {
  Call call(kProduct, {}, kGpu), dense("y[i] = x[i]", {}, kGpu);
  for (const InsumQueue &queue : {makeQueue(), InsumQueue()}) {
    Sparse sparse = makeSparse(kGpu, makeQueue());
    mock::stall(queue.stream);
    call.run(sparse, queue);
    sparse.reset();
    dense.run(nullptr, queue);
    EXPECT_GT(countAllocations(), 0);
    // The stream is at once busy again, with other work.
    mock::finish(queue.stream);
    mock::stall(queue.stream);
    dense.run(nullptr, queue);
    EXPECT_EQ(countAllocations(), 0);
    mock::finish(queue.stream);
  }
}

TEST_P(Allocators, AGraphKeepsWhatIsDroppedDuringItsCapture) {
  for (const char *text : {kProduct, "y[i] = A[i,k] * K[k]",
                           "C[i,j] = A[i,k] * A[k,j]", "y[i] = A[i,i]"}) {
    InsumQueue side = makeQueue(), captured = makeQueue();
    auto call = std::make_unique<Call>(text, std::vector<InsumOption>(), kGpu);
    Sparse sparse = makeSparse(kGpu, side), other = makeSparse(kGpu, side);
    for (const Sparse &each : {sparse, other})
      call->run(each, side);
    call->run(other);
    mock::beginCapture(captured.stream);
    other.reset();
    call->run(sparse, captured);
    sparse.reset();
    call.reset();
    void *graph = mock::endCapture(captured.stream);
    require(insumSynchronize());
    EXPECT_GT(countAllocations(), 0) << text;
    mock::destroyGraph(graph);
    require(insumSynchronize());
    EXPECT_EQ(countAllocations(), 0) << text;
  }
}

TEST_F(Lifetimes, UserObjectsHoldOnlyWhatIsTooMuchForWitnesses) {
  InsumQueue queue = makeQueue(/*withAllocator=*/true);
  queue.allocator.allocate = mock::allocateForGraphs;
  queue.allocatorKnowsGraphs = 1;
  Call call(kProduct, {}, kGpu);
  // The second round needs the room that the first has given back.
  for (int round = 0; round < 2; ++round) {
    std::vector<void *> graphs;
    for (int graph = 0; graph < 100; ++graph) {
      Sparse sparse = makeSparse(kGpu, queue);
      call.run(sparse, queue);
      mock::beginCapture(queue.stream);
      call.run(sparse, queue);
      graphs.push_back(mock::endCapture(queue.stream));
    }
    require(insumSynchronize());
    EXPECT_EQ(mock::countUserObjects(graphs.front()), 0);
    EXPECT_EQ(mock::countUserObjects(graphs.back()), 1);
    std::for_each(graphs.begin(), graphs.end(), mock::destroyGraph);
    require(insumSynchronize());
    EXPECT_EQ(countAllocations(), 0);
  }
}

TEST_F(Lifetimes, NoWitnessHoldsMemoryOfAnotherCapture) {
  InsumQueue queue = makeQueue(/*withAllocator=*/true);
  queue.allocator.allocate = mock::allocateForGraphs;
  queue.allocatorKnowsGraphs = 1;
  Call call(kProduct, {}, kGpu);
  Sparse sparse = makeSparse(kGpu, queue);
  call.run(sparse, queue);
  Array values = makeDense({3 * kSide}, kGpu);
  InsumArray given = view(values);
  InsumSparse *made;
  mock::beginCapture(queue.stream);
  require(insumSparseWithValues(sparse.get(), &given, &queue, &made));
  Sparse fresh(made, insumSparseDestroy);
  void *first = mock::endCapture(queue.stream);
  mock::beginCapture(queue.stream);
  call.run(fresh, queue);
  void *second = mock::endCapture(queue.stream);
  EXPECT_EQ(mock::countUserObjects(second), 1);
  mock::destroyGraph(second);
  mock::destroyGraph(first);
}

TEST_P(Allocators, AGraphKeepsItsWorkspace) {
  Call call("y[I[p]] += H[p]", {}, kGpu);
  call.shape = {kSide};
  InsumQueue queue = makeQueue();
  mock::beginCapture(queue.stream);
  call.run(nullptr, queue);
  EXPECT_EQ(countAllocations(), GetParam() ? 1 : 0);
  mock::destroyGraph(mock::endCapture(queue.stream));
}

TEST_F(Lifetimes, ValuesGoStraightBackToTheAllocatorOfTheirOnlyStream) {
  InsumQueue queue = makeQueue(/*withAllocator=*/true);
  Call call(kProduct, {}, kGpu);
  Sparse pattern = makeSparse(kGpu, queue);
  call.run(pattern, queue);
  int kept = countAllocations();
  mock::stall(queue.stream);
  Array values = makeDense({3 * kSide}, kGpu);
  InsumArray given = view(values);
  InsumSparse *made;
  require(insumSparseWithValues(pattern.get(), &given, &queue, &made));
  call.run({made, insumSparseDestroy}, queue);
  EXPECT_EQ(countAllocations(), kept);
  mock::finish(queue.stream);
}

TEST_F(Lifetimes, AStreamFollowsTheOneThatPacksTheValues) {
  Call call(kProduct, {}, kGpu);
  InsumQueue packing = makeQueue(), other = makeQueue();
  Sparse sparse = makeSparse(kGpu);
  mock::stall(packing.stream);
  call.run(sparse, packing);
  call.run(sparse, other);
  EXPECT_TRUE(mock::followsStalledWork(other.stream));
  mock::finish(packing.stream);
}

TEST_F(Lifetimes, TimingFreesItsCopiesOfHostOperands) {
  Call call(kProduct, {{"target", "cuda"}});
  Sparse sparse = makeSparse();
  double seconds = 0;
  require(insumStatementTime(call.statement.get(),
                             call.getOperands(sparse).data(), &seconds));
  EXPECT_GT(seconds, 0);
}

TEST_F(Lifetimes, AGpuWithoutPoolsHasWorkspaces) {
  Call call("y[I[p]] += H[p]", {}, mock::kWithoutPools);
  call.shape = {kSide};
  InsumQueue queue = makeQueue();
  mock::stall(queue.stream);
  call.run(nullptr, queue);
  EXPECT_EQ(countAllocations(), 1);
  mock::finish(queue.stream);
  mock::beginCapture(queue.stream);
  call.run(nullptr, queue);
  EXPECT_EQ(countAllocations(), 1);
  mock::destroyGraph(mock::endCapture(queue.stream));
}

void runEmptyProgram(const char *arch) {
  constexpr const char *kProgram = R"(
    module attributes {gpu.container_module} {
      gpu.module @kernels { gpu.func @empty() kernel { gpu.return } }
      func.func @main(%stream: !llvm.ptr) {
        %1 = arith.constant 1 : index
        gpu.launch_func <%stream : !llvm.ptr> @kernels::@empty
            blocks in (%1, %1, %1) threads in (%1, %1, %1)
        return
      }
    })";
  InsumOption options[] = {{"target", "cuda"}, {"arch", arch}};
  require(insumRunProgram(kProgram, options, 2, nullptr, 0));
}

TEST_F(Lifetimes, CodeIsUnloadedOnceNoKernelNeedsIt) {
  runEmptyProgram("sm_80");
  int loaded = mock::countLibraries();
  mock::stall(nullptr);
  for (int round = 0; round < 3; ++round)
    runEmptyProgram("sm_80");
  EXPECT_EQ(mock::countLibraries(), loaded + 2);
  mock::finish(nullptr);
  runEmptyProgram("sm_80");
  EXPECT_EQ(mock::countLibraries(), loaded);
}

TEST_F(Lifetimes, HostOperandsGoToTheCurrentGpu) {
  mock::setCurrent(mock::kCurrent);
  int onFirst = mock::countLaunches(0);
  Call("y[i] = x[i]", {{"target", "cuda"}}).run(nullptr);
  runEmptyProgram("sm_80");
  EXPECT_EQ(mock::countLaunches(mock::kCurrent), 2);
  EXPECT_EQ(mock::countLaunches(0), onFirst);
  const char *name, *arch;
  require(insumDescribeGpu(INSUM_CURRENT_GPU, &name, &arch));
  EXPECT_EQ(name, "Mock " + std::to_string(mock::kCurrent));
}

TEST_F(Lifetimes, DescribingAGpuDoesNotOpenIt) {
  const char *name, *arch;
  require(insumDescribeGpu(mock::kNeverOpened, &name, &arch));
  require(insumSynchronize());
  EXPECT_FALSE(mock::isOpen(mock::kNeverOpened));
}

TEST_F(Lifetimes, AnOldDriverGetsPtxThatItKnows) {
  mock::setVersion(12000);
  mock::setCurrent(mock::kOldDriver);
  Call("y[i] = x[i]", {{"target", "cuda"}}).run(nullptr);
  EXPECT_EQ(mock::countLaunches(mock::kOldDriver), 1);
  EXPECT_THROW(runEmptyProgram("sm_90a"), std::runtime_error);
  EXPECT_STREQ(
      insumGetLastError(),
      "CUDA failed to compile the PTX: PTX 8.1 needs a driver for CUDA "
      "12.1, and this one is for 12.0\nthe log of the mock");
  mock::setVersion(12080);
}

} // namespace
