//===- Gradients.cpp - The C API of derived statements --------------------===//

#include "Handles.h"
#include "insum/Dialect/Insum/Algebra/Gradient.h"
#include "insum/Frontend/Derive.h"

using namespace insum;

InsumCombiner insumStatementGetCombiner(const InsumStatement *einsum) {
  return InsumCombiner(einsum->statement.combiner);
}

int32_t insumStatementGetFactor(const InsumStatement *einsum, size_t factor) {
  const Statement &statement = einsum->statement;
  return factor < statement.factors.size() - statement.conditions
             ? statement.factors[factor].tensor
             : -1;
}

int32_t insumStatementCountUses(const InsumStatement *einsum, size_t tensor) {
  int32_t uses = 0;
  einsum->statement.term.visit([&](const Statement::Access &access) {
    uses += access.tensor == tensor;
  });
  return uses;
}

int insumStatementIsContracted(const InsumStatement *einsum, size_t tensor) {
  return isOnlyContracted(einsum->statement, tensor);
}

int32_t insumStatementFindOutputAxis(const InsumStatement *einsum, int32_t axis,
                                     int32_t *inputAxis) {
  const Statement &statement = einsum->statement;
  if (size_t(axis) >= statement.output.subscripts.size())
    return -1;
  auto [kind, index] = statement.output.subscripts[axis];
  for (const auto *accesses : {&statement.factors, &statement.lookups})
    for (const Statement::Access &access : *accesses)
      for (size_t other = 0; other < access.subscripts.size(); ++other)
        if (kind == Statement::Subscript::Index &&
            access.subscripts[other].kind == kind &&
            access.subscripts[other].value == index) {
          *inputAxis = other;
          return access.tensor;
        }
  return -1;
}

/// With `keepsFormats`, a sparse input stays sparse. Without `keepsValues`, a
/// factor stands for other values than the source's.
template <typename Derive>
static InsumResult derive(const InsumStatement *source, InsumStatement **result,
                          bool keepsFormats, Derive derive,
                          bool keepsValues = true) {
  return guard([&] {
    Statement statement = derive(source->statement);
    Options options = source->options;
    options.schedule.clear();
    options.outputType.reset();
    options.sparseResult.reset();
    options.formats.clear();
    for (const auto &[name, format] : source->options.formats)
      if (keepsFormats && statement.findTensor(name) > 0)
        options.formats[name] = format.getStorage();
    options.unique.clear();
    for (const std::string &name : source->options.unique)
      if (statement.isIndexTensor(statement.findTensor(name)))
        options.unique.insert(name);
    options.constants.clear();
    for (const auto &[name, constant] : source->options.constants)
      if (int tensor = statement.findTensor(name);
          tensor > 0 && (keepsValues || statement.isIndexTensor(tensor)))
        options.constants[name] = constant;
    *result = new InsumStatement(std::move(statement), std::move(options));
  });
}

InsumResult insumStatementDeriveGradient(const InsumStatement *source,
                                         size_t factor,
                                         InsumStatement **result) {
  return derive(source, result, true, [&](const Statement &statement) {
    return differentiate(statement, factor);
  });
}

InsumResult insumStatementDeriveProduct(const InsumStatement *source,
                                        size_t factor,
                                        InsumStatement **result) {
  return derive(source, result, true, [&](const Statement &statement) {
    return deriveProduct(statement, factor);
  });
}

InsumResult insumStatementDeriveCount(const InsumStatement *source,
                                      InsumStatement **result) {
  return derive(source, result, true, deriveCount,
                source->statement.isExtreme());
}

InsumResult insumStatementDeriveClear(const InsumStatement *source,
                                      InsumStatement **result) {
  return derive(source, result, false, deriveClear);
}

InsumResult insumStatementDeriveEntries(const InsumStatement *source,
                                        size_t tensor, int32_t modes,
                                        InsumStatement **result) {
  return derive(source, result, false, [&](const Statement &statement) {
    return deriveEntries(statement, tensor, modes);
  });
}

InsumResult insumStatementDeriveValues(const InsumStatement *source,
                                       size_t tensor, int32_t modes,
                                       InsumStatement **result) {
  return derive(source, result, false, [&](const Statement &statement) {
    return deriveEntries(statement, tensor, modes, /*onEntries=*/true);
  });
}
