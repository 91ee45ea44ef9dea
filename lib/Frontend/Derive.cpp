//===- Derive.cpp - Statements that are made from another -----------------===//

#include "insum/Frontend/Derive.h"
#include "insum/Support/Error.h"
#include <algorithm>
#include <map>

namespace insum {

using Access = Statement::Access;
using Subscript = Statement::Subscript;

int addName(std::vector<std::string> &names, std::string name) {
  while (std::count(names.begin(), names.end(), name))
    name += '\'';
  names.push_back(name);
  return names.size() - 1;
}

namespace {
/// Copies what the output and the factors refer to, numbered afresh.
class Pruner {
public:
  explicit Pruner(const Statement &source) : source(source), result(source) {
    result.tensors.clear();
    result.indices.clear();
    result.lookups.clear();
    result.affines.clear();
    result.output = copy(source.output);
    for (Access &factor : result.factors)
      factor = copy(factor);
  }

  const Statement &source;
  Statement result;

private:
  static int intern(std::vector<std::string> &names, const std::string &name) {
    auto found = std::find(names.begin(), names.end(), name);
    return found != names.end() ? found - names.begin() : addName(names, name);
  }
  Access copy(Access access) {
    access.tensor = intern(result.tensors, source.tensors[access.tensor]);
    for (auto &[kind, value] : access.subscripts) {
      if (kind == Subscript::Index)
        value = intern(result.indices, source.indices[value]);
      if (kind == Subscript::Affine) {
        result.affines.push_back(source.affines[value]);
        value = result.affines.size() - 1;
        for (auto &[index, size] : result.affines.back().steps)
          index = intern(result.indices, source.indices[index]);
      }
      if (kind != Subscript::Indirect)
        continue;
      if (!lookups.count(value)) {
        Access lookup = copy(source.lookups[value]);
        lookups[value] = result.lookups.size();
        result.lookups.push_back(lookup);
      }
      value = lookups[value];
    }
    return access;
  }

  std::map<int64_t, int64_t> lookups;
};
} // namespace

Statement prune(const Statement &statement) { return Pruner(statement).result; }

Statement deriveProduct(const Statement &statement, size_t &factor) {
  size_t position = factor;
  for (const Statement &product : statement.getProducts()) {
    if (position < product.factors.size()) {
      factor = position;
      return prune(product);
    }
    position -= product.factors.size();
  }
  fail("expected a factor below ", statement.factors.size(), ", found ",
       factor);
}

Statement deriveClear(Statement statement) {
  statement.summands.clear();
  statement.factors.clear();
  statement.conditions = 0;
  statement.scale = 0;
  statement.combiner = Statement::Assign;
  return Pruner(statement).result;
}

Statement deriveCount(Statement statement) {
  if (statement.isExtreme()) {
    Access result = statement.output;
    result.tensor = addName(statement.tensors, statement.tensors[0]);
    statement.factors.insert(statement.factors.begin(), result);
    statement.conditions = statement.factors.size();
    statement.conditionScale = statement.scale;
  }
  statement.scale = 1;
  statement.combiner = Statement::Add;
  return statement;
}

Statement deriveEntries(Statement statement, int tensor, int modes,
                        bool onEntries) {
  auto isSparse = [&](const Access &factor) { return factor.tensor == tensor; };
  std::vector<Access> &factors = statement.factors;
  auto sparse = std::find_if(factors.begin(), factors.end(), isSparse);
  auto hasSameModes = [&](const Access &access) {
    return access.subscripts.size() >= modes &&
           std::equal(access.subscripts.begin(),
                      access.subscripts.begin() + modes,
                      sparse->subscripts.begin());
  };
  for (const Statement &product : statement.getProducts()) {
    const std::vector<Access> &own = product.factors;
    if (std::count_if(own.begin(), own.end(), isSparse) != 1 || modes < 1 ||
        !hasSameModes(*std::find_if(own.begin(), own.end(), isSparse)))
      fail(
          "expected a tensor that is one factor of each product, with the same "
          "subscripts on at least ",
          modes, " axes");
  }
  Subscript entry{Subscript::Index, addName(statement.indices, "e")};
  int coords = addName(statement.tensors, statement.tensors[tensor]);
  std::map<int64_t, Subscript> replacements;
  for (int mode = 0; mode < modes; ++mode) {
    auto [kind, index] = sparse->subscripts[mode];
    Subscript lookup{Subscript::Indirect, int64_t(statement.lookups.size())};
    if (kind != Subscript::Index || !replacements.emplace(index, lookup).second)
      fail("expected a different index on each sparse axis of '",
           statement.tensors[tensor], "'");
    statement.lookups.push_back({coords, {{Subscript::Constant, mode}, entry}});
  }
  auto listEntries = [&](std::vector<Subscript> &subscripts) {
    subscripts.erase(subscripts.begin() + 1, subscripts.begin() + modes);
    subscripts[0] = entry;
  };
  if (onEntries &&
      (!hasSameModes(statement.output) || statement.combiner > Statement::Add))
    fail("expected a sum whose output has the pattern of '",
         statement.tensors[tensor], "'");
  if (onEntries)
    listEntries(statement.output.subscripts);
  for (Access &factor : factors)
    if (isSparse(factor))
      listEntries(factor.subscripts);
  auto replace = [&](Access &access) {
    for (Subscript &subscript : access.subscripts) {
      if (subscript.kind == Subscript::Affine)
        for (auto [index, size] : statement.affines[subscript.value].steps)
          if (replacements.count(index))
            fail("expected no sparse index in the subscript ",
                 statement.str(subscript));
      if (subscript.kind == Subscript::Index &&
          replacements.count(subscript.value))
        subscript = replacements[subscript.value];
    }
  };
  std::for_each(statement.lookups.begin(), statement.lookups.end(), replace);
  std::for_each(factors.begin(), factors.end(), replace);
  replace(statement.output);
  return Pruner(statement).result;
}

} // namespace insum
