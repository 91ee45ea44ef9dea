//===- Tile.cpp - The loops of one worker ---------------------------------===//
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

#include "Schedules.h"
#include "Statements.h"
#include "Terms.h"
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

namespace {
using Values = SmallVector<Value>;
using Predicate = arith::CmpIPredicate;
/// A loop's body, which takes and returns the values that the loop carries.
using Step = function_ref<Values(Window &, ValueRange)>;

class WorkerBuilder {
public:
  WorkerBuilder(IndirectEinsumOp op, std::optional<Unrolling> expanded)
      : op(op), unrolling(std::move(expanded)),
        accesses(unrolling ? unrolling->accesses : Accesses(op)),
        schedule(op.getScheduleAttr()), writes(classifyWrites(op, accesses)),
        b(op.getLoc(), op), terms(b, op, accesses) {}
  void build();

private:
  Value constant(int64_t value) {
    return arith::ConstantIndexOp::create(b, value);
  }
  Value getExtent(unsigned index);
  Value takeRun(Value &worker, Value runs, Value workers);
  Window assignRuns(Value worker, Value workers, ArrayRef<Value> counts);

  Values createLoop(Value begin, Value end, int64_t step, ValueRange carried,
                    bool masked, function_ref<Values(Value, ValueRange)> body);
  bool isMasked(const Window &window, unsigned index) const;
  Values loop(const Window &window, unsigned index, ValueRange carried,
              Step body);
  Values fetchAndLoop(const Window &window, unsigned index, ValueRange carried,
                      Step body);
  Values nest(Window &window, ArrayRef<unsigned> indices, ValueRange carried,
              Step body);

  void checkIndices(Window &window);
  Values createSums();
  Values reduce(Window &window, ValueRange sums);
  Values loopOver(const Window &window, const IndexSet &indices,
                  ValueRange carried, Step body);
  Value reduceMatrices(Window &window);
  void reduceSegments(const Window &window);
  Values flushIfChanged(const Window &window, ValueRange rows,
                        ValueRange carried);
  Values gatherRows(Window &window);
  void write(const Window &window, ValueRange sums, ValueRange rows, bool last);
  void writeCell(const Window &window, Value sums, ArrayRef<Subscript> cell,
                 ValueRange rows, bool last);

  IndirectEinsumOp op;
  std::optional<Unrolling> unrolling;
  Accesses accesses;
  ScheduleAttr schedule;
  Writes writes;
  ImplicitLocOpBuilder b;
  TermBuilder terms;
  /// This worker's range of each index, and its entry in the table of runs.
  Values begins, ends;
  Value slot, runNumber;
};
} // namespace

Value WorkerBuilder::getExtent(unsigned index) {
  int64_t extent = accesses.getStaticExtent(index);
  if (!ShapedType::isDynamic(extent))
    return constant(extent);
  auto [position, axis] = *accesses.findAxis(index);
  return memref::DimOp::create(b, accesses.all[position].value, axis);
}

/// Gives the number of the worker's run in a table, and leaves its number among
/// the workers that have that run. The last band may be narrower.
Value WorkerBuilder::takeRun(Value &worker, Value runs, Value workers) {
  Value band = constant(op.getGang() > 0 ? 1 : schedule.getBand());
  Value size = b.createOrFold<arith::MulIOp>(runs, band);
  Value within = arith::RemUIOp::create(b, worker, size);
  worker = b.createOrFold<arith::MulIOp>(
      arith::DivUIOp::create(b, worker, size), band);
  if (isOneInteger(band))
    return within;
  Value width = arith::MinUIOp::create(
      b, band,
      arith::SubIOp::create(b, arith::DivUIOp::create(b, workers, runs),
                            worker));
  worker = arith::AddIOp::create(b, worker,
                                 arith::RemUIOp::create(b, within, width));
  return arith::DivUIOp::create(b, within, width);
}

/// Decodes the worker's number into its ranges, and returns its first window.
Window WorkerBuilder::assignRuns(Value worker, Value workers,
                                 ArrayRef<Value> counts) {
  // Neighbours share cache lines if the vector index varies fastest. Runs of a
  // table come first even so: one slice of a gathered operand then stays in L2.
  SmallVector<unsigned> order;
  int64_t vector = schedule.getLayout().getVector();
  if (writes == Writes::Runs)
    order.push_back(0);
  if (vector >= 0)
    order.push_back(vector);
  for (unsigned index : llvm::reverse(llvm::seq<unsigned>(counts.size())))
    if (!llvm::is_contained(order, index))
      order.push_back(index);
  llvm::erase_if(order,
                 [&](unsigned index) { return isOneInteger(counts[index]); });

  begins.assign(counts.size(), constant(0));
  for (unsigned index : order) {
    Value number = worker;
    bool fromTable = writes == Writes::Runs && index == 0;
    if (index != order.back() && fromTable) {
      number = takeRun(worker, counts[0], workers);
    } else if (index != order.back()) {
      number = arith::RemUIOp::create(b, worker, counts[index]);
      worker = arith::DivUIOp::create(b, worker, counts[index]);
    }
    if (fromTable) {
      runNumber = number;
      auto read = [&](int64_t column) -> Value {
        return memref::LoadOp::create(b, op.getRuns(),
                                      ValueRange{number, constant(column)});
      };
      begins[0] = arith::IndexCastUIOp::create(b, b.getIndexType(), read(0));
      ends[0] = arith::IndexCastUIOp::create(b, b.getIndexType(), read(1));
      if (!op.getWholeRuns() || op.getGang() > 0)
        slot = read(2);
      continue;
    }
    Value length = constant(schedule.getRun()[index]);
    begins[index] = b.createOrFold<arith::MulIOp>(number, length);
    ends[index] = b.createOrFold<arith::MinSIOp>(
        b.createOrFold<arith::AddIOp>(begins[index], length), ends[index]);
  }

  Window window{begins, llvm::to_vector(schedule.getTile())};
  for (auto [index, size] : llvm::enumerate(window.sizes)) {
    int64_t extent = accesses.getStaticExtent(index);
    bool exact =
        size == 1 || (!ShapedType::isDynamic(extent) && extent % size == 0 &&
                      !(writes == Writes::Runs && index == 0));
    window.limits.push_back(exact ? Value() : ends[index]);
  }
  return window;
}

//===----------------------------------------------------------------------===//
// Loops
//===----------------------------------------------------------------------===//

Values WorkerBuilder::createLoop(Value begin, Value end, int64_t step,
                                 ValueRange carried, bool masked,
                                 function_ref<Values(Value, ValueRange)> body) {
  auto loop =
      scf::ForOp::create(b, begin, end, constant(step), carried,
                         [](OpBuilder &, Location, Value, ValueRange) {});
  if (masked && schedule.getFamily() == Family::Lanes)
    loop->setAttr(kMaskedAttrName, b.getUnitAttr());
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(loop.getBody());
  scf::YieldOp::create(b,
                       body(loop.getInductionVar(), loop.getRegionIterArgs()));
  return loop.getResults();
}

/// Whether a step past the end of `index` adds nothing and writes nothing.
bool WorkerBuilder::isMasked(const Window &window, unsigned index) const {
  return window.limits[index] &&
         (accesses.getReduced()[index] || index == schedule.getSegment());
}

/// Steps through this worker's range of `index`.
Values WorkerBuilder::loop(const Window &window, unsigned index,
                           ValueRange carried, Step body) {
  Window step = window.getBox();
  int64_t size = window.sizes[index];
  bool fromTable = writes == Writes::Runs && index == 0;
  bool oneStep =
      !needsLoop(accesses, index, size) || schedule.getRun()[index] == size;
  if (oneStep && !fromTable)
    return body(step, carried);
  return createLoop(begins[index], ends[index], size, carried,
                    isMasked(window, index),
                    [&](Value position, ValueRange current) {
                      step.origin[index] = position;
                      return body(step, current);
                    });
}

/// As `loop`, but loads the operands that fit the fetch once for several steps.
Values WorkerBuilder::fetchAndLoop(const Window &window, unsigned index,
                                   ValueRange carried, Step body) {
  ArrayRef<int64_t> sizes = schedule.getFetch();
  if (sizes.empty() || index != getInnermostLoop(accesses, schedule.getTile(),
                                                 schedule.getSegment()))
    return loop(window, index, carried, body);

  SmallVector<unsigned> operands;
  for (auto [operand, access] :
       llvm::enumerate(ArrayRef(accesses.all).drop_back())) {
    IndexSet used = accesses.getIndices(access);
    if (used[index] && llvm::all_of(used.set_bits(), [&](unsigned other) {
          return other == index || sizes[other] == window.sizes[other];
        }))
      operands.push_back(operand);
  }
  auto getFetch = [&](Value position) {
    Window fetch = window.getBox();
    fetch.origin[index] = position;
    fetch.sizes.assign(sizes.begin(), sizes.end());
    fetch.limits[index] = ends[index];
    fetch.layout = LayoutAttr::get(b.getContext(), sizes, -1, 1);
    return fetch;
  };
  auto load = [&](Window &fetch) {
    return llvm::map_to_vector<6>(operands, [&](unsigned operand) {
      return terms.getTile(fetch, operand);
    });
  };
  // Each fetch is loaded a round early, unless a check would wait for it.
  bool early = !op.getStatus();
  bool masked = isMasked(window, index);
  Values start = carried;
  if (Window first = getFetch(begins[index]); early)
    llvm::append_range(start, load(first));

  auto fetchOnce = [&](Value position, ValueRange outer) {
    Window fetch = getFetch(position);
    Values ahead;
    if (early) {
      for (auto [operand, tile] :
           llvm::zip_equal(operands, outer.drop_front(carried.size())))
        fetch.tiles[operand] = tile;
      Window next =
          getFetch(arith::AddIOp::create(b, position, constant(sizes[index])));
      ahead = load(next);
    }
    load(fetch);
    auto stepOnce = [&](Value offset, ValueRange inner) {
      Window step = window.getBox();
      step.origin[index] = b.createOrFold<arith::AddIOp>(position, offset);
      step.parent = &fetch;
      step.axis = index;
      step.offset = offset;
      return body(step, inner);
    };
    Values results = outer.take_front(carried.size());
    if (sizes[index] == window.sizes[index]) {
      results = stepOnce(constant(0), results);
    } else {
      Value count = arith::MinSIOp::create(
          b, arith::SubIOp::create(b, ends[index], position),
          constant(sizes[index]));
      results = createLoop(constant(0), count, window.sizes[index], results,
                           masked, stepOnce);
    }
    llvm::append_range(results, ahead);
    return results;
  };
  Values results = createLoop(begins[index], ends[index], sizes[index], start,
                              masked, fetchOnce);
  results.truncate(carried.size());
  return results;
}

Values WorkerBuilder::nest(Window &window, ArrayRef<unsigned> indices,
                           ValueRange carried, Step body) {
  if (indices.empty())
    return body(window, carried);
  return fetchAndLoop(window, indices.front(), carried,
                      [&](Window &step, ValueRange current) {
                        return nest(step, indices.drop_front(), current, body);
                      });
}

//===----------------------------------------------------------------------===//
// Sums
//===----------------------------------------------------------------------===//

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
  return Values(unrolling ? unrolling->cells.size() : 1,
                terms.createStart(shape));
}

Values WorkerBuilder::reduce(Window &window, ValueRange sums) {
  SmallVector<unsigned> loops;
  IndexSet reduced = accesses.getReduced();
  for (unsigned index : reduced.set_bits())
    if (needsLoop(accesses, index, window.sizes[index]))
      loops.push_back(index);
  return nest(window, loops, sums, [&](Window &step, ValueRange current) {
    return unrolling ? terms.accumulate(step, *unrolling, current)
                     : Values{terms.accumulate(step, current[0])};
  });
}

/// Steps through this worker's ranges of all the indices, in a single loop.
Values WorkerBuilder::loopOver(const Window &window, const IndexSet &indices,
                               ValueRange carried, Step body) {
  SmallVector<std::pair<unsigned, Value>> counts;
  Value total = constant(1);
  for (unsigned index : indices.set_bits()) {
    Value count = b.createOrFold<arith::CeilDivUIOp>(
        b.createOrFold<arith::SubIOp>(ends[index], begins[index]),
        constant(window.sizes[index]));
    // Producers look into the first step even of a loop that has none.
    if (!isOneInteger(count))
      counts.emplace_back(index,
                          b.createOrFold<arith::MaxUIOp>(count, constant(1)));
    total = b.createOrFold<arith::MulIOp>(count, total);
  }
  auto stepOnce = [&](Value rest, ValueRange current) {
    Window step = window.getBox();
    for (auto [index, count] : llvm::reverse(counts)) {
      Value number = rest;
      if (index != counts.front().first) {
        number = arith::RemUIOp::create(b, rest, count);
        rest = arith::DivUIOp::create(b, rest, count);
      }
      step.origin[index] = b.createOrFold<arith::AddIOp>(
          b.createOrFold<arith::MulIOp>(number, constant(window.sizes[index])),
          begins[index]);
    }
    return body(step, current);
  };
  return createLoop(constant(0), total, 1, carried, /*masked=*/false, stepOnce);
}

/// Tensor cores take two loops, which a ring of stages can run ahead in. Index
/// tensors depend on the outer one alone, so its steps can be skipped whole.
Value WorkerBuilder::reduceMatrices(Window &window) {
  MatrixProduct product = *MatrixProduct::of(op, accesses);
  IndexSet inner = accesses.getReduced();
  if (writes == Writes::Runs)
    inner.set(0);
  IndexSet outer(inner.size());
  for (const Access &tensor : accesses.getTensors())
    outer |= accesses.getIndices(tensor) & inner;
  inner.reset(outer);
  auto sumOver = [&](const Window &whole,
                     function_ref<Value(Window &, Value)> add) {
    return loopOver(whole, outer, createSums(),
                    [&](Window &part, ValueRange sums) {
                      return loopOver(part, inner, sums,
                                      [&](Window &step, ValueRange current) {
                                        return Values{add(step, current[0])};
                                      });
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
  for (auto [cell, tile] : llvm::enumerate(sums))
    writeCell(window, tile,
              unrolling ? unrolling->cells[cell]
                        : accesses.getOutput().subscripts,
              rows, last);
}

void WorkerBuilder::writeCell(const Window &window, Value sums,
                              ArrayRef<Subscript> cell, ValueRange rows,
                              bool last) {
  const Access &output = accesses.getOutput();
  sums = terms.collapse(sums);
  auto scatter = [&](Combiner combiner, bool atomic) {
    terms.scatter(window, sums, output.value, cell, rows,
                  output.facts.getAlignment(), combiner, atomic);
  };
  if (!last || !slot)
    return scatter(op.getCombiner(), writes == Writes::Atomic);

  Combiner merge =
      isExtreme(op.getCombiner()) ? op.getCombiner() : Combiner::Add;
  if (op.getGang() > 0) {
    Value count = arith::MaxSIOp::create(
        b, arith::IndexCastOp::create(b, b.getIndexType(), slot), constant(1));
    sums = MergeOp::create(b, sums.getType(), merge, sums, count);
    Value place = arith::AndIOp::create(
        b, runNumber, arith::SubIOp::create(b, count, constant(1)));
    auto first = scf::IfOp::create(
        b, arith::CmpIOp::create(b, Predicate::eq, place, constant(0)));
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(first.thenYield());
    return scatter(op.getCombiner(), /*atomic=*/false);
  }

  Value isShared = arith::CmpIOp::create(
      b, Predicate::sge, slot,
      arith::ConstantOp::create(b, b.getZeroAttr(slot.getType())));
  auto branch = scf::IfOp::create(b, isShared, /*withElseRegion=*/true);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPoint(branch.elseYield());
  scatter(op.getCombiner(), /*atomic=*/false);
  b.setInsertionPoint(branch.thenYield());
  if (!op.getPartials())
    return scatter(merge, /*atomic=*/true);
  SmallVector<Subscript> subscripts = {{-1, /*tensor=*/0}};
  for (unsigned index : getPartialIndices(accesses))
    subscripts.push_back({index});
  Value slots = tensor::SplatOp::create(
      b, slot, SmallVector<int64_t>(window.sizes.size(), 1));
  terms.scatter(window, sums, op.getPartials(), subscripts, slots,
                getRowMajorAlignment(op.getPartials().getType()),
                op.getMerges() ? Combiner::Assign : merge,
                /*atomic=*/!op.getMerges());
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
  first.limits[segment] = ends[segment];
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
  Values end = fetchAndLoop(window, segment, start, stepOnce);
  write(first, ArrayRef(end).take_front(cells), ArrayRef(end).drop_front(cells),
        /*last=*/true);
}

/// Reads each unchecked index tensor over its own indices, in order.
void WorkerBuilder::checkIndices(Window &window) {
  for (auto [position, tensor] : llvm::enumerate(accesses.getTensors())) {
    if (tensor.facts.getInBounds())
      continue;
    IndexSet used = accesses.getIndices(tensor);
    nest(window, llvm::to_vector(used.set_bits()), {},
         [&, position = position](Window &step, ValueRange) {
           terms.getTile(step, position);
           return Values();
         });
  }
}

void WorkerBuilder::build() {
  Values counts;
  Value workers = constant(1);
  for (auto [index, length] : llvm::enumerate(schedule.getRun())) {
    ends.push_back(getExtent(index));
    Value count = constant(1);
    if (writes == Writes::Runs && index == 0)
      count = b.createOrFold<memref::DimOp>(op.getRuns(), 0);
    else if (length > 0)
      count = b.createOrFold<arith::CeilDivUIOp>(ends.back(), constant(length));
    counts.push_back(count);
    workers = b.createOrFold<arith::MulIOp>(count, workers);
  }
  auto forall = scf::ForallOp::create(b, ArrayRef<OpFoldResult>(workers),
                                      ValueRange(), std::nullopt);
  forall->setAttr(kScheduleAttrName, schedule);
  if (Attribute early = op->getAttr(kEarlyAttrName))
    forall->setAttr(kEarlyAttrName, early);
  b.setInsertionPointToStart(forall.getBody());
  Window window = assignRuns(forall.getInductionVar(0), workers, counts);
  if (op.getCombiner() == Combiner::Check)
    return checkIndices(window);

  IndexSet outer = ~accesses.getReduced();
  if (schedule.getSegment() >= 0)
    outer.reset(schedule.getSegment());
  if (writes == Writes::Runs)
    outer.reset(0);
  nest(window, llvm::to_vector(outer.set_bits()), {},
       [&](Window &cells, ValueRange) {
         if (schedule.getSegment() >= 0) {
           reduceSegments(cells);
           return Values();
         }
         Window box = cells.getBox();
         Values sums = schedule.getFamily() == Family::Tiles
                           ? Values{reduceMatrices(cells)}
                           : reduce(cells, createSums());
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
  bool rounds = getElementTypeOrSelf(op.getOutput()) != op.getAccumulatorType();
  switch (classifyWrites(op, accesses)) {
  case Writes::Once:
    return true;
  case Writes::Runs:
    return !rounds || op.getWholeRuns() || op.getPartials();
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
