//===- Prune.cpp - A statement with only what it uses, numbered afresh ----===//

#include "insum/Frontend/Statement.h"
#include <map>

namespace insum {
namespace {

using Access = Statement::Access;
using Subscript = Statement::Subscript;
using Term = Statement::Term;

class Pruner {
public:
  explicit Pruner(const Statement &source) : source(source) {}
  Statement run();

private:
  int copyTensor(int tensor);
  int64_t copyIndex(int64_t index);
  void copy(std::vector<Subscript> &subscripts);
  Access copy(Access access);
  Term copy(const Term &term, bool isSummand);
  /// Equal accesses are one factor if they share a `scope` that is not null.
  void listFactors(Term &term, std::vector<size_t> *scope);

  const Statement &source;
  Statement result;
  /// The new number of each index that is in scope.
  std::map<int64_t, int64_t> indices;
};

} // namespace

template <typename Element>
static int64_t intern(std::vector<Element> &all, Element element) {
  size_t position = std::find(all.begin(), all.end(), element) - all.begin();
  if (position == all.size())
    all.push_back(std::move(element));
  return position;
}

int Pruner::copyTensor(int tensor) {
  return intern(result.tensors, source.tensors[tensor]);
}

int64_t Pruner::copyIndex(int64_t index) {
  auto [entry, isNew] = indices.try_emplace(index, result.indices.size());
  if (!isNew)
    return entry->second;
  result.indices.push_back(source.indices[index]);
  return entry->second;
}

Access Pruner::copy(Access access) {
  access.tensor = copyTensor(access.tensor);
  copy(access.subscripts);
  return access;
}

void Pruner::copy(std::vector<Subscript> &subscripts) {
  for (auto &[kind, value] : subscripts) {
    if (kind == Subscript::Index)
      value = copyIndex(value);
    if (kind == Subscript::Indirect)
      value = intern(result.lookups, copy(source.lookups[value]));
    if (kind != Subscript::Affine)
      continue;
    Statement::Affine affine = source.affines[value];
    for (auto &[index, size] : affine.steps)
      index = copyIndex(index);
    value = intern(result.affines, std::move(affine));
  }
}

/// The statement's summands share their indices. Any other sum gets new ones,
/// so that no later rewrite can take them for those around it.
Term Pruner::copy(const Term &term, bool isSummand) {
  if (term.kind == Term::Factor)
    return Term::of(copy(term.access));
  Term copied{term.kind, {}, term.scale};
  copied.builtin = term.builtin;
  copied.isFilled = term.isFilled;
  copy(copied.access.subscripts = term.access.subscripts);
  isSummand &= term.kind == Term::Sum;
  decltype(indices) hidden;
  for (int64_t index : isSummand ? Indices() : term.indices)
    hidden.insert(indices.extract(index));
  for (const Term &operand : term.operands)
    copied.operands.push_back(
        copy(operand, &term == &source.term && term.kind == Term::Add));
  for (int64_t index : term.indices) {
    copied.indices.insert(copyIndex(index));
    if (!isSummand)
      indices.erase(index);
  }
  indices.merge(hidden);
  return copied;
}

void Pruner::listFactors(Term &term, std::vector<size_t> *scope) {
  std::vector<size_t> own;
  for (Term &operand : term.operands)
    listFactors(operand, scope && !term.indices.empty() ? &own : scope);
  if (term.kind != Term::Factor)
    return;
  for (size_t known : scope ? *scope : own) {
    if (result.factors[known] == term.access) {
      term.factor = known;
      return;
    }
  }
  term.factor = result.factors.size();
  result.factors.push_back(term.access);
  if (scope)
    scope->push_back(term.factor);
}

Statement Pruner::run() {
  result.text = source.text;
  result.combiner = source.combiner;
  result.output = copy(source.output);
  Term &term = result.term = copy(source.term, /*isSummand=*/true);
  auto listSummand = [&](Term &summand) {
    std::vector<size_t> scope;
    listFactors(summand, summand.getBody().isPlainProduct() ? nullptr : &scope);
  };
  if (term.kind == Term::Add)
    std::for_each(term.operands.begin(), term.operands.end(), listSummand);
  else
    listSummand(term);
  for (Statement::Measure measure : source.measures) {
    if (!indices.count(measure.index))
      continue;
    measure.tensor = copyTensor(measure.tensor);
    measure.index = indices[measure.index];
    result.measures.push_back(measure);
  }
  return std::move(result);
}

Statement prune(const Statement &statement) { return Pruner(statement).run(); }

} // namespace insum
