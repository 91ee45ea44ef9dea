//===- Einsum.cpp - A product that one host function computes -------------===//

#include "Einsum.h"
#include "CodeCache.h"
#include "Tuner.h"
#include "insum/Runtime/Cuda.h"
#include "insum/Support/Error.h"
#include "insum/Support/Progress.h"
#include "insum/Support/Stopwatch.h"

namespace insum {

Einsum::Einsum(Statement statement, Options options,
               std::shared_ptr<Costs> costs)
    : statement(std::move(statement)), options(std::move(options)),
      costs(std::move(costs)) {}

std::shared_ptr<const Code> Costs::compile(Compilation &compilation) {
  return getCode(compilation.identify(), [&] {
    Progress progress("compiling");
    ++compilations;
    return compilation.compile();
  });
}

Signature Einsum::getSignature(const Operands &operands, const Machine &machine,
                               std::string *reason) const {
  Inference inference = infer(statement, options, operands);
  Storage storage =
      chooseStorage(statement, options, operands, inference, machine);
  if (reason)
    *reason = std::move(storage.reason);
  return specialize(statement, options, operands, inference, storage.format);
}

std::shared_ptr<const Einsum::Kernel>
Einsum::compile(const Signature &signature, const Operands &operands,
                const Place &place) const {
  const Machine &machine = place.machine;
  return kernels.get({machine.arch, getKey(signature, operands)}, [&] {
    Stopwatch stopwatch(costs->compileNanoseconds);
    Compilation compilation(statement, tune(*this, signature, operands, place),
                            machine);
    std::shared_ptr<const Code> code = costs->compile(compilation);
    Format format = compilation.getFormat();
    bool uniform = std::exchange(format.uniform, false);
    return std::make_shared<Kernel>(Kernel{
        format, uniform, code->find("einsum"), code->find("einsum_workspace")});
  });
}

std::shared_ptr<const Einsum::Call> Einsum::prepare(const Operands &operands,
                                                    const Place &place) const {
  const Machine &machine = place.machine;
  return calls.get(describe(operands), [&] {
    Signature signature;
    {
      Stopwatch stopwatch(costs->planNanoseconds);
      signature = getSignature(operands, machine);
    }
    auto call = std::make_shared<Call>();
    call->kernel = compile(signature, operands, place);
    int argument = 0;
    for (size_t tensor = 0; tensor < operands.size(); ++tensor) {
      const Operand &operand = operands[tensor];
      if (statement.isIndexTensor(tensor))
        call->indexTensors[argument] =
            describeIndexTensor(statement.tensors[tensor], operand.array.shape);
      const Format &format = call->kernel->format;
      argument +=
          operand.sparse ? format.listFields(countModes(operand)).size() : 1;
    }
    if (machine.isRealGpu() && !call->indexTensors.empty())
      call->status = getGpuStatus(call->indexTensors);
    return call;
  });
}

void Einsum::launch(const Operands &operands, const Place &place) const {
  const Machine &machine = place.machine;
  const InsumQueue &queue = place.queue;
  int device = place.device;
  std::shared_ptr<const Call> call = prepare(operands, place);
  const Kernel &kernel = *call->kernel;
  std::shared_ptr<const PlacedPlan> planned;
  Arguments arguments(device, queue.stream);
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
    Stopwatch stopwatch(costs->planNanoseconds);
    planned = sparse->pattern->getPlan(kernel.format, device);
    const PlacedPlan &plan = *planned;
    values = kernel.uniform ? reshape(sparse->lendValues(device, queue), 1, {1})
                            : sparse->getPacked(planned, queue);
    if (!kernel.format.dense)
      for (int64_t extent : sparse->pattern->shape)
        arguments.add(extent);
    for (const Array &array :
         plan.listArrays(kernel.format, sparse->pattern->getNumModes(), values))
      add(array, name, false);
  }
  uint64_t status = 0;
  const Array ownStatus{reinterpret_cast<char *>(&status), DType::I64};
  Array word = ownStatus;
  // No other thread may take the error of a call that waits for its result.
  if (call->status && place.waits)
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
    costs->compileNanoseconds += takeLoadNanoseconds();
  if (call->status && place.waits)
    cuda::copy(word, ownStatus, queue);
  if (place.counters)
    *place.counters = simulated.counters;
  if (status != 0)
    raiseStatus(status, call->indexTensors);
}

void Einsum::run(const Operands &operands, const InsumQueue &queue) const {
  runInPlace(statement, options, operands, queue,
             [&](const Operands &staged, const Place &place) {
               launch(staged, place);
             });
}

void runProgram(const std::string &ir, const Options &options,
                const std::vector<Array> &arrays) {
  Machine machine = options.getMachine(kHost);
  if (machine.isCpu())
    fail("a program needs the target cuda or sim");
  Compilation compilation(ir, machine);
  compilation.checkEntry(arrays);
  Entry entry = std::make_shared<Code>(compilation.compile())->find("main");
  int device = machine.simulated ? kHost : cuda::chooseGpu(kHost);
  cuda::Scope scope(device);
  SimulatedStream simulated{{}, options.seed};
  Arguments arguments(device, nullptr);
  std::vector<Array> copies;
  for (const Array &array : arrays) {
    const Array &copy = copies.emplace_back(cuda::copyTo(device, array, {}));
    arguments.add(copy);
    simulated.buffers.push_back({concat("argument ", copies.size() - 1),
                                 copy.data, size_t(copy.getNumBytes()), true});
  }
  arguments.add(machine.simulated ? intptr_t(&simulated) : 0);
  arguments.call(entry);
  for (size_t position = 0; position < arrays.size(); ++position)
    cuda::copy(copies[position], arrays[position], {});
}

} // namespace insum
