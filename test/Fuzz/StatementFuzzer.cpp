//===- StatementFuzzer.cpp - Any text parses, or is refused ---------------===//

#include "insum/Frontend/Program.h"
#include "insum/Support/Error.h"

using namespace insum;

/// Whether `access` refers only to what exists, and to the first `lookups`.
static bool isValid(const Statement &statement, const Statement::Access &access,
                    size_t lookups) {
  for (auto [kind, value] : access.subscripts) {
    if (kind == Statement::Subscript::Index &&
        size_t(value) >= statement.indices.size())
      return false;
    if (kind == Statement::Subscript::Indirect && size_t(value) >= lookups)
      return false;
  }
  return size_t(access.tensor) < statement.tensors.size();
}

static bool isValid(const Statement &statement) {
  size_t lookups = statement.lookups.size();
  bool valid = isValid(statement, statement.output, lookups);
  for (const Statement::Access &factor : statement.factors)
    valid &= isValid(statement, factor, lookups);
  for (size_t at = 0; at < lookups; ++at)
    valid &= isValid(statement, statement.lookups[at], at);
  return valid && !statement.str().empty();
}

/// Every input is a dense tensor of f32, or sparse if its name starts with A to
/// M.
static void inferTypes(const Program &program) {
  std::vector<OperandType> types(program.numOperands);
  for (size_t tensor = program.numOutputs; tensor < types.size(); ++tensor) {
    size_t rank = program.getRank(tensor);
    bool isIndex = program.isIndexTensor(tensor);
    bool isSparse = !isIndex && program.tensors[tensor][0] <= 'M';
    types[tensor] = {isIndex ? DType::I32 : DType::F32, Shape(rank, 4),
                     isSparse ? int(rank) : 0};
  }
  infer(program, types, std::vector<OutputRequest>(program.numOutputs));
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  try {
    Program program =
        Program::parse({reinterpret_cast<const char *>(data), size});
    for (const Statement &statement : program.statements)
      if (!isValid(statement))
        __builtin_trap();
    inferTypes(program);
  } catch (const Error &) {
    return 0;
  }
  return 0;
}
