//===- ChooseTiles.cpp - Schedules for tensor cores -----------------------===//

#include "Chooser.h"

namespace mlir::insum {

/// One warp is enough just where both matrices are whole boxes.
static constexpr int64_t kProducersOfBoxes = 32;

/// The terms from which a piece of a sum pays for its atomics.
static constexpr int64_t kShortestPiece = 1024;

/// The size of the blocks of a panel that `index` is cut into, or 0.
static int64_t getCut(const Accesses &accesses, unsigned index) {
  for (const Access &factor : accesses.getFactors())
    for (const Subscript &subscript : factor.subscripts)
      if (subscript.isCut() && subscript.index == index)
        return std::max(subscript.divisor, subscript.modulus);
  return 0;
}

static bool isCut(const Accesses &accesses, unsigned index) {
  return getCut(accesses, index) > 0;
}

static bool isPadded(const Accesses &accesses, unsigned index) {
  return llvm::any_of(accesses.getTensors(), [&](const Access &tensor) {
    return tensor.facts.getPadded() && accesses.getIndices(tensor)[index];
  });
}

/// Whether TMA is likely to copy this matrix.
static bool isBox(const Accesses &accesses, const MatrixProduct &product,
                  unsigned side) {
  const Access &factor = accesses.all[product.sides[side][0]];
  if (int(side) == product.sparseSide)
    return true;
  int64_t contiguous = getContiguousIndex(factor);
  if (product.sides[side].size() > 1 || factor.facts.getAlignment() < 16 ||
      factor.type.getElementType() != product.element ||
      contiguous != factor.subscripts.back().index ||
      (contiguous != product.contracted && getBytes(product.element) != 2))
    return false;
  return llvm::none_of(factor.subscripts, [&](const Subscript &subscript) {
    if (subscript.tensor < 0)
      return false;
    IndexSet used = accesses.getIndices(accesses.all[subscript.tensor]);
    return used[product.contracted] ||
           (subscript.index == product.contracted && subscript.scale % 16) ||
           (used[product.free[side]] && !isCut(accesses, product.free[side]));
  });
}

/// Outputs that are written in different layouts each take a copy of the sums
/// in shared memory, and sums that are computed again take one more.
void Chooser::fitOutputs(unsigned m, unsigned n) {
  llvm::SmallDenseSet<std::pair<int64_t, int64_t>> layouts;
  for (const Access &output : accesses.listOutputs())
    layouts.insert({getContiguousIndex(output),
                    std::min<int64_t>(output.facts.getAlignment(), 16) /
                        getBytes(output.type)});
  int64_t bytes = (layouts.size() + 1) * getBytes(problem.sum);
  constexpr int64_t kOtherBytes = 18 << 10;
  while (layouts.size() > 1 && tile[m] * tile[n] > 1024 &&
         tile[m] * tile[n] * bytes > problem.target.sharedBytes - kOtherBytes)
    tile[tile[m] > tile[n] ? m : n] /= 2;
}

void Chooser::chooseWarps(const MatrixProduct &product) {
  unsigned m = product.free[0], n = product.free[1], k = product.contracted;
  tile[k] =
      std::min(tile[k], std::max<int64_t>(16, 64 / getBytes(product.element)));
  // The sums of a warp take 64 registers a lane.
  int64_t warpSums = 8192 / getBytes(problem.sum) >> product.hasStepSums();
  int64_t mostWarps = std::min(tile[m], tile[n]) >= 64 ? 8 : 4;
  while (tile[m] * tile[n] > mostWarps * warpSums)
    tile[tile[m] > tile[n] ? m : n] /= 2;
  // In f64 a large tile has a multiprocessor to itself, and hides no latency.
  auto countTiles = [&] {
    return countValues(~reduced) / double(tile[m] * tile[n]);
  };
  // Twice the rate needs larger tiles, to feed it from shared memory.
  double wanted =
      (problem.target.hasTallF64Products() ? 1.0 : 16.0) * problem.target.units;
  while (product.element.isF64() && !problem.hasRuns &&
         tile[m] * tile[n] > 1024 &&
         (tile[m] * tile[n] > 4096 || countTiles() < wanted))
    tile[tile[m] > tile[n] ? m : n] /= 2;
  if (product.element.isF64() && !problem.hasRuns &&
      tile[m] * tile[n] == 1024) {
    tile[k] = std::max(tile[k], std::min<int64_t>(32, roundUp(getExtent(k))));
    warpSums = tile[m] == tile[n] ? 256 : warpSums;
  }
  auto getShare = [&](unsigned index) { return tile[index] / lanes[index]; };
  while (getShare(m) * getShare(n) > warpSums ||
         (lanes[m] * lanes[n] < 4 && getShare(m) * getShare(n) > 512))
    lanes[getShare(m) > getShare(n) ? m : n] *= 2;
  int64_t bytes = (tile[m] + tile[n]) * tile[k] * getBytes(product.element);
  stages = 3 * bytes <= problem.target.sharedBytes ? 3 : 2;
}

/// A warpgroup takes 64 values of M at a time, and any number of N.
bool Chooser::chooseWarpgroups(const MatrixProduct &product) {
  unsigned m = product.free[0], n = product.free[1], k = product.contracted;
  if (getContiguousIndex(accesses.getOutput()) == m)
    std::swap(m, n);
  if (tile[m] < 64 || isCut(accesses, m))
    std::swap(m, n);
  bool sparse = product.sparseSide >= 0;
  if (sparse && m != product.free[product.sparseSide])
    std::swap(m, n);
  if (tile[m] < 64 || product.element.isF64())
    return false;
  bool boxes = isBox(accesses, product, 0) && isBox(accesses, product, 1);
  tile[k] = std::min(tile[k], (128 << sparse) / getBytes(product.element));
  // Larger tiles load less for each term, if there are enough to go round.
  int64_t copies = product.hasStepSums() ? 2 : 1;
  // Gathered rows take longer to start, which only a long sum makes up for.
  bool isWide = !boxes && copies == 1 && tile[n] == 256 && !problem.hasRuns &&
                isBox(accesses, product, n == product.free[1]) &&
                countValues(reduced) >= kShortestPiece;
  int64_t most = boxes || isWide ? 32768 : 16384;
  // A step's sums fit beside so many only with the producers' registers.
  if (!boxes || isCut(accesses, n) || !product.scales.empty() || tile[n] < 256)
    most /= copies;
  auto countTiles = [&] {
    // A long sum is better split than given small tiles.
    double count = problem.deterministic || problem.hasRuns ||
                           countValues(reduced) < 8 * kShortestPiece
                       ? 1
                       : countValues(reduced) / kShortestPiece;
    IndexSet output = ~reduced;
    for (unsigned index : output.set_bits())
      count *= llvm::divideCeil(getExtent(index), tile[index]);
    return count;
  };
  while (tile[m] * tile[n] > most ||
         (tile[m] * tile[n] > 4096 && countTiles() < problem.target.units)) {
    // A row of a 2:4 matrix has half the bytes.
    bool keepsN = isCut(accesses, n) || tile[m] >= tile[n] << sparse;
    tile[keepsN && tile[m] > 64 ? m : n] /= 2;
  }
  // Short gathered rows wait for memory, which only more blocks can hide.
  bool waits = tile[n] <= 64 && !problem.hasRuns &&
               llvm::any_of(accesses.getTensors(), [&](const Access &tensor) {
                 IndexSet used = accesses.getIndices(tensor);
                 return used[m] || used[k];
               });
  if (waits)
    tile[m] = std::min<int64_t>(tile[m], 128);
  lanes[m] = 4;
  if (tile[m] * tile[n] * copies > 16384)
    lanes[tile[m] > 64 ? m : n] *= 2;
  producers = !boxes               ? 16 * lanes[m] * lanes[n]
              : isCut(accesses, n) ? 128
                                   : kProducersOfBoxes;

  // Blocks that persist share the tiles out beforehand, which suits equal ones.
  bool lendsRegisters = tile[m] * tile[n] * copies > 32768;
  // The blocks of a panel share a matrix in registers, which need lending too.
  // That pays from four blocks on.
  int64_t cut = getCut(accesses, n);
  bool holds = boxes && cut >= 16 && 4 * cut <= tile[n] &&
               tile[n] == getExtent(n) && lanes[m] == 8 && copies == 1 &&
               getBytes(product.element) == 2 && problem.rows.areEven();
  persistent = lendsRegisters || holds ||
               (sparse && boxes && problem.rows.density > 0.9 &&
                countTiles() > 2 * problem.target.units);
  if (lendsRegisters)
    producers = 128;
  // A wave then takes a squarer part of the output, and so reads less from
  // memory.
  if (problem.hasRuns && boxes && !isCut(accesses, n) && !persistent &&
      std::min(tile[m], tile[n]) >= 128)
    band = 4;
  // Panels make few waves, so where some are much longer, all their tiles must
  // come first. What chance adds to a row evens out within its panel.
  double mean = problem.rows.mean;
  if (isCut(accesses, n) &&
      problem.rows.longest > 1.25 * mean + 2.5 * std::sqrt(mean))
    band = 16;

  // Blocks that share a multiprocessor hide each other's start and end.
  int64_t sums = tile[m] * tile[n] * 4 * copies;
  int64_t blocks = std::clamp<int64_t>((128 << 10) / sums, 1, boxes ? 4 : 2);
  if (boxes && !problem.hasRuns)
    blocks = std::clamp<int64_t>(std::ceil(countTiles() / problem.target.units),
                                 1, blocks);
  int64_t bytes =
      ((tile[m] >> sparse) + tile[n]) * tile[k] * getBytes(product.element);
  bytes += sparse * tile[m] * tile[k] / 8 +
           int64_t(product.scales.size()) * std::max(tile[m], tile[n]) * 4;
  int64_t reserved = persistent ? 21 << 10 : boxes ? 1536 : 17 << 10;
  stages = std::clamp<int64_t>(
      (problem.target.sharedBytes / blocks - reserved) / bytes, 2,
      waits ? 3 : 8);
  return true;
}

bool Chooser::chooseTensorCores() {
  if (problem.gang > 0 || (problem.hasRuns && !problem.singleRuns))
    return false;
  // Warpgroups write one tile of sums, so no worker may loop over the output.
  bool loops = problem.deterministic && scattered.any() && !problem.hasRuns;
  bool warpgroups = problem.target.hasWarpgroups() && !loops;
  IndexSet allowed = direct | reduced;
  if (!problem.deterministic)
    allowed |= scattered;
  auto findProduct = [&](bool allowsFp8) {
    StringRef obstacle;
    return MatrixProduct::find(accesses,
                               {problem.sum, problem.product, problem.zeroFill,
                                problem.hasRuns, allowsFp8},
                               allowed, obstacle);
  };
  std::optional<MatrixProduct> product = findProduct(problem.zeroFill);
  if (!product)
    return false;
  family = Family::Tiles;
  unsigned k = product->contracted;
  for (unsigned index : {product->free[0], product->free[1], k})
    tile[index] = std::clamp<int64_t>(roundUp(getExtent(index)), 16, 256);
  tile[k] = std::max(tile[k], 32 / getBytes(product->element));
  fitOutputs(product->free[0], product->free[1]);
  // Only producers skip the steps that are all padding, which is worth a tile
  // that is half empty.
  if (auto [m, n] = product->free; warpgroups && isPadded(accesses, k) &&
                                   getBytes(product->element) == 2 &&
                                   std::max(tile[m], tile[n]) == 32)
    tile[tile[m] == 32 ? m : n] = 64;
  if (!warpgroups || !chooseWarpgroups(*product))
    chooseWarps(*findProduct(/*allowsFp8=*/false));
  runTiles(k);
  return true;
}

std::optional<MatrixProduct> findSplitProduct(const Problem &problem,
                                              const IndexSet &allowed) {
  StringRef obstacle;
  std::optional<MatrixProduct> product = MatrixProduct::find(
      problem.accesses,
      {problem.sum, problem.product, problem.zeroFill, problem.hasRuns,
       /*allowsFp8=*/false, /*allowsParts=*/true},
      allowed, obstacle);
  return product && product->isSplit() ? product : std::nullopt;
}

/// Each warpgroup splits 64 rows of the left matrix in its registers, and its
/// share of the right one.
bool Chooser::chooseSplitTiles() {
  if (!problem.target.hasWarpgroups() || problem.gang > 0 ||
      (problem.hasRuns ? !problem.singleRuns
                       : problem.deterministic && scattered.any()))
    return false;
  std::optional<MatrixProduct> product = findSplitProduct(
      problem,
      problem.deterministic ? direct | reduced : direct | reduced | scattered);
  if (!product)
    return false;
  unsigned m = product->free[0], n = product->free[1], k = product->contracted;
  auto rank = [&](unsigned side) {
    unsigned index = product->free[side];
    return std::tuple(getExtent(index) > 32, product->parts[side],
                      std::min<int64_t>(getExtent(index), 128),
                      getContiguousIndex(accesses.getOutput()) != index);
  };
  if (rank(1) > rank(0))
    std::swap(m, n);
  if (getExtent(m) <= 32 || isCut(accesses, m) || isCut(accesses, n))
    return false;
  // FMAs are as fast and as accurate for a short sum, and producers would wait
  // for each load of a matrix that they cannot copy. But FMAs stage no runs.
  auto isAwkward = [&](const Access &factor) {
    IndexSet used = accesses.getIndices(factor);
    return used[k] && (used[m] || used[n]) &&
           (factor.facts.getAlignment() < 8 ||
            !llvm::is_contained<int64_t>({m, n, k},
                                         getContiguousIndex(factor)));
  };
  if ((!problem.hasRuns || getExtent(n) < 64) &&
      (getExtent(k) < 32 || (!problem.hasRuns && countValues(reduced) <= 32) ||
       llvm::any_of(accesses.getFactors(), isAwkward)))
    return false;
  family = Family::Tiles;
  tile[m] = getExtent(m) > 64 ? 128 >> outline.halvings : 64;
  tile[n] = std::clamp<int64_t>(roundUp(getExtent(n)), 16, 128);
  fitOutputs(m, n);
  // Longer steps would spill, unless one matrix of two parts meets plain bf16.
  unsigned left = m == product->free[1];
  auto isMatrix = [&](unsigned factor) {
    return accesses.getIndices(accesses.all[factor])[m];
  };
  bool isDeep =
      tile[m] == 128 && getExtent(k) > 32 && product->parts[left] == 2 &&
      llvm::count_if(product->sides[left], isMatrix) == 1 &&
      product->parts[1 - left] == 1 &&
      accesses.all[product->sides[1 - left][0]].type.getElementType().isBF16();
  tile[k] = isDeep ? 64 : 32;
  lanes[m] = tile[m] / 16;
  producers = tile[m];
  stages = tile[m] == 128 ? 4 : 3;
  runTiles(k);
  // With one block to a multiprocessor, no other hides its start and its end.
  persistent = tile[m] == 128 && countValues(reduced) <= 512 &&
               !problem.hasRuns && accesses.numTensors == 0 &&
               countWorkers() > problem.target.units;
  return true;
}

/// Gives each thread block a tile, and perhaps only a piece of its sums.
void Chooser::runTiles(unsigned k) {
  threads = 32 * llvm::product_of(lanes);
  IndexSet parallel = problem.deterministic ? direct : direct | scattered;
  for (unsigned index : parallel.set_bits())
    run[index] = tile[index];
  // The tiles of one row then share both its matrices in L2.
  auto isTiled = [&](unsigned index) {
    return tile[index] > 1 && getExtent(index) > tile[index];
  };
  if (problem.hasRuns && band == 1 &&
      llvm::count_if(direct.set_bits(), isTiled) > 1)
    band = 16;
  // Padding may empty some pieces and not others, and short ones even that out.
  if (!isPadded(accesses, k))
    return splitReduction(problem.target.units, kShortestPiece);
  splitReduction(128.0 * problem.target.units,
                 countValues(reduced) > 64 * kShortestPiece ? 2 * kShortestPiece
                                                            : kShortestPiece);
}

int64_t choosePanel(const Problem &problem, ScheduleAttr schedule,
                    const SparseFormat &format, double density) {
  int64_t size = format.block[format.mode];
  if (schedule.getProducers() != kProducersOfBoxes || !problem.hasRuns ||
      format.getNumModes() != 2 || format.group != 1 || format.twoOfFour ||
      *llvm::max_element(schedule.getTile()) < 128 ||
      !llvm::is_contained({16, 32, 64}, size))
    return 1;
  // Slots must often hold several blocks, or sharing does not pay for having
  // one thread block to a multiprocessor.
  int64_t panel = 128 / size;
  return density * panel >= 0.5 ? panel : 1;
}

} // namespace mlir::insum
