//===- Warpgroups.h - A ring between producers and warpgroups -------------===//
//
//     producers                              warpgroups
//     for each 32 outer steps:               until a stage is marked as the
//     end:
//       find those that have a term            wait for the stage to be full
//       for each of them, each inner step:     start wgmma on the parts it has
//         wait for the stage to be empty       wait for the previous stage's
//         wgmma start its copies, and mark it        mark that stage as empty
//     mark one more stage as the end
//
// Both count the stages that they have been through, which is their ticket.
//
// The ops are NVVM's. Those of nvgpu put barriers in static shared memory,
// which costs a whole swizzle of padding before the ring, allow only rows of
// 128 bytes, and fence and wait round every multiplication.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_LIB_CONVERSION_DISTRIBUTE_WARPGROUPS_H
#define INSUM_LIB_CONVERSION_DISTRIBUTE_WARPGROUPS_H

#include "TensorCores.h"

namespace mlir::insum {

/// Lets wgmma and the accelerator see what ordinary accesses have written.
void fenceAsyncProxy(Emit &b);

class WarpgroupDistributor : public MatrixDistributor {
public:
  using MatrixDistributor::MatrixDistributor;

private:
  /// How the tensor memory accelerator copies one matrix, if it can.
  struct Boxes {
    Value map;
    /// The size of a box along the free and the contracted axis.
    int64_t free = 0, depth = 0;
  };

  void emitRing() override;
  bool shouldSwap(bool) const override {
    return getWarps(matrices[0].freeAxis) < 4;
  }
  Value getPointer(Value view, Value position);
  Value getStage(Value ticket);
  Value getBarrier(Value ticket, bool full);
  void wait(Value barrier, Value parity);
  void arrive(Value barrier);
  Value getParity(Value ticket);

  // Producers.cpp
  void planCopies();
  Boxes planBoxes(Matrix &matrix);
  void produce();
  Value survey(Value first, Value count);
  Value shareSurvey(Value found, Value first);
  void fill(Value ticket);
  Value loadBoxes(unsigned side, Value ticket, Value &bytes);
  void publish(Value ticket, Value parts, Value bytes);
  Crew getProducers() {
    return {b.add(thread, -schedule.getThreads()), schedule.getProducers()};
  }

  // Warpgroups.cpp
  Values consume(ValueRange sums);
  Values multiply(Value stage, Value parts, ValueRange sums);
  Value describe(unsigned side, Value stage, int64_t free, int64_t depth);
  Value getGroupOffset(unsigned side);

  Boxes boxes[2];
  /// The N of one instruction. If it is a part, absent ones are left out.
  int64_t width = 0;
  bool skipsParts = false;
  bool hasAsyncCopies = false, hasStores = false;
  /// A full and an empty barrier for each stage, then one for the survey.
  Value barriers;
  /// For each stage, a bit for each part that it has, or 0 after the last step.
  Value contents;
  /// What each warp of producers has found, in two surveys.
  Value findings;
  Value warp;
};

} // namespace mlir::insum

#endif // INSUM_LIB_CONVERSION_DISTRIBUTE_WARPGROUPS_H
