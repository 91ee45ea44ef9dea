//===- Migration.cpp - Reading what earlier releases stored ---------------===//

#include "Migration.h"
#include "mlir/AsmParser/AsmParser.h"
#include "llvm/Support/Regex.h"

namespace mlir::insum {

std::optional<Attribute> migrateAttribute(DialectAsmParser &parser) {
  // In version 2 a schedule could be `peeled`, which changed only its speed.
  StringRef text = parser.getFullSymbolSpec();
  if (!text.starts_with("schedule") || !text.contains("peeled"))
    return std::nullopt;
  std::string space = "[[:space:]]*",
              field = "peeled" + space + "=" + space + "(true|false)";
  llvm::Regex retired("," + space + field + "|" + field + space + ",");
  if (!retired.match(text))
    return std::nullopt;
  return parseAttribute("#insum." + retired.sub("", text), parser.getContext());
}

} // namespace mlir::insum
