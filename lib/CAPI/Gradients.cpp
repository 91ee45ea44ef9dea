//===- Gradients.cpp - The C API of gradients -----------------------------===//

#include "Handles.h"

using namespace insum;

InsumCombiner insumStatementGetCombiner(const InsumStatement *einsum) {
  return insumStatementGetOutputCombiner(einsum, 0);
}

InsumCombiner insumStatementGetOutputCombiner(const InsumStatement *einsum,
                                              size_t output) {
  return InsumCombiner(
      einsum->program.findLastWriter(einsum->models[output]).combiner);
}

int insumStatementIsPolynomial(const InsumStatement *einsum) {
  return einsum->program.isPolynomial();
}

int32_t insumStatementGetFactor(const InsumStatement *einsum, size_t factor) {
  const Program &program = einsum->program;
  for (size_t at = 0; at < program.statements.size(); ++at)
    for (const Statement::Access &access : program.statements[at].factors)
      if (int tensor = program.numbers[at][access.tensor];
          program.isInput(tensor) && factor-- == 0)
        return tensor;
  return -1;
}

/// Visits each statement that has the tensor, with its number there.
template <typename Visit>
static void forEachUser(const Program &program, int tensor, Visit visit) {
  for (size_t at = 0; at < program.statements.size(); ++at)
    for (size_t own = 1; own < program.numbers[at].size(); ++own)
      if (program.numbers[at][own] == tensor)
        visit(program.statements[at], int(own));
}

int32_t insumStatementCountUses(const InsumStatement *einsum, size_t tensor) {
  int32_t uses = 0;
  forEachUser(einsum->program, tensor,
              [&](const Statement &statement, int own) {
                statement.term.visit([&](const Statement::Access &access) {
                  uses += access.tensor == own;
                });
              });
  return uses;
}

int insumStatementIsContracted(const InsumStatement *einsum, size_t tensor) {
  std::optional<bool> all;
  forEachUser(einsum->program, tensor,
              [&](const Statement &statement, int own) {
                all = all.value_or(true) && isOnlyContracted(statement, own);
              });
  return all.value_or(false);
}

int32_t insumStatementFindOutputAxis(const InsumStatement *einsum, int32_t axis,
                                     int32_t *inputAxis) {
  const Program &program = einsum->program;
  for (size_t output = 0; axis >= 0 && output < program.numOutputs; ++output) {
    if (int rank = program.getRank(output); axis >= rank) {
      axis -= rank;
      continue;
    }
    std::optional<Program::Axis> found = program.findLength(
        {int(output), axis},
        [&](int tensor) { return program.isInput(tensor); },
        /*guesses=*/false);
    if (found)
      *inputAxis = found->number;
    return found ? found->tensor : -1;
  }
  return -1;
}

InsumResult insumStatementDifferentiate(const InsumStatement *statement,
                                        const size_t *tensors, size_t count,
                                        InsumStatement **result) {
  return guard([&] {
    *result = new InsumStatement(
        statement->differentiate({tensors, tensors + count}, /*kept=*/false));
  });
}

InsumResult insumStatementKeep(const InsumStatement *statement,
                               const size_t *tensors, size_t count,
                               InsumStatement **forward,
                               InsumStatement **backward) {
  return guard([&] {
    std::vector<size_t> wanted(tensors, tensors + count);
    auto first = std::make_unique<InsumStatement>(statement->keep(wanted));
    *backward =
        new InsumStatement(statement->differentiate(wanted, /*kept=*/true));
    *forward = first.release();
  });
}
