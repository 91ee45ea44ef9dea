//===- Warpgroups.h - A ring between producers and warpgroups -------------===//
//
//     all threads copy the first steps' index tiles to a table in shared memory
//
//     producers                            warpgroups
//     for each outer step with a term:     until a stage is marked as the end:
//       for each inner step:                 wait for the stage to be full
//         wait for the stage to be empty     start wgmma on the parts it has
//         start its copies, and mark it      wait for the last stage's wgmma
//     mark one more stage as the end         mark that stage as empty
//
// A load of an index would wait for every copy started before it, as global
// memory answers in order. Hence the table, which producers refill at its end.
//
// Both count the stages that they have been through, which is their ticket.
//
// The ops are NVVM's; docs/tensor-cores.md says why not nvgpu's.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_LIB_CONVERSION_INSUMTOGPU_WARPGROUPS_H
#define INSUM_LIB_CONVERSION_INSUMTOGPU_WARPGROUPS_H

#include "TensorCores.h"

namespace mlir::insum {

/// Lets wgmma and TMA see what ordinary accesses have written.
void fenceAsyncProxy(Emit &b);

/// How many neighbours along `axis` are sure to be equal in each of the tiles.
int64_t getGranule(ValueRange tiles, int64_t axis);

class WarpgroupDistributor : public MatrixDistributor {
public:
  using MatrixDistributor::MatrixDistributor;

  /// Emits a block that takes worker after worker.
  LogicalResult emitPersistently(Block &worker);

private:
  static constexpr int64_t kMostParts = 16;

  /// How TMA copies one matrix, if it can.
  struct Boxes {
    Value map;
    /// The size of a box along the free and the contracted axis.
    int64_t free = 0, depth = 0;
  };

  /// An index tile that the table holds: `count` values for each outer step.
  struct Column {
    Value tile, values;
    unsigned side;
    int64_t count;
  };

  /// A warpgroup's instructions for one part of a stage: `ms` along M, by
  /// `steps` of `step` terms along K.
  struct Grid {
    int64_t ms, steps, step;
  };

  void emitRing() override;
  void setUpRing();
  bool shouldSwap(bool) const override {
    return getWarps(matrices[0].freeAxis) < 4;
  }
  Value getPointer(Value view, Value position, unsigned addressSpace = 3);
  Value getStage(Value ticket);
  Value getBarrier(Value ticket, bool full);
  void wait(Value barrier, Value parity);
  void arrive(Value barrier);
  Value getParity(Value ticket);

  // Producers.cpp
  void planCopies();
  Boxes planBoxes(Matrix &matrix);
  Value produce(Value ticket);
  void meetProducers(int64_t parity);
  Value isMyTurn(Value ticket);
  void fill(Value ticket, bool isEnd);
  Value loadBoxes(unsigned side, Value ticket, Value &bytes);
  void acquire(Value ticket);
  ThreadRange getProducers() {
    return {b.add(thread, -schedule.getThreads()), schedule.getProducers()};
  }

  // IndexTable.cpp
  void planTable();
  void fillTable(Value first, ThreadRange range, int64_t atOnce);
  Value hasTerms();
  bool isAtHand(Value tile) const override;
  Value getPiece(Value tile, ArrayRef<Value> offsets, int64_t axis = -1,
                 int64_t width = 1) override;

  // Warpgroups.cpp
  Grid getGrid();
  void planProducts();
  Values consume(Value &ticket);
  void release(Value ticket, Value condition = nullptr);
  Values createSums(bool zeroed);
  void stagePart(ValueRange sums, int64_t m, int64_t n, int64_t width);
  Values multiply(Value stage, Value parts, ValueRange sums);
  Value startProduct(Value stage, int64_t m, int64_t n, int64_t depth,
                     Value held, Value sums);
  Values loadHeld(Value stage);
  Value addStepSums(Value stage, int64_t m, int64_t n, Value part, Value total);
  Value getFirstRow();
  Value describe(unsigned side, Value stage, int64_t free, int64_t depth);
  Value getGroupOffset(unsigned side);
  Value getOwnParts(Value parts);

  // Persistent.cpp
  void passRing();
  bool canMoveRegisters() const;
  void scatterSums(ScatterOp op) override;

  Boxes boxes[2];
  /// The N of one instruction. If it is a part, absent ones are left out.
  int64_t instructionWidth = 0;
  bool skipsParts = false;
  /// Whether A goes through registers, which all the parts of a step then
  /// share.
  bool holdsLeft = false;
  bool hasAsyncCopies = false, hasStores = false;
  /// A full and an empty barrier for each stage, then one for the table.
  Value barriers;
  /// For each stage, a bit for each part that it has, or 0 after the last step.
  Value contents;
  SmallVector<Column> table;
  /// The outer steps in the table, and the one being read, if any.
  int64_t tableSteps = 1;
  Value tableStep;
  /// Whether a step whose index tiles show no term can be left out.
  bool skipsSteps = false;
  Value warp;

  /// Of a persistent block: the branch between its roles, the role being
  /// emitted, and that role's ticket and finished sums.
  scf::IfOp roles;
  bool produces = false;
  Value nextTicket;
  Values finished;
};

} // namespace mlir::insum

#endif // INSUM_LIB_CONVERSION_INSUMTOGPU_WARPGROUPS_H
