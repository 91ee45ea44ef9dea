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
      if (result.size() <= einsum->program.numOutputs || isOutput)
        fail("the output '", name, "' must be dense");
      operand.sparse = given.sparse;
    } else if (given.kind != InsumOperandAbsent ||
               (!isOutput && !einsum->isGradient())) {
      fail("the operand '", name, "' is missing");
    } else if (result.size() <= einsum->program.numOutputs && array.shape) {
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
    *result = new InsumStatement({text, unwrap(options, numOptions)});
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
    *result = new InsumStatement({source->program.text, std::move(options)});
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

size_t insumStatementGetNumOutputs(const InsumStatement *statement) {
  return statement->numOutputs;
}

const char *insumStatementGetTensorName(const InsumStatement *statement,
                                        size_t tensor) {
  return statement->names[tensor].c_str();
}

int32_t insumStatementGetTensorRank(const InsumStatement *einsum,
                                    size_t tensor) {
  return einsum->program.getRank(einsum->models[tensor]);
}

InsumResult insumStatementInfer(InsumStatement *einsum,
                                const InsumOperand *given,
                                InsumOutputType *result) {
  return guard([&] {
    expectNoGradient(einsum);
    Operands operands = unwrap(einsum, given);
    int device = findDevice(*einsum, operands);
    std::vector<OperandType> types = inferOutputs(*einsum, operands);
    for (size_t tensor = 0; tensor < types.size(); ++tensor) {
      const OperandType &output = types[tensor];
      double cells = 1;
      for (int64_t length : output.shape)
        cells *= length;
      if (cells >= 0x1p59 && output.modes == 0)
        fail("the output '", einsum->names[tensor], "' is too large, at ",
             formatShape(output.shape));
    }
    for (const OperandType &output : types) {
      *result = {{},
                 int32_t(output.shape.size()),
                 InsumDType(output.dtype),
                 device,
                 output.modes};
      std::copy(output.shape.begin(), output.shape.end(), result++->shape);
    }
  });
}

InsumResult insumStatementPredict(const InsumStatement *einsum,
                                  const InsumDType *dtypes,
                                  const int32_t *modes,
                                  InsumOutputType *result) {
  return guard([&] {
    expectNoGradient(einsum);
    const Options &options = einsum->options;
    size_t outputs = einsum->numOutputs;
    std::vector<OperandType> types(einsum->names.size());
    for (size_t tensor = outputs; tensor < types.size(); ++tensor) {
      const std::string &name = einsum->names[tensor];
      if (const Constant *constant = findConstant(einsum, name))
        types[tensor].dtype = constant->values.dtype;
      else if (unsigned(dtypes[tensor]) > InsumBool)
        fail("'", name, "' has no valid type");
      else
        types[tensor] = {DType(dtypes[tensor]), {}, modes[tensor]};
    }
    ProgramTypes found = predict(
        einsum->program, types,
        {outputs, {options.outputType, std::nullopt, options.sparseResult}});
    if (options.returnsValues)
      einsum->expectSharedPattern(types,
                                  std::exchange(found.tensors[0].modes, 0));
    for (size_t tensor = 0; tensor < outputs; ++tensor) {
      result[tensor].dtype = InsumDType(found.tensors[tensor].dtype);
      result[tensor].modes = found.tensors[tensor].modes;
    }
  });
}

/// A factor without axes does not widen the output, so it must fit in it.
static void checkScalars(const Function &function, const Operands &operands) {
  const Program &program = function.program;
  for (size_t tensor = program.numOutputs;
       operands[0].array.dtype == DType::I32 && tensor < program.numOperands;
       ++tensor) {
    const Array &array = operands[tensor].array;
    if (array.dtype != DType::I64 || array.getRank() > 0 ||
        array.device != kHost || program.isIndexTensor(tensor))
      continue;
    if (int64_t value = loadInteger(array.data, array.dtype);
        value != int32_t(value))
      fail("the output '", function.names[0], "' is i32, which cannot hold '",
           function.names[tensor], "', which is ", value,
           "; make the output i64");
  }
}

static void addKept(const Function &function, Operands &operands,
                    const InsumKept *kept) {
  if (!kept || kept->key != identifyKept(function, operands) ||
      kept->text != function.program.text)
    fail("these gradients need what their statement has kept of the same "
         "inputs");
  for (const Array &array : kept->arrays)
    operands.push_back({InsumOperandDense, array});
}

InsumResult insumStatementRunAll(InsumStatement *statement,
                                 const InsumOperand *given,
                                 const InsumDType *dtypes,
                                 const InsumQueue *queue, InsumSparse **sparse,
                                 InsumKept **kept) {
  return guard([&] {
    Operands operands = unwrap(statement, given);
    bool isGradient = statement->isGradient(),
         keeps = !statement->keptFor.empty();
    for (size_t tensor = 0; !isGradient && statement->isOutput(tensor);
         ++tensor) {
      if (operands[tensor].kind != InsumOperandAbsent)
        continue;
      if (!dtypes || !sparse)
        fail("the output '", statement->names[tensor], "' has no memory");
      if (unsigned(dtypes[tensor]) > InsumBool)
        fail("the output has no valid type");
      if (statement->options.returnsValues)
        fail("the output '", statement->names[tensor], "' is dense");
      operands[tensor].array.dtype = DType(dtypes[tensor]);
      operands[tensor].typed = true;
    }
    checkScalars(*statement, operands);
    Shape key;
    if (keeps && isGradient)
      addKept(*statement, operands, kept ? *kept : nullptr);
    else if (keeps)
      key = identifyKept(*statement, operands);
    Sorts own;
    Sorts *sorts = !keeps || !kept ? nullptr
                   : isGradient    ? &(*kept)->sorts
                                   : &own;
    Results results = statement->run(operands, unwrap(queue), nullptr, sorts);
    auto made = results.sparse.begin();
    for (size_t tensor = 0; made != results.sparse.end(); ++tensor) {
      if (operands[tensor].kind != InsumOperandAbsent)
        continue;
      sparse[tensor] =
          new InsumSparse(made->pattern, made->values, /*brief=*/false);
      ++made;
    }
    if (keeps && !isGradient && kept)
      *kept = new InsumKept{{statement->program.text,
                             std::move(key),
                             std::move(results.kept),
                             {std::move(own.made), /*isOpen=*/false}}};
  });
}

void insumKeptDestroy(InsumKept *kept) { delete kept; }

InsumResult insumStatementRun(InsumStatement *statement,
                              const InsumOperand *operands,
                              const InsumQueue *queue) {
  return insumStatementRunAll(statement, operands, nullptr, queue, nullptr,
                              nullptr);
}

InsumResult insumStatementRunSparse(InsumStatement *statement,
                                    const InsumOperand *operands,
                                    InsumDType dtype, const InsumQueue *queue,
                                    InsumSparse **result) {
  InsumResult checked = guard([&] {
    expectNoGradient(statement);
    if (statement->numOutputs > 1)
      fail("a program with several outputs needs insumStatementRunAll");
    if (operands[0].kind != InsumOperandAbsent)
      fail("the output '", statement->names[0], "' is dense");
  });
  return checked != InsumSuccess
             ? checked
             : insumStatementRunAll(statement, operands, &dtype, queue, result,
                                    nullptr);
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
  return insumStatementEvaluateOutput(statement, operands, 0, dtype, values,
                                      tolerances);
}

InsumResult insumStatementEvaluateOutput(InsumStatement *statement,
                                         const InsumOperand *operands,
                                         size_t output, InsumDType dtype,
                                         void *values, double *tolerances) {
  return guard([&] {
    if (unsigned(dtype) > InsumBool)
      fail("the reference has no valid type");
    Reference found = statement->evaluate(unwrap(statement, operands), output,
                                          /*staysSparse=*/false);
    DType own = found.values.dtype;
    if (DType(dtype) != own && (dtype != InsumF64 || isComplex(own)))
      fail("the reference of this output is ", getName(own), ", not ",
           getName(DType(dtype)));
    int64_t cells = found.values.getNumElements();
    if (DType(dtype) == own)
      std::copy_n(found.values.data, cells * getBytes(own),
                  static_cast<char *>(values));
    else
      std::copy_n(found.values.as<int64_t>(), cells,
                  static_cast<double *>(values));
    std::copy_n(found.tolerances.as<double>(), cells, tolerances);
  });
}

InsumResult insumStatementEvaluateSparse(InsumStatement *statement,
                                         const InsumOperand *given,
                                         size_t output, InsumSparse **values,
                                         InsumSparse **tolerances) {
  return guard([&] {
    Operands operands = unwrap(statement, given);
    Reference found =
        statement->evaluate(operands, output, /*staysSparse=*/true);
    if (!found.coords)
      fail("the output '", statement->names[output], "' is dense");
    Shape modes = inferOutputs(*statement, operands)[output].shape;
    modes.resize(found.coords->shape[0]);
    auto pattern =
        std::make_shared<SharedPattern>(Pattern(*found.coords, modes), Shape());
    auto first =
        std::make_unique<InsumSparse>(pattern, found.values, /*brief=*/false);
    *tolerances = new InsumSparse(pattern, found.tolerances, /*brief=*/false);
    *values = first.release();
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
