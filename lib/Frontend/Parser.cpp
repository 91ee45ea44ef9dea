//===- Parser.cpp - From the text of a statement to its syntax tree -------===//
//
// Recursive descent, with one function for each rule:
//
//   statement  = access combiner sum
//   combiner   = "=" | "+=" | "-=" | "max=" | "min=" | "mean="
//   sum        = product (sign product)*
//   product    = factor ("*" factor)*
//   factor     = sign? (number | access | reduction? "(" sum ")")
//   reduction  = "sum" "[" name ("," name)* "]"
//   access     = name ("[" (subscript ("," subscript)*)? "]")?
//   subscript  = name "[" ... "]" | sign? step (sign step)*
//   step       = integer ("*" name)? | name ("*" integer)?
//
// The tree follows the text, with an Add for each sum and a Product for each
// product, until `bindIndices` has placed the sums that the text leaves out.
//
//===----------------------------------------------------------------------===//

#include "Binding.h"
#include "Source.h"
#include "insum/Support/Error.h"
#include <algorithm>
#include <charconv>
#include <cmath>
#include <fast_float/fast_float.h>
#include <map>

namespace insum {
namespace {

using Access = Statement::Access;
using Subscript = Statement::Subscript;
using Term = Statement::Term;

constexpr size_t kMaxBytes = 65536;
constexpr size_t kMaxNesting = 16;
constexpr size_t kMaxIndices = 32;
constexpr size_t kMaxFactors = 32;
constexpr size_t kMaxProducts = 64;
constexpr size_t kMaxAccesses = kMaxFactors * kMaxProducts;
constexpr size_t kMaxLookups = 64;
constexpr size_t kMaxRank = 16;

constexpr std::string_view kWhitespace = " \t\n\r\f\v";

enum class Role { Output, Factor, Lookup, Index };

class Parser {
public:
  explicit Parser(std::string_view text) : text(text) { advance(0); }

  Statement parseStatement();

private:
  /// What the first use of a name has settled.
  struct Symbol {
    Role role;
    /// In `indices` or `tensors`.
    int position;
    std::optional<size_t> rank;
  };

  /// Gives whether the right side is subtracted.
  bool parseCombiner();
  Term parseSum(size_t depth);
  Term parseProduct(size_t depth);
  /// Multiplies `product` by the next factor.
  void parseFactor(Term &product, size_t depth);
  Term parseBracket(size_t depth);
  bool isAtReduction() const;
  Term parseReduction(size_t depth);
  Number parseNumber(size_t start);
  /// Gives whether there was a minus.
  bool parseSign();
  Access parseAccess(Role role, size_t depth);
  Subscript parseSubscript(size_t depth);
  void parseStep(Statement::Affine &affine, bool negative);
  int64_t parseIndex();
  int64_t parseInteger();
  bool isAtLookup() const {
    size_t length = measureName(getRest());
    return length && text.substr(skipWhitespace(offset + length), 1) == "[";
  }
  Subscript parseLookup(size_t depth);
  Symbol &parseName(Role role);

  /// Moves past `bytes` and any whitespace, so `offset` is always at a token.
  void advance(size_t bytes) {
    previousEnd = offset + bytes;
    offset = skipWhitespace(previousEnd);
  }
  size_t skipWhitespace(size_t from) const {
    return std::min(text.find_first_not_of(kWhitespace, from), text.size());
  }
  std::string_view getRest() const { return text.substr(offset); }
  bool isAtAnyOf(std::string_view characters) const {
    return offset < text.size() &&
           characters.find(text[offset]) != std::string_view::npos;
  }
  bool consume(std::string_view token) {
    if (getRest().substr(0, token.size()) != token)
      return false;
    advance(token.size());
    return true;
  }

  template <typename... Parts>
  [[noreturn]] void failAt(size_t where, const Parts &...parts) const {
    fail(parts..., underline(text, where));
  }
  [[noreturn]] void failExpecting(std::string_view expected) const {
    // The end of the text may be on a blank line, where a caret says nothing.
    failAt(offset == text.size() ? previousEnd : offset, "expected ", expected,
           ", found ", describeToken(getRest()));
  }

  std::string_view text;
  size_t offset = 0, previousEnd = 0, accesses = 0;
  std::map<std::string_view, Symbol> symbols;
  Statement statement;
};

} // namespace

Statement Parser::parseStatement() {
  statement.text = text;
  if (!measureName(getRest()))
    failExpecting("the name of the output");
  statement.output = parseAccess(Role::Output, 0);
  bool subtracts = parseCombiner();
  statement.term = parseSum(0);
  if (offset != text.size())
    failExpecting("'*', '+', '-' or the end of the statement");
  if (subtracts)
    for (Term &product : statement.term.operands)
      product.scale = -product.scale;
  Statement bound = bindIndices(statement);
  if (bound.term.any([](const Term &node) {
        return !std::isfinite(node.scale.getReal());
      }))
    fail("the statement's numbers combine to one that is too large for f64");
  return bound;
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

bool Parser::parseSign() { return !consume("+") && consume("-"); }

Term Parser::parseSum(size_t depth) {
  Term sum{Term::Add, {parseProduct(depth)}};
  while (isAtAnyOf("+-")) {
    if (statement.combiner > Statement::Add)
      failAt(offset, "max=, min= and mean= take one product, not a sum",
             depth > 0
                 ? ", even in a bracket; compute that in a statement of its own"
                 : "");
    if (sum.operands.size() == kMaxProducts)
      failAt(offset, "a sum has more than ", kMaxProducts, " products");
    bool negative = parseSign();
    Term &product = sum.operands.emplace_back(parseProduct(depth));
    if (negative)
      product.scale = -product.scale;
  }
  return sum;
}

Term Parser::parseProduct(size_t depth) {
  Term product;
  do {
    size_t start = offset;
    parseFactor(product, depth);
    if (!std::isfinite(product.scale.getReal()))
      failAt(start, "the product of the numbers is too large for f64");
    if (product.operands.size() > kMaxFactors)
      failAt(start, "a product has more than ", kMaxFactors, " factors");
  } while (consume("*"));
  return product;
}

void Parser::parseFactor(Term &product, size_t depth) {
  size_t start = offset;
  if (parseSign())
    product.scale = -product.scale;
  if (isAtAnyOf(".0123456789")) {
    product.scale = product.scale * parseNumber(start);
  } else if (isAtAnyOf("(")) {
    product.operands.push_back(parseBracket(depth));
  } else if (isAtReduction()) {
    product.operands.push_back(parseReduction(depth));
  } else if (!measureName(getRest())) {
    failExpecting("a tensor or a number");
  } else if (++accesses > kMaxAccesses) {
    failAt(offset, "the statement has more than ", kMaxAccesses, " factors");
  } else {
    product.operands.push_back(Term::of(parseAccess(Role::Factor, 0)));
  }
}

Term Parser::parseBracket(size_t depth) {
  if (depth == kMaxNesting)
    failAt(offset, "the nesting of parentheses is deeper than ", kMaxNesting);
  advance(1);
  Term sum = parseSum(depth + 1);
  if (!consume(")"))
    failExpecting("'*', '+', '-' or ')'");
  return sum;
}

/// A tensor may be called `sum` too, but no parenthesis follows an access.
bool Parser::isAtReduction() const {
  if (getRest().substr(0, measureName(getRest())) != "sum")
    return false;
  size_t next = skipWhitespace(offset + 3);
  if (text.substr(next, 1) == "[")
    next = skipWhitespace(std::min(text.find(']', next), text.size()) + 1);
  return text.substr(next, 1) == "(";
}

/// The indices of a reduction are new ones, and hide any others of their names.
Term Parser::parseReduction(size_t depth) {
  size_t start = offset;
  if (statement.combiner > Statement::Add)
    failAt(start, "max=, min= and mean= take one product, with no sum in it; "
                  "compute the sum in a statement of its own");
  advance(3);
  if (!consume("["))
    failExpecting("the indices to sum over, as in sum[k](...)");
  Term sum{Term::Sum};
  decltype(symbols) hidden;
  std::map<std::string_view, size_t> places;
  do {
    size_t place = offset;
    std::string_view name = text.substr(offset, measureName(getRest()));
    if (name.empty())
      failExpecting("an index to sum over");
    if (!places.emplace(name, place).second)
      failAt(place, "the sum has the index ", name, " twice");
    if (auto outer = symbols.find(name);
        outer != symbols.end() && outer->second.role == Role::Index)
      hidden.insert(symbols.extract(outer));
    sum.indices.insert(parseIndex());
  } while (consume(","));
  if (!consume("]"))
    failExpecting("',' or ']'");
  sum.operands = {parseBracket(depth)};
  Indices used = statement.getIndices(sum.operands[0]);
  for (auto [name, place] : places)
    if (!used.count(symbols.extract(name).mapped().position))
      failAt(place, "nothing in the sum has the index ", name);
  symbols.merge(hidden);
  return sum;
}

Number Parser::parseNumber(size_t start) {
  std::string_view rest = getRest();
  double value = 0;
  auto [end, error] =
      fast_float::from_chars(rest.data(), rest.data() + rest.size(), value);
  if (error == std::errc::invalid_argument)
    failExpecting("a tensor or a number");
  if (!std::isfinite(value))
    failAt(start, "the number is too large for f64");
  std::string_view spelling = rest.substr(0, end - rest.data());
  advance(spelling.size());
  return spelling.find_first_of(".eE") == spelling.npos
             ? Number::ofDigits(spelling, value)
             : Number(value);
}

Access Parser::parseAccess(Role role, size_t depth) {
  size_t start = offset;
  Symbol &symbol = parseName(role);
  Access access{symbol.position, {}};
  if (consume("[") && !consume("]")) {
    do {
      size_t subscriptStart = offset;
      access.subscripts.push_back(parseSubscript(depth));
      if (access.subscripts.size() > kMaxRank)
        failAt(subscriptStart, "a tensor's rank may be at most ", kMaxRank);
    } while (consume(","));
    if (!consume("]"))
      failExpecting("',' or ']'");
  }
  size_t rank = access.subscripts.size();
  if (symbol.rank.value_or(rank) != rank)
    failAt(start, statement.tensors[access.tensor], " has ", rank,
           rank == 1 ? " subscript" : " subscripts", " here but ", *symbol.rank,
           " elsewhere");
  symbol.rank = rank;
  return access;
}

static constexpr const char *kNoLookupInSum =
    "an index tensor cannot take part in a subscript's arithmetic";

Subscript Parser::parseSubscript(size_t depth) {
  if (isAtLookup()) {
    Subscript lookup = parseLookup(depth + 1);
    if (isAtAnyOf("+-*"))
      failAt(offset, kNoLookupInSum);
    return lookup;
  }
  size_t start = offset;
  Statement::Affine affine;
  do
    parseStep(affine, parseSign());
  while (isAtAnyOf("+-"));
  if (affine.steps.empty() && affine.offset < 0)
    failAt(start, "a constant subscript must be a non-negative integer");
  if (affine.steps.empty())
    return {Subscript::Constant, affine.offset};
  // `i+0` stays affine, so that it can stop short of the end of its axis.
  if (previousEnd == start + measureName(text.substr(start)))
    return {Subscript::Index, affine.steps[0].index};
  statement.affines.push_back(std::move(affine));
  return {Subscript::Affine, int64_t(statement.affines.size() - 1)};
}

void Parser::parseStep(Statement::Affine &affine, bool negative) {
  size_t start = offset;
  int64_t index = -1, size = 1;
  if (isAtAnyOf("0123456789")) {
    size = parseInteger();
    if (consume("*"))
      index = parseIndex();
  } else {
    index = parseIndex();
    if (consume("*"))
      size = parseInteger();
  }
  if (negative)
    size = -size;
  if (index < 0) {
    if (__builtin_add_overflow(affine.offset, size, &affine.offset))
      failAt(start, "the subscript is too large for i64");
    return;
  }
  if (size == 0)
    failAt(start, "an index in a subscript cannot be multiplied by 0");
  for (const auto &step : affine.steps)
    if (step.index == index)
      failAt(start, "the subscript has the index ", statement.indices[index],
             " twice");
  affine.steps.push_back({index, size});
}

int64_t Parser::parseIndex() {
  size_t start = offset;
  if (!measureName(getRest()))
    failExpecting("an index, a non-negative integer or an index tensor");
  if (isAtLookup())
    failAt(start, kNoLookupInSum);
  int position = parseName(Role::Index).position;
  if (position >= kMaxIndices &&
      std::set(statement.indices.begin(), statement.indices.end()).size() >
          kMaxIndices)
    failAt(start, "the statement has more than ", kMaxIndices, " indices");
  return position;
}

int64_t Parser::parseInteger() {
  if (!isAtAnyOf("0123456789"))
    failExpecting("an integer to multiply the index by");
  std::string_view rest = getRest();
  int64_t value = 0;
  auto [end, error] =
      std::from_chars(rest.data(), rest.data() + rest.size(), value);
  if (error != std::errc())
    failAt(offset, "the subscript is too large for i64");
  advance(end - rest.data());
  return value;
}

Subscript Parser::parseLookup(size_t depth) {
  size_t start = offset;
  if (depth > kMaxNesting)
    failAt(start, "the nesting of subscripts is deeper than ", kMaxNesting);
  Access access = parseAccess(Role::Lookup, depth);
  std::vector<Access> &lookups = statement.lookups;
  for (size_t known = 0; known < lookups.size(); ++known)
    if (lookups[known] == access)
      return {Subscript::Indirect, int64_t(known)};
  if (lookups.size() == kMaxLookups)
    failAt(start, "the statement has more than ", kMaxLookups,
           " lookups in index tensors");
  lookups.push_back(std::move(access));
  return {Subscript::Indirect, int64_t(lookups.size() - 1)};
}

Parser::Symbol &Parser::parseName(Role role) {
  std::string_view name = text.substr(offset, measureName(getRest()));
  std::vector<std::string> &names =
      role == Role::Index ? statement.indices : statement.tensors;
  auto [entry, isNew] =
      symbols.try_emplace(name, Symbol{role, int(names.size())});
  if (isNew)
    names.emplace_back(name);

  Role earlier = entry->second.role;
  if (earlier != role) {
    if (earlier == Role::Index || role == Role::Index)
      failAt(offset, name, " is used both as a tensor and as an index");
    if (earlier == Role::Output)
      failAt(offset, "the output ", name,
             " is also read, and an output may not overlap an input");
    failAt(offset, name, " is used both as a factor and as a subscript");
  }
  advance(name.size());
  return entry->second;
}

Statement Statement::parse(std::string_view text) {
  if (text.size() > kMaxBytes)
    fail("the statement has ", text.size(), " bytes, more than the limit of ",
         kMaxBytes);
  return Parser(text).parseStatement();
}

} // namespace insum
