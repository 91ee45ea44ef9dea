//===- Statement.cpp - The base of insum.Statement ------------------------===//

#include "Queue.h"
#include "Sparse.h"

#include <nanobind/stl/vector.h>

#include <algorithm>
#include <numeric>

namespace insum::python {

namespace {
/// What one call keeps for its gradients.
struct Kept {
  Kept() = default;
  Kept(const Kept &) = delete;
  ~Kept() {
    WithoutGil released;
    insumKeptDestroy(handle);
  }

  InsumKept *handle = nullptr;
};

class Statement {
public:
  Statement(nb::handle text, const nb::dict &options,
            const nb::dict &constants);
  /// The gradients of these tensors, or with the `role` "forward" or
  /// "backward", one of the pair from insumStatementKeep.
  Statement(const Statement &source, const std::vector<size_t> &tensors,
            const nb::str &role);
  Statement(const Statement &) = delete;
  ~Statement() {
    WithoutGil released;
    insumStatementDestroy(handle);
  }

  /// Gives NotImplemented if insum._torch must make the call, unless
  /// `detached`. An omitted output has the type `dtype`, if that is not
  /// negative. Several outputs come as a tuple.
  nb::object run(nb::handle tensors, bool detached, int dtype,
                 Kept *kept) const;
  /// The name of each tensor, whether it is one polynomial, the tensor of each
  /// factor, for each output its combiner and for each of its axes the tensor
  /// and the axis that give the length, and for each tensor its uses and
  /// whether they are all in contractions.
  nb::tuple describe() const;
  /// The shape, the type and the bytes of each constant, by its name.
  nb::dict getConstants() const;
  /// The type and the sparse axes of each omitted output, from those of each
  /// tensor.
  nb::list predict(const std::vector<int> &dtypes,
                   const std::vector<int32_t> &modes) const;
  /// The shape, the type and the sparse axes of each output.
  nb::list infer(const nb::dict &tensors) const;
  nb::object emit(nb::handle stage, const nb::dict &tensors) const;
  nb::object explain(const nb::dict &tensors) const;
  nb::list evaluate(const nb::dict &tensors) const;
  double time(const nb::dict &tensors) const;
  nb::tuple getCosts() const;
  nb::tuple getNames() const { return nb::tuple(nb::handle(keyList)); }

private:
  void addConstant(const char *name, nb::handle value);
  void readNames();
  Operands read(nb::handle tensors, Operands::Use use) const;
  /// Allocates the dense outputs that are omitted, and gives every output's
  /// type.
  std::vector<InsumOutputType> allocate(Operands &operands, int dtype) const;
  /// The outputs must be given, and inputs may be left out.
  Operands readForGradients(nb::handle tensors, Operands::Use use) const;
  /// Operands that the library will read on a stream of its own choosing.
  Operands readSettled(const nb::dict &tensors) const;
  [[noreturn]] void refuseNames(nb::handle tensors) const;

  InsumStatement *handle;
  std::vector<const char *> names;
  std::vector<int32_t> factors;
  /// The names interned, as the keywords of a call are, or null for a constant.
  /// `keyList` owns them.
  std::vector<PyObject *> keys;
  nb::list keyList;
  /// They are the first tensors, or of a gradient the last.
  size_t numOutputs = 0;
  bool isGradient = false;
};
} // namespace

Statement::Statement(nb::handle text, const nb::dict &options,
                     const nb::dict &constants) {
  std::vector<InsumOption> list = getOptions(options);
  callLibrary(insumStatementCreate, getText(text, "the statement"), list.data(),
              list.size(), &handle);
  try {
    for (auto [name, value] : constants)
      addConstant(getText(name, "the name of a constant"), value);
  } catch (const nb::python_error &) {
    insumStatementDestroy(handle);
    throw;
  }
  readNames();
}

void Statement::addConstant(const char *name, nb::handle value) {
  Operands operands(1, Operands::Use::Compute);
  const InsumArray &array = operands.addArray(name, value);
  if (operands.isTracked())
    refuse(std::string(name) +
           " requires a gradient, so it cannot be constant; detach it");
  InsumStatement *bound;
  callLibrary(insumStatementWithConstant, handle, name, &array,
              Queue(operands).get(), &bound);
  insumStatementDestroy(std::exchange(handle, bound));
}

Statement::Statement(const Statement &source,
                     const std::vector<size_t> &tensors, const nb::str &role)
    : isGradient(!role.equal(nb::str("forward"))) {
  if (nb::len(role) == 0) {
    callLibrary(insumStatementDifferentiate, source.handle, tensors.data(),
                tensors.size(), &handle);
  } else {
    InsumStatement *other;
    callLibrary(insumStatementKeep, source.handle, tensors.data(),
                tensors.size(), isGradient ? &other : &handle,
                isGradient ? &handle : &other);
    WithoutGil released;
    insumStatementDestroy(other);
  }
  readNames();
}

nb::tuple Statement::describe() const {
  nb::list all, outputs, uses;
  for (size_t tensor = 0; tensor < names.size(); ++tensor) {
    all.append(names[tensor]);
    uses.append(
        nb::make_tuple(insumStatementCountUses(handle, tensor),
                       bool(insumStatementIsContracted(handle, tensor))));
  }
  for (size_t output = 0, axis = 0; output < numOutputs && !isGradient;
       ++output) {
    nb::list axes;
    while (int32_t(axes.size()) < insumStatementGetTensorRank(handle, output)) {
      int32_t inputAxis = 0;
      int32_t tensor = insumStatementFindOutputAxis(handle, axis++, &inputAxis);
      axes.append(nb::make_tuple(tensor, inputAxis));
    }
    outputs.append(nb::make_tuple(
        int(insumStatementGetOutputCombiner(handle, output)), axes));
  }
  return nb::make_tuple(all, bool(insumStatementIsPolynomial(handle)), factors,
                        outputs, uses);
}

nb::dict Statement::getConstants() const {
  nb::dict constants;
  for (size_t tensor = 0; tensor < names.size(); ++tensor)
    if (InsumArray array; insumStatementGetConstant(handle, tensor, &array))
      constants[names[tensor]] = nb::make_tuple(
          makeShape(array.shape, array.rank), int(array.dtype),
          nb::bytes(array.data,
                    std::accumulate(array.shape, array.shape + array.rank,
                                    getItemSize(array.dtype),
                                    std::multiplies())));
  return constants;
}

nb::list Statement::predict(const std::vector<int> &dtypes,
                            const std::vector<int32_t> &modes) const {
  if (dtypes.size() != names.size() || modes.size() != names.size())
    refuse("expected a type and a number of sparse axes for each tensor");
  std::vector<InsumDType> types;
  types.reserve(dtypes.size());
  for (int dtype : dtypes)
    types.push_back(InsumDType(dtype));
  std::vector<InsumOutputType> outputs(numOutputs);
  callLibrary(insumStatementPredict, handle, types.data(), modes.data(),
              outputs.data());
  nb::list all;
  for (const InsumOutputType &type : outputs)
    all.append(nb::make_tuple(int(type.dtype), type.modes));
  return all;
}

void Statement::readNames() {
  numOutputs = insumStatementGetNumOutputs(handle);
  for (size_t i = 0, end = insumStatementGetNumTensors(handle); i < end; ++i) {
    names.push_back(insumStatementGetTensorName(handle, i));
    if (insumStatementGetConstant(handle, i, nullptr)) {
      keys.push_back(nullptr);
      continue;
    }
    nb::object key = take(PyUnicode_InternFromString(names.back()));
    keys.push_back(key.ptr());
    keyList.append(key);
  }
  for (int32_t tensor;
       (tensor = insumStatementGetFactor(handle, factors.size())) >= 0;)
    factors.push_back(tensor);
}

void Statement::refuseNames(nb::handle tensors) const {
  nb::object describe =
      nb::module_::import_("insum._errors").attr("describe_bad_names");
  refuse(nb::str(describe(keyList, numOutputs, tensors ? tensors : nb::dict(),
                          getConstants()))
             .c_str());
}

Operands Statement::readForGradients(nb::handle tensors,
                                     Operands::Use use) const {
  Operands operands(keys.size(), use);
  for (size_t tensor = 0; tensor < keys.size(); ++tensor) {
    nb::handle value =
        keys[tensor] ? PyDict_GetItem(tensors.ptr(), keys[tensor]) : nullptr;
    if (!value)
      operands.addAbsent();
    else if (PyTuple_Check(value.ptr()))
      operands.addOutput(names[tensor], value);
    else if (tensor + numOutputs >= keys.size())
      operands.addFresh(names[tensor], value);
    else
      operands.addInput(names[tensor], value);
  }
  return operands;
}

Operands Statement::read(nb::handle tensors, Operands::Use use) const {
  auto find = [&](size_t tensor) -> nb::handle {
    return tensors ? PyDict_GetItem(tensors.ptr(), keys[tensor]) : nullptr;
  };
  if (isGradient)
    return readForGradients(tensors, use);
  size_t given = tensors ? PyDict_Size(tensors.ptr()) : 0;
  for (size_t output = 0; output < numOutputs; ++output)
    given += !find(output);
  if (given != keyList.size())
    refuseNames(tensors);
  Operands operands(keys.size(), use);
  for (size_t output = 0; output < numOutputs; ++output)
    operands.addOutput(names[output], find(output));
  for (size_t tensor = numOutputs; tensor < keys.size(); ++tensor) {
    if (!keys[tensor]) {
      operands.addAbsent();
      continue;
    }
    nb::handle value = find(tensor);
    if (!value)
      refuseNames(tensors);
    operands.addInput(names[tensor], value);
  }
  operands.keepIntegers(factors);
  return operands;
}

Operands Statement::readSettled(const nb::dict &tensors) const {
  Operands operands = read(tensors, Operands::Use::Inspect);
  for (const Operands::Source &source : operands.getSources())
    if (source.device != INSUM_HOST)
      source.library.attr("wait")(source.device);
  return operands;
}

std::vector<InsumOutputType> Statement::allocate(Operands &operands,
                                                 int dtype) const {
  auto isOmitted = [](const InsumOperand &each) {
    return each.kind == InsumOperandAbsent;
  };
  if (isGradient ||
      std::none_of(operands.data(), operands.data() + numOutputs, isOmitted))
    return {};
  std::vector<InsumOutputType> types(numOutputs);
  callLibrary(insumStatementInfer, handle, operands.data(), types.data());
  for (size_t output = 0; output < numOutputs; ++output) {
    InsumOutputType &type = types[output];
    type.dtype = dtype >= 0 ? InsumDType(dtype) : type.dtype;
    if (type.modes == 0 && isOmitted(operands.data()[output]))
      operands.allocateOutput(names[output], output, type);
  }
  return types;
}

nb::object Statement::run(nb::handle tensors, bool detached, int dtype,
                          Kept *kept) const {
  Operands operands = read(tensors, Operands::Use::Compute);
  if (!detached && operands.needsTorch())
    return nb::not_implemented();
  std::vector<InsumOutputType> types = allocate(operands, dtype);
  std::vector<InsumDType> dtypes;
  if (std::any_of(types.begin(), types.end(),
                  [](auto &type) { return type.modes > 0; }))
    for (const InsumOutputType &type : types)
      dtypes.push_back(type.dtype);
  std::vector<InsumSparse *> sparse(dtypes.size());
  Queue queue(operands);
  callLibrary(insumStatementRunAll, handle, operands.data(), dtypes.data(),
              queue.get(), sparse.data(), kept ? &kept->handle : nullptr);
  std::vector<nb::object> made(sparse.size());
  for (size_t output = 0; output < sparse.size(); ++output)
    if (sparse[output])
      made[output] = adoptSparse(sparse[output], operands, types[output]);
  queue.finish();

  auto take = [&](size_t output) {
    return made.empty() || !made[output]
               ? operands.takeOutput(output)
               : nb::module_::import_("insum._sparse")
                     .attr("SparseTensor")(made[output]);
  };
  if (isGradient || numOutputs == 1)
    return isGradient ? nb::none() : take(0);
  nb::list results;
  for (size_t output = 0; output < numOutputs; ++output)
    results.append(take(output));
  return nb::tuple(results);
}

nb::list Statement::infer(const nb::dict &tensors) const {
  std::vector<InsumOutputType> types(numOutputs);
  callLibrary(insumStatementInfer, handle,
              read(tensors, Operands::Use::Inspect).data(), types.data());
  nb::list all;
  for (const InsumOutputType &type : types)
    all.append(nb::make_tuple(makeShape(type.shape, type.rank), int(type.dtype),
                              type.modes));
  return all;
}

nb::object Statement::emit(nb::handle stage, const nb::dict &tensors) const {
  std::string code;
  callLibrary(insumStatementEmit, handle, readSettled(tensors).data(),
              getText(stage, "the stage"), appendText, &code);
  return makeText(code);
}

nb::object Statement::explain(const nb::dict &tensors) const {
  std::string text;
  callLibrary(insumStatementExplain, handle, readSettled(tensors).data(),
              appendText, &text);
  return makeText(text);
}

nb::list Statement::evaluate(const nb::dict &tensors) const {
  Operands operands = readSettled(tensors);
  std::vector<InsumOutputType> types(numOutputs);
  callLibrary(insumStatementInfer, handle, operands.data(), types.data());
  nb::object empty = nb::module_::import_("numpy").attr("empty");
  nb::list references;
  for (const InsumOutputType &type : types) {
    nb::tuple shape = makeShape(type.shape, type.rank);
    auto [dtype, name] = type.dtype >= InsumC64   ? std::pair(InsumC128, "c16")
                         : type.dtype >= InsumI32 ? std::pair(InsumI64, "i8")
                                                  : std::pair(InsumF64, "f8");
    nb::object values = empty(shape, name), tolerances = empty(shape);
    using Doubles = nb::ndarray<double, nb::c_contig>;
    callLibrary(
        insumStatementEvaluateOutput, handle, operands.data(),
        references.size(), dtype,
        nb::cast<nb::ndarray<nb::c_contig>>(values, /*convert=*/false).data(),
        nb::cast<Doubles>(tolerances, /*convert=*/false).data());
    references.append(nb::make_tuple(values, tolerances));
  }
  return references;
}

double Statement::time(const nb::dict &tensors) const {
  double seconds;
  callLibrary(insumStatementTime, handle, readSettled(tensors).data(),
              &seconds);
  return seconds;
}

nb::tuple Statement::getCosts() const {
  InsumCosts costs;
  {
    WithoutGil released;
    insumStatementGetCosts(handle, &costs);
  }
  return nb::make_tuple(costs.compileSeconds, costs.planSeconds,
                        costs.compilations);
}

void bindStatement(nb::module_ &module) {
  nb::class_<Kept>(module, "Kept").def(nb::init<>());
  nb::class_<Statement>(module, "Statement")
      .def(nb::init<const Statement &, const std::vector<size_t> &,
                    const nb::str &>())
      .def(nb::init<nb::handle, const nb::dict &, const nb::dict &>(),
           nb::arg().none(), nb::arg(), nb::arg())
      .def("_run", &Statement::run, nb::arg(), nb::arg(), nb::arg(),
           nb::arg().none())
      .def("_describe", &Statement::describe)
      .def("_get_constants", &Statement::getConstants)
      .def("_predict", &Statement::predict)
      .def("_infer", &Statement::infer)
      .def("_emit", &Statement::emit, nb::arg().none(), nb::arg())
      .def("_explain", &Statement::explain)
      .def("_evaluate", &Statement::evaluate)
      .def("_time", &Statement::time)
      .def("_get_costs", &Statement::getCosts)
      .def("_get_names", &Statement::getNames);
}

} // namespace insum::python
