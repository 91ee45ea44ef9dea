//===- Tilings.cpp - A pattern's blocks, from steps -----------------------===//

#include "Runner.h"
#include "Runtime/Plans/SortedEntries.h"
#include "insum/Runtime/Device.h"
#include "insum/Runtime/Patterns.h"
#include <algorithm>
#include <numeric>

namespace insum {

using namespace steps;

static Pattern keepPattern(Runner &runner, const Shape &shape, int64_t count) {
  Pattern pattern = allocatePattern(shape, 0);
  pattern.coords =
      runner.keep({{DType::I32, {int64_t(shape.size()), count}}})[0];
  return pattern;
}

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

std::pair<Pattern, Array> findBlocksOnDevice(const Pattern &pattern,
                                             const Shape &block) {
  Shape lengths = countBlocks(pattern.shape, block);
  int64_t all = countElements(lengths), entries = pattern.getNumEntries();
  Runner runner(pattern.coords.device);
  auto *marks = runner.allocate<int64_t>(all + 1, /*zeroed=*/true);
  Grid grid = getGrid(pattern, allocatePattern(lengths, 0), block);
  grid.marks = marks;
  runner.run(entries, MarkBlocks{grid});
  runner.scan(marks, all + 1);
  int64_t count = runner.read(marks + all, 1)[0];
  Pattern blocks = keepPattern(runner, lengths, count);
  Array cells = runner.keep({{DType::I32, {entries}}})[0];
  grid.blocks = getEntries(blocks);
  runner.run(entries, FindCells{grid, cells.as<int32_t>()});
  runner.finish();
  return {blocks, cells};
}

Pattern expandBlocks(const Pattern &blocks, const Shape &block,
                     const InsumQueue *queue) {
  Shape shape = blocks.shape;
  for (size_t mode = 0; mode < block.size(); ++mode)
    shape[mode] *= block[mode];
  int device = blocks.coords.device;
  Runner runner =
      queue ? Runner(device, *queue, /*lasts=*/false) : Runner(device);
  Pattern pattern =
      keepPattern(runner, shape, blocks.getNumEntries() * countElements(block));
  runner.run(pattern.getNumEntries(),
             ExpandBlocks{getGrid(pattern, blocks, block)});
  runner.finish();
  return pattern;
}

Array moveCells(const Array &cells, const Array &places, int64_t area) {
  Runner runner(cells.device);
  Array positions = runner.keep({{DType::I32, cells.shape}})[0];
  runner.run(cells.shape[0],
             MoveCells{cells.as<int32_t>(), places.as<int32_t>(), int32_t(area),
                       positions.as<int32_t>()});
  runner.finish();
  return positions;
}

} // namespace insum
