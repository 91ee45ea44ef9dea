//===- Import.cpp - A program as a function in the dialect ----------------===//

#include "insum/Conversion/Import.h"
#include "Dialect/Insum/Analysis/Destination.h"
#include "Dialect/Insum/Analysis/Statements.h"
#include "Einsums.h"
#include "insum/Dialect/Insum/Analysis/Oracle.h"
#include "insum/Dialect/Insum/IR/Accesses.h"
#include "insum/Support/Error.h"
#include "mlir/AsmParser/AsmParser.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Verifier.h"
#include <numeric>

using namespace insum;

namespace mlir::insum {

static SmallVector<int64_t> toDynamic(const Shape &values) {
  SmallVector<int64_t> result(values.begin(), values.end());
  llvm::replace(result, OperandType::kUnknown, ShapedType::kDynamic);
  return result;
}

static Type getType(Builder builder, const OperandSignature &operand) {
  auto tensor = RankedTensorType::get(
      toDynamic(operand.shape),
      getElementType(builder.getContext(), operand.dtype));
  if (operand.modes == 0)
    return tensor;
  return SparseFormat{operand.format, tensor, tensor.getRank() - operand.modes}
      .getType();
}

ScheduleAttr parseSchedule(StringRef text, Location loc) {
  Attribute parsed;
  // The first error is the cause, and later ones name the fields around it.
  std::string problem;
  {
    ScopedDiagnosticHandler handler(loc.getContext(), [&](Diagnostic &error) {
      auto place = dyn_cast<FileLineColLoc>(error.getLocation());
      if (!problem.empty())
        problem += "; ";
      else if (place)
        problem = concat("at line ", place.getLine(), ", column ",
                         place.getColumn(), ", ");
      problem += error.str();
    });
    parsed = parseAttribute(text.str(), loc.getContext());
  }
  if (auto schedule = dyn_cast_if_present<ScheduleAttr>(parsed))
    return schedule;
  if (problem.empty() || !text.contains("#insum.schedule"))
    problem = "expected an #insum.schedule attribute";
  emitError(loc, "cannot read the schedule: ") << problem;
  return nullptr;
}

static FactsAttr getFacts(const OperandSignature &operand, Type type) {
  FactsAttr facts =
      FactsAttr::get(type.getContext(), /*in_bounds=*/false, operand.padded,
                     /*sorted=*/false, operand.unique, operand.alignment);
  if (const std::optional<Array> &values = operand.values)
    return facts.withValues(DenseElementsAttr::getFromRawBuffer(
        cast<ShapedType>(type), ArrayRef(values->data, values->getNumBytes())));
  return facts;
}

static void setLayout(BlockArgument argument, const Shape &strides) {
  if (!strides.empty())
    cast<func::FuncOp>(argument.getOwner()->getParentOp())
        .setArgAttr(argument.getArgNumber(),
                    bufferization::BufferizationDialect::kBufferLayoutAttrName,
                    StridedLayoutAttr::get(argument.getContext(), 0,
                                           toDynamic(strides)));
}

/// An update of a tensor lies where that does.
static void setAlignment(Value tensor, int64_t alignment) {
  for (Operation *user : llvm::to_vector(tensor.getUsers())) {
    auto op = dyn_cast<EinsumOp>(user);
    if (!op)
      continue;
    Accesses accesses(op);
    for (Access &access : accesses.all)
      if (access.value == tensor)
        access.facts = access.facts.withAlignment(alignment);
    setAccesses(op, accesses);
    if (op.getOutput() == tensor)
      setAlignment(op, alignment);
  }
}

void describeArgument(BlockArgument argument, const OperandSignature &operand) {
  if (!isComplex(operand.dtype))
    setAlignment(argument, operand.alignment);
  // A complex argument may have gained a last axis of its two parts.
  Shape strides = operand.strides;
  if (!strides.empty() &&
      getShapedType(argument.getType()).getRank() > int64_t(strides.size())) {
    for (int64_t &stride : strides)
      stride *= stride == OperandType::kUnknown ? 1 : 2;
    strides.push_back(1);
  }
  setLayout(argument, strides);
}

namespace {
class ProgramImporter {
public:
  ProgramImporter(ImplicitLocOpBuilder &b, const Program &program,
                  const Signature &signature,
                  std::vector<OperandSignature> operands)
      : b(b), program(program), signature(signature),
        operands(std::move(operands)), values(program.tensors.size()) {}
  LogicalResult run();

private:
  bool isArgument(size_t tensor) const {
    return program.isInput(tensor) ||
           (tensor < program.numOutputs && operands[tensor].modes == 0);
  }
  Value createLength(Program::Axis axis);
  Value createTemporary(int tensor);

  ImplicitLocOpBuilder &b;
  const Program &program;
  const Signature &signature;
  /// One for each tensor.
  std::vector<OperandSignature> operands;
  /// What each tensor holds so far.
  SmallVector<Value> values;
};
} // namespace

Value ProgramImporter::createLength(Program::Axis axis) {
  if (std::optional<Program::Axis> source = program.findLength(
          axis, [&](int tensor) { return isArgument(tensor); },
          /*guesses=*/true)) {
    Value tensor = getDestination(values[source->tensor]);
    if (isa<TensorType>(tensor.getType()))
      return tensor::DimOp::create(b, tensor, source->number);
    return DimOp::create(b, b.getIndexType(), tensor, source->number);
  }
  std::vector<Program::Axis> axes = program.listEqualAxes(axis);
  for (auto [tensor, number] : axes)
    if (values[tensor] && isa<TensorType>(values[tensor].getType()))
      return tensor::DimOp::create(b, values[tensor], number);
  SmallVector<Value> lookups;
  for (int tensor : program.listIndexTensors(axes))
    if (values[tensor])
      lookups.push_back(values[tensor]);
  return lookups.empty() ? Value(arith::ConstantIndexOp::create(b, 0))
                         : BoundOp::create(b, b.getIndexType(), lookups);
}

Value ProgramImporter::createTemporary(int tensor) {
  OperandSignature &own = operands[tensor];
  Type type = getType(b, own);
  if (own.modes > 0)
    return EmptyOp::create(b, type);
  SmallVector<Value> lengths;
  for (auto [axis, length] : llvm::enumerate(own.shape))
    if (length == OperandType::kUnknown)
      lengths.push_back(createLength({tensor, int(axis)}));
  if (!isComplex(own.dtype) && !own.shape.empty()) {
    // An operand's alignment says something of the length of its rows.
    int64_t divisor = std::max<int64_t>(own.shape.back(), 1);
    for (auto [other, axis] :
         program.listEqualAxes({tensor, int(own.shape.size()) - 1}))
      if (const OperandSignature &like = operands[other];
          like.strides.empty() && size_t(axis) + 1 == like.shape.size())
        divisor =
            std::lcm(divisor, std::max<int64_t>(1, like.alignment /
                                                       getBytes(like.dtype)));
    own.alignment = std::gcd<int64_t>(16, divisor * getBytes(own.dtype));
  }
  return tensor::EmptyOp::create(b, type, lengths);
}

LogicalResult ProgramImporter::run() {
  SmallVector<Type> arguments, results;
  for (size_t tensor = 0; tensor < program.numOperands; ++tensor) {
    if (isArgument(tensor))
      arguments.push_back(getType(b, operands[tensor]));
    if (tensor < program.numOutputs)
      results.push_back(getType(b, operands[tensor]));
  }
  auto function = func::FuncOp::create(b, kImportedName,
                                       b.getFunctionType(arguments, results));
  b.setInsertionPointToStart(function.addEntryBlock());
  for (size_t tensor = 0, next = 0; tensor < program.numOperands; ++tensor) {
    if (!isArgument(tensor))
      continue;
    values[tensor] = function.getArgument(next);
    setLayout(function.getArgument(next++), operands[tensor].strides);
  }

  bool isAlone = program.statements.size() == 1;
  if (!isAlone && !signature.schedule.empty())
    return emitError(b.getLoc(),
                     "a schedule is for one kernel, but this program has ")
           << program.statements.size() << " statements";
  for (auto [statement, numbers] :
       llvm::zip_equal(program.statements, program.numbers)) {
    if (llvm::any_of(llvm::drop_begin(numbers), [&](size_t tensor) {
          return tensor < program.numOutputs && operands[tensor].fresh;
        }))
      continue;
    Value &output = values[numbers[0]];
    bool isFresh = std::exchange(operands[numbers[0]].fresh, false) || !output;
    if (!output)
      output = createTemporary(numbers[0]);
    std::vector<Binding> tensors;
    for (int tensor : numbers)
      tensors.push_back({values[tensor],
                         getFacts(operands[tensor], values[tensor].getType())});
    ImplicitLocOpBuilder at(
        isAlone ? b.getLoc() : createStepLocation(statement.str(), b.getLoc()),
        b);
    EinsumOp op = importStatement(at, statement, tensors, isFresh);
    op.setZeroFill(signature.fast);
    op.setDeterministic(signature.deterministic);
    output = op;
    if (signature.schedule.empty())
      continue;
    op.setScheduleAttr(parseSchedule(signature.schedule, op.getLoc()));
    if (!op.getScheduleAttr())
      return failure();
  }
  func::ReturnOp::create(b, ArrayRef(values).take_front(program.numOutputs));
  return success();
}

OwningOpRef<ModuleOp> importProgram(MLIRContext *context,
                                    const Program &program,
                                    const Signature &signature) {
  context->loadDialect<bufferization::BufferizationDialect, func::FuncDialect,
                       InsumDialect, tensor::TensorDialect>();
  ImplicitLocOpBuilder b(FileLineColLoc::get(context, "statement", 1, 1),
                         context);
  OwningOpRef<ModuleOp> module = ModuleOp::create(b.getLoc());
  b.setInsertionPointToStart(module->getBody());
  std::vector<OperandSignature> operands =
      ArrayRef(signature.operands).take_front(program.numOperands);
  ProgramTypes types;
  if (program.statements.size() > 1) {
    std::vector<OutputRequest> requests;
    for (const OperandType &output :
         ArrayRef(operands).take_front(program.numOutputs))
      requests.push_back({output.dtype, output.shape, output.modes > 0});
    types = infer(program, {operands.begin(), operands.end()}, requests);
    bool padded = llvm::any_of(
        operands, [](const OperandSignature &each) { return each.padded; });
    for (const OperandType &type :
         ArrayRef(types.tensors).drop_front(program.numOperands))
      operands.emplace_back(OperandSignature{type}).padded = padded;
  }
  if (failed(ProgramImporter(b, types.arranged ? *types.arranged : program,
                             signature, std::move(operands))
                 .run()) ||
      failed(verify(*module)))
    return nullptr;
  return module;
}

} // namespace mlir::insum
