//===- Reference.cpp - A program's statements, one after another ----------===//

#include "Evaluator.h"
#include "insum/Support/Error.h"
#include <algorithm>
#include <cstring>

namespace insum {

Reference evaluate(const Statement &statement,
                   const std::vector<ReferenceOperand> &operands, bool padded,
                   bool fresh, bool fast) {
  if (operands[0].coords)
    fail("the reference evaluator needs the output ", statement.tensors[0],
         " to be dense");
  return Evaluator(statement, operands, padded, fresh, fast).run();
}

static Array allocateZeros(DType dtype, const Shape &shape) {
  Array array = Array::allocate(dtype, shape);
  std::memset(array.data, 0, array.getNumBytes());
  return array;
}

/// One more than the largest value of the index tensors that reach an axis.
static int64_t findBound(const Program &program, Program::Axis axis,
                         const std::vector<ReferenceOperand> &tensors) {
  int64_t bound = 0;
  for (int tensor : program.listIndexTensors(program.listEqualAxes(axis))) {
    if (!tensors[tensor].values.data)
      continue;
    Array values = clone(tensors[tensor].values);
    for (int64_t at = 0; at < values.getNumBytes();
         at += getBytes(values.dtype))
      bound = std::max(bound, loadInteger(values.data + at, values.dtype) + 1);
  }
  return bound;
}

/// Puts 0 for each padding in the index tensors, unless an axis lacks even
/// that.
static void fillPadding(const Statement &statement,
                        std::vector<ReferenceOperand> &operands) {
  for (const ReferenceOperand &operand : operands)
    if (std::count(operand.shape.begin(), operand.shape.end(), 0))
      return;
  for (const Statement::Access &lookup : statement.lookups) {
    Array &values = operands[lookup.tensor].values;
    values = clone(values);
    for (int64_t at = 0; at < values.getNumBytes();
         at += getBytes(values.dtype))
      if (loadInteger(values.data + at, values.dtype) == -1)
        storeInteger(values.data + at, values.dtype, 0);
  }
}

/// The tensor that a statement first writes, with zeros for its values. If it
/// is sparse, `operands` are those of the statement.
static ReferenceOperand allocate(const OperandType &type,
                                 const Statement &statement,
                                 std::vector<ReferenceOperand> operands,
                                 bool padded) {
  if (type.modes == 0)
    return {allocateZeros(type.dtype, type.shape), std::nullopt, type.shape};
  operands[0] = {{nullptr, type.dtype, type.shape}};
  // A pattern follows from patterns alone, so padding leaves a stored zero.
  if (padded)
    fillPadding(statement, operands);
  Array coords = Evaluator(statement, std::move(operands), padded, true, false)
                     .findEntries(type.modes);
  Shape shape(type.shape.begin() + type.modes, type.shape.end());
  shape.insert(shape.begin(), coords.shape[1]);
  return {allocateZeros(type.dtype, shape), coords, type.shape};
}

Reference evaluate(const Program &written,
                   std::vector<ReferenceOperand> tensors, size_t output,
                   bool padded, bool fast, bool staysSparse) {
  std::vector<OperandType> given;
  std::vector<OutputRequest> requests;
  for (const ReferenceOperand &operand : tensors) {
    given.push_back(getType(operand));
    if (requests.size() < written.numOutputs)
      requests.push_back(
          {operand.values.dtype, operand.shape, operand.modes > 0});
  }
  ProgramTypes types = infer(written, std::move(given), requests);
  const Program &program = types.arranged ? *types.arranged : written;
  tensors.resize(program.tensors.size());

  for (size_t at = 0;; ++at) {
    const Statement &statement = program.statements[at];
    int tensor = program.numbers[at][0];
    bool isLast = &statement == &program.findLastWriter(output);
    std::vector<ReferenceOperand> own;
    for (int number : program.numbers[at])
      own.push_back(tensors[number]);
    OperandType type = types.tensors[tensor];
    // A given output without elements may have no memory either.
    auto isNew = [&](int number) {
      return !program.isInput(number) && !tensors[number].values.data &&
             !tensors[number].computed;
    };
    if (std::any_of(program.numbers[at].begin() + 1, program.numbers[at].end(),
                    isNew))
      continue;
    bool fresh = isNew(tensor);
    if (fresh) {
      for (size_t axis = 0; axis < type.shape.size(); ++axis)
        if (type.shape[axis] == OperandType::kUnknown)
          type.shape[axis] = findBound(program, {tensor, int(axis)}, tensors);
      type.modes = isLast && !staysSparse ? 0 : type.modes;
      own[0] = allocate(type, statement, own, padded);
    }
    Reference result = Evaluator(statement, own, padded, fresh, fast).run();
    result.coords = own[0].coords;
    if (isLast)
      return result;
    tensors[tensor] = own[0];
    tensors[tensor].values = result.values;
    tensors[tensor].computed = {type.dtype, result.tolerances};
  }
}

} // namespace insum
