//===- Inference.cpp - Extents and the output's type ----------------------===//

#include "Types.h"
#include "insum/Support/Error.h"
#include <algorithm>
#include <set>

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
    else if (kind == Subscript::Affine)
      reason = "it has the subscript " + statement.str({kind, value});
    else if (!extents.has(value))
      reason = "no input has the index " + statement.indices[value] +
               (statement.affines.empty() ? "" : " as a subscript of its own");
    else
      continue;
    fail("the output ", statement.tensors[0],
         " or its shape must be given, because ", reason);
  }
}

/// Throws unless each index of a product has an extent there, and its affine
/// subscripts stay inside their axes.
static void checkAffines(const Statement &product,
                         const std::vector<OperandType> &types,
                         const Inference &inference) {
  std::vector<Access> accesses = product.factors;
  accesses.push_back(product.output);
  std::set<int64_t> plain, lookups;
  for (const Access &access : accesses)
    for (auto [kind, value] : product.getAllSubscripts(access))
      if (kind == Subscript::Index || kind == Subscript::Indirect)
        (kind == Subscript::Index ? plain : lookups).insert(value);
  for (int64_t lookup : lookups)
    accesses.push_back(product.lookups[lookup]);

  for (const auto &[tensor, subscripts] : accesses) {
    const Shape &shape = (tensor ? types[tensor] : inference.output).shape;
    for (size_t axis = 0; axis < subscripts.size(); ++axis) {
      if (subscripts[axis].kind != Subscript::Affine)
        continue;
      const Statement::Affine &affine = product.affines[subscripts[axis].value];
      for (auto [index, size] : affine.steps)
        if (!plain.count(index))
          fail("index ", product.indices[index], " of the subscript ",
               product.str(subscripts[axis]),
               " has no extent, as it subscripts no axis by itself in that "
               "product or in the output");
      auto range = affine.getRange(inference.extents);
      if (range && (range->first < 0 ||
                    (shape[axis] != kUnknown && range->second >= shape[axis])))
        fail("the subscript ", product.str(subscripts[axis]), " reaches ",
             range->first < 0 ? range->first : range->second, ", outside axis ",
             axis, " of ", product.tensors[tensor], ", which has length ",
             shape[axis]);
    }
  }
}

std::vector<bool> findSparseAxes(const Statement &statement,
                                 const std::vector<OperandType> &types) {
  const std::vector<Subscript> &axes = statement.output.subscripts;
  std::vector<bool> sparse(axes.size(), true);
  auto subscripts = [&](const Access &factor, int64_t index) {
    int modes =
        std::min<int>(types[factor.tensor].modes, factor.subscripts.size());
    for (int mode = 0; mode < modes; ++mode) {
      auto [kind, value] = factor.subscripts[mode];
      if (kind == Subscript::Index && value == index)
        return true;
      if (kind == Subscript::Affine)
        for (const auto &step : statement.affines[value].steps)
          if (step.index == index)
            return true;
    }
    return false;
  };
  auto next = statement.factors.begin();
  auto visitProduct = [&](size_t size) {
    for (size_t axis = 0; axis < axes.size(); ++axis)
      if (axes[axis].kind != Subscript::Index ||
          std::none_of(next, next + size, [&](const Access &factor) {
            return subscripts(factor, axes[axis].value);
          }))
        sparse[axis] = false;
    next += size;
  };
  if (statement.summands.empty())
    visitProduct(statement.factors.size());
  for (const Statement::Summand &summand : statement.summands)
    visitProduct(summand.size);
  return sparse;
}

int countOutputModes(const Statement &statement,
                     const std::vector<OperandType> &types,
                     const OutputRequest &output) {
  const std::vector<Subscript> &axes = statement.output.subscripts;
  if (!output.sparse.value_or(!output.shape && axes.size() > 1))
    return 0;
  std::vector<bool> sparse = findSparseAxes(statement, types);
  // Sparse axes lead, so any dense one before the last of them is stored too.
  int first = -1, modes = 0;
  bool several = false;
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    if (!sparse[axis])
      continue;
    first = first < 0 ? axis : first;
    several |= axes[axis].value != axes[first].value;
    modes = axis + 1;
  }
  if (output.sparse && modes == 0)
    fail("the output ", statement.tensors[0],
         " cannot be sparse, as none of its indices subscripts a sparse axis "
         "in every product");
  return several || output.sparse ? modes : 0;
}

Inference infer(const Statement &statement,
                const std::vector<OperandType> &types,
                const OutputRequest &output) {
  if (types.size() != statement.tensors.size())
    fail("the statement has ", statement.tensors.size(), " tensors but ",
         types.size(), " were given");
  Inference result;
  result.output.dtype = output.dtype.value_or(promote(statement, types));
  checkTypes(statement, types, result.output.dtype);

  Extents extents(statement);
  for (const auto *accesses : {&statement.lookups, &statement.factors})
    for (const Access &access : *accesses)
      extents.add(access, types[access.tensor].shape);
  if (output.shape)
    extents.add(statement.output, *output.shape);
  else
    checkShapeFollows(statement, extents);

  result.extents = extents.getLengths();
  Shape &shape = result.output.shape;
  for (auto [kind, value] : statement.output.subscripts)
    shape.push_back(kind == Subscript::Index ? result.extents[value]
                                             : (*output.shape)[shape.size()]);
  if (!statement.affines.empty())
    for (const Statement &product : statement.getProducts())
      checkAffines(product, types, result);
  result.output.modes = countOutputModes(statement, types, output);
  if (result.output.modes > 0)
    for (const Subscript &subscript : statement.output.subscripts)
      if (subscript.kind != Subscript::Index)
        fail("the output ", statement.tensors[0],
             " cannot be sparse, as it has the subscript ",
             statement.str(subscript));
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
