//===- Loops.h - A worker's ranges, and its steps through them ------------===//

#ifndef INSUM_LIB_DIALECT_INSUM_LOWERING_LOOPS_H
#define INSUM_LIB_DIALECT_INSUM_LOWERING_LOOPS_H

#include "Dialect/Insum/Analysis/Schedules.h"
#include "Terms.h"

namespace mlir::insum {

/// Deals the indices of one scheduled op to workers, and emits their loops.
class LoopBuilder {
public:
  using Values = SmallVector<Value>;
  /// A loop's body, which takes and returns the values that the loop carries.
  using Step = function_ref<Values(Window &, ValueRange)>;

  LoopBuilder(ImplicitLocOpBuilder &builder, IndirectEinsumOp op,
              const Accesses &accesses, Writes writes, TermBuilder &terms)
      : b(builder), op(op), accesses(accesses), schedule(op.getScheduleAttr()),
        writes(writes), terms(terms) {}

  /// Emits the loop over workers, moves the builder into it, and gives the
  /// worker's first window. This comes before all else.
  Window enterWorker();
  /// Where this worker's range of `index` ends.
  Value getEnd(unsigned index) const { return ends[index]; }
  /// The number of its range among those of `index`.
  Value getPiece(unsigned index) const { return pieceNumbers[index]; }
  Value getWorker() const { return workerNumber; }
  /// Its place in the table of runs, and its slot there if rows may be shared.
  Value getRunNumber() const { return runNumber; }
  Value getSlot() const { return slot; }

  /// Steps through this worker's range of `index`, and loads the operands that
  /// fit the fetch once for several steps.
  Values fetchAndLoop(const Window &window, unsigned index, ValueRange carried,
                      Step body);
  /// The same for each of the indices, the first outermost.
  Values nest(Window &window, ArrayRef<unsigned> indices, ValueRange carried,
              Step body);
  /// Steps through this worker's ranges of all the indices, in a single loop.
  Values loopOver(const Window &window, const IndexSet &indices,
                  ValueRange carried, Step body);
  /// With `masked`, a step past the end adds nothing and writes nothing.
  Values createLoop(Value begin, Value end, int64_t step, ValueRange carried,
                    bool masked, function_ref<Values(Value, ValueRange)> body);

private:
  Value constant(int64_t value);
  Value getExtent(unsigned index);
  Value takeRun(Value &worker, Value runs, Value workers);
  Value divideUp(Value left, Value right);
  Value alignUp(Value count, int64_t step);
  Value cutSum(unsigned index, Value most, Value workers, Value &pieces);
  Value spreadSum(unsigned index, Value workers, Value &pieces);
  Value takeShorterFirst(Value worker, Value columns, Value rows);
  Window assignRuns(Value worker, Value workers, ArrayRef<Value> counts);
  bool isMasked(const Window &window, unsigned index) const;
  Values loop(const Window &window, unsigned index, ValueRange carried,
              Step body);

  ImplicitLocOpBuilder &b;
  IndirectEinsumOp op;
  const Accesses &accesses;
  ScheduleAttr schedule;
  Writes writes;
  TermBuilder &terms;
  Values begins, ends, lengths, pieceNumbers;
  Value slot, workerNumber, runNumber;
};

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUM_LOWERING_LOOPS_H
