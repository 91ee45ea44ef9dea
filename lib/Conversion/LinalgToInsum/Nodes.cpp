//===- Nodes.cpp - Scalar nodes, and the folding of integer ones ----------===//

#include "Dialect/Insum/Analysis/Destination.h"
#include "Elements.h"
#include "insum/Dialect/Insum/IR/Formats.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/SparseTensor/IR/SparseTensor.h"

namespace mlir::insum::raising {

Type Node::getType() const {
  if (kind == Element)
    return getShapedType(value.getType()).getElementType();
  if (auto typed = dyn_cast_if_present<TypedAttr>(attribute))
    return typed.getType();
  return op ? op->getResult(0).getType() : value ? value.getType() : Type();
}

std::optional<int64_t> Node::getInteger() const {
  if (kind == Affine && affine.steps.empty())
    return affine.offset;
  return std::nullopt;
}

std::optional<double> Node::getReal() const {
  if (auto real = dyn_cast_if_present<FloatAttr>(attribute))
    return real.getValueAsDouble();
  if (auto parts = dyn_cast_if_present<ArrayAttr>(attribute);
      parts && cast<FloatAttr>(parts[1]).getValue().isZero())
    return cast<FloatAttr>(parts[0]).getValueAsDouble();
  return getInteger();
}

int64_t Node::getIndex() const {
  bool isPlain = kind == Affine && affine.offset == 0 &&
                 affine.steps.size() == 1 && affine.steps[0].size == 1;
  return isPlain ? affine.steps[0].index : -1;
}

bool Node::any(function_ref<bool(Ref)> test) const {
  SetVector<Ref> reached;
  reached.insert(this);
  for (size_t at = 0; at < reached.size(); ++at) {
    if (test(reached[at]))
      return true;
    reached.insert_range(reached[at]->operands);
  }
  return false;
}

::insum::Indices Node::getIndices() const {
  ::insum::Indices indices;
  any([&](Ref node) {
    for (auto [index, size] : node->affine.steps)
      indices.insert(index);
    return false;
  });
  return indices;
}

bool Node::isGathered() const {
  return kind == Element &&
         llvm::any_of(operands, [](Ref each) { return each->kind != Affine; });
}

bool isSparse(Value tensor) {
  auto type = dyn_cast<RankedTensorType>(tensor.getType());
  return type ? bool(type.getEncoding())
              : SparseFormat::of(tensor.getType()).has_value();
}

Extent Extent::of(Value tensor, unsigned axis) {
  return {getShapedType(tensor.getType()).getDimSize(axis), tensor, axis};
}

OpFoldResult Extent::create(OpBuilder &builder, Location loc) const {
  if (ShapedType::isStatic(length))
    return builder.getIndexAttr(length);
  if (!isSparse(tensor))
    return tensor::getMixedSize(builder, loc, getDestination(tensor), axis);
  Operation *op = tensor.getDefiningOp();
  // The type of its result may be ours by now, which its methods do not expect.
  if (isa_and_present<tensor::EmptyOp, bufferization::AllocTensorOp>(op))
    return op->getOperand(
        getShapedType(tensor.getType()).getDynamicDimIndex(axis));
  if (auto assembled = dyn_cast_if_present<AssembleOp>(op))
    op = assembled.getPattern().getDefiningOp();
  if (isa_and_present<linalg::LinalgOp, NonzerosOp, sparse_tensor::ConvertOp>(
          op))
    return of(op->getOperands().back(), axis).create(builder, loc);
  return DimOp::create(builder, loc, builder.getIndexType(), tensor, axis)
      .getResult();
}

Ref Elements::intern(Node node) {
  std::vector<intptr_t> key = {node.kind, node.isLoose, node.affine.offset,
                               intptr_t(node.value.getAsOpaquePointer()),
                               intptr_t(node.attribute.getAsOpaquePointer())};
  if (Operation *op = node.op) {
    key.push_back(intptr_t(op->getName().getAsOpaquePointer()));
    key.push_back(intptr_t(op->getAttrDictionary().getAsOpaquePointer()));
    for (Value each : llvm::concat<Value>(op->getOperands(), op->getResults()))
      key.push_back(intptr_t(each.getType().getAsOpaquePointer()));
  }
  for (auto [index, size] : node.affine.steps)
    key.insert(key.end(), {index, size});
  for (Ref operand : node.operands)
    key.push_back(intptr_t(operand));
  Ref &found = interned[key];
  return found ? found : found = &nodes.emplace_back(std::move(node));
}

Ref Elements::getAffine(::insum::Affine affine, bool isLoose) {
  Node node{Node::Affine};
  node.affine = std::move(affine);
  node.isLoose = isLoose && node.getIndex() >= 0;
  return intern(std::move(node));
}

Ref Elements::getConstant(Attribute attribute) {
  if (auto whole = dyn_cast<IntegerAttr>(attribute);
      whole && whole.getValue().getBitWidth() > 1 &&
      whole.getValue().getSignificantBits() < 62)
    return getNumber(whole.getValue().getSExtValue());
  return intern({Node::Constant, {}, {}, nullptr, attribute});
}

Ref Elements::loosen(Ref subscript) {
  return subscript->kind == Node::Affine ? getAffine(subscript->affine, true)
                                         : subscript;
}

Ref Elements::addIndex(Extent extent) {
  extents.push_back(extent);
  return getIndex(extents.size() - 1);
}

Ref Elements::add(Ref left, Ref right, int64_t scale) {
  std::map<int64_t, int64_t> sizes;
  for (auto [index, size] : left->affine.steps)
    sizes[index] += size;
  for (auto [index, size] : right->affine.steps)
    sizes[index] += size * scale;
  ::insum::Affine sum{{}, left->affine.offset + right->affine.offset * scale};
  for (auto [index, size] : sizes)
    if (size != 0)
      sum.steps.push_back({index, size});
  return getAffine(sum, left->isLoose || right->isLoose);
}

std::pair<int64_t, int64_t> Elements::getRange(Ref node) const {
  constexpr std::pair<int64_t, int64_t> kAny(INT64_MIN, INT64_MAX);
  if (auto found = assumed.find(node); found != assumed.end())
    return {0, found->second - 1};
  if (node->kind == Node::Affine) {
    ::insum::Shape lengths;
    for (const Extent &extent : extents)
      lengths.push_back(std::max<int64_t>(extent.length, -1));
    std::pair<int64_t, int64_t> upward(0, INT64_MAX);
    return node->affine.getRange(lengths).value_or(
        node->getIndex() >= 0 ? upward : kAny);
  }
  if (!node->is<arith::MaxSIOp, arith::MinSIOp>())
    return kAny;
  auto [a, b] = getRange(node->operands[0]);
  auto [c, d] = getRange(node->operands[1]);
  if (node->is<arith::MaxSIOp>())
    return {std::max(a, c), std::max(b, d)};
  return {std::min(a, c), std::min(b, d)};
}

/// The quotient and the remainder, if they are affine too.
std::optional<std::pair<Ref, Ref>> Elements::divide(Ref node, int64_t divisor) {
  if (node->kind != Node::Affine || divisor < 1 || getRange(node).first < 0)
    return std::nullopt;
  ::insum::Affine quotient{{}, node->affine.offset / divisor};
  ::insum::Affine rest{{}, node->affine.offset % divisor};
  for (auto [index, size] : node->affine.steps) {
    if (size % divisor == 0)
      quotient.steps.push_back({index, size / divisor});
    else
      rest.steps.push_back({index, size});
  }
  Ref remainder = getAffine(rest, /*isLoose=*/true);
  if (auto [least, most] = getRange(remainder); least >= 0 && most < divisor)
    return std::pair(getAffine(quotient, /*isLoose=*/true), remainder);
  for (auto [index, size] : rest.steps)
    if (int64_t length = extents[index].length, part = divisor / size;
        size > 0 && divisor % size == 0 && length > part && length % part == 0)
      wantedSplit = {index, part};
  return std::nullopt;
}

/// Whether a comparison always holds or never does, if the ranges tell.
static std::optional<bool> decide(arith::CmpIPredicate predicate,
                                  std::pair<int64_t, int64_t> left,
                                  std::pair<int64_t, int64_t> right) {
  using Test = arith::CmpIPredicate;
  if (predicate == Test::eq || predicate == Test::ne) {
    bool differ = left.second < right.first || right.second < left.first;
    return differ || (left == right && left.first == left.second)
               ? std::optional(differ == (predicate == Test::ne))
               : std::nullopt;
  }
  if (predicate == Test::sgt || predicate == Test::sle)
    std::swap(left, right);
  bool isStrict = predicate == Test::slt || predicate == Test::sgt;
  if (!isStrict && predicate != Test::sge && predicate != Test::sle)
    return std::nullopt;
  if (left.second < right.first || left.first >= right.second)
    return (left.second < right.first) == isStrict;
  return std::nullopt;
}

static std::optional<bool> getTruth(Ref node) {
  auto truth = dyn_cast_if_present<BoolAttr>(node->attribute);
  return truth ? std::optional(truth.getValue()) : std::nullopt;
}

/// Gives a simpler node, or null.
Ref Elements::fold(Operation *op, ArrayRef<Ref> operands) {
  if (operands.empty())
    return nullptr;
  Ref first = operands.front(), last = operands.back();
  if (std::optional<bool> truth = getTruth(first);
      truth && isa<arith::SelectOp>(op))
    return operands[*truth ? 1 : 2];
  if (isa<arith::AndIOp>(op) && (getTruth(first) || getTruth(last)))
    return getTruth(first) == false || getTruth(last) == true ? first : last;
  Type type = op->getOperand(0).getType(), result = op->getResult(0).getType();
  if (!type.isIntOrIndex() || type.isInteger(1))
    return nullptr;
  auto left = getRange(first), right = getRange(last);
  if (auto comparison = dyn_cast<arith::CmpIOp>(op))
    if (std::optional<bool> truth =
            decide(comparison.getPredicate(), left, right))
      return getConstant(BoolAttr::get(op->getContext(), *truth));
  if (!result.isIntOrIndex() || result.isInteger(1))
    return nullptr;
  unsigned bits = result.isIndex() ? 64 : result.getIntOrFloatBitWidth();
  auto fits = [&](std::pair<int64_t, int64_t> range) {
    return llvm::isIntN(bits, range.first) && llvm::isIntN(bits, range.second);
  };
  if (isa<arith::ExtSIOp>(op) ||
      (isa<arith::IndexCastOp, arith::TruncIOp>(op) && fits(left)) ||
      (isa<arith::IndexCastUIOp>(op) && left.first >= 0 && fits(left)))
    return first;
  if (isa<arith::MaxSIOp, arith::MinSIOp>(op) &&
      (left.second <= right.first || right.second <= left.first))
    return (left.second <= right.first) == isa<arith::MinSIOp>(op) ? first
                                                                   : last;
  auto isSmall = [](Ref node) {
    return node->kind == Node::Affine && llvm::isInt<32>(node->affine.offset) &&
           llvm::all_of(node->affine.steps,
                        [](auto step) { return llvm::isInt<32>(step.size); });
  };
  if (!isSmall(first) || !isSmall(last))
    return nullptr;
  Ref made = nullptr;
  if (isa<arith::MulIOp>(op) && first->getInteger())
    std::swap(first, last);
  if (isa<arith::AddIOp, arith::SubIOp>(op))
    made = add(first, last, isa<arith::AddIOp>(op) ? 1 : -1);
  else if (isa<arith::MulIOp>(op) && last->getInteger())
    made = add(getNumber(0), first, *last->getInteger());
  else if (isa<arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp>(
               op))
    if (auto parts = divide(first, last->getInteger().value_or(0)))
      made = isa<arith::DivSIOp, arith::DivUIOp>(op) ? parts->first
                                                     : parts->second;
  return made && fits(getRange(made)) ? made : nullptr;
}

} // namespace mlir::insum::raising
