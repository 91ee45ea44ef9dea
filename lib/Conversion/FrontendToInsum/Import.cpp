//===- Import.cpp - A statement as a function in the dialect --------------===//

#include "insum/Conversion/Import.h"
#include "Terms.h"
#include "insum/Dialect/Insum/IR/Accesses.h"
#include "insum/Dialect/Insum/IR/Join.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "insum/Support/Error.h"
#include "mlir/AsmParser/AsmParser.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/Verifier.h"

using namespace insum;

namespace mlir::insum {

/// In the order of Statement::Combiner.
static constexpr Combiner kCombiners[] = {Combiner::Assign, Combiner::Add,
                                          Combiner::Max, Combiner::Min,
                                          Combiner::Mean};

static Type getElementType(Builder builder, DType dtype) {
  Type types[] = {builder.getF16Type(),
                  builder.getBF16Type(),
                  builder.getF32Type(),
                  builder.getF64Type(),
                  builder.getI32Type(),
                  builder.getI64Type(),
                  builder.getI8Type(),
                  builder.getType<Float8E4M3FNType>(),
                  builder.getType<Float8E5M2Type>()};
  return types[int(dtype == DType::Bool ? DType::I8 : dtype)];
}

static std::optional<DType> findDType(Type type) {
  for (int dtype = 0; !isComplex(DType(dtype)); ++dtype)
    if (getElementType(Builder(type.getContext()), DType(dtype)) == type)
      return DType(dtype);
  return std::nullopt;
}

static SmallVector<int64_t> toDynamic(const Shape &values) {
  SmallVector<int64_t> result(values.begin(), values.end());
  llvm::replace(result, OperandType::kUnknown, ShapedType::kDynamic);
  return result;
}

static Type getType(Builder builder, const OperandSignature &operand) {
  auto tensor = RankedTensorType::get(toDynamic(operand.shape),
                                      getElementType(builder, operand.dtype));
  if (operand.modes == 0)
    return tensor;
  return SparseFormat{operand.format, tensor, tensor.getRank() - operand.modes}
      .getType();
}

namespace {
class Importer {
public:
  Importer(func::FuncOp function, const Signature &signature)
      : function(function), signature(signature),
        b(ImplicitLocOpBuilder::atBlockEnd(function.getLoc(),
                                           &function.front())) {}
  EinsumOp create(const Statement &statement, Value output, Combiner combiner);

private:
  func::FuncOp function;
  const Signature &signature;
  ImplicitLocOpBuilder b;
};
} // namespace

EinsumOp Importer::create(const Statement &statement, Value output,
                          Combiner combiner) {
  MLIRContext *context = b.getContext();
  SmallVector<Value> operands;
  SmallVector<AffineMap> maps;
  SmallVector<Attribute> facts, names;
  auto add = [&](const Statement::Access &access, bool isIndex) {
    SmallVector<AffineExpr> results;
    for (auto [kind, value] : access.subscripts)
      results.push_back(kind == Statement::Subscript::Index
                            ? b.getAffineDimExpr(value)
                        : kind == Statement::Subscript::Constant
                            ? b.getAffineConstantExpr(value)
                            : b.getAffineSymbolExpr(value));
    operands.push_back(function.getArgument(access.tensor));
    maps.push_back(AffineMap::get(statement.indices.size(),
                                  statement.lookups.size(), results, context));
    const OperandSignature &operand = signature.operands[access.tensor];
    FactsAttr known =
        FactsAttr::get(context, operand.inBounds, isIndex && operand.padded,
                       false, operand.unique, operand.alignment);
    if (const std::optional<Array> &values = operand.values)
      known = known.withValues(DenseElementsAttr::getFromRawBuffer(
          cast<ShapedType>(operands.back().getType()),
          ArrayRef(values->data, values->getNumBytes())));
    facts.push_back(known);
    names.push_back(b.getStringAttr(statement.tensors[access.tensor]));
  };
  for (const Statement::Access &access : statement.lookups)
    add(access, true);
  for (const Statement::Access &access : statement.factors)
    add(access, false);
  SmallVector<int64_t> optional = findOptionalLookups(statement, signature);
  for (int64_t lookup : optional) {
    facts[lookup] = cast<FactsAttr>(facts[lookup]).withReadsZero();
    add(statement.lookups[lookup], false);
    facts.back() = FactsAttr::getEmpty(context);
  }
  add(statement.output, false);
  operands.back() = output;

  EinsumOp::Properties properties{};
  properties.combiner = CombinerAttr::get(context, combiner);
  properties.maps = b.getAffineMapArrayAttr(maps);
  properties.facts = b.getArrayAttr(facts);
  properties.names = b.getArrayAttr(names);
  properties.index_names = b.getStrArrayAttr(SmallVector<StringRef>(
      statement.indices.begin(), statement.indices.end()));
  properties.operandSegmentSizes = {
      int32_t(statement.lookups.size()),
      int32_t(statement.factors.size() + optional.size()), 1};
  DType sum = getAccumulatorType(
      statement, {signature.operands.begin(), signature.operands.end()},
      signature.operands[0].dtype);
  // The attribute `scale` is an f64, which holds no longer integers.
  const Statement::Term &body = statement.term.getBody();
  double scale = body.scale.getReal();
  bool isPlain =
      body.isPlainProduct() && (!isInteger(sum) || std::abs(scale) < 0x1p53);
  if (isPlain && scale != 1)
    properties.scale = b.getF64FloatAttr(scale);
  auto op = EinsumOp::create(b, output.getType(), operands, properties,
                             /*hasRegion=*/!isPlain);
  if (!isPlain)
    importTerm(op, statement, optional, getElementType(b, sum));
  return op;
}

/// Whether the left side addresses every cell of the output once.
static bool coversOutput(const Statement &statement) {
  IndexSet seen(statement.indices.size());
  for (auto [kind, value] : statement.output.subscripts) {
    if (kind != Statement::Subscript::Index || seen[value])
      return false;
    seen.set(value);
  }
  return true;
}

/// The statement that zeroes every cell of the output.
static Statement getClear(const Statement &statement) {
  Statement clear{{}, statement.tensors};
  clear.output.tensor = 0;
  clear.term = Statement::Term::multiply(0);
  for (int64_t axis : llvm::seq(statement.output.subscripts.size())) {
    clear.indices.push_back(concat("d", axis));
    clear.output.subscripts.push_back({Statement::Subscript::Index, axis});
  }
  return clear;
}

OwningOpRef<ModuleOp> importEinsum(MLIRContext *context,
                                   const Statement &statement,
                                   const Signature &signature) {
  context->loadDialect<arith::ArithDialect, bufferization::BufferizationDialect,
                       func::FuncDialect, InsumDialect>();
  ImplicitLocOpBuilder b(FileLineColLoc::get(context, "statement", 1, 1),
                         context);
  OwningOpRef<ModuleOp> module = ModuleOp::create(b.getLoc());
  b.setInsertionPointToStart(module->getBody());
  SmallVector<Type> types;
  for (const OperandSignature &operand : signature.operands)
    types.push_back(getType(b, operand));
  auto function = func::FuncOp::create(b, kImportedName,
                                       b.getFunctionType(types, types[0]));
  for (auto [position, operand] : llvm::enumerate(signature.operands))
    if (!operand.strides.empty())
      function.setArgAttr(
          position, bufferization::BufferizationDialect::kBufferLayoutAttrName,
          StridedLayoutAttr::get(context, 0, toDynamic(operand.strides)));
  Value output = function.addEntryBlock()->getArgument(0);

  Importer importer(function, signature);
  Combiner combiner = kCombiners[statement.combiner];
  if (signature.fresh && !statement.isExtreme()) {
    bool covered = coversOutput(statement);
    if (!covered)
      output = importer.create(getClear(statement), output, Combiner::Assign);
    if (combiner != Combiner::Mean)
      combiner = covered ? Combiner::Assign : Combiner::Add;
  }
  EinsumOp op = importer.create(statement, output, combiner);
  op.setOverwrite(signature.fresh && statement.isExtreme());
  op.setZeroFill(signature.fast);
  op.setDeterministic(signature.deterministic);
  if (!signature.estimates.empty() || !signature.statistics.groups.empty())
    op.setStatisticsAttr(StatisticsAttr::get(
        context, signature.estimates, signature.statistics.occupied,
        signature.statistics.groups, signature.statistics.longest,
        signature.targets));
  if (!signature.schedule.empty()) {
    Attribute parsed;
    // The first error is the cause, and later ones name the fields around it.
    std::string problem;
    {
      ScopedDiagnosticHandler handler(context, [&](Diagnostic &error) {
        auto place = dyn_cast<FileLineColLoc>(error.getLocation());
        if (!problem.empty())
          problem += "; ";
        else if (place)
          problem = concat("at line ", place.getLine(), ", column ",
                           place.getColumn(), ", ");
        problem += error.str();
      });
      parsed = parseAttribute(signature.schedule, context);
    }
    if (!isa_and_present<ScheduleAttr>(parsed)) {
      if (problem.empty() ||
          !StringRef(signature.schedule).contains("#insum.schedule"))
        problem = "expected an #insum.schedule attribute";
      op.emitError("cannot read the schedule: ") << problem;
      return nullptr;
    }
    op.setScheduleAttr(cast<ScheduleAttr>(parsed));
  }
  b.setInsertionPointAfter(op);
  func::ReturnOp::create(b, op.getResult());
  if (failed(verify(*module)))
    return nullptr;
  return module;
}

OwningOpRef<ModuleOp> importJoin(MLIRContext *context,
                                 JoinSignature signature) {
  context->loadDialect<func::FuncDialect, InsumDialect, LLVM::LLVMDialect>();
  ImplicitLocOpBuilder b(FileLineColLoc::get(context, "join", 1, 1), context);
  OwningOpRef<ModuleOp> module = ModuleOp::create(b.getLoc());
  auto getBuffer = [&](DType dtype, int rank = 1) -> Type {
    return MemRefType::get(SmallVector<int64_t>(rank, ShapedType::kDynamic),
                           getElementType(b, dtype));
  };
  Type starts = getBuffer(DType::I64), numbers = getBuffer(DType::I32);
  SmallVector<Type> types;
  for (int matrix = 0; matrix < 3; ++matrix)
    types.append({starts, numbers, getBuffer(signature.dtype)});
  bool workers = signature.parts == JoinSignature::Workers;
  bool chunks = signature.parts == JoinSignature::Chunks;
  if (workers)
    types.append({starts, getBuffer(signature.dtype, 2)});
  if (chunks)
    types.append({b.getIndexType(), numbers, starts, numbers});
  types.push_back(LLVM::LLVMPointerType::get(context));

  b.setInsertionPointToStart(module->getBody());
  auto function =
      func::FuncOp::create(b, kImportedName, b.getFunctionType(types, {}));
  function.setArgAttr(types.size() - 1, kStreamAttrName, b.getUnitAttr());
  b.setInsertionPointToStart(function.addEntryBlock());
  JoinOp::Properties properties{};
  properties.operandSegmentSizes = {1,       1,      1,      1,      1,
                                    1,       1,      1,      1,      workers,
                                    workers, chunks, chunks, chunks, chunks};
  JoinOp::create(b, TypeRange(), function.getArguments().drop_back(),
                 properties);
  func::ReturnOp::create(b);
  return module;
}

Statement exportEinsum(EinsumOp op) {
  Accesses accesses(op);
  Statement statement;
  statement.tensors = {accesses.getOutput().name.str()};
  for (StringAttr name : accesses.indexNames)
    statement.indices.push_back(name.str());
  for (auto [position, access] : llvm::enumerate(accesses.all)) {
    if (!llvm::is_contained(statement.tensors, access.name.str()))
      statement.tensors.push_back(access.name.str());
    Statement::Access &result =
        position < accesses.numTensors       ? statement.lookups.emplace_back()
        : position + 1 < accesses.all.size() ? statement.factors.emplace_back()
                                             : statement.output;
    result.tensor = llvm::find(statement.tensors, access.name.str()) -
                    statement.tensors.begin();
    for (const Subscript &subscript : access.subscripts) {
      using Kind = Statement::Subscript;
      result.subscripts.push_back(
          subscript.tensor >= 0  ? Kind{Kind::Indirect, subscript.tensor}
          : subscript.index >= 0 ? Kind{Kind::Index, subscript.index}
                                 : Kind{Kind::Constant, subscript.constant});
    }
  }
  statement.term = exportTerm(op, statement.factors);
  statement.combiner = Statement::Combiner(
      llvm::find(kCombiners, op.getCombiner()) - kCombiners);
  return statement;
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
  if (!dtype)
    fail("expected f16, bf16, f32, f64, f8E4M3FN, f8E5M2, i8, i32 or i64 "
         "elements");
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
        if (!statement->isSimple())
          fail("expected one term, with no sum inside it and no arithmetic in "
               "its subscripts; "
               "insum-run --emit=insum gives the steps of any other");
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
    if (output.modes > 0)
      fail("expected a dense output");
    if (!isOneTerm(statement->term, [&](int tensor) {
          return signature.operands[tensor].modes;
        }))
      fail("expected at most one sparse factor, outside any sum; insum-run "
           "--emit=insum gives the steps of any other statement");
    Inference inference = infer(
        *statement, {signature.operands.begin(), signature.operands.end()},
        given[0] ? OutputRequest{output.dtype, output.shape} : OutputRequest());
    signature.fresh = !given[0];
    if (signature.fresh)
      output = {{inference.output.dtype, inference.output.shape}};
  } catch (const ::insum::Error &error) {
    emitError(FileLineColLoc::get(context, fileName, std::max(line, 1u), 1),
              error.what());
    return nullptr;
  }
  return importEinsum(context, *statement, signature);
}

} // namespace mlir::insum
