//===- Interleaving.cpp - A CPU's vectors along p of X[p,3] ---------------===//
//
// Such a vector lies in three spans of its own length. Each is moved under a
// mask, and shuffled. A span crosses the ends of rows, which the lowering to
// LLVM allows, as it only computes an address.
//
//===----------------------------------------------------------------------===//

#include "Addressing.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"

namespace mlir::insum {

void Addressing::interleave(int64_t axis, int64_t most) {
  int64_t found = findAxis(axis);
  auto type = cast<MemRefType>(buffer.getType());
  if (onGpu || found < 0 || most == 1 || subscripts[found].isBlocked() ||
      !type.isLastDimUnitStride())
    return;
  int64_t stride = type.getStridesAndOffset().first[found];
  if (stride < 2 || stride > kMostInterleaved)
    return;
  gap = stride;
  width = most;
  wideAxis = axis;
}

/// Where a span starts, and which of its elements are the piece's. LLVM would
/// shuffle a mask bit by bit, so each comes from a comparison.
std::pair<Values, Value> Addressing::locateSpan(const Site &site,
                                                int64_t span) {
  Values place = getPlace(site);
  Value count = b.toI32(
      b.createOrFold<arith::MaxSIOp>(countExisting(site, place), b.index(0)));
  place.back() = b.add(place.back(), span * width);
  SmallVector<int32_t> elements;
  for (int64_t at : llvm::seq(span * width, (span + 1) * width))
    elements.push_back(int32_t(at % gap == 0 ? at / gap : width));
  return {place,
          b.less(arith::ConstantOp::create(b, b.getI32VectorAttr(elements)),
                 b.splat(count, width))};
}

Value Addressing::loadInterleaved(const Site &site) {
  auto type = VectorType::get(width, getElementTypeOrSelf(buffer));
  Value piece = b.zero(type);
  for (int64_t span : llvm::seq(gap)) {
    auto [place, mask] = locateSpan(site, span);
    Value loaded = vector::MaskedLoadOp::create(b, type, buffer, place, mask,
                                                b.zero(type));
    piece = vector::ShuffleOp::create(
        b, piece, loaded,
        llvm::map_to_vector(llvm::seq(width), [&](int64_t element) {
          return element * gap / width == span ? width + element * gap % width
                                               : element;
        }));
  }
  return piece;
}

void Addressing::storeInterleaved(const Site &site, Value piece) {
  for (int64_t span : llvm::seq(gap)) {
    auto [place, mask] = locateSpan(site, span);
    auto sources =
        llvm::map_to_vector(llvm::seq(span * width, (span + 1) * width),
                            [&](int64_t at) { return at / gap; });
    vector::MaskedStoreOp::create(
        b, buffer, place, mask,
        vector::ShuffleOp::create(b, piece, piece, sources));
  }
}

} // namespace mlir::insum
