//===- ChooseCores.cpp - Schedules for the CPU ----------------------------===//

#include "Chooser.h"
#include "Dialect/Insum/Analysis/Strip.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"

namespace mlir::insum {

/// Terms that pay for waking a CPU thread.
static constexpr double kCpuGrain = 1 << 17;
/// The rows that pay for a strip.
static constexpr int64_t kFewestRows = 32;

/// Whether some operand can be read or written a vector at a time.
bool Chooser::chooseVectorOnCores() {
  // Gathering a vector element by element is slower than scalar code.
  IndexSet excluded(accesses.getNumIndices());
  for (const Access &tensor : accesses.getTensors())
    excluded |= accesses.getIndices(tensor);
  if (outline.vector >= 0) {
    chooseVector(excluded);
    return widest || (vector >= 0 &&
                      llvm::any_of(accesses.all, [&](const Access &access) {
                        int64_t gap = getStride(access, vector);
                        return gap > 0 && gap <= kMostInterleaved;
                      }));
  }
  // So is one that a factor is strided along, if there is any other.
  IndexSet strided = excluded;
  for (const Access &factor : accesses.getFactors()) {
    IndexSet others = accesses.getIndices(factor);
    if (int64_t contiguous = getContiguousIndex(factor); contiguous >= 0)
      others.reset(contiguous);
    strided |= others;
  }
  if (llvm::any_of(accesses.getFactors(), [&](const Access &factor) {
        int64_t index = getContiguousIndex(factor);
        return index >= 0 && !strided[index] && getExtent(index) >= 4;
      }))
    excluded = strided;
  chooseVector(excluded);
  return widest;
}

/// Takes a line of the outline's other index, along which some operand is
/// contiguous. Beside a vector, that makes a square for registers to transpose.
bool Chooser::transposeOnCores() {
  int64_t index = outline.across;
  int64_t side = vector >= 0 ? width : 8;
  if (scattered[index] || problem.wide || (problem.hasRuns && index == 0) ||
      getExtent(index) < side || side < 4 ||
      llvm::none_of(
          // A square of sums only for the output's sake reuses too few loads.
          ArrayRef(accesses.all).drop_back(vector >= 0 && reduced.any()),
          [&](const Access &access) {
            return getContiguousIndex(access) == index &&
                   (vector < 0 || accesses.getIndices(access)[vector]);
          }))
    return false;
  llvm::fill(tile, 1);
  tile[index] = side;
  if (vector >= 0)
    tile[vector] = width;
  return true;
}

/// Where a vector's elements lie a few apart, a step takes those between too.
bool Chooser::takeInterleaved() {
  bool found = false;
  for (const Access &access : accesses.all) {
    int64_t gap = getStride(access, vector), inner = getContiguousIndex(access);
    if (gap < 2 || gap > kMostInterleaved || inner < 0 || scattered[inner])
      continue;
    tile[inner] = roundUp(gap);
    found = true;
  }
  return found;
}

/// A sum along the vector keeps a square of cells, as a product of matrices
/// with any other vector does, so that each load serves several.
bool Chooser::takeSquare() {
  IndexSet others = direct;
  for (const Access &factor : accesses.getFactors())
    if (IndexSet used = accesses.getIndices(factor); llvm::any_of(
            used.set_bits(), [&](unsigned index) { return tile[index] > 1; }))
      others.reset(used);
  for (const Access &tensor : accesses.getTensors())
    others.reset(accesses.getIndices(tensor));
  int last = others.find_last();
  if (!reduced[vector] || last < 0 || problem.wide || problem.hasRuns ||
      problem.target.vectorBytes < 64)
    return false;
  tile[last] = std::min<int64_t>(4, roundUp(getExtent(last)));
  return tile[last] > 1;
}

/// A worker goes on along the tiled indices that a wide factor lacks, while its
/// part of that factor is in a near cache.
void Chooser::lengthenRuns() {
  constexpr int64_t kLongestRun = 256;
  IndexSet shared(accesses.getNumIndices());
  for (const Access &factor : accesses.getFactors())
    if (IndexSet used = accesses.getIndices(factor);
        used[vector] && used.anyCommon(reduced))
      shared |= direct & ~used;
  for (unsigned index : shared.set_bits())
    while (tile[index] > 1 && run[index] > 0 &&
           run[index] < std::min(kLongestRun, getExtent(index)) &&
           countWorkers() >= (run[index] < kFewestRows * 2 ? 4 : 8) *
                                 double(problem.target.units))
      run[index] *= 2;
}

/// A copy pays if many rows share it, and the sum is long.
void Chooser::chooseStrip() {
  constexpr int64_t kShortestDepth = 32, kNearBytes = 32 << 10;
  // Whole rows already lie side by side, so the second cache serves them.
  bool isCompact = getExtent(vector) <= tile[vector];
  stages =
      std::max<int64_t>(1, kNearBytes / (tile[vector] * getBytes(problem.sum)));
  std::optional<Strip> strip =
      Strip::find(accesses, getSchedule(), problem.sum);
  if (!strip || !problem.product || problem.sum.isInteger() ||
      std::min(strip->rows, getExtent(strip->row)) < kFewestRows ||
      getExtent(strip->depth) < kShortestDepth ||
      countValues(reduced) <= double(stages) * (isCompact ? 8 : 1))
    stages = 1;
}

bool Chooser::chooseCores() {
  family = Family::Cores;
  double terms = countValues(direct | scattered | reduced);
  if (chooseVectorOnCores()) {
    int64_t whole = roundUp(getExtent(vector));
    width = std::min(whole, problem.target.vectorBytes / getBytes(problem.sum));
    chooseReuse();
    bool reuse = llvm::any_of(tile, [](int64_t size) { return size > 1; });
    // Spilling one sum costs less than a second pass over the gathered rows.
    bool isFull = (reuse && takeSquare()) || takeInterleaved();
    int64_t registers = isFull            ? 1
                        : reuse           ? problem.target.vectorBytes / 16
                        : reduced[vector] ? 4
                                          : 16;
    registers = std::max<int64_t>(1, registers / roundUp(double(problem.sums)));
    // More vectors of sums gain nothing where each load is strided.
    if (!widest && reduced[vector])
      registers = 1;
    tile[vector] = std::min(whole, width * registers);
    // The passes over a known width are even, and have no register to spare.
    if (int64_t extent = accesses.getStaticExtent(vector);
        extent > width && direct[vector]) {
      int64_t needed = llvm::divideCeil(extent, width);
      int64_t passes = llvm::divideCeil(needed, registers + registers / 8);
      tile[vector] = width * llvm::divideCeil(needed, passes);
    }
    // Without a plan, threads can only share the direct indices.
    if (scattered.any() && direct[vector] && !problem.hasRuns &&
        terms > 2 * kCpuGrain)
      tile[vector] = std::min(
          tile[vector], std::max(2 * width, roundUp(double(getExtent(vector)) /
                                                    problem.target.units)));
  } else {
    vector = -1;
  }
  if (outline.across >= 0 && !transposeOnCores())
    return false;
  holdIndices();
  // Beside another vector, each value that is held takes registers of its own.
  if (!accesses.held.empty() && vector >= 0 &&
      !llvm::is_contained(accesses.held, vector)) {
    constexpr int64_t kMostRegisters = 16;
    auto countRegisters = [&] { return llvm::product_of(tile) / width; };
    while (countRegisters() > kMostRegisters && tile[vector] % (2 * width) == 0)
      tile[vector] /= 2;
    if (countRegisters() > kMostRegisters && outline.vector >= 0)
      return false;
  }
  chooseSegment();
  if (problem.hasRuns) {
    run[0] = 1;
    return true;
  }
  // A worker takes whole direct indices, innermost first, up to a grain.
  // A term takes several times as long without a vector.
  double work = countValues(scattered | reduced) * (vector < 0 ? 8 : 1);
  SmallVector<unsigned> order = llvm::to_vector(direct.set_bits());
  if (llvm::is_contained(order, vector)) {
    llvm::erase(order, vector);
    order.push_back(vector);
  }
  for (unsigned index : llvm::reverse(order)) {
    // One that transposes takes a square, so that its pages stay at hand.
    double share = kCpuGrain / work;
    if (outline.across >= 0 && index == vector)
      share = std::sqrt(share);
    int64_t length = llvm::alignTo(roundUp(share), tile[index]);
    bool dynamic = ShapedType::isDynamic(accesses.getStaticExtent(index));
    if (length < getExtent(index) || dynamic)
      run[index] = length;
    work *= std::min(length, getExtent(index));
  }
  if (widest && reduced.any()) {
    lengthenRuns();
    chooseStrip();
  }
  // Each piece of a sum ends in an atomic for each cell.
  constexpr double kShortestPiece = 2048;
  double each = countValues(direct) / countWorkers();
  if (scattered.none() && problem.target.units > 1)
    splitReduction(4.0 * problem.target.units,
                   int64_t(std::max(kShortestPiece, kCpuGrain / each)));
  return true;
}

int64_t chooseRunOnCores(const Problem &problem, double terms) {
  return roundUp(kCpuGrain / std::max(terms, 8.0));
}

} // namespace mlir::insum
