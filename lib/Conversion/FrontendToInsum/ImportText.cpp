//===- ImportText.cpp - A program and its types, from the lines of a file -===//

#include "insum/Conversion/Import.h"
#include "insum/Dialect/Insum/IR/Formats.h"
#include "insum/Support/Error.h"
#include "mlir/AsmParser/AsmParser.h"
#include "llvm/ADT/StringExtras.h"

using namespace insum;

namespace mlir::insum {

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

OwningOpRef<ModuleOp> importProgram(MLIRContext *context, StringRef text,
                                    StringRef fileName) {
  context->loadDialect<InsumDialect>();
  text.consume_front("\xEF\xBB\xBF");
  std::string statements;
  std::vector<std::string> outputs;
  std::vector<std::pair<unsigned, StringRef>> types;
  unsigned line = 0, first = 1;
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
    if (statements.empty())
      first = line;
    if (!statements.empty() && content.consume_front("->"))
      for (StringRef name : llvm::split(content, ','))
        outputs.push_back(name.trim().str());
    else if (statements.empty() || (types.empty() && !content.contains(':')))
      statements += content.str() + "\n";
    else
      types.emplace_back(line, content);
  }

  Program program;
  Signature signature;
  unsigned last = line;
  try {
    if (statements.empty())
      fail("expected a statement");
    line = first;
    program = Program::parse(statements, outputs);
    signature.operands.resize(program.numOperands);
    std::vector<bool> given(program.numOperands);
    for (auto [number, content] : types) {
      line = number;
      auto [name, type] = content.split(':');
      int tensor = program.findOperand(name.trim());
      if (tensor < 0 || given[tensor])
        fail("expected 'name: type' once for each tensor, found '",
             name.trim().str(), "'");
      signature.operands[tensor] = parseOperand(context, type);
      given[tensor] = true;
    }
    line = last;
    std::vector<OutputRequest> requests(program.numOutputs);
    for (auto [tensor, operand] : llvm::enumerate(signature.operands)) {
      if (program.isInput(tensor) && !given[tensor])
        fail("expected a type for '", program.tensors[tensor], "'");
      if (!program.isInput(tensor) && given[tensor])
        requests[tensor] = {operand.dtype, operand.shape, operand.modes > 0};
    }
    ProgramTypes found =
        infer(program, {signature.operands.begin(), signature.operands.end()},
              requests);
    for (size_t tensor = 0; tensor < program.numOutputs; ++tensor)
      if (!given[tensor])
        (signature.operands[tensor] = {found.tensors[tensor]}).fresh = true;
  } catch (const ::insum::Error &error) {
    emitError(FileLineColLoc::get(context, fileName, std::max(line, 1u), 1),
              error.what());
    return nullptr;
  }
  return importProgram(context, program, signature);
}

} // namespace mlir::insum
