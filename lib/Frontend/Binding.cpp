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
//
//===----------------------------------------------------------------------===//

#include "Binding.h"
#include "insum/Support/Error.h"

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
  return term.kind != Term::Factor &&
         std::all_of(users.begin(), users.end(), [&](const Term *user) {
           return isContracted(*user, index);
         });
}

bool Binder::isInEverySummand(const Term &term, int64_t index) const {
  std::vector<const Term *> users = findUsers(term, index);
  if (term.kind == Term::Product && users.size() > 1)
    return true;
  return (term.kind != Term::Add || users.size() == term.operands.size()) &&
         std::all_of(users.begin(), users.end(), [&](const Term *user) {
           return isInEverySummand(*user, index);
         });
}

Term Binder::bindInside(const Term &term, const Indices &pending,
                        Indices here) const {
  if (term.kind == Term::Factor)
    return term;
  Indices inner;
  for (int64_t index : pending) {
    std::vector<const Term *> users = findUsers(term, index);
    if (!users.empty())
      (term.kind == Term::Product &&
               (users.size() > 1 || users[0]->kind == Term::Factor)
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
  return Term::sum(here, Term::multiply(term.scale, std::move(operands)));
}

Statement Binder::bind() {
  Indices kept = parsed.getIndices(parsed.output);
  std::vector<Term> summands;
  for (const Term &product : parsed.term.operands) {
    Indices inside, outside;
    for (int64_t index : parsed.getIndices(product)) {
      if (kept.count(index))
        continue;
      // max=, min= and mean= reduce every index themselves.
      bool sums = parsed.combiner <= Statement::Add;
      bool contracted = sums && isContracted(product, index);
      bool matters = !contracted && !isInEverySummand(product, index);
      if (matters && !ambiguous)
        ambiguous = index;
      (contracted || (matters && prefersInside) ? inside : outside)
          .insert(index);
    }
    summands.push_back(bindInside(product, inside, outside));
  }
  Statement bound = parsed;
  bound.term = Term::add(std::move(summands));
  return prune(bound);
}

Statement bindIndices(const Statement &parsed) {
  Binder binder(parsed, /*prefersInside=*/false);
  Statement bound = binder.bind();
  if (binder.ambiguous)
    fail("the index ", parsed.indices[*binder.ambiguous],
         " could be summed inside or outside its bracket, with different "
         "results; write one of\n  ",
         Binder(parsed, /*prefersInside=*/true).bind().str(), "\n  ",
         bound.str());
  return bound;
}

} // namespace insum
