//===- Place.h - Where the kernels of one call run ------------------------===//

#ifndef INSUM_LIB_DRIVER_PLACE_H
#define INSUM_LIB_DRIVER_PLACE_H

#include "Operands.h"
#include "insum/Runtime/Cuda.h"
#include "insum/Runtime/Launch.h"
#include "insum/Runtime/Routines.h"
#include "insum/Runtime/Status.h"
#include "insum/Support/Error.h"
#include <algorithm>

namespace insum {

struct Place {
  Machine machine;
  int device;
  const InsumQueue &queue;
  /// Whether the caller's memory is elsewhere, so that the call must wait.
  bool waits = false;
  /// Where a simulated launch leaves its counters, if anywhere.
  sim::Counters *counters = nullptr;
  Sorts *sorts = nullptr;

  Site getSite() const { return {device, machine.simulated, queue}; }
};

inline bool isUsable(const Array &array, int device) {
  return array.device == device &&
         intptr_t(array.data) % getBytes(getRealType(array.dtype)) == 0;
}

/// A copy that a kernel on `device` can use, if `array` is not one already.
Array stage(const Array &array, int device, const InsumQueue &queue,
            bool needsContents = true);

inline bool needsStaging(const Operand &operand, int device) {
  return operand.hasMemory() && !operand.constant &&
         !isUsable(operand.array, device);
}

/// Checks the operands, and calls `launch` with ones that kernels can use as
/// they are, and with the place where those run.
template <typename Launch>
void runInPlace(const Function &function, const Operands &operands,
                const InsumQueue &queue, Launch launch) {
  int home = findDevice(function, operands);
  Place place{function.options.getMachine(home), kHost, queue};
  checkOverlap(function, operands);
  if (place.machine.isRealGpu())
    place.device = cuda::chooseGpu(home);
  cuda::Scope scope(place.device);
  if (place.device != kHost)
    pollGpuStatus();
  place.waits = place.device != home;
  for (const Operand &operand : operands)
    if (operand.sparse && place.machine.simulated)
      operand.sparse->pattern->placeOn(kHost);
  if (std::none_of(operands.begin(), operands.end(),
                   [&](const Operand &operand) {
                     return needsStaging(operand, place.device);
                   }))
    return launch(operands, place);

  Operands staged = operands;
  for (size_t tensor = 0; tensor < operands.size(); ++tensor) {
    Operand &operand = staged[tensor];
    if (function.isOutput(tensor) && home != kHost &&
        needsStaging(operand, home))
      fail("the output '", function.getName(tensor),
           "' is not aligned to its elements");
    if (needsStaging(operand, place.device))
      operand.array = stage(operand.array, place.device, queue,
                            operand.kind != InsumOperandFresh);
  }
  launch(staged, place);
  for (size_t tensor = 0; tensor < operands.size(); ++tensor)
    if (function.isOutput(tensor) &&
        staged[tensor].array.data != operands[tensor].array.data)
      cuda::copy(staged[tensor].array, operands[tensor].array, queue);
}

} // namespace insum

#endif // INSUM_LIB_DRIVER_PLACE_H
