//===- Inspect.cpp - Showing, timing and checking a statement -------------===//

#include "Einsum.h"
#include "insum/Frontend/Reference.h"
#include "insum/Runtime/Cuda.h"
#include "insum/Support/Error.h"
#include "insum/Support/Progress.h"
#include <chrono>
#include <cstring>

namespace insum {

/// Naming an architecture asks about a GPU, wherever the operands are.
Machine Einsum::getInspectedMachine(const Operands &operands) const {
  int device = findDevice(statement, operands);
  if (options.target == "auto" && !options.arch.empty())
    return {options.arch};
  return options.getMachine(device);
}

Operands Einsum::withOwnOutput(Operands operands) const {
  int device = findDevice(statement, operands);
  OperandType type = infer(statement, options, operands).output;
  Operand &output = operands[0];
  if (output.kind == InsumOperandDense)
    output.array = cuda::copyTo(device, output.array, {});
  else
    output = {InsumOperandFresh,
              cuda::allocate(device, type.dtype, type.shape, {})};
  return operands;
}

std::string Einsum::emit(const Operands &operands,
                         std::string_view stage) const {
  Machine machine = getInspectedMachine(operands);
  Inference inference = infer(statement, options, operands);
  return Compilation(statement,
                     specialize(statement, options, operands, inference),
                     machine)
      .emit(stage);
}

static std::string describePlan(const std::string &name, const Sparse &sparse,
                                const Format &format) {
  Plan plan = buildPlan(*sparse.pattern, format);
  int64_t slots = countElements(plan.valueShape);
  int64_t entries = sparse.pattern->getNumEntries();
  std::string text =
      concat("format of ", name, ": ", format.str(), "\n  entries: ", entries,
             "\n  groups: ", plan.valueShape[0], "\n  padding: ",
             slots > entries ? 100 * (slots - entries) / slots : 0, "%\n");
  if (plan.runs)
    text += concat("  runs: ", plan.runs->shape[0],
                   "\n  shared rows: ", plan.shared->shape[0], "\n");
  return text;
}

std::string Einsum::explain(const Operands &operands) const {
  Machine machine = getInspectedMachine(operands);
  Inference inference = infer(statement, options, operands);
  Compilation compilation(
      statement, specialize(statement, options, operands, inference), machine);
  std::string text =
      concat("target: ", machine.arch, machine.simulated ? ", simulated" : "",
             "\noutput: ", formatShape(inference.output.shape), " ",
             getName(inference.output.dtype), "\n");
  for (size_t tensor = 0; tensor < operands.size(); ++tensor)
    if (const Sparse *sparse = operands[tensor].sparse)
      text += describePlan(statement.tensors[tensor], *sparse,
                           compilation.getFormat());
  text += compilation.explain();
  if (!machine.simulated)
    return text;
  sim::Counters counters;
  run(withOwnOutput(operands), {}, &counters);
  return concat(text, "sectors read: ", counters.sectorsRead,
                "\nsectors written: ", counters.sectorsWritten,
                "\nbank conflicts: ", counters.bankConflicts,
                "\natomics: ", counters.atomics, "\nmmas: ", counters.mmas,
                "\n");
}

double Einsum::time(const Operands &given) const {
  Operands operands = withOwnOutput(given);
  int home = operands[0].array.device;
  Machine machine = options.getMachine(home);
  Progress progress("timing");
  if (machine.isRealGpu()) {
    int device = std::max(home, 0);
    cuda::Scope scope(device);
    pollGpuStatus();
    for (Operand &operand : operands)
      if (!operand.sparse && !operand.constant)
        operand.array = stage(operand.array, device, {});
    double seconds = cuda::time(device, [&](const InsumQueue &queue) {
      launch(operands, machine, device, queue, /*waits=*/false, nullptr);
    });
    pollGpuStatus();
    return seconds;
  }
  using Clock = std::chrono::steady_clock;
  run(operands, {});
  std::vector<double> samples;
  for (double total = 0;
       samples.size() < 3 || (total < 0.2 && samples.size() < 1000);) {
    Clock::time_point start = Clock::now();
    run(operands, {});
    total += samples.emplace_back(
        std::chrono::duration<double>(Clock::now() - start).count());
  }
  std::sort(samples.begin(), samples.end());
  return samples[samples.size() / 2];
}

void Einsum::evaluate(const Operands &operands, double *values,
                      double *tolerances) const {
  if (findDevice(statement, operands) != kHost)
    fail("the reference evaluator needs operands on the host");
  OperandType output = infer(statement, options, operands).output;
  std::vector<ReferenceOperand> inputs;
  for (const Operand &operand : operands) {
    if (const Sparse *sparse = operand.sparse) {
      inputs.push_back(
          {sparse->getValues({}), sparse->pattern->coords, sparse->shape});
    } else if (operand.kind == InsumOperandDense) {
      inputs.push_back({operand.array, std::nullopt, operand.array.shape});
    } else {
      Array zeros = Array::allocate(output.dtype, output.shape);
      std::memset(zeros.data, 0, zeros.getNumBytes());
      inputs.push_back({zeros, std::nullopt, zeros.shape});
    }
  }
  Progress progress("evaluating the reference");
  Reference reference = insum::evaluate(statement, inputs, options.padded,
                                        operands[0].kind != InsumOperandDense);
  int64_t cells = reference.values.getNumElements();
  std::copy_n(reference.values.as<double>(), cells, values);
  std::copy_n(reference.tolerances.as<double>(), cells, tolerances);
}

} // namespace insum
