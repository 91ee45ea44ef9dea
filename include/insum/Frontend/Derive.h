//===- Derive.h - Statements that are made from another -------------------===//
//
// These only rearrange the syntax tree. A tensor that a result shares with its
// source keeps its name, and a new one gets a name that the source lacks.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_FRONTEND_DERIVE_H
#define INSUM_FRONTEND_DERIVE_H

#include "insum/Frontend/Statement.h"
#include <map>

namespace insum {

/// Appends `name`, with primes if `names` has it, and gives its position.
int addName(std::vector<std::string> &names, std::string name);

/// The terms that depend on this factor, with the sums around it moved to the
/// root. It is not pruned, so each leaf still has its number among the factors.
Statement isolateFactor(Statement statement, size_t factor);

/// Prunes a statement that is numbered as `source` is, and keeps the extent of
/// each index that it no longer has as a plain subscript.
Statement finishDerived(Statement derived, const Statement &source);

/// `isolateFactor`, finished.
Statement deriveProduct(const Statement &statement, size_t factor);

/// 1 at the terms of an extreme that equal a new tensor, the result.
Statement::Term addWinnerTest(Statement &statement);

/// Zeroes the cells that the left side addresses.
Statement deriveClear(const Statement &statement);

/// Under max= and min=, counts the terms that equal a new tensor, the result.
/// Otherwise it is the same product under +=, which counts if its factors
/// are 1.
Statement deriveCount(Statement statement);

/// Puts `replacements` in place of those indices, in `subscripts` and in new
/// lookups of `statement`. Gives the index tensors of those.
std::set<int>
substitute(Statement &statement, std::vector<Statement::Subscript> &subscripts,
           const std::map<int64_t, Statement::Subscript> &replacements);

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
