//===- Bitmap.h - Which two cells of each four are stored -----------------===//

#ifndef INSUM_DIALECT_INSUM_IR_BITMAP_H
#define INSUM_DIALECT_INSUM_IR_BITMAP_H

#include "mlir/IR/Builders.h"

namespace mlir::insum {

/// The cells that one word of a bitmap covers.
constexpr int64_t kBitmapCells = 32;

/// The value, an i32, that an index tensor with the fact `bitmap` has at the
/// index `cell`, where it holds `word`.
Value findInBitmap(ImplicitLocOpBuilder &b, Value word, Value cell);

/// The word as the sparse instructions take it: two positions in each four
/// bits, in increasing order, such that `findInBitmap` picks the right one.
Value convertToMetadata(ImplicitLocOpBuilder &b, Value word);

} // namespace mlir::insum

#endif // INSUM_DIALECT_INSUM_IR_BITMAP_H
