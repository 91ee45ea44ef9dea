//===- JoinLaunch.cpp - Compiling and running an insum.join ---------------===//

#include "Steps.h"
#include "insum/Runtime/Join.h"
#include "insum/Support/Stopwatch.h"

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
static bool placeProduct(const Place &place, const Patterns &sources,
                         int64_t rowModes, const Shape &keyModes) {
  if ((place.device == kHost && !place.machine.simulated) ||
      sources.size() != 2 || rowModes != 1 || keyModes != Shape{1} ||
      sources[0]->getNumModes() != 2 || sources[1]->getNumModes() != 2)
    return false;
  return std::all_of(sources.begin(), sources.end(), [&](const auto &source) {
    source->placeOn(place.device);
    const Pattern *placed = source->getPlaced();
    return placed && placed->coords.device == place.device;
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

const Derivation &planJoin(Workspace &work, const Patterns &sources,
                           int64_t rowModes, const Shape &keyModes) {
  bool placed = placeProduct(work.place, sources, rowModes, keyModes);
  int64_t valueBytes = getBytes(work.accumulator);
  Shape key = keyModes;
  key.insert(key.begin(), {kJoin, rowModes, placed});
  return work.derive(sources, key, [&](Derivation &result) {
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
}

static void deal(const Derivation &kept, JoinSignature::Parts parts,
                 Derivation &result) {
  JoinPlan plan{allocatePattern({}, 0), kept.arrays[kRowStarts].values,
                kept.arrays[kKeys].values, kept.arrays[kKeyStarts].values};
  plan.pairs = kept.numbers[kPairs];
  if (parts == JoinSignature::Workers) {
    result.arrays.emplace_back(kept.arrays[kWorkers].values);
  } else if (parts == JoinSignature::Chunks) {
    auto get = [&](int number) {
      return kept.arrays[kWorkers + number].values;
    };
    keep(result,
         kept.numbers.size() > kChunkSize
             ? JoinChunks{get(0), get(1), get(2), kept.numbers[kChunkSize]}
             : splitPairs(plan));
  }
}

/// There are few, and no statement's text or options shape them.
static Entry findKernel(Workspace &work, JoinSignature signature) {
  const Machine &machine = work.place.machine;
  using Key = std::tuple<std::string, bool, DType, JoinSignature::Parts>;
  static auto &kernels = *new RecentlyUsed<Key, Entry>(256);
  Key key{machine.arch, machine.simulated, signature.dtype, signature.parts};
  return *kernels.get(key, [&] {
    Stopwatch stopwatch(work.costs.compileNanoseconds);
    Compilation compilation(signature, machine);
    return std::make_shared<Entry>(
        work.costs.compile(compilation)->find("einsum"));
  });
}

static std::string explain(const Derivation &plan, JoinSignature::Parts parts,
                           const Derivation &dealt, int64_t entries) {
  return concat("kernel: join, with ",
                parts == JoinSignature::Workers
                    ? concat("rows dealt to ",
                             dealt.arrays[0].values.shape[0] - 1, " workers")
                : parts == JoinSignature::Chunks
                    ? concat(dealt.numbers[0], " pairs to a thread block")
                    : "a row to a thread block",
                "\n  pairs: ", plan.numbers[kPairs], "\n  entries: ", entries,
                "\n");
}

void launchJoin(Workspace &work, const Patterns &sources,
                const Derivation &plan, const Array &left, const Array &right,
                const Array &result, const std::string &description) {
  const Place &place = work.place;
  // Integers add up to the same bits in any order.
  bool ordered = work.options.deterministic && !isInteger(result.dtype);
  JoinSignature signature{result.dtype, place.machine.isCpu()
                                            ? JoinSignature::Workers
                                        : ordered ? JoinSignature::Rows
                                                  : JoinSignature::Chunks};
  const Derivation &dealt = work.derive(
      sources, {kParts, plan.arrays[0].serial, signature.parts},
      [&](Derivation &found) { deal(plan, signature.parts, found); });
  if (const auto &inspection = work.inspection)
    return work.record(
        description,
        inspection->stage.empty()
            ? explain(plan, signature.parts, dealt, result.shape[0])
            : Compilation(signature, place.machine).emit(inspection->stage));
  if (result.shape[0] == 0)
    return;

  Arguments arguments(place.device, place.queue.stream);
  SimulatedStream simulated{{}, work.options.seed};
  auto add = [&](const Array &array, bool writable = false) {
    arguments.add(array);
    if (place.machine.simulated)
      simulated.buffers.push_back({concat("array ", simulated.buffers.size()),
                                   array.data, size_t(array.getNumBytes()),
                                   writable});
  };
  auto next = plan.arrays.begin();
  for (const Array *values : {&left, &right, &result}) {
    add(work.getArray(*next++));
    add(work.getArray(*next++));
    add(*values, values == &result);
  }
  for (int64_t number : dealt.numbers)
    arguments.add(number);
  for (const Constant &array : dealt.arrays)
    add(work.getArray(array));
  Array sums;
  if (signature.parts == JoinSignature::Workers)
    add(sums = work.allocate(result.dtype, {dealt.arrays[0].values.shape[0] - 1,
                                            plan.numbers[kWidth]}));
  arguments.add(
      intptr_t(place.machine.simulated ? &simulated : place.queue.stream));
  arguments.call(findKernel(work, signature));
  if (place.device != kHost)
    work.costs.compileNanoseconds += takeLoadNanoseconds();
}

} // namespace insum
