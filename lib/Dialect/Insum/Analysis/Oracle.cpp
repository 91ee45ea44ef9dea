//===- Oracle.cpp - What passes may ask about one call's operands ---------===//

#include "insum/Dialect/Insum/Analysis/Oracle.h"
#include "Requests.h"
#include "insum/Support/Error.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::insum {

using ::insum::Data;
using ::insum::Datum;
using ::insum::Shape;
using ::insum::Site;

namespace {
/// A slice of a function, which outlives its MLIR context.
class Tape {
public:
  /// A result of an instruction. The arguments are those of instruction 0.
  struct Source {
    size_t instruction, result;
  };
  Source add(OpFoldResult value);
  Data run(const Data &arguments, const Site &site,
           ArrayRef<Source> wanted) const;

private:
  using Compute = std::function<Data(const Data &operands, const Site &)>;
  size_t append(ArrayRef<OpFoldResult> operands, Compute compute);
  size_t translate(Operation *op);

  std::vector<std::pair<std::vector<Source>, Compute>> instructions;
  /// Only of use while it is being built.
  DenseMap<Operation *, size_t> translated;
};
} // namespace

size_t Tape::append(ArrayRef<OpFoldResult> operands, Compute compute) {
  std::vector<Source> sources;
  for (OpFoldResult operand : operands)
    sources.push_back(add(operand));
  instructions.emplace_back(std::move(sources), std::move(compute));
  return instructions.size();
}

static Data withShape(Shape shape, Datum datum = {}) {
  datum.array.shape = std::move(shape);
  return {std::move(datum)};
}

size_t Tape::translate(Operation *op) {
  auto ofLengths = [](const Data &lengths, const Site &) {
    Shape shape;
    for (const Datum &length : lengths)
      shape.push_back(length.number);
    return withShape(shape);
  };
  if (auto dim = dyn_cast<tensor::DimOp>(op))
    return append({Value(dim.getSource())},
                  [axis = *dim.getConstantIndex()](const Data &source,
                                                   const Site &) -> Data {
                    return {{source[0].array.shape[axis]}};
                  });
  if (auto empty = dyn_cast<tensor::EmptyOp>(op))
    return append(empty.getMixedSizes(), ofLengths);
  if (auto view = dyn_cast<ViewOp>(op))
    return append(getAsOpFoldResult(view.getLengths()), ofLengths);
  SmallVector<OpFoldResult> operands = getAsOpFoldResult(op->getOperands());
  if (auto flatten = dyn_cast<FlattenOp>(op))
    return append(
        operands, [axes = flatten.getAxes()](const Data &source, const Site &) {
          Shape shape = source[0].array.shape;
          shape[axes - 1] =
              ::insum::countElements({shape.begin(), shape.begin() + axes});
          return withShape({shape.begin() + axes - 1, shape.end()});
        });
  if (isa<UnflattenOp>(op))
    return append(operands, [](const Data &parts, const Site &) {
      Shape shape;
      for (const Datum &length : ArrayRef(parts).drop_front())
        shape.push_back(length.number);
      llvm::append_range(shape, ArrayRef(parts[0].array.shape).drop_front());
      return withShape(shape);
    });
  if (isa<IncidenceOp>(op))
    return append(operands, [](const Data &parts, const Site &) {
      Shape shape = parts[0].array.shape;
      shape.insert(shape.begin(), parts[1].number);
      return withShape(shape);
    });
  // No index value is at hand, so their number serves as an estimate.
  if (isa<BoundOp>(op))
    return append(operands, [](const Data &tensors, const Site &) -> Data {
      return {{::insum::countElements(tensors[0].array.shape)}};
    });
  if (isa<ValuesOp>(op))
    return append(operands, [](const Data &source, const Site &) {
      const ::insum::Sparse &sparse = *source[0].sparse;
      Shape shape(sparse.shape.begin() + sparse.pattern->getNumModes() - 1,
                  sparse.shape.end());
      shape[0] = sparse.pattern->getNumEntries();
      if (isComplex(sparse.dtype))
        shape.push_back(2);
      return withShape(shape);
    });
  if (isa<AssembleOp, DensifyOp>(op))
    return append(operands, [](const Data &parts, const Site &) {
      Datum tensor = parts[0];
      tensor.sparse = parts[1].sparse;
      Shape shape = tensor.pattern->shape;
      const Shape &values = parts[1].array.shape;
      if (!values.empty())
        shape.insert(shape.end(),
                     values.begin() + (tensor.sparse ? shape.size() : 1),
                     values.end());
      return withShape(shape, tensor);
    });
  std::optional<::insum::Request> request = getRequest(op);
  if (!request)
    ::insum::fail("the oracle cannot compute ",
                  op->getName().getStringRef().str());
  return append(operands, [request](const Data &given, const Site &site) {
    return ::insum::compute(*request, given, site);
  });
}

Tape::Source Tape::add(OpFoldResult any) {
  if (std::optional<int64_t> number = getConstantIntValue(any))
    return {append({},
                   [number](const Data &, const Site &) -> Data {
                     return {{*number}};
                   }),
            0};
  auto value = cast<Value>(any);
  // An update has the shape of its destination.
  while (auto result = dyn_cast<OpResult>(value)) {
    Operation *op = result.getOwner();
    if (auto product = dyn_cast<MultiplyOp>(op)) {
      value = product.getOutput();
    } else if (auto update = dyn_cast<DestinationStyleOpInterface>(op)) {
      value = update.getTiedOpOperand(result)->get();
    } else {
      if (!translated.contains(op)) {
        size_t instruction = translate(op);
        translated[op] = instruction;
      }
      return {translated[op], result.getResultNumber()};
    }
  }
  return {0, cast<BlockArgument>(value).getArgNumber()};
}

Data Tape::run(const Data &arguments, const Site &site,
               ArrayRef<Source> wanted) const {
  std::vector<Data> results;
  auto collect = [&](ArrayRef<Source> sources) {
    Data data;
    for (auto [instruction, result] : sources)
      data.push_back(instruction == 0 ? arguments[result]
                                      : results[instruction - 1][result]);
    return data;
  };
  for (const auto &[sources, compute] : instructions)
    results.push_back(compute(collect(sources), site));
  return collect(wanted);
}

Oracle::Probe Oracle::createProbe(ArrayRef<OpFoldResult> about) {
  auto tape = std::make_shared<Tape>();
  std::vector<Tape::Source> wanted;
  for (OpFoldResult value : about)
    wanted.push_back(tape->add(value));
  return [tape, wanted](const Data &arguments, const Site &site) {
    return tape->run(arguments, site, wanted);
  };
}

LogicalResult catchErrors(Location loc, Oracle *oracle,
                          function_ref<LogicalResult()> body) {
  try {
    return body();
  } catch (const std::exception &error) {
    if (oracle)
      oracle->failure = std::current_exception();
    return emitError(loc, error.what());
  }
}

Location createStepLocation(StringRef text, Location whole) {
  MLIRContext *context = whole.getContext();
  Location named = NameLoc::get(StringAttr::get(context, text), whole);
  return FusedLoc::get({named}, DistinctAttr::create(UnitAttr::get(context)),
                       context);
}

StringRef getStepText(Location loc) {
  auto step = dyn_cast<FusedLocWith<DistinctAttr>>(loc);
  auto name = step ? dyn_cast<NameLoc>(step.getLocations().front()) : nullptr;
  return name ? name.getName().getValue() : StringRef();
}

} // namespace mlir::insum
