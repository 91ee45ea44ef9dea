//===- Elements.cpp - Reading bodies, and the ops that made their inputs --===//

#include "Elements.h"
#include "insum/Dialect/Insum/IR/Formats.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/SparseTensor/IR/SparseTensor.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "llvm/Support/SaveAndRestore.h"

namespace mlir::insum::raising {

using linalg::LinalgOp;

std::optional<Refs> Elements::readMap(AffineMap map, ArrayRef<Ref> loops) {
  std::function<Ref(AffineExpr)> evaluate = [&](AffineExpr expr) -> Ref {
    if (auto loop = dyn_cast<AffineDimExpr>(expr))
      return loops[loop.getPosition()];
    if (auto symbol = dyn_cast<AffineSymbolExpr>(expr))
      return loops[map.getNumDims() + symbol.getPosition()];
    if (auto number = dyn_cast<AffineConstantExpr>(expr))
      return getNumber(number.getValue());
    auto both = cast<AffineBinaryOpExpr>(expr);
    Ref left = evaluate(both.getLHS()), right = evaluate(both.getRHS());
    if (!left || !right || left->kind != Node::Affine ||
        right->kind != Node::Affine)
      return nullptr;
    if (expr.getKind() == AffineExprKind::Add)
      return loosen(add(left, right));
    if (!right->getInteger() || expr.getKind() == AffineExprKind::CeilDiv)
      return nullptr;
    if (expr.getKind() == AffineExprKind::Mul)
      return loosen(add(getNumber(0), left, *right->getInteger()));
    auto parts = divide(left, *right->getInteger());
    return !parts                                  ? nullptr
           : expr.getKind() == AffineExprKind::Mod ? parts->second
                                                   : parts->first;
  };
  Refs subscripts = llvm::map_to_vector<4>(map.getResults(), evaluate);
  if (!llvm::is_contained(subscripts, nullptr))
    return subscripts;
  obstacle = "a subscript is no sum of multiples of its loops";
  return std::nullopt;
}

/// The addition that is a union, or the product that is an intersection, if the
/// op is only that. Otherwise the op itself.
static Operation *findArithmetic(sparse_tensor::BinaryOp op) {
  Region &both = op.getOverlapRegion();
  if (both.empty() || !op.getLeftRegion().empty() ||
      !op.getRightRegion().empty())
    return op;
  Operation *inner = both.front().back().getOperand(0).getDefiningOp();
  bool isPlain =
      inner && llvm::equal(inner->getOperands(), both.getArguments()) &&
      op.getLeftIdentity() == op.getRightIdentity() &&
      (op.getLeftIdentity() ? isa<arith::AddFOp, arith::AddIOp>(inner)
                            : isa<arith::MulFOp, arith::MulIOp>(inner));
  return isPlain ? inner : op;
}

Ref Elements::read(Frame &frame, Value value) {
  if (Ref known = frame.known.lookup(value))
    return known;
  if (Attribute constant; matchPattern(value, m_Constant(&constant)))
    return getConstant(constant);
  if (value.getParentBlock() != frame.op.getBlock())
    return intern({Node::Outer, value});
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    OpOperand *operand = frame.op.getMatchingOpOperand(argument);
    if (frame.op.isDpsInit(operand) && !frame.readsOld)
      return intern({Node::Outer, value});
    if (operand->get().getType() == value.getType())
      return read(frame, operand->get());
    auto at = readMap(frame.op.getMatchingIndexingMap(operand), frame.loops);
    return at ? getElement(operand->get(), *at) : nullptr;
  }
  Operation *op = value.getDefiningOp();
  if (auto loop = dyn_cast<linalg::IndexOp>(op))
    return loosen(frame.loops[loop.getDim()]);
  ValueRange inputs = op->getOperands();
  if (auto binary = dyn_cast<sparse_tensor::BinaryOp>(op))
    op = findArithmetic(binary);
  auto extract = dyn_cast<tensor::ExtractOp>(op);
  auto isShaped = [](Value each) { return isa<ShapedType>(each.getType()); };
  if (extract ? isSparse(extract.getTensor()) ||
                    extract.getTensor().getParentBlock() == op->getBlock()
              : op->getNumRegions() > 0 || op->getNumResults() > 1 ||
                    (llvm::any_of(op->getOperands(), isShaped) &&
                     !isa<tensor::DimOp>(op))) {
    obstacle = "its body has " + op->getName().getStringRef().str();
    return nullptr;
  }
  Refs operands;
  for (Value operand : inputs.drop_front(bool(extract)))
    if (!operands.emplace_back(read(frame, operand)))
      return nullptr;
  Ref made = nullptr;
  if (extract) {
    made = getElement(extract.getTensor(), operands);
  } else if (auto apply = dyn_cast<affine::AffineApplyOp>(op)) {
    made = readMap(apply.getAffineMap(), operands).value_or(Refs(1))[0];
  } else {
    Ref folded = fold(op, operands);
    made = folded ? folded : intern({Node::Op, {}, operands, op});
  }
  return frame.known[value] = made;
}

/// Whether it only tests that subscripts lie within their axes, as an einsum
/// does anyway.
bool Elements::checksOnlyBounds(Frame &frame, Ref condition) {
  if (auto truth = dyn_cast_if_present<BoolAttr>(condition->attribute))
    return truth.getValue();
  if (condition->is<arith::AndIOp>())
    return llvm::all_of(condition->operands, [&](Ref each) {
      return checksOnlyBounds(frame, each);
    });
  if (!condition->is<arith::CmpIOp>())
    return false;
  using Test = arith::CmpIPredicate;
  Test test = cast<arith::CmpIOp>(condition->op).getPredicate();
  Ref bound = condition->operands[1];
  for (auto extract : frame.op.getBlock()->getOps<tensor::ExtractOp>()) {
    for (auto [axis, position] : llvm::enumerate(extract.getIndices())) {
      Ref element = read(frame, extract);
      Ref subscript = read(frame, position);
      if (subscript != condition->operands[0] || !element ||
          !element->isGathered() || element->value != extract.getTensor())
        continue;
      Operation *source =
          bound->value ? bound->value.getDefiningOp() : bound->op;
      auto dim = dyn_cast_if_present<tensor::DimOp>(source);
      bool isLength =
          dim ? dim.getSource() == element->value &&
                    dim.getConstantIndex() == axis
              : bound->getInteger() == Extent::of(element->value, axis).length;
      if (test == Test::sge
              ? bound->getInteger() == 0
              : isLength && (test == Test::slt || test == Test::ult))
        return true;
    }
  }
  return false;
}

Ref Elements::readBody(LinalgOp structured, unsigned result,
                       ArrayRef<Ref> loops, bool readsOld) {
  Frame frame{structured, loops, readsOld};
  for (Operation &op : *frame.op.getBlock()) {
    auto assertion = dyn_cast<cf::AssertOp>(op);
    Ref condition = assertion ? read(frame, assertion.getArg()) : nullptr;
    if (condition ? checksOnlyBounds(frame, condition)
                  : isMemoryEffectFree(&op))
      continue;
    obstacle = assertion ? "it asserts more than that a subscript is in bounds"
                         : "its body has side effects";
    return nullptr;
  }
  return read(frame, frame.op.getBlock()->getTerminator()->getOperand(result));
}

Ref Elements::readProducer(LinalgOp op, unsigned result, ArrayRef<Ref> at) {
  if (llvm::any_of(op->getOperands(), isSparse))
    return nullptr;
  Refs loops(op.getNumLoops());
  AffineMap map = op.getIndexingMapMatchingResult(op->getResult(result));
  for (auto [axis, expr] : llvm::enumerate(map.getResults())) {
    auto loop = dyn_cast<AffineDimExpr>(expr);
    if (loop ? loops[loop.getPosition()] != nullptr
             : Extent::of(op->getResult(result), axis).length != 1)
      return nullptr;
    if (loop)
      loops[loop.getPosition()] = at[axis];
  }
  for (auto [loop, length] : llvm::zip(loops, op.getStaticLoopRanges())) {
    if (!loop && length != 1)
      return nullptr;
    loop = loop ? loop : getNumber(0);
  }
  return readBody(op, result, loops, /*readsOld=*/true);
}

/// Sees through the tensor dialect's reshapes, slices and joins.
Ref Elements::readView(Operation *op, ArrayRef<Ref> at) {
  auto getShape = [](Value each) {
    return cast<ShapedType>(each.getType()).getShape();
  };
  auto isLong = [](int64_t length) { return length != 1; };
  auto isAffine = [](Ref each) { return each->kind == Node::Affine; };
  Refs from;
  if (auto cast = dyn_cast<tensor::CastOp>(op))
    return isa<RankedTensorType>(cast.getSource().getType())
               ? getElement(cast.getSource(), Refs(at))
               : nullptr;
  if (isa<tensor::SplatOp>(op) ||
      (isa<tensor::FromElementsOp>(op) && op->getNumOperands() == 1)) {
    Attribute constant;
    return matchPattern(op->getOperand(0), m_Constant(&constant))
               ? getConstant(constant)
               : intern({Node::Outer, op->getOperand(0)});
  }
  if (auto expansion = dyn_cast<tensor::ExpandShapeOp>(op)) {
    ArrayRef<int64_t> shape = getShape(expansion);
    for (const auto &group : expansion.getReassociationIndices()) {
      Ref sum = nullptr;
      for (int64_t axis : group) {
        if (shape[axis] == 1 && (sum || axis != group.back()))
          continue;
        if (sum && (!isAffine(sum) || !isAffine(at[axis]) || shape[axis] < 0))
          return nullptr;
        sum = sum ? loosen(add(at[axis], sum, shape[axis])) : at[axis];
      }
      from.push_back(sum);
    }
    return getElement(expansion.getSrc(), from);
  }
  if (auto collapse = dyn_cast<tensor::CollapseShapeOp>(op)) {
    ArrayRef<int64_t> shape = getShape(collapse.getSrc());
    from.assign(shape.size(), getNumber(0));
    for (auto [rest, group] :
         llvm::zip(Refs(at), collapse.getReassociationIndices())) {
      for (int64_t axis : llvm::reverse(group)) {
        if (llvm::none_of(shape.slice(group[0], axis - group[0]), isLong)) {
          from[axis] = rest;
          break;
        }
        if (shape[axis] == 1)
          continue;
        auto parts = divide(rest, shape[axis]);
        if (!parts)
          return nullptr;
        std::tie(rest, from[axis]) = *parts;
      }
    }
    return getElement(collapse.getSrc(), from);
  }
  if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op)) {
    llvm::SmallBitVector dropped = slice.getDroppedDims();
    for (auto [axis, length] : llvm::enumerate(getShape(slice.getSource()))) {
      Ref own = dropped[axis] ? getNumber(0) : at.consume_front();
      int64_t offset = slice.getStaticOffsets()[axis];
      int64_t stride = slice.getStaticStrides()[axis];
      bool isWhole = length >= 0 && slice.getStaticSizes()[axis] == length;
      if (offset < 0 || stride < 0 || (!isWhole && !isAffine(own)))
        return nullptr;
      from.push_back(isWhole ? own
                             : loosen(add(getNumber(offset), own, stride)));
    }
    return getElement(slice.getSource(), from);
  }
  // The subscripts within a part, if they all lie in it, or whether none does.
  auto locate = [&](Value part, ArrayRef<int64_t> offsets,
                    ArrayRef<int64_t> whole) -> std::optional<bool> {
    from.clear();
    for (auto [own, offset, length, all] :
         llvm::zip(at, offsets, getShape(part), whole)) {
      auto [least, most] = getRange(own);
      if (length >= 0 && length == all)
        from.push_back(own);
      else if (length < 0 || offset < 0 || !isAffine(own))
        return std::nullopt;
      else if (most < offset || least >= offset + length)
        return false;
      else if (least >= offset && most < offset + length)
        from.push_back(loosen(add(own, getNumber(-offset))));
      else
        return std::nullopt;
    }
    return true;
  };
  if (auto insert = dyn_cast<tensor::InsertSliceOp>(op)) {
    if (!insert.hasUnitStride() || insert.getDroppedDims().any())
      return nullptr;
    auto isInside =
        locate(insert.getSource(), insert.getStaticOffsets(), getShape(insert));
    return !isInside   ? nullptr
           : *isInside ? getElement(insert.getSource(), from)
                       : getElement(insert.getDest(), Refs(at));
  }
  if (auto concat = dyn_cast<tensor::ConcatOp>(op)) {
    SmallVector<int64_t> offsets(at.size());
    for (Value part : concat.getInputs()) {
      if (auto isInside = locate(part, offsets, getShape(concat));
          isInside != false)
        return isInside ? getElement(part, from) : nullptr;
      offsets[concat.getDim()] += getShape(part)[concat.getDim()];
    }
  }
  return nullptr;
}

Ref Elements::getElement(Value tensor, Refs subscripts) {
  constexpr int kMostDepth = 64;
  for (auto [axis, subscript] : llvm::enumerate(subscripts)) {
    int64_t length = Extent::of(tensor, axis).length;
    if (subscript->isLoose && length >= 0 &&
        length == extents[subscript->getIndex()].length)
      subscript = getAffine(subscript->affine);
  }
  Ref element = intern({Node::Element, tensor, subscripts});
  Operation *op = tensor.getDefiningOp();
  if (!op || isSparse(tensor) || depth == kMostDepth)
    return element;
  if (Ref known = resolved.lookup(element))
    return known;
  if (SplatElementsAttr splat; matchPattern(tensor, m_Constant(&splat)))
    return getConstant(splat.getSplatValue<Attribute>());

  llvm::SaveAndRestore deeper(depth, depth + 1);
  llvm::SaveAndRestore ownObstacle(obstacle);
  auto producer = dyn_cast<LinalgOp>(op);
  Ref body =
      producer
          ? readProducer(producer, cast<OpResult>(tensor).getResultNumber(),
                         subscripts)
      : llvm::none_of(op->getOperands(), isSparse) ? readView(op, subscripts)
                                                   : nullptr;
  if (!body)
    return resolved[element] = element;
  absorbed.insert(op);
  // Integers mostly make subscripts, which need no tensors of their own. But
  // only an einsum checks a gather, and a table is shorter than its gather.
  bool isInteger = element->getType().isIntOrIndex();
  if (isInteger && !isMemoryEffectFree(op))
    return resolved[element] = element;
  if (body->kind != Node::Op || !producer ||
      (isInteger && !element->isGathered()))
    return resolved[element] = body;
  expansions[element] = body;
  return resolved[element] = element;
}

bool Elements::gathers(Ref node) {
  if (auto known = gathering.find(node); known != gathering.end())
    return known->second;
  bool found = node->isGathered() ||
               llvm::any_of(expand(node)->operands,
                            [&](Ref each) { return gathers(each); });
  return gathering[node] = found;
}

} // namespace mlir::insum::raising
