//===- Statement.cpp - Questions about a syntax tree ----------------------===//

#include "insum/Frontend/Statement.h"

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

} // namespace insum
