//===- TileCloner.cpp - Computing part of a tile again --------------------===//

#include "TileCloner.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::insum {

TileCloner TileCloner::at(TileBox part) const {
  TileCloner other = *this;
  other.box = std::move(part);
  other.parts.clear();
  return other;
}

TileCloner TileCloner::atElement(ValueRange origin) const {
  return at({Coordinates(origin.size(), 1),
             LinearLayoutAttr::get(b->getContext(), -1, 1, {}), origin});
}

RankedTensorType TileCloner::getType(Value tile) const {
  Coordinates shape(getTileShape(tile));
  for (auto [size, most] : llvm::zip_equal(shape, box.shape))
    size = std::min(size, most);
  return RankedTensorType::get(shape, getElementTypeOrSelf(tile), box.layout);
}

/// Clones an op without regions, and moves any origin that it has.
Operation *TileCloner::cloneOp(Operation *op, Value shared) {
  Values operands;
  for (Value operand : op->getOperands())
    operands.push_back(shared && isa<SharedTileType>(operand.getType())
                           ? shared
                           : get(operand));
  TypeSwitch<Operation *>(op)
      .Case<GatherOp, ScatterOp, SharedLoadOp, SharedStoreOp>([&](auto access) {
        for (auto [axis, offset] : llvm::enumerate(box.origin)) {
          Value &origin =
              operands[access.getOrigin().getBeginOperandIndex() + axis];
          if (variesAlong(access.getTile(), axis))
            origin = b->add(origin, offset);
        }
      });
  Operation *copy = b->clone(*op);
  copy->setOperands(operands);
  for (Value result : llvm::make_filter_range(copy->getResults(), isTile))
    result.setType(getType(result));
  if (auto gather = dyn_cast<GatherOp>(copy);
      gather && status && gather.getStatus())
    gather.getStatusMutable().assign(status);
  return copy;
}

void TileCloner::cloneLoop(scf::ForOp loop) {
  Values operands;
  for (Value operand : loop.getOperands())
    operands.push_back(get(operand));
  auto define = [](TileCloner &cloner, ValueRange values, ValueRange clones) {
    for (auto [value, clone] : llvm::zip_equal(values, clones))
      isTile(value) ? void(cloner.parts[value] = clone)
                    : cloner.scalars.map(value, clone);
  };
  auto cloneBody = [&](Value position, ValueRange carried) {
    TileCloner inner = *this;
    inner.scopes.push_back(loop);
    inner.scalars.map(loop.getInductionVar(), position);
    define(inner, loop.getRegionIterArgs(), carried);
    return llvm::map_to_vector<6>(loop.getYieldedValues(),
                                  [&](Value next) { return inner.get(next); });
  };
  Values results = b->loop(operands[0], operands[1], operands[2],
                           ArrayRef(operands).drop_front(3), cloneBody);
  define(*this, loop.getResults(), results);
  keepRolled(results[0].getDefiningOp<scf::ForOp>());
}

Value TileCloner::cloneTile(Operation *op, Value tile) {
  if (auto loop = dyn_cast<scf::ForOp>(op)) {
    cloneLoop(loop);
    return parts.at(tile);
  }
  RankedTensorType type = getType(tile);
  if (SplatElementsAttr splat; matchPattern(op, m_Constant(&splat)))
    return arith::ConstantOp::create(*b, splat.resizeSplat(type));
  Value copy = cloneOp(op)->getResult(0);
  auto iota = dyn_cast<IotaOp>(op);
  if (!iota || box.origin.empty() || !variesAlong(tile, iota.getAxis()))
    return copy;
  return b->add(copy, tensor::SplatOp::create(
                          *b, type, box.origin[iota.getAxis()], ValueRange()));
}

Value TileCloner::get(Value value) {
  Operation *op = value.getDefiningOp();
  if (isTile(value)) {
    if (Value known = parts.lookup(value))
      return known;
    Value other = replacements.lookup(value);
    Value part = other ? get(other) : cloneTile(op, value);
    return parts[value] = part;
  }
  auto holdsIt = [&](Operation *scope) { return scope->isProperAncestor(op); };
  if (scalars.contains(value) || !op || llvm::none_of(scopes, holdsIt))
    return scalars.lookupOrDefault(value);
  if (auto loop = dyn_cast<scf::ForOp>(op))
    cloneLoop(loop);
  else
    scalars.map(op->getResults(), cloneOp(op)->getResults());
  return scalars.lookup(value);
}

Value TileCloner::getElement(Value tile) {
  Value part = get(tile);
  return tensor::ExtractOp::create(*b, part,
                                   Values(box.shape.size(), b->index(0)));
}

Operation *TileCloner::cloneWrite(Operation *op, Value shared) {
  b->setLoc(op->getLoc());
  return cloneOp(op, shared);
}

} // namespace mlir::insum
