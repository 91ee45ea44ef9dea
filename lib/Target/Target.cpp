//===- Target.cpp - What the compiler knows about each machine ------------===//

#include "insum/Target/Target.h"
#include "mlir/IR/Diagnostics.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/Threading.h"
#include "llvm/TargetParser/Host.h"

namespace mlir::insum {

static constexpr Target kGpus[] = {{"sm_80", 80, 71, 99 << 10, 108},
                                   {"sm_89", 89, 78, 99 << 10, 128},
                                   {"sm_90a", 90, 81, 227 << 10, 132},
                                   {"sm_100", 100, 86, 227 << 10, 148},
                                   {"sm_120", 120, 87, 99 << 10, 170}};

static Target describeHost() {
  llvm::StringMap<bool> features = llvm::sys::getHostCPUFeatures();
  Target host{"cpu"};
  host.units = llvm::hardware_concurrency().compute_thread_count();
  if (features.lookup("avx"))
    host.vectorBytes = features.lookup("avx512f") ? 64 : 32;
  return host;
}

FailureOr<Target> Target::lookUp(StringRef name, Location loc) {
  static const Target host = describeHost();
  if (name == host.name)
    return host;
  return lookUpGpu(name, loc);
}

FailureOr<Target> Target::lookUpGpu(StringRef name, Location loc) {
  for (const Target &gpu : kGpus)
    if (gpu.name == name)
      return gpu;
  InFlightDiagnostic error = emitError(loc, "unknown architecture '");
  error << name << "', expected one of ";
  llvm::interleaveComma(kGpus, error,
                        [&](const Target &gpu) { error << gpu.name; });
  return error;
}

} // namespace mlir::insum
