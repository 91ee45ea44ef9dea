//===- HostBuilder.h - Builds the function that launches kernels ----------===//

#ifndef INSUM_LIB_DIALECT_INSUM_LOWERING_HOSTBUILDER_H
#define INSUM_LIB_DIALECT_INSUM_LOWERING_HOSTBUILDER_H

#include "Dialect/Insum/Analysis/Statements.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::insum::host {

/// An axis of a buffer, or a static length.
struct Length {
  int64_t size;
  Value buffer = {};
  unsigned axis = 0;

  static Length of(Value buffer, unsigned axis) {
    // A view of the workspace has the length that it was given.
    auto type = cast<MemRefType>(buffer.getType());
    if (auto view = buffer.getDefiningOp<memref::ViewOp>();
        view && type.isDynamicDim(axis)) {
      auto size = view.getSizes()[type.getDynamicDimIndex(axis)]
                      .getDefiningOp<memref::DimOp>();
      if (size && size.getConstantIndex())
        return of(size.getSource(), *size.getConstantIndex());
    }
    return {cast<ShapedType>(buffer.getType()).getDimSize(axis), buffer, axis};
  }
  static Length of(const Accesses &accesses, unsigned index) {
    auto axis = accesses.findAxis(index);
    return axis ? of(accesses.all[axis->first].value, axis->second)
                : Length{accesses.getStaticExtent(index)};
  }
};
SmallVector<Length> getLengths(const Access &array);

/// `accesses` with `factor` as the only one, and `output` as the output.
Accesses getCopy(Accesses accesses, Access factor, Access output);

class HostBuilder {
public:
  explicit HostBuilder(func::FuncOp function)
      : function(function), builder(function) {}
  LogicalResult build(ArrayRef<IndirectEinsumOp> ops);

private:
  LogicalResult expand(IndirectEinsumOp op);
  Value findBadIndex(IndirectEinsumOp op);
  void checkIndices(IndirectEinsumOp op);
  void guard(IndirectEinsumOp op);
  void prepareSharedRows(IndirectEinsumOp op, Accesses accesses);
  void prepareWholeSums(IndirectEinsumOp op, const Accesses &accesses,
                        bool replaces);
  void prepareTouchedSums(IndirectEinsumOp op, Accesses accesses);
  Access takeSumsOfPositions(IndirectEinsumOp op, Accesses &accesses);
  void copyCells(IndirectEinsumOp op, const Accesses &accesses,
                 const Access &from, const Access &to);
  void prepareCopies(IndirectEinsumOp op, const Accesses &accesses);
  Access countTerms(IndirectEinsumOp op, Accesses accesses);
  Access findLongSums(IndirectEinsumOp op, Accesses accesses);
  void redoLongSums(IndirectEinsumOp op, Accesses accesses);
  std::pair<Access, Access> invert(IndirectEinsumOp op,
                                   const Accesses &accesses, Access map,
                                   unsigned index, Length rows);
  std::optional<Access> gatherByInverse(IndirectEinsumOp op,
                                        const Accesses &accesses);
  IndirectEinsumOp fill(Location loc, const Access &array,
                        const Accesses &names, double value);
  /// Lets what follows take the workspace from its start.
  void releaseWorkspace(Location loc);
  Access takeWorkspace(IndirectEinsumOp op, Type sum, ArrayRef<Length> lengths,
                       ArrayRef<Subscript> subscripts);

  func::FuncOp function, sizeFunction;
  OpBuilder builder;
  Value status, workspace, workspaceBytes;
  /// The bytes that the op at hand has taken, here and in the size function.
  Value taken, takenInSizer;
  /// Whether a check on the CPU has come before.
  bool checked = false;
};

bool hasUnchecked(IndirectEinsumOp op);
/// Has `op` do nothing if `flag`, which has no axes, is negative.
void makeConditional(IndirectEinsumOp op, const Access &flag);

inline void dropRuns(IndirectEinsumOp op) {
  op.getRunsMutable().clear();
  op.getSharedMutable().clear();
  op.getMergesMutable().clear();
  op.setGang(0);
  op->removeAttr(kLooseAttrName);
}

inline void startEarly(IndirectEinsumOp op, bool onlyAtomicsWait) {
  op->setAttr(kEarlyAttrName, BoolAttr::get(op.getContext(), onlyAtomicsWait));
}

} // namespace mlir::insum::host

#endif // INSUM_LIB_DIALECT_INSUM_LOWERING_HOSTBUILDER_H
