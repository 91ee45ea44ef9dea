//===- Inference.cpp - Extents and the output's type ----------------------===//

#include "insum/Frontend/Statement.h"
#include "insum/Support/Error.h"
#include <algorithm>
#include <cmath>

namespace insum {
namespace {

using Access = Statement::Access;
using Subscript = Statement::Subscript;

constexpr int64_t kUnknown = OperandType::kUnknown;

/// Gathers the extent of each index from the axes that it subscripts.
class Extents {
public:
  explicit Extents(const Statement &statement)
      : statement(statement), lengths(statement.indices.size(), kUnknown),
        origins(statement.indices.size()) {}

  /// Checks `access` against the shape of its tensor and the earlier accesses.
  void add(const Access &access, const Shape &shape);

  /// Whether `index` subscripts any axis so far, even one of unknown length.
  bool has(int64_t index) const { return origins[index].has_value(); }
  const Shape &getLengths() const { return lengths; }

private:
  struct Axis {
    int tensor;
    size_t number;
  };
  void unify(int64_t index, int64_t length, Axis axis);
  std::string describe(Axis axis) const {
    return concat("axis ", axis.number, " of ", statement.tensors[axis.tensor]);
  }

  const Statement &statement;
  Shape lengths;
  std::vector<std::optional<Axis>> origins;
};

} // namespace

void Extents::add(const Access &access, const Shape &shape) {
  const std::string &name = statement.tensors[access.tensor];
  size_t count = access.subscripts.size();
  if (shape.size() != count)
    fail(name, " has rank ", shape.size(), " but the statement gives it ",
         count, count == 1 ? " subscript" : " subscripts");
  for (size_t number = 0; number < count; ++number) {
    Axis axis{access.tensor, number};
    auto [kind, value] = access.subscripts[number];
    int64_t length = shape[number];
    if (length < 0 && length != kUnknown)
      fail(describe(axis), " has the negative length ", length);
    if (kind == Subscript::Index)
      unify(value, length, axis);
    if (kind == Subscript::Constant && length != kUnknown && value >= length)
      fail("the subscript ", value, " lies outside ", describe(axis),
           ", which has length ", length);
  }
}

void Extents::unify(int64_t index, int64_t length, Axis axis) {
  if (lengths[index] == kUnknown) {
    lengths[index] = length;
    origins[index] = axis;
  } else if (length != kUnknown && length != lengths[index]) {
    fail("index ", statement.indices[index], " has extent ", lengths[index],
         " in ", describe(*origins[index]), " but ", length, " in ",
         describe(axis));
  }
}

static void checkTypes(const Statement &statement,
                       const std::vector<OperandType> &types) {
  for (const Access &lookup : statement.lookups) {
    const std::string &name = statement.tensors[lookup.tensor];
    const OperandType &type = types[lookup.tensor];
    if (!isIndex(type.dtype))
      fail(name, " is used as a subscript, so it must be i32 or i64, not ",
           getName(type.dtype));
    if (type.modes != 0)
      fail(name, " is used as a subscript, so it must be dense, not sparse");
  }
  for (const Access &factor : statement.factors) {
    const std::string &name = statement.tensors[factor.tensor];
    const OperandType &type = types[factor.tensor];
    if (isComplex(type.dtype))
      fail(name, " has the type ", getName(type.dtype),
           ", but a factor must be real");
    if (type.modes < 0 || type.modes > int(type.shape.size()))
      fail(name, " has rank ", type.shape.size(), " but ", type.modes,
           " sparse axes");
  }
}

static bool isWhole(double number) {
  return number == std::trunc(number) && std::abs(number) <= 0x1p53;
}

static void checkOutputType(const Statement &statement,
                            const std::vector<OperandType> &types, DType type) {
  const std::string &name = statement.tensors[0];
  if (!isFloat(type) && !isIndex(type))
    fail(name,
         " is the output, so it must be f16, bf16, f32, f64, i32 or i64, not ",
         getName(type));
  if (!isIndex(type))
    return;
  if (statement.combiner != Statement::Assign &&
      statement.combiner != Statement::Add)
    fail("the output ", name, " is ", getName(type),
         ", but max=, min= and mean= need an output of floats");
  for (const Access &factor : statement.factors)
    if (!isInteger(types[factor.tensor].dtype))
      fail("the output ", name, " is ", getName(type), ", but the factor ",
           statement.tensors[factor.tensor], " is ",
           getName(types[factor.tensor].dtype));
  if (!isWhole(statement.scale))
    fail("the output ", name, " is ", getName(type), ", but the number ",
         statement.scale, " is not an integer of at most 2^53");
}

static DType promote(DType left, DType right) {
  if (isInteger(left) != isInteger(right))
    return isInteger(left) ? right : left;
  if (isInteger(left))
    return std::max(left, right);
  if (left == right)
    return left;
  return left == DType::F64 || right == DType::F64 ? DType::F64 : DType::F32;
}

DType promote(const Statement &statement,
              const std::vector<OperandType> &types) {
  std::optional<DType> ofTensors, ofScalars;
  for (const Access &factor : statement.factors) {
    DType type = types[factor.tensor].dtype;
    if (getBytes(type) == 1)
      type = isInteger(type) ? DType::I32 : DType::F32;
    std::optional<DType> &result =
        factor.subscripts.empty() ? ofScalars : ofTensors;
    result = promote(result.value_or(type), type);
  }
  DType result = ofTensors.value_or(ofScalars.value_or(DType::F32));
  if (isInteger(result) && ofScalars && !isInteger(*ofScalars))
    return *ofScalars;
  bool divides =
      statement.combiner == Statement::Mean || !isWhole(statement.scale);
  return isInteger(result) && divides ? DType::F32 : result;
}

DType getAccumulatorType(const Statement &statement,
                         const std::vector<OperandType> &types, DType output) {
  if (isInteger(output))
    return output;
  for (const Access &factor : statement.factors)
    if (!factor.subscripts.empty() && types[factor.tensor].dtype == DType::F64)
      return DType::F64;
  return output == DType::F64 ? DType::F64 : DType::F32;
}

/// Throws unless the inputs settle the length of every axis of the output.
static void checkShapeFollows(const Statement &statement,
                              const Extents &extents) {
  for (auto [kind, value] : statement.output.subscripts) {
    std::string reason;
    if (kind == Subscript::Constant)
      reason = "it has a constant subscript";
    else if (kind == Subscript::Indirect)
      reason = "it is subscripted by " +
               statement.tensors[statement.lookups[value].tensor];
    else if (!extents.has(value))
      reason = "no input has the index " + statement.indices[value];
    else
      continue;
    fail("the output ", statement.tensors[0],
         " or its shape must be given, because ", reason);
  }
}

Inference infer(const Statement &statement,
                const std::vector<OperandType> &types,
                const OutputRequest &output) {
  if (types.size() != statement.tensors.size())
    fail("the statement has ", statement.tensors.size(), " tensors but ",
         types.size(), " were given");
  checkTypes(statement, types);

  Extents extents(statement);
  for (const auto *accesses : {&statement.lookups, &statement.factors})
    for (const Access &access : *accesses)
      extents.add(access, types[access.tensor].shape);
  if (output.shape)
    extents.add(statement.output, *output.shape);
  else
    checkShapeFollows(statement, extents);

  Inference result;
  result.extents = extents.getLengths();
  result.output.dtype = output.dtype.value_or(promote(statement, types));
  checkOutputType(statement, types, result.output.dtype);
  Shape &shape = result.output.shape;
  for (auto [kind, value] : statement.output.subscripts)
    shape.push_back(kind == Subscript::Index ? result.extents[value]
                                             : (*output.shape)[shape.size()]);
  return result;
}

std::string describeBadIndex(const std::string &tensor, const Shape &position) {
  std::string subscripts;
  for (int64_t coordinate : position)
    subscripts += concat(subscripts.empty() ? "" : ",", coordinate);
  return concat("index out of range: ", tensor, "[", subscripts,
                "] lies outside the axis that it subscripts");
}

} // namespace insum
