//===- Einsum.cpp - Compiling and running a statement ---------------------===//

#include "Einsum.h"
#include "CodeCache.h"
#include "insum/Runtime/Cuda.h"
#include "insum/Support/Error.h"
#include "insum/Support/Progress.h"
#include "insum/Support/Stopwatch.h"

namespace insum {

Einsum::Einsum(Statement parsed, Options given)
    : statement(std::move(parsed)), options(std::move(given)) {
  options.check(statement);
}

InsumCosts Einsum::getCosts() const {
  return {compileNanoseconds / 1e9, planNanoseconds / 1e9, compilations};
}

std::shared_ptr<const Einsum::Kernel>
Einsum::compile(const Signature &signature, const Operands &operands,
                const Machine &machine) const {
  return kernels.get({machine.arch, getKey(signature, operands)}, [&] {
    Stopwatch stopwatch(compileNanoseconds);
    Compilation compilation(statement, signature, machine);
    std::shared_ptr<const Code> code = getCode(compilation.identify(), [&] {
      Progress progress("compiling");
      ++compilations;
      return compilation.compile();
    });
    return std::make_shared<Kernel>(Kernel{compilation.getFormat(), code,
                                           code->find("einsum"),
                                           code->find("einsum_workspace")});
  });
}

/// Everything about the operands but their contents and most of their address.
static Shape describe(const Operands &operands, int device) {
  Shape key;
  key.reserve(64);
  key.push_back(device);
  for (const Operand &operand : operands) {
    const Array &array = operand.array;
    const Sparse *sparse = operand.sparse;
    const Shape &shape = sparse ? sparse->shape : array.shape;
    key.insert(key.end(),
               {operand.kind, int64_t(sparse ? sparse->dtype : array.dtype),
                sparse             ? sparse->pattern->serial
                : operand.constant ? -operand.constant->serial
                                   : intptr_t(array.data) & 15,
                int64_t(shape.size())});
    key.insert(key.end(), shape.begin(), shape.end());
    key.insert(key.end(), array.strides.begin(), array.strides.end());
  }
  return key;
}

std::shared_ptr<const Einsum::Call>
Einsum::prepare(const Operands &operands, const Machine &machine) const {
  return calls.get(describe(operands, operands[0].array.device), [&] {
    Inference inference = infer(statement, options, operands);
    Signature signature;
    {
      Stopwatch stopwatch(planNanoseconds);
      signature = specialize(statement, options, operands, inference);
    }
    auto call = std::make_shared<Call>();
    call->kernel = compile(signature, operands, machine);
    int argument = 0;
    for (size_t tensor = 0; tensor < operands.size(); ++tensor) {
      const Operand &operand = operands[tensor];
      if (operand.sparse) {
        argument +=
            2 * operand.sparse->pattern->getNumModes() +
            (call->kernel->format.panel > 1) +
            (call->kernel->format.run > 0 ? 2 + call->kernel->format.ordered
                                          : 0);
      } else if (statement.isIndexTensor(tensor)) {
        call->indexTensors[argument] =
            describeIndexTensor(statement.tensors[tensor], operand.array.shape);
      }
      ++argument;
    }
    if (machine.isRealGpu() && !call->indexTensors.empty())
      call->status = getGpuStatus(call->indexTensors);
    return call;
  });
}

void Einsum::launch(const Operands &operands, const Machine &machine,
                    int device, const InsumQueue &queue, bool waits,
                    sim::Counters *counters) const {
  std::shared_ptr<const Call> call = prepare(operands, machine);
  const Kernel &kernel = *call->kernel;
  Arguments arguments;
  SimulatedStream simulated{{}, options.seed};
  auto add = [&](const Array &array, const std::string &name, bool writable) {
    arguments.add(array);
    if (!machine.simulated)
      return;
    auto [low, high] = array.getSpan();
    simulated.buffers.push_back(
        {name, array.data + low, size_t(high - low), writable});
  };
  Array values;
  for (size_t tensor = 0; tensor < operands.size(); ++tensor) {
    const std::string &name = statement.tensors[tensor];
    const Sparse *sparse = operands[tensor].sparse;
    if (!sparse) {
      const Constant *constant = operands[tensor].constant;
      add(constant ? constant->getOn(device) : operands[tensor].array, name,
          tensor == 0);
      continue;
    }
    Stopwatch stopwatch(planNanoseconds);
    const PlacedPlan &plan = sparse->pattern->getPlan(kernel.format, device);
    values = sparse->getPacked(plan, queue);
    for (int64_t extent : sparse->pattern->shape)
      arguments.add(extent);
    for (const Array &coordinates : plan.coordinates)
      add(coordinates, name, false);
    add(values, name, false);
    if (plan.runs) {
      add(*plan.runs, name, false);
      add(*plan.shared, name, false);
    }
    if (plan.merges)
      add(*plan.merges, name, false);
  }
  uint64_t status = 0;
  const Array ownStatus{reinterpret_cast<char *>(&status), DType::I64};
  Array word = ownStatus;
  // No other thread may take the error of a call that waits for its result.
  if (call->status && waits)
    word = stage(ownStatus, device, queue);
  else if (call->status)
    word.data = reinterpret_cast<char *>(call->status);
  add(word, "status", true);

  // The size function takes the same arguments, and reads only their lengths.
  size_t beforeWorkspace = arguments.size();
  arguments.resize(beforeWorkspace + 6);
  int64_t bytes = arguments.call(kernel.getWorkspace);
  arguments.resize(beforeWorkspace);
  Array workspace;
  if (bytes > 0)
    workspace = cuda::allocate(device, DType::F32, {bytes / 4}, queue,
                               /*scratch=*/true);
  for (int64_t word : {intptr_t(workspace.data), intptr_t(workspace.data),
                       int64_t(0), bytes, int64_t(1)})
    arguments.add(word);
  if (machine.simulated)
    simulated.buffers.push_back(
        {"workspace", workspace.data, size_t(bytes), true});
  arguments.add(intptr_t(machine.simulated ? &simulated : queue.stream));
  arguments.call(kernel.entry);
  if (device != kHost)
    compileNanoseconds += takeLoadNanoseconds();
  if (call->status && waits)
    cuda::copy(word, ownStatus, queue);
  if (counters)
    *counters = simulated.counters;
  if (status != 0)
    raiseStatus(status, call->indexTensors);
}

static bool isUsable(const Array &array, int device) {
  return array.device == device &&
         intptr_t(array.data) % getBytes(getRealType(array.dtype)) == 0;
}

Array stage(const Array &array, int device, const InsumQueue &queue,
            bool needsContents) {
  if (isUsable(array, device))
    return array;
  // A broadcast stays one, rather than being expanded.
  Array source = array;
  for (int64_t axis = 0; axis < array.getRank(); ++axis)
    if (array.strides[axis] == 0 && array.shape[axis] > 1)
      source.shape[axis] = 1;
  Array copy = cuda::allocate(device, array.dtype, source.shape, queue,
                              /*scratch=*/true);
  if (needsContents)
    cuda::copy(source, copy, queue);
  for (int64_t axis = 0; axis < array.getRank(); ++axis)
    if (source.shape[axis] != array.shape[axis])
      copy.strides[axis] = 0;
  copy.shape = array.shape;
  return copy;
}

void Einsum::run(const Operands &operands, const InsumQueue &queue,
                 sim::Counters *counters) const {
  const Operand &output = operands[0];
  if (output.kind == InsumOperandAbsent)
    fail("the output '", statement.tensors[0], "' has no memory");
  int home = findDevice(statement, operands);
  Machine machine = options.getMachine(home);
  checkOverlap(statement, operands);
  int device = machine.isRealGpu() ? std::max(home, 0) : kHost;
  cuda::Scope scope(device);
  if (device != kHost)
    pollGpuStatus();
  if (std::all_of(operands.begin(), operands.end(),
                  [&](const Operand &operand) {
                    return operand.sparse || operand.constant ||
                           isUsable(operand.array, device);
                  }))
    return launch(operands, machine, device, queue, /*waits=*/false, counters);

  if (home != kHost && !isUsable(output.array, home))
    fail("the output '", statement.tensors[0],
         "' is not aligned to its elements");
  Operands staged = operands;
  for (Operand &operand : staged)
    if (!operand.sparse && !operand.constant)
      operand.array = stage(operand.array, device, queue,
                            operand.kind != InsumOperandFresh);
  launch(staged, machine, device, queue, /*waits=*/device != home, counters);
  if (staged[0].array.data != output.array.data)
    cuda::copy(staged[0].array, output.array, queue);
}

void runProgram(const std::string &ir, const Options &options,
                const std::vector<Array> &arrays) {
  Machine machine = options.getMachine(kHost);
  if (machine.isCpu())
    fail("a program needs the target cuda or sim");
  Compilation compilation(ir, machine);
  compilation.checkEntry(arrays);
  Code code(compilation.compile());
  int device = machine.simulated ? kHost : 0;
  cuda::Scope scope(device);
  SimulatedStream simulated{{}, options.seed};
  Arguments arguments;
  std::vector<Array> copies;
  for (const Array &array : arrays) {
    const Array &copy = copies.emplace_back(cuda::copyTo(device, array, {}));
    arguments.add(copy);
    simulated.buffers.push_back({concat("argument ", copies.size() - 1),
                                 copy.data, size_t(copy.getNumBytes()), true});
  }
  arguments.add(machine.simulated ? intptr_t(&simulated) : 0);
  arguments.call(code.find("main"));
  for (size_t position = 0; position < arrays.size(); ++position)
    cuda::copy(copies[position], arrays[position], {});
}

} // namespace insum
