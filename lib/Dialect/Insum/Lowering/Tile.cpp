//===- Tile.cpp - What one worker sums and writes -------------------------===//
//
// With a segment p, a fetch and a table of runs, C[AM[p],n] = AV[p] *
// B[AK[p],n] becomes
//
//     forall worker:                       one run, one tile of n
//       for each fetch of the run:         gather AM, AK, AV
//         for each step of the fetch:      gather several rows of B at once
//           for each p of the step:        unrolled
//             if AM[p] is a new row:       scatter the sums and restart them
//             contract
//       merge the sums of a gang
//       scatter the sums, with atomics if the row is shared
//
// Any other schedule leaves out some of this, or adds plain loops: over the
// output's indices outside, and over reduced indices inside.
//
//===----------------------------------------------------------------------===//

#include "Dialect/Insum/Analysis/Sliding.h"
#include "Dialect/Insum/Analysis/Statements.h"
#include "StripLoops.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::insum {
#define GEN_PASS_DEF_TILEPASS
#include "insum/Dialect/Insum/Transforms/Passes.h.inc"

/// Whether it adds up products of floats, with a scale that is finite.
static bool isPlainSum(IndirectEinsumOp op) {
  std::optional<double> scale = matchProduct(op);
  return scale && std::isfinite(float(*scale)) && !op.isWide() &&
         !op.getFactors().empty() && op.getCombiner() <= Combiner::Add &&
         !op.getAccumulatorType().isInteger();
}

static Accesses listAccesses(IndirectEinsumOp op) {
  ScheduleAttr schedule = op.getScheduleAttr();
  bool slides = !schedule.isForGpu() && schedule.getSegment() < 0 &&
                op.getCombiner() != Combiner::Check;
  return slides ? slideWindows(Accesses(op)) : Accesses(op);
}

namespace {
using Values = LoopBuilder::Values;
using Predicate = arith::CmpIPredicate;

class WorkerBuilder {
public:
  WorkerBuilder(IndirectEinsumOp op, std::optional<Unrolling> expanded)
      : op(op), unrolling(std::move(expanded)),
        accesses(unrolling ? unrolling->accesses : listAccesses(op)),
        schedule(op.getScheduleAttr()), writes(classifyWrites(op, accesses)),
        b(op.getLoc(), op), terms(b, op, accesses),
        loops(b, op, accesses, writes, terms) {}
  void build();

private:
  Value constant(int64_t value) {
    return arith::ConstantIndexOp::create(b, value);
  }
  void checkIndices(Window &window);
  Values createSums();
  SmallVector<unsigned> listLoops(const Window &window);
  Values reduce(Window &window, ValueRange sums);
  Values reduceAfresh(Window &window);
  Values mendHoles(const Window &window, Value sums);
  Values loopTwice(const Window &window, ValueRange start,
                   LoopBuilder::Step add);
  Value reduceMatrices(Window &window);
  Values reduceChain(Window &window);
  void reduceSegments(const Window &window);
  void reduceRow(const Window &window);
  Values flushIfChanged(const Window &window, ValueRange rows,
                        ValueRange carried);
  Values gatherRows(Window &window);
  void write(const Window &window, ValueRange sums, ValueRange rows, bool last);
  void writeCell(const Window &window, Values sums, ArrayRef<Subscript> cell,
                 ValueRange rows, bool last);
  void writeCopy(const Window &window, Value sums, ArrayRef<Subscript> cell,
                 ValueRange rows);
  void writeWhole(const Window &window, ValueRange sums,
                  ArrayRef<Subscript> cell, ValueRange rows, bool atomic);

  IndirectEinsumOp op;
  std::optional<Unrolling> unrolling;
  Accesses accesses;
  ScheduleAttr schedule;
  Writes writes;
  bool isChain = schedule.getFamily() == Family::Tiles && op.isWide();
  bool isProductOnCores = !schedule.isForGpu() && !unrolling && isPlainSum(op);
  ImplicitLocOpBuilder b;
  TermBuilder terms;
  LoopBuilder loops;
};
} // namespace

/// Lanes and vector elements along a reduced index keep sums of their own,
/// which meet only once, before the scatter. There is a tile for each unrolled
/// cell.
Values WorkerBuilder::createSums() {
  SmallVector<int64_t> shape(schedule.getTile());
  LayoutAttr layout = schedule.getLayout();
  IndexSet reduced = accesses.getReduced();
  for (unsigned index : reduced.set_bits())
    if (layout.getLanes()[index] * layout.getWidthAlong(index) == 1)
      shape[index] = 1;
  if (schedule.getSegment() >= 0)
    shape[schedule.getSegment()] = 1;
  if (unrolling)
    return Values(unrolling->cells.size(), terms.createStart(shape));
  Values sums;
  for (const IndexSet &indices : terms.getSumIndices()) {
    SmallVector<int64_t> own = shape;
    for (auto [index, size] : llvm::enumerate(own))
      size = indices[index] ? size : 1;
    sums.push_back(terms.createStart(
        own, sums.empty() && op.getCombiner() == Combiner::Softmax));
  }
  return sums;
}

/// The reduced indices that are longer than the window.
SmallVector<unsigned> WorkerBuilder::listLoops(const Window &window) {
  IndexSet reduced = accesses.getReduced();
  return llvm::filter_to_vector(reduced.set_bits(), [&](unsigned index) {
    return needsLoop(accesses, index, window.sizes[index]);
  });
}

Values WorkerBuilder::reduce(Window &window, ValueRange sums) {
  return loops.nest(
      window, listLoops(window), sums, [&](Window &step, ValueRange current) {
        return unrolling ? terms.accumulate(step, *unrolling, current)
                         : terms.accumulate(step, current);
      });
}

/// Masking holes doubles a CPU's work, so it does that only in a second try,
/// where one may have met an Inf.
Values WorkerBuilder::mendHoles(const Window &window, Value sums) {
  if (!hasHoles(accesses))
    return {sums};
  auto branch = scf::IfOp::create(b, sums.getType(), terms.isAnyUnbounded(sums),
                                  /*withElseRegion=*/true);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(branch.thenBlock());
  Window box = window.getBox();
  scf::YieldOp::create(b, reduce(box, createSums()));
  b.setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(b, sums);
  return branch.getResults();
}

Values WorkerBuilder::reduceAfresh(Window &window) {
  if (op->hasAttr(kNumberingAttrName))
    return {terms.countPositions(window, accesses.getOutput())};
  if (!isProductOnCores || !hasHoles(accesses))
    return reduce(window, createSums());
  Values sums =
      loops.nest(window, listLoops(window), createSums(),
                 [&](Window &step, ValueRange current) {
                   return Values{terms.addOverHoles(step, current[0])};
                 });
  return mendHoles(window, sums[0]);
}

/// Tensor cores take two loops, which a ring of stages can run ahead in. Index
/// tensors depend on the outer one alone, so its steps can be skipped whole.
Values WorkerBuilder::loopTwice(const Window &window, ValueRange start,
                                LoopBuilder::Step add) {
  IndexSet inner = accesses.getReduced();
  if (writes == Writes::Runs)
    inner.set(0);
  IndexSet outer(inner.size());
  for (const Access &tensor : accesses.getTensors())
    outer |= accesses.getIndices(tensor) & inner;
  inner.reset(outer);
  return loops.loopOver(window, outer, start,
                        [&](Window &part, ValueRange sums) {
                          return loops.loopOver(part, inner, sums, add);
                        });
}

/// What no step changes is loaded before the first.
Values WorkerBuilder::reduceChain(Window &window) {
  Chain chain = *Chain::of(op, accesses);
  IndexSet moving = accesses.getReduced();
  moving.reset(chain.features);
  Window first = window.getBox();
  std::optional<unsigned> row = accesses.getSortedRowTensor();
  for (auto [position, access] :
       llvm::enumerate(ArrayRef(accesses.all).drop_back())) {
    IndexSet used = accesses.getIndices(access);
    bool followsRun = llvm::any_of(
        access.subscripts, [](Subscript each) { return each.index == 0; });
    if (!used.anyCommon(moving) &&
        (writes != Writes::Runs || !followsRun || position == row))
      terms.getTile(first, position);
  }
  terms.fix(first.tiles);
  Values sums = loopTwice(window, terms.startChain(first, chain, createSums()),
                          [&](Window &step, ValueRange current) {
                            return terms.multiplyChain(step, chain, current);
                          });
  terms.fix(Window().tiles);
  return terms.maskRows(first, chain, terms.endChain(chain, sums));
}

Value WorkerBuilder::reduceMatrices(Window &window) {
  MatrixProduct product = *MatrixProduct::of(op, accesses);
  auto sumOver = [&](const Window &whole,
                     function_ref<Value(Window &, Value)> add) {
    return loopTwice(whole, createSums(),
                     [&](Window &step, ValueRange current) {
                       return Values{add(step, current[0])};
                     })[0];
  };
  Value sums = sumOver(window, [&](Window &step, Value current) {
    return terms.multiplyMatrices(step, product, current);
  });
  return terms.finishMatrices(window, product, sums, [&] {
    Window thin = window.getBox();
    thin.sizes[product.contracted] = 1;
    thin.limits[product.contracted] = nullptr;
    return sumOver(thin, [&](Window &step, Value current) {
      return terms.addEachTerm(step, current);
    });
  });
}

Values WorkerBuilder::gatherRows(Window &window) {
  Values rows;
  for (unsigned tensor :
       TermBuilder::getTensors(accesses.getOutput().subscripts))
    rows.push_back(terms.getTile(window, tensor));
  return rows;
}

/// Scatters the sums. Only the `last` row of a run can be shared.
void WorkerBuilder::write(const Window &window, ValueRange sums,
                          ValueRange rows, bool last) {
  if (op->hasAttr(kHashedAttrName))
    return writeCell(window, sums, accesses.getOutput().subscripts,
                     terms.findBuckets(rows[0]), last);
  if (!unrolling)
    return writeCell(window, sums, accesses.getOutput().subscripts, rows, last);
  for (auto [cell, tile] : llvm::zip_equal(unrolling->cells, sums))
    writeCell(window, {tile}, cell, rows, last);
}

void WorkerBuilder::writeWhole(const Window &window, ValueRange sums,
                               ArrayRef<Subscript> cell, ValueRange rows,
                               bool atomic) {
  Combiner combiner = op.getCombiner() == Combiner::Softmax ? Combiner::Assign
                                                            : op.getCombiner();
  Values tiles =
      op.getFinishBlock() ? terms.finish(window, sums, rows) : Values(sums);
  SmallVector<Access> outputs = accesses.listOutputs();
  outputs[0].subscripts.assign(cell.begin(), cell.end());
  for (auto [output, tile] : llvm::zip_equal(outputs, tiles)) {
    Values own;
    auto all = TermBuilder::getTensors(accesses.getOutput().subscripts);
    for (unsigned tensor : TermBuilder::getTensors(output.subscripts))
      own.push_back(rows[llvm::find(all, tensor) - all.begin()]);
    terms.scatter(window, tile, output.value, output.subscripts, own,
                  output.facts.getAlignment(), combiner, atomic);
  }
}

/// The teams of a warp take one copy, so that they fill its sectors together.
/// On the CPU, no two workers have the same cells of one.
void WorkerBuilder::writeCopy(const Window &window, Value sums,
                              ArrayRef<Subscript> cell, ValueRange rows) {
  Value copies = op.getPartials()[0];
  int64_t cut = findCopiedIndex(accesses, schedule);
  int64_t teams = std::max<int64_t>(1, 32 / schedule.getLayout().getTeamSize());
  Value own =
      cut >= 0 ? loops.getPiece(cut)
               : arith::RemUIOp::create(b,
                                        b.createOrFold<arith::DivUIOp>(
                                            loops.getWorker(), constant(teams)),
                                        constant(schedule.getCopies()));
  Value number = arith::IndexCastOp::create(b, b.getI32Type(), own);
  Values tiles = {tensor::SplatOp::create(
      b, number, SmallVector<int64_t>(window.sizes.size(), 1))};
  llvm::append_range(tiles, rows);
  SmallVector<Subscript> subscripts = {{-1, /*tensor=*/accesses.numTensors}};
  llvm::append_range(subscripts, cell);
  terms.scatter(window, sums, copies, subscripts, tiles,
                getRowMajorAlignment(cast<ShapedType>(copies.getType())),
                op.getCombiner(),
                /*atomic=*/cut < 0);
}

void WorkerBuilder::writeCell(const Window &window, Values sums,
                              ArrayRef<Subscript> cell, ValueRange rows,
                              bool last) {
  sums = isChain ? terms.collapseChain(sums) : terms.collapse(sums);
  if (!op.getRuns() && !op.getPartials().empty())
    return writeCopy(window, sums[0], cell, rows);
  Value slot = loops.getSlot();
  if (!last || !slot)
    return writeWhole(window, sums, cell, rows, writes == Writes::Atomic);

  Combiner merge =
      isExtreme(op.getCombiner()) ? op.getCombiner() : Combiner::Add;
  if (op.getGang() > 0) {
    Value count = arith::MaxSIOp::create(
        b, arith::IndexCastOp::create(b, b.getIndexType(), slot), constant(1));
    sums[0] = MergeOp::create(b, sums[0].getType(), merge, sums[0], count);
    Value place = arith::AndIOp::create(
        b, loops.getRunNumber(), arith::SubIOp::create(b, count, constant(1)));
    auto first = scf::IfOp::create(
        b, arith::CmpIOp::create(b, Predicate::eq, place, constant(0)));
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(first.thenYield());
    return writeWhole(window, sums, cell, rows, /*atomic=*/false);
  }

  Value isShared = arith::CmpIOp::create(
      b, Predicate::sge, slot,
      arith::ConstantOp::create(b, b.getZeroAttr(slot.getType())));
  auto branch = scf::IfOp::create(b, isShared, /*withElseRegion=*/true);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPoint(branch.elseYield());
  writeWhole(window, sums, cell, rows, /*atomic=*/false);
  b.setInsertionPoint(branch.thenYield());
  const Access &output = accesses.getOutput();
  if (op.getPartials().empty())
    return terms.scatter(window, sums[0], output.value, cell, rows,
                         output.facts.getAlignment(), merge, /*atomic=*/true);
  Value slots = tensor::SplatOp::create(
      b, slot, SmallVector<int64_t>(window.sizes.size(), 1));
  for (auto [tile, partials, varying] : llvm::zip_equal(
           sums, op.getPartials(),
           accesses.getSumIndices(op.getTermBlock(), op.getCombiner()))) {
    SmallVector<Subscript> subscripts = {{-1, /*tensor=*/0}};
    for (unsigned index : getPartialIndices(accesses, varying))
      subscripts.push_back({index});
    terms.scatter(window, tile, partials, subscripts, slots,
                  getRowMajorAlignment(cast<ShapedType>(partials.getType())),
                  op.getMerges() ? Combiner::Assign : merge,
                  /*atomic=*/!op.getMerges());
  }
}

/// `carried` is the sums and the row that they belong to. If `rows` is another,
/// writes the sums and starts them afresh for it.
Values WorkerBuilder::flushIfChanged(const Window &window, ValueRange rows,
                                     ValueRange carried) {
  auto extract = [&](Value tile) -> Value {
    return tensor::ExtractOp::create(b, tile,
                                     Values(window.sizes.size(), constant(0)));
  };
  Value changed = arith::ConstantIntOp::create(b, 0, 1);
  for (auto [tile, current] :
       llvm::zip_equal(rows, carried.take_back(rows.size()))) {
    Value row = extract(tile);
    changed = b.createOrFold<arith::OrIOp>(
        arith::CmpIOp::create(b, Predicate::ne, row, extract(current)),
        changed);
    // Past its end a run reads -1, and must keep its row for the last write.
    if (writes == Writes::Runs && window.limits[0])
      changed = arith::AndIOp::create(
          b, changed,
          arith::CmpIOp::create(
              b, Predicate::sge, row,
              arith::ConstantOp::create(b, b.getZeroAttr(row.getType()))));
  }
  auto branch = scf::IfOp::create(b, carried.getTypes(), changed,
                                  /*withElseRegion=*/true);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(branch.thenBlock());
  write(window, carried.drop_back(rows.size()), carried.take_back(rows.size()),
        /*last=*/false);
  Values restarted = createSums();
  llvm::append_range(restarted, rows);
  scf::YieldOp::create(b, restarted);
  b.setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(b, carried);
  return branch.getResults();
}

void WorkerBuilder::reduceSegments(const Window &window) {
  unsigned segment = schedule.getSegment();
  Window first = window.getBox();
  first.sizes[segment] = 1;
  first.limits[segment] = loops.getEnd(segment);
  Values start = createSums();
  size_t cells = start.size();
  llvm::append_range(start, gatherRows(first));

  bool loopsInside =
      getInnermostLoop(accesses, schedule.getTile(), segment) != segment;
  auto stepOnce = [&](Window &step, ValueRange carried) {
    // Issue the wide loads of the whole step before the first is needed. A CPU
    // runs ahead by itself, and would spill them round the test of the row.
    if (!loopsInside && schedule.isForGpu())
      for (unsigned factor = accesses.numTensors;
           factor + 1 < accesses.all.size(); ++factor)
        if (!step.parent || !step.parent->tiles.contains(factor))
          terms.getTile(step, factor);
    if (!step.parent)
      gatherRows(step);
    Values state = carried;
    for (int64_t offset = 0; offset < step.sizes[segment]; ++offset) {
      Window part = step.getBox();
      part.parent = &step;
      part.axis = segment;
      part.offset = constant(offset);
      part.sizes[segment] = 1;
      part.origin[segment] =
          b.createOrFold<arith::AddIOp>(step.origin[segment], part.offset);
      state = flushIfChanged(part, gatherRows(part), state);
      llvm::copy(reduce(part, ArrayRef(state).take_front(cells)),
                 state.begin());
    }
    return state;
  };
  Values end = loops.fetchAndLoop(window, segment, start, stepOnce);
  write(first, ArrayRef(end).take_front(cells), ArrayRef(end).drop_front(cells),
        /*last=*/true);
}

/// With one row to a run, a step takes all its terms at once, and what depends
/// on the row alone is loaded before the first.
void WorkerBuilder::reduceRow(const Window &window) {
  Window first = window.getBox();
  first.sizes[0] = 1;
  first.limits[0] = nullptr;
  Values rows = gatherRows(first);
  unsigned row = *accesses.getSortedRowTensor();
  IndexSet reduced = accesses.getReduced();
  for (unsigned factor = accesses.numTensors; factor + 1 < accesses.all.size();
       ++factor)
    if (llvm::all_of(accesses.all[factor].subscripts, [&](Subscript each) {
          return (each.tensor < 0 || each.tensor == row) && each.index != 0 &&
                 (each.index < 0 || !reduced[each.index] ||
                  !needsLoop(accesses, each.index, window.sizes[each.index]));
        }))
      terms.getTile(first, factor);
  terms.fix(first.tiles);
  Values sums = loops.fetchAndLoop(
      window, 0, createSums(),
      [&](Window &step, ValueRange current) { return reduce(step, current); });
  write(first, sums, rows, /*last=*/true);
  terms.fix(Window().tiles);
}

/// Reads each unchecked index tensor over its own indices, in order.
void WorkerBuilder::checkIndices(Window &window) {
  for (auto [position, tensor] : llvm::enumerate(accesses.getTensors())) {
    if (tensor.facts.getInBounds())
      continue;
    SetVector<unsigned> order;
    for (const Subscript &subscript : tensor.subscripts) {
      IndexSet used = accesses.getIndices(subscript);
      order.insert_range(used.set_bits());
    }
    loops.nest(window, order.getArrayRef(), {},
               [&, position = position](Window &step, ValueRange) {
                 terms.getTile(step, position);
                 return Values();
               });
  }
}

void WorkerBuilder::build() {
  Window window = loops.enterWorker();
  if (op.getCombiner() == Combiner::Check)
    return checkIndices(window);
  if (op->hasAttr(kConditionalAttrName)) {
    Value flag =
        memref::LoadOp::create(b, op.getIndices().back(), ValueRange());
    Value enabled =
        arith::CmpIOp::create(b, Predicate::sge, flag,
                              createNumber(b, b.getLoc(), flag.getType(), 0));
    b.setInsertionPoint(scf::IfOp::create(b, enabled).thenYield());
  }

  if (std::optional<Strip> strip =
          Strip::find(accesses, schedule, op.getAccumulatorType());
      strip && isProductOnCores)
    return multiplyByStrips(b, accesses, *strip, schedule.getStages(), window,
                            loops, terms, [&](Window &cells, Value sums) {
                              Window box = cells.getBox();
                              Values whole = mendHoles(box, sums);
                              write(box, whole, gatherRows(box), /*last=*/true);
                            });

  IndexSet outer = ~accesses.getReduced();
  if (schedule.getSegment() >= 0)
    outer.reset(schedule.getSegment());
  if (writes == Writes::Runs)
    outer.reset(0);
  loops.nest(window, llvm::to_vector(outer.set_bits()), {},
             [&](Window &cells, ValueRange) {
               if (schedule.getSegment() >= 0) {
                 bool isOneRow = writes == Writes::Runs && op.getSingleRuns() &&
                                 op.isWide();
                 isOneRow ? reduceRow(cells) : reduceSegments(cells);
                 return Values();
               }
               Window box = cells.getBox();
               Values sums = multipliesMatrices(op, accesses)
                                 ? Values{reduceMatrices(cells)}
                             : isChain ? reduceChain(cells)
                                       : reduceAfresh(cells);
               write(box, sums, gatherRows(box), /*last=*/true);
               return Values();
             });
}

/// Whether the op is all that a launch has to do.
static bool isOneLaunch(IndirectEinsumOp op, const Accesses &accesses) {
  if (op.getResult() || op.getShared() || op.getOverwrite() ||
      op.getCombiner() == Combiner::Mean ||
      (!op.getStatus() &&
       llvm::any_of(accesses.getTensors(), [](const Access &tensor) {
         return !tensor.facts.getInBounds();
       })))
    return false;
  bool rounds =
      getElementTypeOrSelf(op.getOutput()) != op.getAccumulatorType() ||
      op.getFinishBlock();
  switch (classifyWrites(op, accesses)) {
  case Writes::Once:
    return true;
  case Writes::Runs:
    return !rounds || op.getWholeRuns() || !op.getPartials().empty();
  default:
    return !rounds && op.getCombiner() != Combiner::Assign;
  }
}

namespace {
struct TilePass : impl::TilePassBase<TilePass> {
  void runOnOperation() override {
    WalkResult result = getOperation()->walk([](IndirectEinsumOp op) {
      Accesses accesses(op);
      if (failed(verifySchedule(op, accesses)))
        return WalkResult::interrupt();
      if (!isOneLaunch(op, accesses))
        return WalkResult(op.emitError("expected an op that one launch can do; "
                                       "run insum-build-host first"));
      if (op->hasAttr(kConditionalAttrName) &&
          (accesses.numTensors == 0 ||
           !accesses.getTensors().back().subscripts.empty()))
        return WalkResult(op.emitError("expected a conditional op to end its "
                                       "index tensors with a scalar"));
      if (const Access &output = accesses.getOutput();
          op->hasAttr(kHashedAttrName) &&
          (output.subscripts.size() != 1 || output.subscripts[0].tensor < 0 ||
           !llvm::isPowerOf2_64(output.type.getDimSize(0)) ||
           output.type.getDimSize(0) < 2))
        return WalkResult(op.emitError("expected a hashed op to scatter to a "
                                       "list of 2^n buckets"));
      if (op->hasAttr(kNumberingAttrName) &&
          (accesses.getNumIndices() != 1 || accesses.all.size() != 1 ||
           accesses.getDirect().none()))
        return WalkResult(op.emitError("expected a numbering to fill a list"));
      std::optional<Unrolling> unrolling;
      if (!op.getScheduleAttr().getUnroll().empty())
        unrolling = Unrolling::of(op);
      WorkerBuilder(op, std::move(unrolling)).build();
      op.erase();
      return WalkResult::advance();
    });
    if (result.wasInterrupted())
      signalPassFailure();
  }
};
} // namespace
} // namespace mlir::insum
