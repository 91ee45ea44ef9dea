//===- Term.cpp - Making and walking the nodes of a right side ------------===//

#include "insum/Frontend/Statement.h"

namespace insum {

using Term = Statement::Term;

Term Term::of(Access access) {
  Term term{Factor};
  term.access = std::move(access);
  return term;
}

/// Moving a sign changes no bit of a result, where moving any other factor out
/// of its bracket could make it overflow.
static bool isSign(const Number &number) {
  return number.is(1) || number.is(-1);
}

Term Term::multiply(Number scale, std::vector<Term> operands) {
  Term product;
  product.scale = scale;
  for (Term &operand : operands) {
    bool isSigned = operand.kind == Product && operand.operands.size() == 1 &&
                    isSign(operand.scale);
    if (operand.isNumber() || isSigned)
      product.scale = product.scale * operand.scale;
    if (!operand.isNumber())
      product.operands.push_back(
          std::move(isSigned ? operand.operands[0] : operand));
  }
  if (product.operands.size() != 1 || !isSign(product.scale))
    return product;
  Term &only = product.operands[0];
  if (product.scale.is(1))
    return std::move(only);
  if (only.kind == Sum)
    return sum(only.indices, multiply(-1, std::move(only.operands)));
  if (only.kind == Product)
    return multiply(-only.scale, std::move(only.operands));
  return product;
}

Term Term::add(std::vector<Term> operands) {
  while (operands.size() > 1 && operands[0].isNumber() &&
         operands[1].isNumber()) {
    operands[1].scale = operands[0].scale + operands[1].scale;
    operands.erase(operands.begin());
  }
  if (operands.size() == 1)
    return std::move(operands[0]);
  return {Add, std::move(operands)};
}

Term Term::sum(Indices indices, Term body) {
  if (indices.empty())
    return body;
  Term term{Sum};
  if (body.kind == Sum)
    term = std::move(body);
  else
    term.operands.push_back(std::move(body));
  term.indices.merge(indices);
  return term;
}

bool Term::isPlainProduct() const {
  return kind == Factor ||
         (kind == Product &&
          std::all_of(operands.begin(), operands.end(),
                      [](const Term &each) { return each.kind == Factor; }));
}

bool Term::isContraction() const {
  return kind == Product &&
         std::count_if(operands.begin(), operands.end(), [](const Term &each) {
           return !each.access.subscripts.empty();
         }) > 1;
}

std::vector<Term> Term::getSummands() const {
  return kind == Add ? operands : std::vector{*this};
}

bool Term::any(const std::function<bool(const Term &)> &test) const {
  return test(*this) ||
         std::any_of(operands.begin(), operands.end(),
                     [&](const Term &operand) { return operand.any(test); });
}

void Term::visit(const std::function<void(const Access &)> &visitor) const {
  if (kind == Factor)
    visitor(access);
  for (const Term &operand : operands)
    operand.visit(visitor);
}

void Term::edit(const std::function<void(Access &)> &editor) {
  if (kind == Factor)
    editor(access);
  for (Term &operand : operands)
    operand.edit(editor);
}

} // namespace insum
