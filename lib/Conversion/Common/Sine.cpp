//===- Sine.cpp - Sines and cosines of arguments of any size --------------===//

#include "Reals.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace mlir::insum::reals {

namespace {
/// A whole number of right angles, and the angle that is left.
struct Angle {
  Real quarters, rest;
};
} // namespace

/// Subtracts multiples of pi / 2, which three floats hold well enough for that.
static Angle reduceSmall(Real x) {
  static constexpr double kNarrow[] = {0x1.921fb6p+0, -0x1.777a5cp-25,
                                       -0x1.ee59dap-50};
  static constexpr double kWide[] = {
      0x1.921fb54442d18p+0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110};
  Real quarters = roundEven(x * M_2_PI);
  for (double part : x.isWide() ? kWide : kNarrow)
    x = fma(quarters, -part, x);
  return {quarters, x};
}

/// Multiplies an f64 by 2 / pi, a piece at a time and exactly, and drops the
/// whole turns of each product before it adds that.
static Angle reduceLarge(Real x, bool isWide) {
  static constexpr uint64_t kPieces[] = {
      0xa2f9836e4e44, 0x1529fc2757d1, 0xf534ddc0db62, 0x95993c439041,
      0xfe5163abdebb, 0xc561b7246e3a, 0x424dd2e00649, 0x2eea09d1921c,
      0xfe1deb1cb129, 0xa73ee88235f5, 0x2ebb4484e99c, 0x7026b45f7e41,
      0x3991d6398353, 0x39f49c845f8b, 0xbdf9283b1ff8, 0x97ffde05980f,
      0xef2f118b5a0a, 0x6d1f6d367ecf, 0x27cb09b74f46, 0x3f669e5fea2d,
      0x7527bac7ebe5, 0xf17b3d0739f7, 0x8a5292ea6bfb, 0x5fb11f8d5d08};
  ArrayRef<uint64_t> pieces = ArrayRef(kPieces).take_front(isWide ? 24 : 5);
  ImplicitLocOpBuilder &b = *x.b;
  auto number = [&](int64_t value) -> Value {
    return arith::ConstantIntOp::create(b, value, 32);
  };
  Value first = number(0), last = number(pieces.size()), step = number(1);
  Value zero = x.like(0).value;
  auto loop = scf::ForOp::create(b, first, last, step,
                                 ValueRange{x.value, zero, zero, zero});
  {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(loop.getBody());
    auto carried = [&](unsigned position) {
      return Real{&b, loop.getRegionIterArg(position)};
    };
    Real scaled = carried(0) * 0x1p-48, quarters = carried(1);
    Real high = carried(2), low = carried(3), piece = x.like(0);
    for (auto [position, bits] : llvm::enumerate(pieces))
      piece = select(x.make<arith::CmpIOp>(arith::CmpIPredicate::eq,
                                           loop.getInductionVar(),
                                           number(position)),
                     double(bits), piece);
    Real product = scaled * piece;
    for (Real part : {product, fma(scaled, piece, -product)}) {
      part = fma(roundEven(part * 0.25), -4, part);
      Real sum = high + part, added = sum - high;
      Real lost = high - (sum - added);
      low = low + (lost + (part - added));
      Real whole = roundEven(sum);
      quarters = quarters + whole;
      high = sum - whole;
    }
    scf::YieldOp::create(
        b, ValueRange{scaled.value, quarters.value, high.value, low.value});
  }
  Real turn = Real{&b, loop.getResult(2)} + Real{&b, loop.getResult(3)};
  return {{&b, loop.getResult(1)}, turn * M_PI_2};
}

static Angle reduce(Real x) {
  ImplicitLocOpBuilder &b = *x.b;
  Angle small = reduceSmall(x);
  Real isLarge = abs(x) > (x.isWide() ? 0x1p40 : 0x1p16);
  Value any = isLarge.value;
  if (isa<VectorType>(any.getType()))
    any = vector::ReductionOp::create(b, vector::CombiningKind::OR, any);
  Type type = x.value.getType();
  auto branch = scf::IfOp::create(b, TypeRange{type, type}, any,
                                  /*withElseRegion=*/true);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(branch.thenBlock());
  Angle large = reduceLarge(x.to(b.getF64Type()), x.isWide());
  auto choose = [&](Real ofLarge, Real ofSmall) {
    return select(isLarge, ofLarge.to(getElementTypeOrSelf(type)), ofSmall)
        .value;
  };
  scf::YieldOp::create(b, ValueRange{choose(large.quarters, small.quarters),
                                     choose(large.rest, small.rest)});
  b.setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(b, ValueRange{small.quarters.value, small.rest.value});
  return {{&b, branch.getResult(0)}, {&b, branch.getResult(1)}};
}

Real sine(Real x, int quarters) {
  auto [count, r] = reduce(x);
  // Taylor's series, from the term of this power down.
  auto sum = [square = r * r](int power, int least) {
    SmallVector<double> series;
    for (; power >= least; power -= 2)
      series.push_back((power / 2 % 2 ? -1 : 1) / std::tgamma(power + 1));
    return std::pair(square, evaluate(square, series));
  };
  auto [square, odd] = sum(x.isWide() ? 17 : 9, 3);
  Real sin = fma(square * r, odd, r), cos = sum(x.isWide() ? 16 : 10, 0).second;
  // The sum's lowest bits are those of the whole number.
  Real bits =
      (count + (std::ldexp(1.5, x.getPrecision()) + quarters)).getBits();
  Real value = select(isZero(bits & 1), sin, cos);
  Real negated = -value;
  value = select(isZero(bits & 2), value, negated);
  return quarters == 0 ? select(x == 0, x, value) : value;
}

} // namespace mlir::insum::reals
