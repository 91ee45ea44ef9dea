//===- Derive.h - Statements that are made from another -------------------===//
//
// These only rearrange the syntax tree. A tensor that a result shares with its
// source keeps its name, and a new one gets a name that the source lacks.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_FRONTEND_DERIVE_H
#define INSUM_FRONTEND_DERIVE_H

#include "insum/Frontend/Statement.h"

namespace insum {

/// Appends `name`, with primes if `names` has it, and gives its position.
int addName(std::vector<std::string> &names, std::string name);

/// Keeps what the output and the factors refer to, numbered as a parser would.
Statement prune(const Statement &statement);

/// The product of a sum that has this factor, whose position in it is then left
/// in `factor`.
Statement deriveProduct(const Statement &statement, size_t &factor);

/// Zeroes the cells that the left side addresses.
Statement deriveClear(Statement statement);

/// Under max= and min=, counts the terms that equal a new tensor, the result.
/// Otherwise it is the same product under +=, which counts if its factors
/// are 1.
Statement deriveCount(Statement statement);

/// Puts a list of entries in place of a tensor with `modes` sparse axes. Its
/// name now stands for the values, and a new tensor of modes by entries has the
/// coordinates. The left side then addresses only the cells that have a term.
/// With `onEntries`, the output's leading subscripts must be those of the
/// sparse axes, and it becomes the values of a result with the same
/// coordinates.
Statement deriveEntries(Statement statement, int tensor, int modes,
                        bool onEntries = false);

} // namespace insum

#endif // INSUM_FRONTEND_DERIVE_H
