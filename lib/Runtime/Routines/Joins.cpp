//===- Joins.cpp - The routines that plan sparse times sparse -------------===//

#include "Derivations.h"
#include "insum/Runtime/Join.h"
#include "insum/Support/Error.h"

namespace insum {

/// The positions of a plan's parts in its derivation.
enum {
  kRowStarts,
  kKeys,
  kKeyStarts,
  kColumns,
  kResultStarts,
  kResultColumns,
  /// From a GPU come the arrays of its chunks instead.
  kWorkers
};
enum { kWidth, kPairs, kChunkSize };

/// Brings two matrices to the GPU of this call, if it can plan their product.
static bool placeProduct(const Site &site, const Patterns &sources,
                         int64_t rowModes, const Shape &keyModes) {
  if ((site.device == kHost && !site.simulated) || sources.size() != 2 ||
      rowModes != 1 || keyModes != Shape{1} || sources[0]->getNumModes() != 2 ||
      sources[1]->getNumModes() != 2)
    return false;
  return std::all_of(sources.begin(), sources.end(), [&](const auto &source) {
    source->placeOn(site.device);
    const Pattern *placed = source->getPlaced();
    return placed && placed->coords.device == site.device;
  });
}

static void keep(Derivation &derivation, const JoinPlan &plan,
                 const Patterns &sources) {
  for (const Array *array :
       {&plan.rowStarts, &plan.keys, &plan.keyStarts, &plan.columns,
        &plan.resultStarts, &plan.resultColumns})
    derivation.arrays.emplace_back(*array);
  derivation.numbers = {plan.width, plan.pairs};
  derivation.setPattern(plan.result, sources);
}

static void keep(Derivation &derivation, const JoinChunks &chunks) {
  for (const Array &array : {chunks.rows, chunks.pairStarts, chunks.firsts})
    derivation.arrays.emplace_back(array);
  derivation.numbers.push_back(chunks.size);
}

/// The parameters are the bytes of a value, the number of row modes, and the
/// key modes.
Data computeJoin(const Shape &parameters, const Data &operands,
                 const Site &site) {
  Patterns sources;
  for (const Datum &operand : operands)
    sources.push_back(operand.pattern);
  int64_t valueBytes = parameters[0], rowModes = parameters[1];
  Shape keyModes(parameters.begin() + 2, parameters.end()), key = keyModes;
  bool placed = placeProduct(site, sources, rowModes, keyModes);
  key.insert(key.begin(), {kJoin, rowModes, placed});
  auto plan = SharedPattern::derive(sources, key, [&](Derivation &result) {
    const Shape &left = sources[0]->shape, &right = sources[1]->shape;
    Shape keys, cells(left.begin(), left.begin() + rowModes);
    for (int64_t mode : keyModes)
      keys.push_back(left[mode]);
    auto columns = right.begin() + keys.size();
    requireEqualLengths(keys, {right.begin(), columns});
    cells.insert(cells.end(), columns, right.end());
    if (sources.size() > 2)
      requireEqualLengths(cells, sources[2]->shape);
    for (const Datum &operand : operands)
      if (!hasProperty(Property::Canonical, {}, {operand}))
        fail("expected to multiply patterns that are sorted and have no "
             "duplicates");
    if (auto found =
            placed ? planJoinOnDevice(*sources[0]->getPlaced(),
                                      *sources[1]->getPlaced(), valueBytes)
                   : std::nullopt) {
      keep(result, found->first, sources);
      return keep(result, found->second);
    }
    JoinPlan plan = planJoin(
        {sources[0]->getOnHost(), sources[1]->getOnHost(), rowModes, keyModes,
         sources.size() > 2 ? &sources[2]->getOnHost() : nullptr, valueBytes});
    keep(result, plan, sources);
    result.arrays.emplace_back(plan.parts);
  });
  Data results = {Datum::of(plan->getPattern(sources), plan), {}};
  results[0].pattern->setCanonical();
  results[1].pairs = std::make_shared<Pairs>(Pairs{sources, plan});
  return results;
}

static void deal(const Derivation &kept, JoinWork work, Derivation &result) {
  JoinPlan plan{allocatePattern({}, 0), kept.arrays[kRowStarts].values,
                kept.arrays[kKeys].values, kept.arrays[kKeyStarts].values};
  plan.pairs = kept.numbers[kPairs];
  if (work == JoinWork::Workers) {
    result.arrays.emplace_back(kept.arrays[kWorkers].values);
  } else if (work == JoinWork::Chunks) {
    auto get = [&](int number) {
      return kept.arrays[kWorkers + number].values;
    };
    keep(result,
         kept.numbers.size() > kChunkSize
             ? JoinChunks{get(0), get(1), get(2), kept.numbers[kChunkSize]}
             : splitPairs(plan));
  }
}

static std::shared_ptr<const Derivation> deal(const Pairs &pairs,
                                              JoinWork work) {
  return SharedPattern::derive(
      pairs.sources, {kDeal, pairs.plan->arrays[0].serial, int64_t(work)},
      [&](Derivation &found) { deal(*pairs.plan, work, found); });
}

/// Gives the six arrays of the three matrices, the arrays of the partition, and
/// a number: the size of a chunk, or else the width of a row of sums.
Data computeDeal(JoinWork work, const Pairs &pairs, const Site &site) {
  std::shared_ptr<const Derivation> dealt = deal(pairs, work);
  Data results;
  for (int array = 0; array < kWorkers; ++array)
    results.push_back(Datum::of(pairs.plan->arrays[array].getOn(site.device)));
  for (const Constant &array : dealt->arrays)
    results.push_back(Datum::of(array.getOn(site.device), dealt));
  results.push_back({work == JoinWork::Chunks ? dealt->numbers[0]
                                              : pairs.plan->numbers[kWidth]});
  return results;
}

std::string describePairs(const Pairs &pairs, JoinWork work) {
  std::shared_ptr<const Derivation> dealt = deal(pairs, work);
  return concat(work == JoinWork::Workers
                    ? concat("rows dealt to ",
                             dealt->arrays[0].values.shape[0] - 1, " workers")
                : work == JoinWork::Chunks
                    ? concat(dealt->numbers[0], " pairs to a thread block")
                    : "a row to a thread block",
                "\n  pairs: ", pairs.plan->numbers[kPairs], "\n  entries: ",
                pairs.plan->getPattern(pairs.sources)->getNumEntries(), "\n");
}

} // namespace insum
