//===- Timing.h - The time of a call on the host --------------------------===//

#ifndef INSUM_LIB_DRIVER_TIMING_H
#define INSUM_LIB_DRIVER_TIMING_H

#include <algorithm>
#include <chrono>
#include <vector>

namespace insum {

/// The median seconds, after one run that is not counted.
template <typename Run>
double timeOnHost(Run run) {
  using Clock = std::chrono::steady_clock;
  run();
  std::vector<double> samples;
  for (double total = 0;
       samples.size() < 3 || (total < 0.2 && samples.size() < 1000);) {
    Clock::time_point start = Clock::now();
    run();
    total += samples.emplace_back(
        std::chrono::duration<double>(Clock::now() - start).count());
  }
  std::sort(samples.begin(), samples.end());
  return samples[samples.size() / 2];
}

} // namespace insum

#endif // INSUM_LIB_DRIVER_TIMING_H
