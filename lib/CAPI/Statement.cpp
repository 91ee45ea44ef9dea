//===- Statement.cpp - The C API of statements and programs ---------------===//

#include "Handles.h"
#include "insum/Runtime/Cuda.h"
#include "insum/Support/Error.h"

using namespace insum;

const char *insumGetVersion() { return INSUM_VERSION; }

static Options unwrap(const InsumOption *options, size_t count) {
  Options result;
  for (size_t position = 0; position < count; ++position)
    result.set(options[position].name, options[position].value);
  return result;
}

static const Constant *findConstant(const InsumStatement *einsum,
                                    const std::string &name) {
  auto found = einsum->options.constants.find(name);
  return found == einsum->options.constants.end() ? nullptr
                                                  : found->second.get();
}

static Operands unwrap(const InsumStatement *einsum,
                       const InsumOperand *operands) {
  const std::vector<std::string> &names = einsum->names;
  Operands result;
  result.reserve(names.size());
  for (const std::string &name : names) {
    bool isOutput = einsum->isOutput(result.size());
    const InsumOperand &given = operands[result.size()];
    const InsumArray &array = given.array;
    Operand &operand = result.emplace_back(Operand{given.kind});
    if (const Constant *constant = findConstant(einsum, name)) {
      if (given.kind != InsumOperandAbsent)
        fail("'", name, "' is constant, so a call must leave it out");
      operand = {InsumOperandDense, constant->values, nullptr, false, constant};
    } else if (given.kind == InsumOperandDense ||
               (isOutput && given.kind == InsumOperandFresh)) {
      operand.array = unwrap(array, name);
    } else if (given.kind == InsumOperandSparse && given.sparse) {
      if (isOutput || result.size() == 1)
        fail("the output '", name, "' must be dense");
      operand.sparse = given.sparse;
    } else if (given.kind != InsumOperandAbsent ||
               (!isOutput && !einsum->isGradient())) {
      fail("the operand '", name, "' is missing");
    } else if (isOutput && array.shape) {
      char anywhere;
      operand.array.shape =
          unwrap({&anywhere, array.shape, nullptr, array.rank}, name).shape;
      operand.shaped = true;
    }
  }
  if (einsum->isGradient())
    addStandIns(*einsum, result);
  return result;
}

static void expectNoGradient(const InsumStatement *einsum) {
  if (einsum->isGradient())
    fail("expected a statement as it was written, not a gradient of one");
}

InsumResult insumStatementCreate(const char *text, const InsumOption *options,
                                 size_t numOptions, InsumStatement **result) {
  return guard([&] {
    *result = new InsumStatement(
        {Statement::parse(text), unwrap(options, numOptions)});
  });
}

void insumStatementDestroy(InsumStatement *statement) { delete statement; }

InsumResult insumStatementWithConstant(const InsumStatement *source,
                                       const char *name,
                                       const InsumArray *values,
                                       const InsumQueue *queue,
                                       InsumStatement **result) {
  return guard([&] {
    expectNoGradient(source);
    Array array = unwrap(*values, name);
    if (array.getNumElements() > INSUM_MAX_CONSTANT)
      fail("the constant '", name, "' has ", array.getNumElements(),
           " elements, and the limit is ", INSUM_MAX_CONSTANT);
    Options options = source->options;
    options.constants[name] =
        std::make_shared<Constant>(cuda::copyTo(kHost, array, unwrap(queue)));
    *result = new InsumStatement({source->statement, std::move(options)});
  });
}

int insumStatementGetConstant(const InsumStatement *einsum, size_t tensor,
                              InsumArray *values) {
  const Constant *constant = findConstant(einsum, einsum->names[tensor]);
  if (constant && values)
    *values = wrap(constant->values);
  return constant != nullptr;
}

size_t insumStatementGetNumTensors(const InsumStatement *statement) {
  return statement->names.size();
}

const char *insumStatementGetTensorName(const InsumStatement *statement,
                                        size_t tensor) {
  return statement->names[tensor].c_str();
}

int32_t insumStatementGetTensorRank(const InsumStatement *einsum,
                                    size_t tensor) {
  const Statement &statement = einsum->statement;
  for (const auto *accesses : {&statement.lookups, &statement.factors})
    for (const Statement::Access &access : *accesses)
      if (access.tensor == einsum->models[tensor])
        return access.subscripts.size();
  return statement.output.subscripts.size();
}

InsumResult insumStatementInfer(InsumStatement *einsum,
                                const InsumOperand *given,
                                InsumOutputType *result) {
  return guard([&] {
    expectNoGradient(einsum);
    Operands operands = unwrap(einsum, given);
    int device = findDevice(*einsum, operands);
    OperandType output = inferOutput(*einsum, operands);
    double cells = 1;
    for (int64_t length : output.shape)
      cells *= length;
    if (cells >= 0x1p59 && output.modes == 0)
      fail("the output '", einsum->statement.tensors[0], "' is too large, at ",
           formatShape(output.shape));
    *result = {{},
               int32_t(output.shape.size()),
               InsumDType(output.dtype),
               device,
               output.modes};
    std::copy(output.shape.begin(), output.shape.end(), result->shape);
  });
}

InsumResult insumStatementPredict(const InsumStatement *einsum,
                                  const InsumDType *dtypes,
                                  const int32_t *modes,
                                  InsumOutputType *result) {
  return guard([&] {
    expectNoGradient(einsum);
    const Statement &statement = einsum->statement;
    std::vector<OperandType> types(statement.tensors.size());
    for (size_t tensor = 1; tensor < types.size(); ++tensor) {
      const std::string &name = statement.tensors[tensor];
      if (const Constant *constant = findConstant(einsum, name))
        types[tensor].dtype = constant->values.dtype;
      else if (unsigned(dtypes[tensor]) > InsumBool)
        fail("'", name, "' has no valid type");
      else
        types[tensor] = {DType(dtypes[tensor]), {}, modes[tensor]};
    }
    result->dtype = InsumDType(
        einsum->options.outputType.value_or(promote(statement, types)));
    result->modes = countOutputModes(statement, types,
                                     {{}, {}, einsum->options.sparseResult});
    if (einsum->options.returnsValues)
      einsum->expectSharedPattern(types, std::exchange(result->modes, 0));
  });
}

/// A factor without axes does not widen the output, so it must fit in it.
static void checkScalars(const Statement &statement, const Operands &operands,
                         DType output) {
  for (size_t tensor = 1; output == DType::I32 && tensor < operands.size();
       ++tensor) {
    const Array &array = operands[tensor].array;
    if (array.dtype != DType::I64 || array.getRank() > 0 ||
        array.device != kHost || statement.isIndexTensor(tensor))
      continue;
    if (int64_t value = loadInteger(array.data, array.dtype);
        value != int32_t(value))
      fail("the output '", statement.tensors[0],
           "' is i32, which cannot hold '", statement.tensors[tensor],
           "', which is ", value, "; make the output i64");
  }
}

InsumResult insumStatementRun(InsumStatement *statement,
                              const InsumOperand *given,
                              const InsumQueue *queue) {
  return guard([&] {
    Operands operands = unwrap(statement, given);
    checkScalars(statement->statement, operands, operands[0].array.dtype);
    statement->run(operands, unwrap(queue));
  });
}

InsumResult insumStatementRunSparse(InsumStatement *statement,
                                    const InsumOperand *operands,
                                    InsumDType dtype, const InsumQueue *given,
                                    InsumSparse **result) {
  return guard([&] {
    if (unsigned(dtype) > InsumBool)
      fail("the output has no valid type");
    expectNoGradient(statement);
    if (statement->options.returnsValues)
      fail("the output '", statement->names[0], "' is dense");
    InsumQueue queue = unwrap(given);
    Operands unwrapped = unwrap(statement, operands);
    checkScalars(statement->statement, unwrapped, DType(dtype));
    SparseResult made = statement->runSparse(unwrapped, DType(dtype), queue);
    *result = new InsumSparse(made.pattern, made.values,
                              /*brief=*/false);
  });
}

InsumResult insumStatementEmit(InsumStatement *statement,
                               const InsumOperand *operands, const char *stage,
                               InsumTextCallback callback, void *context) {
  return guard([&] {
    std::string text = statement->emit(unwrap(statement, operands), stage);
    callback(text.data(), text.size(), context);
  });
}

InsumResult insumStatementExplain(InsumStatement *statement,
                                  const InsumOperand *operands,
                                  InsumTextCallback callback, void *context) {
  return guard([&] {
    std::string text = statement->explain(unwrap(statement, operands));
    callback(text.data(), text.size(), context);
  });
}

void insumStatementGetCosts(const InsumStatement *statement,
                            InsumCosts *costs) {
  *costs = statement->getCosts();
}

InsumResult insumStatementTime(InsumStatement *statement,
                               const InsumOperand *operands, double *seconds) {
  return guard(
      [&] { *seconds = statement->time(unwrap(statement, operands)); });
}

InsumResult insumStatementEvaluate(InsumStatement *statement,
                                   const InsumOperand *operands, double *values,
                                   double *tolerances) {
  return insumStatementEvaluateAs(statement, operands, InsumF64, values,
                                  tolerances);
}

InsumResult insumStatementEvaluateAs(InsumStatement *statement,
                                     const InsumOperand *operands,
                                     InsumDType dtype, void *values,
                                     double *tolerances) {
  return guard([&] {
    if (unsigned(dtype) > InsumBool)
      fail("the reference has no valid type");
    statement->evaluate(unwrap(statement, operands), DType(dtype), values,
                        tolerances);
  });
}

InsumResult insumRunProgram(const char *ir, const InsumOption *options,
                            size_t numOptions, const InsumArray *arrays,
                            size_t numArrays) {
  return guard([&] {
    std::vector<Array> views;
    for (size_t position = 0; position < numArrays; ++position)
      if (views
              .emplace_back(
                  unwrap(arrays[position], concat("array ", position)))
              .device != kHost)
        fail("expected array ", position, " on the host");
    runProgram(ir, unwrap(options, numOptions), views);
  });
}
