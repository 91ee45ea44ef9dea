//===- Insum.h - The Insum dialect ----------------------------------------===//

#ifndef INSUM_DIALECT_INSUM_IR_INSUM_H
#define INSUM_DIALECT_INSUM_IR_INSUM_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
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

/// The parameters of either sparse type; `block` is empty for GroupCOO.
struct SparseFormat {
  RankedTensorType tensor;
  SmallVector<int64_t> block;
  int64_t dense = 0;
  int64_t group = 0;
  int64_t mode = -1;
  int64_t bits = 32;
  bool complete = false;
  int64_t run = 0;
  int64_t split = 0;
  bool ordered = false;
  int64_t panel = 1;
  bool twoOfFour = false;
  bool uniform = false;
  int64_t gang = 0;
  SmallVector<int64_t, 2> wave;

  /// Returns nothing unless `type` is sparse.
  static std::optional<SparseFormat> of(Type type);
  Type getType() const;
  bool isChosen() const { return group > 0 && mode >= 0; }
  int64_t getNumModes() const { return tensor.getRank() - dense; }
  /// The arrays of integers that come before the values.
  int64_t getNumCoordinateArrays() const {
    return getNumModes() + (panel > 1 || twoOfFour);
  }
  /// The types of the modes' extents and of the arrays, as `insum.unpack`
  /// gives them. The format must have been chosen.
  SmallVector<Type> getPartTypes() const;
};

inline bool isExtreme(Combiner combiner) {
  return combiner == Combiner::Max || combiner == Combiner::Min;
}
/// What leaves every value as it is under `combiner`: -0 or an infinity.
double getIdentity(Combiner combiner);

/// The shape and element type of a dense or a sparse operand.
ShapedType getShapedType(Type type);

} // namespace mlir::insum

#endif // INSUM_DIALECT_INSUM_IR_INSUM_H
