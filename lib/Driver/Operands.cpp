//===- Operands.cpp - The tensors of one call, checked and specialised ----===//

#include "Operands.h"
#include "insum/Runtime/Overlap.h"
#include "insum/Support/Error.h"
#include <algorithm>
#include <numeric>
#include <set>

namespace insum {

using Subscript = Statement::Subscript;
static constexpr int64_t kUnknown = OperandType::kUnknown;

static std::string describeDevice(int device) {
  return device == kHost ? "the host" : concat("GPU ", device);
}

/// The type of a dense operand, or of a sparse one's values.
static OperandType getRows(const Operand &operand) {
  const Sparse *sparse = operand.sparse;
  if (!sparse)
    return {operand.array.dtype, operand.array.shape};
  Shape shape(sparse->shape.begin() + countModes(operand) - 1,
              sparse->shape.end());
  shape[0] = sparse->pattern->getNumEntries();
  return {sparse->dtype, shape};
}

void addStandIns(const Function &function, Operands &operands) {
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
    // An absent output was omitted, unless its gradient is wanted.
    const std::vector<size_t> &wanted = function.gradients[0];
    bool isFresh = tensor == 0 && !std::count(wanted.begin(), wanted.end(), 0);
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
      fail("'", function.names[witness], "' is on ", describeDevice(found),
           ", but '", function.names[tensor], "' is on ",
           describeDevice(device));
    found = device;
    witness = tensor;
  }
  return found;
}

/// The indices that subscript a mode of a sparse factor.
static std::set<int64_t> getSparseIndices(const Statement &statement,
                                          const Operands &operands) {
  std::set<int64_t> indices;
  for (const Statement::Access &factor : statement.factors)
    if (const Sparse *sparse = operands[factor.tensor].sparse)
      for (int mode = 0; mode < sparse->pattern->getNumModes(); ++mode)
        if (factor.subscripts[mode].kind == Subscript::Index)
          indices.insert(factor.subscripts[mode].value);
  return indices;
}

std::vector<OperandType> getTypes(const Statement &statement,
                                  const Operands &operands) {
  std::vector<OperandType> types(statement.tensors.size());
  for (size_t tensor = 1; tensor < types.size(); ++tensor) {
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
    key.insert(key.end(), {sparse ? -1 - sparse->uniform : operand.kind,
                           int64_t(sparse ? sparse->dtype : array.dtype),
                           sparse              ? sparse->pattern->serial
                           : operand.constant  ? -operand.constant->serial
                           : operand.isStandIn ? 16
                                               : intptr_t(array.data) & 15,
                           int64_t(shape.size())});
    key.insert(key.end(), shape.begin(), shape.end());
    key.insert(key.end(), array.strides.begin(), array.strides.end());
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

static Inference infer(const Function &function, const Operands &operands) {
  const Statement &statement = function.statement;
  const Options &options = function.options;
  const Operand &output = operands[0];
  OutputRequest request{output.array.dtype, output.array.shape};
  if (output.kind == InsumOperandAbsent)
    request = {output.typed ? request.dtype : options.outputType,
               output.shaped ? request.shape : std::nullopt,
               options.sparseResult};
  else if (options.sparseResult == true &&
           (!options.returnsValues || output.kind == InsumOperandDense))
    fail("the output '", statement.tensors[0],
         "' is given, so it cannot be sparse");
  if (options.returnsValues && output.kind == InsumOperandFresh) {
    const Operand &source = findPatternSource(operands);
    Shape &shape = *request.shape;
    int64_t entries = getRows(source).shape[0];
    if (shape.empty() || shape[0] != entries)
      fail("the output '", statement.tensors[0],
           "' must have a row for each of ", entries, " entries");
    const Shape &modes = source.sparse->pattern->shape;
    shape.insert(shape.erase(shape.begin()), modes.begin(), modes.end());
    request.sparse = true;
  }
  return infer(statement, getTypes(statement, operands), request);
}

/// Puts one axis of this length in place of the sparse ones.
static void takeRows(OperandType &type, int64_t entries) {
  if (type.modes == 0)
    return;
  type.shape.erase(type.shape.begin() + 1, type.shape.begin() + type.modes);
  type.shape[0] = entries;
  type.modes = 0;
}

OperandType inferOutput(const Function &function, const Operands &operands) {
  OperandType type = infer(function, operands).output;
  if (!function.options.returnsValues)
    return type;
  const SharedPattern &pattern = *findPatternSource(operands).sparse->pattern;
  if (Shape(type.shape.begin(), type.shape.begin() + type.modes) !=
      pattern.shape)
    fail("only a result with the pattern of its one sparse tensor can be given "
         "as values");
  takeRows(type, pattern.getNumEntries());
  return type;
}

void checkOverlap(const Function &function, const Operands &operands) {
  for (size_t output = 0; output < operands.size(); ++output) {
    if (!function.isOutput(output) || !operands[output].hasMemory())
      continue;
    const Array &array = operands[output].array;
    if (overlapsItself(array))
      fail("the output '", function.names[output], "' overlaps itself");
    for (size_t tensor = 0; tensor < operands.size(); ++tensor)
      if (tensor != output && operands[tensor].hasMemory() &&
          overlaps(array, operands[tensor].array))
        fail("the output '", function.names[output], "' overlaps '",
             function.names[tensor], "'");
  }
}

//===----------------------------------------------------------------------===//
// Specialisation
//===----------------------------------------------------------------------===//

template <typename Visit>
static void forEachAccess(const Statement &statement, Visit visit) {
  for (const auto *accesses : {&statement.lookups, &statement.factors})
    for (const Statement::Access &access : *accesses)
      visit(access);
  visit(statement.output);
}

/// The indices that subscript a constant, unless they are empty.
static std::set<int64_t> getConstantIndices(const Statement &statement,
                                            const Operands &operands) {
  std::set<int64_t> indices;
  forEachAccess(statement, [&](const Statement::Access &access) {
    const Operand &operand = operands[access.tensor];
    for (auto [kind, index] : access.subscripts)
      if (kind == Subscript::Index && operand.constant &&
          operand.array.getNumElements() > 0)
        indices.insert(index);
  });
  return indices;
}

/// The shapes with only their dense widths left. An index counts entries or
/// rows if it is sparse or leads some access, and so does an indirect axis.
static std::vector<Shape> getStaticShapes(const Statement &statement,
                                          const Operands &operands,
                                          const Inference &inference) {
  Shape extents = inference.extents;
  for (int64_t &extent : extents)
    if (extent == 0 || extent > 1 << 16)
      extent = kUnknown;
  forEachAccess(statement, [&](const Statement::Access &access) {
    auto first =
        std::find_if(access.subscripts.begin(), access.subscripts.end(),
                     [](const Subscript &subscript) {
                       return subscript.kind != Subscript::Constant;
                     });
    if (first != access.subscripts.end() && first->kind == Subscript::Index)
      extents[first->value] = kUnknown;
  });
  // Past a few, the values of an index tensor along any axis are entries too.
  for (const Statement::Access &lookup : statement.lookups)
    for (auto [kind, index] : lookup.subscripts)
      if (kind == Subscript::Index && extents[index] > 32)
        extents[index] = kUnknown;
  for (int64_t index : getConstantIndices(statement, operands))
    extents[index] = inference.extents[index];
  for (int64_t index : getSparseIndices(statement, operands))
    extents[index] = kUnknown;

  std::vector<Shape> shapes(statement.tensors.size());
  forEachAccess(statement, [&](const Statement::Access &access) {
    const Operand &operand = operands[access.tensor];
    const Shape &whole = access.tensor == 0 ? inference.output.shape
                         : operand.sparse   ? operand.sparse->shape
                                            : operand.array.shape;
    Shape &shape = shapes[access.tensor];
    shape.resize(access.subscripts.size(), kUnknown);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      auto [kind, value] = access.subscripts[axis];
      // A constant table fixes the width of an axis that it subscripts. A long
      // first axis counts rows.
      bool tabled = kind == Subscript::Indirect &&
                    operands[statement.lookups[value].tensor].constant &&
                    !operand.sparse && whole[axis] > 0 &&
                    whole[axis] <= (axis > 0 ? 1 << 16 : 2048);
      if (operand.constant || tabled)
        shape[axis] = whole[axis];
      else if (kind == Subscript::Index)
        shape[axis] = std::max(shape[axis], extents[value]);
    }
  });
  return shapes;
}

static void describeMemory(const Array &array, bool isIndexTensor,
                           OperandSignature &operand) {
  int64_t unit = array.getRank() - 1, bytes = getBytes(array.dtype);
  bool rowMajor = array.isRowMajor();
  if (!rowMajor) {
    while (unit >= 0 && (array.strides[unit] != 1 || array.shape[unit] == 1))
      --unit;
    operand.strides.assign(array.getRank(), kUnknown);
    if (unit >= 0)
      operand.strides[unit] = 1;
  }
  if (unit < 0 || isIndexTensor)
    return;
  int64_t alignment = std::gcd(std::gcd<int64_t>(intptr_t(array.data) & 15, 16),
                               array.shape[unit] * bytes);
  for (int64_t axis = 0; !rowMajor && axis < array.getRank(); ++axis)
    if (axis != unit && array.shape[axis] > 1)
      alignment = std::gcd(alignment, array.strides[axis] * bytes);
  if (alignment == 16 || (alignment > bytes && operand.shape[unit] != kUnknown))
    operand.alignment = alignment;
}

/// Nothing but its type gives a sparse output a length that no input has.
static void fixOwnLengths(const Statement &statement,
                          const Inference &inference, Shape &shape) {
  Indices measured;
  for (const auto *accesses : {&statement.lookups, &statement.factors})
    for (const Statement::Access &access : *accesses)
      for (auto [kind, index] : access.subscripts)
        if (kind == Subscript::Index)
          measured.insert(index);
  for (size_t axis = 0; axis < shape.size(); ++axis)
    if (!measured.count(statement.output.subscripts[axis].value))
      shape[axis] = inference.output.shape[axis];
}

/// That of an array which has the type and the shape of `model`, or of its
/// values.
static OperandSignature specializeLike(const OperandSignature &model,
                                       const Array &array) {
  OperandSignature result{OperandType{model.dtype, model.shape, model.modes}};
  takeRows(result, kUnknown);
  describeMemory(array, /*isIndexTensor=*/false, result);
  return result;
}

Signature specialize(const Function &function, const Operands &operands) {
  const Statement &statement = function.statement;
  const Options &options = function.options;
  Inference inference = infer(function, operands);
  Signature signature;
  signature.fresh = operands[0].kind != InsumOperandDense;
  signature.fast = options.fast;
  signature.deterministic = options.deterministic;
  signature.schedule = options.schedule;
  std::vector<Shape> shapes = getStaticShapes(statement, operands, inference);
  for (size_t tensor = 0; tensor < shapes.size(); ++tensor) {
    const Operand &operand = operands[tensor];
    const std::string &name = statement.tensors[tensor];
    OperandSignature &result = signature.operands.emplace_back();
    result.shape = shapes[tensor];
    if (operand.sparse) {
      result.dtype = operand.sparse->dtype;
      result.modes = countModes(operand);
      continue;
    }
    if (options.formats.count(name))
      fail("'", name, "' is dense, so it takes no format");
    if (tensor == 0 && inference.output.modes > 0) {
      result.dtype = inference.output.dtype;
      result.modes = inference.output.modes;
      fixOwnLengths(statement, inference, result.shape);
      if (options.returnsValues)
        signature.values = specializeLike(result, operand.array);
      continue;
    }
    if (operand.kind == InsumOperandAbsent)
      fail("the output '", name, "' is dense");
    result.dtype = operand.array.dtype;
    result.unique = options.unique.count(name);
    result.padded = options.padded;
    if (operand.constant && !isComplex(result.dtype))
      result.values = operand.array;
    describeMemory(operand.array, statement.isIndexTensor(tensor), result);
  }
  for (size_t tensor = shapes.size(); tensor < operands.size(); ++tensor) {
    size_t model = function.models[tensor];
    OperandType expected = getRows(operands[model]);
    const Array &array = operands[tensor].array;
    if (operands[tensor].sparse || array.dtype != expected.dtype ||
        array.shape != expected.shape)
      fail("expected '", function.names[tensor], "' to be a dense ",
           formatShape(expected.shape), " array of ", getName(expected.dtype));
    signature.operands.push_back(
        specializeLike(signature.operands[model], array));
  }
  return signature;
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
  }
  return arguments;
}

Shape getKey(const Signature &signature, const Operands &operands) {
  Shape key = {signature.fresh};
  for (const Operand &operand : operands)
    key.push_back(operand.constant ? operand.constant->serial
                                   : -operand.isStandIn);
  auto append = [&](const Shape &list) {
    key.push_back(list.size());
    key.insert(key.end(), list.begin(), list.end());
  };
  auto appendOperand = [&](const OperandSignature &operand) {
    append({int64_t(operand.dtype), operand.modes, operand.alignment});
    append(operand.shape);
    append(operand.strides);
  };
  std::for_each(signature.operands.begin(), signature.operands.end(),
                appendOperand);
  if (signature.values)
    appendOperand(*signature.values);
  return key;
}

} // namespace insum
