//===- Producers.h - A ring between producers and consumers ---------------===//
//
//     all threads copy the first steps' index tiles to a table in shared memory
//
//     producers                            consumers
//     for each outer step with a term:     until a stage is marked as the end:
//       for each inner step:                 wait for the stage to be full
//         wait for the stage to be empty     start wgmma on the parts it has
//         start its copies, and mark it      wait for the last stage's wgmma
//     mark one more stage as the end         mark that stage as empty
//
// Both count the stages that they have been through, which is their *ticket*.
// It has 32 bits, which is enough for any loop and quick to divide.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_LIB_DIALECT_INSUMGPU_TRANSFORMS_PRODUCERS_H
#define INSUM_LIB_DIALECT_INSUMGPU_TRANSFORMS_PRODUCERS_H

#include "IndexTable.h"
#include "TensorCopy.h"

namespace mlir::insum {

/// What the two roles of one nest share.
struct RingBarriers {
  /// A stage has at most so many parts, and the next bit marks it as a step.
  static constexpr int64_t kMostParts = 16;

  Value getStage(Emit &b, Value ticket) const;
  Value getFull(Emit &b, Value ticket) const { return getStage(b, ticket); }
  Value getEmpty(Emit &b, Value ticket) const {
    return b.add(getStage(b, ticket), stages);
  }
  void wait(Emit &b, Value barrier, Value parity) const;
  void waitUntilFull(Emit &b, Value ticket) const;
  void waitUntilEmpty(Emit &b, Value ticket) const;
  void arrive(Emit &b, Value barrier) const;
  Value loadTicket(Emit &b) const;
  void storeTicket(Emit &b, Value value) const;

  int64_t stages;
  /// A full and an empty barrier for each stage, then one for the table.
  Value barriers;
  /// For each stage, a bit for each part that it has, or 0 after the last step.
  Value contents;
  /// The thread's next ticket, in its private memory.
  Value ticket;
};

/// The warps that fill the ring of one nest.
class Producers {
public:
  /// Plans the copies, and tells a lone matmul which parts it will get.
  Producers(Emit &b, Nest &nest, TileKernel kernel);

  /// Emits what all threads do before they part. A barrier must follow.
  void setUp(const TileCloner &cloner);
  /// Emits the producers' way through the nest.
  void produce(const TileCloner &cloner);
  /// Emits what they do before they exit.
  void finish();

  const RingBarriers &getRing() const { return ring; }
  bool skipsParts() const { return parted != nullptr; }
  /// Whether cp.async brings a matrix that warpgroups read.
  bool copiesMatrixByLanes() const { return matrixByLanes; }

private:
  void planParts(MatmulOp matmul);
  Value isMyTurn(Value ticket);
  void fill(const TileCloner *step, Value ticket);
  void meet(bool parity);

  Emit &b;
  Nest &nest;
  TileKernel kernel;
  ScheduleAttr schedule;
  RingBarriers ring;
  IndexTable table;
  /// For each of the nest's tiles.
  SmallVector<std::optional<TensorCopy>, 2> tensorCopies;
  /// The tile whose absent parts are left out.
  const RingTile *parted = nullptr;
  bool hasAsyncCopies = false, hasStores = false, matrixByLanes = false,
       storesMatrix = false;
};

/// Whether setmaxnreg can move registers from the producers to the consumers.
/// Three warpgroups start with 168 in each thread.
inline bool canMoveRegisters(ScheduleAttr schedule) {
  return schedule.getThreads() == 256 && schedule.getProducers() == 128;
}

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUMGPU_TRANSFORMS_PRODUCERS_H
