//===- Prefetch.cpp - Gathered rows, asked for before a CPU needs them ----===//
//
// A processor cannot guess the next row of B[AK[p],n], and looks only a row or
// two ahead by itself. So beside each such gather, the subscripts of a later
// iteration are gathered too, and that row is prefetched:
//
//     for p:
//       prefetch B[AK[p + 12], n...]
//       sums += AV[p] * B[AK[p], n...]
//
//===----------------------------------------------------------------------===//

#include "insum/Dialect/Insum/IR/Accesses.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::insum {
#define GEN_PASS_DEF_PREFETCHPASS
#include "insum/Dialect/Insum/Transforms/Passes.h.inc"

/// How far ahead to ask: enough to cover the latency of memory, and a small
/// part of the first cache.
static constexpr int64_t kLinesAhead = 96, kMostRowsAhead = 16;
/// Of shorter rows, a processor has several in flight by itself.
static constexpr int64_t kFewestLines = 4;

static bool isOneElement(Value tile) {
  return cast<ShapedType>(tile.getType()).getNumElements() == 1;
}

/// The bytes that `op` reads, if they are one piece of a gathered row, else 0.
static int64_t getRowBytes(GatherOp op) {
  auto tile = dyn_cast<VectorType>(op.getType());
  MemRefType buffer = op.getBuffer().getType();
  if (!tile || op.getIndices().empty() ||
      !llvm::all_of(op.getIndices(), isOneElement) || buffer.getRank() < 2 ||
      !buffer.isLastDimUnitStride())
    return 0;
  if (llvm::any_of(op.getMap().getResults(),
                   [](AffineExpr expr) { return !Subscript::of(expr); }))
    return 0;
  auto along = dyn_cast<AffineDimExpr>(op.getMap().getResults().back());
  if (!along || tile.getDimSize(along.getPosition()) != tile.getNumElements())
    return 0;
  return tile.getNumElements() * tile.getElementTypeBitWidth() / 8;
}

/// Adds the ops that compute `value` from the position of `loop`, in order.
/// Fails if one of them cannot be repeated for another position.
static LogicalResult collect(Value value, scf::ForOp loop,
                             SetVector<Operation *> &ops) {
  Operation *op = value.getDefiningOp();
  if (!op)
    return success(!llvm::is_contained(loop.getRegionIterArgs(), value));
  if (!loop->isProperAncestor(op) || ops.contains(op))
    return success();
  auto gather = dyn_cast<GatherOp>(op);
  if (gather ? bool(gather.getBound()) : !isPure(op) || op->getNumRegions() > 0)
    return failure();
  bool varies = false;
  for (Value operand : op->getOperands()) {
    if (failed(collect(operand, loop, ops)))
      return failure();
    varies |= operand == loop.getInductionVar() ||
              ops.contains(operand.getDefiningOp());
  }
  if (varies)
    ops.insert(op);
  return success();
}

/// Prefetches what `op` will read after `distance` more iterations of `loop`.
/// Near the end that is its own row, so every subscript that is read exists.
static void prefetch(GatherOp op, int64_t bytes, scf::ForOp loop,
                     int64_t distance, ArrayRef<Operation *> subscripts) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  auto index = [&](int64_t value) -> Value {
    return arith::ConstantIndexOp::create(b, value);
  };
  Value now = loop.getInductionVar();
  Value later = arith::AddIOp::create(
      b, now, b.createOrFold<arith::MulIOp>(loop.getStep(), index(distance)));
  Value exists = arith::CmpIOp::create(b, arith::CmpIPredicate::slt, later,
                                       loop.getUpperBound());
  IRMapping ahead;
  ahead.map(now, arith::SelectOp::create(b, exists, later, now).getResult());
  for (Operation *subscript : subscripts)
    b.clone(*subscript, ahead);

  // A prefetch cannot fault, so a row of padding or a ragged end needs no test.
  SmallVector<Value> place;
  for (AffineExpr expr : op.getMap().getResults()) {
    Subscript subscript = *Subscript::of(expr);
    Value sum = subscript.index >= 0
                    ? ahead.lookupOrDefault(op.getOrigin()[subscript.index])
                    : index(subscript.constant);
    if (subscript.tensor >= 0) {
      Value element = vector::ExtractOp::create(
          b, ahead.lookupOrDefault(op.getIndices()[subscript.tensor]),
          SmallVector<int64_t>(op.getOrigin().size(), 0));
      Value row = arith::IndexCastOp::create(b, b.getIndexType(), element);
      sum = b.createOrFold<arith::AddIOp>(
          b.createOrFold<arith::MulIOp>(row, index(subscript.scale)), sum);
    }
    place.push_back(sum);
  }
  Value first = place.back();
  int64_t element = op.getBuffer().getType().getElementTypeBitWidth() / 8;
  for (int64_t byte = 0; byte < bytes; byte += kCacheLineBytes) {
    place.back() = b.createOrFold<arith::AddIOp>(first, index(byte / element));
    memref::PrefetchOp::create(b, op.getBuffer(), place, /*isWrite=*/false,
                               /*localityHint=*/3, /*isDataCache=*/true);
  }
}

/// Looks ahead in the innermost loop that is long enough and changes the row.
static void prefetch(GatherOp op) {
  int64_t bytes = getRowBytes(op);
  if (bytes < kCacheLineBytes)
    return;
  int64_t lines = bytes / kCacheLineBytes;
  for (auto loop = op->getParentOfType<scf::ForOp>();
       loop && lines <= kLinesAhead;
       loop = loop->getParentOfType<scf::ForOp>()) {
    SetVector<Operation *> subscripts;
    for (Value tile : op.getIndices())
      if (failed(collect(tile, loop, subscripts)))
        return;
    int64_t distance = std::min(kLinesAhead / lines, kMostRowsAhead);
    std::optional<APInt> steps = loop.getStaticTripCount();
    if (steps && (subscripts.empty() || steps->ule(4 * distance))) {
      lines *= std::max<int64_t>(1, steps->getLimitedValue(kLinesAhead + 1));
      continue;
    }
    if (!subscripts.empty() && lines >= kFewestLines)
      prefetch(op, bytes, loop, distance, subscripts.getArrayRef());
    return;
  }
}

namespace {
struct PrefetchPass : impl::PrefetchPassBase<PrefetchPass> {
  void runOnOperation() override {
    getOperation()->walk([](scf::ForallOp workers) {
      auto schedule = workers->getAttrOfType<ScheduleAttr>(kScheduleAttrName);
      if (schedule && !schedule.isForGpu())
        workers.walk([](GatherOp op) { prefetch(op); });
    });
  }
};
} // namespace
} // namespace mlir::insum
