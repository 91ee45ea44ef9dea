//===- Exported.cpp - What an object file says about its functions --------===//

#include "insum/Runtime/Exported.h"
#include "insum/Support/Error.h"
#include <iomanip>

namespace insum {

/// Changes with this text, with the arguments of host functions or of what they
/// call, and with the arrays of a plan.
static constexpr int kVersion = 1;

std::string Exported::str() const {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text << kVersion << ' ' << onGpu << ' ' << parameters.size();
  for (const Parameter &each : parameters) {
    text << '\n'
         << each.kind << ' ' << std::quoted(each.name) << ' ' << int(each.dtype)
         << ' ' << each.written << ' ' << each.generalAlignment << ' '
         << each.alignedAlignment << ' ' << std::quoted(each.format) << ' '
         << each.modes;
    for (const Shape *list : {&each.shape, &each.strides}) {
      text << ' ' << list->size();
      for (int64_t value : *list)
        text << ' ' << value;
    }
  }
  return text.str();
}

Exported Exported::parse(const std::string &source) {
  std::istringstream text(source);
  text.imbue(std::locale::classic());
  auto next = [&] {
    int64_t value = 0;
    text >> value;
    return value;
  };
  if (int64_t version = next(); version != kVersion)
    fail("expected an object file for version ", kVersion,
         " of the runtime's interface, found version ", version);
  Exported result;
  result.onGpu = next();
  result.parameters.resize(next());
  for (Parameter &each : result.parameters) {
    each.kind = Parameter::Kind(next());
    text >> std::quoted(each.name);
    each.dtype = DType(next());
    text >> each.written >> each.generalAlignment >> each.alignedAlignment >>
        std::quoted(each.format) >> each.modes;
    for (Shape *list : {&each.shape, &each.strides}) {
      list->resize(next());
      for (int64_t &value : *list)
        value = next();
    }
  }
  return result;
}

} // namespace insum
