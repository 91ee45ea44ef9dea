//===- Regret.cpp - When a new pattern has earned its plans ---------------===//

#include "Regret.h"

namespace insum {

/// The bytes that an entry gathers, if they are a row of the largest operand.
static double estimateRowBytes(const Operands &operands, const Shape &modes) {
  double most = 0;
  for (const Operand &operand : operands)
    if (!operand.sparse)
      most = std::max<double>(most, operand.array.getNumBytes());
  return most / double(std::max<int64_t>(
                    1, *std::max_element(modes.begin(), modes.end())));
}

void chargeNewPatterns(const Function &function, const Operands &operands,
                       const Place &place) {
  for (const Operand &operand : operands) {
    const Arrival *arrival =
        operand.sparse ? operand.sparse->pattern->getArrival(place.device)
                       : nullptr;
    if (!arrival)
      continue;
    SharedPattern &pattern = *operand.sparse->pattern;
    bool isCapturing =
        place.device != kHost && cuda::isCapturing(place.queue.stream);
    if (!isCapturing && arrival->isCaptured)
      fail("a sparse tensor that is made while a graph is captured serves only "
           "that graph; make it with insum.sparse before the capture");
    // A graph is captured to be replayed many times.
    if ((isCapturing && !pattern.isUsedOnce()) || function.options.tuning > 0 ||
        function.options.deterministic) {
      pattern.commit();
      continue;
    }
    const PlanningRates &rates = place.machine.target.getPlanningRates();
    auto entries = double(pattern.getNumEntries());
    double slots =
        pattern.blocks ? double(pattern.blocks->getNumEntries()) : entries;
    double terms = entries * estimateRowBytes(operands, pattern.shape) / 4;
    double loss = rates.lostInCall + slots * rates.lostInEntry +
                  terms * rates.lostInTerm * (pattern.blocks ? 0.05 : 1);
    double share = loss / (rates.fixed + slots * rates.entry);
    // On a GPU, a plan also costs a wait, which a first call is spared.
    pattern.addRegret(place.machine.target.isGpu() ? std::min(share, 0.5)
                                                   : share);
  }
}

void commitPatterns(const Operands &operands) {
  for (const Operand &operand : operands)
    if (operand.sparse && !operand.sparse->pattern->isUsedOnce())
      operand.sparse->pattern->commit();
}

} // namespace insum
