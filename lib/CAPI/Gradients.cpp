//===- Gradients.cpp - The C API of gradients -----------------------------===//

#include "Handles.h"

using namespace insum;

InsumCombiner insumStatementGetCombiner(const InsumStatement *einsum) {
  return InsumCombiner(einsum->statement.combiner);
}

int32_t insumStatementGetFactor(const InsumStatement *einsum, size_t factor) {
  const Statement &statement = einsum->statement;
  return factor < statement.factors.size() ? statement.factors[factor].tensor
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

InsumResult insumStatementDifferentiate(const InsumStatement *statement,
                                        const size_t *tensors, size_t count,
                                        InsumStatement **result) {
  return guard([&] {
    *result = new InsumStatement(
        statement->differentiate({tensors, tensors + count}));
  });
}
