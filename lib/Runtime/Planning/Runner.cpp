//===- Runner.cpp - Running steps where a pattern is ----------------------===//

#include "Runner.h"
#include "Runtime/Plans/SortedEntries.h"
#include "insum/Runtime/Device.h"
#include <algorithm>
#include <cstring>

// The PTX of each step, which is empty in a build without Clang.
#define INSUM_EMBED(Step)                                                      \
  asm(".pushsection .rodata.insumStep" #Step ", \"a\"\n"                       \
      ".globl insumStep" #Step "\n"                                            \
      ".hidden insumStep" #Step "\n"                                           \
      "insumStep" #Step ":\n"                                                  \
      ".incbin \"" INSUM_STEP_FOLDER "/" #Step ".ptx\"\n"                      \
      ".byte 0\n"                                                              \
      ".popsection");                                                          \
  extern "C" const char insumStep##Step[];                                     \
  template <>                                                                  \
  insum::cuda::Kernel *insum::steps::findKernel<insum::steps::Step>() {        \
    return cuda::Kernels::getPermanent().find(insumStep##Step,                 \
                                              "insum_plan_" #Step);            \
  }
INSUM_STEPS(INSUM_EMBED)

namespace insum {

bool canRunSteps(int device) {
  return device == kHost || insumStepTally[0] != 0;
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
    stream = side.emplace(device).getStream();
}

void Runner::clear(int32_t *words, int64_t count) {
  if (device == kHost)
    std::fill_n(words, count, 0);
  else
    cuda::clear(words, 4 * count, stream);
}

void *Runner::allocateBytes(int64_t bytes, bool zeroed) {
  int64_t words = divideUp(bytes, 4);
  held.push_back(side    ? side->allocateScratch(words)
                 : queue ? cuda::allocate(device, DType::I32, {words}, *queue,
                                          /*scratch=*/true)
                         : Array::allocate(DType::I32, {words}));
  if (zeroed)
    clear(held.back().as<int32_t>(), words);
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
  Array whole = side    ? side->allocateLasting(starts.back())
                : queue ? cuda::allocate(device, DType::I8, {starts.back()},
                                         *queue, /*scratch=*/!lasts)
                        : Array::allocate(DType::I8, {starts.back()});
  for (size_t number = 0; number < arrays.size(); ++number) {
    arrays[number].data = whole.data + starts[number];
    arrays[number].owner = {whole.owner, arrays[number].data};
  }
  return arrays;
}

const int32_t *Runner::sort(const std::vector<SortKey> &keys, int64_t count,
                            int32_t *spare) {
  std::vector<std::pair<const int32_t *, int>> digits;
  for (auto [values, largest] : keys)
    for (int shift = 0; largest >> shift != 0; shift += SortDigit::kBits)
      digits.emplace_back(values, shift);
  if (digits.empty())
    return nullptr;
  int64_t chunks = divideUp(count, SortDigit::kChunk);
  auto *next = allocate<int32_t>(count);
  size_t kept = held.size();
  auto *counts = allocate<int64_t>(SortDigit::kDigits * chunks);
  if (!spare)
    spare = allocate<int32_t>(count);
  // The last pass must not write what is spare.
  if (digits.size() % 2 == 0)
    std::swap(next, spare);
  const int32_t *order = nullptr;
  for (auto [values, shift] : digits) {
    Keys current{values, order, count};
    run(chunks, SortDigit{current, shift, counts, nullptr});
    scan(counts, SortDigit::kDigits * chunks);
    run(chunks, SortDigit{current, shift, counts, next});
    order = next;
    std::swap(next, spare);
  }
  held.resize(kept);
  return order;
}

void Runner::scan(int64_t *values, int64_t count) {
  int64_t tiles = divideUp(count, ScanTiles::kTile), *offsets = nullptr;
  if (tiles > 1) {
    offsets = allocate<int64_t>(tiles);
    run(tiles, ScanTiles{values, count, offsets, /*onlyTotals=*/true});
  }
  bool few = tiles <= ScanTiles::kTile;
  if (!few)
    scan(offsets, tiles);
  run(tiles, ScanTiles{values, count, offsets, /*onlyTotals=*/false, few});
}

void Runner::readBytes(void *from, void *to, int64_t bytes) {
  if (side)
    side->read(from, to, bytes);
  else
    std::memcpy(to, from, bytes);
}

Reading Runner::startReadingBytes(void *from, int64_t bytes) {
  if (side)
    return Reading::start(from, bytes, stream);
  char *first = static_cast<char *>(from);
  return {std::make_shared<std::vector<char>>(first, first + bytes)};
}

void Runner::use(const Array &array) {
  if (side)
    side->use(array.owner);
}

void Runner::finish() {
  if (side)
    cuda::synchronize(stream);
}

} // namespace steps
} // namespace insum
