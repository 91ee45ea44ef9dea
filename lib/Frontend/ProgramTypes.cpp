//===- ProgramTypes.cpp - The types of a program's outputs and temporaries ===//

#include "Widening.h"
#include "insum/Support/Error.h"
#include <algorithm>
#include <utility>

namespace insum {

using Access = Statement::Access;
using Subscript = Statement::Subscript;
using Axis = Program::Axis;

static constexpr int64_t kUnknown = OperandType::kUnknown;

static std::vector<OperandType> getOwnTypes(const Program &program, size_t at,
                                            const ProgramTypes &types) {
  std::vector<OperandType> own;
  own.reserve(program.numbers[at].size());
  for (int tensor : program.numbers[at])
    own.push_back(types.tensors[tensor]);
  return own;
}

/// Nobody sees the order of a temporary's axes, and with its sparse ones first,
/// no dense one has to be stored as if it were sparse.
static void putSparseAxesFirst(Program &program, int tensor,
                               const std::vector<bool> &sparse) {
  for (size_t at = 0; at < program.statements.size(); ++at) {
    Statement &statement = program.statements[at];
    auto permute = [&](Access &access) {
      if (program.numbers[at][access.tensor] != tensor)
        return;
      std::vector<Subscript> permuted;
      for (bool wanted : {true, false})
        for (size_t axis = 0; axis < sparse.size(); ++axis)
          if (sparse[axis] == wanted)
            permuted.push_back(access.subscripts[axis]);
      access.subscripts = std::move(permuted);
    };
    permute(statement.output);
    statement.term.edit(permute);
    std::for_each(statement.factors.begin(), statement.factors.end(), permute);
  }
}

static bool isWrittenLater(const Program &program, size_t at) {
  return &program.findLastWriter(program.numbers[at][0]) !=
         &program.statements[at];
}

ProgramTypes predict(const Program &given, std::vector<OperandType> inputs,
                     const std::vector<OutputRequest> &requests) {
  ProgramTypes types{std::move(inputs)};
  types.tensors.resize(given.tensors.size());
  std::vector<bool> isMade(given.tensors.size());
  const Program *program = &given;
  for (size_t at = 0; at < given.statements.size(); ++at) {
    const Statement &statement = program->statements[at];
    size_t tensor = given.numbers[at][0];
    if (isMade[tensor])
      continue;
    isMade[tensor] = true;
    std::vector<OperandType> own = getOwnTypes(given, at, types);
    OutputRequest request =
        tensor < given.numOutputs ? requests[tensor] : OutputRequest();
    OperandType &type = types.tensors[tensor];
    type.dtype = request.dtype.value_or(promote(statement, own));
    type.modes = countOutputModes(statement, own, request);
    if (type.modes > 0 && isWrittenLater(given, at))
      fail(given.tensors[tensor],
           " is sparse, so no later statement can update it; give that "
           "statement's result a name of its own");
    if (type.modes == 0 || tensor < given.numOutputs)
      continue;
    std::vector<bool> sparse = findSparseAxes(statement, own);
    int modes = std::count(sparse.begin(), sparse.end(), true);
    if (std::exchange(type.modes, modes) == modes)
      continue;
    auto arranged = std::make_shared<Program>(*program);
    putSparseAxesFirst(*arranged, tensor, sparse);
    program = arranged.get();
    types.arranged = std::move(arranged);
  }
  return types;
}

namespace {
/// Finds the lengths that a statement alone does not give its left side.
struct Lengths {
  bool isKnown(size_t tensor) const {
    return program.isInput(tensor) ||
           (tensor < program.numOutputs && requests[tensor].shape);
  }
  std::optional<int64_t> find(Axis axis) const;
  /// Nothing if the statement must settle it, or else give its own error.
  std::optional<Shape> findShape(size_t at) const;

  const Program &program;
  const std::vector<OperandType> &types;
  const std::vector<OutputRequest> &requests;
};
} // namespace

std::optional<int64_t> Lengths::find(Axis axis) const {
  std::optional<Axis> source = program.findLength(
      axis, [&](int tensor) { return isKnown(tensor); },
      /*guesses=*/size_t(axis.tensor) >= program.numOperands);
  if (!source)
    return std::nullopt;
  const Shape &shape = program.isInput(source->tensor)
                           ? types[source->tensor].shape
                           : *requests[source->tensor].shape;
  // A wrong rank is reported by the statement that has it.
  return size_t(source->number) < shape.size() ? shape[source->number]
                                               : kUnknown;
}

std::optional<Shape> Lengths::findShape(size_t at) const {
  const Statement &statement = program.statements[at];
  int tensor = program.numbers[at][0];
  Shape shape;
  for (size_t number = 0; number < statement.output.subscripts.size();
       ++number) {
    Axis axis{tensor, int(number)};
    std::optional<int64_t> length = find(axis);
    if (!length && size_t(tensor) < program.numOutputs)
      return std::nullopt;
    if (!length &&
        program.listIndexTensors(program.listEqualAxes(axis)).empty())
      fail("nothing gives the length of axis ", number, " of ",
           program.tensors[tensor],
           "; list it among the outputs, and give its shape");
    shape.push_back(length.value_or(kUnknown));
  }
  return shape;
}

ProgramTypes infer(const Program &given, std::vector<OperandType> inputs,
                   const std::vector<OutputRequest> &requests) {
  if (given.statements.size() == 1) {
    auto [extents, output] = infer(given.statements[0], inputs, requests[0]);
    inputs[0] = std::move(output);
    ProgramTypes types{std::move(inputs)};
    types.extents.push_back(std::move(extents));
    return types;
  }
  ProgramTypes types = predict(given, std::move(inputs), requests);
  widen(given, requests, types);
  const Program &program = types.arranged ? *types.arranged : given;
  std::vector<bool> isMade(program.tensors.size());
  for (size_t at = 0; at < program.statements.size(); ++at) {
    size_t tensor = program.numbers[at][0];
    OperandType &type = types.tensors[tensor];
    Lengths lengths{program, types.tensors, requests};
    OutputRequest request{type.dtype, type.shape, type.modes > 0};
    if (!isMade[tensor])
      request.shape = lengths.isKnown(tensor) ? requests[tensor].shape
                                              : lengths.findShape(at);
    isMade[tensor] = true;
    auto [extents, output] =
        infer(program.statements[at], getOwnTypes(program, at, types), request);
    if (!request.shape &&
        std::count(output.shape.begin(), output.shape.end(), kUnknown))
      fail("the output ", program.tensors[tensor],
           " or its shape must be given, because only an index tensor bounds "
           "its length");
    type = std::move(output);
    types.extents.push_back(std::move(extents));
  }
  return types;
}

} // namespace insum
