//===- Statement.cpp - The base of insum.Statement ------------------------===//

#include "Queue.h"
#include "Sparse.h"

#include <nanobind/stl/vector.h>

#include <numeric>

namespace insum::python {

namespace {
class Statement {
public:
  Statement(nb::handle text, const nb::dict &options,
            const nb::dict &constants);
  /// The gradients of these tensors.
  Statement(const Statement &source, const std::vector<size_t> &tensors);
  Statement(const Statement &) = delete;
  ~Statement() {
    WithoutGil released;
    insumStatementDestroy(handle);
  }

  /// Gives NotImplemented if insum._torch must make the call, unless
  /// `detached`. An omitted output has the type `dtype`, if that is not
  /// negative.
  nb::object run(nb::handle tensors, bool detached, int dtype) const;
  /// The name of each tensor, the combiner, the tensor of each factor, for each
  /// axis of the output the tensor and the axis that give its length, and for
  /// each tensor its uses and whether they are all in contractions.
  nb::tuple describe() const;
  /// The shape, the type and the bytes of each constant, by its name.
  nb::dict getConstants() const;
  /// The type and the sparse axes of an omitted output, from those of each
  /// tensor.
  nb::tuple predict(const std::vector<int> &dtypes,
                    const std::vector<int32_t> &modes) const;
  nb::object emit(nb::handle stage, const nb::dict &tensors) const;
  nb::object explain(const nb::dict &tensors) const;
  nb::tuple evaluate(const nb::dict &tensors) const;
  double time(const nb::dict &tensors) const;
  nb::tuple getCosts() const;
  nb::tuple getNames() const { return nb::tuple(nb::handle(keyList)); }

private:
  void addConstant(const char *name, nb::handle value);
  void readNames();
  Operands read(nb::handle tensors, Operands::Use use) const;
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
  /// How many of the last tensors are outputs, if this is a gradient.
  size_t numGradients = 0;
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
                     const std::vector<size_t> &tensors)
    : numGradients(tensors.size()) {
  callLibrary(insumStatementDifferentiate, source.handle, tensors.data(),
              tensors.size(), &handle);
  readNames();
}

nb::tuple Statement::describe() const {
  nb::list all, axes, uses;
  for (size_t tensor = 0; tensor < names.size(); ++tensor) {
    all.append(names[tensor]);
    uses.append(
        nb::make_tuple(insumStatementCountUses(handle, tensor),
                       bool(insumStatementIsContracted(handle, tensor))));
  }
  for (int32_t axis = 0; axis < insumStatementGetTensorRank(handle, 0);
       ++axis) {
    int32_t inputAxis = 0;
    int32_t tensor = insumStatementFindOutputAxis(handle, axis, &inputAxis);
    axes.append(nb::make_tuple(tensor, inputAxis));
  }
  return nb::make_tuple(all, int(insumStatementGetCombiner(handle)), factors,
                        axes, uses);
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

nb::tuple Statement::predict(const std::vector<int> &dtypes,
                             const std::vector<int32_t> &modes) const {
  if (dtypes.size() != names.size() || modes.size() != names.size())
    refuse("expected a type and a number of sparse axes for each tensor");
  std::vector<InsumDType> types;
  types.reserve(dtypes.size());
  for (int dtype : dtypes)
    types.push_back(InsumDType(dtype));
  InsumOutputType type;
  callLibrary(insumStatementPredict, handle, types.data(), modes.data(), &type);
  return nb::make_tuple(int(type.dtype), type.modes);
}

void Statement::readNames() {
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
  refuse(
      nb::str(describe(keyList, tensors ? tensors : nb::dict(), getConstants()))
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
    else if (tensor + numGradients >= keys.size())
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
  nb::handle output = find(0);
  if (numGradients > 0)
    return readForGradients(tensors, use);
  size_t given = tensors ? PyDict_Size(tensors.ptr()) : 0;
  if (given + !output != keyList.size())
    refuseNames(tensors);
  Operands operands(keys.size(), use);
  operands.addOutput(names[0], output);
  for (size_t tensor = 1; tensor < keys.size(); ++tensor) {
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

nb::object Statement::run(nb::handle tensors, bool detached, int dtype) const {
  Operands operands = read(tensors, Operands::Use::Compute);
  if (!detached && operands.needsTorch())
    return nb::not_implemented();
  if (numGradients == 0 && operands.data()->kind == InsumOperandAbsent) {
    InsumOutputType type;
    callLibrary(insumStatementInfer, handle, operands.data(), &type);
    if (dtype >= 0)
      type.dtype = InsumDType(dtype);
    if (type.modes > 0)
      return runSparse(handle, operands, type);
    operands.allocateOutput(names[0], type);
  }
  Queue queue(operands);
  callLibrary(insumStatementRun, handle, operands.data(), queue.get());
  queue.finish();
  return numGradients > 0 ? nb::none() : operands.takeOutput();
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

nb::tuple Statement::evaluate(const nb::dict &tensors) const {
  Operands operands = readSettled(tensors);
  InsumOutputType type;
  callLibrary(insumStatementInfer, handle, operands.data(), &type);
  nb::object empty = nb::module_::import_("numpy").attr("empty");
  nb::tuple shape = makeShape(type.shape, type.rank);
  auto [dtype, name] = type.dtype >= InsumC64   ? std::pair(InsumC128, "c16")
                       : type.dtype >= InsumI32 ? std::pair(InsumI64, "i8")
                                                : std::pair(InsumF64, "f8");
  nb::object values = empty(shape, name), tolerances = empty(shape);
  using Doubles = nb::ndarray<double, nb::c_contig>;
  callLibrary(
      insumStatementEvaluateAs, handle, operands.data(), dtype,
      nb::cast<nb::ndarray<nb::c_contig>>(values, /*convert=*/false).data(),
      nb::cast<Doubles>(tolerances, /*convert=*/false).data());
  return nb::make_tuple(values, tolerances);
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
  nb::class_<Statement>(module, "Statement")
      .def(nb::init<const Statement &, const std::vector<size_t> &>())
      .def(nb::init<nb::handle, const nb::dict &, const nb::dict &>(),
           nb::arg().none(), nb::arg(), nb::arg())
      .def("_run", &Statement::run)
      .def("_describe", &Statement::describe)
      .def("_get_constants", &Statement::getConstants)
      .def("_predict", &Statement::predict)
      .def("_emit", &Statement::emit, nb::arg().none(), nb::arg())
      .def("_explain", &Statement::explain)
      .def("_evaluate", &Statement::evaluate)
      .def("_time", &Statement::time)
      .def("_get_costs", &Statement::getCosts)
      .def("_get_names", &Statement::getNames);
}

} // namespace insum::python
