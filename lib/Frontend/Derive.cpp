//===- Derive.cpp - Statements that are made from another -----------------===//

#include "insum/Frontend/Derive.h"
#include "insum/Support/Error.h"

namespace insum {

using Access = Statement::Access;
using Subscript = Statement::Subscript;
using Term = Statement::Term;

int addName(std::vector<std::string> &names, std::string name) {
  while (std::count(names.begin(), names.end(), name))
    name += '\'';
  names.push_back(name);
  return names.size() - 1;
}

Statement finishDerived(Statement derived, const Statement &source) {
  Indices measured;
  for (const Statement::Measure &measure : derived.measures)
    measured.insert(measure.index);
  auto note = [&](const Access &access) {
    for (auto [kind, value] : derived.getAllSubscripts(access))
      if (kind == Subscript::Index)
        measured.insert(value);
  };
  note(derived.output);
  derived.term.visit(note);
  for (const auto *accesses : {&source.factors, &source.lookups})
    for (const auto &[tensor, subscripts] : *accesses)
      for (size_t axis = 0; axis < subscripts.size(); ++axis)
        if (auto [kind, index] = subscripts[axis];
            kind == Subscript::Index && measured.insert(index).second)
          derived.measures.push_back(
              {tensor, int(subscripts.size()), int(axis), index});
  derived.text.clear();
  return prune(derived);
}

/// Drops the summands that lack the factor, as far down as the term is linear
/// in what has it, and adds the indices of the sums on the way to `summed`.
static Term isolate(Term term, size_t factor, Indices &summed) {
  auto has = [&](const Term &operand) {
    return operand.any([&](const Term &node) {
      return node.kind == Term::Factor && node.factor == factor;
    });
  };
  size_t users = std::count_if(term.operands.begin(), term.operands.end(), has);
  if (term.kind == Term::Factor || (term.kind == Term::Product && users > 1))
    return term;
  summed.merge(term.indices);
  std::vector<Term> kept;
  for (Term &operand : term.operands) {
    if (!has(operand)) {
      if (term.kind == Term::Product)
        kept.push_back(std::move(operand));
      continue;
    }
    Term inner = isolate(std::move(operand), factor, summed);
    if (term.kind != Term::Product || inner.kind != Term::Product) {
      kept.push_back(std::move(inner));
      continue;
    }
    term.scale = term.scale * inner.scale;
    kept.insert(kept.end(), inner.operands.begin(), inner.operands.end());
  }
  return term.kind == Term::Product ? Term::multiply(term.scale, kept)
                                    : Term::add(kept);
}

Statement isolateFactor(Statement statement, size_t factor) {
  size_t count = statement.factors.size() - statement.conditions;
  if (factor >= count)
    fail("expected a factor below ", count, ", found ", factor);
  Indices summed;
  Term body = isolate(statement.term, factor, summed);
  statement.term = Term::sum(summed, body);
  return statement;
}

Statement deriveProduct(const Statement &statement, size_t factor) {
  return finishDerived(statement.isExtreme() ? statement
                                             : isolateFactor(statement, factor),
                       statement);
}

Statement deriveClear(const Statement &statement) {
  Statement clear = statement;
  clear.term = Term::multiply(0);
  clear.combiner = Statement::Assign;
  return finishDerived(clear, statement);
}

Term addWinnerTest(Statement &statement) {
  Access result = statement.output;
  result.tensor = addName(statement.tensors, statement.tensors[0]);
  return {Term::Equal, {Term::of(result), statement.term.getBody()}};
}

/// Makes each number 1.
static void dropScales(Term &term) {
  term.scale = 1;
  std::for_each(term.operands.begin(), term.operands.end(), dropScales);
}

Statement deriveCount(Statement statement) {
  if (statement.isExtreme())
    statement.term =
        Term::sum(statement.term.indices, addWinnerTest(statement));
  else
    dropScales(statement.term);
  statement.combiner = Statement::Add;
  return prune(statement);
}

std::set<int> substitute(Statement &statement,
                         std::vector<Subscript> &subscripts,
                         const std::map<int64_t, Subscript> &replacements) {
  std::set<int> changed;
  for (Subscript &subscript : subscripts) {
    auto [kind, value] = subscript;
    if (kind == Subscript::Affine)
      for (auto [index, size] : statement.affines[value].steps)
        if (replacements.count(index))
          fail("expected no sparse index in the subscript ",
               statement.str(subscript));
    if (kind == Subscript::Index && replacements.count(value))
      subscript = replacements.at(value);
    if (kind != Subscript::Indirect)
      continue;
    Access lookup = statement.lookups[value];
    changed.merge(substitute(statement, lookup.subscripts, replacements));
    if (lookup == statement.lookups[value])
      continue;
    changed.insert(lookup.tensor);
    subscript.value = statement.lookups.size();
    statement.lookups.push_back(lookup);
  }
  return changed;
}

/// How many times each product of `term` has the tensor, if they agree.
static std::optional<int> findDegree(const Term &term, int tensor) {
  int degree = term.kind == Term::Factor && term.access.tensor == tensor;
  for (const Term &operand : term.operands) {
    std::optional<int> own = findDegree(operand, tensor);
    if (!own || (term.kind == Term::Add && &operand != term.operands.data() &&
                 own != degree))
      return std::nullopt;
    degree = term.kind == Term::Add ? *own : degree + *own;
  }
  return degree;
}

Statement deriveEntries(Statement statement, int tensor, int modes,
                        bool onEntries) {
  std::vector<Subscript> leading;
  auto hasSameModes = [&](const Access &access) {
    return access.subscripts.size() >= modes &&
           std::equal(leading.begin(), leading.end(),
                      access.subscripts.begin());
  };
  bool suits = modes > 0 && findDegree(statement.term, tensor) == 1;
  statement.term.visit([&](const Access &access) {
    if (access.tensor != tensor)
      return;
    suits = suits && hasSameModes(access);
    if (!suits)
      return;
    leading.assign(access.subscripts.begin(),
                   access.subscripts.begin() + modes);
  });
  for (const Statement::Measure &measure : statement.measures)
    suits &= measure.tensor != tensor;
  if (!suits)
    fail("expected a tensor that is one factor of each product, with the same "
         "subscripts on at least ",
         modes, " axes");
  if (onEntries &&
      (!hasSameModes(statement.output) || statement.combiner > Statement::Add))
    fail("expected a sum whose output has the pattern of '",
         statement.tensors[tensor], "'");

  Subscript entry{Subscript::Index, addName(statement.indices, "e")};
  int coords = addName(statement.tensors, statement.tensors[tensor]);
  std::map<int64_t, Subscript> replacements;
  for (int mode = 0; mode < modes; ++mode) {
    auto [kind, index] = leading[mode];
    Subscript lookup{Subscript::Indirect, int64_t(statement.lookups.size())};
    if (kind != Subscript::Index || !replacements.emplace(index, lookup).second)
      fail("expected a different index on each sparse axis of '",
           statement.tensors[tensor], "'");
    statement.lookups.push_back({coords, {{Subscript::Constant, mode}, entry}});
  }
  auto replace = [&](Access &access) {
    std::vector<Subscript> &subscripts = access.subscripts;
    if (access.tensor == tensor || (onEntries && access.tensor == 0)) {
      subscripts.erase(subscripts.begin() + 1, subscripts.begin() + modes);
      subscripts[0] = entry;
    }
    substitute(statement, subscripts, replacements);
  };
  replace(statement.output);
  Indices kept = statement.getIndices(statement.output);
  std::vector<Term> summands;
  for (const Term &summand : statement.term.getSummands()) {
    Term body = summand.getBody();
    Indices summed = summand.indices;
    for (const auto &[index, lookup] : replacements) {
      summed.erase(index);
      if (!statement.getIndices(body).count(index))
        fail("expected no sum over a sparse index of '",
             statement.tensors[tensor], "' within a bracket");
    }
    if (!kept.count(entry.value))
      summed.insert(entry.value);
    body.edit(replace);
    summands.push_back(Term::sum(summed, body));
  }
  statement.term = Term::add(summands);
  return prune(statement);
}

} // namespace insum
