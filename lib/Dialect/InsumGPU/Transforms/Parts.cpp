//===- Parts.cpp - A block's tile, cut into boxes that warps hold alone ---===//

#include "Parts.h"
#include "Dialect/InsumGPU/Utils/Offsets.h"

namespace mlir::insum {

LinearMap WarpParts::getWarpMap(int64_t axis) const {
  return layout.getThreadMap(axis, whole[axis]).restrictTo(-kWarpSize);
}

std::optional<WarpParts> WarpParts::of(ArrayRef<int64_t> whole,
                                       LinearLayoutAttr layout) {
  WarpParts parts(whole, layout);
  for (auto [axis, size] : llvm::enumerate(whole)) {
    int64_t held =
        layout.getWarpLayout().getThreadMap(axis, size).getOutputBits();
    if (int64_t(axis) == layout.getVector())
      held |= std::min(layout.getWidth(), size) - 1;
    while (parts.shape[axis] <= held)
      if (!parts.grow(axis))
        return std::nullopt;
    if (!llvm::isPowerOf2_64(size))
      return std::nullopt;
  }
  return parts;
}

bool WarpParts::grow(int64_t axis) {
  if (shape[axis] >= whole[axis] ||
      (getWarpMap(axis).getOutputBits() & shape[axis]))
    return false;
  shape[axis] *= 2;
  return true;
}

WarpParts WarpParts::within(const WarpParts &outer) const {
  WarpParts parts = *this;
  parts.whole = outer.shape;
  return parts;
}

/// From a part's number to its offset along each axis. The vector's axis varies
/// fastest.
SmallVector<LinearMap> WarpParts::getPartMaps() const {
  Coordinates order =
      llvm::to_vector(llvm::reverse(llvm::seq<int64_t>(whole.size())));
  if (int64_t vector = layout.getVector(); vector >= 0) {
    llvm::erase(order, vector);
    order.insert(order.begin(), vector);
  }
  SmallVector<LinearMap> maps(whole.size());
  for (int64_t axis : order)
    for (int64_t step = shape[axis]; step < whole[axis]; step *= 2)
      if (!(getWarpMap(axis).getOutputBits() & step))
        for (auto [other, map] : llvm::enumerate(maps))
          map.images.push_back(int64_t(other) == axis ? step : 0);
  return maps;
}

int64_t WarpParts::getCount() const {
  return whole.empty() ? 1 : int64_t(1) << getPartMaps()[0].images.size();
}

Coordinates WarpParts::getOffsets(int64_t number) const {
  return llvm::map_to_vector<6>(
      getPartMaps(), [&](const LinearMap &map) { return map(number); });
}

Values WarpParts::getOrigin(Emit &b, Value number, ValueRange origin) const {
  Values moved;
  for (auto [map, start] : llvm::zip_equal(getPartMaps(), origin))
    moved.push_back(b.add(start, applyMap(b, map, number)));
  return moved;
}

Values WarpParts::getWarpOrigin(Emit &b) const {
  Value thread = createThreadId(b);
  return llvm::map_to_vector<6>(
      llvm::seq<int64_t>(whole.size()),
      [&](int64_t axis) { return applyMap(b, getWarpMap(axis), thread); });
}

Value WarpParts::isFirstCopy(Emit &b) const {
  int64_t bits = Distribution(whole, layout).getCopyBits() & -kWarpSize;
  return bits ? b.equal(b.bitAnd(createThreadId(b), bits), 0) : Value();
}

} // namespace mlir::insum
