//===- Gradient.cpp - The gradient of a statement, as a statement ---------===//
//
// With g the gradient of the output, that of X in
//
//     d[e] = w[e] * (X[S[e],c] - m[c]) * (X[S[e],c] - m[c])
//
// is  X'[S[e],c] += w[e] * ((X[S[e],c] - m[c]) + (X[S[e],c] - m[c])) * g[e].
//
//===----------------------------------------------------------------------===//

#include "insum/Dialect/Insum/Algebra/Gradient.h"
#include "insum/Frontend/Derive.h"
#include "insum/Support/Error.h"

namespace insum {

using Term = Statement::Term;

/// Appends to `product` the derivative of a term that has the factor. What does
/// not depend on the factor stays outside any sum that the product rule makes.
static void multiplyByDerivative(Term &product, const Term &term,
                                 size_t factor) {
  if (term.kind == Term::Factor)
    return;
  if (term.kind == Term::Sum)
    fail("expected no sum round a factor that its product has twice");
  auto has = [&](const Term &operand) {
    return operand.any([&](const Term &node) {
      return node.kind == Term::Factor && node.factor == factor;
    });
  };
  std::vector<const Term *> users;
  product.scale = product.scale * term.scale;
  for (const Term &operand : term.operands) {
    if (has(operand))
      users.push_back(&operand);
    else if (term.kind == Term::Product)
      product.operands.push_back(operand);
  }
  if (users.size() == 1)
    return multiplyByDerivative(product, *users[0], factor);
  std::vector<Term> summands;
  for (const Term *user : users) {
    Term summand;
    for (const Term *other : users)
      if (other != user && term.kind == Term::Product)
        summand.operands.push_back(*other);
    multiplyByDerivative(summand, *user, factor);
    summands.push_back(Term::multiply(summand.scale, summand.operands));
  }
  product.operands.push_back(Term::add(summands));
}

Statement differentiate(const Statement &source, size_t factor) {
  Statement result = isolateFactor(source, factor);
  result.combiner = Statement::Add;
  Term body;
  multiplyByDerivative(body, result.term.getBody(), factor);
  body.operands.push_back(Term::of(result.output));

  Indices summed = result.term.indices;
  summed.merge(result.getIndices(result.output));
  if (source.isExtreme()) {
    result.term = source.term;
    body.operands.push_back(addWinnerTest(result));
  }
  result.output = source.factors[factor];
  result.output.tensor =
      addName(result.tensors, source.tensors[result.output.tensor]);
  for (int64_t index : result.getIndices(result.output))
    summed.erase(index);
  result.term = Term::sum(summed, Term::multiply(body.scale, body.operands));
  return finishDerived(result, source);
}

} // namespace insum
