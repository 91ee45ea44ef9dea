//===- Schedules.cpp - What a schedule means for a statement --------------===//

#include "Schedules.h"
#include "Statements.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"

namespace mlir::insum {

Writes classifyWrites(IndirectEinsumOp op, const Accesses &accesses) {
  ScheduleAttr schedule = op.getScheduleAttr();
  auto isSplit = [&](unsigned index) { return schedule.getRun()[index] != 0; };
  if (op.isClear() || op.getCombiner() == Combiner::Check)
    return Writes::Once;
  IndexSet reduced = accesses.getReduced(), scattered = accesses.getScattered();
  if (llvm::any_of(reduced.set_bits(), isSplit))
    return Writes::Atomic;
  if (op.getRuns() &&
      (schedule.getFamily() == Family::Tiles ? op.getSingleRuns()
                                             : schedule.getSegment() == 0))
    return Writes::Runs;
  if (scattered.none())
    return Writes::Once;
  bool spread = llvm::any_of(scattered.set_bits(), [&](unsigned index) {
    return isSplit(index) || schedule.getLayout().getLanes()[index] > 1 ||
           (schedule.getFamily() == Family::Tiles &&
            schedule.getTile()[index] > 1);
  });
  return spread ? Writes::Atomic : Writes::Serial;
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

bool isPlainSum(IndirectEinsumOp op) {
  return !isExtreme(op.getCombiner()) && matchProduct(op) == 1.0;
}

MatrixRoles findMatrixRoles(const Accesses &accesses, Type sum, bool plainTerm,
                            bool zeroFill) {
  IndexSet none(accesses.getNumIndices());
  ArrayRef<Access> factors = accesses.getFactors();
  if (!plainTerm || !sum.isF32() || factors.size() != 2 ||
      factors[0].type.getElementType() != factors[1].type.getElementType() ||
      factors[0].type.getElementTypeBitWidth() != 16)
    return {{none, none}, none};
  // Both tiles must be zero where a term is masked, or an Inf in one would
  // leak through; a mask along a free index could only zero one of them. That
  // is harmless if it drops the output's row too, or if it means an error.
  IndexSet free = ~accesses.getReduced();
  for (auto [position, tensor] : llvm::enumerate(accesses.getTensors()))
    if (tensor.facts.getSorted() ||
        (tensor.facts.getPadded() && !zeroFill &&
         !accesses.reaches(accesses.getOutput(),
                           Subscript{-1, int64_t(position)})))
      free.reset(accesses.getIndices(tensor));
  IndexSet first = accesses.getIndices(factors[0]);
  IndexSet second = accesses.getIndices(factors[1]);
  IndexSet guarded = accesses.getIndices(accesses.guards) &
                     ~accesses.getIndices(accesses.getOutput().subscripts);
  free.reset(guarded);
  return {{first & ~second & free, second & ~first & free},
          first & second & accesses.getReduced()};
}

std::string describeInstruction(IndirectEinsumOp op) {
  return op.getScheduleAttr().getFamily() == Family::Tiles ? "mma.sync" : "";
}

static LogicalResult verifyMatrixTiles(IndirectEinsumOp op,
                                       const Accesses &accesses) {
  ScheduleAttr schedule = op.getScheduleAttr();
  MatrixRoles roles = findMatrixRoles(accesses, op.getAccumulatorType(),
                                      isPlainSum(op), op.getZeroFill());
  IndexSet tiled(accesses.getNumIndices());
  bool fits = true;
  for (auto [index, size] : llvm::enumerate(schedule.getTile())) {
    int64_t warps = schedule.getLayout().getLanes()[index];
    tiled[index] = size > 1;
    fits &= size == 1 ||
            (size >= 16 * warps && (warps == 1 || !roles.contracted[index]));
  }
  if (tiled.count() != 3 || (tiled & roles.free[0]).count() != 1 ||
      (tiled & roles.free[1]).count() != 1 ||
      (tiled & roles.contracted).count() != 1)
    return op.emitError("expected, for tensor cores, a product of two f16 or "
                        "two bf16 factors, tiled along one output index of "
                        "each and one index that they contract");
  if (!fits || schedule.getSegment() >= 0 ||
      schedule.getLayout().getVector() >= 0)
    return op.emitError("expected, for tensor cores, no segment or vector, at "
                        "least 16 of each index to a warp, and no warps along "
                        "the contracted index");
  return success();
}

LogicalResult verifySchedule(IndirectEinsumOp op, const Accesses &accesses) {
  ScheduleAttr schedule = op.getScheduleAttr();
  if (!schedule)
    return op.emitError("expected a schedule; run insum-choose first");
  Writes writes = classifyWrites(op, accesses);
  if (op.getDeterministic() && !isExtreme(op.getCombiner()) &&
      (writes == Writes::Atomic ||
       (writes == Writes::Runs && !op.getWholeRuns() && !op.getMerges())))
    return op.emitError("expected a schedule without atomics, as the statement "
                        "is deterministic");
  if (schedule.getFamily() == Family::Tiles)
    return verifyMatrixTiles(op, accesses);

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
      return op.emitError("expected a tile of 1 for a segment round a loop");
  }
  ArrayRef<int64_t> fetch = schedule.getFetch();
  LayoutAttr layout = schedule.getLayout();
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

} // namespace mlir::insum
