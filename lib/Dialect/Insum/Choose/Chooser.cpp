//===- Chooser.cpp - Sizing a schedule, from structure and statistics -----===//
//
// Nothing here knows a workload. A schedule follows from which indices are
// direct, scattered or reduced, which axes are contiguous, and the extents.
//
//===----------------------------------------------------------------------===//

#include "Chooser.h"
#include "insum/Support/LongSums.h"

namespace mlir::insum {

Chooser::Chooser(const Problem &problem, const Outline &outline, int64_t cells)
    : problem(problem), accesses(problem.accesses), outline(outline),
      cells(cells), direct(accesses.getDirect()),
      scattered(accesses.getScattered()), reduced(accesses.getReduced()),
      run(accesses.getNumIndices(), 0), tile(accesses.getNumIndices(), 1),
      lanes(accesses.getNumIndices(), 1) {
  if (problem.clear) {
    direct |= scattered;
    scattered.reset();
  }
}

double Chooser::countValues(const IndexSet &indices) const {
  double count = 1;
  for (unsigned index : indices.set_bits())
    count *= getExtent(index);
  return count;
}

double Chooser::countWorkers() const {
  double count = 1;
  for (auto [index, length] : llvm::enumerate(run))
    if (length > 0)
      count *= llvm::divideCeil(getExtent(index), length);
  return count;
}

/// Picks the index along which the most bytes are contiguous.
void Chooser::chooseVector(const IndexSet &excluded) {
  SmallVector<double> traffic(accesses.getNumIndices(), 0);
  auto countBytes = [&](const Access &access) {
    IndexSet used = accesses.getIndices(access);
    // Unrolled code loads a table's operands again for each row, even those
    // that all rows share.
    for (unsigned index = 0; index < used.size(); ++index)
      if (!accesses.unrolled.empty() &&
          ShapedType::isDynamic(accesses.getStaticExtent(index)))
        used.reset(index);
    return countValues(used) * getBytes(access.type.getElementType());
  };
  for (const Access &access : accesses.all)
    if (int64_t index = getContiguousIndex(access); index >= 0)
      traffic[index] += countBytes(access);
  auto getRank = [&](unsigned index) {
    return std::pair(traffic[index], getExtent(index));
  };
  for (unsigned index = 0; index < traffic.size(); ++index)
    if (!excluded[index] && getExtent(index) > 1 &&
        (outline.vector < 0 || outline.vector == index) &&
        (vector < 0 || getRank(index) > getRank(vector)))
      vector = index;
  for (const Access &access : accesses.all)
    if (vector >= 0 && getContiguousIndex(access) == vector &&
        (!widest || countBytes(access) > countBytes(*widest)))
      widest = &access;
}

/// Tiles one index of the output that a wide factor lacks, so that its loads
/// serve several sums. Returns their number.
int64_t Chooser::chooseReuse() {
  if (vector < 0 || reduced.none())
    return 1;
  IndexSet candidates(accesses.getNumIndices()), free = direct;
  for (const Subscript &subscript : accesses.getOutput().subscripts)
    if (accesses.slides(subscript))
      free.set(subscript.index);
  for (const Access &factor : accesses.getFactors())
    if (IndexSet used = accesses.getIndices(factor);
        used[vector] && used.anyCommon(reduced))
      candidates |= free & ~used;
  // The members of a panel gather only their values.
  for (const Access &tensor : accesses.getTensors())
    if (IndexSet used = accesses.getIndices(tensor);
        !problem.hasRuns || !used[0] || hasBitmap(accesses))
      candidates.reset(used);
  for (int64_t index : accesses.held)
    candidates.reset(index);
  int last = candidates.find_last();
  if (last < 0)
    return 1;
  int64_t sums =
      std::clamp<int64_t>(roundUp(getExtent(last)) / lanes[last], 1, 4);
  tile[last] = lanes[last] * sums;
  return sums;
}

void Chooser::chooseSegment() {
  int64_t candidate = problem.hasRuns ? 0 : scattered.find_last();
  if (candidate < 0)
    return;
  // A CPU's worker takes every term, so one sum over both kinds of index could
  // grow too long for f32.
  if (family == Family::Cores && !problem.hasRuns && reduced.any() &&
      countValues(scattered | reduced) > ::insum::kMostAdditions)
    return;
  for (const Subscript &subscript : accesses.getOutput().subscripts) {
    if (accesses.slides(subscript))
      return;
    if (subscript.tensor < 0)
      continue;
    IndexSet used = accesses.getIndices(accesses.all[subscript.tensor]);
    for (unsigned index : used.set_bits())
      if (tile[index] > 1)
        return;
  }
  segment = candidate;
}

/// Splits the reduction with the most steps, at the price of atomics. `wanted`
/// workers fill the machine once.
void Chooser::splitReduction(double wanted, int64_t shortest) {
  wanted *= outline.fill.value_or(1);
  if (problem.deterministic || problem.hasRuns ||
      (outline.fill ? 2 : 4) * countWorkers() > wanted)
    return;
  // Extents are rounded up, and a further piece costs lanes little.
  if (family == Family::Lanes) {
    wanted *= 2;
    shortest /= 2;
  }
  IndexSet looped = reduced;
  for (int64_t index : accesses.held)
    looped.reset(index);
  if (looped.none())
    return;
  auto countSteps = [&](unsigned index) {
    return double(llvm::divideCeil(getExtent(index), tile[index]));
  };
  unsigned longest = looped.find_first();
  double steps = 1;
  for (unsigned index : looped.set_bits()) {
    steps *= countSteps(index);
    if (countSteps(index) > countSteps(longest))
      longest = index;
  }
  // More workers also take shorter pieces.
  double least =
      std::max(16.0 * tile[longest] * countSteps(longest) / steps,
               shortest * getExtent(longest) / countValues(reduced)) /
      std::max(1.0, outline.fill.value_or(1));
  int64_t length =
      std::max<int64_t>(roundUp(getExtent(longest) * countWorkers() / wanted),
                        llvm::alignTo(roundUp(least), tile[longest]));
  if ((outline.fill ? 2 : 4) * length > getExtent(longest))
    return;
  run[longest] = length;
  // Only a few such workers share a multiprocessor, so one more is a large
  // step.
  if (family == Family::Tiles || stages > 1)
    spread = problem.target.units;
}

/// Also excludes the indices of index tensors, and takes the widest aligned
/// load.
void Chooser::chooseAlignedVector(IndexSet &excluded) {
  for (const Access &tensor : accesses.getTensors())
    excluded |= accesses.getIndices(tensor);
  chooseVector(excluded);
  if (vector >= 0 && widest)
    width = std::max<int64_t>(
        1, std::min<int64_t>(widest->facts.getAlignment(), 16) /
               getBytes(widest->type));
}

ScheduleAttr Chooser::choose() {
  bool unrolled = !accesses.unrolled.empty(), suits = true;
  if (!problem.target.isGpu())
    suits = chooseCores();
  else if (unrolled)
    chooseUnrolledLanes();
  else if (problem.chain)
    chooseChain(*problem.chain);
  else if (problem.wide)
    chooseWideLanes();
  else if (outline.isSplit)
    suits = chooseSplitTiles();
  else if (outline.isStaged)
    suits = chooseStagedLanes();
  else if (!outline.allowsTensorCores || !chooseTensorCores())
    chooseLanes();
  if (!suits || (outline.vector >= 0 && vector != outline.vector))
    return nullptr;
  // Each cell already takes a register, and each step is long.
  if (unrolled && family == Family::Cores)
    for (auto [index, size] : llvm::enumerate(tile))
      size = int64_t(index) == vector ? width : 1;
  return getSchedule();
}

ScheduleAttr Chooser::getSchedule() const {
  MLIRContext *context = problem.sum.getContext();
  return ScheduleAttr::get(context, family, run, tile,
                           LayoutAttr::get(context, lanes, vector, width),
                           segment, fetch, threads, stages, producers,
                           accesses.unrolled, band, persistent, /*copies=*/1,
                           spread, /*table=*/0);
}

} // namespace mlir::insum
