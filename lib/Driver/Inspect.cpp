//===- Inspect.cpp - Showing, timing and checking a statement -------------===//

#include "Callable.h"
#include "Regret.h"
#include "Summary.h"
#include "Timing.h"
#include "Tuner.h"
#include "insum/Runtime/Cuda.h"
#include "insum/Support/Error.h"
#include "insum/Support/Progress.h"
#include "llvm/ADT/STLExtras.h"
#include <chrono>

namespace insum {

Machine Callable::getInspectedMachine(const Operands &operands) const {
  return options.getInspectedMachine(findDevice(*this, operands));
}

Operands Callable::withOwnOutputs(Operands operands) const {
  int device = findDevice(*this, operands);
  if (isGradient()) {
    for (size_t tensor = firstOutput; isOutput(tensor); ++tensor) {
      Array &array = operands[tensor].array;
      array = cuda::allocate(device, array.dtype, array.shape, {});
    }
    return operands;
  }
  std::vector<OperandType> types = inferOutputs(*this, operands);
  for (auto [output, type] : llvm::zip(operands, types)) {
    if (output.kind == InsumOperandDense)
      output.array = cuda::copyTo(device, output.array, {});
    else if (type.modes == 0)
      output = {InsumOperandFresh,
                cuda::allocate(device, type.dtype, type.shape, {})};
    output.array.dtype = type.dtype;
    output.typed = true;
  }
  return operands;
}

/// The GPU that a call would run on, if one would.
static int findGpu(const Options &options, const Operands &operands) {
  int device = kHost;
  for (const Operand &operand : operands)
    device = std::max(device, operand.sparse ? operand.sparse->device
                                             : operand.array.device);
  return options.target == "cuda" && !options.arch ? cuda::chooseGpu(device)
                                                   : device;
}

std::string Callable::inspect(const Operands &given, const Machine &machine,
                              std::optional<std::string_view> stage) const {
  commitPatterns(given);
  Operands operands = given;
  std::vector<OperandType> types = inferOutputs(*this, given);
  for (auto [output, type] : llvm::zip(operands, types)) {
    if (type.modes == 0 && output.kind == InsumOperandAbsent)
      output = {
          InsumOperandFresh,
          {nullptr, type.dtype, type.shape, getRowMajorStrides(type.shape)}};
    output.array.dtype = type.dtype;
  }
  const InsumQueue queue{};
  compareMasks(operands, queue);
  Conversions held;
  operands = convertIntegers(operands, queue, held).value_or(operands);
  Signature signature = specialize(*this, operands);
  Place place{machine, kHost, queue};
  Source source{*this, signature, operands, place};
  Tuning tuning = recallTuning(source, findGpu(options, operands));
  Compilation compilation(source, tuning.choices, /*explains=*/!stage);
  if (stage)
    return compilation.emit(*stage);
  std::string details = concat("target: ", machine.target.name,
                               machine.simulated ? ", simulated\n" : "\n");
  for (size_t tensor = firstOutput; isOutput(tensor); ++tensor) {
    OperandType output = isGradient() ? getRows(given[tensor]) : types[tensor];
    details += concat("output: ", formatShape(output.shape), " ",
                      insum::getName(output.dtype),
                      output.modes
                          ? concat(", sparse in ", output.modes, " of its axes")
                          : "",
                      "\n");
  }
  details += compilation.explain(tuning.summaries);
  return summarize(source, compilation, details) + details;
}

std::string Callable::emit(const Operands &operands,
                           std::string_view stage) const {
  return inspect(operands, getInspectedMachine(operands), stage);
}

std::string Callable::explain(const Operands &operands) const {
  Machine machine = getInspectedMachine(operands);
  std::vector<OperandType> types = inferOutputs(*this, operands);
  bool isSparse =
      !isGradient() && llvm::any_of(types, [](const OperandType &type) {
        return type.modes > 0;
      });
  std::string text = inspect(operands, machine, std::nullopt);
  if (isSparse || !machine.simulated)
    return text;
  sim::Counters counters;
  run(withOwnOutputs(operands), {}, &counters);
  return concat(text, "sectors read: ", counters.sectorsRead,
                "\nsectors written: ", counters.sectorsWritten,
                "\nbank conflicts: ", counters.bankConflicts,
                "\natomics: ", counters.atomics, "\nmmas: ", counters.mmas,
                "\n");
}

double Callable::time(const Operands &given) const {
  commitPatterns(given);
  Operands operands = withOwnOutputs(given);
  int home = findDevice(*this, operands);
  Machine machine = options.getMachine(home);
  Progress progress("timing");
  if (machine.isRealGpu()) {
    int device = cuda::chooseGpu(home);
    cuda::Scope scope(device);
    pollGpuStatus();
    for (Operand &operand : operands)
      if (needsStaging(operand, device))
        operand.array = stage(operand.array, device, {});
    double seconds = cuda::time(device, [&](const InsumQueue &queue) {
      launch(operands, {machine, device, queue});
    });
    pollGpuStatus();
    return seconds;
  }
  return timeOnHost([&] {
    runInPlace(*this, operands, {},
               [&](const Operands &staged, const Place &place) {
                 launch(staged, place);
               });
  });
}

Reference Callable::evaluate(const Operands &operands, size_t number,
                             bool staysSparse) const {
  if (isGradient() || options.returnsValues)
    fail("the reference evaluator gives only the whole result of a statement");
  if (findDevice(*this, operands) != kHost)
    fail("the reference evaluator needs operands on the host");
  std::vector<OperandType> types = inferOutputs(*this, operands);
  if (number >= types.size())
    fail("expected an output below ", types.size(), ", found ", number);
  std::vector<ReferenceOperand> inputs;
  for (const Operand &operand : operands) {
    if (const Sparse *sparse = operand.sparse) {
      inputs.push_back({sparse->getValues({}),
                        sparse->pattern->getOnHost().coords, sparse->shape});
    } else if (operand.kind == InsumOperandDense) {
      inputs.push_back({operand.array, std::nullopt, operand.array.shape});
    } else {
      const OperandType &type = types[inputs.size()];
      inputs.push_back({{nullptr, type.dtype}, std::nullopt, type.shape});
      inputs.back().modes = type.modes;
    }
  }
  Progress progress("evaluating the reference");
  return insum::evaluate(program, inputs, number, options.padded, options.fast,
                         staysSparse);
}

} // namespace insum
