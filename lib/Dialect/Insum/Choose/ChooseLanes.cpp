//===- ChooseLanes.cpp - Sizing a GPU's schedule of plain lanes -----------===//

#include "Chooser.h"

namespace mlir::insum {

/// Loads that a lane keeps in flight, to cover the latency of L2.
static constexpr int64_t kLoadsInFlight = 8;
/// The part of L2 that a gathered operand can count on.
static constexpr double kCachedShare = 0.64;

/// A thread block turns a square of some 16 KiB round in shared memory, so that
/// it moves whole lines either way. It writes along the vector.
bool Chooser::transposeInBlock(int64_t index) {
  constexpr int64_t kShortestSide = 32, kThreads = 256;
  const Access &output = accesses.getOutput();
  int64_t written = getContiguousIndex(output);
  if (scattered.any() || problem.conditional ||
      accesses.getFactors().size() > 3 ||
      (written != vector && written != index) ||
      std::min(getExtent(index), getExtent(vector)) < kShortestSide ||
      !accesses.late.empty() || llvm::product_of(tile) > tile[vector])
    return false;
  if (written == index)
    std::swap(vector, index);
  int64_t bytes = getBytes(output.type),
          area = (16 << 10) / std::max<int64_t>(bytes, 4);
  width = std::max<int64_t>(
      1, std::min<int64_t>(output.facts.getAlignment(), 16) / bytes);
  tile[vector] = std::min<int64_t>(
      roundUp(getExtent(vector)),
      area / std::min<int64_t>(roundUp(getExtent(index)), 64));
  tile[index] = std::min(roundUp(getExtent(index)), area / tile[vector]);
  threads = std::min(kThreads,
                     tile[index] * tile[vector] / std::max<int64_t>(width, 8));
  lanes[vector] = std::min<int64_t>(32, tile[vector] / width);
  lanes[index] = threads / lanes[vector];
  return true;
}

/// Gives a worker several values of the outline's other index. If some tensor
/// is contiguous along that, lanes follow both, so that a warp uses whole
/// sectors of each. Otherwise it only puts more loads in flight.
void Chooser::chooseAcross() {
  int64_t index = outline.across;
  if (index < 0 || vector < 0 || index == vector || tile[index] > 1)
    return;
  bool transposes = reduced.none() && !problem.hasRuns &&
                    llvm::any_of(accesses.all, [&](const Access &access) {
                      return getContiguousIndex(access) == index &&
                             accesses.getIndices(access)[vector];
                    });
  if (transposes && transposeInBlock(index))
    return;
  tile[index] = std::min(roundUp(getExtent(index)),
                         transposes ? 4 * std::max<int64_t>(width, 2) : 4);
  if (!transposes)
    return;
  lanes[index] = std::min<int64_t>(4, tile[index]);
  lanes[vector] = std::min(lanes[vector], 32 / lanes[index]);
  tile[vector] =
      std::min(tile[vector], lanes[vector] * std::max<int64_t>(width, 4));
  tile[vector] = llvm::alignDown(tile[vector], lanes[vector] * width);
}

/// Lets one coalesced load bring the subscripts of several steps.
void Chooser::chooseFetch() {
  int64_t loop = getInnermostLoop(accesses, tile, segment);
  if (loop < 0 || vector < 0 || loop == vector || lanes[loop] > 1 ||
      hasBitmap(accesses) ||
      llvm::none_of(accesses.getTensors(), [&](const Access &tensor) {
        IndexSet used = accesses.getIndices(tensor);
        return used[loop] && !used[vector];
      }))
    return;
  SmallVector<int64_t> sizes(tile.size(), 1);
  int64_t room = llvm::product_of(lanes);
  for (unsigned index : reduced.set_bits()) {
    if (index != loop && index != vector && lanes[index] == 1) {
      sizes[index] = tile[index];
      room /= tile[index];
    }
  }
  // The values of a block of one column make no vector, so they come too.
  bool isColumn = problem.hasRuns && !problem.wide && reduced.any() &&
                  getExtent(reduced.find_last()) == 1;
  for (unsigned index : direct.set_bits()) {
    if (isColumn && index != vector && lanes[index] == 1 &&
        room >= tile[index] * tile[loop]) {
      sizes[index] = tile[index];
      room /= tile[index];
    }
  }
  sizes[loop] = room;
  if (room >= tile[loop])
    fetch = sizes;
}

/// Whether to go through the gathered operand in slices of one cache line. That
/// keeps more of its rows in L2, if hubs are needed again from afar.
bool Chooser::shouldSlice() const {
  if (!problem.hasRuns || !problem.rows.hasHubs || !widest || !direct[vector])
    return false;
  int64_t bytes = getBytes(widest->type);
  // A slice of any other row would straddle two lines.
  int64_t extent = accesses.getStaticExtent(vector);
  return width * bytes == 16 && ShapedType::isStatic(extent) &&
         extent * bytes % 128 == 0 &&
         problem.rows.gathered * getExtent(vector) * bytes >
             kCachedShare * problem.target.cacheBytes;
}

/// Where a gathered row is a short vector for each value of another index, as
/// with heads, the idle lanes take that. A team then loads each subscript once.
void Chooser::spreadLanes() {
  if (!widest || problem.gang > 0 || widest->subscripts.size() < 3 ||
      widest->subscripts.back().index != vector ||
      getExtent(vector) > tile[vector] || widest->subscripts[0].tensor < 0)
    return;
  Subscript next = widest->subscripts.end()[-2];
  if (next.isPlainIndex() && direct[next.index] && next.index != vector &&
      llvm::none_of(accesses.getTensors(), [&](const Access &tensor) {
        IndexSet used = accesses.getIndices(tensor);
        return used[next.index] || used[vector];
      }))
    tile[next.index] = lanes[next.index] =
        std::min(32 / lanes[vector], roundUp(getExtent(next.index)));
}

/// A gang is a thread block, so a small one needs idle lanes to fill a warp.
void Chooser::fitGang() {
  threads =
      std::max<int64_t>(32, problem.gang * (vector >= 0 ? lanes[vector] : 1));
  if (vector < 0)
    return;
  int64_t team = threads / problem.gang;
  tile[vector] *= team / lanes[vector];
  lanes[vector] = team;
}

/// The lanes that the output's tiles would keep busy, in units of a full GPU.
double Chooser::countWaves() const {
  double count = llvm::product_of(lanes);
  IndexSet parallel = direct | scattered;
  for (unsigned index : parallel.set_bits())
    count *= llvm::divideCeil(getExtent(index), tile[index]);
  return count / kResidentLanes / problem.target.units;
}

/// With few outputs, the lanes that are left of a warp take what follows the
/// vector in memory, and then share the longest sum. Shuffles then do what the
/// atomics of small teams would.
void Chooser::shareLongSum() {
  int64_t room = 32 / llvm::product_of(lanes), longest = -1;
  for (unsigned index : reduced.set_bits())
    if (index != vector &&
        (longest < 0 || getExtent(index) > getExtent(longest)))
      longest = index;
  // A team that gathers along the sum does better to fetch its subscripts.
  if (longest < 0 || countWaves() * room > 1 ||
      getExtent(longest) < 4 * room * tile[longest] ||
      llvm::any_of(accesses.getTensors(), [&](const Access &tensor) {
        return accesses.getIndices(tensor)[longest];
      }))
    return;
  auto spreadOver = [&](int64_t index, int64_t count) {
    lanes[index] *= count;
    tile[index] *= count;
    room /= count;
  };
  for (const Subscript &axis : llvm::reverse(
           widest ? ArrayRef(widest->subscripts) : ArrayRef<Subscript>())) {
    if (!axis.isPlainIndex() || axis.index == longest)
      break;
    if (axis.index != vector && direct[axis.index])
      spreadOver(axis.index,
                 std::min(room, roundUp(double(getExtent(axis.index)) /
                                        tile[axis.index])));
  }
  spreadOver(longest, room);
}

/// Where a tensor is contiguous along another index than the vector, a lane
/// takes a sector's worth of that, which other workers would each move again.
void Chooser::fillSectors() {
  for (const Access &access : accesses.all) {
    int64_t index = getContiguousIndex(access);
    if (vector < 0 || index < 0 || index == vector || reduced[index] ||
        tile[index] > 1 || !accesses.getIndices(access)[vector] ||
        lanes[vector] < 32 || (scattered[index] && problem.deterministic) ||
        (reduced.none() && scattered.none()))
      continue;
    tile[index] = std::min(roundUp(getExtent(index)),
                           std::min<int64_t>(4, 32 / getBytes(access.type)));
    tile[vector] = lanes[vector] * width;
    return;
  }
}

/// A worker of one small step spends its life waiting for one load, or for a
/// chain of them. So it takes several values of the output's longest index.
void Chooser::widenShortWorkers() {
  constexpr int64_t kMostBytes = 128, kMostValues = 4, kFewestWaves = 8;
  int64_t bytes = 0, longest = -1, next = vector;
  for (const Access &access :
       ArrayRef(accesses.all).drop_front(accesses.numTensors)) {
    int64_t own = getBytes(access.type);
    IndexSet used = accesses.getIndices(access);
    for (unsigned index : used.set_bits())
      own *= tile[index] / lanes[index];
    bytes = std::max(bytes, own);
  }
  auto countTiles = [&](int64_t index) {
    return llvm::divideCeil(getExtent(index), tile[index]);
  };
  if (vector >= 0 && countTiles(vector) == 1)
    next = -1;
  for (int index = direct.find_last(); index >= 0;
       index = direct.find_prev(index)) {
    if (longest < 0 || countTiles(index) > countTiles(longest))
      longest = index;
    if (next < 0 && countTiles(index) > 1)
      next = index;
  }
  if (longest < 0 || vector < 0 || reduced[vector] || scattered.any() ||
      problem.conditional || countWaves() < kFewestWaves ||
      (accesses.numTensors == 0 && bytes >= 16) ||
      (longest != vector && tile[longest] > 1))
    return;
  // Neighbouring teams become one, so that each instruction stays contiguous.
  int64_t room = longest == next ? 32 / llvm::product_of(lanes) : 1;
  lanes[longest] *= room;
  tile[longest] *= room * std::clamp<int64_t>(
                              llvm::bit_floor<uint64_t>(kMostBytes / 2 / bytes),
                              1, kMostValues);
}

void Chooser::chooseLanes() {
  threads = 128;
  IndexSet excluded(accesses.getNumIndices());
  if (problem.hasRuns || problem.deterministic)
    excluded = scattered;
  // A few slots are too short a vector, if their groups can be one.
  else if (accesses.getSortedRowTensor() && reduced.any() &&
           countValues(reduced) <= 4)
    excluded = reduced;
  chooseVector(excluded);
  if (vector < 0 && problem.gang > 0 && problem.gang < 32)
    vector = accesses.getNumIndices() - 1;
  int64_t budget = kLoadsInFlight;
  if (vector >= 0) {
    if (widest) {
      int64_t bytes = std::min(widest->facts.getAlignment(), int64_t(16));
      width =
          std::max<int64_t>(1, bytes / getBytes(widest->type.getElementType()));
    }
    // An atomic takes one f64, so neighbouring lanes take neighbouring cells.
    if (problem.conditional && scattered.any())
      width = 1;
    // Subscripts along the vector are loaded one to a lane.
    for (const Access &tensor : accesses.getTensors())
      if (accesses.getIndices(tensor)[vector])
        width = 1;
    int64_t registers = roundUp(double(getExtent(vector)) / width);
    lanes[vector] = std::min<int64_t>(32, registers);
    // Lanes along a sum cost shuffles, and eight already read a whole line.
    if (reduced[vector] && registers <= 64)
      lanes[vector] = std::clamp<int64_t>(registers / 4,
                                          std::min<int64_t>(registers, 8), 32);
    // Lanes that shared a gathered row of a few values would each load and
    // check its subscripts again.
    bool isTiny = widest && width == 1 && registers <= 4 && reduced.any() &&
                  scattered.none() && !problem.hasRuns &&
                  accesses.numTensors > 0 && countValues(reduced) <= 4;
    if (isTiny)
      lanes[vector] = 1;
    if (problem.gang > 0)
      lanes[vector] = std::min(lanes[vector], 1024 / problem.gang);
    int64_t rounds = std::min<int64_t>(
        registers / lanes[vector], reduced[vector] ? 4 : (3 + width) / width);
    if (scattered[vector] && reduced.any())
      rounds = std::min<int64_t>(rounds, std::ceil(4 / countValues(reduced)));
    rounds = llvm::bit_floor<uint64_t>(rounds);
    if (shouldSlice()) {
      lanes[vector] = std::min<int64_t>(lanes[vector], 8);
      rounds = 1;
    }
    // A few more columns are not worth a second pass over the other factors.
    int64_t extent = accesses.getStaticExtent(vector);
    int64_t pass = lanes[vector] * width * rounds;
    if (direct[vector] && extent > pass && extent <= pass + pass / 4) {
      width = std::clamp<int64_t>(width * rounds / 2, 1, width);
      rounds = llvm::divideCeil(extent, lanes[vector] * width);
    }
    tile[vector] = lanes[vector] * width * rounds;
    // The narrow loads of an unaligned row count as the wide ones they replace.
    if (direct[vector] && widest && accesses.numTensors > 0)
      rounds = std::clamp<int64_t>(rounds * width * getBytes(problem.sum) / 16,
                                   1, rounds);
    budget /= isTiny ? 1 : llvm::bit_floor<uint64_t>(rounds);
  }
  spreadLanes();
  // The few numbers that lie side by side come first, and so in one step.
  auto rank = [&](unsigned index) {
    bool isBeside =
        vector >= 0 && getExtent(index) <= 4 &&
        llvm::any_of(accesses.getFactors(), [&](const Access &factor) {
          return getContiguousIndex(factor) == index &&
                 accesses.getIndices(factor)[vector];
        });
    return std::pair(isBeside, index);
  };
  SmallVector<unsigned> sums(reduced.set_bits());
  llvm::sort(sums, [&](unsigned left, unsigned right) {
    return rank(left) > rank(right);
  });
  for (unsigned index : sums) {
    if (index != vector) {
      tile[index] = std::min(budget, roundUp(getExtent(index)));
      budget /= tile[index];
    }
  }
  if (problem.gang > 0)
    fitGang();
  // Several rows' sums take the registers of half the loads.
  if (chooseReuse() > 1 && problem.hasRuns)
    budget = std::max<int64_t>(1, budget / 2);
  chooseAcross();
  if (!problem.hasRuns && problem.gang == 0 && !problem.clear)
    fillSectors();
  // Several elements to a lane are worth less than a full GPU.
  while (!problem.hasRuns && problem.gang == 0 && vector >= 0 &&
         direct[vector] && reduced.any() &&
         tile[vector] % (2 * lanes[vector] * width) == 0 && countWaves() < 1 &&
         getExtent(vector) > 8 * tile[vector])
    tile[vector] /= 2;
  chooseSegment();
  bool loops = getInnermostLoop(accesses, tile, -1) >= 0;
  // A run of partial sums is one long chain of loads, with no gather to hold.
  bool merges = problem.hasRuns && accesses.numTensors == 1 && vector >= 0 &&
                reduced.none();
  if (segment >= 0 && !loops)
    tile[segment] = merges ? 2 * budget : budget;

  if (!problem.hasRuns && problem.gang == 0 && segment < 0 &&
      llvm::product_of(lanes) <= 32)
    loops ? shareLongSum() : widenShortWorkers();

  double wanted =
      double(problem.target.units) * kResidentLanes / llvm::product_of(lanes);
  IndexSet parallel = problem.deterministic ? direct : direct | scattered;
  for (unsigned index : parallel.set_bits())
    run[index] = tile[index];
  if (segment >= 0 && run[segment] > 0 && !problem.hasRuns)
    run[segment] *= std::min(roundUp(countWorkers() / wanted / 2),
                             std::max<int64_t>(1, 64 / tile[segment]));
  // A launch that ends at once takes as long as its blocks take to start.
  for (unsigned index : parallel.set_bits())
    if (problem.conditional && index != vector)
      run[index] *= std::min(roundUp(countWorkers() / wanted / 2),
                             roundUp(double(getExtent(index)) / run[index]));
  chooseSampling(wanted);
  splitReduction(wanted, 256);
  chooseFetch();
}

/// A team whose whole sum is one gathered step ends too soon to pay for its
/// start, so it takes several values of the index that it gathers by. Without
/// checks, though, one value takes so few registers that more teams gain more.
void Chooser::chooseSampling(double wanted) {
  IndexSet looped = direct;
  for (unsigned index : direct.set_bits())
    looped[index] = lanes[index] == 1;
  if (vector < 0 || !reduced[vector] || reduced.count() > 1 ||
      scattered.any() || looped.count() != 1 || accesses.numTensors == 0 ||
      needsLoop(accesses, vector, tile[vector]))
    return;
  // A term that is no product keeps its rows in registers for longer. With
  // several loads to a row, one value to a team was 2% to 15% faster.
  if (!problem.product && tile[vector] > lanes[vector] * width)
    return;
  unsigned index = looped.find_first();
  double share = countWorkers() / wanted;
  if (share < 4 || tile[index] > 1 ||
      llvm::all_of(accesses.getTensors(), [](const Access &tensor) {
        return tensor.facts.getInBounds();
      }))
    return;
  if (accesses.getFactors().size() <= 3 && getBytes(problem.sum) == 4)
    tile[index] = 2;
  run[index] = std::min<int64_t>(roundUp(share / 2), 8);
}

/// A lane holds a piece of every cell, and the lanes that the vector leaves
/// over share the longest sum.
void Chooser::chooseUnrolledLanes() {
  constexpr int64_t kBytesHeld = 640;
  threads = 128;
  IndexSet excluded(accesses.getNumIndices());
  chooseAlignedVector(excluded);
  int64_t room = 32;
  if (vector >= 0) {
    int64_t held = cells;
    for (const Access &factor : accesses.getFactors())
      held += accesses.getIndices(factor)[vector];
    int64_t whole = width;
    while (width > 1 && held * width * getBytes(problem.sum) > kBytesHeld)
      width /= 2;
    lanes[vector] = std::min(room, roundUp(double(getExtent(vector)) / width));
    // Lanes along a sum cost shuffles, and each of their coefficients meets one
    // element of the wide factor. So a large table gives a lane two sums.
    if (reduced[vector] && widest && width < whole) {
      lanes[vector] =
          std::min(lanes[vector], 128 / (width * getBytes(widest->type)));
      IndexSet own = direct & accesses.getIndices(*widest);
      for (const Access &factor : accesses.getFactors())
        if (factor.value != widest->value)
          own.reset(accesses.getIndices(factor));
      own.reset(excluded);
      if (int last = own.find_last(); last >= 0 && getExtent(last) > 1)
        tile[last] = 2;
    }
    tile[vector] = lanes[vector] * width;
    room /= lanes[vector];
  }
  int64_t longest = -1;
  for (unsigned index : reduced.set_bits())
    if (index != vector &&
        (longest < 0 || getExtent(index) > getExtent(longest)))
      longest = index;
  if (longest >= 0 && vector >= 0)
    tile[longest] = lanes[longest] =
        std::min(room, roundUp(getExtent(longest)));
  chooseSegment();
  IndexSet parallel = problem.deterministic ? direct : direct | scattered;
  for (unsigned index : parallel.set_bits())
    run[index] = tile[index];
  if (segment >= 0 && run[segment] > 0)
    run[segment] = std::min<int64_t>(
        16, roundUp(countWorkers() / problem.target.units / 128));
}

} // namespace mlir::insum
