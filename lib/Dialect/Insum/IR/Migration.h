//===- Migration.h - Reading what earlier releases stored -----------------===//

#ifndef INSUM_LIB_DIALECT_INSUM_IR_MIGRATION_H
#define INSUM_LIB_DIALECT_INSUM_IR_MIGRATION_H

#include "mlir/IR/DialectImplementation.h"

namespace mlir::insum {

/// Today's form of the attribute that `parser` is at, if it has an older one.
/// That is null after a diagnostic. Bytecode holds attributes as text too.
std::optional<Attribute> migrateAttribute(DialectAsmParser &parser);

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUM_IR_MIGRATION_H
