//===- Runner.cpp - Running steps where a pattern is ----------------------===//

#include "Runner.h"
#include "Runtime/Plans/SortedEntries.h"
#include "insum/Runtime/Device.h"
#include <algorithm>
#include <cstring>

asm(".pushsection .rodata.insumStepKernels, \"a\"\n"
    ".globl insumStepKernels\n"
    ".hidden insumStepKernels\n"
    "insumStepKernels:\n"
    ".incbin \"" INSUM_STEP_KERNELS "\"\n"
    ".byte 0\n"
    ".popsection");
/// The PTX of Kernels.cu, which is empty in a build without Clang.
extern "C" const char insumStepKernels[];

namespace insum {

bool canRunSteps(int device) {
  return device == kHost || insumStepKernels[0] != 0;
}

bool suitsSteps(const Shape &shape, int64_t entries, int device) {
  // The host plans fewer in less time than the launches take.
  constexpr int64_t kFewest = 1 << 12;
  int64_t longest = *std::max_element(shape.begin(), shape.end());
  return entries >= kFewest && entries <= INT32_MAX / 8 &&
         suitsCounting(longest, entries) && shape.size() <= steps::kMostModes &&
         canRunSteps(device);
}

namespace steps {

Entries getEntries(const Pattern &pattern) {
  Entries entries{pattern.coords.as<int32_t>(), pattern.getNumEntries(),
                  int32_t(pattern.getNumModes())};
  std::copy(pattern.shape.begin(), pattern.shape.end(), entries.lengths);
  return entries;
}

Keys getKeys(const Pattern &pattern, int64_t mode, const int32_t *order) {
  int64_t count = pattern.getNumEntries();
  return {pattern.coords.as<int32_t>() + mode * count, order, count};
}

Integers getIntegers(const Array &array) {
  return {array.data,
          {array.getRank() > 1 ? array.strides[0] : 0, array.strides.back()},
          array.dtype == DType::I64};
}

Runner::Runner(int device) : device(device) {
  if (device != kHost)
    side.emplace(device);
}

cuda::Kernel *Runner::findKernel(const char *name) {
  return cuda::Kernels::getPermanent().find(insumStepKernels, name);
}

void *Runner::allocateBytes(int64_t bytes, bool zeroed) {
  int64_t words = divideUp(bytes, 4);
  held.push_back(side ? side->allocateScratch(words, zeroed)
                      : Array::allocate(DType::I32, {words}));
  if (zeroed && !side)
    std::memset(held.back().data, 0, bytes);
  return held.back().data;
}

std::vector<Array>
Runner::keep(const std::vector<std::pair<DType, Shape>> &types) {
  std::vector<Array> arrays;
  Shape starts = {0};
  for (const auto &[dtype, shape] : types) {
    arrays.push_back(
        {nullptr, dtype, shape, getRowMajorStrides(shape), device});
    starts.push_back(starts.back() +
                     divideUp(arrays.back().getNumBytes(), 256) * 256);
  }
  Array whole = side ? side->allocateLasting(starts.back())
                     : Array::allocate(DType::I8, {starts.back()});
  for (size_t number = 0; number < arrays.size(); ++number) {
    arrays[number].data = whole.data + starts[number];
    arrays[number].owner = {whole.owner, arrays[number].data};
  }
  return arrays;
}

void Runner::scan(int64_t *values, int64_t count) {
  int64_t tiles = divideUp(count, ScanTiles::kTile), *offsets = nullptr;
  if (tiles > 1) {
    offsets = allocate<int64_t>(tiles);
    run(tiles, ScanTiles{values, count, offsets, /*onlyTotals=*/true});
    scan(offsets, tiles);
  }
  run(tiles, ScanTiles{values, count, offsets, /*onlyTotals=*/false});
}

void Runner::readBytes(void *from, void *to, int64_t bytes) {
  if (side)
    side->read(from, to, bytes);
  else
    std::memcpy(to, from, bytes);
}

void Runner::finish() {
  if (side)
    cuda::synchronize(side->getStream());
}

} // namespace steps
} // namespace insum
