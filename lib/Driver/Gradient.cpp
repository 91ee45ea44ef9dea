//===- Gradient.cpp - The gradient of a statement, as a statement ---------===//
//
// insum-differentiate takes one einsum. So the terms without the factor are
// dropped, and what an einsum cannot hold goes through the pass in disguise: a
// bracket without the factor as a tensor, and an affine subscript as a constant
// that no axis reaches.
//
//===----------------------------------------------------------------------===//

#include "Compilation.h"
#include "insum/Frontend/Derive.h"

namespace insum {

using Access = Statement::Access;
using Subscript = Statement::Subscript;
using Term = Statement::Term;

namespace {
class Disguise {
public:
  Disguise(const Statement &isolated, size_t factor);
  /// The statement's own form of a term that the pass has made.
  Term remove(const Term &term, const Statement &gradient) const;

  Statement statement;
  /// Where the factor is among the new ones.
  std::optional<size_t> position;

private:
  Term hide(Term term);
  Term addTensor(const Term &hidden, const Indices &indices);
  Term addFactor(Term leaf);

  size_t factor;
  std::map<std::string, Term> hidden;
};
} // namespace

static void exchangeAffines(Access &access, int64_t count, bool hides) {
  for (auto &[kind, value] : access.subscripts)
    if (hides ? kind == Subscript::Affine
              : kind == Subscript::Constant && INT64_MAX - value < count) {
      kind = hides ? Subscript::Constant : Subscript::Affine;
      value = INT64_MAX - value;
    }
}

Term Disguise::addFactor(Term leaf) {
  exchangeAffines(leaf.access, statement.affines.size(), /*hides=*/true);
  leaf.factor = statement.factors.size();
  statement.factors.push_back(leaf.access);
  return leaf;
}

Term Disguise::addTensor(const Term &term, const Indices &indices) {
  Access access{addName(statement.tensors, "#")};
  for (int64_t index : indices)
    access.subscripts.push_back({Subscript::Index, index});
  hidden.emplace(statement.tensors.back(), term);
  return addFactor(Term::of(access));
}

Term Disguise::hide(Term term) {
  auto isWanted = [&](const Term &node) {
    return node.kind == Term::Factor && node.factor == factor;
  };
  if (!term.any(isWanted))
    return term.kind == Term::Factor ? addFactor(term)
           : term.isNumber() ? term
                             : addTensor(term, statement.getIndices(term));
  for (Term &operand : term.operands)
    operand = hide(operand);
  if (term.kind != Term::Factor)
    return term;
  if (!position)
    position = addFactor(term).factor;
  term.factor = *position;
  return term;
}

Disguise::Disguise(const Statement &isolated, size_t factor)
    : statement(isolated), factor(factor) {
  statement.factors.clear();
  Term body = isolated.term.getBody();
  if (body.kind != Term::Product)
    body = {Term::Product, {body}};
  // An einsum's indices must all subscript something.
  Indices all;
  for (size_t index = 0; index < statement.indices.size(); ++index)
    all.insert(index);
  Term one = addTensor(Term::multiply(1), all);
  // What has the factor comes last, so that the rest stays a product.
  std::vector<Term> others = {one}, users;
  for (const Term &operand : body.operands) {
    Term own = hide(operand);
    bool uses = own.any([&](const Term &node) {
      return node.kind == Term::Factor && node.factor == position;
    });
    (uses ? users : others).push_back(own);
  }
  others.push_back(users.size() == 1 ? users[0] : Term{Term::Product, users});
  statement.term = {Term::Product, others, body.scale};
  for (Access &lookup : statement.lookups)
    exchangeAffines(lookup, statement.affines.size(), /*hides=*/true);
  exchangeAffines(statement.output, statement.affines.size(), /*hides=*/true);
}

Term Disguise::remove(const Term &term, const Statement &gradient) const {
  if (term.kind == Term::Factor) {
    const std::string &name = gradient.tensors[term.access.tensor];
    if (auto found = hidden.find(name); found != hidden.end())
      return found->second;
    Access access{statement.findTensor(name), term.access.subscripts};
    exchangeAffines(access, statement.affines.size(), /*hides=*/false);
    return Term::of(access);
  }
  std::vector<Term> operands;
  for (const Term &operand : term.operands)
    operands.push_back(remove(operand, gradient));
  return term.kind == Term::Add ? Term::add(operands)
                                : Term::multiply(term.scale, operands);
}

Statement differentiate(const Statement &source, size_t factor) {
  Statement result = isolateFactor(source, factor);
  result.combiner = Statement::Add;
  Disguise disguise(result, factor);
  Statement gradient =
      differentiateEinsum(disguise.statement, *disguise.position);
  Term body = disguise.remove(gradient.term, gradient);

  Indices summed = result.term.indices;
  summed.merge(result.getIndices(result.output));
  if (source.isExtreme()) {
    result.term = source.term;
    if (body.kind != Term::Product)
      body = {Term::Product, {body}};
    body.operands.push_back(addWinnerTest(result));
  }
  result.output = source.factors[factor];
  result.output.tensor =
      addName(result.tensors, source.tensors[result.output.tensor]);
  for (int64_t index : result.getIndices(result.output))
    summed.erase(index);
  result.term = Term::sum(summed, body);
  return finishDerived(result, source);
}

} // namespace insum
