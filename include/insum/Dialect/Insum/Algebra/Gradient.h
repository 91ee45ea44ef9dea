//===- Gradient.h - The gradient of a statement, as a statement -----------===//

#ifndef INSUM_DIALECT_INSUM_ALGEBRA_GRADIENT_H
#define INSUM_DIALECT_INSUM_ALGEBRA_GRADIENT_H

#include "insum/Frontend/Statement.h"

namespace insum {

/// What insum-differentiate makes of an expression. It adds the gradient of one
/// factor to a new tensor, and the old output stands for its own gradient.
Statement differentiate(const Statement &statement, size_t factor);

} // namespace insum

#endif // INSUM_DIALECT_INSUM_ALGEBRA_GRADIENT_H
