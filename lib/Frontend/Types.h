//===- Types.h - The element types that a statement may have --------------===//

#ifndef INSUM_LIB_FRONTEND_TYPES_H
#define INSUM_LIB_FRONTEND_TYPES_H

#include "insum/Frontend/Statement.h"

namespace insum {

/// Throws unless the inputs suit their roles and an output of type `output`.
void checkTypes(const Statement &statement,
                const std::vector<OperandType> &types, DType output);

} // namespace insum

#endif // INSUM_LIB_FRONTEND_TYPES_H
