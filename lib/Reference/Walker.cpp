//===- Walker.cpp - A term's value as written, with its rounding error ----===//

#include "Walker.h"
#include <utility>

namespace insum {

using Access = Statement::Access;
using Subscript = Statement::Subscript;
using Term = Statement::Term;

Walker::Walker(const Statement &statement,
               std::vector<ReferenceOperand> operands, const Shape &extents,
               DType accumulator, bool padded, bool fast)
    : statement(statement), operands(std::move(operands)), extents(extents),
      arithmetic(accumulator, fast), isExact(isInteger(accumulator)),
      padded(padded) {
  // A running nest refers to the operands, so patterns must not move them.
  size_t count = this->operands.size();
  statement.term.any([&](const Term &) { return ++count == 0; });
  this->operands.reserve(count);
}

//===----------------------------------------------------------------------===//
// Where a term exists
//===----------------------------------------------------------------------===//

int Walker::countModes(int tensor) const {
  return operands[tensor].coords ? operands[tensor].coords->shape[0] : 0;
}

bool Walker::mayLack(const Term &term) const {
  auto lacks = [&](const Term &operand) { return mayLack(operand); };
  const auto &[tensor, subscripts] = term.access;
  if (term.kind == Term::Add)
    return std::all_of(term.operands.begin(), term.operands.end(), lacks);
  return std::any_of(term.operands.begin(), term.operands.end(), lacks) ||
         (term.kind == Term::Factor && operands[tensor].coords) ||
         (padded && std::any_of(subscripts.begin(), subscripts.end(),
                                [](const Subscript &each) {
                                  return each.kind == Subscript::Indirect;
                                }));
}

/// The value of a subscript, which is -1 for padding.
int64_t Walker::lookUp(const Subscript &subscript, const Shape &point) const {
  if (subscript.kind != Subscript::Indirect)
    return getDirectValue(statement, subscript, point);
  const Access &lookup = statement.lookups[subscript.value];
  const Array &array = operands[lookup.tensor].values;
  int64_t offset = 0;
  for (size_t axis = 0; axis < lookup.subscripts.size(); ++axis) {
    int64_t position = lookUp(lookup.subscripts[axis], point);
    if (position < 0)
      return -1;
    offset += position * array.strides[axis];
  }
  return loadInteger(array.data + offset * getBytes(array.dtype), array.dtype);
}

/// Whether padding at the `free` indices alone leaves `term` without a value.
bool Walker::isPadding(const Term &term, const Indices &free,
                       const Shape &point) const {
  auto pads = [&](const Term &each) { return isPadding(each, free, point); };
  if (term.kind == Term::Add)
    return std::all_of(term.operands.begin(), term.operands.end(), pads);
  for (const Subscript &subscript : term.access.subscripts) {
    Indices own = statement.getIndices(Access{0, {subscript}});
    if (std::includes(free.begin(), free.end(), own.begin(), own.end()) &&
        lookUp(subscript, point) < 0)
      return true;
  }
  return std::any_of(term.operands.begin(), term.operands.end(), pads);
}

/// A new sparse operand with an entry wherever the bracket might exist, so that
/// loops need not visit every cell of a large matrix.
std::optional<Access> Walker::findPattern(const Term &bracket) {
  std::optional<Indices> modes = findSparseIndices(
      statement, bracket, [&](int tensor) { return countModes(tensor); });
  if (!modes || modes->empty())
    return std::nullopt;
  if (auto known = patterns.find(&bracket); known != patterns.end())
    return known->second;
  std::set<Shape> entries;
  // A sum needs one of its operands, and anything else needs them all.
  std::vector<std::vector<Access>> choices;
  if (bracket.kind == Term::Factor)
    choices.push_back({bracket.access});
  for (const Term &operand : bracket.operands) {
    if (choices.empty() || bracket.kind == Term::Add)
      choices.emplace_back();
    for (const Access &guide : listGuides(operand))
      choices.back().push_back(guide);
  }
  for (const std::vector<Access> &guides : choices) {
    std::vector<Access> sparse;
    for (Access guide : guides) {
      guide.subscripts.resize(countModes(guide.tensor));
      if (!guide.subscripts.empty())
        sparse.push_back(guide);
    }
    LoopNest nest(statement, operands, extents, sparse, /*withRows=*/false);
    nest.run([&] {
      Shape entry;
      for (int64_t index : *modes)
        entry.push_back(nest.getIndexValues()[index]);
      entries.insert(std::move(entry));
    });
  }
  Array coords = listCoordinates(entries, modes->size());
  Access access{int(operands.size())};
  for (int64_t index : *modes)
    access.subscripts.push_back({Subscript::Index, index});
  operands.push_back({{nullptr, DType::F32, {coords.shape[1]}, {0}}, coords});
  return patterns[&bracket] = access;
}

/// Whether a node is read at the entries of the nest around it.
static bool isInline(const Term &term, bool perEntry) {
  return term.kind == Term::Product || (perEntry && term.is(Builtin::Plus));
}

void Walker::addGuides(const Term &term, bool perEntry,
                       std::vector<Access> &factors,
                       std::vector<Access> &brackets) {
  if (term.kind == Term::Factor)
    factors.push_back(term.access);
  else if (isInline(term, perEntry))
    for (const Term &operand : term.operands)
      addGuides(operand, perEntry, factors, brackets);
  else if (std::optional<Access> pattern = findPattern(term))
    brackets.push_back(*pattern);
}

std::vector<Access> Walker::listGuides(const Term &term, Terms terms) {
  std::vector<Access> factors, brackets;
  if (terms != Terms::Whole)
    addGuides(term, terms == Terms::PerEntry, factors, brackets);
  else if (std::optional<Access> pattern = findPattern(term))
    brackets.push_back(*pattern);
  factors.insert(factors.end(), brackets.begin(), brackets.end());
  return factors;
}

Walker::Terms Walker::countEach(const Term &body) const {
  return isOneTerm(body, [&](int tensor) { return countModes(tensor); })
             ? Terms::PerEntry
             : Terms::Whole;
}

//===----------------------------------------------------------------------===//
// The walk
//===----------------------------------------------------------------------===//

Value Walker::load(const Access &access, int64_t offset) const {
  const ReferenceOperand &operand = operands[access.tensor];
  const Array &array = operand.values;
  const char *element = array.data + offset * getBytes(array.dtype);
  if (isInteger(array.dtype))
    return Value::ofInteger(loadInteger(element, array.dtype));
  DType part = getRealType(array.dtype);
  bool complex = isComplex(array.dtype);
  Value value =
      Value::ofFloat(access.subscripts.empty() ? Value::Scalar : Value::Rounded,
                     {loadFloat(element, part),
                      complex ? loadFloat(element + getBytes(part), part) : 0},
                     complex);
  if (operand.computed)
    value.error = operand.computed->errors.as<double>()[offset];
  return value;
}

std::optional<Value> Walker::read(const Term &term, const LoopNest &nest,
                                  size_t &next, Terms terms, bool rounds) {
  const Shape &point = nest.getIndexValues();
  if (terms == Terms::Whole)
    return evaluate(term, point);
  if (term.kind == Term::Factor)
    return load(term.access, nest.getRow(next++).offset);
  if (!isInline(term, terms == Terms::PerEntry))
    return evaluate(term, point);

  // A sign is exact, so it comes last and adds no error.
  bool negates = term.scale.is(-1) && !term.isNumber();
  std::optional<Value> result;
  if (term.isNumber() || !(negates || term.scale.is(1)))
    result = term.scale.fits(DType::I64)
                 ? Value::ofInteger(term.scale.getInteger())
                 : Value::ofFloat(Value::Scalar, term.scale.getReal());
  bool multiplies = term.kind == Term::Product;
  for (const Term &operand : term.operands) {
    std::optional<Value> value = read(operand, nest, next, terms);
    if (!value)
      return std::nullopt;
    // What a bracket has added up is one number from here on.
    if (operand.kind != Term::Product)
      value = value->close();
    if (rounds && multiplies)
      value = arithmetic.round(*value);
    result = !result      ? value
             : multiplies ? arithmetic.multiply(*result, *value)
                          : arithmetic.add(*result, *value);
  }
  if (negates) {
    result->number = -result->number;
    result->bits = -result->bits;
  }
  return result;
}

void Walker::forEachValue(const Term &node, const Term &body, Terms terms,
                          const Shape &point,
                          const std::function<void(const Value &)> &visit) {
  auto found = nests.find(&node);
  if (found == nests.end()) {
    std::vector<Access> guides = listGuides(body, terms);
    found = nests
                .emplace(&node, LoopNest(statement, operands, extents, guides,
                                         /*withRows=*/false, node.indices,
                                         statement.getIndices(node)))
                .first;
  }
  LoopNest &nest = found->second;
  nest.fix(point);
  nest.run([&] {
    size_t next = 0;
    if (std::optional<Value> value = read(body, nest, next, terms))
      visit(*value);
  });
}

/// The duplicates of a sparse tensor are added up like the terms of a Sum.
std::optional<Value> Walker::addUp(const Term &node, const Term &body,
                                   Terms terms, const Shape &point) {
  std::optional<Value> total;
  int64_t count = 0;
  forEachValue(node, body, terms, point, [&](const Value &value) {
    total = total ? Arithmetic::accumulate(*total, value) : value;
    ++count;
  });
  if (total && node.is(Builtin::Mean))
    return arithmetic.multiply(
        arithmetic.finishSum(arithmetic.round(*total)).close(),
        Value::ofFloat(Value::Scalar, 1.0 / count));
  if (total && (node.kind == Term::Sum || total->terms > 1))
    return arithmetic.finishSum(*total);
  return total;
}

std::optional<Value> Walker::reduce(const Term &term, const Shape &point) {
  const Term &body = term.operands[0];
  if (term.kind == Term::Sum)
    return addUp(term, body, Terms::Added, point);
  if (term.is(Builtin::Mean))
    return addUp(term, body, countEach(body), point);
  if (term.is(Builtin::LogSumExp)) {
    std::vector<Value> scores;
    forEachValue(term, body, Terms::Whole, point,
                 [&](const Value &score) { scores.push_back(score); });
    if (scores.empty())
      return std::nullopt;
    return arithmetic.getLogSum(arithmetic.normalize(scores));
  }
  std::optional<Value> best;
  forEachValue(term, body, countEach(body), point, [&](const Value &value) {
    best = pickExtreme(best.value_or(value), value, term.is(Builtin::Max));
  });
  return best;
}

std::optional<Value> Walker::normalize(const Term &softmax,
                                       const Shape &point) {
  Indices all = statement.getIndices(softmax), kept = all;
  for (auto [kind, value] : softmax.access.subscripts)
    if (kind == Subscript::Index)
      kept.erase(value);
  auto findRow = [&](const Shape &at) -> std::optional<Shape> {
    Shape row;
    for (int64_t index : kept)
      row.push_back(at[index]);
    for (const Subscript &key : softmax.access.subscripts)
      if (key.kind != Subscript::Index && row.emplace_back(lookUp(key, at)) < 0)
        return std::nullopt;
    return row;
  };

  const Term &body = softmax.operands[0];
  if (!normalizers.count(&softmax)) {
    std::map<Shape, std::vector<Value>> scores;
    std::vector<Access> guides = listGuides(body, Terms::Whole);
    LoopNest nest(statement, operands, extents, guides, /*withRows=*/false,
                  all);
    nest.run([&] {
      if (std::optional<Shape> row = findRow(nest.getIndexValues()))
        if (std::optional<Value> score = evaluate(body, nest.getIndexValues()))
          scores[*row].push_back(score->close());
    });
    for (const auto &[row, own] : scores)
      normalizers[&softmax][row] = arithmetic.normalize(own);
  }
  auto &rows = normalizers[&softmax];
  std::optional<Shape> row = findRow(point);
  std::optional<Value> score = row ? evaluate(body, point) : std::nullopt;
  if (!score)
    return std::nullopt;
  return arithmetic.getShare(score->close(), rows.at(*row));
}

std::optional<Value> Walker::combine(const Term &term, const Shape &point) {
  std::vector<Value> values;
  for (const Term &operand : term.operands)
    if (std::optional<Value> value = evaluate(operand, point))
      values.push_back(*value);
    else if (term.kind != Term::Add)
      return std::nullopt;
  if (term.kind != Term::Add && !term.is(Builtin::Plus))
    return arithmetic.apply(term.builtin, std::move(values));
  std::optional<Value> sum;
  for (const Value &value : values)
    sum = sum ? arithmetic.add(*sum, value) : value;
  return sum;
}

std::optional<Value> Walker::evaluate(const Term &term, const Shape &point) {
  switch (term.kind) {
  case Term::Position:
    return Value::ofInteger(point[term.access.subscripts[0].value]);
  case Term::Softmax:
    return normalize(term, point);
  case Term::Add:
  case Term::Call:
    return combine(term, point);
  case Term::Sum:
  case Term::Reduce:
    break;
  default:
    return addUp(term, term, Terms::Added, point);
  }
  auto [found, isNew] = reductions.try_emplace(&term);
  auto &[free, known] = found->second;
  if (isNew)
    free = statement.getIndices(term);
  Shape key;
  for (int64_t index : free)
    key.push_back(point[index]);
  if (auto value = known.find(key); value != known.end())
    return value->second;
  std::optional<Value> total = reduce(term, point);
  if (!total &&
      (term.isFilled ? !isPadding(term, free, point) : !mayLack(term)))
    total = Value::ofInteger(0);
  if (known.size() == 1 << 20)
    known.clear();
  return known[key] = total;
}

void Walker::forEachTerm(const Term &summand, const Visitor &visit) {
  const Term &body = summand.getBody();
  Terms terms =
      statement.combiner > Statement::Add ? countEach(body) : Terms::Added;
  std::vector<Access> guides = listGuides(body, terms);
  guides.push_back(statement.output);
  LoopNest nest(statement, operands, extents, guides, /*withRows=*/false,
                &body == &summand ? Indices() : summand.indices);
  nest.run([&] {
    size_t next = 0;
    if (std::optional<Value> value = read(body, nest, next, terms, !isExact))
      visit(nest, guides.size() - 1, *value);
  });
}

} // namespace insum
