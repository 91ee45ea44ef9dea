//===- Bitmap.cpp - Which two cells of each four are stored ---------------===//

#include "insum/Dialect/Insum/IR/Bitmap.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

namespace mlir::insum {
namespace {
/// An i32, with the operators that keep the formulas below readable.
struct Word {
  ImplicitLocOpBuilder &b;
  Value value;

  Word like(uint32_t bits) const {
    return {b, arith::ConstantIntOp::create(b, int32_t(bits), 32)};
  }
  template <typename Op>
  Word apply(Word other) const {
    return {b, Op::create(b, value, other.value)};
  }
  Word operator&(Word other) const { return apply<arith::AndIOp>(other); }
  Word operator|(Word other) const { return apply<arith::OrIOp>(other); }
  Word operator>>(Word other) const { return apply<arith::ShRUIOp>(other); }
  Word operator&(uint32_t bits) const { return *this & like(bits); }
  Word operator>>(uint32_t bits) const { return *this >> like(bits); }
  Word operator<<(uint32_t bits) const {
    return apply<arith::ShLIOp>(like(bits));
  }
  Word operator~() const { return apply<arith::XOrIOp>(like(~0U)); }
};
} // namespace

Value findInBitmap(ImplicitLocOpBuilder &b, Value bitmap, Value cell) {
  Word word{b, bitmap};
  Word at{b, arith::IndexCastOp::create(b, b.getI32Type(), cell)};
  Word bit = at & 31;
  Word seconds = (word & 0x11111111) << 1 | (word & 0x11111111) << 2 |
                 (word & 0x22222222) << 1 | word.like(0x88888888);
  Word position = at >> 2 << 1 | (seconds >> bit & 1);
  Value absent = arith::CmpIOp::create(
      b, arith::CmpIPredicate::eq, (word >> bit & 1).value, word.like(0).value);
  return arith::SelectOp::create(b, absent, word.like(~0U).value,
                                 position.value);
}

/// The first position is that of the lowest cell, or else 2. The second is that
/// of the next one, or else 3.
Value convertToMetadata(ImplicitLocOpBuilder &b, Value bitmap) {
  Word cell0{b, bitmap};
  Word cell1 = cell0 >> 1, cell2 = cell0 >> 2, early = cell0 | cell1;
  auto place = [](Word bits, uint32_t position) {
    return (bits & 0x11111111) << position;
  };
  Word first = place(cell1 & ~cell0, 0) | place(~early, 1);
  Word second = place(~(cell2 & early), 2) | place(~(cell0 & cell1), 3);
  return (first | second).value;
}

} // namespace mlir::insum
