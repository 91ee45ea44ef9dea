//===- VectorToInsumGPU.cpp - From a kernel's vectors to tiles ------------===//
//
// Upstream's ops drop axes of size 1, and canonicalization moves those casts
// about. None permutes the other axes, though. So a vector that has lost some
// becomes a tile only once a use says which shape it stands for.
//
//===----------------------------------------------------------------------===//

#include "Dialect/InsumGPU/Utils/Tiles.h"
#include "insum/Conversion/Passes.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::insum {
#define GEN_PASS_DEF_CONVERTVECTORTOINSUMGPUPASS
#include "insum/Conversion/Passes.h.inc"

static bool isVector(Value value) { return isa<VectorType>(value.getType()); }

/// A scalar has none.
static ArrayRef<int64_t> getShape(Value value) {
  auto type = dyn_cast<ShapedType>(value.getType());
  return type && type.hasRank() ? type.getShape() : ArrayRef<int64_t>();
}

static Coordinates dropUnitAxes(ArrayRef<int64_t> shape) {
  return llvm::filter_to_vector<6>(shape,
                                   [](int64_t size) { return size != 1; });
}

namespace {
class Lifter {
public:
  explicit Lifter(TileKernel kernel)
      : b(kernel.function.getLoc(), kernel.function.getContext()),
        rank(kernel.schedule.getTile().size()) {}
  LogicalResult run(Block &body);

private:
  Value refuse(Operation *op, Type type = nullptr);
  Value get(Value value, ArrayRef<int64_t> shape);
  Value build(Operation *op, RankedTensorType type);
  Value buildBroadcast(vector::BroadcastOp op, RankedTensorType type);
  void define(Value result, Value tile);
  void visit(Operation *op);
  void visitContraction(vector::ContractionOp op);
  void visitReduction(vector::MultiDimReductionOp op);
  void retype(Operation *op);

  Emit b;
  size_t rank;
  DenseMap<Value, Value> tiles;
  /// What has been built for the op at hand.
  DenseMap<std::pair<Value, Type>, Value> built;
  SmallVector<Operation *> obsolete;
  bool good = true;
};
} // namespace

/// Gives a stand-in of `type`, so that the caller need not stop.
Value Lifter::refuse(Operation *op, Type type) {
  if (std::exchange(good, false))
    op->emitOpError("is not in a form that insum-vectorize leaves");
  return type ? UnrealizedConversionCastOp::create(b, type, ValueRange())
                    .getResult(0)
              : nullptr;
}

/// `value` as a tile of this shape.
Value Lifter::get(Value value, ArrayRef<int64_t> shape) {
  auto type = RankedTensorType::get(shape, getElementTypeOrSelf(value));
  if (!isa<ShapedType>(value.getType()))
    return tensor::SplatOp::create(b, type, value, ValueRange());
  Value tile = isVector(value) ? tiles.lookup(value) : value;
  if (tile && tile.getType() == type)
    return tile;
  Operation *op = value.getDefiningOp();
  if (tile || !op || dropUnitAxes(getShape(value)) != dropUnitAxes(shape))
    return refuse(op ? op : value.getParentBlock()->getParentOp(), type);
  if (Value known = built.lookup({value, type}))
    return known;
  Value made = build(op, type);
  return built[{value, type}] = made;
}

Value Lifter::buildBroadcast(vector::BroadcastOp op, RankedTensorType type) {
  if (!isa<ShapedType>(op.getSource().getType()))
    return get(op.getSource(), type.getShape());
  ArrayRef<int64_t> whole = getShape(op), part = getShape(op.getSource());
  Coordinates sizes(whole.size() - part.size(), 1), shape(type.getShape());
  llvm::append_range(sizes, part);
  size_t next = 0;
  for (int64_t &size : shape) {
    while (next < whole.size() && whole[next] == 1)
      ++next;
    if (size > 1)
      size = sizes[next++];
  }
  Value source = get(op.getSource(), shape);
  return source.getType() == type ? source
                                  : BroadcastOp::create(b, type, source);
}

Value Lifter::build(Operation *op, RankedTensorType type) {
  ArrayRef<int64_t> shape = type.getShape();
  if (SplatElementsAttr splat; matchPattern(op, m_Constant(&splat)))
    return arith::ConstantOp::create(b, splat.resizeSplat(type));
  if (isa<vector::ShapeCastOp>(op))
    return get(op->getOperand(0), shape);
  if (isa<vector::StepOp>(op) && !shape.empty())
    return IotaOp::create(b, type, llvm::max_element(shape) - shape.begin());
  if (auto broadcast = dyn_cast<vector::BroadcastOp>(op))
    return buildBroadcast(broadcast, type);
  if (op->getNumResults() != 1 || !OpTrait::hasElementwiseMappableTraits(op))
    return refuse(op, type);
  Values operands;
  for (Value operand : op->getOperands())
    operands.push_back(get(operand, shape));
  if (isa<vector::FMAOp>(op))
    return math::FmaOp::create(b, operands[0], operands[1], operands[2]);
  Operation *copy = b.clone(*op);
  copy->setOperands(operands);
  copy->getResult(0).setType(type);
  return copy->getResult(0);
}

void Lifter::define(Value result, Value tile) {
  if (isVector(result))
    tiles[result] = tile;
  else
    result.replaceAllUsesWith(
        tensor::ExtractOp::create(b, tile, Values(rank, b.index(0))));
}

void Lifter::visitContraction(vector::ContractionOp op) {
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  if (op.getKind() != vector::CombiningKind::ADD ||
      maps[0].getNumDims() != rank)
    return void(refuse(op));
  Values operands;
  for (auto [map, operand] : llvm::zip_equal(maps, op.getOperands())) {
    Coordinates shape(rank, 1);
    for (auto [position, size] : llvm::enumerate(getShape(operand)))
      shape[map.getDimPosition(position)] = size;
    // That would also hide a transposition between axes of one size.
    if (!llvm::is_sorted(llvm::map_range(llvm::seq(map.getNumResults()),
                                         [&, map = map](unsigned position) {
                                           return map.getDimPosition(position);
                                         })))
      return void(refuse(op));
    operands.push_back(get(operand, shape));
  }
  define(op, ContractOp::create(b, operands[2].getType(), operands[0],
                                operands[1], operands[2]));
}

void Lifter::visitReduction(vector::MultiDimReductionOp op) {
  using Kind = vector::CombiningKind;
  Kind kind = op.getKind();
  bool isMax = kind == Kind::MAXIMUMF || kind == Kind::MAXSI;
  bool isMin = kind == Kind::MINIMUMF || kind == Kind::MINSI;
  Coordinates shape(getShape(op.getSource()));
  if (shape.size() != rank || (kind != Kind::ADD && !isMax && !isMin))
    return void(refuse(op));
  Value source = get(op.getSource(), shape);
  for (int64_t axis : op.getReductionDims())
    shape[axis] = 1;
  Value start = get(op.getAcc(), shape);
  define(op, ReduceOp::create(b, start.getType(),
                              isMax   ? Combiner::Max
                              : isMin ? Combiner::Min
                                      : Combiner::Add,
                              source, start, op->hasAttr(kPairwiseAttrName)));
}

/// For an op that takes and gives whole tiles as either type.
void Lifter::retype(Operation *op) {
  for (OpOperand &use : op->getOpOperands()) {
    Value value = use.get();
    if (isa<VectorType, RankedTensorType>(value.getType()) &&
        getShape(value).size() != rank)
      return void(refuse(op));
    if (isVector(value))
      use.set(get(value, getShape(value)));
  }
  Values values = op->getResults();
  for (Region &region : op->getRegions())
    llvm::append_range(values, region.getArguments());
  for (Value value : values) {
    if (!isVector(value))
      continue;
    if (getShape(value).size() != rank)
      return void(refuse(op));
    value.setType(
        RankedTensorType::get(getShape(value), getElementTypeOrSelf(value)));
  }
}

void Lifter::visit(Operation *op) {
  auto isShaped = [](Value value) { return isVector(value) || isTile(value); };
  if (llvm::none_of(op->getOperands(), isShaped) &&
      llvm::none_of(op->getResults(), isShaped))
    return;
  b.setInsertionPoint(op);
  b.setLoc(op->getLoc());
  built.clear();
  if (isa<GatherOp, ScatterOp, SliceOp, MergeOp, ExpandOp, scf::ForOp,
          scf::IfOp, scf::YieldOp>(op))
    return retype(op);
  if (!isMemoryEffectFree(op))
    return void(refuse(op));
  obsolete.push_back(op);
  if (auto contraction = dyn_cast<vector::ContractionOp>(op))
    return visitContraction(contraction);
  if (auto reduction = dyn_cast<vector::MultiDimReductionOp>(op))
    return visitReduction(reduction);
  if (op->getNumResults() != 1 || isTile(op->getResult(0)))
    return void(refuse(op));
  Value result = op->getResult(0);
  if (isa<vector::ExtractOp>(op) && !isVector(result))
    return define(result, get(op->getOperand(0), Coordinates(rank, 1)));
  if (!isVector(result))
    return void(refuse(op));
  if (getShape(result).size() == rank &&
      !isa<arith::ConstantOp, vector::ShapeCastOp, vector::StepOp>(op))
    define(result, get(result, getShape(result)));
}

LogicalResult Lifter::run(Block &body) {
  SmallVector<Operation *> ops;
  body.walk<WalkOrder::PreOrder>([&](Operation *op) { ops.push_back(op); });
  for (Operation *op : ops)
    if (good)
      visit(op);
  for (Operation *op : llvm::reverse(obsolete))
    if (good)
      op->erase();
  return success(good);
}

namespace {
struct ConvertVectorToInsumGPUPass
    : impl::ConvertVectorToInsumGPUPassBase<ConvertVectorToInsumGPUPass> {
  void runOnOperation() override {
    auto lift = [](TileKernel kernel) {
      return Lifter(kernel).run(kernel.getBody());
    };
    if (failed(forEachKernel(getOperation(), TileForm::Any, lift)))
      signalPassFailure();
  }
};
} // namespace
} // namespace mlir::insum
