//===- Types.cpp - The element types that a statement may have ------------===//

#include "Types.h"
#include "insum/Support/Error.h"

namespace insum {

using Access = Statement::Access;
using Term = Statement::Term;

/// The first number of the statement that fails `test`, if any.
template <typename Test>
static std::optional<Number> findNumber(const Statement &statement, Test test) {
  std::optional<Number> found;
  statement.term.anyValue([&](const Term &node) {
    if (!test(node.scale))
      found = node.scale;
    return found.has_value();
  });
  return found;
}

static std::optional<Number> findFloat(const Statement &statement) {
  return findNumber(statement, [](Number each) { return each.isInteger(); });
}

/// The first node that gives a float even from integers, if any.
static const Term *findFloatNode(const Statement &statement) {
  const Term *found = nullptr;
  statement.term.anyValue([&](const Term &node) {
    found = node.givesFloat() ? &node : nullptr;
    return found;
  });
  return found;
}

/// The factors that are not only compared.
static void visitValues(const Statement &statement,
                        const std::function<void(const Access &)> &visitor) {
  statement.term.anyValue([&](const Term &node) {
    if (node.kind == Term::Factor)
      visitor(node.access);
    return false;
  });
}

static void refuseComplexFunctions(const Statement &statement,
                                   const std::vector<OperandType> &types) {
  statement.term.any([&](const Term &node) {
    if (node.kind > Term::Equal)
      node.visit([&](const Access &factor) {
        if (isComplex(types[factor.tensor].dtype))
          fail(statement.tensors[factor.tensor], " is complex, but ",
               statement.str(node),
               " needs real values; complex ones can only be added and "
               "multiplied");
      });
    return false;
  });
}

static std::optional<Number> findMisfit(const Statement &statement,
                                        DType type) {
  return findNumber(statement, [&](Number each) { return each.fits(type); });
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
  if (!isFloat(output) && statement.combiner == Statement::Mean)
    fail("the output ", result, " is ", getName(output),
         ", but mean= needs an output of floats");
  if (isComplex(output) && statement.isExtreme())
    fail("the output ", result, " is ", getName(output),
         ", but max= and min= need a real output");
  for (const Access &factor : statement.factors) {
    const std::string &name = statement.tensors[factor.tensor];
    const OperandType &type = types[factor.tensor];
    if (type.modes < 0 || type.modes > int(type.shape.size()))
      fail(name, " has rank ", type.shape.size(), " but ", type.modes,
           " sparse axes");
  }
  visitValues(statement, [&](const Access &factor) {
    DType type = types[factor.tensor].dtype;
    if (getKind(type) > getKind(output))
      fail("the output ", result, " is ", getName(output), ", but the factor ",
           statement.tensors[factor.tensor], " is ", getName(type));
  });
  if (!statement.term.isPolynomial())
    refuseComplexFunctions(statement, types);
  if (!isInteger(output))
    return;
  if (std::optional<Number> number = findFloat(statement))
    fail("the output ", result, " is ", getName(output), ", but the number ",
         number->str(),
         " is a float; write an integer without a point or an exponent");
  if (const Term *node = findFloatNode(statement))
    fail("the output ", result, " is ", getName(output), ", but ",
         statement.str(*node), " is a float");
  if (std::optional<Number> number = findMisfit(statement, output))
    fail("the output ", result, " is ", getName(output),
         ", which cannot hold the integer ", number->str());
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
  visitValues(statement, [&](const Access &factor) {
    DType type = types[factor.tensor].dtype;
    if (getBytes(type) == 1 && type != DType::Bool)
      type = isInteger(type) ? DType::I32 : DType::F32;
    std::optional<DType> &result =
        factor.subscripts.empty() ? ofScalars : ofTensors;
    result = promote(result.value_or(type), type);
  });
  DType result = ofTensors.value_or(ofScalars.value_or(DType::I64));
  if (ofScalars && getKind(*ofScalars) > getKind(result))
    return isInteger(result) ? *ofScalars : makeComplex(result);
  // Booleans alone are counted, as by torch.sum.
  if (result == DType::Bool)
    result = ofScalars == DType::I32 ? DType::I32 : DType::I64;
  if (!isInteger(result))
    return result;
  if (statement.combiner == Statement::Mean || findFloatNode(statement))
    return DType::F32;
  // As in PyTorch, a contraction keeps its type, and any other sum has i64.
  bool sums =
      (statement.isExtreme() ? statement.term.getBody() : statement.term)
          .anyValue([](const Term &node) {
            return node.kind == Term::Sum && !node.operands[0].isContraction();
          });
  return sums || findMisfit(statement, result) ? DType::I64 : result;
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
