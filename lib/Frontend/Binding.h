//===- Binding.h - Where an index that nothing binds is summed ------------===//

#ifndef INSUM_LIB_FRONTEND_BINDING_H
#define INSUM_LIB_FRONTEND_BINDING_H

#include "insum/Frontend/Statement.h"
#include <variant>

namespace insum {

/// An index that could be summed in two places with different results, and the
/// statement with each.
struct Ambiguity {
  int64_t index;
  std::string inside, outside;
};

/// Gives a statement in which every sum is written out, from one whose term
/// follows the text: an Add of Products, whose operands are Factors, Positions,
/// such Adds, or other nodes of those.
std::variant<Statement, Ambiguity> bindIndices(const Statement &parsed);

} // namespace insum

#endif // INSUM_LIB_FRONTEND_BINDING_H
