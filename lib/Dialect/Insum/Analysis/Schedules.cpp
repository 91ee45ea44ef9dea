//===- Schedules.cpp - What a schedule means for a statement --------------===//

#include "Schedules.h"
#include "MatrixProduct.h"
#include "Requests.h"
#include "Statements.h"
#include "Unrolling.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"

namespace mlir::insum {

Writes classifyWrites(IndirectEinsumOp op, const Accesses &accesses) {
  ScheduleAttr schedule = op.getScheduleAttr();
  auto isSplit = [&](unsigned index) { return schedule.getRun()[index] != 0; };
  if (op.isClear() || op.getCombiner() == Combiner::Check ||
      op->hasAttr(kIdempotentAttrName))
    return Writes::Once;
  IndexSet reduced = accesses.getReduced(), scattered = accesses.getScattered();
  for (int64_t index : schedule.getUnroll())
    scattered.reset(index);
  if (llvm::any_of(reduced.set_bits(), isSplit))
    return Writes::Atomic;
  if (op.getRuns() &&
      (schedule.getFamily() == Family::Tiles ? op.getSingleRuns()
                                             : schedule.getSegment() == 0))
    return Writes::Runs;
  if (scattered.none())
    return Writes::Once;
  bool collides = llvm::any_of(scattered.set_bits(), [&](unsigned index) {
    return isSplit(index) || schedule.getLayout().getLanes()[index] > 1 ||
           (schedule.getFamily() == Family::Tiles &&
            schedule.getTile()[index] > 1);
  });
  return collides ? Writes::Atomic : Writes::Serial;
}

bool hasHoles(const Accesses &accesses) {
  return llvm::any_of(accesses.getFactors(), [](const Access &factor) {
    return factor.facts.getHoles();
  });
}

/// Null if it is row-major.
static StridedLayoutAttr getStrides(const Access &access) {
  if (auto buffer = dyn_cast<MemRefType>(access.type))
    return dyn_cast<StridedLayoutAttr>(buffer.getLayout());
  return access.value ? findLayout(access.value) : nullptr;
}

int64_t getStride(const Access &access, int64_t index) {
  if (llvm::count(access.subscripts, Subscript{index}) != 1)
    return 0;
  size_t axis = llvm::find(access.subscripts, Subscript{index}) -
                access.subscripts.begin();
  if (StridedLayoutAttr strided = getStrides(access))
    return std::max<int64_t>(strided.getStrides()[axis], 0);
  ArrayRef<int64_t> inner = access.type.getShape().drop_front(axis + 1);
  return ShapedType::isStaticShape(inner) ? llvm::product_of(inner) : 0;
}

int64_t getContiguousAxis(const Access &access) {
  StridedLayoutAttr strided = getStrides(access);
  for (int64_t axis = access.type.getRank() - 1; axis >= 0; --axis)
    if (access.type.getDimSize(axis) != 1 &&
        (!strided || strided.getStrides()[axis] == 1))
      return axis;
  return -1;
}

int64_t getContiguousIndex(const Access &access) {
  int64_t axis = getContiguousAxis(access);
  return axis < 0 ? -1 : access.subscripts[axis].index;
}

bool hasBitmap(const Accesses &accesses) {
  return llvm::any_of(accesses.getTensors(), [](const Access &tensor) {
    return tensor.facts.getBitmap();
  });
}

bool needsLoop(const Accesses &accesses, unsigned index, int64_t tile) {
  int64_t extent = accesses.getStaticExtent(index);
  return ShapedType::isDynamic(extent) || extent == 0 || extent > tile;
}

int64_t getInnermostLoop(const Accesses &accesses, ArrayRef<int64_t> tile,
                         int64_t segment) {
  int64_t innermost = segment;
  IndexSet reduced = accesses.getReduced();
  for (unsigned index : reduced.set_bits())
    if (needsLoop(accesses, index, tile[index]))
      innermost = index;
  return innermost;
}

int64_t findSpreadIndex(const Accesses &accesses, ScheduleAttr schedule) {
  IndexSet reduced = accesses.getReduced();
  for (unsigned index : reduced.set_bits())
    if (schedule.getSpread() > 0 &&
        schedule.getRun()[index] > schedule.getTile()[index])
      return index;
  return -1;
}

int64_t findCopiedIndex(const Accesses &accesses, ScheduleAttr schedule) {
  if (schedule.isForGpu() || schedule.getCopies() == 1)
    return -1;
  IndexSet split = ~accesses.getDirect();
  for (auto [index, length] : llvm::enumerate(schedule.getRun()))
    if (length == 0)
      split.reset(index);
  return split.count() == 1 ? split.find_first() : -1;
}

static LogicalResult verifyChain(IndirectEinsumOp op, const Accesses &accesses,
                                 Writes writes) {
  std::optional<Chain> chain = Chain::of(op, accesses);
  if (!chain || (writes != Writes::Once && writes != Writes::Runs))
    return op.emitError(
        "cannot use tensor cores: expected tiles along the row, "
        "the column and the features of products in 16 bits, "
        "and no atomics");
  ScheduleAttr schedule = op.getScheduleAttr();
  int64_t warps = schedule.getLayout().getLanes()[chain->row];
  bool suits = warps == schedule.getLayout().getTeamSize() &&
               schedule.getTile()[chain->row] >= 16 * warps &&
               (schedule.getProducers() == 0 || warps >= 4) &&
               schedule.getSegment() < 0;
  for (auto [index, size] : llvm::enumerate(schedule.getTile()))
    suits &= (size == 1 || size >= 16) &&
             !(chain->features[index] && needsLoop(accesses, index, size));
  if (!suits)
    return op.emitError(
        "expected, for a chain of products, tiles of 16 or more "
        "that hold all features, and warps along the row alone");
  return success();
}

static LogicalResult verifyMatrixTiles(IndirectEinsumOp op,
                                       const Accesses &accesses) {
  FailureOr<MatrixProduct> product = MatrixProduct::of(op, accesses);
  if (failed(product))
    return failure();
  ScheduleAttr schedule = op.getScheduleAttr();
  ArrayRef<int64_t> tile = schedule.getTile();
  ArrayRef<int64_t> warps = schedule.getLayout().getLanes();
  unsigned m = product->free[0], n = product->free[1], k = product->contracted;
  if (tile[m] < 16 * warps[m] || tile[n] < 16 * warps[n] || warps[k] > 1 ||
      tile[k] < 16 || tile[k] * getBytes(product->element) < 32 ||
      schedule.getSegment() >= 0 || schedule.getLayout().getVector() >= 0)
    return op.emitError("expected, for tensor cores, no segment or vector, at "
                        "least 16 of each index to a warp, and no warps and at "
                        "least 32 bytes along the contracted index");
  if (int side = product->sparseSide;
      side >= 0 && (tile[k] < 32 || (schedule.getProducers() > 0 &&
                                     warps[product->free[side]] < 4)))
    return op.emitError("expected, for a 2:4 matrix, at least 32 of the "
                        "contracted index, and any warpgroups along its rows");
  if (schedule.getProducers() == 0)
    return success();
  if (product->element.isFloat(8) && tile[k] > 128)
    return op.emitError("expected at most 128 terms in a step of fp8, as the "
                        "instruction keeps few bits of their sum");
  if (product->element.isF64())
    return op.emitError("expected no producers, as warpgroups have no f64");
  if (warps[m] < 4 && warps[n] < 4)
    return op.emitError("expected, with producers, four or more warps along "
                        "one index");
  IndexSet output = ~accesses.getReduced();
  if (classifyWrites(op, accesses) == Writes::Runs)
    output.reset(0);
  for (unsigned index : output.set_bits())
    if (schedule.getRun()[index] != tile[index] &&
        needsLoop(accesses, index, tile[index]))
      return op.emitError("expected, with producers, runs of one tile along "
                          "the output's indices");
  return success();
}

static LogicalResult verifyLoops(IndirectEinsumOp op,
                                 const Accesses &accesses) {
  ScheduleAttr schedule = op.getScheduleAttr();
  ArrayRef<int64_t> tile = schedule.getTile();
  int64_t segment = schedule.getSegment();
  int64_t innermost = getInnermostLoop(accesses, tile, segment);
  if (segment >= 0) {
    bool valid = !accesses.getReduced()[segment];
    for (const Subscript &subscript : accesses.getOutput().subscripts) {
      valid &= subscript.index != segment;
      if (subscript.tensor < 0)
        continue;
      IndexSet used = accesses.getIndices(accesses.all[subscript.tensor]);
      for (unsigned index : used.set_bits())
        valid &= index == segment || tile[index] == 1;
    }
    if (!valid)
      return op.emitError("expected the segment to be the only tiled index of "
                          "the output's index tensors");
    if (innermost != segment && tile[segment] > 1)
      return op.emitError("expected a tile of 1 for a segment round a loop; is "
                          "the schedule for another format?");
  }
  ArrayRef<int64_t> fetch = schedule.getFetch();
  LayoutAttr layout = schedule.getLayout();
  if (!fetch.empty() && hasBitmap(accesses))
    return op.emitError("expected no fetch beside a bitmap");
  for (auto [index, size] : llvm::enumerate(fetch)) {
    bool dealt = layout.getLanes()[index] * layout.getWidthAlong(index) > 1;
    bool valid = static_cast<int64_t>(index) == innermost
                     ? size >= tile[index] && !dealt
                     : size == 1 || (size == tile[index] && !dealt);
    if (!valid || innermost < 0)
      return op.emitError("expected a fetch that is whole tiles along the "
                          "innermost loop, and one tile or 1 along the rest, "
                          "outside lanes and vectors");
  }
  return success();
}

static LogicalResult verifyFused(IndirectEinsumOp op, const Accesses &accesses,
                                 Writes writes) {
  ScheduleAttr schedule = op.getScheduleAttr();
  for (int64_t index : accesses.held)
    if (needsLoop(accesses, index, schedule.getTile()[index]))
      return op.emitError("expected a tile that holds all of index ")
             << index << ", as an insum.across sums over it";
  if (op.isWide() &&
      (op.getGang() > 0 ||
       (schedule.getLayout().getTeamSize() > 32 &&
        (op.getRuns() || op.getNumSums() > 1 || schedule.isStaged()))))
    return op.emitError("expected, for several sums or an insum.across, a team "
                        "within a warp and no gang, or a thread block with one "
                        "sum, no runs and one stage");
  if (op.getFinishBlock() &&
      ((writes != Writes::Once && writes != Writes::Runs) ||
       !schedule.getUnroll().empty() ||
       (op.getNumSums() > 1 && writes == Writes::Runs && !op.getWholeRuns() &&
        !op.getMerges())))
    return op.emitError("expected a schedule that adds each cell's sums up in "
                        "order, as the op has a finish");
  return success();
}

LogicalResult verifySchedule(IndirectEinsumOp op, const Accesses &accesses) {
  if (hasHoles(accesses) && (op.isWide() || op.getCombiner() > Combiner::Check))
    return op.emitError(
        "expected only a plain sum to have a factor with holes");
  ScheduleAttr schedule = op.getScheduleAttr();
  if (!schedule)
    return op.emitError("expected a schedule; run insum-choose first");
  Writes writes = classifyWrites(op, accesses);
  if (op.getDeterministic() && !isExtreme(op.getCombiner()) &&
      (writes == Writes::Atomic ||
       (writes == Writes::Runs && !op.getWholeRuns() && !op.getMerges())))
    return op.emitError("expected a schedule without atomics, as the statement "
                        "is deterministic");
  if (int64_t gang = op.getGang();
      gang > 0 && writes == Writes::Runs &&
      (schedule.getFamily() != Family::Lanes ||
       schedule.getThreads() != gang * schedule.getLayout().getTeamSize()))
    return op.emitError("expected a schedule of lanes with ")
           << gang << " teams to a thread block, as the runs are in gangs; a "
           << "format without a gang suits any schedule";
  if (!schedule.isForGpu() && schedule.getCopies() > 1 &&
      (writes != Writes::Atomic || op.getRuns()))
    return op.emitError("expected copies on the CPU only for a sum that is "
                        "split, with no runs");
  if (schedule.getTable() > 0 && op.getCombiner() != Combiner::Check &&
      (writes != Writes::Atomic || op.getRuns() || isExtreme(op.getCombiner())))
    return op.emitError("expected a table only for sums that are added "
                        "atomically, with no runs");
  if (op.getCombiner() != Combiner::Check &&
      failed(verifyFused(op, accesses, writes)))
    return failure();
  if (schedule.getFamily() == Family::Tiles)
    return op.isWide() ? verifyChain(op, accesses, writes)
                       : verifyMatrixTiles(op, accesses);
  if (schedule.getUnroll().empty())
    return verifyLoops(op, accesses);
  FailureOr<Unrolling> unrolling = Unrolling::of(op);
  return failed(unrolling) ? failure() : verifyLoops(op, unrolling->accesses);
}

} // namespace mlir::insum
