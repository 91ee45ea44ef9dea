//===- Parser.cpp - From the text of a program to its statements ----------===//

#include "Parser.h"
#include "Binding.h"
#include <cmath>

namespace insum {

static constexpr size_t kMaxBytes = 65536;
static constexpr size_t kMaxStatements = 64;

std::vector<Statement> Parser::parseProgram() {
  std::vector<Statement> statements;
  do {
    if (statements.size() == kMaxStatements)
      failAt(offset, "the program has more than ", kMaxStatements,
             " statements");
    statements.push_back(parseStatement());
  } while (offset != text.size());
  return statements;
}

Statement Parser::parseStatement() {
  size_t start = offset;
  statement = {};
  symbols.clear();
  indexPlaces.clear();
  primaries = 0;
  if (getName().empty())
    failExpecting("the name of the output");
  if (getName() == "inf" && !isAtLookup())
    failAt(offset, "inf is infinity; write inf[] for a scalar of that name");
  statement.output = parseAccess(Role::Output, 0);
  bool subtracts = parseCombiner();
  statement.term = parseSum(0);
  statement.text = text.substr(start, previousEnd - start);
  parseSeparator();
  if (subtracts)
    for (Term &product : statement.term.operands)
      product.scale = -product.scale;
  return bind();
}

bool Parser::parseCombiner() {
  if (consume("-=")) {
    statement.combiner = Statement::Add;
    return true;
  }
  constexpr const char *kSpellings[] = {"=", "+=", "max=", "min=", "mean="};
  for (const char *const &spelling : kSpellings) {
    if (consume(spelling)) {
      statement.combiner = Statement::Combiner(&spelling - kSpellings);
      return false;
    }
  }
  failExpecting("'=', '+=', '-=', 'max=', 'min=' or 'mean='");
}

void Parser::refuseComparison() const {
  if (isAtAnyOf("<>") || text.substr(offset, 2) == "==" ||
      text.substr(offset, 2) == "!=")
    failAt(offset, "a comparison goes inside where, as in where(a < b, 1, 0); "
                   "to combine two, nest one where in another");
}

/// A new line ends only a statement that is whole, so one may span several.
void Parser::parseSeparator() {
  bool isParted =
      text.find_first_of("\n\r", previousEnd) < offset && !getName().empty();
  while (consume(";"))
    isParted = true;
  if (!isParted)
    refuseComparison();
  if (!isParted && offset != text.size())
    failExpecting("an operator or the end of the statement");
}

Statement Parser::bind() const {
  Indices measured = statement.getIndices(statement.output);
  statement.term.visit([&](const Access &access) {
    measured.merge(statement.getIndices(access));
  });
  for (const Access &lookup : statement.lookups)
    measured.merge(statement.getIndices(lookup));
  for (size_t index = 0; index < statement.indices.size(); ++index)
    if (!measured.count(index))
      failAt(indexPlaces[index], "the index ", statement.indices[index],
             " has no extent, as it subscripts no tensor");

  std::variant<Statement, Ambiguity> bound = bindIndices(statement);
  if (const auto *doubt = std::get_if<Ambiguity>(&bound))
    fail("the index ", statement.indices[doubt->index],
         " could be summed inside or outside its bracket, with different "
         "results",
         underline(text, indexPlaces[doubt->index]), "\nwrite one of\n  ",
         doubt->inside, "\n  ", doubt->outside);
  if (std::get<Statement>(bound).term.any([](const Term &node) {
        return !std::isfinite(node.scale.getReal());
      }))
    fail("the statement's numbers combine to one that is too large for f64");
  return std::get<Statement>(std::move(bound));
}

Program Program::parse(std::string_view text,
                       const std::vector<std::string> &outputs) {
  if (text.size() > kMaxBytes)
    fail("the text has ", text.size(), " bytes, more than the limit of ",
         kMaxBytes);
  Program program{std::string(text), Parser(text).parseProgram()};
  std::vector<std::string> &tensors = program.tensors;
  std::set<std::string> made;
  for (const Statement &statement : program.statements)
    made.insert(statement.tensors[0]);
  auto add = [&](const std::string &name) -> size_t {
    size_t position =
        std::find(tensors.begin(), tensors.end(), name) - tensors.begin();
    if (position == tensors.size())
      tensors.push_back(name);
    return position;
  };

  for (const std::string &name : outputs) {
    if (!made.count(name))
      fail("the output '", name, "' is the left side of no statement");
    if (size_t known = tensors.size(); add(name) < known)
      fail("the output '", name, "' is listed twice");
  }
  if (outputs.empty())
    add(program.statements.back().tensors[0]);
  program.numOutputs = tensors.size();
  for (const Statement &statement : program.statements)
    for (const std::string &name : statement.tensors)
      if (!made.count(name))
        add(name);
  program.numOperands = tensors.size();
  for (const Statement &statement : program.statements) {
    std::vector<int> &numbers = program.numbers.emplace_back();
    for (const std::string &name : statement.tensors)
      numbers.push_back(add(name));
  }
  return program;
}

Statement Statement::parse(std::string_view text) {
  Program program = Program::parse(text);
  if (program.statements.size() > 1)
    fail("expected one statement, found ", program.statements.size());
  return std::move(program.statements[0]);
}

} // namespace insum
