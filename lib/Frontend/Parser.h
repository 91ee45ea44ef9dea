//===- Parser.h - From the text of a program to its syntax trees ----------===//
//
// Recursive descent, with one function for each rule:
//
//   program    = statement ((";" | new line) statement)*
//   statement  = access combiner sum
//   combiner   = "=" | "+=" | "-=" | "max=" | "min=" | "mean="
//   sum        = product (sign product)*
//   product    = factor (("*" | "/") factor)*
//   factor     = sign? primary ("**" factor)?
//   primary    = number | "inf" | access | call | reduction? "(" sum ")"
//   call       = name "(" condition? sum ("," sum)* ")"
//   condition  = sum (comparison sum)? ","
//   reduction  = name "[" name ("," name)* ("by" access)? "]"
//   access     = name ("[" (subscript ("," subscript)*)? "]")?
//   subscript  = name "[" ... "]" | sign? step (sign step)*
//   step       = integer ("*" name)? | name ("*" integer)?
//
// A tree follows the text, with an Add for each sum and a Product for each
// product, until `bindIndices` has placed the sums that the text leaves out.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_LIB_FRONTEND_PARSER_H
#define INSUM_LIB_FRONTEND_PARSER_H

#include "Source.h"
#include "insum/Frontend/Program.h"
#include "insum/Support/Error.h"
#include <map>

namespace insum {

class Parser {
public:
  explicit Parser(std::string_view text) : text(text) { advance(0); }

  std::vector<Statement> parseProgram();

private:
  using Access = Statement::Access;
  using Subscript = Statement::Subscript;
  using Term = Statement::Term;

  static constexpr size_t kMaxNesting = 16;
  static constexpr std::string_view kWhitespace = " \t\n\r\f\v";

  enum class Role { Output, Factor, Lookup, Index };
  /// What the first use of a name in a statement has settled.
  struct Symbol {
    Role role;
    /// In `indices` or `tensors`.
    int position;
  };
  /// The first use of a tensor in the program.
  struct Use {
    size_t place, rank;
    bool isRead;
  };

  // Parser.cpp
  Statement parseStatement();
  /// Gives whether the right side is subtracted.
  bool parseCombiner();
  void parseSeparator();
  void refuseComparison() const;
  Statement bind() const;

  // ParseTerms.cpp
  Term parseSum(size_t depth);
  Term parseProduct(size_t depth);
  /// A product of one operand, or of none if it is a number.
  Term parseFactor(size_t depth);
  Term parsePrimary(size_t depth);
  void checkDepth(size_t depth) const;
  Term parseBracket(size_t depth);
  Term parseCall(size_t depth);
  Term parseCondition(size_t depth);
  Term parseReduction(size_t depth);
  Term parseSoftmax(size_t depth);
  Number parseNumber();
  /// Gives whether there was a minus.
  bool parseSign() { return !consume("+") && consume("-"); }
  /// Whether the name at hand is that of an index of this statement.
  bool isAtIndex() const;
  /// Where the subscripts that open at `from` have closed.
  size_t skipSubscripts(size_t from) const;

  // ParseAccesses.cpp
  Access parseAccess(Role role, size_t depth);
  Subscript parseSubscript(size_t depth);
  void parseStep(Statement::Affine &affine, bool negative);
  int64_t parseIndex();
  int64_t parseInteger();
  bool isAtLookup() const {
    return !getName().empty() && text.substr(skipName(offset), 1) == "[";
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
  size_t skipName(size_t from) const {
    return skipWhitespace(from + measureName(text.substr(from)));
  }
  std::string_view getRest() const { return text.substr(offset); }
  /// Empty unless a name is at hand.
  std::string_view getName() const {
    return text.substr(offset, measureName(getRest()));
  }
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
  size_t offset = 0, previousEnd = 0;
  std::map<std::string, Use> uses;

  // These are of the statement at hand.
  Statement statement;
  std::map<std::string_view, Symbol> symbols;
  /// Where each index is first used.
  std::vector<size_t> indexPlaces;
  size_t primaries = 0;
  /// How many comparisons are open.
  size_t conditions = 0;
};

} // namespace insum

#endif // INSUM_LIB_FRONTEND_PARSER_H
