//===- Call.cpp - Compiled code, and passing operands to it ---------------===//

#include "Call.h"
#include "CodeCache.h"
#include "insum/Support/Progress.h"
#include "insum/Support/Stopwatch.h"
#include "llvm/ADT/STLExtras.h"

namespace insum {

Executable::Executable(Compilation &compilation, Costs &costs)
    : code(getCode(compilation.identify(),
                   [&] {
                     Progress progress("compiling");
                     ++costs.compilations;
                     return compilation.compile();
                   })),
      function(code->find("einsum")),
      getWorkspace(code->find("einsum_workspace")),
      formats(compilation.getFormats()), guards(compilation.getGuards()) {
  for (const Compilation::Kernel &kernel : compilation.getKernels())
    statistics.push_back({kernel.hasStatistics});
}

bool Executable::hasSameSteps(const Data &arguments, const Site &site) const {
  return std::all_of(guards.begin(), guards.end(), [&](const Guard &guard) {
    return guard(arguments, site);
  });
}

static bool anyHolds(const std::vector<Guard> &guards, const Data &arguments,
                     const Site &site) {
  return std::any_of(guards.begin(), guards.end(), [&](const Guard &guard) {
    return guard(arguments, site);
  });
}

bool Executable::suits(const Data &arguments, const Site &site) const {
  return hasSameSteps(arguments, site) &&
         std::all_of(statistics.begin(), statistics.end(),
                     [&](const std::vector<Guard> &known) {
                       return anyHolds(known, arguments, site);
                     });
}

void Executable::absorb(const Executable &other, const Data &arguments,
                        const Site &site) {
  constexpr size_t kMostKnown = 256;
  for (size_t kernel = 0; kernel < statistics.size(); ++kernel) {
    std::vector<Guard> known = other.statistics[kernel];
    if (!anyHolds(known, arguments, site))
      known.insert(known.begin(), statistics[kernel][0]);
    known.resize(std::min(known.size(), kMostKnown));
    statistics[kernel] = std::move(known);
  }
}

Call::Call(const Function &function, Costs &costs,
           std::shared_ptr<const Executable> compiled, const Operands &operands,
           const Machine &machine)
    : function(function), costs(costs), executable(std::move(compiled)) {
  const Program &program = function.program;
  int position = 0;
  auto format = executable->formats.begin();
  for (auto [tensor, operand] : llvm::enumerate(operands)) {
    if (operand.kind == InsumOperandAbsent)
      continue;
    if (program.statements.empty()
            ? !operand.sparse && isIndex(operand.array.dtype)
            : program.isInput(tensor) && program.isIndexTensor(tensor))
      indexTensors[position] =
          describeIndexTensor(function.names[tensor], operand.array.shape);
    position += *format ? (*format)->listFields(countModes(operand)).size() : 1;
    planFormats.emplace_back((format++)->value_or(Format())).uniform = false;
  }
  // An affine subscript may become an index tensor.
  if (machine.isRealGpu() &&
      (program.statements.empty() ||
       llvm::any_of(program.statements, [](const Statement &each) {
         return !each.lookups.empty() || !each.affines.empty();
       })))
    status = getGpuStatus(indexTensors);
}

void Call::addPlan(Frame &frame, Shape &words, const std::string &name,
                   const Sparse &sparse, size_t argument) const {
  Stopwatch stopwatch(frame.planNanoseconds);
  int device = frame.site.device;
  const InsumQueue &queue = frame.site.queue;
  std::shared_ptr<const PlacedPlan> plan =
      sparse.pattern->getPlan(planFormats[argument], device, queue);
  Array values = executable->formats[argument]->uniform
                     ? reshape(sparse.lendValues(device, queue), 1, {1})
                     : sparse.getPacked(plan, queue);
  const Shape &extents = sparse.pattern->shape;
  words.insert(words.end(), extents.begin(), extents.end());
  plan->forEachArray(plan->format, extents.size(), values,
                     [&](const Array &array) {
                       frame.use(array, name, /*writable=*/false);
                       appendArray(words, array);
                     });
  frame.hold(Datum::of(std::move(values), std::move(plan)));
}

Results Call::run(const Operands &operands, const Place &place) const {
  SimulatedStream simulated{{}, function.options.seed};
  Frame frame(place.device, place.queue,
              place.machine.simulated ? &simulated : nullptr, place.sorts);
  Shape words;
  words.reserve(64);
  auto add = [&](const Array &array, const std::string &name, bool writable) {
    frame.use(array, name, writable);
    if (isComplex(array.dtype))
      return appendArray(words, viewAsReal(array));
    appendArray(words, array);
  };
  for (size_t tensor = 0, next = 0; tensor < operands.size(); ++tensor) {
    const Operand &operand = operands[tensor];
    if (operand.kind == InsumOperandAbsent)
      continue;
    const std::string &name = function.getName(tensor);
    if (size_t argument = next++; executable->formats[argument])
      addPlan(frame, words, name, *operand.sparse, argument);
    else if (operand.sparse)
      words.push_back(frame.hold({0, {}, nullptr, operand.sparse}));
    else if (operand.isStandIn)
      appendArray(words, viewAsReal(operand.array));
    else
      add(operand.constant ? operand.constant->getOn(place.device)
                           : operand.array,
          name, function.isOutput(tensor));
  }
  uint64_t found = 0;
  const Array ownStatus{reinterpret_cast<char *>(&found), DType::I64};
  Array word = ownStatus;
  // No other thread may take the error of a call that waits for its result.
  if (status && place.waits)
    word = stage(ownStatus, place.device, place.queue);
  else if (status)
    word.data = reinterpret_cast<char *>(status);
  add(word, "status", true);

  UsingCode loading(*executable->code, frame);
  frame.call(executable->function, executable->getWorkspace, words);
  costs.planNanoseconds += frame.planNanoseconds;
  if (place.device != kHost)
    costs.compileNanoseconds += takeLoadNanoseconds();
  if (status && place.waits)
    cuda::copy(word, ownStatus, place.queue);
  if (place.counters)
    *place.counters = simulated.counters;
  if (found != 0)
    raiseStatus(found, indexTensors, [&](const std::string &name) {
      size_t tensor = llvm::find(function.names, name) - function.names.begin();
      const Array &array = operands[tensor].array;
      return array.device == kHost ? array
                                   : cuda::copyTo(kHost, array, place.queue);
    });
  return {std::move(frame.results), std::move(frame.kept)};
}

void runProgram(const std::string &ir, const Options &options,
                const std::vector<Array> &arrays) {
  Machine machine = options.getMachine(kHost);
  if (machine.isCpu())
    fail("a program needs the target cuda or sim");
  Compilation compilation(ir, machine);
  compilation.checkEntry(arrays);
  Code code(compilation.compile());
  int device = machine.simulated ? kHost : cuda::chooseGpu(kHost);
  cuda::Scope scope(device);
  SimulatedStream simulated{{}, options.seed};
  const InsumQueue queue{};
  Frame frame(device, queue, machine.simulated ? &simulated : nullptr);
  Shape words;
  std::vector<Array> copies;
  for (const Array &array : arrays) {
    const Array &copy = copies.emplace_back(cuda::copyTo(device, array, queue));
    frame.use(copy, concat("argument ", copies.size() - 1), /*writable=*/true);
    appendArray(words, copy);
  }
  words.push_back(machine.simulated ? intptr_t(&simulated) : 0);
  UsingCode loading(code, frame);
  Frame::call(code.find("main"), words);
  for (size_t position = 0; position < arrays.size(); ++position)
    cuda::copy(copies[position], arrays[position], queue);
}

} // namespace insum
