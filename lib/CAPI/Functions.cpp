//===- Functions.cpp - The C API of a module's functions ------------------===//

#include "insum-c/Functions.h"
#include "Driver/ModuleFunction.h"
#include "Handles.h"

using namespace insum;

struct InsumFunction : ModuleFunction {
  using ModuleFunction::ModuleFunction;
};

static Operands unwrap(const InsumFunction *function,
                       const InsumOperand *given) {
  Operands operands(function->types.arguments.size());
  for (size_t at = 0; at < operands.size(); ++at) {
    if (given[at].kind == InsumOperandDense)
      operands[at] = {InsumOperandDense,
                      unwrap(given[at].array, concat("arg", at))};
    else if (given[at].kind == InsumOperandSparse && given[at].sparse)
      operands[at] = {InsumOperandSparse, {}, given[at].sparse};
    else
      fail("the operand 'arg", at, "' is missing");
  }
  return operands;
}

static InsumOutputType wrap(const OperandType &type) {
  if (type.shape.size() > INSUM_MAX_RANK)
    fail("a tensor has more than ", INSUM_MAX_RANK, " axes");
  InsumOutputType wrapped{{},
                          int32_t(type.shape.size()),
                          InsumDType(type.dtype),
                          INSUM_HOST,
                          type.modes};
  std::copy(type.shape.begin(), type.shape.end(), wrapped.shape);
  return wrapped;
}

InsumResult insumFunctionCreate(const char *module, size_t length,
                                const InsumOption *given, size_t numOptions,
                                InsumFunction **result) {
  return guard([&] {
    ModuleText text{{module, length}, "module"};
    Options options;
    for (size_t at = 0; at < numOptions; ++at) {
      std::string_view name = given[at].name;
      if (name == "function" || name == "file")
        (name == "file" ? text.file : text.function) = given[at].value;
      else if (name == "target" || name == "arch" || name == "seed" ||
               name == "precision" || name == "deterministic")
        options.set(name, given[at].value);
      else
        fail("the option ", name,
             " is for a statement; a function says that in its IR");
    }
    auto function =
        std::make_unique<InsumFunction>(std::move(text), std::move(options));
    for (const OperandType &type : function->types.arguments)
      wrap(type);
    *result = function.release();
  });
}

void insumFunctionDestroy(InsumFunction *function) { delete function; }

size_t insumFunctionGetNumArguments(const InsumFunction *function) {
  return function->types.arguments.size();
}

size_t insumFunctionGetNumResults(const InsumFunction *function) {
  return function->types.results.size();
}

void insumFunctionGetArgumentType(const InsumFunction *function,
                                  size_t argument, InsumOutputType *type) {
  *type = wrap(function->types.arguments[argument]);
}

InsumResult insumFunctionInfer(const InsumFunction *function,
                               const InsumOperand *arguments,
                               InsumOutputType *results) {
  return guard([&] {
    for (const OperandType &type : function->infer(unwrap(function, arguments)))
      *results++ = wrap(type);
  });
}

InsumResult insumFunctionRun(const InsumFunction *function,
                             const InsumOperand *arguments,
                             const InsumArray *dense, InsumSparse **sparse,
                             double *seconds) {
  return guard([&] {
    const std::vector<OperandType> &types = function->types.results;
    std::vector<Array> arrays;
    for (size_t at = 0; at < types.size(); ++at)
      if (types[at].modes == 0)
        arrays.push_back(unwrap(dense[at], concat("result", at)));
    Results results =
        function->run(unwrap(function, arguments), arrays, seconds);
    auto made = results.sparse.begin();
    for (size_t at = 0; at < types.size(); ++at)
      if (types[at].modes > 0) {
        sparse[at] =
            new InsumSparse(made->pattern, made->values, /*brief=*/false);
        ++made;
      }
  });
}

InsumResult insumFunctionEmit(const InsumFunction *function,
                              const InsumOperand *arguments, const char *stage,
                              InsumTextCallback callback, void *context) {
  return guard([&] {
    std::string text = function->emit(unwrap(function, arguments), stage);
    callback(text.data(), text.size(), context);
  });
}
