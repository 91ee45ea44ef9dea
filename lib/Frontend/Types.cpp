//===- Types.cpp - The element types that a statement may have ------------===//

#include "Types.h"
#include "insum/Support/Error.h"
#include <algorithm>
#include <cmath>

namespace insum {

using Access = Statement::Access;

/// A number of the statement that integers cannot be multiplied by, if any.
static std::optional<double> findFraction(const Statement &statement) {
  auto isWhole = [](double number) {
    return number == std::trunc(number) && std::abs(number) <= 0x1p53;
  };
  for (const Statement::Summand &summand : statement.summands)
    if (!isWhole(summand.scale))
      return summand.scale;
  return isWhole(statement.scale) ? std::nullopt
                                  : std::optional(statement.scale);
}

/// Integers, floats and complex numbers, each of which holds those before it.
static int getKind(DType type) { return !isInteger(type) + isComplex(type); }

void checkTypes(const Statement &statement,
                const std::vector<OperandType> &types, DType output) {
  for (const Access &lookup : statement.lookups) {
    const std::string &name = statement.tensors[lookup.tensor];
    const OperandType &type = types[lookup.tensor];
    if (!isIndex(type.dtype))
      fail(name, " is used as a subscript, so it must be i32 or i64, not ",
           getName(type.dtype));
    if (type.modes != 0)
      fail(name, " is used as a subscript, so it must be dense, not sparse");
  }
  const std::string &result = statement.tensors[0];
  if (getBytes(output) == 1)
    fail(result, " is the output, so it must have more than 8 bits, not ",
         getName(output));
  if (!isFloat(output) && statement.combiner > Statement::Add)
    fail("the output ", result, " is ", getName(output),
         ", but max=, min= and mean= need an output of floats");
  for (const Access &factor : statement.factors) {
    const std::string &name = statement.tensors[factor.tensor];
    const OperandType &type = types[factor.tensor];
    if (type.modes < 0 || type.modes > int(type.shape.size()))
      fail(name, " has rank ", type.shape.size(), " but ", type.modes,
           " sparse axes");
    if (getKind(type.dtype) > getKind(output))
      fail("the output ", result, " is ", getName(output), ", but the factor ",
           name, " is ", getName(type.dtype));
  }
  if (std::optional<double> number = findFraction(statement);
      number && isInteger(output))
    fail("the output ", result, " is ", getName(output), ", but the number ",
         *number, " is not an integer of at most 2^53");
}

static DType makeComplex(DType real) {
  return real == DType::F64 ? DType::C128 : DType::C64;
}

static DType promote(DType left, DType right) {
  if (left == right || right == DType::Bool)
    return left;
  if (left == DType::Bool)
    return right;
  if (isInteger(left) != isInteger(right))
    return isInteger(left) ? right : left;
  if (isInteger(left))
    return DType::I64;
  bool wide =
      getRealType(left) == DType::F64 || getRealType(right) == DType::F64;
  DType real = wide ? DType::F64 : DType::F32;
  return isComplex(left) || isComplex(right) ? makeComplex(real) : real;
}

DType promote(const Statement &statement,
              const std::vector<OperandType> &types) {
  std::optional<DType> ofTensors, ofScalars;
  for (const Access &factor : statement.factors) {
    DType type = types[factor.tensor].dtype;
    if (getBytes(type) == 1 && type != DType::Bool)
      type = isInteger(type) ? DType::I32 : DType::F32;
    std::optional<DType> &result =
        factor.subscripts.empty() ? ofScalars : ofTensors;
    result = promote(result.value_or(type), type);
  }
  DType result = ofTensors.value_or(ofScalars.value_or(DType::F32));
  if (ofScalars && getKind(*ofScalars) > getKind(result))
    return isInteger(result) ? *ofScalars : makeComplex(result);
  // Booleans alone are counted, as by torch.sum.
  if (result == DType::Bool)
    result = ofScalars == DType::I32 ? DType::I32 : DType::I64;
  bool divides =
      statement.combiner == Statement::Mean || findFraction(statement);
  return isInteger(result) && divides ? DType::F32 : result;
}

DType getAccumulatorType(const Statement &statement,
                         const std::vector<OperandType> &types, DType output) {
  if (isInteger(output))
    return output;
  for (const Access &factor : statement.factors)
    if (!factor.subscripts.empty() &&
        getRealType(types[factor.tensor].dtype) == DType::F64)
      return DType::F64;
  return getRealType(output) == DType::F64 ? DType::F64 : DType::F32;
}

} // namespace insum
