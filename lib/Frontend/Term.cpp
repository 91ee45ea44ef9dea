//===- Term.cpp - Making and walking the nodes of a right side ------------===//

#include "insum/Frontend/Statement.h"
#include <cmath>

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
  if (only.kind == Sum && !only.isFilled)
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
  if (body.kind == Sum && !body.isFilled)
    term = std::move(body);
  else
    term.operands.push_back(std::move(body));
  term.indices.merge(indices);
  return term;
}

/// The value of a call on numbers, where that would keep a product plain.
static std::optional<Number> fold(Builtin builtin,
                                  const std::vector<Term> &operands) {
  if (operands.empty() ||
      !std::all_of(operands.begin(), operands.end(),
                   [](const Term &each) { return each.isNumber(); }))
    return std::nullopt;
  const Number &first = operands[0].scale, &last = operands.back().scale;
  double x = first.getReal(), y = last.getReal();
  if (builtin == Builtin::Power && first.isInteger() && last.isInteger() &&
      y >= 0 && y <= 1024) {
    Number power;
    for (int64_t count = 0; count < last.getInteger(); ++count)
      power = power * first;
    return power;
  }
  double value = builtin == Builtin::Power   ? std::pow(x, y)
                 : builtin == Builtin::Sqrt  ? std::sqrt(x)
                 : builtin == Builtin::Rsqrt ? 1 / std::sqrt(x)
                                             : NAN;
  return std::isfinite(value) ? std::optional(Number(value)) : std::nullopt;
}

Term Term::call(Builtin builtin, std::vector<Term> operands) {
  if (std::optional<Number> value = fold(builtin, operands))
    return multiply(*value);
  Term term{Call, std::move(operands)};
  term.builtin = builtin;
  return term;
}

Term asOneTerm(Term term) {
  return term.kind == Term::Sum || term.kind == Term::Add
             ? Term::call(Builtin::Plus, {std::move(term)})
             : term;
}

bool Term::isPolynomial() const {
  return !any([](const Term &node) { return node.kind > Equal; });
}

bool Term::reduces() const {
  return any([](const Term &node) {
    return node.kind == Sum || node.kind == Reduce || node.kind == Softmax;
  });
}

bool Term::givesFloat() const {
  if (is(Builtin::Power))
    return operands[1].isNumber() && operands[1].scale.getReal() < 0;
  return kind == Softmax || !scale.isInteger() ||
         ((kind == Call || kind == Reduce) && getInfo(builtin).givesFloat);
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
           return each.kind == Factor && !each.access.subscripts.empty();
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

bool Term::anyValue(const std::function<bool(const Term &)> &test) const {
  return test(*this) || std::any_of(operands.begin() + is(Builtin::Where),
                                    operands.end(), [&](const Term &operand) {
                                      return operand.anyValue(test);
                                    });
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
