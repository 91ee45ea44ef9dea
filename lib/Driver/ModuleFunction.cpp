//===- ModuleFunction.cpp - A function of a module of IR, and its calls ---===//

#include "ModuleFunction.h"
#include "Timing.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/Sequence.h"

namespace insum {

ModuleFunction::ModuleFunction(ModuleText given, Options options)
    : types(Compilation::describe(given)), text(std::move(given)),
      options(std::move(options)) {}

void ModuleFunction::check(const Operands &arguments) const {
  for (auto [number, operand, type] :
       llvm::enumerate(arguments, types.arguments)) {
    const Sparse *sparse = operand.sparse;
    DType dtype = sparse ? sparse->dtype : operand.array.dtype;
    const Shape &shape = sparse ? sparse->shape : operand.array.shape;
    auto fits = [](int64_t found, int64_t wanted) {
      return wanted == OperandType::kUnknown || found == wanted;
    };
    auto spell = [](const OperandType &type) {
      std::string lengths = formatShape(type.shape);
      for (size_t at; (at = lengths.find("-1")) != lengths.npos;)
        lengths.replace(at, 2, "?");
      return concat(type.modes > 0 ? "sparse " : "dense ", lengths, " ",
                    getName(type.dtype));
    };
    if ((dtype == DType::Bool ? DType::I8 : dtype) != type.dtype ||
        countModes(operand) != type.modes ||
        !llvm::equal(shape, type.shape, fits))
      fail("expected arg", number, " to be ", spell(type), ", found ",
           spell({dtype, shape, countModes(operand)}));
    if (sparse ? sparse->device != kHost
               : operand.array.device != kHost || !operand.array.isRowMajor())
      fail("expected arg", number, " to be row-major and on the host");
  }
}

std::vector<OperandType>
ModuleFunction::infer(const Operands &arguments) const {
  check(arguments);
  return Compilation::infer(text, arguments);
}

std::string ModuleFunction::emit(const Operands &arguments,
                                 std::string_view stage) const {
  check(arguments);
  ModuleOperands operands{arguments};
  const InsumQueue queue{};
  Compilation compilation(text, options, operands,
                          {options.getInspectedMachine(kHost), kHost, queue},
                          /*explains=*/stage == "explain",
                          /*isCalled=*/stage != "insum");
  return stage == "explain" ? compilation.explain({}) : compilation.emit(stage);
}

Results ModuleFunction::run(const Operands &arguments,
                            const std::vector<Array> &dense,
                            double *seconds) const {
  std::vector<OperandType> results = infer(arguments);
  llvm::erase_if(results,
                 [](const OperandType &each) { return each.modes > 0; });
  for (auto [number, array, type] : llvm::enumerate(dense, results))
    if (array.dtype != type.dtype || array.shape != type.shape ||
        array.device != kHost || !array.isRowMajor())
      fail("expected dense result ", number, " to be a row-major ",
           formatShape(type.shape), " array of ", getName(type.dtype),
           " on the host");

  const InsumQueue queue{};
  Place place{options.getMachine(kHost), kHost, queue, /*waits=*/true};
  if (place.machine.isRealGpu())
    place.device = cuda::chooseGpu(kHost);
  cuda::Scope scope(place.device);
  ModuleOperands own{arguments};
  Compilation compilation(text, options, own, place, /*explains=*/false,
                          /*isCalled=*/true);
  Operands &operands = own.operands;
  std::vector<std::string> names;
  for (size_t number : llvm::seq(operands.size()))
    names.push_back(
        concat(number < arguments.size() ? "arg" : "constant", number));
  // Copies are aligned, as the code expects.
  for (auto [array, start] : llvm::zip(dense, own.starts)) {
    names.push_back(concat("result", &array - dense.data()));
    operands.push_back({InsumOperandDense, start.value_or(array)});
  }
  for (Operand &operand : operands) {
    if (operand.hasMemory())
      operand.array = cuda::copyTo(place.device, operand.array, queue);
    else if (operand.sparse && place.machine.simulated)
      operand.sparse->pattern->placeOn(kHost);
  }

  Function function(options, names, dense.size());
  Costs costs;
  Call call(function, costs, std::make_shared<Executable>(compilation, costs),
            operands, place.machine);
  Results made = call.run(operands, place);
  for (auto [array, output] :
       llvm::zip(dense, llvm::ArrayRef(operands).take_back(dense.size())))
    cuda::copy(output.array, array, queue);
  for (SparseResult &result : made.sparse)
    result.values = cuda::copyTo(kHost, result.values, queue);
  if (seconds && place.device == kHost)
    *seconds = timeOnHost([&] { call.run(operands, place); });
  else if (seconds)
    *seconds = cuda::time(place.device, [&](const InsumQueue &timed) {
      call.run(operands, {place.machine, place.device, timed});
    });
  return made;
}

} // namespace insum
