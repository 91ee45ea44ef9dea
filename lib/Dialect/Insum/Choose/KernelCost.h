//===- KernelCost.h - What a schedule costs on a GPU ----------------------===//
#ifndef INSUM_LIB_DIALECT_INSUM_CHOOSE_KERNELCOST_H
#define INSUM_LIB_DIALECT_INSUM_CHOOSE_KERNELCOST_H

#include "Dialect/Insum/Analysis/Schedules.h"

namespace mlir::insum {

/// Counts, which follow from the statement and its statistics alone.
struct KernelCost {
  /// Expects a schedule for a GPU that suits the problem.
  static KernelCost of(const Problem &problem, ScheduleAttr schedule);
  double getSeconds(const Target &target) const;
  std::string str() const;

  /// The kernel's own, and those that clear or round its sums.
  double launches = 1;
  /// Of the whole GPU: the bytes from memory, and the sectors of 32 bytes that
  /// L2 reads, writes and adds to.
  double bytes = 0, reads = 0, writes = 0, atomics = 0;
  /// The atomics on one line, which take turns.
  double collisions = 0;
  /// Of the busiest multiprocessor: the lines of 128 bytes that its warps touch
  /// in L1, their instructions, and their terms on tensor cores, as if in 16
  /// bits.
  double lines = 0, instructions = 0, matrixTerms = 0;
  /// What follows one another, with too few workers at once to hide it: steps
  /// of a worker, and their loads.
  double steps = 0, loads = 0;
  /// Of lanes that share no memory.
  double blocks = 0;
};

/// The seconds of a CPU's schedule, good enough to tell layouts apart.
double estimateOnCores(const Problem &problem, ScheduleAttr schedule);

/// Roughly a CPU's instructions for a term, which is null for a plain product.
double countTermInstructions(Block *term);

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUM_CHOOSE_KERNELCOST_H
