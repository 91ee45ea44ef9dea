//===- ChooseStaged.cpp - A product of matrices without tensor cores ------===//
//
// Each lane of a thread block keeps up to 8x8 sums, and reads both matrices
// from a ring in shared memory. Every term is one FMA, so it is as accurate as
// any sum.
//
//===----------------------------------------------------------------------===//

#include "Chooser.h"

namespace mlir::insum {

/// Small blocks deal a product out evenly, and several fit a multiprocessor.
static constexpr int64_t kThreads = 64, kSide = 64, kLongestSide = 256;

bool Chooser::chooseStagedLanes() {
  if (problem.hasRuns || accesses.getFactors().size() != 2 ||
      (problem.deterministic && scattered.any()) || problem.sum.isInteger())
    return false;
  StringRef obstacle;
  std::optional<MatrixProduct> product = MatrixProduct::find(
      accesses, {problem.sum, problem.product, /*allowsTF32=*/true},
      direct | reduced | scattered, obstacle);
  if (!product)
    return false;
  auto [m, n] = product->free;
  unsigned k = product->contracted;
  int64_t bytes = getBytes(problem.sum);
  int64_t area = kSide * kSide * 4 / bytes >> outline.halvings;
  for (unsigned index : {m, n})
    tile[index] = std::min(roundUp(getExtent(index)), kLongestSide);
  while (tile[m] * tile[n] > area)
    tile[tile[m] >= tile[n] ? m : n] /= 2;
  if (tile[m] * tile[n] < 4 * kThreads)
    return false;
  tile[k] = std::min(roundUp(getExtent(k)),
                     (tile[m] * tile[n] * bytes <= 4096 ? 128 : 64) / bytes);
  while (tile[k] > 4 && (tile[m] + tile[n]) * tile[k] * bytes > 12 << 10)
    tile[k] /= 2;
  while (lanes[m] * lanes[n] < kThreads)
    lanes[tile[m] / lanes[m] > tile[n] / lanes[n] ? m : n] *= 2;

  // A lane reads shared memory 16 bytes at a time: along the contracted index
  // where a matrix is contiguous in that, or else along the vector.
  int64_t written = getContiguousIndex(accesses.getOutput());
  vector = written == m ? m : n;
  for (auto [index, side] : llvm::zip_equal(product->free, product->sides))
    if (getContiguousIndex(accesses.all[side[0]]) == index && direct[index] &&
        (width == 1 || index == written)) {
      vector = index;
      width = std::min(16 / bytes, tile[index] / lanes[index]);
    }
  threads = kThreads;
  stages = 3;
  IndexSet parallel = direct | scattered;
  for (unsigned index : parallel.set_bits())
    run[index] = tile[index];
  splitReduction(double(problem.target.units) * kResidentStagedBlocks, 256);
  return true;
}

} // namespace mlir::insum
