//===- Requests.cpp - An op as a request of the runtime -------------------===//

#include "Requests.h"
#include "insum/Dialect/Insum/IR/Accesses.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::insum {

using ::insum::Request;
using ::insum::Routine;
using ::insum::Shape;

static Shape encode(AffineMap map) {
  std::vector<::insum::Affine> subscripts;
  for (AffineExpr expr : map.getResults())
    subscripts.push_back(*toAffine(expr));
  return ::insum::encode(subscripts);
}

static Request request(Routine routine, ArrayRef<int64_t> first = {},
                       ArrayRef<int64_t> second = {},
                       ArrayRef<int64_t> third = {}) {
  auto all = llvm::concat<const int64_t>(first, second, third);
  return {routine, {all.begin(), all.end()}};
}

std::optional<Request> getRequest(Operation *any) {
  return TypeSwitch<Operation *, std::optional<Request>>(any)
      .Case([](PatternOp) { return request(Routine::Pattern); })
      .Case([](ValuesOp) { return request(Routine::Values); })
      .Case([](DimOp op) { return request(Routine::Dim, op.getAxis()); })
      .Case([](NonzerosOp op) {
        return request(Routine::Nonzeros, op.getPattern().getType().getModes());
      })
      .Case([](CountOp) { return request(Routine::Count); })
      .Case([](CoordinatesOp op) {
        return request(Routine::Coordinates, op.getMode());
      })
      .Case([](SelectOp op) {
        return request(Routine::Select, encode(op.getMap()));
      })
      .Case([](MatchOp op) { return request(Routine::Match, op.getKeys()); })
      .Case([](RepeatOp) { return request(Routine::Repeat); })
      .Case([](UnionOp op) { return request(Routine::Union, op.getModes()); })
      .Case([](SortOp op) { return request(Routine::Sort, op.getModes()); })
      .Case([](PositionsOp op) {
        return request(Routine::Positions, op.getSource(), op.getModes());
      })
      .Case([](LabelOp op) {
        return request(Routine::Label,
                       {int64_t(op.getSource()), int64_t(op.getKept().size())},
                       op.getKept(), op.getModes());
      })
      .Case([](NumberOp op) { return request(Routine::Number, op.getKept()); })
      .Case([](PatternJoinOp op) {
        return request(Routine::Join, op.getBytes(), op.getRows(),
                       op.getKeys());
      })
      .Case([](CoverOp op) {
        return request(Routine::Cover, int64_t(bool(op.getCells())),
                       op.getBlock());
      })
      .Case([](SplitOp op) {
        return Request{Routine::Split, {}, op.getFormat().str()};
      })
      .Case([](AssumeOp op) {
        Request made =
            request(Routine::Assume, int64_t(op.getProperty()), op.getModes());
        made.text = op.getTensor().value_or("");
        return made;
      })
      .Case([](RequireLengthOp op) {
        return Request{Routine::RequireLength, {}, op.getWhat().str()};
      })
      .Case([](ViewOp op) {
        return request(Routine::View, op.getContiguous(), encode(op.getMap()));
      })
      .Case(
          [](FlattenOp op) { return request(Routine::Flatten, op.getAxes()); })
      .Case([](UnflattenOp) { return request(Routine::Unflatten); })
      .Case([](BoundOp) { return request(Routine::Bound); })
      .Case([](KeepOp) { return request(Routine::Keep); })
      .Case([](DensifyOp op) {
        return request(Routine::Densify, op.getAlignment(), op.getHoles());
      })
      .Default([](Operation *) { return std::nullopt; });
}

CallOp createCall(OpBuilder &builder, Location loc, const Request &request,
                  TypeRange results, ValueRange operands) {
  return CallOp::create(
      builder, loc, results, operands, uint64_t(request.routine),
      request.parameters,
      request.text.empty() ? nullptr : builder.getStringAttr(request.text),
      /*shares=*/nullptr, /*layout=*/nullptr);
}

bool isPassedWhole(Value argument) {
  SparseFormat format = *SparseFormat::of(argument.getType());
  bool isMultiplied = false;
  for (Operation *user : argument.getUsers()) {
    auto dim = dyn_cast<DimOp>(user);
    if (isa<PatternOp, ValuesOp, AssembleOp, DensifyOp, CallOp>(user) ||
        (dim && int64_t(dim.getAxis()) >= format.getNumModes()))
      return true;
    isMultiplied |= !dim;
  }
  return !isMultiplied && !format.isChosen();
}

StridedLayoutAttr findLayout(Value tensor) {
  if (auto view = tensor.getDefiningOp<ViewOp>())
    return view.getLayout();
  if (auto call = tensor.getDefiningOp<CallOp>())
    return call.getLayoutAttr();
  if (auto update = tensor.getDefiningOp<DestinationStyleOpInterface>();
      update && isa<TensorType>(tensor.getType()))
    return findLayout(update.getTiedOpOperand(cast<OpResult>(tensor))->get());
  if (auto argument = dyn_cast<BlockArgument>(tensor))
    if (auto function =
            dyn_cast<FunctionOpInterface>(argument.getOwner()->getParentOp()))
      return function.getArgAttrOfType<StridedLayoutAttr>(
          argument.getArgNumber(), "bufferization.buffer_layout");
  return nullptr;
}

int64_t findContiguousAxis(Value tensor) {
  StridedLayoutAttr layout = findLayout(tensor);
  int64_t axis = cast<ShapedType>(tensor.getType()).getRank() - 1;
  while (layout && axis >= 0 && layout.getStrides()[axis] != 1)
    --axis;
  return axis;
}

} // namespace mlir::insum
