//===- ProgramTypes.cpp - The types of a program's outputs and temporaries ===//

#include "insum/Frontend/Program.h"
#include "insum/Support/Error.h"
#include <algorithm>
#include <utility>

namespace insum {

using Access = Statement::Access;
using Subscript = Statement::Subscript;
using Term = Statement::Term;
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

static bool includes(const Indices &all, const Indices &some) {
  return std::includes(all.begin(), all.end(), some.begin(), some.end());
}

static bool meets(const Indices &left, const Indices &right) {
  return std::find_first_of(left.begin(), left.end(), right.begin(),
                            right.end()) != left.end();
}

/// The factors of a sum that are matrices: each has a summed index, and is no
/// mere scale of another. They must be two or more to make a matrix product.
static std::vector<const Term *> listMatrices(const Statement &statement,
                                              const Term &sum) {
  if (sum.kind != Term::Sum || sum.operands[0].kind != Term::Product)
    return {};
  const std::vector<Term> &factors = sum.operands[0].operands;
  std::vector<const Term *> matrices;
  std::set<Indices> kinds;
  for (const Term &factor : factors) {
    Indices own = statement.getIndices(factor);
    if (own.size() > 1 && meets(own, sum.indices) &&
        std::none_of(factors.begin(), factors.end(), [&](const Term &other) {
          Indices more = statement.getIndices(other);
          return more != own && includes(more, own);
        })) {
      matrices.push_back(&factor);
      kinds.insert(own);
    }
  }
  return kinds.size() > 1 ? matrices : std::vector<const Term *>();
}

/// Whether a node may be far larger than the sums below it.
static bool grows(const Term &node) {
  auto isRepeated = [&](const Term &factor) {
    auto isSame = [&](const Term &other) {
      return other.kind == Term::Factor && other.access == factor.access;
    };
    return factor.kind == Term::Factor &&
           std::count_if(node.operands.begin(), node.operands.end(), isSame) >
               1;
  };
  auto isSum = [](const Term &factor) { return factor.has(Term::Sum); };
  return node.is(Builtin::Exp) || node.is(Builtin::Power) ||
         node.is(Builtin::Reciprocal) || node.is(Builtin::Rsqrt) ||
         (node.kind == Term::Product &&
          (std::count_if(node.operands.begin(), node.operands.end(), isSum) >
               1 ||
           std::any_of(node.operands.begin(), node.operands.end(),
                       isRepeated)));
}

/// A variance or a total may not fit in 16 bits, so temporaries are held in
/// f32. But tensor cores need a model's activations in its own type, and their
/// gradients too: those are what a matrix product takes, or a dense one gives.
static void widenTemporaries(const Program &program, ProgramTypes &types) {
  size_t count = program.tensors.size();
  std::vector<bool> isTaken(count), isGiven(count), mayGrow(count);
  for (size_t at = 0; at < program.statements.size(); ++at) {
    const Statement &statement = program.statements[at];
    if (statement.term.any(grows))
      mayGrow[program.numbers[at][0]] = true;
    statement.term.any([&](const Term &node) {
      std::vector<const Term *> matrices = listMatrices(statement, node);
      Indices kept = statement.getIndices(node);
      bool givesOne = matrices.size() == 2 &&
                      statement.output.subscripts.size() > 1 &&
                      includes(statement.getIndices(statement.output), kept);
      for (const Term *matrix : matrices) {
        if (matrix->kind != Term::Factor) {
          givesOne = false;
          continue;
        }
        int tensor = program.numbers[at][matrix->access.tensor];
        isTaken[tensor] = true;
        givesOne &= types.tensors[tensor].modes == 0 &&
                    !includes(statement.getIndices(*matrix), kept);
      }
      if (givesOne)
        isGiven[program.numbers[at][0]] = true;
      return false;
    });
  }
  for (size_t tensor = program.numOperands; tensor < count; ++tensor)
    if (DType &type = types.tensors[tensor].dtype;
        isFloat(type) && getBytes(type) == 2 && !isTaken[tensor] &&
        (!isGiven[tensor] || mayGrow[tensor]))
      type = DType::F32;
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
  widenTemporaries(given, types);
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
