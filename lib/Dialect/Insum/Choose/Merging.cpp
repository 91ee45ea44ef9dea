//===- Merging.cpp - Whether neighbouring indices become one --------------===//

#include "Merging.h"
#include "Dialect/Insum/Analysis/Destination.h"
#include "Dialect/Insum/Analysis/Merges.h"
#include "insum/Dialect/Insum/IR/Numbers.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include <numeric>

namespace mlir::insum {

/// Merging costs nothing, but each alignment is one more case to compile.
static constexpr double kLeastSaving = 0.05;

static bool isRowMajor(Value tensor) {
  tensor = getDestination(tensor);
  auto argument = dyn_cast<BlockArgument>(tensor);
  if (!argument)
    return tensor.getDefiningOp<tensor::EmptyOp>();
  auto function = dyn_cast<func::FuncOp>(argument.getOwner()->getParentOp());
  return function && isa<RankedTensorType>(tensor.getType()) &&
         !function.getArgAttr(
             argument.getArgNumber(),
             bufferization::BufferizationDialect::kBufferLayoutAttrName);
}

/// That of a row-major tensor whose last `axes` are one.
static int64_t measureAlignment(const Access &access, int64_t axes,
                                Oracle &oracle) {
  return oracle.ask({access.value}, [axes, bytes = getBytes(access.type)](
                                        const ::insum::Data &found) {
    const ::insum::Array &array = found[0].array;
    int64_t row = std::accumulate(array.shape.end() - axes, array.shape.end(),
                                  bytes, std::multiplies());
    return std::gcd<int64_t>(row, std::gcd<int64_t>(intptr_t(array.data), 16));
  });
}

/// Whether each group has one tile, which for some is longer than its index.
static bool isMeantFor(ScheduleAttr schedule, const Merges &merges,
                       const Accesses &accesses) {
  ArrayRef<int64_t> tile = schedule.getTile();
  bool isLonger = false;
  for (auto [index, last] : llvm::enumerate(merges.into)) {
    if (int64_t(index) == last)
      continue;
    if (tile.size() != merges.into.size() || tile[index] > 1)
      return false;
    isLonger |= tile[last] >= 2 * accesses.getEstimate(last);
  }
  return isLonger;
}

bool mergeIndices(EinsumOp op, Oracle &oracle, Estimator estimate) {
  Accesses accesses(op);
  if (op.isWide() || op.getFactors().empty() || accesses.getScattered().any())
    return false;
  Merges merges = Merges::findAll(accesses, isRowMajor);
  ScheduleAttr given = op.getScheduleAttr();
  if (merges.isEmpty() || (given && !isMeantFor(given, merges, accesses)))
    return false;
  SmallVector<Access> operands = accesses.listOperands();
  auto countLastAxes = [&](const Access &access) {
    int64_t count = 0;
    for (Subscript each : llvm::reverse(access.subscripts)) {
      if (!each.isPlainIndex() ||
          merges.into[each.index] != access.subscripts.back().index)
        break;
      ++count;
    }
    return count;
  };
  double toBeat = given ? 0 : (1 - kLeastSaving) * estimate(accesses);
  // Each question becomes a guard, so none is asked in a hopeless case.
  for (bool measures : {false, true}) {
    for (auto [access, alignment] :
         llvm::zip_equal(operands, merges.alignments))
      if (int64_t axes = countLastAxes(access);
          axes > 1 && access.facts.getAlignment() < 16)
        alignment = measures ? measureAlignment(access, axes, oracle) : 16;
    if (!given && estimate(merges.apply(accesses)) > toBeat)
      return false;
  }
  merges.setOn(op);
  for (auto [index, last] : llvm::enumerate(merges.into))
    if (oracle.explains && int64_t(index) != last)
      oracle.notes[op.getLoc()].details +=
          "merged: " + accesses.indexNames[index].str() + " into " +
          accesses.indexNames[last].str() + ", whose axes follow its own\n";
  return true;
}

} // namespace mlir::insum
