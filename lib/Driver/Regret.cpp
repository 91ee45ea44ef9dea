//===- Regret.cpp - When a new pattern has earned its plans ---------------===//

#include "Regret.h"
#include "Dialect/Insum/Choose/StorageCost.h"

namespace insum {

/// The bytes in a row of the largest dense operand, and in one of each dense
/// input. Either may be what an entry gathers.
static std::pair<double, double> estimateRowBytes(const Function &function,
                                                  const Operands &operands,
                                                  const Shape &modes) {
  double most = 0, inputs = 0;
  for (size_t tensor = 0; tensor < operands.size(); ++tensor) {
    if (operands[tensor].sparse)
      continue;
    auto bytes = double(operands[tensor].array.getNumBytes());
    most = std::max(most, bytes);
    inputs += function.isOutput(tensor) ? 0 : bytes;
  }
  auto rows = double(
      std::max<int64_t>(1, *std::max_element(modes.begin(), modes.end())));
  return {most / rows, inputs / rows};
}

void chargeNewPatterns(const Function &function, const Operands &operands,
                       const Place &place) {
  for (const Operand &operand : operands) {
    const Arrival *arrival =
        operand.sparse ? operand.sparse->pattern->getArrival(place.device)
                       : nullptr;
    // A pattern that two operands share must not wait twice.
    if (!arrival ||
        std::any_of(operands.data(), &operand, [&](const Operand &each) {
          return each.sparse && each.sparse->pattern == operand.sparse->pattern;
        }))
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
    const Target &target = place.machine.target;
    const PlanningRates &rates = target.getPlanningRates();
    auto [largest, gathered] =
        estimateRowBytes(function, operands, pattern.shape);
    auto entries = double(pattern.getNumEntries());
    double slots =
        pattern.blocks ? double(pattern.blocks->getNumEntries()) : entries;
    double terms = entries * largest / 4;
    double loss = rates.lostInCall + slots * rates.lostInEntry +
                  terms * rates.lostInTerm * (pattern.blocks ? 0.05 : 1);
    double share = loss / (rates.fixed + slots * rates.entry);
    // On a GPU, a plan also costs a wait, which a first call is spared.
    if (target.isGpu() && !pattern.hasRegret())
      share = std::min(share, 0.5);
    // Shorter rows are never reordered.
    pattern.addRegret(
        share, gathered < 128 ? INT64_MAX
                              : mlir::insum::countCachedRows(target, gathered));
  }
}

void commitPatterns(const Operands &operands) {
  for (const Operand &operand : operands)
    if (operand.sparse && !operand.sparse->pattern->isUsedOnce())
      operand.sparse->pattern->commit();
}

} // namespace insum
