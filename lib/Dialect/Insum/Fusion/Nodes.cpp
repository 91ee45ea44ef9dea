//===- Nodes.cpp - The scalar values of kernels, as one graph -------------===//

#include "Nodes.h"
#include "insum/Dialect/Insum/IR/Numbers.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include <numeric>

namespace mlir::insum::fusion {

Ref Graph::intern(Node node) {
  auto asKey = [](int64_t number) {
    return reinterpret_cast<const void *>(number);
  };
  std::vector<const void *> key = {asKey(node.kind),
                                   asKey(node.number),
                                   asKey(node.extent),
                                   node.type.getAsOpaquePointer(),
                                   node.tensor.getAsOpaquePointer(),
                                   node.facts.getAsOpaquePointer()};
  if (node.model)
    key.insert(key.end(),
               {node.model->getName().getAsOpaquePointer(),
                node.model->getPropertiesAsAttribute().getAsOpaquePointer()});
  llvm::append_range(key, node.operands);
  Ref &found = known[key];
  if (found)
    return found;
  RefSet free;
  for (Ref operand : node.operands)
    free.insert_range(operand->free);
  if (node.kind == Node::Across)
    for (Ref bound : ArrayRef(node.operands).drop_front())
      free.remove(bound);
  Node &added = nodes.emplace_back(std::move(node));
  added.free.assign(free.begin(), free.end());
  if (added.kind == Node::Held)
    added.free = {&added};
  return found = &added;
}

Ref Graph::addIndex(StringAttr name, int64_t length, int64_t extent) {
  Node &index =
      nodes.emplace_back(Node{Node::Index, length, {}, {}, extent, name});
  index.free = {&index};
  return &index;
}

Ref Graph::getConstant(int64_t subscript) {
  return intern({Node::Constant, subscript});
}

Ref Graph::getLoad(const Access &access, Refs subscripts) {
  int64_t &alignment = alignments[access.value];
  alignment = std::max(alignment, access.facts.getAlignment());
  Node load{Node::Load, 0, std::move(subscripts), access.type.getElementType()};
  load.name = access.name;
  load.tensor = access.value;
  load.facts = access.facts.withAlignment(1);
  return intern(std::move(load));
}

/// The number that an op on constants gives, if upstream can fold it.
static TypedAttr fold(Operation *model, ArrayRef<Ref> operands) {
  SmallVector<Attribute> numbers;
  for (Ref operand : operands) {
    if (!operand->is<arith::ConstantOp>())
      return nullptr;
    numbers.push_back(cast<arith::ConstantOp>(operand->model).getValue());
  }
  SmallVector<OpFoldResult> results;
  if (numbers.empty() || failed(model->fold(numbers, results)) ||
      results.empty())
    return nullptr;
  // As in x / 1, it may be one of them.
  for (auto [operand, number] : llvm::zip_equal(model->getOperands(), numbers))
    if (results[0] == OpFoldResult(operand))
      return cast<TypedAttr>(number);
  return dyn_cast_if_present<TypedAttr>(dyn_cast<Attribute>(results[0]));
}

Ref Graph::getScalar(Operation *model, Refs operands) {
  if (TypedAttr number = fold(model, operands)) {
    OpBuilder atStart = builder;
    atStart.setInsertionPointToStart(&models);
    return getScalar(
        arith::ConstantOp::create(atStart, model->getLoc(), number), {});
  }
  Node scalar{Node::Scalar, 0, std::move(operands),
              model->getResult(0).getType()};
  scalar.model = model;
  return intern(std::move(scalar));
}

Ref Graph::getTotal(int64_t number, Type type) {
  return intern({Node::Total, number, {}, type});
}

Ref Graph::sumAcrossOwn(ArrayRef<Ref> indices, Ref body, bool isMax) {
  Refs operands = {body};
  operands.append(indices.begin(), indices.end());
  return intern({Node::Across, isMax, operands, body->type});
}

/// Parts a product into the factors that have some of the indices, and the
/// rest.
static void splitProduct(Ref node, ArrayRef<Ref> indices, Refs &inside,
                         Refs &outside) {
  // Repeated squares have exponentially many.
  constexpr size_t kMostFactors = 32;
  if (llvm::none_of(indices, [&](Ref index) { return node->uses(index); }))
    outside.push_back(node);
  else if (!node->is<arith::MulFOp>() ||
           inside.size() + outside.size() > kMostFactors)
    inside.push_back(node);
  else
    for (Ref operand : node->operands)
      splitProduct(operand, indices, inside, outside);
}

Ref Graph::sumProduct(ArrayRef<Ref> indices, Ref body) {
  Refs inside, outside;
  splitProduct(body, indices, inside, outside);
  if (inside.empty() || outside.empty())
    return sumAcross(indices, body);
  auto times = [&](Ref left, Ref right) { return multiply(left, right); };
  Ref product =
      std::accumulate(inside.begin() + 1, inside.end(), inside[0], times);
  return std::accumulate(outside.begin(), outside.end(),
                         sumAcross(indices, product), times);
}

Ref Graph::sumAcross(ArrayRef<Ref> indices, Ref body, bool isMax) {
  int64_t level = 0;
  for (Ref node : listNodes(body))
    if (node->kind == Node::Held)
      level = std::max(level, node->number);
  DenseMap<Ref, Ref> replacements;
  Refs held;
  for (Ref index : indices) {
    if (body->uses(index))
      held.push_back(
          replacements[index] = intern(
              {Node::Held, ++level, {}, {}, index->extent, index->name}));
    else if (!isMax)
      body = multiply(body, getNumber(body->type, double(index->extent)));
  }
  if (held.empty())
    return body;
  // The new indices are above any that an inner sum binds, so none is captured.
  return sumAcrossOwn(held, rename(body, replacements), isMax);
}

Ref Graph::open(Ref across, ArrayRef<Ref> indices) {
  DenseMap<Ref, Ref> replacements;
  for (auto [held, index] :
       llvm::zip_equal(ArrayRef(across->operands).drop_front(), indices))
    replacements[held] = index;
  return rename(across->operands[0], replacements);
}

Ref Graph::rename(Ref root, DenseMap<Ref, Ref> replacements) {
  for (Ref node : listNodes(root)) {
    if (replacements.contains(node))
      continue;
    Ref renamed =
        rebuild(node, llvm::map_to_vector<6>(node->operands, [&](Ref operand) {
                  return replacements[operand];
                }));
    replacements[node] = renamed;
  }
  return replacements[root];
}

Ref Graph::rebuild(Ref node, Refs operands) {
  if (operands == node->operands)
    return node;
  if (node->kind == Node::Scalar)
    return getScalar(node->model, std::move(operands));
  Node copy = *node;
  copy.operands = std::move(operands);
  if (copy.facts && llvm::any_of(copy.operands, [](Ref subscript) {
        return subscript->kind != Node::Index;
      }))
    copy.facts = copy.facts.withoutOrder();
  return intern(std::move(copy));
}

Ref Graph::rewrite(Ref root, Rule rule, DenseMap<Ref, Ref> &done) {
  if (Ref known = done.lookup(root))
    return known;
  Ref result;
  if (root->kind == Node::Across) {
    Refs indices;
    for (Ref held : ArrayRef(root->operands).drop_front())
      indices.push_back(addIndex(held->name, -1, held->extent));
    result = sumAcross(indices, rewrite(open(root, indices), rule, done),
                       root->isMax());
  } else {
    result =
        rebuild(root, llvm::map_to_vector<6>(root->operands, [&](Ref operand) {
                  return rewrite(operand, rule, done);
                }));
  }
  Ref other = rule(result);
  return done[root] = other ? other : result;
}

Ref Graph::rewrite(Ref root, Rule rule) {
  DenseMap<Ref, Ref> done;
  return rewrite(root, rule, done);
}

Ref Graph::build(ArrayRef<Ref> operands,
                 function_ref<Value(OpBuilder &, ValueRange)> create) {
  DenseMap<Value, Ref> values;
  SmallVector<Value> arguments;
  for (Ref operand : operands)
    values[arguments.emplace_back(
        models.addArgument(operand->type, builder.getUnknownLoc()))] = operand;
  Operation *last = models.empty() ? nullptr : &models.back();
  Value result = create(builder, arguments);
  for (Operation &op :
       llvm::make_range(last ? std::next(last->getIterator()) : models.begin(),
                        models.end())) {
    Refs own = llvm::map_to_vector<6>(
        op.getOperands(), [&](Value operand) { return values[operand]; });
    values[op.getResult(0)] = getScalar(&op, own);
  }
  return values[result];
}

Ref Graph::convert(Ref value, Type type) {
  if (value->is<arith::ExtFOp>() && value->operands[0]->type == type)
    return value->operands[0];
  return value->type == type
             ? value
             : build(value, [&](OpBuilder &b, ValueRange x) {
                 return convertNumber(b, b.getUnknownLoc(), x[0], type);
               });
}

Ref Graph::add(Ref left, Ref right) {
  Type type =
      getBytes(left->type) < getBytes(right->type) ? right->type : left->type;
  return build({convert(left, type), convert(right, type)}, [](OpBuilder &b,
                                                               ValueRange x) {
    return createCombination(b, b.getUnknownLoc(), Combiner::Add, x[0], x[1]);
  });
}

Ref Graph::multiply(Ref left, Ref right) {
  return build({left, right}, [](OpBuilder &b, ValueRange x) {
    return createMultiply(b, b.getUnknownLoc(), x[0], x[1]);
  });
}

Ref Graph::getNumber(Type type, double value) {
  return build({}, [&](OpBuilder &b, ValueRange) {
    return createNumber(b, b.getUnknownLoc(), type, value);
  });
}

static void collect(Ref node, RefSet &nodes) {
  if (nodes.contains(node))
    return;
  for (Ref operand : node->operands)
    collect(operand, nodes);
  nodes.insert(node);
}

RefSet listNodes(ArrayRef<Ref> roots) {
  RefSet nodes;
  for (Ref root : roots)
    collect(root, nodes);
  return nodes;
}

} // namespace mlir::insum::fusion
