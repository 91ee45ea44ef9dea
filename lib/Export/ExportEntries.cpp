//===- ExportEntries.cpp - The C functions, and their header --------------===//

#include "Conversion/Common/RuntimeCalls.h"
#include "Export.h"
#include "llvm/ADT/StringExtras.h"

using insum::DType;
using insum::Parameter;

namespace mlir::insum {

static Value createArray(ImplicitLocOpBuilder &b, ValueRange values) {
  Type pointer = LLVM::LLVMPointerType::get(b.getContext());
  Value array = LLVM::AllocaOp::create(
      b, pointer, pointer,
      LLVM::ConstantOp::create(b, b.getI64Type(), values.size()));
  for (auto [position, value] : llvm::enumerate(values))
    LLVM::StoreOp::create(
        b, value,
        LLVM::GEPOp::create(b, pointer, pointer, array,
                            ArrayRef<LLVM::GEPArg>(int32_t(position))));
  return array;
}

void defineEntry(SymbolTable &symbols, const ExportedFunction &function) {
  ImplicitLocOpBuilder b(function.loc, function.loc.getContext());
  Type pointer = LLVM::LLVMPointerType::get(b.getContext());
  LLVM::LLVMFuncOp runtime =
      declareRuntime(symbols, "insumCallExported", b.getI32Type(),
                     SmallVector<Type>(5, pointer));
  auto cache = LLVM::GlobalOp::create(b, b.getI64Type(), /*isConstant=*/false,
                                      LLVM::Linkage::Private, "insum.cache",
                                      b.getI64IntegerAttr(0));
  symbols.insert(cache);
  SmallVector<Type> types;
  for (Type type : function.types)
    types.push_back(type.isIndex()        ? b.getI64Type()
                    : type.isIntOrFloat() ? type
                                          : pointer);
  types.push_back(pointer);
  auto entry = LLVM::LLVMFuncOp::create(
      b, function.symbol, LLVM::LLVMFunctionType::get(b.getI32Type(), types));
  symbols.insert(entry);

  b.setInsertionPointToStart(entry.addEntryBlock(b));
  SmallVector<Value> arguments(entry.getArguments().drop_back()), variants;
  for (Value &argument : arguments)
    if (argument.getType() != pointer)
      argument = createArray(b, argument);
  for (const std::string &host : {function.general, function.aligned})
    for (const char *suffix : {"_packed", "_workspace_packed"})
      variants.push_back(LLVM::AddressOfOp::create(b, pointer, host + suffix));
  Value operands[] = {LLVM::AddressOfOp::create(b, cache),
                      createText(b, symbols, function.description.str()),
                      createArray(b, variants), createArray(b, arguments),
                      entry.getArguments().back()};
  LLVM::ReturnOp::create(
      b, LLVM::CallOp::create(b, runtime, operands).getResult());
}

static const char *getCType(const Parameter &parameter) {
  if (parameter.kind == Parameter::SparseResult)
    return "InsumPlan **";
  if (parameter.kind != Parameter::Scalar)
    return parameter.kind == Parameter::Dense ? "const InsumArray *"
                                              : "const InsumPlan *";
  return parameter.dtype == DType::F32   ? "float "
         : parameter.dtype == DType::F64 ? "double "
         : parameter.dtype == DType::I32 ? "int32_t "
                                         : "int64_t ";
}

static void declare(raw_ostream &os, const ExportedFunction &function) {
  ArrayRef<Parameter> parameters = function.description.parameters;
  for (auto [position, parameter] : llvm::enumerate(parameters))
    if (parameter.kind == Parameter::Sparse)
      os << "#define " << function.symbol << "_format" << position << " \""
         << parameter.format << "\"\n";
  // A name appears only here: escaped, quoted, and not last on its line.
  for (auto [position, parameter] : llvm::enumerate(parameters)) {
    os << "/// arg" << position << " \"";
    llvm::printEscapedString(parameter.name, os);
    os << "\": " << function.types[position];
    if (parameter.generalAlignment > 1)
      os << ", aligned to " << parameter.generalAlignment << " bytes";
    os << (parameter.written ? ", written\n" : "\n");
  }
  os << "InsumResult " << function.symbol << "(\n";
  for (auto [position, parameter] : llvm::enumerate(parameters))
    os << "    " << getCType(parameter) << "arg" << position << ",\n";
  os << "    const InsumQueue *queue);\n\n";
}

std::string writeHeader(ArrayRef<ExportedFunction> functions, StringRef arch) {
  std::string text;
  llvm::raw_string_ostream os(text);
  std::string guard = "INSUM_EXPORTED_" + functions.front().symbol;
  os << "// Written by Insum for the target " << arch
     << ". Link the object file and libinsum_runtime.\n\n"
     << "#ifndef " << guard << "\n#define " << guard << "\n\n"
     << "#include <insum-c/Runtime.h>\n\n"
     << "#ifdef __cplusplus\nextern \"C\" {\n#endif\n\n";
  for (const ExportedFunction &function : functions)
    declare(os, function);
  os << "#ifdef __cplusplus\n}\n#endif\n\n#endif\n";
  return text;
}

} // namespace mlir::insum
