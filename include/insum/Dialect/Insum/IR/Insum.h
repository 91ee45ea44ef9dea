//===- Insum.h - The Insum dialect ----------------------------------------===//

#ifndef INSUM_DIALECT_INSUM_IR_INSUM_H
#define INSUM_DIALECT_INSUM_IR_INSUM_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/SCF/IR/DeviceMappingInterface.h"
#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpDefinition.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "insum/Dialect/Insum/IR/InsumDialect.h.inc"
#include "insum/Dialect/Insum/IR/InsumEnums.h.inc"

#define GET_ATTRDEF_CLASSES
#include "insum/Dialect/Insum/IR/InsumAttrs.h.inc"

#define GET_TYPEDEF_CLASSES
#include "insum/Dialect/Insum/IR/InsumTypes.h.inc"

#define GET_OP_CLASSES
#include "insum/Dialect/Insum/IR/InsumOps.h.inc"

namespace mlir::insum {

inline bool isExtreme(Combiner combiner) {
  return combiner == Combiner::Max || combiner == Combiner::Min;
}
/// What leaves every value as it is under `combiner`: -0 or an infinity.
double getIdentity(Combiner combiner);

/// The shape and element type of a dense or a sparse operand.
ShapedType getShapedType(Type type);

} // namespace mlir::insum

#endif // INSUM_DIALECT_INSUM_IR_INSUM_H
