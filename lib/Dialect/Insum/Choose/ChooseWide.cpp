//===- ChooseWide.cpp - Lanes for several sums, or a sum in each term -----===//
//
// A team takes a whole row of features, heads and all, so that it gathers each
// neighbour in one piece, and a score is a few shuffles away from its weights.
//
//===----------------------------------------------------------------------===//

#include "Chooser.h"

namespace mlir::insum {

/// The terms of one step, which a lane has in flight together.
static constexpr int64_t kStepsInFlight = 4;

void Chooser::holdIndices() {
  for (int64_t index : accesses.held) {
    int64_t extent = accesses.getStaticExtent(index);
    tile[index] = index == vector ? llvm::alignTo(extent, lanes[index] * width)
                                  : roundUp(extent);
  }
}

/// A thread block holds a row that is too long for a warp, as in a norm or a
/// softmax, so that it is read once.
void Chooser::chooseBlockForRow() {
  constexpr int64_t kMostThreads = 512, kElements = 16;
  IndexSet excluded(accesses.getNumIndices(), true);
  excluded.reset(accesses.held[0]);
  chooseVector(excluded);
  if (widest)
    width = std::max<int64_t>(
        1, std::min<int64_t>(widest->facts.getAlignment(), 16) /
               getBytes(widest->type));
  threads = lanes[vector] = std::clamp<int64_t>(
      roundUp(double(getExtent(vector)) / kElements), 64, kMostThreads);
  holdIndices();
  IndexSet parallel = problem.deterministic ? direct : direct | scattered;
  for (unsigned index : parallel.set_bits())
    run[index] = tile[index];
  splitReduction(
      double(problem.target.units) * kResidentLanes / double(threads), 16);
}

void Chooser::chooseWideLanes() {
  if (accesses.held.size() == 1 && !problem.hasRuns && problem.sums == 1 &&
      getExtent(accesses.held[0]) > kMostHeldByWarp)
    return chooseBlockForRow();
  threads = 128;
  IndexSet excluded(accesses.getNumIndices());
  if (problem.hasRuns || !accesses.held.empty() || problem.deterministic)
    excluded = scattered;
  chooseAlignedVector(excluded);
  int64_t room = 32;
  if (vector >= 0) {
    lanes[vector] = std::min(room, roundUp(double(getExtent(vector)) / width));
    tile[vector] = lanes[vector] * width;
    room /= lanes[vector];
  }
  // The lanes that are left follow the axes next to the vector.
  for (const Subscript &axis : llvm::reverse(
           widest ? ArrayRef(widest->subscripts) : ArrayRef<Subscript>())) {
    if (!axis.isPlainIndex() || excluded[axis.index])
      break;
    if (axis.index == vector)
      continue;
    tile[axis.index] = lanes[axis.index] =
        std::min(room, roundUp(getExtent(axis.index)));
    room /= lanes[axis.index];
  }
  holdIndices();
  if (!accesses.held.empty() && problem.sums == 1)
    chooseReuse();
  chooseSegment();

  int64_t held = 1;
  for (auto [size, count] : llvm::zip_equal(tile, lanes))
    held *= size / count;
  int64_t steps = std::max<int64_t>(
      1, kStepsInFlight * 16 /
             std::max<int64_t>(16, held * getBytes(problem.sum) /
                                       (width > 4 ? 2 : 1)));
  // Partial sums are one long chain of loads, with no gather to wait for.
  if (problem.hasRuns && accesses.numTensors == 1 && reduced.none())
    steps *= 2;
  steps = llvm::bit_floor<uint64_t>(steps);
  int64_t loop = getInnermostLoop(accesses, tile, segment);
  if (loop >= 0 && (loop != segment || problem.hasRuns))
    tile[loop] *=
        std::min(steps, roundUp(double(getExtent(loop)) / tile[loop]));

  IndexSet parallel = problem.deterministic ? direct : direct | scattered;
  for (unsigned index : parallel.set_bits())
    run[index] = tile[index];
  double wanted = double(problem.target.units) * kResidentLanes * room / 32;
  if (segment >= 0 && run[segment] > 0 && !problem.hasRuns)
    run[segment] *= std::min<int64_t>(roundUp(countWorkers() / wanted / 2), 32);
  splitReduction(wanted, 256);
  chooseFetch();
}

} // namespace mlir::insum
