//===- StableHLO.cpp - Its simple ops and gathers, as linalg --------------===//
//
// An unregistered op has not been verified. So each replacement is, and is
// dropped if it fails.
//
//===----------------------------------------------------------------------===//

#include "Elements.h"
#include "Foreign.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Math/IR/Math.h"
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

static std::string readText(Operation *op, StringRef attribute) {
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

//===----------------------------------------------------------------------===//
// Scalars
//===----------------------------------------------------------------------===//

static Value createNumber(ImplicitLocOpBuilder &b, Type type, int value) {
  return arith::ConstantOp::create(
      b, isa<FloatType>(type) ? TypedAttr(b.getFloatAttr(type, value))
                              : b.getIntegerAttr(type, value));
}

static Value createComparison(ImplicitLocOpBuilder &b, Operation *op,
                              ValueRange x) {
  std::string direction = readText(op, "comparison_direction");
  std::string test = StringRef(direction).rtrim('>').take_back(2).lower();
  StringRef order = test == "eq" || test == "ne" ? "" : "s";
  if (auto whole = arith::symbolizeCmpIPredicate(order.str() + test);
      whole && !isa<FloatType>(x[0].getType()))
    return x[0].getType().isInteger(1) && !order.empty()
               ? Value()
               : arith::CmpIOp::create(b, *whole, x[0], x[1]);
  auto real = arith::symbolizeCmpFPredicate((test == "ne" ? "u" : "o") + test);
  if (!real || StringRef(readText(op, "compare_type")).contains("TOTALORDER"))
    return {};
  return arith::CmpFOp::create(b, *real, x[0], x[1]);
}

static Value createConversion(ImplicitLocOpBuilder &b, Value x, Type type) {
  Type own = x.getType();
  if (own == type)
    return x;
  if (type.isInteger(1) && isa<FloatType>(own))
    return arith::CmpFOp::create(b, arith::CmpFPredicate::UNE, x,
                                 createNumber(b, own, 0));
  if (type.isInteger(1))
    return arith::CmpIOp::create(b, arith::CmpIPredicate::ne, x,
                                 createNumber(b, own, 0));
  // A float that no integer holds would be poison.
  if (isa<FloatType>(own) && !isa<FloatType>(type))
    return {};
  return convertScalarToDtype(b, b.getLoc(), x, type,
                              /*isUnsignedCast=*/own.isInteger(1));
}

/// What an elementwise op computes of one element of each operand, or null.
static Value createScalar(ImplicitLocOpBuilder &b, Operation *op,
                          ValueRange x) {
  static constexpr struct {
    StringLiteral name, ofFloats, ofIntegers = "", ofBooleans = "";
  } kOps[] = {{"add", "arith.addf", "arith.addi", "arith.ori"},
              {"subtract", "arith.subf", "arith.subi"},
              {"multiply", "arith.mulf", "arith.muli", "arith.andi"},
              {"divide", "arith.divf"},
              {"maximum", "arith.maximumf", "arith.maxsi", "arith.ori"},
              {"minimum", "arith.minimumf", "arith.minsi", "arith.andi"},
              {"and", "", "arith.andi", "arith.andi"},
              {"or", "", "arith.ori", "arith.ori"},
              {"xor", "", "arith.xori", "arith.xori"},
              {"select", "arith.select", "arith.select", "arith.select"},
              {"negate", "arith.negf"},
              {"abs", "math.absf"},
              {"exponential", "math.exp"},
              {"log", "math.log"},
              {"sqrt", "math.sqrt"},
              {"rsqrt", "math.rsqrt"},
              {"sine", "math.sin"},
              {"cosine", "math.cos"},
              {"tanh", "math.tanh"},
              {"erf", "math.erf"},
              {"floor", "math.floor"},
              {"ceil", "math.ceil"},
              {"power", "math.powf"}};
  StringRef name = getHloName(op);
  Type type = getElementTypeOrSelf(op->getResult(0));
  bool isFloat = isa<FloatType>(type);
  auto apply = [&](StringRef wanted, ValueRange operands) -> Value {
    for (const auto &each : kOps)
      if (StringRef own = isFloat             ? each.ofFloats
                          : type.isInteger(1) ? each.ofBooleans
                                              : each.ofIntegers;
          each.name == wanted && !own.empty())
        return b.create(b.getLoc(), b.getStringAttr(own), operands, type)
            ->getResult(0);
    return {};
  };
  if (name == "compare" && x.size() == 2)
    return createComparison(b, op, x);
  if (name == "clamp" && x.size() == 3)
    return apply("minimum", {apply("maximum", {x[1], x[0]}), x[2]});
  if (x.size() != 1)
    return apply(name, x);
  if (name == "convert")
    return createConversion(b, x[0], type);
  if (name == "square")
    return apply("multiply", {x[0], x[0]});
  if (name == "not" && !isFloat)
    return apply("xor", {x[0], createNumber(b, type, -1)});
  if (name == "is_finite" && isa<FloatType>(x[0].getType())) {
    Value zero = arith::SubFOp::create(b, x[0], x[0]);
    return arith::CmpFOp::create(b, arith::CmpFPredicate::ORD, zero, zero);
  }
  if (name != "logistic" || !isFloat)
    return apply(name, x);
  Value one = createNumber(b, type, 1);
  return apply(
      "divide",
      {one, apply("add", {one, apply("exponential", apply("negate", x))})});
}

//===----------------------------------------------------------------------===//
// Tensors
//===----------------------------------------------------------------------===//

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
        if ((result = body(elements)))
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
      return createScalar(b, op, x.drop_back());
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
    auto number = [&](int64_t value) -> Value {
      return arith::ConstantIndexOp::create(b, value);
    };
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
      position.insert(position.begin() + vectorAxis[0], number(0));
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
      cell.push_back(isFlat ? number(0) : rest.consume_front());
      size_t component = llvm::find(indexed, axis) - indexed.begin();
      if (component == indexed.size())
        continue;
      if (hasVector)
        position[vectorAxis[0]] = number(component);
      Value start = castInteger(
          b, tensor::ExtractOp::create(b, op->getOperand(1), position),
          b.getIndexType());
      if (!plain)
        start = arith::MinSIOp::create(
            b, arith::MaxSIOp::create(b, start, number(0)),
            number(getShape(0)[axis] - sizes[axis]));
      cell.back() = plain || sizes[axis] == 1
                        ? start
                        : arith::AddIOp::create(b, start, cell.back());
    }
    return tensor::ExtractOp::create(b, op->getOperand(0), cell);
  });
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
                    b, createNumber(b, cell, 0),
                    Value(tensor::EmptyOp::create(b, type, ValueRange())))
                    .getResult(0);
  auto add = [&](ValueRange x) -> Value {
    Value left = createConversion(b, x[0], cell);
    Value right = createConversion(b, x[1], cell);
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
    return createScalar(b, &combiner, {x[1], x[0]});
  };
  return createGeneric(op->getOperand(0), {subscripts}, combine, reduced.size(),
                       start);
}

Value Rewriter::create() {
  StringRef name = getHloName(op);
  auto is = [&](StringRef wanted, unsigned operands) {
    return name == wanted && op->getNumOperands() == operands;
  };
  if (is("constant", 0)) {
    auto value = dyn_cast_if_present<ElementsAttr>(op->getAttr("value"));
    return value ? arith::ConstantOp::create(b, value) : Value();
  }
  if (is("iota", 0) && readNumbers(op, "iota_dimension").size() == 1)
    return createGeneric({}, {}, [&](ValueRange) {
      Value loop =
          linalg::IndexOp::create(b, readNumbers(op, "iota_dimension")[0]);
      return createConversion(b, castInteger(b, loop, b.getI64Type()),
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
