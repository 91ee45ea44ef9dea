//===- StableHLO.cpp - Its simple ops and gathers, as linalg --------------===//
//
// An unregistered op has not been verified. So each replacement is, and is
// dropped if it fails.
//
//===----------------------------------------------------------------------===//

#include "Elements.h"
#include "Foreign.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/Verifier.h"
#include "llvm/Support/ScopedPrinter.h"

namespace mlir::insum::raising {

StringRef getHloName(Operation *op) {
  auto [dialect, name] = op->getName().getStringRef().split('.');
  return dialect == "stablehlo" || dialect == "mhlo" || dialect == "chlo" ? name
                                                                          : "";
}

std::string readText(Operation *op, StringRef attribute) {
  Attribute value = op->getAttr(attribute);
  return value ? llvm::to_string(value) : "";
}

SmallVector<int64_t> readNumbers(Operation *op, StringRef attribute,
                                 StringRef field) {
  Attribute value = op->getAttr(attribute);
  if (auto list = dyn_cast_if_present<DenseI64ArrayAttr>(value))
    return llvm::to_vector(list.asArrayRef());
  if (auto list = dyn_cast_if_present<DenseIntElementsAttr>(value))
    return llvm::map_to_vector(list,
                               [](APInt each) { return each.getSExtValue(); });
  if (auto number = dyn_cast_if_present<IntegerAttr>(value))
    return {number.getValue().getSExtValue()};
  std::string text = readText(op, attribute);
  StringRef rest = StringRef(text).split((field + " = ").str()).second;
  rest = rest.consume_front("[") ? rest.split(']').first
                                 : rest.take_while(llvm::isDigit);
  SmallVector<int64_t> numbers;
  for (StringRef each : llvm::split(rest, ','))
    if (int64_t number; !each.trim().getAsInteger(10, number))
      numbers.push_back(number);
  return numbers;
}

namespace {
class Rewriter {
public:
  Rewriter(Operation *op, Block *block)
      : b(op->getLoc(), op->getContext()), op(op),
        type(cast<RankedTensorType>(op->getResult(0).getType())),
        rank(type.getRank()) {
    b.setInsertionPointToEnd(block);
  }
  /// Gives null if it cannot.
  Value create();

private:
  using Body = function_ref<Value(ValueRange)>;
  Value createGeneric(ValueRange inputs, ArrayRef<SmallVector<AffineExpr>> maps,
                      Body body, int64_t reductions = 0, Value start = {});
  Value createMove(ArrayRef<int64_t> loops);
  Value createElementwise();
  Value createReshape();
  Value createSlice();
  Value createGather();
  Value createConstant();
  Value createPadding();
  Value createDynamicSlice();
  Value createReversal();
  Value createIndex(int64_t value) {
    return arith::ConstantIndexOp::create(b, value);
  }
  Value clamp(Value index, int64_t most) {
    return arith::MinSIOp::create(
        b, arith::MaxSIOp::create(b, index, createIndex(0)), createIndex(most));
  }
  Value createProduct();
  Value createReduction();
  ArrayRef<int64_t> getShape(unsigned operand) {
    return cast<ShapedType>(op->getOperand(operand).getType()).getShape();
  }
  SmallVector<AffineExpr> listLoops(int64_t count) {
    return llvm::to_vector(b.getMultiDimIdentityMap(count).getResults());
  }

  ImplicitLocOpBuilder b;
  Operation *op;
  RankedTensorType type;
  int64_t rank;
};
} // namespace

/// The first loops are the result's axes.
Value Rewriter::createGeneric(ValueRange inputs,
                              ArrayRef<SmallVector<AffineExpr>> subscripts,
                              Body body, int64_t reductions, Value start) {
  SmallVector<AffineMap> maps;
  for (ArrayRef<AffineExpr> each : subscripts) {
    if (llvm::is_contained(each, AffineExpr()))
      return {};
    maps.push_back(AffineMap::get(rank + reductions, 0, each, b.getContext()));
  }
  maps.push_back(
      AffineMap::get(rank + reductions, 0, listLoops(rank), b.getContext()));
  SmallVector<utils::IteratorType> kinds(rank, utils::IteratorType::parallel);
  kinds.append(reductions, utils::IteratorType::reduction);
  if (!start)
    start = tensor::EmptyOp::create(
        b,
        type.hasStaticShape()
            ? getAsIndexOpFoldResult(b.getContext(), type.getShape())
            : tensor::getMixedSizes(b, b.getLoc(), inputs.back()),
        type.getElementType());
  Value result;
  auto generic = linalg::GenericOp::create(
      b, type, inputs, start, maps, kinds,
      [&](OpBuilder &, Location, ValueRange elements) {
        result = body(elements);
        if (result)
          linalg::YieldOp::create(b, result);
      });
  return result ? generic.getResult(0) : Value();
}

/// `loops` has the result's axis for each of the operand's.
Value Rewriter::createMove(ArrayRef<int64_t> loops) {
  SmallVector<AffineExpr> subscripts;
  for (auto [loop, length] : llvm::zip(loops, getShape(0)))
    subscripts.push_back(loop < 0 || loop >= rank ? AffineExpr()
                         : length == type.getDimSize(loop)
                             ? b.getAffineDimExpr(loop)
                             : b.getAffineConstantExpr(0));
  return createGeneric(op->getOperand(0), {subscripts},
                       [](ValueRange x) { return x[0]; });
}

Value Rewriter::createElementwise() {
  SmallVector<SmallVector<AffineExpr>> maps;
  for (Type each : op->getOperandTypes()) {
    auto tensor = dyn_cast<ShapedType>(each);
    maps.push_back(listLoops(tensor && tensor.getRank() > 0 ? rank : 0));
  }
  // As upstream's conversion does, which decides what a call updates.
  auto like = llvm::find(op->getOperandTypes(), type);
  Value start = getHloName(op).empty() && like != op->getOperandTypes().end()
                    ? *like.getCurrent()
                    : Value();
  auto compute = [&](ValueRange x) -> Value {
    if (!getHloName(op).empty())
      return createHloScalar(b, op, x.drop_back());
    Operation *scalar = b.clone(*op);
    scalar->setOperands(x.drop_back());
    scalar->getResult(0).setType(type.getElementType());
    return scalar->getResult(0);
  };
  return createGeneric(op->getOperands(), maps, compute, 0, start);
}

Value Rewriter::createReshape() {
  Value value = op->getOperand(0);
  auto reshape = [&](RankedTensorType to) {
    auto from = cast<RankedTensorType>(value.getType());
    auto groups = getReassociationIndicesForReshape(from, to);
    if (groups && from.getRank() > to.getRank())
      value = tensor::CollapseShapeOp::create(b, to, value, *groups);
    else if (groups)
      value = tensor::ExpandShapeOp::create(b, to, value, *groups);
    return value.getType() == to;
  };
  return reshape(type) ||
                 (reshape(type.clone({type.getNumElements()})) && reshape(type))
             ? value
             : Value();
}

Value Rewriter::createSlice() {
  auto fold = [&](ArrayRef<int64_t> numbers) {
    return getAsIndexOpFoldResult(b.getContext(), numbers);
  };
  return tensor::ExtractSliceOp::create(
      b, type, op->getOperand(0), fold(readNumbers(op, "start_indices")),
      fold(type.getShape()), fold(readNumbers(op, "strides")));
}

/// StableHLO clamps the start of a slice, and tensor.gather expects it to fit.
Value Rewriter::createGather() {
  auto read = [&](StringRef field) {
    return readNumbers(op, "dimension_numbers", field);
  };
  SmallVector<int64_t> offsets = read("offset_dims"),
                       collapsed = read("collapsed_slice_dims"),
                       indexed = read("start_index_map"),
                       batch = read("operand_batching_dims"),
                       batchOfIndices = read("start_indices_batching_dims"),
                       sizes = readNumbers(op, "slice_sizes"),
                       vectorAxis = read("index_vector_dim");
  int64_t axes = getShape(0).size(), positions = getShape(1).size();
  auto plain = dyn_cast<tensor::GatherOp>(op);
  if (plain) {
    vectorAxis = {positions - 1};
    indexed.assign(plain.getGatherDims());
    llvm::append_range(offsets, llvm::seq(positions - 1, rank));
    if (offsets.size() < axes)
      collapsed = indexed;
  } else if (sizes.size() != axes || batch.size() != batchOfIndices.size()) {
    return {};
  }
  if (vectorAxis.empty())
    vectorAxis = {0};
  return createGeneric({}, {}, [&](ValueRange) -> Value {
    SmallVector<Value> position, window, cell;
    for (int64_t loop : llvm::seq(rank))
      (llvm::is_contained(offsets, loop) ? window : position)
          .push_back(linalg::IndexOp::create(b, loop));
    bool hasVector = vectorAxis[0] < positions;
    if (position.size() + hasVector != positions ||
        (hasVector ? getShape(1)[vectorAxis[0]] : 1) != indexed.size() ||
        window.size() + collapsed.size() + batch.size() != axes)
      return {};
    if (hasVector)
      position.insert(position.begin() + vectorAxis[0], createIndex(0));
    ArrayRef<Value> rest = window;
    for (int64_t axis : llvm::seq(axes)) {
      if (size_t at = llvm::find(batch, axis) - batch.begin();
          at < batch.size()) {
        if (size_t(batchOfIndices[at]) >= position.size())
          return {};
        cell.push_back(position[batchOfIndices[at]]);
        continue;
      }
      bool isFlat = llvm::is_contained(collapsed, axis) || rest.empty();
      cell.push_back(isFlat ? createIndex(0) : rest.consume_front());
      size_t component = llvm::find(indexed, axis) - indexed.begin();
      if (component == indexed.size())
        continue;
      if (hasVector)
        position[vectorAxis[0]] = createIndex(component);
      Value start = castInteger(
          b, tensor::ExtractOp::create(b, op->getOperand(1), position),
          b.getIndexType());
      if (!plain)
        start = clamp(start, getShape(0)[axis] - sizes[axis]);
      cell.back() = plain || sizes[axis] == 1
                        ? start
                        : arith::AddIOp::create(b, start, cell.back());
    }
    return tensor::ExtractOp::create(b, op->getOperand(0), cell);
  });
}

Value Rewriter::createConstant() {
  auto value = dyn_cast_if_present<ElementsAttr>(op->getAttr("value"));
  auto truths = dyn_cast_if_present<DenseIntElementsAttr>(value);
  if (!truths || truths.isSplat() || !truths.getElementType().isInteger(1))
    return value ? arith::ConstantOp::create(b, value) : Value();
  // No array that is passed to a GPU holds bits.
  Value bytes = arith::ConstantOp::create(
      b, truths.mapValues(b.getI8Type(),
                          [](const APInt &bit) { return bit.zext(8); }));
  return createGeneric(bytes, {listLoops(rank)}, [&](ValueRange x) {
    return createHloConversion(b, x[0], b.getI1Type());
  });
}

/// Reads the nearest element, and then selects along each axis in turn.
Value Rewriter::createPadding() {
  SmallVector<int64_t> low = readNumbers(op, "edge_padding_low"),
                       between = readNumbers(op, "interior_padding");
  if (low.size() != rank || between.size() != rank ||
      getShape(0).size() != rank ||
      llvm::any_of(between, [](int64_t each) { return each < 0; }))
    return {};
  auto pad = [&](ValueRange x) -> Value {
    if (llvm::is_contained(getShape(0), 0))
      return x[0];
    SmallVector<Value> cell, tests;
    for (auto [axis, length] : llvm::enumerate(getShape(0))) {
      cell.push_back(linalg::IndexOp::create(b, axis));
      if (low[axis] == 0 && between[axis] == 0 &&
          type.getDimSize(axis) <= length)
        continue;
      Value step = createIndex(between[axis] + 1);
      Value shifted =
          arith::SubIOp::create(b, cell.back(), createIndex(low[axis]));
      cell.back() = clamp(arith::DivSIOp::create(b, shifted, step), length - 1);
      tests.push_back(arith::CmpIOp::create(
          b, arith::CmpIPredicate::eq,
          arith::MulIOp::create(b, cell.back(), step), shifted));
    }
    Value value = tensor::ExtractOp::create(b, op->getOperand(0), cell);
    for (Value test : tests)
      value = arith::SelectOp::create(b, test, value, x[0]);
    return value;
  };
  return createGeneric(op->getOperand(1), {SmallVector<AffineExpr>()}, pad);
}

Value Rewriter::createDynamicSlice() {
  if (getShape(0).size() != rank)
    return {};
  SmallVector<SmallVector<AffineExpr>> maps(rank);
  return createGeneric(
      op->getOperands().drop_front(), maps, [&](ValueRange x) -> Value {
        SmallVector<Value> cell;
        for (auto [axis, length] : llvm::enumerate(getShape(0))) {
          if (!x[axis].getType().isSignlessInteger())
            return {};
          Value start = clamp(castInteger(b, x[axis], b.getIndexType()),
                              length - type.getDimSize(axis));
          cell.push_back(b.createOrFold<arith::AddIOp>(
              linalg::IndexOp::create(b, axis), start));
        }
        return tensor::ExtractOp::create(b, op->getOperand(0), cell);
      });
}

Value Rewriter::createReversal() {
  SmallVector<int64_t> reversed = readNumbers(op, "dimensions");
  SmallVector<AffineExpr> subscripts = listLoops(rank);
  for (auto [axis, subscript] : llvm::enumerate(subscripts))
    if (llvm::is_contained(reversed, axis))
      subscript = type.getDimSize(axis) - 1 - subscript;
  return createGeneric(op->getOperand(0), {subscripts},
                       [](ValueRange x) { return x[0]; });
}

Value Rewriter::createProduct() {
  SmallVector<SmallVector<AffineExpr>> maps;
  int64_t next = 0, reductions = 0;
  for (std::string side : {"lhs", "rhs"}) {
    auto read = [&](StringRef field) {
      return readNumbers(op, "dot_dimension_numbers", side + field.str());
    };
    SmallVector<int64_t> batch = read("_batching_dimensions"),
                         summed = read("_contracting_dimensions");
    next = std::max<int64_t>(next, batch.size());
    reductions = std::max<int64_t>(reductions, summed.size());
    SmallVector<AffineExpr> subscripts;
    for (int64_t axis : llvm::seq(getShape(maps.size()).size())) {
      size_t inBatch = llvm::find(batch, axis) - batch.begin();
      size_t inSum = llvm::find(summed, axis) - summed.begin();
      subscripts.push_back(b.getAffineDimExpr(inBatch < batch.size() ? inBatch
                                              : inSum < summed.size()
                                                  ? rank + inSum
                                                  : next++));
    }
    maps.push_back(subscripts);
  }
  Type cell = type.getElementType();
  if (next != rank || cell.isInteger(1))
    return {};
  Value zeros = linalg::FillOp::create(
                    b, Value(arith::ConstantOp::create(b, b.getZeroAttr(cell))),
                    Value(tensor::EmptyOp::create(b, type, ValueRange())))
                    .getResult(0);
  auto add = [&](ValueRange x) -> Value {
    Value left = createHloConversion(b, x[0], cell);
    Value right = createHloConversion(b, x[1], cell);
    if (!left || !right)
      return {};
    if (isa<FloatType>(cell))
      return arith::AddFOp::create(b, x[2],
                                   arith::MulFOp::create(b, left, right));
    return arith::AddIOp::create(b, x[2],
                                 arith::MulIOp::create(b, left, right));
  };
  return createGeneric(op->getOperands(), maps, add, reductions, zeros);
}

Value Rewriter::createReduction() {
  SmallVector<int64_t> reduced = readNumbers(op, "dimensions");
  Region &region = op->getRegion(0);
  if (!region.hasOneBlock() || region.front().getOperations().size() != 2 ||
      region.getNumArguments() != 2 ||
      getShape(0).size() != rank + reduced.size())
    return {};
  Operation &combiner = region.front().front();
  if (combiner.getNumResults() != 1 ||
      !llvm::equal(combiner.getOperands(), region.getArguments()) ||
      !llvm::equal(region.front().back().getOperands(), combiner.getResults()))
    return {};
  SmallVector<AffineExpr> subscripts;
  int64_t kept = 0, summed = rank;
  for (int64_t axis : llvm::seq(getShape(0).size()))
    subscripts.push_back(b.getAffineDimExpr(
        llvm::is_contained(reduced, axis) ? summed++ : kept++));
  if (kept != rank)
    return {};
  Value start = createGeneric(op->getOperand(1), {SmallVector<AffineExpr>()},
                              [](ValueRange x) { return x[0]; });
  auto combine = [&](ValueRange x) {
    return createHloScalar(b, &combiner, {x[1], x[0]});
  };
  return createGeneric(op->getOperand(0), {subscripts}, combine, reduced.size(),
                       start);
}

Value Rewriter::create() {
  StringRef name = getHloName(op);
  auto is = [&](StringRef wanted, unsigned operands) {
    return name == wanted && op->getNumOperands() == operands;
  };
  if (is("constant", 0))
    return createConstant();
  if (is("pad", 2))
    return createPadding();
  if (is("dynamic_slice", 1 + rank))
    return createDynamicSlice();
  if (is("reverse", 1))
    return createReversal();
  if (is("iota", 0) && readNumbers(op, "iota_dimension").size() == 1)
    return createGeneric({}, {}, [&](ValueRange) {
      Value loop =
          linalg::IndexOp::create(b, readNumbers(op, "iota_dimension")[0]);
      return createHloConversion(b, castInteger(b, loop, b.getI64Type()),
                                 type.getElementType());
    });
  if (is("broadcast_in_dim", 1))
    return createMove(readNumbers(op, "broadcast_dimensions"));
  if (is("transpose", 1)) {
    SmallVector<int64_t> order = readNumbers(op, "permutation");
    return isPermutationVector(order)
               ? createMove(invertPermutationVector(order))
               : Value();
  }
  if (is("reshape", 1))
    return createReshape();
  if (is("slice", 1))
    return createSlice();
  if (SmallVector<int64_t> axis = readNumbers(op, "dimension");
      name == "concatenate" && axis.size() == 1)
    return tensor::ConcatOp::create(b, type, axis[0], op->getOperands());
  if (is("gather", 2) || isa<tensor::GatherOp>(op))
    return createGather();
  if (is("dot_general", 2))
    return createProduct();
  if (is("reduce", 2) && op->getNumRegions() == 1)
    return createReduction();
  return op->getNumOperands() > 0 ? createElementwise() : Value();
}

std::string explainHlo(Operation *op) {
  for (Value each : llvm::concat<Value>(op->getOperands(), op->getResults())) {
    auto tensor = dyn_cast<RankedTensorType>(each.getType());
    if (!tensor || !tensor.hasStaticShape())
      return "an op of StableHLO must have static shapes";
    if (!tensor.getElementType().isSignlessIntOrFloat())
      return "an op of StableHLO must hold floats or signed integers, not " +
             llvm::to_string(tensor.getElementType());
  }
  std::string name = op->getName().getStringRef().str();
  if (getHloName(op) == "reduce")
    return "a reduction must have one result, and combine by one elementwise "
           "op";
  return "no rewrite knows " + name;
}

void rewriteAsLinalg(Operation *op) {
  bool isHlo = !getHloName(op).empty();
  bool isMappable = OpTrait::hasElementwiseMappableTraits(op);
  auto suits = [&](Type each) {
    auto tensor = dyn_cast<RankedTensorType>(each);
    return (tensor ? !tensor.getEncoding() &&
                         (isMappable || tensor.hasStaticShape())
                   : isMappable) &&
           getElementTypeOrSelf(each).isSignlessIntOrIndexOrFloat();
  };
  if ((!isHlo && !isMappable && !isa<tensor::GatherOp>(op)) ||
      op->getNumResults() != 1 ||
      !isa<TensorType>(op->getResult(0).getType()) ||
      !llvm::all_of(op->getOperandTypes(), suits) ||
      !suits(op->getResult(0).getType()))
    return;
  Block block;
  Value made = Rewriter(op, &block).create();
  if (!made || made.getType() != op->getResult(0).getType())
    return;
  SmallVector<Operation *> added =
      llvm::to_vector(llvm::make_pointer_range(block));
  op->getBlock()->getOperations().splice(op->getIterator(),
                                         block.getOperations());
  ScopedDiagnosticHandler silence(op->getContext(), [](Diagnostic &) {});
  if (llvm::all_of(added,
                   [](Operation *each) { return succeeded(verify(each)); })) {
    op->getResult(0).replaceAllUsesWith(made);
    return op->erase();
  }
  for (Operation *each : llvm::reverse(added))
    each->erase();
}

} // namespace mlir::insum::raising
