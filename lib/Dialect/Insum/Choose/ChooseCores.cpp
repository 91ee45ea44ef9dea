//===- ChooseCores.cpp - Schedules for the CPU ----------------------------===//

#include "Chooser.h"

namespace mlir::insum {

/// Terms that pay for waking a CPU thread.
static constexpr double kCpuGrain = 1 << 17;

void Chooser::chooseCores() {
  family = Family::Cores;
  // Gathering a vector element by element is slower than scalar code.
  IndexSet excluded(accesses.getNumIndices());
  for (const Access &tensor : accesses.getTensors())
    excluded |= accesses.getIndices(tensor);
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
  double terms = countValues(direct | scattered | reduced);
  if (widest) {
    int64_t whole = roundUp(getExtent(vector));
    width = std::min(whole, problem.target.vectorBytes / getBytes(problem.sum));
    chooseReuse();
    bool reuse = llvm::any_of(tile, [](int64_t size) { return size > 1; });
    // Spilling one sum costs less than a second pass over the gathered rows.
    int64_t registers = reuse             ? problem.target.vectorBytes / 16
                        : reduced[vector] ? 4
                                          : 16;
    tile[vector] = std::min(whole, width * registers);
    // The passes over a known width are even, and have no register to spare.
    if (int64_t extent = accesses.getStaticExtent(vector);
        extent > width && direct[vector]) {
      int64_t needed = llvm::divideCeil(extent, width);
      int64_t passes = llvm::divideCeil(needed, registers + registers / 8);
      tile[vector] = width * llvm::divideCeil(needed, passes);
    }
    // Without a plan, threads can only share the direct indices.
    if (scattered.any() && !problem.hasRuns && terms > 2 * kCpuGrain)
      tile[vector] = std::min(
          tile[vector], std::max(2 * width, roundUp(double(getExtent(vector)) /
                                                    problem.target.units)));
  } else {
    vector = -1;
  }
  holdIndices();
  chooseSegment();
  if (problem.hasRuns) {
    run[0] = 1;
    return;
  }
  // A worker takes whole direct indices, innermost first, up to a grain.
  double work = countValues(scattered | reduced);
  SmallVector<unsigned> order = llvm::to_vector(direct.set_bits());
  if (llvm::is_contained(order, vector)) {
    llvm::erase(order, vector);
    order.push_back(vector);
  }
  for (unsigned index : llvm::reverse(order)) {
    int64_t length = llvm::alignTo(roundUp(kCpuGrain / work), tile[index]);
    bool dynamic = ShapedType::isDynamic(accesses.getStaticExtent(index));
    if (length < getExtent(index) || dynamic)
      run[index] = length;
    work *= std::min(length, getExtent(index));
  }
  if (scattered.none() && problem.target.units > 1)
    splitReduction(4.0 * problem.target.units, int64_t(kCpuGrain));
}

int64_t chooseRunOnCores(const Problem &problem, double terms) {
  return roundUp(kCpuGrain / std::max(terms, 8.0));
}

} // namespace mlir::insum
