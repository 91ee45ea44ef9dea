//===- Offsets.cpp - The code that applies a linear map -------------------===//

#include "Offsets.h"
#include <map>

namespace mlir::insum {

/// XOR, as an addition where no bit can be in both, which LLVM folds further.
static Value combine(Emit &b, Value left, int64_t leftBits, Value right,
                     int64_t rightBits) {
  return leftBits & rightBits ? b.createOrFold<arith::XOrIOp>(left, right)
                              : b.add(left, right);
}

Value applyMap(Emit &b, const LinearMap &map, Value input) {
  // The bits of the input that move by each distance.
  std::map<int, int64_t> masks;
  for (auto [from, image] : llvm::enumerate(map.images))
    for (int to = 0; image >> to != 0; ++to)
      if (image >> to & 1)
        masks[to - int(from)] |= int64_t(1) << from;
  Value result = b.index(0);
  int64_t bits = 0;
  for (auto [shift, mask] : masks) {
    int64_t factor = int64_t(1) << std::abs(shift);
    Value term = b.bitAnd(input, mask);
    term = shift < 0 ? b.div(term, factor) : b.mul(term, factor);
    int64_t moved = shift < 0 ? mask / factor : mask * factor;
    result = combine(b, result, bits, term, moved);
    bits |= moved;
  }
  return result;
}

void SharedOffsets::mix(const LinearMap &map, Value input) {
  mixed = combine(b, mixed, mixedBits, applyMap(b, map, input),
                  map.getOutputBits());
  mixedBits |= map.getOutputBits();
}

SharedOffsets &SharedOffsets::addOrigin(ValueRange origin,
                                        ArrayRef<int64_t> shape) {
  // The bits of an offset that several bits of the coordinates can set.
  int64_t seen = 0, contested = 0;
  for (int64_t offset : type.getOffsets())
    contested |= std::exchange(seen, seen | offset) & offset;
  for (auto [axis, start] : llvm::enumerate(origin)) {
    if (isZeroInteger(start))
      continue;
    LinearMap map = type.getMap(axis).restrictTo(-(shape[axis] & -shape[axis]));
    if (map.getOutputBits() & contested)
      mix(map, start);
    else
      base = b.add(base, applyMap(b, map, start));
  }
  return *this;
}

SharedOffsets &SharedOffsets::addThread(LinearLayoutAttr layout,
                                        ArrayRef<int64_t> shape, Value thread) {
  LinearMap map;
  for (auto [axis, size] : llvm::enumerate(shape))
    map ^= layout.getThreadMap(axis, size).then(type.getMap(axis));
  mix(map, thread);
  return *this;
}

Value SharedOffsets::at(ArrayRef<int64_t> coordinates) {
  int64_t offset = 0;
  for (auto [axis, coordinate] : llvm::enumerate(coordinates))
    offset ^= type.getMap(axis)(coordinate);
  Value low = b.createOrFold<arith::XOrIOp>(mixed, b.index(offset & mixedBits));
  return b.add(b.add(base, low), offset & ~mixedBits);
}

} // namespace mlir::insum
