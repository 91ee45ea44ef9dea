//===- Target.h - What the compiler knows about each machine --------------===//

#ifndef INSUM_TARGET_TARGET_H
#define INSUM_TARGET_TARGET_H

#include "mlir/IR/Location.h"

namespace mlir::insum {

struct Target {
  /// "cpu", or the GPU architecture as ptxas spells it.
  StringRef name;
  /// The compute capability times ten, or 0 for the CPU.
  int capability = 0;
  /// The oldest PTX ISA that has all that is emitted, times ten.
  int ptx = 0;
  /// The most shared memory that one thread block may have.
  int64_t sharedBytes = 0;
  /// CPU threads, or the multiprocessors of the largest common chip.
  int64_t units = 1;
  /// The widest load.
  int64_t vectorBytes = 16;

  bool isGpu() const { return capability > 0; }
  bool hasVectorAtomics() const { return capability >= 90; }
  bool canOverlapLaunches() const { return capability >= 90; }
  bool hasOrderedMetadata() const { return ptx >= 85; }
  bool hasWarpgroups() const { return capability == 90; }

  /// Reports an unknown name at `loc`. "cpu" is the machine that this runs on.
  static FailureOr<Target> lookUp(StringRef name, Location loc);
  /// As `lookUp`, but refuses the CPU.
  static FailureOr<Target> lookUpGpu(StringRef name, Location loc);
};

} // namespace mlir::insum

#endif // INSUM_TARGET_TARGET_H
