//===- Walker.cpp - A term's value as written, with its rounding error ----===//

#include "Walker.h"
#include "insum/Support/LongSums.h"
#include <utility>

namespace insum {

using Access = Statement::Access;
using Subscript = Statement::Subscript;
using Term = Statement::Term;

Precision getPrecision(DType type) {
  switch (type) {
  case DType::F16:
    return {0x1p-10, 0x1p-14};
  case DType::BF16:
    return {0x1p-7, 0x1p-126};
  case DType::F32:
    return {0x1p-23, 0x1p-126};
  default:
    return {0x1p-52, 0x1p-1022};
  }
}

/// More terms are either summed in f64, or in pieces that are then added.
double countRoundings(double terms, DType accumulator, bool scattered) {
  if (accumulator != DType::F32 || terms <= kMostCollisions)
    return terms;
  return scattered ? kMostCollisions : 4 * kMostAdditions;
}

static double measure(Complex number) {
  return std::abs(number.real()) + std::abs(number.imag());
}

static Value makeInteger(uint64_t bits) {
  Value value{Value::Integer, bits, double(int64_t(bits))};
  value.magnitude = measure(value.number);
  return value;
}

static Value makeFloat(Value::Kind kind, Complex number, bool isComplex) {
  Value value{kind, 0, number, isComplex};
  value.magnitude = measure(number);
  return value;
}

Walker::Walker(const Statement &statement,
               std::vector<ReferenceOperand> operands, const Shape &extents,
               DType accumulator, bool padded, bool fast)
    : statement(statement), operands(std::move(operands)), extents(extents),
      accumulator(accumulator), precision(getPrecision(accumulator)),
      padded(padded), fast(fast) {
  // A running nest refers to the operands, so patterns must not move them.
  size_t count = this->operands.size();
  statement.term.any([&](const Term &) { return ++count == 0; });
  this->operands.reserve(count);
}

//===----------------------------------------------------------------------===//
// Arithmetic
//===----------------------------------------------------------------------===//

Value Walker::round(Value value) const {
  if (std::exchange(value.kind, Value::Rounded) != Value::Rounded)
    value.error += precision.epsilon * measure(value.number) +
                   precision.smallestNormal * precision.epsilon;
  return value;
}

Value Walker::multiply(Value left, Value right) const {
  Value::Kind kind = std::max(left.kind, right.kind);
  if (kind == Value::Integer)
    return makeInteger(left.bits * right.bits);
  if (kind == Value::Rounded) {
    left = round(left);
    right = round(right);
  }
  Value product =
      makeFloat(kind,
                !left.isComplex && !right.isComplex
                    ? Complex(left.number.real() * right.number.real())
                : !left.isComplex  ? left.number.real() * right.number
                : !right.isComplex ? left.number * right.number.real()
                                   : left.number * right.number,
                left.isComplex || right.isComplex);
  // Kernels multiply the parts of complex numbers out.
  product.terms = left.terms * right.terms
                  << (left.isComplex && right.isComplex);
  product.magnitude = left.magnitude * right.magnitude;
  double epsilon = kind == Value::Rounded ? precision.epsilon : 0x1p-52;
  product.error =
      left.error * (right.magnitude + right.error) +
      left.magnitude * right.error +
      epsilon * (product.terms * product.magnitude + precision.smallestNormal);
  return product;
}

Value Walker::add(Value left, Value right) const {
  Value::Kind kind = std::max(left.kind, right.kind);
  if (kind == Value::Integer)
    return makeInteger(left.bits + right.bits);
  if (kind == Value::Rounded) {
    left = round(left);
    right = round(right);
  }
  Value sum = makeFloat(kind, left.number + right.number,
                        left.isComplex || right.isComplex);
  // The terms of a sum on the right may be added to the left one by one.
  double rounded = right.terms == 1
                       ? sum.magnitude
                       : countRoundings(right.terms, accumulator) *
                             (measure(left.number) + right.magnitude);
  sum.error = left.error + right.error +
              (kind == Value::Rounded ? precision.epsilon : 0x1p-52) * rounded +
              2 * precision.smallestNormal;
  return sum;
}

//===----------------------------------------------------------------------===//
// Where a term exists
//===----------------------------------------------------------------------===//

bool Walker::mayLack(const Term &term) const {
  auto lacks = [&](const Term &operand) { return mayLack(operand); };
  if (term.kind == Term::Add)
    return std::all_of(term.operands.begin(), term.operands.end(), lacks);
  if (term.kind != Term::Factor)
    return std::any_of(term.operands.begin(), term.operands.end(), lacks);
  const auto &[tensor, subscripts] = term.access;
  return operands[tensor].coords ||
         (padded && std::any_of(subscripts.begin(), subscripts.end(),
                                [](const Subscript &each) {
                                  return each.kind == Subscript::Indirect;
                                }));
}

/// A new sparse operand with an entry wherever the bracket might exist, so that
/// loops need not visit every cell of a large matrix.
std::optional<Access> Walker::findPattern(const Term &bracket) {
  auto countModes = [&](int tensor) -> int {
    return operands[tensor].coords ? operands[tensor].coords->shape[0] : 0;
  };
  std::optional<Indices> modes =
      findSparseIndices(statement, bracket, countModes);
  if (!modes || modes->empty())
    return std::nullopt;
  if (auto known = patterns.find(&bracket); known != patterns.end())
    return known->second;
  std::set<Shape> entries;
  for (const Term &operand : bracket.operands) {
    std::vector<Access> sparse;
    for (Access guide : listGuides(operand)) {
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
  int64_t count = entries.size(), number = 0;
  Array coords = Array::allocate(DType::I64, {int64_t(modes->size()), count});
  for (const Shape &entry : entries) {
    for (size_t mode = 0; mode < entry.size(); ++mode)
      coords.as<int64_t>()[mode * count + number] = entry[mode];
    ++number;
  }
  Access access{int(operands.size())};
  for (int64_t index : *modes)
    access.subscripts.push_back({Subscript::Index, index});
  operands.push_back({{nullptr, DType::F32, {count}, {0}}, coords});
  return patterns[&bracket] = access;
}

void Walker::addGuides(const Term &term, std::vector<Access> &factors,
                       std::vector<Access> &brackets) {
  if (term.kind == Term::Factor)
    factors.push_back(term.access);
  else if (term.kind == Term::Product)
    for (const Term &operand : term.operands)
      addGuides(operand, factors, brackets);
  else if (std::optional<Access> pattern = findPattern(term))
    brackets.push_back(*pattern);
}

std::vector<Access> Walker::listGuides(const Term &term) {
  std::vector<Access> factors, brackets;
  addGuides(term, factors, brackets);
  factors.insert(factors.end(), brackets.begin(), brackets.end());
  return factors;
}

//===----------------------------------------------------------------------===//
// The walk
//===----------------------------------------------------------------------===//

std::optional<Value> Walker::read(const Term &term, const LoopNest &nest,
                                  size_t &next, bool rounds) {
  if (term.kind == Term::Factor) {
    const Array &array = operands[term.access.tensor].values;
    const char *element =
        array.data + nest.getRow(next++).offset * getBytes(array.dtype);
    if (isInteger(array.dtype))
      return makeInteger(loadInteger(element, array.dtype));
    DType part = getRealType(array.dtype);
    bool complex = isComplex(array.dtype);
    return makeFloat(term.access.subscripts.empty() ? Value::Scalar
                                                    : Value::Rounded,
                     {loadFloat(element, part),
                      complex ? loadFloat(element + getBytes(part), part) : 0},
                     complex);
  }
  if (term.kind == Term::Sum)
    return evaluate(term, nest.getIndexValues());
  std::optional<Value> result;
  if (term.kind == Term::Add) {
    for (const Term &operand : term.operands)
      if (std::optional<Value> value = evaluate(operand, nest.getIndexValues()))
        result = result ? add(*result, *value) : value;
    return result;
  }
  // A sign is exact, so it comes last and adds no error.
  bool negates = term.scale.is(-1) && !term.isNumber();
  if (term.isNumber() || !(negates || term.scale.is(1)))
    result = term.scale.fits(DType::I64)
                 ? makeInteger(term.scale.getInteger())
                 : makeFloat(Value::Scalar, term.scale.getReal(), false);
  for (const Term &operand : term.operands) {
    std::optional<Value> value = read(operand, nest, next);
    if (!value)
      return std::nullopt;
    // What a bracket has added up is one number from here on.
    if (operand.kind == Term::Add || operand.kind == Term::Sum) {
      value->terms = 1;
      value->magnitude = measure(value->number);
    }
    if (rounds)
      value = round(*value);
    result = result ? multiply(*result, *value) : value;
  }
  if (negates) {
    result->number = -result->number;
    result->bits = -result->bits;
  }
  return result;
}

std::optional<Value> Walker::evaluate(const Term &term, const Shape &point) {
  auto found = loops.find(&term);
  if (found == loops.end()) {
    Indices free = statement.getIndices(term);
    std::vector<Access> guides = listGuides(term.getBody());
    found = loops
                .emplace(&term, Loops{{statement, operands, extents, guides,
                                       /*withRows=*/false, term.indices, free},
                                      free})
                .first;
  }
  Loops &own = found->second;
  Shape key;
  if (term.kind == Term::Sum) {
    for (int64_t index : own.free)
      key.push_back(point[index]);
    if (auto known = own.known.find(key); known != own.known.end())
      return known->second;
  }

  // The duplicates of a sparse tensor are added up like the terms of a Sum.
  std::optional<Value> total;
  own.nest.fix(point);
  own.nest.run([&] {
    size_t next = 0;
    std::optional<Value> value = read(term.getBody(), own.nest, next);
    if (!value || !total) {
      total = total ? total : value;
      return;
    }
    Value::Kind kind = std::max(total->kind, value->kind);
    Value sum = kind == Value::Integer
                    ? makeInteger(total->bits + value->bits)
                    : makeFloat(Value::Rounded, total->number + value->number,
                                total->isComplex || value->isComplex);
    sum.error = total->error + value->error;
    sum.terms = total->terms + value->terms;
    sum.magnitude = total->magnitude + value->magnitude;
    total = sum;
  });
  if (total && total->kind != Value::Integer &&
      (term.kind == Term::Sum || total->terms > 1))
    total->error +=
        total->magnitude *
            (countRoundings(total->terms, accumulator) * precision.epsilon +
             (fast && accumulator == DType::F32 ? kTF32Error : 0)) +
        total->terms * precision.smallestNormal;
  if (term.kind != Term::Sum)
    return total;
  if (!total && !mayLack(term))
    total = makeInteger(0);
  if (own.known.size() == 1 << 20)
    own.known.clear();
  return own.known[key] = total;
}

void Walker::forEachTerm(
    const Term &summand,
    const std::function<void(int64_t, const Value &)> &visit) {
  std::vector<Access> guides = listGuides(summand.getBody());
  guides.push_back(statement.output);
  LoopNest nest(statement, operands, extents, guides, /*withRows=*/false,
                summand.indices);
  nest.run([&] {
    size_t next = 0;
    if (std::optional<Value> value =
            read(summand.getBody(), nest, next, !isInteger(accumulator)))
      visit(nest.getRow(guides.size() - 1).offset, *value);
  });
}

} // namespace insum
