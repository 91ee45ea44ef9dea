//===- Coalescing.cpp - Layouts in which lanes follow global memory -------===//

#include "Coalescing.h"
#include "Dialect/InsumGPU/Utils/Addressing.h"
#include "Dialect/InsumGPU/Utils/Swizzles.h"

namespace mlir::insum {

/// The elements to which the op's pieces along `axis` are aligned, or 0 if it
/// is not contiguous.
template <typename Op>
static int64_t getAlignedWidth(Op op, int64_t axis) {
  Emit b(op.getLoc(), op.getContext());
  IRMapping same;
  Addressing addressing(b, op, same, /*onGpu=*/true);
  if (axis < 0 || !addressing.isContiguous(axis))
    return 0;
  int64_t width =
      addressing.getAlignedBytes(axis) / getBytes(op.getBuffer().getType());
  if constexpr (std::is_same_v<Op, ScatterOp>)
    width = std::min(width, addressing.getWidest(op));
  return width;
}

bool isContiguous(Value tile, int64_t axis) {
  SetVector<Value> sources;
  sources.insert(tile);
  for (size_t next = 0; next < sources.size(); ++next) {
    Operation *op = sources[next].getDefiningOp();
    if (auto gather = dyn_cast_if_present<GatherOp>(op);
        gather && getAlignedWidth(gather, axis) > 0)
      return true;
    if (op && isElementwise(op))
      for (Value operand : op->getOperands())
        if (isTile(operand) && getTileShape(operand) == getTileShape(tile))
          sources.insert(operand);
  }
  return false;
}

LinearLayoutAttr createCoalesced(MLIRContext *context, ArrayRef<int64_t> shape,
                                 int64_t threads, int64_t axis, int64_t width,
                                 int64_t across) {
  // The bits that are left to give, from the nearest in memory.
  SmallVector<ThreadBit> row, others;
  auto getEvenPart = [&](int64_t along) {
    return shape[along] & -shape[along];
  };
  width = axis < 0 ? 1 : std::min(width, getEvenPart(axis));
  for (int64_t along : llvm::reverse(llvm::seq<int64_t>(shape.size())))
    for (int64_t step = along == axis ? width : 1; step < getEvenPart(along);
         step *= 2)
      (along == axis ? row : others).push_back({along, step});
  size_t count = llvm::Log2_64(threads);
  size_t lanes = std::min<size_t>(count, llvm::Log2_64(kWarpSize));
  size_t down = std::min(
      others.size(),
      lanes - std::min<size_t>({lanes, row.size(), llvm::Log2_64(across)}));
  size_t along = std::min(row.size(), lanes - down);
  SmallVector<ThreadBit> bits(ArrayRef<ThreadBit>(row).take_front(along));
  llvm::append_range(bits, ArrayRef(others).take_front(down));
  bits.resize(lanes);
  row.erase(row.begin(), row.begin() + along);
  llvm::append_range(row, ArrayRef(others).drop_front(down));
  llvm::append_range(bits, ArrayRef(row).take_back(count - lanes));
  bits.resize(count);
  return LinearLayoutAttr::get(context, axis, width, bits);
}

TileCopy planCopy(Value tile, int64_t threads, SharedTileType shared) {
  Coordinates axes = listAxes(tile);
  int64_t bytes = getBytes(tile.getType());
  int64_t chunk = kChunkBytes / std::max<int64_t>(bytes, 1);
  int64_t stored = shared ? shared.getContiguousAxis() : -1;
  if (stored >= 0)
    axes.insert(axes.begin(), stored);
  const auto *found = llvm::find_if(
      axes, [&](int64_t along) { return isContiguous(tile, along); });
  int64_t axis = found != axes.end() ? *found : axes.empty() ? -1 : axes[0];
  auto create = [&](int64_t along, int64_t width, int64_t across = kWarpSize) {
    return createCoalesced(tile.getContext(), getTileShape(tile), threads,
                           along, width, across);
  };

  auto gather = tile.getDefiningOp<GatherOp>();
  if (!shared)
    stored = axis;
  if (Addressing::canCopyAsynchronously(gather)) {
    int64_t width = std::min(chunk, getAlignedWidth(gather, stored));
    if (shared && width > 0)
      width = std::min(width, shared.getContiguity(stored));
    // A copy moves at least four bytes, and single elements pay only if few.
    constexpr int64_t kFewElements = 1024;
    if (width > 1 && width * bytes >= 4)
      return {create(stored, width), true};
    if (MemRefType buffer = gather.getBuffer().getType();
        bytes >= 4 && getTileType(tile).getNumElements() <= kFewElements &&
        buffer.getRank() > 0 && buffer.isLastDimUnitStride())
      return {create(stored, 1), true};
  }
  bool isWide =
      found != axes.end() && !(gather && getAlignedWidth(gather, axis) == 1);
  // If pieces cross the rows of shared memory, a few lanes to a piece's row
  // keep their stores in different banks.
  return {create(axis, isWide ? std::min<int64_t>(chunk, 8) : 1,
                 axis == stored ? kWarpSize : 4)};
}

LinearLayoutAttr planScatter(ScatterOp op, ArrayRef<int64_t> shape,
                             int64_t threads) {
  Coordinates axes = listAxes(op.getTile());
  int64_t chunk = kChunkBytes / getBytes(op.getTile().getType());
  for (int64_t axis : axes)
    if (int64_t width = getAlignedWidth(op, axis))
      return createCoalesced(op.getContext(), shape, threads, axis,
                             std::min(width, chunk));
  return createCoalesced(op.getContext(), shape, threads,
                         axes.empty() ? -1 : axes[0], 1);
}

} // namespace mlir::insum
