//===- Loops.cpp - A worker's ranges, and its steps through them ----------===//

#include "Loops.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace mlir::insum {

using Values = LoopBuilder::Values;

Value LoopBuilder::constant(int64_t value) {
  return arith::ConstantIndexOp::create(b, value);
}

Value LoopBuilder::getExtent(unsigned index) {
  int64_t extent = accesses.getStaticExtent(index);
  if (!ShapedType::isDynamic(extent))
    return constant(extent);
  auto [position, axis] = *accesses.findAxis(index);
  return memref::DimOp::create(b, accesses.all[position].value, axis);
}

/// Gives the number of the worker's run in a table, and leaves its number among
/// the workers that have that run. The last band may be narrower.
Value LoopBuilder::takeRun(Value &worker, Value runs, Value workers) {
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

/// Renumbers the tiles of a product so that they go along its shorter side
/// first. The larger matrix then comes from memory once.
Value LoopBuilder::takeShorterFirst(Value worker, Value columns, Value rows) {
  Value within = arith::RemUIOp::create(
      b, worker, arith::MulIOp::create(b, rows, columns));
  Value turned = arith::AddIOp::create(
      b,
      arith::MulIOp::create(b, arith::RemUIOp::create(b, within, rows),
                            columns),
      arith::DivUIOp::create(b, within, rows));
  return arith::SelectOp::create(
      b, arith::CmpIOp::create(b, arith::CmpIPredicate::ult, rows, columns),
      arith::AddIOp::create(b, arith::SubIOp::create(b, worker, within),
                            turned),
      worker);
}

/// Decodes the worker's number into its ranges, and returns its first window.
Window LoopBuilder::assignRuns(Value worker, Value workers,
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
  // The thread blocks that take one piece of a sum read the same part of it.
  if (IndexSet reduced = accesses.getReduced();
      schedule.getFamily() == Family::Tiles && writes != Writes::Runs)
    for (unsigned index : llvm::reverse(llvm::to_vector(reduced.set_bits())))
      std::rotate(llvm::find(order, index), llvm::find(order, index) + 1,
                  order.end());
  llvm::erase_if(order,
                 [&](unsigned index) { return isOneInteger(counts[index]); });

  if (schedule.getFamily() == Family::Tiles && writes != Writes::Runs &&
      order.size() > 1 &&
      llvm::all_of(ArrayRef(order).take_front(2), [&](unsigned index) {
        return schedule.getTile()[index] > 1 && !accesses.getReduced()[index];
      }))
    worker = takeShorterFirst(worker, counts[order[0]], counts[order[1]]);

  begins.assign(counts.size(), constant(0));
  pieceNumbers = begins;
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
    pieceNumbers[index] = number;
    Value length = lengths[index];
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

Value LoopBuilder::divideUp(Value left, Value right) {
  return b.createOrFold<arith::CeilDivUIOp>(
      left, b.createOrFold<arith::MaxUIOp>(right, constant(1)));
}

Value LoopBuilder::alignUp(Value count, int64_t step) {
  return b.createOrFold<arith::MulIOp>(divideUp(count, constant(step)),
                                       constant(step));
}

/// Cuts a sum into at `most` so many `pieces`, of even length. Gives the new
/// number of workers.
Value LoopBuilder::cutSum(unsigned index, Value most, Value workers,
                          Value &pieces) {
  Value tiles = divideUp(workers, pieces);
  lengths[index] =
      alignUp(divideUp(ends[index], most), schedule.getTile()[index]);
  pieces = divideUp(ends[index], lengths[index]);
  return b.createOrFold<arith::MulIOp>(tiles, pieces);
}

/// As `cutSum`, into more pieces as long as no wave is added.
Value LoopBuilder::spreadSum(unsigned index, Value workers, Value &pieces) {
  Value tiles =
      b.createOrFold<arith::MaxUIOp>(divideUp(workers, pieces), constant(1));
  Value most = b.createOrFold<arith::MinUIOp>(
      b.createOrFold<arith::DivUIOp>(alignUp(workers, schedule.getSpread()),
                                     tiles),
      b.createOrFold<arith::MulIOp>(pieces, constant(kMostSpreading)));
  return cutSum(index, most, workers, pieces);
}

Window LoopBuilder::enterWorker() {
  Values counts;
  Value workers = constant(1);
  for (auto [index, length] : llvm::enumerate(schedule.getRun())) {
    ends.push_back(getExtent(index));
    Value count = constant(1);
    lengths.push_back(constant(length));
    if (writes == Writes::Runs && index == 0)
      count = b.createOrFold<memref::DimOp>(op.getRuns(), 0);
    else if (length > 0)
      count = b.createOrFold<arith::CeilDivUIOp>(ends.back(), constant(length));
    counts.push_back(count);
    workers = b.createOrFold<arith::MulIOp>(count, workers);
  }
  if (int64_t index = findSpreadIndex(accesses, schedule);
      index >= 0 && writes != Writes::Runs)
    workers = spreadSum(index, workers, counts[index]);
  if (int64_t index = findCopiedIndex(accesses, schedule); index >= 0)
    workers =
        cutSum(index, constant(schedule.getCopies()), workers, counts[index]);
  auto forall =
      scf::ForallOp::create(b, ArrayRef<OpFoldResult>(workers), ValueRange(),
                            b.getArrayAttr(b.getAttr<WorkersAttr>()));
  forall->setAttr(kScheduleAttrName, schedule);
  if (Attribute early = op->getAttr(kEarlyAttrName))
    forall->setAttr(kEarlyAttrName, early);
  b.setInsertionPointToStart(forall.getBody());
  workerNumber = forall.getInductionVar(0);
  Window window = assignRuns(workerNumber, workers, counts);
  if (writes == Writes::Runs && op->hasAttr(kLooseAttrName))
    b.setInsertionPoint(
        scf::IfOp::create(b, arith::CmpIOp::create(b, arith::CmpIPredicate::ult,
                                                   begins[0], ends[0]))
            .thenYield());
  return window;
}

//===----------------------------------------------------------------------===//
// Loops
//===----------------------------------------------------------------------===//

Values LoopBuilder::createLoop(Value begin, Value end, int64_t step,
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
bool LoopBuilder::isMasked(const Window &window, unsigned index) const {
  return window.limits[index] &&
         (accesses.getReduced()[index] || index == schedule.getSegment());
}

/// Steps through this worker's range of `index`.
Values LoopBuilder::loop(const Window &window, unsigned index,
                         ValueRange carried, Step body) {
  Window step = window.getBox();
  int64_t size = window.sizes[index];
  bool fromTable = writes == Writes::Runs && index == 0;
  bool oneStep = !needsLoop(accesses, index, size) ||
                 (schedule.getRun()[index] == size &&
                  index != findCopiedIndex(accesses, schedule));
  if (oneStep && !fromTable)
    return body(step, carried);
  return createLoop(begins[index], ends[index], size, carried,
                    isMasked(window, index),
                    [&](Value position, ValueRange current) {
                      step.origin[index] = position;
                      return body(step, current);
                    });
}

Values LoopBuilder::fetchAndLoop(const Window &window, unsigned index,
                                 ValueRange carried, Step body) {
  ArrayRef<int64_t> sizes = schedule.getFetch();
  if (sizes.empty() || index != getInnermostLoop(accesses, schedule.getTile(),
                                                 schedule.getSegment()))
    return loop(window, index, carried, body);

  SmallVector<unsigned> operands;
  for (auto [operand, access] :
       llvm::enumerate(ArrayRef(accesses.all).drop_back())) {
    IndexSet used = accesses.getIndices(access);
    if (used[index] && !terms.isFixed(operand) &&
        llvm::all_of(used.set_bits(), [&](unsigned other) {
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

Values LoopBuilder::nest(Window &window, ArrayRef<unsigned> indices,
                         ValueRange carried, Step body) {
  if (indices.empty())
    return body(window, carried);
  return fetchAndLoop(window, indices.front(), carried,
                      [&](Window &step, ValueRange current) {
                        return nest(step, indices.drop_front(), current, body);
                      });
}

Values LoopBuilder::loopOver(const Window &window, const IndexSet &indices,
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

} // namespace mlir::insum
