//===- KernelCost.cpp - What a schedule costs on a GPU --------------------===//
//
// Traffic is counted in *granules*: the sectors or the lines that a box of
// index values touches in one tensor. The box of one instruction gives its cost
// in L1, and that of a thread block over a few steps gives what L1 asks of L2.
//
//===----------------------------------------------------------------------===//

#include "KernelCost.h"
#include "Chooser.h"
#include "Dialect/Insum/Analysis/Requests.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::insum {

static constexpr double kSector = 32, kLine = 128, kWarp = 32;
/// The lanes that a multiprocessor holds, if each needs few registers.
static constexpr double kMostLanes = 2048;
/// The steps for which L1 keeps what a thread block has read.
static constexpr double kStepsCached = 8;
/// How often an index tensor is taken to name each row.
static constexpr double kUsesOfRow = 8;
/// The cycles that a warp's atomic takes in shared memory.
static constexpr double kTurnsOfAtomic = 8;

namespace {
/// So many values of each index.
using Box = SmallVector<double>;

/// Where a tensor's elements lie, as far as the statistics tell.
class Footprint {
public:
  Footprint(const Problem &problem, const Access &access);
  /// The values of the index `spread` lie `gap` apart.
  double countGranules(const Box &box, double granule, int64_t spread = -1,
                       double gap = 1) const;

  IndexSet indices;
  double elementBytes, bytes;
  bool isGathered = false;
  /// Whether it is gathered along its contiguous axis, so no neighbour is near.
  bool isStrewn = false;

private:
  /// The bytes from one value of each index to the next, from the least.
  SmallVector<std::pair<double, unsigned>> strides;
};

class Counter {
public:
  Counter(const Problem &problem, ScheduleAttr schedule);
  KernelCost count();

private:
  double countSteps(const Box &box, const IndexSet &indices) const;
  double countWrites() const;
  void addBytes(const Footprint &tensor, double sectors);
  void addReads(const Footprint &tensor, double sectors) {
    cost.reads += sectors;
    addBytes(tensor, sectors);
  }
  void countOutput(double sectorsOfWrite);
  void countLanes();
  void countTiles();
  bool countParts(double steps);

  const Problem &problem;
  const Accesses &accesses;
  ScheduleAttr schedule;
  /// A worker's run, or the extent if it takes all.
  Box extents, tile, runs;
  IndexSet all, reduced;
  double workers = 1, stepsOfWorker = 1;
  /// The workers that add to each cell of a reduction.
  double pieces = 1;
  KernelCost cost;
};
} // namespace

Footprint::Footprint(const Problem &problem, const Access &access)
    : indices(problem.accesses.getIndices(access)),
      elementBytes(std::max<int64_t>(1, getBytes(access.type))),
      bytes(elementBytes) {
  const Accesses &accesses = problem.accesses;
  SmallVector<int64_t> axes(llvm::reverse(llvm::seq(access.type.getRank())));
  // Axes of unknown stride are taken to follow the others in memory.
  if (auto layout = access.value ? findLayout(access.value) : nullptr)
    llvm::sort(axes, [&](int64_t left, int64_t right) {
      auto rank = [&](int64_t axis) {
        int64_t stride = layout.getStrides()[axis];
        return std::pair(stride > 0 ? stride : INT64_MAX, -axis);
      };
      return rank(left) < rank(right);
    });
  auto *first = llvm::find(axes, getContiguousAxis(access));
  if (first != axes.end())
    std::rotate(axes.begin(), first, first + 1);
  IndexSet left = indices;
  for (int64_t axis : axes) {
    const Subscript &subscript = access.subscripts[axis];
    if (subscript.index >= 0 && left[subscript.index]) {
      left.reset(subscript.index);
      strides.emplace_back(bytes, subscript.index);
    }
    isGathered |= subscript.tensor >= 0;
    isStrewn |= subscript.tensor >= 0 && axis == axes[0] && axes.size() > 1;
    double length = access.type.getDimSize(axis);
    if (access.type.isDynamicDim(axis)) {
      length = 1;
      IndexSet own = accesses.getIndices(subscript);
      for (unsigned index : own.set_bits())
        length *= accesses.getEstimate(index);
      if (subscript.tensor >= 0)
        length =
            std::min(length, problem.rows.gathered > 0 ? problem.rows.gathered
                                                       : length / kUsesOfRow);
    }
    bytes *= std::max(length, 1.0);
  }
  for (unsigned index : left.set_bits())
    strides.emplace_back(HUGE_VAL, index);
}

double Footprint::countGranules(const Box &box, double granule, int64_t spread,
                                double gap) const {
  double span = elementBytes, count = 1;
  for (auto [stride, index] : strides) {
    stride *= index == spread ? gap : 1;
    if (stride <= std::max(span, granule))
      span += (box[index] - 1) * stride;
    else
      count *= box[index];
  }
  return count * std::ceil(span / granule);
}

Counter::Counter(const Problem &problem, ScheduleAttr schedule)
    : problem(problem), accesses(problem.accesses), schedule(schedule),
      all(accesses.getNumIndices(), true), reduced(accesses.getReduced()) {
  for (unsigned index : all.set_bits()) {
    double extent = extents.emplace_back(accesses.getEstimate(index));
    double size = tile.emplace_back(schedule.getTile()[index]);
    double run = schedule.getRun()[index];
    // A table gives a thread block a row, and a team a step, or a few if there
    // are enough to go round.
    if (index == 0 && problem.hasRuns) {
      double share = extent * schedule.getLayout().getTeamSize() / kMostLanes /
                     problem.target.units;
      run = schedule.getFamily() == Family::Tiles && problem.rows.count > 0
                ? std::ceil(extent / problem.rows.count)
                : std::max(size, std::floor(std::min(share, 8.0)));
    }
    run = runs.emplace_back(run > 0 ? std::min(run, extent) : extent);
    workers *= std::ceil(extent / run);
    stepsOfWorker *= std::ceil(run / size);
    pieces *= reduced[index] ? std::ceil(extent / run) : 1;
  }
  if (int64_t index = findSpreadIndex(accesses, schedule); index >= 0) {
    double own = std::ceil(extents[index] / runs[index]),
           wave = schedule.getSpread();
    double growth = std::min<double>(
        kMostSpreading,
        std::floor(std::ceil(workers / wave) * wave / workers * own) / own);
    runs[index] /= growth;
    stepsOfWorker = std::ceil(stepsOfWorker / growth);
    workers = std::round(workers * growth);
    pieces *= growth;
  }
}

/// How many such boxes cover these indices.
double Counter::countSteps(const Box &box, const IndexSet &indices) const {
  double steps = 1;
  for (unsigned index : indices.set_bits())
    steps *= std::ceil(extents[index] / box[index]);
  return steps;
}

/// How many times some worker writes a tile of sums.
double Counter::countWrites() const {
  IndexSet written = ~reduced;
  double writes = pieces;
  // Sorted rows are written once each, or once for each run that has a part.
  if (accesses.getSortedRowTensor() &&
      (problem.hasRuns || schedule.getSegment() == 0)) {
    written.reset(0);
    writes *= std::max(problem.rows.count, extents[0] / runs[0]) / tile[0];
  }
  return writes * countSteps(tile, written);
}

/// What overflows L2 comes from memory again.
void Counter::addBytes(const Footprint &tensor, double sectors) {
  double moved = sectors * kSector, once = std::min(moved, tensor.bytes);
  double misses =
      std::max(0.0, 1 - 0.5 * problem.target.cacheBytes / tensor.bytes);
  cost.bytes += once + (moved - once) * misses * (tensor.isStrewn ? 1.5 : 0.5);
}

void Counter::countOutput(double sectorsOfWrite) {
  const Access &output = accesses.getOutput();
  double sectors = countWrites() * sectorsOfWrite;
  if (schedule.getTable() > 0)
    sectors = std::min<double>(cost.blocks,
                               kBlocksWithTables * problem.target.units) *
              std::ceil(double(schedule.getTable() * getBytes(problem.sum)) /
                        kSector);
  Footprint cells(problem, output);
  addBytes(cells, sectors);
  IndexSet scattered = accesses.getScattered();
  if (problem.clear || problem.deterministic ||
      (pieces == 1 && (scattered.none() || problem.hasRuns))) {
    cost.writes = sectors;
    return;
  }
  double bytes = cells.elementBytes * std::max<int64_t>(accesses.targets, 1);
  // The workers at one time differ along the vector, if that has enough of
  // them.
  int64_t vector = schedule.getLayout().getVector();
  bool isInTurn = vector >= 0 && scattered[vector] &&
                  extents[vector] >= 1024 * runs[vector];
  IndexSet direct = accesses.getDirect();
  for (unsigned index : direct.set_bits())
    bytes *= isInTurn ? runs[index] : extents[index];
  cost.atomics = sectors;
  cost.collisions =
      sectors /
      std::ceil(
          (scattered.any() && accesses.targets == 0 ? cells.bytes : bytes) /
          kLine) /
      double(schedule.getCopies());
  if (schedule.getCopies() > 1) {
    cost.launches += 2;
    cost.bytes +=
        2 * (isInTurn ? cells.bytes : bytes) * double(schedule.getCopies());
  }
  cost.launches += output.type.getElementType() == problem.sum ? 1 : 2;
}

void Counter::countLanes() {
  LayoutAttr layout = schedule.getLayout();
  int64_t vector = layout.getVector();
  double team = layout.getTeamSize(), width = layout.getWidth();
  double teamsOfWarp = std::max(1.0, kWarp / team);
  cost.blocks = std::ceil(workers * team / schedule.getThreads());
  double share = 1 / std::min<double>(cost.blocks, problem.target.units);
  int64_t loop =
      getInnermostLoop(accesses, schedule.getTile(), schedule.getSegment());

  // The teams of a warp, and those of a block, take neighbouring runs.
  SmallVector<unsigned> order;
  if (problem.hasRuns)
    order.push_back(0);
  if (vector >= 0)
    order.push_back(vector);
  llvm::append_range(order, llvm::reverse(llvm::seq<unsigned>(all.size())));
  llvm::erase_if(order,
                 [&](unsigned index) { return runs[index] >= extents[index]; });
  int64_t next = order.empty() ? -1 : int64_t(order[0]);
  auto clip = [&](Box box) {
    for (auto [size, extent] : llvm::zip_equal(box, extents))
      size = std::min(size, extent);
    return box;
  };
  Box ofWarp(layout.getLanes()), ofBlock = tile;
  if (vector >= 0)
    ofWarp[vector] *= width;
  if (loop >= 0)
    ofBlock[loop] =
        std::min(tile[loop] * kStepsCached, std::max(runs[loop], tile[loop]));
  double gap = next < 0 || next == vector ? 1 : runs[next];
  if (next >= 0) {
    ofWarp[next] *= teamsOfWarp;
    ofBlock[next] *= schedule.getThreads() / team;
  }
  Box touched = clip(ofWarp), cached = clip(ofBlock);

  auto countInstructions = [&](const Access &access, const Footprint &tensor) {
    double count = 1;
    for (unsigned index : tensor.indices.set_bits())
      count *= tile[index] / layout.getLanes()[index];
    // Neighbouring elements of one lane come in one instruction.
    int64_t along = getContiguousIndex(access);
    double together = along < 0 ? 1 : along == vector ? width : tile[along];
    return count / std::clamp(access.facts.getAlignment() / tensor.elementBytes,
                              1.0, together);
  };
  double steps = countSteps(tile, all) / teamsOfWarp;
  double waves =
      std::max(1.0, workers * team / kMostLanes / problem.target.units);
  for (const Access &access : ArrayRef(accesses.all).drop_back()) {
    Footprint tensor(problem, access);
    IndexSet moving = all;
    if (loop >= 0 && !tensor.indices[loop])
      moving.reset(loop);
    double loads = countSteps(tile, moving) / teamsOfWarp *
                   countInstructions(access, tensor);
    // A thread block reads each tile along its rows, whatever its lanes follow.
    cost.lines +=
        team > kWarp
            ? countSteps(tile, moving) * tensor.countGranules(clip(tile), kLine)
            : loads * tensor.countGranules(touched, kLine, next, gap);
    cost.instructions += loads * (tensor.isGathered ? 4 : 2);
    addReads(tensor, countSteps(ofBlock, moving) *
                         tensor.countGranules(cached, kSector));
    cost.loads +=
        (team > kWarp ? stepsOfWorker : loads * teamsOfWarp / workers) * waves;
  }
  double terms = llvm::product_of(tile) / team;
  cost.instructions +=
      steps *
      (6 + terms * std::max<double>(1, accesses.getFactors().size() - 1.0) *
               (getBytes(problem.sum) / 4.0));

  // A store passes through L1, so the lanes of one instruction fill its
  // sectors.
  Footprint output(problem, accesses.getOutput());
  double stores = countInstructions(accesses.getOutput(), output);
  double writes = countWrites() / teamsOfWarp;
  double shuffles = 0;
  for (unsigned index : reduced.set_bits())
    shuffles += std::log2(layout.getLanes()[index]);
  cost.lines +=
      writes * stores *
      (schedule.getTable() > 0
           ? kTurnsOfAtomic * (vector >= 0 && !reduced[vector] ? width : 1)
           : output.countGranules(touched, kLine, next, gap));
  cost.instructions +=
      writes * stores * (4 + 3 * shuffles) + 40 * workers / teamsOfWarp;
  // Teams with pieces of one sum each take their own turn at its cell.
  double turns = next >= 0 && reduced[next] ? teamsOfWarp : 1;
  countOutput(stores * turns *
              output.countGranules(touched, kSector, next, gap) / teamsOfWarp);

  cost.lines *= share;
  cost.instructions *= share;
  cost.steps = waves * stepsOfWorker;
}

/// Counts the work on tensor cores, if their matrices are split. The same warps
/// split and multiply in turn, so those times add up.
bool Counter::countParts(double steps) {
  constexpr double kTermsOfProduct = 2, kTermsOfElement = 160;
  IndexSet tiled(all.size());
  for (unsigned index : all.set_bits())
    tiled[index] = tile[index] > 1;
  std::optional<MatrixProduct> product = findSplitProduct(problem, tiled);
  if (!product)
    return false;
  cost.matrixTerms = steps * llvm::product_of(tile) * kTermsOfProduct *
                     double(product->listPairs().size());
  for (auto [index, parts] : llvm::zip_equal(product->free, product->parts))
    cost.matrixTerms += steps * tile[index] * tile[product->contracted] *
                        (parts - 1) * kTermsOfElement;
  cost.launches += 1;
  return true;
}

/// For a thread block that reads its operands from a ring.
void Counter::countTiles() {
  double waves = std::ceil(workers / problem.target.units);
  double steps = waves * stepsOfWorker, elementBytes = 1;
  Box step = tile;
  for (auto [size, extent] : llvm::zip_equal(step, extents))
    size = std::min(size, extent);
  for (const Access &access : ArrayRef(accesses.all).drop_back()) {
    Footprint tensor(problem, access);
    addReads(tensor,
             countSteps(tile, all) * tensor.countGranules(step, kSector));
    cost.lines += steps * tensor.countGranules(step, kLine);
    // Whatever is not copied in aligned pieces passes through registers.
    double elements = 1;
    for (unsigned index : tensor.indices.set_bits())
      elements *= tile[index];
    cost.instructions +=
        steps * elements / kWarp * 4 * tensor.elementBytes /
        std::max<double>(access.facts.getAlignment(), tensor.elementBytes);
    if (&access >= accesses.getFactors().data())
      elementBytes = std::max(elementBytes, tensor.elementBytes);
  }
  double terms = steps * llvm::product_of(tile), resident = 2;
  if (schedule.getFamily() == Family::Tiles) {
    if (!countParts(steps))
      cost.matrixTerms = terms *
                         (elementBytes < 8 ? elementBytes / 2
                          : problem.target.hasTallF64Products() ? 4
                                                                : 8) *
                         (schedule.getProducers() > 0 ? 1 : 2);
  } else {
    // FMAs issue faster than the usual mix, and each lane reads the sides of
    // its sums from shared memory.
    double sums = llvm::product_of(tile) / schedule.getThreads();
    for (unsigned index : reduced.set_bits())
      sums /= tile[index];
    double side = std::sqrt(sums);
    // Reading both along the contracted index takes more registers and loads.
    cost.instructions += terms / kWarp * getBytes(problem.sum) / 4 *
                         (schedule.getLayout().getWidth() > 1 ? 0.75 : 0.95);
    cost.lines += terms / kWarp * getBytes(problem.sum) / 4 / side;
    resident = kResidentStagedBlocks;
  }
  countOutput(
      Footprint(problem, accesses.getOutput()).countGranules(step, kSector));
  // A few blocks share a multiprocessor, and each fills its ring first.
  cost.steps = std::ceil(waves / resident) * (1 + stepsOfWorker);
}

KernelCost Counter::count() {
  if (schedule.getFamily() == Family::Tiles || schedule.isStaged())
    countTiles();
  else
    countLanes();
  return cost;
}

KernelCost KernelCost::of(const Problem &problem, ScheduleAttr schedule) {
  return Counter(problem, schedule).count();
}

/// The resources work at once, so the busiest counts most.
double KernelCost::getSeconds(const Target &target) const {
  const ::insum::KernelRates &rates = target.getKernelRates();
  double squares = 0;
  for (double seconds :
       {bytes * rates.byte,
        reads * rates.read + writes * rates.write + atomics * rates.atomic,
        collisions * rates.collision, lines * rates.line,
        instructions * rates.instruction, matrixTerms * rates.matrixTerm,
        steps * rates.step + loads * rates.load})
    squares += seconds * seconds;
  return rates.start + launches * rates.launch + std::sqrt(squares);
}

std::string KernelCost::str() const {
  std::string text = llvm::formatv("{0} launches", int(launches));
  for (auto [count, name] : {std::pair(bytes, "bytes"),
                             {reads, "reads"},
                             {writes, "writes"},
                             {atomics, "atomics"},
                             {collisions, "collisions"},
                             {lines, "lines"},
                             {instructions, "instructions"},
                             {matrixTerms, "matrix terms"},
                             {steps, "steps"},
                             {loads, "loads"}})
    if (count > 0)
      text += llvm::formatv(", {0:e2} {1}", count, name);
  return text;
}

} // namespace mlir::insum
