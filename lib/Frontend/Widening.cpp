//===- Widening.cpp - What a program in 16 bits holds in f32 --------------===//

#include "Widening.h"
#include "insum/Support/Error.h"
#include <algorithm>

namespace insum {

using Subscript = Statement::Subscript;
using Term = Statement::Term;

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

/// Tensor cores need a model's activations in its own type, and their gradients
/// too: those are what a matrix product takes, or a dense one gives.
static std::vector<bool> findActivations(const Program &program,
                                         const ProgramTypes &types) {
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
  for (size_t tensor = 0; tensor < count; ++tensor)
    isTaken[tensor] = isTaken[tensor] || (isGiven[tensor] && !mayGrow[tensor]);
  return isTaken;
}

static bool isRead(const Program &program, int tensor) {
  return std::any_of(program.numbers.begin(), program.numbers.end(),
                     [&](const std::vector<int> &own) {
                       return std::count(own.begin() + 1, own.end(), tensor);
                     });
}

/// Whether it leaves nothing of what its output held.
static bool overwritesAll(const Statement &statement) {
  const auto &subscripts = statement.output.subscripts;
  return statement.combiner == Statement::Assign &&
         std::all_of(subscripts.begin(), subscripts.end(), [&](Subscript each) {
           return each.kind == Subscript::Index &&
                  std::count(subscripts.begin(), subscripts.end(), each) == 1;
         });
}

static void insertCopy(Program &program, size_t at, int to, int from,
                       size_t rank) {
  std::string subscripts;
  for (size_t axis = 0; axis < rank; ++axis)
    subscripts +=
        concat(axis == 0 ? "[d" : ",d", axis, axis + 1 == rank ? "]" : "");
  Statement copy = Statement::parse("to" + subscripts + " = from" + subscripts);
  copy.tensors = {program.tensors[to], program.tensors[from]};
  program.statements.insert(program.statements.begin() + at, std::move(copy));
  program.numbers.insert(program.numbers.begin() + at, {to, from});
}

/// Lets a new temporary stand for an output, to which it is copied at the end.
/// Importing drops the copy at the start if the output turns out to be new.
static void holdApart(Program &program, int output, bool mayHaveValues) {
  size_t rank = program.getRank(output), first = 0;
  while (program.numbers[first][0] != output)
    ++first;
  std::string name = program.tensors[output] + "_f32";
  while (std::count(program.tensors.begin(), program.tensors.end(), name))
    name += "_";
  int held = int(program.tensors.size());
  program.tensors.push_back(name);
  for (size_t at = 0; at < program.statements.size(); ++at) {
    for (size_t own = 0; own < program.numbers[at].size(); ++own) {
      if (program.numbers[at][own] != output)
        continue;
      program.numbers[at][own] = held;
      program.statements[at].tensors[own] = name;
    }
  }
  if (mayHaveValues && !overwritesAll(program.statements[first]))
    insertCopy(program, first, held, output, rank);
  insertCopy(program, program.statements.size(), output, held, rank);
}

void widen(const Program &program, const std::vector<OutputRequest> &requests,
           ProgramTypes &types) {
  std::vector<bool> isActivation = findActivations(program, types);
  for (size_t tensor = 0; tensor < isActivation.size(); ++tensor) {
    OperandType &type = types.tensors[tensor];
    if (!isFloat(type.dtype) || getBytes(type.dtype) != 2 ||
        isActivation[tensor] || program.isInput(tensor))
      continue;
    if (tensor >= program.numOperands) {
      type.dtype = DType::F32;
    } else if (isRead(program, int(tensor))) {
      const std::optional<Shape> &shape = requests[tensor].shape;
      auto arranged =
          std::make_shared<Program>(types.arranged ? *types.arranged : program);
      holdApart(*arranged, int(tensor), shape && type.modes == 0);
      types.arranged = std::move(arranged);
      type.shape = shape.value_or(Shape());
      types.tensors.push_back({DType::F32, {}, type.modes});
    }
  }
}

} // namespace insum
