//===- Workspace.cpp - The tensors and the launches of one call -----------===//

#include "Workspace.h"
#include "insum/Frontend/Derive.h"
#include "insum/Support/Stopwatch.h"

namespace insum {

Workspace::Workspace(const Expression &expression, const Operands &given,
                     const Place &place, std::optional<DType> dtype)
    : statement(expression.statement), options(expression.options),
      place(place), costs(*expression.whole.costs), tables(statement),
      operands(given), expression(expression), formats(options.formats) {
  tables.text.clear();
  tables.summands.clear();
  Options typed;
  typed.outputType = dtype ? dtype : options.outputType;
  typed.sparseResult = options.sparseResult;
  Inference inference = infer(statement, typed, operands);
  extents = std::move(inference.extents);
  output = std::move(inference.output);
  accumulator = getAccumulatorType(statement, getTypes(operands), output.dtype);
  for (const auto &[name, format] : options.formats)
    if (!operands[statement.findTensor(name)].sparse)
      fail("'", name, "' is dense, so it takes no format");
  for (const std::string &name : options.unique)
    uniqueTensors.insert(statement.findTensor(name));
}

Subscript Workspace::addIndex(const std::string &name, int64_t extent) {
  extents.push_back(extent);
  return {Subscript::Index, addName(tables.indices, name)};
}

Subscripts Workspace::addIndices(const Shape &shape, size_t first) {
  Subscripts indices;
  for (size_t axis = first; axis < shape.size(); ++axis)
    indices.push_back(
        addIndex("d" + std::to_string(extents.size()), shape[axis]));
  return indices;
}

Access Workspace::addDense(const std::string &name, Array array,
                           Subscripts subscripts) {
  operands.push_back({InsumOperandDense, std::move(array)});
  return {addName(tables.tensors, name), std::move(subscripts)};
}

Access Workspace::addSparse(const std::string &name, const SparseResult &tensor,
                            Subscripts subscripts) {
  auto sparse = std::make_shared<Sparse>(tensor.pattern, tensor.values,
                                         place.queue.stream, /*brief=*/true);
  operands.push_back({InsumOperandSparse, {}, sparse.get()});
  held.push_back(std::move(sparse));
  return {addName(tables.tensors, name), std::move(subscripts)};
}

Access Workspace::addPart(const std::string &name, const Access &factor,
                          std::shared_ptr<SharedPattern> part,
                          const Format &format) {
  auto sparse = std::make_shared<Sparse>(*getSparse(factor), std::move(part));
  operands.push_back({InsumOperandSparse, {}, sparse.get()});
  held.push_back(std::move(sparse));
  Access access{addName(tables.tensors, name), factor.subscripts};
  formats[getName(access)] = format;
  return access;
}

Subscript Workspace::addLookup(const std::string &name, Array array,
                               Subscripts subscripts, bool unique) {
  tables.lookups.push_back(
      addDense(name, std::move(array), std::move(subscripts)));
  if (unique)
    uniqueTensors.insert(tables.lookups.back().tensor);
  return {Subscript::Indirect, int64_t(tables.lookups.size() - 1)};
}

Subscript Workspace::addCoordinates(const std::string &name, Array array,
                                    Subscript entry) {
  Subscript lookup = addLookup(name, std::move(array), {entry});
  coordinateTensors.insert(tables.lookups.back().tensor);
  return lookup;
}

Array Workspace::allocate(DType dtype, Shape shape, bool mayBeResult) {
  if (inspection)
    return {nullptr, dtype, shape, getRowMajorStrides(shape)};
  bool lasts = mayBeResult && keepsResult;
  Array array =
      cuda::allocate(place.device, dtype, std::move(shape), place.queue,
                     /*scratch=*/!lasts);
  if (lasts)
    lasting.insert(array.data);
  return array;
}

bool Workspace::isLasting(const Array &array) const {
  return !keepsResult || lasting.count(array.data);
}

DType Workspace::getType(const Access &access) const {
  const Sparse *sparse = getSparse(access);
  return sparse ? sparse->dtype : operands[access.tensor].array.dtype;
}

Subscripts Workspace::getModes(const Access &access) const {
  const Sparse *sparse = getSparse(access);
  auto first = access.subscripts.begin();
  return {first, first + (sparse ? sparse->pattern->getNumModes() : 0)};
}

Subscripts Workspace::getDenseAxes(const Access &access) const {
  return {access.subscripts.begin() + getModes(access).size(),
          access.subscripts.end()};
}

Indices Workspace::getIndices(const Access &access) const {
  Indices indices;
  for (auto [kind, value] : tables.getAllSubscripts(access)) {
    if (kind == Subscript::Index)
      indices.insert(value);
    if (kind == Subscript::Affine)
      for (auto [index, size] : tables.affines[value].steps)
        indices.insert(index);
  }
  return indices;
}

Shape Workspace::getShape(const Subscripts &subscripts) const {
  Shape shape;
  for (const Subscript &subscript : subscripts)
    shape.push_back(extents[subscript.value]);
  return shape;
}

Array Workspace::getArray(const Access &access) {
  const Operand &operand = operands[access.tensor];
  if (operand.constant)
    return getArray(*operand.constant);
  if (!operand.sparse)
    return operand.array;
  const Sparse &sparse = *operand.sparse;
  if (!inspection)
    return sparse.lendValues(place.device, place.queue);
  Shape shape(sparse.shape.begin() + getModes(access).size() - 1,
              sparse.shape.end());
  shape[0] = sparse.pattern->getNumEntries();
  return allocate(sparse.dtype, shape);
}

Array Workspace::getArray(const Constant &constant) const {
  return constant.getOn(place.device);
}

/// Each power of two is made once and kept, as a captured graph may refer to
/// it.
Array Workspace::getNumbers(int64_t count) const {
  int64_t length = 1024;
  while (length < count)
    length *= 2;
  DType dtype = length > INT32_MAX ? DType::I64 : DType::I32;
  if (inspection)
    return {nullptr, dtype, {count}, {1}};
  static auto &known = *new RecentlyUsed<int64_t, Constant>(64);
  Array numbers = getArray(*known.get(length, [&] {
    Array values = Array::allocate(dtype, {length});
    for (int64_t number = 0; number < length; ++number)
      storeInteger(values.data + number * getBytes(dtype), dtype, number);
    return std::make_shared<Constant>(values);
  }));
  numbers.shape = {count};
  return numbers;
}

bool Workspace::isOperand(const SharedPattern &pattern) const {
  return std::any_of(
      operands.begin(), operands.begin() + statement.tensors.size(),
      [&](const Operand &operand) {
        return operand.sparse && operand.sparse->pattern.get() == &pattern;
      });
}

const Derivation &
Workspace::derive(const Patterns &sources, Shape key,
                  const std::function<void(Derivation &)> &build) {
  auto derivation =
      SharedPattern::derive(sources, std::move(key), [&](Derivation &result) {
        Stopwatch stopwatch(costs.planNanoseconds);
        build(result);
      });
  held.push_back(derivation);
  return *derivation;
}

Array Workspace::gather(const Array &rows, const Constant &sources) {
  PlacedPlan plan;
  plan.valueShape = sources.values.shape;
  if (inspection)
    return reshape(rows, 1, plan.valueShape);
  plan.sources = getArray(sources);
  plan.device = place.device;
  return pack(plan, rows, place.queue, /*scratch=*/true);
}

/// `tensors` has the workspace's number for each of the step's.
const Einsum &Workspace::findStep(Statement step,
                                  const std::vector<int> &tensors) {
  Options given = options;
  given.outputType.reset();
  given.sparseResult.reset();
  given.formats.clear();
  given.unique.clear();
  given.constants.clear();
  std::string key = std::to_string(step.conditions);
  for (size_t number = 0; number < tensors.size(); ++number) {
    std::string &name = step.tensors[number];
    auto format = formats.find(name);
    // Only index tensors are named in errors, so steps that differ in no other
    // names share their code.
    if (!inspection && !step.isIndexTensor(number))
      name = "#" + std::to_string(number);
    if (format != formats.end()) {
      given.formats[name] = format->second;
      key += " " + name + format->second.str();
    }
    if (uniqueTensors.count(tensors[number])) {
      given.unique.insert(name);
      key += " " + name;
    }
    if (coordinateTensors.count(tensors[number])) {
      given.inBounds.insert(name);
      key += " <" + name;
    }
  }
  for (size_t index = 0; index < step.indices.size() && !inspection; ++index)
    step.indices[index] = "#" + std::to_string(index);
  auto einsum = expression.steps.get(key + "\n" + step.str(), [&] {
    return std::make_shared<Einsum>(std::move(step), std::move(given),
                                    expression.whole.costs);
  });
  held.push_back(einsum);
  return *einsum;
}

void Workspace::launch(const Access &target, Statement::Combiner combiner,
                       const Product &product, bool fresh) {
  if (!options.schedule.empty())
    fail("a schedule is for one kernel, but this statement is computed in "
         "steps");
  tables.output = target;
  tables.combiner = combiner;
  tables.factors = product.factors;
  tables.scale = product.scale;
  tables.conditions = product.conditions;
  Statement step = prune(tables);
  std::vector<int> tensors;
  Operands used;
  for (const std::string &name : step.tensors)
    used.push_back(operands[tensors.emplace_back(tables.findTensor(name))]);
  used[0].kind = fresh ? InsumOperandFresh : InsumOperandDense;
  const Einsum &einsum = findStep(std::move(step), tensors);
  if (!inspection)
    return einsum.launch(used, place);
  record(einsum.statement.str(),
         inspection->stage.empty()
             ? einsum.explain(used, place.machine)
             : einsum.emit(used, place.machine, inspection->stage));
}

void Workspace::copy(const std::string &fromName, const Array &from,
                     const std::string &toName, const Array &to) {
  Subscripts axes = addIndices(from.shape);
  Product source{1, {addDense(fromName, from, axes)}};
  launch(addDense(toName, to, axes), Statement::Assign, source, /*fresh=*/true);
}

void Workspace::remark(const std::string &line) {
  if (inspection && inspection->stage.empty())
    inspection->text += line + "\n";
}

void Workspace::record(const std::string &step, const std::string &details) {
  auto &[stage, text, steps] = *inspection;
  if (!stage.empty())
    text += steps > 0 ? "\n// -----\n// " : "// ";
  text += concat("step ", ++steps, ": ", step, "\n");
  for (char character : details) {
    if (stage.empty() && text.back() == '\n')
      text += "  ";
    text += character;
  }
}

} // namespace insum
