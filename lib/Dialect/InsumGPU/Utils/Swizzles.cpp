//===- Swizzles.cpp - The ways in which tiles lie in shared memory --------===//

#include "Swizzles.h"

namespace mlir::insum {

SharedTileType SharedMatrix::getType(ShapedType tile) const {
  int64_t chunk = kChunkBytes / getBytes(tile), chunks = slab / chunk;
  int64_t rows = tile.getDimSize(rowAxis);
  SmallVector<LinearMap> maps(tile.getRank());
  for (int64_t row = 1; row < rows; row *= 2)
    maps[rowAxis].images.push_back(row * slab ^
                                   row / (8 / chunks) % chunks * chunk);
  for (int64_t column = 1; column < tile.getDimSize(columnAxis); column *= 2)
    maps[columnAxis].images.push_back(column < slab ? column : column * rows);
  return SharedTileType::get(tile, maps);
}

std::optional<SharedMatrix> SharedMatrix::of(SharedTileType type) {
  SharedMatrix matrix{-1, type.getContiguousAxis(), 0};
  for (auto [axis, size] : llvm::enumerate(type.getShape()))
    if (size > 1 && int64_t(axis) != matrix.columnAxis)
      matrix.rowAxis = int64_t(axis);
  if (matrix.rowAxis < 0 || matrix.columnAxis < 0)
    return std::nullopt;
  matrix.slab = llvm::bit_floor<uint64_t>(type.getMap(matrix.rowAxis)(1));
  if (!llvm::is_contained({32, 64, 128},
                          matrix.slab * getBytes(type.getTile())) ||
      matrix.getType(type.getTile()) != type)
    return std::nullopt;
  return matrix;
}

static SmallVector<LinearMap> getRowMajorMaps(ShapedType tile, int64_t last) {
  SmallVector<LinearMap> maps(tile.getRank());
  int64_t stride = 1;
  auto place = [&](int64_t axis) {
    int64_t size = llvm::PowerOf2Ceil(tile.getDimSize(axis));
    maps[axis] = LinearMap::getStrided(size, stride);
    stride *= size;
  };
  if (last >= 0)
    place(last);
  for (int64_t axis : llvm::reverse(llvm::seq(tile.getRank())))
    if (axis != last)
      place(axis);
  return maps;
}

SharedTileType createUnswizzled(ShapedType tile, int64_t axis) {
  return SharedTileType::get(tile, getRowMajorMaps(tile, axis));
}

/// The lanes that are served together must differ in their banks. So each bit
/// of theirs that steps over whole lines also gets a bit of the bank that the
/// others leave unused.
SharedTileType createSwizzled(RankedTensorType tile, LinearLayoutAttr other) {
  auto wide = cast<LinearLayoutAttr>(tile.getEncoding());
  int64_t axis = wide.getVector(), bytes = getBytes(tile);
  SmallVector<LinearMap> maps = getRowMajorMaps(tile, axis);
  auto getPiece = [&](LinearLayoutAttr layout) {
    return layout.getVector() == axis
               ? std::min(layout.getWidth(), kChunkBytes / bytes)
               : 1;
  };
  int64_t piece = getPiece(other), line = kBankBytes / bytes;
  int64_t used = std::max(piece, getPiece(wide)) - 1;
  SmallVector<int64_t *> distant;
  for (auto [along, step] : other.getThreads().take_front(
           llvm::Log2_64(std::min(kWarpSize, line / piece)))) {
    if (step == 0 || step >= tile.getDimSize(along))
      continue;
    int64_t &image = maps[along].images[llvm::Log2_64(step)];
    if (image < line)
      used |= image;
    else
      distant.push_back(&image);
  }
  for (int64_t *image : distant) {
    int64_t bit = llvm::bit_floor<uint64_t>((line - 1) & ~used);
    *image ^= bit;
    used |= bit;
  }
  return SharedTileType::get(tile, maps);
}

} // namespace mlir::insum
