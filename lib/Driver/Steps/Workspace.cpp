//===- Workspace.cpp - The tensors and the launches of one call -----------===//

#include "Workspace.h"
#include "insum/Support/Stopwatch.h"

namespace insum {

Workspace::Workspace(const Expression &expression, const Operands &given,
                     const Place &place, std::optional<DType> dtype)
    : statement(expression.statement), options(expression.options),
      place(place), costs(*expression.whole.costs), tables(statement),
      operands(given), expression(expression), formats(options.formats) {
  tables.text.clear();
  tables.measures.clear();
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
                                         /*brief=*/true);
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

Access Workspace::addBracket(Term term) {
  if (term.kind == Term::Factor)
    return term.access;
  Subscripts subscripts;
  Array unknown;
  term.visit([&](const Access &access) {
    for (const Subscript &subscript : access.subscripts)
      if (!std::count(subscripts.begin(), subscripts.end(), subscript))
        subscripts.push_back(subscript);
    if (!access.subscripts.empty() && getType(access) == DType::F64)
      unknown.dtype = DType::F64;
  });
  Access access = addDense("()", unknown, subscripts);
  brackets[access.tensor] = std::move(term);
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

Subscript Workspace::addPadding(const std::string &name, Array array,
                                Subscripts subscripts) {
  Subscript lookup = addLookup(name, std::move(array), std::move(subscripts));
  coordinateTensors.insert(tables.lookups.back().tensor);
  paddingTensors.insert(tables.lookups.back().tensor);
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

bool Workspace::mayBePadding(const Access &access) const {
  Subscripts all = tables.getAllSubscripts(access);
  return std::any_of(all.begin(), all.end(), [&](const Subscript &subscript) {
    if (subscript.kind != Subscript::Indirect)
      return false;
    int tensor = tables.lookups[subscript.value].tensor;
    return paddingTensors.count(tensor) ||
           (options.padded && !coordinateTensors.count(tensor) &&
            !tabulated.count(subscript.value));
  });
}

Term Workspace::getTerm(const Product &product) const {
  std::vector<Term> operands;
  operands.reserve(product.factors.size());
  for (const Access &factor : product.factors) {
    auto bracket = brackets.find(factor.tensor);
    operands.push_back(bracket == brackets.end() ? Term::of(factor)
                                                 : bracket->second);
  }
  return Term::multiply(product.scale, std::move(operands));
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

/// One short table lasts, as a captured graph may refer to it. A kernel makes
/// any other numbers from it.
Array Workspace::getNumbers(int64_t first, int64_t count) {
  static const Constant &table = *new Constant(countUpTo(kTabulatedNumbers));
  if (first + count <= kTabulatedNumbers) {
    Array numbers = getArray(table);
    numbers.data += first * getBytes(numbers.dtype);
    numbers.shape = {count};
    return numbers;
  }
  int64_t columns = std::min(count, kTabulatedNumbers);
  Shape shape = {(count + columns - 1) / columns, columns};
  int64_t end = first + countElements(shape);
  Array numbers = allocate(end > INT32_MAX ? DType::I64 : DType::I32, shape);
  Subscripts axes = addIndices(shape);
  auto read = [&](int axis) {
    return Term::of(
        addDense("numbers", getNumbers(0, shape[axis]), {axes[axis]}));
  };
  Term sum = Term::add(
      {Term::multiply(first), Term::multiply(columns, {read(0)}), read(1)});
  launch(addDense(nameTemporary(), numbers, axes), Statement::Assign,
         {1, {addBracket(sum)}}, /*fresh=*/true);
  return reshape(numbers, 2, {count});
}

Array Workspace::getOnes(Shape shape) {
  Array ones = getNumbers(1, 1);
  ones.strides.assign(shape.size(), 0);
  ones.shape = std::move(shape);
  return ones;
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
  std::string key;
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
    if (paddingTensors.count(tensors[number])) {
      given.withPadding.insert(name);
      key += " -" + name;
    }
  }
  for (size_t index = 0; index < step.indices.size(); ++index) {
    std::string name = step.indices[index];
    while (inspection &&
           std::count(step.indices.begin(), step.indices.begin() + index, name))
      name += '\'';
    step.indices[index] = inspection ? name : "#" + std::to_string(index);
  }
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
  Term term = getTerm(product);
  Indices summed = tables.getIndices(term);
  for (int64_t index : getIndices(target))
    summed.erase(index);
  tables.term = Term::sum(summed, term);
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
