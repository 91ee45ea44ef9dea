//===- Binding.cpp - Where an index that nothing binds is summed ----------===//
//
// An index is summed at the innermost product that holds all its uses, and the
// products of a sum count separately. Within a bracket that holds only for a
// contraction, an index that two factors of one product have:
//
//     d[i] * (b[i] - A[i,k] * x[k])     k is summed inside
//     (x[i] - m) * (x[i] - m)           i is summed outside
//     2 * (x[i] + y[i])                 either place gives the same
//     2 * (x[i] - m)                    refused, as m counts once or n times
//     exp(x[i])                         refused, as is any function
//
//===----------------------------------------------------------------------===//

#include "Binding.h"
#include <cmath>

namespace insum {
namespace {

using Term = Statement::Term;

class Binder {
public:
  /// An index with two places is summed at the inner one if `prefersInside`.
  Binder(const Statement &parsed, bool prefersInside)
      : parsed(parsed), prefersInside(prefersInside) {}
  Statement bind();

  /// The first index that has had two places.
  std::optional<int64_t> ambiguous;

private:
  /// The operands of a product or of a sum that have the index.
  std::vector<const Term *> findUsers(const Term &term, int64_t index) const;
  /// Whether summing the index inside would only meet contractions.
  bool isContracted(const Term &term, int64_t index) const;
  /// Whether every sum on the way to those places has it in all its products.
  bool isInEverySummand(const Term &term, int64_t index) const;
  /// Writes out the sums over `pending`, which nothing around `term` has taken.
  Term bindInside(const Term &term, const Indices &pending,
                  Indices here = {}) const;

  const Statement &parsed;
  bool prefersInside;
};

} // namespace

/// Whether the node itself needs each value of the index.
static bool needs(const Term &term, int64_t index) {
  const std::vector<Statement::Subscript> &own = term.access.subscripts;
  return term.kind == Term::Factor ||
         std::count(own.begin(), own.end(),
                    Statement::Subscript{Statement::Subscript::Index, index});
}

/// A product of numbers, or of several tensors, may be multiplied in any order,
/// so a number that divides it joins its scale.
static Term multiply(Number scale, std::vector<Term> operands) {
  auto isDivisor = [](const Term &each) {
    return each.is(Builtin::Reciprocal) && each.operands[0].isNumber() &&
           std::isnormal(1 / each.operands[0].scale.getReal());
  };
  Term product = Term::multiply(scale, std::move(operands));
  if (product.kind != Term::Product)
    product = {Term::Product, {product}};
  size_t others = std::count_if(product.operands.begin(),
                                product.operands.end(), std::not_fn(isDivisor));
  std::vector<Term> kept;
  for (Term &operand : product.operands) {
    if (isDivisor(operand) && others != 1)
      product.scale =
          product.scale.getReal() / operand.operands[0].scale.getReal();
    else
      kept.push_back(std::move(operand));
  }
  return Term::multiply(product.scale, std::move(kept));
}

std::vector<const Term *> Binder::findUsers(const Term &term,
                                            int64_t index) const {
  std::vector<const Term *> users;
  for (const Term &operand : term.operands)
    if (parsed.getIndices(operand).count(index))
      users.push_back(&operand);
  return users;
}

bool Binder::isContracted(const Term &term, int64_t index) const {
  std::vector<const Term *> users = findUsers(term, index);
  if (term.kind == Term::Product && users.size() > 1)
    return true;
  return !needs(term, index) && !users.empty() &&
         std::all_of(users.begin(), users.end(), [&](const Term *user) {
           return isContracted(*user, index);
         });
}

bool Binder::isInEverySummand(const Term &term, int64_t index) const {
  std::vector<const Term *> users = findUsers(term, index);
  if (term.kind == Term::Product && users.size() > 1)
    return true;
  if (term.kind > Term::Equal)
    return needs(term, index);
  return (term.kind != Term::Add || users.size() == term.operands.size()) &&
         std::all_of(users.begin(), users.end(), [&](const Term *user) {
           return isInEverySummand(*user, index);
         });
}

Term Binder::bindInside(const Term &term, const Indices &pending,
                        Indices here) const {
  if (term.operands.empty() && term.kind != Term::Product)
    return term;
  Indices inner;
  for (int64_t index : pending) {
    std::vector<const Term *> users = findUsers(term, index);
    if (!users.empty())
      (term.kind == Term::Product &&
               (users.size() > 1 || needs(*users[0], index))
           ? here
           : inner)
          .insert(index);
  }
  std::vector<Term> operands;
  for (const Term &operand : term.operands)
    operands.push_back(bindInside(operand, inner));
  if (term.kind == Term::Add)
    return Term::add(std::move(operands));
  if (term.kind == Term::Sum)
    return Term::sum(term.indices, std::move(operands[0]));
  if (term.kind == Term::Call)
    return Term::call(term.builtin, std::move(operands));
  if (term.kind == Term::Product)
    return Term::sum(here, multiply(term.scale, std::move(operands)));
  Term node = term;
  node.operands = std::move(operands);
  return node;
}

Statement Binder::bind() {
  Indices kept = parsed.getIndices(parsed.output);
  Statement bound = parsed;
  // max=, min= and mean= take one term, and reduce every index themselves.
  if (parsed.combiner > Statement::Add) {
    Indices reduced = parsed.getIndices(parsed.term);
    for (int64_t index : kept)
      reduced.erase(index);
    bound.term = Term::sum(reduced, asOneTerm(bindInside(parsed.term, {})));
    return prune(bound);
  }
  std::vector<Term> summands;
  for (const Term &product : parsed.term.operands) {
    Indices inside, outside;
    for (int64_t index : parsed.getIndices(product)) {
      if (kept.count(index))
        continue;
      bool contracted = isContracted(product, index);
      bool matters = !contracted && !isInEverySummand(product, index);
      if (matters && !ambiguous)
        ambiguous = index;
      (contracted || (matters && prefersInside) ? inside : outside)
          .insert(index);
    }
    summands.push_back(bindInside(product, inside, outside));
  }
  bound.term = Term::add(std::move(summands));
  return prune(bound);
}

std::variant<Statement, Ambiguity> bindIndices(const Statement &parsed) {
  Binder binder(parsed, /*prefersInside=*/false);
  Statement bound = binder.bind();
  if (!binder.ambiguous)
    return bound;
  return Ambiguity{*binder.ambiguous,
                   Binder(parsed, /*prefersInside=*/true).bind().str(),
                   bound.str()};
}

} // namespace insum
