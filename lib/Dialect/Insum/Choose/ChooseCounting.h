//===- ChooseCounting.h - The schedule of a count of index values ---------===//

#ifndef INSUM_LIB_DIALECT_INSUM_CHOOSE_CHOOSECOUNTING_H
#define INSUM_LIB_DIALECT_INSUM_CHOOSE_CHOOSECOUNTING_H

#include "insum/Dialect/Insum/IR/Accesses.h"

namespace mlir::insum {

/// For a statement with no factor, whose output is a few buckets, on a GPU.
ScheduleAttr chooseCounting(const Accesses &accesses);

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUM_CHOOSE_CHOOSECOUNTING_H
