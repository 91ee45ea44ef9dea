//===- Evaluator.cpp - The meaning of a statement, in plain loops ---------===//

#include "Evaluator.h"
#include "Walker.h"
#include "insum/Support/Error.h"
#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

namespace insum {
using Access = Statement::Access;
using Subscript = Statement::Subscript;
using Term = Statement::Term;

/// Every value of a 16-bit type, since converting one is slower than the rest
/// of a term.
static std::vector<float> tabulate(DType type) {
  std::vector<float> table;
  for (int bits = 0; bits <= 0xFFFF; ++bits) {
    uint16_t element = bits;
    table.push_back(loadFloat(&element, type));
  }
  return table;
}

template <typename Element, typename Widen>
static void multiplyAs(double *terms, int64_t count, const Array &array,
                       LoopNest::Row row, Widen widen) {
  constexpr int64_t bytes = sizeof(Element);
  const char *first = array.data + row.offset * bytes;
  for (int64_t step = 0; step < count; ++step) {
    Element element;
    std::memcpy(&element, first + step * row.stride * bytes, bytes);
    terms[step] *= widen(element);
  }
}

/// Multiplies `terms` by a row of `array`, which is read in place because a
/// copy in f64 could be four times as large.
static void multiply(double *terms, int64_t count, const Array &array,
                     LoopNest::Row row) {
  auto keep = [](double value) { return value; };
  if (array.dtype == DType::F64)
    return multiplyAs<double>(terms, count, array, row, keep);
  if (array.dtype == DType::F32)
    return multiplyAs<float>(terms, count, array, row, keep);
  if (getBytes(array.dtype) != 2) {
    for (int64_t step = 0; step < count; ++step)
      terms[step] *= loadFloat(array.data + (row.offset + step * row.stride) *
                                                getBytes(array.dtype),
                               array.dtype);
    return;
  }
  static const std::vector<float> f16 = tabulate(DType::F16),
                                  bf16 = tabulate(DType::BF16);
  const float *table = (array.dtype == DType::F16 ? f16 : bf16).data();
  multiplyAs<uint16_t>(terms, count, array, row,
                       [table](uint16_t bits) { return table[bits]; });
}

/// A row-major copy in the reference type.
static Array widen(const Array &array) {
  Array packed = array.isRowMajor() ? array : clone(array);
  Array wide = Array::allocate(getReferenceType(array.dtype), array.shape);
  DType real = getRealType(array.dtype);
  int64_t bytes = getBytes(real);
  for (int64_t at = 0, end = packed.getNumBytes() / bytes; at < end; ++at) {
    if (isInteger(real))
      wide.as<int64_t>()[at] = loadInteger(packed.data + at * bytes, real);
    else
      wide.as<double>()[at] = loadFloat(packed.data + at * bytes, real);
  }
  return wide;
}

/// The sum of the magnitudes of the parts of a cell of f64 or c128.
static double measureCell(const Array &array, int64_t cell) {
  if (!isComplex(array.dtype))
    return std::abs(array.as<double>()[cell]);
  Complex value = array.as<Complex>()[cell];
  return std::abs(value.real()) + std::abs(value.imag());
}

Evaluator::Evaluator(Statement written, std::vector<ReferenceOperand> given,
                     bool padded, bool fresh, bool fast)
    : statement(std::move(written)), operands(std::move(given)), padded(padded),
      fresh(fresh), fast(fast), outputType(getType(operands[0]).dtype) {
  std::vector<OperandType> types;
  for (ReferenceOperand &operand : operands) {
    if (!operand.coords)
      operand.shape = operand.values.shape;
    types.push_back(getType(operand));
  }
  extents = infer(statement, types, {outputType, operands[0].shape}).extents;
  accumulatorType = getAccumulatorType(statement, types, outputType);
  settleAbsence(statement, [&](int tensor) { return types[tensor].modes; });
  for (size_t tensor = 0; tensor < operands.size(); ++tensor)
    if (operands[tensor].coords)
      checkCoordinates(tensor);
  for (size_t number = 0; number < statement.lookups.size(); ++number)
    checkLookup(number);
}

Array Evaluator::findEntries(int modes) const {
  std::set<Shape> entries;
  Walker walker(statement, operands, extents, accumulatorType, padded, fast);
  std::vector<Term> summands = statement.term.getSummands();
  for (const Term &summand : summands)
    walker.forEachTerm(
        summand, [&](const LoopNest &nest, size_t, const Value &) {
          Shape entry(modes);
          for (int mode = 0; mode < modes; ++mode)
            entry[mode] = nest.getValue(statement.output.subscripts[mode]);
          entries.insert(std::move(entry));
        });
  return listCoordinates(entries, modes);
}

Reference Evaluator::run() {
  sums = operands[0].values = widen(operands[0].values);
  if (const auto &computed = operands[0].computed)
    errors.assign(computed->errors.as<double>(),
                  computed->errors.as<double>() + sums.getNumElements());
  if (statement.combiner == Statement::Assign ||
      statement.combiner == Statement::Mean)
    clearAddressedCells();
  magnitudes = Array::allocate(DType::F64, sums.shape);
  counts = Array::allocate(DType::I64, sums.shape);
  for (int64_t cell = 0, end = sums.getNumElements(); cell < end; ++cell) {
    magnitudes.as<double>()[cell] =
        isInteger(outputType) ? 0 : measureCell(sums, cell);
    counts.as<int64_t>()[cell] = 0;
  }
  // With nothing to sum, the right side is one term, with that term's error.
  bool isWhole = !statement.term.any([&](const Term &node) {
    return node.kind == Term::Sum ||
           (node.kind == Term::Factor && operands[node.access.tensor].coords);
  });
  for (const Term &summand :
       isWhole ? std::vector{statement.term} : statement.term.getSummands()) {
    size_t factors = 0, sparse = 0, computed = 0;
    summand.visit([&](const Access &access) {
      ++factors;
      sparse += operands[access.tensor].coords.has_value();
      computed += operands[access.tensor].computed.has_value();
    });
    mostFactors = std::max(mostFactors, factors);
    if (isFloat(outputType) && summand.getBody().isPlainProduct() &&
        computed == 0 && !operands[0].computed &&
        (sparse < 2 || statement.combiner <= Statement::Add))
      addRows(summand);
    else
      addEach(summand);
  }
  if (!isInteger(outputType))
    finishCells();
  return {sums, magnitudes};
}

void Evaluator::checkCoordinates(int tensor) const {
  const Array &coords = *operands[tensor].coords;
  const Shape &shape = operands[tensor].shape;
  for (int64_t mode = 0; mode < coords.shape[0]; ++mode)
    for (int64_t entry = 0; entry < coords.shape[1]; ++entry)
      if (uint64_t(loadCoordinate(coords, mode, entry)) >= shape[mode])
        fail("entry ", entry, " of ", statement.tensors[tensor],
             " lies outside the shape ", formatShape(shape));
}

void Evaluator::checkLookup(size_t number) const {
  int64_t bound = std::numeric_limits<int64_t>::max();
  auto narrow = [&](const Access &access) {
    for (size_t axis = 0; axis < access.subscripts.size(); ++axis) {
      auto [kind, value] = access.subscripts[axis];
      if (kind == Subscript::Indirect && value == number)
        bound = std::min(bound, operands[access.tensor].shape[axis]);
    }
  };
  std::for_each(statement.lookups.begin(), statement.lookups.end(), narrow);
  std::for_each(statement.factors.begin(), statement.factors.end(), narrow);
  narrow(statement.output);

  const Access &lookup = statement.lookups[number];
  const Array &array = operands[lookup.tensor].values;
  int64_t bytes = getBytes(array.dtype);
  // An inner lookup may lead to the positions in any order.
  std::optional<Shape> first;
  Shape position;
  LoopNest nest(statement, operands, extents, {lookup}, /*withRows=*/false);
  nest.run([&] {
    int64_t value =
        loadInteger(array.data + nest.getRow(0).offset * bytes, array.dtype);
    if (value >= (padded ? -1 : 0) && value < bound)
      return;
    position.clear();
    for (const Subscript &subscript : lookup.subscripts)
      position.push_back(nest.getValue(subscript));
    if (!first || position < *first)
      first = position;
  });
  if (first)
    fail(describeBadIndex(statement.tensors[lookup.tensor], *first));
}

void Evaluator::clearAddressedCells() {
  LoopNest nest(statement, operands, extents, {statement.output},
                /*withRows=*/true);
  nest.run([&] {
    auto [offset, stride] = nest.getRow(0);
    for (int64_t step = 0; step < nest.getRowLength(); ++step) {
      int64_t cell = offset + step * stride;
      std::memset(sums.data + cell * getBytes(sums.dtype), 0,
                  getBytes(sums.dtype));
      if (!errors.empty())
        errors[cell] = 0;
    }
  });
}

void Evaluator::addReal(int64_t cell, double term) {
  double &sum = sums.as<double>()[cell];
  if (!statement.isExtreme())
    sum += term;
  else if (std::isnan(term) || (fresh && counts.as<int64_t>()[cell] == 0) ||
           (statement.combiner == Statement::Max ? term > sum : term < sum))
    sum = term;
}

/// Integers wrap, so every order of summation gives the same result.
void Evaluator::addInteger(int64_t cell, int64_t term) {
  auto wrap = [&](uint64_t bits) -> int64_t {
    return outputType == DType::I32 ? int32_t(bits) : int64_t(bits);
  };
  int64_t &sum = sums.as<int64_t>()[cell];
  term = wrap(term);
  if (!statement.isExtreme())
    sum = wrap(uint64_t(sum) + term);
  else if ((fresh && counts.as<int64_t>()[cell] == 0) ||
           (statement.combiner == Statement::Max ? term > sum : term < sum))
    sum = term;
}

/// A real product without brackets is multiplied a row at a time, so that large
/// results can be checked.
void Evaluator::addRows(const Term &product) {
  std::vector<Access> accesses;
  product.visit([&](const Access &access) { accesses.push_back(access); });
  size_t factors = accesses.size();
  accesses.push_back(statement.output);
  LoopNest nest(statement, operands, extents, accesses, /*withRows=*/true,
                product.indices);

  constexpr int64_t kChunk = 256;
  double terms[kChunk], scale = product.getBody().scale.getReal();
  int64_t length = nest.getRowLength();
  nest.run([&] {
    for (int64_t begin = 0; begin < length; begin += kChunk) {
      int64_t size = std::min(kChunk, length - begin);
      std::fill_n(terms, size, scale);
      for (size_t number = 0; number < factors; ++number) {
        auto [offset, stride] = nest.getRow(number);
        multiply(terms, size, operands[accesses[number].tensor].values,
                 {offset + begin * stride, stride});
      }
      auto [offset, stride] = nest.getRow(factors);
      for (int64_t step = 0; step < size; ++step) {
        int64_t cell = offset + (begin + step) * stride;
        addReal(cell, terms[step]);
        magnitudes.as<double>()[cell] += std::abs(terms[step]);
        ++counts.as<int64_t>()[cell];
      }
    }
  });
}

void Evaluator::addEach(const Term &summand) {
  errors.resize(sums.getNumElements());
  Walker walker(statement, operands, extents, accumulatorType, padded, fast);
  walker.forEachTerm(summand, [&](const LoopNest &nest, size_t output,
                                  const Value &found) {
    int64_t cell = nest.getRow(output).offset;
    Value term = statement.combiner > Statement::Add ? found.close() : found;
    if (isInteger(outputType)) {
      addInteger(cell, term.bits);
    } else if (statement.isExtreme()) {
      Value best = Value::ofFloat(Value::Rounded, sums.as<double>()[cell]);
      best.error = errors[cell];
      best = pickExtreme(fresh && counts.as<int64_t>()[cell] == 0 ? term : best,
                         term, statement.combiner == Statement::Max);
      sums.as<double>()[cell] = best.number.real();
      errors[cell] = best.error;
    } else {
      if (isComplex(outputType))
        sums.as<Complex>()[cell] += term.number;
      else
        addReal(cell, term.number.real());
      magnitudes.as<double>()[cell] += term.magnitude;
      errors[cell] += term.error;
    }
    counts.as<int64_t>()[cell] += term.terms;
  });
}

/// Turns `magnitudes` into tolerances, and sums that overflow into infinities.
void Evaluator::finishCells() {
  Precision accumulator = getPrecision(accumulatorType);
  DType real = getRealType(outputType);
  Precision output = getPrecision(real);
  int parts = 1 + isComplex(outputType);
  bool scattered = std::any_of(
      statement.output.subscripts.begin(), statement.output.subscripts.end(),
      [](const Subscript &each) { return each.kind >= Subscript::Indirect; });
  for (int64_t cell = 0, end = sums.getNumElements(); cell < end; ++cell) {
    double *value = sums.as<double>() + cell * parts;
    double &tolerance = magnitudes.as<double>()[cell];
    double terms = counts.as<int64_t>()[cell];
    double error = errors.empty() ? 0 : errors[cell];
    if (statement.combiner == Statement::Mean && terms > 0) {
      *value /= terms;
      tolerance /= terms;
      error /= terms;
    }
    // An extreme is one term, with that term's error.
    if (statement.isExtreme()) {
      tolerance = std::abs(*value);
      terms = std::min(terms, 1.0);
    }

    bool finite = true;
    for (int part = 0; part < parts; ++part) {
      char stored[sizeof(double)];
      storeFloat(stored, real, value[part]);
      if (double rounded = loadFloat(stored, real); std::isinf(rounded))
        value[part] = rounded;
      finite &= std::isfinite(value[part]);
    }
    if (terms == 0 || !finite) {
      tolerance = finite ? error : 0;
      continue;
    }
    // Tensor cores truncate, so each operation may lose a whole epsilon.
    bool mayUseTF32 =
        fast && accumulatorType == DType::F32 && !statement.isExtreme();
    tolerance *=
        (countRoundings(terms, accumulatorType, scattered) + mostFactors + 2) *
            accumulator.epsilon +
        (mayUseTF32 ? kTF32Error : 0);
    tolerance += error;
    // Atomics flush subnormals, among them the value that they add to.
    tolerance += parts * (terms + (statement.combiner == Statement::Add)) *
                 accumulator.smallestNormal;
    tolerance += (measureCell(sums, cell) + tolerance) * output.epsilon / 2 +
                 parts * output.smallestNormal * output.epsilon;
  }
}

} // namespace insum
