//===- Target.cpp - What the compiler knows about a machine ---------------===//

#include "insum/Target/Target.h"
#include "insum/Support/Error.h"
#include <algorithm>
#include <sched.h>

namespace insum {

/// In the order of their capabilities.
static constexpr Target kGpus[] = {
    {"sm_80", 80, 71, 99 << 10, 108, 40 << 20},
    {"sm_86", 86, 71, 99 << 10, 84, 6 << 20},
    {"sm_87", 87, 74, 163 << 10, 16, 4 << 20},
    {"sm_89", 89, 78, 99 << 10, 128, 72 << 20},
    {"sm_90", 90, 81, 227 << 10, 132, 50 << 20},
    {"sm_90a", 90, 81, 227 << 10, 132, 50 << 20},
    {"sm_100", 100, 86, 227 << 10, 148, 126 << 20},
    {"sm_103", 103, 88, 227 << 10, 148, 126 << 20},
    {"sm_110", 110, 90, 227 << 10, 20, 32 << 20},
    {"sm_120", 120, 87, 99 << 10, 170, 96 << 20},
    {"sm_121", 121, 88, 99 << 10, 48, 24 << 20}};

const Rates &Target::getRates() const {
  static constexpr Rates gpu = {8e-6,   2.8e12, 3.3e12, 6.6e12, 1e-12, 1e-10,
                                410e12, 9e12,   4e-6,   3e-10,  19e12};
  // A dense product is bound by arithmetic, and so by the width of a vector.
  constexpr auto describeCpu = [](double dense) {
    return Rates{1e-5, 2e10, 2e10, 4.4e10, 4e-10, 2e-9, 0, 0, 0, 0, dense};
  };
  static constexpr Rates wide = describeCpu(1.2e11), narrow = describeCpu(6e10);
  return isGpu() ? gpu : vectorBytes >= 64 ? wide : narrow;
}

const KernelRates &Target::getKernelRates() const {
  static constexpr KernelRates rates = {4.2e-6,  3.2e-6,  3.3e-13, 2.7e-12,
                                        4.3e-12, 1.1e-11, 7.2e-9,  5.4e-10,
                                        2.4e-10, 1.5e-13, 3.6e-7,  1e-7};
  return rates;
}

const PlanningRates &Target::getPlanningRates() const {
  static constexpr PlanningRates gpu = {12e-6, 1e-11, 5e-14, 4e-4, 2e-10};
  static constexpr PlanningRates cpu = {2e-6, 1e-10, 1.2e-11, 1e-4, 1.5e-8};
  return isGpu() ? gpu : cpu;
}

static Target describeHost() {
  Target host{"cpu"};
  if (cpu_set_t usable; sched_getaffinity(0, sizeof(usable), &usable) == 0)
    host.units = CPU_COUNT(&usable);
  host.cacheBytes = 4 << 20;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx"))
    host.vectorBytes = __builtin_cpu_supports("avx512f") ? 64 : 32;
#endif
  return host;
}

Target Target::lookUp(std::string_view name) {
  static const Target host = describeHost();
  static constexpr std::pair<std::string_view, int> kLevels[] = {
      {"x86-64", 16}, {"x86-64-v2", 16}, {"x86-64-v3", 32}, {"x86-64-v4", 64}};
  constexpr int kUsualThreads = 8;
  for (auto [level, bytes] : kLevels)
    if (name == level)
      return {level, 0, 0, 0, kUsualThreads, host.cacheBytes, bytes};
  if (isCpu(name) && name != host.name)
    fail("unknown processor '", name,
         "', expected x86-64, or x86-64-v2, -v3 or -v4");
  return name == host.name ? host : lookUpGpu(name);
}

Target Target::lookUpGpu(std::string_view name) {
  std::string names;
  for (const Target &gpu : kGpus) {
    if (gpu.name == name)
      return gpu;
    names += concat(names.empty() ? "" : ", ", gpu.name);
  }
  fail("unknown architecture '", name, "', expected one of ", names);
}

Target Target::forDevice(int capability, int driverVersion) {
  // PTX 8.1 needs CUDA 12.1. The later chips came after their PTX.
  if (capability == 90 && driverVersion < 12010)
    capability = 89;
  Target found = kGpus[0];
  for (const Target &gpu : kGpus) {
    // Code for sm_90a runs on that chip alone, and sm_87 has more shared memory
    // than the chips after it.
    bool isSpecial = gpu.hasWarpgroups() || gpu.capability == 87;
    if (isSpecial ? gpu.capability == capability : gpu.capability <= capability)
      found = gpu;
  }
  return found;
}

} // namespace insum
