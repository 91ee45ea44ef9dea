//===- Absence.cpp - Where the terms of a statement exist -----------------===//

#include "insum/Frontend/Statement.h"
#include "insum/Support/Error.h"

namespace insum {

using Access = Statement::Access;
using Subscript = Statement::Subscript;
using Term = Statement::Term;

std::optional<Indices>
findSparseIndices(const Statement &statement, const Term &term,
                  const std::function<int(int)> &getModes) {
  if (term.kind == Term::Factor) {
    Access modes = term.access;
    size_t count = std::max(getModes(modes.tensor), 0);
    if (count == 0)
      return std::nullopt;
    modes.subscripts.resize(std::min(count, modes.subscripts.size()));
    for (Subscript &subscript : modes.subscripts)
      if (subscript.kind == Subscript::Indirect)
        subscript = {Subscript::Constant, 0};
    return statement.getIndices(modes);
  }
  std::optional<Indices> found;
  if (term.isFilled)
    return found;
  for (const Term &operand : term.operands) {
    std::optional<Indices> own =
        findSparseIndices(statement, operand, getModes);
    if (!own && term.kind == Term::Add)
      return std::nullopt;
    if (!own)
      continue;
    if (!found || term.kind != Term::Add) {
      own->merge(found.value_or(Indices()));
      found = own;
      continue;
    }
    for (int64_t index : Indices(*found))
      if (!own->count(index))
        found->erase(index);
  }
  if (found)
    for (int64_t index : term.indices)
      found->erase(index);
  return found;
}

namespace {
struct Settler {
  /// `isValue` says that something takes the term as one value.
  void settle(Term &term, bool isValue, bool isStrict) const;
  Term makeStrict(const Term &add) const;

  const Statement &statement;
  const std::function<int(int)> &getModes;
};
} // namespace

/// Sparse summands with the same indices are added first, as any others would.
Term Settler::makeStrict(const Term &add) const {
  std::vector<std::pair<std::optional<Indices>, std::vector<Term>>> groups;
  for (const Term &summand : add.operands) {
    std::optional<Indices> modes =
        findSparseIndices(statement, summand, getModes);
    auto same = std::find_if(groups.begin(), groups.end(), [&](auto &group) {
      return modes && group.first == modes;
    });
    if (same == groups.end())
      groups.push_back({modes, {summand}});
    else
      same->second.push_back(summand);
  }
  Term plus = Term::call(Builtin::Plus);
  for (auto &[modes, summands] : groups)
    plus.operands.push_back(Term::add(std::move(summands)));
  return plus;
}

void Settler::settle(Term &term, bool isValue, bool isStrict) const {
  bool reduces = term.kind == Term::Sum || term.kind == Term::Reduce;
  for (Term &operand : term.operands)
    settle(operand,
           term.kind > Term::Equal || (isValue && term.kind != Term::Sum),
           term.kind == Term::Reduce
               ? !term.is(Builtin::LogSumExp)
               : isStrict && !reduces && term.kind != Term::Softmax);
  if (term.kind == Term::Add && isStrict)
    term = makeStrict(term);
  if (!reduces || !isValue)
    return;
  std::optional<Indices> inside =
      findSparseIndices(statement, term.operands[0], getModes);
  std::optional<Indices> left = findSparseIndices(statement, term, getModes);
  term.isFilled = !left || (left->size() < 2 && left != inside);
}

void settleAbsence(Statement &statement,
                   const std::function<int(int)> &getModes) {
  bool isStrict = statement.combiner > Statement::Add;
  Term &term = statement.term;
  Settler{statement, getModes}.settle(
      isStrict && term.kind == Term::Sum ? term.operands[0] : term, isStrict,
      isStrict);
}

/// The sparse accesses that may leave it without a value, or 2 if duplicates
/// must add up first.
static int countSparse(const Term &term,
                       const std::function<int(int)> &getModes) {
  int count = term.kind == Term::Factor && getModes(term.access.tensor) > 0;
  for (const Term &operand : term.operands)
    count += term.isFilled ? 0 : countSparse(operand, getModes);
  bool isWhole = term.kind == Term::Add ||
                 (term.kind > Term::Equal && !term.is(Builtin::Plus));
  return std::min(isWhole ? 2 * count : count, 2);
}

bool isOneTerm(const Term &term, const std::function<int(int)> &getModes) {
  return countSparse(term, getModes) <= 1;
}

std::vector<bool> findSparseAxes(const Statement &statement,
                                 const std::vector<OperandType> &types) {
  auto getModes = [&](int tensor) { return types[tensor].modes; };
  std::optional<Statement> settled;
  if (statement.combiner > Statement::Add || !statement.term.isPolynomial())
    settleAbsence(settled.emplace(statement), getModes);
  std::optional<Indices> indices = findSparseIndices(
      statement, (settled ? *settled : statement).term, getModes);
  std::vector<bool> sparse;
  for (auto [kind, value] : statement.output.subscripts)
    sparse.push_back(kind == Subscript::Index && indices &&
                     indices->count(value));
  return sparse;
}

int countOutputModes(const Statement &statement,
                     const std::vector<OperandType> &types,
                     const OutputRequest &output) {
  const std::vector<Subscript> &axes = statement.output.subscripts;
  if (!output.sparse.value_or(!output.shape && axes.size() > 1))
    return 0;
  std::vector<bool> sparse = findSparseAxes(statement, types);
  // Sparse axes lead, so any dense one before the last of them is stored too.
  int first = -1, modes = 0;
  bool several = false;
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    if (!sparse[axis])
      continue;
    first = first < 0 ? axis : first;
    several |= axes[axis].value != axes[first].value;
    modes = axis + 1;
  }
  if (output.sparse && modes == 0)
    fail("the output ", statement.tensors[0],
         " cannot be sparse, as none of its indices subscripts a sparse axis "
         "in every product");
  return several || output.sparse ? modes : 0;
}

} // namespace insum
