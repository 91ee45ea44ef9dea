//===- Reference.cpp - The meaning of a statement, in plain loops ---------===//

#include "insum/Frontend/Reference.h"
#include "LoopNest.h"
#include "insum/Support/Error.h"
#include <algorithm>
#include <cmath>
#include <complex>
#include <cstring>
#include <limits>

namespace insum {
namespace {

using Access = Statement::Access;
using Subscript = Statement::Subscript;
using Complex = std::complex<double>;

struct Precision {
  double epsilon, smallestNormal;
};

/// Sums the terms of each cell, with their magnitudes and their number.
class Evaluator {
public:
  Evaluator(const Statement &statement,
            const std::vector<ReferenceOperand> &given, bool padded, bool fresh,
            bool fast)
      : statement(statement), operands(given), padded(padded), fresh(fresh),
        fast(fast), outputType(given[0].values.dtype) {}

  Reference run();

private:
  void inferExtents();
  void checkCoordinates(int tensor) const;
  void checkLookup(size_t number) const;
  void clearAddressedCells();
  void addTerms(const Statement &product);
  void addComplexTerms(const Statement &product);
  void addIntegers(const Statement &product);
  void finishCells();
  Reference sumIntegers();

  const Statement &statement;
  /// The output's place is taken by `sums`, so that loops address those.
  std::vector<ReferenceOperand> operands;
  bool padded, fresh, fast;
  DType outputType, accumulatorType = DType::F64;
  size_t mostFactors = 0;
  Shape extents;
  Array sums, magnitudes, counts;
};

} // namespace

static Precision getPrecision(DType type) {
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

Reference Evaluator::run() {
  if (statement.conditions > 0)
    fail("the reference evaluator does not take the gradient of an extreme");
  inferExtents();
  for (size_t tensor = 0; tensor < operands.size(); ++tensor)
    if (operands[tensor].coords)
      checkCoordinates(tensor);
  for (size_t number = 0; number < statement.lookups.size(); ++number)
    checkLookup(number);
  if (isInteger(outputType))
    return sumIntegers();

  sums = operands[0].values = widen(operands[0].values);
  if (statement.combiner == Statement::Assign ||
      statement.combiner == Statement::Mean)
    clearAddressedCells();
  magnitudes = Array::allocate(DType::F64, sums.shape);
  counts = Array::allocate(DType::I64, sums.shape);
  for (int64_t cell = 0, end = sums.getNumElements(); cell < end; ++cell) {
    magnitudes.as<double>()[cell] = measureCell(sums, cell);
    counts.as<int64_t>()[cell] = 0;
  }
  for (const Statement &product : statement.getProducts())
    isComplex(outputType) ? addComplexTerms(product) : addTerms(product);
  finishCells();
  return {sums, magnitudes};
}

void Evaluator::inferExtents() {
  if (operands[0].coords)
    fail("the reference evaluator needs the output ", statement.tensors[0],
         " to be dense");
  std::vector<OperandType> types;
  for (ReferenceOperand &operand : operands) {
    if (!operand.coords)
      operand.shape = operand.values.shape;
    int modes = operand.coords ? operand.coords->shape[0] : 0;
    types.push_back({operand.values.dtype, operand.shape, modes});
  }
  extents = infer(statement, types, {outputType, operands[0].shape}).extents;
  accumulatorType = getAccumulatorType(statement, types, outputType);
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
    for (int64_t step = 0; step < nest.getRowLength(); ++step)
      std::memset(sums.data + (offset + step * stride) * getBytes(sums.dtype),
                  0, getBytes(sums.dtype));
  });
}

void Evaluator::addTerms(const Statement &product) {
  std::vector<Access> accesses = product.factors;
  size_t factors = accesses.size();
  mostFactors = std::max(mostFactors, factors);
  accesses.push_back(statement.output);
  LoopNest nest(statement, operands, extents, accesses, /*withRows=*/true);

  constexpr int64_t kChunk = 256;
  double terms[kChunk];
  int64_t length = nest.getRowLength();
  nest.run([&] {
    for (int64_t begin = 0; begin < length; begin += kChunk) {
      int64_t size = std::min(kChunk, length - begin);
      std::fill_n(terms, size, product.scale);
      for (size_t number = 0; number < factors; ++number) {
        auto [offset, stride] = nest.getRow(number);
        multiply(terms, size, operands[accesses[number].tensor].values,
                 {offset + begin * stride, stride});
      }
      auto [offset, stride] = nest.getRow(factors);
      for (int64_t step = 0; step < size; ++step) {
        int64_t cell = offset + (begin + step) * stride;
        double &sum = sums.as<double>()[cell], term = terms[step];
        if (!statement.isExtreme())
          sum += term;
        else if (std::isnan(term) ||
                 (fresh && counts.as<int64_t>()[cell] == 0) ||
                 (statement.combiner == Statement::Max ? term > sum
                                                       : term < sum))
          sum = term;
        magnitudes.as<double>()[cell] += std::abs(terms[step]);
        ++counts.as<int64_t>()[cell];
      }
    }
  });
}

/// Kernels multiply the parts out, so a term counts as that many real ones,
/// whose magnitudes add up to the product of those of its factors.
void Evaluator::addComplexTerms(const Statement &product) {
  std::vector<Access> accesses = product.factors;
  size_t factors = accesses.size();
  mostFactors = std::max(mostFactors, factors);
  accesses.push_back(statement.output);
  LoopNest nest(statement, operands, extents, accesses, /*withRows=*/false);
  nest.run([&] {
    Complex term = product.scale;
    double magnitude = std::abs(product.scale);
    int64_t count = 0;
    for (size_t number = 0; number < factors; ++number) {
      const Array &array = operands[accesses[number].tensor].values;
      const char *element =
          array.data + nest.getRow(number).offset * getBytes(array.dtype);
      DType type = getRealType(array.dtype);
      double real = loadFloat(element, type), imaginary = 0;
      if (!isComplex(array.dtype)) {
        // Until a factor is complex there is no imaginary part to meet an Inf.
        term = count > 0 ? term * real : term.real() * real;
      } else {
        imaginary = loadFloat(element + getBytes(type), type);
        Complex factor(real, imaginary);
        term = count > 0 ? term * factor : term.real() * factor;
        count = std::max<int64_t>(1, 2 * count);
      }
      magnitude *= std::abs(real) + std::abs(imaginary);
    }
    int64_t cell = nest.getRow(factors).offset;
    sums.as<Complex>()[cell] += term;
    magnitudes.as<double>()[cell] += magnitude;
    counts.as<int64_t>()[cell] += std::max<int64_t>(count, 1);
  });
}

void Evaluator::addIntegers(const Statement &product) {
  std::vector<Access> accesses = product.factors;
  accesses.push_back(statement.output);
  LoopNest nest(statement, operands, extents, accesses, /*withRows=*/false);
  nest.run([&] {
    uint64_t term = int64_t(product.scale);
    for (size_t number = 0; number < accesses.size(); ++number) {
      const Array &array = operands[accesses[number].tensor].values;
      char *element =
          array.data + nest.getRow(number).offset * getBytes(array.dtype);
      uint64_t value = loadInteger(element, array.dtype);
      if (number + 1 < accesses.size())
        term *= value;
      else
        storeInteger(element, array.dtype, value + term);
    }
  });
}

/// Integers wrap, so every order of summation gives the same result.
Reference Evaluator::sumIntegers() {
  sums = operands[0].values = clone(operands[0].values);
  if (statement.combiner == Statement::Assign)
    clearAddressedCells();
  for (const Statement &product : statement.getProducts())
    addIntegers(product);
  Array tolerances = Array::allocate(DType::F64, sums.shape);
  std::memset(tolerances.data, 0, tolerances.getNumBytes());
  return {widen(sums), tolerances};
}

/// Turns `magnitudes` into tolerances, and sums that overflow into infinities.
void Evaluator::finishCells() {
  Precision accumulator = getPrecision(accumulatorType);
  DType real = getRealType(outputType);
  Precision output = getPrecision(real);
  int parts = 1 + isComplex(outputType);
  for (int64_t cell = 0, end = sums.getNumElements(); cell < end; ++cell) {
    double *value = sums.as<double>() + cell * parts;
    double &tolerance = magnitudes.as<double>()[cell];
    double terms = counts.as<int64_t>()[cell];
    if (statement.combiner == Statement::Mean && terms > 0) {
      *value /= terms;
      tolerance /= terms;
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
      tolerance = 0;
      continue;
    }
    // Tensor cores truncate, so each operation may lose a whole epsilon.
    // TF32 cuts each of two matrices to ten bits.
    bool mayUseTF32 =
        fast && accumulatorType == DType::F32 && !statement.isExtreme();
    tolerance *= (terms + mostFactors + 2) * accumulator.epsilon +
                 (mayUseTF32 ? 2 * 0x1p-10 : 0);
    // Atomics flush subnormals, among them the value that they add to.
    tolerance += parts * (terms + (statement.combiner == Statement::Add)) *
                 accumulator.smallestNormal;
    tolerance += (measureCell(sums, cell) + tolerance) * output.epsilon / 2 +
                 parts * output.smallestNormal * output.epsilon;
  }
}

Reference evaluate(const Statement &statement,
                   const std::vector<ReferenceOperand> &operands, bool padded,
                   bool fresh, bool fast) {
  return Evaluator(statement, operands, padded, fresh, fast).run();
}

} // namespace insum
