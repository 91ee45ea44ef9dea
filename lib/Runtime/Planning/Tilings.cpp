//===- Tilings.cpp - A pattern's blocks, from steps -----------------------===//

#include "Runner.h"
#include "Runtime/Plans/SortedEntries.h"
#include "insum/Runtime/Device.h"
#include "insum/Runtime/Patterns.h"
#include <algorithm>
#include <numeric>

namespace insum {

using namespace steps;

static Grid getGrid(const Pattern &entries, const Pattern &blocks,
                    const Shape &block) {
  Grid grid{getEntries(entries), getEntries(blocks)};
  std::copy(block.begin(), block.end(), grid.sizes);
  grid.area = int32_t(countElements(block));
  return grid;
}

static Shape countBlocks(Shape lengths, const Shape &block) {
  for (size_t mode = 0; mode < block.size(); ++mode)
    lengths[mode] = divideUp(lengths[mode], block[mode]);
  return lengths;
}

bool canFindBlocks(const Pattern &pattern, const Shape &block) {
  auto multiply = [](const Shape &lengths) {
    return std::accumulate(lengths.begin(), lengths.end(), 1.0,
                           std::multiplies());
  };
  double all = multiply(countBlocks(pattern.shape, block));
  auto entries = double(pattern.getNumEntries());
  // Half the cells are left for a plan's padding.
  return all <= std::max(entries, 0x1p20) &&
         std::min(all, entries) * multiply(block) <= 0x1p30;
}

/// The blocks whose bits are set.
static Pattern listBlocks(const Shape &lengths,
                          const std::vector<uint32_t> &words) {
  int64_t count = 0;
  for (uint32_t bits : words)
    count += __builtin_popcount(bits);
  Pattern blocks = allocatePattern(lengths, count);
  auto *next = blocks.coords.as<int32_t>();
  for (uint32_t word = 0; word < words.size(); ++word) {
    for (uint32_t bits = words[word]; bits != 0; bits &= bits - 1, ++next) {
      uint32_t rest = 32 * word + __builtin_ctz(bits);
      for (size_t mode = lengths.size() - 1; mode > 0; --mode) {
        next[mode * count] = int32_t(rest % uint32_t(lengths[mode]));
        rest /= uint32_t(lengths[mode]);
      }
      *next = int32_t(rest);
    }
  }
  return blocks;
}

std::pair<Pattern, Array> findBlocksOnDevice(const Pattern &pattern,
                                             const Shape &block) {
  Shape lengths = countBlocks(pattern.shape, block);
  int64_t all = countElements(lengths), entries = pattern.getNumEntries();
  Runner runner(pattern.coords.device);
  auto *marks = runner.allocate<uint8_t>(all, /*zeroed=*/true);
  Grid grid = getGrid(pattern, allocatePattern(lengths, 0), block);
  runner.run(entries, MarkBlocks{grid, marks});
  // Unlike a list, a bitmap has a length that is known before the wait.
  int64_t words = divideUp(all, 32);
  auto *bitmap = runner.allocate<uint32_t>(words);
  auto *counts = runner.allocate<int64_t>(words);
  runner.run(words, PackMarks{marks, all, bitmap, counts});
  runner.scan(counts, words);
  Array cells = runner.keep({{DType::I32, {entries}}})[0];
  runner.run(entries, FindCells{grid, bitmap, counts, cells.as<int32_t>()});
  return {listBlocks(lengths, runner.read(bitmap, words)), cells};
}

Pattern expandBlocks(const Pattern &blocks, const Shape &block,
                     const InsumQueue *queue) {
  Shape shape = blocks.shape;
  for (size_t mode = 0; mode < block.size(); ++mode)
    shape[mode] *= block[mode];
  int device = blocks.coords.device;
  Runner runner =
      queue ? Runner(device, *queue, /*lasts=*/false) : Runner(device);
  int64_t count = blocks.getNumEntries() * countElements(block);
  Pattern pattern = allocatePattern(shape, 0);
  pattern.coords =
      runner.keep({{DType::I32, {int64_t(shape.size()), count}}})[0];
  runner.run(count, ExpandBlocks{getGrid(pattern, blocks, block)});
  runner.finish();
  return pattern;
}

Array moveCells(const Array &cells, const Array &places, int64_t area) {
  Runner runner(cells.device);
  Array positions = runner.keep({{DType::I32, cells.shape}})[0];
  for (const Array &array : {cells, places, positions})
    runner.use(array);
  runner.run(cells.shape[0],
             MoveCells{cells.as<int32_t>(), places.as<int32_t>(), int32_t(area),
                       positions.as<int32_t>()});
  return positions;
}

} // namespace insum
