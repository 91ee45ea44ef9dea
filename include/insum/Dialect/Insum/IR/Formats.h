//===- Formats.h - The dialect's types as the runtime knows them ----------===//
//
// These are apart from Insum.h, so that code which is `using namespace mlir`
// can include that and write `insum::EinsumOp`.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_DIALECT_INSUM_IR_FORMATS_H
#define INSUM_DIALECT_INSUM_IR_FORMATS_H

#include "insum/Dialect/Insum/IR/Insum.h"
#include "insum/Format/Format.h"
#include "insum/Target/Target.h"

namespace mlir::insum {

using ::insum::DType;
using ::insum::Field;

/// A boolean is an i8.
Type getElementType(MLIRContext *context, DType dtype);
/// What holds `element` at run time, if anything does.
std::optional<DType> findDType(Type element);

/// The parameters of either sparse type; `block` is empty for GroupCOO.
struct SparseFormat : ::insum::Format {
  RankedTensorType tensor;
  int64_t denseAxes = 0;

  /// Returns nothing unless `type` is sparse.
  static std::optional<SparseFormat> of(Type type);
  Type getType() const;
  int64_t getNumModes() const { return tensor.getRank() - denseAxes; }
  /// The position of the first `field` among the results of `insum.unpack`.
  size_t find(Field field) const { return Format::find(field, getNumModes()); }
  /// The arrays of integers that come before the values.
  int64_t getNumCoordinateArrays() const {
    return find(Field::Values) - find(Field::GroupCoordinates);
  }
  /// The types of those results. The format must have been chosen.
  SmallVector<Type> getPartTypes() const;
};

using ::insum::Target;
/// As Target::lookUp, but reports an unknown name at `loc`.
FailureOr<Target> lookUpTarget(StringRef name, Location loc,
                               bool mayBeCpu = true);

} // namespace mlir::insum

#endif // INSUM_DIALECT_INSUM_IR_FORMATS_H
