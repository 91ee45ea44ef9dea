//===- Statement.cpp - Questions about a syntax tree ----------------------===//

#include "insum/Frontend/Statement.h"
#include <cmath>

namespace insum {

int Statement::findTensor(std::string_view name) const {
  auto found = std::find(tensors.begin(), tensors.end(), name);
  return found == tensors.end() ? -1 : found - tensors.begin();
}

int addName(std::vector<std::string> &names, std::string name) {
  while (std::count(names.begin(), names.end(), name))
    name += '\'';
  names.push_back(name);
  return names.size() - 1;
}

bool Statement::isIndexTensor(int tensor) const {
  return std::any_of(lookups.begin(), lookups.end(), [&](const Access &lookup) {
    return lookup.tensor == tensor;
  });
}

std::vector<Statement::Subscript>
Statement::getAllSubscripts(const Access &access) const {
  std::vector<Subscript> all = access.subscripts;
  std::set<int64_t> seen;
  for (size_t next = 0; next < all.size(); ++next)
    if (auto [kind, value] = all[next];
        kind == Subscript::Indirect && seen.insert(value).second)
      all.insert(all.end(), lookups[value].subscripts.begin(),
                 lookups[value].subscripts.end());
  return all;
}

Indices Statement::getIndices(const Access &access) const {
  Indices found;
  for (auto [kind, value] : getAllSubscripts(access)) {
    if (kind == Subscript::Index)
      found.insert(value);
    if (kind == Subscript::Affine)
      for (auto [index, size] : affines[value].steps)
        found.insert(index);
  }
  return found;
}

Indices Statement::getIndices(const Term &node) const {
  Indices found = getIndices(node.access);
  for (const Term &operand : node.operands)
    found.merge(getIndices(operand));
  for (int64_t index : node.indices)
    found.erase(index);
  return found;
}

bool isOnlyContracted(const Statement &statement, int tensor) {
  using Term = Statement::Term;
  int uses = 0, contracted = 0;
  statement.term.visit([&](const Statement::Access &access) {
    uses += access.tensor == tensor;
  });
  auto count = [&](const Term &product) {
    for (const Term &operand : product.operands)
      contracted += product.isContraction() && operand.kind == Term::Factor &&
                    operand.access.tensor == tensor;
  };
  statement.term.any([&](const Term &node) {
    if (node.kind == Term::Sum)
      count(node.getBody());
    return false;
  });
  const std::vector<Statement::Subscript> &cells = statement.output.subscripts;
  if (std::any_of(cells.begin(), cells.end(), [](Statement::Subscript each) {
        return each.kind != Statement::Subscript::Index;
      }))
    for (const Term &summand : statement.term.getSummands())
      count(summand);
  return uses > 0 && contracted == uses;
}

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
static bool isNegative(const Statement::Term &summand) {
  const Statement::Term &body = summand.getBody();
  return body.kind == Statement::Term::Product &&
         std::signbit(body.scale.getReal());
}

/// Whether a summand of the statement means the same without its `sum`.
static bool impliesSum(const Statement &statement,
                       const Statement::Term &summand) {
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
static std::string spellSummands(const Statement &statement,
                                 const Statement::Term &whole, bool root) {
  using Term = Statement::Term;
  std::string text;
  for (Term summand : whole.getSummands()) {
    bool negative = !text.empty() && isNegative(summand);
    if (!text.empty())
      text += negative ? " - " : " + ";
    if (negative)
      summand = Term::multiply(-1, {summand});
    const Term &body = summand.getBody();
    bool unsaid = root && (statement.combiner > Statement::Add ||
                           impliesSum(statement, summand));
    std::string part = statement.str(unsaid ? body : summand);
    text += summand.kind == Term::Add ? "(" + part + ")" : part;
  }
  return text;
}

std::string Statement::str(const Term &node) const {
  std::string text;
  switch (node.kind) {
  case Term::Factor:
    return str(node.access);
  case Term::Add:
    return spellSummands(*this, node, /*root=*/false);
  case Term::Equal:
    return str(node.operands[0]) + " == " + str(node.operands[1]);
  case Term::Sum:
    for (int64_t index : node.indices)
      text += (text.empty() ? "sum[" : ",") + indices[index];
    return text + "](" + str(node.operands[0]) + ")";
  case Term::Product:
    if (!(node.scale.is(1) || node.scale.is(-1)) || node.isNumber())
      text = node.scale.str();
    for (const Term &operand : node.operands) {
      bool bare = operand.kind == Term::Factor || operand.kind == Term::Sum;
      text += text.empty() ? "" : " * ";
      text += bare ? str(operand) : "(" + str(operand) + ")";
    }
    if (node.scale.is(-1) && !node.isNumber())
      text.insert(0, "-");
  }
  return text;
}

std::string Statement::str() const {
  constexpr const char *kSpellings[] = {" = ",
                                        " += ", " max= ", " min= ", " mean= "};
  return str(output) + kSpellings[combiner] +
         spellSummands(*this, term, /*root=*/true);
}

} // namespace insum
