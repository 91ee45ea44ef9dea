//===- Scatters.cpp - The scatters of four dialects, in one form ----------===//

#include "Elements.h"
#include "Foreign.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::insum::raising {

using Combiner = ::insum::Statement::Combiner;

bool Scatter::is(Operation *op) {
  StringRef name = op->getName().getStringRef();
  return isa<tensor::ScatterOp>(op) || getHloName(op) == "scatter" ||
         name == "tm_tensor.scatter" || name == "iree_linalg_ext.scatter";
}

/// `update` is the position of the argument that holds the new value.
static std::optional<Combiner> findCombiner(Region &region, unsigned update,
                                            bool &isSubtracted) {
  if (!region.hasOneBlock() || region.getNumArguments() != 2 ||
      region.front().empty() || region.front().back().getNumOperands() != 1)
    return std::nullopt;
  Value result = region.front().back().getOperand(0);
  if (result == region.getArgument(update))
    return Combiner::Assign;
  auto takesBoth = [](ValueRange operands, ValueRange arguments) {
    return operands.size() == 2 && llvm::is_contained(operands, arguments[0]) &&
           llvm::is_contained(operands, arguments[1]);
  };
  Operation *op = result.getDefiningOp();
  ValueRange arguments = region.getArguments();
  if (auto generic = dyn_cast_if_present<linalg::GenericOp>(op);
      generic && takesBoth(generic.getInputs(), arguments)) {
    arguments = generic.getBody()->getArguments();
    op = generic.getBody()->back().getOperand(0).getDefiningOp();
  }
  if (!op || !takesBoth(op->getOperands(), arguments))
    return std::nullopt;
  isSubtracted =
      getHloName(op) == "subtract" && op->getOperand(1) == arguments[update];
  if (isSubtracted)
    return Combiner::Add;
  return StringSwitch<std::optional<Combiner>>(op->getName().stripDialect())
      .Cases({"add", "addf", "addi"}, Combiner::Add)
      .Cases({"maximum", "maximumf", "maxsi"}, Combiner::Max)
      .Cases({"minimum", "minimumf", "minsi"}, Combiner::Min)
      .Default(std::nullopt);
}

static int64_t getRank(Value tensor) {
  return cast<ShapedType>(tensor.getType()).getRank();
}

namespace {
/// StableHLO's description, which can express the others.
struct Dimensions {
  SmallVector<int64_t> window, inserted, indexed, batch, batchOfIndices;
  int64_t vectorAxis;
};
} // namespace

static Dimensions findDimensions(Operation *op, const Scatter &scatter) {
  if (!getHloName(op).empty()) {
    auto read = [&](StringRef field) {
      return readNumbers(op, "scatter_dimension_numbers", field);
    };
    SmallVector<int64_t> vectorAxis = read("index_vector_dim");
    return {read("update_window_dims"),
            read("inserted_window_dims"),
            read("scatter_dims_to_operand_dims"),
            read("input_batching_dims"),
            read("scatter_indices_batching_dims"),
            vectorAxis.empty() ? 0 : vectorAxis[0]};
  }
  Dimensions found;
  found.indexed = readNumbers(op, isa<tensor::ScatterOp>(op) ? "scatter_dims"
                                                             : "dimension_map");
  int64_t rank = getRank(scatter.start), updates = getRank(scatter.updates);
  int64_t indices = getRank(scatter.indices), components = found.indexed.size();
  // IREE leaves out a last axis of one component, and each indexed axis.
  bool isIree = op->getName().getDialectNamespace() == "iree_linalg_ext";
  found.vectorAxis =
      isIree && components == 1 && updates - indices == rank - 1 &&
              Extent::of(scatter.indices, indices - 1).length != 1
          ? indices
          : indices - 1;
  llvm::append_range(
      found.window,
      llvm::seq(found.vectorAxis, std::max(found.vectorAxis, updates)));
  int64_t lacking = rank - found.window.size();
  if (lacking == components)
    found.inserted = found.indexed;
  else if (lacking > 0)
    llvm::append_range(found.inserted, llvm::seq(lacking));
  return found;
}

/// Sets the subscripts, and gives why it cannot, or nothing.
static StringRef setSubscripts(Scatter &scatter, const Dimensions &given) {
  constexpr StringLiteral kMalformed = "its dimension numbers do not fit";
  int64_t rank = getRank(scatter.updates);
  SmallVector<int64_t> outer;
  for (int64_t loop : llvm::seq(rank))
    if (!llvm::is_contained(given.window, loop))
      outer.push_back(loop);
  ArrayRef<int64_t> loops = outer, window = given.window;
  int64_t components = 1;
  for (int64_t axis : llvm::seq(getRank(scatter.indices))) {
    if (axis != given.vectorAxis && loops.empty())
      return kMalformed;
    if (axis == given.vectorAxis)
      components = Extent::of(scatter.indices, axis).length;
    scatter.position.push_back(
        {axis == given.vectorAxis ? -1 : loops.consume_front()});
  }
  if (!loops.empty() || outer.size() + window.size() != rank ||
      components != given.indexed.size() ||
      given.batch.size() != given.batchOfIndices.size())
    return kMalformed;
  for (int64_t axis : llvm::seq(getRank(scatter.start))) {
    size_t batch = llvm::find(given.batch, axis) - given.batch.begin();
    if (batch < given.batch.size()) {
      if (size_t(given.batchOfIndices[batch]) >= scatter.position.size())
        return kMalformed;
      scatter.cell.push_back(scatter.position[given.batchOfIndices[batch]]);
      continue;
    }
    bool hasWindow = !llvm::is_contained(given.inserted, axis);
    if (hasWindow && window.empty())
      return kMalformed;
    int64_t loop = hasWindow ? window.consume_front() : -1;
    int64_t length = hasWindow ? Extent::of(scatter.updates, loop).length : 1;
    int64_t component = llvm::find(given.indexed, axis) - given.indexed.begin();
    if (component < components
            ? length != 1
            : !hasWindow || length != Extent::of(scatter.start, axis).length)
      return "its window covers only part of an axis";
    scatter.cell.push_back({component < components ? -1 : loop, component});
  }
  return window.empty() ? "" : kMalformed;
}

std::optional<Scatter> Scatter::read(Operation *op, std::string &obstacle) {
  auto refuse = [&](StringRef why) {
    obstacle = why;
    return std::nullopt;
  };
  if (op->getNumOperands() != 3 || op->getNumResults() != 1 ||
      !llvm::all_of(op->getOperands(), [](Value each) {
        return isa<RankedTensorType>(each.getType()) && !isSparse(each);
      }))
    return refuse("it does not update one dense tensor from one other");
  Scatter scatter{op->getOperand(2), op->getOperand(1), op->getOperand(0)};
  std::optional<Combiner> combiner = Combiner::Assign;
  if (isa<tensor::ScatterOp>(op)) {
    std::swap(scatter.start, scatter.indices);
  } else {
    scatter.drops = !getHloName(op).empty();
    if (scatter.drops)
      std::swap(scatter.start, scatter.updates);
    combiner = op->getNumRegions() == 1
                   ? findCombiner(op->getRegion(0), scatter.drops,
                                  scatter.isSubtracted)
                   : std::nullopt;
    auto unique = dyn_cast_if_present<BoolAttr>(op->getAttr("unique_indices"));
    if (combiner == Combiner::Assign && !(unique && unique.getValue()))
      return refuse("it overwrites, and its indices are not said to be unique");
  }
  if (!combiner)
    return refuse("it combines by none of add, maximum and minimum");
  scatter.combiner = *combiner;
  if (!getElementTypeOrSelf(scatter.indices).isSignlessIntOrIndex() ||
      op->getResult(0).getType() != scatter.start.getType())
    return refuse("its indices are unsigned, or its result has another type");
  if (StringRef why = setSubscripts(scatter, findDimensions(op, scatter));
      !why.empty())
    return refuse(why);
  return scatter;
}

} // namespace mlir::insum::raising
