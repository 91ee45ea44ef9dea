//===- Function.cpp - What is compiled: a statement, or a gradient of one -===//

#include "Function.h"
#include "Dialect/Insum/Algebra/Entries.h"
#include "insum/Support/Error.h"
#include <numeric>

namespace insum {

Function::Function(Statement parsed, Options given)
    : statement(std::move(parsed)), options(std::move(given)),
      names(statement.tensors), models(names.size()) {
  options.check(statement);
  std::iota(models.begin(), models.end(), 0);
}

void Function::expectSharedPattern(const std::vector<OperandType> &types,
                                   int modes) const {
  auto counts = llvm::map_to_vector(
      types, [](const OperandType &type) { return type.modes; });
  if (!mlir::insum::canListEntries(statement, counts, /*onEntries=*/true) ||
      modes != *llvm::max_element(counts))
    fail("the result does not have the pattern of one sparse tensor");
}

Function Function::differentiate(const std::vector<size_t> &tensors) const {
  if (tensors.empty())
    fail("expected a tensor whose gradient is wanted");
  Function gradient = *this;
  auto add = [&](size_t tensor, const char *ending) {
    addName(gradient.names, names[tensor] + ending);
    gradient.models.push_back(models[tensor]);
  };
  if (!isGradient() && statement.isExtreme())
    add(0, "_result");
  for (size_t output = 0; output < numOutputs; ++output)
    add(firstOutput + output, "'");
  gradient.firstOutput = gradient.names.size();
  gradient.numOutputs = tensors.size();
  for (size_t tensor : tensors) {
    if (tensor >= names.size())
      fail("expected a tensor below ", names.size(), ", found ", tensor);
    if (options.constants.count(names[tensor]))
      fail("'", names[tensor], "' is constant, so it has no gradient");
    add(tensor, "'");
  }
  gradient.gradients.push_back(tensors);
  // A schedule and the choices in a format were for the statement's own kernel.
  gradient.options.schedule.clear();
  for (auto &[name, format] : gradient.options.formats)
    format = format.getStorage();
  return gradient;
}

} // namespace insum
