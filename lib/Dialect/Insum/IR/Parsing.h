//===- Parsing.h - Parsers for attribute and type parameters --------------===//

#ifndef INSUM_LIB_DIALECT_INSUM_IR_PARSING_H
#define INSUM_LIB_DIALECT_INSUM_IR_PARSING_H

#include "mlir/IR/DialectImplementation.h"

namespace mlir::insum {

inline FailureOr<SmallVector<int64_t>> parseIntegerList(AsmParser &parser) {
  SmallVector<int64_t> values;
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, [&] {
        return parser.parseInteger(values.emplace_back());
      }))
    return failure();
  return values;
}

inline FailureOr<bool> parseBoolean(AsmParser &parser) {
  SMLoc start = parser.getCurrentLocation();
  Attribute value;
  OptionalParseResult parsed = parser.parseOptionalAttribute(value);
  if (parsed.has_value() && failed(*parsed))
    return failure();
  if (auto flag = dyn_cast_if_present<BoolAttr>(value))
    return flag.getValue();
  return parser.emitError(start, "expected true or false");
}

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUM_IR_PARSING_H
