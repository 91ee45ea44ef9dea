//===- Inspect.cpp - Showing, timing and checking a statement -------------===//

#include "Program.h"
#include "Tuner.h"
#include "insum/Reference/Reference.h"
#include "insum/Runtime/Cuda.h"
#include "insum/Support/Error.h"
#include "insum/Support/Progress.h"
#include <chrono>
#include <cstring>

namespace insum {

/// Naming an architecture asks about a GPU, wherever the operands are.
Machine Program::getInspectedMachine(const Operands &operands) const {
  int device = findDevice(*this, operands);
  if (device == kHost && options.arch &&
      (options.target == "auto" || options.target == "cuda"))
    return {*options.arch};
  return options.getMachine(device);
}

Operands Program::withOwnOutputs(Operands operands) const {
  int device = findDevice(*this, operands);
  if (isGradient()) {
    for (size_t tensor = firstOutput; tensor < operands.size(); ++tensor) {
      Array &array = operands[tensor].array;
      array = cuda::allocate(device, array.dtype, array.shape, {});
    }
    return operands;
  }
  OperandType type = inferOutput(*this, operands);
  Operand &output = operands[0];
  if (output.kind == InsumOperandDense)
    output.array = cuda::copyTo(device, output.array, {});
  else if (type.modes == 0)
    output = {InsumOperandFresh,
              cuda::allocate(device, type.dtype, type.shape, {})};
  output.array.dtype = type.dtype;
  output.typed = true;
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

std::string Program::inspect(const Operands &given, const Machine &machine,
                             std::optional<std::string_view> stage) const {
  OperandType type = inferOutput(*this, given);
  Operands operands = given;
  if (type.modes == 0 && operands[0].kind == InsumOperandAbsent)
    operands[0] = {
        InsumOperandFresh,
        {nullptr, type.dtype, type.shape, getRowMajorStrides(type.shape)}};
  operands[0].array.dtype = type.dtype;
  const InsumQueue queue{};
  Conversions held;
  operands = convertIntegers(operands, queue, held).value_or(operands);
  Signature signature = specialize(*this, operands);
  Place place{machine, kHost, queue};
  Source source{*this, signature, operands, place};
  Tuning tuning = recallTuning(source, findGpu(options, operands));
  Compilation compilation(source, tuning.choices, /*explains=*/!stage);
  return stage ? compilation.emit(*stage)
               : compilation.explain(tuning.summaries);
}

std::string Program::emit(const Operands &operands,
                          std::string_view stage) const {
  return inspect(operands, getInspectedMachine(operands), stage);
}

std::string Program::explain(const Operands &operands) const {
  Machine machine = getInspectedMachine(operands);
  OperandType output = inferOutput(*this, operands);
  std::string text = concat("target: ", machine.target.name,
                            machine.simulated ? ", simulated\n" : "\n");
  for (size_t tensor = firstOutput; isOutput(tensor); ++tensor) {
    if (isGradient())
      output = {operands[tensor].array.dtype, operands[tensor].array.shape};
    text += concat(
        "output: ", formatShape(output.shape), " ", getName(output.dtype),
        output.modes ? concat(", sparse in ", output.modes, " of its axes")
                     : "",
        "\n");
  }
  text += inspect(operands, machine, std::nullopt);
  if (output.modes > 0 || !machine.simulated)
    return text;
  sim::Counters counters;
  run(withOwnOutputs(operands), {}, &counters);
  return concat(text, "sectors read: ", counters.sectorsRead,
                "\nsectors written: ", counters.sectorsWritten,
                "\nbank conflicts: ", counters.bankConflicts,
                "\natomics: ", counters.atomics, "\nmmas: ", counters.mmas,
                "\n");
}

double Program::time(const Operands &given) const {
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
    operands[0].array.device = device;
    double seconds = cuda::time(device, [&](const InsumQueue &queue) {
      launch(operands, {machine, device, queue});
    });
    pollGpuStatus();
    return seconds;
  }
  using Clock = std::chrono::steady_clock;
  auto runOnce = [&] {
    runInPlace(*this, operands, {},
               [&](const Operands &staged, const Place &place) {
                 launch(staged, place);
               });
  };
  runOnce();
  std::vector<double> samples;
  for (double total = 0;
       samples.size() < 3 || (total < 0.2 && samples.size() < 1000);) {
    Clock::time_point start = Clock::now();
    runOnce();
    total += samples.emplace_back(
        std::chrono::duration<double>(Clock::now() - start).count());
  }
  std::sort(samples.begin(), samples.end());
  return samples[samples.size() / 2];
}

void Program::evaluate(const Operands &operands, DType dtype, void *values,
                       double *tolerances) const {
  if (isGradient() || options.returnsValues)
    fail("the reference evaluator gives only the whole result of a statement");
  if (findDevice(*this, operands) != kHost)
    fail("the reference evaluator needs operands on the host");
  OperandType output = inferOutput(*this, operands);
  DType own = getReferenceType(output.dtype);
  if (dtype != own && (dtype != DType::F64 || isComplex(own)))
    fail("the reference of an output of ", getName(output.dtype), " is ",
         getName(own), ", not ", getName(dtype));
  std::vector<ReferenceOperand> inputs;
  for (const Operand &operand : operands) {
    if (const Sparse *sparse = operand.sparse) {
      inputs.push_back({sparse->getValues({}),
                        sparse->pattern->getOnHost().coords, sparse->shape});
    } else if (operand.kind == InsumOperandDense) {
      inputs.push_back({operand.array, std::nullopt, operand.array.shape});
    } else {
      Array zeros = Array::allocate(output.dtype, output.shape);
      std::memset(zeros.data, 0, zeros.getNumBytes());
      inputs.push_back({zeros, std::nullopt, zeros.shape});
    }
  }
  Progress progress("evaluating the reference");
  Reference reference =
      insum::evaluate(statement, inputs, options.padded,
                      operands[0].kind != InsumOperandDense, options.fast);
  int64_t cells = reference.values.getNumElements();
  if (dtype == own)
    std::copy_n(reference.values.data, cells * getBytes(own),
                static_cast<char *>(values));
  else
    std::copy_n(reference.values.as<int64_t>(), cells,
                static_cast<double *>(values));
  std::copy_n(reference.tolerances.as<double>(), cells, tolerances);
}

} // namespace insum
