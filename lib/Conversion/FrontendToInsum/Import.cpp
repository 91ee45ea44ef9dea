//===- Import.cpp - A statement as a function in the dialect --------------===//

#include "insum/Conversion/Import.h"
#include "Dialect/Insum/Analysis/Statements.h"
#include "Einsums.h"
#include "insum/Dialect/Insum/IR/Accesses.h"
#include "insum/Support/Error.h"
#include "mlir/AsmParser/AsmParser.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Verifier.h"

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
  setLayout(argument, operand.strides);
  setAlignment(argument, operand.alignment);
}

OwningOpRef<ModuleOp> importEinsum(MLIRContext *context,
                                   const Statement &statement,
                                   const Signature &signature) {
  context->loadDialect<bufferization::BufferizationDialect, func::FuncDialect,
                       InsumDialect, tensor::TensorDialect>();
  ImplicitLocOpBuilder b(FileLineColLoc::get(context, "statement", 1, 1),
                         context);
  OwningOpRef<ModuleOp> module = ModuleOp::create(b.getLoc());
  b.setInsertionPointToStart(module->getBody());
  ArrayRef<OperandSignature> operands =
      ArrayRef(signature.operands).take_front(statement.tensors.size());
  SmallVector<Type> types;
  for (const OperandSignature &operand : operands)
    types.push_back(getType(b, operand));
  size_t first = signature.operands[0].modes > 0;
  auto function = func::FuncOp::create(
      b, kImportedName,
      b.getFunctionType(ArrayRef(types).drop_front(first), types[0]));
  b.setInsertionPointToStart(function.addEntryBlock());
  std::vector<Binding> tensors;
  for (auto [tensor, operand] : llvm::enumerate(operands)) {
    Value value = tensor < first ? Value(EmptyOp::create(b, types[0]))
                                 : function.getArgument(tensor - first);
    tensors.push_back({value, getFacts(operand, types[tensor])});
    if (tensor >= first)
      setLayout(cast<BlockArgument>(value), operand.strides);
  }

  EinsumOp op = importStatement(b, statement, tensors, signature.fresh);
  op.setZeroFill(signature.fast);
  op.setDeterministic(signature.deterministic);
  if (!signature.schedule.empty()) {
    op.setScheduleAttr(parseSchedule(signature.schedule, op.getLoc()));
    if (!op.getScheduleAttr())
      return nullptr;
  }
  func::ReturnOp::create(b, op.getResult());
  if (failed(verify(*module)))
    return nullptr;
  return module;
}

//===----------------------------------------------------------------------===//
// Text
//===----------------------------------------------------------------------===//

static OperandSignature parseOperand(MLIRContext *context, StringRef text) {
  OperandSignature operand;
  auto [spelling, alignment] = text.split(" align ");
  if (!alignment.empty() &&
      (alignment.trim().getAsInteger(10, operand.alignment) ||
       operand.alignment > 4096 || !llvm::isPowerOf2_64(operand.alignment)))
    fail("expected an alignment that is a power of two");
  if (spelling.contains("#sparse_tensor"))
    fail("expected a sparse tensor as !insum.group_coo<tensor<...>>");
  Type type;
  std::string problem = "expected a tensor or a sparse type";
  {
    ScopedDiagnosticHandler handler(
        context, [&](Diagnostic &error) { problem = error.str(); });
    type = parseType(spelling.trim().str(), context);
  }
  std::optional<SparseFormat> format =
      type ? SparseFormat::of(type) : std::nullopt;
  if (!format && !isa_and_present<RankedTensorType>(type))
    fail(problem);
  ShapedType shaped = getShapedType(type);
  operand.shape = shaped.getShape();
  llvm::replace(operand.shape, ShapedType::kDynamic, OperandType::kUnknown);
  std::optional<DType> dtype = findDType(shaped.getElementType());
  if (!dtype || dtype == DType::I16 || shaped.getElementType().isIndex())
    fail("expected f16, bf16, f32, f64, f8E4M3FN, f8E5M2, i8, i32, i64 or "
         "complex elements");
  operand.dtype = *dtype;
  if (format) {
    operand.modes = format->getNumModes();
    operand.format = *format;
  }
  return operand;
}

OwningOpRef<ModuleOp> importEinsum(MLIRContext *context, StringRef text,
                                   StringRef fileName) {
  context->loadDialect<InsumDialect>();
  text.consume_front("\xEF\xBB\xBF");
  std::optional<Statement> statement;
  Signature signature;
  std::vector<bool> given;
  unsigned line = 0;
  try {
    while (!text.empty()) {
      StringRef content =
          text.take_until([](char c) { return c == '\n' || c == '\r'; });
      text = text.drop_front(content.size());
      text.consume_front("\r");
      text.consume_front("\n");
      ++line;
      content = content.split("//").first.trim();
      if (content.empty())
        continue;
      if (!statement) {
        statement = Statement::parse(content);
        signature.operands.resize(statement->tensors.size());
        given.resize(statement->tensors.size());
        continue;
      }
      auto [name, type] = content.split(':');
      size_t tensor = llvm::find(statement->tensors, name.trim()) -
                      statement->tensors.begin();
      if (tensor == given.size() || given[tensor])
        fail("expected 'name: type' once for each tensor, found '",
             name.trim().str(), "'");
      signature.operands[tensor] = parseOperand(context, type);
      given[tensor] = true;
    }
    if (!statement)
      fail("expected a statement");
    for (size_t tensor = 1; tensor < given.size(); ++tensor)
      if (!given[tensor])
        fail("expected a type for '", statement->tensors[tensor], "'");
    OperandSignature &output = signature.operands[0];
    OutputRequest request;
    if (given[0])
      request = {output.dtype, output.shape, output.modes > 0};
    Inference inference =
        infer(*statement,
              {signature.operands.begin(), signature.operands.end()}, request);
    signature.fresh = !given[0];
    if (signature.fresh)
      output = {inference.output};
  } catch (const ::insum::Error &error) {
    emitError(FileLineColLoc::get(context, fileName, std::max(line, 1u), 1),
              error.what());
    return nullptr;
  }
  return importEinsum(context, *statement, signature);
}

} // namespace mlir::insum
