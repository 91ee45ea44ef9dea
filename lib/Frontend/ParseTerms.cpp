//===- ParseTerms.cpp - From the text of a right side to its tree ---------===//

#include "Parser.h"
#include <cmath>
#include <fast_float/fast_float.h>

namespace insum {

using Term = Statement::Term;

static constexpr size_t kMaxFactors = 32;
static constexpr size_t kMaxProducts = 64;
static constexpr size_t kMaxPrimaries = kMaxFactors * kMaxProducts;

/// As Term::call, which would fold numbers before the indices are bound.
static Term makeCall(Builtin builtin, std::vector<Term> operands) {
  Term call = Term::call(builtin);
  call.operands = std::move(operands);
  return call;
}

static Term asProduct(Term operand) {
  return {Term::Product, {std::move(operand)}};
}

Term Parser::parseSum(size_t depth) {
  Term sum{Term::Add, {parseProduct(depth)}};
  while (isAtAnyOf("+-")) {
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
  bool divides = false;
  do {
    size_t start = offset;
    Term factor = parseFactor(depth);
    if (divides)
      factor = asProduct(makeCall(Builtin::Reciprocal, {std::move(factor)}));
    product.scale = product.scale * factor.scale;
    for (Term &operand : factor.operands)
      product.operands.push_back(std::move(operand));
    if (!std::isfinite(product.scale.getReal()))
      failAt(start, "the product of the numbers is too large for f64");
    if (product.operands.size() > kMaxFactors)
      failAt(start, "a product has more than ", kMaxFactors, " factors");
    divides = isAtAnyOf("/");
  } while (consume("*") || consume("/"));
  return product;
}

Term Parser::parseFactor(size_t depth) {
  bool negative = parseSign();
  Term factor = isAtAnyOf(".0123456789") ? Term::multiply(parseNumber())
                                         : asProduct(parsePrimary(depth));
  if (getRest().substr(0, 2) == "**") {
    checkDepth(depth);
    advance(2);
    Term exponent = parseFactor(depth + 1);
    factor = asProduct(
        makeCall(Builtin::Power, {std::move(factor), std::move(exponent)}));
  }
  if (negative)
    factor.scale = -factor.scale;
  return factor;
}

size_t Parser::skipSubscripts(size_t from) const {
  for (size_t open = 0; from < text.size();) {
    char next = text[from++];
    open += (next == '[') - (next == ']');
    if (open == 0)
      break;
  }
  return skipWhitespace(from);
}

/// Its first use as a subscript may be further on.
bool Parser::isAtIndex() const {
  std::string_view name = getName();
  if (auto known = symbols.find(name); known != symbols.end())
    return known->second.role == Role::Index;
  if (isAtLookup() || uses.count(std::string(name)))
    return false;
  int64_t open = 0;
  for (size_t at = offset; at < text.size() && text[at] != ';';) {
    size_t length = measureName(text.substr(at));
    if (open > 0 && text.substr(at, length) == name)
      return true;
    open += (text[at] == '[') - (text[at] == ']');
    at += std::max<size_t>(length, 1);
  }
  return false;
}

/// A tensor may have the name of a function, as no parenthesis follows one.
Term Parser::parsePrimary(size_t depth) {
  if (isAtAnyOf("("))
    return parseBracket(depth);
  std::string_view name = getName();
  if (name.empty())
    failExpecting("a tensor or a number");
  if (++primaries > kMaxPrimaries)
    failAt(offset, "the statement has more than ", kMaxPrimaries, " factors");
  size_t next = skipName(offset);
  if (text.substr(next, 1) == "(")
    return parseCall(depth);
  if (isAtLookup() && text.substr(skipSubscripts(next), 1) == "(")
    return name == "softmax" ? parseSoftmax(depth) : parseReduction(depth);
  if (conditions > 0 && isAtIndex()) {
    Term position{Term::Position};
    position.access.subscripts = {{Subscript::Index, parseIndex()}};
    return position;
  }
  if (name == "inf" && !isAtLookup()) {
    advance(name.size());
    return Term::call(Builtin::Infinity);
  }
  return Term::of(parseAccess(Role::Factor, 0));
}

void Parser::checkDepth(size_t depth) const {
  if (depth == kMaxNesting)
    failAt(offset, "the nesting of parentheses is deeper than ", kMaxNesting);
}

Term Parser::parseBracket(size_t depth) {
  checkDepth(depth);
  advance(1);
  Term sum = parseSum(depth + 1);
  refuseComparison();
  if (!consume(")"))
    failExpecting("an operator or ')'");
  return sum;
}

static std::optional<Builtin> find(std::string_view name,
                                   BuiltinInfo::Kind kind) {
  std::optional<Builtin> found = findBuiltin(name);
  return found && getInfo(*found).kind == kind ? found : std::nullopt;
}

static std::string listFunctions() {
  std::string list;
  for (int each = 0; each <= int(Builtin::Where); ++each)
    list += concat(list.empty() ? "" : ", ", getInfo(Builtin(each)).name);
  return list;
}

Term Parser::parseCall(size_t depth) {
  size_t start = offset;
  std::string_view name = getName();
  advance(name.size());
  if (name == "sum" || name == "softmax" || find(name, BuiltinInfo::Reduction))
    failAt(offset, "expected the indices of ", name, ", as in ", name,
           "[k](...)",
           name == "max" || name == "min"
               ? concat("; to choose between two values, write ", name,
                        "imum(a, b)")
               : "");
  std::optional<Builtin> builtin = find(name, BuiltinInfo::Function);
  if (!builtin)
    failAt(start, "there is no function ", name, "; the functions are ",
           listFunctions());
  checkDepth(depth);
  advance(1);
  std::vector<Term> operands = {builtin == Builtin::Where
                                    ? parseCondition(depth + 1)
                                    : parseSum(depth + 1)};
  size_t arity = getInfo(*builtin).arity;
  while (operands.size() <= arity && consume(","))
    operands.push_back(parseSum(depth + 1));
  if (operands.size() <= arity && !consume(")"))
    failExpecting(operands.size() < arity ? "an operator or ','"
                                          : "an operator or ')'");
  if (operands.size() != arity)
    failAt(start, name, " takes ", arity,
           arity == 1 ? " argument" : " arguments");
  return makeCall(*builtin, std::move(operands));
}

/// A value alone is true where it is not 0.
Term Parser::parseCondition(size_t depth) {
  ++conditions;
  std::vector<Term> sides = {parseSum(depth), Term::multiply(0)};
  Builtin comparison = Builtin::Different;
  // Each comes before any that it starts with.
  for (Builtin each : {Builtin::LessEqual, Builtin::Less, Builtin::GreaterEqual,
                       Builtin::Greater, Builtin::Same, Builtin::Different}) {
    if (consume(getInfo(each).symbol)) {
      comparison = each;
      sides[1] = parseSum(depth);
      break;
    }
  }
  --conditions;
  return makeCall(comparison, std::move(sides));
}

/// The indices of a reduction are new ones, and hide any others of their names.
Term Parser::parseReduction(size_t depth) {
  std::string_view word = getName();
  Term reduction{Term::Sum};
  if (std::optional<Builtin> builtin = find(word, BuiltinInfo::Reduction)) {
    reduction.kind = Term::Reduce;
    reduction.builtin = *builtin;
  } else if (word != "sum") {
    failAt(offset, "there is no reduction ", word,
           "; the reductions are sum, max, min, mean, logsumexp and softmax, "
           "and a product needs its '*'");
  }
  advance(word.size());
  advance(1);
  decltype(symbols) hidden;
  std::map<std::string_view, size_t> places;
  do {
    size_t place = offset;
    std::string_view name = getName();
    if (name.empty())
      failExpecting("an index to reduce over");
    if (!places.emplace(name, place).second)
      failAt(place, "the ", word, " has the index ", name, " twice");
    if (auto outer = symbols.find(name);
        outer != symbols.end() && outer->second.role == Role::Index)
      hidden.insert(symbols.extract(outer));
    reduction.indices.insert(parseIndex());
  } while (consume(","));
  if (!consume("]"))
    failExpecting("',' or ']'");
  reduction.operands = {parseBracket(depth)};
  Indices used = statement.getIndices(reduction.operands[0]);
  for (auto [name, place] : places)
    if (!used.count(symbols.extract(name).mapped().position))
      failAt(place, "nothing in the ", word, " has the index ", name);
  symbols.merge(hidden);
  return reduction;
}

Term Parser::parseSoftmax(size_t depth) {
  advance(getName().size());
  advance(1);
  Term softmax{Term::Softmax};
  std::vector<Subscript> &subscripts = softmax.access.subscripts;
  std::map<int64_t, size_t> places;
  do {
    size_t place = offset;
    if (getName().empty() || isAtLookup())
      failExpecting("an index to normalise along, as in softmax[j] or "
                    "softmax[e by T[e]]");
    int64_t index = parseIndex();
    if (!places.emplace(index, place).second)
      failAt(place, "the softmax has the index ", statement.indices[index],
             " twice");
    subscripts.push_back({Subscript::Index, index});
  } while (consume(","));
  if (getName() == "by") {
    advance(2);
    size_t place = offset;
    if (!isAtLookup())
      failExpecting("an index tensor, as in softmax[e by T[e]](...)");
    subscripts.push_back(parseLookup(1));
    Indices keyed = statement.getIndices(Access{0, {subscripts.back()}});
    if (std::none_of(keyed.begin(), keyed.end(),
                     [&](int64_t index) { return places.count(index); }))
      failAt(place, "the index tensor has none of the softmax's indices");
  }
  if (!consume("]"))
    failExpecting(subscripts.back().kind == Subscript::Index
                      ? "',', 'by' or ']'"
                      : "']' after the one index tensor");
  softmax.operands = {parseBracket(depth)};
  Indices used = statement.getIndices(softmax.operands[0]);
  for (auto [index, place] : places)
    if (!used.count(index))
      failAt(place, "nothing in the softmax has the index ",
             statement.indices[index]);
  return softmax;
}

Number Parser::parseNumber() {
  std::string_view rest = getRest();
  double value = 0;
  auto [end, error] =
      fast_float::from_chars(rest.data(), rest.data() + rest.size(), value);
  if (error == std::errc::invalid_argument)
    failExpecting("a tensor or a number");
  if (!std::isfinite(value))
    failAt(offset, "the number is too large for f64");
  std::string_view spelling = rest.substr(0, end - rest.data());
  advance(spelling.size());
  return spelling.find_first_of(".eE") == spelling.npos
             ? Number::ofDigits(spelling, value)
             : Number(value);
}

} // namespace insum
