//===- Terms.cpp - The tiles of one step, and their masks -----------------===//
//
// A term that does not exist must add exactly nothing, even beside an Inf. So
// both sides of the contraction are zero there. Mostly that is free: a gather
// fills an index tile with -1 and a factor with 0, and a -1 makes the gathers
// that use it fill too. Only a factor that a mask does not reach in this way
// needs a select.
//
//===----------------------------------------------------------------------===//

#include "Terms.h"
#include "Dialect/Insum/Analysis/Statements.h"
#include "insum/Dialect/Insum/IR/Bitmap.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::insum {

using Predicate = arith::CmpIPredicate;

static SmallVector<int64_t> getShape(const Window &window,
                                     const IndexSet &used) {
  SmallVector<int64_t> shape;
  for (auto [index, size] : llvm::enumerate(window.sizes))
    shape.push_back(used[index] ? size : 1);
  return shape;
}

TermBuilder::TermBuilder(ImplicitLocOpBuilder &builder, IndirectEinsumOp op,
                         const Accesses &accesses)
    : b(builder), op(op), accesses(accesses), sum(op.getAccumulatorType()),
      nothing(isExtreme(op.getCombiner()) ? getIdentity(op.getCombiner()) : 0) {
}

//===----------------------------------------------------------------------===//
// Gather and scatter
//===----------------------------------------------------------------------===//

SmallVector<unsigned> TermBuilder::getTensors(ArrayRef<Subscript> subscripts) {
  SmallVector<unsigned> tensors;
  for (const Subscript &subscript : subscripts)
    if (subscript.tensor >= 0 && !llvm::is_contained(tensors, subscript.tensor))
      tensors.push_back(subscript.tensor);
  return tensors;
}

/// Sets the map and the ragged indices, and returns the limits.
template <typename Op>
SmallVector<Value> TermBuilder::describeAccess(
    const Window &window, const IndexSet &used, ArrayRef<Subscript> subscripts,
    unsigned numIndexTiles, typename Op::Properties &properties) {
  SmallVector<unsigned> tensors = getTensors(subscripts);
  SmallVector<AffineExpr> results;
  for (Subscript subscript : subscripts) {
    // A block of one cannot reach past its axis, so it needs no guard.
    if (subscript.isBlocked() && subscript.scale == 1 &&
        window.sizes[subscript.index] == 1 && !accesses.slides(subscript))
      subscript.index = -1;
    if (subscript.tensor >= 0)
      subscript.tensor =
          llvm::find(tensors, subscript.tensor) - tensors.begin();
    results.push_back(subscript.getExpr(b.getContext()));
  }
  properties.map = AffineMapAttr::get(AffineMap::get(
      window.sizes.size(), numIndexTiles, results, b.getContext()));
  // An index tile has already met the limits of its own indices.
  SmallVector<int64_t> ragged;
  SmallVector<Value> limits;
  for (unsigned index : used.set_bits()) {
    if (window.limits[index] &&
        llvm::any_of(subscripts, [&](const Subscript &subscript) {
          return subscript.index == index;
        })) {
      ragged.push_back(index);
      limits.push_back(window.limits[index]);
    }
  }
  if (!ragged.empty())
    properties.ragged = b.getDenseI64ArrayAttr(ragged);
  return limits;
}

Value TermBuilder::gather(Window &window, unsigned position, ValueRange masks) {
  const Access &access = accesses.all[position];
  if (position >= accesses.numTensors && access.facts.getCounts() &&
      access.subscripts[0].index >= 0 &&
      op.getScheduleAttr().getFamily() == Family::Tiles && op.isWide())
    return countPositions(window, access);
  Value tile = gatherStored(window, position, access, masks);
  int64_t bits = access.getBitmapIndex();
  if (bits < 0)
    return tile;
  return map(tile, llvm::to_vector(getShapedType(tile.getType()).getShape()),
             b.getI32Type(), [&](ValueRange words) {
               return findInBitmap(
                   b, words[0],
                   arith::AddIOp::create(b, window.origin[bits],
                                         linalg::IndexOp::create(b, bits)));
             });
}

Value TermBuilder::gatherStored(Window &window, unsigned position,
                                const Access &access, ValueRange masks) {
  Type element = access.type.getElementType();
  SmallVector<Value> indices;
  for (unsigned tensor : getTensors(access.subscripts))
    indices.push_back(getTile(window, tensor));
  llvm::append_range(indices, masks);

  GatherOp::Properties properties{};
  IndexSet used = accesses.getIndices(access);
  SmallVector<Value> limits = describeAccess<GatherOp>(
      window, used, access.subscripts, indices.size(), properties);
  if (access.facts.getAlignment() > 1)
    properties.alignment = b.getI64IntegerAttr(access.facts.getAlignment());
  properties.layout = window.layout;
  bool isIndex = position < accesses.numTensors && !access.facts.getBitmap();
  properties.fill = isIndex ? TypedAttr(b.getIntegerAttr(element, -1))
                            : b.getZeroAttr(element);

  SmallVector<Value> operands = {access.value};
  llvm::append_range(operands, window.origin);
  llvm::append_range(operands, indices);
  llvm::append_range(operands, limits);
  bool check = isIndex && !access.facts.getInBounds();
  if (check) {
    operands.append({createBound(b, op, accesses, position), op.getStatus()});
    properties.tag = b.getI64IntegerAttr(getStatusTag(access.value));
    if (access.facts.getPadded())
      properties.padded = b.getUnitAttr();
  }
  properties.operandSegmentSizes = {1,
                                    static_cast<int32_t>(window.origin.size()),
                                    static_cast<int32_t>(indices.size()),
                                    static_cast<int32_t>(limits.size()),
                                    check,
                                    check};
  Type type = RankedTensorType::get(getShape(window, used), element);
  return GatherOp::create(b, TypeRange(type), operands, properties);
}

Value TermBuilder::getTile(Window &window, unsigned position) {
  if (Value tile = window.tiles.lookup(position))
    return tile;
  if (Value tile = fixed.lookup(position))
    return tile;
  IndexSet used = accesses.getIndices(accesses.all[position]);
  Value tile, offset;
  for (const Window *inner = &window; inner->parent && !tile;
       inner = inner->parent) {
    offset = offset ? b.createOrFold<arith::AddIOp>(inner->offset, offset)
                    : inner->offset;
    Value whole = inner->parent->tiles.lookup(position);
    if (whole && used[inner->axis])
      tile = SliceOp::create(
          b, cast<ShapedType>(whole.getType()).clone(getShape(window, used)),
          whole, offset, inner->axis);
    else if (whole && !inner->parent->layout)
      tile = whole;
  }
  if (!tile)
    tile = gather(window, position, {});
  return window.tiles[position] = tile;
}

Value TermBuilder::getWidened(Window &window, unsigned position) {
  return combine(getTile(window, position), [&](ValueRange element) {
    return convertNumber(b, b.getLoc(), element[0], sum);
  });
}

Value TermBuilder::read(Window &window, Value buffer,
                        ArrayRef<Subscript> subscripts) {
  Access access{buffer, cast<ShapedType>(buffer.getType()),
                llvm::to_vector(subscripts),
                FactsAttr::getEmpty(b.getContext())};
  return gatherStored(window, accesses.all.size(), access, {});
}

int64_t TermBuilder::countElements(const Window &window,
                                   unsigned position) const {
  return ShapedType::getNumElements(
      getShape(window, accesses.getIndices(accesses.all[position])));
}

Value TermBuilder::findBuckets(Value rows) {
  constexpr uint32_t kGoldenRatio = 0x9e3779b9;
  ShapedType type = getShapedType(rows.getType());
  Type element = type.getElementType(), word = b.getI32Type();
  int bits = llvm::Log2_64(accesses.getOutput().type.getDimSize(0));
  return map(
      rows, llvm::to_vector(type.getShape()), word,
      [&](ValueRange row) -> Value {
        auto number = [&](int32_t value) {
          return arith::ConstantIntOp::create(b, word, value);
        };
        Value hash =
            arith::MulIOp::create(b, convertNumber(b, b.getLoc(), row[0], word),
                                  number(kGoldenRatio));
        return arith::SelectOp::create(
            b,
            arith::CmpIOp::create(b, Predicate::slt, row[0],
                                  createNumber(b, b.getLoc(), element, 0)),
            number(-1), arith::ShRUIOp::create(b, hash, number(32 - bits)));
      });
}

void TermBuilder::scatter(const Window &window, Value sums, Value buffer,
                          ArrayRef<Subscript> subscripts, ValueRange indices,
                          int64_t alignment, Combiner combiner, bool atomic) {
  ScatterOp::Properties properties{};
  SmallVector<Value> limits = describeAccess<ScatterOp>(
      window, ~accesses.getReduced(), subscripts, indices.size(), properties);
  if (alignment > 1)
    properties.alignment = b.getI64IntegerAttr(alignment);
  properties.combiner = CombinerAttr::get(b.getContext(), combiner);
  if (atomic)
    properties.atomic = b.getUnitAttr();
  properties.sparing = op.getSparingAttr();
  properties.operandSegmentSizes = {1, 1,
                                    static_cast<int32_t>(window.origin.size()),
                                    static_cast<int32_t>(indices.size()),
                                    static_cast<int32_t>(limits.size())};
  SmallVector<Value> operands = {sums, buffer};
  llvm::append_range(operands, window.origin);
  llvm::append_range(operands, indices);
  llvm::append_range(operands, limits);
  ScatterOp::create(b, TypeRange(), operands, properties);
}

//===----------------------------------------------------------------------===//
// Masks
//===----------------------------------------------------------------------===//

bool TermBuilder::canFail(const Subscript &subscript) const {
  if (subscript.tensor < 0)
    return false;
  const Access &tensor = accesses.all[subscript.tensor];
  return subscript.isBlocked() || !tensor.facts.getInBounds() ||
         tensor.facts.getPadded() ||
         llvm::any_of(tensor.subscripts,
                      [&](const Subscript &inner) { return canFail(inner); });
}

/// The masks under which some of `factors` is not already zero, or with
/// `always`, all of them.
SmallVector<TermBuilder::Mask> TermBuilder::getMasks(const Window &window,
                                                     ArrayRef<unsigned> factors,
                                                     bool always) {
  SmallVector<Mask> masks;
  SmallVector<Subscript> seen;
  auto consider = [&](const Mask &mask) {
    if (llvm::is_contained(seen, mask.subscript))
      return;
    seen.push_back(mask.subscript);
    if (always || llvm::any_of(factors, [&](unsigned position) {
          const Access &factor = accesses.all[position];
          return fixed.contains(position) ||
                 (!accesses.reaches(factor, mask.subscript) &&
                  !(mask.limit && factor.facts.getPadded()) &&
                  !(mask.subscript.isPlainIndex() &&
                    accesses.getIndices(factor)[mask.subscript.index]));
        }))
      masks.push_back(mask);
  };
  // The scatter drops whatever fails in the output's own subscripts.
  auto matters = [&](const Subscript &subscript) {
    return canFail(subscript) &&
           !accesses.reaches(accesses.getOutput(), subscript);
  };
  IndexSet summed = accesses.getReduced();
  if (int64_t segment = op.getScheduleAttr().getSegment(); segment >= 0)
    summed.set(segment);
  for (unsigned index : summed.set_bits())
    if (window.limits[index])
      consider({Subscript{index}});
  for (auto [guard, limit] : llvm::zip_equal(accesses.guards, op.getLimits()))
    if (matters(guard))
      consider({guard, Value(), 0, limit});
  for (auto [position, access] :
       llvm::enumerate(ArrayRef(accesses.all).drop_back()))
    if (position >= accesses.numTensors || access.facts.getReadsZero())
      for (auto [axis, subscript] : llvm::enumerate(access.subscripts))
        if (matters(subscript) && !accesses.readsZero(subscript))
          consider({subscript, access.value, static_cast<unsigned>(axis)});
  return masks;
}

/// An integer tile that is negative where the mask drops the term.
Value TermBuilder::createMaskTile(Window &window, const Mask &mask) {
  const Subscript &subscript = mask.subscript;
  SmallVector<Value, 1> tiles;
  if (subscript.tensor >= 0)
    tiles.push_back(getTile(window, subscript.tensor));
  if (subscript.index < 0)
    return tiles.front();

  Value limit = subscript.isPlainIndex() ? window.limits[subscript.index]
                : mask.limit
                    ? mask.limit
                    : b.createOrFold<memref::DimOp>(mask.buffer, mask.axis);
  SmallVector<int64_t> shape(window.sizes.size(), 1);
  shape[subscript.index] = window.sizes[subscript.index];
  return map(tiles, shape, b.getI32Type(), [&](ValueRange elements) -> Value {
    Value position =
        arith::AddIOp::create(b, window.origin[subscript.index],
                              linalg::IndexOp::create(b, subscript.index));
    if (!elements.empty()) {
      // A block at -1 lies wholly below 0, where the unsigned test fails.
      Value block =
          arith::IndexCastOp::create(b, b.getIndexType(), elements[0]);
      position = arith::AddIOp::create(
          b, position,
          arith::MulIOp::create(
              b, block, arith::ConstantIndexOp::create(b, subscript.scale)));
    }
    return arith::ExtSIOp::create(
        b, b.getI32Type(),
        arith::CmpIOp::create(b, Predicate::uge, position, limit));
  });
}

} // namespace mlir::insum
