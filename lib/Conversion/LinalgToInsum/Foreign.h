//===- Foreign.h - Ops of dialects that are not linked --------------------===//
//
// StableHLO, torch-mlir's tm_tensor and IREE's iree_linalg_ext are known only
// by the names of their ops and the text of their attributes. So they may be
// unregistered, or be the host compiler's own.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_LIB_CONVERSION_LINALGTOINSUM_FOREIGN_H
#define INSUM_LIB_CONVERSION_LINALGTOINSUM_FOREIGN_H

#include "insum/Frontend/Statement.h"
#include "mlir/IR/Builders.h"

namespace mlir::insum::raising {

/// "add" for stablehlo.add or mhlo.add, and nothing for another dialect's op.
StringRef getHloName(Operation *op);
std::string readText(Operation *op, StringRef attribute);
/// The numbers after `field =` in the text of an attribute, or all of a list.
SmallVector<int64_t> readNumbers(Operation *op, StringRef attribute,
                                 StringRef field = "");

/// Replaces a simple op of StableHLO, a tensor.gather or an elementwise op on
/// tensors by linalg and tensor ops. Any other op stays.
void rewriteAsLinalg(Operation *op);
/// Why an op of StableHLO stayed.
std::string explainHlo(Operation *op);
/// What an elementwise op computes of one element of each operand, or null.
Value createHloScalar(ImplicitLocOpBuilder &b, Operation *op, ValueRange x);
Value createHloConversion(ImplicitLocOpBuilder &b, Value x, Type type);

/// Combines each element of `updates` with one of `start`. Its loops are the
/// axes of the updates.
struct Scatter {
  /// What subscripts an axis: a loop, or else a number.
  struct Subscript {
    int64_t loop = -1, number = 0;
  };
  static bool is(Operation *op);
  /// Gives nothing, and the reason, for one that no einsum can be.
  static std::optional<Scatter> read(Operation *op, std::string &obstacle);

  Value start, indices, updates;
  /// Of `start`, where a number is a component of the index, and of `indices`,
  /// where it stands for that component.
  SmallVector<Subscript> cell, position;
  ::insum::Statement::Combiner combiner;
  /// Whether an index out of range is dropped, and not undefined.
  bool drops = false;
  bool isSubtracted = false;
};

} // namespace mlir::insum::raising

#endif // INSUM_LIB_CONVERSION_LINALGTOINSUM_FOREIGN_H
