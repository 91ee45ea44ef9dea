//===- Target.h - What the compiler knows about a machine -----------------===//

#ifndef INSUM_TARGET_TARGET_H
#define INSUM_TARGET_TARGET_H

#include <cstdint>
#include <string_view>

namespace insum {

/// What the choice of a storage takes a machine to do in a second, with sums of
/// 32 bits. A GPU's are fitted to the H100's times in docs/benchmarks.md, and
/// the CPU's to two cores. Only their ratios matter.
struct Rates {
  /// The seconds of a launch, and the bytes from memory.
  double launch, memory;
  /// Terms of scattered entries, and of blocks without tensor cores.
  double scattered, blocked;
  /// The seconds that an entry, or a block, costs whatever the width.
  double entry, block;
  /// Terms on tensor cores in 16 bits, and the bytes from L2 that feed them.
  double matrix = 0, cache = 0;
  /// The seconds to start a pipeline of stages, and to pass one step through.
  double pipelineStart = 0, pipelineStep = 0;
  /// Terms of a dense product without tensor cores.
  double staged = 0;
};

/// The seconds that a GPU takes for each thing that KernelCost counts. They are
/// fitted to an H200's times for the candidates of 110 statements, but for the
/// bytes, which are the H100's.
struct KernelRates {
  double start, launch, byte, read, write, atomic, collision, line, instruction,
      matrixTerm, step, load;
};

/// In seconds: what a new pattern loses in each call for want of a plan, and
/// what the plan costs. Only their ratios matter.
struct PlanningRates {
  double lostInCall, lostInEntry, lostInTerm;
  double fixed, entry;
};

struct Target {
  /// "cpu", a level of x86-64, or the GPU architecture as ptxas spells it.
  std::string_view name;
  /// The compute capability times ten, or 0 for the CPU.
  int capability = 0;
  /// The oldest PTX ISA that has all that is emitted, times ten.
  int ptx = 0;
  /// The most shared memory that one thread block may have, on any GPU that
  /// gets this architecture's code.
  int64_t sharedBytes = 0;
  /// CPU threads, or multiprocessors, and the cache that they all share. A GPU
  /// that is only named has those of its largest common chip.
  int64_t units = 1, cacheBytes = 0;
  /// The widest load.
  int64_t vectorBytes = 16;

  bool isGpu() const { return capability > 0; }
  bool hasVectorAtomics() const { return capability >= 90; }
  bool canOverlapLaunches() const { return capability >= 90; }
  bool hasTallF64Products() const { return capability >= 90; }
  bool hasOrderedMetadata() const { return ptx >= 85; }
  bool hasWarpgroups() const { return name == "sm_90a"; }
  const Rates &getRates() const;
  const KernelRates &getKernelRates() const;
  const PlanningRates &getPlanningRates() const;

  /// Whether a name, which need not be known, is meant for a CPU.
  static bool isCpu(std::string_view name) {
    return name == "cpu" || name.substr(0, 3) == "x86";
  }
  /// Throws for an unknown name. "cpu" is the machine that this runs on.
  static Target lookUp(std::string_view name);
  /// As `lookUp`, but refuses the CPU.
  static Target lookUpGpu(std::string_view name);
  /// The newest architecture whose code a GPU runs, which is at least sm_80,
  /// under a driver for this version of CUDA, as cuDriverGetVersion gives it.
  static Target forDevice(int capability, int driverVersion);
};

} // namespace insum

#endif // INSUM_TARGET_TARGET_H
