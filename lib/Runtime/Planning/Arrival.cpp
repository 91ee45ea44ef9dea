//===- Arrival.cpp - A pattern that a caller has just given ---------------===//

#include "insum/Runtime/Arrival.h"
#include "Runner.h"
#include "Runtime/Launch/ThreadPool.h"
#include "Runtime/Plans/Planning.h"
#include "insum/Runtime/Device.h"
#include "insum/Runtime/Patterns.h"
#include "insum/Runtime/Status.h"
#include "insum/Runtime/Uses.h"
#include <algorithm>
#include <atomic>
#include <mutex>
#include <random>

namespace insum {

using namespace steps;

static int64_t countEntries(const GivenPattern &given) {
  return given.indices.shape.back();
}

static bool canStay(const GivenPattern &given, int device) {
  auto isThere = [&](const Array &array) {
    return isIndex(array.dtype) && array.device == device &&
           intptr_t(array.data) % getBytes(array.dtype) == 0;
  };
  auto [shortest, longest] =
      std::minmax_element(given.shape.begin(), given.shape.end());
  return isThere(given.indices) &&
         isThere(given.pointers.value_or(given.indices)) && *shortest > 0 &&
         given.shape.size() <= kMostModes && *longest <= INT32_MAX &&
         canPlanList(countEntries(given), *longest, device);
}

/// Sets what `arrival` knows of the lines, and gives whether the pointers are
/// good.
template <typename Pointer>
static bool measureLines(const Pointer *pointers, int64_t lines,
                         int64_t entries, Arrival &arrival) {
  bool isGood = pointers[0] == 0 && pointers[lines] == entries;
  int64_t allOccupied = 0, longestOfAll = 0;
  std::mutex mutex;
  forEachPiece(lines, lines / 2, [&](int64_t first, int64_t last) {
    Pointer signs = 0, longest = 0, occupied = 0;
    for (int64_t line = first; line < last; ++line) {
      // This overflows only beside a pointer that is negative itself.
      auto length = Pointer(uint64_t(pointers[line + 1]) - pointers[line]);
      signs |= length | pointers[line];
      longest = std::max(longest, length);
      occupied += length != 0;
    }
    std::lock_guard lock(mutex);
    isGood &= signs >= 0;
    allOccupied += occupied;
    longestOfAll = std::max<int64_t>(longestOfAll, longest);
  });
  if (isGood) {
    arrival.occupied = allOccupied;
    arrival.longest = longestOfAll;
  }
  return isGood;
}

/// Sets `arrival` and fills `to`, and gives whether the arrays are good.
template <typename Pointer, typename Index>
static bool expandOnHost(const GivenPattern &given, const Entries &to,
                         Arrival &arrival) {
  const auto *pointers = given.pointers->as<Pointer>();
  int64_t lines = to.lengths[given.mode];
  if (!measureLines(pointers, lines, to.count, arrival))
    return false;

  std::atomic<bool> isGood = true;
  forEachPiece(to.count, to.count, [&](int64_t first, int64_t last) {
    const auto *indices = given.indices.as<Index>();
    int32_t *own = to.coords + given.mode * to.count;
    int32_t *others = to.coords + (1 - given.mode) * to.count;
    auto limit = Index(to.lengths[1 - given.mode] - 1);
    Index signs = 0;
    for (int64_t at = first; at < last; ++at) {
      signs |= indices[at] | Index(uint64_t(limit) - indices[at]);
      others[at] = int32_t(indices[at]);
    }
    if (signs < 0)
      isGood = false;
    // Whole vectors overrun a short line, which the next one writes again.
    constexpr int64_t kVector = 16;
    int64_t line =
        std::upper_bound(pointers, pointers + lines, first) - pointers - 1;
    for (int64_t at = first; at < last; ++line) {
      int64_t end = std::min<int64_t>(pointers[line + 1], last);
      for (; at < end && at + kVector <= last; at += kVector)
        std::fill_n(own + at, kVector, int32_t(line));
      for (; at < end; ++at)
        own[at] = int32_t(line);
      at = end;
    }
  });
  return isGood;
}

static Pattern takeOnHost(GivenPattern given, Arrival &arrival,
                          const InsumQueue &queue) {
  auto fetch = [&](Array &array) {
    if (array.device != kHost || (given.pointers && !array.isRowMajor()) ||
        intptr_t(array.data) % getBytes(array.dtype) != 0)
      array = cuda::copyTo(kHost, array, queue);
  };
  fetch(given.indices);
  if (!given.pointers)
    return {given.indices, given.shape};
  fetch(*given.pointers);
  if (canStay(given, kHost)) {
    Pattern pattern = allocatePattern(given.shape, countEntries(given));
    bool isWide = given.indices.dtype == DType::I64;
    auto expand = given.pointers->dtype == DType::I64
                      ? isWide ? expandOnHost<int64_t, int64_t>
                               : expandOnHost<int64_t, int32_t>
                  : isWide ? expandOnHost<int32_t, int64_t>
                           : expandOnHost<int32_t, int32_t>;
    arrival.sortedMode = given.mode;
    if (expand(given, getEntries(pattern), arrival))
      return pattern;
  }
  return expandPointers(*given.pointers, given.indices, given.mode,
                        given.shape);
}

std::pair<Pattern, Arrival> Arrival::take(const GivenPattern &given, int device,
                                          const InsumQueue &queue) {
  Arrival arrival;
  cuda::Scope scope(given.indices.device);
  arrival.isCaptured =
      given.indices.device != kHost && cuda::isCapturing(queue.stream);
  if (device == kHost || !canStay(given, device)) {
    if (arrival.isCaptured)
      fail("this sparse tensor must be made on the host, so a graph cannot "
           "capture that; make it with insum.sparse before the capture");
    Pattern pattern = takeOnHost(given, arrival, queue);
    return {std::move(pattern), std::move(arrival)};
  }

  static std::atomic<uint64_t> nextNonce = uint64_t(std::random_device()())
                                           << 32;
  Runner runner(device, queue, /*lasts=*/true);
  Pattern pattern = allocatePattern(given.shape, 0);
  std::vector<Array> arrays =
      runner.keep({{DType::I32, {pattern.getNumModes(), countEntries(given)}},
                   {DType::I64, {2}}});
  pattern.coords = arrays[0];
  arrival.record = arrays[1];
  arrival.nonce = int64_t(nextNonce++);
  arrival.flawsBefore = countPatternFlaws();
  arrival.name = given.name;
  TakeEntries taking{getEntries(pattern),
                     getIntegers(given.indices),
                     {reinterpret_cast<int64_t *>(
                          getGpuStatus({{kPatternTag, {given.name, {}}}})),
                      arrays[1].as<int64_t>(),
                      int64_t(uint64_t(kPatternTag + 1) << 56), arrival.nonce}};
  cuda::Uses uses(device, queue);
  uses.add(pattern.coords.owner);
  if (given.pointers) {
    arrival.sortedMode = given.mode;
    runner.run(std::max(divideUp(taking.to.count, ExpandPointers::kFew),
                        given.shape[given.mode] + 1),
               ExpandPointers{taking, getIntegers(*given.pointers),
                              int32_t(given.mode)});
  } else {
    runner.run(taking.to.count, CopyCoordinates{taking});
  }
  if (!arrival.isCaptured)
    arrival.event = cuda::recordEvent(queue.stream);
  return {std::move(pattern), std::move(arrival)};
}

bool Arrival::isInDoubt() const {
  return event && flawsBefore != countPatternFlaws();
}

void Arrival::await() const {
  if (isCaptured)
    fail("a sparse tensor that is made while a graph is captured has no plan, "
         "and this needs one; make it with insum.sparse before the capture");
  if (!event)
    return;
  cuda::await(event.get());
  pollGpuStatus();
  if (!isInDoubt())
    return;
  Array found = cuda::transfer(kHost, record);
  if (found.as<int64_t>()[0] == nonce)
    raiseStatus(found.as<int64_t>()[1], {{kPatternTag, {name, {}}}});
}

void Arrival::precede(void *stream) const {
  if (event)
    cuda::follow(event.get(), stream);
}

} // namespace insum
