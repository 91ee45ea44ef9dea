//===- Blocks.cpp - Finding the blocks in a matrix ------------------------===//

#include "insum/Runtime/Blocks.h"
#include "Runtime/Planning/Runner.h"
#include "Runtime/Plans/Planning.h"
#include "insum/Runtime/Patterns.h"
#include <algorithm>
#include <functional>

namespace insum {

/// Whether `count` entries are `fill` percent of the block that holds a cell.
static bool isFullEnough(const Shape &shape, const Shape &block,
                         const int64_t *cell, int64_t count, int64_t fill) {
  double cells = 1;
  for (size_t mode = 0; mode < shape.size(); ++mode)
    cells *= std::min(block[mode],
                      shape[mode] - cell[mode] / block[mode] * block[mode]);
  return 100.0 * count >= cells * fill;
}

Awaited<BlockSurvey> BlockSurvey::start(const Pattern &pattern) {
  using namespace steps;
  constexpr int64_t kSamples = 256;
  static_assert(kSamples * sizeof(Sample) <= Reading::kMostBytes);
  Runner runner(pattern.coords.device);
  runner.use(pattern.coords);
  int64_t entries = pattern.getNumEntries(),
          count = std::min(entries, kSamples);
  auto *slots = runner.allocate<int32_t>(
      Survey::kSlots + count * Survey::kTileWords, /*zeroed=*/true);
  Survey survey{getEntries(pattern), int32_t(count), slots,
                reinterpret_cast<uint32_t *>(slots + Survey::kSlots),
                runner.allocate<Sample>(count)};
  runner.run(count, PickSamples{survey});
  runner.run(entries, MarkCells{survey});
  runner.run(8 * count, CountCells{survey});
  auto interpret = [=, shape = pattern.shape](const void *bytes) {
    const auto *found = static_cast<const Sample *>(bytes);
    BlockSurvey result;
    result.shape = shape;
    result.entries = entries;
    result.samples =
        std::make_shared<std::vector<Sample>>(found, found + count);
    return result;
  };
  return {runner.startReading(survey.samples, count), interpret};
}

double BlockSurvey::getShareOfJumps(int64_t distance) const {
  double jumps = 0;
  for (const steps::Sample &sample : *samples)
    jumps += sample.jump > distance;
  return jumps / std::max<double>(1, samples->size());
}

double BlockSurvey::getShareNearDiagonal(int64_t distance) const {
  double near = 0;
  for (const steps::Sample &sample : *samples)
    near += std::abs(sample.row - sample.column) <= distance;
  return near / std::max<double>(1, samples->size());
}

BlockSurvey::Estimate BlockSurvey::estimate(const Shape &block,
                                            int64_t fill) const {
  Estimate result;
  double weight = double(entries) / double(samples->size());
  for (const auto &[row, column, jump, counts] : *samples) {
    const int64_t cell[] = {row, column};
    int64_t count =
        counts[__builtin_ctzll(block[0])][__builtin_ctzll(block[1])];
    if (fill == 0 || isFullEnough(shape, block, cell, count, fill))
      result.blocks += weight / double(count);
    else
      result.rest += weight;
  }
  return result;
}

std::pair<Pattern, Array> findBlocks(const Pattern &pattern,
                                     const Shape &block) {
  Plan plan =
      buildPlan(pattern, {block, /*group=*/1, /*mode=*/0,
                          pattern.coords.dtype == DType::I64 ? 64 : 32});
  Shape lengths = pattern.shape;
  for (size_t mode = 0; mode < block.size(); ++mode)
    lengths[mode] = divideUp(lengths[mode], block[mode]);
  int64_t count = plan.valueShape[0];
  Pattern blocks = allocatePattern(lengths, count);
  for (size_t mode = 0; mode < block.size(); ++mode)
    for (int64_t at = 0; at < count; ++at)
      put(blocks.coords, mode * count + at, get(plan.coordinates[mode], at));
  return {blocks, *plan.positions};
}

static Part takePart(const Pattern &pattern, const std::vector<bool> &chosen,
                     bool wanted, int64_t count) {
  Part part{allocatePattern(pattern.shape, count),
            Array::allocate(getTypeHolding(chosen.size()), {count})};
  for (int64_t entry = 0, next = 0; next < count; ++entry)
    if (chosen[entry] == wanted)
      put(part.entries, next++, entry);
  for (int64_t mode = 0; mode < pattern.getNumModes(); ++mode)
    withCoordinates(pattern, mode, [&](const auto *coordinates) {
      for (int64_t at = 0; at < count; ++at)
        put(part.pattern.coords, mode * count + at,
            coordinates[get(part.entries, at)]);
    });
  return part;
}

Separation separateBlocks(const Pattern &pattern, const Shape &block,
                          int64_t fill) {
  Separation result;
  int64_t entries = pattern.getNumEntries();
  std::vector<bool> chosen(entries);
  withEntryType(pattern, [&](auto zero) {
    SortedEntries<decltype(zero)> sorted(pattern, block, 0);
    Projection all = project(pattern, 0, pattern.getNumModes());
    Shape cell(block.size());
    auto isBefore = [&](int64_t left, int64_t right) {
      return all.compare(left, all, right) < 0;
    };
    auto isInOrder = [&](auto first, auto last) {
      return std::adjacent_find(first, last, std::not_fn(isBefore)) == last;
    };
    for (int64_t begin = 0, end = 0; begin < entries; begin = end) {
      do
        ++end;
      while (end < entries && !sorted.differs[end]);
      auto first = sorted.entries.begin() + begin, last = first + (end - begin);
      for (size_t mode = 0; mode < cell.size(); ++mode)
        cell[mode] = all.get(mode, *first);
      bool keeps =
          isFullEnough(pattern.shape, block, cell.data(), end - begin, fill);
      if (keeps && !isInOrder(first, last)) {
        std::sort(first, last, isBefore);
        keeps = isInOrder(first, last);
      }
      result.blocks += keeps;
      result.rest += keeps ? 0 : end - begin;
      for (; keeps && first != last; ++first)
        chosen[*first] = true;
    }
  });
  if (result.blocks > 0 && result.rest > 0)
    result.parts = {takePart(pattern, chosen, true, entries - result.rest),
                    takePart(pattern, chosen, false, result.rest)};
  return result;
}

} // namespace insum
