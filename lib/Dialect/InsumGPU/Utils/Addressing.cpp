//===- Addressing.cpp - One lane's part of a gather or a scatter ----------===//

#include "Addressing.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"
#include <numeric>

namespace mlir::insum {

using Predicate = arith::CmpIPredicate;

static bool variesAlong(ValueRange tiles, int64_t axis) {
  return llvm::any_of(tiles, [&](Value tile) {
    return cast<ShapedType>(tile.getType()).getDimSize(axis) > 1;
  });
}

/// The one axis of the buffer that follows the tile's `axis`, or -1.
int64_t Addressing::findAxis(int64_t axis) const {
  auto uses = [&](const Subscript &subscript) {
    return subscript.index == axis;
  };
  if (llvm::count_if(subscripts, uses) != 1 || variesAlong(indices, axis))
    return -1;
  int64_t found = llvm::find_if(subscripts, uses) - subscripts.begin();
  return subscripts[found].isCut() ? -1 : found;
}

/// The same, if it is contiguous.
int64_t Addressing::findUnitAxis(int64_t axis) const {
  auto [strides, offset] =
      cast<MemRefType>(buffer.getType()).getStridesAndOffset();
  int64_t found = findAxis(axis);
  return found >= 0 && strides[found] == 1 ? found : -1;
}

int64_t Addressing::getAlignedBytes(int64_t axis) const {
  int64_t element = getBytes(buffer.getType());
  int64_t bytes = std::max(alignment, element);
  const Subscript &subscript = subscripts[findUnitAxis(axis)];
  return subscript.isBlocked() ? std::gcd(bytes, subscript.scale * element)
                               : bytes;
}

void Addressing::widen(int64_t axis, int64_t most) {
  int64_t unit = findUnitAxis(axis);
  if (unit < 0)
    return interleave(axis, most);
  // Pieces that divide the alignment also divide the axis, so none is cut.
  alignment = getAlignedBytes(axis);
  int64_t aligned = alignment / getBytes(buffer.getType());
  width = onGpu ? std::min(most, aligned) : most;
  if (width == 1)
    return;
  wideAxis = axis;
  masked = width > aligned && isGuardedAlong(axis);

  SmallVector<unsigned> order(llvm::seq<unsigned>(subscripts.size()).begin(),
                              llvm::seq<unsigned>(subscripts.size()).end());
  if (unit == order.back())
    return;
  std::swap(order[unit], order.back());
  std::swap(subscripts[unit], subscripts.back());
  buffer = memref::TransposeOp::create(
      b, buffer,
      AffineMapAttr::get(AffineMap::getPermutationMap(order, b.getContext())));
}

bool Addressing::hasWideAtomics(Combiner combiner) const {
  auto type = cast<MemRefType>(buffer.getType());
  return onGpu && combiner == Combiner::Add &&
         !type.getElementType().isInteger() &&
         !gpu::GPUDialect::hasWorkgroupMemoryAddressSpace(type);
}

int64_t Addressing::getWidest(ScatterOp op) const {
  return !op.getAtomic() ? INT64_MAX : hasWideAtomics(op.getCombiner()) ? 4 : 1;
}

void Addressing::widen(ScatterOp op, int64_t axis, int64_t most) {
  if (!op.getSparing() || isContiguous(axis))
    widen(axis, std::min(most, getWidest(op)));
}

llvm::Align Addressing::getAlignment() const {
  return llvm::Align(std::min(alignment, width * getBytes(buffer.getType())));
}

/// MLIR takes an i64 to be aligned to 4 bytes, and so moves it in halves.
llvm::MaybeAlign Addressing::getElementAlignment() const {
  return llvm::MaybeAlign(
      onGpu && getElementTypeOrSelf(buffer).isInteger(64) ? 8 : 0);
}

bool Addressing::isGuardedAlong(int64_t axis) const {
  return variesAlong(indices, axis) || llvm::is_contained(ragged, axis) ||
         llvm::any_of(subscripts, [&](const Subscript &subscript) {
           return subscript.isBlocked() && subscript.index == axis;
         });
}

Value Addressing::getPosition(const Site &site, int64_t axis) {
  return b.add(scalars.lookupOrDefault(origin[axis]), site.offsets[axis]);
}

Values Addressing::getPlace(const Site &site) {
  Values place;
  for (const Subscript &subscript : subscripts) {
    Value sum = subscript.index >= 0 ? getPosition(site, subscript.index)
                                     : b.index(subscript.constant);
    if (subscript.divisor > 0)
      sum = b.div(sum, subscript.divisor);
    if (subscript.modulus > 0)
      sum = b.rem(sum, subscript.modulus);
    if (subscript.tensor >= 0)
      sum = b.add(
          b.mul(b.toIndex(site.indices[subscript.tensor]), subscript.scale),
          sum);
    place.push_back(sum);
  }
  return place;
}

/// A site without the constants in its offsets, and those.
static std::pair<Site, SmallVector<int64_t>> splitSteps(Emit &b, Site site) {
  SmallVector<int64_t> steps;
  for (Value &offset : site.offsets) {
    auto sum = offset.getDefiningOp<arith::AddIOp>();
    std::optional<int64_t> step =
        getConstantIntValue(sum ? sum.getRhs() : offset);
    steps.push_back(step.value_or(0));
    if (step)
      offset = sum ? sum.getLhs() : b.index(0);
  }
  return {site, steps};
}

/// A lane's pieces differ by constants. So it finds once how far it is from
/// each end, and a piece takes one comparison in 32 bits for each.
Value Addressing::getGuardByRoom(const Site &site) {
  auto [first, steps] = splitSteps(b, site);
  Value exists, guard;
  for (Value index : site.indices)
    exists = b.both(exists,
                    b.compare(Predicate::sge, index, b.zero(index.getType())));
  auto require = [&](Value position, int64_t step, Value end) {
    Value room = b.createOrFold<arith::MaxSIOp>(
        b.createOrFold<arith::SubIOp>(end, position), b.index(0));
    room = b.toI32(b.createOrFold<arith::MinSIOp>(room, b.index(INT32_MAX)));
    if (exists)
      room = b.select(std::exchange(exists, nullptr), room, b.i32(0));
    guard = b.both(guard, b.less(b.i32(step), room));
  };
  for (auto [axis, limit] : llvm::zip_equal(ragged, limits))
    require(getPosition(first, axis), steps[axis],
            scalars.lookupOrDefault(limit));
  for (auto [axis, subscript] : llvm::enumerate(subscripts))
    if (subscript.isBlocked())
      require(getPlace(first)[axis], steps[subscript.index],
              b.createOrFold<memref::DimOp>(buffer, axis));
  return b.both(guard, exists);
}

/// Gives the buffer from the lane's first piece on, and the piece's place in
/// that. This is constant, and so ends up in the instruction.
std::pair<Value, Values> Addressing::viewFromFirstPiece(const Site &site) {
  auto [first, steps] = splitSteps(b, site);
  if (llvm::any_of(subscripts, std::mem_fn(&Subscript::isCut)))
    return {buffer, getPlace(site)};
  auto layout = memref::ExtractStridedMetadataOp::create(b, buffer);
  SmallVector<OpFoldResult> strides = layout.getConstifiedMixedStrides();
  Value offset = getValueOrCreateConstantIndexOp(
      b, b.getLoc(), layout.getConstifiedMixedOffset());
  Values place;
  for (auto [start, stride, subscript] :
       llvm::zip_equal(getPlace(first), strides, subscripts)) {
    offset = b.add(offset, b.createOrFold<arith::MulIOp>(
                               start, getValueOrCreateConstantIndexOp(
                                          b, b.getLoc(), stride)));
    place.push_back(b.index(subscript.index >= 0 ? steps[subscript.index] : 0));
  }
  return {memref::ReinterpretCastOp::create(b, layout.getBaseBuffer(), offset,
                                            layout.getConstifiedMixedSizes(),
                                            strides),
          place};
}

Value Addressing::getGuard(const Site &site) {
  Value guard;
  for (Value index : site.indices)
    guard = b.both(guard,
                   b.compare(Predicate::sge, index, b.zero(index.getType())));
  for (auto [axis, limit] : llvm::zip_equal(ragged, limits))
    guard = b.both(
        guard, b.less(getPosition(site, axis), scalars.lookupOrDefault(limit)));
  for (auto [axis, subscript] : llvm::enumerate(subscripts))
    if (subscript.isBlocked())
      guard =
          b.both(guard, b.less(getPlace(site)[axis],
                               b.createOrFold<memref::DimOp>(buffer, axis)));
  return guard;
}

Value Addressing::countExisting(const Site &site, ValueRange place) {
  Value count = b.index(width);
  auto clip = [&](Value position, Value end) {
    count = b.createOrFold<arith::MinSIOp>(
        b.createOrFold<arith::SubIOp>(end, position), count);
  };
  for (auto [axis, limit] : llvm::zip_equal(ragged, limits))
    if (axis == wideAxis)
      clip(getPosition(site, axis), scalars.lookupOrDefault(limit));
  if (gap == 1 && subscripts.back().isBlocked())
    clip(place.back(), b.createOrFold<memref::DimOp>(buffer, place.size() - 1));
  return count;
}

Value Addressing::getMask(const Site &site, ValueRange place) {
  return vector::CreateMaskOp::create(b, VectorType::get(width, b.getI1Type()),
                                      countExisting(site, place));
}

Value Addressing::load(const Site &site, ValueRange place) {
  if (width == 1)
    return memref::LoadOp::create(b, buffer, place, /*nontemporal=*/false,
                                  getElementAlignment());
  if (gap > 1)
    return loadInterleaved(site);
  auto type = VectorType::get(width, getElementTypeOrSelf(buffer));
  if (masked)
    return vector::MaskedLoadOp::create(b, type, buffer, place,
                                        getMask(site, place), b.zero(type),
                                        getAlignment());
  return vector::LoadOp::create(b, type, buffer, place, /*nontemporal=*/false,
                                getAlignment());
}

void Addressing::copyAsynchronously(const Site &site, Value shared,
                                    Value position, bool fromFirst) {
  Value guard = fromFirst ? getGuardByRoom(site) : getGuard(site);
  auto [view, place] = fromFirst
                           ? viewFromFirstPiece(site)
                           : std::pair<Value, Values>(buffer, getPlace(site));
  nvgpu::DeviceAsyncCopyOp::create(
      b, shared, position, view, place, b.getIndexAttr(width),
      guard ? b.select(guard, b.index(width), b.index(0)) : Value(),
      width * getBytes(buffer.getType()) == 16 ? b.getUnitAttr() : UnitAttr());
}

bool Addressing::canCopyAsynchronously(GatherOp op) {
  return op && !op.getBound() &&
         op.getFill() == Builder(op).getZeroAttr(op.getFill().getType());
}

Value Addressing::getFill(GatherOp op) {
  return b.splat(arith::ConstantOp::create(b, op.getFill()), width);
}

/// Lanes that find bad values at once may each overwrite the status word, and
/// any of their reports will do.
void Addressing::report(GatherOp op, const Site &site) {
  Value status = scalars.lookupOrDefault(op.getStatus());
  Value old = memref::LoadOp::create(b, status, ValueRange());
  b.when(b.compare(Predicate::eq, old, b.zero(old.getType())), [&] {
    Value report = b.index(0);
    for (auto [axis, coordinate] : llvm::enumerate(getPlace(site))) {
      Value last = b.add(b.createOrFold<memref::DimOp>(buffer, axis), -1);
      Value spare = math::CountLeadingZerosOp::create(
          b, arith::IndexCastOp::create(b, old.getType(), last));
      Value bits = arith::SubIOp::create(b, b.index(64), b.toIndex(spare));
      report = b.add(b.createOrFold<arith::ShLIOp>(report, bits), coordinate);
    }
    report = b.add(report, (op.getTag() + 1) << 56);
    memref::StoreOp::create(
        b, arith::IndexCastOp::create(b, old.getType(), report), status,
        ValueRange());
  });
}

Values Addressing::judge(GatherOp op, Value value) {
  // Negative values are the largest unsigned ones, in their own width.
  Value bound = scalars.lookupOrDefault(op.getBound());
  if (getBytes(value.getType()) == 4)
    bound = b.createOrFold<arith::MinUIOp>(bound, b.index(int64_t(1) << 31));
  Value outside =
      b.compare(Predicate::uge, value,
                b.createOrFold<arith::IndexCastUIOp>(value.getType(), bound));
  Value bad = outside;
  if (op.getPadded())
    bad = b.both(bad,
                 b.compare(Predicate::ne, value,
                           createNumber(b, b.getLoc(), value.getType(), -1)));
  return {b.select(outside, getFill(op), value), bad};
}

Values Addressing::check(GatherOp op, ArrayRef<Site> sites, ValueRange loaded) {
  Values values(loaded.size());
  Value isBad;
  Site first = sites.back();
  for (size_t at = sites.size(); at-- > 0;) {
    Values found = judge(op, loaded[at]);
    values[at] = found[0];
    Value bad = b.both(getGuard(sites[at]), found[1]);
    isBad = isBad ? arith::OrIOp::create(b, isBad, bad) : bad;
    for (auto [known, own] : llvm::zip_equal(
             llvm::concat<Value>(first.offsets, first.indices),
             llvm::concat<const Value>(sites[at].offsets, sites[at].indices)))
      known = own == known ? own : b.select(bad, own, known);
  }
  Value status = scalars.lookupOrDefault(op.getStatus());
  auto space = dyn_cast_if_present<gpu::AddressSpaceAttr>(
      cast<MemRefType>(status.getType()).getMemorySpace());
  if (!space || space.getValue() != gpu::AddressSpace::Private) {
    b.when(isBad, [&] { report(op, first); });
    return values;
  }
  Value flag =
      arith::OrIOp::create(b, memref::LoadOp::create(b, status, ValueRange()),
                           arith::ExtUIOp::create(b, b.getI64Type(), isBad));
  memref::StoreOp::create(b, flag, status, ValueRange());
  return values;
}

static arith::AtomicRMWKind getKind(Combiner combiner, Value sums) {
  if (getElementTypeOrSelf(sums).isInteger())
    return combiner == Combiner::Max   ? arith::AtomicRMWKind::maxs
           : combiner == Combiner::Min ? arith::AtomicRMWKind::mins
                                       : arith::AtomicRMWKind::addi;
  return combiner == Combiner::Max   ? arith::AtomicRMWKind::maximumf
         : combiner == Combiner::Min ? arith::AtomicRMWKind::minimumf
                                     : arith::AtomicRMWKind::addf;
}

static Value differInBits(Emit &b, Value left, Value right) {
  Type bits = b.getRegisterType(
      b.getIntegerType(getElementTypeOrSelf(left).getIntOrFloatBitWidth()),
      b.getWidth(left));
  left = arith::BitcastOp::create(b, bits, left);
  return b.compare(Predicate::ne, left,
                   arith::BitcastOp::create(b, bits, right));
}

void Addressing::writeAtomically(Combiner combiner, const Site &site,
                                 Value sums) {
  Values place = getPlace(site);
  if (hasWideAtomics(combiner)) {
    if (width == 1)
      sums = vector::BroadcastOp::create(b, VectorType::get(1, sums.getType()),
                                         sums);
    AtomicAddOp::create(b, sums, buffer, place);
    return;
  }
  // An extreme only moves one way, so even a stale value may show that this one
  // loses. The test also keeps a NaN of either sign from being replaced.
  Value wins;
  if (isExtreme(combiner)) {
    Value old = load(site, place);
    Value best = createCombination(b, b.getLoc(), combiner, old, sums);
    if (!getElementTypeOrSelf(old).isInteger())
      wins = arith::CmpFOp::create(b, arith::CmpFPredicate::ORD, old, old);
    wins = b.both(wins, differInBits(b, old, best));
  }
  b.when(wins, [&] {
    memref::AtomicRMWOp::create(b, getKind(combiner, sums), sums, buffer,
                                place);
  });
}

void Addressing::write(ScatterOp op, const Site &site, Value sums) {
  Combiner combiner = op.getCombiner();
  if (op.getAtomic())
    return writeAtomically(combiner, site, sums);
  Values place = getPlace(site);
  Type sum = getElementTypeOrSelf(sums);
  auto store = [&](Value mask) {
    Value result = sums;
    if (combiner != Combiner::Assign)
      result = createCombination(b, b.getLoc(), combiner,
                                 b.convert(load(site, place), sum), sums);
    result = b.convert(result, getElementTypeOrSelf(buffer));
    if (gap > 1)
      storeInterleaved(site, result);
    else if (width == 1 || (mask && onGpu))
      for (int64_t element = 0; element < width; ++element) {
        Values cell = place;
        if (element > 0)
          cell.back() = b.add(cell.back(), element);
        b.when(mask ? b.extract(mask, element) : mask, [&] {
          memref::StoreOp::create(b, b.extract(result, element), buffer, cell,
                                  /*nontemporal=*/false, getElementAlignment());
        });
      }
    else if (mask)
      vector::MaskedStoreOp::create(b, buffer, place, mask, result,
                                    getAlignment());
    else
      vector::StoreOp::create(b, result, buffer, place, /*nontemporal=*/false,
                              getAlignment());
  };
  Value mask = masked ? getMask(site, place) : Value();
  if (!op.getSparing())
    return store(mask);
  Value identity = createNumber(b, b.getLoc(), sum, getIdentity(combiner));
  mask = b.both(mask, differInBits(b, sums, b.splat(identity, width)));
  if (width == 1)
    return store(mask);
  // A masked store is a branch for each element on a GPU, so it is the rare
  // way.
  Value all = vector::ReductionOp::create(b, vector::CombiningKind::AND, mask);
  Value any = vector::ReductionOp::create(b, vector::CombiningKind::OR, mask);
  b.when(all, [&] { store(Value()); });
  b.when(arith::XOrIOp::create(b, all, any), [&] { store(mask); });
}

} // namespace mlir::insum
