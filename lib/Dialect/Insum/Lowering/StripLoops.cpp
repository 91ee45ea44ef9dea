//===- StripLoops.cpp - A CPU's product, through copies of one factor -----===//
//
//     for each tile of n:
//       clear the sums of all the worker's rows
//       for each `stages` values of k:
//         copy those rows of B
//         for each tile of i:
//           for each k: sums[i] += A[i,k] * copy[k]
//       write the sums
//
// The terms are added in the same order as without a copy.
//
//===----------------------------------------------------------------------===//

#include "StripLoops.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::insum {

using Values = LoopBuilder::Values;

namespace {
/// A buffer of the worker's own, with a row for each of some values of `index`.
struct Scratch {
  Value buffer;
  unsigned index;
};

struct StripBuilder {
  Value constant(int64_t value) {
    return arith::ConstantIndexOp::create(b, value);
  }
  Scratch allocate(unsigned index, int64_t rows, int64_t columns);
  Window locate(const Scratch &scratch, const Window &window, Value first);
  Value load(const Scratch &scratch, const Window &window, Value first);
  void store(const Scratch &scratch, const Window &window, Value first,
             Value tile);
  Values loopOverDepth(const Window &window, Value first, Value end,
                       ValueRange carried, LoopBuilder::Step body);
  void forEachRow(Window &columns, function_ref<void(Window &, Value)> body);
  void multiply(Window &columns, Value first, Value end);
  void sumColumns(Window &columns);
  void build(Window &worker);

  ImplicitLocOpBuilder &b;
  const Accesses &accesses;
  const Strip &strip;
  int64_t stages;
  LoopBuilder &loops;
  TermBuilder &terms;
  function_ref<void(Window &, Value)> write;
  Scratch copy, sums;
};
} // namespace

Scratch StripBuilder::allocate(unsigned index, int64_t rows, int64_t columns) {
  auto type = MemRefType::get({rows, columns}, terms.getSumType());
  return {
      memref::AllocaOp::create(b, type, b.getI64IntegerAttr(kCacheLineBytes)),
      index};
}

/// Where a window lies in a buffer whose first row is for the value `first`.
Window StripBuilder::locate(const Scratch &scratch, const Window &window,
                            Value first) {
  size_t count = window.sizes.size();
  Window place{Values(count, constant(0)), window.sizes, Values(count)};
  place.origin[scratch.index] =
      arith::SubIOp::create(b, window.origin[scratch.index], first);
  return place;
}

Value StripBuilder::load(const Scratch &scratch, const Window &window,
                         Value first) {
  Window place = locate(scratch, window, first);
  return terms.read(place, scratch.buffer, {{scratch.index}, {strip.column}});
}

void StripBuilder::store(const Scratch &scratch, const Window &window,
                         Value first, Value tile) {
  terms.scatter(locate(scratch, window, first), tile, scratch.buffer,
                {{scratch.index}, {strip.column}}, {}, /*alignment=*/1,
                Combiner::Assign, /*atomic=*/false);
}

Values StripBuilder::loopOverDepth(const Window &window, Value first, Value end,
                                   ValueRange carried, LoopBuilder::Step body) {
  return loops.createLoop(first, end, 1, carried, /*masked=*/false,
                          [&](Value position, ValueRange current) {
                            Window step = window.getBox();
                            step.origin[strip.depth] = position;
                            return body(step, current);
                          });
}

/// `body` gets each tile of the worker's rows, and the first row of all.
void StripBuilder::forEachRow(Window &columns,
                              function_ref<void(Window &, Value)> body) {
  loops.nest(columns, strip.row, {}, [&](Window &cells, ValueRange) {
    body(cells, columns.origin[strip.row]);
    return Values();
  });
}

/// Adds the terms from `first` to `end` to each tile of rows.
void StripBuilder::multiply(Window &columns, Value first, Value end) {
  loopOverDepth(columns, first, end, {}, [&](Window &step, ValueRange) {
    store(copy, step, first, terms.getWidened(step, strip.factor));
    return Values();
  });
  forEachRow(columns, [&](Window &cells, Value top) {
    Values total =
        loopOverDepth(cells, first, end, load(sums, cells, top),
                      [&](Window &step, ValueRange current) {
                        step.tiles[strip.factor] = load(copy, step, first);
                        return Values{terms.addOverHoles(step, current[0])};
                      });
    store(sums, cells, top, total[0]);
  });
}

void StripBuilder::sumColumns(Window &columns) {
  forEachRow(columns, [&](Window &cells, Value top) {
    store(sums, cells, top, terms.createStart(cells.sizes));
  });
  IndexSet outer = accesses.getReduced().reset(strip.depth);
  Value end = loops.getEnd(strip.depth);
  loops.nest(
      columns, llvm::to_vector(outer.set_bits()), {},
      [&](Window &part, ValueRange) {
        return loops.createLoop(
            part.origin[strip.depth], end, stages, {}, /*masked=*/false,
            [&](Value first, ValueRange) {
              Value next = arith::AddIOp::create(b, first, constant(stages));
              multiply(part, first, arith::MinSIOp::create(b, next, end));
              return Values();
            });
      });
  forEachRow(columns, [&](Window &cells, Value top) {
    write(cells, load(sums, cells, top));
  });
}

void StripBuilder::build(Window &worker) {
  int64_t width = worker.sizes[strip.column];
  copy = allocate(strip.depth, stages, width);
  sums = allocate(strip.row, strip.rows, width);
  IndexSet outer = accesses.getDirect().reset(strip.row);
  loops.nest(worker, llvm::to_vector(outer.set_bits()), {},
             [&](Window &columns, ValueRange) {
               sumColumns(columns);
               return Values();
             });
}

void multiplyByStrips(ImplicitLocOpBuilder &b, const Accesses &accesses,
                      const Strip &strip, int64_t stages, Window &worker,
                      LoopBuilder &loops, TermBuilder &terms,
                      function_ref<void(Window &, Value)> write) {
  StripBuilder{b, accesses, strip, stages, loops, terms, write}.build(worker);
}

} // namespace mlir::insum
