//===- Binding.h - Where an index that nothing binds is summed ------------===//

#ifndef INSUM_LIB_FRONTEND_BINDING_H
#define INSUM_LIB_FRONTEND_BINDING_H

#include "insum/Frontend/Statement.h"

namespace insum {

/// Gives a statement in which every sum is written out, from one whose term
/// follows the text: an Add of Products, whose operands are Factors, such Adds,
/// or Sums of them. Throws, with both spellings, if an index could be summed in
/// two places with different results.
Statement bindIndices(const Statement &parsed);

} // namespace insum

#endif // INSUM_LIB_FRONTEND_BINDING_H
