//===- Materialize.cpp - A node as a linalg op of its own -----------------===//

#include "Elements.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::insum::raising {

Value castInteger(ImplicitLocOpBuilder &b, Value value, Type type) {
  Type own = value.getType();
  if (own == type)
    return value;
  if (own.isIndex() || type.isIndex())
    return arith::IndexCastOp::create(b, type, value);
  if (own.getIntOrFloatBitWidth() > type.getIntOrFloatBitWidth())
    return arith::TruncIOp::create(b, type, value);
  if (own.isInteger(1))
    return arith::ExtUIOp::create(b, type, value);
  return arith::ExtSIOp::create(b, type, value);
}

Value materialize(ImplicitLocOpBuilder &b, const Elements &elements, Ref root,
                  Type type, function_ref<Value(Value)> finish, Ref only) {
  SmallVector<int64_t> indices = llvm::to_vector(root->getIndices());
  SmallVector<OpFoldResult> lengths;
  if (only)
    lengths = tensor::getMixedSizes(b, b.getLoc(), only->value);
  else
    for (int64_t index : indices)
      lengths.push_back(elements.extents[index].create(b, b.getLoc()));
  Value empty = tensor::EmptyOp::create(b, lengths, type);
  DenseMap<Ref, Value> known;
  auto number = [&](int64_t value) -> Value {
    return arith::ConstantIndexOp::create(b, value);
  };
  std::function<Value(Ref)> emit = [&](Ref node) {
    if (Value found = known.lookup(node))
      return found;
    SmallVector<Value> operands;
    for (auto [at, operand] : llvm::enumerate(node->operands)) {
      Type wanted =
          node->op ? node->op->getOperand(at).getType() : b.getIndexType();
      operands.push_back(node == only ? linalg::IndexOp::create(b, at)
                                      : castInteger(b, emit(operand), wanted));
    }
    Value made = node->value;
    if (node->kind == Node::Element) {
      made = tensor::ExtractOp::create(b, node->value, operands);
    } else if (node->kind == Node::Constant) {
      made = arith::ConstantOp::create(b, cast<TypedAttr>(node->attribute));
    } else if (node->op) {
      Operation *copy = b.clone(*node->op);
      copy->setOperands(operands);
      made = copy->getResult(0);
    } else if (node->kind == Node::Affine) {
      made = number(node->affine.offset);
      for (auto [index, size] : node->affine.steps) {
        Value loop = linalg::IndexOp::create(b, llvm::find(indices, index) -
                                                    indices.begin());
        made = b.createOrFold<arith::AddIOp>(
            b.createOrFold<arith::MulIOp>(loop, number(size)), made);
      }
    }
    // The points that do not count are computed too, and must read in bounds.
    if (node != root && elements.assumed.contains(node))
      made = arith::MinUIOp::create(b, castInteger(b, made, b.getIndexType()),
                                    number(elements.assumed.at(node) - 1));
    return known[node] = made;
  };
  return linalg::GenericOp::create(
             b, empty.getType(), ValueRange(), empty,
             b.getMultiDimIdentityMap(lengths.size()),
             SmallVector<utils::IteratorType>(lengths.size(),
                                              utils::IteratorType::parallel),
             [&](OpBuilder &, Location, ValueRange) {
               Value value = finish ? finish(emit(root)) : emit(root);
               linalg::YieldOp::create(b, castInteger(b, value, type));
             })
      .getResult(0);
}

} // namespace mlir::insum::raising
