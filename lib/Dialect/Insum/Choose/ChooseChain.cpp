//===- ChooseChain.cpp - Tensor cores for a chain of products -------------===//

#include "Chooser.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace mlir::insum {

/// Whether its term has a function other than exp.
static bool hasFunction(const Chain &chain) {
  Value score = chain.scores[0].first;
  return llvm::any_of(*score.getParentBlock(), [](Operation &op) {
    return isa<math::MathDialect>(op.getDialect()) && !isa<math::ExpOp>(op);
  });
}

void Chooser::chooseChain(const Chain &chain) {
  family = Family::Tiles;
  for (unsigned index : chain.features.set_bits())
    tile[index] = std::max<int64_t>(16, roundUp(getExtent(index)));
  // A lane's registers for each 16 rows, and the bytes of each row and column.
  int64_t sums = 0, rowBytes = 0, columnBytes = 0;
  llvm::SmallDenseSet<unsigned> matrices;
  for (const auto &[across, score] : chain.scores) {
    rowBytes += matrices.insert(score.left).second * 2 * tile[score.feature];
    columnBytes +=
        matrices.insert(score.right).second * 2 * tile[score.feature];
  }
  for (const Chain::Product &sum : chain.sums) {
    if (sum.feature < 0)
      continue;
    sums += tile[sum.feature] / 2;
    columnBytes += matrices.insert(sum.right).second * 2 * tile[sum.feature];
  }
  // A tile must not reach into the next block.
  auto fit = [&](unsigned index, int64_t most) {
    int64_t extent = getExtent(index);
    return std::min(most, problem.hasRuns ? extent & -extent : roundUp(extent));
  };
  int64_t &rows = tile[chain.row], &columns = tile[chain.column];
  bool hasPositions =
      llvm::any_of(accesses.getFactors(), [](const Access &factor) {
        return factor.facts.getCounts();
      });
  // With little work in a step, several smaller blocks overlap it better.
  rows =
      fit(chain.row, rowBytes + columnBytes <= 384 && !hasPositions ? 64 : 128);
  bool warpgroups = problem.target.hasWarpgroups() && rows >= 64;
  columns = fit(chain.column, warpgroups ? 128 : 64);
  IndexSet parallel = direct | scattered;
  auto countTiles = [&] {
    double count = problem.hasRuns ? problem.rows.count : 1;
    for (unsigned index : direct.set_bits())
      count *= llvm::divideCeil(getExtent(index), tile[index]);
    return count;
  };
  if (rows == 128 && (!warpgroups || countTiles() < problem.target.units))
    rows = 64;

  // The gradient of a softmax reads three numbers for each of its rows.
  int64_t extras =
      llvm::count_if(llvm::enumerate(accesses.getFactors()), [&](auto factor) {
        IndexSet used = accesses.getIndices(factor.value());
        return (used[chain.row] || used[chain.column]) &&
               !matrices.contains(factor.index());
      });
  // An index for each column takes registers, and so does a mask of padding.
  bool gathers = false, hasGaps = false;
  for (const Access &table : accesses.getTensors()) {
    IndexSet used = accesses.getIndices(table);
    gathers |= used[chain.column];
    hasGaps |=
        table.facts.getPadded() && (used[chain.row] || used[chain.column]);
  }
  bool isSimple = chain.element.isBF16() && !hasPositions && !hasGaps &&
                  !hasFunction(chain) && extras <= 3;
  // Simple weights in 16 bits take the place of the scores that they come from.
  constexpr int64_t kRegisters = 196, kOtherBytes = 6 << 10;
  bool waits = !isSimple || gathers || !warpgroups || chain.scores.size() == 1;
  auto countRegisters = [&] {
    return sums + columns / 2 * int64_t(chain.scores.size()) +
           (waits ? columns / 4 + 12 : (chain.sums.size() > 1) * columns / 16);
  };
  int64_t room = problem.target.sharedBytes - kOtherBytes;
  auto countStages = [&](int64_t bytes) {
    // Any other operand with both indices passes through the ring too.
    int64_t step = columnBytes;
    for (const Access &table : accesses.getTensors())
      if (IndexSet used = accesses.getIndices(table);
          used[chain.column] && used[chain.row])
        step += rows * getBytes(table.type);
    for (auto [position, factor] : llvm::enumerate(accesses.getFactors()))
      if (IndexSet used = accesses.getIndices(factor);
          used[chain.column] && !matrices.contains(position))
        step += used[chain.row] ? rows * getBytes(factor.type) : 8;
    return (bytes - rows * rowBytes) / (columns * step);
  };
  while (columns > 16 &&
         (countRegisters() > kRegisters || countStages(room) < 2))
    columns /= 2;
  while (rows > 16 && countStages(room) < 2)
    rows /= 2;
  warpgroups &= rows >= 64;
  // Where the sums are few and the weights simple, a warp has room for 32 rows,
  // and so reads each step's matrices from shared memory half as often.
  bool areFew = sums <= 32 * int64_t(chain.scores.size()) && sums <= 64 &&
                rowBytes <= 256 && (!gathers || chain.scores.size() > 1);
  lanes[chain.row] =
      rows == 32 && columns == 32 && isSimple && areFew ? 1 : rows / 16;
  threads = 32 * lanes[chain.row];
  // Two warpgroups borrow registers from a third. Otherwise several blocks
  // share a multiprocessor, and hide each other's start and end.
  producers = !warpgroups ? 0 : rows == 128 ? 128 : 32;
  stages = std::clamp<int64_t>(countStages(room * rows / 128), 2,
                               warpgroups && rows == 128 ? 3 : 2);
  band = problem.hasRuns ? 4 : 1;
  for (unsigned index : parallel.set_bits())
    run[index] = tile[index];
}

} // namespace mlir::insum
