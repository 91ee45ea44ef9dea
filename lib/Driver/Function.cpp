//===- Function.cpp - What is compiled: a program, or a gradient of one ---===//

#include "Function.h"
#include "Dialect/Insum/Algebra/Entries.h"
#include "insum/Support/Error.h"
#include <numeric>

namespace insum {

Function::Function(std::string_view text, Options given)
    : program(Program::parse(text, given.outputs)), options(std::move(given)),
      names(program.tensors), models(program.numOperands),
      numOutputs(program.numOutputs) {
  options.check(program);
  names.resize(program.numOperands);
  std::iota(models.begin(), models.end(), 0);
}

const std::string &Function::getName(size_t tensor) const {
  static const std::string kept = "kept";
  return tensor < names.size() ? names[tensor] : kept;
}

void Function::expectSharedPattern(const std::vector<OperandType> &types,
                                   int modes) const {
  auto counts = llvm::map_to_vector(
      types, [](const OperandType &type) { return type.modes; });
  if (!program.isPolynomial() ||
      !mlir::insum::canListEntries(program.statements[0], counts,
                                   /*onEntries=*/true) ||
      modes != *llvm::max_element(counts))
    fail("result=values is for one statement of sums and products whose result "
         "has the pattern of its one sparse tensor");
}

Function Function::keep(const std::vector<size_t> &tensors) const {
  Function forward = *this;
  forward.keptFor = differentiate(tensors, /*kept=*/true).keptFor;
  return forward;
}

Function Function::differentiate(const std::vector<size_t> &tensors,
                                 bool kept) const {
  if (tensors.empty())
    fail("expected a tensor whose gradient is wanted");
  if (isGradient() && (kept || !keptFor.empty()))
    fail("what is kept serves only a first derivative");
  Function gradient = *this;
  gradient.keptFor = kept ? tensors : std::vector<size_t>();
  auto add = [&](size_t tensor, const char *ending) {
    addName(gradient.names, names[tensor] + ending);
    gradient.models.push_back(models[tensor]);
  };
  for (size_t output = 0; output < numOutputs && !isGradient(); ++output)
    if (kept || program.findLastWriter(output).isExtreme())
      add(output, "_result");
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
