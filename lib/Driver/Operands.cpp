//===- Operands.cpp - The tensors of one call, checked and specialised ----===//

#include "Operands.h"
#include "insum/Runtime/Overlap.h"
#include "insum/Support/Error.h"
#include "llvm/ADT/STLExtras.h"

namespace insum {

static std::string describeDevice(int device) {
  return device == kHost ? "the host" : concat("GPU ", device);
}

OperandType getRows(const Operand &operand) {
  const Sparse *sparse = operand.sparse;
  if (!sparse)
    return {operand.array.dtype, operand.array.shape};
  Shape shape(sparse->shape.begin() + countModes(operand) - 1,
              sparse->shape.end());
  shape[0] = sparse->pattern->getNumEntries();
  return {sparse->dtype, shape};
}

void addStandIns(const Function &function, Operands &operands) {
  const Program &program = function.program;
  for (size_t tensor = 0; tensor < operands.size(); ++tensor) {
    if (operands[tensor].kind != InsumOperandAbsent)
      continue;
    size_t twin = 0;
    while (twin < operands.size() &&
           (function.models[twin] != function.models[tensor] ||
            operands[twin].kind == InsumOperandAbsent))
      ++twin;
    if (twin == operands.size() || function.isOutput(tensor))
      fail("the operand '", function.names[tensor], "' is missing");
    auto [dtype, shape, modes] = getRows(operands[twin]);
    // Only the values of a sparse result have fewer axes than it does.
    if (tensor < program.numOutputs && !function.options.returnsValues &&
        (shape.size() < program.getRank(tensor) ||
         function.options.sparseResult == true)) {
      operands[tensor].array.dtype = dtype;
      operands[tensor].typed = true;
      continue;
    }
    // An absent output was omitted, unless its gradient is wanted.
    bool isFresh = tensor < program.numOutputs &&
                   !llvm::is_contained(function.gradients[0], tensor);
    operands[tensor] = {isFresh ? InsumOperandFresh : InsumOperandDense,
                        {nullptr, dtype, shape, getRowMajorStrides(shape)}};
    operands[tensor].isStandIn = true;
  }
}

int findDevice(const Function &function, const Operands &operands) {
  int found = kHost, witness = -1;
  for (size_t tensor = 0; tensor < operands.size(); ++tensor) {
    const Operand &operand = operands[tensor];
    int device = operand.sparse ? operand.sparse->device : operand.array.device;
    bool hostScalar = !function.isOutput(tensor) && device == kHost &&
                      operand.array.getRank() == 0;
    if (!operand.sparse &&
        (!operand.hasMemory() || hostScalar || operand.constant))
      continue;
    if (witness >= 0 && device != found)
      fail("'", function.getName(witness), "' is on ", describeDevice(found),
           ", but '", function.getName(tensor), "' is on ",
           describeDevice(device));
    found = device;
    witness = tensor;
  }
  return found;
}

std::vector<OperandType> getTypes(const Program &program,
                                  const Operands &operands) {
  std::vector<OperandType> types(program.numOperands);
  for (size_t tensor = program.numOutputs; tensor < types.size(); ++tensor) {
    const Operand &operand = operands[tensor];
    if (const Sparse *sparse = operand.sparse)
      types[tensor] = {sparse->dtype, sparse->shape,
                       int(sparse->pattern->getNumModes())};
    else
      types[tensor] = {operand.array.dtype, operand.array.shape};
  }
  return types;
}

Shape describe(const Operands &operands, int device) {
  Shape key;
  key.reserve(64);
  key.push_back(device);
  for (const Operand &operand : operands) {
    const Array &array = operand.array;
    const Sparse *sparse = operand.sparse;
    const Shape &shape = sparse ? sparse->shape : array.shape;
    key.insert(key.end(),
               {sparse ? -1 - sparse->uniform -
                             2 * bool(sparse->pattern->getArrival(device))
                       : operand.kind,
                int64_t(sparse ? sparse->dtype : array.dtype),
                sparse              ? sparse->pattern->serial
                : operand.constant  ? -operand.constant->serial
                : operand.isStandIn ? 16
                                    : intptr_t(array.data) & 15,
                int64_t(shape.size())});
    llvm::copy(shape, std::back_inserter(key));
    llvm::copy(array.strides, std::back_inserter(key));
  }
  return key;
}

/// The operand whose pattern the result has, if only its values are returned.
static const Operand &findPatternSource(const Operands &operands) {
  auto isSparse = [](const Operand &operand) { return operand.sparse; };
  if (std::count_if(operands.begin(), operands.end(), isSparse) != 1)
    fail("only a statement with one sparse tensor can return values");
  return *std::find_if(operands.begin(), operands.end(), isSparse);
}

static OutputRequest getRequest(const Function &function,
                                const Operands &operands, size_t tensor) {
  const Options &options = function.options;
  const Operand &output = operands[tensor];
  if (output.kind == InsumOperandAbsent)
    return {output.typed ? output.array.dtype : options.outputType,
            output.shaped ? std::optional(output.array.shape) : std::nullopt,
            options.sparseResult};
  if (options.sparseResult == true &&
      (!options.returnsValues || output.kind == InsumOperandDense))
    fail("the output '", function.names[tensor],
         "' is given, so it cannot be sparse");
  OutputRequest request{output.array.dtype, output.array.shape};
  if (options.returnsValues) {
    const Operand &source = findPatternSource(operands);
    Shape &shape = *request.shape;
    int64_t entries = getRows(source).shape[0];
    if (shape.empty() || shape[0] != entries)
      fail("the output '", function.names[tensor],
           "' must have a row for each of ", entries, " entries");
    const Shape &modes = source.sparse->pattern->shape;
    shape.insert(shape.erase(shape.begin()), modes.begin(), modes.end());
    request.sparse = true;
  }
  return request;
}

ProgramTypes infer(const Function &function, const Operands &operands) {
  std::vector<OutputRequest> requests;
  requests.reserve(function.program.numOutputs);
  for (size_t tensor = 0; tensor < function.program.numOutputs; ++tensor)
    requests.push_back(getRequest(function, operands, tensor));
  return infer(function.program, getTypes(function.program, operands),
               requests);
}

void takeRows(OperandType &type, int64_t entries) {
  if (type.modes == 0)
    return;
  type.shape.erase(type.shape.begin() + 1, type.shape.begin() + type.modes);
  type.shape[0] = entries;
  type.modes = 0;
}

std::vector<OperandType> inferOutputs(const Function &function,
                                      const Operands &operands) {
  std::vector<OperandType> types = infer(function, operands).tensors;
  types.resize(function.program.numOutputs);
  if (!function.options.returnsValues)
    return types;
  OperandType &type = types[0];
  const SharedPattern &pattern = *findPatternSource(operands).sparse->pattern;
  if (Shape(type.shape.begin(), type.shape.begin() + type.modes) !=
      pattern.shape)
    fail("only a result with the pattern of its one sparse tensor can be given "
         "as values");
  takeRows(type, pattern.getNumEntries());
  return types;
}

Shape identifyKept(const Function &function, const Operands &operands) {
  Shape key(function.keptFor.begin(), function.keptFor.end());
  key.push_back(function.options.padded);
  for (size_t tensor = 0; tensor < function.program.numOperands; ++tensor) {
    const Operand &operand = operands[tensor];
    if (!function.program.isInput(tensor) && operand.kind == InsumOperandDense)
      fail("a call keeps its sums only if it makes its outputs, but '",
           function.names[tensor], "' is given");
    auto [dtype, shape, modes] = getRows(operand);
    key.insert(key.end(),
               {-1 - int64_t(dtype),
                operand.sparse ? operand.sparse->pattern->serial : 0});
    if (operand.kind != InsumOperandAbsent)
      key.insert(key.end(), shape.begin(), shape.end());
  }
  return key;
}

Data listArguments(const Operands &operands) {
  Data arguments;
  for (const Operand &operand : operands) {
    if (operand.kind == InsumOperandAbsent)
      continue;
    Datum &argument = arguments.emplace_back();
    argument.sparse = operand.sparse;
    if (operand.sparse)
      argument.pattern = operand.sparse->pattern;
    argument.array.shape = operand.sparse ? operand.sparse->shape
                                          : viewAsReal(operand.array).shape;
    if (!operand.sparse && !operand.constant && !operand.isStandIn)
      argument.array.data =
          reinterpret_cast<char *>(intptr_t(operand.array.data) & 15);
  }
  return arguments;
}

unsigned findArgument(const Operands &operands, size_t tensor) {
  return std::count_if(
      operands.begin(), operands.begin() + tensor,
      [](const Operand &each) { return each.kind != InsumOperandAbsent; });
}

void checkOverlap(const Function &function, const Operands &operands) {
  for (size_t output = 0; output < operands.size(); ++output) {
    if (!function.isOutput(output) || !operands[output].hasMemory())
      continue;
    const Array &array = operands[output].array;
    if (overlapsItself(array))
      fail("the output '", function.names[output], "' overlaps itself");
    for (size_t tensor = 0; tensor < operands.size(); ++tensor)
      if (const Sparse *sparse = operands[tensor].sparse;
          sparse ? sparse->borrowed && overlaps(array, *sparse->borrowed)
                 : tensor != output && operands[tensor].hasMemory() &&
                       overlaps(array, operands[tensor].array))
        fail("the output '", function.names[output], "' overlaps '",
             function.getName(tensor), "'");
  }
}

} // namespace insum
