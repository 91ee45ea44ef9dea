//===- ChooseTiles.cpp - Schedules for tensor cores -----------------------===//

#include "Chooser.h"

namespace mlir::insum {

bool Chooser::chooseTensorCores() {
  MatrixRoles roles = findMatrixRoles(accesses, problem.sum, problem.plainTerm,
                                      problem.zeroFill);
  for (IndexSet &role : roles.free)
    if (problem.deterministic)
      role &= direct;
  SmallVector<unsigned, 3> chosen;
  for (const IndexSet &role :
       {roles.free[0], roles.free[1], roles.contracted}) {
    SmallVector<unsigned> members = llvm::to_vector(role.set_bits());
    auto *found = llvm::max_element(members, [&](auto left, auto right) {
      return getExtent(left) < getExtent(right);
    });
    // Below this, most of each instruction would multiply padding.
    if (role.none() || getExtent(*found) < 8)
      return false;
    chosen.push_back(*found);
  }
  if (problem.hasRuns && !problem.singleRuns)
    return false;
  family = Family::Tiles;
  for (unsigned index : chosen)
    tile[index] = std::clamp<int64_t>(roundUp(getExtent(index)), 16, 256);
  unsigned m = chosen[0], n = chosen[1], k = chosen[2];
  tile[k] = std::min<int64_t>(tile[k], 32);
  // Each warp keeps 2048 sums, which is 64 registers a lane.
  constexpr int64_t kWarpSums = 2048;
  int64_t mostWarps = std::min(tile[m], tile[n]) >= 64 ? 8 : 4;
  while (tile[m] * tile[n] > mostWarps * kWarpSums)
    tile[tile[m] > tile[n] ? m : n] /= 2;
  auto getShare = [&](unsigned index) { return tile[index] / lanes[index]; };
  while (getShare(m) * getShare(n) > kWarpSums ||
         (lanes[m] * lanes[n] < 4 && getShare(m) * getShare(n) > 512))
    lanes[getShare(m) > getShare(n) ? m : n] *= 2;
  threads = 32 * lanes[m] * lanes[n];
  stages = 3;

  IndexSet parallel = problem.deterministic ? direct : direct | scattered;
  for (unsigned index : parallel.set_bits())
    run[index] = tile[index];
  splitReduction(problem.target.units, 1024);
  return true;
}

} // namespace mlir::insum
