//===- Printer.cpp - A syntax tree as text --------------------------------===//

#include "insum/Frontend/Statement.h"
#include <cmath>

namespace insum {

using Term = Statement::Term;

std::string Statement::str(const Subscript &subscript) const {
  if (subscript.kind == Subscript::Index)
    return indices[subscript.value];
  if (subscript.kind == Subscript::Constant)
    return std::to_string(subscript.value);
  if (subscript.kind == Subscript::Indirect)
    return str(lookups[subscript.value]);
  std::string text;
  auto add = [&](int64_t number, const std::string &index) {
    std::string digits = std::to_string(number).substr(number < 0);
    text += number < 0 ? "-" : text.empty() ? "" : "+";
    text += index.empty()   ? digits
            : digits == "1" ? index
                            : digits + "*" + index;
  };
  const Affine &affine = affines[subscript.value];
  for (auto [index, size] : affine.steps)
    add(size, indices[index]);
  if (affine.offset != 0 ||
      (affine.steps.size() == 1 && affine.steps[0].size == 1))
    add(affine.offset, "");
  return text;
}

std::string Statement::str(const Access &access) const {
  std::string list;
  for (const Subscript &subscript : access.subscripts)
    list += (list.empty() ? "[" : ",") + str(subscript);
  return tensors[access.tensor] + list + (list.empty() ? "" : "]");
}

/// Whether a summand is better written after a minus sign.
static bool isNegative(const Term &summand) {
  const Term &body = summand.getBody();
  return body.kind == Term::Product && std::signbit(body.scale.getReal());
}

/// Whether a summand of the statement means the same without its `sum`.
static bool impliesSum(const Statement &statement, const Term &summand) {
  Indices used = statement.getIndices(summand.getBody());
  for (int64_t index : summand.indices) {
    if (!used.count(index))
      return false;
    for (int64_t kept : statement.getIndices(statement.output))
      if (statement.indices[kept] == statement.indices[index])
        return false;
  }
  return summand.getBody().isPlainProduct();
}

/// The summands with their signs, and at the `root`, without implied sums.
static std::string spellSummands(const Statement &statement, const Term &whole,
                                 bool root) {
  std::string text;
  for (Term summand :
       whole.is(Builtin::Plus) ? whole.operands : whole.getSummands()) {
    bool negative = !text.empty() && isNegative(summand);
    if (!text.empty())
      text += negative ? " - " : " + ";
    if (negative)
      summand = Term::multiply(-1, {summand});
    const Term &body = summand.getBody();
    bool unsaid =
        root && !whole.is(Builtin::Plus) &&
        (statement.combiner > Statement::Add || impliesSum(statement, summand));
    std::string part = statement.str(unsaid ? body : summand);
    bool isBracket = summand.kind == Term::Add &&
                     !(whole.is(Builtin::Plus) && whole.operands.size() == 1);
    text += isBracket ? "(" + part + ")" : part;
  }
  return text;
}

/// As an operand of `*`, `/` or `**`.
static std::string spellOperand(const Statement &statement, const Term &term) {
  bool isBare = term.isNumber()
                    ? !isNegative(term)
                    : term.kind != Term::Add && term.kind != Term::Product &&
                          term.kind != Term::Equal && !term.is(Builtin::Plus) &&
                          !term.is(Builtin::Reciprocal);
  return isBare ? statement.str(term) : "(" + statement.str(term) + ")";
}

static std::string spellProduct(const Statement &statement,
                                const Term &product) {
  std::string text;
  if (product.isNumber())
    return product.scale.str();
  if (!product.scale.is(1) && !product.scale.is(-1))
    text = product.scale.str();
  for (const Term &operand : product.operands) {
    if (operand.is(Builtin::Reciprocal))
      text += (text.empty() ? "1 / " : " / ") +
              spellOperand(statement, operand.operands[0]);
    else
      text += (text.empty() ? "" : " * ") + spellOperand(statement, operand);
  }
  return product.scale.is(-1) ? "-" + text : text;
}

static std::string spellCall(const Statement &statement, const Term &call) {
  const BuiltinInfo &info = getInfo(call.builtin);
  const std::vector<Term> &operands = call.operands;
  if (call.is(Builtin::Plus))
    return spellSummands(statement, call, /*root=*/false);
  if (call.is(Builtin::Reciprocal))
    return spellProduct(statement, {Term::Product, {call}});
  if (call.is(Builtin::Power))
    return (operands[0].is(Builtin::Power)
                ? "(" + statement.str(operands[0]) + ")"
                : spellOperand(statement, operands[0])) +
           " ** " + spellOperand(statement, operands[1]);
  if (info.kind == BuiltinInfo::Comparison)
    return statement.str(operands[0]) + " " + std::string(info.symbol) + " " +
           statement.str(operands[1]);
  std::string list;
  for (const Term &operand : operands)
    list += (list.empty() ? "(" : ", ") + statement.str(operand);
  return std::string(info.name) + list + (list.empty() ? "" : ")");
}

std::string Statement::str(const Term &node) const {
  std::string list;
  switch (node.kind) {
  case Term::Factor:
    return str(node.access);
  case Term::Position:
    return str(node.access.subscripts[0]);
  case Term::Add:
    return spellSummands(*this, node, /*root=*/false);
  case Term::Product:
    return spellProduct(*this, node);
  case Term::Call:
    return spellCall(*this, node);
  case Term::Equal:
    return str(node.operands[0]) + " == " + str(node.operands[1]);
  case Term::Softmax:
    for (const Subscript &subscript : node.access.subscripts)
      list += (list.empty()                            ? "softmax["
               : subscript.kind == Subscript::Indirect ? " by "
                                                       : ",") +
              str(subscript);
    break;
  case Term::Sum:
  case Term::Reduce:
    for (int64_t index : node.indices)
      list += (list.empty() ? "[" : ",") + indices[index];
    list.insert(0, node.kind == Term::Sum ? "sum" : getInfo(node.builtin).name);
  }
  return list + "](" + str(node.operands[0]) + ")";
}

std::string Statement::str() const {
  constexpr const char *kSpellings[] = {" = ",
                                        " += ", " max= ", " min= ", " mean= "};
  return str(output) + kSpellings[combiner] +
         spellSummands(*this, term, /*root=*/true);
}

} // namespace insum
