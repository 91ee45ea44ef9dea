//===- Math.cpp - Elementary functions as arithmetic ----------------------===//
//
// A GPU's users have no libdevice, and a CPU's libm takes no vectors. Each
// function brings its argument into a short interval, and sums a series there.
// Upstream's approximations are only for f32.
//
//===----------------------------------------------------------------------===//

#include "Math.h"
#include "Dialect/Insum/Lowering/Flushes.h"
#include "Reals.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include <cfloat>

namespace mlir::insum {
namespace reals {

/// log(2) as the sum of two floats.
static std::pair<double, double> splitLog2(Real like) {
  if (like.isWide())
    return {0x1.62e42fefa39efp-1, 0x1.abc9e3b39803fp-56};
  return {0x1.62e43p-1, -0x1.05c61p-29};
}

/// x - k * log(2).
static Real subtractLogs(Real x, Real k) {
  auto [high, low] = splitLog2(x);
  return fma(k, -low, fma(k, -high, x));
}

/// Adding this leaves a float's nearest integer in its lowest bits.
static double getRounder(Real x) { return std::ldexp(1.5, x.getPrecision()); }

/// 2 to the power of a whole number within the range of exponents.
static Real raiseTwo(Real k) {
  Real biased = k + (getRounder(k) + k.getBias());
  return k.withBits(biased.getBits() << k.getPrecision());
}

/// Gives k and exp(r) - 1, where x = k * log(2) + r.
static std::pair<Real, Real> splitExp(Real x) {
  Real k = fma(x, M_LOG2E, getRounder(x)) - getRounder(x);
  Real r = subtractLogs(x, k);
  SmallVector<double> series;
  for (int power = x.isWide() ? 13 : 7; power > 1; --power)
    series.push_back(1 / std::tgamma(power + 1));
  Real square = r * r;
  return {k, fma(square, evaluate(r, series), r)};
}

static Real exp(Real x, bool onGpu, bool isQuick = false) {
  bool hasInstruction = onGpu && !x.isWide();
  if (hasInstruction && isQuick)
    return x.make<math::Exp2Op>((x * M_LOG2E).value);
  x = x.isWide() ? clamp(x, -750, 710) : clamp(x, -105, 89);
  if (hasInstruction) {
    Real power = x * M_LOG2E, rest = subtractLogs(x, power) + 1;
    return x.make<math::Exp2Op>(power.value) * rest;
  }
  auto [k, rest] = splitExp(x);
  // In two steps, the result may be subnormal or overflow.
  Real half = fma(k, 0.5, getRounder(x)) - getRounder(x);
  Real first = raiseTwo(half), partial = fma(rest, first, first);
  return partial * raiseTwo(k - half);
}

/// log(x) for a positive, finite x, as a sum of a large part and a small one.
static std::pair<Real, Real> splitLog(Real x) {
  int precision = x.getPrecision();
  Real isSubnormal = x < (x.isWide() ? DBL_MIN : FLT_MIN);
  Real bits = select(isSubnormal, x * std::ldexp(1, precision), x).getBits();
  // The fraction comes to lie between sqrt(1/2) and sqrt(2).
  Real shifted =
      x.make<arith::SubIOp>(bits.value, x.like(M_SQRT1_2).getBits().value);
  Real power = shifted >> precision;
  Real f = x.withBits(
               x.make<arith::SubIOp>(bits.value, (power << precision).value)) -
           1;
  Real k = power.to(x.b->getI32Type()).to(getElementTypeOrSelf(x.value));
  k = select(isSubnormal, k - precision, k);

  // log(1 + f) = 2 * atanh(s), where s = f / (2 + f).
  Real reciprocal = 1 / (2 + f), s = f * reciprocal, twice = s + s;
  Real remainder = f - twice, error = fma(-s, f, remainder) * reciprocal;
  SmallVector<double> series;
  for (int odd = x.isWide() ? 23 : 9; odd > 1; odd -= 2)
    series.push_back(2.0 / odd);
  Real square = s * s, cube = square * s;
  Real tail = fma(cube, evaluate(square, series), error + error);

  auto [high, low] = splitLog2(x);
  Real large = k * high, lost = fma(k, high, -large);
  Real sum = large + twice, carried = twice - (sum - large);
  tail = fma(k, low, tail) + (lost + carried);
  Real whole = sum + tail;
  return {whole, tail - (whole - sum)};
}

/// `usual` where x is positive and finite, and what its logarithm is elsewhere.
static Real patchLog(Real x, Real usual) {
  usual = select(x < HUGE_VAL, usual, x);
  usual = select(x == 0, -HUGE_VAL, usual);
  return select(x < 0, double(NAN), usual);
}

static Real pow(Real x, Real y) {
  Real size = abs(x);
  auto [high, low] = splitLog(size);
  high = patchLog(size, high);
  Real power = y * high, lost = fma(y, high, -power);
  lost = fma(y, low, lost);
  Real isModest = abs(power) < 1000;
  Real rest = select(isModest, lost, x.like(0)) + 1;
  Real result = exp(power, /*onGpu=*/false) * rest;
  result = select((size == 1) & (y == y), 1, result);

  Real isWhole = roundEven(y) == y, half = y * 0.5;
  Real isOdd = isWhole & (roundEven(half) != half);
  result = select(isOdd, copySign(result, x), result);
  Real isNegative = x < 0, isFinite = size < HUGE_VAL;
  result =
      select(isNegative & isFinite & (roundEven(y) != y), double(NAN), result);
  Real isOne = x == 1;
  return select(isOne | (y == 0), 1, result);
}

static Real tanh(Real x) {
  auto [k, rest] = splitExp(clamp(abs(x), 0, 20) * 2);
  Real scale = raiseTwo(k), grown = fma(rest, scale, scale - 1);
  return copySign(grown / (grown + 2), x);
}

/// The polynomials interpolate at Chebyshev nodes: erf(x) / x in the square of
/// x below 1, and beyond that, erfc(x) * exp(x * x) in (x - 2) / (x + 2).
static Real erf(Real x, bool onGpu) {
  static constexpr double kNear32[] = {
      7.875875062685488e-05, -0.000801686428716587, 0.005189087423433974,
      -0.026854212010626412, 0.11283594715160218,   -0.37612626666720334,
      1.1283791658483509};
  static constexpr double kFar32[] = {
      -0.0009441596340872735, -0.0008365899736486057, 0.006994855413599958,
      0.0037321413513030097,  -0.07897852327253349,   0.24165821109072444,
      -0.42718584761434303,   0.25539567625190335};
  static constexpr double kNear64[] = {
      5.957176147748911e-11,   -1.1372848856791674e-09, 1.4659775274047436e-08,
      -1.6350312701054695e-07, 1.6461000484121368e-06,  -1.4925595266831182e-05,
      0.0001205533111164271,   -0.000854832698083379,   0.0052239776248180145,
      -0.026866170645076792,   0.11283791670954879,     -0.3761263890318375,
      1.1283791670955126};
  static constexpr double kFar64[] = {
      1.892763506249027e-07,   -1.632065834667942e-07,  -5.494144104124559e-07,
      -3.9035732044924444e-07, 1.1995052231035317e-06,  3.7443735332653078e-06,
      1.393439667993715e-06,   -1.3960863250756434e-05, -2.758046502798232e-05,
      2.7524819609205997e-05,  0.000174361235301249,    4.355563777487973e-05,
      -0.0009819770302602721,  -0.0008471432520133931,  0.006997461739294057,
      0.0037328924043450165,   -0.07897858101573312,    0.24165819424246635,
      -0.4271858474139584,     0.25539567631050575};
  bool isWide = x.isWide();
  Real size = clamp(abs(x), 0, isWide ? 6 : 4), square = size * size;
  Real near = evaluate(square, isWide ? ArrayRef(kNear64) : kNear32) * size;
  Real below = size - 2, ratio = below / (size + 2);
  Real scaled = evaluate(ratio, isWide ? ArrayRef(kFar64) : kFar32);
  Real far = fma(-scaled, exp(-square, onGpu, /*isQuick=*/true), 1);
  return copySign(select(size < 1, near, far), x);
}

/// By squaring. A negative exponent gives 0 unless the base is 1 or -1.
static Real raiseInteger(Real x, Real y) {
  ImplicitLocOpBuilder &b = *x.b;
  auto index = [&](int64_t value) -> Value {
    return arith::ConstantIndexOp::create(b, value);
  };
  Value first = index(0), last = index(8 * getBytes(x.value.getType()) - 1);
  Value step = index(1), one = x.like(1).value;
  auto loop = scf::ForOp::create(b, first, last, step,
                                 ValueRange{one, x.value, y.value});
  {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(loop.getBody());
    Real power{&b, loop.getRegionIterArg(0)},
        rest{&b, loop.getRegionIterArg(2)};
    Value base = loop.getRegionIterArg(1);
    Real more = x.make<arith::MulIOp>(power.value, base);
    scf::YieldOp::create(
        b, ValueRange{select(isZero(rest & 1), power, more).value,
                      arith::MulIOp::create(b, base, base), (rest >> 1).value});
  }
  Real power{&b, loop.getResult(0)};
  Real excess = x.make<arith::SubIOp>(math::AbsIOp::create(b, x.value), one);
  Real isUnit = isZero(excess);
  return select(isUnit | isZero({&b, loop.getResult(2)}), power, x.like(0));
}

static Real expand(Operation *op, Real x, Real y, bool onGpu) {
  if (onGpu && !x.isWide() && op->hasAttr(kFlushesAttrName)) {
    Real power = exp(x, onGpu, /*isQuick=*/true);
    power.value.getDefiningOp()->setAttr(kFlushesAttrName, x.b->getUnitAttr());
    return power;
  }
  if (auto plain = dyn_cast<math::ExpOp>(op))
    return exp(
        x, onGpu,
        bitEnumContainsAll(plain.getFastmath(), arith::FastMathFlags::afn));
  if (isa<math::LogOp>(op))
    return patchLog(x, splitLog(x).first);
  if (isa<math::SinOp, math::CosOp>(op))
    return sine(x, isa<math::CosOp>(op));
  if (isa<math::TanhOp>(op))
    return tanh(x);
  if (isa<math::ErfOp>(op))
    return erf(x, onGpu);
  return pow(x, y);
}

} // namespace reals

void expandMath(Operation *root, bool onGpu) {
  SmallVector<Operation *> ops;
  root->walk([&](Operation *op) {
    if (isa<math::ExpOp, math::LogOp, math::SinOp, math::CosOp, math::TanhOp,
            math::ErfOp, math::PowFOp, math::IPowIOp>(op))
      ops.push_back(op);
  });
  for (Operation *op : ops) {
    Type element = getElementTypeOrSelf(op->getResult(0));
    if (auto shaped = dyn_cast<ShapedType>(op->getResult(0).getType());
        (shaped && (!isa<VectorType>(shaped) || shaped.getRank() != 1)) ||
        getBytes(element) > 8)
      continue;
    ImplicitLocOpBuilder b(op->getLoc(), op);
    reals::Real x{&b, op->getOperand(0)}, y{&b, op->getOperands().back()};
    Type type = element.isF64() ? element : b.getF32Type();
    if (element.isInteger()) {
      x = raiseInteger(x, y);
    } else {
      x = x.to(type);
      x = expand(op, x, y.to(type), onGpu).to(element);
    }
    op->getResult(0).replaceAllUsesWith(x.value);
    op->erase();
  }
}

} // namespace mlir::insum
