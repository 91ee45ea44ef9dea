//===- TouchedSums.cpp - Sums for only the cells that a scatter touches ---===//
//
// The cells go to the workspace and back. Two positions with one cell both copy
// it, which does no harm, as they write the same value. Where each writes its
// own number, in one aligned store, either will do.
//
//===----------------------------------------------------------------------===//

#include "HostBuilder.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"

namespace mlir::insum::host {

/// Views the first `count` axes of a row-major array as one.
static Access flatten(OpBuilder &builder, Location loc, Access array,
                      size_t count) {
  SmallVector<OpFoldResult> sizes =
      memref::getMixedSizes(builder, loc, array.value);
  auto times = [&](OpFoldResult left, OpFoldResult right) {
    return getAsOpFoldResult(builder.createOrFold<arith::MulIOp>(
        loc, getValueOrCreateConstantIndexOp(builder, loc, left),
        getValueOrCreateConstantIndexOp(builder, loc, right)));
  };
  for (; count > 1; --count) {
    sizes[1] = times(sizes[0], sizes[1]);
    sizes.erase(sizes.begin());
    array.subscripts.erase(array.subscripts.begin());
  }
  SmallVector<OpFoldResult> strides(sizes.size(), builder.getIndexAttr(1));
  for (size_t axis = sizes.size() - 1; axis > 0; --axis)
    strides[axis - 1] = times(strides[axis], sizes[axis]);
  auto type = MemRefType::get(decomposeMixedValues(sizes).first,
                              array.type.getElementType());
  array.value = memref::ReinterpretCastOp::create(
      builder, loc, type, array.value, builder.getIndexAttr(0), sizes, strides);
  array.type = type;
  array.facts = array.facts.withAlignment(getRowMajorAlignment(type));
  return array;
}

/// Gives sums with a row for each position of the scatter, and adds an index
/// tensor that takes each cell to the row of one of its positions.
Access HostBuilder::takeSumsOfPositions(IndirectEinsumOp op,
                                        Accesses &accesses) {
  Location loc = op.getLoc();
  Access output = accesses.getOutput();
  SmallVector<Length> lengths, cellLengths;
  SmallVector<Subscript> axes, cells;
  IndexSet scattered = accesses.getScattered();
  int64_t count = 1;
  for (unsigned index : scattered.set_bits()) {
    lengths.push_back(Length::of(accesses, index));
    axes.push_back({index});
    count *= accesses.getEstimate(index);
  }
  Access positions = takeWorkspace(op, builder.getI64Type(), lengths, axes);
  positions.name = builder.getStringAttr("positions");
  Accesses list = accesses;
  list.estimates[axes.back().index] = count;
  fill(loc, flatten(builder, loc, positions, axes.size()), list, 0)
      ->setAttr(kNumberingAttrName, builder.getUnitAttr());

  for (auto [axis, subscript] : llvm::enumerate(output.subscripts)) {
    bool isLookup = subscript.tensor >= 0;
    (isLookup ? cellLengths : lengths)
        .push_back(Length::of(output.value, axis));
    (isLookup ? cells : axes).push_back(subscript);
  }
  Access slots = takeWorkspace(op, builder.getI64Type(), cellLengths, cells);
  slots.name = builder.getStringAttr("slots");
  copyCells(op, accesses, positions, slots);
  slots.facts = slots.facts.withInBounds();
  Access sums = flatten(
      builder, loc, takeWorkspace(op, op.getAccumulatorType(), lengths, axes),
      scattered.count());
  sums.subscripts[0] = {-1, /*tensor=*/accesses.numTensors};
  accesses.all.insert(accesses.all.begin() + accesses.numTensors++, slots);
  return sums;
}

void HostBuilder::copyCells(IndirectEinsumOp op, const Accesses &accesses,
                            const Access &from, const Access &to) {
  Type type = from.type.getElementType();
  IndirectEinsumOp made = createProduct(
      builder, op.getLoc(), getCopy(accesses, from, to), Combiner::Assign,
      type.isInteger(64) ? type : op.getAccumulatorType());
  made->setAttr(kIdempotentAttrName, builder.getUnitAttr());
  made.getStatusMutable().assign(status);
}

/// Whether a position of the scatter settles every index tensor of the output,
/// so that its number can stand for their values, and whether that number is
/// small beside the row of sums.
static bool canNumberRows(const Accesses &accesses) {
  constexpr int64_t kFewestSums = 8;
  IndexSet scattered = accesses.getScattered();
  double sums = 1;
  for (const Subscript &subscript : accesses.getOutput().subscripts) {
    if (subscript.isPlainIndex())
      sums *= double(accesses.getEstimate(subscript.index));
    else if (!isSubset(accesses.getIndices(subscript), scattered) ||
             subscript.isBlocked())
      return false;
  }
  return scattered.any() && sums >= kFewestSums;
}

/// As `prepareWholeSums`, in time that follows the terms.
void HostBuilder::prepareTouchedSums(IndirectEinsumOp op, Accesses accesses) {
  Access output = accesses.getOutput();
  // The CPU would clear a whole page for each cell of a large workspace.
  bool isCompact = !op.getScheduleAttr().isForGpu() &&
                   op.getScheduleAttr().getUnroll().empty() &&
                   canNumberRows(accesses);
  Access sums = isCompact
                    ? takeSumsOfPositions(op, accesses)
                    : takeWorkspace(op, op.getAccumulatorType(),
                                    getLengths(output), output.subscripts);
  copyCells(op, accesses, output, sums);
  Accesses redirected = accesses;
  redirected.all.back() = sums;
  setAccesses(op, redirected);
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointAfter(op);
  copyCells(op, accesses, sums, output);
}

} // namespace mlir::insum::host
