//===- Inspect.cpp - Showing, timing and checking a statement -------------===//

#include "Driver/Steps/Steps.h"
#include "Tuner.h"
#include "insum/Reference/Reference.h"
#include "insum/Runtime/Cuda.h"
#include "insum/Support/Error.h"
#include "insum/Support/Progress.h"
#include <chrono>
#include <cstring>

namespace insum {

/// Naming an architecture asks about a GPU, wherever the operands are.
Machine Expression::getInspectedMachine(const Operands &operands) const {
  int device = findDevice(statement, operands);
  if (options.target == "auto" && !options.arch.empty())
    return {options.arch};
  return options.getMachine(device);
}

Operands Expression::withOwnOutput(Operands operands) const {
  int device = findDevice(statement, operands);
  OperandType type = infer(statement, options, operands).output;
  Operand &output = operands[0];
  if (output.kind == InsumOperandDense)
    output.array = cuda::copyTo(device, output.array, {});
  else if (type.modes == 0)
    output = {InsumOperandFresh,
              cuda::allocate(device, type.dtype, type.shape, {})};
  return operands;
}

/// The GPU that a call would run on, if one would.
static int findGpu(const Einsum &einsum, const Operands &operands) {
  int device = kHost;
  for (const Operand &operand : operands)
    device = std::max(device, operand.sparse ? operand.sparse->device
                                             : operand.array.device);
  return einsum.options.target == "cuda" && einsum.options.arch.empty()
             ? cuda::chooseGpu(device)
             : device;
}

std::string Einsum::emit(const Operands &operands, const Machine &machine,
                         std::string_view stage) const {
  return Compilation(statement,
                     recallTuning(*this, getSignature(operands, machine),
                                  machine, findGpu(*this, operands)),
                     machine)
      .emit(stage);
}

static std::string describePlan(const std::string &name, const Sparse &sparse,
                                const Format &format) {
  Plan plan = buildPlan(sparse.pattern->getOnHost(), format);
  int64_t slots = countElements(plan.valueShape);
  int64_t entries = sparse.pattern->getNumEntries();
  std::string text = concat(
      "format of ", name, ": ", format.str(), "\n  entries: ", entries,
      format.dense ? "" : concat("\n  groups: ", plan.coordinates[0].shape[0]),
      "\n  padding: ", slots > entries ? 100 * (slots - entries) / slots : 0,
      "%\n");
  if (plan.runs)
    text += concat("  runs: ", plan.runs->shape[0], "\n  shared rows: ",
                   plan.merges.value_or(*plan.shared).shape[0], "\n");
  return text;
}

std::string Einsum::explain(const Operands &operands,
                            const Machine &machine) const {
  std::string text, reason, tuning;
  Compilation compilation(
      statement,
      recallTuning(*this, getSignature(operands, machine, &reason), machine,
                   findGpu(*this, operands), &tuning),
      machine);
  for (size_t tensor = 0; tensor < operands.size(); ++tensor)
    if (const Sparse *sparse = operands[tensor].sparse)
      text += describePlan(statement.tensors[tensor], *sparse,
                           compilation.getFormat()) +
              "  reason: " + reason + "\n";
  if (!tuning.empty())
    text += "tuning: " + tuning + "\n";
  return text + compilation.explain();
}

std::pair<std::string, bool> Expression::inspect(const Operands &given,
                                                 const Machine &machine,
                                                 std::string_view stage) const {
  OperandType type = infer(statement, options, given).output;
  Operands operands = given;
  if (type.modes == 0 && operands[0].kind == InsumOperandAbsent)
    operands[0] = {
        InsumOperandFresh,
        {nullptr, type.dtype, type.shape, getRowMajorStrides(type.shape)}};
  const InsumQueue queue{};
  Conversions held;
  operands =
      convertIntegers(operands, type.dtype, queue, held).value_or(operands);
  if (type.modes == 0 && isOneEinsum(operands, machine))
    return {stage.empty() ? whole.explain(operands, machine)
                          : whole.emit(operands, machine, stage),
            true};
  Place place{machine, kHost, queue};
  Workspace workspace(*this, operands, place, type.dtype);
  workspace.inspection = {stage};
  if (type.modes == 0)
    computeDense(workspace);
  else
    workspace.remark(concat("entries of the result: ",
                            computeSparse(workspace).pattern->getNumEntries()));
  return {workspace.inspection->text, false};
}

std::string Expression::emit(const Operands &operands,
                             std::string_view stage) const {
  return inspect(operands, getInspectedMachine(operands),
                 stage.empty() ? " " : stage)
      .first;
}

std::string Expression::explain(const Operands &operands) const {
  Machine machine = getInspectedMachine(operands);
  OperandType output = infer(statement, options, operands).output;
  std::string text = concat(
      "target: ", machine.arch, machine.simulated ? ", simulated" : "",
      "\noutput: ", formatShape(output.shape), " ", getName(output.dtype),
      output.modes ? concat(", sparse in ", output.modes, " of its axes") : "",
      "\n");
  auto [explanation, isWhole] = inspect(operands, machine, "");
  text += explanation;
  if (!isWhole || !machine.simulated)
    return text;
  sim::Counters counters;
  run(withOwnOutput(operands), {}, &counters);
  return concat(text, "sectors read: ", counters.sectorsRead,
                "\nsectors written: ", counters.sectorsWritten,
                "\nbank conflicts: ", counters.bankConflicts,
                "\natomics: ", counters.atomics, "\nmmas: ", counters.mmas,
                "\n");
}

double Expression::time(const Operands &given) const {
  Operands operands = withOwnOutput(given);
  int home = findDevice(statement, operands);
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
  using Clock = std::chrono::steady_clock;
  auto runOnce = [&] {
    runInPlace(statement, options, operands, {},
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

void Expression::evaluate(const Operands &operands, DType dtype, void *values,
                          double *tolerances) const {
  if (findDevice(statement, operands) != kHost)
    fail("the reference evaluator needs operands on the host");
  OperandType output = infer(statement, options, operands).output;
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
