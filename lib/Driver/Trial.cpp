//===- Trial.cpp - Stand-in operands, to check and time kernels on --------===//

#include "Trial.h"
#include <chrono>
#include <cmath>
#include <cstring>
#include <random>

namespace insum {

/// A list on the host of -2, -1, 1 and 2.
static Array drawValues(DType dtype, int64_t count, uint32_t seed) {
  int64_t bytes = getBytes(dtype);
  char choices[4][16] = {};
  for (int choice = 0; choice < 4; ++choice)
    storeFloat(choices[choice], getRealType(dtype), choice - 1 - (choice < 2));
  Array values = Array::allocate(dtype, {count});
  std::mt19937 random(seed);
  uint32_t bits = 0;
  for (int64_t at = 0; at < count; ++at, bits >>= 2) {
    if (at % 16 == 0)
      bits = random();
    std::memcpy(values.data + at * bytes, choices[bits & 3], bytes);
  }
  return values;
}

Trial::Trial(const Function &function, Operands given, const Place &where)
    : operands(std::move(given)), queue(where.queue),
      place{where.machine, where.device, queue, /*waits=*/true} {
  for (size_t tensor = 0; tensor < operands.size(); ++tensor) {
    Operand &operand = operands[tensor];
    if (const Sparse *original = operand.sparse) {
      const SharedPattern &pattern = *original->pattern;
      Shape shape(original->shape.begin() + pattern.getNumModes() - 1,
                  original->shape.end());
      shape[0] = pattern.getNumEntries();
      Array &values = sparse[tensor].first = reshape(
          drawValues(original->dtype, countElements(shape), tensor), 1, shape);
      if (original->uniform)
        values.strides = {0};
      continue;
    }
    if (!operand.hasMemory() || operand.constant ||
        (function.program.isInput(tensor) &&
         function.program.isIndexTensor(tensor)))
      continue;
    Array &array = operand.array;
    auto [low, high] = array.getSpan();
    int64_t lead = intptr_t(array.data + low) & 15;
    Array drawn = drawValues(
        array.dtype, (lead + high - low) / getBytes(array.dtype), tensor);
    Array placed = cuda::copyTo(place.device, drawn, queue);
    array.data = placed.data + lead - low;
    array.owner = placed.owner;
    if (function.isOutput(tensor))
      outputs.emplace_back(drawn, placed);
  }
  forgetPlans();
}

void Trial::forgetPlans() {
  // Operands that share a pattern must go on doing so.
  std::map<std::shared_ptr<SharedPattern>, std::shared_ptr<SharedPattern>>
      copies;
  for (auto &[tensor, own] : sparse) {
    const auto &pattern = operands[tensor].sparse->pattern;
    auto &copy = copies[pattern];
    if (!copy)
      copy = pattern->copy();
    own.second = std::make_unique<Sparse>(copy, own.first, queue);
    operands[tensor].sparse = own.second.get();
  }
}

/// A scale, a constant or a mean may make sums inexact after all.
static bool agree(const Array &found, const Array &expected) {
  if (std::memcmp(found.data, expected.data, found.getNumBytes()) == 0)
    return true;
  if (!isFloat(found.dtype))
    return false;
  auto get = [](const Array &array, int64_t at) {
    return loadFloat(array.data + at * getBytes(array.dtype), array.dtype);
  };
  double largest = 0, lastBit = found.dtype == DType::BF16  ? 0x1p-7
                                : found.dtype == DType::F16 ? 0x1p-10
                                                            : 0;
  for (int64_t at = 0; at < found.shape[0]; ++at)
    if (double size = std::abs(get(expected, at)); std::isfinite(size))
      largest = std::max(largest, size);
  for (int64_t at = 0; at < found.shape[0]; ++at) {
    double left = get(found, at), right = get(expected, at);
    if (left != right && !(std::isnan(left) && std::isnan(right)) &&
        !(std::abs(left - right) <=
          lastBit * std::abs(right) + 0x1p-17 * largest))
      return false;
  }
  return true;
}

bool Trial::check(const Call &call) {
  std::vector<Array> results;
  for (const auto &[start, memory] : outputs) {
    cuda::copy(start, memory, queue);
    results.push_back(memory);
  }
  for (const SparseResult &result : call.run(operands, place).sparse)
    results.push_back(result.values);
  for (Array &found : results) {
    found = viewAsReal(found);
    if (found.device != kHost || expected.empty())
      found = cuda::copyTo(kHost, found, queue);
    found = reshape(found, found.getRank(), {found.getNumElements()});
  }
  if (expected.empty())
    expected = results;
  return std::equal(results.begin(), results.end(), expected.begin(), agree);
}

double Trial::time(const Call &call) {
  if (place.machine.isRealGpu())
    return cuda::time(place.device, [&](const InsumQueue &own) {
      call.run(operands, {place.machine, place.device, own});
    });
  if (place.machine.simulated) {
    sim::Counters counters;
    call.run(operands, {place.machine, kHost, queue, false, &counters});
    return double(1 + counters.sectorsRead + counters.sectorsWritten +
                  counters.atomics + counters.bankConflicts);
  }
  // Other work on the machine only ever adds time.
  using Clock = std::chrono::steady_clock;
  double least = HUGE_VAL, total = 0;
  for (int runs = 0; runs < 2 || total < 0.02; ++runs) {
    Clock::time_point begin = Clock::now();
    call.run(operands, place);
    double seconds =
        std::chrono::duration<double>(Clock::now() - begin).count();
    least = std::min(least, seconds);
    total += seconds;
  }
  return least;
}

} // namespace insum
